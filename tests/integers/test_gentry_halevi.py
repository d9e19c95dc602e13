"""jax_he.gentry_halevi against the published algorithms on GMP. Each key pair compiles its own
programs, so the tests share the stored one."""

import copy
import functools
import itertools
import math
import operator
import pickle
import runpy
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from support import ROOT, fails, need, quickly_compiled, rng, same_bits
from support.forgery import Forgery

import jax_he as he
from jax_he import bigint

need("gmpy2")

from jax_he import gentry_halevi as gh  # noqa: E402
from jax_he.gentry_halevi import _ciphertext, _lattice, _noise  # noqa: E402
from jax_he.gentry_halevi._parameters import Ideal  # noqa: E402

STORED = ROOT / "tests/data/gentry-halevi-1.safetensors"
Scheme = runpy.run_path(str(ROOT / "benchmarks/gentry_halevi_gmp.py"))["Scheme"]
BITS = [0, 1, 1, 0]


@pytest.fixture(scope="module")
def keys():
    stored = SimpleNamespace(**he.load(STORED, security=None))
    stored.gmp = Scheme(stored.sk, stored.pk)
    return stored


def test_a_lattice_to_work_by_hand():
    assert _lattice.lattice_of([7, -3, 2, 5]) == (2161, 1703, 193)
    assert _lattice.lattice_of([3, 0, 0, 0]) is None  # 3 and X^4 + 1 share no root modulo 81.


def test_the_published_sizes():
    sizes = [
        (p._block_size, p._selector_count, p._ratio_bits)
        for p in (gh.Parameters(dimension=n, security=None) for n in (512, 2048, 8192, 32768))
    ]
    assert sizes == [(512, 46, 26), (512, 46, 102), (547, 47, 381), (2185, 94, 381)]


def test_a_seed_gives_the_stored_keys_and_ciphertexts(keys, capsys):
    sk, pk = gh.keygen(keys.params, rng=rng(1))
    assert "Selectors" in capsys.readouterr().err
    assert same_bits((sk, pk), (keys.sk, keys.pk))
    assert same_bits(gh.encrypt(pk, BITS, rng=rng(2))._value, keys.ct._value)


def test_the_selectors_pick_terms_that_add_up_to_the_secret(keys):
    gmp, total = keys.gmp, 0
    for multiplier, selectors in zip(gmp.multipliers, gmp.selectors, strict=True):
        pair = tuple(np.flatnonzero(list(map(gmp.decrypt, selectors))))
        total += multiplier << keys.params._ratio_bits * keys.params._pairs.index(pair)
    assert total % gmp.d == gmp.secret
    assert len(set(gmp.selectors.flat)) == gmp.selectors.size


def test_encryption_adds_fresh_sparse_noise(keys):
    """The noise u is read back from c * w * r^i = (b + 2u) * (d / v), a small linear system."""
    gmp, n = keys.gmp, keys.params.dimension
    encrypt = quickly_compiled(gh.encrypt)
    values = np.concatenate([gmp.read(encrypt(keys.pk, np.ones(100, bool))) for _ in range(2)])
    assert len(set(values)) == 200

    def coordinates(c):
        return [float(gmp.centred(c * gmp.secret * gmp.root**i) / gmp.secret) for i in range(n)]

    basis = np.array([coordinates(gmp.root**i) for i in range(n)])
    noise = (np.array(list(map(coordinates, values))) @ np.linalg.inv(basis) - np.eye(n)[0]) / 2
    assert np.allclose(noise, noise.round(), atol=1e-6)
    assert set(abs(noise.round()).sum(1)) <= set(range(1, 16, 2))
    # Each of 15 monomials falls on a given coefficient one time in n, with either sign.
    assert np.allclose(noise.mean(0), 0, atol=0.4)
    assert np.allclose(noise.var(0), 15 / n, atol=0.6)
    assert abs(noise.var() - 15 / n) < 0.15


def test_gates(keys):
    def gates(sk, ct):
        x, y = ct[:2, None], ct[:2]
        return gh.decrypt(sk, he.stack([x + y, x * y, np.eye(2, dtype=bool) + x, x * [1, 0]]))

    tables = [[[0, 1], [1, 0]], [[0, 0], [0, 1]], [[1, 0], [1, 0]], [[0, 0], [1, 0]]]
    with jax.enable_x64(True):
        assert quickly_compiled(gates)(keys.sk, keys.ct).tolist() == tables
    assert gh.decrypt(keys.sk, keys.ct).tolist() == BITS


