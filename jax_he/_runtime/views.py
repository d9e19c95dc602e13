"""Parts of a GPU's arrays under other shapes, with no program.

A slice or a reshape compiles anew for each shape. The CUDA array interface does not, since it only
describes memory that is already there. All arrays here hold words.
"""

import math
import types
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp

from jax_he._runtime import backend
from jax_he._runtime.signature import Shape

_WORD_BYTES = 4
# In words.
ALIGNMENT = 64


def is_viewable(array: object) -> TypeGuard[jax.Array]:
    """Whether an array lies in one CUDA device's memory, in row-major order."""
    return (
        isinstance(array, jax.Array)
        and backend.home_platform() == "cuda"
        and [device.platform for device in array.devices()] == ["gpu"]
        and array.sharding.memory_kind == "device"
        and array.format.layout.major_to_minor == tuple(range(array.ndim))  # type: ignore[attr-defined]
    )


def view(array: jax.Array, start: int, shape: Shape) -> jax.Array:
    """The words from number `start` on, which must be a multiple of `ALIGNMENT`.

    The view does not own them. The caller keeps `array` alive until all that reads the view is
    done.
    """
    assert start % ALIGNMENT == 0 and start + math.prod(shape) <= array.size
    address = array.block_until_ready().unsafe_buffer_pointer() + _WORD_BYTES * start
    interface = {"data": (address, False), "shape": shape, "typestr": "<u4", "version": 2}
    return jnp.asarray(types.SimpleNamespace(__cuda_array_interface__=interface))


def leading_copy(array: jax.Array, shape: Shape) -> jax.Array:
    """The first words as an array of their own. Like one from the host, JAX is free to move it."""
    copy: Any = jax.device_put(view(array, 0, shape), may_alias=False).block_until_ready()
    return type(copy)(copy.aval, copy.sharding, [copy], committed=False)


def start_download(array: Any) -> Any:
    """An array that NumPy can read in place. A GPU's goes to JAX's pool of pinned memory."""
    if not is_viewable(array):
        return array
    return jax.device_put(array, array.sharding.with_memory_kind("pinned_host"))
