"""Primitives on private values, and how they are refused."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jax_he._compile.sites import Site
from jax_he._errors import ParameterError
from jax_he._runtime.tracing import Primitive

T = TypeVar("T")


class CompileError(ParameterError):
    """A function cannot be compiled. The message has its source line, and what to do."""


def refusal(site: Site, problem: str, remedy: str) -> CompileError:
    return CompileError(f"{problem}. {remedy}.\n  at {site.quoted()}")


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """An array that depends on a private argument. It compares by identity."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


# A clear operand has been computed.
Operand = Value | np.ndarray


class Node(NamedTuple):
    """One primitive, of which at least one operand is a `Value`."""

    primitive: Primitive
    params: dict[str, Any]
    operands: tuple[Operand, ...]
    results: tuple[Value, ...]
    site: Site

    @property
    def name(self) -> str:
        return self.primitive.name

    def apply(self, *operands: Any, **changed: Any) -> list[Any]:
        """Runs the primitive on clear arrays."""
        results = self.primitive.bind(*operands, **self.params | changed)
        return results if self.primitive.multiple_results else [results]

    def refusal(self, remedy: str, problem: str | None = None) -> CompileError:
        return refusal(self.site, problem or f"{self.name} cannot run on private values", remedy)


@dataclasses.dataclass(frozen=True, eq=False)
class Loop:
    """A scan that is not unrolled. Its node has it as the parameter "loop".

    Its inputs, like the node's operands, are constants, then carries, then items. Its outputs are
    the next carries, and then what the node's other results stack.
    """

    length: int
    constants: int
    carries: int
    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Operand]

    def parted(self, inputs: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        first, second = self.constants, self.constants + self.carries
        return list(inputs[:first]), list(inputs[first:second]), list(inputs[second:])


def evaluate(
    nodes: Sequence[Node],
    given: dict[Value, Any],
    apply: Callable[..., list[Any]] = Node.apply,
) -> dict[Value, Any]:
    values = dict(given)
    for node in nodes:
        operands = [values[x] if isinstance(x, Value) else x for x in node.operands]
        values.update(zip(node.results, apply(node, *operands), strict=True))
    return values


def live(nodes: list[Node], outputs: list[Operand]) -> list[Node]:
    needed, kept = {x for x in outputs if isinstance(x, Value)}, []
    for node in reversed(nodes):
        if needed.intersection(node.results):
            needed.update(x for x in node.operands if isinstance(x, Value))
            kept.append(node)
    return kept[::-1]
