"""Float programs in files: steps as plain arrays. Diagonals are encoded again at first use."""

import typing
from typing import Any

import numpy as np
import scipy

from jax_he import ckks
from jax_he._compile.kinds import MAX_BATCH
from jax_he._compile.loops import MAX_ROUNDS
from jax_he._compile.reals import steps
from jax_he._compile.reals.choice import MOST_BYTES
from jax_he._compile.reals.circuit import RealCircuit, codec_of
from jax_he._compile.reals.codec import RealCodec
from jax_he._compile.reals.layouts import Layout
from jax_he._compile.reals.placements import Planning, in_rows
from jax_he._compile.reals.positions import Placement, bits_of
from jax_he._compile.reals.schedules import Hoisting
from jax_he._compile.reals.steps import (
    Bootstrap,
    Carry,
    Input,
    Item,
    Linear,
    Next,
    Polynomial,
    Product,
    Stack,
    Step,
)
from jax_he._files.fields import Fields
from jax_he._files.kinds import Kind, declare
from jax_he.ckks._bootstrapping.recipe import LARGEST_BOUND
from jax_he.ckks._fitting import MAX_DEGREE
from jax_he.ckks._ops.floats import LARGEST

_KINDS = {kind.__name__.lower(): kind for kind in typing.get_args(Step)}


def _vector(fields: Fields, name: str, dtype: type, limit: float = LARGEST) -> np.ndarray:
    array = fields.value(name, np.ndarray)
    is_sound = array.dtype == dtype and array.ndim == 1 and (abs(array / 1) <= limit).all()
    fields.require(is_sound, f"has no vector of moderate {np.dtype(dtype)} as its {name!r}")
    return array


def _integers(fields: Fields, name: str, allowed: Any) -> list[int]:
    items = fields.value(name, list)
    fields.require(all(type(x) is int and x in allowed for x in items), f"has bad {name!r}")
    return items


def _records(fields: Fields, name: str) -> list[Fields]:
    items = fields.value(name, list)
    fields.require(items and all(type(x) is dict for x in items), f"has no records as {name!r}")
    return [Fields(f"compiled program's record of {name}", x) for x in items]


def _write_placement(placement: Placement) -> dict[str, Any]:
    index, period, shifts = placement
    return {"index": index.astype(np.int64), "period": period, "shifts": list(shifts)}


