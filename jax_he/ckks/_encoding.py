"""How real and complex numbers become plaintexts, and come back."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._errors import DecryptionError, MismatchError, require_type
from jax_he._ring.eager import fused
from jax_he._rlwe.plaintext import INVALID, all_valid, at_index
from jax_he._runtime.failure import fail_if
from jax_he._runtime.fusion import assumed
from jax_he._runtime.mechanism import run
from jax_he._runtime.words import Array, bitcast, is_traced
from jax_he.ckks import _numbers
from jax_he.ckks._ops import floats, verdict
from jax_he.ckks._parameters import Parameters
from jax_he.ckks._plaintext import Plaintext, holds_only_reals

_ROLE = "The values to encode"
_NOT_REAL = (
    "has imaginary parts that real numbers would not have. If its values are complex, pass "
    "complex=True. Otherwise a value outgrew its level, or noise has swamped the result: scale the "
    "values down, keep a level in hand, or use a larger scale_bits."
)


def largest_value(params: Parameters) -> float:
    """What a fresh ciphertext is sure to decrypt to."""
    room = verdict.room(params._chain.moduli, params._scales[len(params.moduli)])
    return min(floats.LARGEST, room / 2.01)


def plaintext_of(params: Parameters, words: Array, valid: Array) -> Plaintext:
    """From numbers [..., at most N / 2, 1 or 2, 2], as `Numbers` holds them."""
    *batch, count, parts, _ = words.shape
    padding = [(0, 0)] * len(batch) + [(0, 2 - parts), (0, params.slots - count), (0, 0)]
    slots = jnp.pad(jnp.swapaxes(words, -3, -2), padding).reshape(*batch, params.degree, 2)
    real = np.ones(batch, bool) if parts == 1 else holds_only_reals(slots)
    return Plaintext._make(params=params, _words=slots, valid=valid, _real=real)


def _require_room(params: Parameters, shape: tuple[int, ...]) -> None:
    if shape[-1] > params.slots:
        raise MismatchError(
            f"The values are shaped {shape}, but the last axis holds at most {params.slots}. "
            f"Reshape them to [-1, {params.slots}], or use a larger degree."
        )


@fused
def _known(params: Parameters, words: Array) -> Plaintext:
    return plaintext_of(params, words, np.ones(words.shape[:-3], bool))


@fused
def _encoded(params: Parameters, given: Array, is_words: bool) -> Plaintext:
    """From what `for_device` gives. A number that is out of range only clears `valid`."""
    words, valid, _ = _numbers.flagged(given, is_words, largest_value(params))
    _require_room(params, valid.shape)
    return plaintext_of(params, words, assumed(valid.all(-1)))


def encode(params: Parameters, values: Any) -> Plaintext:
    """Puts real or complex numbers [..., at most N / 2] into slots, in float64.

    Short input is padded with zeros. Values must be finite, and within ±2^40 and what the moduli
    hold. Others raise; when traced, they give an invalid plaintext, and nothing computed from that
    decrypts. With x64 off, `jit` rounds its own arguments to float32, so encode before it to keep
    every bit.
    """
    require_type(params, Parameters, "encode's first argument")
    if (given := _numbers.for_device(values, params.slots)) is not None:
        pt = _encoded(params, *given)
        if pt._is_known_valid():
            return pt
    words, valid, _ = _numbers.checked(values, _ROLE, largest_value(params))
    if not valid.ndim:
        words, valid = words[None], valid[None]
    _require_room(params, valid.shape)
    if not isinstance(words, np.ndarray):
        return plaintext_of(params, words, all_valid(valid, (-1,)))._with_flags_on_device()
    if (count := valid.shape[-1]) < params.slots:  # Padded here, all lengths share a program.
        short, words = words, np.zeros((*valid.shape[:-1], params.slots, *words.shape[-2:]), "u4")
        words[..., :count, :, :] = short
    return _known(params, words)._with_flags_on_device()


def _narrowed(bits: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(floats.of(bits).astype(jnp.float32), jnp.uint32)


def _on_device(words: Array) -> jax.Array:
    if jax.enable_x64.value:
        return bitcast(words, jnp.float64)
    (narrow,) = run(_narrowed, (), [(words, 2)], [(words.shape[-2], 1)])
    return lax.bitcast_convert_type(narrow[..., 0], jnp.float32)


@fused
def _real_parts(words: Array) -> Array:
    return words[..., : words.shape[-2] // 2, :]


def _joined(parts: Any) -> Any:
    slots = parts.shape[-1] // 2
    return parts[..., :slots] + 1j * parts[..., slots:]


@fused
def _decoded(words: Array, complex: bool) -> Array:
    return _joined(_on_device(words)) if complex else _on_device(_real_parts(words))


def decode(pt: Plaintext, complex: bool = False) -> Array:
    """The slots [..., N / 2], as float64, or with `complex=True` as complex128.

    Unless `jax_enable_x64` is set, they are a NumPy array, or when traced are rounded to 32 bits.
    An invalid plaintext raises, and so does one that is taken as real but is not; when traced, they
    fail the call at run time.
    """
    require_type(pt, Plaintext, "decode's first argument (see ckks.decrypt)")
    pt._require_valid()
    if not complex and not is_traced(pt._real) and not (real := np.asarray(pt._real)).all():
        raise DecryptionError(f"The plaintext{at_index(~real)} {_NOT_REAL}")
    words, complex = pt._words, bool(complex)
    if is_traced(pt.valid):
        words = fail_if(~pt.valid, words, f"A plaintext that is decoded is invalid: {INVALID}")
    if is_traced(pt._real) and not complex:
        words = fail_if(pt.valid & ~pt._real, words, f"A plaintext that is decoded {_NOT_REAL}")
    if is_traced(words) or jax.enable_x64.value:
        return _decoded(words, complex)
    return _joined(floats.from_host(words)) if complex else floats.from_host(_real_parts(words))
