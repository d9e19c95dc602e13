"""Strategies for rings, parameters and the values in them."""

import math
from collections.abc import Sequence

import numpy as np
from hypothesis import strategies as st

from jax_he import _errors, _primes
from jax_he._ring.poly import Poly, Ring
from jax_he.bfv import Encoded, Encrypted, Integers, Parameters
from jax_he.bfv._encoding import message_range
from jax_he.bfv._planning.inputs import Input

# Each side of every change of arithmetic. The smallest has enough primes at the largest degree.
_RING_BITS = (27, 30, 31, 49, 50, 51, 60, 61, 62)
_SCHEME_BITS = (49, 50, 51, 60)
_MAX_PRIMES = 3


def _degrees(max_degree: int) -> st.SearchStrategy[int]:
    return st.integers(1, _primes.check_degree(max_degree).bit_length() - 1).map(lambda k: 1 << k)


def _integers(low: int, high: int) -> st.SearchStrategy[int]:
    return st.integers(low, high) | st.sampled_from([low, high])


def _arrays(
    elements: st.SearchStrategy[int], shape: tuple[int, ...], dtype: type
) -> st.SearchStrategy[np.ndarray]:
    """Repeats the drawn values if the shape holds more than Hypothesis can draw."""
    count = min(math.prod(shape), 256)
    drawn = st.lists(elements, min_size=count, max_size=count)
    return drawn.map(lambda values: np.resize(np.array(values, dtype), shape))


def rings(max_degree: int = 32) -> st.SearchStrategy[Ring]:
    """Rings of one to three primes, of the sizes where the kernels change arithmetic."""
    sizes = st.lists(st.sampled_from(_RING_BITS), min_size=1, max_size=_MAX_PRIMES)
    return st.builds(lambda n, bits: Ring(n, _primes.primes(n, bits)), _degrees(max_degree), sizes)


def polys(ring: Ring, shape: Sequence[int] | int = ()) -> st.SearchStrategy[Poly]:
    """Polynomials of `ring` in coefficient form, with the batch shape `shape`."""
    _errors.require_type(ring, Ring, "polys' first argument")
    half = math.prod(ring.moduli) // 2
    coefficients = _arrays(_integers(-half, half), (*_primes.as_shape(shape), ring.degree), object)
    return coefficients.map(lambda values: Poly.from_integers(ring, values))


def parameters(depth: int = 1, max_degree: int = 32) -> st.SearchStrategy[Parameters]:
    """Insecure parameters with slots and evaluation keys, and room for `depth` multiplications."""
    if not 0 <= _primes.as_int(depth, "The depth") <= 30:
        raise _errors.ParameterError(f"The depth is {depth}, but must be from 0 to 30.")

    def build(degree: int, bits: int, special: int, plain_bits: int) -> Parameters:
        (t,) = _primes.primes(degree, [plain_bits + degree.bit_length() - 1])
        # A fresh ciphertext's noise, and each product, take less than t * N * 16 of the modulus.
        count = (depth + 1) * (t * degree * 16).bit_length() // (bits - 1) + 1
        primes = _primes.primes(degree, [bits] * (count + special))
        return Parameters(
            degree=degree,
            moduli=primes[:count],
            special_moduli=primes[count:],
            plain_modulus=t,
            security=None,
        )

    sizes = st.sampled_from(_SCHEME_BITS)
    return st.builds(build, _degrees(max_degree), sizes, st.integers(1, 2), st.integers(9, 12))


def messages(params: Parameters, shape: Sequence[int] | int = ()) -> st.SearchStrategy[np.ndarray]:
    """Signed int64 values [*shape, N] that `bfv.encode` and `encode_coefficients` accept."""
    _errors.require_type(params, Parameters, "messages' first argument")
    low, high = message_range(params.plain_modulus, signed=True)
    return _arrays(_integers(low, high), (*_primes.as_shape(shape), params.degree), np.int64)


def values(description: Input) -> st.SearchStrategy[np.ndarray]:
    """int64 arrays of the shape and in the range of a `bfv.Encrypted`, `Encoded` or `Integers`."""
    _errors.require_type(description, (Encrypted, Encoded, Integers), "values' argument")
    try:
        low, high = (np.array(np.asarray(end).tolist(), np.int64) for end in description._ends)
    except OverflowError:
        raise _errors.RangeError(f"The bounds of {description} do not fit 64 bits.") from None
    drawn = _arrays(_integers(int(low.min()), int(high.max())), description._shape, np.int64)
    # Sums are largest when all their terms are, which independent draws would never reach.
    ends = st.sampled_from([low, high]).map(lambda end: np.full(description._shape, end))
    return drawn.map(lambda array: np.asarray(np.clip(array, low, high))) | ends
