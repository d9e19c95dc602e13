"""How much of the scheme's noise a fitted program bears."""

import math
from collections.abc import Sequence

import numpy as np

from jax_he import ckks
from jax_he._compile.reals import steps
from jax_he._compile.reals.fitting import NOISE_SHARE, Samples
from jax_he._compile.reals.listing import Listing
from jax_he._compile.reals.probe import Probe
from jax_he._compile.reals.steps import Bootstrap, Check, Linear, Polynomial, Step
from jax_he.ckks import _series
from jax_he.ckks._bootstrapping import recipe

# The largest of a few thousand Gaussians is near 4 deviations, and noise can reach 12.
_TAIL = 3
# In rescales: a step's own, and the rotations and lowering of its result by the next.
_STEP_NOISE = 6
# T_k grows as the exponential of k times its operand's imaginary part, which may be this large.
_IMAGINARY_NOISE = 1 / 4


def _reaches(program: Sequence[Step]) -> dict[int, float]:
    """Of the registers that have a guard."""
    sizes, rounds, guarded = steps.sizes(program), steps.repeats(program), steps.guards(program)
    return {
        step.sources[0]: steps.reach(step.guard, sizes[i] * rounds[i] * len(guarded))
        for i in guarded
        if isinstance(step := program[i], Polynomial)
    }


def _gains(program: Sequence[Step]) -> dict[int, float]:
    """The noise that each step adds, in rescales. These are estimates, on the high side."""
    gains: dict[int, float] = {}
    reaches = _reaches(program)
    for i, step in enumerate(program):
        gains[i] = 0 if isinstance(step, Check) else _STEP_NOISE
        if isinstance(step, Linear):  # Its weights are rounded too.
            gains[i] += math.sqrt(step.matrix.shape[1]) / 8
        elif isinstance(step, Polynomial):
            points = reaches.get(step.sources[0], 1) * _series.extrema(2 * len(step.coefficients))
            gains[i] += float(_series.response(step.coefficients, points).gain.max())
    return gains


def _bearable(
    listing: Listing, samples: Samples, tolerance: float, added: dict[int, float]
) -> float:
    """The largest factor that these deviations can have."""
    probe = Probe(program := listing.steps, samples.inputs, {})
    probe.assume_extreme_inputs()
    noises, imaginary = (
        _TAIL * np.maximum(probe.responses(added, is_imaginary=own), 1e-300)
        for own in (False, True)
    )
    factor, guarded = NOISE_SHARE * tolerance * samples.largest / noises[-1], _reaches(program)
    for step in program:
        if isinstance(step, Polynomial):
            (source,), degree = step.sources, 2 ** max(step.depth, step.guard)
            origin = program[source].sources[0] if type(program[source]) is Bootstrap else source
            factor = min(factor, _IMAGINARY_NOISE / (imaginary[source] * degree))
            # Noise must not carry an operand far past ±1, where T_k has the slope k^2. A guard
            # would see that, and a sign's stage keeps the next one's operand in range.
            if source not in guarded and not isinstance(program[origin], Polynomial):
                room = max(1 - listing.hints[origin].bound, 0) + 1 / degree**2
                factor = min(factor, room / noises[source])
    return float(factor)


def bearable(listing: Listing, samples: Samples, tolerance: float) -> float:
    """The largest deviation of a rescale's noise."""
    # A series squares its operand, so noise meets the ends of ±1 even where its operand is 0.
    steepest = max(2 ** max(x.depth, getattr(x, "guard", 0)) for x in listing.steps) ** 2
    return min(
        _bearable(listing, samples, tolerance, _gains(listing.steps)), 1 / (_TAIL * steepest)
    )


def bears_bootstraps(
    listing: Listing, samples: Samples, tolerance: float, params: ckks.Parameters
) -> bool:
    # A bound is rounded up to a power of two, and a pair's parts are halved.
    added = {
        i: recipe.error(params) * 2 ** max(math.ceil(math.log2(step.bound)), 1)
        for i, step in enumerate(listing.steps)
        if isinstance(step, Bootstrap)
    }
    return _bearable(listing, samples, tolerance, added) >= 1
