"""Salsa20 and the discrete Gaussian, and that the defaults are untouched by them."""

import dataclasses
import functools
import hashlib
import math
import pickle
from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import REFERENCE, ROOT, cases, native_paths, oracle, rng, same_bits, toy_parameters
from support.distributions import (
    DEGREE,
    assert_follows,
    assert_ternary,
    assert_uniform,
    polys,
    small,
)
from support.forgery import Forgery

import jax_he as he
from jax_he import bfv, seal
from jax_he._ops import rlwe, sampling
from jax_he._ops.sampling import Distribution
from jax_he._runtime.basis import Basis

DATA = ROOT / "tests" / "data"
BOTH = {"error": "gaussian", "generator": "salsa20"}
PARAMS = dataclasses.replace(toy_parameters(), **BOTH)

# The key, the nonce and counter, and the block: the example of section 9 of Bernstein's
# specification, then blocks 0 and 3 of eSTREAM's set 1, vector 0 for 256-bit keys.
SALSA_VECTORS = [
    (
        bytes([*range(1, 17), *range(201, 217)]),
        bytes(range(101, 117)),
        "45254427290f6bc1ff8b7a06aae9d9625990b66a1533c841ef31de22d772287e"
        "68c507e1c5991f02664e4cb054f5f6b8b1a0858206489577c0c384ecea67f64a",
    ),
    (
        b"\x80" + bytes(31),
        bytes(16),
        "e3be8fdd8beca2e3ea8ef9475b29a6e7003951e1097a5c38d23b7a5fad9f6844"
        "b22c97559e2723c7cbbd3fe4fc8d9a0744652a83e72a9c461876af4d7ef1a117",
    ),
    (
        b"\x80" + bytes(31),
        bytes(8) + b"\x03" + bytes(7),
        "57be81f47b17d9ae7c4ff15429a73e10acf250ed3a90a93c711308a74c6216a9"
        "ed84cd126da7f28e8abf8bb63517e1ca98e712f4fb2e1a6aed9fdc73291faa17",
    ),
]


def salsa20(key, position):
    """From the specification, on Python integers."""
    c = [0x61707865, 0x3320646E, 0x79622D32, 0x6B206574]
    start = [c[0], *key[:4], c[1], *position, c[2], *key[4:], c[3]]
    x = list(start)
    columns = [[4 * ((i + j) % 4) + i for j in range(4)] for i in range(4)]
    rows = [[4 * i + (i + j) % 4 for j in range(4)] for i in range(4)]
    for quarter in (columns + rows) * 10:
        for j, bits in enumerate((7, 9, 13, 18)):
            total = (x[quarter[j]] + x[quarter[j - 1]]) % 2**32
            x[quarter[(j + 1) % 4]] ^= (total << bits | total >> (32 - bits)) % 2**32
    return [(a + b) % 2**32 for a, b in zip(x, start, strict=True)]


def on_device(key, position):
    key, position = (np.array(words, np.uint32)[:, None] for words in (key, position))
    return np.asarray(sampling.salsa20(key, position))[:, 0].tolist()


@pytest.mark.parametrize(("key", "position", "block"), SALSA_VECTORS, ids=["9", "1.0 0", "1.0 3"])
def test_published_salsa20_vectors(key, position, block, x64):
    key, position, block = (
        np.frombuffer(x, "<u4").tolist() for x in (key, position, bytes.fromhex(block))
    )
    assert salsa20(key, position) == on_device(key, position) == block


@given(st.lists(st.integers(0, 2**32 - 1), min_size=12, max_size=12))
def test_salsa20_equals_its_definition(words):
    assert on_device(words[:8], words[8:]) == salsa20(words[:8], words[8:])


@functools.cache
def thresholds():
    """By fixed-point integers and a Taylor series, with sigma = 16/5."""
    base = sum(Fraction(-25, 512) ** k / math.factorial(k) for k in range(40))
    base = round(base * 2**200)
    weights = [(base ** (x * x) << 200) >> (200 * x * x) for x in range(-50, 51)]
    total = sum(weights)
    bounds = [round(Fraction(sum(weights[:i]) << 64, total)) for i in range(len(weights))]
    return [bound for bound in bounds if 0 < bound < 2**64]


def test_the_gaussian_table():
    assert list(sampling.gaussian_thresholds()) == thresholds()
    chances = np.diff(oracle.integers([0, *thresholds(), 2**64]))
    values = oracle.integers(range(-29, 30))
    assert chances @ values == 0
    assert math.isclose(chances @ values**2 / 2**64, 3.2**2, rel_tol=1e-14)


