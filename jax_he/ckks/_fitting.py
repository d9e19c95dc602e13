"""Fits a function on an interval by the polynomial of least depth. No ciphertext is involved."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from jax_he._errors import ParameterError
from jax_he.ckks import _series
from jax_he.ckks._sampling import GRID, Interval, checked_interval, checked_tolerance, sample
from jax_he.ckks._series import EXACT, Noise

MAX_DEGREE = 1023
_DEGREES = [2**depth - 1 for depth in range(1, MAX_DEGREE.bit_length() + 1)]
_EXCHANGES = 12
# An error can peak between two points of the grid, by 0.12% if the function is smooth there.
_GRID_MARGIN = 1.002
# Unused slots may reach this many times the largest result, with noise of this share of them.
_PADDING_GROWTH, _PADDING_NOISE = 16, 2.0**-8


class NoFitError(ParameterError):
    """The arguments are sound, but the limit on the degree, or the noise, is in the way."""


@dataclasses.dataclass(frozen=True, eq=False)
class Fit:
    """A Chebyshev series in `factor * x + offset`, which maps its domain to [-1, 1].

    Attributes:
      domain: the interval, or a wider one that reaches 0.
      error: the largest on the grid, in exact arithmetic.
      noise: what the scheme may add to that, for a fresh input.
      bound: on the magnitude of results.
    """

    coefficients: np.ndarray
    domain: Interval
    error: float
    noise: float
    bound: float

    @property
    def factor(self) -> int | float:
        return unit_factor(self.domain)

    @property
    def offset(self) -> float:
        return -self.factor * (self.domain[0] + self.domain[1]) / 2

    @property
    def degree(self) -> int:
        return len(self.coefficients) - 1

    @property
    def depth(self) -> int:
        """With the change of interval."""
        return self.degree.bit_length() + isinstance(self.factor, float)

    @property
    def products(self) -> int:
        return _series.product_count(self.coefficients)

    def __call__(self, x: Any) -> Any:
        return chebyshev.chebval(self.factor * x + self.offset, self.coefficients)


def unit_factor(interval: Interval) -> int | float:
    """What gives the interval a width of 2: an int if it can be, since that takes no level."""
    factor = 2 / (interval[1] - interval[0])
    return round(factor) if math.isclose(factor, round(factor), rel_tol=1e-14) else factor


def too_noisy(tolerance: float, noise: float | None = None) -> NoFitError:
    amount = "" if noise is None else f", which may reach {noise:.2g} here,"
    bits = "" if noise is None else f" (by {math.ceil(math.log2(noise / tolerance)) + 1} or more)"
    return NoFitError(
        f"The noise at this scale{amount} is too large for a tolerance of {tolerance:.3g}. Use a "
        f"larger scale_bits{bits}, a larger tolerance, or a narrower interval."
    )


def _cosine_transform(values: np.ndarray) -> np.ndarray:
    return np.fft.rfft(np.concatenate([values, values[-2:0:-1]])).real


def _on_grid(coefficients: np.ndarray) -> np.ndarray:
    padded = np.pad(coefficients, (0, len(GRID) - len(coefficients)))
    return (_cosine_transform(padded) + coefficients[0]) / 2


def _alternating_peaks(residual: np.ndarray, count: int) -> list[int]:
    """The places of the `count` largest peaks of alternating sign, or of all if they are fewer."""
    starts = np.flatnonzero(np.diff(residual > 0)) + 1
    runs = zip([0, *starts], np.split(abs(residual), starts), strict=True)
    peaks = [start + int(run.argmax()) for start, run in runs]
    while len(peaks) > count:
        heights = abs(residual[peaks])
        least = int(heights.argmin())
        if len(peaks) == count + 1 or least in (0, len(peaks) - 1):
            del peaks[0 if heights[0] < heights[-1] else -1]
        else:  # An inner peak goes with a neighbour, so that the signs still alternate.
            first = least - 1 if heights[least - 1] < heights[least + 1] else least
            del peaks[first : first + 2]
    return peaks


def _exchanged(values: np.ndarray, start: np.ndarray, orders: range, goal: float) -> np.ndarray:
    """Remez's exchange on these terms, until the goal is met or shown to be out of reach."""
    series = start.copy()
    # An odd or even function is fitted on [0, 1].
    points = len(GRID) if orders.step == 1 else len(GRID) // 2 + 1 - orders.start
    for _ in range(_EXCHANGES):
        residual = (values - _on_grid(series))[:points]
        if abs(residual).max() <= goal:
            return series
        peaks = _alternating_peaks(residual, len(orders) + 1)
        # No polynomial does better than the least of these peaks (de la Vallée Poussin).
        if len(peaks) <= len(orders) or abs(residual[peaks]).min() > goal:
            break
        terms = np.cos(np.outer(peaks, orders) * (math.pi / (len(GRID) - 1)))
        system = np.column_stack([terms, (-1.0) ** np.arange(len(peaks))])
        series[orders] += np.linalg.solve(system, residual[peaks])[:-1]
    return start


