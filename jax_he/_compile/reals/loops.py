"""A loop of the graph as steps. Its whole carry is one register, so that one bootstrap serves."""

from collections.abc import Callable

import numpy as np

from jax_he._compile.nodes import Loop
from jax_he._compile.reals import samples, steps
from jax_he._compile.reals.affine import Affine
from jax_he._compile.reals.functions import Functions
from jax_he._compile.reals.listing import Hint
from jax_he._compile.reals.positions import power_of_two
from jax_he._compile.sites import Site


class _Carry:
    """Where the arrays of a carry are in its register, and in which units.

    Each starts at a multiple of its size, rounded up to a power of two, so that arrays of one shape
    have the same offsets to whatever they meet.
    """

    def __init__(self, history: list[np.ndarray]) -> None:
        self._units = [float(abs(x).max()) or 1 for x in history]
        sizes = [x.shape[1] for x in history]
        self._places = [np.arange(size) for size in sizes]
        taken = np.zeros(2 * sum(sizes), bool)
        for k in np.argsort(sizes, kind="stable")[::-1]:
            starts = range(0, len(taken), power_of_two(sizes[k]))
            self._places[k] += next(i for i in starts if not taken[i : i + sizes[k]].any())
            taken[self._places[k]] = True
        self.size = int(np.flatnonzero(taken)[-1]) + 1
        self.samples = np.zeros((self.size, (len(history[0]) - 1) * history[0].shape[2]))
        for x, places, unit in zip(history, self._places, self._units, strict=True):
            self.samples[places] = np.hstack(list(x[:-1])) / unit

    def parts(self, x: Affine) -> list[Affine]:
        pairs = zip(self._places, self._units, strict=True)
        return [x.taken(places).scaled(unit) for places, unit in pairs]

    def whole(self, parts: list[Affine]) -> Affine:
        scaled = [x.scaled(1 / unit) for x, unit in zip(parts, self._units, strict=True)]
        sources, places = np.zeros(self.size, int), np.concatenate(self._places)
        sources[places] = 1 + np.arange(len(places))
        return Affine.joined([Affine.constant(0), *scaled]).taken(sources)


class Loops(Functions):
    def _stack(self, x: Affine, length: int, site: Site) -> tuple[int, float, float]:
        """As `factor * register + offset`, where each round has ciphertexts of its own."""
        if (found := x.diagonal()) and not np.ptp([found[1], x.bias], 1).any():
            register, family = found[0], self._family(found[0])
            if family in self._unread:  # Its items can still go anywhere.
                self._unread ^= {family, -1 - register}
                for i, hint in enumerate(self.hints):
                    if hint.family == family:
                        self.hints[i] = hint._replace(rows=(length, -1 - register))
            if (rows := self.hints[register].rows) and rows[0] == length:
                return register, found[1][0], x.bias[0]
        register, unit = len(self.steps), self.magnitude(x)
        self.linear(x, site, (unit, 0))
        self.hints[register] = self.hints[register]._replace(rows=(length, -1 - register))
        return register, unit, 0

    def _item(self, stack: int, shape: tuple[int, ...], site: Site) -> Affine:
        length, rows = self._rounds, self.hints[stack].rows
        assert rows
        values = np.hstack(np.split(self.samples[stack], length))
        low, high = (x.reshape(length, -1) for x in self._bounds[stack])
        hint = Hint(site, rows[1], shape=shape)
        return self._add(steps.Item((stack,)), hint, values, (low.min(0), high.max(0)))

    def _after_loop(self, kind: type, source: int, site: Site) -> Affine:
        """The last round of a register, or with `Stack` all of them."""
        rounds, bounds = np.split(self.samples[source], self._rounds, 1), self._bounds[source]
        if kind is steps.Next:
            hint = Hint(site, self._family(source))
            return self._add(steps.Next((source,), 0), hint, rounds[-1].copy(), bounds)
        hint = Hint(site, len(self.steps), rows=(self._rounds, self._family(source)))
        bounds = np.tile(bounds[0], self._rounds), np.tile(bounds[1], self._rounds)
        return self._add(steps.Stack((source,)), hint, np.concatenate(rounds), bounds)

    def loop(
        self,
        loop: Loop,
        operands: list[Affine],
        site: Site,
        body: Callable[[list[Affine]], list[Affine]],
    ) -> list[Affine]:
        """`body` lowers the loop's nodes, from its inputs to its outputs."""
        constants, first, rows = loop.parted(operands)
        carry = _Carry(samples.carries(loop, list(map(self.sampled, operands))))
        stacks = [self._stack(x, loop.length, site) for x in rows]
        self.linear(carry.whole(first), site, (1, 0))
        start, outside = len(self.steps) - 1, dict(self._known)

        self._rounds, hint = loop.length, Hint(site, self._family(start), shape=(carry.size,))
        step, bounds = steps.Carry((start,), loop.length), (-steps.Check.BOUND, steps.Check.BOUND)
        current = carry.parts(self._add(step, hint, carry.samples, bounds))
        items = [
            self._item(stack, value.shape, site).scaled(factor, offset)
            for (stack, factor, offset), value in zip(
                stacks, loop.parted(loop.inputs)[2], strict=True
            )
        ]
        results = body([*constants, *current, *items])
        outputs = []
        for x in results[len(first) :]:
            self.linear(x, site, (unit := self.magnitude(x), 0))
            outputs.append((len(self.steps) - 1, unit))
        self.linear(carry.whole(results[: len(first)]), site, (1, 0), hint.family)

        last = carry.parts(self._after_loop(steps.Next, len(self.steps) - 1, site))
        last += [self._after_loop(steps.Stack, k, site).scaled(unit) for k, unit in outputs]
        self._rounds, self._known = 1, outside
        return last
