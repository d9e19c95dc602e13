"""Integer programs in files. BFV's operations check the shapes of a step's arrays as they run."""

import itertools
import math
from typing import Any

import numpy as np

from jax_he import bfv
from jax_he._compile.integers.circuit import IntegerCircuit
from jax_he._compile.integers.codec import IntegerCodec, Modulus
from jax_he._compile.integers.layout import Layout
from jax_he._compile.integers.steps import SIGNATURES, Channel, Step
from jax_he._files.fields import Fields
from jax_he._files.kinds import Kind, declare

_DTYPES = {"bool", "object"} | {f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}


def _is_tuple(x: Any, length: int | None = None) -> bool:
    return type(x) is tuple and length in (None, len(x))


def _are_below(numbers: Any, limit: int) -> bool:
    return _is_tuple(numbers) and all(type(n) is int and 0 <= n < limit for n in numbers)


def _is_array(x: Any, rank: int) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == np.int64 and x.ndim == rank and x.size > 0


def _is_modulus(x: Any) -> bool:
    if not _is_tuple(x, 3) or type(x[0]) is not bfv.Parameters:
        return False
    return _are_below(x[1], 2 * x[0].degree) and type(x[2]) is bool


def _write_codec(codec: IntegerCodec) -> dict[str, Any]:
    return {
        "batch": codec.layout.batch,
        "packed": codec.layout.is_packed,
        "moduli": tuple(map(tuple, codec.moduli)),
        "inputs": codec.inputs,
        "outputs": codec.outputs,
        "dtypes": codec.dtypes,
    }


def _read_codec(fields: Fields) -> IntegerCodec:
    listed = fields.value("moduli", tuple)
    fields.require(0 < len(listed) <= 64 and all(map(_is_modulus, listed)), "has malformed moduli")
    moduli = tuple(Modulus(*x) for x in listed)
    for a, b in itertools.combinations((x.params for x in moduli), 2):
        are_coprime = math.gcd(a.plain_modulus, b.plain_modulus) == 1
        fields.require(are_coprime and a.degree == b.degree, "has moduli that do not go together")
    batch, is_packed = fields.integer("batch", range(1, 1 << 31)), fields.value("packed", bool)
    inputs, outputs, dtypes = (fields.value(key, tuple) for key in ("inputs", "outputs", "dtypes"))
    are_shapes = all(_are_below(x, 1 << 31) and len(x) < 32 for x in inputs + outputs)
    fields.require(inputs and are_shapes, "has a malformed shape")
    are_known = all(type(name) is str and name in _DTYPES for name in dtypes)
    fields.require(are_known and len(dtypes) == len(outputs), "has malformed dtypes")
    layout = Layout(moduli[0].params.degree, batch, is_packed)
    return IntegerCodec(layout, moduli, inputs, outputs, dtypes)


def _is_step(x: Any, earlier: int) -> bool:
    if not _is_tuple(x, 4) or type(x[0]) is not str or x[0] not in SIGNATURES:
        return False
    step, wanted = Step(*x), SIGNATURES[x[0]]
    return (
        _are_below(step.sources, earlier)
        and len(step.sources) == wanted.sources
        and _is_tuple(step.indices, len(wanted.indices))
        and all(map(_is_array, step.indices, wanted.indices))
        and (_is_array(step.numbers, wanted.numbers) if wanted.numbers else step.numbers is None)
    )


def _write_circuit(circuit: IntegerCircuit) -> dict[str, Any]:
    return {
        "codec": circuit.codec,
        "channels": tuple((tuple(map(tuple, x.steps)), x.outputs) for x in circuit.channels),
        "hides_weights": circuit.hides_weights,
        "description": circuit.description,
    }


def _read_circuit(fields: Fields) -> IntegerCircuit:
    codec, listed = fields.value("codec", IntegerCodec), fields.value("channels", tuple)
    are_pairs = all(_is_tuple(x, 2) and _is_tuple(x[0]) for x in listed)
    fields.require(are_pairs and len(listed) == len(codec.moduli), "lacks steps for each modulus")
    for steps, outputs in listed:
        earlier = itertools.count(len(codec.inputs))
        fields.require(all(map(_is_step, steps, earlier)), "has a malformed step")
        are_made = _are_below(outputs, len(codec.inputs) + len(steps))
        fields.require(are_made and len(outputs) == len(codec.outputs), "has malformed outputs")
    channels = tuple(Channel(tuple(Step(*x) for x in steps), outputs) for steps, outputs in listed)
    hides_weights = fields.value("hides_weights", bool)
    return IntegerCircuit(codec, channels, hides_weights, fields.value("description", str))


declare(
    Kind.of_fields("program.integer_codec", IntegerCodec, _write_codec, _read_codec),
    Kind.of_fields("program.integer_circuit", IntegerCircuit, _write_circuit, _read_circuit),
)
