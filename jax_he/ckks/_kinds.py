"""CKKS's values in files."""

import math
from typing import Any

from jax_he._files import history
from jax_he._files.compressed_kinds import compressed_kind
from jax_he._files.container import malformed
from jax_he._files.decode_values import Builder, ValueReader, exactly
from jax_he._files.description import Node
from jax_he._files.encode_values import ValueWriter
from jax_he._files.fields import Fields
from jax_he._files.kinds import Kind, declare
from jax_he._files.scheme_kinds import Scheme, level_axes
from jax_he._runtime.mechanism import Shape
from jax_he.ckks._ciphertext import Ciphertext
from jax_he.ckks._compression import CompressedCiphertext
from jax_he.ckks._encryption import SeededCiphertext
from jax_he.ckks._ops import floats
from jax_he.ckks._parameters import HEADROOM_BITS, Parameters
from jax_he.ckks._plaintext import NttPlaintext, Plaintext


def scale_fault(params: Parameters, level: int, scale: float) -> str | None:
    """Why no ciphertext at this level has this scale. Continues "A ciphertext "."""
    if params._least_scale <= scale < math.inf and params._holds(level, scale):
        return None
    return (
        f"has the scale {scale!r}, but at level {level} that must be from "
        f"2^{math.log2(params._least_scale):.1f}, below which noise swamps the values, to "
        f"2^{params._modulus_bits[level] - HEADROOM_BITS:.1f}, above which they have no room"
    )


def _read_scale(fields: Fields) -> dict[str, Any]:
    return {"scale": fields.value("scale", float)}


def _check_ciphertext(ct: Ciphertext) -> None:
    if fault := scale_fault(ct.params, ct.level, ct.scale):
        raise malformed(f"A ciphertext {fault}")


def _read_slots(reader: ValueReader, batch: Shape | None = None) -> tuple[Builder, Shape]:
    axes = [exactly(reader.params.degree, "real and imaginary parts")]
    return reader.floats("slots", axes, floats.LARGEST, batch)


def _write_plaintext(pt: Plaintext, writer: ValueWriter) -> Node:
    return {
        "slots": writer.floats("slots", pt._words),
        "valid": writer.array("valid", pt.valid),
        "real": writer.array("real", pt._real),
        "parameters": writer.parameters(pt.params),
    }


def _read_plaintext(reader: ValueReader) -> Builder:
    params, (slots, batch) = reader.params, _read_slots(reader)
    valid, real = reader.booleans("valid", batch), reader.booleans("real", batch)
    # Noise of any size may be added to a decryption, so `real` says nothing of the slots.
    return lambda: Plaintext._make(params=params, _words=slots(), valid=valid(), _real=real())


def _write_ntt_plaintext(pt: NttPlaintext, writer: ValueWriter) -> Node:
    return {
        "residues": writer.residues(pt._words, pt.params.degree, pt.params.moduli),
        "slots": writer.floats("slots", pt._slots),
        "valid": writer.array("valid", pt.valid),
        "norm": writer.integers("norm", pt._norm),
        "fields": writer.fields({"scale": pt.scale}),
        "parameters": writer.parameters(pt.params),
    }


def _read_ntt_plaintext(reader: ValueReader) -> Builder:
    params, static = reader.params, reader.fields(_read_scale)
    words, batch = reader.residues(params.moduli, level_axes(params))
    slots, valid = _read_slots(reader, batch)[0], reader.booleans("valid", batch)
    norms = history.read_norms(reader, batch, None)

    def build() -> NttPlaintext:
        leaves = {"_words": words(), "_slots": slots(), "valid": valid(), "_norm": norms()}
        pt = NttPlaintext._make(params=params, **leaves, **static())
        if fault := scale_fault(params, pt.level, pt.scale):
            raise malformed(f"A plaintext in NTT form {fault}")
        return pt

    return build


Scheme(
    parameters=Parameters,
    ciphertext=Ciphertext,
    seeded_ciphertext=SeededCiphertext,
    parameter_types={
        "ckks": {"scale": float},
        "ckks_with_bootstrapping": {"scale": float, "bootstrap_moduli": list},
        "ckks_with_parties": {"scale": float, "bootstrap_moduli": list, "parties": int},
    },
    read_own_static=_read_scale,
    check_ciphertext=_check_ciphertext,
).declare()
declare(
    compressed_kind(CompressedCiphertext, Parameters, _read_scale, _check_ciphertext),
    Kind("plaintext", Plaintext, _write_plaintext, _read_plaintext, Parameters),
    Kind("ntt_plaintext", NttPlaintext, _write_ntt_plaintext, _read_ntt_plaintext, Parameters),
)
