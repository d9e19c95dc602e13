"""Ciphertexts and their operators."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp

from jax_he._errors import MismatchError
from jax_he._ops import conversion, hoisting, ring, rlwe
from jax_he._ring import integers as _integers
from jax_he._ring.batched import Batched
from jax_he._rlwe.parameters import require_same
from jax_he._runtime.basis import Basis
from jax_he._runtime.mechanism import broadcast_batches
from jax_he._runtime.words import Array, is_traced
from jax_he.bfv._encoding import Plaintext, planner, valid_flags
from jax_he.bfv._ntt_plaintext import NttPlaintext, leading_rows
from jax_he.bfv._ops import behz, plaintext
from jax_he.bfv._ops.plaintext import Level
from jax_he.bfv._parameters import Parameters


class Ciphertext(Batched):
    """An encrypted plaintext, or a batch of them.

    Supports `+`, `-` and `*` with ciphertexts, plaintexts and integers, and `matrix @ ct`. An
    integer is taken modulo t and acts on every slot; an array of them holds one for each element
    of the batch. `x * y` of two ciphertexts is not relinearized: see `bfv.multiply`.

    `he.ntt` gives one in NTT form, which linear operations keep and `decrypt` takes.
    """

    _leaves: ClassVar = {"_words": 4}
    _static: ClassVar[tuple[str, ...]] = ("params", "ntt_form")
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

    def _require_coefficient_form(self, operation: str) -> None:
        if self.ntt_form:
            raise MismatchError(
                f"{self!r} is in NTT form, but {operation} needs coefficient form. Call he.intt "
                "first."
            )

    def _require_same_level(self, other: "Ciphertext") -> None:
        require_same(self.params, other.params)
        if type(self) is not type(other):
            raise MismatchError(
                f"{self!r} and {other!r} do not mix. A function that is planned or run in the "
                "clear must take every ciphertext as an argument."
            )
        if self.level != other.level:
            raise MismatchError(
                f"The ciphertexts are at levels {self.level} and {other.level}. Lower one with "
                f"bfv.mod_switch(x, to={min(self.level, other.level)})."
            )

    def _require_factor(self, other: "Ciphertext") -> None:
        self._require_same_level(other)
        for factor in (self, other):
            factor._require_coefficient_form("a product of ciphertexts")

    def _require_operand(self, pt: Plaintext | NttPlaintext) -> None:
        if planner.value:
            planner.value.require_traced(self)
        require_same(self.params, pt.params)
        broadcast_batches(self.shape, pt.shape)
        pt._require_valid()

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
            return self._plus_ciphertext(other, subtract)
        if isinstance(other, Plaintext):
            self._require_operand(other)
            return self._plus_messages(other._words, subtract)._spoilt_if_invalid(other.valid)
        if not _integers.is_clear_operand(other):
            return NotImplemented
        return self._plus_messages(self._scalars(other), subtract)

    def __add__(self, other: Any) -> "Ciphertext":
        return self._add(other, subtract=False)

    __radd__ = __add__

    def __sub__(self, other: Any) -> "Ciphertext":
        return self._add(other, subtract=True)

    def __rsub__(self, other: Any) -> "Ciphertext":
        return (-self).__add__(other)

    def _times_ciphertext(self, other: "Ciphertext", key: Array | None = None) -> "Ciphertext":
        self._require_factor(other)
        if (size := self.size + other.size - 1) > behz.MAX_SIZE:
            raise MismatchError(
                f"This product would have {size} polynomials, and the limit is {behz.MAX_SIZE}. "
                "Use bfv.multiply(x, y, keys), which relinearizes."
            )
        return self._product(other, key)

    def _factor(self, pt: Plaintext | NttPlaintext) -> NttPlaintext | Plaintext:
        """A checked plaintext, with no more moduli than this ciphertext."""
        self._require_operand(pt)
        if isinstance(pt, Plaintext):
            return pt
        return pt._replace(_words=leading_rows(pt._words, self.level, pt, "he.ntt"))

    def __mul__(self, other: Any) -> "Ciphertext":
        if isinstance(other, Ciphertext):
            return self._times_ciphertext(other)
        if isinstance(other, Plaintext | NttPlaintext):
            return self._times_plaintext(self._factor(other))._spoilt_if_invalid(other.valid)
        if not _integers.is_clear_operand(other):
            return NotImplemented
        return self._times_scalars(self._scalars(other))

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
        sums = self._matrix_product(entries.reshape(rows, columns, 1, 2))
        return sums.reshape(shape[:-1] + self.shape[1:])

    def sum(self, axis: int | Sequence[int] | None = None) -> "Ciphertext":
        """The sum over batch axes: by default, all. `bfv.sum_slots` sums within a ciphertext."""
        return self._total(self._axes(axis))

    # The arithmetic, on checked operands. The stand-ins of _stand_in.py replace all that follows.

    def _in_form(self, ntt_form: bool) -> "Ciphertext":
        if ntt_form == self.ntt_form:
            return self
        transform = ring.forward if ntt_form else ring.inverse
        return self._replace(ntt_form=ntt_form, _words=transform(self._basis, self._words))

    def _modulo_t(self, values: Any, role: str) -> Array:
        """Integers [...] as constant messages [..., 1, 2]."""
        integers = _integers.expand(_integers.as_integers(values, role), (-2, -1))
        return _integers.reduce(integers, (self.params.plain_modulus,))[..., 0, :, :]

    def _spoilt_if_invalid(self, valid: Array) -> "Ciphertext":
        if not is_traced(valid):
            return self
        return self._replace(_words=plaintext.spoil(self._level, self._words, valid_flags(valid)))

    def __neg__(self) -> "Ciphertext":
        return self._replace(_words=ring.negate(self._basis, self._words))

    def _padded(self, size: int) -> Array:
        if size <= self.size:
            return self._words
        return jnp.pad(self._words, [(0, 0)] * self.ndim + [(0, size - self.size)] + [(0, 0)] * 3)

    def _plus_ciphertext(self, other: Self, subtract: bool) -> "Ciphertext":
        operands = self._padded(other.size), other._padded(self.size)
        operation = ring.subtract if subtract else ring.add
        return self._replace(_words=operation(self._basis, *operands))

    def _plus_messages(self, message: Array, subtract: bool = False) -> "Ciphertext":
        if not self.ntt_form:
            words = plaintext.add_message(self._level, self._words, message, subtract=subtract)
            return self._replace(_words=words)
        zero = self._make(params=self.params, _words=jnp.zeros((1, *self._words.shape[-3:]), "u4"))
        return self + zero._plus_messages(message, subtract)._in_form(True)

    def _total(self, axes: tuple[int, ...]) -> "Ciphertext":
        return self._replace(_words=ring.total(self._basis, self._words, axes))

    def _times_scalars(self, scalars: Array) -> "Ciphertext":
        factor = plaintext.lift(self._level, scalars[..., None, :, :])
        return self._replace(_words=ring.pointwise(self._basis, self._words, factor))

    def _matrix_product(self, entries: Array) -> "Ciphertext":
        """Constant messages [M, K, 1, 2] times a batch [K, ...]."""
        rows, columns = entries.shape[:2]
        result = (rows, *self._words.shape[1:])
        if not columns * math.prod(result):
            return self._replace(_words=jnp.zeros(result, jnp.uint32))
        weights = plaintext.lift(self._level, entries)[..., 0, :]
        polys = self._words.reshape(columns, -1, *self._words.shape[-3:])
        return self._replace(
            _words=ring.matrix_product(self._basis, weights, polys).reshape(result)
        )

    def _transformed(self, pt: Plaintext | NttPlaintext) -> Array:
        """A plaintext as one polynomial [..., 1, level, N, 2] in NTT form."""
        if isinstance(pt, NttPlaintext):
            return pt._words[..., None, :, :, :]
        return ring.forward(self._basis, plaintext.lift(self._level, pt._words[..., None, :, :]))

    def _times_plaintext(self, pt: Plaintext | NttPlaintext) -> "Ciphertext":
        operands = self._basis, self._words, self._transformed(pt)
        if self.ntt_form:
            return self._replace(_words=ring.pointwise(*operands))
        return self._replace(_words=ring.product(*operands, b_transformed=True))

    def _product(self, other: Self, key: Array | None) -> "Ciphertext":
        chain, t = self.params._chain, self.params.plain_modulus
        return self._replace(_words=behz.multiply(chain, t, self._words, other._words, key))

    def _sum_of_products(self, other: "Ciphertext | Plaintext | NttPlaintext") -> "Ciphertext":
        """Over the last batch axis, which is not empty. Two ciphertexts are both of size 2."""
        if isinstance(other, Ciphertext):
            chain, t = self.params._chain, self.params.plain_modulus
            return self._replace(_words=behz.inner_product(chain, t, self._words, other._words))
        factors = self._in_form(True)._words, self._transformed(other)
        total = self._replace(_words=ring.inner_product(self._basis, *factors), ntt_form=True)
        return total._in_form(self.ntt_form)

    def _switched(self, key: Array, element: int) -> "Ciphertext":
        """The automorphism by a Galois element, or for element 0 the relinearization."""
        return self._replace(_words=rlwe.key_switch(self.params._chain, self._words, key, element))

    def _hoisted(self, keys: Sequence[Array], elements: tuple[int, ...]) -> "Ciphertext":
        """Several automorphisms, along a new last batch axis."""
        chain = self.params._chain
        return self._replace(_words=hoisting.switch(chain, elements, self._words, *keys))

    def _gathered(self, first: Self, doublings: int) -> "Ciphertext":
        """Marks the sum of `first` under the last few doubling automorphisms, for planning."""
        return self

    def _without_last_prime(self) -> "Ciphertext":
        *kept, last = self._level.primes
        return self._replace(_words=conversion.divide(tuple(kept), (last,), self._words))

    def _shifted(self, power: Array) -> "Ciphertext":
        """Times X^power, for integers that broadcast with the batch."""
        powers = _integers.powers_of_x(power, self.params.degree)[..., None, :, :, :]
        words = ring.shift(self._basis, self._words, powers, transformed=self.ntt_form)
        return self._replace(_words=words)
