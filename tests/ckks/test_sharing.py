"""The flooding decryption: the bound that it starts from, its noise, and what it prevents."""

import functools
import math
import re

import jax
import numpy as np
import pytest
from support.reals import Client, parameters, toy

import jax_he as he
from jax_he import ckks
from jax_he._ops.logarithms import BIT, ONE
from jax_he._rlwe import tag

RNG = he.random.key(bytes(32))
share = functools.partial(ckks.decrypt_for_sharing, bound=1, tolerance=0.1)


def estimated_length(ct, bound=1):
    """Of the noise in the coefficients, over the scale."""
    _, _, deviation, _, depth = np.asarray(ct._tag)[..., 0].astype(float).T
    return 2 ** ((deviation - ONE) / BIT) * bound**depth * math.sqrt(ct.params.degree) / ct.scale


def length(slots):
    """Of the polynomial that has these slots."""
    return np.sqrt((abs(slots) ** 2).mean(-1))


def repeated(step, count):
    return lambda x, k: functools.reduce(lambda y, _: step(y, k), range(count), x)


def ramp(x):
    return ckks.encode(x.params, np.linspace(-2, 2, x.params.slots))


CIRCUITS = {
    "fresh": lambda x, k: x,
    "doublings": repeated(lambda x, k: x + x, 8),
    "rotations": repeated(lambda x, k: ckks.rotate(x, 1, k), 3),
    "squares": repeated(ckks.square, 3),
    "sum": ckks.sum_slots,
    "numbers": lambda x, k: 37 * (x * 0.37 + 0.2),
    "plaintexts": lambda x, k: x * ramp(x) + ramp(x),
    "pending": lambda x, k: x * x + x,
    "rescaled with three polynomials": lambda x, k: ckks.rescale(x * x),
    "cube": lambda x, k: x**3,
    "lowered": lambda x, k: ckks.mod_switch(x, 1),
}


def check_estimates(client, bound):
    values = bound * client.values()
    pt, keys = ckks.encode(client.params, values), ckks.clear.evaluation_keys(client.params)
    for name, circuit in CIRCUITS.items():
        ct = circuit(client.encrypt(values), client.keys)
        exact = ckks.decode(ckks.clear.plaintext(circuit(ckks.clear.ciphertext(pt), keys)))
        # The imaginary parts hold as much noise, and the witness.
        measured = math.sqrt(2) * length(client.decrypt(ct) - exact)
        largest = bound**4 if name == "squares" else bound
        assert measured <= 4 * estimated_length(ct, largest), name


def test_the_tag_bounds_the_noise():
    check_estimates(toy(), bound=1)
    check_estimates(toy(), bound=2)


@pytest.mark.slow
@pytest.mark.parametrize("special_bits", [(60,), (52, 52)])
def test_the_tag_bounds_the_noise_in_a_larger_ring(special_bits):
    check_estimates(Client(parameters(256, special_bits=special_bits)), bound=1)


def test_flooding_is_gaussian_of_the_stated_size_on_a_coarse_grid():
    client = toy()
    values = client.values()
    ct = client.encrypt(values)
    options = {"decryptions": 256, "statistical_security": 20}
    shared = share(client.sk, ct, rng=he.random.split(RNG, 256), **options)
    slots = ckks.decode(shared, complex=True)
    sigma = math.sqrt(12 * 256) * 2**10 * 4 * estimated_length(ct) * math.sqrt(16)
    draws = np.concatenate([(slots - values).real, slots.imag], -1) / sigma
    assert abs(draws.mean()) < 0.05 and abs(draws.std() - 1) < 0.04
    assert abs((draws**4).mean() - 3) < 0.3
    assert abs(np.corrcoef(draws.T) - np.eye(32)).max() < 0.3
    grid = 2.0 ** (math.floor(math.log2(sigma)) - 3)
    assert not (slots.real % grid).any() and not (slots.imag % grid).any()
    assert not np.signbit(slots.imag[slots.imag == 0]).any()


def test_flooding_is_fresh_under_transformations(x64):
    client = toy()
    ct = client.encrypt(client.values())

    @jax.jit
    def function(sk, ct):
        def twice(carry, _):
            return carry, jax.vmap(lambda: share(sk, ct), axis_size=2)()

        return jax.lax.scan(twice, 0, length=2)[1]

    results = np.stack([ckks.decode(function(client.sk, ct)) for _ in range(2)]).reshape(8, -1)
    assert len(np.unique(results, axis=0)) == 8
    assert abs(results - client.values()).max() < 0.1


