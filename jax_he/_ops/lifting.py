"""Plans key switching with a lifted key, after Kim, Lee, Seo and Song (CRYPTO 2023).

Plain key switching transforms each of L digits modulo each of L + 1 primes. But if the key is
lifted from a small group of those primes to the integers, its products with the digits are small
enough to be found exactly modulo a few auxiliary primes. Then each digit is transformed only modulo
those, for all groups at once, and the result is the same to the bit.

Lifting a key costs as much as several plain switches. So only the CUDA kernels do it, in each call
where a large batch shares a key; cuda/lifted_switch.cu has the steps.
"""

import functools
import math
from typing import NamedTuple

from jax_he._ops import conversion
from jax_he._ops.conversion import Primes
from jax_he._runtime.basis import CACHED_BASES, Basis
from jax_he._runtime.words import Table

# The limits of `Lifting` in include/jax_he/operations.h.
_MAX_PRIMES = 8
_MAX_GROUPS = 6
_MIN_DEGREE = 32

# Costs, as measured on an H100 in floating-point transforms of one row.
_FUSED_FLOAT, _FUSED_WIDE = 1.2, 2.1  # a transform of the plain method, with its key products
_PRODUCT, _ROW_MOVED = 0.075, 0.45
_LARGEST_BREAK_EVEN = 128


class Lifting(NamedTuple):
    basis: Basis  # the auxiliary primes
    attributes: dict[str, int]
    tables: list[Table]


def _groups(working: Primes, size: int) -> list[Primes]:
    return [working[start : start + size] for start in range(0, len(working), size)]


def _fits(degree: int, working: Primes, size: int, auxiliary: Primes) -> bool:
    # Digits are below their primes, and lifted coefficients about half a group's product at most.
    # So a sum stays below 0.49 of the auxiliary product, clear of the half where it could misround.
    largest = degree * sum(working[:-1]) * max(map(math.prod, _groups(working, size)))
    return 33 * largest < 32 * math.prod(auxiliary)


def _costs(digits: int, sums: int, primes: int) -> tuple[float, float]:
    """Of one switch with a lifted key, and of lifting it."""
    key_rows = digits * sums * primes
    transforms, moved = (digits + sums) * primes, sums * primes + 4 * digits
    return (
        transforms + _PRODUCT * key_rows + _ROW_MOVED * moved,
        (1 + _ROW_MOVED) * (2 * digits * (digits + 1) + key_rows),
    )


def _tables(working: Primes, size: int, auxiliary: Primes) -> list[Table]:
    """`lift` and `lower` of a `Lifting`."""
    to_term = functools.partial(conversion.cofactor_inverse, auxiliary)
    lift = [conversion.pack_extension(g, auxiliary, to_term) for g in _groups(working, size)]
    *primes, special = working
    base, factors = math.prod(auxiliary), {q: pow(special, -1, q) for q in primes} | {special: 1}
    lower = conversion.pack_conversion(
        conversion.rounded_sources(auxiliary),
        [(q, special // 2 * factor, -factor, -base * factor) for q, factor in factors.items()],
        lambda p, q: base // p * factors[q],
    )
    return [Table(word for table in lift for word in table), Table(lower)]


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def plan(degree: int, moduli: Primes, special: Primes, limbs: int) -> Lifting | None:
    """The cheapest way to lift a key at a level of a chain, or None if few batches would gain."""
    if len(special) != 1 or degree < _MIN_DEGREE:
        return None
    working = moduli[:limbs] + special
    auxiliary = conversion.auxiliary_primes(degree, _MAX_PRIMES, moduli)
    choices = [
        (*_costs(limbs, 2 * len(_groups(working, size)), count), count, size)
        for size in range(math.ceil(len(working) / _MAX_GROUPS), len(working) + 1)
        for count in range(1, _MAX_PRIMES + 1)
        if _fits(degree, working, size, auxiliary[:count])
    ]
    each, once, count, size = min(choices, default=(math.inf, 0.0, 0, 0))
    fused = _FUSED_FLOAT if max(moduli + special) < 1 << 50 else _FUSED_WIDE
    saved = fused * (limbs + 1) * (limbs + 2) - each
    if saved * _LARGEST_BREAK_EVEN <= once:
        return None
    return Lifting(
        Basis(degree, auxiliary[:count]),
        {"lifted_primes": count, "lifted_group": size, "lifted_batch": math.ceil(once / saved)},
        _tables(working, size, auxiliary[:count]),
    )
