"""The one place where an operation's reference, native target and batching are wired together."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._errors import MismatchError
from jax_he._ops import backend, words
from jax_he._ops.basis import Arithmetic, Basis, limb_table, make_twiddles, stored_twiddles
from jax_he._ops.words import Array, Table

Shape = tuple[int, ...]
# An array and the number of its core axes, the word axis among them.
Operand = tuple[Array, int]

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
    in_place: bool = False  # whether the result takes the first operand's buffer


class _Signature(NamedTuple):
    ranks: tuple[int, ...]
    results: tuple[Shape, ...]


class _NativeCall(NamedTuple):
    """All that a compiled call depends on. Moduli are not here, so rings of one shape share it."""

    name: str
    attributes: tuple[tuple[str, int], ...]
    bases: tuple[tuple[int, int, Arithmetic], ...]  # degree, bits, arithmetic
    transforms: bool
    scratch_rows: int
    in_place: bool


def broadcast_batches(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise MismatchError(
            f"The batch shapes {listed} do not broadcast together. Reshape or index one of them."
        ) from None


def _program(
    name: str, signature: _Signature, body: Callable[[Shape, list[Any], Any], list[jax.Array]]
) -> Callable[..., list[jax.Array]]:
    """Compiles `body(batch, operands, tables)`. `vmap` calls it again with one more batch axis."""

    @jax.custom_batching.custom_vmap
    def mapped(operands: list[Any], tables: Any) -> list[jax.Array]:
        own = [x.shape[: x.ndim - rank] for x, rank in zip(operands, signature.ranks, strict=True)]
        return body(broadcast_batches(*own), operands, tables)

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
        pad = [range(max(ranks) - rank) for rank in ranks]
        return mapped(list(map(lax.expand_dims, operands, pad)), tables)

    aligned.__name__ = f"jax_he_{name}"
    compiled = jax.jit(aligned)
    return compiled


def _zeros(batch: Shape, signature: _Signature) -> list[jax.Array]:
    return [jnp.zeros(batch + core, jnp.uint32) for core in signature.results]


@functools.lru_cache(maxsize=_CACHED_PROGRAMS)
def _reference_program(
    reference: Callable[..., Any], context: tuple[Hashable, ...], signature: _Signature
) -> Callable[..., list[jax.Array]]:
    def body(batch: Shape, operands: list[Any], _tables: None) -> list[jax.Array]:
        if not math.prod(batch):
            return _zeros(batch, signature)
        with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
            values = reference(*context, *map(words.join, operands))
            values = values if isinstance(values, tuple) else (values,)
            return [
                jnp.broadcast_to(words.split(value, core[-1]), batch + core)
                for value, core in zip(values, signature.results, strict=True)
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
    def body(batch: Shape, operands: list[Any], constants: Any) -> list[jax.Array]:
        if not math.prod(batch):
            return _zeros(batch, signature)
        dense = len(operands) if len(batch) > _MAX_BATCH_RANK else int(call.in_place)
        operands = [
            jnp.broadcast_to(x, batch + x.shape[len(batch) :]) for x in operands[:dense]
        ] + (operands[dense:])
        shapes = [batch + core for core in signature.results]
        if call.scratch_rows:
            shapes.append(_scratch_shape(call, batch))
        tables, bases = constants
        results = jax.ffi.ffi_call(
            backend.target_name(call.name),
            [jax.ShapeDtypeStruct(shape, np.uint32) for shape in shapes],
            input_output_aliases={0: 0} if call.in_place else None,
        )(
            *operands,
            *tables,
            *_basis_operands(call, bases),
            **{name: np.int64(value) for name, value in call.attributes},
        )
        return list(results[: len(signature.results)])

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
        target.in_place,
    )
    traced = words.is_traced(*arrays)
    bases = [
        (limb_table(basis).words, stored_twiddles(basis, traced) if target.transforms else None)
        for basis in target.bases
    ]
    return _native_program(call, signature)(arrays, ([t.words for t in target.tables], bases))


def run(
    reference: Callable[..., Any],
    context: tuple[Hashable, ...],
    operands: Sequence[Operand],
    results: Sequence[Shape],
    target: Callable[[], Target] | None = None,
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
    """
    arrays = [array for array, _ in operands]
    signature = _Signature(tuple(rank for _, rank in operands), tuple(results))
    if target is not None and backend.active_backend() == "native":
        return _run_native(target(), arrays, signature)
    return _reference_program(reference, context, signature)(arrays, None)
