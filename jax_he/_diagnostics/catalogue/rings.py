"""The operations on polynomials."""

import math
from collections.abc import Sequence

import jax

from jax_he._diagnostics.catalogue.case import Case, Cases, case, variants
from jax_he._diagnostics.catalogue.operands import Operand, polys
from jax_he._ops import gaussian, mixed_radix, ring
from jax_he._ops.conversion import Primes
from jax_he._runtime.basis import Basis
from jax_he._runtime.words import Array


def basis_of(degree: int, primes: Sequence[int]) -> Basis:
    return Basis(degree, tuple(primes), words=1 if max(primes) < 2**30 else 2)


def ring_cases(basis: Basis, batch: int = 3) -> Cases:
    element = (basis.degree + 3) % (2 * basis.degree) | 1

    def x(*shape: int, count: int = basis.degree) -> Operand:
        return polys(shape, (), basis.moduli, count, basis.words)

    def automorphism(transformed: bool) -> Case:
        return case(ring.automorphism, (basis,), x(batch), element=element, transformed=transformed)

    return {
        "forward": case(ring.forward, (basis,), x(batch)),
        "inverse": case(ring.inverse, (basis,), x(batch)),
        "product": case(ring.product, (basis,), x(batch), x(batch)),
        "pointwise": case(ring.pointwise, (basis,), x(batch), x(batch)),
        "automorphism": automorphism(transformed=False),
        "transformed automorphism": automorphism(transformed=True),
    } | variants(
        {
            "broadcast product": case(ring.product, (basis,), x(2, 1), x(batch)),
            "transformed product": case(ring.product, (basis,), x(batch), x(), b_transformed=True),
            "scalar": case(ring.pointwise, (basis,), x(), x(batch, count=1)),
        }
    )


def to_words(basis: Basis, x: Array, *, signed: bool) -> jax.Array:
    """With the word axis that every other result has."""
    return mixed_radix.to_words(basis, x, signed=signed)[..., None]


def from_words(basis: Basis, words: Array, *, signed: bool) -> jax.Array:
    return mixed_radix.from_words(basis, words[..., 0], signed=signed)


def word_cases(basis: Basis, batch: int = 3) -> Cases:
    count = -(-math.prod(basis.moduli).bit_length() // 32)
    rows = polys((batch,), (), basis.moduli, basis.degree, basis.words)
    words = Operand((batch,), (basis.degree, count + 1), bound=2**32, words=1)
    return {
        "to signed words": case(to_words, (basis,), rows, signed=True),
        "from signed words": case(from_words, (basis,), words, signed=True),
    } | variants(
        {
            "to words": case(to_words, (basis,), rows, signed=False),
            "from words": case(from_words, (basis,), words, signed=False),
        }
    )


def dgt_cases(degree: int, primes: Primes, batch: int = 3) -> Cases:
    def dgt(kind: gaussian.Kind, *batches: tuple[int, ...]) -> Case:
        operands = [polys(x, (), primes, degree, gaussian.word_count(primes)) for x in batches]
        return case(gaussian.apply, (kind, primes), *operands)

    # A product runs every kernel of the transform.
    return {"product": dgt(gaussian.Kind.PRODUCT, (2, 1), (batch,))} | variants(
        {
            "forward": dgt(gaussian.Kind.FORWARD, (batch,)),
            "inverse": dgt(gaussian.Kind.INVERSE, (batch,)),
            "pointwise": dgt(gaussian.Kind.POINTWISE, (batch,), ()),
        }
    )
