"""What an RLWE scheme needs for files: it declares its parameters and its classes here.

Its keys need nothing more, since their classes are shared.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jax_he._errors import OperandTypeError
from jax_he._files.container import malformed
from jax_he._files.decode_values import Axis, Builder, ValueReader, between, exactly
from jax_he._files.description import Node, field, list_field
from jax_he._files.encode_values import ValueWriter
from jax_he._files.fields import Fields
from jax_he._files.kinds import Kind, declare, declare_parameters
from jax_he._files.masks import with_masks
from jax_he._files.parameter_sets import ParameterKind, checked_parameters
from jax_he._ring.batched import Batched
from jax_he._rlwe.parameters import MAX_MODULUS_BITS, RlweParameters

# The static attributes that the nodes below have entries for.
_SHARED_STATIC = ("params", "ntt_form", "rows", "columns")


def level_axes(params: RlweParameters) -> list[Axis]:
    """The axes of a polynomial at any level that can hold a message."""
    limbs = between(params._least_level, len(params.moduli), "primes")
    return [limbs, exactly(params.degree, "coefficients")]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scheme:
    """A scheme's classes, and the limits that its stored values are held to.

    Attributes:
      parameters, ciphertext, seeded_ciphertext, matrix: its classes.
      parameter_types: each `type` that files give its parameter sets, with the fields that this
        adds to those of `RlweParameters`. A set gets the first that leaves out only defaults.
      max_size: the most polynomials in a ciphertext.
      step_counts: a matrix's giant steps and baby steps, from the degree and the matrix's size.
      read_own_static: checks and gives the static attributes that its ciphertexts and matrices add
        to the shared ones, such as a scale.
    """

    parameters: type[RlweParameters]
    ciphertext: type[Batched]
    seeded_ciphertext: type[Batched]
    matrix: type[Batched]
    parameter_types: Mapping[str, Mapping[str, type]]
    max_size: int
    step_counts: Callable[[int, Sequence[int]], tuple[int, int]]
    read_own_static: Callable[[Fields], Mapping[str, Any]] = lambda _: {}

    def declare(self) -> None:
        names, cls = tuple(self.parameter_types), self.parameters
        declare_parameters(ParameterKind(names, cls, self._write_parameters, self._read_parameters))
        declare(
            Kind("ciphertext", self.ciphertext, _write_ciphertext, self._read_ciphertext, cls),
            Kind("ciphertext", self.seeded_ciphertext, _write_seeded, self._read_ciphertext, cls),
            Kind("matrix", self.matrix, _write_matrix, self._read_matrix, cls),
        )

    def _write_parameters(self, params: RlweParameters) -> Node:
        stated = {
            entry.name
            for entry in dataclasses.fields(params)
            if getattr(params, entry.name) != entry.default
        }
        for name, own in self.parameter_types.items():
            fields = ("degree", "moduli", "special_moduli", *own)
            if stated <= {*fields, "security"}:
                node = {"type": name, **{key: getattr(params, key) for key in fields}}
                return {**node, "security": params.security and int(params.security)}
        raise OperandTypeError(f"Files have no place for all of the fields of {params}.")

    def _read_parameters(self, node: Node, security: int | None) -> RlweParameters:
        if (claimed := field(node, "security", int, type(None))) not in (None, *MAX_MODULUS_BITS):
            raise malformed(f"The parameters claim the security level {claimed}")
        types = {"degree": int, **self.parameter_types[node["type"]]}
        fields = {name: field(node, name, kind) for name, kind in types.items()}
        fields |= {name: list_field(node, name, int) for name in ("moduli", "special_moduli")}
        return checked_parameters(self.parameters, max(claimed or 0, security or 0) or None, fields)

    def _read_static(self, reader: ValueReader, cls: type[Batched]) -> Builder:
        return reader.fields(self.read_own_static) if _own_static(cls) else dict

    def _read_ciphertext(self, reader: ValueReader) -> Builder:
        params, own = reader.params, self._read_static(reader, self.ciphertext)
        ntt_form = "ntt_form" in reader and reader.entry("ntt_form", bool)
        axes = level_axes(params)
        if "seeds" in reader:
            if ntt_form and "ntt_form" not in self.seeded_ciphertext._static:
                raise malformed("A seeded ciphertext is in NTT form")
            bodies, batch = reader.residues(params.moduli, axes)
            seeds = reader.seeds(batch)

            def words() -> Any:
                return with_masks(params._chain, bodies(), seeds())
        else:
            size = between(2, self.max_size, "polynomials")
            words, batch = reader.residues(params.moduli, [size, *axes])
        return lambda: self.ciphertext._make(
            params=params, ntt_form=ntt_form, _words=words(), **own()
        )

    def _read_matrix(self, reader: ValueReader) -> Builder:
        params, own = reader.params, self._read_static(reader, self.matrix)
        rows, columns = size = reader.entry("rows", int), reader.entry("columns", int)
        if not all(1 <= count <= params.degree for count in size):
            raise malformed(f"There is no matrix of size {size!s:.80} at degree {params.degree}")
        giants, babies = self.step_counts(params.degree, size)
        steps = [exactly(giants, "giant steps"), exactly(babies, "baby steps")]
        axes = steps + level_axes(params)
        words, _ = reader.residues(params.moduli, axes)
        return lambda: self.matrix._make(
            params=params, rows=rows, columns=columns, _words=words(), **own()
        )


def _own_static(cls: type[Batched]) -> list[str]:
    return [name for name in cls._static if name not in _SHARED_STATIC]


def _write_static(value: Any, writer: ValueWriter) -> Node:
    node: Node = {"ntt_form": True} if getattr(value, "ntt_form", False) else {}
    if names := _own_static(type(value)):
        node["fields"] = writer.fields({name: getattr(value, name) for name in names})
    return {**node, "parameters": writer.parameters(value.params)}


def _write_ciphertext(ct: Any, writer: ValueWriter) -> Node:
    return {"residues": writer.residues(ct._words), **_write_static(ct, writer)}


def _write_seeded(ct: Any, writer: ValueWriter) -> Node:
    return {
        "residues": writer.residues(ct._body),
        "seeds": writer.seeds(ct._mask_seed),
        **_write_static(ct, writer),
    }


def _write_matrix(matrix: Any, writer: ValueWriter) -> Node:
    return {
        "rows": matrix.rows,
        "columns": matrix.columns,
        "residues": writer.residues(matrix._words),
        **_write_static(matrix, writer),
    }
