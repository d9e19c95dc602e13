"""Powers and polynomials of a ciphertext, slot by slot, at the least multiplicative depth."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jax_he._errors import MismatchError, ParameterError
from jax_he._primes import as_int
from jax_he._ring import integers as _integers
from jax_he._ring.batched import concatenate, where
from jax_he._rlwe.keys import EvaluationKeys
from jax_he._runtime.words import is_traced
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._evaluation import check_operands, multiply, relinearize


def square(x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """The same as `multiply(x, x, keys)`, which transforms its one operand only once."""
    check_operands(x, keys, "square")
    x = relinearize(x, keys)
    return multiply(x, x, keys)


def power(x: Ciphertext, exponent: int, keys: EvaluationKeys) -> Ciphertext:
    """Raises each slot to a power, at depth ceil(log2(exponent))."""
    check_operands(x, keys, "power")
    if (exponent := as_int(exponent, "The exponent")) < 0:
        raise ParameterError(
            f"The exponent is {exponent}, but must not be negative. For a prime t, the inverse is "
            "the power t - 2."
        )
    x, result = relinearize(x, keys), None
    # From the low bits up, the product so far is never deeper than the square that joins it.
    for bit in range(exponent.bit_length()):
        x = square(x, keys) if bit else x
        if exponent >> bit & 1:
            result = x if result is None else multiply(result, x, keys)
    return 0 * x + 1 if result is None else result


def _first_powers(x: Ciphertext, count: int, keys: EvaluationKeys) -> Ciphertext:
    """x to x^count along a new first axis. Each batched product doubles how many there are."""
    powers = x[None]
    while (known := len(powers)) < count:
        powers = concatenate(
            [powers, multiply(powers[: count - known], powers[-1], keys)], -powers.ndim
        )
    return powers


def evaluate_polynomial(x: Ciphertext, coefficients: Any, keys: EvaluationKeys) -> Ciphertext:
    """c[0] + c[1] * x + c[2] * x^2 + ... in each slot, for integers c taken modulo t.

    Degree d takes depth ceil(log2(d)) and about 2 * sqrt(d) products of ciphertexts. Zeros at the
    end of the coefficients do not count towards it, unless they are traced.
    """
    check_operands(x, keys, "evaluate_polynomial")
    values = _integers.as_integers(coefficients, "The coefficients")
    if values.ndim != 1 or not values.size:
        raise MismatchError(
            f"The coefficients are shaped {values.shape}, but must be a list of one or more "
            "integers, the constant first. Use jax.vmap for several polynomials."
        )
    entries, x = x._modulo_t(values, "The coefficients"), relinearize(x, keys)
    degree = values.size - 1
    if not is_traced(values):
        degree = int(np.flatnonzero(np.asarray(values).astype(object) % x._level.t).max(initial=0))
    if keys.shape:  # The powers get a first axis, which the keys' batch must not meet.
        x = where(np.ones(keys.shape, bool), x, x)
    if not degree:
        return (0 * x)._plus_messages(entries[0])

    # Paterson and Stockmeyer: block j is x^(j * width) times a weighted sum of x to x^width. No
    # block has a constant term, so that a degree of 2^k stays within depth k.
    width = 1 << (degree.bit_length() // 2)
    weights = jnp.pad(entries[1 : degree + 1], [(0, -degree % width), (0, 0), (0, 0)])
    powers = _first_powers(x, width, keys)
    blocks, giant = powers._weighted_sums(weights.reshape(-1, width, 1, 2)), powers[-1]
    while (count := len(blocks)) > 1:
        joined = blocks[: count - 1 : 2] + multiply(blocks[1::2], giant, keys)
        blocks = concatenate([joined, blocks[-1:]], -joined.ndim) if count % 2 else joined
        giant = square(giant, keys) if count > 2 else giant
    return blocks[0]._plus_messages(entries[0])
