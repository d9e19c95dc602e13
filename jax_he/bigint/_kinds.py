"""Integers, moduli and transformed integers in files and pickles."""

import functools
from typing import Any

import jax
import numpy as np

from jax_he._files.fields import Fields
from jax_he._files.kinds import Kind, declare
from jax_he._ops import convolution, ring
from jax_he._ops.long_integers import WORD_BITS, count
from jax_he._pickles import publish
from jax_he._runtime.words import Array
from jax_he.bigint._integer import (
    MAX_BITS,
    MAX_INPUT_BITS,
    Integer,
    from_python,
    to_int,
    window,
    wrap,
)
from jax_he.bigint._modulus import Modulus, moduli_from_python
from jax_he.bigint._transformed import MAX_TERMS, Domain, Transformed, inverse_transform

_WORDS_AT_ONCE = 1 << 10


def _write_integer(x: Integer) -> dict[str, Any]:
    return {"bits": x.bits, "digits": x._digits}


def _read_integer(fields: Fields) -> Integer:
    bits = fields.integer("bits", range(1, MAX_BITS + 1))
    words = fields.array("digits", (count(bits), 2))
    top = np.asarray(words)[..., -1, :].copy().view("<u8")
    fields.require(int(top.max(initial=0)) >> (bits - 1) % WORD_BITS <= 1, f"exceeds {bits} bits")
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
    words = _transform_sums(domain.layout, numbers, terms)
    return Transformed._make(
        _domain=domain,
        _term_bits=bits,
        _terms=terms,
        _is_product=is_product,
        _words=jax.device_put(words.reshape(*value.shape, *words.shape[1:])),
    )


@functools.partial(jax.jit, static_argnums=0)
def _transform_parts(
    layout: convolution.Layout, quotients: Array, terms: Array, rests: Array
) -> Array:
    forward = functools.partial(convolution.forward, layout)
    multiples = ring.pointwise(layout.basis, forward(quotients), forward(terms))
    return ring.add(layout.basis, multiples, forward(rests))


def _transform_sums(layout: convolution.Layout, sums: list[int], terms: int) -> np.ndarray:
    """Words [len(sums), rows, primes, N, 2] for sums of that many terms.

    A sum may have one word more than its terms, for which a product would have no room. As
    terms * quotient + rest it has not, and each coefficient stays below terms * 2^64.

    Every call has one shape, so a file can cause only one compilation for each length of transform.
    """
    step, basis = max(1, _WORDS_AT_ONCE // layout.length), layout.basis
    words = np.empty((len(sums), layout.rows, len(basis.moduli), basis.degree, 2), np.uint32)
    for start in range(0, len(sums), step):
        some = sums[start : start + step]
        padded = some + [0] * (step - len(some))
        parts = (
            from_python([x // terms for x in padded], (step,), WORD_BITS * layout.length),
            from_python([terms], (), WORD_BITS),
            from_python([x % terms for x in padded], (step,), WORD_BITS),
        )
        transformed = _transform_parts(layout, *(part._digits for part in parts))
        words[start : start + step] = np.asarray(transformed)[: len(some)]
    return words


declare(
    Kind.of_fields("bigint.integer", Integer, _write_integer, _read_integer),
    Kind.of_fields("bigint.modulus", Modulus, lambda m: {"value": m.value}, _read_modulus),
    Kind.of_fields("bigint.transformed", Transformed, _write_transformed, _read_transformed),
)
publish("jax_he.bigint", Integer, Modulus)
publish(
    "jax_he.bigint",
    Transformed,
    pack=lambda state: state | {"_domain": tuple(state["_domain"])},
    unpack=lambda state: state | {"_domain": Domain(*state["_domain"])},
)
