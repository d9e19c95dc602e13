"""The text of `print(program)`."""

import math

import numpy as np

from jax_he._compile.reals import steps
from jax_he._compile.reals.codec import RealCodec, reply_parameters
from jax_he._compile.reals.layouts import GIB, Layout
from jax_he._compile.reals.listing import Hint, Listing
from jax_he._compile.reals.positions import bits_of
from jax_he._compile.reals.schedules import sum_stages
from jax_he._compile.reals.steps import Bootstrap, Carry, Input, Linear, Polynomial, Product
from jax_he._ops.packing import packed_bytes
from jax_he.ckks._bootstrapping.keys import bootstrapping_key_bytes
from jax_he.ckks._compression import compressed_bytes

_NAMES = {
    steps.Check: "check of the range",
    steps.Item: "this round's item",
    steps.Next: "end of the loop",
    steps.Stack: "all rounds' results",
}


def _size(count: float) -> str:
    power = min(int(math.log10(max(count, 1))) // 3, 3)
    return f"{count / 1000**power:.3g} {['B', 'kB', 'MB', 'GB'][power]}"


def _interval(ends: tuple[float, float]) -> str:
    return "[{:.3g}, {:.3g}]".format(*ends)


def _description(layout: Layout, hint: Hint, i: int) -> str:
    step = layout.steps[i]
    if isinstance(step, Input):
        return f"input of {step.size}"
    if isinstance(step, Linear):
        own = f", {layout.plans[i].diagonals} diagonals" if layout.is_packed else ""
        shape = "linear, {1} to {0}".format(*step.matrix.shape)
        return shape + own if step.sources else f"constant of {len(step.bias)}"
    if isinstance(step, Polynomial):
        own = f"polynomial of degree {len(step.coefficients) - 1}"
        if not hint.target:
            return own
        kind = "proved" if hint.target.is_proved else "guarded"
        return f"{own} on {_interval(hint.target.interval)}, {kind}"
    if isinstance(step, Product):
        return "product with that sign" if hint.target else "product"
    if isinstance(step, Bootstrap):
        return "BOOTSTRAP" + ", in pairs" * (layout.counts[i] > 1)
    return f"loop of {step.length} rounds" if isinstance(step, Carry) else _NAMES[type(step)]


def _row(layout: Layout, hint: Hint, i: int, is_scaled: bool) -> list[str]:
    step = layout.steps[i]
    return [
        "" if isinstance(step, Input) else str(hint.site),
        _description(layout, hint, i),
        "scaled" if is_scaled else _interval(hint.span) if hint.span else "",
        str(layout.result_levels[i]),
        str(layout.counts[i]),
        f"{hint.error * hint.unit:.1e}" if hint.error else "exact",
        f"{layout.times[i] / sum(layout.times):.1%}",
    ]


def _totals(layout: Layout) -> str:
    """Those of one group, and the time of all."""
    rounds, program = steps.repeats(layout.steps), layout.steps
    refreshed = [i for i, step in enumerate(program) if isinstance(step, Bootstrap)]
    count = sum(rounds[i] * math.ceil(layout.counts[i] / 2) for i in refreshed)
    rotations = sum(rounds[i] * plan.cost.rotations for i, plan in layout.plans.items())
    rotations += sum(map(len, sum_stages(bits_of(layout.guard_period - 1))))
    whole = sum(layout.times)
    kinds = {"bootstraps": Bootstrap, "linear steps": Linear, "polynomials": Polynomial}
    shares = {
        name: sum(t for t, step in zip(layout.times, program, strict=True) if type(step) is kind)
        for name, kind in kinds.items()
    }
    return (f"{count} bootstraps and " if count else "") + (
        f"{rotations} rotations for each group; about {whole / 1000:.3g} ms "
        "on an H200: " + ", ".join(f"{name} {t / whole:.0%}" for name, t in shares.items() if t)
    )


def _sent_key_bytes(layout: Layout) -> int:
    """Seeds stand for half of each key, and a server makes the matrices of bootstrapping."""
    params, degree = layout.params, layout.params.degree
    total = layout.key_digits * packed_bytes(degree, params._chain.basis.moduli)
    if params.bootstrap_moduli:
        total += bootstrapping_key_bytes(params, params.slots, packed=True) // 2
    return total + packed_bytes(degree, reply_parameters(params).moduli)


def summary(
    listing: Listing, layout: Layout, codec: RealCodec, error: float, rounding: float
) -> str:
    params, last = layout.params, len(listing.steps) - 1
    rows = [["source", "step", "range", "level", "ciphertexts", "error", "time"]]
    for i, (step, hint) in enumerate(zip(*listing, strict=True)):
        is_scaled = isinstance(step, Product | Carry | steps.Item | steps.Next | steps.Stack)
        is_scaled = (is_scaled and not hint.target) or (
            i == last and np.ptp(codec.result_units) > 0
        )
        rows.append(_row(layout, hint, i, is_scaled))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

    query = math.prod(codec.query_shape) * packed_bytes(params.degree, params.moduli)
    reply = math.prod(codec.reply_shape) * compressed_bytes(params, rounding)
    security = f"{params.security}-bit security" if params.security else "no security"
    kind = "packed" if layout.is_packed else "examples in slots"
    between = " between bootstraps" if params.bootstrap_moduli else ""
    return "\n".join(
        [
            f"CKKS at degree {params.degree}, depth {params.depth}{between}, scale "
            f"2^{math.log2(params.scale):.0f}, {security}",
            f"Layout: {kind}, {layout.groups} x {layout.lanes} examples",
            *table,
            f"Largest error on the samples: {error:.1e} of the largest result",
            f"Work: {_totals(layout)}",
            f"Memory: {layout.bytes / GIB:.3g} GiB, with {layout.key_bytes / GIB:.3g} of keys and "
            f"{layout.stored_bytes / GIB:.3g} of encoded weights",
            f"To send: keys {_size(_sent_key_bytes(layout))} once, query {_size(query)}, reply "
            f"{_size(reply)}",
        ]
    )
