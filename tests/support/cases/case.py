"""An operation with its operands, and its definition on Python integers."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jax_he._diagnostics.catalogue import case


@dataclasses.dataclass(frozen=True)
class Case(case.Case):
    definition: Callable | None = None  # for one batch element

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
