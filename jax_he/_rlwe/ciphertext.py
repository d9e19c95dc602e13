"""Ciphertexts of any scheme: the checks on their operands, and their operators."""

import math
from collections.abc import Sequence
from typing import Any, Self, TypeVar

from jax_he._errors import Fault, MismatchError, ParameterError
from jax_he._primes import as_int
from jax_he._ring.batched import broadcast, concatenate
from jax_he._ring.eager import fused
from jax_he._ring.integers import is_clear_operand
from jax_he._rlwe.array_protocols import ArrayProtocols
from jax_he._rlwe.keys import SwitchingKey
from jax_he._rlwe.operands import ENTRIES, SCALARS, ClearOperands
from jax_he._rlwe.parameters import require_same
from jax_he._rlwe.plaintext import NttPlaintext, Plaintext, all_valid
from jax_he._runtime.mechanism import broadcast_batches

# The most polynomials of a ciphertext, as in SEAL.
MAX_SIZE = 16

_FORMS = {False: "coefficient form", True: "NTT form"}


class Ciphertext(ArrayProtocols, ClearOperands):
    """An encrypted plaintext, or a batch of them. A scheme fills in the hooks of `Arithmetic`."""

    def _describe(self) -> str:
        return f"size={self.size}, level={self.level}{', ntt_form=True' * self.ntt_form}"

    def _require_working_form(self, operation: str) -> None:
        if self.ntt_form != self._works_in_ntt_form:
            raise MismatchError(
                f"{self!r} is in {_FORMS[self.ntt_form]}, but {operation} needs "
                f"{_FORMS[not self.ntt_form]}. Call he.{'intt' if self.ntt_form else 'ntt'} first."
            )

    def _require_same_kind(self, other: Self) -> None:
        require_same(self.params, other.params)
        if type(self) is not type(other):
            raise MismatchError(
                f"{self!r} and {other!r} do not mix. A function that is planned or run in the "
                "clear must take every ciphertext as an argument."
            )

    def _checked_factors(self, other: Self) -> tuple[Self, Self]:
        self._require_same_kind(other)
        pair = self._aligned_factors(other)
        for factor in pair:
            factor._require_working_form("a product of ciphertexts")
        return pair

    def _add(self, other: Any, subtract: bool, negate: bool = False) -> Self:
        if isinstance(other, _VALUES):
            return self._added(other, False, subtract, negate)
        if not is_clear_operand(other):
            return NotImplemented
        return self._added(self._numbers(other, SCALARS), True, subtract, negate)

    @fused
    def _added(self, other: Any, numbers: bool, subtract: bool, negate: bool) -> Self:
        if negate:
            return (-self)._added(other, numbers, subtract, False)
        if isinstance(other, NttPlaintext):
            raise MismatchError(
                f"{other!r} can only multiply. Add the plaintext that it was made from, or its "
                "he.intt."
            )
        if isinstance(other, Ciphertext):
            self._require_same_kind(other)  # type: ignore[arg-type]
            x, y = self._aligned(other)  # type: ignore[arg-type]
            if x.ntt_form != y.ntt_form:
                raise MismatchError(
                    "One ciphertext is in NTT form and the other in coefficient form. Convert one "
                    "with he.ntt or he.intt."
                )
            broadcast_batches(x.shape, y.shape)
            return x._plus_ciphertext(y, subtract)
        check = self._checked_scalars if numbers else self._checked_plaintext
        return self._plus_constants(check(other), subtract)

    def __add__(self, other: Any) -> Self:
        return self._add(other, subtract=False)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Self:
        return self._add(other, subtract=True)

    def __rsub__(self, other: Any) -> Self:
        return self._add(other, subtract=False, negate=True)

    def _times_ciphertext(self, other: Self, key: SwitchingKey | None = None) -> Self:
        x, y = self._checked_factors(other)
        if (size := x.size + y.size - 1) > MAX_SIZE:
            raise MismatchError(
                f"This product would have {size} polynomials, and the limit is {MAX_SIZE}. "
                f"Use {self._scheme}.multiply(x, y, keys), which relinearizes."
            )
        return x._finished_product(y, key)

    def _finished_product(self, other: Self, key: SwitchingKey | None) -> Self:
        """A scheme may do both steps in one."""
        return self._product(other, key)._finish_product(other)

    def __mul__(self, other: Any) -> Self:
        if isinstance(other, _VALUES):
            return self._multiplied(other, False)
        if not is_clear_operand(other):
            return NotImplemented
        return self._multiplied(self._numbers(other, SCALARS), True)

    @fused
    def _multiplied(self, other: Any, numbers: bool) -> Self:
        if isinstance(other, Ciphertext):
            return self._times_ciphertext(other)  # type: ignore[arg-type]
        check = self._checked_scalars if numbers else self._checked_plaintext
        x, factor = self._start_product(check(other))
        product = x._times_constants(factor) if numbers else x._times_plaintext(factor)
        return product._as_valid_as(factor)._finish_product(factor)

    __rmul__ = __mul__

    @fused
    def __pow__(self, exponent: int) -> Self:
        """`x * x * ...` at the least depth. Like that product, it is not relinearized."""
        exponent, most = as_int(exponent, "The exponent"), (MAX_SIZE - 1) // (self.size - 1)
        if not 0 <= exponent <= most:
            raise ParameterError(
                f"x ** {exponent} is not relinearized, so the exponent must be from 0 to {most}. "
                f"Use {self._scheme}.power(x, exponent, keys) for a larger one."
            )
        if exponent < 2:
            return self if exponent else 0 * self + 1
        power_of_two = 1 << ((exponent - 1).bit_length() - 1)
        first = self**power_of_two
        return first * (
            first if exponent == 2 * power_of_two else self ** (exponent - power_of_two)
        )

    def _inner_product(self, other: Any) -> Self:
        """The sum of `self * other` over the last batch axis, which is as long in both."""
        broadcast_batches(self.shape[:-1], other.shape[:-1])
        if not self.shape[-1]:
            return (self * other).sum(-1)
        if not isinstance(other, Ciphertext):
            x, factor = self._start_product(self._checked_plaintext(other))
            total = x._sum_of_plain_products(factor)
            return total._as_valid_as(factor, (-1,))._finish_product(factor)
        x, y = self._checked_factors(other)  # type: ignore[arg-type]
        if x.size != 2 or y.size != 2:
            raise MismatchError(
                f"The ciphertexts have {x.size} and {y.size} polynomials, but an inner product "
                f"needs 2. Pass the evaluation keys, or call {self._scheme}.relinearize first."
            )
        return x._sum_of_products(y)._finish_product(y)

    @fused
    def _weighted_sums(self, numbers: Any) -> Self:
        """Constants [..., K] times a batch [K, ...]."""
        entries = self._as_constants(numbers, ENTRIES)
        shape = entries.shape
        if not shape or shape[-1:] != self.shape[:1]:
            raise MismatchError(
                f"A matrix shaped {shape} cannot multiply a batch shaped {self.shape}: its last "
                "axis must match the first batch axis, with one ciphertext for each column."
            )
        matrix = entries if len(shape) == 2 else entries.reshape(math.prod(shape[:-1]), shape[-1])
        x, matrix = self._start_product(matrix)
        sums = x._matrix_product(matrix)
        valid = all_valid(matrix.valid, (1,)).reshape(len(matrix), *[1] * (self.ndim - 1))
        sums = sums._invalid_unless(valid, Fault.INVALID_OPERAND)
        return sums.reshape(shape[:-1] + self.shape[1:])._finish_product(matrix)

    def __rmatmul__(self, matrix: Any) -> Self:
        """Numbers [..., K] times a batch [K, ...]: weighted sums over the first batch axis."""
        if not is_clear_operand(matrix):
            return NotImplemented
        return self._weighted_sums(self._numbers(matrix, ENTRIES))

    def __matmul__(self, other: Any) -> Self:
        """NumPy's matrix product on the batch axes, with numbers, plaintexts or ciphertexts."""
        if numbers := is_clear_operand(other):
            other = self._numbers(other, ENTRIES)
        elif not isinstance(other, _VALUES):
            return NotImplemented
        return self._times_matrix(other, numbers)

    @fused
    def _times_matrix(self, other: Any, numbers: bool) -> Self:
        other = self._as_constants(other, ENTRIES) if numbers else other
        if not self.shape or not other.shape or self.shape[-1] != other.shape[-min(other.ndim, 2)]:
            raise MismatchError(
                f"A batch shaped {self.shape} cannot multiply a matrix shaped {other.shape}: its "
                "last batch axis must match the matrix's rows, with one ciphertext for each. For "
                f"a vector in the slots of one ciphertext, use {self._scheme}.matvec."
            )
        if numbers and other.ndim <= 2:
            return self.T._weighted_sums(other.T).T
        if other.ndim == 1:
            return self._inner_product(other)
        columns = other.transpose(*range(other.ndim - 2), -1, -2)
        rows, columns = (
            (self[..., None, :], columns[..., None, :, :]) if self.ndim > 1 else (self, columns)
        )
        if not numbers:
            return rows._inner_product(columns)
        broadcast_batches(rows.shape, columns.shape)
        rows, columns = rows._start_product(columns)
        return rows._times_constants(columns)._as_valid_as(columns).sum(-1)._finish_product(columns)

    def sum(self, axis: int | Sequence[int] | None = None) -> Self:
        """The sum over batch axes: by default, all. `sum_slots` sums within a ciphertext."""
        return self._summed(self._axes(axis))

    @fused
    def _summed(self, axes: tuple[int, ...]) -> Self:
        return self._total(axes)


_VALUES = (Ciphertext, Plaintext, NttPlaintext)
AnyCiphertext = TypeVar("AnyCiphertext", bound=Ciphertext)


def joined(parts: Sequence[AnyCiphertext], axis: int) -> AnyCiphertext:
    """Aligned, and joined along a batch axis that counts from the end. Earlier axes broadcast."""
    batch = broadcast_batches(*(part.shape[:axis] for part in parts))
    lowest = min(parts, key=lambda part: part.level)
    spread = [broadcast(part._aligned(lowest)[0], batch + part.shape[axis:]) for part in parts]
    return concatenate(spread, axis)
