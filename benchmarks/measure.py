"""Timing, checking and tabulating, for the GPU benchmark."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

_ROUNDS = 3
_ROUND_SECONDS = 0.05


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """The median microseconds per call of `jit(function)`, and its last result.

    Each round enqueues many calls and then waits, so starting and waking, about half a
    millisecond, add about 1%.
    """
    compiled = jax.jit(function)

    def round_of(calls: int) -> tuple[float, Any]:
        start = time.perf_counter()
        for _ in range(calls):
            result = compiled(*arguments)
        jax.block_until_ready(result)
        return (time.perf_counter() - start) / calls, result

    round_of(2)
    calls = max(2, round(_ROUND_SECONDS / round_of(6)[0]))
    times = []
    for _ in range(_ROUNDS):
        seconds, result = round_of(calls)
        times.append(seconds)
    return 1e6 * statistics.median(times), result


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


@dataclasses.dataclass
class Table:
    title: str
    columns: Sequence[int]
    rows: dict[str, list[float]] = dataclasses.field(default_factory=dict)

    def add(self, row: str, *values: float) -> None:
        self.rows.setdefault(row, []).extend(values)

    def __str__(self) -> str:
        width = max(map(len, self.rows))
        lines = [self.title, " " * width + "".join(f"{column:>9}" for column in self.columns)]
        for name, values in self.rows.items():
            cells = (f"{value:9.0f}" if value >= 100 else f"{value:#9.3g}" for value in values)
            lines.append(f"{name:{width}}" + "".join(cells))
        return "\n".join(lines) + "\n"
