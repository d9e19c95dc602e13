"""Chooses where the elements of each register go, among the positions of one lane."""

import collections
import math
from collections.abc import Iterator, Sequence

import numpy as np

from jax_he import ckks
from jax_he._compile.reals import costs, steps
from jax_he._compile.reals.listing import Listing
from jax_he._compile.reals.plans import Plan, Planner, Source
from jax_he._compile.reals.positions import Entries, Placement, bits_of, power_of_two
from jax_he._compile.reals.schedules import Hoisting
from jax_he._compile.reals.steps import Bootstrap, Check, Linear, Polynomial, Product, Step
from jax_he._compile.seam import Progress

_MOST_INTERLEAVED, _FURTHEST_INTERLEAVED = 64, 1024
# In key switches: what a ciphertext costs a linear step that reads it, and costs in bootstraps.
_READING_COST, _BOOTSTRAP_SHARE = 4, 40


class Planning:
    """The plans of a program's linear steps, which are made in order."""

    def __init__(self, program: Sequence[Step], hoisting: Hoisting) -> None:
        self._program, self._hoisting, self.readers = program, hoisting, steps.readers(program)
        self.plans: dict[int, Plan] = {}

    def _is_clean(self, i: int) -> bool:
        """Whether a register's unused positions hold zeros."""
        step = self._program[i]
        if isinstance(step, Linear):
            return self.plans[i].is_clean
        if isinstance(step, Polynomial | steps.Input):
            return not step.sources
        # A product's other factor, if that is a product too, is not followed.
        flat = (k for k in step.sources if not isinstance(self._program[k], Product))
        return any(map(self._is_clean, flat))

    def _may_spill(self, i: int) -> bool:
        """Whether its readers bear copies of its elements in its unused positions."""
        return bool(self.readers[i]) and all(
            self._may_spill(k) if kind is Bootstrap else kind in (Product, Check)
            for k in self.readers[i]
            if (kind := type(self._program[k]))
        )

    def planner(self, i: int, placements: Sequence[Placement]) -> Planner:
        """For those placements of its sources."""
        step = self._program[i]
        assert isinstance(step, Linear)
        sources = [
            Source(x, self._is_clean(k)) for k, x in zip(step.sources, placements, strict=True)
        ]
        return Planner(step, sources, self._may_spill(i), self._hoisting)


