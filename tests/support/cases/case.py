"""An operation with its operands, and its definition on Python integers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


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
