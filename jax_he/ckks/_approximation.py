"""Functions of a ciphertext's slots, to a tolerance on an interval."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from jax_he._errors import ParameterError
from jax_he._primes import as_int
from jax_he._ring.batched import stack
from jax_he._ring.eager import fused_for_numbers
from jax_he._rlwe import noise
from jax_he._rlwe.keys import EvaluationKeys
from jax_he.ckks import _composites, _fitting
from jax_he.ckks._ciphertext import Ciphertext
from jax_he.ckks._composites import Goldschmidt
from jax_he.ckks._encoding import encode
from jax_he.ckks._evaluation import multiply
from jax_he.ckks._fitting import Fit
from jax_he.ckks._parameters import Parameters
from jax_he.ckks._polynomials import check, evaluate_chebyshev, prepared
from jax_he.ckks._sampling import Interval, checked_interval, checked_tolerance
from jax_he.ckks._series import Noise

# In a slot, a rescale's noise is a product of two Gaussians, with a Laplace distribution. That
# passes 12 deviations once in 2^24. The rounding of a plaintext is Gaussian.
_STEP_DEVIATIONS, _ROUNDING_DEVIATIONS = 12, 6
# Encoding in float64 is no more exact than this, whatever the scale.
_FINEST_ROUNDING = 2.0**-50


def noise_at(params: Parameters, scale: float, masked: bool = False) -> Noise:
    """For a factor that is one number, or if `masked` a plaintext."""
    step = 2 ** noise.rescale(params._chain) * math.sqrt(params.degree / 2)
    rounding = _ROUNDING_DEVIATIONS * math.sqrt(params.degree / 24) if masked else 0.5
    return Noise(
        _STEP_DEVIATIONS * step / scale, max(rounding / scale, _FINEST_ROUNDING), params._witness
    )


def noise_of(x: Ciphertext, masked: bool = False) -> Noise:
    """At the least scale that a function of x may meet."""
    scales = (scale for level, scale in x.params._scales.items() if level <= x.level)
    return noise_at(x.params, min(x.scale, *scales), masked)


def _masked_length(x: Ciphertext, length: int | None) -> int | None:
    """None if no slot is to be masked."""
    if length is None:
        return None
    if not 1 <= (length := as_int(length, "length")) <= x.params.slots:
        raise ParameterError(f"length is {length}, but must be from 1 to {x.params.slots}.")
    return length if length < x.params.slots else None


def _in_slots(x: Ciphertext, number: float, length: int | None) -> Any:
    return number if length is None else encode(x.params, np.full(length, float(number)))


def scaled(x: Ciphertext, factor: int | float, length: int | None = None) -> Ciphertext:
    is_one = isinstance(factor, int) and factor == 1
    return x if is_one and length is None else x * _in_slots(x, factor, length)


@fused_for_numbers
def apply_fit(
    fit: Fit, x: Ciphertext, keys: EvaluationKeys, step: str, length: int | None = None
) -> Ciphertext:
    """Slots past the length go in as the middle of the interval, and come out as zeros."""
    mapping = length is not None or isinstance(fit.factor, float)
    details = f"degree {fit.degree}{', and a level to map the interval' * mapping}"
    x._require_levels(fit.degree.bit_length() + mapping, f"{step} ({details})")
    y = scaled(prepared(x, keys), fit.factor, length)
    y = y + _in_slots(x, fit.offset, length) if fit.offset else y
    if length is None:
        return evaluate_chebyshev(y, fit.coefficients, keys)._claimed(fit.bound)
    middle = chebyshev.chebval(0, fit.coefficients)
    result = evaluate_chebyshev(y, chebyshev.chebsub(fit.coefficients, [middle]), keys)
    return (result + _in_slots(x, middle, length))._claimed(fit.bound)


def approximate(
    fn: Callable[..., Any],
    x: Ciphertext,
    keys: EvaluationKeys,
    *,
    interval: Interval = (-1, 1),
    tolerance: float | None = None,
    length: int | None = None,
) -> Ciphertext:
    """Applies a real function to each slot, by the polynomial of least depth that is close enough.

    Degree 2^d - 1 takes d levels, and the limit is 1023. Mapping the interval to [-1, 1] takes one
    more, unless its width is 2 over an integer and no slot is masked.

    Args:
      fn: an element-wise function of NumPy or jax.numpy, or one of a Python float. It is called
        with float64, and must not use traced values.
      x: real numbers in the interval. Outside it the polynomial soon grows, and decryption refuses
        a result of more than about twice the largest that it should have. A slot that is only just
        outside may be less exact than the tolerance, but does not harm the others.
      keys: with the relinearization key.
      interval: (low, high).
      tolerance: the largest absolute error, with the noise that a fresh x leads to. By default, a
        thousandth of the function's largest magnitude.
      length: how many slots are in use. The others may hold anything, and become zeros. Without it,
        they may hold zeros even if the interval does not, and become some moderate number. That
        takes more levels only if 0 is far from the interval.
    """
    check(x, keys, "approximate", "second")
    masked = _masked_length(x, length)
    fit = _fitting.fit(fn, interval, tolerance, noise_of(x, bool(masked)), padded=length is None)
    hint = "" if fit.domain == checked_interval(interval) else " without length="
    return apply_fit(fit, x, keys, f"this approximation{hint}", masked)


def _iterate(
    steps: Goldschmidt, x: Ciphertext, keys: EvaluationKeys, length: int | None
) -> Ciphertext:
    z, a = scaled(prepared(x, keys), steps.factor, length), None
    for place, pivot in enumerate(steps.pivots, 1):
        correction = pivot - z
        needs_z = place < len(steps.pivots) or steps.finish is not None
        if a is None:
            a = scaled(correction, steps.factor ** (1 / steps.root), length)
            z = multiply(z, correction, keys) if needs_z else z
        elif needs_z:
            a, z = multiply(stack([a, z]), correction, keys)
        else:
            a = multiply(a, correction, keys)
        if steps.root == 2:
            z = multiply(z, correction, keys)
    assert a is not None
    if steps.finish:
        a = multiply(a, apply_fit(steps.finish, z, keys, "an inverse square root"), keys)
    return a._claimed(steps.bound)


@fused_for_numbers
def _inverse_root(
    root: int,
    x: Ciphertext,
    keys: EvaluationKeys,
    interval: Interval,
    tolerance: float | None,
    length: int | None,
) -> Ciphertext:
    tolerance = checked_tolerance(tolerance, interval[0] ** (-1 / root))
    masked, name = _masked_length(x, length), ("a reciprocal", "an inverse square root")[root - 1]
    noise = noise_of(x, bool(masked))
    method = _composites.inverse_root(root, interval, tolerance, noise, padded=length is None)
    if isinstance(method, Fit):
        return apply_fit(method, x, keys, name, masked)
    x._require_levels(method.depth, name)
    return _iterate(method, x, keys, masked)


@fused_for_numbers
def _negative_reciprocal(
    x: Ciphertext,
    keys: EvaluationKeys,
    magnitudes: Interval,
    tolerance: float | None,
    length: int | None,
) -> Ciphertext:
    return -_inverse_root(1, -x, keys, magnitudes, tolerance, length)


def reciprocal(
    x: Ciphertext,
    keys: EvaluationKeys,
    *,
    interval: Interval,
    tolerance: float | None = None,
    length: int | None = None,
) -> Ciphertext:
    """1 / x in each slot, on an interval that lies on one side of 0.

    It takes a polynomial or Goldschmidt's iteration, whichever has less depth: about
    log2(high / low) / 2 + 3 levels at the default tolerance. The arguments are `approximate`'s.
    """
    check(x, keys, "reciprocal")
    low, high = checked_interval(interval)
    if low <= 0 <= high:
        raise ParameterError(
            f"The interval {interval} reaches 0, where 1 / x is not finite. State how near to 0 "
            "the values can come, as in interval=(0.01, 1)."
        )
    if high < 0:
        return _negative_reciprocal(x, keys, (-high, -low), tolerance, length)
    return _inverse_root(1, x, keys, (low, high), tolerance, length)


def rsqrt(
    x: Ciphertext,
    keys: EvaluationKeys,
    *,
    interval: Interval,
    tolerance: float | None = None,
    length: int | None = None,
) -> Ciphertext:
    """1 / sqrt(x) in each slot, on a positive interval.

    It takes a polynomial, after Goldschmidt's steps if the interval is too wide for one. The
    arguments are `approximate`'s.
    """
    check(x, keys, "rsqrt")
    low, high = checked_interval(interval)
    if low <= 0:
        raise ParameterError(
            f"The interval {interval} is not above 0, so 1 / sqrt(x) is not finite on it. State "
            "how near to 0 the values can come, as in interval=(0.01, 1)."
        )
    return _inverse_root(2, x, keys, (low, high), tolerance, length)
