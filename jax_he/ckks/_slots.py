"""Rotations and sums over all slots, or over a vector in the first few."""

from collections.abc import Iterable

import numpy as np

from jax_he._circuits.sums import doubling_sum, inner_product
from jax_he._errors import MissingKeyError, ParameterError, require_type
from jax_he._primes import as_int, as_ints, is_list
from jax_he._ring.eager import fused
from jax_he._rlwe import evaluation
from jax_he._rlwe.keys import EvaluationKeys
from jax_he.ckks._ciphertext import Ciphertext
from jax_he.ckks._encoding import encode


def _checked_length(x: Ciphertext, keys: EvaluationKeys, length: int | None, function: str) -> int:
    require_type(x, Ciphertext, f"{function}'s first argument")
    evaluation.check_operands(x, keys, function)
    slots = x.params.slots
    length = slots if length is None else as_int(length, f"{function}'s length")
    if not 1 <= length <= slots:
        raise ParameterError(
            f"{function}'s length is {length}, but must be from 1 to {slots}, the number of slots."
        )
    if length < slots:
        x._require_levels(1, f"{function} with a length")
    return length


def masked(x: Ciphertext, length: int) -> Ciphertext:
    """With zeros past the first slots. It takes a level."""
    return x * encode(x.params, np.ones(length))


def _cyclic(x: Ciphertext, steps: list[int], keys: EvaluationKeys, length: int) -> Ciphertext:
    """Slot j comes from j + step, or from j + step - length if that would be past the end."""
    lefts = np.array([step % length for step in steps])
    moves = np.stack([lefts, np.where(lefts, lefts - length, 0)], -1)
    distinct, places = np.unique(moves, return_inverse=True)
    try:
        moved = evaluation.rotate(x, distinct.tolist(), keys)
    except MissingKeyError:
        raise MissingKeyError(
            f"A key is missing for rotating within {length} slots, which moves some of them left "
            "and the others right. Make the keys with ckks.evaluation_keys(sk, "
            f"rotations={distinct[distinct != 0].tolist()}), or with sum_slots=True."
        ) from None
    wraps = np.arange(length) + lefts[:, None] >= length
    masks = encode(x.params, np.stack([~wraps, wraps], 1).astype(float))
    return inner_product(moved[..., places.reshape(moves.shape)], masks)


def rotate(
    x: Ciphertext, steps: int | Iterable[int], keys: EvaluationKeys, *, length: int | None = None
) -> Ciphertext:
    """Rotates the slots left by `steps`, or right if it is negative.

    A step with no key of its own is composed from up to log2(N) that have one. A list of steps
    gives all the rotations, along a new last batch axis; those that have a key are hoisted, which
    does most of their work once.

    With a `length` below the number of slots, that many rotate among themselves, and the others
    become zeros, whatever they held. This takes a level, and for a step k from 1 to `length - 1`,
    the rotations by k and by `k - length`.
    """
    length = _checked_length(x, keys, length, "rotate")
    if length == x.params.slots:
        return evaluation.rotate(x, steps, keys)
    checked = (as_ints if is_list(steps) else as_int)(steps, "rotate's steps")
    return _within(x, checked, keys, length)


@fused
def _within(
    x: Ciphertext, steps: int | tuple[int, ...], keys: EvaluationKeys, length: int
) -> Ciphertext:
    if isinstance(steps, int):
        return _cyclic(x, [steps], keys, length)[..., 0]
    if steps:
        return _cyclic(x, list(steps), keys, length)
    return evaluation.rotate(masked(x, length), [], keys)


@fused
def sum_slots(x: Ciphertext, keys: EvaluationKeys, *, length: int | None = None) -> Ciphertext:
    """Puts the sum of all slots into every slot. Needs the keys of `sum_slots=True`.

    With a `length` below the number of slots, it sums that many, whatever the others hold. This
    takes a level.
    """
    length = _checked_length(x, keys, length, "sum_slots")
    return doubling_sum(x if length == x.params.slots else masked(x, length), 0, keys, "sum_slots")
