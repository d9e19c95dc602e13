"""Runs of element-wise primitives on one private array, each of which is a function of one number.

A region is fitted whole, so GELU or softplus needs no name, and costs one polynomial.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_he._compile.nodes import Node, Value, evaluate
from jax_he._compile.reals import samples
from jax_he.ckks._sampling import GRID, Interval

ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil
    clamp convert_element_type cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt
    igamma igammac integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg not or
    polygamma pow rem round rsqrt select_n sign sin sinh sqrt square sub tan tanh xor
    zeta""".split()  # noqa: SIM905
)

_RESHAPES = {"reshape", "broadcast_in_dim"}

_ARITHMETIC: dict[str, Any] = {
    "add": np.add,
    "add_any": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "copy": np.positive,
    "square": np.square,
    "integer_pow": np.power,
}

# An interval reaches this share of the samples' width past each end: with few samples, further.
_MARGIN, _WIDE_MARGIN, _FEW_SAMPLES = 0.25, 0.5, 256
# It stops short of where the function grows to this many times its size or slope on the samples.
_GROWTH = 32
# A slope is taken across so many points of the grid.
_SPAN = 64
# An interval that is proved, or that saves products, is taken if it is at most this much wider.
_SLACK = 1.25
_NOISE_ROOM = 2.0**-10


class Region(NamedTuple):
    root: Value
    nodes: tuple[Node, ...]  # the last gives its value
    degree: float  # as a polynomial, or infinity


def is_uniform(x: np.ndarray) -> bool:
    return bool(x.size and (x == x.flat[0]).all())


def _degree(node: Node, degrees: list[float]) -> float:
    match node.name:
        case "add" | "add_any" | "sub" | "neg" | "copy":
            return max(degrees)
        case "convert_element_type" if node.results[0].dtype != bool:
            return degrees[0]
        case "is_finite":
            return 0
        case "select_n" if not degrees[0]:
            return max(degrees)
        case "max" if any(isinstance(x, np.ndarray) and x == -math.inf for x in node.operands):
            return max(degrees)
        case "mul":
            return sum(degrees)
        case "square":
            return 2 * degrees[0]
        case "div" if not degrees[1]:
            return degrees[0]
        case "integer_pow" | "pow" if not any(degrees[1:]):
            exponent: Any = node.params["y"] if len(degrees) == 1 else node.operands[1]
            power = np.ravel(exponent)[0]
            if power >= 0 and float(power).is_integer():
                return float(power) * degrees[0] if power else 0
    return math.inf


def extended(node: Node, known: dict[Value, Region]) -> Region | None:
    """The region that ends in this node, unless it has two roots or an array of constants."""
    if node.name not in ELEMENTWISE:
        keeps_order = node.name in _RESHAPES and node.params.get("dimensions") is None
        if not (keeps_order or node.name == "squeeze") or node.operands[0] not in known:
            return None
        node = node._replace(primitive=jax.lax.copy_p, params={})
    parts = [
        known.get(x, Region(x, (), 1)) if isinstance(x, Value) else None for x in node.operands
    ]
    roots = {part.root for part in parts if part}
    constants = [x for x in node.operands if not isinstance(x, Value)]
    if len(roots) > 1 or not all(map(is_uniform, constants)):
        return None
    if (root := roots.pop()).size != node.results[0].size:
        return None
    earlier = {x.results: x for part in parts if part for x in part.nodes}
    scalars = (x if isinstance(x, Value) else np.asarray(x.flat[0], x.dtype) for x in node.operands)
    nodes = (*earlier.values(), node._replace(operands=tuple(scalars)))
    return Region(root, nodes, _degree(nodes[-1], [part.degree if part else 0 for part in parts]))


def _widened(node: Node) -> Node:
    """Integers become floats too, since a function is sampled between them."""
    operands = [
        x.astype(float) if isinstance(x, np.ndarray) and x.dtype.kind in "iu" else x
        for x in node.operands
    ]
    is_cast = node.name == "convert_element_type" and node.results[0].dtype != bool
    params = node.params | {"new_dtype": np.dtype(float)} if is_cast else node.params
    return node._replace(operands=tuple(operands), params=params)


