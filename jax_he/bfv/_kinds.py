"""BFV's values in files."""

from jax_he._circuits.matrices import Tiling
from jax_he._files import history
from jax_he._files.compressed_kinds import compressed_kind
from jax_he._files.container import malformed
from jax_he._files.decode_values import Builder, ValueReader, exactly
from jax_he._files.description import Node
from jax_he._files.encode_values import ValueWriter
from jax_he._files.kinds import Kind, declare
from jax_he._files.scheme_kinds import Scheme, level_axes
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._compression import CompressedCiphertext
from jax_he.bfv._fixed_point import FixedPoint
from jax_he.bfv._matrix import Matrix, TiledMatrix
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._plaintext import NttPlaintext, Plaintext
from jax_he.bfv._seeded import SeededCiphertext


def _write_plaintext(pt: Plaintext | NttPlaintext | Matrix, writer: ValueWriter) -> Node:
    if isinstance(pt, Plaintext):
        residues = writer.coefficients(pt._words, pt.params.degree, pt.params.plain_modulus)
    else:
        residues = writer.residues(pt._words, pt.params.degree, pt.params.moduli)
    return {
        "residues": residues,
        "valid": writer.array("valid", pt.valid),
        "parameters": writer.parameters(pt.params),
    }


def _read_plaintext(reader: ValueReader) -> Builder:
    params = reader.params
    words, batch = reader.residues([params.plain_modulus], [exactly(params.degree, "coefficients")])
    valid = reader.booleans("valid", batch)
    return lambda: Plaintext._make(params=params, _words=words(), valid=valid())


def _write_ntt_plaintext(pt: NttPlaintext, writer: ValueWriter) -> Node:
    return {**_write_plaintext(pt, writer), "norm": writer.integers("norm", pt._norm)}


def _read_ntt_plaintext(reader: ValueReader) -> Builder:
    params = reader.params
    words, batch = reader.residues(params.moduli, level_axes(params))
    valid = reader.booleans("valid", batch)
    norms = history.read_norms(reader, batch, params.plain_modulus)
    return lambda: NttPlaintext._make(params=params, _words=words(), valid=valid(), _norm=norms())


def _write_tiled_matrix(matrix: TiledMatrix, writer: ValueWriter) -> Node:
    return {
        "rows": matrix.rows,
        "columns": matrix.columns,
        "narrow": matrix._narrow,
        "masks": matrix._masks,
        "norm": writer.integers("norm", matrix._norm),
        **_write_plaintext(matrix, writer),
    }


def _read_tiled_matrix(reader: ValueReader) -> Builder:
    params = reader.params
    rows, columns = size = reader.entry("rows", int), reader.entry("columns", int)
    narrow, masks = reader.entry("narrow", bool), reader.entry("masks", bool)
    tiling = Tiling(params.degree, rows, columns, narrow)
    needs_tiles = tiling.is_tall if narrow else max(size) > params.degree and not masks
    if not needs_tiles or not all(0 < count < 1 << 31 for count in size):
        raise malformed(f"There is no such tiled matrix of size {size!s:.80}")
    tiles, giants, column_tiles, babies = tiling.shape
    counts = {"tiles": tiles, "giant steps": giants, "terms": column_tiles * babies}
    axes = [exactly(count, name) for name, count in counts.items()]
    words, batch = reader.residues(params.moduli, axes + level_axes(params))
    norms = history.read_norms(reader, (*batch, *counts.values()), params.plain_modulus)
    valid = reader.booleans("valid", batch)
    static = {"params": params, "rows": rows, "columns": columns, "_narrow": narrow}
    return lambda: TiledMatrix._make(
        **static, _masks=masks, _words=words(), _norm=norms(), valid=valid()
    )


def _read_fixed_point(reader: ValueReader) -> Builder:
    fixed_point = FixedPoint(reader.entry("scale", int))
    return lambda: fixed_point


Scheme(
    parameters=Parameters,
    ciphertext=Ciphertext,
    seeded_ciphertext=SeededCiphertext,
    matrix=Matrix,
    parameter_types={
        "bfv": {"plain_modulus": int},
        "bfv_with_samplers": {"plain_modulus": int, "error": str, "generator": str},
        "bfv_with_parties": {"plain_modulus": int, "error": str, "generator": str, "parties": int},
    },
    plain_modulus=lambda params: params.plain_modulus,
).declare()
declare(
    compressed_kind(CompressedCiphertext, Parameters),
    Kind("plaintext", Plaintext, _write_plaintext, _read_plaintext, Parameters),
    Kind("ntt_plaintext", NttPlaintext, _write_ntt_plaintext, _read_ntt_plaintext, Parameters),
    Kind("tiled_matrix", TiledMatrix, _write_tiled_matrix, _read_tiled_matrix, Parameters),
    Kind("fixed_point", FixedPoint, lambda value, _: {"scale": value.scale}, _read_fixed_point),
)
