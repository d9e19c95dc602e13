"""Places bootstraps, by a shortest path over estimated times.

A bootstrap is only right within its bound, and far beyond it a value can come back looking small.
So a register is bootstrapped with the bound that interval arithmetic proves for it, or else with a
smaller one if a guard or a `Check` reads the result, since an escape then still shows as one.
Proved bounds grow at every product, and `with_checks` cuts them back.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from jax_he._compile.reals import steps
from jax_he._compile.reals.listing import Hint, Listing, reading
from jax_he._compile.reals.steps import (
    Bootstrap,
    Carry,
    Check,
    Input,
    Item,
    Linear,
    Next,
    Polynomial,
    Product,
    Step,
)
from jax_he.ckks._bootstrapping import recipe

# A value of up to so many times a bootstrap's bound still comes back large if it was.
_FAITHFUL = recipe.RATIO / 4
# The search keeps this many of the best partial paths.
_PATHS = 128


def _radii(step: Step, operands: list[np.ndarray], hint: Hint, size: int) -> np.ndarray:
    """Bounds on the elements of a register, from those of its operands."""
    own: Any = hint.bound
    if isinstance(step, Linear):
        own = abs(step.matrix) @ np.concatenate([[], *operands]) + abs(step.bias)
    elif isinstance(step, Product):
        own = operands[0] * operands[1]
    elif isinstance(step, Polynomial) and not hint.target:
        own = chebyshev.chebval(max(operands[0].max(), 1), abs(step.coefficients))
    elif isinstance(step, Item | Next | steps.Stack):
        own = operands[0].max()
    return np.broadcast_to(np.fmin(own, hint.bound), size)


def with_checks(listing: Listing, most: float) -> Listing:
    """With a `Check` of each register whose bound is above `most`, and the bounds that follow.

    A loop's body assumes that its carry has passed one, so it gets one unless that is proved.
    """
    program, sizes, ends = listing.steps, steps.sizes(listing.steps), steps.loops(listing.steps)
    guarded = {program[i].sources[0] for i in steps.guards(program)}
    radii: list[np.ndarray] = []
    bounds, checked = [], set()
    for i, (step, hint) in enumerate(zip(program, listing.hints, strict=True)):
        with np.errstate(all="ignore"):
            own = _radii(step, [radii[k] for k in step.sources], hint, sizes[i])
        bounds.append(float(own.max()))
        if bounds[i] > most and i not in guarded and i < len(program) - 1:
            checked.add(i)
        radii.append(own.clip(0, Check.BOUND) if i in checked | guarded else own)
    for start, end in ends.items():
        bounds[start] = max(float(radii[program[k].sources[0]].max()) for k in (start, end))
        if bounds[start] > Check.BOUND:
            checked.add(start)
    lines: dict[Hashable, tuple[Step, Hint]] = {}
    for i, (step, hint) in enumerate(zip(program, listing.hints, strict=True)):
        lines[i] = step, hint._replace(bound=bounds[i])
        if i in checked:
            lines["check", i] = Check((i,)), Hint(hint.site, hint.family)
    return Listing.of(lines)


def bounds(listing: Listing) -> dict[int, float]:
    """Of the registers that can be bootstrapped."""
    watched = {listing.steps[i].sources[0] for i in steps.watchers(listing.steps)}
    own = {
        i: max(x.bound / _FAITHFUL, min(x.bound, Check.BOUND)) if i in watched else x.bound
        for i, x in enumerate(listing.hints)
        if not isinstance(listing.steps[i], Input | Check)
    }
    return {i: max(x, 1.0) for i, x in own.items() if x <= recipe.LARGEST_BOUND}


class Path(NamedTuple):
    """Choices for the steps from some place to the end."""

    cost: float
    refreshed: frozenset[int]  # the registers that are bootstrapped
    kept: tuple[tuple[int, int], ...]  # each `Next`, with the levels of its carry


# The levels that later steps need of each earlier register, in order. In a loop, the first entry is
# for its carry's own.
_Needs = tuple[tuple[int, int], ...]
_CARRY = -1


def shortest_path(
    program: Sequence[Step],
    depth: int,
    step_cost: Callable[[int, int], float],
    bootstrap_costs: dict[int, float],
) -> Path | None:
    """Goes backwards, so each step runs as low as the steps after it allow.

    Args:
      program: with no bootstraps.
      depth: the levels of an input, and of a bootstrap's result.
      step_cost: of a step whose operands have so many levels left.
      bootstrap_costs: of the registers that can have one.
    """
    paths: dict[_Needs, Path] = {(): Path(0, frozenset(), ())}

    def outlook(item: tuple[_Needs, Path]) -> float:
        """Each level that is needed will take its share of a bootstrap."""
        needs, path = item
        return path.cost + sum(n * bootstrap_costs.get(k, 0) for k, n in needs) / depth

    for i, step in reversed(list(enumerate(program))):
        longer: dict[_Needs, Path] = {}
        for needs, path in paths.items():
            rest = dict(needs)
            choices = [(after := rest.pop(i, 0), path)]
            if after and i in bootstrap_costs:
                cost = path.cost + bootstrap_costs[i]
                choices.append((0, Path(cost, path.refreshed | {i}, path.kept)))
            carried = rest.pop(_CARRY) if isinstance(step, Carry) else 0
            for after, chosen in choices:
                if isinstance(step, Next | Carry):
                    options = range(after, depth + 1) if isinstance(step, Next) else [carried]
                else:
                    options = [steps.levels_needed(step, after)]
                for need in (x for x in options if after <= x <= depth):
                    own = rest | {k: max(rest.get(k, 0), need) for k in step.sources if need}
                    found = chosen._replace(cost=chosen.cost + step_cost(i, need))
                    if isinstance(step, Next):
                        own[_CARRY], found = need, found._replace(kept=(*found.kept, (i, need)))
                    key = tuple(sorted(own.items()))
                    if found.cost < (longer[key].cost if key in longer else math.inf):
                        longer[key] = found
        paths = dict(sorted(longer.items(), key=outlook)[:_PATHS])
    return min(paths.values(), key=lambda path: path.cost, default=None)


def inserted(listing: Listing, path: Path) -> tuple[Listing, list[int]]:
    """With the path's bootstraps, and for each step the register that it had or refreshes."""
    own, kept = bounds(listing), dict(path.kept)
    lines: dict[Hashable, tuple[Step, Hint]] = {}
    origins = []
    for i, (step, hint) in enumerate(zip(listing.steps, listing.hints, strict=True)):
        step = Next(step.sources, kept[i]) if i in kept else step
        sources = (("fresh", k) if k in path.refreshed else k for k in step.sources)
        lines[i] = reading(step, sources), hint
        if i in path.refreshed:
            lines["fresh", i] = Bootstrap((i,), own[i]), Hint(hint.site, hint.family)
        origins += [i] * (1 + (i in path.refreshed))
    return Listing.of(lines), origins
