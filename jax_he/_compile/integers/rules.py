"""From a graph of primitives to registers."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy

from jax_he._compile.graph import Graph
from jax_he._compile.integers import elementwise
from jax_he._compile.integers.affine import Affine, Register, weighing
from jax_he._compile.integers.elementwise import Elementwise, Item, Table
from jax_he._compile.nodes import Node, Value
from jax_he._tracing.views import VIEWS

# The most entries of a matrix that is written out in full.
_MAX_ENTRIES = 1 << 26

# The primitives that only move elements, and the operands that those come from.
_MOVES = {
    **dict.fromkeys(["broadcast_in_dim", "dynamic_slice", "gather", "reshape"], slice(1)),
    **dict.fromkeys(["rev", "slice", "split", "squeeze", "tile", "transpose", "unstack"], slice(1)),
    **dict.fromkeys(["concatenate", "pad", "stack"], slice(None)),
    "dynamic_update_slice": slice(2),
    "scatter": slice(0, 3, 2),
}
# Those whose matrix is found by trying each element, and the operands that may be private.
_LINEAR = {"conv_general_dilated": (0, 1), "cumsum": (0,), "reduce_window_sum": (0,)}
_LINEAR |= {"scatter-add": (0, 2), "scatter_add": (0, 2)}
_PRIVATE_INDEX = "An index is private"
_COMPARE = "Compare it with each position, as in (x * (jnp.arange(n) == index)).sum()"


class Registers(NamedTuple):
    """A function as BFV can compute it. The inputs come first in `order`, and no other is dead."""

    order: list[Register]
    outputs: list[Register]


def _numbers(shape: Sequence[int]) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def _axes_last(shape: Sequence[int], axes: Sequence[int]) -> np.ndarray:
    """The elements' numbers, with these axes as one, at the end."""
    kept = [size for axis, size in enumerate(shape) if axis not in axes]
    moved = np.moveaxis(_numbers(shape), axes, range(len(kept), len(shape)))
    return moved.reshape(*kept, math.prod(shape[axis] for axis in axes))