def _placed(index: np.ndarray, positions: int) -> Placement:
    """Leaves out the ciphertexts that would be empty."""
    period = min(power_of_two(index.max() + 1), positions)
    ciphertext = np.cumsum(np.bincount(index // period) > 0)[index // period] - 1
    return Placement(ciphertext * period + index % period, period)


def in_rows(row: Placement, count: int) -> Placement:
    """Of so many such registers end to end, each in ciphertexts of its own."""
    starts = np.arange(count)[:, None] * row.ciphertexts * row.period
    return Placement((starts + row.index).ravel(), row.period)


def _by_shape(shape: tuple[int, ...], positions: int, meets_broadcast: bool) -> Placement:
    """Axes are padded to powers of two if that is free, so that offsets along them have few bits.

    A matrix that meets a broadcast vector is padded at a cost, and is cut into bands of columns.
    Sums and broadcasts along either axis then take their rotations on one ciphertext.
    """
    plain = _placed(np.arange(math.prod(shape)), positions)
    if len(shape) < 2:
        return plain
    index = np.ravel_multi_index(tuple(np.indices(shape)), tuple(map(power_of_two, shape))).ravel()
    if meets_broadcast:
        rows, (row, column) = (
            math.prod(map(power_of_two, shape[:-1])),
            np.divmod(index, power_of_two(shape[-1])),
        )
        band = min(max(positions // rows, 1), power_of_two(shape[-1]))
        index = (column // band * rows + row) * band + column % band
    padded = _placed(index, positions)
    if meets_broadcast and padded.ciphertexts <= 2 * plain.ciphertexts:
        return padded
    return (
        padded
        if (padded.period, padded.ciphertexts) == (plain.period, plain.ciphertexts)
        else plain
    )


def _interleavings(bases: np.ndarray, block: int, most: int) -> list[int]:
    """Shifts at which copies of these positions miss each other, as after a stride."""
    used = np.zeros(block, bool)
    shifts: list[int] = []
    for shift in range(min(block, _FURTHEST_INTERLEAVED)):
        if len(shifts) < most and not used[moved := (bases + shift) % block].any():
            used[moved] = True
            shifts.append(shift)
    return shifts


def _from_zero(placement: Placement, entries: Entries, block: int) -> Placement:
    """Moved so that the offsets within a block start at 0."""
    index, period, block = placement.index, placement.period, min(block, placement.period)
    offsets = np.flatnonzero(np.bincount(entries.offsets(placement) & block - 1, minlength=1))
    if not len(offsets):
        return placement
    if not (first := offsets[np.diff(offsets, prepend=offsets[-1] - block).argmax()]):
        return placement
    return Placement(index // period * period + (index + first - block) % period, period)


def _anchored(places: np.ndarray, entries: Entries, positions: int) -> Iterator[Placement]:
    """Each row at the place of its anchor. Rows with one place go to successive blocks."""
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
            yield _from_zero(_placed(index, positions), entries, block)


def _candidates(
    planner: Planner, sources: list[Placement], anchors: np.ndarray, positions: int
) -> Iterator[Placement]:
    yield _placed(np.arange(len(anchors)), positions)
    if not sources:
        return
    width, starts = (
        max(x.period for x in sources),
        np.cumsum([0, *(x.ciphertexts for x in sources)]),
    )
    places = np.concatenate(
        [
            (start + x.index // x.period) * width + x.index % x.period
            for start, x in zip(starts, sources, strict=False)
        ]
    )[anchors.clip(0)]
    yield from _anchored(places, planner.largest, positions)
    if np.ptp(places // width):  # Sparse rows of several ciphertexts may share one.
        yield from _anchored(places % width, planner.largest, positions)


def _shifts(source: Placement, plan: Plan, positions: int) -> Iterator[tuple[int, ...]]:
    """For an input's repeats: the values that the highest bits of a matrix's offsets have."""
    offsets = plan.parts[0][1].offsets
    for bit in bits_of(int(np.bitwise_or.reduce(offsets)))[::-1]:
        found = np.unique(offsets & -bit).tolist()
        if (count := power_of_two(len(found))) * source.period > positions:
            return
        yield (*found, *found[-1:] * (count - len(found)))


class Placing(Planning):
    """A family is placed when its first register is needed."""

    def __init__(self, listing: Listing, params: ckks.Parameters, lanes: int, groups: int) -> None:
        super().__init__(listing.steps, Hoisting.of(params, groups))
        self._hints, self._positions = listing.hints, params.slots // lanes
        self._sizes = steps.sizes(listing.steps)
        self._members = collections.defaultdict(list)
        for i, hint in enumerate(listing.hints):
            self._members[hint.family].append(i)
        self._placed: dict[int, Placement] = {}
        # What each further ciphertext of a register would cost the steps that read it.
        self._burdens = [float(bool(params.bootstrap_moduli) * _BOOTSTRAP_SHARE)] * len(
            listing.steps
        )
        for i, step in reversed(list(enumerate(listing.steps))):
            for source in step.sources:
                own = costs.products(step) + self._burdens[i]
                self._burdens[source] += _READING_COST if isinstance(step, Linear) else own

    def _given(self, family: int, size: int) -> Placement | None:
        """Unless a linear step is to choose it."""
        if family not in self._placed:
            members = self._members[family]
            hints = [self._hints[i] for i in members]
            if rows := next((x.rows for x in hints if x.rows), None):
                row = self._of_family(rows[1], size // rows[0])
                self._placed[family] = in_rows(row, rows[0])
            elif shape := next((x.shape for x in hints if x.shape), None):
                own = (self._program[i] for i in members)
                meets = any(type(x) is Linear and x.matrix.shape[1] < size for x in own)
                self._placed[family] = _by_shape(shape, self._positions, meets)
        return self._placed.get(family)

    def _of_family(self, family: int, size: int) -> Placement:
        in_order = self._given(family, size) or _placed(np.arange(size), self._positions)
        return self._placed.setdefault(family, in_order)

    def _of(self, i: int) -> Placement:
        return self._of_family(self._hints[i].family, self._sizes[i])

    def _with_shifts(self, i: int, plan: Plan) -> Plan:
        """If it is the only reader of an input that repeats."""
        (source, *others), best = self._program[i].sources, plan
        family, own = self._hints[source].family, self._of(source)
        is_own = self._members[family] == [source] and self.readers[source] == [i] and not others
        is_input = isinstance(self._program[source], steps.Input) and not self._hints[source].rows
        if is_own and is_input and own.ciphertexts == 1 and own.period >= plan.result.period:
            for shifts in _shifts(own, plan, self._positions):
                shifted = own._replace(shifts=shifts)
                if float((found := self.planner(i, [shifted]).plan(plan.result)).cost) < float(
                    best.cost
                ):
                    best, self._placed[family] = found, shifted
        return best

    def _plan(self, i: int) -> Plan:
        hint, sources = self._hints[i], list(map(self._of, self._program[i].sources))
        planner, given = self.planner(i, sources), self._given(hint.family, self._sizes[i])
        assert hint.anchors is not None
        found = [given] if given else _candidates(planner, sources, hint.anchors, self._positions)
        best = planner.best(found, self._burdens[i])
        self._placed[hint.family] = best.result
        return self._with_shifts(i, best) if sources else best

    def run(self, progress: Progress) -> list[Placement]:
        if self._positions == 1:
            return [Placement(np.arange(size), 1) for size in self._sizes]
        for i, step in enumerate(self._program):
            if isinstance(step, Linear):
                progress(f"packing {self._hints[i].site}")
                self.plans[i] = self._plan(i)
        return list(map(self._of, range(len(self._program))))
