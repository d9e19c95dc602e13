"""Bounds for a product with a matrix, in time that grows with its entries and not its diagonals.

A tall matrix's diagonals are mostly zeros. So the product is traced on diagonals that give only
their noise, and one last step bounds the values from the matrix itself.
"""

import dataclasses
import functools
import math

import numpy as np

from jax_he._circuits.matrices import Tiling
from jax_he._tracing.intervals import Interval
from jax_he.bfv._planning.messages import Message

# Up to here, diagonals keep their values, so that planning sees terms cancel through a product.
MAX_FOLLOWED = 64


def is_summarised(tiling: Tiling) -> bool:
    return math.prod(tiling.shape) > MAX_FOLLOWED


@dataclasses.dataclass(frozen=True, eq=False)
class Diagonal(Message):
    """Its values count as zeros."""

    rows: Interval  # the matrix's entries in its tile of rows

    def __or__(self, other: Message) -> "Diagonal":
        assert isinstance(other, Diagonal)
        most = max(self.rows.shape[0], other.rows.shape[0])
        first, second = (_padded(x.rows, most) for x in (self, other))
        return Diagonal(self.values, self.factor | other.factor, first | second)


def _padded(values: Interval, count: int) -> Interval:
    widths = [(0, count - values.shape[0])] + [(0, 0)] * (len(values.shape) - 1)
    return values.moved(lambda end: np.pad(end, widths))


def extremes(rows: Interval, tiling: Tiling) -> Interval:
    """The least and the greatest slot of each diagonal [*tiling.shape[1:]] of a tile of rows."""
    _, giants, tiles, babies = tiling.shape
    count, half = giants * babies, tiling.degree // 2
    row, column = np.indices(rows.shape, np.int32, sparse=True)
    number = ((column - row) & half - 1 | (column ^ row) & half) & count - 1
    number = (number + column // tiling.degree * count).ravel()
    # A diagonal that the entries do not fill has zeros too.
    is_full = np.bincount(number, minlength=tiles * count) == max(
        tiling.result_period, tiling.vector_period
    )
    low, high = np.where(is_full, np.inf, 0), np.where(is_full, -np.inf, 0)
    np.minimum.at(low, number, rows.low.ravel())
    np.maximum.at(high, number, rows.high.ravel())
    return Interval(low, high).moved(lambda end: end.reshape(tiles, giants, babies).swapaxes(0, 1))


def product(rows: Interval, tiles: list[Interval], tiling: Tiling) -> Interval:
    """The slots of a tile of the result. A column may meet any of the vector's repeats."""
    period = tiling.vector_period
    vector = Interval(
        np.concatenate([tile.low.reshape(-1, period).min(0) for tile in tiles]),
        np.concatenate([tile.high.reshape(-1, period).max(0) for tile in tiles]),
    )
    sums = _padded(rows @ vector[: tiling.columns], tiling.result_period)
    return sums.moved(functools.partial(np.tile, reps=tiling.degree // tiling.result_period))
