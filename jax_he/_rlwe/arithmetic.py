"""The arithmetic of ciphertexts, on operands that have been checked.

Each step computes the polynomials, and updates the tag. Stand-ins replace these steps, and keep the
checks and algorithms that are built on them.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp

from jax_he._errors import Fault
from jax_he._ops import conversion, hoisting, ntt_switch, ring, rlwe
from jax_he._ops.tags import total as total_tag
from jax_he._ring import integers
from jax_he._ring.batched import Batched
from jax_he._ring.eager import fused
from jax_he._rlwe import noise, tag
from jax_he._rlwe.keys import RELINEARIZATION, SwitchingKey
from jax_he._rlwe.plaintext import NttPlaintext, Plaintext, leading_rows
from jax_he._runtime.basis import Basis
from jax_he._runtime.words import Array, is_traced


class Residues(NamedTuple):
    """Clear polynomials in coefficient form, with one coefficient if they are constants."""

    words: Array  # [*batch, level, N or 1, 2]
    norm: Array  # see `_ops.tags.norm`


class Arithmetic(Batched):
    """Polynomials (c_0, c_1, ...), whose sum of c_i * s^i is a message and some noise."""

    _leaves: ClassVar = {"_words": 4, "_tag": tag.RANK}
    _static: ClassVar[tuple[str, ...]] = ("params", "ntt_form")
    _fuses: ClassVar[bool] = True
    _words: Array  # [*batch, size, level, N, 2]
    _tag: Array
    params: Any
    ntt_form: bool

    # The scheme's module, for messages.
    _scheme: ClassVar[str]
    # Whether fresh ciphertexts are in NTT form, which products and key switches then take.
    _works_in_ntt_form: ClassVar[bool] = False

    @classmethod
    def _make(cls, ntt_form: bool = False, **fields: Any) -> Self:
        return super()._make(ntt_form=ntt_form, **fields)

    @property
    def size(self) -> int:
        """How many polynomials each ciphertext has: 2, or more after `x * y`."""
        return self._words.shape[self.ndim]

    @property
    def level(self) -> int:
        """How many of the parameters' moduli are left."""
        return self._words.shape[self.ndim + 1]

    @property
    def _basis(self) -> Basis:
        return self.params._chain.basis

    # What a scheme adds.

    def _constants(self, values: Any, role: str) -> Plaintext:
        """A user's numbers, as a batch of messages with the same number in every slot."""
        raise NotImplementedError

    def _residues(self, pt: Plaintext) -> Residues:
        """A message as a factor at this level."""
        raise NotImplementedError

    def _add_message(self, pt: Plaintext, subtract: bool) -> Array:
        """The polynomials after adding a message, in this ciphertext's form."""
        raise NotImplementedError

    def _product(self, other: Self, key: SwitchingKey | None) -> Self:
        """The product of two aligned ciphertexts; with a key, of two pairs, relinearized."""
        raise NotImplementedError

    def _aligned(self, other: Self) -> tuple[Self, Self]:
        """Both operands at one level, or an error."""
        raise NotImplementedError

    def _aligned_factors(self, other: Self) -> tuple[Self, Self]:
        """The same for a product, which may ask less of them than a sum."""
        return self._aligned(other)

    def _start_product(self, factor: Any) -> tuple[Self, Any]:
        """This ciphertext and a clear factor, ready to be multiplied."""
        if isinstance(factor, NttPlaintext):
            return self, factor._replace(_words=leading_rows(factor, self.level, "he.ntt"))
        return self, factor

    def _finish_product(self, factor: Any) -> Self:
        """What follows a product or a sum of products with that factor, such as a rescale."""
        return self

    def _settled(self) -> Self:
        """With whatever `_finish_product` has left for after the relinearization."""
        return self

    # What every scheme gets.

    def _invalid_unless(self, valid: Array, fault: Fault) -> Self:
        if not is_traced(valid):
            return self
        return self._replace(_tag=tag.invalid_unless(self._tag, valid, fault))

    def _in_form(self, ntt_form: bool) -> Self:
        if ntt_form == self.ntt_form:
            return self
        transform = ring.forward if ntt_form else ring.inverse
        return self._replace(ntt_form=ntt_form, _words=transform(self._basis, self._words))

    @fused
    def __neg__(self) -> Self:
        return self._replace(_words=ring.negate(self._basis, self._words))

    def _padded(self, size: int) -> Array:
        if size <= self.size:
            return self._words
        return jnp.pad(self._words, [(0, 0)] * self.ndim + [(0, size - self.size)] + [(0, 0)] * 3)

    def _plus_ciphertext(self, other: Self, subtract: bool) -> Self:
        operation = ring.subtract if subtract else ring.add
        words = operation(self._basis, self._padded(other.size), other._padded(self.size))
        return self._replace(_words=words, _tag=tag.add(self._tag, other._tag))

    def _plus_message(self, pt: Plaintext, subtract: bool) -> Self:
        rounded = tag.noisier(self._tag, noise.MESSAGE_ROUNDING)
        tags = tag.repeated(rounded, (pt._words, pt._leaves["_words"]))
        return self._replace(_words=self._add_message(pt, subtract), _tag=tags)

    def _total(self, axes: tuple[int, ...]) -> Self:
        words = ring.total(self._basis, self._words, axes)
        return self._replace(_words=words, _tag=total_tag(self._tag, axes))

    def _times_constants(self, constants: Plaintext) -> Self:
        factor = self._residues(constants)
        words = ring.pointwise(self._basis, self._words, factor.words[..., None, :, :, :])
        return self._replace(_words=words, _tag=tag.scale(self._tag, factor.norm))

    def _matrix_product(self, constants: Plaintext) -> Self:
        """Constants [M, K] times a batch [K, ...]."""
        rows, columns = constants.shape
        if not rows or not self._words.size:
            return self._map(lambda _, x: jnp.zeros((rows, *x.shape[1:]), jnp.uint32))
        weights, polys = self._residues(constants), self._words.shape[-3:]
        words = ring.matrix_product(
            self._basis, weights.words[..., 0, :], self._words.reshape(columns, -1, *polys)
        )
        tags = tag.matrix_product(weights.norm, self._tag)
        return self._replace(_words=words.reshape(rows, *self._words.shape[1:]), _tag=tags)

    def _factor(self, pt: Plaintext | NttPlaintext) -> tuple[Array, Array]:
        """A plaintext as a polynomial [..., 1, level, N, 2] in NTT form, and the products' tags."""
        if isinstance(pt, NttPlaintext):
            words, norm = pt._words, pt._norm
        else:
            coefficients, norm = self._residues(pt)
            words = ring.forward(self._basis, coefficients)
        return words[..., None, :, :, :], tag.times_polynomial(self._tag, norm, self.params.degree)

    def _times_plaintext(self, pt: Plaintext | NttPlaintext) -> Self:
        factor, tags = self._factor(pt)
        if self.ntt_form:
            words = ring.pointwise(self._basis, self._words, factor)
        else:
            words = ring.product(self._basis, self._words, factor, b_transformed=True)
        return self._replace(_words=words, _tag=tags)

    def _sum_of_plain_products(self, pt: Plaintext | NttPlaintext) -> Self:
        """Over the last batch axis, which is not empty."""
        factor, tags = self._factor(pt)
        words = ring.inner_product(self._basis, self._in_form(True)._words, factor)
        tags = tag.sum_over_last_axis(tags)
        return self._replace(_words=words, _tag=tags, ntt_form=True)._in_form(self.ntt_form)

    def _sum_of_products(self, other: Self) -> Self:
        """Of pairs, over the last batch axis. A scheme may do this without making the products."""
        products = self._product(other, None)
        return products._total((products.ndim - 1,))

    def _switched_tag(self, key: SwitchingKey) -> Array:
        added = noise.key_switch(self.params._chain, self.level, key.element == RELINEARIZATION)
        return tag.switched(self._tag, key.fingerprint, added)

    def _switched(self, key: SwitchingKey) -> Self:
        """The automorphism that the key is for, or the relinearization."""
        switch = ntt_switch.switch if self.ntt_form else rlwe.key_switch
        words = switch(self.params._chain, self._words, key.words, key.element)
        return self._replace(_words=words, _tag=self._switched_tag(key))

    def _hoisted(self, keys: Sequence[SwitchingKey]) -> Self:
        """Several automorphisms with one ModUp, along a new last batch axis."""
        elements = tuple(key.element for key in keys)
        switch = ntt_switch.hoisted if self.ntt_form else hoisting.switch
        words = switch(self.params._chain, elements, self._words, *(k.words for k in keys))
        tags = self._switched_tag(keys[0])[..., None, :, :]
        tags = jnp.repeat(tags, len(keys), -1 - tag.RANK)
        return self._replace(_words=words, _tag=tags)

    def _gathered(self, first: Self, doublings: int) -> Self:
        """Notes that this is the sum of `first` under the last few doubling automorphisms."""
        return self._replace(_tag=tag.gathered(self._tag, doublings))

    @property
    def _rounding_noise(self) -> float:
        return noise.rescale(self.params._chain)

    def _without_last_prime(self) -> Self:
        """A ModDown: the polynomials divided by their last prime, and rounded."""
        *kept, last = self.params.moduli[: self.level]
        if self.ntt_form:
            words = ntt_switch.mod_down(
                self.params._chain, self._words, special=False, rescale=True
            )
        else:
            words = conversion.divide(tuple(kept), (last,), self._words)
        tags = tag.noisier(self._tag, self._rounding_noise, -math.log2(last))
        return self._replace(_words=words, _tag=tags)

    def _cut(self, kind: Any, dropped: tuple[int, int]) -> Any:
        """As a `CompressedCiphertext` of that class."""
        return kind._of(self, dropped)

    def _shifted(self, power: Array) -> Self:
        """Times X^power, for integers that broadcast with the batch."""
        powers = integers.powers_of_x(power, self.params.degree)[..., None, :, :, :]
        words = ring.shift(self._basis, self._words, powers, transformed=self.ntt_form)
        return self._replace(_words=words, _tag=tag.repeated(self._tag, (powers, 4)))
