"""Runs steps in the clear, on registers [size, examples]."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy
from numpy.polynomial import chebyshev

from jax_he._compile.reals import steps
from jax_he._compile.reals.steps import Check, Input, Item, Linear, Polynomial, Product, Step

# Work is cut into pieces of about so many operations, which threads share.
_PIECE = 1 << 24
_CACHED_NUMBERS = 1 << 14
# A longer series is interpolated between its values at so many evenly spaced angles. That is off
# by at most (pi * degree / 2^21)^2 / 2 of a term's coefficient.
_MOST_DIRECT_TERMS, _ANGLES = 64, 1 << 20

# Gives the register of a step that computes, from its number, its round and its operands.
Compute = Callable[[int, int, list[Any]], Any]


def _in_threads(function: Callable[[Any], Any], pieces: Sequence[Any]) -> list[Any]:
    if len(pieces) == 1:
        return [function(pieces[0])]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, pieces))


def times(matrix: Any, values: np.ndarray) -> np.ndarray:
    """`matrix @ values`, for a sparse matrix."""
    columns = values.shape[1]
    count = max(min(matrix.nnz * columns // _PIECE, columns // 16), 1)
    return np.hstack(_in_threads(matrix.__matmul__, np.array_split(values, count, 1)))


def series_at(coefficients: np.ndarray, points: np.ndarray) -> np.ndarray:
    def summed(u: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return chebyshev.chebval(u, coefficients)

    def interpolated(u: np.ndarray) -> np.ndarray:
        inside = abs(u) <= 1
        places = np.arccos(np.where(inside, u, 0)) * (_ANGLES / np.pi)
        below = np.minimum(places.astype(int), _ANGLES - 1)
        values = table[below] + (places - below) * (table[below + 1] - table[below])
        if not inside.all():
            values[~inside] = summed(u[~inside])
        return values

    is_long = len(coefficients) > _MOST_DIRECT_TERMS and points.size * len(coefficients) > _PIECE
    if is_long:
        table = (scipy.fft.dct(coefficients, 1, _ANGLES + 1) + coefficients[0]) / 2
    pieces = np.array_split(points.ravel(), points.size // _CACHED_NUMBERS + 1)
    values = _in_threads(interpolated if is_long else summed, pieces)
    return np.concatenate(values).reshape(points.shape)


def applied(step: Step, operands: list[np.ndarray], examples: int) -> np.ndarray:
    if isinstance(step, Linear):
        joined = np.concatenate(operands) if operands else np.zeros((0, examples))
        return times(step.matrix, joined) + step.bias[:, None]
    if isinstance(step, Polynomial):
        return series_at(step.coefficients, operands[0])
    return operands[0] * operands[1] if isinstance(step, Product) else operands[0]


def walk(program: Sequence[Step], compute: Compute) -> np.ndarray:
    """The last register. This follows the loops, and leaves all other steps to `compute`."""
    registers: dict[int, Any] = {}
    ends, rounds, readers = steps.loops(program), steps.repeats(program), steps.readers(program)

    def run(i: int, turn: int) -> None:
        operands = [registers[k] for k in program[i].sources]
        if isinstance(program[i], Item):
            size = len(operands[0]) // rounds[i]
            operands = [operands[0][turn * size : (turn + 1) * size]]
        registers[i] = compute(i, turn, operands)

    i = 0
    with np.errstate(all="ignore"):
        while i < len(program):
            if end := ends.get(i):
                rows: dict[int, list[Any]] = {k: [] for k in steps.stacked(program, i, end)}
                for turn in range(rounds[i]):
                    registers[i] = registers[program[end if turn else i].sources[0]]
                    for k in range(i + 1, end + 1):
                        run(k, turn)
                    for k, row in rows.items():
                        row.append(registers[program[k].sources[0]])
                registers.update((k, np.concatenate(row)) for k, row in rows.items())
                i = end
            elif i not in registers:
                run(i, 0)
                for k in set(program[i].sources):
                    if readers[k][-1] == i:
                        del registers[k]
            i += 1
    return registers[len(program) - 1]


def run(program: Sequence[Step], inputs: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The results, and for each example the guard that its reply carries."""
    guard = np.zeros(inputs[0].shape[1])
    rounds, guarded = steps.repeats(program), steps.guards(program)

    def compute(i: int, _turn: int, operands: list[np.ndarray]) -> np.ndarray:
        step = program[i]
        if isinstance(step, Check):
            guard[:] += ((operands[0] / step.UNIT) ** 2**step.SQUARINGS).sum(0)
        elif isinstance(step, Polynomial) and step.guard:
            values = operands[0].copy()
            for _ in range(step.guard):
                np.subtract(2 * np.square(values, out=values), 1, out=values)
            guard[:] += np.square(values, out=values).mean(0) / (len(guarded) * rounds[i])
        return inputs[i] if isinstance(step, Input) else applied(step, operands, len(guard))

    return walk(program, compute), guard
