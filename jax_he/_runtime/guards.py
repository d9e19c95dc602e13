"""Keeps JAX from drawing once where a program asks for many draws, which would reuse a mask.

JAX takes functions to be pure, so it may run one once and use the result many times. The draw's
own rules cannot prevent that from inside a function that JAX handles whole. So these guards wrap
the places where it happens:

1. `vmap` runs a primitive once if no operand is mapped. If it holds a draw, it is run for each
   element instead. That is the default, so it covers primitives that nobody has thought of.
2. Differentiation moves what never changes out of a `scan`. A draw stays in, or is refused.
3. XLA merges equal calls of a pure callback or of a `custom_partitioning` function, and moves them
   out of loops. A draw in either is refused.
4. A primitive may hold a Python function in place of a jaxpr, and call it only after `vmap` has
   passed. A draw made then is refused.

Whatever does not draw runs as it would without jax-he, except that an `io_callback` stays in its
loop too. If a guard cannot be installed, or JAX gets past one in a trial, every draw is refused.
"""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.experimental.custom_partitioning import custom_partitioning
from jax.extend.core import Primitive, jaxprs_in_params
from jax.extend.core.primitives import scan_p
from jax.interpreters import batching, partial_eval

from jax_he._errors import BackendError, MismatchError
from jax_he._runtime import patches
from jax_he._runtime.draws import DRAW, holds_a_draw, primitives_used

# JAX's batching rules for these map the programs that they hold, whether or not an operand is
# mapped, so the draw's own rule is reached. The tests check each.
MAPPED_BY_JAX = frozenset({"cond", "jit", "remat2", "scan", "while"})

# As part of every `jit` cache key, this is also seen by functions that were compiled earlier.
_in_shared_callback = jax.make_user_context(False)
_not_installed: list[str] = []
# The ids of some functions' code. A draw made below one was in no jaxpr that the guards searched.
_too_late: set[int] = set()


def loop_refusal() -> MismatchError:
    return MismatchError(
        "In a differentiated loop, JAX would draw this randomness once and use it in every "
        "step. Sample outside the differentiated function, or pass "
        "rng=he.random.fold_in(key, step)."
    )


def _purity_refusal(place: str) -> MismatchError:
    return MismatchError(
        f"Randomness is drawn inside {place}, which JAX may run once for many results. Sample "
        "outside it, or pass it a key of its own from he.random.split to use as rng."
    )


def along_mapped_axis(axis: Any, array: jax.Array) -> jax.Array:
    """Shards the first axis as `vmap` expects of its batching rules' results."""
    if not axis.explicit_mesh_axis:
        return array
    whole = jax.typeof(array).sharding
    return jax.reshard(array, whole.update(spec=jax.P(axis.explicit_mesh_axis, *whole.spec[1:])))


def _run_for_each_element(
    axis: Any, operands: Any, places: Any, *, primitive: Primitive, parameters: dict[str, Any]
) -> tuple[list[jax.Array], list[int]]:
    def once(index: jax.Array) -> list[jax.Array]:
        own = [
            x if place is None else jax.lax.dynamic_index_in_dim(x, index, place, keepdims=False)
            for x, place in zip(operands, places, strict=True)
        ]
        results = primitive.bind(*own, **parameters)
        return list(results) if primitive.multiple_results else [results]

    results = jax.lax.map(once, jax.lax.iota("int32", axis.size))
    return [along_mapped_axis(axis, x) for x in results], [0] * len(results)


# This stands in for a primitive that holds a draw, and has nothing but a batching rule.
_for_each_element = Primitive("jax_he_for_each_element")
_for_each_element.multiple_results = True
batching.fancy_primitive_batchers[_for_each_element] = _run_for_each_element


