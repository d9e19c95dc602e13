"""Turns each primitive of a graph into steps, or into part of a later one."""

import functools

import numpy as np

from jax_he._compile.graph import Graph
from jax_he._compile.nodes import Loop, Node, Operand, Value, refusal
from jax_he._compile.reals import indexing, regions, shifts
from jax_he._compile.reals.affine import Affine
from jax_he._compile.reals.loops import Loops
from jax_he._compile.reals.regions import Region
from jax_he._compile.reals.samples import is_float
from jax_he._compile.seam import Progress

_ON_CLIENT = "Return its operand, and let the client finish after decrypting"
_SMOOTH = "Use jnp.maximum or a smooth function such as a sigmoid, or compile integers alone"
_REMEDIES = {
    **dict.fromkeys(["argmax", "argmin", "sort", "top_k"], _ON_CLIENT),
    **dict.fromkeys(["eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor"], _SMOOTH),
}
_EXTREMES = {"reduce_max": 1, "reduce_window_max": 1, "reduce_min": -1, "reduce_window_min": -1}
_OTHERWISE = (
    "Write it with arithmetic, matrix products, sums and smooth functions of one array, or leave "
    "it to the client"
)
# A result that is so much smaller than another is taken for a zero that float64 did not quite give.
_ROUNDING_ERROR = 2.0**-44


