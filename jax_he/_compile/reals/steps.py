"""A float program as data. Step i writes register i: a vector, for each example.

The inputs come first, and the last step holds all results. The steps from a `Carry` to its `Next`
are a loop, and loops do not nest.

A polynomial is only right on an interval. Unless that is proved to hold its operand u, it has a
*guard*: the mean of T(u)^2 over the register, where T is Chebyshev's polynomial of degree 2^guard.
That is at most 1 while all u are within ±1, and grows steeply beyond. The reply carries the mean of
all guards plus the terms of all `Check`s, and the client refuses a sum above `GUARD_LIMIT`. No term
is negative, so a reply that passes bounds every single u by `reach`, and the polynomial is fitted
that far.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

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
    """`matrix @ concatenate(sources) + bias`. Without sources it is a constant."""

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


@dataclasses.dataclass(frozen=True, eq=False)
class Bootstrap:
    """Its source again, with all levels."""

    sources: tuple[int, ...]
    bound: float

    depth = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Check:
    """Adds (u / UNIT)^32 to the reply's guard for each element u of its source.

    That is next to nothing within ±1, and a reply that passes has every u within ±BOUND.
    """

    sources: tuple[int, ...]

    depth = 0
    UNIT, BOUND, SQUARINGS = 1.9, 2.0, 5


@dataclasses.dataclass(frozen=True, eq=False)
class Carry:
    """Opens a loop. It holds its source in the first round, and later what `Next` took."""

    sources: tuple[int, ...]
    length: int

    depth = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Item:
    """In a loop, this round's part of a register from before it."""

    sources: tuple[int, ...]

    depth = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Next:
    """Closes a loop. After the last round, it holds its source."""

    sources: tuple[int, ...]
    kept: int  # the levels that the carry has left

    depth = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Stack:
    """After a loop, what a register of it held in each round, end to end."""

    sources: tuple[int, ...]

    depth = 0


Step = Input | Linear | Product | Polynomial | Bootstrap | Check | Carry | Item | Next | Stack


def reach(guard: int, terms: int) -> float:
    """The largest |u| that can pass, if its term is one in so many of the mean."""
    return math.cosh(math.acosh(math.sqrt((GUARD_LIMIT + _GUARD_SLACK) * terms)) / 2**guard)


def guards(steps: Sequence[Step]) -> list[int]:
    """The polynomials that have one."""
    return [i for i, step in enumerate(steps) if isinstance(step, Polynomial) and step.guard]


def watchers(steps: Sequence[Step]) -> list[int]:
    """All steps that add to the reply's guard."""
    return sorted(guards(steps) + [i for i, step in enumerate(steps) if isinstance(step, Check)])


def loops(steps: Sequence[Step]) -> dict[int, int]:
    """From each `Carry` to its `Next`."""
    starts, ends = ([i for i, x in enumerate(steps) if type(x) is kind] for kind in (Carry, Next))
    return dict(zip(starts, ends, strict=True))


def stacked(steps: Sequence[Step], start: int, end: int) -> list[int]:
    """The `Stack`s of one loop."""
    return [i for i, x in enumerate(steps) if type(x) is Stack and start <= x.sources[0] < end]


def repeats(steps: Sequence[Step]) -> list[int]:
    """How often each step runs."""
    found, length = [], 1
    for step in steps:
        if isinstance(step, Carry | Next):
            length = step.length if isinstance(step, Carry) else 1
        found.append(length)
    return found


def sizes(steps: Sequence[Step]) -> list[int]:
    found: list[int] = []
    rounds = repeats(steps)
    for i, step in enumerate(steps):
        if isinstance(step, Input | Linear):
            found.append(step.size if isinstance(step, Input) else len(step.bias))
        elif isinstance(step, Item):
            found.append(found[step.sources[0]] // rounds[i])
        else:
            source = step.sources[0]
            found.append(found[source] * (rounds[source] if isinstance(step, Stack) else 1))
    return found


def readers(steps: Sequence[Step]) -> list[list[int]]:
    found: list[list[int]] = [[] for _ in steps]
    for i, step in enumerate(steps):
        for source in step.sources:
            found[source].append(i)
    return found


def levels_needed(step: Step, after: int) -> int:
    """Of its operands, if its result needs so many. A guard ends with a factor and a square."""
    if isinstance(step, Check):
        return step.SQUARINGS + 2
    if isinstance(step, Bootstrap | Next):
        return step.kept if isinstance(step, Next) else 0
    guard = step.guard + 2 if isinstance(step, Polynomial) and step.guard else 0
    return max(after + step.depth, guard)


def depths_left(steps: Sequence[Step]) -> tuple[list[int], list[int]]:
    """The levels that each step's operands must have left, and its result. It runs no higher."""
    before, after = [0] * len(steps), [0] * len(steps)
    ends = loops(steps)
    for i, step in reversed(list(enumerate(steps))):
        before[i] = before[ends[i]] if i in ends else levels_needed(step, after[i])
        for source in step.sources:
            after[source] = max(after[source], before[i])
    return before, after


def depth(steps: Sequence[Step]) -> int:
    return max(map(max, depths_left(steps)))