@dataclasses.dataclass(frozen=True, eq=False)
class Function:
    """A region on NumPy's float64, of any shape."""

    region: Region

    @functools.cached_property
    def _compiled(self) -> Callable[[Any], Any]:
        root, nodes = self.region.root, list(map(_widened, self.region.nodes))

        def at(x: jax.Array) -> jax.Array:
            given = {root: x > 0.5 if root.dtype == bool else x}
            return evaluate(nodes, given, samples.apply_widely)[nodes[-1].results[0]].astype(float)

        return jax.jit(jax.vmap(at))

    def _in_numpy(self, x: np.ndarray) -> np.ndarray:
        """Most regions only scale and shift, and are not worth compiling."""
        values = {self.region.root: x}
        with np.errstate(all="ignore"):
            for node in self.region.nodes:
                given = (values[y] if isinstance(y, Value) else float(y) for y in node.operands)
                exponent = [float(node.params["y"])] if node.name == "integer_pow" else []
                result = values[node.results[0]] = _ARITHMETIC[node.name](*given, *exponent)
        return result

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if all(node.name in _ARITHMETIC for node in self.region.nodes):
            return self._in_numpy(x)
        # One length for all calls, so that XLA compiles it once.
        rows = np.resize(np.asarray(x, float), (-(-x.size // len(GRID)), len(GRID)))
        with samples.in_float64():
            values = np.concatenate([np.asarray(self._compiled(row)) for row in rows])
        return values[: x.size].reshape(x.shape)


Scalar = Callable[[np.ndarray], np.ndarray]


def on_grid(function: Scalar, interval: Interval) -> np.ndarray:
    low, high = interval
    with np.errstate(all="ignore"):
        return function(np.clip((high + low) / 2 + (high - low) / 2 * GRID, low, high))


def slope_beside_even(values: np.ndarray) -> float | None:
    """From values on the grid. GELU, SiLU, ReLU and softplus are each a line plus an even function,
    and an even polynomial takes a third fewer products."""
    odd = (values - values[::-1]) / 2
    return float(odd[0]) if abs(odd - odd[0] * GRID).max() <= 1e-13 * abs(values).max() else None


def line_through(function: Scalar, other: Scalar, interval: Interval) -> tuple[float, float] | None:
    """The a and b for which a function is `a * other + b` on an interval."""
    values, own = on_grid(function, interval), on_grid(other, interval)
    least, most = own.argmin(), own.argmax()
    with np.errstate(all="ignore"):
        slope = (values[most] - values[least]) / (own[most] - own[least])
        constant = values[least] - slope * own[least]
        is_line = abs(slope * own + constant - values).max() <= 1e-13 * abs(values).max() < math.inf
    return (float(slope), float(constant)) if is_line else None


def around_kink(function: Scalar, seen: Interval, interval: Interval) -> Interval | None:
    """If a function is two lines that meet among the samples: a wider interval around that kink."""
    low, high = interval
    points = np.array([low, low + (high - low) / 64, high - (high - low) / 64, high])
    values = function(points)
    left, _, right = np.diff(values) / np.diff(points)
    if abs(right - left) <= 1e-6 * abs(left):
        return None
    place = (values[0] - values[3] + right * high - left * low) / (right - left)
    place *= abs(place) > 1e-13 * (high - low)
    half = max(high - place, place - low)
    own = on_grid(function, around := (float(place - half), float(place + half)))
    lines = np.interp(GRID, [-1, 0, 1], own[[-1, len(own) // 2, 0]])
    return (
        around
        if seen[0] <= place <= seen[1] and abs(own - lines).max() <= 1e-12 * np.ptp(own)
        else None
    )


def with_room_for_noise(function: Scalar, proved: Interval) -> Interval:
    """A bootstrap's noise could carry an operand past an end, where a long series explodes."""
    room = _NOISE_ROOM * (proved[1] - proved[0])
    wider = proved[0] - room, proved[1] + room
    sizes = [abs(on_grid(function, interval)).max() for interval in (wider, proved)]
    return wider if sizes[0] <= _SLACK * sizes[1] else proved


def interval_for(
    function: Scalar, seen: Interval, proved: Interval, count: int
) -> tuple[Interval, bool]:
    """Where to fit a function, from its operand's extremes in so many samples and in any input.

    Also returns whether that interval is the proved one.
    """
    share = _MARGIN if count >= _FEW_SAMPLES else _WIDE_MARGIN
    width = seen[1] - seen[0] or abs(seen[0]) or 1

    def size_and_slope(low: float, high: float) -> np.ndarray:
        values, spacing = on_grid(function, (low, high)), (high - low) / 2 * -np.diff(GRID[::_SPAN])
        with np.errstate(all="ignore"):
            return np.array([abs(values).max(), (abs(np.diff(values[::_SPAN])) / spacing).max()])

    size, slope = size_and_slope(*seen)
    limits = _GROWTH * np.array([size, np.fmax(slope, size / width)]) if size else np.inf

    def is_tame(*ends: float) -> bool:
        own = size_and_slope(min(ends), max(ends))
        return bool(np.isfinite(own).all() and (own <= limits).all())

    def moved(end: float, margin: float) -> float:
        """Near a pole, only about half as far as it could go."""
        if is_tame(end, end + margin):
            return end + margin
        nearer = (margin / 2**k for k in range(1, 16) if is_tame(end, end + margin / 2**k))
        return end + next(nearer, 0) / 2

    low, high = moved(seen[0], -share * width), moved(seen[1], share * width)
    has_no_margin = low == seen[0] or high == seen[1]
    is_near = proved[1] - proved[0] <= _SLACK * (high - low)
    is_proved = (is_near or has_no_margin) and proved[0] < proved[1] and is_tame(*proved)
    low, high = proved if is_proved else (low, high)
    end = max(-low, high)
    if 2 * end <= _SLACK * (high - low) and is_tame(-end, end):
        values = on_grid(function, (-end, end))
        if slope_beside_even(values) is not None or np.allclose(
            values + values[::-1], 2 * values[len(values) // 2]
        ):
            return (-end, end), is_proved
    return (low, high), is_proved
