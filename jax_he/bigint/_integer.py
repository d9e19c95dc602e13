"""Integers of a static width, their arithmetic, and their way to and from Python."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import numpy as np
from jax import lax

from jax_he._errors import MismatchError, OperandTypeError, RangeError, require_type
from jax_he._ops import convolution, long_integers
from jax_he._ops.long_integers import WORD_BITS, count
from jax_he._primes import as_int
from jax_he._ring.batched import Batched, is_value
from jax_he._ring.integer_array import IntegerArray, may_be_cut
from jax_he._ring.integers import as_integers, is_clear_operand, is_signed, to_words
from jax_he._runtime.failure import fail_if
from jax_he._runtime.mechanism import broadcast_batches
from jax_he._runtime.tracing import is_staging
from jax_he._runtime.words import Array, is_traced

MAX_INPUT_BITS = 1 << 25
# Room for sums of products of the widest inputs.
MAX_BITS = 2 * MAX_INPUT_BITS + 1024


def checked_width(bits: Any, role: str, limit: int = MAX_BITS) -> int:
    if not 1 <= (width := as_int(bits, role)) <= limit:
        raise RangeError(f"{role} is {shown(width)}, but must be from 1 to {limit}.")
    return width


def result_width(bits: int) -> int:
    if bits > MAX_BITS:
        raise RangeError(
            f"The result would be {bits} bits wide, and the limit is {MAX_BITS}. Narrow the "
            "operands first, with % or .resize(bits)."
        )
    return bits


def shown(value: int) -> str:
    """For a message: Python refuses to print a very long integer in decimal."""
    if value.bit_length() <= 128:
        return str(value)
    return f"a {'negative ' * (value < 0)}number of {value.bit_length()} bits"


def first_index(flags: Array) -> str:
    """For a message: where the first flag is set."""
    return f" at index {np.argwhere(np.asarray(flags))[0].tolist()}" if flags.ndim else ""


def _operator(function: Callable[[Any, Any], Any], *, reflected: bool = False) -> Any:
    def method(self: "Integer", other: Any) -> Any:
        if not isinstance(other, Integer) and not is_clear_operand(other):
            return NotImplemented
        other = as_operand(other)
        broadcast_batches(self.shape, other.shape)
        return function(other, self) if reflected else function(self, other)

    return method


def _comparison(relation: Callable[[Any, int], Any]) -> Any:
    return _operator(lambda a, b: relation(long_integers.compare(a._digits, b._digits), 0))


def _add(a: "Integer", b: "Integer") -> "Integer":
    bits = result_width(max(a.bits, b.bits) + 1)
    return wrap(long_integers.add(a._digits, b._digits, bits), bits)


def wrapping_difference(a: "Integer", b: "Integer") -> "Integer":
    """a - b modulo 2^bits, for a caller that knows that b is no larger."""
    bits = max(a.bits, b.bits)
    return wrap(long_integers.subtract(a._digits, b._digits, bits), bits)


def _subtract(a: "Integer", b: "Integer") -> "Integer":
    fault = (
        "would be negative, which an Integer cannot be. Order the operands with < and he.where, "
        "or subtract modulo d with bigint.Modulus(d).subtract."
    )
    if is_traced(negative := a < b):
        return fail_if(negative, wrapping_difference(a, b), f"A difference {fault}")
    if np.asarray(negative).any():
        raise RangeError(f"The difference{first_index(negative)} {fault}")
    return wrapping_difference(a, b)


def _multiply(a: "Integer", b: "Integer") -> "Integer":
    return product_window(a, b, 0, result_width(a.bits + b.bits))


class Integer(Batched):
    """Non-negative integers below 2^bits. The width `bits` is static, like a dtype.

    A sum is one bit wider than its wider operand, and a product as wide as both together, so
    neither overflows. A difference has the wider operand's width. One that would be negative raises
    `he.RangeError`, or when traced fails the call. Comparisons give boolean arrays. Either operand
    may be what `from_int` takes.
    """

    _leaves: ClassVar = {"_digits": 2}
    _static = ("bits",)
    _digits: Array  # [words, 2], clear from bit `bits` on
    bits: int

    __add__ = __radd__ = _operator(_add)
    __mul__ = __rmul__ = _operator(_multiply)
    __sub__, __rsub__ = _operator(_subtract), _operator(_subtract, reflected=True)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)

    def __mod__(self, other: Any) -> Any:
        if isinstance(other, Integer) or is_clear_operand(other):
            raise OperandTypeError(
                f"The right side of % must be a bigint.Modulus, but is a {type(other).__name__}. "
                "Build bigint.Modulus(d) once, and use it for every reduction."
            )
        return NotImplemented

    def resize(self, bits: int) -> "Integer":
        """The same values at another width. A narrower one keeps them modulo 2^bits."""
        return window(self, 0, checked_width(bits, "The width"))

    def sum(self, axis: int | Sequence[int] | None = None) -> "Integer":
        """Adds over batch axes, and widens by as much as that can need."""
        axes = self._axes(axis)
        terms = math.prod(self.shape[i] for i in axes)
        bits = result_width(self.bits + max(terms - 1, 0).bit_length())
        return wrap(long_integers.total(self._digits, axes, bits), bits)

    def _require_compatible(self, other: "Integer") -> None:
        if self.bits != other.bits:
            raise MismatchError(
                f"The integers are {self.bits} and {other.bits} bits wide. Give them one width "
                "with .resize(bits)."
            )

    def _describe(self) -> str:
        return f"bits={self.bits}"


def wrap(words: Array, bits: int) -> Integer:
    return Integer._make(bits=bits, _digits=words)


def window(x: Integer, start: int, bits: int) -> Integer:
    """floor(x / 2^start) modulo 2^bits. A negative start shifts left."""
    return (
        x
        if (start, bits) == (0, x.bits)
        else wrap(long_integers.window(x._digits, start, bits), bits)
    )


def product_window(a: Integer, b: Integer, start: int, bits: int) -> Integer:
    """A `window` of a * b. Unless start is 0, that may be of up to 2^(start - 63) less."""
    return wrap(convolution.product(a._digits, b._digits, start, bits), bits)


def as_operand(value: Any) -> Integer:
    return value if isinstance(value, Integer) else from_int(value)


def _traced_words(values: Any, bits: int, role: str) -> tuple[Array, bool]:
    """Traced integers as 64-bit words in two's complement, and whether they are signed."""
    is_bare = isinstance(values, jax.Array) and may_be_cut(values)
    if is_bare and not is_staging():
        # Plain `vmap` shows a 64-bit NumPy array as 32 bits wide, but has not yet cut it.
        with jax.enable_x64(True):
            wide = lax.convert_element_type(values, np.int64 if is_signed(values) else np.uint64)
        return to_words(wide), is_signed(wide)
    array = as_integers(values, role)
    wrapped = [x for x in jax.tree.leaves(values, is_value) if isinstance(x, IntegerArray)]
    if bits > 32 and (may_be_cut(array) or any(x._may_be_cut for x in wrapped)):
        raise OperandTypeError(
            f"{role} are traced 32-bit integers. With x64 off, JAX cuts 64-bit ones unseen when "
            "they enter jit or vmap. Wrap them in bigint.from_int or he.integers before that, or "
            "if they are known to be short, in bigint.from_int(values, bits=32)."
        )
    return to_words(array), is_signed(array)


