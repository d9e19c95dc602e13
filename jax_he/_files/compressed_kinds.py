"""Compressed ciphertexts in files, where each row of words takes just its own width."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from jax_he._files.decode_values import Builder, ValueReader
from jax_he._files.description import Node
from jax_he._files.encode_values import ValueWriter
from jax_he._files.fields import Fields
from jax_he._files.kinds import Kind
from jax_he._files.packed_words import PackedWords
from jax_he._rlwe import tag
from jax_he._rlwe.compression import CompressedCiphertext, Dropped, row_widths
from jax_he._rlwe.parameters import RlweParameters


def _moduli(params: RlweParameters, level: int, dropped: Dropped) -> list[int]:
    return [1 << width for widths in row_widths(params, level, dropped) for width in widths]


def _write(ct: CompressedCiphertext, writer: ValueWriter) -> Node:
    fields = {name: getattr(ct, name) for name in ct._static if name not in ("params", "_dropped")}
    fields["dropped_0"], fields["dropped_1"] = ct._dropped
    fields["rows"] = PackedWords(ct._words, _moduli(ct.params, ct.level, ct._dropped))
    fields["tag"] = ct._tag
    return {"fields": writer.fields(fields), "parameters": writer.parameters(ct.params)}


def compressed_kind(
    cls: type[CompressedCiphertext],
    parameters: type[RlweParameters],
    read_own_static: Callable[[Fields], Mapping[str, Any]] = lambda _: {},
    check: Callable[[Any], None] = lambda _: None,
) -> Kind:
    """The last two are as for a `Scheme`."""

    def read(reader: ValueReader) -> Builder:
        params = reader.params

        def build(fields: Fields) -> CompressedCiphertext:
            level = fields.integer("level", range(params._least_level, len(params.moduli) + 1))
            bits = range(math.prod(params.moduli[:level]).bit_length())
            dropped = fields.integer("dropped_0", bits), fields.integer("dropped_1", bits)
            moduli = _moduli(params, level, dropped)
            words = fields.residues("rows", moduli, (len(moduli), params.degree, 2))
            leaves = {
                "_words": words,
                "_tag": fields.array("tag", (tag.WORDS, 1), words.shape[:-3]),
            }
            own = read_own_static(fields)
            check(ct := cls._make(params=params, level=level, _dropped=dropped, **leaves, **own))
            return ct

        return reader.fields(build)

    return Kind("compressed_ciphertext", cls, _write, read, parameters)
