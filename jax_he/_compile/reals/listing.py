"""Steps with what the compiler knows of each, and how its passes add and remove steps."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from jax_he._compile.reals.steps import Carry, Check, Input, Next, Step
from jax_he._compile.sites import Site
from jax_he.ckks._sampling import Interval


class Target(NamedTuple):
    """What a polynomial must approximate on [-1, 1], in the units of the registers."""

    function: Callable[[np.ndarray], np.ndarray]
    is_proved: bool
    interval: Interval  # in the user's units
    is_kink: bool  # whether it is a u + b |u|


class Hint(NamedTuple):
    """What is known of a register."""

    site: Site
    family: int = 0  # registers of one family have one placement
    bound: float = 1  # on its elements, for any input that passes
    peak: float = 1  # the same on the samples
    # In the user's units: the size of 1, and the extremes on the samples.
    unit: float = 1
    span: Interval | None = None
    shape: tuple[int, ...] = ()  # of an input or an item
    rows: tuple[int, int] | None = None  # it holds so many registers of that family, end to end
    anchors: np.ndarray | None = None  # of a linear step: a column for each row, or -1
    target: Target | None = None
    error: float = 0  # of the fit, at its worst point


# Steps in order, under any keys, by which they also name their sources.
Lines = Mapping[Hashable, tuple[Step, Hint]]


def reading(step: Step, sources: Any) -> Step:
    return step if isinstance(step, Input) else dataclasses.replace(step, sources=tuple(sources))


class Listing(NamedTuple):
    steps: list[Step]
    hints: list[Hint]

    @classmethod
    def of(cls, lines: Lines) -> Self:
        """Numbers the steps, and leaves out those that nothing needs."""
        needed = {next(reversed(list(lines)))}
        for key, (step, _) in reversed(list(lines.items())):
            if key in needed or isinstance(step, Input | Check | Carry | Next):
                needed.update([key, *step.sources])
        places = {key: i for i, key in enumerate(key for key in lines if key in needed)}
        kept = [lines[key] for key in places]
        steps = [reading(step, map(places.get, step.sources)) for step, _ in kept]
        return cls(steps, [hint for _, hint in kept])

    @property
    def lines(self) -> dict[Hashable, tuple[Step, Hint]]:
        return dict(enumerate(zip(self.steps, self.hints, strict=True)))
