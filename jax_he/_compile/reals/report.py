"""The text of `print(program)`."""

import math

import numpy as np

from jax_he._compile.reals import steps
from jax_he._compile.reals.codec import RealCodec
from jax_he._compile.reals.fitting import Fitted
from jax_he._compile.reals.layouts import Layout
from jax_he._compile.reals.registers import Registers
from jax_he._compile.reals.steps import Input, Linear, Polynomial
from jax_he._ops.packing import packed_bytes
from jax_he.ckks._compression import compressed_bytes


def _size(count: float) -> str:
    power = min(int(math.log10(max(count, 1))) // 3, 3)
    return f"{count / 1000**power:.3g} {['B', 'kB', 'MB', 'GB'][power]}"


def _row(fitted: Fitted, registers: Registers, layout: Layout, i: int) -> list[str]:
    step, (unit, middle), values = fitted.steps[i], registers.units[i], registers.samples[i]
    low, high = unit * values.min() + middle, unit * values.max() + middle
    span, error, what = f"[{low:.3g}, {high:.3g}]", "exact", "product"
    if isinstance(step, Input):
        what, span = f"input of {step.size}", f"[{middle - unit:.3g}, {middle + unit:.3g}]"
    elif isinstance(step, Linear):
        what = "linear, {1} to {0}".format(*step.matrix.shape)
        if layout.is_packed:
            what += f", {math.prod(layout.schedule(i).shape)} diagonals"
    elif isinstance(step, Polynomial):
        what = f"polynomial of degree {len(step.coefficients) - 1}"
        if i in registers.targets:
            low, high = registers.targets[i].interval
            what += f" on [{low:.3g}, {high:.3g}], {'guarded' if step.guard else 'proved'}"
            error = f"{fitted.errors[i] * unit:.1e}"
    else:
        span = "scaled"
    level, count = layout.levels[i] - step.depth, layout.placements[i].ciphertexts
    source = "" if isinstance(step, Input) else str(fitted.sites[i])
    return [source, what, span, str(level), str(count), error]


def summary(
    fitted: Fitted, registers: Registers, layout: Layout, codec: RealCodec, rounding: float
) -> str:
    params = layout.params
    rows = [["source", "step", "range", "level", "ciphertexts", "error"]]
    rows += [_row(fitted, registers, layout, i) for i in range(len(fitted.steps))]
    if np.ptp(codec.result_units):
        rows[-1][2] = "scaled"
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

    degree, top, special = params.degree, len(params.moduli), len(params.special_moduli)
    keys = len(codec.rotations) + codec.relinearizes
    key_bytes = (keys * math.ceil(top / special) + 1) * packed_bytes(
        degree, params._chain.basis.moduli
    )
    query = math.prod(codec.query_shape) * packed_bytes(degree, params.moduli)
    reply = math.prod(codec.reply_shape) * compressed_bytes(params, rounding)
    security = f"{params.security}-bit security" if params.security else "no security"
    kind = "packed" if layout.is_packed else "examples in slots"
    return "\n".join(
        [
            f"CKKS at degree {params.degree}, depth {max(steps.depths_left(layout.steps))}, scale "
            f"2^{math.log2(params.scale):.0f}, {security}",
            f"Layout: {kind}, {layout.groups} x {layout.lanes} examples, "
            f"{_size(layout.stored_bytes)} of encoded weights",
            *table,
            f"Largest error on the samples: {fitted.measured:.1e} of the largest result",
            f"To send: keys {_size(key_bytes)} once, query {_size(query)}, reply {_size(reply)}",
        ]
    )
