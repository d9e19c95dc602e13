"""The RNS toolbox and the monomial shift, against Python integers."""

import math

import jax
import numpy as np
import pytest
from support import oracle, quickly_compiled

import jax_he as he
from jax_he import rns

DEGREE = 16
RINGS = {
    "32-bit": he.Ring(DEGREE, (97, *he.primes(DEGREE, [30, 29]))),
    "49-bit": he.Ring(DEGREE, he.primes(DEGREE, [49, 36, 48])),
    "60-bit": he.Ring(DEGREE, he.primes(DEGREE, [60, 60, 20, 56])),
    "62-bit": he.Ring(DEGREE, he.primes(DEGREE, [62, 62, 36])),
}


def coefficients(ring, divisor=1):
    """[2, N] in [0, Q): the edges of the range and of rounding, then random ones."""
    modulus, generator = math.prod(ring.moduli), np.random.default_rng(0)
    edges = [0, 1, -1, modulus // 2, modulus // 2 + 1, divisor // 2, divisor // 2 + 1, 2**32]
    drawn = [int.from_bytes(generator.bytes(40)) for _ in range(2 * DEGREE - len(edges))]
    return oracle.integers(edges + drawn).reshape(2, DEGREE) % modulus


def test_garner_by_hand():
    ring = he.Ring(2, (5, 13, 17))
    poly = he.Poly(ring, [[3, 4], [10, 12], [6, 16]])
    assert rns.to_words(poly).tolist() == [[23], [1104]]
    assert rns.to_words(poly, signed=True).tolist() == [[23], [2**32 - 1]]
    assert rns.scale_and_round(poly, ring, 2, 5).to_integers().tolist() == [9, 442]


@pytest.mark.parametrize(
    ("name", "signed"), [("32-bit", True), ("49-bit", False), ("62-bit", True)]
)
def test_words(name, signed):
    ring = RINGS[name]
    modulus, values = math.prod(ring.moduli), coefficients(ring)
    poly = he.Poly.from_integers(ring, values)
    words = np.asarray(quickly_compiled(jax.vmap(lambda p: rns.to_words(p, signed=signed)))(poly))
    assert words.shape == (2, DEGREE, math.ceil(modulus.bit_length() / 32))
    read = [[int.from_bytes(x.tobytes(), "little", signed=signed) for x in row] for row in words]
    assert read == poly.to_integers(signed=signed).tolist()

    longer = np.random.default_rng(1).integers(0, 2**32, (DEGREE, 9), np.uint32)
    longer[0] = 2**32 - 1
    expected = [int.from_bytes(x.tobytes(), "little", signed=signed) % modulus for x in longer]
    assert rns.from_words(ring, longer, signed=signed).to_integers().tolist() == expected


@pytest.mark.parametrize(
    ("source", "target", "numerator", "divided", "signed"),
    [
        ("49-bit", "32-bit", 1, [], True),
        ("32-bit", "49-bit", 65537, [0, 1, 2], False),
        ("60-bit", "60-bit", 1, [3], False),
        ("62-bit", "60-bit", 2**62 - 1, [0, 2], True),
    ],
)
def test_scale_and_round(source, target, numerator, divided, signed):
    source, target = RINGS[source], RINGS[target]
    denominator = math.prod(source.moduli[i] for i in divided)
    poly = he.Poly.from_integers(source, coefficients(source, denominator))
    scaled = quickly_compiled(
        lambda p: rns.scale_and_round(p, target, numerator, denominator, signed=signed)
    )(poly)
    exact = (2 * numerator * poly.to_integers(signed=signed) + denominator) // (2 * denominator)
    assert scaled.to_integers().tolist() == (exact % math.prod(target.moduli)).tolist()


@pytest.mark.parametrize(
    ("source", "target", "backend"),
    [
        ("49-bit", "60-bit", "native"),
        ("60-bit", "49-bit", "native"),
        ("60-bit", "49-bit", "reference"),
        ("62-bit", "32-bit", "native"),
    ],
)
def test_fast_convert(source, target, backend):
    source, target = RINGS[source], RINGS[target]
    values = coefficients(source)
    with he.backend(backend):
        converted = rns.fast_convert(he.Poly.from_integers(source, values), target)
    expected = oracle.fast_convert(values, source.moduli) % math.prod(target.moduli)
    assert converted.to_integers().tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["32-bit", "60-bit"])
def test_monomial_shift(name):
    ring, powers = RINGS[name], np.array([0, 1, -1, DEGREE, 2 * DEGREE + 3], np.int32)
    values = coefficients(ring)[0]
    poly = he.Poly.from_integers(ring, values)
    monomials = np.concatenate([np.eye(DEGREE, dtype=int), -np.eye(DEGREE, dtype=int)])
    expected = [
        (oracle.product(values, oracle.integers(monomial)) % math.prod(ring.moduli)).tolist()
        for monomial in monomials[powers % (2 * DEGREE)].tolist()
    ]
    assert he.monomial_shift(poly, powers).to_integers().tolist() == expected
    traced = jax.jit(jax.vmap(he.monomial_shift, (None, 0)))(he.ntt(poly), powers)
    assert he.intt(traced).to_integers().tolist() == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: rns.to_words(he.ntt(p)), "he.intt"),
        (lambda p: rns.fast_convert(p, he.Ring(8, [97])), "degree 16 and the target ring 8"),
        (lambda p: rns.fast_convert(p, [97]), "must be a Ring"),
        (lambda p: rns.scale_and_round(p, p.ring, 1, 7), "denominator is 7"),
        (lambda p: rns.scale_and_round(p, p.ring, 1, 0), "denominator is 0"),
        (lambda p: rns.scale_and_round(p, p.ring, -3), "numerator is -3"),
        (lambda p: rns.from_words(p.ring, np.zeros((DEGREE, 2), np.int64)), "uint32.*int64"),
        (lambda p: rns.from_words(p.ring, np.zeros((2, DEGREE), np.uint32)), r"\(2, 16\)"),
        (lambda p: he.monomial_shift(p, 1.5), "1.5"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(he.Error, match=message):
        call(he.Poly.from_integers(RINGS["49-bit"], [1]))
