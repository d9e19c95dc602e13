"""A sparse matrix as rotations and diagonals, for given placements of its columns and rows.

A ciphertext's slots are `positions` runs of `lanes` slots, with one example in each lane. Rotating
by whole runs moves every example alike, so here a slot is a position. A register repeats with its
period.

Diagonal d multiplies the operand rotated by d. The bits of d are split into a baby step, which
rotates the operand, and a giant step, which rotates a sum of products. Baby steps go a few bits at a
time, hoisted, and giant steps bit by bit. So keys are few, and most matrices share them.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from jax_he._compile.reals.pools import Pooling

# In key switches: the product with one diagonal, the sum of one giant step, and a batch's start.
_DIAGONAL_COST, _GIANT_COST, _ROUND_COST = 0.05, 0.2, 0.5
# Hoisted rotations: their shared part, and each one's own. Each has a key, so they are few.
_HOISTING_COST, _HOISTED_COST, _MOST_HOISTED = 0.45, 0.55, 7
_MOST_BABIES = 128


class Placement(NamedTuple):
    """Element i is in ciphertext `index[i] // period`, at position `index[i] % period`.

    A client can rotate for free. So the repeats of an input may differ: they are rotated by each of
    `shifts` in turn, which saves a matrix that part of its offsets.
    """

    index: np.ndarray  # type: ignore[assignment]
    period: int
    shifts: tuple[int, ...] = ()

    @property
    def ciphertexts(self) -> int:
        return int(self.index.max()) // self.period + 1


def power_of_two(least: int) -> int:
    return 1 << (int(least) - 1).bit_length()


def bits_of(number: int) -> list[int]:
    return [1 << k for k in range(number.bit_length()) if number >> k & 1]


def _distinct(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.bincount(values, minlength=1)) if values.size else np.zeros(1, int)


def _union(values: Any) -> int:
    return int(np.bitwise_or.reduce(values))


def baby_stages(babies: Sequence[int]) -> list[list[int]]:
    """Each stage rotates all that the earlier ones made, by each of its steps, of which 0 is one."""
    stages: list[list[int]] = []
    mask = 0
    for bit in bits_of(_union(babies)):
        wider = sorted({0} | {baby & (mask | bit) for baby in babies})
        if mask and len(wider) <= _MOST_HOISTED + 1:
            mask, stages[0] = mask | bit, wider
        else:
            mask = bit
            stages.insert(0, [0, bit])
    return stages


def sum_stages(steps: Sequence[int]) -> list[list[int]]:
    """A value gains itself rotated by each step in turn. Here two steps share a hoisted round."""
    pairs = [list(steps[i : i + 2]) for i in range(0, len(steps), 2)]
    return [[*pair, sum(pair)] if len(pair) == 2 else pair for pair in pairs]


def sums_in(count: int, steps: Sequence[int]) -> list[list[int]]:
    """One step at a time takes the fewest rotations, but one ciphertext mostly waits for rounds."""
    return sum_stages(steps) if count == 1 else [[step] for step in steps]


class Cost(NamedTuple):
    switches: float  # all of its work, as a number of key switches
    rounds: int
    rotations: int

    @classmethod
    def of_hoisting(cls, count: int, steps: int) -> Self:
        return cls(count * (_HOISTING_COST + steps * _HOISTED_COST), 1, count * steps)

    @classmethod
    def of_sums(cls, count: int, steps: Sequence[int]) -> Self:
        stages = sums_in(count, steps)
        return cls(count * len(steps), len(stages), count * sum(map(len, stages)))

    def __add__(self, other: Any) -> Self:
        return self._make(map(operator.add, self, other))

    def __float__(self) -> float:
        return self.switches + self.rounds * _ROUND_COST


class Entries(NamedTuple):
    """A matrix, with its columns placed. The operands' ciphertexts are counted through."""

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    ciphertext: np.ndarray  # of each column, like the next two
    position: np.ndarray
    period: np.ndarray

    @classmethod
    def of(cls, matrix: Any, sources: Sequence[Placement]) -> Self:
        starts = np.cumsum([0, *(x.ciphertexts for x in sources)])
        period = np.concatenate([np.full(len(x.index), x.period) for x in sources])
        ciphertext, position = np.divmod(np.concatenate([x.index for x in sources]), period)
        ciphertext += np.repeat(starts[:-1], [len(x.index) for x in sources])
        listed = matrix.tocoo()
        return cls(listed.row, listed.col, listed.data, ciphertext, position, period)

    def only(self, kept: np.ndarray) -> Self:
        rows, columns, weights = self.rows[kept], self.columns[kept], self.weights[kept]
        return self._replace(rows=rows, columns=columns, weights=weights)

    def pooled(self, pooling: Pooling) -> Self:
        kept = self.only(pooling.kept[self.ciphertext, self.position][self.columns])
        return kept._replace(ciphertext=pooling.classes[self.ciphertext])

    def offsets(self, result: Placement) -> np.ndarray:
        """The diagonal of each entry. Either side repeats, so the shorter period is enough."""
        shorter = np.minimum(self.period, result.period)
        mask = shorter[0] - 1 if np.ptp(shorter) == 0 else (shorter - 1)[self.columns]
        return (self.position[self.columns] - result.index[self.rows]) & mask

    def shifted(self, shifts: Sequence[int], result: Placement) -> Self:
        """For one operand with `shifts`. Each entry reads the repeat that leaves it least to go."""
        period, own = int(self.period[0]), np.array(shifts)
        wanted = self.offsets(result) & _union(own)
        repeat = np.searchsorted(own, wanted).clip(0, len(own) - 1)
        position = repeat * period + (self.position[self.columns] - own[repeat]) % period
        return self._replace(
            columns=np.arange(len(position)),
            ciphertext=self.ciphertext[self.columns],
            position=position,
            period=np.full(len(position), period * len(own)),
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Schedule:
    """The diagonals are shaped [result's ciphertexts, giants, operands of each, babies]."""

    entries: Entries
    result: Placement
    # The operands' ciphertexts are first summed by class. The sums then gain themselves, rotated by
    # each pool.
    classes: np.ndarray
    pools: tuple[int, ...] = ()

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

    def _cost_of(self, mask: int) -> Cost:
        """With these bits for the baby steps."""
        babies, giants = np.unique(self.offsets & mask), np.unique(self.offsets & ~mask)
        if len(babies) > _MOST_BABIES:
            return Cost(math.inf, 0, 0)
        each = len(babies) * self.terms * _DIAGONAL_COST + _GIANT_COST
        bits = bits_of(_union(giants))
        moves = sum(len(np.unique(giants[giants & bit > 0] % bit)) for bit in bits)
        count, outputs = self.inputs, self.result.ciphertexts
        cost = Cost(outputs * (moves + len(giants) * each), len(bits), outputs * moves)
        for stage in baby_stages(babies.tolist()):
            cost, count = cost + Cost.of_hoisting(count, len(stage) - 1), count * len(stage)
        return cost

    @functools.cached_property
    def _mask(self) -> int:
        """Adds bits to the baby steps for as long as that helps."""
        bits = bits_of(_union(self.offsets))
        # Neighbouring bits often only help together, so runs of them are added at once.
        runs = [sum(bits[i:j]) for j in range(len(bits) + 1) for i in range(j)]
        best = float(self._cost_of(0)), 0
        while runs:
            better = min((float(self._cost_of(best[1] | run)), best[1] | run) for run in runs)
            if better[0] >= best[0]:
                break
            best, runs = better, [run for run in runs if not run & better[1]]
        return best[1]

    @property
    def babies(self) -> list[int]:
        return np.unique(self.offsets & self._mask).tolist()

    @property
    def giants(self) -> list[int]:
        return np.unique(self.offsets & ~self._mask).tolist()

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.result.ciphertexts, len(self.giants), self.terms * len(self.babies)

    @functools.cached_property
    def cost(self) -> Cost:
        return self._cost_of(self._mask) + Cost.of_sums(self.inputs, self.pools)

    @property
    def rotations(self) -> set[int]:
        """Those of its baby and giant steps."""
        return {*bits_of(_union(self.giants))}.union(*baby_stages(self.babies)) - {0}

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
