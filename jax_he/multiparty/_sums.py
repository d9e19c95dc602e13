"""Sums of what the parties send, which arrives as separate arrays, in few passes over memory."""

import functools
import operator
from collections.abc import Iterable, Sequence

import jax

from jax_he._errors import MismatchError
from jax_he._ops import modular
from jax_he._ring.batched import _listed
from jax_he._rlwe import tag
from jax_he._rlwe.ciphertext import AnyCiphertext, Ciphertext
from jax_he._runtime.basis import Basis
from jax_he._runtime.mechanism import run
from jax_he._runtime.words import Array
from jax_he.multiparty._values import listed

# So many residues below 2^60 add up within 64 bits.
_AT_ONCE = 16


def _sum(basis: Basis, *terms: jax.Array) -> jax.Array:
    """Takes the two words of each residue apart. To join them first, XLA would copy each term."""
    words = functools.reduce(operator.add, terms)
    result = words[..., 0] + (words[..., 1] << 32)
    for doublings in reversed(range((len(terms) - 1).bit_length())):
        multiples = [q << doublings for q in basis.moduli[: result.shape[-2]]]
        result = modular.fold(result, modular.column(multiples))
    return result


@functools.partial(jax.jit, static_argnums=0)
def _one_pass(basis: Basis, terms: list[Array]) -> jax.Array:
    return run(_sum, (basis,), [(x[..., None], 4) for x in terms], [terms[0].shape[-3:]])[0]


def total(basis: Basis, terms: Sequence[Array]) -> Array:
    """Of polynomials of one shape."""
    result = terms[0]
    for start in range(1, len(terms), _AT_ONCE - 1):
        result = _one_pass(basis, [result, *terms[start : start + _AT_ONCE - 1]])
    return result


def aggregate(ciphertexts: Iterable[AnyCiphertext]) -> AnyCiphertext:
    """The sum of ciphertexts of one batch shape and size: what `+` gives, at the speed of memory.

    It can be traced, planned and run in the clear.
    """
    terms = _listed(listed(ciphertexts, Ciphertext, "The ciphertexts"), "multiparty.aggregate")
    if len(shapes := {x.shape for x in terms}) > 1:
        raise MismatchError(
            f"multiparty.aggregate needs one batch shape, but got {sorted(shapes)}."
        )
    if (first := terms[0])._stands_in:
        return functools.reduce(operator.add, terms)
    tags = functools.reduce(tag.add, (x._tag for x in terms))
    return first._replace(_words=total(first._basis, [x._words for x in terms]), _tag=tags)
