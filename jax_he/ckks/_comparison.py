"""Signs and maxima of real slots."""

from typing import Any

from jax_he._errors import OperandTypeError, ParameterError
from jax_he._ring.eager import fused_for_numbers
from jax_he._ring.integers import is_clear_operand
from jax_he._rlwe.keys import EvaluationKeys
from jax_he.ckks import _composites
from jax_he.ckks._approximation import apply_fit, noise_of, scaled
from jax_he.ckks._ciphertext import Ciphertext
from jax_he.ckks._composites import Sign
from jax_he.ckks._evaluation import multiply
from jax_he.ckks._fitting import Fit
from jax_he.ckks._plaintext import Plaintext
from jax_he.ckks._polynomials import check, evaluate_chebyshev, prepared
from jax_he.ckks._sampling import Interval, checked_interval, checked_positive, checked_tolerance


def _magnitude(interval: Interval) -> float:
    return max(map(abs, checked_interval(interval)))


def _apply_stages(method: Sign, x: Ciphertext, keys: EvaluationKeys, factor: float) -> Ciphertext:
    """The sign times a factor, which the last stage takes at no level."""
    x = scaled(x, method.factor)
    for stage in method.stages[:-1]:
        x = evaluate_chebyshev(x, stage, keys)
    return evaluate_chebyshev(x, factor * method.stages[-1], keys)


@fused_for_numbers
def sign(
    x: Ciphertext,
    keys: EvaluationKeys,
    *,
    interval: Interval = (-1, 1),
    gap: float | None = None,
    tolerance: float = 1e-3,
) -> Ciphertext:
    """-1 or 1 in each slot that is at least `gap` from 0, by a composite of minimax polynomials.

    A slot within the gap gives something between 0 and its sign, and 0 gives 0. By default the gap
    is a hundredth of the interval's largest magnitude. Halving it takes about one more level.

    The last polynomial is flat around ±1, so it shrinks imaginary noise as it does the real error,
    and no conjugation is needed. The other arguments are `approximate`'s.
    """
    check(x, keys, "sign")
    bound, tolerance = _magnitude(interval), checked_tolerance(tolerance, 1)
    gap = bound / 100 if gap is None else checked_positive(gap, "The gap")
    if gap > bound:
        raise ParameterError(
            f"A gap of {gap:.6g} leaves nothing of the interval {interval}. Use the least "
            "magnitude whose sign matters."
        )
    method = _composites.sign(bound, gap, tolerance, noise_of(x))
    x._require_levels(method.depth, f"a sign with a gap of {gap:.3g}")
    return _apply_stages(method, prepared(x, keys), keys, 1)._claimed(1 + method.error)


def _positive_part(
    x: Ciphertext, keys: EvaluationKeys, bound: float, tolerance: float, step: str
) -> Ciphertext:
    method = _composites.relu(bound, tolerance, noise_of(x))
    is_fit = isinstance(method, Fit)
    step = f"{step} within {tolerance:.3g}"
    x._require_levels(max(method.depth, 1) if is_fit else method.depth + 1, step)
    x = prepared(x, keys)
    if isinstance(method, Fit):
        return apply_fit(method, x, keys, step) + x * 0.5
    return multiply(_apply_stages(method, x, keys, 0.5) + 0.5, x, keys)


@fused_for_numbers
def relu(
    x: Ciphertext,
    keys: EvaluationKeys,
    *,
    interval: Interval = (-1, 1),
    tolerance: float | None = None,
) -> Ciphertext:
    """max(x, 0) in each slot, within the tolerance on the whole interval, and at 0.

    The tolerance is by default a thousandth of the interval's largest magnitude. Halving it takes
    about one more level. The arguments are `approximate`'s.
    """
    check(x, keys, "relu")
    bound = _magnitude(interval)
    tolerance = checked_tolerance(tolerance, bound)
    return _positive_part(x, keys, bound, tolerance, "a ReLU")._claimed(bound + tolerance)


@fused_for_numbers
def maximum(
    x: Ciphertext,
    y: Any,
    keys: EvaluationKeys,
    *,
    interval: Interval = (-1, 1),
    tolerance: float | None = None,
) -> Ciphertext:
    """The larger of x and y in each slot, however close they are. Both lie in the interval.

    y is a ciphertext, a plaintext or numbers. The tolerance is by default a thousandth of the
    interval's width. The cost is that of `relu` on x - y.
    """
    check(x, keys, "maximum")
    if not isinstance(y, Ciphertext | Plaintext) and not is_clear_operand(y):
        raise OperandTypeError(
            "maximum's second argument must be a ciphertext, a plaintext or numbers, but is a "
            f"{type(y).__name__}."
        )
    low, high = checked_interval(interval)
    tolerance = checked_tolerance(tolerance, high - low)
    if isinstance(y, Ciphertext):
        y = prepared(y, keys)
    else:  # It may also meet the zeros in unused slots.
        low, high = min(low, 0), max(high, 0)
    excess = _positive_part(prepared(x, keys) - y, keys, high - low, tolerance, "a maximum")
    return (excess + y)._claimed(_magnitude(interval) + tolerance)
