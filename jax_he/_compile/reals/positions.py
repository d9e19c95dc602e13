"""Where the elements of a register are, and so the columns of a matrix that reads it.

A ciphertext's slots are `positions` runs of `lanes` slots, with one example in each lane. Rotating
by whole runs moves every example alike, so here a slot is a position. A register repeats with its
period.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from jax_he._compile.reals.pools import Pooling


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


def union(values: Any) -> int:
    return int(np.bitwise_or.reduce(values))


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
        wanted = self.offsets(result) & union(own)
        repeat = np.searchsorted(own, wanted).clip(0, len(own) - 1)
        position = repeat * period + (self.position[self.columns] - own[repeat]) % period
        return self._replace(
            columns=np.arange(len(position)),
            ciphertext=self.ciphertext[self.columns],
            position=position,
            period=np.full(len(position), period * len(own)),
        )