def from_traced(values: Any, bits: int, role: str) -> Integer:
    """The call fails at run time if a value is negative or does not fit."""
    words, signed = _traced_words(values, bits, role)
    whole = wrap(words[..., None, :], WORD_BITS)
    if (room := min(bits, WORD_BITS - signed)) < WORD_BITS:
        excess = window(whole, room, WORD_BITS - room)._digits.any((-2, -1))
        whole = fail_if(excess, whole, f"{role} must be from 0 to below 2^{bits}, but one is not.")
    return window(whole, 0, bits)


def from_python(values: Sequence[int], shape: tuple[int, ...], bits: int) -> Integer:
    """Takes values that are known to fit."""
    data = b"".join(value.to_bytes(8 * count(bits), "little") for value in values)
    return wrap(jax.device_put(np.frombuffer(data, "<u4").reshape(*shape, count(bits), 2)), bits)


def from_int(values: Any, bits: int | None = None) -> Integer:
    """Integers on the default device.

    Args:
      values: a non-negative integer of up to 2^25 bits, or nested lists or an array of them. If
        they are traced, a negative or oversized one fails the call.
      bits: the width. By default it is the least multiple of 64 that holds every value. Each width
        compiles its own programs, so give one when values vary in length.
    """
    if bits is not None:
        bits = checked_width(bits, "bits", MAX_INPUT_BITS)
    if is_traced(*jax.tree.leaves(values)):
        return from_traced(values, bits or WORD_BITS, "from_int's values")
    array = as_integers(values, "from_int's values")
    flat = [int(value) for value in np.asarray(array).flat]
    for position, value in enumerate(flat):
        if value < 0:
            fault = "is negative. Keep signs apart, or add a multiple of the modulus"
        elif value.bit_length() > MAX_INPUT_BITS:
            fault = f"is beyond the limit of {MAX_INPUT_BITS} bits. Split it"
        elif bits and value.bit_length() > bits:
            fault = f"does not fit bits={bits}. Use bits={value.bit_length()} or more"
        else:
            continue
        index = [int(i) for i in np.unravel_index(position, array.shape)]
        raise RangeError(f"The value{f' at index {index}' * bool(index)}, {shown(value)}, {fault}.")
    widest = max((value.bit_length() for value in flat), default=0)
    return from_python(flat, array.shape, bits or WORD_BITS * count(max(widest, 1)))


def to_int(x: Integer) -> Any:
    """A Python integer, or for a batch a NumPy array of them."""
    require_type(x, Integer, "to_int's argument")
    if is_traced(x._digits):
        raise OperandTypeError(
            "to_int cannot read a traced value. Return the Integer from the traced function, and "
            "convert it outside."
        )
    rows = np.asarray(x._digits, "<u4").reshape(-1, 2 * count(x.bits))
    values = np.array([int.from_bytes(row.tobytes(), "little") for row in rows], object)
    return values.reshape(x.shape)[()]
