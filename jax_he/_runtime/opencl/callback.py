"""Runs an operation on an OpenCL device, from a callback in the XLA program."""

from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental.buffer_callback import buffer_callback

from jax_he._runtime import programs
from jax_he._runtime.sharding import Body
from jax_he._runtime.signature import Signature
from jax_he._runtime.words import Array


def _make_body(variant: tuple[Any, str, tuple[Hashable, ...]], signature: Signature) -> Body:
    device, name, context = variant

    def body(operands: list[Any], _tables: None) -> list[jax.Array]:
        launch = getattr(device, name)(*context)
        shapes = [jax.ShapeDtypeStruct(shape, np.uint32) for shape in signature.shapes(operands)]

        def in_place(_context: Any, results: Any, *arrays: Any) -> None:
            launch(*map(np.asarray, (*results, *arrays)))

        def copying(*arrays: Any) -> list[np.ndarray]:
            in_place(None, results := [np.empty(x.shape, x.dtype) for x in shapes], *arrays)
            return results

        # On the CPU, `pure_callback` copies large operands on XLA's threads while it blocks one of
        # them, which deadlocks if there is no other.
        results = lax.platform_dependent(
            *operands,
            cpu=buffer_callback(in_place, shapes),
            default=lambda *arrays: jax.pure_callback(copying, shapes, *arrays),
        )
        # `pure_callback` runs on one device. Without the barrier, that sharding spreads to the
        # results of a program for several, where JAX cannot express it.
        return lax.optimization_barrier(results)

    return body


def run(
    device: Any, name: str, context: tuple[Hashable, ...], arrays: list[Array], signature: Signature
) -> list[jax.Array]:
    """Launches what the method `name` of a `Device` makes of `context`."""
    program = programs.program(f"opencl_{name}", _make_body, (device, name, context), signature)
    return program(arrays, None)
