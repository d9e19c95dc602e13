"""A sparse matrix as rotations and diagonals, for given placements of its columns and rows.

Diagonal d multiplies the operand rotated by d. The bits of d are split into a baby step, which
rotates the operand, and a giant step, which rotates a sum of products. Baby steps go a few bits at
a time, hoisted, and giant steps bit by bit. So keys are few, and most matrices share them.
"""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from jax_he import ckks
from jax_he._compile.reals.positions import Entries, Placement, bits_of, union

# In key switches: the product with one diagonal, the sum of one giant step, and a batch's start.
_DIAGONAL_COST, _GIANT_COST, _ROUND_COST = 0.025, 0.2, 0.5
# The three parts of a hoisted rotation, of which the first is shared. A fused kernel multiplies by
# a key again for every few sums.
_MOD_UP_COST, _KEY_COST, _MOD_DOWN_COST = 0.35, 0.2, 0.35
_FUSED_COST, _FUSED_SUMS, _ADDITION_COST = 0.06, 4, 0.1
_MOST_BABIES = 128


class Hoisting(NamedTuple):
    """How far a program goes in trading memory for time."""

    most: int  # steps that share a ModUp. Each has a key.
    may_fuse: bool  # the last of them with diagonals, which then have the special primes too

    @classmethod
    def of(cls, params: ckks.Parameters, groups: int) -> Self:
        """A large batch repays more keys. Around bootstraps, most primes are special ones."""
        return cls(7 if groups == 1 else 15, not params.bootstrap_moduli)


def _distinct(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.bincount(values, minlength=1)) if values.size else np.zeros(1, int)


def baby_stages(babies: Sequence[int], most: int) -> list[list[int]]:
    """Each stage rotates all that the earlier ones made, by each of its steps. The first is 0."""
    stages: list[list[int]] = []
    mask = 0
    for bit in bits_of(union(babies)):
        wider = sorted({0} | {baby & (mask | bit) for baby in babies})
        if mask and len(wider) <= most + 1:
            mask, stages[0] = mask | bit, wider
        else:
            mask = bit
            stages.insert(0, [0, bit])
    return stages


def sum_stages(steps: Sequence[int]) -> list[list[int]]:
    """A value gains itself rotated by each step in turn. Here two steps share a hoisted round."""
    pairs = [list(steps[i : i + 2]) for i in range(0, len(steps), 2)]
    return [[*pair, sum(pair)] if len(pair) == 2 else pair for pair in pairs]


class Cost(NamedTuple):
    switches: float  # all of its work, as a number of key switches
    rounds: int
    rotations: int

    @classmethod
    def of_hoisting(cls, count: int, steps: int) -> Self:
        return cls(count * (_MOD_UP_COST + steps * (_KEY_COST + _MOD_DOWN_COST)), 1, count * steps)

    @classmethod
    def of_fusing(cls, count: int, steps: int, sums: int) -> Self:
        each = _MOD_UP_COST + steps * math.ceil(sums / _FUSED_SUMS) * _FUSED_COST
        each += (count > 1) * sums * _ADDITION_COST
        return cls(count * each + sums * _MOD_DOWN_COST, 1, count * steps)

    @classmethod
    def of_sums(cls, count: int, steps: Sequence[int]) -> Self:
        stages = sum_stages(steps)
        return cls(count * len(stages), len(stages), count * sum(map(len, stages)))

    def __add__(self, other: Any) -> Self:
        return type(self)(*map(operator.add, self, other))

    def __float__(self) -> float:
        return self.switches + self.rounds * _ROUND_COST


