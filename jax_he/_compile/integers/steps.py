"""The steps of an integer program, and how BFV's public operations run them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jax_he import bfv
from jax_he._compile.integers.layout import Layout
from jax_he._ring.integers import integers
from jax_he._rlwe.forms import intt, ntt

# Giant steps of more sizes than this share the keys of the powers of two.
_MAX_GIANT_KEYS = 8


class Step(NamedTuple):
    """Makes a batch of ciphertexts [tiles, groups] from earlier ones, of which inputs come first.

    All its arrays are int64, and its numbers are centred modulo t.
    """

    name: str
    sources: tuple[int, ...]
    indices: tuple[np.ndarray, ...] = ()
    numbers: np.ndarray | None = None


class Signature(NamedTuple):
    sources: int
    indices: tuple[int, ...] = ()  # the rank of each array
    numbers: int | None = None  # their rank


SIGNATURES = {
    "add": Signature(2),
    "multiply": Signature(2),
    "take": Signature(1, (1,)),  # tiles
    "fold": Signature(1, (1,)),  # adds its rotation by each of these steps in turn
    "scale": Signature(1, (), 2),  # [tiles, 1]
    "matrix": Signature(1, (), 2),  # [new tiles, tiles]
    "bias": Signature(1, (), 2),  # [tiles, elements]
    "lookup": Signature(1, (), 1),  # the entries, from 0 on
    "diagonals": Signature(1, (1, 1, 3), 4),  # see `_diagonals`
}


class Channel(NamedTuple):
    """The whole function modulo one t."""

    steps: tuple[Step, ...]
    outputs: tuple[int, ...]


def operand(step: Step, params: bfv.Parameters, layout: Layout) -> Any:
    """A step's numbers, as `run` takes them."""
    if step.numbers is None or step.name == "lookup":
        return None
    if step.name == "diagonals":
        return ntt(bfv.encode(params, step.numbers))
    if step.name == "bias":
        slots = step.numbers[:, None, : layout.width].repeat(layout.lanes, -1)
        return bfv.encode(params, slots)
    return integers(step.numbers)


def described_operand(step: Step) -> Any:
    """For the planner. It gets only a bound on the weights, so that all tiles share its work."""
    if step.numbers is None or step.name == "lookup":
        return None
    if step.name in ("diagonals", "bias"):
        return bfv.Encoded((*step.numbers.shape[:-1], *[1] * (step.name == "bias"), 1), 0, 1)
    most = int(abs(step.numbers).max())
    return bfv.Integers(step.numbers.shape, -most, most)


def _diagonals(step: Step, x: Any, diagonals: Any, keys: bfv.EvaluationKeys) -> Any:
    """A sparse matrix, by baby steps and giant steps.

    A term is a tile after a baby step. The step names the terms [giant steps, new tiles, k] that
    the diagonals multiply, or only [1, 1, k] where all take the same.
    """
    babies, giants, terms = step.indices
    moved = ntt(bfv.rotate(x, babies.tolist(), keys)).transpose(1, 0, 2)
    sums = intt(bfv.inner_product(moved.reshape(len(moved), -1)[:, terms], diagonals))
    gaps = np.diff(giants, prepend=0).tolist()
    total = None
    for index, gap in reversed(list(enumerate(gaps))):
        total = sums[:, index] if total is None else total + sums[:, index]
        bits = [1 << bit for bit in range(gap.bit_length()) if gap >> bit & 1]
        for rotation in bits if len(set(gaps)) > _MAX_GIANT_KEYS else [gap]:
            total = bfv.rotate(total, rotation, keys)
    assert total is not None
    return total.T


def _take(step: Step, xs: Sequence[Any], numbers: Any, keys: bfv.EvaluationKeys) -> Any:
    x = xs[0]
    match step.name:
        case "add":
            return x + xs[1]
        case "multiply":
            return bfv.multiply(x, xs[1], keys)
        case "take":
            return x[step.indices[0]]
        case "fold":
            for rotation in step.indices[0].tolist():
                x = x + bfv.rotate(x, rotation, keys)
            return x
        case "scale":
            return x * numbers
        case "matrix":
            return x.__rmatmul__(numbers)
        case "bias":
            return x + numbers
        case "lookup":
            assert step.numbers is not None
            entries = step.numbers.tolist()
            # Its weighted sums merge the batch axes, and only the first of those can stay sharded.
            return bfv.lookup(entries.__getitem__, x.T, keys, domain=range(len(entries))).T
    return _diagonals(step, x, numbers, keys)


def run(
    channel: Channel,
    hides_weights: bool,
    operands: Sequence[Any],
    inputs: Sequence[bfv.Ciphertext],
    keys: bfv.EvaluationKeys,
    pk: bfv.PublicKey,
) -> tuple[bfv.CompressedCiphertext, ...]:
    """The reply: re-randomised, and compressed."""
    values = list(inputs)
    for step, numbers in zip(channel.steps, operands, strict=True):
        values.append(_take(step, [values[i] for i in step.sources], numbers, keys))

    def rerandomised(x: bfv.Ciphertext) -> bfv.Ciphertext:
        if hides_weights:
            return bfv.sanitize(x, pk)
        zeros = bfv.encode(x.params, np.zeros((*x.shape, 1), np.int32))
        return x + bfv.encrypt(pk, zeros)

    return tuple(bfv.compress(rerandomised(values[i])) for i in channel.outputs)