recrypt = quickly_compiled(gh.recrypt)
nand = quickly_compiled(lambda x: x * x[np.array([1, 2, 3, 0])] + 1)


def test_chained_gates_recrypt_as_published(keys):
    """Twenty NANDs deep, where a dozen would drown a bit that is never recrypted."""
    ct, bits = keys.ct, np.array([0, 1, 1, 0])
    for _ in range(20):
        noisy, bits = nand(ct), 1 - bits * np.roll(bits, -1)
        ct = recrypt(keys.pk, noisy)
        assert list(keys.gmp.read(ct)) == list(map(keys.gmp.recrypt, keys.gmp.read(noisy)))
        assert gh.decrypt(keys.sk, ct).tolist() == bits.tolist()

    drowned = functools.reduce(lambda x, _: nand(x), range(12), keys.ct)
    with pytest.raises(he.DecryptionError, match=r"at index \[0\] has too much noise"):
        gh.decrypt(keys.sk, drowned)
    with fails("too much noise to decrypt"):
        jax.jit(gh.decrypt)(keys.sk, drowned).tolist()


def test_recryption_refuses_spent_noise(keys):
    once = nand(recrypt(keys.pk, keys.ct))
    spent = he.where(np.arange(4) == 2, nand(once), once)
    for ct in (spent, he.load(he.dumps(spent), security=None), pickle.loads(pickle.dumps(spent))):
        with pytest.raises(he.DecryptionError, match=r"index \[2\] has too much noise to recrypt"):
            gh.recrypt(keys.pk, ct)
    with fails("too much noise to recrypt"):
        jax.block_until_ready(recrypt(keys.pk, spent))


@pytest.mark.slow
def test_recryption_refuses_spent_noise_in_a_mapped_loop(keys):
    @quickly_compiled
    @functools.partial(jax.vmap, in_axes=(None, 0, None))
    def rounds(pk, x, ands):
        def one(x, _):
            return gh.recrypt(pk, jax.lax.fori_loop(0, ands, lambda _, x: x * x, x)), None

        return jax.lax.scan(one, x, length=2)[0]

    fresh = gh.encrypt(keys.pk, BITS, rng=rng(3))
    assert gh.decrypt(keys.sk, rounds(keys.pk, fresh, 1)).tolist() == BITS
    with fails("too much noise to recrypt"):
        jax.block_until_ready(rounds(keys.pk, fresh, 2))


@pytest.mark.parametrize("gate", [operator.add, operator.mul])
@pytest.mark.parametrize("recrypted", [False, True])
def test_whatever_recryption_accepts_is_right(keys, gate, recrypted):
    """Applies a gate until it refuses. Doubling and products are what grow noise fastest."""
    step = jax.jit(lambda x, y: gate(x, x if gate is operator.add else y) + 1)
    fresh = gh.encrypt(keys.pk, [1] * 4, rng=rng(4))
    x, bit, count = recrypt(keys.pk, fresh) if recrypted else fresh, 1, 0
    while ((following := step(x, fresh))._noise <= _noise.limit(keys.params)).all():
        x, bit, count = following, 1 if gate is operator.add else 1 - bit, count + 1
    assert count > 40
    assert gh.decrypt(keys.sk, recrypt(keys.pk, x)).tolist() == [bit] * 4
    # Fifteen terms, each rounded to a sixteenth, leave 1/32 for the noise.
    assert all(
        32 * abs(keys.gmp.centred(c * keys.gmp.secret)) < keys.gmp.d for c in keys.gmp.read(x)
    )


def test_garbage_with_a_spent_estimate_must_meet_a_wide_margin(keys):
    """This one is 2^-20 from an integer, which the usual margin would pass."""
    d = int(keys.gmp.d)
    value = (d >> 20) * pow(int(keys.gmp.secret), -1, d) % d
    ct = nand(nand(keys.ct))._replace(_value=bigint.from_int([value] * 4, d.bit_length()))
    with pytest.raises(he.DecryptionError):
        gh.decrypt(keys.sk, ct)
    assert gh.decrypt(keys.sk, ct._replace(_noise=keys.ct._noise)).shape == (4,)


