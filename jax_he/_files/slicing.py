"""An array in parts of a bounded size, wherever it lies, so that saving never copies it whole."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import lax

from jax_he._runtime.tracing import top_level
from jax_he._runtime.words import Array

_PART_BYTES = 16 << 20

# A slice for each of the leading axes.
Region = tuple[Any, ...]


def regions(array: Array, core_rank: int = 0) -> Iterator[Region]:
    """In the order of the elements. The last `core_rank` axes are never divided."""
    if array.nbytes <= _PART_BYTES or array.ndim == core_rank:
        yield ()
        return
    sizes = [array.dtype.itemsize * math.prod(array.shape[i + 1 :]) for i in range(array.ndim)]
    last = array.ndim - core_rank - 1
    axis = next((i for i in range(last) if sizes[i] <= _PART_BYTES), last)
    step, length = max(1, _PART_BYTES // sizes[axis]), array.shape[axis]
    for index in itertools.product(*map(range, array.shape[:axis])):
        for start in range(0, length, step):
            yield (*(slice(i, i + 1) for i in index), slice(start, min(start + step, length)))


def in_place(array: Array) -> Array:
    """As a NumPy array, if that takes no copy."""
    if isinstance(array, jax.Array) and [d.platform for d in array.devices()] == ["cpu"]:
        return np.asarray(array)
    return array


def _bounds(region: Region, shape: tuple[int, ...]) -> np.ndarray:
    """[2, rank]: the start and the end on every axis."""
    whole = (*region, *[slice(None)] * (len(shape) - len(region)))
    return np.array([part.indices(n)[:2] for part, n in zip(whole, shape, strict=True)]).T


def _cut_shards(array: jax.Array, region: Region) -> Array:
    start, end = _bounds(region, array.shape)
    parts = []
    for shard in array.addressable_shards:
        origin, limit = _bounds(shard.index, array.shape)
        low, high = np.maximum(start, origin), np.minimum(end, limit)
        if shard.replica_id == 0 and (low < high).all():
            part = cut(shard.data, tuple(map(slice, low - origin, high - origin)))
            parts.append((tuple(map(slice, low - start, high - start)), part))
    if len(parts) == 1:
        return parts[0][1]
    joined = np.empty(end - start, array.dtype)
    for place, part in parts:
        joined[place] = part
    return joined


def cut(array: Array, region: Region) -> Array:
    """A region, on the host or on one device."""
    array = in_place(array)
    if not isinstance(array, jax.Array):
        return array[(*region, ...)]
    if len(array.devices()) > 1:
        if array.ndim and array.is_fully_addressable:
            return _cut_shards(array, region)
        return np.asarray(array)[(*region, ...)]
    if not region:
        return array
    start, end = _bounds(region, array.shape)
    with top_level(), jax.enable_x64(True):
        return lax.dynamic_slice(array, start.tolist(), (end - start).tolist())


def plain_bytes(array: Array) -> Iterator[np.ndarray]:
    for region in regions(array):
        yield np.ascontiguousarray(cut(array, region)).reshape(-1).view(np.uint8)
