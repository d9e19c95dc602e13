"""The stream of `_ops/packing.py` in NumPy, for values too small to be worth a device's program."""

import functools

import numpy as np

from jax_he._files.sources import allocate
from jax_he._ops.packing import WORD_BITS, Packing

_BITS = 64


@functools.lru_cache(maxsize=16)
def _plan(length: int, old: int, new: int, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each new digit: the old one that it starts in, then those after it, with their shifts.

    The first is shifted down and the others up. In NumPy, a shift of 64 or more gives zero.
    """
    first, used = np.divmod(new * np.arange(count), old)
    terms = [(first, used)]
    for k in range(1, -(-(int(used.max()) + new) // old)):
        terms.append((first + k, np.where(first + k < length, k * old - used, _BITS)))
    return [(index, shift.astype(np.uint64)) for index, shift in terms]


def _regroup(digits: np.ndarray, old: int, new: int, count: int) -> np.ndarray:
    """Rows of digits of `old` bits, lowest first, as rows of `count` digits of `new` bits."""
    (index, shift), *others = _plan(digits.shape[1], old, new, count)
    result = digits.take(index, 1, mode="clip")
    result >>= shift
    for index, shift in others:
        term = digits.take(index, 1, mode="clip")
        result |= np.left_shift(term, shift, out=term)
    if new < _BITS:
        result &= np.uint64((1 << new) - 1)
    return result


def pack(residues: np.ndarray, packing: Packing) -> np.ndarray:
    """Reduced integers [count, limbs, N] as the words [count, length] of their polynomials."""
    stream = np.empty((len(residues), packing.starts[-1]), "<u4")
    for limb, width in enumerate(packing.widths):
        rows = stream[:, packing.starts[limb] : packing.starts[limb + 1]]
        digits, words = residues[:, limb].astype("<u8", copy=False), rows.shape[1]
        rows[:] = _regroup(digits, width, _BITS, -(-words // 2)).view("<u4")[:, :words]
    return stream


def unpack(stream: np.ndarray, packing: Packing, words: int) -> np.ndarray:
    """The inverse of `pack`, in integers of 1 or 2 words. They may not be reduced."""
    shape, size = (len(stream), len(packing.widths), packing.degree), words * WORD_BITS // 8
    residues = allocate(size * shape[0] * shape[1] * shape[2]).view(f"<u{size}").reshape(shape)
    for limb, width in enumerate(packing.widths):
        rows = stream[:, packing.starts[limb] : packing.starts[limb + 1]]
        digits = np.zeros((len(rows), -(-rows.shape[1] // 2)), "<u8")
        digits.view("<u4")[:, : rows.shape[1]] = rows
        residues[:, limb] = _regroup(digits, _BITS, width, packing.degree)
    return residues