def test_each_edge_of_the_gaussian_table():
    """No number of random samples reaches the tails."""
    draws = [0, *(bound + step for bound in thresholds() for step in (-1, 0)), 2**64 - 1]
    with jax.enable_x64(True):
        places = jax.jit(sampling.gaussian_reference)(np.array(draws, np.uint64))
    assert places.tolist() == [place for place in range(59) for _ in range(2)]


@pytest.mark.slow
def test_distributions():
    primes = (he.primes(DEGREE, [60])[0], he.primes(DEGREE, [30])[0])
    seeds = he.random.split(rng(), 32)._seed

    def sample(distribution):
        return sampling.sample(Basis(DEGREE, primes), distribution, 2, seeds, "salsa20")

    assert_uniform(cases.to_integers(sample(Distribution.UNIFORM)), primes)
    assert_ternary(small(polys(primes, sample(Distribution.TERNARY), False)))
    errors = small(polys(primes, sample(Distribution.GAUSSIAN), False))
    values = np.arange(-40, 41)
    law = np.bincount(np.clip(values, -11, 11) + 11, np.exp(-(values**2) / (2 * 3.2**2)))
    assert_follows(np.clip(errors, -11, 11) + 11, law / law.sum())
    assert abs(errors.std() - 3.2) < 0.02  # The binomial's is 3.24.


def draws(generator, seed, nonce, width):
    """One integer for each of 16 coefficients."""
    if generator == "chacha20":
        return oracle._draws(seed, nonce, 16, width)
    words = oracle.integers([salsa20(seed, (*nonce, counter, 0)) for counter in range(width)])
    return words.reshape(16, width) @ oracle.integers([1 << 32 * i for i in range(width)])


def ternary(params, seed):
    return draws(params.generator, seed, (2, 0), 4) % 3 - 1


def error(params, seed, index=0):
    if params.error == "gaussian":
        values = draws(params.generator, seed, (4, index), 2)
        return oracle.integers([sum(x >= bound for bound in thresholds()) - 29 for x in values])
    values = draws(params.generator, seed, (3, index), 2)
    return oracle.integers(
        [(x % 2**21).bit_count() - (x >> 32 & 2**21 - 1).bit_count() for x in values]
    )


@pytest.mark.parametrize(
    ("choices", "special_bits"),
    [
        pytest.param(BOTH, [49], marks=pytest.mark.slow),
        ({"error": "gaussian"}, []),
        ({"generator": "salsa20"}, [49]),
    ],
    ids=["both", "gaussian", "salsa20"],
)
def test_public_key_encryption_equals_its_definition(choices, special_bits):
    params = dataclasses.replace(toy_parameters(special_bits=special_bits), **choices)
    chain, every = params._chain, params._chain.basis.moduli

    def definition(seed, key):
        key, u = oracle.combine(oracle.intt(key, every), every), ternary(params, seed)
        noisy = [oracle.product(u, key[i]) + error(params, seed, i) for i in (0, 1)]
        return oracle.residues(oracle.divide(oracle.integers(noisy), chain.special), chain.moduli)

    operands = [cases.Operand((3,), (8,), 2**32, 1), cases.polys((), (2,), every, 16)]
    case = cases.Case(functools.partial(rlwe.encrypt_zero, chain), operands, definition)
    expected = case.by_definition(arrays := case.fill())
    for path in [native_paths()[0], REFERENCE][: 2 if choices is BOTH else 1]:
        assert cases.to_integers(path.run(case.run, *arrays)[0]).tolist() == expected.tolist(), path


@pytest.mark.slow
def test_keys_and_secret_encryption_use_the_chosen_samplers(monkeypatch):
    seed, every = list(range(8)), PARAMS._chain.basis.moduli
    monkeypatch.setattr("jax_he._ring.seeds.seeds", lambda *_: np.array(seed, np.uint32)[:, None])
    sk = bfv.secret_key(PARAMS)
    pk, ct = bfv.public_key(sk), bfv.encrypt(sk, bfv.encode(PARAMS, [0]))
    secret = oracle.combine(oracle.intt(cases.to_integers(sk._words), every), every)
    assert oracle.centred(secret, math.prod(every)).tolist() == ternary(PARAMS, seed).tolist()
    mask_seed, pair = cases.to_integers(pk._mask_seed).tolist(), cases.to_integers(pk._words)
    for row, q in enumerate(every):
        assert pair[1, row].tolist() == (draws("salsa20", mask_seed, (1, row), 6) % q).tolist()
    pairs = (oracle.intt(pair, every), every), (cases.to_integers(ct._words), PARAMS.moduli)
    for residues, primes in pairs:
        noise = -oracle.phase(oracle.combine(residues, primes), [secret])
        assert oracle.centred(noise, math.prod(primes)).tolist() == error(PARAMS, seed).tolist()