def test_the_estimate_of_a_sum_is_a_close_upper_bound():
    gaps = np.concatenate([np.linspace(0, 40, 4001), [900]])
    a, b = (np.uint32(2**20 * (100 + gaps)), np.uint32(100 << 20))
    growth = (np.asarray(_noise.of_sum(a, b)) - a) / 2**20
    exact = np.logaddexp2(0, 100 - a / 2**20)
    assert np.all(exact <= growth)
    assert np.all(growth <= 1.4 * exact + 2**-19)
    most = np.uint32(_noise.MOST)
    assert _noise.of_sum(most, most) == _noise.of_product(most, most) == most


def simulated_bits(params, generator):
    """The noise that recryption leaves under a new random key, at complex roots of X^n + 1."""
    n, count, (first, second) = params.dimension, params._selector_count, np.array(params._pairs).T
    columns = [[] for _ in range(5)]
    for _ in range(15):
        noise = np.zeros((count, 2 * n))
        exponents = generator.integers(0, 2 * n, (count, params._noise_weight))
        np.add.at(noise, (np.arange(count)[:, None], exponents), 2)
        noise[list(params._pairs[generator.integers(params._block_size)]), 0] += 1
        selectors = np.fft.rfft(noise)[:, 1:n:2].copy()
        for column in columns:
            chosen = np.zeros((count, count))
            chosen[first, second] = generator.integers(0, 2, len(first))
            column.append((selectors * (chosen @ selectors.view(float)).view(complex)).sum(0))
    for place, degree in enumerate((8, 8, 4, 2)):
        symmetric = [1] + [0] * degree
        for x in columns[place]:
            symmetric[1:] = [e + lower * x for lower, e in itertools.pairwise(symmetric)]
        for distance in range(1, degree.bit_length()):
            columns[place + distance].append(symmetric[1 << distance])
    return math.log2(abs(sum(columns[3] + columns[4])).max())


@pytest.mark.parametrize(
    "dimension",
    [pytest.param(n, marks=[pytest.mark.slow] * (n > 128)) for n in _noise._RECRYPTED_BITS],
)
def test_the_estimate_after_recryption_is_safe_and_leaves_room(dimension):
    params, generator = gh.Parameters(dimension=dimension, security=None), np.random.default_rng(0)
    found = [simulated_bits(params, generator) for _ in range(8 if dimension <= 1024 else 2)]
    estimate, limit = _noise.recrypted(params) / 2**20, _noise.limit(params) / 2**20
    assert np.mean(found) < estimate < np.mean(found) + 20
    # Rounding fails where one root's noise is 2^375 * n^1.5. The loudest key stays short of that.
    assert limit + 2 * (max(found) - estimate) < 375 + 1.5 * math.log2(dimension)
    assert 2 * estimate + math.log2(100) < limit  # A hundred ANDs can be XORed.


def test_traced_bits_are_checked(keys):
    def everything(bit, ct):
        return gh.decrypt(keys.sk, gh.encrypt(keys.pk, bit) + ct * bit + bit)

    assert jax.vmap(everything)(np.array([1, 1, 0, 0]), keys.ct).tolist() == [0, 1, 0, 0]
    for wrong in (2, -1, 2**32):
        with fails(r"from 0 to below 2\^1"):
            jax.vmap(everything)(np.array([1, 1, wrong, 0]), keys.ct).tolist()


def test_pickles_of_release_0_1_load(keys):
    """Those had neither a security level nor an estimate."""
    params, ct = object.__new__(gh.Parameters), copy.copy(keys.ct)
    vars(params).update(dimension=16)
    del vars(ct)["_noise"]
    params, ct = pickle.loads(pickle.dumps((params, ct)))
    assert params == keys.params
    assert same_bits(ct, keys.ct)


def test_recryption_keeps_a_batch_sharded(keys):
    with jax.set_mesh(jax.make_mesh((4,), ("batch",), devices=jax.devices("cpu"))):
        pk, ct = jax.device_put(keys.pk, jax.P()), jax.device_put(keys.ct, jax.P("batch"))
        assert jax.eval_shape(gh.recrypt, pk, ct)._value._digits.sharding.spec[0] == "batch"


