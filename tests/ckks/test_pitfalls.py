"""Inputs that give garbage in other libraries. Here each gives the right value, or an error.

Those that concern matrices and approximations are with their tests.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.reals import Client, parameters

import jax_he as he
from jax_he import bfv, ckks


@functools.cache
def client_of(bits=(60, 40, 40), scale=2.0**40):
    return Client(parameters(8192, bits, bits[:1], scale, security=128))


@pytest.fixture(scope="module")
def client():
    return client_of()


def filled(client, value):
    return client.encrypt(np.full(client.params.slots, value))


def test_a_cube_and_a_fresh_term(client):
    client.check(filled(client, 2) ** 3 + filled(client, 12), 20.0, 1e-4)
    client.check(ckks.power(filled(client, 2), 3, client.keys) + filled(client, 12), 20.0, 1e-6)


def test_running_out_of_levels_fails_while_tracing(client):
    def three_squarings(x, keys):
        return functools.reduce(lambda x, _: ckks.multiply(x, x, keys), range(3), x)

    x = filled(client, 1)
    with pytest.raises(ckks.DepthError, match=r"a product of ciphertexts .* needs depth=3"):
        jax.eval_shape(three_squarings, x, client.keys)
    with pytest.raises(ckks.DepthError, match=r"a product with floats .* needs depth=3"):
        jax.eval_shape(lambda x: 0.5 * (x * x * x), x)


@pytest.mark.parametrize("value", [10, 20])
def test_a_large_power_that_fits_is_right(client, value):
    client.check(ckks.power(filled(client, value), 4, client.keys), float(value**4), 0.01)


# 32^4 is the modulus over the scale, so values near it wrap to small ones.
@pytest.mark.parametrize("value", [27, 30, 32.0001, 32.01, 45.26, 1000])
def test_a_power_that_wraps_is_refused(client, value):
    with pytest.raises(he.DecryptionError, match="level"):
        client.decrypt(ckks.power(filled(client, value), 4, client.keys))


@pytest.mark.slow
def test_no_wrapped_constant_is_accepted():
    client = Client(parameters(bits=(60, 40)))
    values = np.random.default_rng(0).uniform(2**9.5, 2**16, (1000, 1)) * np.ones(16)
    x = client.encrypt(values)
    pt = jax.jit(ckks.decrypt)(client.sk, ckks.multiply(x, x, client.keys))
    assert not np.any(pt.valid & pt._real)


def test_a_value_that_does_not_fit_a_lower_level(client):
    x = client.encrypt([1e10, 1.0])
    client.check(x, [1e10, 1.0], 1e-4)
    with pytest.raises(he.DecryptionError, match="too large for its level"):
        client.decrypt(ckks.mod_switch(x, 1))


def test_a_scale_far_below_the_primes():
    client = client_of(scale=2.0**30)
    x = filled(client, 3)
    client.check(ckks.multiply(x, x, client.keys), 9.0, 1e-4)


@pytest.mark.slow
def test_primes_far_from_their_power_of_two():
    client = client_of((40, 21, 21, 21, 21), 2.0**21)
    x = filled(client, 1)
    assert client.decrypt(ckks.multiply(x, x, client.keys)).mean() == pytest.approx(1, abs=1e-3)
    with pytest.raises(he.ParameterError, match="a rotation would swamp"):
        ckks.rotate(x, 1, client.keys)


def test_a_factor_never_rounds_to_zero_unseen(client):
    x = filled(client, 1e6)
    for factor in (1e-13, ckks.encode(client.params, [1e-13])):
        with pytest.raises(he.RangeError, match="round much of it away"):
            x * factor
    with pytest.raises(he.RangeError, match="round much of it away"):
        np.array([1e-13]) @ x[None]
    with pytest.raises(he.DecryptionError, match="invalid"):
        client.decrypt(jax.jit(lambda x, factor: x * factor)(x, 1e-13))
    client.check(x * 1e-6 * 1e-7, 1e-7, 2e-8)
    client.check(x * 0.0, 0.0)


def test_a_constant_beyond_64_bits():
    client = client_of(scale=2.0**50)
    client.check(filled(client, 1) + 1e6, 1000001.0, 1e-6)
    square = filled(client, 1) ** 2  # at a scale of 2^85
    client.check(square + 1e6, 1000001.0, 1e-6)
    client.check(jax.jit(lambda x, term: x + term)(square, 1e6), 1000001.0, 1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 2.0**41])
def test_what_is_not_finite_is_refused(client, bad):
    values, x = np.array([1, bad], np.float32), filled(client, 1)
    for step in (
        lambda v: client.encrypt(v),
        lambda v: x * v[1],
        lambda v: x + v[1],
        lambda v: v @ he.stack([x, x]),
    ):
        for given in (values, jnp.asarray(values)):
            with pytest.raises(he.RangeError, match="must be finite"):
                step(given)
        with pytest.raises(he.DecryptionError, match="invalid"):
            client.decrypt(jax.jit(step)(values))


def test_an_invalid_vector_spares_the_rest_of_its_batch(client):
    cts = jax.jit(client.encrypt)(np.array([[1, 2], [np.nan, 3]], np.float32))
    client.check(cts[0], [1.0, 2.0])
    assert jax.jit(ckks.decrypt)(client.sk, cts).valid.tolist() == [True, False]


def test_a_special_prime_that_is_too_small():
    with pytest.raises(he.ParameterError, match="special moduli are too small"):
        parameters(8192, (60, 40), (20,), security=128)


def test_conjugation_needs_its_own_key(client):
    with pytest.raises(he.MissingKeyError, match="conjugation=True"):
        ckks.conjugate(filled(client, 1), ckks.evaluation_keys(client.sk, [1]))


def test_other_keys(client):
    x, stranger = filled(client, 1), Client(client.params)
    with pytest.raises(he.DecryptionError, match="wrong secret key"):
        stranger.decrypt(x)
    with pytest.raises(he.DecryptionError, match="different secret keys"):
        client.decrypt(ckks.multiply(x, x, stranger.keys))
    unmarked = x._replace(_tag=he._rlwe.tag.no_history(()))
    client.check(unmarked, 1.0)
    with pytest.raises(he.DecryptionError, match="wrong secret key"):
        stranger.decrypt(unmarked)


def test_a_refused_decryption_holds_nothing_of_the_secret(client):
    x = Client(client.params).encrypt(1.0)
    assert not np.any(jax.jit(ckks.decrypt)(client.sk, x)._words)


def test_complex_values_are_not_cut_to_their_real_parts(client):
    with pytest.raises(he.DecryptionError, match="complex=True"):
        client.decrypt(filled(client, 1) * 1j)
    client.check(ckks.mod_switch(filled(client, 100 + 100j), 1), 100 + 100j, 1e-5)


def test_the_schemes_do_not_mix(client):
    integers = bfv.Parameters.preset(4096, 65537)
    sk, pt = bfv.secret_key(integers), bfv.encode(integers, [1])
    x, y = filled(client, 1), bfv.encrypt(sk, pt)
    for mistake in (
        lambda: x + y,
        lambda: x * pt,
        lambda: ckks.encrypt(sk, pt),
        lambda: ckks.decrypt(sk, y),
        lambda: ckks.decrypt(sk, x),
        lambda: bfv.decrypt(client.sk, x),
        lambda: bfv.encrypt(client.sk, ckks.encode(client.params, 1)),
        lambda: ckks.decode(pt),
        lambda: ckks.encode(integers, 1),
    ):
        with pytest.raises((he.MismatchError, he.OperandTypeError)):
            mistake()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1.5"], "must be numbers"),
        ([1.0, None], "must be numbers"),
        ([[1.0], [1.0, 2.0]], "different lengths"),
        (np.ma.masked_invalid([np.nan]), "masked"),
        (np.zeros(4097), "at most 4096"),
        ([10**400], "must be finite"),
    ],
)
def test_what_cannot_be_encoded(client, values, message):
    with pytest.raises(he.Error, match=message):
        ckks.encode(client.params, values)


def test_division(client):
    x = filled(client, 1)
    with pytest.raises(he.RangeError, match="inf"):
        x / 0
    for mistake in (lambda: x / x, lambda: 1 / x):
        with pytest.raises(he.OperandTypeError, match=r"ckks\.reciprocal"):
            mistake()