def test_one_rng_repeats_only_for_the_same_call():
    client = toy()
    ct = client.encrypt(client.values())

    def noise(**options):
        flooded = ckks.decode(share(client.sk, ct, rng=RNG, **options), complex=True)
        return np.concatenate([flooded.real - client.values(), flooded.imag])

    assert noise().tolist() == noise().tolist()
    assert np.corrcoef(noise(), noise(decryptions=4))[0, 1] < 0.9


def test_a_refusal_names_the_scale_that_has_room():
    def attempt(bits):
        client = Client(parameters(bits=[60] + [bits] * 3, scale=2.0**bits))
        return share(client.sk, client.encrypt([0.5]), tolerance=2e-5)

    with pytest.raises(he.DecryptionError, match="scale_bits=") as raised:
        attempt(40)
    bits = int(re.search(r"scale_bits=(\d+)", str(raised.value))[1])
    assert abs(ckks.decode(attempt(bits))[0] - 0.5) < 2e-5
    with pytest.raises(he.DecryptionError, match="needs flooding"):
        attempt(bits - 1)


def test_refusals_raise_or_leave_zeros():
    client = toy()
    ct = client.encrypt(client.values())
    cases = {
        "no history": ct._replace(_tag=tag.no_history(())),
        "needs flooding": ct * 10**6,
        "beyond bound=1": ct + 2,
    }
    traced = jax.jit(share)
    for message, refused in cases.items():
        with pytest.raises(he.DecryptionError, match=message):
            share(client.sk, refused)
        pt = traced(client.sk, refused)
        assert not pt.valid and not np.any(pt._words)
    with pytest.raises(he.ParameterError, match="holds 2 ciphertexts"):
        share(client.sk, he.stack([ct, ct]))


@pytest.mark.parametrize(
    "options",
    [
        {"bound": 0},
        {"bound": math.nan},
        {"tolerance": "small"},
        {"decryptions": 0},
        {"decryptions": 1.5},
        {"statistical_security": 128},
        {"rng": jax.random.key(0)},
    ],
)
def test_bad_options(options):
    with pytest.raises(he.Error):
        share(toy().sk, toy().encrypt(toy().values()), **options)


def solve_for_secret(ct, slots):
    """Li and Micciancio's recovery: re-encode the result as m, and solve c_0 + c_1 * s = m."""
    params, n = ct.params, ct.params.degree
    q = params.moduli[0]
    roots = np.exp(1j * np.pi / n * np.outer([pow(3, j, 2 * n) for j in range(n // 2)], range(n)))
    m = np.rint((slots @ roots.conj()).real * 2 / n * ct.scale).astype(np.int64).astype(object)
    words = np.asarray(he.intt(ct)._words)[:, 0].astype(object)
    c0, c1 = words[..., 0] + (words[..., 1] << 32)
    root = next(r for g in range(2, 99) if pow(r := pow(g, q // (2 * n), q), n, q) == q - 1)
    powers = np.array([[pow(root, (2 * i + 1) * k, q) for k in range(n)] for i in range(n)], object)
    inverse = np.frompyfunc(lambda x: pow(x, -1, q), 1, 1)
    secret = (powers @ (m - c0) * inverse(powers @ c1)) @ inverse(powers) * pow(n, -1, q)
    return (secret + q // 2) % q - q // 2, powers, q


def test_a_plain_decryption_gives_the_key_and_a_flooded_one_does_not():
    client = toy()
    ct = client.encrypt(client.values())
    secret, powers, q = solve_for_secret(ct, client.decrypt(ct, complex=True))
    assert set(secret) == {-1, 0, 1}
    own = np.asarray(client.sk._words)[0].astype(object)
    assert sorted(powers @ secret % q) == sorted(own[:, 0] + (own[:, 1] << 32))

    flooded = ckks.decode(share(client.sk, ct), complex=True)
    assert abs(flooded - client.values()).max() < 0.1
    assert min(abs(solve_for_secret(ct, flooded)[0])) > 2**20
