"""Powers and polynomials of a ciphertext, slot by slot, at the least multiplicative depth."""

from typing import Any

import jax
import numpy as np

from jax_he._errors import MismatchError, ParameterError
from jax_he._primes import as_int
from jax_he._ring.batched import broadcast, concatenate
from jax_he._ring.eager import fused
from jax_he._rlwe.ciphertext import AnyCiphertext, Ciphertext, joined
from jax_he._rlwe.evaluation import check_operands, multiply, relinearize
from jax_he._rlwe.keys import EvaluationKeys
from jax_he._rlwe.plaintext import Plaintext
from jax_he._runtime.words import is_traced


@fused
def square(x: AnyCiphertext, keys: EvaluationKeys) -> AnyCiphertext:
    """The same as `multiply(x, x, keys)`, which transforms its one operand only once."""
    check_operands(x, keys, "square")
    x = relinearize(x, keys)
    return multiply(x, x, keys)


@fused
def power(x: AnyCiphertext, exponent: int, keys: EvaluationKeys) -> AnyCiphertext:
    """Raises each slot to a power, at depth ceil(log2(exponent))."""
    check_operands(x, keys, "power")
    if (exponent := as_int(exponent, "The exponent")) < 0:
        raise ParameterError(
            f"The exponent is {exponent}, but must not be negative. In BFV with a prime t, the "
            "inverse is the power t - 2. CKKS has ckks.reciprocal."
        )
    x, result = relinearize(x, keys), None
    # From the low bits up, the product so far is never deeper than the square that joins it.
    for bit in range(exponent.bit_length()):
        x = square(x, keys) if bit else x
        if exponent >> bit & 1:
            result = x if result is None else multiply(result, x, keys)
    return 0 * x + 1 if result is None else result


def _first_powers(x: AnyCiphertext, count: int, keys: EvaluationKeys) -> AnyCiphertext:
    """x to x^count along a new first axis. Each batched product doubles how many there are."""
    powers = x[None]
    while (known := len(powers)) < count:
        powers = joined([powers, multiply(powers[: count - known], powers[-1], keys)], -powers.ndim)
    return powers


def _degree(coefficients: Any, entries: Plaintext) -> int:
    """Without the terms at the end that are known to be zero."""
    if is_traced(*jax.tree.leaves(coefficients)):
        return len(entries) - 1
    # A scheme may take a coefficient as 0 that is not, as BFV does with t.
    words = (
        np.asarray(coefficients, object)
        if is_traced(entries._words)
        else np.asarray(entries._words)
    )
    return int(np.flatnonzero((words != 0).reshape(len(entries), -1).any(-1)).max(initial=0))


def checked_coefficients(x: Ciphertext, coefficients: Any) -> tuple[Plaintext, int]:
    """As constants, and the polynomial's degree."""
    entries = x._constants(coefficients, "The coefficients")
    if entries.ndim != 1 or not len(entries):
        raise MismatchError(
            f"The coefficients are shaped {entries.shape}, but must be a list of one or more "
            "numbers, the constant first. Use jax.vmap for several polynomials."
        )
    return entries, _degree(coefficients, entries)


def evaluate_polynomial(x: AnyCiphertext, coefficients: Any, keys: EvaluationKeys) -> AnyCiphertext:
    """c[0] + c[1] * x + c[2] * x^2 + ... in each slot, for numbers c as operators take them.

    Degree d takes depth ceil(log2(d)) and about 2 * sqrt(d) products of ciphertexts. Zeros at the
    end of the coefficients do not count towards it, unless they are traced.
    """
    check_operands(x, keys, "evaluate_polynomial")
    return polynomial_of(x, *checked_coefficients(x, coefficients), keys)


@fused
def polynomial_of(
    x: AnyCiphertext, entries: Plaintext, degree: int, keys: EvaluationKeys
) -> AnyCiphertext:
    """From what `checked_coefficients` gives."""
    # The powers get a first axis, which the keys' batch must not meet.
    x = broadcast(relinearize(x, keys), keys.shape)
    if not degree:
        return (0 * x)._plus_constants(entries[0])

    # Paterson and Stockmeyer: block j is x^(j * width) times a weighted sum of x to x^width. No
    # block has a constant term, so that a degree of 2^k stays within depth k.
    width = 1 << (degree.bit_length() // 2)
    zeros = x._constants(np.zeros(-degree % width, np.int32), "")
    weights = concatenate([entries[1 : degree + 1], zeros])
    powers = _first_powers(x, width, keys)
    blocks, giant = powers._weighted_sums(weights.reshape(-1, width)), powers[-1]
    while (count := len(blocks)) > 1:
        paired = blocks[: count - 1 : 2] + multiply(blocks[1::2], giant, keys)
        blocks = joined([paired, blocks[-1:]], -paired.ndim) if count % 2 else paired
        giant = square(giant, keys) if count > 2 else giant
    return blocks[0]._plus_constants(entries[0])
