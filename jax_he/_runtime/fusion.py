"""Runs all the operations of an eager call as one program.

A plain `jit` would not do. It would copy the twiddles into each executable, compile again for each
parameter set, and turn the errors that depend on values into flags. So here:

1. The call is traced once. Its tables become operands, and its checks become one more result.
2. Traces that differ only in their tables share an executable.
3. If a check fails, the caller runs the call step by step, which raises as it always does.
"""

import contextlib
import dataclasses
import functools
import operator
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.core import eval_jaxpr

from jax_he._runtime import backend, guards
from jax_he._runtime.draws import DRAW, primitives_used
from jax_he._runtime.programs import ProgramCache
from jax_he._runtime.tracing import Jaxpr, Literal, current_trace, is_eager
from jax_he._runtime.words import Array, is_traced

cache: ProgramCache["Fused"] = ProgramCache(per_operation=64, total=1024)
# An executable lives as long as a cached call uses it.
_executables: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()

_ON_HOST = (np.ndarray, np.generic)


class _Recording(threading.local):
    is_paused = False
    trace: Any = None
    checks: list[jax.Array]


_recording = _Recording()


class _Arrays:
    """A set of arrays, by identity, that keeps none of them alive."""

    def __init__(self) -> None:
        self._by_id: weakref.WeakValueDictionary[int, jax.Array] = weakref.WeakValueDictionary()

    def add(self, array: Any) -> None:
        if not isinstance(array, _ON_HOST):  # Those can change.
            self._by_id[id(array)] = array

    def __contains__(self, array: Any) -> bool:
        return id(array) in self._by_id


_all_set = _Arrays()


def are_all_set(flags: Array) -> bool:
    """Of concrete flags. It does not wait for the device if a fused call knew them already."""
    if flags in _all_set:
        return True
    if found := np.count_nonzero(np.asarray(flags)) == flags.size:
        _all_set.add(flags)
    return found


def assumed(flags: Any) -> Any:
    """For flags whose caller raises if they are concrete and one is cleared.

    While a call is fused, they count as set, and are checked when it has run.
    """
    if not is_traced(flags) or _recording.trace is not current_trace():
        return flags
    _recording.checks.append(flags.all())
    return np.ones(flags.shape, bool)


@contextlib.contextmanager
def in_steps() -> Iterator[None]:
    """Fuses no call inside the block."""
    before, _recording.is_paused = _recording.is_paused, True
    try:
        yield
    finally:
        _recording.is_paused = before


def settings() -> Hashable | None:
    """All that a trace depends on besides its arguments, or None if calls are not to be fused now.

    The reference is left in steps, since XLA takes long to compile it and steps are shared.
    """
    is_disabled = _recording.is_paused or jax.config.jax_disable_jit  # type: ignore[attr-defined]
    if not is_eager() or is_disabled or backend.active_backend() != "native":
        return None
    mesh = jax.sharding.get_abstract_mesh()
    limits = backend.avoiding.value, backend.held_to.value
    return jax.enable_x64.value, jax.default_device.value, limits, mesh


def type_of(leaf: Any) -> Hashable:
    """Tells arrays apart as `jax.typeof` does, in a fraction of its time."""
    if type(leaf) is np.ndarray:
        return leaf.shape, leaf.dtype
    sharding = getattr(leaf, "sharding", None)
    may_have_mesh = sharding is None or type(sharding) is jax.NamedSharding
    return jax.typeof(leaf) if may_have_mesh else leaf.aval


@dataclasses.dataclass(frozen=True, slots=True)
class Fused:
    """A traced call. It holds none of the arguments that it was traced with."""

    executable: Callable[..., list[jax.Array]] | None  # None if it only passes leaves on
    tables: list[jax.Array]
    used: list[int]  # the leaves that the executable takes
    results: Any  # their pytree structure
    places: list[int]  # of each result, among the leaves and then what the executable gives
    all_set: list[int]  # the places of flags that are known to be set
    draws: bool
    has_check: bool  # as the executable's last result
    # If the check depends on just one leaf: its place, and the arrays that have passed there.
    checked_leaf: int | None
    passed: _Arrays = dataclasses.field(default_factory=_Arrays)

    def __call__(self, leaves: list[Any]) -> Any:
        """The result, or None if a check fails."""
        if self.draws:
            guards.require_fresh_draws()
            guards.require_visible_draw()
        if self.executable is not None:
            leaves = leaves + self.executable(*self.tables, *[leaves[i] for i in self.used])
        if self.has_check and not self._passes(leaves):
            return None
        for place in self.all_set:
            _all_set.add(leaves[place])
        return self.results.unflatten([leaves[place] for place in self.places])

    def _passes(self, arrays: list[Any]) -> bool:
        if self.checked_leaf is None:
            return bool(np.asarray(arrays[-1]))
        if (leaf := arrays[self.checked_leaf]) not in self.passed:
            if not np.asarray(arrays[-1]):
                return False
            self.passed.add(leaf)
        return True


