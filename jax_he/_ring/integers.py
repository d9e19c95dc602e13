"""Integers on their way in and out, exactly, whatever `jax_enable_x64` says."""

import functools
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._errors import MismatchError, NotIntegerError, OperandTypeError, RangeError
from jax_he._ops import modular
from jax_he._ops.modular import Moduli
from jax_he._ring.batched import Batched, stack
from jax_he._ring.eager import is_fusing
from jax_he._ring.integer_array import IntegerArray, may_be_cut, settled
from jax_he._ring.planning import plannable
from jax_he._runtime import words
from jax_he._runtime.mechanism import run
from jax_he._runtime.words import Array

_REMEDY = "Scale and round first, then convert with .astype(int)."
_BULK = 1 << 16
# Repeated by strides of 0, this takes a tenth of the time of `np.broadcast_to`.
_TRUE = b"\x01"


def is_clear_operand(value: object) -> bool:
    """Whether an operator should treat `value` as numbers, rather than defer to its type."""
    arrays = np.generic | np.ndarray | jax.Array | IntegerArray
    return isinstance(value, numbers.Number | arrays | list | tuple)


def integers(values: Any) -> IntegerArray:
    """Integers of up to 64 bits, signed, that keep every bit through `jit` and `vmap`.

    With x64 off, JAX cuts a NumPy array to 32 bits when it enters those. So call this before.
    """
    values = _unlisted(values)
    if isinstance(values, IntegerArray):
        return values
    array = _as_array(values, "he.integers' values")
    if words.is_traced(array):
        valid = array < 1 << 63 if array.dtype == np.uint64 else None
        return IntegerArray._of(array, valid, may_be_cut(array))
    array = on_host(array)
    if (faulty := np.asarray((array < -(1 << 63)) | (array >= 1 << 63))).any():
        raise RangeError(
            f"The value {first_where(array, faulty)} does not fit 64 bits with a sign. Reduce it "
            "by the modulus that it is for."
        )
    return IntegerArray._of(array)


def _unlisted(values: Any) -> Any:
    """A list that holds traced integers, as one array."""
    if not isinstance(values, list | tuple) or not words.is_traced(*jax.tree.leaves(values)):
        return values
    items = jax.tree.leaves(values, lambda item: isinstance(item, IntegerArray))
    if not any(isinstance(item, IntegerArray) for item in items):
        return jnp.asarray(values)
    parts = list(map(integers, values))
    cut = any(part._may_be_cut for part in parts)
    return stack([part._replace(_may_be_cut=cut) for part in parts])


@plannable
def _refuse_cut(role: str, modulus: int) -> None:
    raise OperandTypeError(
        f"{role} are traced 32-bit integers, but the modulus {modulus} has more bits. With x64 "
        "off, JAX cuts 64-bit integers unseen when they enter jit or vmap. Wrap them in "
        "he.integers before that, or turn x64 on."
    )


def _uncut(values: Any, role: str, modulus: int) -> Array | IntegerArray:
    values = _unlisted(values)
    if not isinstance(values, IntegerArray):
        values = _as_array(values, role)
    cut = values._may_be_cut if isinstance(values, IntegerArray) else may_be_cut(values)
    if cut and modulus > 1 << 32:
        _refuse_cut(role, modulus)
    return values


def as_integers(values: Any, role: str, modulus: int = 0) -> Array:
    """A JAX array of integers, or a NumPy one of int64, uint64 or Python integers.

    Args:
      values: what the user gave. If one of them is invalid, the call fails.
      role: names them in a message.
      modulus: the largest that they are for. Integers that may have been cut below it are refused.
    """
    values = _uncut(values, role, modulus)
    return values._checked_values() if isinstance(values, IntegerArray) else values


def as_flagged_integers(values: Any, role: str, modulus: int) -> tuple[Array, Array]:
    """Like `as_integers`, but gives a flag for each that says whether it is valid."""
    values = _uncut(values, role, modulus)
    if isinstance(values, IntegerArray):
        return values._values(), values.valid
    return values, np.ndarray(values.shape, bool, _TRUE, strides=(0,) * values.ndim)


def is_bulk(values: Any, width: int, kinds: str) -> bool:
    """Whether these are so many full rows that the device should check them, in place of the host.

    That saves the host two passes and a copy, but makes it wait for the device's answer.
    """
    if type(values) is not np.ndarray or values.size < _BULK or values.shape[-1] != width:
        return False
    is_plain = values.dtype.kind in kinds and values.dtype.isnative and values.flags.c_contiguous
    return is_plain and is_fusing()


def rectangular(values: Any, role: str) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:
        raise MismatchError(
            f"{role} have rows of different lengths. Pad them with zeros."
        ) from None


