"""Encrypted bits, and their gates."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import RangeError
from jax_he._ring.batched import Batched, Value
from jax_he._ring.integers import as_integers, first_where, is_clear_operand
from jax_he._runtime.words import Array, is_traced
from jax_he.bigint import Integer, Modulus
from jax_he.bigint._integer import from_python, from_traced
from jax_he.gentry_halevi import _noise
from jax_he.gentry_halevi._parameters import Ideal, Parameters


def as_bits(values: Any, role: str) -> Integer:
    if is_traced(*jax.tree.leaves(values)):
        return from_traced(values, 1, role)
    array = np.asarray(as_integers(values, role))
    if (faulty := np.asarray((array != 0) & (array != 1))).any():
        raise RangeError(
            f"{role} must be 0 or 1, but one is {first_where(array, faulty)}. Split numbers into "
            "bits."
        )
    return from_python(list(map(int, array.flat)), array.shape, 1)


def take(values: Value, indices: jax.Array) -> Value:
    """`values[indices]` without the run-time check, for indices that are in range by design."""
    return values._map(lambda _, leaf: jnp.asarray(leaf)[indices])


class OfKeyPair(Batched):
    _static: ClassVar[tuple[str, ...]] = ("_ideal",)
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

    _leaves: ClassVar = {"_value": 2, "_noise": 0}
    _value: Integer
    _noise: Array  # the estimate of `_noise.py`

    @classmethod
    def _of(cls, ideal: Ideal, value: Integer, noise: int) -> "Ciphertext":
        """With one estimate for the whole batch, which is sharded like the values."""
        # XLA would fold a product with a plain zero, and replicate the constant.
        zero = jax.lax.optimization_barrier(np.uint32(0))
        estimates = value._digits[..., 0, 0] * zero + np.uint32(noise)
        return cls._make(_ideal=ideal, _value=value, _noise=estimates)

    @classmethod
    def _without_history(cls, ideal: Ideal, value: Integer) -> "Ciphertext":
        """What release 0.1 stored has no estimate. It counts as recrypted: one more AND fits."""
        estimates = np.full(value.shape, _noise.recrypted(ideal.params), np.uint32)
        return cls._make(_ideal=ideal, _value=value, _noise=jax.device_put(estimates))

    def _gate(
        self,
        function: Callable[[Modulus, Integer, Integer], Integer],
        estimate: Callable[[Array, Array], Array],
        other: Any,
    ) -> Any:
        if is_clear_operand(other):
            bits = as_bits(other, "Clear operands")
            other = self._replace(_value=bits, _noise=np.full(bits.shape, _noise.CLEAR_BIT))
        elif not isinstance(other, Ciphertext):
            return NotImplemented
        self._require_compatible(other)
        return self._replace(
            _value=function(self._ideal.modulus, self._value, other._value),
            _noise=estimate(self._noise, other._noise),
        )

    def __add__(self, other: Any) -> "Ciphertext":
        return self._gate(Modulus.add, _noise.of_sum, other)

    def __mul__(self, other: Any) -> "Ciphertext":
        return self._gate(Modulus.multiply, _noise.of_product, other)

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
