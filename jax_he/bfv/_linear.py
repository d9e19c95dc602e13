"""Inner products over a batch axis, and dot products over slots."""

import jax.numpy as jnp

from jax_he._errors import MismatchError, require_type
from jax_he._primes import as_int
from jax_he._ring.batched import Value
from jax_he._rlwe.keys import EvaluationKeys
from jax_he._runtime.mechanism import broadcast_batches
from jax_he._runtime.words import is_traced
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._encoding import Plaintext
from jax_he.bfv._evaluation import check_operands, multiply, relinearize, sum_slots, with_last_axis
from jax_he.bfv._ntt_plaintext import NttPlaintext

Factor = Ciphertext | Plaintext | NttPlaintext


def _axis_last(value: Value, axis: int) -> Value:
    (source,) = value._axes(axis)
    last = value.ndim - 1
    return value if source == last else value._map(lambda _, x: jnp.moveaxis(x, source, last))


def _with_plaintexts(x: Ciphertext, y: Plaintext | NttPlaintext) -> Ciphertext:
    total = x._sum_of_products(x._factor(y))
    return total._spoilt_if_invalid(jnp.all(y.valid, -1)) if is_traced(y.valid) else total


def _with_ciphertexts(x: Ciphertext, y: Ciphertext) -> Ciphertext:
    if x.size != 2 or y.size != 2:
        raise MismatchError(
            f"The ciphertexts have {x.size} and {y.size} polynomials, but an inner product needs "
            "2. Pass the evaluation keys, or call bfv.relinearize first."
        )
    return x._sum_of_products(y)


def inner_product(
    x: Ciphertext, y: Factor, keys: EvaluationKeys | None = None, *, axis: int = -1
) -> Ciphertext:
    """The slot-wise sum of `x * y` over a batch axis of both, without making the products.

    The other batch axes broadcast. With plaintexts the result has the form of `x`, and it is
    fastest when both are in NTT form. With ciphertexts, `keys` relinearizes the sum, once.
    """
    require_type(x, Ciphertext, "inner_product's first argument")
    require_type(y, (Ciphertext, Plaintext, NttPlaintext), "inner_product's second argument")
    axis, encrypted = as_int(axis, "The axis"), isinstance(y, Ciphertext)
    x, y = _axis_last(x, axis), _axis_last(y, axis)
    if x.shape[-1] != y.shape[-1]:
        raise MismatchError(
            f"Axis {axis} holds {x.shape[-1]} values in one operand and {y.shape[-1]} in the "
            "other. An inner product needs as many in both."
        )
    broadcast_batches(x.shape[:-1], y.shape[:-1])
    if keys is not None:
        require_type(keys, EvaluationKeys, "inner_product's third argument")
    if not x.shape[-1]:
        total = (x * y).sum(-1)
    elif isinstance(y, Ciphertext):
        x._require_factor(y)
        if keys is not None:
            spread = with_last_axis(keys)
            x, y = relinearize(x, spread), relinearize(y, spread)
        total = _with_ciphertexts(x, y)
    else:
        total = _with_plaintexts(x, y)
    return relinearize(total, keys) if encrypted and keys is not None else total


def dot(x: Ciphertext, y: Factor, keys: EvaluationKeys, *, axis: int | None = None) -> Ciphertext:
    """Puts the sum of `x * y` over all N slots into every slot. Needs the keys of `sum_slots`.

    A vector of more than N values goes on along a batch `axis` of both operands. Slots past a
    vector's end must be zero in one of them, as `encode` leaves them.
    """
    check_operands(x, keys, "dot")
    require_type(y, (Ciphertext, Plaintext, NttPlaintext), "dot's second argument (see bfv.encode)")
    if axis is not None:
        products = inner_product(x, y, keys, axis=axis)
    else:
        products = multiply(x, y, keys) if isinstance(y, Ciphertext) else x * y
    return sum_slots(relinearize(products, keys), keys)
