"""The discrete Galois transform, against Python integers."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import oracle

import jax_he as he
from jax_he import dgt
from jax_he._primes import is_prime

M31, M61 = 2**31 - 1, 2**61 - 1


def largest_of_second_class(degree, bits):
    return next(filter(is_prime, range(2**bits - 1, 0, -degree)))


# Real and complex twiddles, with products that fit one word and that do not.
CASES = {
    "no stage": (2, (3, 5, M31)),
    "real": (8, (17, *he.primes(8, [32]))),
    "mixed": (16, (M61, largest_of_second_class(16, 62), *he.primes(16, [62]), 31)),
}


def times(x, y, p):
    return (x[0] * y[0] - x[1] * y[1]) % p, (x[0] * y[1] + x[1] * y[0]) % p


def powers(x, count, p):
    result = [(1, 0)]
    while len(result) <= count:
        result.append(times(result[-1], x, p))
    return result


def evaluate(row, p):
    """Horner's rule on the unfolded polynomial, at each h * g^k."""
    h, g = dgt.roots(len(row), p)
    values = []
    for turn in powers(g, len(row) // 2 - 1, p):
        point, value = times(h, turn, p), (0, 0)
        for coefficient in reversed(row):
            real, imaginary = times(value, point, p)
            value = (real + coefficient) % p, imaginary
        values.append(value)
    return [value[part] for part in (0, 1) for value in values]


def rows(degree, moduli):
    def row(p):
        residue = st.integers(-p, 2 * p) | st.sampled_from([p - 1, p // 2])
        return st.lists(residue, min_size=degree, max_size=degree) | st.just([p - 1] * degree)

    return st.tuples(*map(row, moduli)).map(oracle.integers)


def products(a, b, moduli):
    return [(oracle.product(x, y) % p).tolist() for x, y, p in zip(a, b, moduli, strict=True)]


@pytest.mark.parametrize(("degree", "moduli"), CASES.values(), ids=CASES)
def test_against_python_integers(degree, moduli):
    @given(rows(degree, moduli), rows(degree, moduli))
    def check(a, b):
        x, y = dgt.forward(a, moduli), dgt.forward(b, moduli)
        assert x.dtype == (np.uint32 if max(moduli) < 2**32 else np.uint64)
        assert x.tolist() == list(map(evaluate, a.tolist(), moduli))
        expected = products(a, b, moduli)
        assert dgt.inverse(dgt.pointwise(x, y, moduli), moduli).tolist() == expected
        assert dgt.multiply(a, b, moduli).tolist() == expected

    check()


def test_exactly_the_two_classes_have_roots():
    assert dgt.roots(8, 17) == ((13, 11), (13, 0))
    for degree in (2, 4, 8, 16, 32):
        for p in filter(is_prime, range(200)):
            if (p - 1) % (2 * degree) and (p + 1) % degree:
                rule = rf"{p} .* 1 modulo 2 \* degree = {2 * degree}.* -1 modulo degree = {degree}"
                with pytest.raises(he.ParameterError, match=rule):
                    dgt.roots(degree, p)
                continue
            h, g = dgt.roots(degree, p)
            assert powers(h, degree // 2, p)[-1] == (0, 1)
            turns = powers(g, degree // 2, p)
            assert turns[-1] == (1, 0)
            assert degree == 2 or turns[degree // 4] == (p - 1, 0)


def test_a_large_product_equals_the_ntt():
    """Factors so small that their product over the integers fits the NTT's prime."""
    ring = he.Ring(4096, he.primes(4096, [60]))
    a, b = np.random.default_rng(0).integers(-(2**20), 2**20, (2, 1, 4096))
    exact = he.Poly.from_integers(ring, a) * he.Poly.from_integers(ring, b)
    assert np.array_equal(dgt.multiply(a, b, [M31]), exact.to_integers(signed=True) % M31)


@pytest.mark.quick
@pytest.mark.parametrize(("p", "x64"), [(M31, False), (M61, True)])
def test_jit_and_vmap(p, x64):
    a = np.random.default_rng(0).integers(-(p // 2), p // 2, (3, 1, 4))
    with jax.enable_x64(x64):
        got = jax.jit(jax.vmap(lambda x, y: dgt.multiply(x, y, [p]), (0, None)))(a, a[0])
    whole = oracle.integers(a)
    assert got.tolist() == [products(x, whole[0], [p]) for x in whole]


@pytest.mark.parametrize(
    ("a", "b", "moduli", "error", "message"),
    [
        ((1, 8), (1, 8), [13], he.ParameterError, "13 is 13 modulo 16"),
        ((1, 8), (1, 8), [15], he.ParameterError, "15 is not prime"),
        ((1, 8), (1, 8), [2**89 - 1], he.ParameterError, "has 89 bits"),
        ((0, 8), (0, 8), [], he.ParameterError, "0 moduli"),
        ((1, 8), (1, 8), 17, he.OperandTypeError, r"such as \[17\]"),
        ((1, 6), (1, 6), [M31], he.ParameterError, "degree is 6"),
        ((8,), (1, 8), [M31], he.MismatchError, r"shaped \(8,\)"),
        ((1, 8), (2, 8), [M31], he.MismatchError, r"shaped \(2, 8\)"),
        ((1, 8), (1, 4), [M31], he.MismatchError, "8 and 4 coefficients"),
        ((2, 1, 8), (3, 1, 8), [M31], he.MismatchError, "do not broadcast"),
    ],
)
def test_bad_input_is_refused(a, b, moduli, error, message):
    with pytest.raises(error, match=message):
        dgt.multiply(np.ones(a, int), np.ones(b, int), moduli)


def test_floats_are_refused():
    with pytest.raises(he.OperandTypeError, match=r"0\.5"):
        dgt.forward([[0.5, 1]], [M31])
