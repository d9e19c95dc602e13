"""Primitives that move, sum or multiply elements, as lists of the elements that they combine."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_he._compile.nodes import Node, Value
from jax_he._compile.reals.affine import Affine
from jax_he._compile.reals.samples import apply_widely

MAX_TERMS = 1 << 26

_ALL = slice(None)
# The operands that each primitive moves. Its others are indices.
MOVES = {
    **dict.fromkeys(["broadcast_in_dim", "concatenate", "pad", "rev", "slice", "split"], _ALL),
    **dict.fromkeys(["squeeze", "stack", "tile", "transpose", "unstack"], _ALL),
    **dict.fromkeys(["dynamic_slice", "gather", "reshape"], slice(1)),
    "dynamic_update_slice": slice(2),
    "scatter": slice(0, 3, 2),
    "select_n": slice(1, None),
}
# Linear in these operands, and rare enough to be read off from their effect on each unit vector.
PROBED = {"cumsum": _ALL, "scatter-add": slice(0, 3, 2), "scatter-sub": slice(0, 3, 2)}


class Terms(NamedTuple):
    """Element `result[k]` gains `left[k]`, times `right[k]` if there is a second operand."""

    result: np.ndarray
    left: np.ndarray
    right: np.ndarray


def numbered(shape: Sequence[int]) -> np.ndarray:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def data_places(node: Node) -> range:
    places = range(len(node.operands))[(MOVES | PROBED)[node.name]]
    if any(isinstance(x, Value) for i, x in enumerate(node.operands) if i not in places):
        problem = "An index depends on a private value"
        raise node.refusal("Have the client send a one-hot vector, and multiply by it", problem)
    return places


def moved(node: Node, data: list[Affine]) -> list[Affine]:
    """Runs the primitive on the numbers of the elements."""
    operands: list[Any] = list(node.operands)
    start = 0
    for place, part in zip(data_places(node), data, strict=True):
        operands[place], start = numbered(operands[place].shape) + start, start + part.size
    changed = {}
    if node.name == "gather":
        fill = node.params["fill_value"]
        data, changed = [*data, Affine.constant(fill or 0)], {"fill_value": start}
    results = [np.asarray(x).ravel() for x in node.apply(*operands, **changed)]
    if changed and (fill is None or not np.isfinite(fill)) and (results[0] == start).any():
        raise node.refusal("Keep it within the array", "An index is out of range")
    whole = Affine.joined(data)
    return [whole.taken(indices) for indices in results]


def _require_few(node: Node, count: int) -> None:
    if count > MAX_TERMS:
        problem = f"{node.name} has {count} terms for one example, and the limit is {MAX_TERMS}"
        raise node.refusal("Use a smaller layer, or give the examples by batch=", problem)


def probed(node: Node, data: list[Affine]) -> Affine:
    places, whole = data_places(node), Affine.joined(data)
    _require_few(node, whole.size * max(whole.size, node.results[0].size))

    def effect(vector: jax.Array) -> jax.Array:
        operands: list[Any] = list(node.operands)
        for place in places:
            size, shape = operands[place].size, operands[place].shape
            operands[place], vector = vector[:size].reshape(shape), vector[size:]
        return apply_widely(node, *operands)[0].ravel()

    matrix = np.asarray(jax.jit(jax.vmap(effect))(np.eye(whole.size))).T
    rows, columns = matrix.nonzero()
    return whole.mapped(len(matrix), rows, columns, matrix[rows, columns], node.site)


def _terms(node: Node, result: Any, left: Any, right: Any, exists: Any = True) -> Terms:
    arrays = np.broadcast_arrays(result, left, right, exists)
    _require_few(node, arrays[0].size)
    return Terms(*(x[arrays[3]] for x in arrays[:3]))


def _grouped(shape: Sequence[int], first: Sequence[int], last: Sequence[int]) -> np.ndarray:
    """The elements along three axes: the first axes, the other ones, and the last axes."""
    groups = first, [i for i in range(len(shape)) if i not in (*first, *last)], last
    sizes = [math.prod(shape[i] for i in group) for group in groups]
    return numbered(shape).transpose([i for group in groups for i in group]).reshape(sizes)


def _dot(node: Node) -> Terms:
    contracted, batch = node.params["dimension_numbers"]
    left, right = (_grouped(node.operands[i].shape, batch[i], contracted[i]) for i in (0, 1))
    result = numbered((*left.shape[:2], right.shape[1], 1))
    return _terms(node, result, left[:, :, None], right[:, None])


def _windows(*axes: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The element [outputs, taps] under each tap, or -1 for padding, and the order of the taps.

    The first is the one that makes up for the padding, so that it always meets an element.
    """
    under: np.ndarray = np.zeros((1, 1), np.int32)
    first = 0
    for size, outputs, taps, stride, (before, _), spread, tap_spread in zip(*axes, strict=True):
        places = np.arange(outputs)[:, None] * stride + np.arange(taps) * tap_spread - before
        own = np.where((places % spread == 0) & (places < size * spread), places // spread, -1)
        outer, inner = under[:, None, :, None], own[None, :, None, :]
        under = np.where((outer < 0) | (inner < 0), -1, outer * size + inner)
        under = under.reshape(len(under) * outputs, under.shape[2] * taps)
        first = first * taps + min(max(before // tap_spread, 0), taps - 1)
    order = np.roll(np.arange(under.shape[1]), -first)
    return under[:, order], order


def windows(node: Node) -> np.ndarray:
    """For each element of a reduction's result, those of its operand, or -1 for padding."""
    if "axes" in node.params:
        return _grouped(node.operands[0].shape, (), node.params["axes"])[0]
    names = "window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation"
    _require_few(node, node.results[0].size * math.prod(node.params[names[0]]))
    shapes = node.operands[0].shape, node.results[0].shape
    return _windows(*shapes, *(node.params[name] for name in names))[0]


def _sum(node: Node) -> Terms:
    under = windows(node)
    return _terms(node, np.arange(len(under))[:, None], under, 0, under >= 0)


def _convolution(node: Node) -> Terms:
    params = node.params
    if params["batch_group_count"] != 1:
        raise node.refusal("Use feature groups", "A convolution has groups of its batch")
    values = zip((*node.operands, *node.results), params["dimension_numbers"], strict=True)
    # Each is [batch or filters, channels, *space].
    arrays = [numbered(x.shape).transpose(order) for x, order in values]
    _require_few(node, arrays[2].size * math.prod(arrays[1].shape[1:]))
    names = "window_strides", "padding", "lhs_dilation", "rhs_dilation"
    spaces = (arrays[i].shape[2:] for i in (0, 2, 1))
    under, order = _windows(*spaces, *(params[name] for name in names))
    image, kernel, result = (x.reshape(*x.shape[:2], math.prod(x.shape[2:])) for x in arrays)
    filters, width, _ = kernel.shape
    group = np.arange(filters) // (filters // params["feature_group_count"])
    channels = group[:, None] * width + np.arange(width)
    # The terms are [batch, filters, channels of a group, outputs, taps].
    left = image[:, channels][..., under]
    return _terms(node, result[:, :, None, :, None], left, kernel[:, :, None, order], under >= 0)


CONTRACTIONS = {
    "reduce_sum": _sum,
    "reduce_window_sum": _sum,
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
}
