"""The transform and the monomial shift, for polynomials and for the values made of them."""

from typing import Any, TypeVar, overload

import numpy as np

from jax_he._errors import MismatchError, ParameterError, require_type
from jax_he._ops import ring
from jax_he._ring import integers as _integers
from jax_he._ring import poly as _ring
from jax_he._ring.eager import fused
from jax_he._ring.poly import Poly
from jax_he._rlwe.ciphertext import AnyCiphertext, Ciphertext
from jax_he._rlwe.plaintext import NttPlaintext, Plaintext, checked_level
from jax_he._runtime.mechanism import broadcast_batches
from jax_he._runtime.words import Array

Value = TypeVar("Value", bound=Poly | Ciphertext)


@overload
def ntt(value: Value) -> Value: ...
@overload
def ntt(value: Plaintext, *, level: int | None = None) -> Any: ...
@fused
def ntt(value: Any, *, level: int | None = None) -> Any:
    """The negacyclic transform of a polynomial, a ciphertext or a plaintext, in SEAL's order.

    Output i is the value at root^(2 * rev(i) + 1), where rev reverses log2(N) bits and the root is
    the smallest primitive 2N-th root of unity.

    A plaintext becomes its scheme's `NttPlaintext`, for ciphertexts at `level` or below: by
    default, any.
    """
    if isinstance(value, NttPlaintext) or (isinstance(value, Ciphertext) and value.ntt_form):
        raise MismatchError(f"{value!r} is already in NTT form; he.intt takes it back.")
    require_type(value, (Poly, Ciphertext, Plaintext), "he.ntt's argument")
    if isinstance(value, Plaintext):
        value._require_valid()
        return value._transformed(checked_level(value.params, level))
    if level is not None:
        raise ParameterError(
            f"level={level!r} applies only to plaintexts. Lower a ciphertext with mod_switch."
        )
    return _ring.ntt(value) if isinstance(value, Poly) else value._in_form(True)


@overload
def intt(value: Value) -> Value: ...
@overload
def intt(value: NttPlaintext) -> Any: ...
@fused
def intt(value: Any) -> Any:
    """The inverse of `ntt`."""
    if isinstance(value, Plaintext) or (isinstance(value, Ciphertext) and not value.ntt_form):
        raise MismatchError(f"{value!r} is already in coefficient form; he.ntt transforms it.")
    require_type(value, (Poly, Ciphertext, NttPlaintext), "he.intt's argument")
    if isinstance(value, NttPlaintext):
        return value._plaintext()
    return _ring.intt(value) if isinstance(value, Poly) else value._in_form(False)


@fused
def _shifted(x: AnyCiphertext, powers: Array) -> AnyCiphertext:
    return x._shifted(powers)


def monomial_shift(value: Value, power: Any) -> Value:
    """Multiplies a polynomial, or a ciphertext's message, by X^power. That adds no noise.

    Coefficients move up by `power` places, and change sign when they wrap around. The power is any
    integer, which may be traced; an array holds one for each element of the batch.
    """
    require_type(value, (Poly, Ciphertext), "he.monomial_shift's first argument")
    integers = _integers.as_integers(power, "Powers of X")
    if isinstance(value, Ciphertext):
        broadcast_batches(value.shape, integers.shape)
        if isinstance(integers, np.ndarray) and value._fuses:
            integers = np.asarray(integers % (2 * value.params.degree), np.int32)
        return _shifted(value, integers)
    powers = _integers.powers_of_x(integers, value.ring.degree)
    shifted = ring.shift(value.ring._basis, value._words, powers, transformed=value.ntt_form)
    return value._replace(_words=shifted)
