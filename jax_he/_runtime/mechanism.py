"""The one place where an operation's reference, kernels, batching and sharding meet."""

import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.buffer_callback import buffer_callback
from jax.experimental.custom_partitioning import custom_partitioning

from jax_he._errors import MismatchError
from jax_he._runtime import backend, words
from jax_he._runtime.basis import Arithmetic, Basis, limb_table, make_twiddles, stored_twiddles
from jax_he._runtime.donation import overwrite_if_donated
from jax_he._runtime.words import Array, Table

Shape = tuple[int, ...]
# An array and the number of its core axes, the word axis among them.
Operand = tuple[Array, int]
# Axes with one label may be split over devices together; an axis without one must stay whole.
Labels = list[int | None]
Body = Callable[[list[Any], Any], list[jax.Array]]

_CACHED_PROGRAMS = 512
_SCRATCH_BYTES = 2 << 30
# Handlers follow four separate runs of axes in an operand, which eight batch axes cannot exceed.
_MAX_BATCH_RANK = 8


@dataclasses.dataclass
class Target:
    """A native call. ffi/parse.cc has each target's operands, tables and attributes."""

    name: str
    attributes: Mapping[str, int] = dataclasses.field(default_factory=dict)
    tables: Sequence[Table] = ()
    bases: Sequence[Basis] = ()  # the main one, then the auxiliary one
    transforms: bool = False  # whether the bases come with twiddles
    scratch_rows: int = 0  # for one batch element
    scratch_words: int = 0  # instead of rows: 64-bit words that every batch element gets at once
    in_place: bool = False  # whether the result takes the first operand's buffer
    may_overwrite: bool = False  # whether it takes that buffer if it was donated


class Carried(NamedTuple):
    """A core axis that goes from an operand to the results untouched, so it may stay sharded."""

    operand: int
    axis: int  # both count from the end
    result_axis: int


class _Signature(NamedTuple):
    ranks: tuple[int, ...]
    results: tuple[Shape, ...]
    carried: tuple[Carried, ...]

    def batch(self, operands: Sequence[Any]) -> Shape:
        pairs = zip(operands, self.ranks, strict=True)
        return broadcast_batches(*(x.shape[: x.ndim - rank] for x, rank in pairs))

    def shapes(self, operands: Sequence[Any]) -> list[Shape]:
        """The results' shapes, for whole operands or for one device's parts of them."""
        shapes = [list(self.batch(operands) + core) for core in self.results]
        for shape in shapes:
            for operand, axis, result_axis in self.carried:
                shape[result_axis] = operands[operand].shape[axis]
        return list(map(tuple, shapes))

    def labels(self, operands: Sequence[Any]) -> list[Labels]:
        """For each operand and then each result, a number on each axis that may be split."""
        batch = self.batch(operands)
        labels: list[Labels] = [
            [i if i < len(batch) and size == batch[i] else None for i, size in enumerate(shape)]
            for shape in [*(x.shape for x in operands), *self.shapes(operands)]
        ]
        for label, (operand, axis, result_axis) in enumerate(self.carried, len(batch)):
            labels[operand][axis] = label
            for result in labels[len(operands) :]:
                result[result_axis] = label
        return labels


class _NativeCall(NamedTuple):
    """All that a compiled call depends on. Moduli are not here, so rings of one shape share it."""

    name: str
    attributes: tuple[tuple[str, int], ...]
    bases: tuple[tuple[int, int, Arithmetic], ...]  # degree, bits, arithmetic
    transforms: bool
    scratch_rows: int
    scratch_words: int
    in_place: bool
    may_overwrite: bool


