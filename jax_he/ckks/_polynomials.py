"""Powers and polynomials of a ciphertext, slot by slot, at the least depth.

_series.py defines the giant steps g_t and the weights. Paterson and Stockmeyer cut the weights into
blocks, take each block as a weighted sum of baby steps, and join neighbours by `low + high * g_t`.
The weights take a level, so a block of 2^t weights is ready at depth t + 1: one too many for the
whole. As in Bossuat et al. (2021), the leading block is therefore split down to its last weight.

Round t starts with values of depth t, and makes those of depth t + 1:

1. The full blocks of 2^t weights: weighted sums at first, and later pairs of earlier blocks.
2. One batched product with g_t, of the baby steps, the leading block and g_t itself.
3. If the number of full blocks is odd, the last one joins the leading block.

A value that a round does not multiply must still go down a level. It just loses a prime, which
multiplies it by the ratio of two scales, and the weights make up for that beforehand.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._circuits import powers
from jax_he._errors import require_type
from jax_he._primes import as_int
from jax_he._ring.batched import broadcast, concatenate
from jax_he._ring.eager import fused, fused_for_numbers
from jax_he._rlwe.evaluation import check_operands, relinearize
from jax_he._rlwe.keys import EvaluationKeys
from jax_he._rlwe.plaintext import Plaintext
from jax_he._runtime.words import Array, is_traced
from jax_he.ckks import _series
from jax_he.ckks._ciphertext import Ciphertext
from jax_he.ckks._evaluation import multiply

# A product refuses a sum whose weights are all not far above one unit of the scale.
_FAINT_UNITS = 2.0**10
# Values may grow or shrink by this many bits in all. Estimates of noise take them to stay within 1.
_SLIDING_BITS = 1 / 8


def check(x: Ciphertext, keys: EvaluationKeys, function: str, place: str = "first") -> None:
    require_type(x, Ciphertext, f"{function}'s {place} argument")
    check_operands(x, keys, function, place)


def prepared(x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """Relinearized, rescaled, and with the keys' batch, which a new first axis must not meet."""
    return broadcast(relinearize(x, keys)._settled(), keys.shape)


