"""The commonest moves of entries, by NumPy. They compile nothing, and most copy nothing.

So taking each entry of a batch in turn costs time in the batch's size, not in its square.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def _broadcast_in_dim(x: np.ndarray, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(x: Any, *, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return x[(*map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...)]


def _dynamic_slice(x: Any, *starts: Any, slice_sizes: Sequence[int]) -> Any:
    """JAX moves a slice that would stick out back inside."""
    ends = zip(starts, x.shape, slice_sizes, strict=True)
    firsts = [min(max(int(start), 0), length - size) for start, length, size in ends]
    return x[(*map(slice, firsts, np.add(firsts, slice_sizes).tolist()), ...)]


def _reshape(x: np.ndarray, *, new_sizes: Any, dimensions: Any, **_: Any) -> Any:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


# Each takes one array, any concrete indices, and the primitive's parameters.
VIEWS: dict[str, Callable[..., np.ndarray]] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "dynamic_slice": _dynamic_slice,
    "reshape": _reshape,
    "slice": _slice,
    "squeeze": lambda x, *, dimensions: x.squeeze(tuple(dimensions)),
    "transpose": lambda x, *, permutation: x.transpose(permutation),
}
