"""The chains and scales that bootstrapping works with, all derived from one parameter set."""

import dataclasses
import functools
import math
from typing import NamedTuple

from jax_he.ckks import _presets
from jax_he.ckks._parameters import Parameters

# The weight of the ephemeral secret. Its key exists under q0 and one special prime alone, about 94
# bits, where today's estimates allow that weight 349 at N = 65536.
SPARSE_WEIGHT = 32

# The multiple of q0 that ModRaise adds to a coefficient is a sum of 32 uniform values in
# (-1/2, 1/2), rounded. It reaches 16 only if their distances from one end total less than 1/2.
# That has the probability 2 * (1/2)^32 / 32! = 2^-148.7, and 2^-132.7 over 2^16 coefficients.
LARGEST_MULTIPLE = 15

# q0 over the scale of a coefficient. The sine's cubic term falls with its square, and noise grows
# with it. This balances the two.
RATIO = 2.0**11.5

# Values of up to this size can be brought within 1, by an integer factor and a fixed division.
LARGEST_BOUND = 1 << 20

# EvalMod's argument is (x - 1/4) / SPAN, where x is a whole number plus a value of up to 2 / RATIO.
SPAN = LARGEST_MULTIPLE + 1 / 4 + 2 / RATIO


class Chains(NamedTuple):
    """Parameter sets for the same secret, so that each key has only the primes of its step."""

    low: Parameters  # SlotsToCoeffs
    sparse: Parameters  # the switch to the ephemeral secret
    high: Parameters  # the rest


@functools.lru_cache(maxsize=8)
def chains(params: Parameters) -> Chains:
    def part(moduli: tuple[int, ...], special: int) -> Parameters:
        # The scale only has to pass the checks: these steps have their own.
        fields = {"special_moduli": params.special_moduli[:special], "scale": 2.0**40}
        return dataclasses.replace(params, moduli=moduli, bootstrap_moduli=(), **fields)

    moduli, last = tuple(params.moduli), _presets.BOOTSTRAP_LEAST_LEVEL
    return Chains(
        low=part(moduli[:last], last),
        sparse=part(moduli[:1], 1),
        high=part(moduli + tuple(params.bootstrap_moduli), len(params.special_moduli)),
    )


def sine_scale(params: Parameters) -> float:
    """The scale of EvalMod's sine at which it is m at the top level's scale.

    A slight extra gain spreads the cubic error over [-1, 1], which quarters it.
    """
    angle = 2 * math.pi / RATIO
    return params._scales[len(params.moduli)] / angle * (1 + angle**2 / 8)


def error(params: Parameters) -> float:
    """The root mean square of what bootstrapping adds to a part of a slot, for a bound of 1.

    The terms are the sine's cubic one, EvalMod's noise as measured, and the last rescale's.
    """
    cubic = (2 * math.pi / RATIO) ** 2 / 24
    return cubic + params.degree * (2.0**-38.5 + 1 / params.scale)
