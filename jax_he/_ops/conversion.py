"""Conversions between RNS bases: the reference's, and the tables for the native targets."""

import enum
import functools
import math
from collections.abc import Callable, Sequence

import jax

from jax_he._ops import modular
from jax_he._ops.modular import Moduli, column
from jax_he._primes import largest_primes
from jax_he._runtime.basis import CACHED_BASES, Basis, multiplier
from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array, Table

Primes = tuple[int, ...]

AUXILIARY_BITS = 49  # of the moduli that `Correction.ROUNDED` converts from
MONTGOMERY_RADIX = 1 << 32


class Correction(enum.IntEnum):
    """See include/jax_he/conversion.h."""

    NONE = 0
    MONTGOMERY = 1
    ROUNDED = 2


def convert_target(
    table: Table, correction: Correction = Correction.NONE, *, has_own: bool = False
) -> Target:
    return Target("convert", {"has_own": has_own, "correction": correction}, [table])


def auxiliary_primes(degree: int, count: int, moduli: Primes) -> Primes:
    """The first primes of one sequence, for exact products that do not fit the `moduli`."""
    return tuple(largest_primes(degree, AUXILIARY_BITS, count, moduli))


def cofactor_inverse(primes: Primes, prime: int) -> int:
    """(Q / q)^-1 mod q"""
    return pow(math.prod(primes) // prime, -1, prime)


def scale(x: jax.Array, factor: Callable[[int], int], primes: Primes) -> jax.Array:
    """Multiplies the residues modulo each q by `factor(q)`."""
    return modular.multiply(x, column([factor(q) % q for q in primes]), Moduli.of(primes))


def crt_terms(x: jax.Array, primes: Primes) -> jax.Array:
    """The y_i in [0, q_i) for which x = sum_i y_i * Q / q_i modulo Q."""
    return scale(x, functools.partial(cofactor_inverse, primes), primes)


def crt_sum(terms: jax.Array, primes: Primes, targets: Primes) -> jax.Array:
    """sum_i y_i * Q / q_i, not reduced modulo Q, modulo each target."""
    product = math.prod(primes)
    cofactors = column([[product // q % p for p in targets] for q in primes])
    return modular.dot(terms[..., None, :], cofactors, -3, Moduli.of(targets))


def fast_convert(x: jax.Array, primes: Primes, targets: Primes) -> jax.Array:
    """x + a * Q modulo each target, for some 0 <= a < len(primes)."""
    return crt_sum(crt_terms(x, primes), primes, targets)


def pack_conversion(
    sources: Sequence[tuple[int, int, int, int]],
    targets: Sequence[tuple[int, int, int, int]],
    matrix: Callable[[int, int], int],
    padded_sources: int = 0,
) -> list[int]:
    """The words of a `Conversion` (include/jax_he/conversion.h).

    Args:
      sources: (q, scale, offset, weight) for each source prime.
      targets: (p, bias, own, correction) for each target prime.
      matrix: the entry for a source q and a target p.
      padded_sources: how many further sources to leave room for, as zeros.
    """
    packed: list[int] = []
    for q, factor, offset, weight in sources:
        packed += [q, *multiplier(factor, q), offset % q, weight]
    packed += [0] * 5 * padded_sources
    for p, *constants in targets:
        packed += [p, pow(p, -1, 1 << 64), *((constant << 64) % p for constant in constants)]
    for p, *_ in targets:
        packed += [(matrix(q, p) << 64) % p for q, *_ in sources] + [0] * padded_sources
    return packed


def pack_fast_conversion(primes: Primes, targets: Primes, padded_sources: int = 0) -> list[int]:
    product = math.prod(primes)
    return pack_conversion(
        [(q, cofactor_inverse(primes, q), 0, 0) for q in primes],
        [(p, 0, 0, 0) for p in targets],
        lambda q, _: product // q,
        padded_sources,
    )


def pack_extension(
    primes: Primes, targets: Primes, factor: Callable[[int], int] = lambda _: 1
) -> list[int]:
    """For `Correction.MONTGOMERY`: step 1 of behz.py, times `factor(p)` modulo each target p."""
    m = MONTGOMERY_RADIX
    q_over_m = {p: math.prod(primes) * pow(m, -1, p) * factor(p) for p in targets}
    return pack_conversion(
        [(q, m * cofactor_inverse(primes, q), 0, -pow(q, -1, m) % m) for q in primes],
        [(p, -m // 2 * q_over_m[p], 0, q_over_m[p]) for p in targets],
        lambda q, p: q_over_m[p] // q,
    )


def rounded_sources(moduli: Primes) -> list[tuple[int, int, int, int]]:
    """For `Correction.ROUNDED`, from what are already `crt_terms`."""
    return [(p, 1, 0, (1 << 72) // p) for p in moduli]


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def _fast_table(primes: Primes, targets: Primes) -> Table:
    return Table(pack_fast_conversion(primes, targets))


def _convert(primes: Primes, targets: Primes, x: jax.Array) -> jax.Array:
    return fast_convert(x, primes, targets)


def convert(source: Basis, target: Basis, x: Array) -> jax.Array:
    """`fast_convert` as an operation. The kernels take 64-bit words and primes below 2^60."""
    bases = source.moduli, target.moduli
    native = all(basis.words == 2 and basis.bits <= 60 for basis in (source, target))
    return run(
        _convert,
        bases,
        [(x, 3)],
        [(len(target.moduli), target.degree, target.words)],
        (lambda: convert_target(_fast_table(*bases))) if native else None,
    )[0]


def divide_reference(kept: Primes, dropped: Primes, x: jax.Array) -> jax.Array:
    """(x + h - fast_convert(x + h mod P)) / P, for P the dropped primes' product and h = P // 2.

    With one dropped prime that is x / P rounded to nearest.
    """
    if not dropped:
        return x
    divisor, primes = math.prod(dropped), kept + dropped
    x = modular.add(x, column([divisor // 2 % q for q in primes]), Moduli.of(primes))
    remainder = fast_convert(x[..., len(kept) :, :], dropped, kept)
    multiple = modular.subtract(x[..., : len(kept), :], remainder, Moduli.of(kept))
    return scale(multiple, lambda q: pow(divisor, -1, q), kept)


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def division_table(kept: Primes, dropped: Primes) -> Table:
    divisor = math.prod(dropped)
    inverses = {q: cofactor_inverse(dropped, q) for q in dropped}
    return Table(
        pack_conversion(
            [(q, inverses[q], divisor // 2 * inverses[q], 0) for q in dropped],
            [(p, divisor // 2 * pow(divisor, -1, p), pow(divisor, -1, p), 0) for p in kept],
            lambda q, p: -pow(q, -1, p),
        )
    )


def divide(kept: Primes, dropped: Primes, x: Array) -> jax.Array:
    """Takes [kept + dropped, N] and divides by the dropped primes, rounding."""
    return run(
        divide_reference,
        (kept, dropped),
        [(x, 3)],
        [(len(kept), *x.shape[-2:])],
        lambda: convert_target(division_table(kept, dropped), has_own=True),
    )[0]
