"""What a back end gives the compiler.

Clear values cross this seam as lists of NumPy arrays [examples, *shape], one for each leaf. Inputs
have been checked against their ranges, and are float64, int64 or bool. Without a batch there is one
example. Encrypted values and keys cross it as pytrees of the library's values, in tuples and dicts.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_he._runtime.sharding import like_first_axis
from jax_he._runtime.tracing import eval_context

# Called with the name of each stage as it starts.
Progress = Callable[[str], None]


class Options(NamedTuple):
    """The checked arguments of `he.compile`."""

    batch: int | None
    tolerance: float
    security: int | None
    hide_weights: bool


class Codec(abc.ABC):
    """The client's half. It is public, so it must hold no weights."""

    @abc.abstractmethod
    def generate_keys(self) -> tuple[Any, Any]:
        """What the client keeps, and what it sends."""

    @abc.abstractmethod
    def encrypt(self, secret: Any, inputs: list[np.ndarray]) -> Any:
        """A query, whose shapes do not depend on the number of examples. It may be seeded."""

    @abc.abstractmethod
    def decrypt(self, secret: Any, reply: Any, count: int) -> list[np.ndarray]:
        """The results [count, *shape or size]. The reply may be a stranger's."""

    @abc.abstractmethod
    def fits(self, batch: int, input_sizes: list[int], output_sizes: list[int]) -> bool:
        """Whether a loaded codec is for so many examples, and elements in each leaf."""


class Circuit(abc.ABC):
    """The server's half. It is static data of a `Program`, and compares by identity."""

    codec: Codec

    @abc.abstractmethod
    def prepare(self) -> Any:
        """The weights, as a pytree of arrays that are ready for `evaluate`. Called at first use."""

    @abc.abstractmethod
    def evaluate(self, operands: Any, query: Any, keys: Any) -> Any:
        """The reply, traced under `jit`. The query is expanded. It and the keys may be a
        stranger's, so their structure must be checked."""

    @abc.abstractmethod
    def simulate(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """What the client would decrypt, but for noise. It refuses what the client would."""

    @abc.abstractmethod
    def describe(self) -> str:
        """For `print(program)`."""

    @functools.cached_property
    def operands(self) -> Any:
        with eval_context():
            return self.prepare()

    @functools.cached_property
    def compiled(self) -> Callable[[Any, Any, Any], Any]:
        """Kept here, so that the executable is freed with the program."""

        def evaluate(operands: Any, query: Any, keys: Any) -> Any:
            first, *_ = *jax.tree.leaves(query), 0
            return like_first_axis(self.evaluate, first)(operands, query, keys)

        return jax.jit(evaluate)
