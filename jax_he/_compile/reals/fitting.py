"""Shares the tolerance among the polynomials, and checks the outcome against JAX."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from jax_he._compile.nodes import CompileError, refusal
from jax_he._compile.reals import series, simulation, steps
from jax_he._compile.reals.listing import Hint, Listing, Target
from jax_he._compile.reals.probe import Probe
from jax_he._compile.reals.series import WORST_FIT, Approximation, trimmed
from jax_he._compile.reals.steps import Linear, Polynomial, Product, Step
from jax_he._compile.seam import Progress
from jax_he.ckks import _fitting

# Shares of the tolerance. The rest is for inputs that are unlike the samples.
_FIT_SHARE, NOISE_SHARE = 0.6, 0.2
# An error that cancels in the results must still leave later operands within their intervals.
_OPERAND_DRIFT = 1 / 32
_ATTEMPTS = 4
_MOST_GUARD = 10
# Between ±1 and its guard's reach a series amplifies noise. So a long one has a tighter guard, and
# so has a sign's stage, whose last terms are large.
_STEEP_DEPTH = 8


class Samples(NamedTuple):
    """In the units of the registers."""

    inputs: list[np.ndarray]  # each [size, examples]
    truth: np.ndarray  # what JAX makes of them
    largest: float  # the size of a result, of which the tolerance is a share


def _no_fit(hint: Hint) -> CompileError:
    assert hint.target
    low, high = hint.target.interval
    return refusal(
        hint.site,
        f"No polynomial of degree up to {_fitting.MAX_DEGREE} follows this function closely enough "
        f"on [{low:.4g}, {high:.4g}]: it has a jump, a sharp bend or a nearby pole",
        "Use a smoother function, a narrower range or a larger tolerance. Comparisons are exact "
        "in a program of integers alone",
    )


def _planned(errors: dict[int, dict[int, float]], budget: float) -> dict[int, float]:
    """For each fit, the square of what it may move the results, so that all take little depth.

    `errors` has those squares for each fit's depths. They add up, as independent errors do.
    """
    depths = {i: min(own) for i, own in errors.items()}
    while (total := sum(errors[i][depth] for i, depth in depths.items())) > budget:
        gains = [
            ((own[depths[i]] - error) / (depth - depths[i]), i, depth)
            for i, own in errors.items()
            for depth, error in own.items()
            if depth > depths[i]
        ]
        if max(gains, default=(0,))[0] <= 1e-3 * budget / len(errors):
            return {i: min(errors[i][depth], budget / len(errors)) for i, depth in depths.items()}
        _, i, depths[i] = max(gains)
    return {i: errors[i][depth] + (budget - total) / len(errors) for i, depth in depths.items()}


def _narrowed(coefficients: np.ndarray, reach: float) -> np.ndarray:
    """The same polynomial, of an operand that is so many times larger."""
    if reach == 1:
        return coefficients
    return trimmed(
        chebyshev.chebinterpolate(
            lambda u: chebyshev.chebval(u / reach, coefficients), len(coefficients) - 1
        )
    )


def _guards(listing: Listing, fits: dict[int, Approximation]) -> dict[int, tuple[int, float]]:
    """The degree and the reach of each polynomial's guard. Those of one register share one."""
    deepest = {
        listing.steps[i].sources[0]: i
        for i in sorted(fits, key=lambda i: len(fits[i].stages[0]))
        if not listing.hints[i].target.is_proved  # type: ignore[union-attr]
    }
    sizes, rounds, found = steps.sizes(listing.steps), steps.repeats(listing.steps), {}
    for source, i in deepest.items():
        terms, peak = sizes[i] * rounds[i] * len(deepest), listing.hints[source].peak
        # The least guard that lets every sample pass. It must see them within ±1.
        depth = (len(fits[i].stages[0]) - 1).bit_length()
        least = depth + 1 if fits[i].stages[1:] else max(depth - (depth < _STEEP_DEPTH), 1)
        passing = (k for k in range(least, _MOST_GUARD + 1) if steps.reach(k, terms) * peak <= 1)
        if (guard := next(passing, None)) is None:
            raise _no_fit(listing.hints[i])
        found[i] = guard, steps.reach(guard, terms)
    return found