def job():
    """What tests/data/samplers.safetensors holds."""
    sk = bfv.secret_key(PARAMS, rng=rng(1))
    x = bfv.encrypt_seeded(sk, bfv.encode(PARAMS, [1, 2, 3]), rng=rng(2))
    return sk, bfv.public_key(sk, rng=rng(3)), bfv.evaluation_keys(sk, rng=rng(4)), x


@pytest.mark.slow
def test_a_stored_file_keeps_its_samplers():
    """The file must never be made again: it stands for what users have stored."""
    stored = sk, pk, keys, x = he.load(DATA / "samplers.safetensors", security=None)
    assert sk.params == PARAMS
    y = bfv.encrypt(pk, bfv.encode(PARAMS, [4, 5, -6]))
    assert bfv.decode(bfv.decrypt(sk, bfv.multiply(x, y, keys)))[:3].tolist() == [4, 10, -18]
    *fresh, seeded = job()
    # The file is older than tags and fingerprints.
    for ours, theirs in zip((*fresh, seeded.expand()), stored, strict=True):
        for name in ours._leaves.keys() - {"_tag", "_fingerprint"}:
            assert same_bits(getattr(ours, name), getattr(theirs, name)), name
    data = he.dumps((*fresh, seeded), seeded=True, allow_secret=True)
    short, whole = (
        len(file) - int.from_bytes(file[:8], "little")  # without the header
        for file in (data, he.dumps(stored, allow_secret=True))
    )
    assert short < 0.7 * whole
    assert same_bits(he.load(data, security=None), (*fresh, seeded.expand()))


@pytest.mark.slow
def test_under_jit_and_vmap():
    sk, pk, *_ = he.load(DATA / "samplers.safetensors", security=None)
    encrypt = jax.jit(jax.vmap(bfv.encrypt, (None, 0)))
    cts = encrypt(pk, bfv.encode(PARAMS, [[7], [7]]))
    assert bfv.decode(bfv.decrypt(sk, cts))[:, 0].tolist() == [7, 7]
    assert not same_bits(cts[0], cts[1])


def test_files_name_other_samplers_under_a_type_that_earlier_releases_refuse():
    (usual,) = Forgery(he.dumps(toy_parameters())).parameters
    assert [*usual] == ["type", "degree", "moduli", "special_moduli", "plain_modulus", "security"]
    assert usual["type"] == "bfv"
    file = Forgery(he.dumps(PARAMS))
    assert file.parameters == [usual | {"type": "bfv_with_samplers"} | BOTH]
    file.parameters[0]["generator"] = "rc4"
    with pytest.raises(he.ParameterError, match=r"invalid parameters.*'rc4'"):
        he.load(file.signed(), security=None)


def test_seal_has_no_place_for_the_samplers():
    sk, _, _, x = he.load(DATA / "samplers.safetensors", security=None)
    usual = seal.load_parameters(seal.dumps(PARAMS), security=None)
    assert usual == toy_parameters()
    for params in (usual, PARAMS):
        key = seal.load_secret_key(seal.dumps(sk), params)
        ct = seal.load_ciphertext(seal.dumps(x), params)
        assert bfv.decode(bfv.decrypt(key, ct))[:3].tolist() == [1, 2, 3]


def test_the_samplers_are_part_of_the_parameters():
    choices = [{}, {"error": "gaussian"}, {"generator": np.str_("salsa20")}, BOTH]
    sets = [bfv.Parameters.preset(4096, 65537, **choice) for choice in choices]
    assert len(set(sets)) == len({params._label for params in sets}) == 4
    assert [eval(repr(params), {"Parameters": bfv.Parameters}) for params in sets] == sets
    with pytest.raises(he.MismatchError, match="generator='salsa20'"):
        bfv.encrypt(bfv.secret_key(toy_parameters()), bfv.encode(PARAMS, [1]))
    with pytest.raises(he.ParameterError, match=r"error=3\.2.*'binomial' or 'gaussian'"):
        bfv.Parameters.preset(4096, 65537, error=3.2)
    with pytest.raises(he.ParameterError, match=r"generator='aes'.*'chacha20' or 'salsa20'"):
        bfv.Parameters.preset(4096, 65537, generator="aes")


def test_default_parameters_are_as_they_were_without_the_choices():
    usual = seal.default_parameters(4096, 65537)
    params = dataclasses.replace(usual, error="binomial", generator="chacha20")
    assert repr(params) == (
        "Parameters(degree=4096, moduli=(68719403009, 68719230977), "
        "special_moduli=(137438822401,), security=128, plain_modulus=65537)"
    )
    fields = b"[4096, (68719403009, 68719230977), (137438822401,), 65537]"
    old = pickle.loads((DATA / "parameters-0.1.pickle").read_bytes())
    assert params._label == old._label == hashlib.blake2b(fields, digest_size=16).digest()
    assert (old, hash(old), old._chain) == (params, hash(params), params._chain)
