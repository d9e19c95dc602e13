"""64-bit integers as pairs of uint32, which no setting of `jax_enable_x64` can truncate."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Array = jax.Array | np.ndarray


def is_traced(*arrays: object) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def join(words: Array) -> jax.Array:
    """[..., 1 or 2] words as uint64. Needs 64-bit types enabled."""
    if words.shape[-1] == 1:
        return jnp.asarray(words)[..., 0].astype(jnp.uint64)
    return lax.bitcast_convert_type(words, jnp.uint64)


def split(values: jax.Array, count: int) -> jax.Array:
    """The low `count` words of 64-bit integers, on a new last axis."""
    if count == 1:
        return values.astype(jnp.uint32)[..., None]
    return lax.bitcast_convert_type(values.astype(jnp.uint64), jnp.uint32)


def split_on_host(values: np.ndarray, count: int = 2) -> np.ndarray:
    """Like `split`, for any integers that fit; negative ones become two's complement."""
    kind = "<u4" if count == 1 else "<i8" if values.dtype.kind == "i" else "<u8"
    return np.array(values[..., None], kind, order="C").view("<u4")


def make_constant(make: Callable[[], jax.Array], device: Any) -> jax.Array:
    """Makes an array that any program can use, whatever is being traced and under whichever mesh.

    JAX keeps that state per thread, and offers no other way to leave a mesh while tracing.
    """

    def on_device() -> jax.Array:
        with jax.default_device(device):
            return make()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(on_device).result()


class Table:
    """Constant 64-bit words for a native target, put on the device once."""

    def __init__(self, values: Iterable[int], shape: tuple[int, ...] = (-1,)) -> None:
        words = split_on_host(np.array(list(values), np.uint64).reshape(shape))
        self.words = make_constant(lambda: jax.device_put(words), jax.default_device.value)
