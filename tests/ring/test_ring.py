"""Rings and polynomials through the public API."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import oracle, same_bits

import jax_he as he
from jax_he import testing

RINGS = [he.Ring(8, he.primes(8, bits)) for bits in ([20, 30], [62, 49, 17])]
ring_cases = pytest.mark.parametrize("ring", RINGS, ids=["32-bit", "64-bit"])


def coefficients(ring):
    modulus = math.prod(ring.moduli)
    edges = st.sampled_from([0, 1, -1, modulus // 2, modulus // 2 + 1])
    values = edges | st.integers(-2 * modulus, 2 * modulus)
    return st.lists(values, min_size=ring.degree, max_size=ring.degree).map(oracle.integers)


def test_by_hand():
    ring = he.Ring(2, [5])
    a, b = he.Poly(ring, [[1, 2]]), he.Poly(ring, [[3, 4]])
    assert (a * b).to_integers().tolist() == [(3 - 8) % 5, (4 + 6) % 5]
    assert he.ntt(a).residues.tolist() == [[(1 + 2 * 2) % 5, (1 + 2 * 3) % 5]]


def test_primes_and_roots_are_seals():
    primes = he.primes(4096, [36, 36, 37])
    assert primes == (0xFFFFC4001, 0xFFFFEE001, 0x1FFFFE0001)
    x = he.Poly.from_integers(he.Ring(4096, [*primes, 65537]), [0, 1])
    assert he.ntt(x).residues[:, 0].tolist() == [29008497, 24250113, 8625844, 13]


@ring_cases
@given(data=st.data())
def test_arithmetic_is_that_of_integers(ring, data):
    a, b = data.draw(coefficients(ring)), data.draw(coefficients(ring))
    scalar, element = (
        data.draw(st.integers(-(2**200), 2**200)),
        2 * data.draw(st.integers(0, 3)) - 3,
    )
    x, y, modulus = *(he.Poly.from_integers(ring, v) for v in (a, b)), math.prod(ring.moduli)
    constant = oracle.integers([scalar] + [0] * (ring.degree - 1))
    for got, wanted in [
        (x + y, a + b),
        (x - y, a - b),
        (-x, -a),
        (x * y, oracle.product(a, b)),
        (scalar * x, scalar * a),
        (x + scalar, a + constant),
        (scalar - x, constant - a),
        (he.intt(he.ntt(x) + scalar), a + constant),
        (he.automorphism(x, element), oracle.substitute(a, element)),
        (he.stack([x, y, x]).sum(), 2 * a + b),
    ]:
        assert (got.to_integers() == wanted % modulus).all()
    assert (x.to_integers(signed=True) == oracle.centred(a, modulus)).all()


@ring_cases
@given(data=st.data())
def test_ring_laws(ring, data):
    x, y, z = (data.draw(testing.polys(ring)) for _ in range(3))
    assert same_bits(x * y, y * x)
    assert same_bits((x * y) * z, x * (y * z))
    assert same_bits(x * (y + z), x * y + x * z)
    assert same_bits(x * he.Poly.from_integers(ring, [1]), x)
    assert same_bits(he.intt(he.ntt(x)), x)
    assert same_bits(he.ntt(x * y), he.ntt(x) * he.ntt(y))
    assert same_bits(he.automorphism(x * y, 3), he.automorphism(x, 3) * he.automorphism(y, 3))
    assert same_bits(he.ntt(he.automorphism(x, 3)), he.automorphism(he.ntt(x), 3))


def test_wide_residues_are_never_truncated(x64):
    ring = he.Ring(2, he.primes(2, [62]))
    wanted = [[2**32 + 1, ring.moduli[0] - 1]]
    poly = he.Poly(ring, wanted)
    assert poly.residues.dtype == np.uint64
    assert poly.residues.tolist() == wanted
    assert jax.jit(lambda p: p.residues)(poly).tolist() == wanted
    assert same_bits(jax.jit(lambda p: he.Poly(ring, p.residues))(poly), poly)
    assert same_bits(he.Poly(ring, poly.residues), poly)
    assert same_bits(jax.jit(lambda p: p)(jax.device_get(poly)), poly)


@ring_cases
def test_traced_integers_are_reduced(ring, x64):
    limits = np.iinfo(np.int64 if x64 else np.int32)
    values = np.array([limits.min, -1, 0, limits.max], limits.dtype)
    traced = jax.jit(lambda v: he.Poly.from_integers(ring, v))(
        values if x64 else he.integers(values)
    )
    assert same_bits(traced, he.Poly.from_integers(ring, values.tolist()))


def test_batches_behave_as_numpy_arrays():
    ring = RINGS[0]
    values = np.arange(2 * 3 * 8).reshape(2, 3, 8)
    polys, mask = he.Poly.from_integers(ring, values), np.array([True, False, True])
    for got, wanted in [
        (polys[1], values[1]),
        (polys[..., -1], values[:, -1]),
        (polys[None, :, ::-1], values[None, :, ::-1]),
        (polys[[1, 0]], values[[1, 0]]),
        (polys[:, mask], values[:, mask]),
        (polys[:0], values[:0]),
        (jax.jit(lambda p, i: p[i])(polys, 1), values[1]),
        (polys.reshape(-1), values.reshape(6, 8)),
        (polys.sum(-1), values.sum(1)),
        (polys[:0].sum(0), 0 * values[0]),
        (he.stack(list(polys), 1), values.swapaxes(0, 1)),
        (he.where(mask, polys, polys[0, 0]), np.where(mask[:, None], values, values[0, 0])),
        (np.array([[2], [3]]) * polys, np.array([2, 3])[:, None, None] * values),
        (jnp.array([1, 2, 3]) * polys, np.array([1, 2, 3])[:, None] * values),
    ]:
        assert got.shape == wanted.shape[:-1]
        assert (got.to_integers() == wanted).all()


def test_broadcasting_over_more_axes_than_a_handler_follows():
    ring = RINGS[0]
    a, b = np.arange(32).reshape((2, 1) * 5), np.arange(32).reshape((1, 2) * 5)
    x, y = (he.Poly.from_integers(ring, v[..., None]) for v in (a, b))
    assert ((x * y).to_integers()[..., 0] == a * b).all()


@pytest.mark.parametrize("count", [4, 5, 20_000])
def test_a_sum_of_largest_residues_is_exact(count):
    ring = he.Ring(2, he.primes(2, [62]))
    total = he.Poly.from_integers(ring, np.full((count, 2), -1)).sum()
    assert total.to_integers(signed=True).tolist() == [-count] * 2
