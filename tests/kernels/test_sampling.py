"""The generator's test vectors, and the distributions, which round trips cannot check."""

import numpy as np
import pytest
from support import REFERENCE, cases, native_paths, oracle, rng, toy_parameters
from support.distributions import (
    DEGREE,
    assert_error,
    assert_ternary,
    assert_uniform,
    polys,
    small,
)

import jax_he as he
from jax_he import bfv
from jax_he._ops import sampling
from jax_he._ops.sampling import Distribution
from jax_he._runtime.basis import Basis

# The key, the counter and nonce, and the block: section 2.3.2, then vectors 1 and 2 of A.1.
RFC_8439 = [
    (
        bytes(range(32)),
        "01000000000000090000004a00000000",
        "10f1e7e4d13b5915500fdd1fa32071c4c7d1f4c733c068030422aa9ac3d46c4e"
        "d2826446079faa0914c2d705d98b02a2b5129cd1de164eb9cbd083e8a2503c4e",
    ),
    (
        bytes(32),
        "00" * 16,
        "76b8e0ada0f13d90405d6ae55386bd28bdd219b8a08ded1aa836efcc8b770dc7"
        "da41597c5157488d7724e03fb8d84a376a43b8f41518a11cc387b669b2ee6586",
    ),
    (
        bytes(32),
        "01" + "00" * 15,
        "9f07e7be5551387a98ba977c732d080dcb0f29a048e3656912c6533e32ee7aed"
        "29b721769ce64e43d57133b074d839d531ed1f28510afb45ace10a1f4b794d6f",
    ),
]


@pytest.mark.parametrize(("key", "position", "block"), RFC_8439, ids=["2.3.2", "A.1 1", "A.1 2"])
def test_rfc_8439(key, position, block):
    key, position = (np.frombuffer(x, "<u4") for x in (key, bytes.fromhex(position)))
    assert oracle.chacha20(key.tolist(), position.tolist()).astype("<u4").tobytes().hex() == block
    for path in [REFERENCE, *native_paths()]:
        (words,) = path.run(sampling.chacha20, key[:, None], position[:, None])
        assert words.tobytes().hex() == block, path


def test_samplers():
    primes = (he.primes(DEGREE, [60])[0], he.primes(DEGREE, [30])[0])
    seeds = he.random.split(rng(), 32)._seed

    def sample(distribution):
        return sampling.sample(Basis(DEGREE, primes), distribution, 2, seeds)

    assert_uniform(cases.to_integers(sample(Distribution.UNIFORM)), primes)
    assert_ternary(small(polys(primes, sample(Distribution.TERNARY), False)))
    assert_error(small(polys(primes, sample(Distribution.ERROR), False)))


@pytest.fixture(scope="module")
def sk():
    return bfv.secret_key(toy_parameters(DEGREE, [36, 36], [37]), rng=rng())


def every_prime(key):
    return (*key.params.moduli, *key.params.special_moduli)


def test_secret_and_public_keys(sk):
    primes, pk = every_prime(sk), bfv.public_key(sk, rng=rng())
    secret, (body, mask) = polys(primes, sk._words), polys(primes, pk._words)
    assert_ternary(small(secret))
    assert_uniform(mask.residues.astype(object), primes)
    assert_error(small(body + mask * secret))


def test_each_digit_of_each_evaluation_key(sk):
    primes, keys = every_prime(sk), bfv.evaluation_keys(sk, [1], rng=rng())
    secret, masks, errors = polys(primes, sk._words), [], []
    for element, other in [(0, secret * secret), (3, he.automorphism(secret, 3))]:
        for digit, (body, mask) in enumerate(polys(primes, keys._switching[element])):
            gadget = oracle.integers([[primes[-1] * (row == digit)] for row in range(3)])
            errors.append(small(body + mask * secret - other * oracle.combine(gadget, primes)[0]))
            masks.append(mask.residues.astype(object))
    assert_error(np.stack(errors))
    assert_uniform(np.stack(masks), primes)
    for samples in (errors, [mask[0].astype(float) for mask in masks]):
        assert abs(np.corrcoef(samples) - np.eye(4)).max() < 5 / DEGREE**0.5


def test_secret_key_encryption(sk):
    primes = sk.params.moduli
    ct = bfv.encrypt(sk, bfv.encode(sk.params, np.zeros((4, 1), int)), rng=rng())
    pairs, secret = polys(primes, ct._words, False), he.intt(polys(primes, sk._words[:2]))
    assert_uniform(pairs[:, 1].residues.astype(object), primes)
    assert_error(small(pairs[:, 0] + pairs[:, 1] * secret))


def test_public_key_encryption():
    """Under the key (2^20, 0), a ciphertext is (2^20 * u + e0, e1), which shows all three."""
    params = toy_parameters(DEGREE, [36, 36], [])
    ring, pk = he.Ring(DEGREE, params.moduli), bfv.public_key(bfv.secret_key(params, rng=rng()))
    rigged = he.ntt(he.Poly.from_integers(ring, [[2**20], [0]]))._words
    pk = pk._replace(_words=rigged)
    ct = bfv.encrypt(pk, bfv.encode(params, np.zeros((4, 1), int)), rng=rng())
    first, e1 = small(polys(params.moduli, ct._words, False)).swapaxes(0, 1)
    u, e0 = (first + 2**19) >> 20, oracle.centred(first, 2**20)
    assert_ternary(u)
    assert_error(np.stack([e0, e1]))
    correlations = np.corrcoef(np.concatenate([u, e0, e1]))
    assert abs(correlations - np.eye(12)).max() < 5 / DEGREE**0.5
