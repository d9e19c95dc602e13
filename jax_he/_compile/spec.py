"""What a client must know of a program."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_he._compile.private import as_numbers
from jax_he._compile.seam import Codec
from jax_he._errors import MismatchError, NotIntegerError, RangeError


class Input(NamedTuple):
    """A private leaf."""

    path: tuple[int | str, ...]  # the place among a client's arguments, and then the keys within
    shape: tuple[int, ...]
    dtype: str
    low: float
    high: float

    @property
    def name(self) -> str:
        return f"input {self.path[0]}" + "".join(f"[{key!r}]" for key in self.path[1:])

    def taken_from(self, arguments: Any) -> np.ndarray:
        found = arguments
        for key in self.path:
            is_attribute = isinstance(key, str) and not hasattr(found, "keys")
            try:
                found = getattr(found, str(key)) if is_attribute else found[key]
            except (AttributeError, LookupError, TypeError):
                raise MismatchError(
                    f"There is no {self.name}. Pass pytrees like those that held he.Private."
                ) from None
        return as_numbers(found, self.name.capitalize())

    def checked(self, values: np.ndarray) -> np.ndarray:
        """As float64, int64 or bool."""
        is_float = not self.dtype.startswith(("int", "uint", "bool"))
        low, high = self.low, self.high
        if values.dtype.kind not in "biu":
            # A bound such as 0.1 admits its own rounding.
            with np.errstate(over="ignore"):
                ends = np.array([low, high], float).astype(values.dtype).astype(float)
            if is_float and np.isfinite(ends).all():
                low, high = min(low, ends[0]), max(high, ends[1])
            values = values.astype(float)
        numbers = values.astype(np.uint8) if values.dtype == bool else values
        if (outside := ~((numbers >= low) & (numbers <= high))).any():
            index = tuple(map(int, np.argwhere(outside)[0]))
            raise RangeError(
                f"{self.name.capitalize()} holds {values[index]}{f' at {index}' * bool(index)}, "
                f"but the program was compiled for the range [{self.low}, {self.high}]. Compile "
                "it with samples, or low= and high=, that cover this value."
            )
        if not is_float and (fractions := numbers != np.round(numbers)).any():
            raise NotIntegerError(
                f"{self.name.capitalize()} holds {values[fractions][0]}, but the program was "
                f"compiled for {self.dtype}. Round it, or compile for floats."
            )
        return values.astype(float if is_float else bool if self.dtype == "bool" else np.int64)


class Output(NamedTuple):
    """A leaf of the result."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Spec:
    """The public part of a program: its parameters, shapes, ranges and layout, but no weights.

    Attributes:
      identity: drawn anew by each `he.compile`. Queries, keys and replies carry it.
      batch: the most examples in a query, or None for one without a batch axis.
      inputs, outputs: a description of each leaf.
    """

    identity: str
    batch: int | None
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    _structure: Any  # see `Graph`
    _codec: Codec

    def __repr__(self) -> str:
        inputs = (f"{x.dtype}{list(x.shape)} in [{x.low:.6g}, {x.high:.6g}]" for x in self.inputs)
        outputs = (f"{x.dtype}{list(x.shape)}" for x in self.outputs)
        return f"Spec({', '.join(inputs)} -> {', '.join(outputs)}, batch={self.batch})"

    def _examples(self, arguments: Sequence[Any], any_count: bool = False) -> list[np.ndarray]:
        """A client's arguments, checked, as arrays [examples, *shape]."""
        if len(arguments) != (wanted := len({x.path[0] for x in self.inputs})):
            raise MismatchError(
                f"The program takes {wanted} private arguments, but got {len(arguments)}. Pass "
                "only those that held he.Private, in their order."
            )
        arrays = [x.taken_from(arguments) for x in self.inputs]
        first = () if self.batch is None else arrays[0].shape[:1] or (1,)
        for leaf, array in zip(self.inputs, arrays, strict=True):
            if array.shape != first + leaf.shape:
                raise MismatchError(
                    f"{leaf.name.capitalize()} is shaped {array.shape}, but one example is shaped "
                    f"{leaf.shape}. "
                    + (
                        "Every input needs a first axis with the same number of examples."
                        if first
                        else "For several at once, compile with batch=."
                    )
                )
        if self.batch and (not first[0] or (first[0] > self.batch and not any_count)):
            raise MismatchError(
                f"There are {first[0]} examples, but a query holds from 1 to {self.batch}. Split "
                "them, or compile with a larger batch=."
            )
        checked = [leaf.checked(x) for leaf, x in zip(self.inputs, arrays, strict=True)]
        return checked if first else [x[None] for x in checked]

    def _result(self, arrays: list[np.ndarray]) -> Any:
        """From arrays [examples, *shape or size]."""
        shaped = [x.reshape(len(x), *y.shape) for x, y in zip(arrays, self.outputs, strict=True)]
        return jax.tree.map(lambda i: shaped[i] if self.batch else shaped[i][0], self._structure)

    def _require_own(self, message: Any) -> None:
        if message.identity != self.identity:
            raise MismatchError(
                f"{message!r} was made for another program than this one, {self.identity[:8]}. "
                "Each he.compile makes a new program: make the client from this one's spec."
            )
