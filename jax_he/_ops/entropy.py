"""Seeds drawn from the operating system each time a program runs.

This is a primitive of its own because `vmap` calls an ordinary batching rule only when an operand
is mapped, and would otherwise hand one seed to every element.
"""

import functools
import math
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jax_he._ops import backend
from jax_he._ops.sampling import SEED_SHAPE
from jax_he._ops.words import Array

_entropy = Primitive("jax_he_entropy")


def _draw(shape: tuple[int, ...]) -> np.ndarray:
    return np.frombuffer(os.urandom(32 * math.prod(shape)), np.uint32).reshape(shape + SEED_SHAPE)


@_entropy.def_impl
def _run_eagerly(_anchor: Any, *, shape: tuple[int, ...], native: bool) -> jax.Array:
    return jnp.asarray(_draw(shape))


@_entropy.def_abstract_eval
def _result_type(anchor: Any, *, shape: tuple[int, ...], native: bool) -> Any:
    shape += SEED_SHAPE
    whole = anchor.sharding.update(spec=jax.P(*[None] * len(shape)))
    return anchor.update(shape=shape, sharding=whole)


def _add_batch_axis(
    axis: Any, operands: Any, _axes: Any, *, shape: tuple[int, ...], native: bool
) -> tuple[jax.Array, int]:
    return _entropy.bind(operands[0].sum(), shape=(axis.size, *shape), native=native), 0


def _lower(context: Any, _anchor: Any, *, shape: tuple[int, ...], native: bool) -> Any:
    context = context.replace(avals_in=[])
    # In a partitioned program every device would draw its own "replicated" seeds. A callback runs
    # on one device, and XLA shares its result.
    if native and getattr(context.module_context.axis_context, "num_devices", 1) == 1:
        lower = jax.ffi.ffi_lowering(backend.target_name("entropy"), has_side_effect=True)
        return lower(context, avoid=np.int64(0))
    result = jax.ShapeDtypeStruct(shape + SEED_SHAPE, np.uint32)
    call = functools.partial(io_callback, functools.partial(_draw, shape), result)
    return mlir.lower_fun(call, multiple_results=False)(context)


batching.fancy_primitive_batchers[_entropy] = _add_batch_axis
mlir.register_lowering(_entropy, _lower)


def _seeds(anchor: Array | None, shape: tuple[int, ...], native: bool) -> jax.Array:
    scalar = jnp.ravel(0 if anchor is None else anchor)[:1].astype(jnp.uint32).sum(dtype=jnp.uint32)
    varying = jax.typeof(scalar).manual_axis_type.varying
    if axes := tuple(a for a in jax.sharding.get_abstract_mesh().manual_axes if a not in varying):
        scalar = jax.lax.pcast(scalar, axes, to="varying")
    return _entropy.bind(scalar, shape=shape, native=native)


_compiled_seeds = jax.jit(_seeds, static_argnums=(1, 2))


def fresh_seeds(shape: tuple[int, ...], anchor: Array | None) -> jax.Array:
    """Independent seeds, shaped [*shape, 8, 1].

    `anchor` is what they are for. Depending on it keeps a differentiated `scan` from hoisting the
    draw out of the loop.
    """
    return _compiled_seeds(anchor, shape, backend.active_backend() == "native")
