"""Barrett reduction, and arithmetic modulo an integer."""

import importlib
import importlib.util
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax

from jax_he._errors import MismatchError, RangeError
from jax_he._ops import long_integers
from jax_he._ops.long_integers import WORD_BITS, count
from jax_he._primes import as_int
from jax_he._ring.batched import Batched
from jax_he._ring.integers import is_clear_operand
from jax_he._runtime.mechanism import broadcast_batches
from jax_he._runtime.words import Array, make_constant
from jax_he.bigint._integer import (
    MAX_INPUT_BITS,
    Integer,
    as_operand,
    from_python,
    product_window,
    shown,
    to_int,
    window,
    wrap,
    wrapping_difference,
)

# A quotient is estimated from this many more bits than it has.
_GUARD = 3
# Python divides in quadratic time and multiplies by Karatsuba. Up to these sizes, either takes less
# time than compiling a product does.
_PYTHON_DIVIDES = 1 << 16
_PYTHON_MULTIPLIES = 1 << 20


def _quotient_bits(bits: int) -> int:
    """The longest quotient of one Barrett step: enough for a sum of many products."""
    return WORD_BITS * count(max(bits + 128, 1 << 12))


def _times(a: int, b: int) -> int:
    if min(a.bit_length(), b.bit_length()) <= _PYTHON_MULTIPLIES:
        return a * b
    x, y = (from_python([value], (), value.bit_length()) for value in (a, b))
    return to_int(product_window(x, y, 0, x.bits + y.bits))


def _approximate_reciprocal(d: int, precision: int) -> int:
    """2^(bits of d + precision) / d to within 2, by Newton's iteration."""
    if precision <= _PYTHON_DIVIDES:
        return (1 << d.bit_length() + precision) // d
    d >>= max(0, d.bit_length() - precision - 8)
    half = precision // 2 + 8
    rough, scale = _approximate_reciprocal(d, half), d.bit_length() + half
    excess = _times(_times(rough, rough), d) >> scale + half - precision
    return (rough << precision - half + 1) - excess