def broadcast_batches(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise MismatchError(
            f"The batch shapes {listed} do not broadcast together. Reshape or index one of them."
        ) from None


def _varying(array: Any) -> frozenset[Any]:
    return jax.typeof(array).manual_axis_type.varying


def vary_over(axes: Sequence[Any], array: Any) -> Any:
    """Tells `shard_map` that an array may differ along these mesh axes. Costs nothing."""
    missing = tuple(axis for axis in axes if axis not in _varying(array))
    return lax.pcast(array, missing, to="varying") if missing else array


def _varying_axes(arrays: Sequence[Any]) -> list[Any]:
    manual = jax.sharding.get_abstract_mesh().manual_axes
    return [axis for axis in manual if any(axis in _varying(x) for x in arrays)]


def _vary_alike(arrays: Sequence[Any]) -> list[Any]:
    axes = _varying_axes(arrays)
    return [vary_over(axes, x) for x in arrays]


def _shardings(mesh: Any, labels: Sequence[Labels], given: Sequence[Any]) -> list[Any]:
    """A sharding for each list of labels. Where the `given` ones conflict, the earlier wins."""
    chosen: dict[int | None, tuple[Any, ...]] = {}
    for own, sharding in zip(labels, given, strict=False):
        for label, entry in zip(own, tuple(sharding.spec), strict=False):
            axes = entry if isinstance(entry, tuple) else (entry,)
            taken = {None, *itertools.chain(*chosen.values())}
            if label is not None and axes and taken.isdisjoint(axes):
                chosen.setdefault(label, axes)
    return [jax.NamedSharding(mesh, jax.P(*map(chosen.get, own))) for own in labels]


def _typed(body: Body, labels: list[Labels], operands: list[Any], tables: Any) -> list[jax.Array]:
    """Gives the results the types that explicit and manual mesh axes call for."""
    operands, given = _vary_alike(operands), [jax.typeof(x).sharding for x in operands]
    if mesh := next((s.mesh for s in given if s.mesh.explicit_axes), None):
        results = _shardings(mesh, labels, given)[len(operands) :]
        body = jax.sharding.auto_axes(body, axes=mesh.explicit_axes, out_sharding=results)
    axes = _varying_axes(operands)
    return [vary_over(axes, x) for x in body(operands, tables)]


def _rule(labels: list[Labels], inputs: int) -> dict[str, Any]:
    """The labels in Shardy's notation, where every axis needs a name."""
    names = [
        [f"whole{i}_{j}" if label is None else f"split{label}" for j, label in enumerate(own)]
        for i, own in enumerate(labels)
    ]
    terms = [" ".join(own) for own in names]
    return {
        "sharding_rule": f"{', '.join(terms[:inputs])} -> {', '.join(terms[inputs:])}",
        "need_replication_factors": tuple(n for n in itertools.chain(*names) if "whole" in n),
    }


def _partitioned(
    body: Body, labels: list[Labels], operands: list[Any], tables: list[Any]
) -> list[jax.Array]:
    """Lets XLA run a custom call on each device's part, where it would gather the operands.

    For one device, this lowers to just `body`.
    """
    if jax.sharding.get_abstract_mesh().manual_axes:
        return body(operands, tables)
    count, inputs = len(operands), len(operands) + len(tables)
    whole: list[Labels] = [[None] * x.ndim for x in tables]
    labels = labels[:count] + whole + labels[count:]

    def flat(*arrays: Any) -> list[jax.Array]:
        return body(list(arrays[:count]), arrays[count:])

    def partition(mesh: Any, arguments: Any, results: Any) -> tuple[Any, ...]:
        given = [x.sharding for x in (*results, *arguments)]
        if mesh.empty:  # The shardings have no named axes to follow.
            mesh, given = jax.sharding.Mesh(np.array(list(given[0].device_set)), "all"), []
        shardings = _shardings(mesh, labels[inputs:] + labels[:inputs], given)
        return mesh, flat, shardings[: len(results)], tuple(shardings[len(results) :])

    def without_shardy(mesh: Any, arguments: Any, _results: Any) -> Any:
        return _shardings(mesh, labels, [x.sharding for x in arguments])[inputs:]

    call = custom_partitioning(flat)
    call.def_partition(partition, without_shardy, **_rule(labels, inputs))
    return call(*operands, *tables)


def _program(name: str, signature: _Signature, body: Body) -> Callable[..., list[jax.Array]]:
    """Compiles `body(operands, tables)`. `vmap` calls it again with one more batch axis."""

    def nonempty(operands: list[Any], tables: Any) -> list[jax.Array]:
        if math.prod(signature.batch(operands)):
            return body(operands, tables)
        return [jnp.zeros(shape, jnp.uint32) for shape in signature.shapes(operands)]

    @jax.custom_batching.custom_vmap
    def mapped(operands: list[Any], tables: Any) -> list[jax.Array]:
        return _typed(nonempty, signature.labels(operands), operands, tables)

    @mapped.def_vmap
    def add_batch_axis(
        _size: int, is_mapped: Any, operands: list[Any], tables: Any
    ) -> tuple[list[jax.Array], list[bool]]:
        # A `cond` with a mapped predicate maps all that its branches use, tables too.
        tables = jax.tree.map(lambda x, m: x.max(0, initial=0) if m else x, tables, is_mapped[1])
        operands = [x if m else x[None] for x, m in zip(operands, is_mapped[0], strict=True)]
        if not any(is_mapped[0]):
            return [x[0] for x in compiled(operands, tables)], [False] * len(signature.results)
        return compiled(operands, tables), [True] * len(signature.results)

    def aligned(operands: list[Any], tables: Any) -> list[jax.Array]:
        ranks = [x.ndim - rank for x, rank in zip(operands, signature.ranks, strict=True)]
        if min(ranks) < 0:
            raise MismatchError(
                "A key, ciphertext or polynomial with no batch axis was mapped over. Give it "
                "in_axes=None, or stack several with he.stack."
            )
        pad = [range(max(ranks) - rank) for rank in ranks]
        return mapped(list(map(lax.expand_dims, operands, pad)), tables)

    aligned.__name__ = f"jax_he_{name}"
    compiled = jax.jit(aligned)
    return compiled


@functools.lru_cache(maxsize=_CACHED_PROGRAMS)
def _reference_program(
    reference: Callable[..., Any], context: tuple[Hashable, ...], signature: _Signature
) -> Callable[..., list[jax.Array]]:
    def body(operands: list[Any], _tables: None) -> list[jax.Array]:
        with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
            values = reference(*context, *map(words.join, operands))
            values = values if isinstance(values, tuple) else (values,)
            return [
                jnp.broadcast_to(words.split(value, shape[-1]), shape)
                for value, shape in zip(values, signature.shapes(operands), strict=True)
            ]

    return _program(reference.__name__.lstrip("_"), signature, body)


def _scratch_shape(call: _NativeCall, batch: Shape) -> Shape:
    degree = call.bases[0][0]
    slots = min(math.prod(batch), _SCRATCH_BYTES // (8 * degree * call.scratch_rows))
    if backend.home_platform() == "cpu":
        slots = min(slots, os.cpu_count() or 1)
    return max(slots, 1) * call.scratch_rows, degree, 2


def _basis_operands(call: _NativeCall, bases: list[tuple[Any, Any]]) -> list[jax.Array]:
    operands = []
    for (limbs, stored), description in zip(bases, call.bases, strict=True):
        operands.append(limbs)
        if call.transforms:
            make = functools.partial(make_twiddles, limbs, *description)
            # Each platform orders its twiddles its own way.
            home = {backend.home_platform(): lambda stored=stored: stored}
            operands.append(
                make() if stored is None else lax.platform_dependent(default=make, **home)
            )
    return operands


@functools.lru_cache(maxsize=_CACHED_PROGRAMS)
def _native_program(call: _NativeCall, signature: _Signature) -> Callable[..., list[jax.Array]]:
    def on_one_device(operands: list[Any], tables: list[Any]) -> list[jax.Array]:
        batch, shapes = signature.batch(operands), signature.shapes(operands)
        dense = len(operands) if len(batch) > _MAX_BATCH_RANK else int(call.in_place)
        operands = [
            jnp.broadcast_to(x, batch + x.shape[len(batch) :]) for x in operands[:dense]
        ] + (operands[dense:])
        if call.scratch_rows:
            shapes.append(_scratch_shape(call, batch))
        if call.scratch_words:
            shapes.append((*batch, call.scratch_words, 2))

        def custom_call(overwrite: bool, *arrays: Any) -> Any:
            return jax.ffi.ffi_call(
                backend.target_name(call.name),
                [jax.ShapeDtypeStruct(shape, np.uint32) for shape in shapes],
                input_output_aliases={0: 0} if overwrite else None,
            )(*arrays, **{name: np.int64(value) for name, value in call.attributes})

        arrays = _vary_alike([*operands, *tables])
        if call.may_overwrite:
            return [overwrite_if_donated(lambda *given: custom_call(*given)[0], *arrays)]
        return list(custom_call(call.in_place, *arrays)[: len(signature.results)])

    def body(operands: list[Any], constants: Any) -> list[jax.Array]:
        tables = [*constants[0], *_basis_operands(call, constants[1])]
        return _partitioned(on_one_device, signature.labels(operands), operands, tables)

    return _program(call.name, signature, body)


def _run_native(target: Target, arrays: list[Array], signature: _Signature) -> list[jax.Array]:
    attributes = {**target.attributes, "avoid": backend.avoiding.value}
    for prefix, basis in zip(("", "auxiliary_"), target.bases, strict=False):
        attributes |= {f"{prefix}bits": basis.bits, f"{prefix}arithmetic": basis.arithmetic}
    call = _NativeCall(
        target.name,
        tuple(attributes.items()),
        tuple((basis.degree, basis.bits, basis.arithmetic) for basis in target.bases),
        target.transforms,
        target.scratch_rows,
        target.scratch_words,
        target.in_place,
        target.may_overwrite,
    )
    traced = words.is_traced(*arrays)
    bases = [
        (limb_table(basis).words, stored_twiddles(basis, traced) if target.transforms else None)
        for basis in target.bases
    ]
    return _native_program(call, signature)(arrays, ([t.words for t in target.tables], bases))


@functools.lru_cache(maxsize=_CACHED_PROGRAMS)
def _opencl_program(
    device: Any, name: str, context: tuple[Hashable, ...], signature: _Signature
) -> Callable[..., list[jax.Array]]:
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

    return _program(f"opencl_{name}", signature, body)


def run(
    reference: Callable[..., Any],
    context: tuple[Hashable, ...],
    operands: Sequence[Operand],
    results: Sequence[Shape],
    target: Callable[[], Target] | None = None,
    carried: Sequence[Carried] = (),
    opencl: str | None = None,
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
    """
    arrays = [array for array, _ in operands]
    signature = _Signature(tuple(rank for _, rank in operands), tuple(results), tuple(carried))
    if opencl is not None and (device := backend.opencl_device.value):
        return _opencl_program(device, opencl, context, signature)(arrays, None)
    if target is not None and backend.uses_native():
        return _run_native(target(), arrays, signature)
    return _reference_program(reference, context, signature)(arrays, None)
