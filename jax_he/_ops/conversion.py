"""Conversions between RNS bases: the reference's, and the tables for the native targets."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

from jax_he._ops import modular
from jax_he._ops.modular import Moduli, column
from jax_he._primes import largest_primes
from jax_he._runtime import backend
from jax_he._runtime.basis import CACHED_BASES, Basis, multiplier
from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array, Table

Primes = tuple[int, ...]

# The kinds of correction that include/jax_he/conversion.h defines.
Correction = Literal["NONE", "MONTGOMERY", "ROUNDED"]

AUXILIARY_BITS = 49  # of the moduli that a rounded correction converts from
MONTGOMERY_RADIX = 1 << 32
_ROUNDED_WEIGHT_BITS = 72  # A rounded correction weighs each source by 2^72 / q.


class SourcePrime(NamedTuple):
    """Its residue x becomes y = (x * scale + offset) mod q, and y * weight joins the correction."""

    q: int
    scale: int = 1
    offset: int = 0
    weight: int = 0

    def pack(self) -> list[int]:
        return [self.q, *multiplier(self.scale, self.q), self.offset % self.q, self.weight]


class TargetPrime(NamedTuple):
    """Its result is sum_i y_i * matrix_i + bias + own * its own residue + correction * c, mod p."""

    p: int
    bias: int = 0
    own: int = 0
    correction: int = 0

    def in_montgomery_form(self, constant: int) -> int:
        return (constant << 64) % self.p

    def pack(self) -> list[int]:
        constants = map(self.in_montgomery_form, (self.bias, self.own, self.correction))
        return [self.p, pow(self.p, -1, 1 << 64), *constants]


def convert_target(
    table: Table, correction: Correction = "NONE", *, has_own: bool = False
) -> Target:
    attributes = {"has_own": has_own, "correction": backend.extension().Correction[correction]}
    return Target("convert", attributes, [table])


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


def centre(primes: Primes) -> int:
    """The mean of `crt_sum`, about len(primes) * Q / 2."""
    return sum(q // 2 * (math.prod(primes) // q) for q in primes)


def _plus(x: jax.Array, constant: int, primes: Primes) -> jax.Array:
    return modular.add(x, column([constant % q for q in primes]), Moduli.of(primes))


def fast_convert(x: jax.Array, primes: Primes, targets: Primes, centred: bool = False) -> jax.Array:
    """x + a * Q modulo each target, for some 0 <= a < len(primes).

    If it is centred, a is lower by about half of that, so that the result is 0 on average.
    """
    if not centred:
        return crt_sum(crt_terms(x, primes), primes, targets)
    offset = centre(primes)
    return _plus(fast_convert(_plus(x, offset, primes), primes, targets), -offset, targets)


def pack_conversion(
    sources: Sequence[SourcePrime],
    targets: Sequence[TargetPrime],
    matrix: Callable[[int, int], int],
    padded_sources: int = 0,
) -> list[int]:
    """The words of a `Conversion` (include/jax_he/conversion.h).

    Args:
      sources: the constants of each source prime.
      targets: the constants of each target prime.
      matrix: the entry for a source q and a target p.
      padded_sources: how many further sources to leave room for, as zeros.
    """
    packed = [word for source in sources for word in source.pack()]
    if padded_sources:
        packed += [0] * len(sources[0].pack()) * padded_sources
    packed += [word for target in targets for word in target.pack()]
    for target in targets:
        packed += [target.in_montgomery_form(matrix(source.q, target.p)) for source in sources]
        packed += [0] * padded_sources
    return packed


def pack_fast_conversion(
    primes: Primes, targets: Primes, padded_sources: int = 0, centred: bool = False
) -> list[int]:
    product, offset = math.prod(primes), centre(primes) * centred
    return pack_conversion(
        [SourcePrime(q, cofactor_inverse(primes, q), offset=q // 2 * centred) for q in primes],
        [TargetPrime(p, bias=-offset) for p in targets],
        lambda q, _: product // q,
        padded_sources,
    )


def pack_extension(
    primes: Primes, targets: Primes, factor: Callable[[int], int] = lambda _: 1
) -> list[int]:
    """The centred value of x, give or take a rare Q, times `factor(p)` modulo each target p.

    That value is (fast_convert(M * x) + Q * r) / M, where M is the Montgomery radix and r in
    [-M/2, M/2) makes the division exact. The Montgomery correction is r + M/2.
    """
    m = MONTGOMERY_RADIX
    q_over_m = {p: math.prod(primes) * pow(m, -1, p) * factor(p) for p in targets}
    return pack_conversion(
        [
            SourcePrime(q, scale=m * cofactor_inverse(primes, q), weight=-pow(q, -1, m) % m)
            for q in primes
        ],
        [TargetPrime(p, bias=-m // 2 * q_over_m[p], correction=q_over_m[p]) for p in targets],
        lambda q, p: q_over_m[p] // q,
    )


def rounded_sources(moduli: Primes) -> list[SourcePrime]:
    """For a rounded correction of residues that are already `crt_terms`."""
    return [SourcePrime(q, weight=(1 << _ROUNDED_WEIGHT_BITS) // q) for q in moduli]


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


@functools.lru_cache(maxsize=CACHED_BASES)
def _centred_table(primes: Primes, targets: Primes) -> Table:
    return Table(pack_fast_conversion(primes, targets, centred=True))


def _extend_centred(primes: Primes, targets: Primes, x: jax.Array) -> jax.Array:
    return fast_convert(x, primes, targets, centred=True)


def extend_centred(primes: Primes, targets: Primes, x: Array) -> jax.Array:
    """The centred `fast_convert` as an operation. From one prime it is exact."""

    def target() -> Target:
        return convert_target(_centred_table(primes, targets))

    result = (len(targets), *x.shape[-2:])
    return run(_extend_centred, (primes, targets), [(x, 3)], [result], target)[0]


def rounding_offset(dropped: Primes, centred: bool) -> int:
    """The two are equal for one prime."""
    return centre(dropped) if centred else math.prod(dropped) // 2


def divide_reference(
    kept: Primes, dropped: Primes, x: jax.Array, centred: bool = False
) -> jax.Array:
    """(x + h - fast_convert(x + h mod P)) / P, for P the dropped primes' product and h = P // 2.

    With one dropped prime that is x / P rounded to nearest. With k, it may be up to k - 1 less.
    If it is centred, h is larger, and the error is the sum of k that lie within 1/2 of zero.
    """
    if not dropped:
        return x
    divisor, x = math.prod(dropped), _plus(x, rounding_offset(dropped, centred), kept + dropped)
    remainder = fast_convert(x[..., len(kept) :, :], dropped, kept)
    multiple = modular.subtract(x[..., : len(kept), :], remainder, Moduli.of(kept))
    return scale(multiple, lambda q: pow(divisor, -1, q), kept)


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def division_table(
    kept: Primes, dropped: Primes, has_own: bool = True, centred: bool = False
) -> Table:
    """Without own residues, it divides as if x were 0 modulo the kept primes."""
    divisor, half = math.prod(dropped), rounding_offset(dropped, centred)
    scales = {q: cofactor_inverse(dropped, q) for q in dropped}
    reciprocals = {p: pow(divisor, -1, p) for p in kept}
    return Table(
        pack_conversion(
            [SourcePrime(q, scale=scale, offset=half * scale) for q, scale in scales.items()],
            [TargetPrime(p, bias=half * r, own=r * has_own) for p, r in reciprocals.items()],
            lambda q, p: -pow(q, -1, p),
        )
    )


def divide(kept: Primes, dropped: Primes, x: Array) -> jax.Array:
    """ModDown in coefficient form: divides [kept + dropped, N] by the dropped primes, rounding."""
    return run(
        divide_reference,
        (kept, dropped),
        [(x, 3)],
        [(len(kept), *x.shape[-2:])],
        lambda: convert_target(division_table(kept, dropped), has_own=True),
    )[0]


def _rounding_term(kept: Primes, dropped: Primes, x: jax.Array) -> jax.Array:
    rows_before = [(0, 0)] * (x.ndim - 2) + [(len(kept), 0), (0, 0)]
    return divide_reference(kept, dropped, jnp.pad(x, rows_before))


def rounding_term(kept: Primes, dropped: Primes, x: Array) -> jax.Array:
    """What `divide` adds to x / P modulo the kept primes, from the rows [dropped, N] alone."""
    return run(
        _rounding_term,
        (kept, dropped),
        [(x, 3)],
        [(len(kept), *x.shape[-2:])],
        lambda: convert_target(division_table(kept, dropped, has_own=False)),
    )[0]
