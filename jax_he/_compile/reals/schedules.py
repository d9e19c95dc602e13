"""A sparse matrix as rotations and diagonals, for given placements of its columns and rows.

A ciphertext's slots are `positions` runs of `lanes` slots, with one example in each lane. Rotating
by whole runs moves every example alike, so here a slot is a position. A register repeats with its
period, and its unused positions hold zeros after every linear step.

Diagonal d multiplies the operand rotated by d. The bits of d are split into a baby step, which
rotates the operand, and a giant step, which rotates a sum of products. Both go bit by bit, so they
need only the keys for powers of two, which all matrices share.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

# In key switches: the product with one diagonal, and the sum of one giant step.
DIAGONAL_COST, GIANT_COST = 0.15, 0.2


class Placement(NamedTuple):
    """Element i is in ciphertext `index[i] // period`, at position `index[i] % period`."""

    index: np.ndarray  # type: ignore[assignment]
    period: int

    @property
    def ciphertexts(self) -> int:
        return int(self.index.max()) // self.period + 1


def power_of_two(least: int) -> int:
    return 1 << (int(least) - 1).bit_length()


def bits_of(number: int) -> list[int]:
    return [1 << k for k in range(number.bit_length()) if number >> k & 1]


def _distinct(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.bincount(values, minlength=1)) if values.size else np.zeros(1, int)


def _rotations(offsets: np.ndarray) -> int:
    """To reach these offsets from 0, adding bits from the lowest."""
    bits = bits_of(int(np.bitwise_or.reduce(offsets)))
    return sum(len(np.unique(offsets[offsets & bit > 0] % bit)) for bit in bits)


class Entries(NamedTuple):
    """A matrix, with its columns placed. The operands' ciphertexts are counted through."""

    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray
    ciphertext: np.ndarray  # of each column, like the next two
    position: np.ndarray
    period: np.ndarray
    pools: tuple[int, ...]  # the operand first gains itself, rotated by each of these

    @classmethod
    def of(cls, matrix: Any, sources: Sequence[Placement]) -> "Entries":
        starts = np.cumsum([0, *(x.ciphertexts for x in sources)])
        period = np.concatenate([np.full(len(x.index), x.period) for x in sources])
        ciphertext, position = np.divmod(np.concatenate([x.index for x in sources]), period)
        ciphertext += np.repeat(starts[:-1], [len(x.index) for x in sources])
        kept, pools = _pooled(matrix, ciphertext, position, period)
        listed = matrix.tocoo()
        used = kept[listed.col]
        parts = listed.row[used], listed.col[used], listed.data[used]
        return cls(*parts, ciphertext, position, period, pools)


def _pooled(
    matrix: Any, ciphertext: np.ndarray, position: np.ndarray, period: np.ndarray
) -> tuple[np.ndarray, tuple[int, ...]]:
    """Finds the steps at which all columns pair up with equal ones, as they do after pooling.

    One rotation then adds each pair, and half of the columns drop out. Returns those that are left.
    """
    by_column = matrix.tocsc()
    by_column.sort_indices()
    kept, pools = np.diff(by_column.indptr) > 0, []
    width = int(period.max())
    if not kept.any() or period.min() < width:
        return kept, ()
    # Equal columns have equal sums under random weights. Pairs are then compared in full.
    digests = by_column.T @ np.random.default_rng(0).random(matrix.shape[0])
    for step in bits_of(width - 1):
        columns = np.flatnonzero(kept)
        places = ciphertext[columns] * width + position[columns]
        order = np.argsort(places)
        wanted = ciphertext[columns] * width + (position[columns] + step) % width
        found = order[np.searchsorted(places[order], wanted) % len(order)]
        has_next = (places[found] == wanted) & (digests[columns[found]] == digests[columns])
        heads = has_next & ~np.isin(np.arange(len(columns)), found[has_next])
        if 2 * heads.sum() == len(columns):
            first, second = columns[heads], columns[found[heads]]
            if not (by_column[:, first] != by_column[:, second]).nnz:
                kept[second] = False
                pools.append(step)
    return kept, tuple(pools)


