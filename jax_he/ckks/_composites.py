"""Approximations in several stages, for jumps, kinks and poles. No ciphertext is involved."""

import contextlib
import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from jax_he.ckks import _series
from jax_he.ckks._fitting import Fit, NoFitError, fit, too_noisy, unit_factor
from jax_he.ckks._sampling import Interval
from jax_he.ckks._series import EXACT, Noise

# A step takes 2 or 2.75 bits off high / low, which no scale lets exceed 2^60.
_MOST_STEPS = 40
# Of a sign's stages, the cheapest first. Degree 31 gains 0.94 bits of gap for each level, so a
# higher one could save little.
_STAGE_DEPTHS = (3, 4, 5)
# A sign's depth exceeds log2(1 / gap) by less than this, unless noise keeps it from converging.
_SIGN_EXCESS = 16
_EXCHANGES = 12


class Sign(NamedTuple):
    """Odd Chebyshev series, applied in turn to `factor * x`. The error includes the noise."""

    factor: int | float
    stages: tuple[np.ndarray, ...]
    error: float

    @property
    def depth(self) -> int:
        levels = sum((len(stage) - 1).bit_length() for stage in self.stages)
        return levels + isinstance(self.factor, float)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return functools.reduce(chebyshev.chebval, self.stages, self.factor * x)


@functools.lru_cache(maxsize=1024)
def _sign_stage(gap: float, degree: int) -> tuple[np.ndarray, float, float]:
    """The odd polynomial nearest to 1 on [gap, 1], its error, and its gain of noise.

    Remez's exchange needs no search here: the peaks are both ends and all positive turning points.
    """
    count = (degree + 1) // 2
    peaks = np.sqrt(gap**2 + (1 - gap**2) * (1 - _series.extrema(count)) / 2)
    series, error = np.zeros(degree + 1), math.inf
    for _ in range(_EXCHANGES):
        terms = chebyshev.chebvander(peaks, degree)[:, 1::2]
        system = np.column_stack([terms, (-1.0) ** np.arange(count + 1)])
        solution = np.linalg.lstsq(system, np.ones(count + 1))[0]
        series[1::2] = solution[:-1]
        turns = chebyshev.chebroots(chebyshev.chebder(series))
        turns = np.sort(turns.real[(turns.imag == 0) & (turns.real > gap) & (turns.real < 1)])
        if len(turns) != count - 1:  # The degree is too high for float64 on so short an interval.
            return series, math.inf, 0
        peaks = np.array([gap, *turns, 1])
        error = float(abs(chebyshev.chebval(peaks, series) - 1).max())
        if error - abs(solution[-1]) <= 1e-4 * min(error, 1 - error):
            break
    return series, error, float(_series.response(series, _series.extrema(4 * degree)).gain.max())


def _sign_stages(gap: float, depths: list[int], noise: float) -> tuple[list[np.ndarray], float]:
    """Each stage but the last is scaled, so that with its noise it stays within [-1, 1]."""
    stages, error = [], math.inf
    for place, depth in enumerate(depths, 1):
        series, error, gain = _sign_stage(gap, 2**depth - 1)
        if (error := error + gain * noise) >= 1:
            break
        stages.append(series / (1 + error * (place < len(depths))))
        gap = (1 - error) / (1 + error)
    return stages, error