class _Rules(Elementwise):
    def take(self, node: Node, operands: list[Item]) -> list[Item]:
        self.node, self.site, name = node, node.site, node.name
        if not any(x.size for x in node.results):
            return [np.zeros(x.shape, x.dtype) for x in node.results]
        if name in elementwise.NAMES:
            return [self.checked(self.elementwise(operands), node.results[0])]
        if name in _MOVES:
            return self._moved(operands)
        if name in _LINEAR:
            return [self.checked(self._probed(operands), node.results[0])]
        rules: dict[str, Callable[..., Affine]] = {
            "dot_general": self._dot,
            "reduce_sum": lambda x: self._summed(x, _axes_last(x.shape, node.params["axes"])),
            "reduce_prod": functools.partial(self._reduced, self.multiply),
            "reduce_max": functools.partial(self._reduced, self.maximum),
            "reduce_min": functools.partial(self._reduced, self.minimum),
        }
        if node.results[0].dtype.kind == "b":
            rules["reduce_and"] = functools.partial(self._reduced, self.multiply)
            rules["reduce_or"] = functools.partial(self._reduced, self.either)
        if name not in rules:
            raise node.refusal(
                "Return its operands and leave it to the client, or write it with arithmetic and "
                "comparisons"
            )
        return [self.checked(rules[name](*map(self.affine, operands)), node.results[0])]

    def checked(self, x: Item, value: Value) -> Item:
        if isinstance(x, Table) and x.entries.dtype == object:
            ends = x.entries.min(), x.entries.max()
        elif isinstance(x, Affine):
            ends = x.ends
        else:
            return x
        if (bits := max(map(abs, ends)).bit_length()) > elementwise.MAX_BITS:
            problem = f"A value may have {bits} bits, but the limit is {elementwise.MAX_BITS}"
            raise self.node.refusal("Narrow the inputs' ranges or the weights", problem)
        if not elementwise.is_integer(value.dtype):
            self.affine(np.zeros((), value.dtype))
        if not elementwise.never_wraps(value.dtype):
            self.require_held(value.dtype, *ends)
        if ends[0] == ends[1]:
            return Affine.constant(np.full(value.size, ends[0], object), value.shape)
        return x

    def _moved(self, operands: list[Item]) -> list[Item]:
        """Lets JAX move the elements' numbers, and then takes the elements."""
        node = self.node
        places = range(len(operands))[_MOVES[node.name]]
        if any(isinstance(x, Value) for i, x in enumerate(node.operands) if i not in places):
            return [self._indexed(*operands)]
        numbers, starts = list(node.operands), [0]
        for i in places:
            numbers[i] = _numbers(node.operands[i].shape) + starts[-1]
            starts.append(starts[-1] + node.operands[i].size)
        changes = {"fill_value": -1} if "fill_value" in node.params else {}
        results: list[Item] = []
        view = VIEWS.get(node.name)
        moved = [view(*numbers, **node.params)] if view else node.apply(*numbers, **changes)
        for picks in map(np.asarray, moved):
            if (picks < 0).any():
                raise node.refusal("Keep it within the array", "An index is out of range")
            first = operands[0]
            if isinstance(first, Table) and np.array_equal(picks.ravel(), range(first.base.size)):
                results.append(dataclasses.replace(first, shape=picks.shape))
                continue
            parts = [
                self.taken(self.affine(operands[i]), np.where(picks < end, picks - start, -1))
                for i, start, end in zip(places, starts, starts[1:], strict=False)
            ]
            while len(parts) > 1:  # In pairs, so that a long stack costs no more than n log n.
                parts = [*map(self.add, parts[::2], parts[1::2]), *parts[len(parts) & ~1 :]]
            results.append(parts[0])
        return results

    def _indexed(self, table: Item, index: Item, *rest: Item) -> Item:
        """A clear list at a private index is a lookup."""
        node, (result,) = self.node, self.node.results
        is_list = isinstance(table, np.ndarray) and table.ndim == 1 and not rest
        if not is_list or result.size != math.prod(index.shape):
            raise node.refusal(_COMPARE, _PRIVATE_INDEX)
        assert isinstance(table, np.ndarray) and not isinstance(index, np.ndarray)
        base = index.base if isinstance(index, Table) else index
        places = index.entries if isinstance(index, Table) else self.domain(index)
        if places.min() < 0 or places.max() >= len(table):
            problem = f"An index may be in [{places.min()}, {places.max()}], beyond a list's ends"
            raise node.refusal(f"Narrow its range, or clip it to {len(table)} values", problem)
        entries = table[places.astype(int)]
        is_integer = elementwise.is_integer(entries.dtype)
        return Table(base, elementwise.exact(entries) if is_integer else entries, result.shape)

    def _summed(self, x: Affine, picks: np.ndarray, weights: Any = 1) -> Affine:
        """Of the elements that the last axis picks."""
        shape = picks.shape[:-1]
        rows = (math.prod(shape), picks.shape[-1])
        weights = np.broadcast_to(weights, picks.shape).reshape(rows)
        return self.linear(weighing(picks.reshape(rows), weights, x.size), x, shape)

    def _reduced(self, combine: Callable[[Affine, Affine], Affine], x: Affine) -> Affine:
        """By halves."""
        picks = _axes_last(x.shape, self.node.params["axes"])
        if not picks.size:
            empty = np.zeros(x.shape, self.node.operands[0].dtype)
            return self.affine(np.asarray(self.node.apply(empty)[0]))
        while (count := picks.shape[-1]) > 1:
            first, second = picks[..., : -(count // 2)], picks[..., count // 2 :]
            other = self.taken(x, second)
            if count % 2 and combine == self.multiply:
                # The middle element is in both halves, which only a product minds.
                is_twice = np.broadcast_to(np.arange(second.shape[-1]) == 0, second.shape)
                other = self.taken(x, np.where(is_twice, -1, second)).shifted(is_twice.ravel() * 1)
            x = combine(self.taken(x, first), other)
            picks = _numbers(x.shape)
        return self.taken(x, picks[..., 0])

    def _require_room(self, entries: int) -> None:
        if entries > _MAX_ENTRIES:
            problem = f"{self.node.name} has {entries} terms, but the limit is {_MAX_ENTRIES}"
            raise self.node.refusal("Compile it for a part, and give the parts as a batch", problem)

    def _dot(self, x: Affine, y: Affine) -> Affine:
        shape, picks = self.node.results[0].shape, []
        for z, summed, batch in zip((x, y), *self.node.params["dimension_numbers"], strict=True):
            free = [axis for axis in range(len(z.shape)) if axis not in (*summed, *batch)]
            sizes = [math.prod(z.shape[axis] for axis in axes) for axes in (batch, free, summed)]
            picks.append(_numbers(z.shape).transpose((*batch, *free, *summed)).reshape(sizes))
        full = (*shape, picks[0].shape[-1])
        self._require_room(math.prod(full))
        spread = np.broadcast_arrays(picks[0][:, :, None], picks[1][:, None])
        left, right = (side.reshape(full) for side in spread)
        is_wide = max(map(abs, (*x.ends, *y.ends))) >> 63
        if not y.terms and not is_wide:
            total = self._summed(x, left, y.bias.astype(np.int64)[right])
        elif not x.terms and not is_wide:
            total = self._summed(y, right, x.bias.astype(np.int64)[left])
        else:
            products = self.multiply(self.taken(x, left), self.taken(y, right))
            total = self._summed(products, _numbers(full))
        if self.node.results[0].dtype.kind == "b":
            return self.affine(self.function(total, lambda count: count > 0))
        return total

    def _probed(self, operands: list[Item]) -> Affine:
        node, (result,) = self.node, self.node.results
        private = [i for i, x in enumerate(node.operands) if isinstance(x, Value)]
        if not set(private) <= set(_LINEAR[node.name]):
            raise node.refusal(_COMPARE, _PRIVATE_INDEX)
        if node.name.startswith("conv") and len(private) > 1:
            raise node.refusal("Make the image or the kernel clear, or use slices and products")
        xs = list(map(self.affine, operands))
        zeros = [x.bias * (i not in private) for i, x in enumerate(xs)]
        zeros = [z.astype(np.int64).reshape(x.shape) for z, x in zip(zeros, xs, strict=True)]
        changes = {"preferred_element_type": None} if node.name.startswith("conv") else {}
        if "update_jaxpr" in node.params:
            changes = {"update_jaxpr": _addition()}
        bias = np.asarray(node.apply(*zeros, **changes)[0]).ravel()
        total = Affine.constant(bias, result.shape)
        for i in private:
            self._require_room(xs[i].size * max(xs[i].size, result.size))

            def column(unit: Any, i: int = i) -> Any:
                return node.apply(*zeros[:i], unit, *zeros[i + 1 :], **changes)[0].ravel() - bias

            units = np.eye(xs[i].size, dtype=np.int64).reshape(-1, *xs[i].shape)
            matrix = scipy.sparse.csr_array(np.asarray(jax.vmap(column)(units)).T)
            total = self.add(total, self.linear(matrix, xs[i], result.shape))
        return total


def _addition() -> Any:
    return jax.make_jaxpr(jax.lax.add)(np.int64(0), np.int64(0)).jaxpr


def registers_of(graph: Graph) -> Registers:
    rules = _Rules()
    items: dict[Value, Item] = {
        value: rules.computed("input", value.shape, private.low, private.high)
        for value, private in zip(graph.inputs, graph.privates, strict=True)
    }
    needed = set(rules.registers)

    def read(operands: Sequence[Any]) -> list[Item]:
        return [items[x] if isinstance(x, Value) else x for x in operands]

    with jax.enable_x64(True):
        for node in graph.nodes:
            items.update(zip(node.results, rules.take(node, read(node.operands)), strict=True))
    outputs = [rules.held(rules.affine(x)) for x in read(graph.outputs)]
    needed.update(outputs)
    for register in reversed(rules.registers):
        if register in needed:
            needed.update(register.sources)
    return Registers([x for x in rules.registers if x in needed], outputs)
