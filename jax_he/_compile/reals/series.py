"""One function of a number as Chebyshev series."""

from typing import NamedTuple

import numpy as np
import scipy
from numpy.polynomial import chebyshev

from jax_he._compile.reals import regions
from jax_he._compile.reals.listing import Target
from jax_he.ckks import _composites, _fitting, _series
from jax_he.ckks._sampling import GRID

# No fit is off by more than this, in its register's units. Proved bounds allow for it.
WORST_FIT = 1 / 64
_MOST_DEPTH = _fitting.MAX_DEGREE.bit_length()
# At a kink, the best polynomial has this share of a truncated series' error (Bernstein's constant
# times pi / 2, and a margin).
_KINK_MINIMAX = 0.45
# With a sign in stages, |u| is off by about 2^(_SIGN_EXCESS - depth).
_SIGN_DEPTHS, _SIGN_EXCESS = range(15, 28), 3
# Each stage of a sign leaves room for the noise of a bootstrap.
_STAGE_NOISE = 2.0**-21


class Approximation(NamedTuple):
    """One series, or for a kink several in turn, whose result multiplies the operand."""

    stages: list[np.ndarray]
    error: float


def trimmed(series: np.ndarray) -> np.ndarray:
    """Without the terms that are only rounding errors, but of degree 1 at the least."""
    series = np.trim_zeros(np.where(abs(series) > 1e-13, series, 0), "b")
    return series if len(series) > 1 else np.array([series.sum(), 1e-13])


def _kink(target: Target) -> tuple[float, float]:
    """The a and b of a u + b |u|."""
    left, right = target.function(np.array([-1.0, 1.0]))
    return (right - left) / 2, (right + left) / 2


def errors_by_depth(target: Target) -> dict[int, float]:
    """Estimates, from the least depth that is within `WORST_FIT`, or else the most."""
    tail, found = scipy.fft.dct(target.function(GRID), 1), {}
    for depth in range(1, _MOST_DEPTH + 1):
        tail[: 1 << depth] = 0
        error = abs(scipy.fft.idct(tail, 1)).max() * (_KINK_MINIMAX if target.is_kink else 1)
        if error <= WORST_FIT or depth == _MOST_DEPTH:
            found[depth] = max(float(error), 1e-13)
    if target.is_kink:
        found |= {d: abs(_kink(target)[1]) * 2.0 ** (_SIGN_EXCESS - d) for d in _SIGN_DEPTHS}
    return found


def _one_series(target: Target, tolerance: float) -> Approximation:
    """Of the least depth, less the last terms if that leaves half of the tolerance unused."""
    slope = regions.slope_beside_even(target.function(GRID)) or 0
    fit = _fitting.fit(lambda u: target.function(u) - slope * u, (-1, 1), tolerance)
    series = chebyshev.chebadd(fit.coefficients, [0, slope])
    errors = fit.error + np.cumsum([0, *abs(series[:1:-1])])
    dropped = np.count_nonzero(errors[1:] <= tolerance / 2)
    return Approximation([trimmed(series[: len(series) - dropped])], float(errors[dropped]))


def _by_sign(target: Target, tolerance: float) -> Approximation:
    """u (a + b sign(u))"""
    a, b = _kink(target)
    most = tolerance / abs(2 * b)  # of a ReLU
    sign = _composites.relu(1.0, most, _series.Noise(step=min(_STAGE_NOISE, most / 256)))
    assert isinstance(sign, _composites.Sign)
    *earlier, last = sign.stages
    return Approximation([*earlier, chebyshev.chebadd(b * last, [a])], tolerance)


def approximation(target: Target, tolerance: float) -> Approximation:
    """One series has less error than stages of the same depth, so it is taken if there is one."""
    try:
        return _one_series(target, tolerance)
    except _fitting.NoFitError:
        if not target.is_kink:
            raise
    return _by_sign(target, tolerance)
