"""Finds the maxima that only shift an exponent and then cancel, as in softmax and logsumexp.

Any other shift gives the same results. So this follows a change of each maximum by some s through
the graph, and sees whether it ever reaches a result, or a step that it cannot follow.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jax_he._compile.nodes import Node, Operand, Value

_MOVES = {"broadcast_in_dim", "reshape", "squeeze", "transpose"}


class _Change(NamedTuple):
    """Each element gains `times * s`, or is multiplied by the exponential of that."""

    is_factor: bool
    times: int
    maxima: np.ndarray  # for each element, the number of the maximum whose s that is


class _Lost(Exception):
    pass


def _combined(node: Node, changes: list[_Change | None], is_factor: bool, signs: Any) -> _Change:
    own = [(x, sign) for x, sign in zip(changes, signs, strict=True) if x]
    first, *others = (np.broadcast_to(x.maxima, node.results[0].shape) for x, _ in own)
    if any(x.is_factor != is_factor for x, _ in own) or any((x != first).any() for x in others):
        raise _Lost
    return _Change(is_factor, sum(x.times * sign for x, sign in own), first)


def _through(node: Node, changes: list[_Change | None], finite: set[Value]) -> _Change:
    x = next(filter(None, changes))
    clear = [y for y in node.operands if isinstance(y, np.ndarray)]
    match node.name:
        case "add" | "add_any" | "sub":
            return _combined(node, changes, False, (1, -1 if node.name == "sub" else 1))
        case "mul" | "div":
            return _combined(node, changes, True, (1, -1 if node.name == "div" else 1))
        case "neg":
            return x if x.is_factor else x._replace(times=-x.times)
        case "integer_pow" if x.is_factor:
            return x._replace(times=x.times * node.params["y"])
        case "exp" | "log" if x.is_factor == (node.name == "log"):
            return x._replace(is_factor=not x.is_factor)
        case "abs" if x.is_factor:
            return x
        case "max" if clear and (clear[0] == -np.inf).all():
            return x
        case "convert_element_type" if node.results[0].dtype.kind not in "biu":
            return x
        case "is_finite":
            finite.add(node.results[0])
            return x._replace(times=0)
        case "select_n" if node.operands[0] in finite and changes == [None, None, x]:
            return x
        case "reduce_sum" if x.is_factor and not np.ptp(x.maxima, node.params["axes"]).any():
            return x._replace(maxima=x.maxima.min(node.params["axes"]))
        case name if name in _MOVES:
            return x._replace(maxima=np.asarray(node.apply(x.maxima)[0]))
    raise _Lost


def cancels(maximum: Node, later: Sequence[Node], outputs: Sequence[Operand]) -> bool:
    (own,) = maximum.results
    changed = {own: _Change(False, 1, np.arange(own.size, dtype=np.int32).reshape(own.shape))}
    finite: set[Value] = set()
    for node in later:
        changes = [changed.get(x) if isinstance(x, Value) else None for x in node.operands]
        if any(changes):
            try:
                if (change := _through(node, changes, finite)).times:
                    changed[node.results[0]] = change
            except _Lost:
                return False
    return not any(isinstance(x, Value) and x in changed for x in outputs)
