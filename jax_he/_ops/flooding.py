"""Uniform noise that is wide enough to hide a ciphertext's own.

Adding a uniform integer in [-F, F) to e changes its distribution by |e| / 2F. So N coefficients of
deviation d are hidden to within a statistical distance of N d / 2F.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._ops import modular, sampling
from jax_he._ops.conversion import Primes
from jax_he._ops.modular import Moduli
from jax_he._runtime.mechanism import run
from jax_he._runtime.words import Array

STATISTICAL_SECURITY = 40
# In bits, a noise's bound over its estimated deviation. Only the mean magnitude enters the
# distance, so this is all margin for an estimate that is too low.
_MARGIN = 2
# The first nonce word of the stream, after those of `sampling.Distribution`.
_NONCE = 5


def gain(degree: int) -> float:
    """In bits, F over the deviation of the noise that it hides."""
    return STATISTICAL_SECURITY + math.log2(degree) + _MARGIN


def _uniform(
    degree: int, primes: Primes, count: int, stream: jax.Array, bits: jax.Array
) -> jax.Array:
    """Reads each coefficient as `count` pieces of 64 bits in two's complement, highest first."""
    halves = stream.reshape(*stream.shape[:-2], -1, 2)[..., : count * degree, :]
    pieces = (halves[..., 0] | halves[..., 1] << 32).reshape(*stream.shape[:-2], count, degree)
    kept = jnp.clip(bits.astype(jnp.int64) - 64 * np.arange(count)[::-1], 0, 64).astype(jnp.uint64)
    masks = jnp.where(kept < 64, (np.uint64(1) << kept) - 1, ~np.uint64(0))[..., None]
    # The very first bit is never kept, so it can be the sign.
    is_negative = pieces[..., :1, :] >> 63
    pieces = pieces & masks | -is_negative & ~masks
    m = Moduli.of(primes)

    def append(high: jax.Array, piece: jax.Array) -> tuple[jax.Array, Any]:
        return modular.reduce_wide(high, piece[..., None, :], m), None

    start = is_negative * (m.q - 1) + jnp.zeros_like(pieces[..., :1, :])
    return lax.scan(append, start, jnp.moveaxis(pieces, -2, 0))[0]


def uniform(degree: int, primes: Primes, seed: Array, bits: Array, most_bits: int) -> jax.Array:
    """Residues [limbs, N] of integers in [-2^bits, 2^bits), for a word [1, 1] up to `most_bits`."""
    count = most_bits // 64 + 1
    positions = np.zeros((-(-count * degree // 8), 4, 1), np.uint32)
    positions[:, 0, 0], positions[:, 1, 0] = np.arange(len(positions)), _NONCE
    stream = sampling.chacha20(seed[..., None, :, :], positions)
    result = (len(primes), degree, 2)
    return run(_uniform, (degree, primes, count), [(stream, 3), (bits, 2)], [result])[0]
