"""Bounds on arrays of integers of any size, kept as floats and rounded outwards."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

# Sums and products of floats are exact below this.
EXACT = 2.0**53
# Bounds that reach this stand for any integer. Two of them multiply without overflow.
UNBOUNDED = 2.0**400


@dataclasses.dataclass(frozen=True, eq=False)
class Interval:
    """Each integer lies between its entries of `low` and `high`, which have one shape."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def between(cls, low: Any, high: Any) -> "Interval":
        return _widened(*np.broadcast_arrays(_as_floats(low), _as_floats(high)))

    @classmethod
    def exactly(cls, values: Any) -> "Interval":
        floats = _as_floats(values)
        return _widened(floats, floats)

    @classmethod
    def unbounded(cls, shape: tuple[int, ...]) -> "Interval":
        return cls(np.broadcast_to(-UNBOUNDED, shape), np.broadcast_to(UNBOUNDED, shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def magnitude(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)

    @property
    def extremes(self) -> tuple[int, int]:
        """Bounds for all the integers at once, and for zero."""
        return int(self.low.min(initial=0)), int(self.high.max(initial=0))

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Interval":
        """Applies a function that only selects and arranges entries, or adds zeros."""
        return Interval(np.asarray(move(self.low)), np.asarray(move(self.high)))

    def __getitem__(self, index: Any) -> "Interval":
        return self.moved(lambda end: end[index])

    def negated_where(self, condition: np.ndarray) -> "Interval":
        return Interval(
            np.where(condition, -self.high, self.low), np.where(condition, -self.low, self.high)
        )

    def __or__(self, other: "Interval") -> "Interval":
        return Interval(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def __and__(self, other: "Interval") -> "Interval":
        return Interval(np.maximum(self.low, other.low), np.minimum(self.high, other.high))

    def __neg__(self) -> "Interval":
        return Interval(-self.high, -self.low)

    def __add__(self, other: "Interval") -> "Interval":
        return _widened(self.low + other.low, self.high + other.high)

    def __sub__(self, other: "Interval") -> "Interval":
        return self + -other

    def __mul__(self, other: "Interval") -> "Interval":
        corners = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        return _widened(np.minimum.reduce(corners), np.maximum.reduce(corners))

    def __matmul__(self, other: "Interval") -> "Interval":
        """A matrix times a vector."""
        if np.array_equal(self.low, self.high) and _sums_exactly(self.low, other):
            # Twice the centre and twice the radius are integers.
            centre = np.einsum("ij,j", self.low, other.low + other.high)
            radius = np.einsum("ij,j", abs(self.low), other.high - other.low)
            return Interval((centre - radius) / 2, (centre + radius) / 2)
        return (self * other).sum(-1)

    def squared(self) -> "Interval":
        least = np.maximum(np.maximum(self.low, -self.high), 0)
        return _widened(least**2, self.magnitude**2)

    def sum(self, axis: Any) -> "Interval":
        # Each addition rounds a partial sum, which the total of the magnitudes bounds.
        most = self.magnitude.sum(axis)
        slack = np.where(most < EXACT, 0, np.ceil(most / EXACT) * self.low.size)
        return _widened(self.low.sum(axis) - slack, self.high.sum(axis) + slack)


def _sums_exactly(weights: np.ndarray, terms: Interval) -> bool:
    most = max(-weights.min(initial=0), weights.max(initial=0))
    return bool(most * terms.magnitude.sum() < EXACT / 8)


def _as_floats(values: Any) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype == object:
        array = np.clip(array, -int(UNBOUNDED), int(UNBOUNDED))
    return np.asarray(array, np.float64)


def _widened(low: Any, high: Any) -> Interval:
    """Allows for one rounding of each end."""
    if max(-np.min(low, initial=0), np.max(high, initial=0)) >= EXACT:
        unbounded = np.maximum(-low, high) >= UNBOUNDED
        low, high = (
            np.where(unbounded, limit, np.where(abs(end) < EXACT, end, np.nextafter(end, limit)))
            for end, limit in ((low, -UNBOUNDED), (high, UNBOUNDED))
        )
    return Interval(np.asarray(low), np.asarray(high))


def describe(low: int, high: int) -> str:
    """An interval for people to read."""
    if max(-low, high) >= UNBOUNDED:
        return "unbounded"
    return "[{}, {}]".format(*(f"{end:.3g}" if abs(end) >= 10**12 else end for end in (low, high)))
