"""Programs, specs, clients and their messages in files. A back end declares its own halves."""

import math
import re
from typing import Any

import jax
import numpy as np

from jax_he._compile.client import Client
from jax_he._compile.messages import Keys, Message, Query, Reply
from jax_he._compile.program import Program
from jax_he._compile.seam import Circuit, Codec
from jax_he._compile.spec import Input, Output, Spec
from jax_he._files.description import Node
from jax_he._files.encode_values import ValueWriter
from jax_he._files.fields import Fields
from jax_he._files.kinds import Kind, declare
from jax_he._ring.batched import is_value

MAX_BATCH = 1 << 24


def _instance(fields: Fields, name: str, base: type) -> Any:
    value = fields._take(name)
    fields.require(isinstance(value, base), f"has no {base.__name__} as its {name!r}")
    return value


def _values(fields: Fields, name: str) -> Any:
    tree = fields._take(name)
    leaves = jax.tree.leaves(tree, is_leaf=is_value)
    fields.require(all(map(is_value, leaves)), f"has more than keys and ciphertexts in {name!r}")
    return tree


def _identity(fields: Fields) -> str:
    identity = fields.value("identity", str)
    fields.require(re.fullmatch("[0-9a-f]{32}", identity), "has a malformed identity")
    return identity


def _is_array(shape: Any, dtype: Any) -> bool:
    sizes = type(shape) is tuple and all(type(n) is int and 0 <= n < 1 << 31 for n in shape)
    return sizes and len(shape) < 32 and type(dtype) is str and len(dtype) < 32


def _is_input(x: Any) -> bool:
    if type(x) is not tuple or len(x) != len(Input._fields):
        return False
    path, shape, dtype, *ends = x
    keys = type(path) is tuple and path and all(type(key) in (int, str) for key in path)
    finite = all(type(end) in (int, float) and abs(end) < 1e300 for end in ends)
    return bool(keys and _is_array(shape, dtype) and math.prod(shape) and finite)


def _write_spec(spec: Spec) -> dict[str, Any]:
    return {
        "identity": spec.identity,
        "batch": spec.batch or 0,
        "inputs": list(map(tuple, spec.inputs)),
        "outputs": list(map(tuple, spec.outputs)),
        "structure": spec._structure,
        "codec": spec._codec,
    }


def _read_spec(fields: Fields) -> Spec:
    identity, batch = _identity(fields), fields.integer("batch", range(MAX_BATCH + 1))
    inputs, outputs = fields.value("inputs", list), fields.value("outputs", list)
    fields.require(inputs and all(map(_is_input, inputs)), "has a malformed input")
    shaped = all(type(x) is tuple and len(x) == 2 and _is_array(*x) for x in outputs)
    fields.require(shaped, "has a malformed output")
    places = jax.tree.leaves(structure := fields._take("structure"))
    is_order = all(type(x) is int for x in places) and sorted(places) == [*range(len(outputs))]
    fields.require(is_order, "has a result that does not name each output once")
    leaves = tuple(Input(*x) for x in inputs), tuple(Output(*x) for x in outputs)
    spec = Spec(identity, batch or None, *leaves, structure, _instance(fields, "codec", Codec))
    sizes = [[math.prod(x.shape) for x in side] for side in leaves]
    fields.require(spec._codec.fits(batch or 1, *sizes), "has a layout for other shapes")
    return spec


def _read_program(fields: Fields) -> Program:
    spec, circuit = fields.value("spec", Spec), _instance(fields, "circuit", Circuit)
    fields.require(type(spec._codec) is type(circuit.codec), "has the spec of another scheme")
    return Program(spec, circuit)


def _read_client(fields: Fields) -> Client:
    spec, keys = fields.value("spec", Spec), fields.value("keys", Keys)
    fields.require(keys.identity == spec.identity, "has the keys of another program")
    return Client._restored(spec, _values(fields, "secret"), keys)


def _message_kind(name: str, cls: type[Message]) -> Kind:
    def read(fields: Fields) -> Message:
        counts = [] if cls is Keys else [np.asarray(fields.array("count", (), ()))]
        client = np.asarray(fields.array("client", (2,), ()))
        return cls(_values(fields, "data"), client, _identity(fields), *counts)

    def write(message: Message, writer: ValueWriter) -> Node:
        """Keys are made to be sent, so they always go at half size, with their seeds."""
        contents = writer._contents
        before, contents.seeded = contents.seeded, True
        try:
            return {"fields": writer.fields(vars(message))}
        finally:
            contents.seeded = before

    return Kind(name, cls, write, lambda reader: reader.fields(read))


declare(
    Kind.of_fields("program.spec", Spec, _write_spec, _read_spec),
    Kind.of_fields(
        "program", Program, lambda x: {"spec": x.spec, "circuit": x._circuit}, _read_program
    ),
    Kind.of_fields(
        "program.client",
        Client,
        lambda x: {"spec": x.spec, "keys": x.keys, "secret": x._secret},
        _read_client,
        secret=True,
    ),
    _message_kind("program.keys", Keys),
    _message_kind("program.query", Query),
    _message_kind("program.reply", Reply),
)
