"""Integers in the transform domain, where a sum of products needs one inverse transform."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from jax_he._errors import MismatchError, RangeError, require_type
from jax_he._ops import convolution, ring
from jax_he._ops.long_integers import count
from jax_he._ring.batched import Batched
from jax_he._runtime.mechanism import broadcast_batches
from jax_he._runtime.words import Array
from jax_he.bigint._integer import Integer, checked_width, result_width, wrap

MAX_TERMS = 1 << 32


class Domain(NamedTuple):
    """What the user asked for. Programs are judged by this, not by what the primes could hold."""

    product_bits: int
    terms: int

    @property
    def layout(self) -> convolution.Layout:
        # The factors have at most length + 1 words together, and a coefficient sums as many
        # products as the shorter has words.
        length = count(self.product_bits)
        return convolution.choose_layout(length, (length + 1) // 2 * self.terms, compact=True)


class Transformed(Batched):
    """A sum of transformed integers, or a sum of their products. See `transform`.

    It takes `+`, `*`, `.sum(axis)` and `@`. How many terms it holds is static, so going beyond the
    budget fails while tracing.
    """

    _leaves: ClassVar = {"_words": 4}
    _static = ("_domain", "_term_bits", "_terms", "_is_product")
    _words: Array  # [rows, primes, N, 2]
    _domain: Domain
    _term_bits: int
    _terms: int
    _is_product: bool

    def _counting(self, terms: int) -> "Transformed":
        if terms > self._domain.terms:
            raise RangeError(
                f"This sum has {terms} terms, but its operands were transformed for "
                f"terms={self._domain.terms}. Pass terms={terms} or more to bigint.transform."
            )
        return self._replace(_terms=terms)

    def _check_operand(self, other: Any) -> None:
        require_type(other, Transformed, "The other operand (see bigint.transform)")
        if self._domain != other._domain:
            raise MismatchError(
                f"{self!r} and {other!r} are in different domains. Transform both with the same "
                "product_bits and terms."
            )
        broadcast_batches(self.shape, other.shape)

    def _product_with(self, other: "Transformed", repeats: int) -> "Transformed":
        """The metadata of a sum of that many products."""
        self._check_operand(other)
        if self._is_product or other._is_product:
            raise RangeError(
                "A product cannot be multiplied again in the transform domain. Call "
                "bigint.inverse_transform, and transform its result."
            )
        if (bits := self._term_bits + other._term_bits) > self._domain.product_bits:
            raise RangeError(
                f"This product has {bits} bits, but its factors were transformed for "
                f"product_bits={self._domain.product_bits}. Pass product_bits={bits} or more."
            )
        counted = self._counting(self._terms * other._terms * repeats)
        return counted._replace(_term_bits=bits, _is_product=True)

    def __add__(self, other: "Transformed") -> "Transformed":
        self._check_operand(other)
        return self._counting(self._terms + other._terms)._replace(
            _term_bits=max(self._term_bits, other._term_bits),
            _is_product=self._is_product or other._is_product,
            _words=ring.add(self._domain.layout.basis, self._words, other._words),
        )

    def __mul__(self, other: "Transformed") -> "Transformed":
        return self._product_with(other, 1)._replace(
            _words=ring.pointwise(self._domain.layout.basis, self._words, other._words)
        )

    __radd__, __rmul__ = __add__, __mul__

    def __matmul__(self, other: "Transformed") -> "Transformed":
        """The sum of products over the last batch axis of both, without storing the products."""
        self._check_operand(other)
        if not self.shape or self.shape[-1:] != other.shape[-1:] or not self.shape[-1]:
            raise MismatchError(
                f"@ sums over a last batch axis that both operands have, of one or more values, "
                f"but their shapes are {self.shape} and {other.shape}. Use * and .sum(axis)."
            )
        result = self._product_with(other, self.shape[-1])
        return result._replace(
            _words=_inner_product(self._domain.layout, self._words, other._words)
        )

    def sum(self, axis: int | Sequence[int] | None = None) -> "Transformed":
        """Adds over batch axes."""
        axes = self._axes(axis)
        counted = self._counting(self._terms * max(1, math.prod(self.shape[i] for i in axes)))
        return counted._replace(_words=ring.total(self._domain.layout.basis, self._words, axes))

    def _describe(self) -> str:
        return (
            f"product_bits={self._domain.product_bits}, terms={self._terms} of {self._domain.terms}"
        )


def transform(x: Integer, *, product_bits: int | None = None, terms: int = 1) -> Transformed:
    """`x` in the transform domain. Operands must agree on both options.

    Args:
      x: the integers.
      product_bits: the most that the widths of two factors add up to; by default twice x's.
      terms: the most terms that a result has when it is multiplied out: (a + b) * (c + d) has four.
    """
    require_type(x, Integer, "transform's argument (see bigint.from_int)")
    wanted = result_width(2 * x.bits) if product_bits is None else product_bits
    domain = Domain(checked_width(wanted, "product_bits"), checked_width(terms, "terms", MAX_TERMS))
    if x.bits > domain.product_bits:
        raise RangeError(
            f"The integers are {x.bits} bits wide, more than product_bits={domain.product_bits}. "
            "Give the widths of both factors together."
        )
    words = _forward(domain.layout, x._digits)
    return Transformed._make(
        _domain=domain, _term_bits=x.bits, _terms=1, _is_product=False, _words=words
    )


def inverse_transform(x: Transformed) -> Integer:
    """The exact value, as wide as its widest term and the carries of their sum."""
    require_type(x, Transformed, "inverse_transform's argument")
    bits = result_width(x._term_bits + (x._terms - 1).bit_length())
    return wrap(_inverse(x._domain.layout, x._words, bits), bits)


def subset_sums(chosen: jax.Array, x: Transformed) -> Transformed:
    """The product of uint32 zeros and ones [..., K] with a batch [K]."""
    basis, flat = x._domain.layout.basis, chosen.reshape(-1, len(x))[..., None, None]
    weights = jnp.tile(jnp.concatenate([flat, jnp.zeros_like(flat)], -1), (len(basis.moduli), 1))
    sums = x._counting(x._terms * len(x))._replace(
        _words=ring.matrix_product(basis, weights, x._words)
    )
    return sums.reshape(chosen.shape[:-1])


_forward = jax.jit(convolution.forward, static_argnums=0)
_inner_product = jax.jit(convolution.inner_product, static_argnums=0)
_inverse = jax.jit(convolution.inverse, static_argnums=(0, 2))
