"""`he.compile`: checks its arguments, traces the function, and picks the back end."""

import contextlib
import numbers
import secrets
from collections.abc import Callable
from typing import Any

import jax
from tqdm.auto import tqdm

from jax_he._compile import integers, reals
from jax_he._compile.graph import Graph, trace
from jax_he._compile.kinds import MAX_BATCH
from jax_he._compile.nodes import CompileError, Value
from jax_he._compile.private import Private
from jax_he._compile.program import Program
from jax_he._compile.seam import Options
from jax_he._compile.spec import Input, Output, Spec
from jax_he._errors import OperandTypeError, ParameterError
from jax_he._primes import as_int
from jax_he._runtime.tracing import eval_context

_QUIET_SECONDS = 2


def _checked_options(batch: Any, tolerance: Any, security: Any, hide_weights: Any) -> Options:
    if batch is not None and not 1 <= (batch := as_int(batch, "batch")) <= MAX_BATCH:
        raise ParameterError(f"batch is {batch}, but must be None or from 1 to {MAX_BATCH}.")
    if not isinstance(tolerance, numbers.Real) or not 0 < float(tolerance) < 1:
        raise ParameterError(f"tolerance is {tolerance!r:.40}, but must be between 0 and 1.")
    if security not in (128, 192, 256, None):
        raise ParameterError(
            f"security is {security!r:.40}, but must be 128, 192 or 256, or None for tests."
        )
    if not isinstance(hide_weights, bool):
        raise OperandTypeError(f"hide_weights is {hide_weights!r:.40}, but must be True or False.")
    return Options(batch, float(tolerance), security, hide_weights)


def _key(entry: Any) -> int | str:
    key = next(getattr(entry, name) for name in ("key", "idx", "name") if hasattr(entry, name))
    if type(key) not in (int, str):
        raise OperandTypeError(f"he.Private is under the key {key!r:.40}. Use a string or an int.")
    return key


def _inputs(arguments: tuple[Any, ...]) -> tuple[Input, ...]:
    private = [x for x in arguments if any(isinstance(y, Private) for y in jax.tree.leaves(x))]
    if not private:
        raise ParameterError(
            "No argument is private. Wrap what the client will encrypt, as in "
            "he.compile(fn, weights, he.Private(samples))."
        )
    return tuple(
        Input(tuple(map(_key, path)), x.shape, x.dtype.name, x.low, x.high)
        for path, x in jax.tree.leaves_with_path(private)
        if isinstance(x, Private)
    )


def _traced(fn: Callable[..., Any], arguments: tuple[Any, ...]) -> Graph:
    """Integers are traced with 64 bits if the function allows, so that no weight is cut short."""
    privates = [x for x in jax.tree.leaves(arguments) if isinstance(x, Private)]
    if all(x.dtype.kind in "biu" for x in privates):
        with jax.enable_x64(True), contextlib.suppress(TypeError):
            return trace(fn, integers.widened(fn, arguments))
    return trace(fn, arguments)


def compile(
    fn: Callable[..., Any],
    *arguments: Any,
    batch: int | None = None,
    tolerance: float = 1e-2,
    security: int | None = 128,
    hide_weights: bool = False,
) -> Program:
    """Turns a JAX function into a program that a server runs on a client's encrypted inputs.

    Integers and booleans run exactly, on BFV, and floats within a tolerance, on CKKS. What cannot
    run is refused with an `he.CompileError` that names its source line.

    Args:
      fn: takes one example, and returns a pytree of arrays.
      arguments: pytrees. Leaves that are `he.Private` come from the client. All else is clear, and
        stays on the server.
      batch: a query then holds up to so many examples, along a new first axis.
      tolerance: the largest error of a float result, as a share of the largest in the samples.
      security: 128, 192 or 256 bits. None gives tiny, insecure parameters, for tests.
      hide_weights: makes a reply reveal nothing but the result. Only integer programs can.
    """
    if not callable(fn):
        raise OperandTypeError(f"he.compile's first argument must be a function, not {fn!r:.60}.")
    options, inputs = _checked_options(batch, tolerance, security, hide_weights), _inputs(arguments)
    line = "he.compile: {desc} [{elapsed}]"
    with (
        eval_context(),
        tqdm(desc="tracing", bar_format=line, delay=_QUIET_SECONDS, leave=False, miniters=0) as bar,
    ):

        def progress(stage: str) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.update()

        graph = _traced(fn, arguments)
        if not any(isinstance(x, Value) and x.size for x in graph.outputs):
            raise CompileError("No result depends on a private argument. Call the function itself.")
        circuit = (integers if graph.is_integer else reals).lower(graph, options, progress)
    outputs = tuple(Output(x.shape, x.dtype.name) for x in graph.outputs)
    identity = secrets.token_hex(16)
    spec = Spec(identity, options.batch, inputs, outputs, graph.structure, circuit.codec)
    return Program(spec, circuit)
