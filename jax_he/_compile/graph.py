"""A function as a flat list of the primitives that depend on its private arguments."""

import contextlib
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_he._compile import loops, sites
from jax_he._compile.nodes import CompileError, Loop, Node, Operand, Value, live, refusal
from jax_he._compile.private import Private
from jax_he._compile.sites import Site
from jax_he._runtime.tracing import Literal

MAX_NODES = 200_000

_CALLS = {"jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call"}
_CALLS |= {"remat", "remat2", "checkpoint", "custom_vmap_call"}
_IDENTITIES = {"copy", "copy_p", "stop_gradient", "optimization_barrier", "name", "device_put"}
_IDENTITIES |= {"sharding_constraint"}
_BRANCHING = "Compute both sides and blend them, and give each loop a clear length"


class Graph(NamedTuple):
    """Its nodes are in order, and none is dead or repeated. All shapes are of one example."""

    privates: list[Private]  # the shape, range and any samples of each input
    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Operand]
    structure: Any  # the result's pytree, with the places of `outputs` as its leaves

    @property
    def is_integer(self) -> bool:
        return all(x.dtype.kind in "biu" for x in (*self.inputs, *self.outputs))


def _known(operands: Sequence[Any]) -> list[Operand]:
    return [x if isinstance(x, Value) else np.asarray(x) for x in operands]


class _Flattening:
    def __init__(self, keeps_loops: bool = False) -> None:
        self._keeps_loops = keeps_loops
        self.nodes: list[Node] = []
        self._known: dict[Any, tuple[Value, ...]] = {}
        self._steps = 0

    def call(self, function: Any, arguments: Sequence[Any], site: Site, fixed: bool) -> list[Any]:
        """With `fixed`, every equation gets this site."""
        jaxpr = getattr(function, "jaxpr", function)
        values = dict(zip(jaxpr.constvars, getattr(function, "consts", ()), strict=True))
        values.update(zip(jaxpr.invars, arguments, strict=True))

        def read(var: Any) -> Any:
            aval = var.aval
            return np.asarray(var.val, aval.dtype) if isinstance(var, Literal) else values[var]

        for equation in jaxpr.eqns:
            own = site if fixed else sites.of_equation(equation, site)
            results = self._equation(equation, list(map(read, equation.invars)), own, fixed)
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _equation(self, equation: Any, operands: list[Any], site: Site, fixed: bool) -> Any:
        primitive, params = equation.primitive, equation.params
        name, is_clear = primitive.name, not any(isinstance(x, Value) for x in operands)
        if name in _CALLS:
            inner = next(params[key] for key in ("jaxpr", "call_jaxpr", "call") if key in params)
            fixed |= sites.is_library_function(getattr(inner, "jaxpr", inner))
            return self.call(inner, operands, site, fixed)
        if name in _IDENTITIES:
            return operands
        if is_clear:
            results = primitive.bind(*operands, **params)
            return results if primitive.multiple_results else [results]
        self._steps += 1
        if self._steps > MAX_NODES:
            problem = f"The function has over {MAX_NODES} steps, with its loops unrolled"
            raise refusal(site, problem, "Use array operations in place of long loops")
        if name == "scan":
            return self._scan(equation, operands, site, fixed)
        if name == "while":
            return self._while(params, operands, site, fixed)
        if name == "cond":
            if isinstance(operands[0], Value):
                raise refusal(site, "A branch depends on a private value", _BRANCHING)
            return self.call(params["branches"][int(operands[0])], operands[1:], site, fixed)
        if not equation.outvars:  # such as jax.debug.print
            return []
        results = tuple(Value(x.aval.shape, x.aval.dtype) for x in equation.outvars)
        return self._recorded(Node(primitive, params, tuple(_known(operands)), results, site))

    def _recorded(self, node: Node) -> tuple[Value, ...]:
        """A large clear operand is not compared, so its node counts as new."""
        if any(isinstance(x, np.ndarray) and x.size > 4096 for x in node.operands):
            self.nodes.append(node)
            return node.results
        operands = (
            x if isinstance(x, Value) else (x.shape, x.dtype, x.tobytes()) for x in node.operands
        )
        key = node.primitive, tuple(node.params.items()), tuple(operands)
        if key not in self._known:
            self.nodes.append(node)
            self._known[key] = node.results
        return self._known[key]

    def _inlined(self, function: Callable[..., Any], operands: Sequence[Any], site: Site) -> Any:
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands]
        return self.call(jax.make_jaxpr(function)(*types), operands, site, True)[0]

    def _loop(
        self, equation: Any, operands: list[Any], start: int, carried: int, site: Site, fixed: bool
    ) -> list[Any] | None:
        """The results of a scan as one node, if it can be one and should."""
        body, length = equation.params["jaxpr"], equation.params["length"]
        inputs = [Value(x.shape, x.dtype) for x in body.in_avals]
        is_known = [i < start and not isinstance(x, Value) for i, x in enumerate(operands)]
        inner, found = _Flattening(), None
        # A body that branches on its counter, or holds PRNG keys, must be followed round by round.
        with contextlib.suppress(CompileError, TypeError):
            given = [
                x if known else y for x, y, known in zip(operands, inputs, is_known, strict=True)
            ]
            outputs = _known(inner.call(body, given, site, fixed))
            inputs, operands = (
                [x for x, known in zip(own, is_known, strict=True) if not known]
                for own in (inputs, operands)
            )
            whole = Loop(length, start - sum(is_known), carried, inputs, inner.nodes, outputs)
            found = loops.kept(whole, operands)
        if not found:
            return None
        loop, operands, results = found
        own = [
            Value(x.aval.shape, x.aval.dtype) if known is None else known
            for x, known in zip(equation.outvars, results, strict=True)
        ]
        values = tuple(x for x in own if isinstance(x, Value))
        self.nodes.append(
            Node(equation.primitive, {"loop": loop}, tuple(_known(operands)), values, site)
        )
        return own

    def _scan(self, equation: Any, operands: list[Any], site: Site, fixed: bool) -> list[Any]:
        params = equation.params
        body, length = params["jaxpr"], params["length"]
        # A stacked operand or result has one axis more than the body sees.
        pairs = zip(operands, body.in_avals, strict=True)
        stacked = sum(len(x.shape) > len(inner.shape) for x, inner in pairs)
        pairs = zip(equation.outvars, body.out_avals, strict=True)
        carried = sum(x.aval.shape == inner.shape for x, inner in pairs)
        start = len(operands) - stacked - carried
        may_stay = self._keeps_loops and length > 1 and not params["reverse"]
        if may_stay and (results := self._loop(equation, operands, start, carried, site, fixed)):
            return results
        constants, carry = operands[:start], operands[start : start + carried]
        rows = {}
        for i in range(length)[:: -1 if params["reverse"] else 1]:
            items = [
                self._inlined(lambda x, i=i: jax.lax.index_in_dim(x, i, keepdims=False), [x], site)
                if isinstance(x, Value)
                else np.asarray(x)[i, ...]
                for x in operands[start + carried :]
            ]
            results = self.call(body, [*constants, *carry, *items], site, fixed)
            carry, rows[i] = results[:carried], results[carried:]
        if not length:
            return carry + [
                np.zeros(x.aval.shape, x.aval.dtype) for x in equation.outvars[carried:]
            ]
        columns = zip(*(rows[i] for i in range(length)), strict=True)
        return carry + [self._inlined(lambda *x: jax.numpy.stack(x), x, site) for x in columns]

    def _while(self, params: Any, operands: list[Any], site: Site, fixed: bool) -> list[Any]:
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        carry = operands[second:]
        for _ in range(MAX_NODES):
            (goes_on,) = self.call(params["cond_jaxpr"], [*operands[:first], *carry], site, fixed)
            if isinstance(goes_on, Value):
                raise refusal(site, "A loop's length depends on a private value", _BRANCHING)
            if not goes_on:
                return carry
            carry = self.call(params["body_jaxpr"], [*operands[first:second], *carry], site, fixed)
        raise refusal(site, f"A loop has over {MAX_NODES} rounds", "Check its condition")


