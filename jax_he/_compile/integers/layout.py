"""Which slot of which ciphertext holds each element of each example.

An array is a batch of ciphertexts [tiles, groups], in one of two layouts.

- Examples in slots: each element has a tile, and a group holds up to N examples. Linear maps then
  need no rotations.
- Packed: each example has a group, and a tile holds up to N / 2 elements, in the first row of
  slots. They are in order, but an axis that is far longer than the rest has the slots to itself, as
  the rows of a table do. A column then is a tile.
"""

import math
from typing import NamedTuple

import numpy as np

from jax_he._compile.integers.affine import Shape

# An axis gets the slots if it is this many times as long as all the others, which are this few.
_LONGER, _MAX_COLUMNS = 4, 64


class Places(NamedTuple):
    """The used slots of a tile are its first."""

    tile: np.ndarray  # of each element
    slot: np.ndarray
    used: np.ndarray  # how many slots, of each tile


class Layout(NamedTuple):
    degree: int
    batch: int
    is_packed: bool

    @property
    def width(self) -> int:
        """The most elements in a tile."""
        return self.degree // 2 if self.is_packed else 1

    @property
    def lanes(self) -> int:
        """The examples in a group."""
        return 1 if self.is_packed else min(self.batch, self.degree)

    @property
    def groups(self) -> int:
        return -(-self.batch // self.lanes)

    def _columns(self, shape: Shape) -> int:
        """How many runs of elements start a tile of their own."""
        longest = max(shape, default=1)
        others = math.prod(shape) // max(longest, 1)
        return others if 1 <= others <= min(_MAX_COLUMNS, longest // _LONGER) else 1

    def tiles(self, shape: Shape) -> int:
        columns = self._columns(shape)
        return max(columns * -(-(math.prod(shape) // columns) // self.width), 1)

    def places(self, shape: Shape) -> Places:
        numbers, tiles = np.arange(math.prod(shape)), self.tiles(shape)
        if self.is_packed and (columns := self._columns(shape)) > 1:
            length = max(shape)
            stride = math.prod(shape[shape.index(length) + 1 :])
            column = numbers // (stride * length) * stride + numbers % stride
            numbers = column * (tiles // columns * self.width) + numbers // stride % length
        tile, slot = np.divmod(numbers, self.width)
        return Places(tile, slot, np.bincount(tile, minlength=tiles))

    def pack(self, examples: np.ndarray, shape: Shape) -> np.ndarray:
        """The slots [tiles, groups, used] of examples [count, size].

        Missing examples are copies of the given ones, so that their results tell nothing new.
        """
        places = self.places(shape)
        filled = examples[np.arange(self.groups * self.lanes) % len(examples)]
        slots = np.zeros((len(places.used), self.width, self.groups, self.lanes), examples.dtype)
        slots[places.tile, places.slot] = filled.T.reshape(-1, self.groups, self.lanes)
        return slots.transpose(0, 2, 1, 3).reshape(len(slots), self.groups, -1)

    def unpack(self, slots: np.ndarray, shape: Shape, count: int) -> np.ndarray:
        places = self.places(shape)
        group, lane = np.divmod(np.arange(count)[:, None], self.lanes)
        return slots[places.tile, group, places.slot + lane]
