"""Ciphertexts and their operators."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp

from jax_he import _integers
from jax_he._batched import Batched
from jax_he._errors import MismatchError
from jax_he._ops import behz, plaintext, ring
from jax_he._ops.basis import Basis
from jax_he._ops.mechanism import broadcast_batches
from jax_he._ops.plaintext import Level
from jax_he._ops.words import Array, is_traced
from jax_he._rlwe.parameters import require_same
from jax_he.bfv._encoding import Plaintext, valid_flags
from jax_he.bfv._ntt_plaintext import NttPlaintext, leading_rows
from jax_he.bfv._parameters import Parameters


class Ciphertext(Batched):
    """An encrypted plaintext, or a batch of them.

    Supports `+`, `-` and `*` with ciphertexts, plaintexts and integers, and `matrix @ ct`. An
    integer is taken modulo t and acts on every slot; an array of them holds one for each element
    of the batch. `x * y` of two ciphertexts is not relinearized: see `bfv.multiply`.

    `he.ntt` gives one in NTT form, which linear operations keep and `decrypt` takes.
    """

    _leaves: ClassVar = {"_words": 4}
    _static = ("params", "ntt_form")
    _words: Array  # [*batch, size, level, N, 2]
    params: Parameters
    ntt_form: bool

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

    @property
    def _level(self) -> Level:
        return self.params._level(self.level)

    def _describe(self) -> str:
        return (
            f"degree={self.params.degree}, plain_modulus={self.params.plain_modulus}, "
            f"size={self.size}, level={self.level}{', ntt_form=True' * self.ntt_form}"
        )

    def _in_form(self, ntt_form: bool) -> "Ciphertext":
        if ntt_form == self.ntt_form:
            return self
        transform = ring.forward if ntt_form else ring.inverse
        return self._replace(ntt_form=ntt_form, _words=transform(self._basis, self._words))

    def _require_coefficient_form(self, operation: str) -> None:
        if self.ntt_form:
            raise MismatchError(
                f"{self!r} is in NTT form, but {operation} needs coefficient form. Call he.intt "
                "first."
            )

    def _require_same_level(self, other: "Ciphertext") -> None:
        require_same(self.params, other.params)
        if self.level != other.level:
            raise MismatchError(
                f"The ciphertexts are at levels {self.level} and {other.level}. Lower one with "
                f"bfv.mod_switch(x, to={min(self.level, other.level)})."
            )

    def _require_factor(self, other: "Ciphertext") -> None:
        self._require_same_level(other)
        for factor in (self, other):
            factor._require_coefficient_form("a product of ciphertexts")

    def _padded(self, size: int) -> Array:
        if size <= self.size:
            return self._words
        return jnp.pad(self._words, [(0, 0)] * self.ndim + [(0, size - self.size)] + [(0, 0)] * 3)

    def _message(self, pt: Plaintext | NttPlaintext) -> Array:
        require_same(self.params, pt.params)
        broadcast_batches(self.shape, pt.shape)
        pt._require_valid()
        return pt._words

    def _factor(self, pt: Plaintext | NttPlaintext) -> Array:
        """A plaintext as one polynomial [..., 1, level, N, 2] in NTT form."""
        words = self._message(pt)
        if isinstance(pt, Plaintext):
            return ring.forward(self._basis, plaintext.lift(self._level, words[..., None, :, :]))
        return leading_rows(words, self.level, pt, "he.ntt")[..., None, :, :, :]

    def _spoilt_if_invalid(self, words: Array, valid: Array) -> "Ciphertext":
        if is_traced(valid):
            words = plaintext.spoil(self._level, words, valid_flags(valid))
        return self._replace(_words=words)

    def _modulo_t(self, values: Any, role: str) -> Array:
        """Integers [...] as constant messages [..., 1, 2]."""
        integers = _integers.expand(_integers.as_integers(values, role), (-2, -1))
        return _integers.reduce(integers, (self.params.plain_modulus,))[..., 0, :, :]

    def _scalars(self, values: Any) -> Array:
        scalars = self._modulo_t(values, "Scalar operands")
        try:
            broadcast_batches(self.shape, scalars.shape[:-2])
        except MismatchError as error:
            raise MismatchError(
                f"{error} An array holds one scalar for each ciphertext; for a value in each slot, "
                "use bfv.encode."
            ) from None
        return scalars

    def _plus_messages(self, message: Array, subtract: bool = False) -> "Ciphertext":
        if not self.ntt_form:
            words = plaintext.add_message(self._level, self._words, message, subtract=subtract)
            return self._replace(_words=words)
        zero = self._make(params=self.params, _words=jnp.zeros((1, *self._words.shape[-3:]), "u4"))
        return self + zero._plus_messages(message, subtract)._in_form(True)

    def _add(self, other: Any, subtract: bool) -> "Ciphertext":
        if isinstance(other, NttPlaintext):
            raise MismatchError(
                f"{other!r} can only multiply. Add the plaintext that it was made from, or its "
                "he.intt."
            )
        if isinstance(other, Ciphertext):
            self._require_same_level(other)
            if self.ntt_form != other.ntt_form:
                raise MismatchError(
                    "One ciphertext is in NTT form and the other in coefficient form. Convert one "
                    "with he.ntt or he.intt."
                )
            broadcast_batches(self.shape, other.shape)
            operands = self._padded(other.size), other._padded(self.size)
            operation = ring.subtract if subtract else ring.add
            return self._replace(_words=operation(self._basis, *operands))
        if not isinstance(other, Plaintext) and not _integers.is_clear_operand(other):
            return NotImplemented
        message = self._message(other) if isinstance(other, Plaintext) else self._scalars(other)
        total = self._plus_messages(message, subtract)
        if isinstance(other, Plaintext):
            return self._spoilt_if_invalid(total._words, other.valid)
        return total

    def __add__(self, other: Any) -> "Ciphertext":
        return self._add(other, subtract=False)

    __radd__ = __add__

    def __sub__(self, other: Any) -> "Ciphertext":
        return self._add(other, subtract=True)

    def __rsub__(self, other: Any) -> "Ciphertext":
        return (-self).__add__(other)

    def __neg__(self) -> "Ciphertext":
        return self._replace(_words=ring.negate(self._basis, self._words))

    def _times_ciphertext(self, other: "Ciphertext", key: Array | None = None) -> "Ciphertext":
        self._require_factor(other)
        if (size := self.size + other.size - 1) > behz.MAX_SIZE:
            raise MismatchError(
                f"This product would have {size} polynomials, and the limit is {behz.MAX_SIZE}. "
                "Use bfv.multiply(x, y, keys), which relinearizes."
            )
        chain, t = self.params._chain, self.params.plain_modulus
        return self._replace(_words=behz.multiply(chain, t, self._words, other._words, key))

    def __mul__(self, other: Any) -> "Ciphertext":
        if isinstance(other, Ciphertext):
            return self._times_ciphertext(other)
        if isinstance(other, Plaintext | NttPlaintext):
            operands = self._basis, self._words, self._factor(other)
            if self.ntt_form:
                return self._spoilt_if_invalid(ring.pointwise(*operands), other.valid)
            return self._spoilt_if_invalid(ring.product(*operands, b_transformed=True), other.valid)
        if not _integers.is_clear_operand(other):
            return NotImplemented
        factor = plaintext.lift(self._level, self._scalars(other)[..., None, :, :])
        return self._replace(_words=ring.pointwise(self._basis, self._words, factor))

    __rmul__ = __mul__

    def __rmatmul__(self, matrix: Any) -> "Ciphertext":
        """Integers [..., K] times a batch [K, ...]: weighted sums over the first batch axis."""
        if not _integers.is_clear_operand(matrix):
            return NotImplemented
        return self._weighted_sums(self._modulo_t(matrix, "Matrix entries"))

    def _weighted_sums(self, entries: Array) -> "Ciphertext":
        shape = entries.shape[:-2]
        if not shape or shape[-1:] != self.shape[:1]:
            raise MismatchError(
                f"A matrix shaped {shape} cannot multiply a batch shaped {self.shape}: its last "
                "axis must match the first batch axis, with one ciphertext for each column."
            )
        rows, columns = math.prod(shape[:-1]), shape[-1]
        result = shape[:-1] + self._words.shape[1:]
        if not columns * math.prod(result):
            return self._replace(_words=jnp.zeros(result, jnp.uint32))
        weights = plaintext.lift(self._level, entries.reshape(rows, columns, 1, 2))[..., 0, :]
        polys = self._words.reshape(columns, -1, *self._words.shape[-3:])
        return self._replace(
            _words=ring.matrix_product(self._basis, weights, polys).reshape(result)
        )

    def sum(self, axis: int | Sequence[int] | None = None) -> "Ciphertext":
        """The sum over batch axes: by default, all. `bfv.sum_slots` sums within a ciphertext."""
        return self._replace(_words=ring.total(self._basis, self._words, self._axes(axis)))