def trace(fn: Callable[..., Any], arguments: tuple[Any, ...]) -> Graph:
    """Under the x64 flag of the moment. Clear arguments reach `fn` as they were given."""
    leaves, tree = jax.tree.flatten(arguments)
    privates = [x for x in leaves if isinstance(x, Private)]

    def of_privates(*values: Any) -> Any:
        rest = iter(values)
        filled = [next(rest) if isinstance(x, Private) else x for x in leaves]
        return fn(*jax.tree.unflatten(tree, filled))

    inputs = [Value(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in privates]
    types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs]
    try:
        jaxpr, shapes = jax.make_jaxpr(of_privates, return_shape=True)(*types)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        frames = [(x.filename, x.lineno or 0) for x in traceback.extract_tb(error.__traceback__)]
        raise refusal(
            sites.first_of_user(reversed(frames), sites.UNKNOWN),
            "Python or NumPy asks for a value that is only known under encryption",
            "Write the function as for jax.jit: with jax.numpy, and jnp.where in place of `if`",
        ) from error
    flattening = _Flattening(keeps_loops=any(x.dtype.kind not in "biu" for x in inputs))
    outputs = _known(flattening.call(jaxpr, inputs, sites.UNKNOWN, False))
    structure = jax.tree.unflatten(jax.tree.structure(shapes), range(len(outputs)))
    return Graph(privates, inputs, live(flattening.nodes, outputs), outputs, structure)
