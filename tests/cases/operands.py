"""What a case is made of: operands that fill themselves with extreme and random values."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

PATTERNS = ("random", "q - 1", "edges", "alternating", "(q - 1) / 2", "(q + 1) / 2", "zero")


def _values(pattern, bound, shape, generator):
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
    batch: tuple
    core: tuple  # without the word axis
    bound: object  # broadcasts over the core
    words: int = 2

    def fill(self, first, generator):
        """Words whose batch elements take the patterns in turn, from number `first` on."""
        values = np.empty((math.prod(self.batch), *self.core), np.uint64)
        for i in range(min(len(values), len(PATTERNS))):
            part, pattern = values[i :: len(PATTERNS)], PATTERNS[(first + i) % len(PATTERNS)]
            part[...] = _values(pattern, np.array(self.bound, np.uint64), part.shape, generator)
        words = values[..., None].view(np.uint32)[..., : self.words]
        return np.ascontiguousarray(words).reshape(*self.batch, *self.core, self.words)


def polys(batch, leading, primes, degree, words=2):
    return Operand(batch, (*leading, len(primes), degree), [[q] for q in primes], words)


class Case(NamedTuple):
    run: Callable
    operands: list
    definition: Callable | None = None  # for one batch element

    def fill(self, seed=0, firsts=None):
        generator = np.random.default_rng(seed)
        firsts = firsts or [0] * len(self.operands)
        return [x.fill(first, generator) for x, first in zip(self.operands, firsts, strict=True)]

    def by_definition(self, arrays):
        batch = np.broadcast_shapes(*(x.batch for x in self.operands))
        values = [
            np.broadcast_to(to_integers(array), batch + x.core)
            for array, x in zip(arrays, self.operands, strict=True)
        ]
        results = [self.definition(*(x[index] for x in values)) for index in np.ndindex(batch)]
        return np.stack(results).reshape(batch + results[0].shape)


def to_integers(words):
    words = np.asarray(words).astype(object)
    return sum(words[..., i] << 32 * i for i in range(words.shape[-1]))
