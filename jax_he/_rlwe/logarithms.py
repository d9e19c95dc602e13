"""Arithmetic on magnitudes that are kept as logarithms, in fixed point.

Noise can be far beyond the range of floats, and integers give the same bits on every device. A
magnitude m is held as (log2(m) + 64) * 2^18, and 0 as 0. Results are within 0.005 bits. The
functions on arrays take and give int64, so they belong inside an operation's reference.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_FRACTION_BITS = 18
BIT = 1 << _FRACTION_BITS
ONE = 64 * BIT
# Far above the largest modulus, which has 64 * 60 bits. Larger results stop here.
LARGEST = 8000 * BIT

# Entry i is log2(1 + 2^-d) for d = i / 128. A term that is 24 bits smaller adds nothing.
_STEP_BITS = _FRACTION_BITS - 7
_SUM_TABLE = np.append(np.ceil(BIT * np.log2(1 + 2 ** -(np.arange(24 * 128) / 128))), 0).astype(
    "i4"
)


def of_bits(*bits: float) -> np.ndarray:
    """The magnitudes 2^bits, as words [len(bits), 1] for an operand."""
    return np.array([[ONE + math.ceil(BIT * each)] for each in bits], np.uint32)


def to_bits(magnitude: Any) -> float:
    return (int(magnitude) - ONE) / BIT


def _bulge(x: jax.Array, start: float, middle: float, end: float) -> jax.Array:
    """x (1 - x) p(x) for x in [0, 1), where the parabola p has these values at 0, 1/2 and 1."""
    square = 2 * (start + end - 2 * middle)
    p = jnp.full_like(x, round(square * BIT))
    for coefficient in (end - start - square, start):
        p = (p * x >> _FRACTION_BITS) + round(coefficient * BIT)
    return p * x * (BIT - x) >> 2 * _FRACTION_BITS


def of_integer(n: jax.Array) -> jax.Array:
    """For 0 <= n < 2^63. Exact for powers of two."""
    zeros = lax.clz(n)
    mantissa = lax.shift_right_logical(n << zeros, jnp.int64(63 - _FRACTION_BITS)) - BIT
    # The parabola follows (log2(1 + x) - x) / (x (1 - x)).
    fraction = mantissa + _bulge(mantissa, 0.4427, 0.3399, 0.2787)
    return jnp.where(n > 0, ONE + (63 - zeros) * BIT + fraction, 0)


def to_integer(magnitude: jax.Array) -> jax.Array:
    """Rounded down, for a magnitude below 2^44."""
    whole, fraction = magnitude - ONE >> _FRACTION_BITS, magnitude & BIT - 1
    # The parabola follows (1 + x - 2^x) / (x (1 - x)).
    mantissa = BIT + fraction - _bulge(fraction, 0.3069, 0.3431, 0.3863)
    return jnp.where(whole >= 0, mantissa << jnp.maximum(whole, 0) >> _FRACTION_BITS, 0)


def times(a: jax.Array, b: Any) -> jax.Array:
    return jnp.where(jnp.minimum(a, b) > 0, jnp.clip(a + b - ONE, 1, LARGEST), 0)


def plus(a: jax.Array, b: Any) -> jax.Array:
    larger, smaller = jnp.maximum(a, b), jnp.minimum(a, b)
    place = jnp.minimum(larger - smaller >> _STEP_BITS, len(_SUM_TABLE) - 1).astype(jnp.int32)
    added = (
        jnp.asarray(_SUM_TABLE).at[place].get(mode="promise_in_bounds", wrap_negative_indices=False)
    )
    return jnp.minimum(larger + jnp.where(smaller > 0, added, 0), LARGEST)


def total(terms: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    """Of fewer than 2^32 terms, which are added as multiples of 2^-30 times the largest."""
    unit = terms.max(axes, keepdims=True, initial=0) - 30 * BIT
    multiples = jnp.where(terms > 0, to_integer(terms - unit + ONE), 0).sum(axes)
    return times(of_integer(multiples), jnp.maximum(unit.squeeze(axes), 0))


def root(magnitude: jax.Array) -> jax.Array:
    return jnp.where(magnitude > 0, magnitude + ONE + 1 >> 1, 0)
