"""Random functions of ciphertexts."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from jax_he import bfv
from jax_he._errors import MismatchError, ParameterError
from jax_he._primes import as_int


def _ramp(x: bfv.Ciphertext, step: int) -> bfv.Plaintext:
    """Slots that differ from their neighbours, and that any t with slots holds."""
    return bfv.encode(x.params, np.arange(1, x.params.degree + 1) * step % 5 - 2)


class _Kind(NamedTuple):
    source: str
    apply: Callable[[Any, Any, int, bfv.EvaluationKeys], bfv.Ciphertext]
    products: int = 0


_RAMP = "bfv.encode(xs.params, np.arange(1, xs.params.degree + 1) * {k} % 5 - 2)"
# The simplest come first, since Hypothesis shrinks towards them.
_KINDS = {
    "add": _Kind("{x} + {y}", lambda x, y, k, keys: x + y),
    "subtract": _Kind("{x} - {y}", lambda x, y, k, keys: x - y),
    "negate": _Kind("-{x}", lambda x, y, k, keys: -x),
    "add scalar": _Kind("{x} + {k}", lambda x, y, k, keys: x + k),
    "from scalar": _Kind("{k} - {x}", lambda x, y, k, keys: k - x),
    "scale": _Kind("{k} * {x}", lambda x, y, k, keys: k * x),
    "add plaintext": _Kind(f"{{x}} + {_RAMP}", lambda x, y, k, keys: x + _ramp(x, k)),
    "rotate": _Kind("bfv.rotate({x}, {k}, keys)", lambda x, y, k, keys: bfv.rotate(x, k, keys)),
    "swap rows": _Kind("bfv.swap_rows({x}, keys)", lambda x, y, k, keys: bfv.swap_rows(x, keys)),
    "sum slots": _Kind("bfv.sum_slots({x}, keys)", lambda x, y, k, keys: bfv.sum_slots(x, keys)),
    "times plaintext": _Kind(f"{{x}} * {_RAMP}", lambda x, y, k, keys: x * _ramp(x, k), 1),
    "multiply": _Kind(
        "bfv.multiply({x}, {y}, keys)", lambda x, y, k, keys: bfv.multiply(x, y, keys), 1
    ),
    "multiply and add": _Kind(
        "bfv.relinearize({x} * {y} + {x}, keys)",
        lambda x, y, k, keys: bfv.relinearize(x * y + x, keys),
        1,
    ),
}


class Gate(NamedTuple):
    """Makes the next wire from two earlier ones, which count from the first input."""

    kind: str
    x: int
    y: int
    k: int


@dataclasses.dataclass(frozen=True, repr=False)
class Circuit:
    """A function of a batch of `inputs` ciphertexts and evaluation keys. Prints as its source."""

    inputs: int
    gates: tuple[Gate, ...]
    depth: int  # the most products in a row, with ciphertexts or plaintexts

    def __call__(self, xs: bfv.Ciphertext, keys: bfv.EvaluationKeys) -> bfv.Ciphertext:
        if xs.shape[:1] != (self.inputs,):
            raise MismatchError(
                f"This circuit takes a batch of {self.inputs} ciphertexts, but got {xs!r}."
            )
        wires = list(xs)
        for kind, x, y, k in self.gates:
            wires.append(_KINDS[kind].apply(wires[x], wires[y], k, keys))
        return wires[-1]

    def __repr__(self) -> str:
        names = [f"xs[{i}]" for i in range(self.inputs)]
        lines = ["def circuit(xs, keys):"]
        for number, (kind, x, y, k) in enumerate(self.gates):
            lines.append(
                f"    w{number} = {_KINDS[kind].source.format(x=names[x], y=names[y], k=k)}"
            )
            names.append(f"w{number}")
        return "\n".join([*lines, f"    return {names[-1]}"])


def _connected(inputs: int, drawn: list[tuple[str, int, int, int]], max_depth: int) -> Circuit:
    """Leaves out the gates that would be too deep, and those that the result does not use."""
    depths, gates = [0] * inputs, {}
    for kind, back, further, k in drawn:
        # Wires count back from the newest, so that a gate keeps its meaning when others go.
        x = ~back % len(depths)
        y = (x - 1 - further) % len(depths) if "{y}" in _KINDS[kind].source else x
        if (depth := max(depths[x], depths[y]) + _KINDS[kind].products) <= max_depth:
            gates[len(depths)] = Gate(kind, x, y, k)
            depths.append(depth)
    used = {*range(inputs), len(depths) - 1}
    for wire, gate in reversed(gates.items()):
        used |= {gate.x, gate.y} if wire in used else set()
    place = sorted(used).index
    kept = (g._replace(x=place(g.x), y=place(g.y)) for wire, g in gates.items() if wire in used)
    return Circuit(inputs, tuple(kept), depths[-1])


def circuits(inputs: int = 2, max_gates: int = 8, max_depth: int = 2) -> st.SearchStrategy[Circuit]:
    """Functions `circuit(xs, keys)` of a batch of `inputs` ciphertexts, that give one.

    They use sums, scalars, plaintexts, rotations and up to `max_depth` products in a row, and
    shrink towards one addition.
    """
    limits = {"inputs": (inputs, 1), "max_gates": (max_gates, 1), "max_depth": (max_depth, 0)}
    for name, (value, least) in limits.items():
        if as_int(value, name) < least:
            raise ParameterError(f"{name} is {value}, but must be at least {least}.")

    back = st.sampled_from([0, 0, 0, 0, 1])
    other = st.integers(0, inputs + max_gates)
    gates = st.tuples(st.sampled_from(list(_KINDS)), back, other, st.integers(-1000, 1000))
    return st.lists(gates, min_size=1, max_size=max_gates).map(
        lambda drawn: _connected(inputs, drawn, max_depth)
    )
