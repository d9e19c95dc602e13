"""Timing, checking and tabulating, for the GPU benchmark and the papers' tables."""

import dataclasses
import functools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

_ROUNDS = 3
_ROUND_SECONDS = 0.05
_LEAST_CALLS = 10


def round_of(
    calls: int, call: Callable[[], Any], clock: Callable[[], float] = time.perf_counter
) -> tuple[float, Any]:
    """Enqueues the calls and then waits. Returns the seconds for each, and the last result."""
    start = clock()
    for _ in range(calls):
        result = call()
    jax.block_until_ready(result)
    return (clock() - start) / calls, result


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """`timed_call` for `jit(function)`."""
    return timed_call(functools.partial(jax.jit(function), *arguments))


def timed_call(call: Callable[[], Any]) -> tuple[float, Any]:
    """The median microseconds per call, and the last result.

    Starting and waking are included, once a round.
    """
    round_of(2, call)
    calls = max(_LEAST_CALLS, round(_ROUND_SECONDS / round_of(4, call)[0]))
    times = [round_of(calls, call)[0] for _ in range(_ROUNDS - 1)]  # Results can be gigabytes.
    seconds, result = round_of(calls, call)
    return 1e6 * statistics.median([*times, seconds]), result


class Case(NamedTuple):
    """One operation on a whole batch, and how to read the slots of its result."""

    run: Callable[[], Any]
    slots: Callable[[Any], np.ndarray]


def mapped(function: Callable[..., Any], key: Any, *batches: Any) -> Callable[[], Any]:
    """A call that waits for `jit(vmap(function))`, with the key unmapped."""
    compiled = jax.jit(jax.vmap(function, in_axes=(None, *[0] * len(batches))))
    return lambda: jax.block_until_ready(compiled(key, *batches))


def require(condition: Any, what: str) -> None:
    if not condition:
        raise SystemExit(f"Wrong result: {what}.")


def require_as_on_cpu(result: Any, function: Callable[..., Any], *arguments: Any) -> None:
    """Checks a result against the CPU's kernels, bit for bit."""
    expected = jax.jit(function)(*jax.device_put(arguments, jax.devices("cpu")[0]))
    pairs = zip(jax.tree.leaves(result), jax.tree.leaves(expected), strict=True)
    require(all(np.array_equal(*pair) for pair in pairs), f"{result!r} differs from the CPU's")


def size_in_bytes(value: Any) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(value))


def format_cell(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 99.95 or isinstance(value, int) else f"{value:#.3g}"


@dataclasses.dataclass
class Table:
    title: str
    columns: Sequence[Any]
    rows: dict[str, list[float | None]] = dataclasses.field(default_factory=dict)

    def add(self, row: str, *values: float | None) -> None:
        self.rows.setdefault(row, []).extend(values)

    def __str__(self) -> str:
        names = max(map(len, self.rows))
        width = max(9, *(len(str(column)) + 2 for column in self.columns))
        cells = {"": list(map(str, self.columns))}
        cells |= {name: list(map(format_cell, values)) for name, values in self.rows.items()}
        lines = (
            f"{name:{names}}" + "".join(cell.rjust(width) for cell in row)
            for name, row in cells.items()
        )
        return "\n".join([self.title, *lines]) + "\n"
