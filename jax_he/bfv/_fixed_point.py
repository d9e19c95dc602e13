"""Real numbers as scaled integers."""

import dataclasses
import math
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import OperandTypeError, ParameterError, RangeError, require_type
from jax_he._primes import as_int
from jax_he._ring import integers as _integers
from jax_he._ring.integer_array import IntegerArray, may_be_cut, settled
from jax_he._runtime import words
from jax_he._runtime.words import Array, is_traced
from jax_he.bfv._encoding import decode_words, encode, message_range
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._plaintext import Plaintext

# Beyond every plain modulus, and within int64.
_TOO_LARGE = 2.0**62


@jax.custom_jvp
def _without_derivative(values: jax.Array) -> jax.Array:
    return values


@_without_derivative.defjvp
def _refuse_derivative(_primals: Any, _tangents: Any) -> NoReturn:
    """Left to itself, JAX would give rounding a derivative of zero and say nothing."""
    raise OperandTypeError(
        "Rounding to fixed point, like arithmetic modulo an integer, has no derivative. Train in "
        "the clear, or if these values are constants, pass them through jax.lax.stop_gradient."
    )


@jax.jit
def _rounded(values: jax.Array, scale: float, limit: float) -> tuple[jax.Array, jax.Array]:
    """The scaled values, and whether each is right."""
    if jnp.iscomplexobj(values):
        raise OperandTypeError(f"Fixed-point values must be real numbers, not {values.dtype}.")
    values = _without_derivative(values)
    scaled = jnp.round(values.astype(jnp.float64) * scale)
    valid = (abs(scaled) < _TOO_LARGE) & (abs(values) < limit)
    return jnp.where(valid, scaled, 0).astype(jnp.int64), valid


@dataclasses.dataclass(frozen=True)
class FixedPoint:
    """Holds a real number x as the integer nearest to `scale * x`.

    Sums keep their scale. The scale of a product is the product of the scales, which `a * b` and
    `a ** n` give.
    """

    scale: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", as_int(self.scale, "The scale"))
        if not 1 <= self.scale < _TOO_LARGE:
            raise ParameterError(
                f"The scale is {self.scale}, but must be from 1 to below 2^62: for instance 100 "
                "for two decimals, or 2**10 for ten bits."
            )

    def __mul__(self, other: "FixedPoint") -> "FixedPoint":
        if not isinstance(other, FixedPoint):
            return NotImplemented
        return FixedPoint(self.scale * other.scale)

    def __pow__(self, exponent: int) -> "FixedPoint":
        return FixedPoint(self.scale ** as_int(exponent, "The exponent"))

    def integers(self, values: Any) -> IntegerArray:
        """The scaled values, as `he.integers` holds them: for scalars, matrices and bounds.

        One that is not finite raises. When traced it is invalid, and nothing computed from it
        decrypts. With x64 off, so is a traced float32 whose 24 bits are too few for the scale.
        """
        if is_traced(*jax.tree.leaves(values)):
            if isinstance(values, IntegerArray):
                traced, known, cut = values._values(), values.valid, values._may_be_cut
            else:
                traced = settled(jnp.asarray(values))
                known, cut = np.ones((), bool), may_be_cut(traced)
            limit = math.inf
            if traced.dtype == np.float32 and not jax.enable_x64.value:
                # From this power of two on, neighbouring float32s are more than 1 / scale apart. So
                # the float64 that entered jit may have been nearer to another integer.
                limit = 2.0 ** (24 - (self.scale - 1).bit_length())
            with jax.enable_x64(True):
                scaled, valid = _rounded(traced, float(self.scale), limit)
            return IntegerArray._of(scaled, valid & known, cut)
        try:
            if np.iscomplexobj(values) or np.ma.is_masked(values):
                raise TypeError("they are complex or masked")
            reals = np.asarray(values, np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise OperandTypeError(f"Fixed-point values must be real numbers: {error}.") from None
        if (faulty := ~(abs(reals) < _TOO_LARGE / self.scale)).any():
            raise RangeError(
                f"The value {_integers.first_where(reals, faulty)} has no fixed-point form at "
                f"scale {self.scale}. Replace what is not finite, or use a smaller scale."
            )
        return IntegerArray._of(np.asarray(np.round(reals * self.scale), np.int64))

    def encode(self, params: Parameters, values: Any) -> Plaintext:
        """Like `bfv.encode`, for real numbers."""
        integers = self.integers(values)
        try:
            return encode(params, integers)
        except RangeError:
            low, high = message_range(params.plain_modulus, True)
            faulty = np.asarray((integers < low) | (integers > high))
            value = _integers.first_where(np.asarray(values), faulty)
            raise RangeError(
                f"The value {value} is outside [{low / self.scale}, {high / self.scale}], the "
                f"range of plain_modulus {params.plain_modulus} at scale {self.scale}. Use a "
                "larger plain modulus or a smaller scale."
            ) from None

    def decode(self, pt: Plaintext) -> Array:
        """Like `bfv.decode`, as float64. When traced: as JAX's default float."""
        require_type(pt, Plaintext, "The argument of decoding (see bfv.decrypt)")
        values = decode_words(pt, True, True)
        signed = np.int32 if values.shape[-1] == 1 else np.int64
        if not is_traced(values):
            return np.asarray(_integers.from_words(values, signed)) / self.scale
        dtype = jnp.result_type(float)
        with jax.enable_x64(True):
            reals = words.join(values).astype(signed).astype(jnp.float64)
            return (reals / float(self.scale)).astype(dtype)
