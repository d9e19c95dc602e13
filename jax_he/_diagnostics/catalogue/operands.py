"""Operands that fill themselves with random and extreme values."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jax_he._runtime.words import split_on_host

Shape = tuple[int, ...]

PATTERNS = ("random", "q - 1", "edges", "alternating", "(q - 1) / 2", "(q + 1) / 2", "zero")


def _values(pattern: str, bound: np.ndarray, shape: Shape, generator: np.random.Generator) -> Any:
    """uint64 below `bound`, which broadcasts to `shape`."""
    match pattern:
        case "random":
            return generator.integers(0, bound, shape, np.uint64)
        case "edges":
            edges = [0 * bound, bound // bound, (bound - 1) // 2, (bound + 1) // 2, bound - 1]
            return np.choose(generator.integers(0, len(edges), shape), edges)
        case "alternating":
            return (bound - 1) * (np.arange(shape[-1], dtype=np.uint64) % 2)
    return {
        "q - 1": bound - 1,
        "(q - 1) / 2": (bound - 1) // 2,
        "(q + 1) / 2": (bound + 1) // 2,
        "zero": 0 * bound,
    }[pattern]


class Operand(NamedTuple):
    batch: Shape
    core: Shape  # without the word axis
    bound: Any  # exclusive, and broadcasts over the core
    words: int = 2

    def fill(self, first: int, generator: np.random.Generator) -> np.ndarray:
        """Words whose batch elements take the patterns in turn, from number `first` on."""
        values = np.empty((math.prod(self.batch), *self.core), np.uint64)
        for i in range(min(len(values), len(PATTERNS))):
            part, pattern = values[i :: len(PATTERNS)], PATTERNS[(first + i) % len(PATTERNS)]
            part[...] = _values(pattern, np.array(self.bound, np.uint64), part.shape, generator)
        return split_on_host(values.reshape(*self.batch, *self.core), self.words)


class LongInteger(NamedTuple):
    """An operand of 64-bit words. Pairs of its patterns carry and borrow far, and then stop."""

    batch: Shape
    core: tuple[int]

    def fill(self, first: int, generator: np.random.Generator) -> np.ndarray:
        (length,), ones = self.core, np.uint64(2**64 - 1)
        values = generator.integers(0, 2**64, (math.prod(self.batch), length), np.uint64)
        place, rare = np.arange(length), generator.random(values.shape) < 3 / (length + 6)
        patterns: list[Any] = [
            values,
            ones,
            np.where(rare, values, ones),
            np.where(rare, values, 0),
            (place == 0).astype(np.uint64),
            np.where(place == length - 1, 0, ones),
            np.uint64(0),
        ]
        chosen = (first + np.arange(len(values))[:, None]) % len(patterns)
        return split_on_host(np.choose(chosen, patterns).reshape(*self.batch, length))


def polys(
    batch: Shape, leading: Shape, primes: Sequence[int], degree: int, words: int = 2
) -> Operand:
    return Operand(batch, (*leading, len(primes), degree), [[q] for q in primes], words)