@dataclasses.dataclass(frozen=True)
class _SharedCallback:
    """A callback whose result may be used many times, so it must not draw."""

    callback: Callable[..., Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        with _in_shared_callback(True):
            return self.callback(*arguments, **keywords)

    def __repr__(self) -> str:
        return repr(self.callback)


def _with_shared_callback(parameters: dict[str, Any]) -> dict[str, Any]:
    if isinstance(callback := parameters["callback"], _SharedCallback):
        return parameters
    return {**parameters, "callback": _SharedCallback(callback)}


def _once_for_all_elements(process: Callable[..., Any], *arguments: Any) -> Any:
    """Only leaves a frame on the stack, for `require_visible_draw` to find."""
    return process(*arguments)


def _guard_maps() -> None:
    batch_trace = importlib.import_module("jax._src.interpreters.batching").BatchTrace
    usual = batch_trace.process_primitive

    def process(trace: Any, primitive: Primitive, operands: Any, parameters: Any, /) -> Any:
        if primitive.name in MAPPED_BY_JAX:
            return usual(trace, primitive, operands, parameters)
        if holds_a_draw(parameters):
            call = {"primitive": primitive, "parameters": parameters}
            results = usual(trace, _for_each_element, operands, call)
            return results if primitive.multiple_results else results[0]
        if any(trace.to_batch_info(x)[1] is not None for x in operands):
            return usual(trace, primitive, operands, parameters)
        if primitive.name in ("buffer_callback", "io_callback"):
            parameters = _with_shared_callback(parameters)
        return _once_for_all_elements(usual, trace, primitive, operands, parameters)

    batch_trace.process_primitive = process


def _guard_loops() -> None:
    """JAX before 0.12.2 moves what never changes out of a differentiated `scan`, effects or not."""
    if jax.__version_info__ >= (0, 12, 2):
        return
    loops: Any = importlib.import_module("jax._src.lax.control_flow.loops")
    rules: Any = partial_eval.partial_eval_jaxpr_custom_rules
    hoist, split = loops._scan_known_hoisting, rules[scan_p]

    def hoist_unless_drawing(body: Any, constants: Any, residuals: int, *rest: Any) -> Any:
        # What a callback does is not known until it runs.
        if primitives_used(body.eqns) & {DRAW.name, "io_callback"}:
            return body, constants, [False] * residuals, []
        return hoist(body, constants, residuals, *rest)

    def split_or_refuse(policy: Any, unknown: Any, staged: Any, loop: Any) -> Any:
        """For a `scan` within `checkpoint`, where the moving cannot be turned off."""
        forward, *others = split(policy, unknown, staged, loop)
        # The forward pass is a call of all the equations that were moved, and then the loop.
        (call,) = jaxprs_in_params(forward.params)
        if loop.params["length"] > 1 and DRAW.name in primitives_used(call.eqns[:-1]):
            raise loop_refusal()
        return forward, *others

    loops._scan_known_hoisting, rules[scan_p] = hoist_unless_drawing, split_or_refuse


def _guard_pure_callbacks() -> None:
    def guard(primitive: Any) -> None:
        usual = primitive.bind

        def bind(*operands: Any, **parameters: Any) -> Any:
            if not parameters.get("has_side_effect"):
                parameters = _with_shared_callback(parameters)
            return usual(*operands, **parameters)

        primitive.bind = bind

    guard(patches.primitive_beside(jax.pure_callback, "pure_callback"))
    guard(patches.primitive_beside(buffer_callback, "buffer_callback"))


def _guard_custom_partitioning() -> None:
    def check(parameters: dict[str, Any]) -> None:
        if holds_a_draw(parameters):
            raise _purity_refusal("a custom_partitioning function")

    primitive = patches.primitive_beside(custom_partitioning, "custom_partitioning")
    patches.check_when_traced(primitive, check)


def _guard_exported_programs() -> None:
    """Such a program's draws were traced long ago, perhaps in another process."""

    def check(parameters: dict[str, Any]) -> None:
        if holds_a_draw(parameters):
            require_fresh_draws()

    patches.check_when_traced(patches.primitive_beside(jax.export.Exported, "call_exported"), check)


def _guard_late_draws() -> None:
    # Every lowering rule runs below this function.
    lower = importlib.import_module("jax._src.interpreters.mlir").jaxpr_subcomp
    _too_late.update(id(function.__code__) for function in (lower, _once_for_all_elements))


def install() -> None:
    """Called once, on import. A failure is kept for the first draw: all else still works."""
    for guard in (
        _guard_maps,
        _guard_loops,
        _guard_pure_callbacks,
        _guard_custom_partitioning,
        _guard_exported_programs,
        _guard_late_draws,
    ):
        try:
            guard()
        except (AttributeError, ImportError, LookupError) as error:
            _not_installed.append(f"a guard could not be installed ({error!r})")


def _trial_draw() -> jax.Array:
    return DRAW.bind(np.uint32(0), shape=(), native=False)


def _is_fresh_in_maps() -> bool:
    whole = jax.lax.composite(_trial_draw, name="jax_he.trial")
    traced = jax.make_jaxpr(jax.vmap(whole, axis_size=2))()
    return not any(equation.primitive.name == "composite" for equation in traced.eqns)


def _is_fresh_in_loops() -> bool:
    def loss(weight: jax.Array) -> Any:
        return jax.lax.scan(lambda x, _: (jnp.sin(x), _trial_draw()), weight, length=2)

    try:
        traced = jax.make_jaxpr(jax.grad(loss, has_aux=True))(np.float32(1))
    except NotImplementedError:  # With `jax_scan3` set, no loop can be differentiated at all.
        return True
    loops = ("scan", "call_hi_primitive")  # The second is JAX's coming form of the first.
    return DRAW.name not in primitives_used(e for e in traced.eqns if e.primitive.name not in loops)


@functools.cache
def _failed_trial() -> str | None:
    """A newer JAX might keep what a guard wraps and no longer call it, so this tries the guards."""

    def try_both() -> str | None:
        with jax.disable_jit(False):
            if not _is_fresh_in_maps():
                return "vmap would share one draw among its elements"
            if not _is_fresh_in_loops():
                return "a differentiated scan would share one draw among its steps"
        return None

    # A new thread is outside whatever the caller is tracing, and outside its mesh.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(try_both).result()


def require_fresh_draws() -> None:
    """Raises unless a draw made here is sure to be made anew for every use."""
    if reason := _not_installed[0] if _not_installed else _failed_trial():
        raise BackendError(
            f"jax-he cannot keep randomness fresh under JAX {jax.__version__}: {reason}. Upgrade "
            "jax-he, go back to an earlier JAX, or pass rng=he.random.key(secrets.token_bytes(32)) "
            "with a new key for each call."
        )
    if _in_shared_callback.value:
        raise _purity_refusal("a callback that is pure, or that vmap gave no mapped operand")


def require_visible_draw() -> None:
    """Raises if Python code that draws is being called from within a primitive's own rules."""
    frame = inspect.currentframe()
    while frame:
        if id(frame.f_code) in _too_late:
            raise _purity_refusal("a function that a primitive calls by itself")
        frame = frame.f_back
