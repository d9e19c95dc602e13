"""Sums of the parties' polynomials, which arrive as separate arrays."""

import functools
from collections.abc import Sequence

import jax

from jax_he._ops import modular, ring
from jax_he._runtime.basis import Basis
from jax_he._runtime.mechanism import run
from jax_he._runtime.words import Array

# Each pass over memory reads this many, which bounds the size and the number of programs.
_AT_ONCE = 8


def _sum(basis: Basis, *terms: jax.Array) -> jax.Array:
    return functools.reduce(
        functools.partial(modular.add, m=ring.moduli_of(basis, terms[0])), terms
    )


def total(basis: Basis, terms: Sequence[Array]) -> Array:
    result = terms[0]
    for start in range(1, len(terms), _AT_ONCE):
        operands = [(x, 3) for x in (result, *terms[start : start + _AT_ONCE])]
        (result,) = run(_sum, (basis,), operands, [result.shape[-3:]])
    return result
