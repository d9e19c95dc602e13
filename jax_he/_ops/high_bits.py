"""Coefficients modulo Q without their low bits, and back.

What is kept of a coefficient is split into rows of 64 bits, the lowest first. The low bits come
back as the middle of their range, so a coefficient is off by at most 2^(dropped - 1).
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._ops import mixed_radix
from jax_he._runtime.basis import Basis
from jax_he._runtime.words import Array


def row_widths(primes: tuple[int, ...], dropped: int) -> list[int]:
    kept = math.prod(primes).bit_length() - dropped
    return [min(64, kept - start) for start in range(0, kept, 64)]


def deviation(dropped: int) -> float:
    """Of the error in a coefficient, whose mean is 0."""
    return 2.0**dropped * math.sqrt((1 + 2 * 4.0**-dropped) / 12) if dropped else 0


def _window(words: Sequence[Array], start: int) -> Array:
    """The 32 bits of a long integer from bit `start` on, which may lie beyond either end."""
    place, shift = divmod(start, 32)
    low, high = (words[i] if 0 <= i < len(words) else words[0] & 0 for i in (place, place + 1))
    return low >> shift | high << 32 - shift if shift else low


def cut(basis: Basis, poly: Array, dropped: int) -> jax.Array:
    """From [limbs, N, 2] in coefficient form, to [rows, N, 2]."""
    words = list(jnp.unstack(mixed_radix.to_words(basis, poly, signed=False), axis=-1))
    starts = range(dropped, math.prod(basis.moduli).bit_length(), 64)
    return jnp.stack(
        [jnp.stack([_window(words, i), _window(words, i + 32)], -1) for i in starts], -3
    )


def restored(basis: Basis, rows: Array, dropped: int) -> jax.Array:
    """The inverse of `cut`, but for the error."""
    kept = [rows[..., row, :, half] for row in range(rows.shape[-3]) for half in (0, 1)]
    # The middle lies between two integers. Always the same one would bias every coefficient, and
    # that adds up in a few slots.
    upper, is_odd = 1 << dropped >> 1, kept[0] & 1 == 1
    words = []
    for start in range(0, math.prod(basis.moduli).bit_length(), 32):
        low, high = (np.uint32(x >> start & 0xFFFFFFFF) for x in (max(upper - 1, 0), upper))
        words.append(_window(kept, start - dropped) | jnp.where(is_odd, low, high))
    return mixed_radix.from_words(basis, jnp.stack(words, -1), signed=False)
