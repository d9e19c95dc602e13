"""Reads a decrypted polynomial as slots, and judges whether they can be trusted.

A coefficient that outgrows the modulus wraps around, and spoils every slot. If many do, some land
far from zero, and show. But slots that are all alike fill only one coefficient, which can land
anywhere. So encryption, and every clear term that is added, gives each slot an imaginary part of a
tiny share of its real part: the witness. It is no larger than the noise of a large value, follows
the value through every polynomial as a derivative does, and lies in other coefficients, where it is
too small to wrap. A witness above that share of the modulus shows that its value has wrapped.
"""

import enum
import math

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._ops import conversion
from jax_he._ops.conversion import Primes
from jax_he._ops.tags import Fields
from jax_he._runtime.mechanism import Operand, run
from jax_he._runtime.words import Array, split_on_host
from jax_he.ckks._ops import embedding, floats

# Without a witness, a coefficient may take only this share of the room that the modulus gives it.
_UNWITNESSED_SHARE = 2.0**-8
# A wrapped coefficient lands within this share as seldom. So a message that small is not doubted
# for its imaginary parts, which may be the user's own.
_UNDOUBTED_SHARE = 2.0**-20
# Noise is as large in the imaginary parts as in the real ones. Above this share of the largest real
# part, or of 1, too little of a real result is left.
_NOISE_SHARE = 1 / 32


class Refusal(enum.IntFlag):
    """Why a result is refused, if it is not for a `Fault`."""

    OTHER_KEY = 8
    OVERFLOW = 16
    BEYOND_CLAIM = 32
    # These two concern only a result that is decoded as real numbers.
    LARGE_WITNESS = 64
    IMAGINARY = 128


NOT_REAL = Refusal.LARGE_WITNESS | Refusal.IMAGINARY


def _coefficients(remainders: jax.Array, primes: jax.Array) -> jax.Array:
    """Centred mixed-radix digits, highest first, as floats."""
    remainders, primes = remainders.astype(jnp.int64), primes.astype(jnp.int64)[..., None]
    digits = jnp.where(2 * remainders > primes, remainders - primes, remainders).astype(float)
    total = digits[..., 0, :]
    for row in range(1, digits.shape[-2]):
        total = total * primes[..., row, :].astype(float) + digits[..., row, :]
    return total


def _judge(
    remainders: jax.Array,
    primes: jax.Array,
    constants: jax.Array,
    tags: jax.Array,
    key: jax.Array,
    layout: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    m = _coefficients(remainders, primes) / floats.of(constants)[..., :1]
    return weigh(m, constants, tags, key, layout)


def weigh(
    m: jax.Array, constants: jax.Array, tags: jax.Array, key: jax.Array, layout: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """In a reference, the slots and the verdict of coefficients that are divided by the scale."""
    scale, room, witness = jnp.unstack(floats.of(constants), axis=-1)
    x = Fields(*jnp.unstack(tags.astype(jnp.int64), axis=-1))
    real, imaginary = embedding.to_slots(layout, m)
    largest, largest_real, largest_imaginary = (abs(v).max(-1) for v in (m, real, imaginary))
    largest_slot = jnp.maximum(largest_real, largest_imaginary)
    # Real slots have m_k = -m_(N - k), so this is the largest coefficient of the imaginary parts.
    shadow = abs(m[..., 1:] + m[..., :0:-1]).max(-1) / 2

    large_witness = shadow > witness * room
    witnessed = (x.key > 0) & (shadow >= witness * largest / 4) & ~large_witness
    fits = largest <= room * jnp.where(witnessed, 1 / 2, _UNWITNESSED_SHARE)
    fits &= largest_slot <= floats.LARGEST
    claimed_small = x.spread <= floats.logarithm(room * scale / 2)
    doubted = large_witness & (largest > room * _UNDOUBTED_SHARE) & ~claimed_small
    excess = jnp.maximum(largest_slot - _NOISE_SHARE, 0) * scale / 2
    flags = {
        Refusal.OTHER_KEY: (x.key > 0) & (x.key != key.astype(jnp.int64)),
        Refusal.OVERFLOW: ~fits,
        Refusal.BEYOND_CLAIM: floats.logarithm(excess) > x.spread,
        Refusal.LARGE_WITNESS: doubted,
        Refusal.IMAGINARY: largest_imaginary > _NOISE_SHARE * jnp.maximum(largest_real, 1),
    }
    verdict = sum((flag * int(refusal) for refusal, flag in flags.items()), x.faults)
    # Garbage would reveal the secret key, and could overflow a later encoding.
    refused = (verdict & ~int(NOT_REAL) != 0)[..., None]
    return floats.bits_of(jnp.where(refused, 0, jnp.concatenate([real, imaginary], -1))), verdict


def room(primes: Primes, scale: float) -> float:
    """The value at which a coefficient wraps, or a bound far above any value if that is less."""
    return 2.0 ** min(sum(map(math.log2, primes)) - 1 - math.log2(scale), 256)


def harmless_noise(room: float, witness: float) -> tuple[float, float]:
    """How much may be added to a slot, and to a coefficient, without swaying a verdict.

    More in a coefficient could pass for the witness of a value that needs one.
    """
    return _NOISE_SHARE / 8, witness * room * _UNWITNESSED_SHARE / 4


def primes_to_read(primes: Primes, scale: float) -> int:
    """So many hold any value, and leave garbage no chance to pass for one."""
    enough = (n for n in range(1, len(primes)) if room(primes[:n], scale) >= 2**16 * floats.LARGEST)
    return next(enough, len(primes))


def judge(
    primes: Primes, scale: float, witness: float, phase: Array, tags: Array, key: Array
) -> list[jax.Array]:
    """The slots [N] of a phase [primes, N], and a word [1]: a sum of `Fault`s and `Refusal`s."""
    remainders = [phase[..., -1:, :, :]]
    for count in range(len(primes) - 1, 0, -1):
        phase = conversion.divide(primes[:count], primes[count : count + 1], phase)
        remainders.insert(0, phase[..., -1:, :, :])
    operands: list[Operand] = [
        (jnp.concatenate(remainders, -3), 3),
        (split_on_host(np.array(primes, np.uint64)), 2),
        (floats.on_host([scale, room(primes, scale), witness]), 2),
        (tags, 2),
        (key, 1),
        (embedding.layout(phase.shape[-2]).words, 3),
    ]
    return run(_judge, (), operands, [phase.shape[-2:], (1,)], partition=True)
