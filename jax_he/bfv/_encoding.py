"""How integers become plaintexts and come back: as slots or as coefficients."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import OperandTypeError, ParameterError, RangeError, require_type
from jax_he._ops import ring
from jax_he._primes import has_transform
from jax_he._ring import integers as _integers
from jax_he._ring.eager import fused
from jax_he._ring.planning import plannable
from jax_he._rlwe.plaintext import INVALID, all_valid
from jax_he._rlwe.slots import slot_positions
from jax_he._runtime import words
from jax_he._runtime.basis import Basis
from jax_he._runtime.failure import fail_if
from jax_he._runtime.fusion import assumed
from jax_he._runtime.mechanism import run
from jax_he._runtime.words import Array
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._plaintext import Plaintext


def message_range(t: int, signed: bool) -> tuple[int, int]:
    return (-((t - 1) // 2), t // 2) if signed else (0, t - 1)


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
    message = jnp.where(fits, jnp.where(value < 0, value + t, value), 0)
    if slots:
        message = message[..., np.argsort(slot_positions(x.shape[-1])).astype(np.int32)]
    return message, fits.all(-1)


def _require_in_range(values: np.ndarray, t: int, signed: bool) -> None:
    low, high = message_range(t, signed)
    if values.size and (values.min() < low or values.max() > high):
        faulty = np.asarray((values < low) | (values > high))
        other_low, other_high = message_range(t, not signed)
        fits_other = other_low <= values.min() and values.max() <= other_high
        remedy = f"Pass signed={not signed}" if fits_other else "Reduce it modulo t on purpose"
        raise RangeError(
            f"The value {_integers.first_where(values, faulty)} is outside [{low}, {high}], the "
            f"range of plain_modulus {t}. {remedy}, or use a larger plain modulus."
        )


@fused
def _plaintext_of(
    params: Parameters, given: Array, wide: str, signed: bool, slots: bool, checked: bool
) -> Plaintext:
    """From integers, or from the words [..., N, 2] of 64-bit ones of the kind `wide`."""
    signed_input = (wide or given.dtype.kind) == "i"
    if not wide:
        given = _integers.to_words(_integers.pad(given, params.degree, "The values"))
    context = params.plain_modulus, signed, signed_input, slots
    message, fits = run(_take_values, context, [(given, 2)], [(params.degree, 2), (1,)])
    if slots:
        message = ring.inverse(_slot_basis(params), message[..., None, :, :])[..., 0, :, :]
    valid = np.ones(fits.shape[:-1], bool) if checked else assumed(fits[..., 0] != 0)
    return Plaintext._make(params=params, _words=message, valid=valid)


def _for_device(values: np.ndarray) -> tuple[Array, str]:
    """The `given` and `wide` of `_plaintext_of`, which no setting of x64 cuts."""
    if values.dtype.itemsize < 8:
        return values, ""
    return values[..., None].view(np.uint32), values.dtype.kind


@plannable
def _encode_integers(params: Parameters, integers: Array, signed: bool, slots: bool) -> Plaintext:
    t, is_known = params.plain_modulus, isinstance(integers, np.ndarray)
    if isinstance(integers, np.ndarray):
        _require_in_range(integers, t, signed)
        integers = integers if integers.ndim else integers[None]
        _integers.require_room(integers.shape, params.degree, "The values")
        # Padded here, vectors of every length share a program.
        padded = np.zeros((*integers.shape[:-1], params.degree), "i4" if t < 1 << 31 else "i8")
        padded[..., : integers.shape[-1]] = integers
        given, wide = _for_device(padded)
    elif integers.dtype.itemsize == 8 and not jax.enable_x64.value:
        given = _integers.to_words(_integers.pad(integers, params.degree, "The values"))
        wide = integers.dtype.kind
    else:
        given, wide = integers, ""
    return _checked(_plaintext_of(params, given, wide, signed, slots, is_known), integers, signed)


def _checked(pt: Plaintext, integers: Array, signed: bool) -> Plaintext:
    if not words.is_traced(pt.valid) and not pt._is_known_valid():
        _require_in_range(_integers.on_host(integers), pt.params.plain_modulus, signed)
    return pt._with_flags_on_device()


def _encode(params: Parameters, values: Any, signed: bool, slots: bool) -> Plaintext:
    require_type(params, Parameters, "The first argument of encoding")
    if slots:
        _slot_basis(params)
    if _integers.is_bulk(values, params.degree, "iu"):
        pt = _plaintext_of(params, *_for_device(values), bool(signed), slots, False)
        return _checked(pt, values, bool(signed))
    given, valid = _integers.as_flagged_integers(values, "Values to encode", params.plain_modulus)
    pt = _encode_integers(params, given, bool(signed), slots)
    if not words.is_traced(valid):
        return pt
    return pt._replace(valid=pt.valid & all_valid(valid, (-1,) if valid.ndim else ()))


def _give_values(t: int, signed: bool, slots: bool, x: jax.Array) -> jax.Array:
    value = (x[..., slot_positions(x.shape[-1])] if slots else x).astype(jnp.int64)
    return jnp.where(value > message_range(t, signed)[1], value - t, value)


@plannable
@fused
def decode_words(pt: Plaintext, signed: bool, slots: bool) -> jax.Array:
    """The values in two's complement: one word each if t < 2^31, otherwise two."""
    pt._require_valid()
    message, t = pt._words, pt.params.plain_modulus
    if slots:
        message = ring.forward(_slot_basis(pt.params), message[..., None, :, :])[..., 0, :, :]
    result = (pt.params.degree, 1 if t < 1 << 31 else 2)
    (values,) = run(_give_values, (t, signed, slots), [(message, 2)], [result])
    if words.is_traced(pt.valid):
        return fail_if(~pt.valid, values, f"A plaintext that is decoded is invalid: {INVALID}")
    return values


