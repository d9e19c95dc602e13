"""Shares the tolerance among the polynomials and the noise, and checks the outcome against JAX."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from jax_he._compile.graph import CompileError, refusal
from jax_he._compile.reals import steps
from jax_he._compile.reals.registers import WORST_FIT, Registers, trimmed
from jax_he._compile.reals.steps import Linear, Polynomial, Step
from jax_he._compile.sites import Site
from jax_he.ckks import _fitting, _series

# Shares of the tolerance. The rest is for inputs that are unlike the samples.
_FIT_SHARE, _NOISE_SHARE = 0.6, 0.2
_ATTEMPTS = 4
_PROBE_EXAMPLES, _NUDGE = 64, 1e-7
# The largest of a few thousand Gaussians is near 4 deviations, and noise can reach 12.
_NOISE_TAIL = 3
_MOST_GUARD = 10
# A guard of degree k is off by about k times the noise of its operand.
_GUARD_NOISE = 2.0**-8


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

    def response(self, sizes: dict[int, float], alike: bool = False) -> float:
        """To errors of these sizes: of random signs, or with `alike` all positive."""
        moves: dict[int, np.ndarray] = {}
        for i, step in enumerate(self._registers.steps):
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
        return float(np.abs(moves.get(len(self._samples) - 1, 0)).max())


def _no_fit(registers: Registers, i: int) -> CompileError:
    low, high = registers.targets[i].interval
    return refusal(
        registers.hints[i].site,
        f"No polynomial of degree up to {_fitting.MAX_DEGREE} follows this function closely enough "
        f"on [{low:.4g}, {high:.4g}]: it has a jump, a sharp bend or a nearby pole",
        "Use a smoother function, a narrower range or a larger tolerance. Comparisons are exact "
        "in a program of integers alone",
    )


def _fit(registers: Registers, i: int, tolerance: float, program: list[Step]) -> float:
    """Puts the polynomial into the program, with any guard, and returns its error."""
    target, (source,) = registers.targets[i], registers.steps[i].sources
    try:
        fit = _fitting.fit(target.function, (-1, 1), tolerance)
    except _fitting.NoFitError:
        raise _no_fit(registers, i) from None
    step = Polynomial((source,), trimmed(fit.coefficients), 0)
    if not target.is_proved:
        operands = registers.samples[source]
        terms = len(operands) * sum(not x.is_proved for x in registers.targets.values())
        # The least guard that lets every sample pass. It must see them within ±1.
        degrees = range(max(step.depth - 1, 1), _MOST_GUARD + 1)
        passing = (k for k in degrees if steps.reach(k, terms) * abs(operands).max() <= 1)
        if (guard := next(passing, None)) is None:
            raise _no_fit(registers, i)
        reach, series = steps.reach(guard, terms), chebyshev.Chebyshev(step.coefficients)
        narrowed = chebyshev.chebinterpolate(lambda u: series(u / reach), series.degree())
        step = Polynomial((source,), trimmed(narrowed), guard)
        mapping = registers.steps[source]
        assert isinstance(mapping, Linear)
        program[source] = Linear(mapping.sources, mapping.matrix * reach, mapping.bias * reach)
    program[i] = step
    return fit.error


def _noise_gains(program: list[Step]) -> dict[int, float]:
    """The noise that each step adds, in rescales. These are estimates, on the high side."""
    gains, sizes, guarded = {}, steps.sizes(program), steps.guards(program)
    for i, step in enumerate(program):
        if isinstance(step, Linear):  # It sums up to a rotation's noise for each slot.
            gains[i] = 4 * math.sqrt(min(max(step.matrix.shape), 1 << 15)) + 4
        elif isinstance(step, Polynomial):
            reach = steps.reach(step.guard, sizes[i] * len(guarded)) if step.guard else 1
            points = reach * _series.extrema(2 * len(step.coefficients))
            gains[i] = float(_series.response(step.coefficients, points).gain.max())
        else:
            gains[i] = 4
    return gains


def fitted(registers: Registers, truth: np.ndarray, tolerance: float) -> Fitted:
    """`truth` holds the results for the samples."""
    sites, unit = [hint.site for hint in registers.hints], registers.units[-1][0]
    if not np.isfinite(truth).all():
        raise refusal(sites[-1], "A result is not finite on the samples", "Check the weights")
    largest = abs(truth).max() / unit or 1
    if abs(registers.samples[-1] - truth / unit).max() > _NOISE_SHARE * tolerance * largest:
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
        error = abs(steps.run(program, registers.samples)[-1] - truth / unit).max()
        if error <= allowed:
            break
        budget = math.sqrt(budget**2 - left) / 3 or budget
    else:
        problem = f"The polynomials are off by {error / largest:.2g} of the largest result"
        raise refusal(sites[-1], problem, "Use a larger tolerance")
    added = _noise_gains(program)
    noise = _NOISE_SHARE * tolerance * largest / (_NOISE_TAIL * probe.response(added))
    for i, step in enumerate(program):
        if isinstance(step, Polynomial):
            # Noise must not carry an operand far past ±1, where T_k has the slope k^2.
            operand_noise = 4 * _NOISE_TAIL * added[step.sources[0]]
            noise = min(noise, 1 / (operand_noise * 4 ** max(step.depth, step.guard)))
            noise = min(noise, _GUARD_NOISE / (operand_noise * 2**step.guard))
    return Fitted(program, sites, errors, error / largest, noise)
