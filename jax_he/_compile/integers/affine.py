"""Arrays of integers as sparse linear maps of registers, with proved bounds.

All arrays here are flat. Biases and bounds are Python integers, and weights are int64.
"""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, Literal, Self

import numpy as np
import scipy

from jax_he._compile.sites import UNKNOWN, Site

Shape = tuple[int, ...]
Operation = Literal["input", "linear", "product", "lookup"]

# Fused weights stay below this, which leaves room for the rounding of the floats that check it.
MAX_WEIGHT = 1 << 62
# A longer sum is computed, so that each further term costs the compiler no more.
_MAX_TERMS = 32


def exact(values: Any) -> np.ndarray:
    """Integers or booleans, as Python integers."""
    array = np.asarray(values).ravel()
    return (array.astype(np.int64) if array.dtype == bool else array).astype(object)


@dataclasses.dataclass(frozen=True, eq=False)
class Register:
    """An array that the server holds in ciphertexts."""

    operation: Operation
    shape: Shape
    sources: tuple["Register", ...]
    data: Any  # the `Affine` of a linear map, or the entries of a lookup, from 0 on
    ends: tuple[int, int]
    depth: int  # in products of ciphertexts
    site: Site


@dataclasses.dataclass(frozen=True, eq=False)
class Affine:
    """The sum of a matrix times each register, and a bias."""

    shape: Shape
    terms: dict[Register, Any]  # CSR arrays
    bias: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def constant(cls, values: Any, shape: Shape) -> Self:
        numbers = exact(values)
        return cls(shape, {}, numbers, numbers, numbers)

    @classmethod
    def of(cls, register: Register, low: Any, high: Any) -> Self:
        size = math.prod(register.shape)
        flat = (np.broadcast_to(np.asarray(x, object), size) for x in (0, low, high))
        return cls(register.shape, {register: diagonal(1, size)}, *flat)

    @property
    def size(self) -> int:
        return len(self.bias)

    @property
    def ends(self) -> tuple[int, int]:
        return (self.low.min(), self.high.max()) if self.size else (0, 0)

    def within(self, low: Any, high: Any) -> "Affine":
        """With further bounds that are known to hold."""
        low, high = np.maximum(self.low, low), np.minimum(self.high, high)
        if np.array_equal(low, high):
            return Affine.constant(low, self.shape)
        return dataclasses.replace(self, low=low, high=high)

    def shifted(self, numbers: Any) -> "Affine":
        ends = (x + np.asarray(numbers, object) for x in (self.bias, self.low, self.high))
        return Affine(self.shape, self.terms, *ends)


def diagonal(weights: Any, size: int) -> Any:
    return weighing(np.arange(size)[:, None], np.reshape(weights, (-1, 1)), size)


def weighing(picks: np.ndarray, weights: Any, size: int) -> Any:
    """The matrix whose rows weigh the elements that they pick. Picks below 0 are left out."""
    weights = np.broadcast_to(np.asarray(weights, np.int64), picks.shape)
    used = (picks >= 0) & (weights != 0)
    starts = np.concatenate([[0], used.sum(1).cumsum()])
    return scipy.sparse.csr_array((weights[used], picks[used], starts), shape=(len(picks), size))


def _gain(matrix: Any) -> int:
    """About the most that it multiplies a magnitude by."""
    return int(abs(matrix.astype(float)).sum(1).max(initial=0))


def _largest(x: Affine) -> int:
    return max((int(abs(m.data.astype(float)).max()) for m in x.terms.values()), default=0)


def _times(matrix: Any, numbers: np.ndarray) -> np.ndarray:
    if max(_gain(matrix), 1) * abs(numbers).max(initial=0) < MAX_WEIGHT:
        return exact(matrix @ numbers.astype(np.int64))
    entries, sums = matrix.tocoo(), np.zeros(matrix.shape[0], object)
    np.add.at(sums, entries.row, exact(entries.data) * numbers[entries.col])
    return sums


