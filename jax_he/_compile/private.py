"""The arguments that a client will encrypt."""

import operator
from typing import Any

import jax.numpy as jnp
import numpy as np

from jax_he._errors import MismatchError, OperandTypeError, ParameterError, RangeError

# Floats may pass the extremes of their samples by this share of the distance between them.
_MARGIN = 0.25


def as_numbers(values: Any, role: str) -> np.ndarray:
    """An array of booleans, integers or floats, on the host."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise OperandTypeError(
            f"{role} must be an array of known numbers: {error!s:.200}"
        ) from None
    if np.ma.is_masked(values):
        raise OperandTypeError(f"{role} has masked entries. Replace them with .filled(0).")
    if array.dtype.kind not in "biu" and not jnp.issubdtype(array.dtype, jnp.floating):
        raise OperandTypeError(
            f"{role} must hold booleans, integers or real floats, but has dtype {array.dtype}."
        )
    return array


def _widened(low: float, high: float) -> tuple[float, float]:
    """An end goes at most halfway to zero, where many functions have a pole."""
    margin = _MARGIN * ((high - low) or abs(high) or 1)
    return (
        max(low - margin, low / 2) if low >= 0 else low - margin,
        min(high + margin, high / 2) if high < 0 else high + margin,
    )


class Private:
    """Marks an argument of `he.compile`, or a leaf of one, as the client's secret.

    Args:
      samples: typical values, with examples along the first axis. The compiler measures the ranges
        of intermediate values on them.
      shape, dtype: of one example, if there are no samples. The dtype defaults to float32.
      low, high: the least and the greatest value that a client may encrypt, for all elements. They
        are public. By default they are the extremes of the samples; for floats, each moves out by a
        quarter of their distance, but at most halfway to zero.
    """

    def __init__(
        self,
        samples: Any = None,
        *,
        shape: Any = None,
        dtype: Any = None,
        low: Any = None,
        high: Any = None,
    ) -> None:
        self.samples: np.ndarray | None = None
        if samples is not None:
            self.samples = _checked_samples(samples, shape, dtype)
            shape, dtype = self.samples.shape[1:], self.samples.dtype
        self.shape, self.dtype = _checked_shape(shape), _checked_dtype(dtype)
        is_float = self.dtype.kind not in "biu"
        default: Any = (0, 1) if self.dtype == bool else (None, None)
        if self.samples is not None:
            kind: Any = float if is_float else int
            extremes = kind(self.samples.min()), kind(self.samples.max())
            if self.dtype != bool:
                default = _widened(*extremes) if is_float else extremes
        self.low = _bound("low", default[0] if low is None else low, is_float)
        self.high = _bound("high", default[1] if high is None else high, is_float)
        if self.low > self.high:
            raise ParameterError(f"low is {self.low}, which is above high, {self.high}.")
        if self.samples is not None:
            ends = np.array([self.low, self.high]).astype(self.dtype if is_float else object)
            if extremes[0] < ends[0] or extremes[1] > ends[1]:
                raise RangeError(
                    f"The samples run from {extremes[0]} to {extremes[1]}, beyond low={self.low} "
                    f"and high={self.high}. Widen those, or leave them out."
                )

    def __repr__(self) -> str:
        return f"Private(shape={self.shape}, dtype={self.dtype}, low={self.low}, high={self.high})"


def _checked_samples(samples: Any, shape: Any, dtype: Any) -> np.ndarray:
    array = as_numbers(samples, "he.Private's samples")
    array = array if dtype is None else array.astype(_checked_dtype(dtype))
    if not array.ndim or not array.size:
        raise MismatchError(
            f"he.Private needs examples along a first axis, but the samples are shaped "
            f"{array.shape}. Stack several, or state shape=, dtype=, low= and high=."
        )
    if shape is not None and _checked_shape(shape) != array.shape[1:]:
        raise MismatchError(f"shape is {shape}, but each sample is shaped {array.shape[1:]}.")
    if not np.isfinite(array).all():
        raise RangeError("The samples hold NaN or an infinity. Remove those examples.")
    return array


def _checked_shape(shape: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if np.ndim(shape) else [shape]))
    except (TypeError, ValueError):
        sizes = (0,)
    if min(sizes, default=1) < 1:
        raise ParameterError(
            f"he.Private needs samples, or a shape of positive integers, but has shape={shape!r}."
        )
    return sizes


def _checked_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        empty = np.zeros(0, np.float32 if dtype is None else dtype)
    except TypeError:
        raise OperandTypeError(f"dtype is {dtype!r:.40}, which is no NumPy dtype.") from None
    return as_numbers(empty, "A private value").dtype


def _bound(name: str, value: Any, is_float: bool) -> Any:
    if value is None:
        raise ParameterError(f"Without samples, he.Private needs {name}=, to bound its values.")
    number = as_numbers(value, name)
    if number.ndim or not np.isfinite(number) or not (is_float or number == int(number)):
        wanted = "finite number" if is_float else "integer"
        raise ParameterError(f"{name} is {value!r:.40}, but must be one {wanted}.")
    return float(number) if is_float else int(number)
