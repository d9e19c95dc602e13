"""Calls of the CPU and CUDA kernels, as XLA custom calls."""

import dataclasses
import functools
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._runtime import backend, programs, sharding
from jax_he._runtime.basis import Basis, TableFormat, limb_table, make_twiddles, stored_twiddles
from jax_he._runtime.donation import overwrite_if_donated
from jax_he._runtime.sharding import Body
from jax_he._runtime.signature import Shape, Signature
from jax_he._runtime.words import Array, Table, is_traced

# A call whose batch needs more scratch than this works through it in parts.
_SCRATCH_BYTES = 2 << 30


@dataclasses.dataclass(unsafe_hash=True, slots=True)
class Target:
    """A native call. ffi/parse/ has each target's operands, tables and attributes.

    Targets are equal if one compiled program serves them. The tables and the moduli of the bases
    are that program's operands, so they are not compared, and rings of one shape share it.
    """

    name: str
    attributes: Mapping[str, int] = dataclasses.field(default_factory=dict, compare=False)
    tables: Sequence[Table] = dataclasses.field(default=(), compare=False)
    # The main basis, then the auxiliary one.
    bases: Sequence[Basis] = dataclasses.field(default=(), compare=False)
    transforms: bool = False  # whether the bases come with twiddles
    scratch_rows: int = 0  # for one batch element
    scratch_words: int = 0  # instead of rows: 64-bit words that every batch element gets at once
    in_place: bool = False  # whether the result takes the first operand's buffer
    may_overwrite: bool = False  # whether it takes that buffer if it was donated
    # What the program knows of each basis, and every attribute that the handler gets.
    formats: tuple[TableFormat, ...] = dataclasses.field(init=False)
    all_attributes: tuple[tuple[str, int], ...] = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.formats = tuple(basis.table_format for basis in self.bases)
        attributes = {**self.attributes, **backend.limits()}
        for prefix, table_format in zip(("", "auxiliary_"), self.formats, strict=False):
            attributes |= {prefix + name: x for name, x in table_format.attributes().items()}
        self.all_attributes = tuple(attributes.items())


def _scratch_shape(target: Target, batch: Shape) -> Shape:
    """Rows for as many batch elements as are worked on at once."""
    degree = target.formats[0].degree
    at_once = min(math.prod(batch), _SCRATCH_BYTES // (8 * degree * target.scratch_rows))
    if backend.home_platform() == "cpu":
        at_once = min(at_once, os.cpu_count() or 1)
    return max(at_once, 1) * target.scratch_rows, degree, 2


def _basis_operands(target: Target, bases: list[tuple[Any, Any]]) -> list[jax.Array]:
    """For each basis, its primes' constants and, if the target transforms, their twiddles."""
    operands = []
    for (limbs, stored), table_format in zip(bases, target.formats, strict=True):
        operands.append(limbs)
        if target.transforms:
            make = functools.partial(make_twiddles, limbs, table_format)
            # Each platform orders its twiddles its own way, so the stored ones serve only one.
            home = {backend.home_platform(): lambda stored=stored: stored}
            operands.append(
                make() if stored is None else lax.platform_dependent(default=make, **home)
            )
    return operands


def _make_body(target: Target, signature: Signature) -> Body:
    def on_one_device(operands: list[Any], tables: list[Any]) -> list[jax.Array]:
        batch, shapes = signature.batch(operands), signature.shapes(operands)
        # Handlers broadcast by themselves, up to some rank. An operand that becomes the result
        # must have the whole batch in any case.
        too_many_axes = len(batch) > backend.extension().max_batch_rank
        count = len(operands) if too_many_axes else int(target.in_place)
        expanded = [jnp.broadcast_to(x, batch + x.shape[len(batch) :]) for x in operands[:count]]
        # Handlers never allocate, so their scratch is one more result.
        if target.scratch_rows:
            shapes.append(_scratch_shape(target, batch))
        if target.scratch_words:
            shapes.append((*batch, target.scratch_words, 2))

        def custom_call(overwrite: bool, *arrays: Any) -> Any:
            return jax.ffi.ffi_call(
                backend.target_name(target.name),
                [jax.ShapeDtypeStruct(shape, np.uint32) for shape in shapes],
                input_output_aliases={0: 0} if overwrite else None,
            )(*arrays, **{name: np.int64(value) for name, value in target.all_attributes})

        arrays = sharding.vary_alike([*expanded, *operands[count:], *tables])
        if target.may_overwrite:
            return [overwrite_if_donated(lambda *given: custom_call(*given)[0], *arrays)]
        return list(custom_call(target.in_place, *arrays)[: len(signature.results)])

    def body(operands: list[Any], constants: Any) -> list[jax.Array]:
        own_tables, bases = constants
        tables = [*own_tables, *_basis_operands(target, bases)]
        return sharding.partitioned(on_one_device, signature.labels(operands), operands, tables)

    return body


def run(target: Target, arrays: list[Array], signature: Signature) -> list[jax.Array]:
    traced = is_traced(*arrays)
    bases = [
        (limb_table(basis).words, stored_twiddles(basis, traced) if target.transforms else None)
        for basis in target.bases
    ]
    program = programs.program(target.name, _make_body, target, signature)
    return program(arrays, ([table.words for table in target.tables], bases))
