"""Plaintexts, and how integers become them: as slots or as coefficients."""

import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import (
    DecryptionError,
    OperandTypeError,
    ParameterError,
    RangeError,
    require_type,
)
from jax_he._ops import ring
from jax_he._primes import has_transform
from jax_he._ring import integers as _integers
from jax_he._ring.batched import Batched
from jax_he._runtime import words
from jax_he._runtime.basis import Basis
from jax_he._runtime.mechanism import run
from jax_he._runtime.words import Array
from jax_he.bfv._parameters import Parameters

# While `plan` traces a function, this is _planning/tracing.py's `Planner`. It makes the plaintexts,
# since their values may be known only by their range, and need not fit the t that is being tried.
planner = jax.make_user_context(None)


class Plaintext(Batched):
    """A polynomial modulo t, or a batch of them.

    Attributes:
      params: the parameters.
      valid: booleans of the batch shape. Traced code cannot raise, so there a refused decryption
        or an encoding out of range clears this instead.
    """

    _leaves: ClassVar = {"_words": 2, "valid": 0}
    _static = ("params",)
    _words: Array
    valid: Array
    params: Parameters

    def _describe(self) -> str:
        return f"degree={self.params.degree}, plain_modulus={self.params.plain_modulus}"

    def _require_valid(self) -> None:
        require_valid(self.valid)


def require_valid(flags: Array) -> None:
    """Raises if a plaintext's flags are concrete and one is cleared."""
    if not words.is_traced(flags) and not np.all(valid := np.asarray(flags)):
        raise DecryptionError(
            f"The plaintext{at_index(~valid)} is invalid: under jit or vmap, either its "
            "decryption was refused (too much noise, or the wrong key) or its values were out "
            "of range when encoded. Run that step eagerly for the details."
        )


def at_index(faulty: np.ndarray) -> str:
    return f" at batch index {np.argwhere(faulty)[0].tolist()}" if faulty.ndim else ""


