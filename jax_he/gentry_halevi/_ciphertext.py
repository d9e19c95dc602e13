"""Encrypted bits, and their gates."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import RangeError
from jax_he._ring.batched import Batched
from jax_he._ring.integers import as_integers, first_where, is_clear_operand
from jax_he._runtime.words import is_traced
from jax_he.bigint import Integer, Modulus
from jax_he.bigint._integer import wrap
from jax_he.gentry_halevi._parameters import Ideal, Parameters


def as_bits(values: Any, role: str) -> Integer:
    """Traced integers cannot be refused, so they count modulo 2."""
    array = as_integers(values, role)
    if is_traced(array):
        odd = array.astype(np.uint32) & 1
    else:
        array = np.asarray(array)
        if (faulty := np.asarray((array != 0) & (array != 1))).any():
            raise RangeError(
                f"{role} must be 0 or 1, but one is {first_where(array, faulty)}. Split numbers "
                "into bits."
            )
        odd = array.astype(np.uint32)
    return wrap(jnp.pad(odd[..., None, None], [(0, 0)] * (odd.ndim + 1) + [(0, 1)]), 1)


class OfKeyPair(Batched):
    _static = ("_ideal",)
    _ideal: Ideal

    @property
    def params(self) -> Parameters:
        return self._ideal.params

    def _require_compatible(self, other: "OfKeyPair") -> None:
        self._ideal.require_same(other._ideal)

    def _describe(self) -> str:
        return repr(self._ideal)


class Ciphertext(OfKeyPair):
    """Encrypted bits. `+` is XOR and `*` is AND, with a ciphertext or clear bits on either side."""

    _leaves: ClassVar = {"_value": 2}
    _value: Integer

    def _gate(self, function: Callable[[Modulus, Integer, Integer], Integer], other: Any) -> Any:
        if isinstance(other, Ciphertext):
            self._require_compatible(other)
            operand = other._value
        elif is_clear_operand(other):
            operand = as_bits(other, "Clear operands")
        else:
            return NotImplemented
        return self._replace(_value=function(self._ideal.modulus, self._value, operand))

    def __add__(self, other: Any) -> "Ciphertext":
        return self._gate(Modulus.add, other)

    def __mul__(self, other: Any) -> "Ciphertext":
        return self._gate(Modulus.multiply, other)

    __radd__, __rmul__ = __add__, __mul__


def on_automatic_axes(function: Callable[..., Integer], *arguments: Any) -> Integer:
    """Calls a function whose result is sharded like its last argument's batch.

    On explicit mesh axes, JAX refuses to index a table by sharded values.
    """
    layout = jax.typeof(jax.tree.leaves(arguments[-1])[0]).sharding
    if axes := layout.mesh.explicit_axes:
        batch = layout.update(spec=jax.P(*tuple(layout.spec)[: arguments[-1].ndim]))
        function = jax.sharding.auto_axes(function, axes=axes, out_sharding=batch)
    return function(*arguments)


def map_in_chunks(function: Callable[..., Any], bytes_each: int, *values: Any) -> Any:
    """Applies a function of single values over a batch, about 1 GiB of its work at a time."""
    shape = values[0].shape
    if not shape:
        return function(*values)
    flat = [value.reshape(-1) for value in values]
    if len(flat[0]) <= (chunk := max(1, (1 << 30) // bytes_each)):
        return jax.vmap(function)(*flat).reshape(shape)
    return jax.lax.map(lambda parts: function(*parts), flat, batch_size=chunk).reshape(shape)
