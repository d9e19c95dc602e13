"""BFV's values in files."""

from jax_he._files import history
from jax_he._files.decode_values import Builder, ValueReader, exactly
from jax_he._files.description import Node
from jax_he._files.encode_values import ValueWriter
from jax_he._files.kinds import Kind, declare
from jax_he._files.scheme_kinds import Scheme, level_axes
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._fixed_point import FixedPoint
from jax_he.bfv._matrix import Matrix
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._plaintext import NttPlaintext, Plaintext
from jax_he.bfv._seeded import SeededCiphertext


def _write_plaintext(pt: Plaintext | NttPlaintext, writer: ValueWriter) -> Node:
    return {
        "residues": writer.residues(pt._words),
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
    Kind("plaintext", Plaintext, _write_plaintext, _read_plaintext, Parameters),
    Kind("ntt_plaintext", NttPlaintext, _write_ntt_plaintext, _read_ntt_plaintext, Parameters),
    Kind("fixed_point", FixedPoint, lambda value, _: {"scale": value.scale}, _read_fixed_point),
)
