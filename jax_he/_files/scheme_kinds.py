"""What an RLWE scheme needs for files: it declares its parameters and its classes here.

Its keys need nothing more, since their classes are shared.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jax_he._circuits.matrices import Matrix, step_counts
from jax_he._errors import OperandTypeError
from jax_he._files import history
from jax_he._files.container import malformed
from jax_he._files.decode_values import Axis, Builder, ValueReader, between, exactly
from jax_he._files.description import Node, field, list_field
from jax_he._files.encode_values import ValueWriter
from jax_he._files.fields import Fields
from jax_he._files.kinds import Kind, declare, declare_parameters
from jax_he._files.masks import with_masks
from jax_he._files.parameter_sets import ParameterKind, checked_parameters
from jax_he._ring.batched import Batched
from jax_he._rlwe.ciphertext import MAX_SIZE, Ciphertext
from jax_he._rlwe.encryption import SeededCiphertext
from jax_he._rlwe.parameters import MAX_MODULUS_BITS, RlweParameters

# The static attributes that the nodes below have entries for.
_SHARED_STATIC = ("params", "ntt_form", "rows", "columns")


def level_axes(params: RlweParameters) -> list[Axis]:
    """The axes of a polynomial at any level that can hold a message."""
    limbs = between(params._least_level, len(params.moduli), "primes")
    return [limbs, exactly(params.degree, "coefficients")]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scheme:
    """A scheme's classes, and what they add to the shared ones.

    Attributes:
      parameters, ciphertext, seeded_ciphertext: its classes.
      matrix: its class of matrices, if that has the shared layout.
      parameter_types: each `type` that files give its parameter sets, with the fields that this
        adds to those of `RlweParameters`. A set gets the first that leaves out only defaults.
      plain_modulus: for a scheme that format version 1 could hold, what bounds the coefficients of
        a matrix that was stored without their norms.
      read_own_static: checks and gives the static attributes that its ciphertexts and matrices add
        to the shared ones, such as a scale.
      check_ciphertext: raises if those do not suit the rest of a ciphertext.
    """

    parameters: type[RlweParameters]
    ciphertext: type[Ciphertext]
    seeded_ciphertext: type[SeededCiphertext]
    matrix: type[Matrix] | None = None
    parameter_types: Mapping[str, Mapping[str, type]]
    plain_modulus: Callable[[Any], int | None] = lambda _: None
    read_own_static: Callable[[Fields], Mapping[str, Any]] = lambda _: {}
    check_ciphertext: Callable[[Any], None] = lambda _: None

    def declare(self) -> None:
        names, cls = tuple(self.parameter_types), self.parameters
        declare_parameters(ParameterKind(names, cls, self._write_parameters, self._read_parameters))
        declare(
            Kind("ciphertext", self.ciphertext, _write_ciphertext, self._read_ciphertext, cls),
            Kind("ciphertext", self.seeded_ciphertext, _write_seeded, self._read_ciphertext, cls),
        )
        if self.matrix:
            read_matrix = functools.partial(self._read_matrix, self.matrix)
            declare(Kind("matrix", self.matrix, _write_matrix, read_matrix, cls))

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
        params, seeded = reader.params, "seeds" in reader
        own = self._read_static(reader, self.seeded_ciphertext if seeded else self.ciphertext)
        ntt_form = "ntt_form" in reader and reader.entry("ntt_form", bool)
        if seeded and ntt_form:
            raise malformed("A seeded ciphertext is in NTT form")
        size = [] if seeded else [between(2, MAX_SIZE, "polynomials")]
        words, batch = reader.residues(params.moduli, size + level_axes(params))
        seeds = reader.seeds(batch) if seeded else None
        tags = history.read_tags(reader, batch)

        def build() -> Ciphertext:
            form = self.ciphertext._works_in_ntt_form if seeded else ntt_form
            polynomials = with_masks(params._chain, words(), seeds(), form) if seeds else words()
            ct = self.ciphertext._make(
                params=params, ntt_form=form, _words=polynomials, _tag=tags(), **own()
            )
            self.check_ciphertext(ct)
            return ct

        return build

    def _read_matrix(self, cls: type[Matrix], reader: ValueReader) -> Builder:
        params, own = reader.params, self._read_static(reader, cls)
        rows, columns = size = reader.entry("rows", int), reader.entry("columns", int)
        if not all(1 <= count <= params.degree for count in size):
            raise malformed(f"There is no matrix of size {size!s:.80} at degree {params.degree}")
        giants, babies = step_counts(params.degree, size)
        steps = [exactly(giants, "giant steps"), exactly(babies, "baby steps")]
        words, batch = reader.residues(params.moduli, steps + level_axes(params))
        norms = history.read_norms(reader, (*batch, giants, babies), self.plain_modulus(params))
        valid = (
            reader.booleans("valid", batch) if reader.version > 1 else lambda: np.ones(batch, bool)
        )

        def build() -> Matrix:
            leaves = {"_words": words(), "_norm": norms(), "valid": valid()}
            return cls._make(params=params, rows=rows, columns=columns, **leaves, **own())

        return build


def _own_static(cls: type[Batched]) -> list[str]:
    return [name for name in cls._static if name not in _SHARED_STATIC]


def _write_static(value: Any, writer: ValueWriter) -> Node:
    node: Node = {"ntt_form": True} if getattr(value, "ntt_form", False) else {}
    if names := _own_static(type(value)):
        node["fields"] = writer.fields({name: getattr(value, name) for name in names})
    return {**node, "parameters": writer.parameters(value.params)}


def _write_ciphertext(ct: Ciphertext, writer: ValueWriter) -> Node:
    return {
        "residues": writer.residues(ct._words, ct.params.degree, ct.params.moduli),
        "tag": writer.integers("tag", ct._tag),
        **_write_static(ct, writer),
    }


def _write_seeded(ct: SeededCiphertext, writer: ValueWriter) -> Node:
    return {
        "residues": writer.residues(ct._body, ct.params.degree, ct.params.moduli),
        "seeds": writer.seeds(ct._mask_seed),
        "tag": writer.integers("tag", ct._tag),
        **_write_static(ct, writer),
    }


def _write_matrix(matrix: Matrix, writer: ValueWriter) -> Node:
    return {
        "rows": matrix.rows,
        "columns": matrix.columns,
        "residues": writer.residues(matrix._words, matrix.params.degree, matrix.params.moduli),
        "valid": writer.array("valid", matrix.valid),
        "norm": writer.integers("norm", matrix._norm),
        **_write_static(matrix, writer),
    }
