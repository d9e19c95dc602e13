"""Garbage never decrypts on secure presets, wherever in the coefficients it sits."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import Client, toy

import jax_he as he
from jax_he import bfv, seal

# Without the tag, about half of these trials decrypt to a wrong value.
TRIALS = [32, pytest.param(1000, marks=pytest.mark.slow)]
VALUES = [1, 2, 3]
# JAX raises the first in a function's first call, and the second in later ones.
RUN_TIME_ERRORS = jax.errors.JaxRuntimeError, ValueError


class Summing(Client):
    @functools.cached_property
    def keys(self):
        return bfv.evaluation_keys(self.sk, sum_slots=True)


@functools.cache
def client(degree=4096, plain_bits=None, number=0):
    t = None if plain_bits else 65537
    return Summing(bfv.Parameters.preset(degree, t, plain_bits=plain_bits))


def outcomes(own, make, trials, right):
    """How many of the results of `make(count)` decrypt right and wrong. Storing changes nothing."""
    counts = np.zeros(2, int)
    for _ in range(-(-trials // 32)):
        results = make(32)
        pt, stored = (
            jax.jit(bfv.decrypt)(own.sk, x) for x in (results, he.load(he.dumps(results)))
        )
        assert np.array_equal(pt.valid, stored.valid)
        first = np.asarray(bfv.decode(pt._replace(valid=np.ones(32, bool))))[:, 0]
        counts += [(pt.valid & (first == right)).sum(), (pt.valid & (first != right)).sum()]
    return counts.tolist()


def copies(owner, count):
    return owner.encrypt([VALUES] * count)


@pytest.mark.parametrize("trials", TRIALS)
def test_a_dot_product_whose_noise_wraps(trials):
    own = client(plain_bits=23)
    square = jax.jit(lambda x, keys: bfv.dot(x, x, keys))
    assert outcomes(own, lambda n: square(copies(own, n), own.keys), trials, 14)[1] == 0


@pytest.mark.slow
def test_the_sum_of_a_power_whose_noise_wraps():
    own = client(8192)
    total = jax.jit(lambda x, keys: bfv.sum_slots(bfv.power(x, 32, keys), keys))
    right = own.wrap(sum(value**32 for value in VALUES))
    assert outcomes(own, lambda n: total(copies(own, n), own.keys), 1000, right)[1] == 0


@pytest.mark.parametrize("trials", TRIALS)
def test_a_dot_product_with_room_to_spare_decrypts(trials):
    own = client()
    right, wrong = outcomes(own, lambda n: bfv.dot(x := copies(own, n), x, own.keys), trials, 14)
    assert (right >= trials, wrong) == (True, 0)


def relinearized_by(x, other, own):
    return bfv.sum_slots(bfv.multiply(x, x, other.keys), own.keys)


MIXTURES = {
    "public key": lambda own, other, n: bfv.sum_slots(copies(other, n), own.keys),
    "ciphertext": lambda own, other, n: bfv.dot(copies(own, n), copies(other, n), own.keys),
    "summand": lambda own, other, n: bfv.matvec(
        [[1, 1, 1]], he.stack([copies(own, n), copies(other, n)]).sum(0), own.keys
    ),
    "relinearization key": lambda own, other, n: relinearized_by(copies(own, n), other, own),
}


@pytest.mark.parametrize("trials", TRIALS)
@pytest.mark.parametrize("name", MIXTURES)
def test_another_clients(name, trials):
    mixed = functools.partial(MIXTURES[name], own := client(), client(number=1))
    assert outcomes(own, mixed, trials, right=0) == [0, 0]
    with pytest.raises(he.DecryptionError, match="of different secret keys"):
        bfv.decrypt(own.sk, mixed(32))


@pytest.mark.parametrize("trials", TRIALS)
def test_another_clients_key_that_came_without_a_fingerprint(trials):
    own, other = client(), client(number=1)
    pk = seal.load_public_key(seal.dumps(other.pk), own.params)

    def total(count):
        return bfv.sum_slots(bfv.encrypt(pk, bfv.encode(own.params, [VALUES] * count)), own.keys)

    assert outcomes(own, total, trials, right=0) == [0, 0]


@pytest.mark.parametrize("trials", TRIALS)
def test_an_encoding_out_of_range_under_jit(trials):
    own = client()
    encrypt = jax.jit(lambda pk, v: bfv.encrypt(pk, bfv.encode(pk.params, v)))

    def total(count):
        return bfv.sum_slots(encrypt(own.pk, np.array([[40000, -39000]] * count)), own.keys)

    assert outcomes(own, total, trials, right=1000) == [0, 0]


@pytest.mark.parametrize("history", [True, False])
def test_a_flipped_bit_in_the_polynomials(history):
    """Also where no checksum sees it, as in SEAL's own bytes."""
    own, random = client(), np.random.default_rng(0)
    x = copies(own, 32)
    x = x if history else he.stack([seal.load_ciphertext(seal.dumps(x[0]), own.params)] * 32)

    def flipped(count):
        words = np.array(x._words)
        place = (
            np.arange(count),
            0,
            random.integers(2, size=count),
            random.integers(4096, size=count),
        )
        words[*place, 0] ^= (1 << random.integers(32, size=count)).astype(np.uint32)
        return x._replace(_words=words)

    assert outcomes(own, flipped, 128, right=1) == [0, 0]


