"""The reference's modular arithmetic, on uint64 arrays shaped [..., moduli, N]."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

LOW_WORD = np.uint64(0xFFFFFFFF)


def column(values: Any) -> np.ndarray:
    """Integers as uint64, with a last axis that broadcasts over coefficients."""
    return np.array(values, np.uint64)[..., None]


class Moduli(NamedTuple):
    """Moduli below 2^62, each with the two words of floor(2^128 / q)."""

    q: np.ndarray
    ratio_high: np.ndarray
    ratio_low: np.ndarray

    @classmethod
    def of(cls, moduli: int | Sequence[int]) -> "Moduli":
        q = np.array(moduli, object)
        ratio = (1 << 128) // q
        return cls(*(column(part) for part in (q, ratio >> 64, ratio % (1 << 64))))


@jax.jit
def mul_high(a: Any, b: Any) -> jax.Array:
    """floor(a * b / 2^64)"""
    a_low, a_high, b_low, b_high = a & LOW_WORD, a >> 32, b & LOW_WORD, b >> 32
    middle = a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (middle >> 32) + ((middle & LOW_WORD) + a_low * b_high >> 32)


def fold(x: Any, bound: Any) -> jax.Array:
    """Takes [0, 2 * bound), returns [0, bound)."""
    return jnp.minimum(x, x - bound)


def add(a: Any, b: Any, m: Moduli) -> jax.Array:
    return fold(a + b, m.q)


def subtract(a: Any, b: Any, m: Moduli) -> jax.Array:
    return fold(a + m.q - b, m.q)


def negate(a: Any, m: Moduli) -> jax.Array:
    return fold(m.q - a, m.q)


@jax.jit
def reduce_wide(high: Any, low: Any, m: Moduli) -> jax.Array:
    """(high * 2^64 + low) mod q. Barrett's quotient is at most 3 short."""
    quotient = high * m.ratio_high + mul_high(high, m.ratio_low) + mul_high(low, m.ratio_high)
    return fold(fold(low - quotient * m.q, 2 * m.q), m.q)


def reduce(x: Any, m: Moduli) -> jax.Array:
    return fold(x - mul_high(x, m.ratio_high) * m.q, m.q)


@jax.jit
def multiply(a: Any, b: Any, m: Moduli) -> jax.Array:
    """Takes any a and b."""
    return reduce_wide(mul_high(a, b), a * b, m)


def wide_sum(x: jax.Array, axis: int | tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """The high and low words of the exact sum of fewer than 2^32 terms."""
    low, high = (x & LOW_WORD).sum(axis), (x >> 32).sum(axis)
    high += low >> 32
    return high >> 32, high << 32 | low & LOW_WORD


def dot(a: Any, b: Any, axis: int, m: Moduli) -> jax.Array:
    """The sum of a * b over a negative axis that both have, one term at a time."""
    a, b = jnp.moveaxis(a, axis, 0), jnp.moveaxis(b, axis, 0)
    start = jnp.zeros_like(a[0] + b[0] + m.q)
    return lax.scan(lambda total, ab: (add(total, multiply(*ab, m), m), None), start, (a, b))[0]
