"""Random functions of ciphertexts."""

import dataclasses
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from jax_he import bfv, ckks
from jax_he._errors import MismatchError, ParameterError
from jax_he._primes import as_int
from jax_he.testing._values import require_scheme


def _ramp(x: bfv.Ciphertext, step: int) -> bfv.Plaintext:
    """Slots that differ from their neighbours, and that any t with slots holds."""
    return bfv.encode(x.params, np.arange(1, x.params.degree + 1) * step % 5 - 2)


def _wave(x: ckks.Ciphertext, k: float) -> ckks.Plaintext:
    return ckks.encode(x.params, np.cos(np.arange(x.params.slots) * k))


class _Kind(NamedTuple):
    source: str
    apply: Callable[[Any, Any, Any, bfv.EvaluationKeys], Any]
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

_WAVE = "ckks.encode(xs.params, np.cos(np.arange(xs.params.slots) * {k}))"
_REAL_KINDS = {
    **{name: _KINDS[name] for name in ("add", "subtract", "negate", "add scalar", "from scalar")},
    "scale": _KINDS["scale"],
    "add plaintext": _Kind(f"{{x}} + {_WAVE}", lambda x, y, k, keys: x + _wave(x, k)),
    "rotate": _Kind("ckks.rotate({x}, {k}, keys)", lambda x, y, k, keys: ckks.rotate(x, k, keys)),
    "conjugate": _Kind("ckks.conjugate({x}, keys)", lambda x, y, k, keys: ckks.conjugate(x, keys)),
    "sum slots": _Kind("ckks.sum_slots({x}, keys)", lambda x, y, k, keys: ckks.sum_slots(x, keys)),
    "times float": _KINDS["scale"]._replace(products=1),
    "times plaintext": _Kind(f"{{x}} * {_WAVE}", lambda x, y, k, keys: x * _wave(x, k), 1),
    "multiply": _Kind(
        "ckks.multiply({x}, {y}, keys)", lambda x, y, k, keys: ckks.multiply(x, y, keys), 1
    ),
    "multiply and add": _Kind(
        "ckks.relinearize({x} * {y} + {x}, keys)",
        lambda x, y, k, keys: ckks.relinearize(x * y + x, keys),
        1,
    ),
}


def _kinds(scheme: ModuleType) -> dict[str, _Kind]:
    return _REAL_KINDS if scheme is ckks else _KINDS


def _number(scheme: ModuleType, kind: str, k: int) -> float:
    """A gate's number. In CKKS a factor is at most 3, and only an integer one costs no level."""
    if scheme is bfv or kind == "rotate":
        return k
    return int(math.fmod(k, 4)) if kind == "scale" else k / 1000


class Gate(NamedTuple):
    """Makes the next wire from two earlier ones, which count from the first input."""

    kind: str
    x: int
    y: int
    k: float


@dataclasses.dataclass(frozen=True, repr=False)
class Circuit:
    """A function of a batch of `inputs` ciphertexts and evaluation keys. Prints as its source."""

    inputs: int
    gates: tuple[Gate, ...]
    depth: int  # the most products in a row, with ciphertexts, plaintexts or floats
    scheme: ModuleType = bfv

    def __call__(self, xs: Any, keys: bfv.EvaluationKeys) -> Any:
        if xs.shape[:1] != (self.inputs,):
            raise MismatchError(
                f"This circuit takes a batch of {self.inputs} ciphertexts, but got {xs!r}."
            )
        wires = list(xs)
        for kind, x, y, k in self.gates:
            wires.append(_kinds(self.scheme)[kind].apply(wires[x], wires[y], k, keys))
        return wires[-1]

    def __repr__(self) -> str:
        names = [f"xs[{i}]" for i in range(self.inputs)]
        lines = ["def circuit(xs, keys):"]
        for number, (kind, x, y, k) in enumerate(self.gates):
            source = _kinds(self.scheme)[kind].source.format(x=names[x], y=names[y], k=k)
            lines.append(f"    w{number} = {source}")
            names.append(f"w{number}")
        return "\n".join([*lines, f"    return {names[-1]}"])


def _connected(
    inputs: int, drawn: list[tuple[str, int, int, int]], max_depth: int, scheme: ModuleType
) -> Circuit:
    """Leaves out the gates that would be too deep, and those that the result does not use."""
    depths, gates, kinds = [0] * inputs, {}, _kinds(scheme)
    for kind, back, further, k in drawn:
        # Wires count back from the newest, so that a gate keeps its meaning when others go.
        x = ~back % len(depths)
        y = (x - 1 - further) % len(depths) if "{y}" in kinds[kind].source else x
        if (depth := max(depths[x], depths[y]) + kinds[kind].products) <= max_depth:
            gates[len(depths)] = Gate(kind, x, y, _number(scheme, kind, k))
            depths.append(depth)
    used = {*range(inputs), len(depths) - 1}
    for wire, gate in reversed(gates.items()):
        used |= {gate.x, gate.y} if wire in used else set()
    place = sorted(used).index
    kept = (g._replace(x=place(g.x), y=place(g.y)) for wire, g in gates.items() if wire in used)
    return Circuit(inputs, tuple(kept), depths[-1], scheme)


def circuits(
    inputs: int = 2, max_gates: int = 8, max_depth: int = 2, *, scheme: ModuleType = bfv
) -> st.SearchStrategy[Circuit]:
    """Functions `circuit(xs, keys)` of a batch of `inputs` ciphertexts, that give one.

    They use sums, scalars, plaintexts, rotations and up to `max_depth` products in a row, and
    shrink towards one addition. With `scheme=ckks` the scalars are small floats, and a product
    with one counts.
    """
    require_scheme(scheme)
    limits = {"inputs": (inputs, 1), "max_gates": (max_gates, 1), "max_depth": (max_depth, 0)}
    for name, (value, least) in limits.items():
        if as_int(value, name) < least:
            raise ParameterError(f"{name} is {value}, but must be at least {least}.")

    back = st.sampled_from([0, 0, 0, 0, 1])
    other = st.integers(0, inputs + max_gates)
    gates = st.tuples(st.sampled_from(list(_kinds(scheme))), back, other, st.integers(-1000, 1000))
    return st.lists(gates, min_size=1, max_size=max_gates).map(
        lambda drawn: _connected(inputs, drawn, max_depth, scheme)
    )
