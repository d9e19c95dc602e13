"""64-bit integers as pairs of uint32, which no setting of `jax_enable_x64` can truncate."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

Array = jax.Array | np.ndarray


def _in_row_major_order(x: jax.Array) -> jax.Array:
    return with_layout_constraint(x, Layout(major_to_minor=tuple(range(x.ndim))))


# XLA's GPU compiler can give the two sides of a bitcast between widths different layouts, and then
# reads the memory of one as the other, which permutes the values unseen. This identity fixes a
# layout there. On the CPU it would only hinder fusion.
_pinned = Primitive("jax_he_row_major")
_pinned.def_impl(lambda x: x)
_pinned.def_abstract_eval(lambda x: x)
batching.defvectorized(_pinned)
mlir.register_lowering(_pinned, lambda _context, x: [x])
mlir.register_lowering(_pinned, mlir.lower_fun(_in_row_major_order, False), platform="gpu")


def bitcast(x: Array, dtype: type) -> jax.Array:
    return _pinned.bind(lax.bitcast_convert_type(_pinned.bind(x), dtype))


def is_traced(*arrays: object) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def join(words: Array) -> jax.Array:
    """[..., 1 or 2] words as uint64. Needs 64-bit types enabled."""
    if words.shape[-1] == 1:
        return jnp.asarray(words)[..., 0].astype(jnp.uint64)
    return bitcast(words, jnp.uint64)


def split(values: jax.Array, count: int) -> jax.Array:
    """The low `count` words of 64-bit integers, on a new last axis."""
    if count == 1:
        return values.astype(jnp.uint32)[..., None]
    return bitcast(values.astype(jnp.uint64), jnp.uint32)


def split_on_host(values: np.ndarray, count: int = 2) -> np.ndarray:
    """Like `split`, for any integers that fit; negative ones become two's complement."""
    kind = "<u4" if count == 1 else "<i8" if values.dtype.kind == "i" else "<u8"
    return np.array(values[..., None], kind, order="C").view("<u4")


def make_constant(make: Callable[[], jax.Array], device: Any) -> jax.Array:
    """Makes an array that any program can use, whatever is being traced and under whichever mesh.

    It is made on a new thread. JAX keeps the current trace and mesh for each thread, and offers no
    other way to leave a mesh while tracing.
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
