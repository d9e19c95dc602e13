"""One operation with its static arguments, and the operands that it takes."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jax_he._diagnostics.catalogue.operands import LongInteger, Operand


@dataclasses.dataclass(frozen=True)
class Case:
    run: functools.partial[Any]  # takes the operands' arrays
    operands: Sequence[Operand | LongInteger]
    # Whether it only varies another case's shapes or options. The self-test leaves those out.
    is_variant: bool = dataclasses.field(default=False, kw_only=True)

    def fill(self, seed: int = 0, firsts: Sequence[int] | None = None) -> list[np.ndarray]:
        """The arrays. `firsts` gives the pattern of each one's first batch element."""
        generator = np.random.default_rng(seed)
        firsts = firsts or [0] * len(self.operands)
        return [x.fill(first, generator) for x, first in zip(self.operands, firsts, strict=True)]


Cases = dict[str, Case]


def case(
    operation: Callable[..., Any],
    context: tuple[Any, ...],
    *operands: Operand | LongInteger,
    **options: Any,
) -> Case:
    """Stands for the call `operation(*context, *arrays, **options)`."""
    return Case(functools.partial(operation, *context, **options), operands)


def variants(cases: Cases) -> Cases:
    return {name: dataclasses.replace(x, is_variant=True) for name, x in cases.items()}