def _read_placement(fields: Fields, positions: int) -> Placement:
    index = _vector(fields, "index", np.int64)
    period = fields.integer("period", bits_of(2 * positions - 1))
    fields.require(len(np.unique(index)) == len(index) > 0, "puts two elements in one place")
    used = np.unique(index // period)
    fields.require((used == np.arange(len(used))).all(), "leaves a ciphertext empty")
    shifts = _integers(fields, "shifts", range(period))
    fits = len(used) == 1 and len(shifts) * period in bits_of(2 * positions - 1)
    fields.require(not shifts or (fits and shifts == sorted(shifts)), "has bad 'shifts'")
    return Placement(index, period, tuple(shifts))


def _write_codec(codec: RealCodec) -> dict[str, Any]:
    fields: dict[str, Any] = dict(vars(codec), units=codec.units.ravel())
    fields["placements"] = list(
        map(_write_placement, [*fields.pop("inputs"), fields.pop("result")])
    )
    return fields


def _read_codec(fields: Fields) -> RealCodec:
    params = fields.value("params", ckks.Parameters)
    fields.require(params.special_moduli, "has parameters without a special modulus")
    powers = bits_of(2 * params.slots - 1)
    lanes = fields.integer("lanes", powers)
    records = _records(fields, "placements")
    *inputs, result = (_read_placement(x, params.slots // lanes) for x in records)
    units, result_units = (_vector(fields, x, np.float64, 1e300) for x in ("units", "result_units"))
    fields.require(len(units) == 2 * len(inputs) and (units[::2] > 0).all(), "has bad 'units'")
    sizes = _integers(fields, "result_sizes", range(len(result.index) + 1))
    has_units = len(result_units) == len(sizes) and (result_units > 0).all()
    fields.require(sum(sizes) == len(result.index) and has_units, "has a bad result")
    return RealCodec(
        params=params,
        lanes=lanes,
        groups=fields.integer("groups", range(1, MAX_BATCH + 1)),
        rotations=_integers(fields, "rotations", range(1, params.slots)),
        conjugates=fields.value("conjugates", bool),
        relinearizes=fields.value("relinearizes", bool),
        inputs=inputs,
        units=units.reshape(-1, 2),
        result=result,
        result_sizes=sizes,
        result_units=result_units,
        is_guarded=fields.value("is_guarded", bool),
    )


def _write_step(step: Step, placement: Placement, level: int) -> dict[str, Any]:
    fields = {"kind": type(step).__name__.lower(), "sources": list(step.sources), "level": level}
    if isinstance(step, Linear):
        starts, columns = (x.astype(np.int32) for x in (step.matrix.indptr, step.matrix.indices))
        fields |= {"starts": starts, "columns": columns}
        fields |= {"weights": step.matrix.data, "bias": step.bias}
    elif not isinstance(step, Input):
        fields = vars(step) | fields
    return fields | _write_placement(placement)


def _read_linear(fields: Fields, sources: tuple[int, ...], shape: tuple[int, int]) -> Linear:
    starts, columns = (_vector(fields, name, np.int32) for name in ("starts", "columns"))
    weights, bias = (_vector(fields, name, np.float64) for name in ("weights", "bias"))
    # SciPy's own code trusts these.
    fields.require(
        len(bias) == len(starts) - 1 == shape[0]
        and (starts[0], starts[-1], len(weights)) == (0, len(columns), len(columns))
        and (np.diff(starts.astype(np.int64)) >= 0).all()
        and ((columns >= 0) & (columns < shape[1])).all(),
        "has a malformed matrix",
    )
    matrix = scipy.sparse.csr_array((weights.copy(), columns.copy(), starts.copy()), shape=shape)
    matrix.sum_duplicates()
    return Linear(sources, matrix, bias)


def _read_step(fields: Fields, earlier: list[Placement], own: Placement, is_input: bool) -> Step:
    kind = _KINDS.get(fields.value("kind", str))
    sources = tuple(_integers(fields, "sources", range(len(earlier))))
    fields.require((kind is Input) == is_input, "has an input out of place")
    if kind is Linear:
        fields.require(len(set(sources)) == len(sources), "reads a register twice")
        columns = sum(len(earlier[k].index) for k in sources)
        return _read_linear(fields, sources, (len(own.index), columns))
    count = 0 if is_input else 2 if kind is Product else 1
    fields.require(kind and len(sources) == count, "is of no known kind")
    if kind is Polynomial:
        series = _vector(fields, "coefficients", np.float64)
        fields.require(2 <= len(series) <= MAX_DEGREE + 1 and series[-1], "has a malformed series")
        least = (len(series) - 1).bit_length() - 1
        return Polynomial(sources, series, fields.integer("guard", (0, *range(least, 16))))
    if kind is Bootstrap:
        fields.require(
            1 <= (bound := fields.value("bound", float)) <= LARGEST_BOUND, "has a bad bound"
        )
        return Bootstrap(sources, bound)
    if kind is Carry:
        return Carry(sources, fields.integer("length", range(1, MAX_ROUNDS + 1)))
    if kind is Next:
        return Next(sources, fields.integer("kept", range(128)))
    assert kind
    return Input(len(own.index)) if is_input else kind(sources)


def _are_alike(first: Placement, second: Placement, rows: int = 1) -> bool:
    """Whether the first holds so many of the second."""
    if len(first.index) != rows * len(second.index) or first.shifts or second.shifts:
        return False
    return first.period == second.period and np.array_equal(
        first.index, in_rows(second, rows).index
    )


def _require_structure(fields: Fields, program: list[Step], placements: list[Placement]) -> None:
    """Loops are whole, each step reads only what exists when it runs, and its places fit."""
    ends = [type(step) for step in program if isinstance(step, Carry | Next)]
    fields.require(ends == [Carry, Next] * (len(ends) // 2), "has a loop that is not closed")
    loops, rounds = steps.loops(program), steps.repeats(program)
    inside = {k: start for start, end in loops.items() for k in range(start, end)}
    for i, (step, own) in enumerate(zip(program, placements, strict=True)):
        scope = inside.get(i - 1 if isinstance(step, Carry | Next) else i)
        fields.require(
            isinstance(step, Input) or not own.shifts, "has shifts that are not an input's"
        )
        for k in step.sources:
            if isinstance(step, Item):
                fits = i in inside and k not in inside and _are_alike(placements[k], own, rounds[i])
            elif isinstance(step, Stack):
                fits = i not in inside and k in inside and _are_alike(own, placements[k], rounds[k])
            else:
                is_placed = isinstance(step, Linear) or _are_alike(own, placements[k])
                fits = is_placed and inside.get(k) in (None, scope)
            fields.require(fits, "has a step that does not fit its operands")
    before, after = steps.depths_left(program)
    for start, end in loops.items():
        is_closed = _are_alike(placements[start], placements[end])
        fields.require(
            is_closed and max(after[start], after[end]) <= before[end], "has a bad carry"
        )


def _write_circuit(circuit: RealCircuit) -> dict[str, Any]:
    layout = circuit.layout
    records = list(map(_write_step, layout.steps, layout.placements, layout.levels))
    own = {"summary": circuit.summary, "rounding": circuit.rounding}
    return {"codec": circuit.codec, "steps": records, **own}


def _read_circuit(fields: Fields) -> RealCircuit:
    codec, summary = fields.value("codec", RealCodec), fields.value("summary", str)
    fields.require(summary.replace("\n", "").isprintable(), "has control characters in its summary")
    params, program, levels = codec.params, [], []
    placements: list[Placement] = []
    for i, record in enumerate(_records(fields, "steps")):
        own = _read_placement(record, params.slots // codec.lanes)
        program.append(_read_step(record, placements, own, i < len(codec.inputs)))
        placements.append(own)
        levels.append(record.integer("level", range(len(params.moduli) + 1)))
        record.require_all_taken()
    fields.require(isinstance(program[-1], Linear), "does not end with a linear step")
    _require_structure(fields, program, placements)
    can_bootstrap = params.bootstrap_moduli or not any(type(x) is Bootstrap for x in program)
    fields.require(can_bootstrap, "bootstraps with parameters that cannot")
    planning = Planning(program, Hoisting.of(params, codec.groups))
    for i, step in enumerate(program if codec.lanes < params.slots else ()):
        if isinstance(step, Linear):
            planner = planning.planner(i, [placements[k] for k in step.sources])
            planning.plans[i] = planner.plan(placements[i])
    layout = Layout(program, params, codec.lanes, codec.groups, placements, planning.plans)
    fields.require(levels == layout.levels, "has levels that its steps cannot run at")
    in_order = all((x.index == np.arange(len(x.index))).all() for x in placements)
    fields.require(layout.is_packed or in_order, "has elements out of order")
    fields.require(layout.bytes <= MOST_BYTES, f"would take over {MOST_BYTES >> 30} GiB")
    derived = codec_of(layout, codec.units, codec.result_sizes, codec.result_units)
    sizes = steps.sizes(program)
    fits = codec.fits(codec.groups * codec.lanes, sizes[: len(codec.inputs)], codec.result_sizes)
    fields.require(fits and sizes[-1] == sum(codec.result_sizes), "has a codec for other steps")
    rounding = fields.value("rounding", float)
    fields.require(0 < rounding < 1, "has a bad 'rounding'")
    return RealCircuit(layout, derived, summary, rounding)


declare(
    Kind.of_fields("program.ckks_codec", RealCodec, _write_codec, _read_codec),
    Kind.of_fields("program.ckks_circuit", RealCircuit, _write_circuit, _read_circuit),
)
