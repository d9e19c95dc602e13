"""The steps of a program as they are being made, with what is known of each register."""

import math
from typing import NamedTuple

import numpy as np
import scipy
from numpy.polynomial import chebyshev

from jax_he._compile.graph import refusal
from jax_he._compile.private import Private
from jax_he._compile.reals import regions, steps
from jax_he._compile.reals.affine import ANCHOR_BITS, NO_ANCHOR, Affine
from jax_he._compile.reals.regions import Scalar
from jax_he._compile.reals.steps import Step
from jax_he._compile.sites import UNKNOWN, Site
from jax_he.ckks._sampling import Interval

# No fit is off by more than this, in its register's units. Proved bounds allow for it.
WORST_FIT = 1 / 64
_MOST_EXACT_DEGREE = 15
_LARGEST = 1e100


class Hint(NamedTuple):
    """What a layout should know of a step."""

    site: Site
    shape: tuple[int, ...] = ()  # of an input
    anchors: np.ndarray | None = None  # of a linear step: a column for each row, or -1
    like: int | None = None  # a register whose placement it must have


class Target(NamedTuple):
    """What a polynomial must approximate on [-1, 1], in the units of the registers."""

    function: Scalar
    is_proved: bool
    interval: Interval  # in the user's units


class Registers:
    """Each list has an entry for each step."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.hints: list[Hint] = []
        self.samples: list[np.ndarray] = []  # [size, examples], with exact functions
        self.units: list[tuple[float, float]] = []  # the user's value is `[0] * register + [1]`
        self.targets: dict[int, Target] = {}
        self._bounds: list[tuple[np.ndarray, np.ndarray]] = []  # for any input that passes
        self._families: list[int] = []  # registers of one family have one placement
        self._held: dict[tuple[Affine, int | None], Affine] = {}

    def _add(
        self, step: Step, hint: Hint, values: np.ndarray, bounds: tuple, units: tuple[float, float]
    ) -> Affine:
        """Returns the new register, in the user's units."""
        if not abs(values).max() < _LARGEST or not abs(units[0]) < _LARGEST:
            problem = "A value is not finite on the samples"
            raise refusal(hint.site, problem, "Check the weights, and the range of the inputs")
        index, size = len(self.steps), len(values)
        like = hint.like if isinstance(step, steps.Input | steps.Linear) else step.sources[0]
        self._families.append(index if like is None else self._families[like])
        self.steps.append(step)
        self.hints.append(hint)
        self.samples.append(values)
        self.units.append(units)
        low, high = (np.broadcast_to(np.clip(x, -_LARGEST, _LARGEST), size) for x in bounds)
        self._bounds.append((low, high))
        return Affine.of_register(index, size).scaled(*units)

    def input(self, private: Private, examples: np.ndarray) -> Affine:
        """The client maps the range to [-1, 1]."""
        half, middle = (private.high - private.low) / 2 or 1, (private.high + private.low) / 2
        values = (examples.reshape(len(examples), -1).T.astype(float) - middle) / half
        like = next((i for i, x in enumerate(self.hints) if x.shape == private.shape), None)
        hint = Hint(UNKNOWN, private.shape, like=like)
        values = np.ascontiguousarray(values)
        return self._add(steps.Input(len(values)), hint, values, (-1, 1), (half, middle))

    def sampled(self, x: Affine) -> np.ndarray:
        total = np.zeros((x.size, self.samples[0].shape[1])) + x.bias[:, None]
        for register, matrix in x.terms.items():
            total += matrix @ self.samples[register]
        return total

    def _bounded(self, x: Affine) -> tuple[np.ndarray, np.ndarray]:
        middle, radius = x.bias, np.zeros(x.size)
        for register, matrix in x.terms.items():
            low, high = self._bounds[register]
            middle = middle + matrix @ ((high + low) / 2)
            radius += abs(matrix) @ ((high - low) / 2)
        return middle - radius, middle + radius

    def linear(
        self, x: Affine, site: Site, units: tuple[float, float], like: int | None = None
    ) -> Affine:
        """Puts a value into a register of its own."""
        own = x.scaled(1 / units[0], -units[1] / units[0])
        terms = own.terms or {0: scipy.sparse.csr_array((x.size, len(self.samples[0])))}
        matrix = scipy.sparse.hstack(list(terms.values()), format="csr")
        matrix.eliminate_zeros()
        matrix.sum_duplicates()
        anchors, start = np.full(x.size, NO_ANCHOR), 0
        for register, term in terms.items():
            mine = own.anchors >> ANCHOR_BITS == register
            anchors[mine] = start + own.anchors[mine] % (1 << ANCHOR_BITS)
            start += term.shape[1]
        step, hint = steps.Linear(tuple(terms), matrix, own.bias), Hint(x.site or site, (), anchors)
        bounds = self._bounded(own)
        return self._add(step, hint._replace(like=like), self.sampled(own), bounds, units)

    def magnitude(self, x: Affine) -> float:
        """On the samples, or if it vanishes there, in any input."""
        return float(abs(self.sampled(x)).max() or np.abs(self._bounded(x)).max() or 1)

    def _factor(self, x: Affine, site: Site, like: int | None) -> tuple[int, np.ndarray, Affine]:
        """As `factors * register + bias`, with the register placed like another."""
        found = x.diagonal()
        if not found or (like is not None and self._families[found[0]] != self._families[like]):
            if (key := (x, like)) not in self._held:
                self._held[key] = self.linear(x, site, (self.magnitude(x), 0), like)
            found = (x := self._held[key]).diagonal()
        assert found
        return *found, x

    def product(self, x: Affine, y: Affine, site: Site) -> Affine:
        """(a r + b) (c s + d) takes only the product of the registers r and s."""
        if not x.terms or not y.terms:
            return x.scaled(y.bias) if x.terms else y.scaled(x.bias)
        x, y = (y, x) if y.diagonal() else (x, y)
        is_square = x is y
        r, a, x = self._factor(x, site, None)
        s, c, y = (r, a, x) if is_square else self._factor(y, site, r)
        corners = np.array([p * q for p in self._bounds[r] for q in self._bounds[s]])
        low = corners.min(0).clip(0) if r == s else corners.min(0)
        values = self.samples[r] * self.samples[s]
        both = self._add(steps.Product((r, s)), Hint(site), values, (low, corners.max(0)), (1, 0))
        return both.scaled(a * c, -x.bias * y.bias) + x.scaled(y.bias) + y.scaled(x.bias)

    def _mapped(self, x: Affine, interval: Interval, site: Site, is_proved: bool) -> int:
        """A register that holds the value, with the interval mapped to [-1, 1]."""
        half, middle = (interval[1] - interval[0]) / 2, (interval[1] + interval[0]) / 2
        if is_proved and (found := x.diagonal()):
            same = abs(found[1] - half).max() + abs(x.bias - middle).max() <= 1e-13 * half
            if same and isinstance(self.steps[found[0]], steps.Input):
                return found[0]
        self.linear(x, site, (half, middle))
        return len(self.steps) - 1

    def function(self, fn: Scalar, x: Affine, site: Site, degree: float = math.inf) -> Affine:
        """A function of each element. One that is a polynomial of low degree stays exact."""
        if degree <= 2:
            size = self.magnitude(x)
            left, constant, right = fn(np.array([-size, 0, size]))
            line = x.scaled((right - left) / (2 * size), constant)
            curve = (right + left - 2 * constant) / (2 * size**2)
            return line if degree < 2 else self.product(x, x, site).scaled(curve) + line
        operands, (lows, highs) = self.sampled(x), self._bounded(x)
        seen = float(operands.min()), float(operands.max())
        proved = float(lows.min()), float(highs.max())
        if not np.isfinite(regions.on_grid(fn, seen)).all():
            problem = f"A function is not finite on [{seen[0]:.4g}, {seen[1]:.4g}], as sampled"
            raise refusal(
                site, problem, "Keep its operand away from poles, as by adding a constant"
            )
        interval, is_proved = regions.interval_for(fn, seen, proved, operands.shape[1])
        source, values = self._mapped(x, interval, site, is_proved), regions.on_grid(fn, interval)
        half, middle = (interval[1] - interval[0]) / 2, (interval[1] + interval[0]) / 2
        unit = float(abs(values).max()) or 1

        def normalised(u: np.ndarray) -> np.ndarray:
            return fn((middle + half * u).clip(*interval)) / unit

        if degree <= _MOST_EXACT_DEGREE:
            series = trimmed(chebyshev.chebinterpolate(normalised, int(degree)))
            values = regions.on_grid(fn, proved)
        else:
            series = np.array([0.0, 1.0])  # until it is fitted
            self.targets[len(self.steps)] = Target(normalised, is_proved, interval)
        values = np.nan_to_num(values / unit, nan=math.inf)
        bounds = values.min() - WORST_FIT, values.max() + WORST_FIT
        step = steps.Polynomial((source,), series, 0)
        return self._add(step, Hint(site), fn(operands) / unit, bounds, (unit, 0))


def trimmed(series: np.ndarray) -> np.ndarray:
    """Without the terms that are only rounding errors, but of degree 1 at the least."""
    series = np.trim_zeros(np.where(abs(series) > 1e-13, series, 0), "b")
    return series if len(series) > 1 else np.array([series.sum(), 1e-13])
