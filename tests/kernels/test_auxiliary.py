"""Multiplication's auxiliary base is as short as can be, and holds the largest products."""

import functools
import itertools
import math

import numpy as np
import pytest
from support import (
    REFERENCE,
    assert_none,
    chain,
    differences,
    native_paths,
    oracle,
    quickly_compiled,
)

import jax_he as he
from jax_he import bfv
from jax_he._ops.chain import Chain
from jax_he.bfv._ops import auxiliary, behz

DEGREE = 512  # the least that takes every kind of conversion kernel


def fullest_chain(t, products, count, primes, free):
    """`count` moduli with as many bits as so many auxiliary primes and free moduli can serve."""
    for total in range(60 * count, 15 * count, -1):
        scheme = chain(DEGREE, [(total + i) // count for i in range(count)])
        base = auxiliary.choose(scheme, t, count, products)
        if (len(base.primes), len(base.free)) == (primes, free):
            return scheme
    raise AssertionError("no chain has such a base")


def largest_operands(scheme, sizes):
    """All terms of a product's last coefficient are near (Q / 2)^2: positive, and then negative."""
    modulus = math.prod(scheme.moduli)
    large = modulus // 2 - (modulus >> 20)
    x, y = (np.full((2, size, DEGREE), large, object) for size in sizes)
    y[1] = modulus - large
    return x, y


def words(scheme, integers):
    return np.asarray(he.Poly.from_integers(he.Ring(DEGREE, scheme.moduli), integers)._words)


@pytest.mark.parametrize(
    ("t", "sizes", "count", "primes", "free"),
    [
        (65537, (2, 2), 2, 2, 1),
        (65537, (2, 2), 2, 2, 0),
        pytest.param(65537, (8, 9), 2, 2, 1, marks=pytest.mark.slow),
        (65537, (3, 2), 4, 4, 1),
        pytest.param(65537, (2, 2), 9, 8, 1, marks=pytest.mark.slow),
        pytest.param(3 << 20, (2, 2), 2, 2, 1, marks=pytest.mark.slow),
        (1 << 20, (2, 2), 2, 2, 0),
        pytest.param(2**48 + 1, (2, 2), 2, 2, 1, marks=pytest.mark.slow),
        (2**49 + 1, (2, 2), 2, 3, 0),
    ],
    ids=str,
)
def test_the_largest_products_fit(t, sizes, count, primes, free):
    scheme = fullest_chain(t, min(sizes), count, primes, free)
    x, y = largest_operands(scheme, sizes)
    exact = np.stack([oracle.multiply(*pair, t, scheme.moduli) for pair in zip(x, y, strict=True)])
    multiply = functools.partial(behz.multiply, scheme, t)
    operands, expected = [words(scheme, x), words(scheme, y)], [words(scheme, exact)]
    assert_none(differences("product", native_paths(), multiply, operands, expected))
    if sizes == (2, 2) and count == 2 and free:
        reference = quickly_compiled(multiply)
        assert_none(differences("product", [REFERENCE], reference, operands, expected))


@pytest.mark.parametrize("free", [0, 1])
def test_a_sum_of_the_largest_products_fits(free):
    t, terms = 65537, 64
    scheme = fullest_chain(t, 2 * terms, 2, 2, free)
    x, y = largest_operands(scheme, (2, 2))
    exact = oracle.multiply(x[1], y[1], terms * t, scheme.moduli)
    operands = [np.stack([words(scheme, v[1])] * terms) for v in (x, y)]
    summed = functools.partial(behz.inner_product, scheme, t)
    assert_none(differences("sum", native_paths(), summed, operands, [words(scheme, exact)]))


@pytest.mark.parametrize("degree", [4096, 8192])
def test_small_presets_need_no_more_auxiliary_primes_than_they_have_moduli(degree):
    scheme = bfv.Parameters.preset(degree, 65537)._chain
    assert len(auxiliary.choose(scheme, 65537, len(scheme.moduli), 2).primes) == len(scheme.moduli)


def test_the_moduli_of_a_base_are_coprime_even_where_t_invites_a_clash():
    """The first choices here would be an auxiliary prime, and a padding that 13 divides."""
    largest = he.primes(2, [49])[0]
    clashing = next(t for t in itertools.count(65537, 2) if 2**49 // t % 26 == 13 and t % 13)
    for t in (largest, clashing):
        scheme = Chain(2, (13, *he.primes(2, [40, 45])), ())
        base = auxiliary.choose(scheme, t, 3, 2)
        assert bool(base.free) == (t == clashing)
        moduli = scheme.moduli + base.moduli
        assert math.lcm(*moduli) == math.prod(moduli)