def _as_array(values: Any, role: str) -> Array:
    if isinstance(values, jax.Array) and values.dtype.kind in "biu":
        return settled(values)
    if words.is_traced(values):
        raise NotIntegerError(
            f"{role} must be integers, but have dtype {values.dtype}. {_REMEDY} Arithmetic modulo "
            "an integer has no derivative, so if this is under jax.grad, train in the clear."
        )
    if np.ma.is_masked(values):
        raise NotIntegerError(f"{role} have masked entries. Replace them with .filled(0).")
    if isinstance(values, Batched):
        raise NotIntegerError(f"{role} must be clear integers, but are {values!r}.")
    array = rectangular(values, role)
    if array.dtype.kind in "biu" or not array.size:
        return array.astype(np.uint64 if array.dtype == np.uint64 else np.int64, copy=False)
    # NumPy turns a list that mixes large and negative integers into floats.
    array = np.array(values if isinstance(values, list | tuple) else array, object)
    others = [x for x in array.flat if not isinstance(x, numbers.Integral | np.bool_)]
    if others:
        shown = next(
            (x for x in others if not (isinstance(x, float) and x.is_integer())), others[0]
        )
        raise NotIntegerError(f"{role} must be integers, but one is {shown!r}. {_REMEDY}")
    return np.array([int(x) for x in array.flat], object).reshape(array.shape)


def expand(values: Array, axes: tuple[int, ...]) -> Array:
    """Adds axes of size 1."""
    if isinstance(values, np.ndarray):
        return np.expand_dims(values, axes)
    with jax.enable_x64(True):
        return lax.expand_dims(values, axes)


def require_room(shape: tuple[int, ...], degree: int, role: str) -> None:
    if shape[-1] > degree:
        raise MismatchError(
            f"{role} are shaped {shape}, but the last axis holds at most {degree}. Reshape "
            f"them to [-1, {degree}], or use a larger degree."
        )


def pad(values: Array, degree: int, role: str) -> Array:
    """Pads the last axis with zeros. A scalar counts as one value."""
    values = values if values.ndim else expand(values, (0,))
    require_room(values.shape, degree, role)
    if values.shape[-1] == degree:
        return values
    missing = degree - values.shape[-1]
    if isinstance(values, np.ndarray):
        return np.concatenate([values, np.zeros((*values.shape[:-1], missing), values.dtype)], -1)
    with jax.enable_x64(True):
        return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, missing)])


def first_where(values: np.ndarray, faulty: np.ndarray) -> str:
    """Names the first offender, for a message."""
    index = tuple(int(i) for i in np.argwhere(faulty)[0])
    return f"{values[index]} at index {list(index)}" if index else f"{values[index]}"


def on_host(values: Array) -> np.ndarray:
    """Concrete integers in a NumPy type that takes arithmetic with 62-bit numbers."""
    array = np.asarray(values)
    return array if array.dtype in (np.uint64, object) else array.astype(np.int64, copy=False)


@jax.jit
def _to_words(values: jax.Array) -> jax.Array:
    return words.split(values.astype(jnp.int64 if is_signed(values) else jnp.uint64), 2)


def to_words(values: Array) -> Array:
    """Integers of at most 64 bits as words, signed ones in two's complement."""
    if isinstance(values, np.ndarray):
        return words.split_on_host(values)
    with jax.enable_x64(True):
        return _to_words(values)


def is_signed(values: Array) -> bool:
    return values.dtype.kind == "i"


def reduce_reference(moduli: tuple[int, ...], signed: bool, x: jax.Array) -> jax.Array:
    m = Moduli.of(moduli)
    wrapped = modular.column([(1 << 64) % q * signed for q in moduli]) * (x >> 63)
    return modular.subtract(modular.reduce(x, m), wrapped, m)


def reduce(values: Array, moduli: tuple[int, ...], word_count: int = 2) -> Array:
    """Integers [..., len(moduli) or 1, n] modulo each modulus, as words."""
    if isinstance(values, np.ndarray):
        residues = values % np.array(moduli, values.dtype)[:, None]
        return words.split_on_host(residues, word_count)
    result = (len(moduli), values.shape[-1], word_count)
    return run(reduce_reference, (moduli, is_signed(values)), [(to_words(values), 3)], [result])[0]


def powers_of_x(powers: Array, degree: int) -> Array:
    """Integers [...] as the exponents [..., 1, 1, 1] below 2N that `ring.shift` takes."""
    return reduce(expand(powers, (-2, -1)), (2 * degree,), 1)


@functools.partial(jax.jit, static_argnums=1)
def _from_words(array: jax.Array, dtype: type) -> jax.Array:
    return words.join(array).astype(dtype)


def from_words(array: Array, dtype: type) -> Any:
    """Words as integers of `dtype`, which are below 2^63.

    With x64 off, JAX cuts a 64-bit array to 32 bits at its next use. So concrete ones come back as
    a NumPy array, and traced ones as an `IntegerArray`.
    """
    if array.shape[-1] == 1 or jax.enable_x64.value:
        with jax.enable_x64(True):
            return _from_words(array, dtype)
    if words.is_traced(array):
        return IntegerArray._make(
            _words=array, valid=np.ones(array.shape[:-1], bool), _may_be_cut=False
        )
    return np.array(array, order="C").view(dtype)[..., 0]
