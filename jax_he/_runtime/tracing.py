"""What the other layers need of JAX's tracing machinery, whose API is not stable."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray, eval_context
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive, find_top_trace
from jax.interpreters import batching

__all__ = [
    "ClosedJaxpr",
    "Jaxpr",
    "JaxprEqn",
    "Literal",
    "Primitive",
    "abstract_primitive",
    "current_trace",
    "eval_context",
    "is_eager",
    "is_staging",
    "top_level",
]


def current_trace() -> Any:
    return find_top_trace(())


def _staging_trace_type() -> type:
    """JAX does not export the class of the trace that records a jaxpr, so this meets one."""
    found = []
    jax.make_jaxpr(lambda: found.append(type(current_trace())))()
    return found[0]


_StagingTrace = _staging_trace_type()
with eval_context():
    _EVALUATION = current_trace()


def is_eager() -> bool:
    """Whether operations run at once, under no transformation."""
    return current_trace() is _EVALUATION


def is_staging() -> bool:
    """Whether a jaxpr is being recorded, as under `jit` or `scan`.

    That holds under `jax.ensure_compile_time_eval` too, which still records traced operations.
    """
    trace = current_trace()
    # `vmap` and differentiation hand each operation on to the trace that they were started in.
    while trace is not None and not isinstance(trace, _StagingTrace):
        trace = getattr(trace, "parent_trace", None)
    return trace is not None


@contextlib.contextmanager
def top_level() -> Iterator[None]:
    """Runs operations at once and where their operands are, whatever trace or mesh is current."""
    with eval_context(), contextlib.ExitStack() as stack:
        if not jax.sharding.get_abstract_mesh().empty:
            # JAX refuses to leave a mesh while `vmap` or `shard_map` has an axis open.
            core = importlib.import_module("jax._src.core")
            stack.callback(core.trace_ctx.set_axis_env, core.trace_ctx.axis_env)
            core.trace_ctx.set_axis_env(core.top_axis_env)
            stack.enter_context(jax.set_mesh(None))
        yield


def abstract_primitive(
    name: str,
    result_shape: Callable[..., tuple[int, ...]],
    batching_rule: Callable[..., tuple[jax.Array, int]],
) -> Primitive:
    """A primitive with one uint32 result, which can be traced and mapped but never run.

    Args:
      name: what it is called in a jaxpr.
      result_shape: called as `result_shape(*operands, **parameters)`, on the operands' types.
      batching_rule: called as `batching_rule(operands, mapped_axes, **parameters)`. It returns
        the result and its mapped axis.
    """
    primitive = Primitive(name)
    primitive.def_abstract_eval(
        lambda *operands, **parameters: ShapedArray(
            result_shape(*operands, **parameters), np.uint32
        )
    )
    batching.primitive_batchers[primitive] = batching_rule
    return primitive
