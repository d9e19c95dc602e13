"""Floats as pairs of words, so that they keep 64 bits whatever `jax_enable_x64` says."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._ops import conversion, modular
from jax_he._ops.conversion import Primes, SourcePrime, TargetPrime
from jax_he._ops.logarithms import BIT, ONE
from jax_he._ops.modular import Moduli
from jax_he._ops.tags import NORM_SHAPE
from jax_he._runtime.basis import CACHED_BASES
from jax_he._runtime.mechanism import run
from jax_he._runtime.words import Array, Table

# No value may be larger. Beside one that is, float64 would leave its neighbours fewer than 13 bits.
LARGEST_BITS = 40
LARGEST = 2.0**LARGEST_BITS

# A scaled value goes to its residues in pieces that every kind of arithmetic takes.
_PIECE_BITS = 48
_PIECE_MODULUS = (2 << _PIECE_BITS) - 1

_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
# log2(1 + x) - x is at most 0.0861.
_CHORD_ERROR = math.ceil(0.0861 * BIT)


def on_host(values: Any) -> np.ndarray:
    """The words [..., 2] of numbers."""
    return np.array(np.asarray(values)[..., None], "<f8", order="C").view("<u4")


def from_host(words: Array) -> np.ndarray:
    return np.array(words, order="C").view("<f8")[..., 0]


def of(bits: jax.Array) -> jax.Array:
    """In a reference, the floats that an operand holds."""
    return lax.bitcast_convert_type(bits, jnp.float64)


def bits_of(values: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(values, jnp.uint64)


def logarithm(magnitude: Any) -> Any:
    """As logarithms.py holds it, rounded up. Takes NumPy's floats, or a reference's."""
    exponent = magnitude.view(np.int64) // ((1 << _MANTISSA_BITS) // BIT) - _EXPONENT_BIAS * BIT
    return (ONE + exponent + _CHORD_ERROR).clip(1) * (magnitude > 0)


def norm(magnitude: Any) -> Any:
    """What a tag takes for a factor whose largest slot has this magnitude, in units."""
    return logarithm(magnitude)[..., None].repeat(NORM_SHAPE[0], -1)


def piece_count(scale: float) -> int:
    """With a bit for the sign, and one for a rounding upwards."""
    return math.ceil((math.log2(scale) + LARGEST_BITS + 2) / _PIECE_BITS)


def pieces(values: jax.Array, count: int) -> jax.Array:
    """Floats [n], rounded and made positive by an offset, as [count, n] pieces from the lowest."""
    rest, parts = jnp.rint(values), []
    for _ in range(count - 1):
        above = jnp.floor(rest * 2.0**-_PIECE_BITS)
        parts.append(rest - above * 2.0**_PIECE_BITS)
        rest = above
    return jnp.stack([*parts, rest + 2.0 ** (_PIECE_BITS - 1)], -2).astype(jnp.uint64)


def _offset(count: int) -> int:
    return 1 << count * _PIECE_BITS - 1


def residues_reference(primes: Primes, parts: jax.Array) -> jax.Array:
    count, m = parts.shape[-2], Moduli.of(primes)
    total: Any = modular.column([-_offset(count) % q for q in primes])
    for i in range(count):
        place = modular.column([pow(2, i * _PIECE_BITS, q) for q in primes])
        total = modular.add(total, modular.multiply(parts[..., i, None, :], place, m), m)
    return jnp.asarray(total)


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def _table(primes: Primes, count: int) -> Table:
    """A conversion tells its sources apart by their moduli, which need only exceed the pieces."""
    places = {_PIECE_MODULUS - 2 * i: 1 << i * _PIECE_BITS for i in range(count)}
    targets = [TargetPrime(q, bias=-_offset(count)) for q in primes]
    sources = list(map(SourcePrime, places))
    return Table(conversion.pack_conversion(sources, targets, lambda source, _: places[source]))


def residues(primes: Primes, parts: Array) -> jax.Array:
    """The integers that `pieces` gave, modulo each prime."""

    def target() -> Any:
        return conversion.convert_target(_table(primes, parts.shape[-3]))

    result = (len(primes), *parts.shape[-2:])
    return run(residues_reference, (primes,), [(parts, 3)], [result], target)[0]
