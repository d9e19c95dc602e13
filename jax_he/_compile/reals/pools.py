"""Finds rotations that shrink a matrix with repeated columns or rows.

If the columns at positions p and p + s are equal, as after pooling or in a sum, one rotation of the
operand adds each such pair, and half of the columns drop out. If rows are equal, as in a broadcast,
half of them are computed, and one rotation of the result copies them. Whole ciphertexts with equal
columns are added first, and those with equal rows are computed once.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

# What a position holds, if not one of the matrix's own lines, which are numbered from 1.
VACANT, OTHER = -1, 0
_MOST_STARTS, _MOST_CLASSES = 5, 32


class Pooling(NamedTuple):
    classes: np.ndarray  # for each ciphertext, the one that it merges into
    steps: tuple[int, ...]
    kept: np.ndarray  # [ciphertexts, positions]: the lines that are left
    uses_vacant: bool


def numbers(matrix: Any) -> np.ndarray:
    """For each row of a csr_array, one that equal rows share, or `OTHER` if it is empty."""
    # Equal rows have equal sums under random weights. If two such sums agree, the rows differ by
    # rounding errors at the most.
    weights = np.random.default_rng(0).uniform(1, 2, (matrix.shape[1], 2))
    digests = np.ascontiguousarray(matrix @ weights).view(complex)[:, 0]
    return np.where(np.diff(matrix.indptr), np.unique(digests, return_inverse=True)[1] + 1, OTHER)


def _paired(held: np.ndarray, step: int) -> tuple[np.ndarray, bool] | None:
    """What the positions hold once each has gained the one `step` on, if that halves the lines.

    A line with no equal there can still gain a vacant position. Also returns whether one did.
    """
    chains = held.reshape(len(held), -1, step)
    following = np.roll(chains, -1, 1)
    joins = (chains == following) & (chains > 0)
    if not joins.any():
        return None
    # Every other line of a run of equal ones is a head. Runs can wrap around.
    length = chains.shape[1]
    places = np.arange(length)[:, None]
    starts = np.maximum.accumulate(np.where(np.roll(joins, 1, 1), -1, places), 1)
    starts = np.where(starts < 0, starts[:, -1:].clip(0) - length, starts)
    heads = (chains > 0) & ((places - starts) % 2 == 0)
    lone = heads & ~joins
    if (following[lone] != VACANT).any() or 3 * heads.sum() > 2 * (chains > 0).sum():
        return None
    rest = np.where((chains == VACANT) & (following == VACANT), VACANT, OTHER)
    return np.where(heads, chains, rest).reshape(held.shape), bool(lone.any())


def _merged(held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The class of each ciphertext, and what the classes hold."""
    classes, merged = [], held[:0]
    for own in held:
        fits = ((merged == own) | (merged == VACANT) | (own == VACANT)).all(1)
        classes.append(int(fits.argmax()) if fits.any() else len(merged))
        if classes[-1] == _MOST_CLASSES:
            return np.arange(len(held)), held
        if fits.any():
            merged[classes[-1]] = np.maximum(merged[classes[-1]], own)
        else:
            merged = np.vstack([merged, own])
    return np.array(classes), merged


def poolings(held: np.ndarray, below: int) -> Iterator[Pooling]:
    """The choices with steps below a limit. Diagonals may do the smallest steps for less."""
    lines = held[held > 0]
    if 3 * len(np.unique(lines)) > 2 * len(lines) or not len(lines):
        return
    classes, merged = _merged(held)
    # In a class, the first ciphertext with a line at a position stands for the others.
    first, taken = np.zeros(held.shape, bool), np.zeros(merged.shape, bool)
    for i, own in enumerate(classes):
        first[i] = (held[i] > 0) & ~taken[own]
        taken[own] |= first[i]
    fills_vacant = bool(((held == VACANT) & taken[classes]).any())
    if len(merged) < len(held):
        yield Pooling(classes, (), first, fills_vacant)
    candidates = [1 << k for k in range(min(held.shape[1], below).bit_length() - 1)]
    for _ in range(_MOST_STARTS):
        left, steps, uses_vacant = merged, [], fills_vacant
        for step in candidates:
            if found := _paired(left, step):
                left, uses_vacant = found[0], uses_vacant or found[1]
                steps.append(step)
        if not steps:
            return
        yield Pooling(classes, tuple(steps), first & (left > 0)[classes], uses_vacant)
        candidates = [step for step in candidates if step > steps[0]]
