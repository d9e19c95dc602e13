"""Key switching with a lifted key, after Kim, Lee, Seo and Song (CRYPTO 2023).

Plain key switching transforms each of L gadget digits modulo each of L + 1 primes. But if the key
is lifted from a small group of those primes to the integers, its products with the digits are small
enough to be found exactly modulo a few auxiliary primes. Then each digit is transformed only modulo
those, for all groups at once, and the result is the same to the bit.

Lifting a key costs as much as several plain switches. So only the CUDA kernels do it, in each call
where a large batch shares a key; cuda/rlwe/lifted_switch.cu has the steps. This module chooses the
groups and auxiliary primes, and packs the tables.
"""

import functools
import math
from typing import NamedTuple

from jax_he._ops import conversion
from jax_he._ops.conversion import Primes, TargetPrime
from jax_he._runtime import backend
from jax_he._runtime.basis import CACHED_BASES, Basis
from jax_he._runtime.words import Table

# The attributes of a call that must not lift its key.
NOT_LIFTED = {"lifted_primes": 0}

# Costs, as measured on an H100. The unit is one floating-point transform of one row.
_FUSED_FLOAT, _FUSED_WIDE = 1.2, 2.1  # a transform of the plain method, with its key products
_PRODUCT, _ROW_MOVED = 0.075, 0.45  # a pointwise product of rows; a row read from or sent to memory
# Lifting is left out if it would take a larger batch than this to repay it.
_LARGEST_BREAK_EVEN = 128


class _Choice(NamedTuple):
    switch_cost: float  # for each ciphertext
    lift_cost: float  # once for the batch
    primes: int
    group_size: int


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


def _costed(dnum: int, groups: int, primes: int, group_size: int) -> _Choice:
    sums = 2 * groups
    key_rows = dnum * sums * primes
    transforms, moved = (dnum + sums) * primes, sums * primes + 4 * dnum
    return _Choice(
        switch_cost=transforms + _PRODUCT * key_rows + _ROW_MOVED * moved,
        lift_cost=(1 + _ROW_MOVED) * (2 * dnum * (dnum + 1) + key_rows),
        primes=primes,
        group_size=group_size,
    )


def _tables(working: Primes, size: int, auxiliary: Primes) -> list[Table]:
    """`lift` and `lower` of a `Lifting` (include/jax_he/operations.h)."""
    to_term = functools.partial(conversion.cofactor_inverse, auxiliary)
    lift = [conversion.pack_extension(g, auxiliary, to_term) for g in _groups(working, size)]
    *primes, special = working
    base, factors = math.prod(auxiliary), {q: pow(special, -1, q) for q in primes} | {special: 1}
    lower = conversion.pack_conversion(
        conversion.rounded_sources(auxiliary),
        [
            TargetPrime(q, bias=special // 2 * factor, own=-factor, correction=-base * factor)
            for q, factor in factors.items()
        ],
        lambda p, q: base // p * factors[q],
    )
    return [Table(word for table in lift for word in table), Table(lower)]


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def choose(degree: int, moduli: Primes, special: Primes, limbs: int) -> Lifting | None:
    """The cheapest way that the kernels can lift a key at a level, or None if few batches gain."""
    limits = backend.extension()
    if len(special) != 1 or degree < limits.min_lifting_degree:
        return None
    working = moduli[:limbs] + special
    auxiliary = conversion.auxiliary_primes(degree, limits.max_lifting_primes, moduli)
    choices = [
        _costed(limbs, len(_groups(working, size)), count, size)
        for size in range(math.ceil(len(working) / limits.max_lifting_groups), len(working) + 1)
        for count in range(1, len(auxiliary) + 1)
        if _fits(degree, working, size, auxiliary[:count])
    ]
    if not choices:
        return None
    best = min(choices)
    fused = _FUSED_FLOAT if max(moduli + special) < 1 << 50 else _FUSED_WIDE
    saved = fused * (limbs + 1) * (limbs + 2) - best.switch_cost
    if saved * _LARGEST_BREAK_EVEN <= best.lift_cost:
        return None
    attributes = {
        "lifted_primes": best.primes,
        "lifted_group": best.group_size,
        "lifted_batch": math.ceil(best.lift_cost / saved),
    }
    used = auxiliary[: best.primes]
    return Lifting(Basis(degree, used), attributes, _tables(working, best.group_size, used))
