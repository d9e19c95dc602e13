"""Decides which scans stay loops, and parts their bodies into what is private and what is clear."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._compile.nodes import Loop, Node, Operand, Value, evaluate, live

MAX_ROUNDS = 100_000
# Unrolled, a loop with fewer levels may need no bootstrap.
_LEAST_LEVELS = 36
_PRODUCTS = {"mul", "dot_general", "conv_general_dilated"}
_LINEAR = frozenset(
    """add add_any broadcast_in_dim concatenate convert_element_type cumsum dynamic_slice
    dynamic_update_slice gather neg pad reduce_sum reduce_window_sum reshape rev scatter scatter-add
    select_n slice split squeeze stack sub tile transpose unstack""".split()  # noqa: SIM905
)
# A clear value that changes from round to round can be an operand of these alone. Elsewhere it is
# an index or a matrix, which the steps of each round would have to be made for.
_TAKES_VARYING = {"add", "add_any", "sub", "mul", "div"}


def _reached(nodes: Sequence[Node], start: set[Value]) -> set[Value]:
    found = set(start)
    for node in nodes:
        if any(isinstance(x, Value) and x in found for x in node.operands):
            found.update(node.results)
    return found


def _levels(nodes: Sequence[Node], carries: Sequence[Value], updates: Sequence[Operand]) -> int:
    """Roughly, from one round's carry to the next one's."""
    levels = dict.fromkeys(carries, 0)
    for node in nodes:
        values = [x for x in node.operands if isinstance(x, Value)]
        if own := [levels[x] for x in values if x in levels]:
            is_scaling = node.name in _PRODUCTS or (
                node.name == "div" and values == [node.operands[0]]
            )
            added = 0 if node.name in _LINEAR else 2 * (len(values) - 1) if is_scaling else 4
            added = 2 if node.name in ("square", "integer_pow") else added
            levels.update(dict.fromkeys(node.results, max(own) + added))
    return max((levels.get(x, 0) for x in updates if isinstance(x, Value)), default=0)


def _private_values(whole: Loop, operands: Sequence[Any]) -> set[Value]:
    """A carry that starts clear becomes private if its update is."""
    carries = whole.parted(whole.inputs)[1]
    found = {x for x, given in zip(whole.inputs, operands, strict=True) if isinstance(given, Value)}
    while True:
        found = _reached(whole.nodes, found)
        pairs = zip(carries, whole.outputs, strict=False)
        if not (
            more := {x for x, update in pairs if isinstance(update, Value) and update in found}
            - found
        ):
            return found
        found |= more


def _clear_rounds(
    whole: Loop, operands: Sequence[Any], private: set[Value], wanted: list[Operand]
) -> tuple[dict[Value, Any], list[np.ndarray]]:
    """Runs all that is clear. Gives the last carries, and the wanted values of all rounds."""
    given = dict(zip(whole.inputs, operands, strict=True))
    _, carries, items = (
        [x for x in part if x not in private] for part in whole.parted(whole.inputs)
    )
    updates = dict(zip(whole.parted(whole.inputs)[1], whole.outputs, strict=False))
    nodes = [node for node in whole.nodes if node.results[0] not in private]

    def body(carry: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        values = evaluate(nodes, dict(zip(carries + items, carry + rows, strict=True)))
        read = [
            values[x] if isinstance(x, Value) else x for x in [*map(updates.get, carries), *wanted]
        ]
        return read[: len(carries)], read[len(carries) :]

    first, rows = ([given[x] for x in part] for part in (carries, items))
    last, stacked = jax.lax.scan(body, first, rows, whole.length)
    return dict(zip(carries, last, strict=True)), list(map(np.asarray, stacked))


def kept(whole: Loop, operands: Sequence[Any]) -> tuple[Loop, list[Any], list[Any]] | None:
    """The private part of a loop and its operands, unless the loop is better unrolled.

    Also returns the whole loop's results, with None for each that the private part gives.
    """
    private = _private_values(whole, operands)
    given = dict(zip(whole.inputs, operands, strict=True))
    constants, carries, items = whole.parted(whole.inputs)
    updates, rows = whole.outputs[: len(carries)], whole.outputs[len(carries) :]

    def is_private(x: Operand) -> bool:
        return isinstance(x, Value) and x in private

    outputs = [y for x, y in zip(carries, updates, strict=True) if x in private]
    own, outputs = [x for x in carries if x in private], outputs + list(filter(is_private, rows))
    nodes = [node for node in live(whole.nodes, outputs) if node.results[0] in private]
    uses = [(x, node.name) for node in nodes for x in node.operands] + [(x, "add") for x in outputs]
    varying = [(x, name) for x, name in uses if isinstance(x, Value) and x not in private]
    clear = list(dict.fromkeys(x for x, _ in varying))
    items = [x for x in items if x in private]
    if (
        whole.length > MAX_ROUNDS
        or whole.length * _levels(nodes, own, outputs[: len(own)]) < _LEAST_LEVELS
        or any(name not in _TAKES_VARYING for _, name in varying)
        or not all(jnp.issubdtype(x.dtype, jnp.floating) for x in [*own, *clear, *outputs])
        or not all(x.size for x in [*own, *clear, *items, *outputs])
    ):
        return None
    clear_rows = [x for x in rows if not is_private(x)]
    last, stacked = _clear_rounds(whole, operands, private, [*clear, *clear_rows])
    inputs = [*constants, *own, *items]
    loop = Loop(whole.length, len(constants), len(own), [*inputs, *clear], nodes, outputs)
    rest = iter(stacked[len(clear) :])
    results = [*map(last.get, carries), *(None if is_private(x) else next(rest) for x in rows)]
    return loop, [*map(given.get, inputs), *stacked[: len(clear)]], results
