"""Walks a jaxpr on arrays that may be known only in part.

A value is one of three things: a concrete array, on which JAX itself computes; an `Interval`, for
clear integers that are known by their range; or a NumPy array of objects, with an estimate for each
ciphertext or plaintext of a batch. Objects can only be moved about, or given to a planned step.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jax_he._errors import PlanError
from jax_he._runtime.tracing import ClosedJaxpr, Jaxpr, Literal
from jax_he._tracing.intervals import Interval
from jax_he._tracing.steps import Step, step_primitive
from jax_he._tracing.views import VIEWS

_MAX_ITERATIONS = 100_000

_CALLS = {
    *("checkpoint", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call"),
    *("custom_vmap_call", "jit", "remat2"),
}
_IDENTITIES = {
    *("copy", "device_put", "name", "optimization_barrier", "reshard", "sharding_constraint"),
    "stop_gradient",
}
# The primitives that only move entries, and the operands that those come from.
_MOVES = {
    **dict.fromkeys(["broadcast_in_dim", "dynamic_slice", "gather", "reshape"], slice(1)),
    **dict.fromkeys(["rev", "slice", "split", "squeeze", "tile", "transpose", "unstack"], slice(1)),
    **dict.fromkeys(["concatenate", "pad", "stack"], slice(None)),
    "dynamic_update_slice": slice(2),
    "scatter": slice(0, 3, 2),
    "select_n": slice(1, None),
}
_ARITHMETIC: dict[str, Callable[..., Interval]] = {
    "add": operator.add,
    "sub": operator.sub,
    "neg": operator.neg,
    "mul": operator.mul,
    "max": lambda x, y: Interval(np.maximum(x.low, y.low), np.maximum(x.high, y.high)),
    "min": lambda x, y: Interval(np.minimum(x.low, y.low), np.minimum(x.high, y.high)),
    "convert_element_type": lambda x: x,
}


def is_objects(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def _is_concrete(value: Any) -> bool:
    return not isinstance(value, Interval) and not is_objects(value)


def as_interval(value: Any) -> Interval:
    return value if isinstance(value, Interval) else Interval.exactly(np.asarray(value))


def _inner_jaxprs(equation: Any) -> list[Any]:
    listed = (p if isinstance(p, tuple) else (p,) for p in equation.params.values())
    return [j for group in listed for j in group if isinstance(j, Jaxpr | ClosedJaxpr)]


def steps_of(equations: Sequence[Any]) -> Iterator[Step]:
    """Every step that was traced, whether or not it runs."""
    for equation in equations:
        if equation.primitive is step_primitive:
            yield equation.params["step"]
        for inner in _inner_jaxprs(equation):
            yield from steps_of(inner.eqns)


def _whole_range(aval: Any) -> Interval:
    if not jax.dtypes.issubdtype(aval.dtype, np.integer) and aval.dtype != bool:
        return Interval.unbounded(aval.shape)
    ends = (0, 1) if aval.dtype == bool else (np.iinfo(aval.dtype).min, np.iinfo(aval.dtype).max)
    return Interval.between(*ends).moved(lambda end: np.broadcast_to(end, aval.shape))


def _may_fill(equation: Any) -> bool:
    """Whether an index out of range gives a filler, as in `jnp.take`, rather than an entry."""
    fills = equation.params.get("mode") == jax.lax.GatherScatterMode.FILL_OR_DROP
    return fills and equation.primitive.name == "gather"


def _bind(equation: Any, operands: Sequence[Any], **changes: Any) -> list[Any]:
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params | changes))
    return list(results) if primitive.multiple_results else [results]


class Interpreter:
    """`take_step(step, operands)` does the planned steps. `zero` is a ciphertext of all zeros."""

    def __init__(self, take_step: Callable[[Step, list[Any]], Any], zero: Any) -> None:
        self._take_step, self._zero = take_step, zero

    def run(self, program: Any, arguments: Sequence[Any]) -> list[Any]:
        jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))
        last_use = {
            variable: number
            for number, user in enumerate([*(e.invars for e in jaxpr.eqns), jaxpr.outvars])
            for variable in user
            if not isinstance(variable, Literal)
        }

        def read(variable: Any) -> Any:
            if isinstance(variable, Literal):
                return np.asarray(variable.val, getattr(variable.aval, "dtype", None))
            return values[variable]

        for number, equation in enumerate(jaxpr.eqns):
            results = self._evaluate(equation, list(map(read, equation.invars)))
            values.update(zip(equation.outvars, results, strict=True))
            for variable in equation.invars:
                if not isinstance(variable, Literal) and last_use[variable] == number:
                    values.pop(variable, None)
        return list(map(read, jaxpr.outvars))

    def as_objects(self, value: Any) -> np.ndarray:
        """Loops start from arrays of zeros, and so do users: those encrypt zero."""
        if is_objects(value):
            return value
        if isinstance(value, Interval) or np.asarray(value).any():
            raise PlanError(
                "The function builds a ciphertext from its leaves. Use only the library's "
                "operations on ciphertexts, such as 0 * x for a zero."
            )
        return np.full(value.shape, self._zero, object)

    def _evaluate(self, equation: Any, operands: list[Any]) -> list[Any]:
        name = equation.primitive.name
        if equation.primitive is step_primitive:
            return [self._take_step(equation.params["step"], operands)]
        if not equation.outvars:  # Printing and other callbacks would see no real values.
            return []
        if name in VIEWS and all(map(_is_concrete, operands[1:])):
            source, *indices = operands

            def view(entries: np.ndarray) -> np.ndarray:
                return VIEWS[name](entries, *indices, **equation.params)

            if isinstance(source, Interval | np.ndarray):
                return [source.moved(view) if isinstance(source, Interval) else view(source)]
        if name == "concatenate" and all(map(is_objects, operands)):
            return [np.concatenate(operands, equation.params["dimension"])]
        has_steps = any(steps_of([equation]))
        if not has_steps and all(map(_is_concrete, operands)):
            return _bind(equation, operands)
        if name in _CALLS:
            return self.run(_inner_jaxprs(equation)[0], operands)
        if name in ("scan", "while", "cond"):
            return getattr(self, f"_{name}")(equation, operands)
        if name in _IDENTITIES:
            return operands
        if name in _MOVES:
            return self._move(equation, operands)
        if name == "add" and all(map(is_objects, operands)):
            # `associative_scan` interleaves two batches by padding each with zeros and adding them.
            first, second = (x == self._zero for x in operands)
            if np.all(first | second):
                return [np.where(first, operands[1], operands[0])]
        if has_steps or any(map(is_objects, operands)):
            remedy = "Plan the function that it maps" if name == "shard_map" else "Leave it out"
            raise PlanError(
                f"The function passes ciphertexts or plaintexts to JAX's {name}, which cannot be "
                f"planned. {remedy}: planning follows jit, vmap, loops, cond and indexing."
            )
        return self._compute(equation, operands)

    def _compute(self, equation: Any, operands: list[Any]) -> list[Interval]:
        """A result may be anything of its type, unless a rule bounds it and it cannot overflow."""
        name, results = equation.primitive.name, [_whole_range(v.aval) for v in equation.outvars]
        types = [variable.aval.dtype for variable in (*equation.invars, *equation.outvars)]
        if not all(jax.dtypes.issubdtype(t, np.integer) or t == np.bool_ for t in types):
            return results
        if name == "reduce_sum":
            exact = as_interval(operands[0]).sum(tuple(equation.params["axes"]))
        elif name in _ARITHMETIC:
            exact = _ARITHMETIC[name](*map(as_interval, operands))
        else:
            return results
        (whole,) = results
        fits = (whole.low <= exact.low) & (exact.high <= whole.high)
        return [
            Interval(np.where(fits, exact.low, whole.low), np.where(fits, exact.high, whole.high))
        ]

    def _join(self, first: Any, second: Any) -> Any:
        """What covers both."""
        if not is_objects(first) and not is_objects(second):
            return as_interval(first) | as_interval(second)
        either = np.frompyfunc(functools.cache(lambda x, y: x if x is y else x | y), 2, 1)
        return np.asarray(either(self.as_objects(first), self.as_objects(second)), object)

    def _concatenated(self, parts: Sequence[Any]) -> Any:
        """All the entries in a row."""
        if any(map(is_objects, parts)):
            return np.concatenate([self.as_objects(part).ravel() for part in parts])
        if all(map(_is_concrete, parts)):
            return np.concatenate([np.ravel(part) for part in parts])
        bounds = list(map(as_interval, parts))
        ends = ([b.low.ravel() for b in bounds], [b.high.ravel() for b in bounds])
        return Interval(*map(np.concatenate, ends))

    def _move(self, equation: Any, operands: list[Any]) -> list[Any]:
        """Lets JAX move the entries' numbers, and then looks the entries up."""
        sources = range(len(operands))[_MOVES[equation.primitive.name]]
        certain = all(_is_concrete(x) for i, x in enumerate(operands) if i not in sources)
        if not certain and equation.primitive.name == "select_n":
            return [functools.reduce(self._join, operands[1:])]
        entries = self._concatenated([operands[i] for i in sources])
        if not certain and _may_fill(equation) and not is_objects(entries):
            return [_whole_range(v.aval) for v in equation.outvars]
        if not certain:
            return [self._any_of(entries, v.aval.shape) for v in equation.outvars]
        numbers, count = list(operands), 0
        for i in sources:
            size = math.prod(shape := operands[i].shape)
            numbers[i], count = np.arange(count, count + size).reshape(shape), count + size
        changes = {"fill_value": -1} if "fill_value" in equation.params else {}
        picks = list(map(np.asarray, _bind(equation, numbers, **changes)))
        if any((pick < 0).any() for pick in picks):
            if is_objects(entries):
                raise PlanError("The function takes a ciphertext from beyond the end of a batch.")
            return [_whole_range(v.aval) for v in equation.outvars]
        return [_take(entries, pick) for pick in picks]

    def _any_of(self, entries: Any, shape: tuple[int, ...]) -> Any:
        if is_objects(entries):
            return np.full(shape, functools.reduce(operator.or_, dict.fromkeys(entries)), object)
        ends = as_interval(entries).extremes
        return Interval.between(*ends).moved(lambda end: np.broadcast_to(end, shape))

    def _scan(self, equation: Any, operands: list[Any]) -> list[Any]:
        body, length = equation.params["jaxpr"], equation.params["length"]
        # What is scanned over, or stacked, has one more axis outside the body than in it.
        fixed = sum(
            a.aval.ndim == b.ndim for a, b in zip(equation.invars, body.in_avals, strict=True)
        )
        carried = sum(
            a.aval.ndim == b.ndim for a, b in zip(equation.outvars, body.out_avals, strict=True)
        )
        constants, carry = operands[: fixed - carried], operands[fixed - carried : fixed]
        direction, outputs = -1 if equation.params["reverse"] else 1, []
        for index in range(length)[::direction]:
            inputs = [_take(x, np.asarray(index)) for x in operands[fixed:]]
            results = self.run(body, [*constants, *carry, *inputs])
            carry = results[:carried]
            outputs.append(results[carried:])
        stacks = []
        for position, variable in enumerate(equation.outvars[carried:]):
            parts = [output[position] for output in outputs[::direction]]
            entries = self._concatenated(parts) if parts else np.zeros(0, variable.aval.dtype)
            stacks.append(
                _take(entries, np.arange(variable.aval.size).reshape(variable.aval.shape))
            )
        return [*carry, *stacks]

    def _while(self, equation: Any, operands: list[Any]) -> list[Any]:
        params, split = equation.params, equation.params["cond_nconsts"]
        fixed = split + params["body_nconsts"]
        carry = operands[fixed:]
        for _ in range(_MAX_ITERATIONS):
            (going,) = self.run(params["cond_jaxpr"], [*operands[:split], *carry])
            if not _is_concrete(going):
                raise PlanError(
                    "How often a while_loop runs depends on an input that is known only by its "
                    "range. Give that input as the value that makes the loop run longest."
                )
            if not (going := np.asarray(going)).any():
                return carry
            results = self.run(params["body_jaxpr"], [*operands[split:fixed], *carry])
            # Under vmap, the elements that have stopped keep their values.
            pairs = zip(carry, results, strict=True)
            carry = results if going.all() else [self._choose(going, *pair) for pair in pairs]
        raise PlanError(f"A while_loop is still running after {_MAX_ITERATIONS} iterations.")

    def _choose(self, going: np.ndarray, old: Any, new: Any) -> Any:
        numbers = np.arange(size := math.prod(old.shape)).reshape(old.shape)
        offsets = size * going.reshape(going.shape + (1,) * (numbers.ndim - going.ndim))
        return _take(self._concatenated([old, new]), numbers + offsets)

    def _cond(self, equation: Any, operands: list[Any]) -> list[Any]:
        index, branches = operands[0], equation.params["branches"]
        if _is_concrete(index):
            return self.run(branches[int(index)], operands[1:])
        results = [self.run(branch, operands[1:]) for branch in branches]
        return [functools.reduce(self._join, options) for options in zip(*results, strict=True)]


def _take(entries: Any, picks: np.ndarray) -> Any:
    """Indexes the first axis, and gives an array even for a single pick."""
    if isinstance(entries, Interval):
        return entries[picks]
    return entries[picks, ...]
