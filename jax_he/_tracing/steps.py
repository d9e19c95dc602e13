"""Records the steps of a planned function in its jaxpr, with one primitive for all of them.

A step's result has the batch shape of the real one and nothing else: its array only marks where
the interpreter will put an estimate. So JAX's own indexing, `vmap` and loops apply to it.
"""

import dataclasses
import inspect
import linecache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._runtime.mechanism import Operand, Shape, broadcast_batches
from jax_he._runtime.tracing import abstract_primitive
from jax_he._runtime.words import Array, is_traced

_OPERATORS = {"add": "+", "sub": "-", "neg": "-", "mul": "*", "matmul": "@", "pow": "**"}
_WRAPPERS = ("testing", "_tracing", "_ring.eager")


class Site(NamedTuple):
    """A call in the user's source."""

    operation: str
    file: str
    line: int

    @property
    def quoted(self) -> str:
        """As a traceback shows it."""
        source = linecache.getline(self.file, self.line).strip()
        return f'  File "{self.file}", line {self.line}' + (f"\n    {source}" if source else "")


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    """One application of the method `name` of a scheme's estimator."""

    name: str
    options: dict[str, Any]
    ranks: tuple[int, ...]  # of each operand's core
    core: Shape  # of the result
    site: Site


def _result_shape(*operands: Any, step: Step) -> Shape:
    batches = (x.shape[: x.ndim - rank] for x, rank in zip(operands, step.ranks, strict=True))
    return broadcast_batches(*batches) + step.core


def _add_batch_axis(operands: Any, axes: Any, *, step: Step) -> tuple[jax.Array, int]:
    with jax.enable_x64(True):
        moved = [
            jnp.expand_dims(x, 0) if axis is None else jnp.moveaxis(x, axis, 0)
            for x, axis in zip(operands, axes, strict=True)
        ]
    return step_primitive.bind(*moved, step=step), 0


step_primitive = abstract_primitive("jax_he_planned", _result_shape, _add_batch_axis)


def _call_site() -> Site:
    """The innermost frame outside the library and JAX, and the library function that it called."""
    frame, operation = inspect.currentframe(), ""
    while frame and frame.f_back:
        package, _, module = frame.f_globals.get("__name__", "").partition(".")
        if package not in ("jax", "jax_he", "numpy", "contextlib"):
            break
        name = frame.f_code.co_name
        # Planning and testing call the user's function, and NumPy's operators reach ours by way of
        # its protocols.
        calls_back = "_planning." in module or module.startswith(_WRAPPERS)
        if package == "jax_he" and (name == "__neg__" or not (calls_back or "__array" in name)):
            operation = name
        frame = frame.f_back
    assert frame
    operator = _OPERATORS.get(operation.strip("_").removeprefix("r"), operation)
    return Site(operator, frame.f_code.co_filename, frame.f_lineno)


def record(name: str, *operands: Operand, core: Shape = (), **options: Any) -> jax.Array:
    """Operands get batch axes of one rank, so that `vmap` can put another before them."""
    ranks = tuple(rank for _, rank in operands)
    most = max((x.ndim - rank for x, rank in operands), default=0)
    with jax.enable_x64(True):
        aligned = [jnp.expand_dims(x, range(most + rank - x.ndim)) for x, rank in operands]
    return step_primitive.bind(*aligned, step=Step(name, options, ranks, core, _call_site()))


def bounded(values: Array) -> jax.Array:
    """Marks integers whose bounds are wanted. They may be of any size."""
    if is_traced(values):
        return record("integers", (values, values.ndim), core=values.shape)
    return record("integers", core=values.shape, constant=np.asarray(values))