def _reciprocal(x: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return 1 / x


def _check_types(node: Node) -> None:
    result = node.results[0].dtype
    if result.kind == "c":
        raise node.refusal("Keep real and imaginary parts apart", "A private value is complex")
    if result.kind in "iu" and node.name in ("div", "rem", "and", "or", "xor", "not"):
        problem = f"The integer {node.name} cannot run in a program that has floats"
        raise node.refusal("Convert to floats first, or compile integers alone", problem)
    is_cast = node.name == "convert_element_type"
    if is_cast and result.kind in "iu" and is_float(node.operands[0].dtype):
        raise node.refusal(_ON_CLIENT, "A private float is cast to an integer")
    for x in node.operands:
        in_region = node.name in ("max", "min", "clamp", "select_n", "eq", "ne", "lt", "gt")
        if isinstance(x, Value) or in_region:
            continue
        is_mask = node.name == "add" and x.size > 1  # as before a softmax
        if not (np.isfinite(x) | (is_mask & (x == -np.inf))).all():
            raise node.refusal("Replace it", "A clear operand holds NaN or an infinity")


class Lowering(Loops):
    """A value is held as an `Affine`, or until one is needed as a `Region`."""

    result_units: np.ndarray  # after `run`: an array of the result is its registers times this

    def __init__(self, graph: Graph, examples: list[np.ndarray], progress: Progress) -> None:
        super().__init__()
        self.graph, self._progress = graph, progress
        self._regions: dict[Value, Region] = {}
        self._shifts: set[Value] = set()  # maxima that cancel
        # A polynomial needs its operand centred, and a product is cheapest if zero stays zero.
        elementwise = (node for node in graph.nodes if node.name in regions.ELEMENTWISE)
        centred = {x for node in elementwise for x in node.operands if isinstance(x, Value)}
        inputs = zip(graph.inputs, graph.privates, examples, strict=True)
        self._affines = {x: self.input(private, own, x in centred) for x, private, own in inputs}

    def _all(self, nodes: list[Node], outputs: list[Operand]) -> list[Affine]:
        last_uses = {
            x: i for i, node in enumerate(nodes) for x in node.operands if isinstance(x, Value)
        }
        kept = {x for x in outputs if isinstance(x, Value)}
        for i, node in enumerate(nodes):
            self._progress(f"lowering {node.site}")
            _check_types(node)
            if node.name == "reduce_max" and shifts.cancels(node, nodes[i + 1 :], outputs):
                self._shifts.update(node.results)
            if found := regions.extended(node, self._regions):
                self._regions[node.results[0]] = found
                kept.add(found.root)
            else:
                self._affines.update(zip(node.results, self._lowered(node), strict=True))
            # Each value of a convolution holds its whole matrix.
            for x in node.operands:
                if isinstance(x, Value) and last_uses[x] == i and x not in kept:
                    self._affines.pop(x, None)
        return list(map(self._affine, outputs))

    def run(self) -> None:
        graph = self.graph
        results = self._all(graph.nodes, graph.outputs)
        site = graph.nodes[-1].site if graph.nodes else self.hints[0].site
        if any(isinstance(x, Value) and not is_float(x.dtype) for x in graph.outputs):
            problem = "A program that has floats cannot return exact integers or booleans"
            raise refusal(site, problem, f"{_ON_CLIENT}, or compile integers alone")
        # Each array has its own unit, so that a large one leaves a small one its precision.
        magnitudes = np.array([self.magnitude(x) if x.size else 0 for x in results])
        largest = magnitudes.max() or 1
        magnitudes[magnitudes < _ROUNDING_ERROR * largest] = largest
        # The spec holds the units, so they are rounded.
        self.result_units = np.exp2(np.ceil(np.log2(magnitudes)))
        unit = float(self.result_units.max())
        alike = [x.scaled(unit / own) for x, own in zip(results, self.result_units, strict=True)]
        self.linear(Affine.joined(alike), site, (unit, 0))

    def _affine(self, x: Operand) -> Affine:
        if not isinstance(x, Value):
            return Affine.constant(x)
        if x not in self._affines:
            region = self._regions[x]
            root, site = self._affine(region.root), region.nodes[-1].site
            # A function of a boolean is a line through its two values.
            function, degree = regions.Function(region), region.degree
            if region.root.dtype == bool:
                false, true = function(np.array([0.0, 1.0]))
                self._affines[x] = root.scaled(true - false, false)
            else:
                self._affines[x] = self.function(function, root, site, degree) if x.size else root
        return self._affines[x]

    def _spread(self, node: Node, place: int, x: Affine | None = None) -> Affine:
        """An operand, or a function of it, broadcast to the shape of the result."""
        operand = node.operands[place]
        indices = np.broadcast_to(indexing.numbered(operand.shape), node.results[0].shape)
        return (x or self._affine(operand)).taken(indices.ravel())

    def _lowered(self, node: Node) -> list[Affine]:
        name = node.name
        if not any(x.size for x in node.results):
            return [Affine.constant([])] * len(node.results)
        if loop := node.params.get("loop"):
            operands = list(map(self._affine, node.operands))
            return self.loop(loop, operands, node.site, functools.partial(self._body, loop))
        if sign := _EXTREMES.get(name):
            x, under = self._affine(node.operands[0]).scaled(sign), indexing.windows(node)
            extremes = self.shifts if node.results[0] in self._shifts else self.maxima
            return [extremes(x, under, node.site).scaled(sign)]
        if name in regions.ELEMENTWISE and (name != "select_n" or _has_private_choice(node)):
            return [self._elementwise(node)]
        if name in indexing.MOVES or name in indexing.PROBED:
            data = [self._affine(node.operands[i]) for i in indexing.data_places(node)]
            is_move = name in indexing.MOVES
            return indexing.moved(node, data) if is_move else [indexing.probed(node, data)]
        if name not in indexing.CONTRACTIONS:
            raise node.refusal(_REMEDIES.get(name, _OTHERWISE))
        terms, size = indexing.CONTRACTIONS[name](node), node.results[0].size
        x, *others = map(self._affine, node.operands)
        if not others:
            return [x.mapped(size, terms.result, terms.left, 1, node.site)]
        (y,), (_, left, right) = others, terms
        if not x.terms:
            x, y, left, right = y, x, right, left
        if not y.terms:
            return [x.mapped(size, terms.result, left, y.bias[right], node.site)]
        products = self.product(x.taken(left), y.taken(right), node.site)
        return [products.mapped(size, terms.result, np.arange(len(left)), 1, node.site)]

    def _extreme(self, x: Affine, y: Affine, node: Node, sign: int) -> Affine:
        """The maximum, or with a sign of -1 the minimum."""
        return self.maximum(x.scaled(sign), y.scaled(sign), node.site).scaled(sign)

    def _body(self, loop: Loop, inputs: list[Affine]) -> list[Affine]:
        self._affines.update(zip(loop.inputs, inputs, strict=True))
        return self._all(loop.nodes, loop.outputs)

    def _elementwise(self, node: Node) -> Affine:
        """Of two private arrays, or with an array of constants."""
        site = node.site
        if node.name == "div":
            divisor = self._affine(node.operands[1])
            if divisor.terms:
                inverse = self.function(_reciprocal, divisor, site)
            else:
                inverse = Affine.constant(_reciprocal(divisor.bias))
            return self.product(self._spread(node, 0), self._spread(node, 1, inverse), site)
        arithmetic = ("add", "add_any", "sub", "mul", "max", "min", "clamp", "select_n")
        is_switch = node.name == "select_n" and node.operands[0].dtype != bool
        if node.name not in arithmetic or is_switch:
            raise node.refusal(_REMEDIES.get(node.name, _OTHERWISE))
        x, y, *rest = (self._spread(node, place) for place in range(len(node.operands)))
        match node.name:
            case "sub":
                return x - y
            case "mul":
                return self.product(x, y, site)
            case "max" | "min":
                return self._extreme(x, y, node, 1 if node.name == "max" else -1)
            case "clamp":
                return self._extreme(self._extreme(y, x, node, 1), rest[0], node, -1)
            case "select_n":
                return y + self.product(x, rest[0] - y, site)
        return x + y


def _has_private_choice(node: Node) -> bool:
    return isinstance(node.operands[0], Value)
