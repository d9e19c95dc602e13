"""A sparse matrix between packed arrays, as few diagonals. The slots form one row, of `width`."""

from typing import NamedTuple

import numpy as np

_MAX_BABIES = 32
# In products with a diagonal: a rotation, and a mask, which mostly costs noise.
_ROTATION_COST, _MASK_COST = 6, 16


class Entries(NamedTuple):
    """Each adds its weight times slot `slot + offset` of a source tile to `slot` of a new tile."""

    tile: np.ndarray
    slot: np.ndarray
    source: np.ndarray
    offset: np.ndarray
    weight: np.ndarray

    def distinct(self, width: int) -> tuple[np.ndarray, ...]:
        """The new tile, source tile and offset of each diagonal."""
        sizes = self.tile.max() + 1, self.source.max() + 1, width
        numbers = np.ravel_multi_index((self.tile, self.source, self.offset), sizes)
        return np.unravel_index(np.unique(numbers), sizes)


class Route(NamedTuple):
    """The rotations that repeat the source before the diagonals, or gather the sums after them."""

    entries: Entries
    before: np.ndarray
    after: np.ndarray


def _period(count: int) -> int:
    return 1 << (int(count) - 1).bit_length()


def _doublings(period: int, span: int) -> np.ndarray:
    return 1 << np.arange(period.bit_length() - 1, span.bit_length() - 1)


def best_route(entries: Entries, width: int, rows: int, columns: int) -> Route:
    """A wide or a tall matrix has only as many diagonals as its shorter side, rounded up.

    `rows` and `columns` are the most slots that a new tile and a source tile use.
    """
    none, period = _doublings(1, 1), _period(rows)
    offset = entries.offset % period
    folded = entries._replace(slot=(entries.slot + entries.offset - offset) % width, offset=offset)
    repeated = entries._replace(offset=entries.offset % _period(columns))
    routes = [
        Route(entries, none, none),
        Route(folded, none, _doublings(period, _period(folded.slot.max() + 1))),
        Route(repeated, _doublings(_period(columns), width), none),
    ]

    def cost(route: Route) -> float:
        count = len(route.entries.distinct(width)[0])
        before, after = len(route.before), len(route.after)
        rotations = before * (entries.source.max() + 1) + after * (entries.tile.max() + 1)
        return count + _ROTATION_COST * (rotations + 2 * count**0.5) + _MASK_COST * bool(before)

    return min(routes, key=cost)


class Schedule(NamedTuple):
    """The indices of a `diagonals` step."""

    babies: np.ndarray
    giants: np.ndarray
    terms: np.ndarray
    shape: tuple[int, int, int]  # of the diagonals
    places: np.ndarray  # of each entry's diagonal, along their last axis
    giant: np.ndarray  # each entry's, as an index

    def slots(self, entries: Entries, width: int) -> np.ndarray:
        """The diagonals are stored moved back by their giant steps."""
        slot = (entries.slot + self.giants[self.giant]) % width
        slots = np.zeros((*self.shape, slot.max() + 1), np.int64)
        slots[self.giant, entries.tile, self.places, slot] = entries.weight
        return slots


def _schedule(
    tile: np.ndarray, source: np.ndarray, offset: np.ndarray, tiles: int, stride: int
) -> Schedule:
    babies, baby = np.unique(offset % stride, return_inverse=True)
    giants, giant = np.unique(offset - offset % stride, return_inverse=True)
    count = (source.max() + 1) * len(babies)
    term = source * len(babies) + baby
    pairs, pair = np.unique((giant * tiles + tile) * count + term, return_inverse=True)
    groups = pairs // count
    places = np.arange(len(pairs)) - np.searchsorted(groups, groups)
    if 2 * (most := int(places.max()) + 1) > count:
        shared = np.arange(count)[None, None]
        return Schedule(babies, giants, shared, (len(giants), tiles, int(count)), term, giant)
    terms = np.zeros(shape := (len(giants), tiles, most), np.int64)
    terms.reshape(-1, most)[groups, places] = pairs % count
    return Schedule(babies, giants, terms, shape, places[pair], giant)


def best_schedule(entries: Entries, width: int, tiles: int) -> Schedule:
    tile, source, offset = entries.distinct(width)

    def cost(stride: int) -> float:
        found = _schedule(tile, source, offset, tiles, stride)
        rotations = np.count_nonzero(found.babies) * (source.max() + 1)
        rotations += np.count_nonzero(found.giants) * tiles
        return float(np.prod(found.shape) + _ROTATION_COST * rotations)

    stride = min(_doublings(1, 2 * _MAX_BABIES).tolist(), key=cost)
    return _schedule(entries.tile, entries.source, entries.offset, tiles, stride)
