"""Functions of each element, as polynomials that are still to be fitted."""

import math

import numpy as np
from numpy.polynomial import chebyshev

from jax_he._compile.nodes import refusal
from jax_he._compile.reals import regions, steps
from jax_he._compile.reals.affine import Affine
from jax_he._compile.reals.listing import Hint, Target
from jax_he._compile.reals.regions import Scalar
from jax_he._compile.reals.registers import Registers
from jax_he._compile.reals.series import WORST_FIT, trimmed
from jax_he._compile.sites import Site
from jax_he.ckks._sampling import Interval

_MOST_EXACT_DEGREE = 15
# An element is masked if it is so far below zero in any input, as before a softmax.
_MASKED = -1e3
# A softmax's denominator spans the exponential of this, which a polynomial must invert.
_MOST_EXPONENT = 5


class Functions(Registers):
    def _mapped(
        self, x: Affine, values: np.ndarray, interval: Interval, site: Site, is_proved: bool
    ) -> int:
        """A register that holds the value, with the interval mapped to [-1, 1]."""
        half, middle = (interval[1] - interval[0]) / 2, (interval[1] + interval[0]) / 2
        if is_proved and (found := x.diagonal()):
            same = abs(found[1] - half).max() + abs(x.bias - middle).max() <= 1e-13 * half
            if same and isinstance(self.steps[found[0]], steps.Input):
                return found[0]
        if (key := (x, interval, is_proved)) not in self._known:
            self.linear(x, site, (half, middle), values=values)
            self._known[key] = len(self.steps) - 1
        return self._known[key]

    def _quadratic(self, fn: Scalar, x: Affine, site: Site, degree: float) -> Affine:
        # Any size gives the same polynomial, but these round least.
        size = self.magnitude(x) if degree == 2 else 2.0**64
        left, constant, right = fn(np.array([-size, 0, size]))
        line = x.scaled((right - left) / (2 * size), constant)
        curve = (right + left - 2 * constant) / (2 * size**2)
        return line if degree < 2 else self.product(x, x, site).scaled(curve) + line

    def _unmasked(self, fn: Scalar, x: Affine, site: Site, masked: np.ndarray) -> Affine:
        """The function of the other elements, and zeros."""
        rows = np.flatnonzero(~masked)
        if not len(rows):
            return Affine.constant(np.zeros(x.size))
        parts = Affine.joined([Affine.constant(0), self.function(fn, x.taken(rows), site)])
        return parts.taken(np.cumsum(~masked) * ~masked)

    def function(self, fn: Scalar, x: Affine, site: Site, degree: float = math.inf) -> Affine:
        """A function of each element. One that is a polynomial of low degree stays exact."""
        if not x.terms:
            return Affine.constant(fn(x.bias))
        if degree <= 2:
            return self._quadratic(fn, x, site, degree)
        lows, highs = self.bounded(x)
        if (masked := highs < _MASKED).any():
            deepest = max(lows[masked].min(), -1e300), max(highs[masked].max(), -1e300)
            if not regions.on_grid(fn, deepest).any():
                return self._unmasked(fn, x, site, masked)
        # It may be a line through an earlier function of the same value, as 1 - sigmoid is.
        for other, interval, result in self._known.get(x, []):
            if line := regions.line_through(fn, other, interval):
                return result.scaled(*line)
        operands, proved = self.sampled(x), (float(lows.min()), float(highs.max()))
        seen = float(operands.min()), float(operands.max())
        if not np.isfinite(regions.on_grid(fn, seen)).all():
            problem = f"A function is not finite on [{seen[0]:.4g}, {seen[1]:.4g}], as sampled"
            raise refusal(
                site, problem, "Keep its operand away from poles, as by adding a constant"
            )
        interval, is_proved = regions.interval_for(fn, seen, proved, operands.shape[1])
        found = x.diagonal()
        if is_proved and not (found and isinstance(self.steps[found[0]], steps.Input)):
            interval = regions.with_room_for_noise(fn, interval)
        around = regions.around_kink(fn, seen, interval)
        offset = float(fn(np.array([sum(around) / 2]))[0]) if around else 0
        target = Target(lambda u: fn(u) - offset, is_proved, around or interval, bool(around))
        result = self._polynomial(target, degree, x, operands, proved, site).scaled(1, offset)
        if degree > _MOST_EXACT_DEGREE:
            self._known[x] = [*self._known.get(x, []), (fn, target.interval, result)]
        return result

    def _polynomial(
        self,
        target: Target,
        degree: float,
        x: Affine,
        operands: np.ndarray,
        proved: Interval,
        site: Site,
    ) -> Affine:
        """So far, the target's function is in the user's units."""
        fn = target.function
        low, high = interval = target.interval
        source = self._mapped(x, operands, interval, site, target.is_proved)
        values = regions.on_grid(fn, interval)
        unit = float(abs(values).max()) or 1

        def normalised(u: np.ndarray) -> np.ndarray:
            return fn(((high + low) / 2 + (high - low) / 2 * u).clip(low, high)) / unit

        hint = Hint(site, self._family(source))
        if degree <= _MOST_EXACT_DEGREE:
            series = trimmed(chebyshev.chebinterpolate(normalised, int(degree)))
            values = regions.on_grid(fn, proved)
        else:
            series = np.array([0.0, 1.0])  # until it is fitted
            hint = hint._replace(target=target._replace(function=normalised))
        values = np.nan_to_num(values / unit, nan=math.inf)
        bounds = values.min() - WORST_FIT, values.max() + WORST_FIT
        step = steps.Polynomial((source,), series, 0)
        return self._add(step, hint, fn(operands) / unit, bounds, (unit, 0))

    def maximum(self, x: Affine, y: Affine, site: Site) -> Affine:
        return y + self.function(lambda values: np.maximum(values, 0), x - y, site)

    def _contenders(self, x: Affine, under: np.ndarray) -> np.ndarray:
        """Flags the elements of each row that can be its largest. -1 stands for no element."""
        lows, highs = (np.where(under < 0, -np.inf, ends[under]) for ends in self.bounded(x))
        return (under >= 0) & (highs >= lows.max(1, keepdims=True))

    def maxima(self, x: Affine, under: np.ndarray, site: Site) -> Affine:
        """Of the elements in each row of `under`, by halves."""
        contends, rows = self._contenders(x, under), np.arange(len(under))
        under = np.where(contends, under, under[rows, contends.argmax(1), None])
        while half := under.shape[1] // 2:
            *pairs, odd = (x.taken(own.ravel()) for own in np.split(under, [half, 2 * half], 1))
            larger = self.maximum(pairs[0], pairs[1], site)
            x, places = Affine.joined([larger, odd]), np.arange(larger.size + odd.size)
            under = np.hstack(
                [own.reshape(len(rows), -1) for own in np.split(places, [larger.size])]
            )
        return x.taken(under[:, 0])

    def shifts(self, x: Affine, under: np.ndarray, site: Site) -> Affine:
        """For maxima that cancel: the means, unless they leave an exponent too large."""
        rows, places = (contends := self._contenders(x, under)).nonzero()
        columns = under[rows, places]
        means = x.mapped(len(under), rows, columns, 1 / contends.sum(1)[rows], site)
        is_near = self.sampled(x.taken(columns) - means.taken(rows)).max() <= _MOST_EXPONENT
        return means if is_near else self.maxima(x, under, site)
