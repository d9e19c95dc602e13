"""A user's function, interval and tolerance on their way in."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jax_he._errors import OperandTypeError, ParameterError, RangeError
from jax_he._runtime.tracing import eval_context
from jax_he.ckks import _series
from jax_he.ckks._ops.floats import LARGEST

Interval = tuple[float, float]

# Fits are made and checked on these points of [-1, 1]: 32 for each swing of the highest degree.
GRID = _series.extrema(1 << 15)

_TRACED = (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError)


def _number(value: Any) -> float:
    """NaN for whatever is not one real number that is known while tracing."""
    try:
        array = np.asarray(value)
        return math.nan if array.ndim or array.dtype.kind in "cSU" else float(array)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def checked_interval(interval: Any) -> Interval:
    try:
        low, high = map(_number, interval)
    except (TypeError, ValueError):
        low = high = math.nan
    if not (low >= -LARGEST and high <= LARGEST and high - low >= 2 / LARGEST):
        raise ParameterError(
            f"The interval is {interval!r:.80}, but must be (low, high): two numbers within ±2^40 "
            "that are known while tracing, with low < high."
        )
    return low, high


def checked_positive(value: Any, role: str) -> float:
    if not 0 < (number := _number(value)) < math.inf:
        raise ParameterError(
            f"{role} is {value!r:.80}, but must be a positive number that is known while tracing."
        )
    return number


def checked_tolerance(tolerance: Any, largest_result: float) -> float:
    if tolerance is None:
        return 1e-3 * (largest_result or 1)
    return checked_positive(tolerance, "The tolerance")


def _at_point(fn: Callable[..., Any], point: float) -> Any:
    try:
        return fn(point)
    except _TRACED:
        raise
    except (ArithmeticError, ValueError) as error:
        raise RangeError(
            f"The function is not finite at {point:.6g} ({error}). Use an interval on which it is."
        ) from error


def _at_points(fn: Callable[..., Any], points: np.ndarray) -> np.ndarray:
    try:
        values = np.asarray(fn(points.copy()))
    except _TRACED:
        raise
    except (TypeError, ValueError, AttributeError):  # It takes only scalars.
        values = np.empty(0)
        # One that JAX can trace, such as a gradient, would take minutes point by point.
        with contextlib.suppress(Exception):
            values = np.asarray(jax.vmap(fn)(points))
    if values.shape != points.shape:
        values = np.asarray([_at_point(fn, point) for point in points.tolist()])
    if values.shape != points.shape or values.dtype.kind in "cSUO":
        raise OperandTypeError(
            f"The function must give one real number for each, but gives {values[0]!r:.60}. "
            "Approximate several results, or a real and an imaginary part, one by one."
        )
    return values.astype(float)


def sample(fn: Callable[..., Any], interval: Interval) -> np.ndarray:
    """The function on the grid, in float64 whatever the x64 flag says, and also while tracing."""
    if not callable(fn):
        raise OperandTypeError(f"The first argument must be a function, but is {fn!r:.60}.")
    low, high = interval
    points = np.clip((high + low) / 2 + (high - low) / 2 * GRID, low, high)
    # The same shape again, so that a function of jax.numpy is compiled only once.
    repeats = np.arange(len(points)) // 3
    try:
        with eval_context(), jax.enable_x64(True), np.errstate(all="ignore"):
            values, again = _at_points(fn, points), _at_points(fn, points[repeats])
    except (*_TRACED, jax.errors.UnexpectedTracerError):
        raise OperandTypeError(
            "The function uses a traced value, but is fitted while tracing. Apply that value "
            "outside it, or pass traced coefficients to ckks.evaluate_polynomial."
        ) from None
    if (faulty := np.flatnonzero(~(abs(values) <= LARGEST))).size:
        worst = faulty[np.argmax(~np.isfinite(values[faulty]))]
        raise RangeError(
            f"The function is {values[worst]:.6g} at {points[worst]:.6g}, but must be finite and "
            "within ±2^40. Use an interval on which it is."
        )
    if abs(again - values[repeats]).max() > 1e-6 * abs(values).max():
        raise OperandTypeError(
            "The function must act on each number by itself, but its result for one depends on the "
            "others, or on chance. Approximate its element-wise parts one by one."
        )
    return values