@fused
def _decoded(pt: Plaintext, signed: bool, slots: bool) -> Array:
    values = decode_words(pt, signed, slots)
    return _integers.from_words(values, np.int32 if values.shape[-1] == 1 else np.int64)


def _decode(pt: Plaintext, signed: bool, slots: bool) -> Array:
    require_type(pt, Plaintext, "The argument of decoding (see bfv.decrypt)")
    if pt.params.plain_modulus < 1 << 31 or jax.enable_x64.value:
        return _decoded(pt, bool(signed), slots)
    values = decode_words(pt, bool(signed), slots)
    if words.is_traced(values):
        raise OperandTypeError(
            f"The values of plain_modulus {pt.params.plain_modulus} need int64, and with x64 off "
            "JAX would cut traced ones to 32 bits. Return the plaintext and decode it outside jit "
            "and vmap, or turn x64 on."
        )
    return _integers.from_words(values, np.int64)


def encode(params: Parameters, values: Any, *, signed: bool = True) -> Plaintext:
    """Puts integers [..., at most N] into slots, which add and multiply one by one.

    Short input is padded with zeros. The slots form two rows of N / 2. Values lie in
    [-((t - 1) // 2), t // 2], or with `signed=False` in [0, t). Others raise; when traced, they
    give an invalid plaintext, and nothing computed from that decrypts.
    """
    return _encode(params, values, signed, slots=True)


def decode(pt: Plaintext, *, signed: bool = True) -> Array:
    """The slots [..., N], in `encode`'s interval: int32 if t < 2^31, otherwise int64.

    An invalid plaintext raises; when traced, it fails the call at run time. Unless `jax_enable_x64`
    is set, int64 results are NumPy arrays, and cannot be traced.
    """
    return _decode(pt, signed, slots=True)


def encode_coefficients(params: Parameters, values: Any, *, signed: bool = True) -> Plaintext:
    """Like `encode`, for any t, but the values are a polynomial modulo X^N + 1."""
    return _encode(params, values, signed, slots=False)


def decode_coefficients(pt: Plaintext, *, signed: bool = True) -> Array:
    """Like `decode`, but gives the polynomial's coefficients."""
    return _decode(pt, signed, slots=False)