@functools.lru_cache(maxsize=128)
def sign(bound: float, gap: float, tolerance: float, noise: Noise = EXACT) -> Sign:
    """For gap <= |x| <= bound. Nearer to 0, the result is between 0 and the sign, but for noise."""
    factor = unit_factor((-bound, bound))
    # The stages allow for the noise of one step in their input. The first may get more.
    step = noise.step * max(factor, 1) + noise.rounding * bound
    least = min(gap / bound, 0.5)
    first = max(math.floor(-math.log2(least)), 2)
    for depth in range(first, first + _SIGN_EXCESS) if least > max(step, 2.0**-44) else ():
        for most in _STAGE_DEPTHS:
            count = math.ceil(depth / most)
            depths = [(depth + place) // count for place in range(count)]
            stages, error = _sign_stages(least, depths, step)
            if error <= min(tolerance, 0.5):
                return Sign(factor, tuple(stages), error)
    raise NoFitError(
        f"The noise at this scale is too large for a sign within {tolerance:.3g}, from a gap of "
        f"{gap:.3g} up to {bound:.3g}. Use a larger scale_bits, tolerance or gap."
    )


@functools.lru_cache(maxsize=128)
def relu(bound: float, tolerance: float, noise: Noise = EXACT) -> Fit | Sign:
    """A fit of |x| / 2, which has less depth if there is one, or the sign for x (1 + sign) / 2."""
    # Either way, x itself is brought down to the result's level.
    budget = tolerance - 2 * noise.step - noise.rounding * bound
    if budget <= 0:
        raise too_noisy(tolerance)
    with contextlib.suppress(NoFitError):
        return fit(lambda x: abs(x) / 2, (-bound, bound), budget, noise)
    # Within the gap the sign is poor, but x is small.
    for gap in budget * 2 ** np.arange(6, 0.5, -0.5):
        with contextlib.suppress(NoFitError):
            found, x = sign(bound, gap, 2 * budget / bound, noise), np.linspace(0, gap, 256)
            if (x * abs(1 - found(x))).max() / 2 <= 0.9 * budget:
                return found
    raise too_noisy(tolerance)


class Goldschmidt(NamedTuple):
    """For x^(-1 / root). It starts with z = factor * x and a = factor^(1 / root).

    A step multiplies a by `pivot - z`, and z by the root-th power of that, so the result is always
    a * z^(-1 / root). Each pivot maps both ends of z's range to one point, which narrows the range
    fastest. The factor is chosen so that no step needs another, which would take a level.

    Attributes:
      finish: a fit of z^(-1 / root) on the last range; None if that is close enough to 1.
      error: with the noise.
      bound: on results, and for padded vectors also on that of x = 0.
    """

    root: int
    factor: float
    pivots: tuple[float, ...]
    finish: Fit | None
    error: float
    bound: float

    @property
    def depth(self) -> int:
        return 1 + self.root * len(self.pivots) + (self.finish.depth + 1 if self.finish else 0)

    @property
    def products(self) -> int:
        steps = (self.root + 1) * len(self.pivots) - 1
        return steps + (self.finish.products + 1 if self.finish else -1)


def _goldschmidt(
    root: int, interval: Interval, count: int, tolerance: float, noise: Noise
) -> Goldschmidt | None:
    """With `count` steps, if they are enough."""
    # The ranges [ratio, 1] are found forwards and widened for noise, and their scales backwards.
    low, high = interval
    ratios, pivots, peaks = [low / high - noise.step / high - noise.rounding * high], [], []
    for _ in range(count):
        if (ratio := ratios[-1] - 4 * noise.step) <= 0:
            raise too_noisy(tolerance)
        pivots.append(pivot := 1 + ratio + (math.sqrt(ratio) if root == 2 else 0))
        peaks.append(root**root * (pivot / (root + 1)) ** (root + 1))
        ratios.append(ratio * (pivot - ratio) ** root / peaks[-1])
    # The last range is centred on 1, or else has the width of 2 that a fit takes at no level.
    tops = [2 / (1 + ratios[-1]) if root == 1 else 2 / (1 - ratios[-1])]
    for peak in reversed(peaks):
        tops.insert(0, (tops[0] / peak) ** (1 / (root + 1)))
    pivots = [pivot * top for pivot, top in zip(pivots, tops, strict=False)]
    factor, bottoms, largest = tops[0] / high, np.multiply(ratios, tops), low ** (-1 / root)

    # Noise in z or in a counts most where z is least. Each is rescaled about twice in a step.
    in_z = math.hypot(1 / low, *(2 / bottoms)) * largest / root
    in_a = math.hypot(*(2 * bottoms ** (-1 / root)))
    noisy = math.hypot(in_z, in_a) * noise.step + 2 * largest * noise.rounding / factor
    if noisy >= tolerance:
        raise too_noisy(tolerance, noisy)
    at_zero = factor ** (1 / root) * math.prod(pivots)
    if root == 1:
        error = largest * (1 - bottoms[-1]) + noisy
        steps = Goldschmidt(root, factor, tuple(pivots), None, error, max(at_zero, largest + error))
        return steps if error <= tolerance else None
    most = math.sqrt(bottoms[-1] / low)  # of a
    try:
        finish = fit(_rsqrt, (bottoms[-1], tops[-1]), (tolerance - noisy) / most, noise, True)
    except NoFitError:
        return None
    error = most * (finish.error + finish.noise) + noisy
    return Goldschmidt(root, factor, tuple(pivots), finish, error, at_zero * finish.bound)


def _rsqrt(x: np.ndarray) -> np.ndarray:
    return 1 / np.sqrt(x)


@functools.lru_cache(maxsize=128)
def inverse_root(
    root: int, interval: Interval, tolerance: float, noise: Noise = EXACT, padded: bool = False
) -> Fit | Goldschmidt:
    """x^(-1 / root) on a positive interval, for a root of 1 or 2: by least depth, then products."""
    found: list[Fit | Goldschmidt] = []
    with contextlib.suppress(NoFitError):
        found.append(
            fit(_rsqrt if root == 2 else np.reciprocal, interval, tolerance, noise, padded)
        )
    # A step for a square root takes two levels, and does less than two more of a fit would.
    counts = range(1, _MOST_STEPS) if root == 1 or not found else ()
    tries = (_goldschmidt(root, interval, count, tolerance, noise) for count in counts)
    try:
        found += [steps] if (steps := next(filter(None, tries), None)) else []
    except NoFitError:
        if not found:
            raise
    if not found:
        raise too_noisy(tolerance)
    best = min(found, key=lambda method: (method.depth, method.products))
    if padded or isinstance(best, Fit):
        return best
    return best._replace(bound=interval[0] ** (-1 / root) + best.error)
