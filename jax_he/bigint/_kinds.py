"""Integers and moduli in files. Transformed values are not stored: their layout may change."""

from typing import Any

import numpy as np

from jax_he._files.kinds import Fields, Kind, declare
from jax_he._ops.digits import DIGIT_BITS, count
from jax_he.bigint._integer import MAX_BITS, MAX_INPUT_BITS, Integer, to_int, wrap
from jax_he.bigint._modulus import Modulus, moduli_from_python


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


declare(
    Kind("bigint.integer", Integer, _write_integer, _read_integer),
    Kind("bigint.modulus", Modulus, lambda m: {"value": m.value}, _read_modulus),
)
