"""Elementwise primitives: as one table where they depend on one small range, or else by arithmetic.

Signed integers of 32 and 64 bits never wrap, since JAX's x64 flag decides their width. The others
wrap as in JAX within a table, and are refused wherever else they might.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jax_he._compile.integers.affine import Affine, Builder, Shape, exact
from jax_he._compile.nodes import Node

# The most values of a lookup, which then takes a depth of 16.
MAX_DOMAIN = 1 << 16
MAX_BITS = 512
# Arithmetic on up to so many values is tabulated too, in case a lookup follows.
_SMALL_DOMAIN = 1 << 10

_RING: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "add_any": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "square": lambda x: x * x,
}
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
NAMES = {
    *_RING,
    *_COMPARISONS,
    *("integer_pow", "convert_element_type", "select_n", "max", "min", "clamp", "abs", "sign"),
    *("and", "or", "xor", "not", "div", "rem", "pow", "population_count", "clz", "shift_left"),
    *("shift_right_logical", "shift_right_arithmetic", "floor", "ceil", "round", "is_finite"),
    *("sqrt", "rsqrt", "cbrt", "exp", "exp2", "expm1", "log", "log1p", "logistic", "tanh", "erf"),
    *("sin", "cos", "tan", "atan"),
}


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """A function of each element of `base`, with an entry for each value from its least on."""

    base: Affine
    entries: np.ndarray  # Python integers, or floats
    shape: Shape


Item = Affine | Table | np.ndarray


def is_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu"


def never_wraps(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "i" and dtype.itemsize >= 4


def holds(dtype: np.dtype[Any], low: int, high: int) -> bool:
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return least <= low and high <= most


def _count(x: Affine) -> int:
    low, high = x.ends
    return high - low + 1


def _scalar(x: Item) -> np.ndarray | None:
    """The one number that a clear operand holds, if it does."""
    if isinstance(x, Table) or (isinstance(x, Affine) and x.terms):
        return None
    values = x.bias if isinstance(x, Affine) else x.ravel()
    if not len(values) or (values != values[0]).any():
        return None
    return exact(values[:1]) if is_integer(values.dtype) else values[:1]


class Elementwise(Builder):
    """`node` is the primitive that is being taken."""

    node: Node

    def __init__(self) -> None:
        super().__init__()
        self._lookups: dict[tuple[Affine, tuple[int, ...]], Affine] = {}
        self._affines: dict[Table, Affine] = {}

    def affine(self, x: Item) -> Affine:
        if isinstance(x, Affine):
            return x
        if (numbers := x if isinstance(x, np.ndarray) else x.entries).dtype.kind not in "biuO":
            raise self.node.refusal(
                "Keep to integers, or make an input or a result a float, to run on CKKS",
                f"{self.node.name} gets floats, but this program's inputs and results are integers",
            )
        if isinstance(x, np.ndarray):
            return Affine.constant(numbers, x.shape)
        if x not in self._affines:
            self._affines[x] = dataclasses.replace(self._looked_up(x.base, numbers), shape=x.shape)
        return self._affines[x]

    def _looked_up(self, x: Affine, entries: np.ndarray) -> Affine:
        """Tables that differ by a factor and a constant share a lookup, which takes 0 to 0."""
        first, start = entries[0], x.ends[0]
        if not x.terms:
            return Affine.constant(entries[(x.bias - start).astype(int)], x.shape)
        if not np.diff(entries, 2).any():
            slope = entries[min(1, len(entries) - 1)] - first
            return self.scaled(x, slope).shifted(first - slope * start)
        rises = entries - first
        factor = math.gcd(*rises) * (1 if rises[rises != 0][0] > 0 else -1)
        if (key := (x, table := tuple(rises // factor))) not in self._lookups:
            # The degree is how often the differences can be taken before they vanish.
            low_degrees = (d for d in range(2, 17) if not np.diff(rises, d + 1).any())
            depth = (next(low_degrees, len(table) - 1) - 1).bit_length()
            sources = [self.held(x.shifted(-start))]
            self._lookups[key] = self.computed(
                "lookup", x.shape, min(table), max(table), sources, table, depth
            )
        return self.scaled(self._lookups[key], factor).shifted(first)

    def _require_small(self, count: int) -> None:
        if count > MAX_DOMAIN:
            raise self.node.refusal(
                "Narrow the inputs' ranges, pass wide integers as several digits, or leave this "
                "step to the client",
                f"{self.node.name} needs a table of {count} values, but the limit is {MAX_DOMAIN}",
            )

    def domain(self, x: Affine) -> np.ndarray:
        self._require_small(count := _count(x))
        return exact(np.arange(count)) + x.ends[0]

    def function(self, x: Affine, function: Callable[[np.ndarray], Any]) -> Table:
        return Table(x, exact(function(self.domain(x))), x.shape)

    def _evaluated(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """The primitive on columns of entries."""
        node, dtype = self.node, self.node.results[0].dtype
        types = [x.dtype for x in node.operands]
        if never_wraps(dtype) and all(map(is_integer, types)):
            if node.name in _RING:
                return _RING[node.name](*columns)
            if node.name == "integer_pow":
                return columns[0] ** self._exponent(abs(columns[0]).max())
            if node.name == "convert_element_type" and np.can_cast(types[0], dtype):
                return columns[0]
        typed = []
        for column, kind in zip(np.broadcast_arrays(*columns), types, strict=True):
            if is_integer(kind):
                self.require_held(kind, column.min(), column.max())
            typed.append(column.astype(kind))
        (results,) = node.apply(*typed)
        return exact(results) if is_integer(dtype) else np.asarray(results)

    def require_held(self, dtype: np.dtype[Any], low: int, high: int) -> None:
        if not holds(dtype, low, high):
            raise self.node.refusal(
                "Convert to a wider signed type before this step, or narrow the inputs' ranges",
                f"Values at {self.node.name} may be in [{low}, {high}], where {dtype} would wrap",
            )

    def _exponent(self, magnitude: int) -> int:
        exponent = self.node.params["y"]
        if exponent < 0 or exponent * (magnitude.bit_length() - 1) > MAX_BITS:
            raise self.node.refusal(f"Use an exponent from 0 that keeps to {MAX_BITS} bits")
        return exponent

    def _tabulated(self, operands: Sequence[Item], shape: Shape, most: int) -> Table | None:
        """If the operands are scalars and functions of one base, of at most so many values."""
        scalars = list(map(_scalar, operands))
        others = [x for x, scalar in zip(operands, scalars, strict=True) if scalar is None]
        if any(isinstance(x, np.ndarray) or x.shape != shape for x in others):
            return None
        bases = {x.base if isinstance(x, Table) else x for x in others}
        if len(bases) != 1 or not isinstance(base := bases.pop(), Affine):
            return None
        if _count(base) > most and not any(isinstance(x, Table) for x in others):
            return None
        columns = [
            x.entries if isinstance(x, Table) else self.domain(base) if scalar is None else scalar
            for x, scalar in zip(operands, scalars, strict=True)
        ]
        return Table(base, self._evaluated(columns), shape)

    def _jointly(self, operands: Sequence[Affine]) -> Table:
        """A table of all the operands, which are the digits of its base."""
        self._require_small(math.prod(map(_count, operands)))
        base = self.scaled(operands[0], 0)
        for x in operands:
            base = self.add(self.scaled(base, _count(x)), x.shifted(-x.ends[0]))
        grids = np.meshgrid(*map(self.domain, operands), indexing="ij")
        low, high = base.ends
        return Table(base, self._evaluated([g.ravel()[low : high + 1] for g in grids]), base.shape)

    def maximum(self, x: Affine, y: Affine) -> Affine:
        excess = self.function(self.subtract(x, y), lambda d: np.maximum(d, 0))
        total = self.add(y, self.affine(excess))
        return total.within(np.maximum(x.low, y.low), np.maximum(x.high, y.high))

    def minimum(self, x: Affine, y: Affine) -> Affine:
        return self.scaled(self.maximum(self.scaled(x, -1), self.scaled(y, -1)), -1)

    def either(self, x: Affine, y: Affine) -> Affine:
        return self.subtract(self.add(x, y), self.multiply(x, y)).within(0, 1)

    def _selected(self, which: Affine, *cases: Affine) -> Affine:
        total = cases[0]
        for number, case in enumerate(cases[1:], 1):
            chosen = self.affine(self.function(which, functools.partial(operator.eq, number)))
            total = self.add(total, self.multiply(chosen, self.subtract(case, cases[0])))
        return total.within(np.min([x.low for x in cases], 0), np.max([x.high for x in cases], 0))

    def _arithmetic(self) -> Callable[..., Affine] | None:
        """The primitive with no table of its operands, if it can do without."""
        name, dtype = self.node.name, self.node.results[0].dtype
        if not all(is_integer(x.dtype) for x in (*self.node.operands, *self.node.results)):
            return None
        rules: dict[str, Callable[..., Affine]] = {"select_n": self._selected}
        if dtype.kind != "b":
            rules |= {"add": self.add, "add_any": self.add, "sub": self.subtract}
            rules |= {"mul": self.multiply, "neg": lambda x: self.scaled(x, -1)}
            rules["square"] = lambda x: self.multiply(x, x)
            rules["integer_pow"] = lambda x: self.power(x, self._exponent(max(map(abs, x.ends))))
            rules["convert_element_type"] = self._converted
        else:
            rules |= {"and": self.multiply, "or": self.either}
        return rules.get(name)

    def _converted(self, x: Affine) -> Affine:
        source, target = self.node.operands[0].dtype, self.node.results[0].dtype
        if not np.can_cast(source, target):
            self.require_held(target, *x.ends)
        return x

    def elementwise(self, operands: Sequence[Item]) -> Item:
        name, (result,) = self.node.name, self.node.results
        arithmetic = self._arithmetic()
        is_quick = arithmetic is not None and never_wraps(result.dtype)
        if table := self._tabulated(
            operands, result.shape, _SMALL_DOMAIN if is_quick else MAX_DOMAIN
        ):
            return table
        xs = [self.spread(self.affine(x), result.shape) for x in operands]
        if arithmetic:
            return arithmetic(*xs)
        if name in _COMPARISONS:
            return self.function(self.subtract(*xs), lambda d: _COMPARISONS[name](d, 0))
        if name in ("max", "min"):
            return (self.maximum if name == "max" else self.minimum)(*xs)
        return self._jointly(xs)

    def spread(self, x: Affine, shape: Shape) -> Affine:
        return self.taken(x, np.broadcast_to(np.arange(x.size).reshape(x.shape), shape))
