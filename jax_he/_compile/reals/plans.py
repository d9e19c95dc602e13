"""A packed linear step whole: its parts, and the rotations before and after their diagonals."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jax_he._compile.reals import pools
from jax_he._compile.reals.pools import OTHER, VACANT, Pooling
from jax_he._compile.reals.positions import Entries, Placement, bits_of
from jax_he._compile.reals.schedules import Cost, Hoisting, Schedule, sum_stages
from jax_he._compile.reals.steps import Linear

# Sources share their diagonals' steps if their numbers of weights are within this factor.
_ALIKE = 2


# The entries that are left, the classes of their ciphertexts, and the pools.
_Choice = tuple[Entries, np.ndarray, tuple[int, ...]]


class Source(NamedTuple):
    placement: Placement
    is_clean: bool  # whether its unused positions hold zeros


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """The sum of its parts, which start with the widest, so that they share their folds.

    Attributes:
      parts: the places of some sources among the step's, and the schedule of their columns.
      copies: for each ciphertext of the result, the computed one that it is.
      spreads: before that, each gains itself, rotated by each of these.
      is_clean: whether its unused positions hold zeros.
    """

    parts: list[tuple[list[int], Schedule]]
    result: Placement
    copies: np.ndarray
    spreads: tuple[int, ...] = ()
    is_clean: bool = True

    @property
    def computed(self) -> int:
        return int(self.copies.max()) + 1

    def folds(self, part: int) -> list[int]:
        """The rotations that follow a part, and bring the sum to the next one's period."""
        widths = [own.width for _, own in self.parts] + [self.result.period]
        return bits_of(widths[part] - widths[part + 1])

    @property
    def _sums(self) -> Iterator[tuple[int, Sequence[int]]]:
        for part in range(len(self.parts)):
            yield self.computed, self.folds(part)
        yield self.computed, self.spreads

    @functools.cached_property
    def cost(self) -> Cost:
        own = [x.cost for _, x in self.parts] + [Cost.of_sums(*x) for x in self._sums]
        return sum(own, Cost(0, 0, 0))

    @property
    def rotations(self) -> set[int]:
        sums = [*self._sums, *((own.inputs, own.pools) for _, own in self.parts)]
        stages = (stage for _, steps in sums for stage in sum_stages(steps))
        return set().union(*stages, *(own.rotations for _, own in self.parts))

    @property
    def diagonals(self) -> int:
        return sum(math.prod(own.shape) for _, own in self.parts)


def _grid(numbers: np.ndarray, index: np.ndarray, period: int, count: int, fill: Any) -> np.ndarray:
    grid = np.repeat(np.broadcast_to(fill, count), period)
    grid[index] = numbers
    return grid.reshape(count, period)


class _Part:
    """The columns of some sources."""

    def __init__(self, matrix: Any, sources: list[Source]) -> None:
        self._matrix, self._sources = matrix, sources
        self.entries = Entries.of(matrix, [x.placement for x in sources])
        self._counts = [x.placement.ciphertexts for x in sources]
        self._known: dict[int, list[_Choice]] = {}

    @functools.cached_property
    def _held(self) -> np.ndarray:
        entries, period = self.entries, self._sources[0].placement.period
        fill = np.repeat([VACANT if x.is_clean else OTHER for x in self._sources], self._counts)
        index = entries.ciphertext * period + entries.position
        return _grid(pools.numbers(self._matrix.T.tocsr()), index, period, len(fill), fill)

    def _choices(self, below: int) -> list[_Choice]:
        if below not in self._known:
            found = pools.poolings(self._held, below)
            self._known[below] = [(self.entries.pooled(x), x.classes, x.steps) for x in found]
        return self._known[below]

    def schedule(self, result: Placement, rows: np.ndarray | None, hoisting: Hoisting) -> Schedule:
        """The cheapest, for all rows or for those that a mask keeps."""
        shifts, apart = self._sources[0].placement.shifts, np.arange(sum(self._counts))
        choices = [(self.entries.shifted(shifts, result) if shifts else self.entries, apart, ())]
        # Folds do the steps from the result's period on, and on fewer ciphertexts.
        found = (
            Schedule(x if rows is None else x.only(rows[x.rows]), result, classes, steps, hoisting)
            for x, classes, steps in [*choices, *([] if shifts else self._choices(result.period))]
        )
        return min(found, key=lambda x: float(x.cost))


class Planner:
    """Plans one step, for any placement of its result."""

    def __init__(
        self, step: Linear, sources: list[Source], may_spill: bool, hoisting: Hoisting
    ) -> None:
        """With `may_spill`, the result's unused positions may hold copies of its elements."""
        self._matrix, self._may_spill, self._hoisting = step.matrix, may_spill, hoisting
        starts = np.cumsum([0, *(len(x.placement.index) for x in sources)])
        weights = np.histogram(step.matrix.indices, starts)[0]
        groups: list[list[int]] = []
        for k, source in enumerate(sources):
            for group in groups:
                one, other = sources[group[0]].placement, source.placement
                is_alike = 1 / _ALIKE <= weights[k] / max(weights[group[0]], 1) <= _ALIKE
                if is_alike and one.period == other.period and not one.shifts + other.shifts:
                    group.append(k)
                    break
            else:
                groups.append([k])
        self._parts = []
        for group in groups:
            columns = np.concatenate([np.arange(starts[k], starts[k + 1]) for k in group])
            own = step.matrix if len(groups) == 1 else step.matrix[:, columns]
            self._parts.append((group, _Part(own, [sources[k] for k in group])))

    @property
    def largest(self) -> Entries:
        """The part with the most weights."""
        return max((part.entries for _, part in self._parts), key=lambda x: len(x.rows))

    @functools.cached_property
    def _row_numbers(self) -> np.ndarray:
        return pools.numbers(self._matrix)

    def _spread(self, result: Placement, pooling: Pooling | None) -> Plan:
        rows, computed = None, result
        if pooling:
            ciphertext, position = np.divmod(result.index, result.period)
            rows = pooling.kept[:, ::-1][ciphertext, position]
            computed = result._replace(index=pooling.classes[ciphertext] * result.period + position)
        parts = [
            (group, part.schedule(computed, rows, self._hoisting)) for group, part in self._parts
        ]
        parts.sort(key=lambda pair: -pair[1].width)
        if not pooling:
            return Plan(parts, result, np.arange(result.ciphertexts))
        return Plan(parts, result, pooling.classes, pooling.steps, not pooling.uses_vacant)

    def best(self, results: Iterable[Placement], burden: float) -> Plan:
        """Of several placements, where each ciphertext of the result costs so much more."""
        plans = map(self.plan, results)
        return min(plans, key=lambda x: float(x.cost) + burden * x.result.ciphertexts)

    def plan(self, result: Placement) -> Plan:
        fill = VACANT if self._may_spill else OTHER
        held = _grid(self._row_numbers, result.index, result.period, result.ciphertexts, fill)
        # A rotation copies downwards, so rows pair up from the last.
        choices = [None, *pools.poolings(held[:, ::-1], result.period)]
        return min((self._spread(result, x) for x in choices), key=lambda x: float(x.cost))
