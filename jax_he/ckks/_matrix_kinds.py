"""Matrices in files. Diagonals are stored too: to encode them would let a file multiply itself."""

from typing import Any

import numpy as np

from jax_he._files.fields import Fields
from jax_he._files.kinds import Kind, declare
from jax_he._files.packed_words import PackedWords
from jax_he._ops.tags import NORM_SHAPE
from jax_he.ckks._matrix import Matrix
from jax_he.ckks._ops import floats
from jax_he.ckks._parameters import Parameters

_SIZES = range(1, 1 << 31)


def _primes(matrix: Matrix) -> tuple[int, ...]:
    return matrix.params._chain.working_basis(matrix._stored[1]).moduli


def _write(matrix: Matrix) -> dict[str, Any]:
    fields = {
        "parameters": matrix.params,
        "rows": matrix.rows,
        "columns": matrix.columns,
        "repeats": matrix.repeats,
        "complex": matrix._entries.shape[-2] == 2,
        "entries": matrix._entries,
        "valid": np.asarray(matrix.valid),
    }
    if matrix.level is not None:
        diagonals = PackedWords(matrix._words, _primes(matrix))
        fields |= {"level": matrix.level, "diagonals": diagonals, "norms": matrix._norm}
    return fields


def _read(fields: Fields) -> Matrix:
    params = fields.value("parameters", Parameters)
    fields.require(params.special_moduli, "has parameters without a special modulus")
    rows, columns = fields.integer("rows", _SIZES), fields.integer("columns", _SIZES)
    entries = fields.array("entries", (rows, columns, 1 + fields.value("complex", bool), 2))
    in_range = abs(floats.from_host(entries)) <= floats.LARGEST
    fields.require(in_range.all(), "has an entry that is not finite, or is beyond ±2^40")
    batch, levels = entries.shape[:-4], range(params._least_level + 1, len(params.moduli) + 1)
    matrix = Matrix._make(
        params=params,
        rows=rows,
        columns=columns,
        level=fields.integer("level", levels) if "level" in fields else None,
        repeats=fields.value("repeats", bool),
        valid=fields.array("valid", (), batch, bool),
        _entries=entries,
        _words=None,
        _norm=None,
    )
    if matrix.level is None:
        return matrix
    (tiling, _), primes = matrix._stored, _primes(matrix)
    core = (*tiling.shape, len(primes), params.degree, 2)
    words = fields.residues("diagonals", primes, core, batch)
    norms = fields.array("norms", (*tiling.shape, *NORM_SHAPE), batch)
    return matrix._replace(_words=words, _norm=norms)


declare(Kind.of_fields("ckks.matrix", Matrix, _write, _read))
