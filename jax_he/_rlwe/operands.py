"""The clear operands of a ciphertext's operators: their checks, and their way to the device."""

import functools
from typing import Any, Self

import jax
import numpy as np

from jax_he._errors import Fault, MismatchError
from jax_he._ring.eager import is_fusing
from jax_he._ring.planning import plannable
from jax_he._rlwe.arithmetic import Arithmetic
from jax_he._rlwe.parameters import require_same
from jax_he._rlwe.plaintext import ClearOperand, Plaintext, all_valid
from jax_he._runtime.mechanism import broadcast_batches

SCALARS, ENTRIES = "Scalar operands", "Matrix entries"

_ONE_NUMBER = (int, float, complex, np.number)


@plannable
def _require_argument(x: Arithmetic) -> None:
    """A planner refuses a ciphertext that its function closes over."""


@functools.lru_cache(maxsize=1024, typed=True)
def _on_device(kind: Any, params: Any, _device: Any, number: Any) -> Plaintext:
    """Sending a number to a GPU takes as long as the call that uses it, so recent ones are kept."""
    constant = kind._make(params=params)._constants(number, SCALARS)
    return constant._replace(_words=jax.device_put(constant._words))


class ClearOperands(Arithmetic):
    """A part of `Ciphertext`."""

    def _numbers(self, values: Any, role: str) -> Any:
        """As a fused call takes them: a JAX array as it is, and all else as a plaintext."""
        if self._fuses and is_fusing():
            if role is SCALARS and isinstance(values, _ONE_NUMBER):
                kind: Any = type(self)
                return _on_device(kind, self.params, jax.default_device.value, values)
            if isinstance(values, jax.Array):
                return values
        return self._constants(values, role)

    def _as_constants(self, numbers: Any, role: str) -> Plaintext:
        """From what `_numbers` gives."""
        return numbers if isinstance(numbers, Plaintext) else self._constants(numbers, role)

    def _checked_scalars(self, numbers: Any) -> Plaintext:
        scalars = self._as_constants(numbers, SCALARS)
        try:
            broadcast_batches(self.shape, scalars.shape)
        except MismatchError as error:
            raise MismatchError(
                f"{error} An array holds one scalar for each ciphertext; for a value in each slot, "
                f"use {self._scheme}.encode."
            ) from None
        return scalars

    def _checked_plaintext(self, pt: Any) -> Any:
        _require_argument(self)
        require_same(self.params, pt.params)
        broadcast_batches(self.shape, pt.shape)
        pt._require_valid()
        return pt

    def _as_valid_as(self, operand: ClearOperand, summed_axes: tuple[int, ...] = ()) -> Self:
        return self._invalid_unless(all_valid(operand.valid, summed_axes), Fault.INVALID_OPERAND)

    def _plus_constants(self, constants: Plaintext, subtract: bool = False) -> Self:
        return self._plus_message(constants, subtract)._as_valid_as(constants)
