"""Runs the steps of a layout on ciphertexts [groups, ciphertexts]."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jax_he import ckks
from jax_he._compile.reals import matrices, polynomials, steps
from jax_he._compile.reals.layouts import MOST_PAIRS, Layout
from jax_he._compile.reals.positions import bits_of
from jax_he._compile.reals.rotations import Rotations
from jax_he._compile.reals.steps import Bootstrap, Check, Input, Linear, Polynomial, Product
from jax_he._ring.batched import concatenate, stack
from jax_he._runtime.graphs import end_graph

Ciphertext = ckks.Ciphertext

# A graph ends with the step that takes it past so many microseconds. A launch takes far less.
_GRAPH_TIME = 300.0


def _bootstrapped_pairs(x: Ciphertext, bound: float, keys: Any) -> Ciphertext:
    """Two real ciphertexts a and b, along the last axis, as (a + X^(N/2) b) / 2.

    That power of X is i or -i in each slot. A ciphertext is halved by calling its scale larger.
    """
    quarter_turn = np.array(x.params.slots)
    both = x[..., 0] + x[..., 1]._shifted(quarter_turn)
    fresh = ckks.bootstrap(both._at_scale(2 * x.scale), keys, bound / 2)
    conjugate = ckks.conjugate(fresh, keys)
    return stack([fresh + conjugate, (conjugate - fresh)._shifted(quarter_turn)], -1)


def _bootstrapped(x: Ciphertext, bound: float, keys: Any) -> Ciphertext:
    groups, count = x.shape
    if count == 1:
        return ckks.bootstrap(x, keys, bound, real=True)
    pieces = -(-count // (2 * MOST_PAIRS))
    even = x[:, np.arange(count + -count % (2 * pieces)) % count] if count % (2 * pieces) else x
    parts = even.reshape(groups, pieces, -1, 2).transpose(1, 0, 2, 3)
    if pieces == 1:
        fresh = _bootstrapped_pairs(parts, bound, keys)
    else:
        fresh = jax.lax.map(lambda part: _bootstrapped_pairs(part, bound, keys), parts)
    return fresh.transpose(1, 0, 2, 3).reshape(groups, -1)[:, :count]


@dataclasses.dataclass
class Evaluation:
    """Of a whole program, or of one round of a loop."""

    layout: Layout
    weights: dict[int, matrices.Weights]
    keys: Any
    groups: int
    registers: dict[int, Ciphertext] = dataclasses.field(default_factory=dict)
    # The guard is the sum of these roots' squares and of these sums, over its period.
    roots: list[Ciphertext] = dataclasses.field(default_factory=list)
    sums: list[Ciphertext] = dataclasses.field(default_factory=list)

    def _operands(self, i: int) -> list[Ciphertext]:
        level = self.layout.levels[i]
        return [ckks.mod_switch(self.registers[k], level) for k in self.layout.steps[i].sources]

    def _step(self, i: int) -> Ciphertext:
        layout, step, keys = self.layout, self.layout.steps[i], self.keys
        if isinstance(step, Check):
            x = self.registers[step.sources[0]]
            root = polynomials.checked(x, layout.levels[i], keys)
            self.roots.append(polynomials.weighted(layout, i, root))
            return x
        given = self._operands(i)
        if isinstance(step, Linear):
            return matrices.product(layout, i, self.weights[i], given, self.groups, keys)
        if isinstance(step, Polynomial):
            result, root = polynomials.polynomial(step, given[0], keys, layout.pieces(i))
            if step.guard:
                self.roots.append(polynomials.weighted(layout, i, root))
            return result
        if isinstance(step, Product):
            return ckks.multiply(given[0], given[1], keys)
        return _bootstrapped(given[0], step.bound, keys) if type(step) is Bootstrap else given[0]

    def _squares(self) -> list[Ciphertext]:
        roots = concatenate(self.roots, 1) if self.roots else None
        return self.sums + (
            [ckks.inner_product(roots, roots, self.keys)] if roots is not None else []
        )

    def _loop(self, start: int, end: int) -> None:
        layout, program, groups = self.layout, self.layout.steps, self.groups
        length, outputs = steps.repeats(program)[start], steps.stacked(program, start, end)
        stacks = {
            i: self.registers[step.sources[0]].reshape(groups, length, -1).transpose(1, 0, 2)
            for i, step in enumerate(program[:end])
            if i > start and isinstance(step, steps.Item)
        }

        def one_round(carry: Any, items: dict[int, Ciphertext]) -> Any:
            x, guard = carry
            known = self.registers | items | {start: x}
            inner = dataclasses.replace(self, registers=known, roots=[], sums=[guard])
            inner._steps(start + 1, end + 1)
            guard, *own = inner._squares()
            return (inner.registers[end], sum(own, guard)), [inner._operands(k)[0] for k in outputs]

        first = (
            self._operands(start)[0],
            matrices.zeros(layout.params, (groups,), layout.params._least_level),
        )
        (self.registers[end], guard), rows = jax.lax.scan(one_round, first, stacks, length)
        self.sums.append(guard)
        for k, row in zip(outputs, rows, strict=True):
            self.registers[k] = row.transpose(1, 0, 2).reshape(groups, -1)

    def _steps(self, i: int, stop: int) -> None:
        layout, ends, elapsed = self.layout, steps.loops(self.layout.steps), 0.0
        while i < stop:
            if i in ends and i not in self.registers:
                self._loop(i, i := ends[i])
            elif i not in self.registers:
                x = self._step(i)
                if (elapsed := elapsed + layout.times[i] / layout.repeats[i]) > _GRAPH_TIME:
                    x, elapsed = x._replace(_words=end_graph(x._words, 4)), 0.0
                self.registers[i] = x
            i += 1

    def reply(self, query: Ciphertext) -> Ciphertext:
        """The results, and then any guard. That has its sum in every position, and no one term."""
        layout, start = self.layout, 0
        for i, step in enumerate(layout.steps):
            if isinstance(step, Input):
                self.registers[i] = query[:, start : (start := start + layout.counts[i])]
        self._steps(0, len(layout.steps))
        result = self.registers[len(layout.steps) - 1]
        if not steps.watchers(layout.steps):
            return result
        first, *others = self._squares()
        total = sum(others, first) - polynomials.unused(layout) / layout.guard_period
        total = Rotations(self.keys, layout.lanes).folded(total, bits_of(layout.guard_period - 1))
        return concatenate([result, total[:, None]], 1)
