"""Inner products over a batch axis, and sums and dot products over slots."""

from jax_he._errors import MismatchError, require_type
from jax_he._primes import as_int
from jax_he._ring.batched import Value
from jax_he._ring.eager import fused
from jax_he._rlwe.ciphertext import AnyCiphertext, Ciphertext
from jax_he._rlwe.evaluation import (
    check_operands,
    doubling_step,
    multiply,
    relinearize,
    with_last_axis,
)
from jax_he._rlwe.keys import EvaluationKeys
from jax_he._rlwe.parameters import RlweParameters
from jax_he._rlwe.plaintext import NttPlaintext, Plaintext
from jax_he._rlwe.slots import doubling_elements

Factor = Ciphertext | Plaintext | NttPlaintext


def doubling_sum(
    x: AnyCiphertext, start: int, keys: EvaluationKeys, function: str
) -> AnyCiphertext:
    """Puts into each slot the sum of those whose numbers equal its own modulo 2^start."""
    first, elements = x, doubling_elements(x.params)[start:]
    for element in elements:
        x = x + doubling_step(x, element, keys, function)
    return x._gathered(first, len(elements))


@fused
def sum_slots(x: AnyCiphertext, keys: EvaluationKeys) -> AnyCiphertext:
    """Puts the sum of all slots into every slot. The noise grows by as many times."""
    check_operands(x, keys, "sum_slots")
    return doubling_sum(x, 0, keys, "sum_slots")


def window_elements(params: RlweParameters, length: int) -> list[int]:
    """The Galois elements of `window_sum`."""
    return doubling_elements(params)[: (length - 1).bit_length()]


def window_sum(x: AnyCiphertext, length: int, keys: EvaluationKeys, function: str) -> AnyCiphertext:
    """Puts the sum of the first `length` slots into the first. The others get other sums.

    After k doublings each slot holds the sum of 2^k. The bits of the length pick some of those
    windows, and each goes before the shorter ones, which move up by its own step.
    """
    elements, total = doubling_elements(x.params), None
    for bit in range(length.bit_length()):
        if bit:
            x = x + doubling_step(x, elements[bit - 1], keys, function)
        if length >> bit & 1:
            total = x if total is None else x + doubling_step(total, elements[bit], keys, function)
    assert total is not None
    return total


def _axis_last(value: Value, axis: int) -> Value:
    (source,) = value._axes(axis)
    others = [other for other in range(value.ndim) if other != source]
    return value if source == len(others) else value.transpose(*others, source)


@fused
def inner_product(
    x: AnyCiphertext, y: Factor, keys: EvaluationKeys | None = None, *, axis: int = -1
) -> AnyCiphertext:
    """The slot-wise sum of `x * y` over a batch axis of both, without making the products.

    The other batch axes broadcast. With plaintexts the result has the form of `x`, and it is
    fastest when both are in NTT form. With ciphertexts, `keys` relinearizes the sum, once.
    """
    require_type(x, Ciphertext, "inner_product's first argument")
    require_type(y, (Ciphertext, Plaintext, NttPlaintext), "inner_product's second argument")
    axis = as_int(axis, "The axis")
    x, y = _axis_last(x, axis), _axis_last(y, axis)
    if x.shape[-1] != y.shape[-1]:
        raise MismatchError(
            f"Axis {axis} holds {x.shape[-1]} values in one operand and {y.shape[-1]} in the "
            "other. An inner product needs as many in both."
        )
    if keys is not None:
        require_type(keys, EvaluationKeys, "inner_product's third argument")
    if keys is None or not isinstance(y, Ciphertext):
        return x._inner_product(y)
    first, second = x._checked_factors(y)  # type: ignore[arg-type]
    spread = with_last_axis(keys)
    total = relinearize(first, spread)._inner_product(relinearize(second, spread))
    return relinearize(total, keys)._settled()


def dot_terms(x: AnyCiphertext, y: Factor, keys: EvaluationKeys, axis: int | None) -> AnyCiphertext:
    """What a dot product sums over the slots."""
    check_operands(x, keys, "dot")
    require_type(
        y, (Ciphertext, Plaintext, NttPlaintext), f"dot's second argument (see {x._scheme}.encode)"
    )
    if axis is not None:
        products = inner_product(x, y, keys, axis=axis)
    else:
        products = multiply(x, y, keys) if isinstance(y, Ciphertext) else x * y  # type: ignore[assignment]
    return relinearize(products, keys)


@fused
def dot(
    x: AnyCiphertext, y: Factor, keys: EvaluationKeys, *, axis: int | None = None
) -> AnyCiphertext:
    """Puts the sum of `x * y` over all slots into every slot. Needs the keys of `sum_slots`.

    A vector of more values than slots goes on along a batch `axis` of both operands. Slots past a
    vector's end must be zero in one of them, as `encode` leaves them.
    """
    return sum_slots(dot_terms(x, y, keys, axis), keys)
