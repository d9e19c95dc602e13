"""Arithmetic on magnitudes that are kept as logarithms, in fixed point.

Noise can be far beyond the range of floats, and integers give the same bits on every device. A
magnitude m is held as (log2(m) + 64) * 2^18, and 0 as 0. Results are within 0.001 bits. The
functions on arrays take and give int64, so they belong inside an operation's reference.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

_FRACTION_BITS = 18
BIT = 1 << _FRACTION_BITS
ONE = 64 * BIT
# Far above the largest modulus, which has 64 * 60 bits. Larger results stop here.
LARGEST = 8000 * BIT

# Terms are added as multiples of 2^-30 times the largest, so that their order does not matter.
_SHARE_BITS = 30

# The coefficients, highest first and times BIT, of the parabolas through the values at 0, 1/2 and 1
# of (log2(1 + x) - x) / (x (1 - x)) and of (1 + x - 2^x) / (x (1 - x)).
_LOGARITHM, _EXPONENTIAL = (21835, -64838, 116050), (3594, 17231, 80440)


def of_bits(*bits: float) -> tuple[int, ...]:
    """The magnitudes 2^bits."""
    return tuple(ONE + math.ceil(BIT * each) for each in bits)


def _bulge(x: jax.Array, parabola: tuple[int, int, int]) -> jax.Array:
    """x (1 - x) times the parabola, for x in [0, 1): how far a curve is from its chord."""
    a, b, c = parabola
    value = (((a * x >> _FRACTION_BITS) + b) * x >> _FRACTION_BITS) + c
    return value * x * (BIT - x) >> 2 * _FRACTION_BITS


def of_integer(n: jax.Array) -> jax.Array:
    """For 0 <= n < 2^63. Exact for powers of two."""
    zeros = lax.clz(n)
    mantissa = lax.shift_right_logical(n << zeros, jnp.int64(63 - _FRACTION_BITS)) - BIT
    fraction = mantissa + _bulge(mantissa, _LOGARITHM)
    return jnp.where(n > 0, ONE + (63 - zeros) * BIT + fraction, 0)


def to_integer(magnitude: jax.Array) -> jax.Array:
    """Rounded down, for a magnitude below 2^44."""
    whole, fraction = (magnitude - ONE) >> _FRACTION_BITS, magnitude & (BIT - 1)
    mantissa = BIT + fraction - _bulge(fraction, _EXPONENTIAL)
    return jnp.where(whole >= 0, mantissa << jnp.maximum(whole, 0) >> _FRACTION_BITS, 0)


def times(a: Any, b: Any) -> jax.Array:
    return jnp.where(jnp.minimum(a, b) > 0, jnp.clip(a + b - ONE, 1, LARGEST), 0)


def root(magnitude: jax.Array) -> jax.Array:
    return jnp.where(magnitude > 0, (magnitude + ONE + 1) >> 1, 0)


def share(term: jax.Array, largest: jax.Array) -> jax.Array:
    """A term of a sum as an integer, where the largest term is 2^30."""
    return jnp.where(term > 0, to_integer(term - largest + ONE + _SHARE_BITS * BIT), 0)


def of_shares(shares: jax.Array, largest: jax.Array) -> jax.Array:
    """The sum of fewer than 2^32 terms, from the sum of their shares."""
    return times(largest, of_integer(shares) - _SHARE_BITS * BIT)


def plus(a: Any, b: Any) -> jax.Array:
    larger = jnp.maximum(a, b)
    return of_shares((1 << _SHARE_BITS) + share(jnp.minimum(a, b), larger), larger)