class _Problem:
    """A function's values on the grid, and what is asked of a fit."""

    def __init__(self, values: np.ndarray, interval: Interval, tolerance: float, noise: Noise):
        self.values, self.interval, self.tolerance, self.noise = values, interval, tolerance, noise
        self.largest = float(abs(values).max())

    def _mapped(self, domain: Interval, points: np.ndarray) -> np.ndarray:
        """From the interval's [-1, 1] to the domain's."""
        (low, high), width = self.interval, domain[1] - domain[0]
        return ((high - low) * points + (high + low - sum(domain))) / width

    def judged(self, series: np.ndarray, domain: Interval) -> Fit:
        if domain == self.interval:
            results = _on_grid(series)
        else:
            results = chebyshev.chebval(self._mapped(domain, GRID), series)
        error = _GRID_MARGIN * float(abs(results - self.values).max())
        _, slope, gain = _series.response(
            series, self._mapped(domain, _series.extrema(2 * len(series) + 64))
        )
        factor, step = unit_factor(domain), self.noise.step
        rounding = self.noise.rounding * max(map(abs, domain))
        noise = float((np.hypot(gain, factor * slope) * step + abs(slope) * rounding).max())
        series.flags.writeable = False
        return Fit(series, domain, error, noise, self.largest + self.tolerance)

    def is_met_by(self, fit: Fit) -> bool:
        return fit.error + fit.noise <= self.tolerance

    def least_fit(self) -> Fit:
        """Truncates the function's Chebyshev series, and turns to minimax if that just misses."""
        full = _cosine_transform(self.values)[: MAX_DEGREE + 1] / (len(GRID) - 1)
        full[0] /= 2
        first, stride = 0, 1
        for absent, present in ((slice(1, None, 2), 0), (slice(2, None, 2), 1)):
            if stride == 1 and abs(full[absent]).max() <= 1e-14 * self.largest:
                full[absent], first, stride = 0, present, 2
        for degree in _DEGREES:
            series = full[: degree + 1].copy()
            residual = self.values - _on_grid(series)
            # Truncation has the least mean square error, so no polynomial's largest error is less.
            if np.sqrt(np.mean(residual**2)) > self.tolerance:
                continue
            fit = self.judged(series, self.interval)
            if fit.noise >= self.tolerance:
                raise too_noisy(self.tolerance, fit.noise)
            if not self.is_met_by(fit):
                goal = (self.tolerance - fit.noise) / _GRID_MARGIN
                series = _exchanged(self.values, series, range(first, degree + 1, stride), goal)
                fit = self.judged(series, self.interval)
            if self.is_met_by(fit):
                return fit
        if abs(residual).max() < 1e-13 * self.largest and self.noise.step:
            raise too_noisy(self.tolerance)
        raise NoFitError(
            f"No polynomial of degree up to {MAX_DEGREE} was found within {self.tolerance:.3g} of "
            f"the function on {self.interval}: that degree is off by {abs(residual).max():.2g}. "
            "Use a larger tolerance or a narrower interval. For a jump, a kink or a nearby pole, "
            "build on ckks.sign, ckks.relu, ckks.reciprocal or ckks.rsqrt."
        )

    def shortened(self, fit: Fit, share: float) -> Fit:
        """Without the last terms that together use only this share of the tolerance's slack."""
        tails = np.cumsum(abs(fit.coefficients[:0:-1]))
        kept = 1 + np.count_nonzero(tails > share * (self.tolerance - fit.error - fit.noise))
        shorter = self.judged(fit.coefficients[:kept].copy(), fit.domain)
        return shorter if self.is_met_by(shorter) else fit

    def with_padding(self, fit: Fit) -> Fit | None:
        """With a bound that covers slots of 0, if they stay small and quiet."""
        with np.errstate(all="ignore"):
            value, slope, gain = _series.response(fit.coefficients, np.array([fit.offset]))
            step = max(self.noise.step, self.noise.witness)
            noise = step * (gain + abs(slope) * (fit.factor + abs(fit.offset)))[0]
        bound = max(abs(value[0]) + noise, fit.bound)
        tame = abs(value[0]) <= _PADDING_GROWTH * fit.bound and noise <= _PADDING_NOISE * bound
        return dataclasses.replace(fit, bound=float(bound)) if tame else None

    def reaching_zero(self, least_degree: int) -> Fit:
        """Least squares on the interval, with a penalty that keeps the series small as far as 0."""
        domain = min(self.interval[0], 0.0), max(self.interval[1], 0.0)
        penalty = self.tolerance / (8 * (self.largest + self.tolerance))
        # The share of a polynomial's swings that fall within the interval, at most.
        share = math.sqrt((self.interval[1] - self.interval[0]) / (domain[1] - domain[0]))
        for degree in (degree for degree in _DEGREES if degree >= least_degree):
            stride = (len(GRID) - 1) >> math.ceil(math.log2(share * degree + 32)) + 1
            terms = chebyshev.chebvander(self._mapped(domain, GRID[::stride]), degree)
            u, s, vt = np.linalg.svd(terms, full_matrices=False)
            series = (s / (s**2 + penalty**2 * len(terms)) * (self.values[::stride] @ u)) @ vt
            fit = self.with_padding(self.judged(series, domain))
            if fit and self.is_met_by(fit):
                return fit
        raise NoFitError(
            f"Unused slots hold zeros, and no fit on {self.interval} stays small as far as 0. Pass "
            "length=, the number of slots in use, so that the others are masked."
        )


@functools.lru_cache(maxsize=128)
def _fit(values: bytes, interval: Interval, tolerance: float, noise: Noise, padded: bool) -> Fit:
    """Keyed by the values, since a lambda is new on each call and a closure can change."""
    problem = _Problem(np.frombuffer(values), interval, tolerance, noise)
    fit = problem.shortened(problem.least_fit(), 2.0**-10)
    if not padded or interval[0] <= 0 <= interval[1]:
        return fit
    # The last terms grow fastest outside the interval.
    return (
        problem.with_padding(fit)
        or problem.with_padding(problem.shortened(fit, 0.9))
        or problem.reaching_zero(fit.degree)
    )


def fit(
    fn: Callable[..., Any],
    interval: Any,
    tolerance: Any = None,
    noise: Noise = EXACT,
    padded: bool = False,
) -> Fit:
    """The polynomial of least depth whose error and noise are together within the tolerance.

    Its degree is 2^d - 1, less any last terms that do not matter. If `padded`, it also stays small
    at 0, which may take more depth if that is far from the interval.
    """
    interval = checked_interval(interval)
    values = sample(fn, interval)
    tolerance = checked_tolerance(tolerance, float(abs(values).max()))
    return _fit(values.tobytes(), interval, tolerance, noise, padded)
