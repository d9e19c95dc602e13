"""Sums and dot products over all slots, or over a vector in the first few."""

import numpy as np

from jax_he._circuits import sums
from jax_he._errors import ParameterError
from jax_he._primes import as_int
from jax_he._ring.eager import fused
from jax_he._rlwe.evaluation import check_operands
from jax_he._rlwe.keys import EvaluationKeys
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._encoding import encode
from jax_he.bfv._parameters import Parameters


def checked_length(params: Parameters, length: int) -> int:
    if not 1 <= (length := as_int(length, "The length")) <= params.degree:
        raise ParameterError(
            f"The length is {length}, but must be from 1 to {params.degree}, the number of slots. "
            "A longer vector goes on along a batch axis."
        )
    return length


def masked(x: Ciphertext, length: int) -> Ciphertext:
    """With zeros past the first slots. It costs the noise of a product with a plaintext."""
    return x * encode(x.params, np.ones(length, np.int64))


@fused
def sum_slots(x: Ciphertext, keys: EvaluationKeys, *, length: int | None = None) -> Ciphertext:
    """Puts the sum of all slots into every slot. The noise grows by as many times.

    With a `length`, it puts the sum of that many into the first slot, whatever the others hold, and
    leaves zeros in the others. That needs only the rotations by the powers of two below the length,
    which `required_elements` names, but also costs the noise of a product with a plaintext.
    """
    if length is None:
        return sums.sum_slots(x, keys)
    check_operands(x, keys, "sum_slots")
    # Without the mask, neighbouring slots' partial sums would give the values away.
    return masked(sums.window_sum(x, checked_length(x.params, length), keys, "sum_slots"), 1)


@fused
def dot(
    x: Ciphertext,
    y: sums.Factor,
    keys: EvaluationKeys,
    *,
    axis: int | None = None,
    length: int | None = None,
) -> Ciphertext:
    """`sum_slots` of `x * y`, with the same `length` and keys.

    A vector of more values than slots goes on along a batch `axis` of both operands. Without a
    length, slots past a vector's end must be zero in one of them, as `encode` leaves them.
    """
    return sum_slots(sums.dot_terms(x, y, keys, axis), keys, length=length)
