"""Picks the parameters, the layout and the bootstraps of a fitted program, by estimated time."""

import contextlib

from jax_he import ckks
from jax_he._compile.nodes import CompileError, refusal
from jax_he._compile.reals import bootstraps, costs, noise, parameters, steps
from jax_he._compile.reals.fitting import Samples
from jax_he._compile.reals.layouts import GIB, Layout
from jax_he._compile.reals.listing import Listing
from jax_he._compile.reals.placements import Placing
from jax_he._compile.reals.positions import bits_of, power_of_two
from jax_he._compile.seam import Options, Progress

# A layout is refused above the first, and above the second is taken only if all others are too.
MOST_BYTES, _ROOMY_BYTES = 128 * GIB, 40 * GIB
# A bootstrap's error grows with its bound. Each attempt has the largest bound that it takes gladly,
# and that above which a register gets a `Check`.
_ATTEMPTS = (64, 4096), (4, 4)
_MOST_RELUCTANCE = 64
# A long chain with more gadget digits has keys of half a gigabyte each.
_LEAST_LONG_DEPTH, _MOST_DIGITS = 26, 8


def _with_bootstraps(listing: Listing, layout: Layout, welcome: float) -> tuple[Listing, Layout]:
    params, rounds = layout.params, steps.repeats(listing.steps)
    own_costs = {
        i: costs.of_bootstraps(layout.groups, layout.counts[i])
        * rounds[i]
        * (1 if bound <= welcome else min(2 * bound / welcome, _MOST_RELUCTANCE))
        for i, bound in bootstraps.bounds(listing).items()
    }

    def step_cost(i: int, levels: int) -> float:
        return layout.time(i, params._least_level + levels)

    if not (path := bootstraps.shortest_path(listing.steps, params.depth, step_cost, own_costs)):
        raise refusal(
            max(listing.hints, key=lambda hint: hint.bound).site,
            f"The function needs bootstraps, but for over {params.depth} levels on end its values "
            "have no bound that is small enough",
            "Use narrower ranges, or smaller weights",
        )
    listing, origins = bootstraps.inserted(listing, path)
    plans = {i: layout.plans[k] for i, k in enumerate(origins) if k in layout.plans}
    plans = {i: plan for i, plan in plans.items() if isinstance(listing.steps[i], steps.Linear)}
    placements = [layout.placements[k] for k in origins]
    return listing, Layout(listing.steps, params, layout.lanes, layout.groups, placements, plans)


def lane_counts(program: list[steps.Step], slots: int, batch: int) -> list[int]:
    most = min(power_of_two(batch), slots)
    # With fewer lanes than leave a position for every element, slots would only lie empty.
    least = min(max(slots // power_of_two(2 * max(steps.sizes(program))), 1), most)
    return sorted({*bits_of(2 * most - least)} | ({slots} if batch > 1 else set()))


def _cheapest(
    listing: Listing, params: ckks.Parameters, welcome: float, batch: int, progress: Progress
) -> tuple[Listing, Layout]:
    found: list[tuple[Listing, Layout]] = []
    is_deep = bool(params.bootstrap_moduli)
    for lanes in lane_counts(listing.steps, params.slots, batch):
        # More lanes only store more, until every slot has one.
        if found and found[-1][1].stored_bytes > _ROOMY_BYTES / 2 and lanes < params.slots:
            continue
        placing = Placing(listing, params, lanes, groups := -(-batch // lanes))
        placements = placing.run(progress)
        layout = Layout(listing.steps, params, lanes, groups, placements, placing.plans)
        found.append(_with_bootstraps(listing, layout, welcome) if is_deep else (listing, layout))
    listing, best = min(found, key=lambda x: (max(x[1].bytes, _ROOMY_BYTES), sum(x[1].times)))
    if best.bytes > MOST_BYTES:
        raise refusal(
            listing.hints[int((best.peaks + best.stores).argmax())].site,
            f"The program would take {best.bytes / GIB:.0f} GiB, and the limit is "
            f"{MOST_BYTES // GIB}. Its largest step is below",
            "Use smaller layers, or a smaller batch",
        )
    return listing, best


def _too_noisy(listing: Listing, cause: str, options: Options) -> CompileError:
    site = max(zip(listing.steps, listing.hints, strict=True), key=lambda x: x[0].depth)[1].site
    problem = f"The noise of {cause} is too large for a tolerance of {options.tolerance:g}"
    return refusal(site, problem, "Use a larger one, or values of more similar sizes")


def _bootstrapped(
    listing: Listing, samples: Samples, bearable: float, options: Options, progress: Progress
) -> tuple[Listing, Layout]:
    if options.security not in (128, None):
        raise refusal(
            listing.hints[-1].site,
            f"The function needs bootstraps, and those have no {options.security}-bit parameters",
            "Use security=128, or fewer layers, smoother functions or a larger tolerance",
        )
    if params := parameters.bootstrapping(bearable, options.security):
        for welcome, checked in _ATTEMPTS:
            own = bootstraps.with_checks(listing, checked)
            own, layout = _cheapest(own, params, welcome, options.batch or 1, progress)
            progress("weighing the noise of the bootstraps")
            if noise.bears_bootstraps(own, samples, options.tolerance, params):
                return own, layout
    raise _too_noisy(listing, "bootstrapping", options)


def chosen(
    listing: Listing, samples: Samples, options: Options, progress: Progress
) -> tuple[Listing, Layout]:
    """It bootstraps if it has a loop, or if its depth leaves too little room for special primes."""
    progress("weighing the noise")
    bearable = noise.bearable(listing, samples, options.tolerance)
    if not parameters.is_quiet_enough(bearable, options.security):
        raise _too_noisy(listing, "encryption", options)
    params = parameters.levelled(steps.depth(listing.steps), bearable, options.security)
    if not params or steps.loops(listing.steps):
        return _bootstrapped(listing, samples, bearable, options, progress)
    is_long = params.depth > _LEAST_LONG_DEPTH
    if is_long and len(params.moduli) > _MOST_DIGITS * len(params.special_moduli):
        with contextlib.suppress(CompileError):
            return _bootstrapped(listing, samples, bearable, options, progress)
    return _cheapest(listing, params, 0, options.batch or 1, progress)