def _with_fits(listing: Listing, fits: dict[int, Approximation]) -> Listing:
    guards = _guards(listing, fits)
    reaches = {listing.steps[i].sources[0]: reach for i, (_, reach) in guards.items()}
    lines: dict[Hashable, tuple[Step, Hint]] = {}
    for i, (step, hint) in enumerate(zip(listing.steps, listing.hints, strict=True)):
        if isinstance(step, Linear) and (reach := reaches.get(i)):
            step = Linear(step.sources, step.matrix * reach, step.bias * reach)
            hint = hint._replace(bound=hint.bound * reach)
        elif isinstance(step, Polynomial):
            source: Any = step.sources[0]
            reach, (guard, _) = reaches.get(source, 1), guards.get(i, (0, 0))
            first, *later = fits[i].stages if i in fits else [step.coefficients]
            step = Polynomial((source,), _narrowed(first, reach), guard)
            hint = hint._replace(error=fits[i].error if i in fits else 0)
            if later:  # These stages make a sign, and the last makes that the kink's slope.
                plain = Hint(hint.site, hint.family)
                lines[i, 0] = step, plain._replace(target=hint.target, unit=hint.unit)
                for place, stage in enumerate([*later[:-1], later[-1] / reach]):
                    earlier: Any = i, place
                    lines[i, place + 1] = Polynomial((earlier,), stage, 0), plain
                slope: Any = i, len(later)
                step = Product((source, slope))
        lines[i] = step, hint
    return Listing.of(lines)


def fitted(
    listing: Listing, samples: Samples, tolerance: float, progress: Progress
) -> tuple[Listing, float]:
    """With its polynomials, and their largest error on the samples as a share of the results."""
    targets: dict[int, Target] = {i: x.target for i, x in enumerate(listing.hints) if x.target}
    probe = Probe(listing.steps, samples.inputs, {i: x.function for i, x in targets.items()})
    allowed = budget = _FIT_SHARE * tolerance * samples.largest
    operands, gains, errors = [listing.steps[i].sources[0] for i in targets], {}, {}
    for i, target in targets.items():
        progress(f"weighing the error of {listing.hints[i].site}")
        moves = np.max([probe.responses({i: 1}, alike) for alike in (False, True)], 0)
        gains[i] = max(1e-9, moves[-1], moves[operands].max() * allowed / _OPERAND_DRIFT)
        errors[i] = {d: (x * gains[i]) ** 2 for d, x in series.errors_by_depth(target).items()}
    for _ in range(_ATTEMPTS):
        fits, spare = {}, 0.0
        for i, share in _planned(errors, budget**2).items():
            progress(f"fitting {listing.hints[i].site}")
            # What one fit leaves, the next gets.
            most = min(math.sqrt(share + spare) / gains[i], WORST_FIT)
            try:
                fits[i] = series.approximation(targets[i], most)
            except _fitting.NoFitError:
                raise _no_fit(listing.hints[i]) from None
            spare = max(spare + share - (fits[i].error * gains[i]) ** 2, 0)
        progress("checking the polynomials against JAX")
        result = _with_fits(listing, fits)
        outcome, guard = simulation.run(result.steps, samples.inputs)
        if (error := abs(outcome - samples.truth).max()) <= allowed and guard.max() <= 1 + 1e-9:
            return result, error / samples.largest
        budget = math.hypot(*(fit.error * gains[i] for i, fit in fits.items())) / 3 or budget
    problem = f"The polynomials are off by {error / samples.largest:.2g} of the largest result"
    raise refusal(listing.hints[-1].site, problem, "Use a larger tolerance")
