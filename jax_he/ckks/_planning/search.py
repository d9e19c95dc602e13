"""Finds the preset of least degree, then least depth, then least scale, that passes a trial.

Each failure says which way to go, so only a few presets are tried.
"""

import contextlib
import math
from collections.abc import Sequence

from jax_he._errors import Error, MismatchError, ParameterError, PlanError, RangeError
from jax_he.ckks import _presets
from jax_he.ckks._bootstrapping.keys import CannotBootstrap
from jax_he.ckks._ciphertext import DepthError
from jax_he.ckks._parameters import Parameters
from jax_he.ckks._planning.trial import Imprecise, Overflow, Problem, Trial

_LEAST_BITS, _MOST_BITS = _presets.SCALE_BITS[0], _presets.SCALE_BITS[-1]
# Two of even the smallest primes hold any value, so overflow beyond that is the function's own.
_SPARE_LEVELS = 2


def _first_bits(degree: int, tolerance: float) -> int:
    """One rescale's error is over 2N units, and no result has less noise than that."""
    bits = math.log2(2 * degree) - math.log2(min(tolerance, 1 / 32))
    return min(max(math.ceil(bits), _LEAST_BITS), _MOST_BITS)


def _preset(degree: int, depth: int, least_bits: int, security: int) -> Parameters | None:
    """Small scales may lack primes, or precision."""
    for bits in range(least_bits, _MOST_BITS + 1):
        if _presets.deepest(degree, bits, security) < depth:
            break
        with contextlib.suppress(ParameterError):
            return Parameters.preset(degree, depth, bits, security=security)
    return None


def _bootstrapping(problem: Problem, security: int) -> Trial:
    """There is one degree, and a larger scale would add little to the precision."""
    depth = 1
    while True:
        try:
            params = Parameters.preset(_presets.BOOTSTRAP_DEGREE, depth, 40, True, security)
        except ParameterError as error:
            raise PlanError(f"{error} Or bootstrap more often.") from None
        try:
            return Trial(problem, params)
        except DepthError as error:
            depth = max(error.needed, depth + 1)
        except Imprecise as error:
            raise PlanError(
                f"{error} Each bootstrap adds about 2^-22 times its bound, at any scale."
            ) from None


def smallest(problem: Problem, degrees: Sequence[int], security: int) -> Trial:
    try:
        return _without_bootstrapping(problem, degrees, security)
    except CannotBootstrap:
        if _presets.BOOTSTRAP_DEGREE not in degrees:
            raise
    return _bootstrapping(problem, security)


def _without_bootstrapping(problem: Problem, degrees: Sequence[int], security: int) -> Trial:
    depth, refusal = 0, Error()
    for degree in degrees:
        bits, spare, cause = _first_bits(degree, problem.tolerance), 0, ""
        while params := _preset(degree, depth + spare, bits, security):
            bits = round(math.log2(params.scale))
            try:
                return Trial(problem, params)
            except DepthError as error:
                depth, spare = max(error.needed, params.depth + 1), 0
            except Overflow as error:
                spare, cause = spare + 1, str(error)
                if spare > _SPARE_LEVELS:
                    raise PlanError(cause) from None
            except Imprecise as error:
                cause = str(error)
                # An error that is far too large may fall faster than the scale grows.
                if bits == _MOST_BITS or bits + error.bits > _MOST_BITS + 8:
                    raise PlanError(cause) from None
                bits = min(bits + error.bits, _MOST_BITS)
            except (PlanError, CannotBootstrap):
                raise
            except (MismatchError, ParameterError, RangeError) as error:
                # The function refuses these parameters. If a larger scale changes nothing, more
                # slots may.
                if cause == str(error) or bits == _MOST_BITS:
                    refusal = error
                    break
                bits, cause = min(bits + 2, _MOST_BITS), str(error)
        else:
            most = _presets.deepest(degree, bits, security)
            refusal = PlanError(
                f"The function needs at least depth={depth + spare} and scale_bits={bits}, but at "
                f"that scale and {security}-bit security, degree {degree} has "
                f"{f'a depth of at most {most}' if most >= 0 else 'no preset'}. "
                + (cause or "Use fewer products in a row, or a larger tolerance.")
            )
    raise refusal