def test_garbage_cannot_hide_among_other_noise():
    """The second term has about four bits of budget in every coefficient."""
    own = client(plain_bits=22)
    x = copies(own, 32)
    square = bfv.multiply(x, x, own.keys)
    spread = (1 << int(own.budget(square).min()) - 3) * square
    assert own.budget(spread).max() <= 6
    own.decrypt(spread)
    hidden = 64 * bfv.sum_slots(spread, own.keys) + spread
    assert not jax.jit(bfv.decrypt)(own.sk, hidden).valid.any()


def test_no_history_needs_a_margin_only_where_noise_stands_out():
    own = client()
    x = seal.load_ciphertext(seal.dumps(own.encrypt(VALUES)), own.params)
    square = 4096 * bfv.multiply(x, x, own.keys)
    assert own.budget(square) < 12
    assert own.decrypt(square)[1] == 4 * 4096
    assert own.decrypt(bfv.sum_slots(x, own.keys))[0] == 6
    with pytest.raises(he.DecryptionError, match="no history"):
        bfv.decrypt(own.sk, bfv.sum_slots(16 * bfv.multiply(x, x, own.keys), own.keys))
    assert bfv.decode(bfv.decrypt(own.sk, bfv.dot(x, x, own.keys), min_budget=0))[0] == 14


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 2.0**30])
def test_a_weight_that_is_not_finite_or_has_lost_bits(bad):
    own, cents = toy(), bfv.FixedPoint(100)
    x = own.encrypt([[1], [2]])

    @jax.jit
    def uses(weights, x, keys):
        w = cents.integers(weights)
        polynomial = bfv.evaluate_polynomial(x[0], w[1], keys)
        slots = x[0] * cents.encode(x.params, weights)
        return (
            w @ x,
            x @ w.T,
            w[:, 1] * x,
            x + w[:, 1],
            slots,
            bfv.matvec(w, x[0], keys),
            polynomial,
        )

    results = uses(np.array([[0.5, 1], [0.5, bad]]), x, own.keys)
    valid = [jax.jit(bfv.decrypt)(own.sk, y).valid.tolist() for y in results]
    assert valid == [[True, False]] * 5 + [False] * 2
    assert own.decrypt(results[0][0])[0] == 250
    with pytest.raises(he.DecryptionError, match="not finite"):
        bfv.decrypt(own.sk, results[0])


def test_a_traced_index_out_of_range():
    own, index = toy(), np.array([1, -2, 2, -3, 7])
    pts = bfv.encode(own.params, [[10], [20]])
    take = jax.jit(lambda values, i: values[i])
    xs, expected = bfv.encrypt(own.pk, pts), [True, True, False, False, False]
    for picked in (take(xs, index), jax.vmap(lambda i: xs[i])(index)):
        assert jax.jit(bfv.decrypt)(own.sk, picked).valid.tolist() == expected
        assert own.decrypt(picked[:2])[:, 0].tolist() == [20, 10]
    assert take(pts, index).valid.tolist() == expected
    assert take(he.integers([10, 20]), index).valid.tolist() == expected
    with pytest.raises(he.DecryptionError, match="index out of range"):
        bfv.decrypt(own.sk, take(bfv.encrypt_seeded(own.sk, pts), 2).expand())
    # Keys and polynomials have no flag to clear.
    rngs = he.random.split(he.random.key(bytes(32)))
    assert np.array_equal(take(rngs, -1)._seed, rngs[1]._seed)
    with pytest.raises(RUN_TIME_ERRORS, match="index is out of range"):
        jax.block_until_ready(take(rngs, 2))


@pytest.mark.quick
@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, lambda f: jax.jit(jax.vmap(f))])
@pytest.mark.parametrize("decode", [bfv.decode, bfv.FixedPoint(1).decode], ids=["slots", "fixed"])
def test_decoding_an_invalid_plaintext_fails_the_call(transform, decode):
    encode = jax.jit(lambda v: bfv.encode(toy().params, v))
    best = transform(lambda pt: jnp.argmax(decode(pt), -1))
    assert best(encode(np.array([[1, 9], [5, 2]]))).tolist() == [1, 0]
    with pytest.raises(RUN_TIME_ERRORS, match="decoded is invalid"):
        jax.block_until_ready(best(encode(np.array([[1, 9], [5, 40_000]]))))


def test_decoding_fails_the_call_without_kernels_too(monkeypatch):
    pts = jax.jit(lambda v: bfv.encode(toy().params, v))(np.array([[1], [40_000]]))
    monkeypatch.setattr("jax_he._runtime.backend.has_kernels", lambda: False)
    decode = jax.jit(lambda pt: bfv.decode(pt)[0])
    assert decode(pts[0]) == 1
    with pytest.raises(Exception, match="decoded is invalid"):
        jax.block_until_ready(decode(pts[1]))