def test_a_large_batch_runs_in_chunks(keys):
    values = keys.ct._value[np.arange(6).reshape(2, 3) % 4]
    chunked = _ciphertext.map_in_chunks(lambda x: x.resize(64), 1 << 28, values)
    assert same_bits(chunked, values.resize(64))


@pytest.mark.slow
def test_the_ripple_carry_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["ripple_carry.py", "187", "109", "--dimension", "16"])
    runpy.run_path(str(ROOT / "examples/ripple_carry.py"), run_name="__main__")
    assert "187 + 109 = 296, after 8 recryptions" in capsys.readouterr().out


def test_the_secret_stays_hidden(keys):
    assert repr(keys.sk).endswith("secret=<hidden>)")
    with pytest.raises(he.Error, match="allow_secret=True"):
        he.dumps(keys.sk)
    with pytest.raises(he.Error, match="closes over a SecretKey"):
        jax.eval_shape(lambda ct: gh.decrypt(keys.sk, ct), keys.ct)


def test_files_are_written_again(keys):
    values = [keys.sk, keys.pk, keys.ct[0], keys.ct]
    params, loaded = he.load(he.dumps([keys.params, values], allow_secret=True), security=None)
    assert params == keys.pk.params == gh.Parameters(dimension=16, security=None)
    assert same_bits(loaded, values)


def foreign(ct):
    return ct._replace(_ideal=Ideal(ct.params, ct._ideal.d - 2))


MISUSES = {
    "dimension is 100": lambda k: gh.Parameters(dimension=100),
    "known attacks.*security=None": lambda k: gh.Parameters(dimension=16),
    "must be a Parameters": lambda k: gh.keygen(16),
    "cannot be traced": lambda k: jax.eval_shape(lambda: gh.keygen(k.params)),
    "makes one key pair": lambda k: gh.keygen(k.params, rng=he.random.split(rng())),
    r"one is 2 at index \[1\]": lambda k: gh.encrypt(k.pk, [1, 2]),
    "one is -1": lambda k: k.ct + -1,
    "must be integers": lambda k: gh.encrypt(k.pk, 0.5),
    "must be a PublicKey": lambda k: gh.recrypt(k.sk, k.ct),
    "batch of keys": lambda k: gh.decrypt(k.sk[None], k.ct),
    "One rng would serve": lambda k: jax.vmap(
        lambda b, key: gh.encrypt(k.pk, b, rng=key), (0, None)
    )(np.array(BITS), rng()),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_named(keys, message):
    with pytest.raises(he.Error, match=message):
        MISUSES[message](keys)


def test_key_pairs_do_not_mix(keys):
    for function, first in [(operator.add, keys.ct), (gh.decrypt, keys.sk), (gh.recrypt, keys.pk)]:
        with pytest.raises(he.MismatchError, match="different key pairs"):
            function(first, foreign(keys.ct))


def flip_lowest_bit(words):
    words.flat[0] ^= 1
    return words


def like_the_modulus(file, node):
    modulus = file.tensors[node["modulus"]["fields"]["digits"]["data"]]
    return lambda words: np.broadcast_to(modulus, words.shape).copy()


@pytest.mark.parametrize(
    ("name", "field", "edit", "message"),
    [
        ("ct", "modulus", flip_lowest_bit, "even or short modulus"),
        ("ct", "value", None, "'value' beyond the modulus"),
        ("sk", "secret", flip_lowest_bit, "even or long secret"),
        ("pk", "root", flip_lowest_bit, "n-th power is not -1"),
        ("pk", "selectors", None, "'selectors' beyond the modulus"),
        ("pk", "selectors", lambda words: words[1:], "cannot have the 'selectors'"),
    ],
)
def test_a_forgery_is_refused(name, field, edit, message):
    file = Forgery(STORED.read_bytes())
    node = file[name]["fields"]
    file.edit(node[field]["fields"]["digits"], edit or like_the_modulus(file, node), "data")
    with pytest.raises(he.FormatError, match=message):
        he.load(file.signed(), security=None)


def test_loading_a_broken_scheme_takes_a_decision():
    with pytest.raises(he.ParameterError, match=r"known attacks.*security=None"):
        he.load(STORED)
