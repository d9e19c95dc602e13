"""Shares the tolerance among the polynomials and the noise, and checks the outcome against JAX."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from jax_he._compile.graph import CompileError, refusal
from jax_he._compile.reals import regions, steps
from jax_he._compile.reals.registers import WORST_FIT, Registers, trimmed
from jax_he._compile.reals.steps import Linear, Polynomial, Step
from jax_he._compile.sites import Site
from jax_he.ckks import _fitting, _series
from jax_he.ckks._sampling import GRID

# Shares of the tolerance. The rest is for inputs that are unlike the samples.
_FIT_SHARE, _NOISE_SHARE = 0.6, 0.2
_ATTEMPTS = 4
_PROBE_EXAMPLES, _NUDGE = 64, 1e-7
# The largest of a few thousand Gaussians is near 4 deviations, and noise can reach 12.
_NOISE_TAIL = 3
# In rescales: a step's own, and the rotations and lowering of its result by the next.
_STEP_NOISE = 6
_MOST_GUARD = 10
# A guard of degree k is off by about k times the noise of its operand.
_GUARD_NOISE = 2.0**-5


class Fitted(NamedTuple):
    """Errors are in the units of their registers."""

    steps: list[Step]
    sites: list[Site]
    errors: dict[int, float]  # of each fit, at its worst point
    measured: float  # the largest error on the samples, as a share of the largest result
    noise: float  # the largest deviation of a rescale's noise that the results bear


class _Probe:
    """Measures how far the results move when registers do."""

    def __init__(self, registers: Registers) -> None:
        self._registers = registers
        count = registers.samples[0].shape[1]
        self._columns = np.unique(np.linspace(0, count - 1, _PROBE_EXAMPLES).astype(int))
        self._generator = np.random.default_rng(0)
        self._samples = [x[:, self._columns] for x in registers.samples]
        self._slopes = {}
        for i, step in enumerate(registers.steps):
            if isinstance(step, Polynomial):
                fn: Callable[..., np.ndarray] = chebyshev.Chebyshev(step.coefficients)
                fn = registers.targets[i].function if i in registers.targets else fn
                u = self._samples[step.sources[0]]
                self._slopes[i] = (fn(u + _NUDGE) - fn(u - _NUDGE)) / (2 * _NUDGE)

    def assume_extreme_inputs(self) -> None:
        """A stated range can be far wider than the samples, and a factor multiplies noise."""
        for i, step in enumerate(self._registers.steps):
            if isinstance(step, steps.Input):
                self._samples[i] = np.ones_like(self._samples[i])

    def response(self, sizes: dict[int, float], alike: bool = False, at: int = -1) -> float:
        """To errors of these sizes: of random signs, or with `alike` all positive."""
        at %= len(self._samples)
        moves: dict[int, np.ndarray] = {}
        for i, step in enumerate(self._registers.steps[: at + 1]):
            own = np.zeros_like(self._samples[i])
            if any(source in moves for source in step.sources):
                given = [moves.get(k, 0 * self._samples[k]) for k in step.sources]
                if isinstance(step, Linear):
                    own = step.matrix @ np.concatenate(given)
                elif isinstance(step, Polynomial):
                    own = self._slopes[i] * given[0]
                else:
                    x, y = (self._samples[k] for k in step.sources)
                    own = x * given[1] + y * given[0]
            elif i not in sizes:
                continue
            signs = 1 if alike else self._generator.choice([-1, 1], own.shape)
            moves[i] = own + sizes.get(i, 0) * signs
        return float(np.abs(moves.get(at, 0)).max())


def _no_fit(registers: Registers, i: int) -> CompileError:
    low, high = registers.targets[i].interval
    return refusal(
        registers.hints[i].site,
        f"No polynomial of degree up to {_fitting.MAX_DEGREE} follows this function closely enough "
        f"on [{low:.4g}, {high:.4g}]: it has a jump, a sharp bend or a nearby pole",
        "Use a smoother function, a narrower range or a larger tolerance. Comparisons are exact "
        "in a program of integers alone",
    )


def _series_within(function: regions.Scalar, tolerance: float) -> tuple[np.ndarray, float]:
    """Of the least depth, less the last terms if that leaves half of the tolerance unused."""
    slope = regions.slope_beside_even(function(GRID)) or 0
    fit = _fitting.fit(lambda u: function(u) - slope * u, (-1, 1), tolerance)
    series = chebyshev.chebadd(fit.coefficients, [0, slope])
    errors = fit.error + np.cumsum([0, *abs(series[:1:-1])])
    dropped = np.count_nonzero(errors[1:] <= tolerance / 2)
    return trimmed(series[: len(series) - dropped]), float(errors[dropped])


def _fit(registers: Registers, i: int, tolerance: float, program: list[Step]) -> float:
    """Puts the polynomial into the program, with any guard, and returns its error."""
    target, (source,) = registers.targets[i], registers.steps[i].sources
    try:
        coefficients, error = _series_within(target.function, tolerance)
    except _fitting.NoFitError:
        raise _no_fit(registers, i) from None
    step = Polynomial((source,), coefficients, 0)
    if not target.is_proved:
        operands = registers.samples[source]
        terms = len(operands) * sum(not x.is_proved for x in registers.targets.values())
        # The least guard that lets every sample pass. It must see them within ±1.
        degrees = range(max(step.depth - 1, 1), _MOST_GUARD + 1)
        passing = (k for k in degrees if steps.reach(k, terms) * abs(operands).max() <= 1)
        if (guard := next(passing, None)) is None:
            raise _no_fit(registers, i)
        reach = steps.reach(guard, terms)
        wider: Any = chebyshev.Chebyshev(coefficients, domain=(-reach, reach))
        narrowed = chebyshev.chebinterpolate(wider, wider.degree())
        step = Polynomial((source,), trimmed(narrowed), guard)
        mapping = registers.steps[source]
        assert isinstance(mapping, Linear)
        program[source] = Linear(mapping.sources, mapping.matrix * reach, mapping.bias * reach)
    program[i] = step
    return error


def _noise_gains(program: list[Step]) -> dict[int, float]:
    """The noise that each step adds, in rescales. These are estimates, on the high side."""
    gains: dict[int, float] = {}
    sizes, guarded = steps.sizes(program), steps.guards(program)
    for i, step in enumerate(program):
        gains[i] = _STEP_NOISE
        if isinstance(step, Linear):  # Its weights are rounded too.
            gains[i] += math.sqrt(step.matrix.shape[1]) / 8
        elif isinstance(step, Polynomial):
            reach = steps.reach(step.guard, sizes[i] * len(guarded)) if step.guard else 1
            points = reach * _series.extrema(2 * len(step.coefficients))
            gains[i] += float(_series.response(step.coefficients, points).gain.max())
    return gains


def fitted(registers: Registers, results: list[np.ndarray], tolerance: float) -> Fitted:
    """`results` holds each array of the result for the samples, in its unit."""
    sites, truth = [hint.site for hint in registers.hints], np.concatenate(results)
    if not np.isfinite(truth).all():
        raise refusal(sites[-1], "A result is not finite on the samples", "Check the weights")
    # An array's largest value is above half its unit, unless the array vanishes on the samples.
    peaks = (abs(x).max(initial=0) for x in results)
    largest = min((peak for peak in peaks if peak > 0.25), default=1)
    if abs(registers.samples[-1] - truth).max() > _NOISE_SHARE * tolerance * largest:
        problem = "JAX's results differ from those of real numbers, as when an integer overflows"
        raise refusal(sites[-1], problem, "Convert the inputs to floats first")
    probe, targets = _Probe(registers), registers.targets
    gains = {i: max(probe.response({i: 1}), probe.response({i: 1}, True), 1e-9) for i in targets}
    allowed = budget = _FIT_SHARE * tolerance * largest
    for _ in range(_ATTEMPTS):
        # The errors of different fits add as independent ones do. What one leaves, the next gets.
        program, errors, left = list(registers.steps), {}, budget**2
        for place, i in enumerate(targets):
            share = math.sqrt(left / (len(targets) - place))
            errors[i] = _fit(registers, i, min(share / gains[i], WORST_FIT), program)
            left -= (errors[i] * gains[i]) ** 2
        error = abs(steps.run(program, registers.samples)[-1] - truth).max()
        if error <= allowed:
            break
        budget = math.sqrt(budget**2 - left) / 3 or budget
    else:
        problem = f"The polynomials are off by {error / largest:.2g} of the largest result"
        raise refusal(sites[-1], problem, "Use a larger tolerance")
    added = _noise_gains(program)
    probe.assume_extreme_inputs()
    noise = _NOISE_SHARE * tolerance * largest / (_NOISE_TAIL * probe.response(added))
    for step in program:
        if isinstance(step, Polynomial):
            # Noise must not carry an operand far past ±1, where T_k has the slope k^2.
            operand_noise = _NOISE_TAIL * probe.response(added, at=step.sources[0])
            noise = min(noise, 1 / (operand_noise * 4 ** max(step.depth, step.guard)))
            noise = min(noise, _GUARD_NOISE / (operand_noise * 2**step.guard))
    return Fitted(program, sites, errors, error / largest, noise)