def _reciprocal(d: int, precision: int) -> int:
    """floor((2^(bits of d + precision) - 1) / d), which has precision + 1 bits."""
    dividend = (1 << d.bit_length() + precision) - 1
    if importlib.util.find_spec("gmpy2"):
        return int(importlib.import_module("gmpy2").mpz(dividend) // d)
    estimate = _approximate_reciprocal(d, precision)
    return estimate + (dividend - _times(estimate, d)) // d


class Modulus(Batched):
    """A positive integer d of up to 2^25 bits, with the reciprocal that reduces by it.

    `x % modulus`, `add`, `subtract` and `multiply` take integers of any width, reduced or not, and
    give results in [0, d) that are `modulus.bits` wide. That length is all that is static, so
    moduli of one length share programs, and `he.stack` makes a batch of them.
    """

    _leaves: ClassVar = {"_digits": 2, "_reciprocal": 2}
    _static = ("bits",)
    _digits: Array
    _reciprocal: Array
    bits: int

    def __init__(self, d: Any) -> None:
        d = as_int(to_int(d) if isinstance(d, Integer) and not d.shape else d, "The modulus")
        if d < 1 or d.bit_length() > MAX_INPUT_BITS:
            raise RangeError(
                f"The modulus is {shown(d)}, but must be positive and have at most "
                f"{MAX_INPUT_BITS} bits."
            )
        self.__dict__.update(vars(moduli_from_python([d], (), d.bit_length())))

    @property
    def value(self) -> Integer:
        """d itself."""
        return wrap(self._digits, self.bits)

    def __rmod__(self, x: Any) -> Integer:
        if not isinstance(x, Integer) and not is_clear_operand(x):
            return NotImplemented
        return _reduce(self, *self._operands(x))

    def add(self, a: Any, b: Any) -> Integer:
        """(a + b) mod d"""
        return _add(self, *self._operands(a, b))

    def subtract(self, a: Any, b: Any) -> Integer:
        """(a - b) mod d, which is never negative."""
        return _subtract(self, *self._operands(a, b))

    def multiply(self, a: Any, b: Any) -> Integer:
        """(a * b) mod d"""
        return _multiply(self, *self._operands(a, b))

    def _operands(self, *values: Any) -> list[Integer]:
        operands = list(map(as_operand, values))
        broadcast_batches(self.shape, *(x.shape for x in operands))
        return operands

    def _require_compatible(self, other: "Modulus") -> None:
        if self.bits != other.bits:
            raise MismatchError(
                f"The moduli have {self.bits} and {other.bits} bits, but a batch needs one length. "
                "Keep them in a list."
            )

    def _describe(self) -> str:
        return f"bits={self.bits}"


def moduli_from_python(values: Sequence[int], shape: tuple[int, ...], bits: int) -> Modulus:
    """Takes values of exactly that length."""
    precision = _quotient_bits(bits) + _GUARD

    def reciprocals() -> Any:
        found = [_reciprocal(d, precision) for d in values]
        return from_python(found, shape, precision + 1)._digits

    return Modulus._make(
        bits=bits,
        _digits=from_python(values, shape, bits)._digits,
        _reciprocal=make_constant(reciprocals, jax.default_device.value),
    )


def _barrett(m: Modulus, x: Integer) -> Integer:
    """Takes x below 2^(n + k), for n = m.bits and k up to `_quotient_bits(n)`.

    Cutting x takes less than 1/4 from x / d, cutting the reciprocal at most 1/8, and the product
    less than 2^-63. So the quotient is at most 1 short, and the remainder is below 2d.
    """
    n, k, most = m.bits, max(x.bits - m.bits, 0), _quotient_bits(m.bits)
    reciprocal = window(wrap(m._reciprocal, most + _GUARD + 1), most - k, k + _GUARD + 1)
    quotient = product_window(window(x, n - _GUARD, k + _GUARD), reciprocal, k + 2 * _GUARD, k + 1)
    multiple = product_window(quotient, m.value, 0, n + 1)
    return wrap(
        long_integers.fold(
            long_integers.subtract(x._digits, multiple._digits, n + 1), m._digits, n
        ),
        n,
    )


@jax.jit
def _reduce(m: Modulus, x: Integer) -> Integer:
    # Where a program closes over the modulus, XLA would fold its residues into constants, slowly.
    m = lax.optimization_barrier(m)
    n, step = m.bits, _quotient_bits(m.bits)
    if x.bits <= n:
        return wrap(long_integers.fold(x._digits, m._digits, n), n)
    if x.bits <= n + step:
        return _barrett(m, x)

    # Horner's rule over parts of `step` bits, highest first.
    def take(rest: Any, part: jax.Array) -> tuple[Any, None]:
        part = jnp.broadcast_to(part, rest.shape[:-2] + part.shape[-2:])
        return _barrett(m, wrap(jnp.concatenate([part, rest], -2), n + step))._digits, None

    part_count = -(-x.bits // step)
    padded = long_integers.window(x._digits, 0, part_count * step)
    parts = padded.reshape(*x.shape, part_count, count(step), 2)
    # Zeros that `shard_map` and explicit sharding type as they do the result.
    zero = jnp.zeros_like(m._digits ^ x._digits[..., :1, :])
    return wrap(lax.scan(take, zero, jnp.moveaxis(parts, -3, 0), reverse=True)[0], n)


@jax.jit
def _add(m: Modulus, a: Integer, b: Integer) -> Integer:
    return _reduce(m, a + b)


@jax.jit
def _subtract(m: Modulus, a: Integer, b: Integer) -> Integer:
    shift = max(b.bits - m.bits + 1, 0)  # Makes a multiple of d that exceeds b.
    return _reduce(m, a + wrapping_difference(window(m.value, -shift, m.bits + shift), b))


@jax.jit
def _multiply(m: Modulus, a: Integer, b: Integer) -> Integer:
    return _reduce(m, a * b)