def message_range(t: int, signed: bool) -> tuple[int, int]:
    return (-((t - 1) // 2), t // 2) if signed else (0, t - 1)


@functools.cache
def slot_exponents(degree: int) -> np.ndarray:
    """The power of the root that each slot is the value at: 3^j in row 0, negated in row 1."""
    row = np.array([pow(3, j, 2 * degree) for j in range(degree // 2)])
    return np.concatenate([row, 2 * degree - row])


@functools.cache
def _slot_positions(degree: int) -> np.ndarray:
    """Where each slot is in the transform."""
    return ring.bit_reversal(degree)[slot_exponents(degree) // 2]


def _slot_basis(params: Parameters) -> Basis:
    degree, t = params.degree, params.plain_modulus
    if not has_transform(degree, t):
        raise ParameterError(
            f"Slots need a plain modulus that is a prime and 1 modulo {2 * degree}, and {t} is "
            "not. Use Parameters.preset(degree, plain_bits=...), or encode_coefficients."
        )
    return Basis(degree, (t,))


def _take_values(
    t: int, signed: bool, signed_input: bool, slots: bool, x: jax.Array
) -> tuple[jax.Array, jax.Array]:
    low, high = message_range(t, signed)
    value = x.astype(jnp.int64)
    fits = (value >= (low if signed_input else 0)) & (value <= high)
    # Values that do not fit stay distinct, so that what they spoil does not cancel.
    message = value % t
    if slots:
        message = message[..., np.argsort(_slot_positions(x.shape[-1])).astype(np.int32)]
    return message, fits.all(-1)


def _require_in_range(values: np.ndarray, t: int, signed: bool) -> None:
    low, high = message_range(t, signed)
    faulty = (values < low) | (values > high)
    if faulty.any():
        other_low, other_high = message_range(t, not signed)
        fits_other = other_low <= values.min() and values.max() <= other_high
        remedy = f"Pass signed={not signed}" if fits_other else "Reduce it modulo t on purpose"
        raise RangeError(
            f"The value {_integers.first_where(values, faulty)} is outside [{low}, {high}], the "
            f"range of plain_modulus {t}. {remedy}, or use a larger plain modulus."
        )


def _encode(params: Parameters, values: Any, signed: bool, slots: bool) -> Plaintext:
    require_type(params, Parameters, "The first argument of encoding")
    basis, t = _slot_basis(params) if slots else None, params.plain_modulus
    integers = _integers.as_integers(values, "Values to encode")
    if planner.value:
        return planner.value.encode(params, integers, bool(signed), slots)
    if isinstance(integers, np.ndarray):
        _require_in_range(integers, t, signed)
        integers = integers.astype(np.int64, copy=False)
    padded = _integers.pad(integers, params.degree, "The values")
    message, fits = run(
        _take_values,
        (t, bool(signed), _integers.is_signed(padded), slots),
        [(_integers.to_words(padded), 2)],
        [(params.degree, 2), (1,)],
    )
    if isinstance(integers, np.ndarray):
        valid: Array = np.ones(padded.shape[:-1], bool)
    elif not words.is_traced(valid := fits[..., 0] != 0) and not valid.all():
        _require_in_range(_integers.on_host(integers), t, signed)
    if basis:
        message = ring.inverse(basis, message[..., None, :, :])[..., 0, :, :]
    return Plaintext._make(params=params, _words=message, valid=valid)


def _give_values(t: int, signed: bool, slots: bool, x: jax.Array, valid: jax.Array) -> jax.Array:
    value = (x[..., _slot_positions(x.shape[-1])] if slots else x).astype(jnp.int64)
    value = jnp.where(value > message_range(t, signed)[1], value - t, value)
    return jnp.where(valid[..., None] != 0, value, np.iinfo(_decoded_dtype(t)).min)


def _decoded_dtype(t: int) -> type:
    return np.int32 if t < 1 << 31 else np.int64


def valid_flags(valid: Array) -> jax.Array:
    return jnp.asarray(valid, jnp.uint32)[..., None]


def _decode(pt: Plaintext, signed: bool, slots: bool) -> Array:
    require_type(pt, Plaintext, "The argument of decoding (see bfv.decrypt)")
    if planner.value:
        raise OperandTypeError(
            "Decoding cannot be planned. Plan only the part of a program that the evaluator runs."
        )
    pt._require_valid()
    message, t = pt._words, pt.params.plain_modulus
    if slots:
        message = ring.forward(_slot_basis(pt.params), message[..., None, :, :])[..., 0, :, :]
    dtype = _decoded_dtype(t)
    result = (pt.params.degree, np.dtype(dtype).itemsize // 4)
    operands = [(message, 2), (valid_flags(pt.valid), 1)]
    (values,) = run(_give_values, (t, bool(signed), slots), operands, [result])
    return _integers.from_words(values, dtype)


def encode(params: Parameters, values: Any, *, signed: bool = True) -> Plaintext:
    """Puts integers [..., at most N] into slots, which add and multiply one by one.

    Short input is padded with zeros. The slots form two rows of N / 2. Values lie in
    [-((t - 1) // 2), t // 2], or with `signed=False` in [0, t). Others raise; when traced, they
    give an invalid plaintext, and nothing computed from that decrypts.
    """
    return _encode(params, values, signed, slots=True)


def decode(pt: Plaintext, *, signed: bool = True) -> Array:
    """The slots [..., N], in `encode`'s interval: int32 if t < 2^31, otherwise int64.

    An invalid plaintext raises; when traced, it fills every slot with the dtype's minimum.
    Concrete int64 results are NumPy arrays unless `jax_enable_x64` is set.
    """
    return _decode(pt, signed, slots=True)


def encode_coefficients(params: Parameters, values: Any, *, signed: bool = True) -> Plaintext:
    """Like `encode`, for any t, but the values are a polynomial modulo X^N + 1."""
    return _encode(params, values, signed, slots=False)


def decode_coefficients(pt: Plaintext, *, signed: bool = True) -> Array:
    """Like `decode`, but gives the polynomial's coefficients."""
    return _decode(pt, signed, slots=False)
