"""Descriptions of a function's arguments: their shapes, and the ranges of their values."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jax_he._errors import MismatchError, RangeError
from jax_he._primes import as_shape
from jax_he._ring import integers as _integers
from jax_he._tracing.intervals import Interval


@dataclasses.dataclass(frozen=True, eq=False)
class Input:
    shape: Sequence[int] | int
    low: Any
    high: Any

    def __post_init__(self) -> None:
        shape = as_shape(self.shape)
        object.__setattr__(self, "shape", shape)
        low, high = (np.asarray(_integers.as_integers(end, "Bounds")) for end in self._ends)
        try:
            for end in (low, high):
                np.broadcast_to(end, shape)
        except ValueError:
            raise MismatchError(
                f"Bounds shaped {low.shape} and {high.shape} do not broadcast to the shape {shape}."
            ) from None
        low, high = np.broadcast_arrays(low.astype(object), high.astype(object))
        if np.any(faulty := np.asarray(low > high)):
            raise RangeError(
                f"The low bound {_integers.first_where(low, faulty)} is above the high one, "
                f"{high[faulty].flat[0]}. Give the shape, then the least value, then the greatest."
            )

    @property
    def _ends(self) -> tuple[Any, Any]:
        return self.low, self.high

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(self.shape)  # type: ignore[arg-type]

    @property
    def _bounds(self) -> Interval:
        """They broadcast to the shape, and have its rank."""
        bounds = Interval.between(*(_integers.as_integers(end, "Bounds") for end in self._ends))
        return bounds[(None,) * (len(self._shape) - len(bounds.shape))]


@dataclasses.dataclass(frozen=True, eq=False)
class Encodable(Input):
    coefficients: bool = dataclasses.field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.shape:
            raise MismatchError(
                f"The shape of {type(self).__name__} values ends with how many slots they fill, so "
                "it cannot be (). Use (1,) for one value."
            )


class Encrypted(Encodable):
    """Describes fresh ciphertexts, for `bfv.plan`.

    Attributes:
      shape: of the integers that are encoded: the batch shape, then how many slots they fill.
      low, high: the least and the greatest value. Arrays give them for each slot or ciphertext.
      coefficients: whether they are encoded as coefficients instead.
    """


class Encoded(Encodable):
    """Describes plaintexts, as `Encrypted` does ciphertexts."""


class Integers(Input):
    """Describes an array of clear integers whose values are not known yet, for `bfv.plan`.

    Attributes:
      shape: the array's shape.
      low, high: the least and the greatest value, or arrays of them. With x64 off, a range beyond
        32 bits describes what `he.integers` makes.
    """

    @property
    def _dtype(self) -> type:
        low, high = self._bounds.extremes
        return np.int32 if low >= -(2**31) and high < 2**31 else np.int64

    @property
    def _would_be_cut(self) -> bool:
        return self._dtype == np.int64 and not jax.enable_x64.value
