"""Polynomials, and the guards that watch their operands, on ciphertexts [groups, ciphertexts]."""

import math
from typing import Any

import jax
import numpy as np

from jax_he import ckks
from jax_he._compile.reals import steps
from jax_he._compile.reals.layouts import Layout
from jax_he._compile.reals.steps import Check, Polynomial
from jax_he.ckks import _polynomials

Ciphertext = ckks.Ciphertext

_FAINT_SLOPE = 2.0**-16


def _lowered(x: Ciphertext, level: int, factor: float) -> Ciphertext:
    """`mod_switch(x, level + 1) * factor`, with one rescale for the two."""
    x, scale = x._dropped(level + 1), x.params._scales[level]
    units = round(abs(factor) * scale * x._last_prime / x.scale)
    return (
        (x if factor > 0 else -x)._times_integer(units)._without_last_prime()._replace(scale=scale)
    )


def _polynomial(step: Polynomial, x: Ciphertext, keys: Any) -> tuple[Ciphertext, Ciphertext]:
    """Its value, and the T of its guard, which goes on from its last giant step."""
    giants: list[Ciphertext] = []
    series, slope = step.coefficients.copy(), step.coefficients[1]
    # Without its line, such a series is even. A slope that is too faint to multiply by stays in.
    has_line = len(series) > 3 and not series[3::2].any() and abs(slope) > _FAINT_SLOPE
    series[1] *= not has_line
    result = _polynomials.evaluate_chebyshev(x, series, keys, giants)
    if has_line:
        result = result + _lowered(x, result.level, slope)
    (giant,) = giants
    for _ in range(step.depth - 1, step.guard):
        giant = ckks.multiply(giant + giant, giant, keys) - 1
    return result, giant


def polynomial(step: Polynomial, x: Ciphertext, keys: Any, pieces: int) -> Any:
    """`_polynomial`, on a share of the ciphertexts at a time."""
    if pieces == 1:
        return _polynomial(step, x, keys)
    groups, count = x.shape
    even = x[:, np.arange(count + -count % pieces) % count] if count % pieces else x
    parts = even.reshape(groups, pieces, -1).transpose(1, 0, 2)
    results = jax.lax.map(lambda part: _polynomial(step, part, keys), parts)
    return [y.transpose(1, 0, 2).reshape(groups, -1)[:, :count] for y in results]


def checked(x: Ciphertext, level: int, keys: Any) -> Ciphertext:
    """The root of a `Check`'s terms."""
    x = _lowered(x, level - 1, 1 / Check.UNIT)
    for _ in range(Check.SQUARINGS - 1):
        x = ckks.multiply(x, x, keys)
    return x


def weighted(layout: Layout, i: int, root: Ciphertext) -> Ciphertext:
    """So that the squares of these, summed over one period of the guard, are step i's share of it.

    See steps.py. An unused position holds 0, where T^2 is 1, and `unused` gives the share of those.
    """
    weight = layout.placements[i].period / layout.guard_period
    if isinstance(layout.steps[i], Polynomial):
        terms = len(layout.placements[i].index) * steps.repeats(layout.steps)[i]
        weight /= terms * len(steps.guards(layout.steps))
    return _lowered(root, layout.params._least_level + 1, math.sqrt(weight))


def unused(layout: Layout) -> float:
    own = [layout.placements[i] for i in steps.guards(layout.steps)]
    return sum(x.ciphertexts * x.period / len(x.index) - 1 for x in own) / max(len(own), 1)
