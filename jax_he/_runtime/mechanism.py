"""`run`, through which every operation reaches the active back end.

native.py, reference.py and opencl/ each give the body of a program. programs.py compiles it, with
the rule for `vmap`, and sharding.py keeps its batch split over devices.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax

from jax_he._runtime import backend, exports
from jax_he._runtime.native import Target
from jax_he._runtime.native import run as _run_native
from jax_he._runtime.opencl.callback import run as _run_opencl
from jax_he._runtime.reference import run as _run_reference
from jax_he._runtime.signature import Carried, Operand, Shape, Signature, broadcast_batches

__all__ = ["Carried", "Operand", "Shape", "Target", "broadcast_batches", "run"]

exports.install()


def run(
    reference: Callable[..., Any],
    context: tuple[Hashable, ...],
    operands: Sequence[Operand],
    results: Sequence[Shape],
    target: Callable[[], Target] | None = None,
    carried: Sequence[Carried] = (),
    opencl: str | None = None,
    partition: bool = False,
) -> list[jax.Array]:
    """Applies an operation on the active back end.

    Args:
      reference: called as `reference(*context, *operands)` with 64-bit types enabled. It takes and
        returns uint64 arrays without the word axis, and broadcasts over their batch axes.
      context: what is static about the call.
      operands: the arrays, each with its core rank.
      results: the core shape of each result.
      target: builds the native call. An operation without one is cheap enough that XLA should
        fuse its reference into the neighbours on every back end.
      carried: the core axes that may stay sharded, as the batch axes do.
      opencl: the method of `Device` in opencl/device.py that takes `context`, if there is one.
      partition: whether the reference has a step, such as an FFT, for which XLA would gather a
        sharded batch unless it is told to run the whole on each device's part.
    """
    arrays = [array for array, _ in operands]
    signature = Signature(tuple(rank for _, rank in operands), tuple(results), tuple(carried))
    if opencl is not None and (device := backend.opencl_device.value):
        return _run_opencl(device, opencl, context, arrays, signature)
    if target is not None and backend.uses_native():
        return _run_native(target(), arrays, signature)
    return _run_reference(reference, context, arrays, signature, partition)
