"""Integers, moduli and transformed integers in files."""

from typing import Any

import numpy as np

from jax_he._files.kinds import Fields, Kind, declare
from jax_he._ops.digits import DIGIT_BITS, count
from jax_he.bigint._integer import MAX_BITS, MAX_INPUT_BITS, Integer, to_int, window, wrap
from jax_he.bigint._modulus import Modulus, moduli_from_python
from jax_he.bigint._transformed import (
    MAX_TERMS,
    Domain,
    Transformed,
    inverse_transform,
    sum_from_python,
)


def _write_integer(x: Integer) -> dict[str, Any]:
    return {"bits": x.bits, "digits": x._digits}


def _read_integer(fields: Fields) -> Integer:
    bits = fields.integer("bits", range(1, MAX_BITS + 1))
    words = fields.array("digits", (count(bits), 2))
    top = np.asarray(words)[..., -1, :].copy().view("<u8")
    fields.require(int(top.max(initial=0)) >> (bits - 1) % DIGIT_BITS <= 1, f"exceeds {bits} bits")
    return wrap(words, bits)


def _read_modulus(fields: Fields) -> Modulus:
    value = fields.value("value", Integer)
    fields.require(value.bits <= MAX_INPUT_BITS, f"cannot have {value.bits} bits")
    numbers = np.array(to_int(value), object).ravel().tolist()
    fields.require(
        all(d.bit_length() == value.bits for d in numbers), f"is shorter than {value.bits} bits"
    )
    return moduli_from_python(numbers, value.shape, value.bits)


def _write_transformed(x: Transformed) -> dict[str, Any]:
    """As the integer that it stands for, so that files do not depend on the transform's layout."""
    # At the domain's full width, a small file cannot ask for a large transform.
    width = _stored_width(x._domain)
    return {
        "product_bits": x._domain.product_bits,
        "budget": x._domain.terms,
        "term_bits": x._term_bits,
        "terms": x._terms,
        "is_product": x._is_product,
        "value": window(inverse_transform(x), 0, width),
    }


def _stored_width(domain: Domain) -> int:
    return min(domain.product_bits + (domain.terms - 1).bit_length(), MAX_BITS)


def _read_transformed(fields: Fields) -> Transformed:
    domain = Domain(
        fields.integer("product_bits", range(1, MAX_BITS + 1)),
        fields.integer("budget", range(1, MAX_TERMS + 1)),
    )
    bits = fields.integer("term_bits", range(1, domain.product_bits + 1))
    terms = fields.integer("terms", range(1, domain.terms + 1))
    is_product, value = fields.value("is_product", bool), fields.value("value", Integer)
    fields.require(value.bits == _stored_width(domain), f"cannot have a value of {value.bits} bits")
    numbers, largest = np.array(to_int(value), object).ravel().tolist(), terms * ((1 << bits) - 1)
    fields.require(max(numbers, default=0) <= largest, f"exceeds {terms} terms of {bits} bits")
    return sum_from_python(numbers, value.shape, domain, bits, terms, is_product)


declare(
    Kind("bigint.integer", Integer, _write_integer, _read_integer),
    Kind("bigint.modulus", Modulus, lambda m: {"value": m.value}, _read_modulus),
    Kind("bigint.transformed", Transformed, _write_transformed, _read_transformed),
)
