"""Seeds drawn from the operating system each time a program runs.

A draw is a primitive of its own because `vmap` calls an ordinary batching rule only when an operand
is mapped, and would otherwise hand one seed to every element. Its one operand, the anchor, is a
zero that is computed from whatever the seeds are for. It only makes the draw depend on that.
"""

import functools
import math
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jax.interpreters import batching, mlir, partial_eval

from jax_he._runtime import backend, guards
from jax_he._runtime.draws import DRAW
from jax_he._runtime.sharding import vary_over
from jax_he._runtime.signature import Operand
from jax_he._runtime.words import Array

SEED_SHAPE = (8, 1)


def _from_system(shape: tuple[int, ...]) -> np.ndarray:
    return np.frombuffer(os.urandom(32 * math.prod(shape)), np.uint32).reshape(shape + SEED_SHAPE)


@DRAW.def_impl
def _run_eagerly(_anchor: Any, *, shape: tuple[int, ...], native: bool) -> jax.Array:
    return jnp.asarray(_from_system(shape))


@DRAW.def_abstract_eval
def _result_type(anchor: Any, *, shape: tuple[int, ...], native: bool) -> Any:
    shape += SEED_SHAPE
    whole = anchor.sharding.update(spec=jax.P(*[None] * len(shape)))
    return anchor.update(shape=shape, sharding=whole)


def _add_batch_axis(
    axis: Any, operands: Any, _axes: Any, *, shape: tuple[int, ...], native: bool
) -> tuple[jax.Array, int]:
    anchor = operands[0].sum(dtype=jnp.uint32)
    seeds = DRAW.bind(anchor, shape=(axis.size, *shape), native=native)
    return guards.along_mapped_axis(axis, seeds), 0


def _refuse_hoisting(trace: Any, anchor: Any, **parameters: Any) -> Any:
    """Linearizing splits a program in two, and runs only once the part whose inputs it knows."""
    if anchor.is_known():
        raise guards.loop_refusal()
    return trace.default_process_primitive(DRAW, [anchor], parameters)


def _lower(context: Any, _anchor: Any, *, shape: tuple[int, ...], native: bool) -> Any:
    context = context.replace(avals_in=[])
    # In a partitioned program every device would draw its own "replicated" seeds. A callback runs
    # on one device, and XLA shares its result.
    devices = context.module_context.axis_context
    alone = getattr(devices, "num_devices", 1) == 1
    if native and alone:
        lower = jax.ffi.ffi_lowering(backend.target_name("entropy"), has_side_effect=True)
        return lower(context, **jax.tree.map(np.int64, backend.limits()))

    def call() -> jax.Array:
        result = jax.ShapeDtypeStruct(shape + SEED_SHAPE, np.uint32)
        seeds = io_callback(functools.partial(_from_system, shape), result)
        if alone:
            return seeds
        # Otherwise "on one device" spreads to the users of the seeds, where JAX cannot express it.
        # JAX 0.12 drops a constraint that directly follows the callback, hence the barrier.
        seeds = jax.lax.optimization_barrier(seeds)
        mesh = devices.abstract_mesh or jax.sharding.AbstractMesh((devices.num_devices,), ("all",))
        mesh = mesh.update_axis_types(dict.fromkeys(mesh.axis_names, jax.sharding.AxisType.Auto))
        with jax.sharding.use_abstract_mesh(mesh):
            return jax.lax.with_sharding_constraint(seeds, jax.P())

    return mlir.lower_fun(call, multiple_results=False)(context)


batching.fancy_primitive_batchers[DRAW] = _add_batch_axis
partial_eval.custom_partial_eval_rules[DRAW] = _refuse_hoisting
mlir.register_lowering(DRAW, _lower)
guards.install()


def _seeds(anchor: Array, rank: int, shape: tuple[int, ...], native: bool) -> jax.Array:
    mesh = jax.sharding.get_abstract_mesh()

    def draw(scalar: jax.Array) -> jax.Array:
        varying = vary_over(mesh.axis_names if mesh.manual_axes else (), scalar)
        return DRAW.bind(varying, shape=shape, native=native)

    scalar = anchor[..., :0].sum(dtype=jnp.uint32)
    if mesh.manual_axes and (rest := (*mesh.auto_axes, *mesh.explicit_axes)):
        # Devices along the other axes hold copies of one value, so they must agree on its seeds.
        return jax.shard_map(
            lambda x: jax.lax.psum(draw(x), rest),
            in_specs=jax.P(),
            out_specs=jax.P(),
            axis_names=set(rest),
        )(scalar)
    layout = jax.typeof(anchor).sharding
    if not any(batch := tuple(layout.spec)[: anchor.ndim - rank]):
        return draw(scalar)
    spec = jax.P(*[None] * (len(shape) - len(batch)), *batch)
    return jax.reshard(draw(scalar), layout.update(spec=spec))


_compiled_seeds = jax.jit(_seeds, static_argnums=(1, 2, 3))


def fresh_seeds(shape: tuple[int, ...], anchor: Operand | None) -> jax.Array:
    """Independent seeds, shaped [*shape, 8, 1].

    `anchor` is what they are for. Depending on it keeps a differentiated `scan` from hoisting the
    draw out of the loop.
    """
    guards.require_fresh_draws()
    guards.require_visible_draw()
    array, rank = anchor or (np.zeros(1, np.uint32), 1)
    return _compiled_seeds(array, rank, shape, backend.uses_native())