@fused
def square(x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """The same as `multiply(x, x, keys)`. It takes a level."""
    check(x, keys, "square")
    x._require_levels(1, "a square")
    return powers.square(x, keys)


@fused
def power(x: Ciphertext, exponent: int, keys: EvaluationKeys) -> Ciphertext:
    """Raises each slot to a power that is not negative, in ceil(log2(exponent)) levels."""
    check(x, keys, "power")
    if (exponent := as_int(exponent, "The exponent")) > 1:
        x._require_levels((exponent - 1).bit_length(), f"the power {exponent}")
    return powers.power(prepared(x, keys), exponent, keys)


def _plus(x: Ciphertext, constants: Array) -> Ciphertext:
    """One constant for each element of the first axis."""
    if not is_traced(constants) and not constants.any():
        return x
    return x + constants.reshape(-1, *[1] * (x.ndim - 1))


def _weighted_sums(weights: Array, terms: Ciphertext, allow_faint: bool) -> Ciphertext:
    """`weights @ terms`, also for a row of weights that a product would refuse as too small.

    Beside a polynomial's larger coefficients, they lose no more than those do. So each row gains
    twice a term before its rescale, and loses it after. The two are rounded differently, so where a
    large x would make such weights count, decryption sees noise and not a clean zero.
    """
    if allow_faint and not is_traced(weights):
        units = np.abs(weights).max(-1) * terms.scale
        allow_faint = ((units > 0) & (units < _FAINT_UNITS)).any()
    if not allow_faint:
        return weights @ terms
    pad = jnp.pad if is_traced(weights) else np.pad
    first = terms[:1]
    sums = pad(weights, [(0, 0), (0, 1)], constant_values=2) @ concatenate([terms, first])
    return sums - 2 * first._aligned(sums)[0]


def _scale_ratios(x: Ciphertext, depth: int) -> np.ndarray | None:
    """Of each level's scale to the next one's, if x is at its own and they are all close."""
    scales = np.array([x.params._scales[x.level - t] for t in range(depth + 1)])
    ratios = scales[:-1] / scales[1:]
    return ratios if x.scale == scales[0] and abs(np.log2(ratios)).sum() <= _SLIDING_BITS else None


def _evaluate(
    x: Ciphertext,
    weights: Array,
    keys: EvaluationKeys,
    chebyshev: bool,
    allow_faint: bool,
    last_giant: list[Ciphertext] | None = None,
) -> Ciphertext:
    if not (degree := len(weights) - 1):
        return 0 * x + weights[0]
    if isinstance(weights, np.ndarray) and _series.is_even(weights):
        squared = multiply(x + x, x, keys) - 1 if chebyshev else multiply(x, x, keys)
        return _evaluate(squared, weights[::2], keys, chebyshev, allow_faint, last_giant)
    odd = isinstance(weights, np.ndarray) and _series.is_odd(weights)
    depth, baby_depth = degree.bit_length(), _series.baby_depth(degree, odd)
    # Traced weights may be float32, which a division would round.
    ratios = None if is_traced(weights) else _scale_ratios(x, depth)
    if ratios is not None:
        weights = weights / _series.growth(degree, odd, ratios)

    def waiting(y: Ciphertext) -> Ciphertext:
        """Without ratios, it is rescaled when it meets a lower operand."""
        return y if ratios is None else y._slid()

    # Every value has a first axis, so that several can share one product.
    giant = earlier_giant = babies = blocks = x[None]
    leading: Ciphertext | None = None
    for t in range(depth):
        count = degree >> t
        joins, grows_babies = count % 2 == 1, 0 < t < baby_depth
        if t > baby_depth:
            step = waiting(earlier_giant)._aligned(giant)[0]
            blocks = waiting(blocks[0::2]) + multiply(blocks[1::2], step, keys)
        elif t and (joins or t == baby_depth):
            rows = weights[: count << t].reshape(count, -1)[0 if t == baby_depth else -1 :]
            sums = _weighted_sums(rows[:, 1 :: 2 if odd else 1], babies, allow_faint)
            blocks = _plus(sums, rows[:, 0])

        factors = [babies] if grows_babies else []
        if joins and leading is not None:
            factors.append(leading)
        if t < depth - 1:
            factors.append(giant + giant if chebyshev else giant)
        products = multiply(concatenate(factors), giant, keys) if factors else giant

        if joins:
            if leading is None:
                leading = _weighted_sums(weights[-1:, None], giant, allow_faint)
            else:
                leading = products[len(babies) * grows_babies][None]
            leading = leading + blocks[-1:] if t else _plus(leading, weights[-2:-1])
            blocks = blocks[:-1] if baby_depth <= t < depth - 1 else blocks
        elif leading is not None:
            leading = waiting(leading)
        if grows_babies:
            earlier = babies if odd else concatenate([babies, giant])
            babies = concatenate([waiting(earlier), products[: len(babies)]])
        if t < depth - 1:
            earlier_giant, giant = giant, products[-1:] - 1 if chebyshev else products[-1:]
            babies = babies if t else waiting(babies)._aligned(giant)[0]
    assert leading is not None
    if last_giant is not None:
        last_giant.append(giant[0])
    return leading[0]


def _trimmed(coefficients: np.ndarray) -> np.ndarray:
    return coefficients[: np.flatnonzero(coefficients).max(initial=0) + 1]


def evaluate_polynomial(x: Ciphertext, coefficients: Any, keys: EvaluationKeys) -> Ciphertext:
    """c[0] + c[1] * x + c[2] * x^2 + ... in each slot, for real or complex numbers c.

    Degree d takes ceil(log2(d + 1)) levels, or with coefficients of an integer type ceil(log2(d)),
    and about 2 * sqrt(d) + log2(d) products of ciphertexts. Unless the coefficients are traced,
    zeros at their end do not count, and an odd or even polynomial takes fewer products.

    The noise grows with |x|^d. For a high degree on a wide interval, use `approximate`.
    """
    check(x, keys, "evaluate_polynomial")
    entries, degree = powers.checked_coefficients(x, coefficients)
    is_integer = entries.is_integer  # type: ignore[attr-defined]
    depth = max(degree - is_integer, 0).bit_length()
    x._require_levels(depth, f"a polynomial of degree {degree}")
    if is_integer:
        return _integer_polynomial(x, entries, degree, keys)
    if is_traced(*jax.tree.leaves(coefficients)):
        traced = jnp.asarray(coefficients)
        return _evaluate(prepared(x, keys), traced, keys, False, allow_faint=degree > 1)
    weights = np.asarray(coefficients, complex)[: degree + 1]
    return _known_polynomial(x, weights if weights.imag.any() else weights.real, keys)


@fused
def _integer_polynomial(
    x: Ciphertext, entries: Plaintext, degree: int, keys: EvaluationKeys
) -> Ciphertext:
    return powers.polynomial_of(prepared(x, keys), entries, degree, keys)


@fused_for_numbers
def _known_polynomial(x: Ciphertext, weights: np.ndarray, keys: EvaluationKeys) -> Ciphertext:
    x, largest = prepared(x, keys), abs(weights[1:]).max(initial=0)
    return _evaluate(x, weights, keys, False, allow_faint=largest * x.scale >= _FAINT_UNITS)


def evaluate_chebyshev(
    x: Ciphertext,
    coefficients: Any,
    keys: EvaluationKeys,
    last_giant: list[Ciphertext] | None = None,
) -> Ciphertext:
    """c[0] + c[1] * T_1(x) + ... for known numbers c, and slots in [-1, 1]. It claims no bound.

    Degree d takes ceil(log2(d + 1)) levels, and `_series.product_count` products. Terms are skipped
    if every odd coefficient, or every even one but the constant, is exactly zero.

    `last_giant` gains T_n(x), for the largest power of two n that is at most the degree.
    """
    weights = _series.chebyshev_weights(_trimmed(np.asarray(coefficients)))
    degree = len(weights) - 1
    x._require_levels(degree.bit_length(), f"a polynomial of degree {degree}")
    return _evaluate(prepared(x, keys), weights, keys, True, True, last_giant)