class _Split(NamedTuple):
    mask: int  # the bits of the baby steps
    is_fused: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Schedule:
    """The diagonals are shaped [result's ciphertexts, giants, operands of each, babies]."""

    entries: Entries
    result: Placement
    # The operands' ciphertexts are first summed by class. The sums then gain themselves, rotated by
    # each pool.
    classes: np.ndarray
    pools: tuple[int, ...]
    hoisting: Hoisting

    @property
    def inputs(self) -> int:
        return int(self.classes.max()) + 1

    @property
    def width(self) -> int:
        """The period of the diagonals. If the result's is shorter, it is folded afterwards."""
        return max(int(self.entries.period.max()), self.result.period)

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        return _distinct(self.entries.offsets(self.result))

    def _pairs(self) -> np.ndarray:
        """For each entry, its result's ciphertext and its operand's, as one number."""
        results = (self.result.index // self.result.period)[self.entries.rows]
        return results * self.inputs + self.entries.ciphertext[self.entries.columns]

    @functools.cached_property
    def operands(self) -> np.ndarray | None:
        """The operands of each ciphertext of the result, if it has few. Otherwise it takes all."""
        if self.inputs == 1:
            return None
        results, operands = np.divmod(_distinct(self._pairs()), self.inputs)
        ranks = np.arange(len(results)) - np.searchsorted(results, results)
        if 2 * (most := ranks.max() + 1) > self.inputs:
            return None
        table = np.zeros((self.result.ciphertexts, most), np.int32)
        table[results, ranks] = operands
        return table

    @property
    def terms(self) -> int:
        return self.inputs if self.operands is None else self.operands.shape[1]

    def _cost_of(self, split: _Split) -> Cost:
        babies, giants = np.unique(self.offsets & split.mask), np.unique(self.offsets & ~split.mask)
        if len(babies) > _MOST_BABIES or (split.is_fused and not babies.any()):
            return Cost(math.inf, 0, 0)
        bits, count, outputs = bits_of(union(giants)), self.inputs, self.result.ciphertexts
        moves = sum(len(np.unique(giants[giants & bit > 0] % bit)) for bit in bits)
        cost = Cost(outputs * (moves + len(giants) * _GIANT_COST), len(bits), outputs * moves)
        stages, sums = baby_stages(babies.tolist(), self.hoisting.most), outputs * len(giants)
        for stage in stages[: len(stages) - split.is_fused]:
            cost, count = cost + Cost.of_hoisting(count, len(stage) - 1), count * len(stage)
        if split.is_fused:
            return cost + Cost.of_fusing(count, len(stages[-1]) - 1, sums)
        return cost + Cost(sums * len(babies) * self.terms * _DIAGONAL_COST, 0, 0)

    def _best_split(self, is_fused: bool) -> tuple[float, _Split]:
        """Adds bits to the baby steps for as long as that helps."""

        def costed(mask: int) -> tuple[float, _Split]:
            return float(self._cost_of(split := _Split(mask, is_fused))), split

        bits = bits_of(union(self.offsets))
        # Neighbouring bits often only help together, so runs of them are added at once.
        runs, best = [sum(bits[i:j]) for j in range(len(bits) + 1) for i in range(j)], costed(0)
        while runs and (better := min(costed(best[1].mask | run) for run in runs))[0] < best[0]:
            best, runs = better, [run for run in runs if not run & better[1].mask]
        return best

    @functools.cached_property
    def _split(self) -> _Split:
        may_fuse = self.hoisting.may_fuse and self.operands is None
        return min(map(self._best_split, {False, may_fuse}))[1]

    @property
    def _mask(self) -> int:
        return self._split.mask

    @property
    def is_fused(self) -> bool:
        return self._split.is_fused

    @functools.cached_property
    def stages(self) -> list[list[int]]:
        return baby_stages(np.unique(self.offsets & self._mask).tolist(), self.hoisting.most)

    @functools.cached_property
    def babies(self) -> list[int]:
        """A fused kernel has a diagonal for all that the stages make, needed or not."""
        if self.is_fused:
            return list(map(sum, itertools.product(*self.stages)))
        return np.unique(self.offsets & self._mask).tolist()

    @property
    def giants(self) -> list[int]:
        return np.unique(self.offsets & ~self._mask).tolist()

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.result.ciphertexts, len(self.giants), self.terms * len(self.babies)

    @functools.cached_property
    def cost(self) -> Cost:
        return self._cost_of(self._split) + Cost.of_sums(self.inputs, self.pools)

    @property
    def rotations(self) -> set[int]:
        """Those of its baby and giant steps."""
        return {*bits_of(union(self.giants))}.union(*self.stages) - {0}

    def diagonals(self) -> np.ndarray:
        """[*shape, width], each moved back by its giant step."""
        entries, period, offsets = (
            self.entries,
            self.result.period,
            self.entries.offsets(self.result),
        )
        results, targets = np.divmod(self.result.index[entries.rows], period)
        own = entries.period[entries.columns]
        slots = np.where(own > period, (entries.position[entries.columns] - offsets) % own, targets)
        operands = entries.ciphertext[entries.columns]
        if self.operands is not None:
            pairs = _distinct(self._pairs())
            first = np.searchsorted(pairs, results * self.inputs)
            operands = np.searchsorted(pairs, self._pairs()) - first
        terms = operands * len(self.babies) + np.searchsorted(self.babies, offsets & self._mask)
        giant = offsets & ~self._mask
        values = np.zeros((*self.shape, self.width))
        place = results, np.searchsorted(self.giants, giant), terms, (slots + giant) % self.width
        values[place] = entries.weights
        return values
