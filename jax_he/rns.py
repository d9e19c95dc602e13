"""Moving polynomials between RNS bases and multi-word integers, on the device.

Below, Q is the product of a polynomial's moduli. Its coefficients count as integers in [0, Q), or
with `signed=True` as integers in [-(Q // 2), Q // 2].
"""

import math
from typing import Any

import jax
import numpy as np

from jax_he._errors import MismatchError, OperandTypeError, ParameterError, require_type
from jax_he._ops import conversion, mixed_radix
from jax_he._primes import MAX_BITS, as_int
from jax_he._ring.poly import Poly, Ring

__all__ = ["fast_convert", "from_words", "scale_and_round", "to_words"]


def _require_coefficients(poly: Poly, function: str) -> None:
    require_type(poly, Poly, f"{function}'s first argument")
    if poly.ntt_form:
        raise MismatchError(
            f"{function} works on coefficients, and this polynomial is in NTT form. Call he.intt "
            "first."
        )


def _require_target(poly: Poly, ring: Ring, function: str) -> None:
    _require_coefficients(poly, function)
    require_type(ring, Ring, f"{function}'s second argument")
    if ring.degree != poly.ring.degree:
        raise MismatchError(
            f"The polynomial has degree {poly.ring.degree} and the target ring {ring.degree}. "
            "Build both rings with one degree."
        )


def fast_convert(poly: Poly, ring: Ring) -> Poly:
    """Fast base conversion: each coefficient x becomes x + a * Q in `ring`.

    The excess a is from 0 to one less than the number of source moduli. `scale_and_round` with its
    defaults converts exactly, and more slowly.
    """
    _require_target(poly, ring, "fast_convert")
    words = conversion.convert(poly.ring._basis, ring._basis, poly._words)
    return poly._replace(ring=ring, _words=words)


def scale_and_round(
    poly: Poly, ring: Ring, numerator: int = 1, denominator: int = 1, *, signed: bool = False
) -> Poly:
    """Each coefficient x becomes round(x * numerator / denominator) in `ring`, exactly.

    Args:
      poly: in coefficient form.
      ring: any ring of the same degree.
      numerator: from 1 to below 2^62.
      denominator: a product of some of the polynomial's moduli.
      signed: whether x is centred.
    """
    _require_target(poly, ring, "scale_and_round")
    factor, divisor = as_int(numerator, "The numerator"), as_int(denominator, "The denominator")
    if not 1 <= factor < 1 << MAX_BITS:
        raise ParameterError(
            f"The numerator is {factor}, but must be from 1 to below 2^{MAX_BITS}. For a negative "
            "one, negate the result."
        )
    primes = poly.ring.moduli
    if divisor < 1 or math.prod(primes) % divisor:
        raise ParameterError(
            f"The denominator is {divisor}, but must be a product of some of the moduli {primes}."
        )
    words = mixed_radix.scale(
        primes,
        ring.moduli,
        poly._words,
        factor,
        divisor,
        signed=bool(signed),
        word_count=ring._basis.words,
    )
    return poly._replace(ring=ring, _words=words)


def to_words(poly: Poly, *, signed: bool = False) -> jax.Array:
    """Garner's reconstruction: the coefficients as uint32 [..., degree, words], low word first.

    There are as many words as Q takes. Signed coefficients are in two's complement.
    """
    _require_coefficients(poly, "to_words")
    return mixed_radix.to_words(poly.ring._basis, poly._words, signed=bool(signed))


def from_words(ring: Ring, words: Any, *, signed: bool = False) -> Poly:
    """The inverse of `to_words`, for any number of words: larger coefficients wrap modulo Q."""
    require_type(ring, Ring, "from_words' first argument")
    if not isinstance(words, jax.Array | np.ndarray) or words.dtype != np.uint32:
        raise OperandTypeError(
            f"The words must be an array of uint32, but are {getattr(words, 'dtype', type(words))}."
            " Convert them, or use Poly.from_integers for whole coefficients."
        )
    if words.shape[-2:-1] != (ring.degree,) or not words.shape[-1]:
        raise MismatchError(
            f"The words are shaped {words.shape}, but this ring needs [..., {ring.degree}, one or "
            "more]."
        )
    residues = mixed_radix.from_words(ring._basis, words, signed=bool(signed))
    return Poly._make(ring=ring, ntt_form=False, _words=residues)
