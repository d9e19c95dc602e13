"""Finds the preset of least degree, then least depth, then least scale, that passes a trial.

A first trial, under a small and insecure ring with a generous scale, gives the depth and the
error. That falls in step with the scale, so it predicts the scale at each degree. A preset that
fails all the same says which way to go.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jax_he._errors import Error, MismatchError, ParameterError, PlanError, RangeError
from jax_he._primes import primes
from jax_he.ckks import _presets
from jax_he.ckks._ciphertext import DepthError
from jax_he.ckks._parameters import Parameters
from jax_he.ckks._planning.trial import Imprecise, Overflow, Problem, Trial

_LEAST_BITS, _MOST_BITS = _presets.SCALE_BITS[0], _presets.SCALE_BITS[-1]
_PROBE_BITS = 40
# Deeper than any preset.
_PROBE_DEPTH = 96
# Two of even the smallest primes hold any value, so overflow beyond that is the function's own.
_SPARE_LEVELS = 2


class _Outcome(NamedTuple):
    trial: Trial | None
    depth: int  # that the function is known to need
    refusal: Error | None = None


def _probe(degree: int, depth: int, bits: int, _security: int) -> Parameters | None:
    if depth > _PROBE_DEPTH:
        return None
    *moduli, special = primes(degree, [bits // 2 + 10] * 2 + [bits] * depth + [60])
    return Parameters(
        degree=degree, moduli=moduli, special_moduli=[special], scale=2.0**bits, security=None
    )


def _preset(degree: int, depth: int, least_bits: int, security: int) -> Parameters | None:
    """Small scales may lack primes, or precision."""
    for bits in range(least_bits, _MOST_BITS + 1):
        if _presets.deepest(degree, bits, security) < depth:
            break
        with contextlib.suppress(ParameterError):
            return Parameters.preset(degree, depth, bits, security=security)
    return None


def _climb(
    problem: Problem,
    make: Callable[[int, int, int, int], Parameters | None],
    degree: int,
    depth: int,
    bits: int,
    security: int,
) -> _Outcome:
    """Adds depth and scale until a trial passes, or the degree has no more."""
    spare, cause = 0, ""
    while params := make(degree, depth + spare, bits, security):
        bits = round(math.log2(params.scale))
        try:
            return _Outcome(Trial(problem, params), depth)
        except DepthError as error:
            # An approximation takes more levels when the scale is barely enough for it.
            if bits < _PROBE_BITS and make(degree, depth + spare, bits + 2, security):
                bits += 2
                continue
            depth, spare = max(error.needed, params.depth + 1), 0
        except Overflow as error:
            spare, cause = spare + 1, str(error)
            if spare > _SPARE_LEVELS:
                raise PlanError(cause) from None
        except Imprecise as error:
            if bits == _MOST_BITS:
                raise PlanError(str(error)) from None
            bits, cause = min(bits + error.bits, _MOST_BITS), str(error)
        except PlanError:
            raise
        except (MismatchError, ParameterError, RangeError) as error:
            # The function refuses these parameters. Perhaps it needs more slots instead.
            if bits == _MOST_BITS:
                return _Outcome(None, depth, error)
            step = 8 if cause == str(error) or make is _probe else 2
            bits, cause = min(bits + step, _MOST_BITS), str(error)
    most = _presets.deepest(degree, bits, security)
    refusal = PlanError(
        f"The function needs at least depth={depth + spare} at scale_bits={bits}, but at that "
        f"scale and {security}-bit security, degree {degree} has "
        f"{f'a depth of at most {most}' if most >= 0 else 'no preset'}. "
        + (cause or "Use fewer products in a row, or a larger tolerance.")
    )
    return _Outcome(None, depth, refusal)


def _predicted_bits(probe: Trial | None, degree: int) -> int:
    """Noise grows at least in step with the degree, and the rounding of constants does not."""
    if probe is None:
        return _LEAST_BITS
    growth = degree / probe.params.degree
    error = probe.error + (growth - 1) * probe.noise + growth * probe.flooding
    allowed = min(probe.problem.tolerance, max(probe.largest, 1) / 32)
    bits = math.log2(max(error * probe.params.scale / allowed, 1))
    return min(max(math.ceil(bits), _LEAST_BITS), _MOST_BITS)


def smallest(problem: Problem, degrees: Sequence[int], security: int) -> Trial:
    probe, depth = None, 0
    for degree in degrees:
        if probe is None and depth <= _PROBE_DEPTH:
            probe, depth, refusal = _climb(problem, _probe, degree, depth, _PROBE_BITS, security)
            if probe is None and depth <= _PROBE_DEPTH:
                continue
        bits = _predicted_bits(probe, degree)
        found, _, refusal = _climb(problem, _preset, degree, depth, bits, security)
        if found:
            return found
    assert refusal is not None
    raise refusal
