"""Places examples and elements in slots.

With one lane, an example is packed into few ciphertexts. With a lane for every slot, each element
has a ciphertext, and a linear step is `matrix @ ciphertexts`, with no rotation. Between the two,
several examples share the diagonals of a packed one. A batch takes whichever is estimated fastest.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from jax_he import ckks
from jax_he._compile.graph import refusal
from jax_he._compile.reals import steps
from jax_he._compile.reals.registers import Hint
from jax_he._compile.reals.schedules import Entries, Placement, Schedule, bits_of, power_of_two
from jax_he._compile.reals.steps import Input, Linear, Polynomial, Step

GIB = 1 << 30
# A layout is refused above the first, and above the second is taken only if all others are too.
MOST_BYTES, _ROOMY_BYTES = 64 * GIB, 24 * GIB
_POLYNOMIAL_BYTES = 6 * GIB
# In key switches: sending or moving a ciphertext, and one weight of `matrix @ ciphertexts`.
_CIPHERTEXT_COST, _WEIGHT_COST = 0.5, 0.002
# A matrix with at most this many weights in a row picks its operands, and is not stored whole.
FEW_WEIGHTS = 4
_MOST_INTERLEAVED, _FURTHEST_INTERLEAVED = 16, 256


def _products(step: Step) -> float:
    if isinstance(step, Polynomial):
        return 2 * math.sqrt(len(step.coefficients)) + step.depth
    return step.depth


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    steps: Sequence[Step]
    params: ckks.Parameters
    lanes: int
    groups: int  # of as many examples as there are lanes
    placements: list[Placement]
    known: dict[int, Schedule] = dataclasses.field(default_factory=dict)

    @property
    def is_packed(self) -> bool:
        return self.lanes < self.params.slots

    @functools.cached_property
    def levels(self) -> list[int]:
        """At which each step takes its operands."""
        return [self.params._least_level + left for left in steps.depths_left(self.steps)]

    def schedule(self, i: int) -> Schedule:
        if i not in self.known:
            step = self.steps[i]
            assert isinstance(step, Linear)
            entries = Entries.of(step.matrix, [self.placements[k] for k in step.sources])
            self.known[i] = Schedule(entries, self.placements[i])
        return self.known[i]

    @property
    def guard_period(self) -> int:
        return max((self.placements[i].period for i in steps.guards(self.steps)), default=1)

    @property
    def rotations(self) -> list[int]:
        """In slots."""
        found = set(bits_of(self.guard_period - 1))
        for i, step in enumerate(self.steps):
            if isinstance(step, Linear) and self.is_packed:
                found |= self.schedule(i).rotations
        return [step * self.lanes for step in sorted(found)]

    def pieces(self, i: int) -> int:
        """A polynomial holds many powers at once, so it takes a large register in pieces."""
        count, each = self.placements[i].ciphertexts, 16 * self.levels[i] * self.params.degree
        needed = count * 2 * _products(self.steps[i]) * each / _POLYNOMIAL_BYTES
        return min(power_of_two(math.ceil(needed) or 1), count)

    def _demands(self, i: int) -> tuple[float, float, float]:
        """For a group: the cost, the ciphertexts held at once, and the stored polynomials."""
        step, count = self.steps[i], self.placements[i].ciphertexts
        if not isinstance(step, Linear):
            held = count * (2 + 2 * _products(step) / self.pieces(i))
            return count * (_products(step) + _CIPHERTEXT_COST), held, 0
        if self.is_packed:
            own = self.schedule(i)
            picked = 0 if own.operands is None else own.operands.size
            held = (2 * own.inputs + picked) * len(own.babies) + 3 * count * len(own.giants)
            return own.cost, held, math.prod(own.shape)
        rows, columns = step.matrix.shape
        if (most := int(np.diff(step.matrix.indptr).max())) <= FEW_WEIGHTS:
            return rows * (most + 1) * _CIPHERTEXT_COST, columns + 2 * rows * (most + 1), 0
        cost = rows * columns * _WEIGHT_COST + (rows + columns) * _CIPHERTEXT_COST
        return cost, columns + 2 * rows, 4 * rows * columns / self.params.degree

    @functools.cached_property
    def _totals(self) -> np.ndarray:
        demands = np.array([self._demands(i) for i in range(len(self.steps))])
        return demands * np.array(self.levels)[:, None]

    @property
    def cost(self) -> float:
        """Stored polynomials are read once for all groups."""
        return float(self._totals[:, 0].sum() * self.groups + self._totals[:, 2].sum() / 10)

    @property
    def working_bytes(self) -> int:
        """Of one group, at the peak."""
        return int(self._totals[:, 1].max()) * 16 * self.params.degree

    @property
    def stored_bytes(self) -> int:
        return int(self._totals[:, 2].sum() * 8 * self.params.degree)

    @property
    def bytes(self) -> int:
        return self.working_bytes + self.stored_bytes


def _placed(index: np.ndarray, positions: int) -> Placement:
    """Leaves out the ciphertexts that would be empty."""
    period = min(power_of_two(index.max() + 1), positions)
    ciphertext = np.unique(index // period, return_inverse=True)[1]
    return Placement(ciphertext * period + index % period, period)


def _input_placement(shape: tuple[int, ...], positions: int) -> Placement:
    """Axes are padded to powers of two if that is free, so that a convolution's offsets have few
    bits."""
    plain = _placed(np.arange(math.prod(shape)), positions)
    if len(shape) < 2:
        return plain
    index = np.ravel_multi_index(tuple(np.indices(shape)), tuple(map(power_of_two, shape)))
    padded = _placed(index.ravel(), positions)
    is_free = (padded.period, padded.ciphertexts) == (plain.period, plain.ciphertexts)
    return padded if is_free else plain


def _interleavings(bases: np.ndarray, block: int, most: int) -> list[int]:
    """Shifts at which copies of these positions miss each other, as after a stride."""
    used = np.zeros(block, bool)
    shifts: list[int] = []
    for shift in range(min(block, _FURTHEST_INTERLEAVED)):
        if len(shifts) < most and not used[moved := (bases + shift) % block].any():
            used[moved] = True
            shifts.append(shift)
    return shifts


def _shifted(schedule: Schedule, block: int) -> Schedule:
    """With the result moved so that the offsets within a block start at 0."""
    index, period = schedule.result
    offsets = np.flatnonzero(np.bincount(schedule.offsets % min(block, period), minlength=1))
    if not len(offsets):
        return schedule
    gaps = np.diff(offsets, prepend=offsets[-1] - min(block, period))
    if not (first := offsets[gaps.argmax()]):
        return schedule
    moved = index // period * period + (index + first - min(block, period)) % period
    return Schedule(schedule.entries, Placement(moved, period))


def _candidates(entries: Entries, anchors: np.ndarray, positions: int) -> Iterator[Schedule]:
    """The rows in order, or each at its anchor. Rows with one anchor go to successive blocks."""
    yield Schedule(entries, _placed(np.arange(len(anchors)), positions))
    places = (entries.ciphertext * entries.period.max() + entries.position)[anchors.clip(0)]
    bases, inverse, counts = np.unique(places, return_inverse=True, return_counts=True)
    if len(bases) == 1:
        return
    ranks = np.empty_like(inverse)
    ranks[np.argsort(inverse, kind="stable")] = np.arange(len(ranks)) - np.repeat(
        np.cumsum(counts) - counts, counts
    )
    whole = power_of_two(bases.max() + 1)
    least = next(n for n in bits_of(2 * whole - 1) if len(np.unique(bases % n)) == len(bases))
    for block in sorted({least, min(2 * least, whole)} | ({whole} if ranks.max() == 0 else set())):
        shifts = _interleavings(bases, block, min(counts.max(), _MOST_INTERLEAVED))
        for count in sorted({1, power_of_two(len(shifts) + 1) // 2}):
            index = ranks // count * block + (places + np.array(shifts)[ranks % count]) % block
            yield _shifted(Schedule(entries, _placed(index, positions)), block)


def _layout(
    program: Sequence[Step], hints: list[Hint], params: ckks.Parameters, lanes: int, batch: int
) -> Layout:
    positions, sizes = params.slots // lanes, steps.sizes(program)
    layout = Layout(program, params, lanes, -(-batch // lanes), [])
    # What each further ciphertext of a register would cost the steps that read it.
    burdens = [0.0] * len(program)
    for i, step in reversed(list(enumerate(program))):
        for source in step.sources:
            burdens[source] += 4 if isinstance(step, Linear) else _products(step) + burdens[i]
    for i, (step, hint) in enumerate(zip(program, hints, strict=True)):
        like = hint.like if isinstance(step, Input | Linear) else step.sources[0]
        if like is not None:
            placement = layout.placements[like]
        elif positions == 1:
            placement = Placement(np.arange(sizes[i]), 1)
        elif isinstance(step, Linear):
            assert hint.anchors is not None
            entries = Entries.of(step.matrix, [layout.placements[k] for k in step.sources])
            found = _candidates(entries, hint.anchors, positions)
            best = min(found, key=lambda x: x.cost + burdens[i] * x.result.ciphertexts)
            layout.known[i], placement = best, best.result
        else:
            placement = _input_placement(hint.shape, positions)
        layout.placements.append(placement)
    return layout


def cheapest(
    program: Sequence[Step], hints: list[Hint], params: ckks.Parameters, batch: int
) -> Layout:
    most = min(power_of_two(batch), params.slots)
    # With fewer lanes than leave a position for every element, slots would only lie empty.
    least = min(max(params.slots // power_of_two(4 * max(steps.sizes(program))), 1), most)
    counts = {*bits_of(2 * most - least)} | ({params.slots} if batch > 1 else set())
    layouts = (_layout(program, hints, params, lanes, batch) for lanes in sorted(counts))
    best = min(layouts, key=lambda x: (max(x.bytes, _ROOMY_BYTES), x.cost))
    if best.bytes > MOST_BYTES:
        raise refusal(
            hints[int(best._totals[:, 1:].sum(1).argmax())].site,
            f"The program would take {best.bytes / GIB:.0f} GiB, and the limit is "
            f"{MOST_BYTES // GIB}. Its largest step is below",
            "Use smaller layers, or less depth",
        )
    return best
