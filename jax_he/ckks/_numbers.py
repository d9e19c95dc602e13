"""Users' numbers on their way in: checked, and as the words of float64."""

import numbers
import reprlib
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import OperandTypeError, RangeError
from jax_he._ring import integers
from jax_he._ring.batched import Batched
from jax_he._ring.eager import is_fusing
from jax_he._ring.integer_array import IntegerArray
from jax_he._ring.integers import rectangular
from jax_he._runtime.fusion import assumed
from jax_he._runtime.mechanism import run
from jax_he._runtime.words import Array, bitcast, is_traced
from jax_he.ckks._ops import floats


class Numbers(NamedTuple):
    words: Array  # [..., 1 or 2, 2]: the real part, and for a complex type the imaginary one
    valid: Array  # [...]; an invalid number is held as 0
    is_integer: bool  # by its type, never by its value


@jax.custom_jvp
def _undifferentiated(values: jax.Array) -> jax.Array:
    return values


@_undifferentiated.defjvp
def _refuse_derivative(*_: Any) -> NoReturn:
    """A float's bits have a derivative of zero, which would pass unseen."""
    raise OperandTypeError(
        "jax.grad cannot see through encryption. Differentiate the function on clear arrays, and "
        "run that derivative on ciphertexts."
    )


def _widen(dtype: np.dtype[Any], limit: float, bits: jax.Array) -> tuple[jax.Array, jax.Array]:
    own = bits.astype(f"u{dtype.itemsize}").view(dtype).astype(float)
    valid = (own * own).sum(-1) <= limit**2
    return floats.bits_of(jnp.where(valid[..., None], own, 0)), valid


def _on_device(values: jax.Array, limit: float) -> Numbers:
    if is_integer := values.dtype.kind in "biu":
        dtype: np.dtype[Any] = np.dtype(np.int64 if integers.is_signed(values) else np.uint64)
        bits = integers.to_words(integers.as_integers(values, "Numbers"))[..., None, :]
    else:
        values = _undifferentiated(values)
        parts = jnp.stack([values.real, values.imag] if values.dtype.kind == "c" else [values], -1)
        dtype = np.dtype(np.float64 if parts.dtype == np.float64 else np.float32)
        bits = bitcast(parts.astype(dtype), jnp.uint32)
        bits = bits if dtype == np.float64 else bits[..., None]
    words, valid = run(_widen, (dtype, limit), [(bits, 2)], [(bits.shape[-2], 2), (1,)])
    return Numbers(words, valid[..., 0] != 0, is_integer)


def for_device(values: Any, width: int) -> tuple[Array, bool] | None:
    """Known vectors that the device should check, and whether they are the words of float64."""
    if integers.is_bulk(values, width, "fc") and values.dtype.char in "fFdD":
        if values.dtype.char in "fF":
            return values, False
        return values.view(np.uint32).reshape(*values.shape, -1, 2), True
    if not isinstance(values, jax.Array) or not values.ndim or not is_fusing():
        return None
    is_whole = jax.dtypes.canonicalize_dtype(values.dtype) == values.dtype
    return (values, False) if is_whole else None


def flagged(given: Array, is_words: bool, limit: float) -> Numbers:
    """From what `for_device` gives."""
    if not is_words:
        return _on_device(jnp.asarray(given), limit)
    context, results = (np.dtype(np.float64), limit), [given.shape[-2:], (1,)]
    words, valid = run(_widen, context, [(given, 2)], results)
    return Numbers(words, valid[..., 0] != 0, is_integer=False)


def _as_array(values: Any, role: str) -> np.ndarray:
    if np.ma.is_masked(values):
        raise OperandTypeError(f"{role} have masked entries. Replace them with .filled(0).")
    if any(isinstance(item, Batched) for item in _items(values)):
        raise OperandTypeError(f"{role} must be clear numbers, but are {reprlib.repr(values)}.")
    array = rectangular(values, role)
    if array.dtype.kind in "biufc" or jnp.issubdtype(array.dtype, jnp.floating):
        return array
    for item in array.astype(object).flat:
        if array.dtype != object or not isinstance(item, numbers.Number | np.bool_):
            raise OperandTypeError(f"{role} must be numbers, but one is {item!r:.60}.")
    return array


def _items(values: Any) -> Any:
    return values[:1] if isinstance(values, list | tuple) else [values]


def _on_host(array: np.ndarray, role: str, limit: float) -> Numbers:
    if (faulty := np.asarray(~(abs(array) <= np.float64(limit)), bool)).any():
        raise RangeError(
            f"{role} hold {integers.first_where(array, faulty)}, but must be finite and within "
            f"±{limit:.6g}. Scale them down, or replace that one."
        )
    if array.dtype == object:  # such as fractions
        is_integer = all(isinstance(item, numbers.Integral) for item in array.flat)
        array = np.real_if_close(array.astype(complex), 0)
    else:
        is_integer = array.dtype.kind in "biu"
    parts = np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array[..., None]
    return Numbers(floats.on_host(parts), np.ones(array.shape, bool), is_integer)


def checked(values: Any, role: str, limit: float = floats.LARGEST) -> Numbers:
    """Known numbers that are out of range raise, and traced ones are flagged.

    A JAX array stays on its device, and everything else on the host.
    """
    if isinstance(values, IntegerArray):
        bits = values._words[..., None, :]
        if not is_traced(bits):
            return _on_host(np.asarray(values), role, limit)
        words, valid = run(_widen, (np.dtype(np.int64), limit), [(bits, 2)], [(1, 2), (1,)])
        return Numbers(words, values.valid & (valid[..., 0] != 0), is_integer=True)
    if isinstance(values, list | tuple) and is_traced(*jax.tree.leaves(values)):
        values = jnp.asarray(values)
    if not isinstance(values, jax.Array):
        return _on_host(_as_array(values, role), role, limit)
    result = _on_device(values, limit)
    result = result._replace(valid=assumed(result.valid))
    if not is_traced(values) and (is_traced(result.valid) or not result.valid.all()):
        return _on_host(np.asarray(values), role, limit)
    return result


def reciprocals(values: Any) -> Array:
    """A zero gives infinity, which a product then refuses."""
    if is_traced(*jax.tree.leaves(values)):
        return 1 / jnp.asarray(values)
    array = _as_array(values, "Divisors")
    with np.errstate(all="ignore"):
        return np.asarray(1 / array.astype(complex if array.dtype.kind == "c" else float))
