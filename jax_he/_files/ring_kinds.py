"""Rings, polynomials, integers and random keys in files."""

from typing import Any

from jax_he._errors import ParameterError
from jax_he._files.container import malformed
from jax_he._files.decode_values import Axis, Builder, ValueReader, exactly
from jax_he._files.description import Node, field, list_field
from jax_he._files.encode_values import ValueWriter
from jax_he._files.fields import Fields
from jax_he._files.kinds import Kind, declare, declare_parameters
from jax_he._files.packed_words import PackedWords
from jax_he._files.parameter_sets import ParameterKind
from jax_he._primes import MAX_CHAIN_MODULI, MAX_DEGREE
from jax_he._ring.integer_array import IntegerArray
from jax_he._ring.poly import Poly, Ring
from jax_he._ring.seeds import Key


def polynomial_axes(limbs: int, degree: int) -> list[Axis]:
    return [exactly(limbs, "primes"), exactly(degree, "coefficients")]


def _write_ring(ring: Ring) -> Node:
    return {"type": "ring", "degree": ring.degree, "moduli": ring.moduli}


def _read_ring(node: Node, _security: int | None) -> Ring:
    try:
        return Ring(field(node, "degree", int), list_field(node, "moduli", int))
    except ParameterError as error:
        raise ParameterError(f"The data holds an invalid ring. {error}") from None


def _write_poly(poly: Poly, writer: ValueWriter) -> Node:
    return {
        "ntt_form": poly.ntt_form,
        "residues": writer.residues(poly._words, poly.ring.degree, poly.ring.moduli),
        "parameters": writer.parameters(poly.ring),
    }


def _read_poly(reader: ValueReader) -> Builder:
    ring, ntt_form = reader.params, reader.entry("ntt_form", bool)
    axes = polynomial_axes(len(ring.moduli), ring.degree)
    words, _ = reader.residues(ring.moduli, axes, words=ring._basis.words)
    return lambda: Poly._make(ring=ring, ntt_form=ntt_form, _words=words())


def _write_packed_words(x: PackedWords, writer: ValueWriter) -> Node:
    degree, moduli = x.words.shape[-2], list(x.moduli)
    residues = writer.residues(x.words, degree, moduli)
    return {"degree": degree, "moduli": moduli, "residues": residues}


def _read_packed_words(reader: ValueReader) -> Builder:
    degree, moduli = reader.entry("degree", int), reader.entry("moduli", list)
    has_moduli = all(type(q) is int and 2 <= q <= 1 << 64 for q in moduli)
    has_degree = 0 < degree <= MAX_DEGREE and not degree & (degree - 1)
    if not (has_degree and has_moduli and 0 < len(moduli) <= MAX_CHAIN_MODULI):
        raise malformed(f"No words are packed in rows of {degree!s:.40} modulo {moduli!s:.80}")
    words, _ = reader.residues(moduli, polynomial_axes(len(moduli), degree))
    return lambda: PackedWords(words(), moduli)


def _write_integers(x: IntegerArray) -> dict[str, Any]:
    return {"words": x._words, "valid": x.valid, "may_be_cut": x._may_be_cut}


def _read_integers(fields: Fields) -> IntegerArray:
    words = fields.array("words", (2,))
    valid, cut = fields.array("valid", (), words.shape[:-1], bool), fields.value("may_be_cut", bool)
    return IntegerArray._make(_words=words, valid=valid, _may_be_cut=cut)


def _write_random_key(key: Key, writer: ValueWriter) -> Node:
    return {"seeds": writer.seeds(key._seed)}


def _read_random_key(reader: ValueReader) -> Builder:
    seeds = reader.seeds(None)
    return lambda: Key._make(_seed=seeds())


declare_parameters(ParameterKind(("ring",), Ring, _write_ring, _read_ring))
declare(
    Kind("poly", Poly, _write_poly, _read_poly, Ring),
    Kind("packed_words", PackedWords, _write_packed_words, _read_packed_words),
    Kind.of_fields("integers", IntegerArray, _write_integers, _read_integers),
    Kind("random_key", Key, _write_random_key, _read_random_key, secret=True),
)
