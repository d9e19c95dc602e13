"""Descriptions of a function's arguments, and the values that a plan tries for them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jax_he._errors import MismatchError, ParameterError, RangeError
from jax_he._primes import as_shape
from jax_he._ring.integers import first_where
from jax_he.ckks import _numbers
from jax_he.ckks._ops import floats

# All values low, all high, each at a random end, and each anywhere.
_RANGE_CASES = 4
# Half are the largest samples, and half are spread over all.
_SAMPLE_CASES = 8


def _floats(values: Any, role: str) -> np.ndarray:
    parts = floats.from_host(_numbers.checked(values, role).words)
    return parts[..., 0] if parts.shape[-1] == 1 else parts[..., 0] + 1j * parts[..., 1]


def _parts(values: np.ndarray) -> list[np.ndarray]:
    return [values.real, values.imag] if np.iscomplexobj(values) else [values]


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0]


@dataclasses.dataclass(frozen=True, eq=False)
class Input:
    shape: Any = None
    low: Any = None
    high: Any = None
    samples: Any = dataclasses.field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        given = [x is not None for x in (self.shape, self.low, self.high, self.samples)]
        if given not in ([True, True, True, False], [False, False, False, True]):
            raise ParameterError(
                f"{type(self).__name__} takes a shape, the least value and the greatest, or else "
                "only samples=."
            )
        if self.samples is None:
            self._set(shape=as_shape(self.shape))
            self._check_range(_floats(self.low, "Bounds"), _floats(self.high, "Bounds"))
        else:
            samples = _floats(self.samples, "The samples")
            self._set(samples=samples, shape=samples.shape[1:])
        if not self.shape or 0 in self.shape or (given[-1] and not len(self.samples)):
            shape = self.samples.shape if given[-1] else self.shape
            raise MismatchError(
                f"{type(self).__name__} values are shaped {shape}, but need a last axis for the "
                "slots, and no axis may be empty. Samples also need a first axis, for the examples."
            )

    def _set(self, **fields: Any) -> None:
        self.__dict__.update(fields)

    def _check_range(self, low: np.ndarray, high: np.ndarray) -> None:
        kind = np.result_type(low, high)
        self._set(low=low.astype(kind), high=high.astype(kind))
        try:
            ends = self._ends
        except ValueError:
            raise MismatchError(
                f"Bounds shaped {low.shape} and {high.shape} do not broadcast to the shape "
                f"{self.shape}."
            ) from None
        for least, greatest in ends:
            if (faulty := least > greatest).any():
                raise RangeError(
                    f"The low bound {first_where(least, faulty)} is above the high one, "
                    f"{greatest[faulty][0]}. Give the shape, then the least value, then the "
                    "greatest."
                )

    @property
    def _ends(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The range of the real parts, and of any imaginary ones."""
        low, high = (_parts(np.broadcast_to(end, self.shape)) for end in (self.low, self.high))
        return list(zip(low, high, strict=True))

    def _case(self, number: int, chosen: Sequence[int], rng: np.random.Generator) -> np.ndarray:
        if self.samples is not None:
            return self.samples[chosen[number % len(chosen)]]
        # The commonest faults show with all values high, so that case comes first.
        draws = rng.random((2, *self.shape))
        shares: Any = [(1, 1), (0, 0), draws.round(), draws][number % _RANGE_CASES]
        pairs = zip(self._ends, shares, strict=False)
        return joined([(1 - share) * low + share * high for (low, high), share in pairs])


class Encrypted(Input):
    """Describes fresh ciphertexts for `ckks.plan`, by their range or by samples.

    Attributes:
      shape: of the numbers that are encoded: the batch shape, then how many slots they fill.
      low, high: the least and the greatest value. Arrays give them for each slot or ciphertext,
        and complex ones bound both parts.
      samples: instead of all three, examples along a first axis. Those of several arguments go
        together, so they must be equally many.
    """


class Encoded(Input):
    """Describes plaintexts, as `Encrypted` does ciphertexts."""


def chosen_samples(inputs: Sequence[Input]) -> list[int]:
    sampled = [x.samples for x in inputs if x.samples is not None]
    if len(counts := {len(samples) for samples in sampled}) > 1:
        raise MismatchError(
            f"The arguments have {sorted(counts)} samples. Give as many for each, in one order."
        )
    if not sampled or (count := counts.pop()) <= _SAMPLE_CASES:
        return list(range(len(sampled[0]))) if sampled else []
    sizes = np.zeros((2, count))
    for samples in sampled:
        flat = abs(samples).reshape(count, -1)
        own = np.stack([flat.max(1), np.linalg.norm(flat, axis=1)])
        sizes += own / np.maximum(own.max(1, keepdims=True), np.finfo(float).tiny)
    largest = np.argsort(-sizes)[:, : _SAMPLE_CASES // 4].ravel()
    spread = np.linspace(0, count - 1, _SAMPLE_CASES // 2).astype(int)
    return list(dict.fromkeys([*largest.tolist(), *spread.tolist()]))


def case_count(inputs: Sequence[Input], chosen: Sequence[int]) -> int:
    return max(len(chosen), _RANGE_CASES * any(x.samples is None for x in inputs), 1)