@dataclasses.dataclass(frozen=True, eq=False)
class Schedule:
    """The diagonals are shaped [result's ciphertexts, giants, operands of each, babies]."""

    entries: Entries
    result: Placement

    @property
    def inputs(self) -> int:
        return int(self.entries.ciphertext.max()) + 1

    @property
    def width(self) -> int:
        """The period of the diagonals."""
        return max(int(self.entries.period.max()), self.result.period)

    @property
    def folds(self) -> list[int]:
        """If the result has the shorter period, these rotations gather its terms."""
        return bits_of(self.width - self.result.period)

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        """The diagonal of each entry. Either side repeats, so the shorter period is enough."""
        entries, (index, period) = self.entries, self.result
        shorter = np.minimum(entries.period, period)[entries.columns]
        return (entries.position[entries.columns] - index[entries.rows]) & (shorter - 1)

    @functools.cached_property
    def _pairs(self) -> np.ndarray:
        """For each entry, its result's ciphertext and its operand's, as one number."""
        results = (self.result.index // self.result.period)[self.entries.rows]
        return results * self.inputs + self.entries.ciphertext[self.entries.columns]

    @functools.cached_property
    def _operands(self) -> tuple[np.ndarray | None, np.ndarray]:
        pairs, inverse = np.unique(self._pairs, return_inverse=True)
        results, operands = np.divmod(pairs, self.inputs)
        ranks = np.arange(len(pairs)) - np.searchsorted(results, results)
        if 2 * (most := ranks.max(initial=0) + 1) > self.inputs:
            return None, operands[inverse]
        table = np.zeros((self.result.ciphertexts, most), np.int32)
        table[results, ranks] = operands
        return table, ranks[inverse]

    @property
    def operands(self) -> np.ndarray | None:
        """The operands of each ciphertext of the result, if it has few. Otherwise it takes all."""
        return self._operands[0] if self.inputs > 1 else None

    @property
    def terms(self) -> int:
        return self.inputs if self.operands is None else self.operands.shape[1]

    @functools.cached_property
    def _split(self) -> tuple[float, int, np.ndarray, np.ndarray]:
        """Adds bits to the baby steps for as long as that helps."""
        offsets, outputs = _distinct(self.offsets), self.result.ciphertexts

        def split(mask: int) -> tuple[float, int, np.ndarray, np.ndarray]:
            babies, giants = np.unique(offsets & mask), np.unique(offsets & ~mask)
            each = len(giants) * (len(babies) * self.terms * DIAGONAL_COST + GIANT_COST)
            cost = self.inputs * _rotations(babies) + outputs * (_rotations(giants) + each)
            return cost, mask, babies, giants

        bits = bits_of(int(np.bitwise_or.reduce(offsets)))
        # Neighbouring bits often only help together, so runs of them are added at once.
        runs = [sum(bits[i:j]) for j in range(len(bits) + 1) for i in range(j)]
        best = split(0)
        while runs:
            better = min((split(best[1] | run) for run in runs), key=lambda x: x[0])
            if better[0] >= best[0]:
                break
            best, runs = better, [run for run in runs if not run & better[1]]
        return best

    @property
    def babies(self) -> list[int]:
        return self._split[2].tolist()

    @property
    def giants(self) -> list[int]:
        return self._split[3].tolist()

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.result.ciphertexts, len(self.giants), self.terms * len(self.babies)

    @property
    def cost(self) -> float:
        others = self.inputs * len(self.entries.pools) + self.result.ciphertexts * len(self.folds)
        return self._split[0] + others

    @property
    def rotations(self) -> set[int]:
        own = bits_of(int(np.bitwise_or.reduce(_distinct(self.offsets))))
        return {*own, *self.folds, *self.entries.pools}

    def diagonals(self) -> np.ndarray:
        """[*shape, width], each moved back by its giant step."""
        entries, (index, period), offsets = self.entries, self.result, self.offsets
        _, mask, babies, giants = self._split
        results, targets = np.divmod(index[entries.rows], period)
        own = entries.period[entries.columns]
        slots = np.where(own > period, (entries.position[entries.columns] - offsets) % own, targets)
        terms = self._operands[1] * len(babies) + np.searchsorted(babies, offsets & mask)
        giant = offsets & ~mask
        values = np.zeros((*self.shape, self.width))
        place = results, np.searchsorted(giants, giant), terms, (slots + giant) % self.width
        values[place] = entries.weights
        return values
