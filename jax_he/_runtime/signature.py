"""The shapes that an operation takes and gives.

An array's trailing axes, such as a polynomial's primes, coefficients and words, are its core. The
axes before them are its batch, and the batches of an operation's operands broadcast together.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jax_he._errors import MismatchError
from jax_he._runtime.words import Array

Shape = tuple[int, ...]
# An array and the number of its core axes, the word axis among them.
Operand = tuple[Array, int]
# Axes with one label may be split over devices together; an axis without one must stay whole.
Labels = list[int | None]


def broadcast_batches(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise MismatchError(
            f"The batch shapes {listed} do not broadcast together. Reshape or index one of them."
        ) from None


class Carried(NamedTuple):
    """A core axis that goes from an operand to the results untouched, so it may stay sharded."""

    operand: int
    axis: int  # both count from the end
    result_axis: int


class Signature(NamedTuple):
    """An operation's shapes, apart from the batch."""

    ranks: tuple[int, ...]  # of each operand's core
    results: tuple[Shape, ...]  # each result's core
    carried: tuple[Carried, ...]

    def batch(self, operands: Sequence[Any]) -> Shape:
        pairs = zip(operands, self.ranks, strict=True)
        return broadcast_batches(*(x.shape[: x.ndim - rank] for x, rank in pairs))

    def shapes(self, operands: Sequence[Any]) -> list[Shape]:
        """The results' shapes, for whole operands or for one device's parts of them."""
        shapes = [list(self.batch(operands) + core) for core in self.results]
        for shape in shapes:
            for operand, axis, result_axis in self.carried:
                shape[result_axis] = operands[operand].shape[axis]
        return list(map(tuple, shapes))

    def labels(self, operands: Sequence[Any]) -> list[Labels]:
        """For each operand and then each result, a number on each axis that may be split."""
        batch = self.batch(operands)
        labels: list[Labels] = [
            [i if i < len(batch) and size == batch[i] else None for i, size in enumerate(shape)]
            for shape in [*(x.shape for x in operands), *self.shapes(operands)]
        ]
        for label, (operand, axis, result_axis) in enumerate(self.carried, len(batch)):
            labels[operand][axis] = label
            for result in labels[len(operands) :]:
                result[result_axis] = label
        return labels