class Builder:
    """Arithmetic on `Affine`s, which makes registers where it must."""

    def __init__(self) -> None:
        self.registers: list[Register] = []
        self.site = UNKNOWN
        self._held: dict[Affine, Register] = {}

    def computed(
        self,
        operation: Operation,
        shape: Shape,
        low: Any,
        high: Any,
        sources: Iterable[Register] = (),
        data: Any = None,
        depth: int = 0,
    ) -> Affine:
        """A new register, with its bounds and the depth that it adds."""
        sources, (low, high) = tuple(sources), (exact(np.asarray(x, object)) for x in (low, high))
        depth += max((source.depth for source in sources), default=0)
        ends = min(low, default=0), max(high, default=0)
        self.registers.append(Register(operation, shape, sources, data, ends, depth, self.site))
        return Affine.of(self.registers[-1], low, high)

    def held(self, x: Affine) -> Register:
        if x not in self._held:
            same = [
                register
                for register, matrix in x.terms.items()
                if register.shape == x.shape and not (matrix != diagonal(1, x.size)).nnz
            ]
            if len(same) != 1 or len(x.terms) > 1 or x.bias.any():
                same = list(self.computed("linear", x.shape, x.low, x.high, x.terms, x).terms)
            self._held[x] = same[0]
        return self._held[x]

    def _settled(self, x: Affine) -> Affine:
        return Affine.of(self.held(x), x.low, x.high) if x.terms else x

    def linear(self, matrix: Any, x: Affine, shape: Shape) -> Affine:
        """The maps fuse, unless that would take far more weights than both have, or wider ones."""
        fused = sum(np.diff(inner.indptr)[matrix.indices].sum() for inner in x.terms.values())
        apart = matrix.nnz + sum(inner.nnz for inner in x.terms.values())
        if fused > 2 * apart or _gain(matrix) * _largest(x) >= MAX_WEIGHT:
            x = self._settled(x)
        terms = {key: m for key, inner in x.terms.items() if (m := matrix @ inner).nnz}
        up, down = matrix.maximum(0), matrix.minimum(0)
        low = _times(up, x.low) + _times(down, x.high)
        high = _times(up, x.high) + _times(down, x.low)
        return Affine(shape, terms, _times(matrix, x.bias), low, high)

    def taken(self, x: Affine, picks: np.ndarray) -> Affine:
        """The elements with these numbers, and zeros for numbers below 0."""
        if np.array_equal(picks.ravel(), np.arange(x.size)):
            return x if picks.shape == x.shape else dataclasses.replace(x, shape=picks.shape)
        return self.linear(weighing(picks.reshape(-1, 1), 1, x.size), x, picks.shape)

    def scaled(self, x: Affine, factors: Any) -> Affine:
        """Factors beyond int64 go in as several digits."""
        factors = exact(np.asarray(factors, object))
        if abs(factors).max(initial=0) < MAX_WEIGHT:
            return self.linear(diagonal(factors, x.size), x, x.shape)
        upper = self.scaled(self.scaled(x, factors >> 60), 1 << 60)
        ends = x.low * factors, x.high * factors
        total = self.add(upper, self.scaled(x, factors % (1 << 60)))
        return total.within(np.minimum(*ends), np.maximum(*ends))

    def add(self, x: Affine, y: Affine) -> Affine:
        is_long = len(x.terms | y.terms) > _MAX_TERMS
        if is_long or _largest(x) + _largest(y) >= MAX_WEIGHT:
            x, y = self._settled(x), self._settled(y)
        sums = {key: x.terms[key] + y.terms[key] for key in x.terms if key in y.terms}
        terms = {key: m for key, m in (x.terms | y.terms | sums).items() if m.nnz}
        if not terms:
            return Affine.constant(x.bias + y.bias, x.shape)
        return Affine(x.shape, terms, x.bias + y.bias, x.low + y.low, x.high + y.high)

    def subtract(self, x: Affine, y: Affine) -> Affine:
        return self.add(x, self.scaled(y, -1))

    def multiply(self, x: Affine, y: Affine) -> Affine:
        if not x.terms or not y.terms:
            return self.scaled(x, y.bias) if x.terms else self.scaled(y, x.bias)
        corners = np.array([a * b for a in (x.low, x.high) for b in (y.low, y.high)])
        sources, low = (self.held(x), self.held(y)), corners.min(0)
        low = np.maximum(low, 0) if sources[0] is sources[1] else low
        return self.computed("product", x.shape, low, corners.max(0), sources=sources, depth=1)

    def power(self, x: Affine, exponent: int) -> Affine:
        """From the low bits up, which takes the least depth."""
        result = Affine.constant(np.ones(x.size, int), x.shape)
        for bit in range(exponent.bit_length()):
            x = self.multiply(x, x) if bit else x
            result = self.multiply(result, x) if exponent >> bit & 1 else result
        return result