def _structure(jaxpr: Jaxpr, inputs: Sequence[Any], outputs: Sequence[Any]) -> Hashable:
    """Equal for traces that compute the same from their inputs."""
    numbers = {variable: number for number, variable in enumerate(inputs)}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, Literal):
            return atom.aval, np.asarray(atom.val).tobytes()
        return numbers[atom]

    steps = []
    for step in jaxpr.eqns:
        steps.append((step.primitive, *step.params.items(), *map(name, step.invars)))
        numbers.update({x: len(numbers) + i for i, x in enumerate(step.outvars)})
    return tuple(x.aval for x in inputs), tuple(steps), tuple(map(name, outputs))


def _executable(name: str, jaxpr: Jaxpr, inputs: list[Any], outputs: list[Any]) -> Any:
    key = _structure(jaxpr, inputs, outputs)
    if (found := _executables.get(key)) is None:
        nameless = jaxpr.debug_info._replace(arg_names=None, result_paths=None)
        body = Jaxpr([], inputs, outputs, jaxpr.eqns, jaxpr.effects, nameless)

        def run(*arrays: jax.Array) -> list[jax.Array]:
            return eval_jaxpr(body, [], *arrays)

        run.__name__ = f"jax_he_{name}"
        found = _executables[key] = jax.jit(run)
    return found


def _sources(jaxpr: Jaxpr, result: Any) -> list[int]:
    """The places of the arguments that a result may depend on."""
    needed = {id(result)}
    for step in reversed(jaxpr.eqns):
        if not needed.isdisjoint(map(id, step.outvars)):
            needed.update(map(id, step.invars))
    return [place for place, x in enumerate(jaxpr.invars) if id(x) in needed]


def trace(name: str, function: Callable[[list[Any]], Any], leaves: list[Any]) -> Fused:
    """Of `function(leaves)`, which gives a pytree of arrays."""
    found: dict[str, Any] = {}

    def flat(*tracers: Any) -> list[Any]:
        outer = dict(vars(_recording))
        checks: list[jax.Array] = []
        _recording.trace, _recording.checks = current_trace(), checks
        try:
            results, found["tree"] = jax.tree.flatten(function(list(tracers)))
        finally:
            _recording.trace, _recording.checks = outer.get("trace"), outer.get("checks", [])
        is_known = [isinstance(x, _ON_HOST) and x.dtype == bool for x in results]
        found["all set"] = [i for i, x in enumerate(results) if is_known[i] and x.all()]
        return results + ([functools.reduce(operator.and_, checks)] if checks else [])

    closed = jax.make_jaxpr(flat)(*leaves)
    jaxpr, count = closed.jaxpr, found["tree"].num_leaves
    given = {id(x): place for place, x in enumerate(jaxpr.invars)}
    outputs = [x for x in jaxpr.outvars[:count] if id(x) not in given]
    new = iter(range(len(leaves), len(leaves) + len(outputs)))
    places = [given[id(x)] if id(x) in given else next(new) for x in jaxpr.outvars[:count]]
    checks = list(jaxpr.outvars[count:])
    sources = _sources(jaxpr, checks[0]) if checks else []
    read = {id(x) for step in jaxpr.eqns for x in step.invars} | set(map(id, checks))
    used = [place for place, x in enumerate(jaxpr.invars) if id(x) in read]
    inputs, outputs = [*jaxpr.constvars, *(jaxpr.invars[i] for i in used)], outputs + checks
    draws = DRAW.name in primitives_used(jaxpr.eqns)
    return Fused(
        executable=_executable(name, jaxpr, inputs, outputs) if outputs else None,
        tables=[x if isinstance(x, jax.Array) else jax.device_put(x) for x in closed.consts],
        used=used,
        results=found["tree"],
        places=places,
        all_set=[places[i] for i in found["all set"]],
        draws=draws,
        has_check=bool(checks),
        checked_leaf=sources[0] if len(sources) == 1 and not draws else None,
    )
