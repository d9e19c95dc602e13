"""Measures, to first order, how far the results of a program move when its registers do."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from jax_he._compile.reals import simulation, steps
from jax_he._compile.reals.steps import Bootstrap, Input, Item, Linear, Polynomial, Product, Step

_NUDGE = 1e-7
# A large program takes fewer examples, so that one response costs about so many operations.
_MOST_EXAMPLES, _LEAST_EXAMPLES, _OPERATIONS = 64, 4, 1 << 27


class Probe:
    def __init__(
        self,
        program: Sequence[Step],
        inputs: list[np.ndarray],
        functions: dict[int, Callable[[np.ndarray], np.ndarray]],
    ) -> None:
        """`functions` stand for the polynomials that are still to be fitted."""
        self._program, self._generator = program, np.random.default_rng(0)
        self._sizes = steps.sizes(program)
        work = sum(
            rounds * (size + (step.matrix.nnz if isinstance(step, Linear) else 0))
            for step, size, rounds in zip(program, self._sizes, steps.repeats(program), strict=True)
        )
        count = min(max(_OPERATIONS // work, _LEAST_EXAMPLES), _MOST_EXAMPLES)
        columns = np.unique(np.linspace(0, inputs[0].shape[1] - 1, count).astype(int))
        self._examples = len(columns)
        # For each step and round, its derivative by each operand.
        self._slopes: dict[tuple[int, int], list[np.ndarray]] = {}

        def compute(i: int, turn: int, operands: list[np.ndarray]) -> np.ndarray:
            step = program[i]
            if isinstance(step, Input):
                return inputs[i][:, columns]
            if fn := functions.get(i):
                above, below = fn(operands[0] + _NUDGE), fn(operands[0] - _NUDGE)
                self._slopes[i, turn] = [(above - below) / (2 * _NUDGE)]
                return (above + below) / 2
            if isinstance(step, Polynomial):
                slope = chebyshev.chebder(step.coefficients)
                self._slopes[i, turn] = [simulation.series_at(slope, operands[0])]
            elif isinstance(step, Product):
                self._slopes[i, turn] = operands[::-1]
            return simulation.applied(step, operands, len(columns))

        simulation.walk(program, compute)

    def assume_extreme_inputs(self) -> None:
        """A stated range can be far wider than the samples, and a factor multiplies noise."""
        for (i, _), slopes in self._slopes.items():
            if isinstance(self._program[i], Product):
                for place, other in enumerate(self._program[i].sources[::-1]):
                    if isinstance(self._program[other], Input | Item):
                        peak = abs(slopes[place]).max()
                        slopes[place] = slopes[place] / peak if peak else np.ones((1, 1))

    def responses(
        self, sizes: dict[int, float], alike: bool = False, is_imaginary: bool = False
    ) -> list[float]:
        """Of each register, to errors of these sizes: of random signs, or all positive.

        A bootstrap drops the imaginary errors that reach it.
        """
        largest = [0.0] * len(self._program)

        def compute(i: int, turn: int, moves: list[np.ndarray]) -> np.ndarray:
            step, shape = self._program[i], (self._sizes[i], self._examples)
            own: Any = np.broadcast_to(0.0, shape)
            # A register that has not moved is a view of one zero.
            if any(x.strides[0] for x in moves) and not (is_imaginary and type(step) is Bootstrap):
                if isinstance(step, Linear):
                    own = simulation.times(step.matrix, np.concatenate(moves))
                elif slopes := self._slopes.get((i, turn)):
                    own = sum(slope * x for slope, x in zip(slopes, moves, strict=True))
                else:
                    own = moves[0]
            elif not sizes.get(i):
                return own
            if sizes.get(i):
                signs = 1 if alike else 2 * self._generator.integers(2, size=shape, dtype=bool) - 1
                own = own + sizes[i] * signs
            largest[i] = max(largest[i], float(abs(own).max()))
            return own

        simulation.walk(self._program, compute)
        return largest
