"""BFV's maps between messages modulo t, shaped [N, 2], and residues modulo Q."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._ops import conversion, modular
from jax_he._ops.conversion import Primes, cofactor_inverse
from jax_he._ops.modular import Moduli, column
from jax_he._runtime.basis import CACHED_BASES, limb_row, multiplier
from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array, Table


class Level(NamedTuple):
    """The plaintext modulus beside the primes of one level."""

    degree: int
    t: int
    primes: Primes


def _pieces(value: int, count: int, bits: int) -> list[int]:
    """The first `count` pieces of so many bits, lowest first."""
    return [value >> (bits * i) & ((1 << bits) - 1) for i in range(count)]


def _fixed_point(level: Level, q: int) -> list[int]:
    """t * ((Q / q)^-1 mod q) / q: the whole part and two words of fraction."""
    return _pieces((level.t * cofactor_inverse(level.primes, q) << 128) // q, 3, 64)[::-1]


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def plain_table(level: Level) -> Table:
    """A `PlainTable` (include/jax_he/plaintext.h)."""
    degree, t, primes = level
    modulus = math.prod(primes)
    packed = limb_row(degree, t) + multiplier(modulus, t)
    for q in primes:
        packed += limb_row(degree, q) + multiplier(pow(t, -1, q), q) + _fixed_point(level, q)
        packed += multiplier(t * cofactor_inverse(primes, q), q)
    for divisor in (*primes, 1):
        packed += _pieces(modulus // divisor, len(primes), 64)
    return Table(packed)


def _target(name: str, level: Level, **options: Any) -> Callable[[], Target]:
    return lambda: Target(name, tables=[plain_table(level)], **options)


def _add_message(level: Level, subtract: bool, x: jax.Array, message: jax.Array) -> jax.Array:
    degree, t, primes = level
    m, m_t, half = Moduli.of(primes), Moduli.of([t]), np.uint64((t + 1) // 2)
    # With r = (Q * m + half) mod t, the floor is (Q * m + half - r) / t, which is (half - r) / t
    # modulo each prime of Q.
    product = modular.multiply(message[..., None, :], np.uint64(math.prod(primes) % t), m_t)
    remainder = modular.reduce(product + half, m_t)
    multiple = modular.subtract(half % m.q, modular.reduce(remainder, m), m)
    scaled = conversion.scale(multiple, lambda q: pow(t, -1, q), primes)[..., None, :, :]
    padding = [(0, x.shape[-3] - 1), (0, 0), (0, degree - message.shape[-1])]
    scaled = jnp.pad(scaled, [(0, 0)] * (scaled.ndim - 3) + padding)
    return (modular.subtract if subtract else modular.add)(x, scaled, m)


def add_message(level: Level, x: Array, message: Array, *, subtract: bool = False) -> jax.Array:
    """Adds floor((Q * m + (t + 1) // 2) / t) to the first polynomial of [size, limbs, N].

    A message of one coefficient is a constant polynomial.
    """
    target = _target("add_message", level, attributes={"subtract": subtract}, in_place=True)
    return run(_add_message, (level, subtract), [(x, 4), (message, 2)], [x.shape[-4:]], target)[0]


def _lift(level: Level, message: jax.Array) -> jax.Array:
    m, message, t = Moduli.of(level.primes), message[..., None, :], np.uint64(level.t)
    offset = jnp.where(message >= (t + 1) // 2, t % m.q, 0)
    return modular.subtract(modular.reduce(message, m), offset, m)


def lift(level: Level, message: Array) -> jax.Array:
    """The residues [limbs, n] of n message values, negative from (t + 1) // 2 up."""
    count = message.shape[-2]
    target = _target("lift_message", level) if count == level.degree else None
    return run(_lift, (level,), [(message, 2)], [(len(level.primes), count, 2)], target)[0]


def _round_phase(level: Level, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    whole, high, low = column([_fixed_point(level, q) for q in level.primes]).swapaxes(0, 1)
    m_t, half = Moduli.of(level.t), np.uint64(1 << 63)
    fractions = [x * high, modular.mul_high(x, low), jnp.full_like(x[..., :1, :], half)]
    carry, fraction = modular.wide_sum(jnp.concatenate(fractions, -2), -2)
    wholes = [modular.multiply(x, whole, m_t), modular.mul_high(x, high), carry[..., None, :]]
    message = modular.reduce_wide(*modular.wide_sum(jnp.concatenate(wholes, -2), -2), m_t)
    return message, jnp.where(fraction >= half, fraction - half, half - fraction) >> 32


def round_phase(level: Level, x: Array) -> list[jax.Array]:
    """round(t * x / Q) mod t, and how far each coefficient was rounded, in units of 2^-32."""
    results = [(level.degree, 2), (level.degree, 1)]
    return run(_round_phase, (level,), [(x, 3)], results, _target("round_phase", level))


def _noise_bits(level: Level, x: jax.Array) -> jax.Array:
    """Finds v = sum_i terms_i * Q / q_i - overflow * Q in 16-bit pieces, with signed carries."""
    _, t, primes = level
    piece_bits, fraction_bits = 16, 48
    modulus, count = math.prod(primes), 64 // piece_bits * len(primes) + 1
    terms = conversion.crt_terms(conversion.scale(x, lambda _: t, primes), primes)
    # The overflow is sum_i terms_i / q_i, rounded. That makes v the centred value, unless it is
    # nearly Q / 2 and off by Q. So the least non-negative of v, -v, Q - v and Q + v is the
    # magnitude.
    reciprocals = [_pieces((1 << 64 + fraction_bits) // q, 2, 64) for q in primes]
    low, high = column(reciprocals).swapaxes(0, 1)
    fractions = terms * high + modular.mul_high(terms, low)
    overflow = ((fractions.sum(-2) + (1 << fraction_bits - 1)) >> fraction_bits).astype(jnp.int64)
    halves = jnp.concatenate([terms & modular.LOW_WORD, terms >> 32], -2).astype(jnp.int64)
    cofactors = [modulus // q << shift for shift in (0, 32) for q in primes]
    # Each of the four candidates is sign * v + multiple * Q.
    sign, multiple = np.array([[1, -1, -1, 1], [0, 0, 1, 1]])[..., None]

    def next_piece(state: Any, pieces: Any) -> tuple[Any, None]:
        (carry, length), (position, cofactor, q_piece) = state, pieces
        v = (halves * cofactor[:, None]).sum(-2) - overflow * q_piece
        total = carry + sign * v[..., None, :] + multiple * q_piece
        piece = total & (1 << piece_bits) - 1
        length = jnp.where(piece > 0, position + 64 - lax.clz(piece), length)
        return (total >> piece_bits, length), None

    zeros = jnp.zeros_like(sign * overflow[..., None, :])
    pieces = (
        piece_bits * np.arange(count),
        np.array([_pieces(cofactor, count, piece_bits) for cofactor in cofactors]).T,
        np.array(_pieces(modulus, count, piece_bits)),
    )
    (carry, length), _ = lax.scan(next_piece, (zeros, zeros), pieces)
    return jnp.where(carry < 0, piece_bits * count, length).min(-2)


def noise_bits(level: Level, x: Array) -> jax.Array:
    """The bit length [N, 1] of each coefficient of t * x, centred modulo Q."""
    target = _target("noise_bits", level)
    return run(_noise_bits, (level,), [(x, 3)], [(level.degree, 1)], target)[0]
