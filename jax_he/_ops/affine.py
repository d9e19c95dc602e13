"""Pairs in NTT form times constants, plus a constant, in one pass and as one native call.

A constant is a Gaussian integer, with X^(N/2) for i. In NTT form, that has one value in the first
half of a row and its negative in the second.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._ops import modular, ring
from jax_he._primes import smallest_root
from jax_he._runtime.basis import Basis
from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array, split_on_host


def weights(basis: Basis, limbs: int, *numbers: Any) -> np.ndarray:
    """[len(numbers), limbs, 2] from complex numbers, rounded. Arrays of them give a batch."""
    primes, rounded = basis.moduli[:limbs], np.frompyfunc(round, 1, 1)
    units = [pow(smallest_root(basis.degree, q), basis.degree // 2, q) for q in primes]
    values = np.stack(np.broadcast_arrays(*numbers), -1)[..., None, None]
    halves = np.array([[unit, -unit] for unit in units], object)
    integers = rounded(values.real) + rounded(values.imag) * halves
    return split_on_host(integers % np.array(primes, object)[:, None])


def _affine(basis: Basis, weights: jax.Array, *pairs: jax.Array) -> jax.Array:
    m = ring.moduli_of(basis, weights)
    constant, *factors = jnp.split(jnp.repeat(weights, basis.degree // 2, -1), 1 + len(pairs), -3)
    total = jnp.concatenate([constant, jnp.zeros_like(constant)], -3)
    for pair, factor in zip(pairs, factors, strict=True):
        total = modular.add(total, modular.multiply(pair, factor, m), m)
    return total


def affine(basis: Basis, weights: Array, *pairs: Array) -> jax.Array:
    """w0 + w1 * x + w2 * y for one or two pairs, where w0 joins only the first polynomial."""
    operands = [(weights, 4), *((pair, 4) for pair in pairs)]
    result = pairs[0].shape[-4:]
    return run(_affine, (basis,), operands, [result], lambda: Target("affine", bases=[basis]))[0]
