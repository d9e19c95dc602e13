"""A float program as data. Step i writes register i: a vector, for each example.

The inputs come first, and the last step holds all results.

A polynomial is only right on an interval. Unless that is proved to hold its operand u, it has a
*guard*: the mean of T(u)^2 over the register, where T is Chebyshev's polynomial of degree 2^guard.
That is at most 1 while all u are within ±1, and grows steeply beyond. The reply carries the mean of
all guards, and the client refuses one above `GUARD_LIMIT`. No term is negative, so a reply that
passes bounds every single u by `reach`, and the polynomial is fitted that far.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.polynomial import chebyshev

GUARD_LIMIT = 1.1
# The guard may have this much noise.
_GUARD_SLACK = 0.1


@dataclasses.dataclass(frozen=True, eq=False)
class Input:
    size: int

    sources: ClassVar[tuple[int, ...]] = ()
    depth = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Linear:
    """`matrix @ concatenate(sources) + bias`"""

    sources: tuple[int, ...]
    matrix: Any  # SciPy's csr_array
    bias: np.ndarray

    depth = 1


@dataclasses.dataclass(frozen=True, eq=False)
class Product:
    """Of two registers, element by element."""

    sources: tuple[int, ...]

    depth = 1


@dataclasses.dataclass(frozen=True, eq=False)
class Polynomial:
    """A Chebyshev series of each element of one register."""

    sources: tuple[int, ...]
    coefficients: np.ndarray  # at least two, of which the last is not zero
    guard: int  # 0 for none; otherwise at least depth - 1

    @property
    def depth(self) -> int:
        return (len(self.coefficients) - 1).bit_length()


Step = Input | Linear | Product | Polynomial


def reach(guard: int, terms: int) -> float:
    """The largest |u| that can pass, if its term is one in so many of the mean."""
    return math.cosh(math.acosh(math.sqrt((GUARD_LIMIT + _GUARD_SLACK) * terms)) / 2**guard)


def guards(steps: Sequence[Step]) -> list[int]:
    return [i for i, step in enumerate(steps) if isinstance(step, Polynomial) and step.guard]


def sizes(steps: Sequence[Step]) -> list[int]:
    found: list[int] = []
    for step in steps:
        if isinstance(step, Input):
            found.append(step.size)
        else:
            found.append(len(step.bias) if isinstance(step, Linear) else found[step.sources[0]])
    return found


def depths_left(steps: Sequence[Step]) -> list[int]:
    """The levels that each step's operands must have left. A step runs no higher than that."""
    needed = [0] * len(steps)
    for i, step in reversed(list(enumerate(steps))):
        needed[i] += step.depth
        if isinstance(step, Polynomial) and step.guard:  # a square and a mean follow
            needed[i] = max(needed[i], step.guard + 2)
        for source in step.sources:
            needed[source] = max(needed[source], needed[i])
    return needed


def apply(step: Step, operands: list[np.ndarray]) -> np.ndarray:
    """On registers [size, examples]."""
    if isinstance(step, Linear):
        return step.matrix @ np.concatenate(operands) + step.bias[:, None]
    if isinstance(step, Polynomial):
        # In pieces that stay in the cache.
        pieces = np.array_split(operands[0].ravel(), operands[0].size // 8192 + 1)
        values = [chebyshev.chebval(piece, step.coefficients) for piece in pieces]
        return np.concatenate(values).reshape(operands[0].shape)
    return operands[0] * operands[1]


def run(
    steps: Sequence[Step],
    inputs: list[np.ndarray],
    disturb: Callable[[int, np.ndarray], np.ndarray] = lambda _, x: x,
) -> list[np.ndarray]:
    """All registers. `disturb(i, values)` may change each as it is written."""
    registers: list[np.ndarray] = []
    with np.errstate(all="ignore"):
        for i, step in enumerate(steps):
            operands = [registers[source] for source in step.sources]
            registers.append(disturb(i, apply(step, operands) if operands else inputs[i]))
    return registers


def guard_values(steps: Sequence[Step], registers: list[np.ndarray]) -> np.ndarray:
    """For each example, what the reply carries."""
    total = np.zeros(registers[0].shape[1])
    with np.errstate(all="ignore"):
        for i in (guarded := guards(steps)):
            values = registers[steps[i].sources[0]]
            for _ in range(steps[i].guard):  # type: ignore[union-attr]
                values = 2 * values * values - 1
            total += (values * values).mean(0) / len(guarded)
    return total
