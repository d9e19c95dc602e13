"""Hypothesis strategies for testing code that uses jax-he. Install the `testing` extra for them.

Rings and parameters are tiny and insecure, and shrink towards degree 2 and one small prime. Values
favour the edges of their range, and shrink towards zero. JAX compiles anew for each ring, so give
such tests `settings(deadline=None)` and few examples, or fix the ring and draw only the values.
"""

import math as _math

import numpy as _np
from hypothesis import strategies as _st

from jax_he import _errors, _primes
from jax_he._ring import Poly as _Poly
from jax_he._ring import Ring as _Ring
from jax_he.bfv import Parameters as _Parameters

__all__ = ["messages", "parameters", "polys", "rings"]

# Each side of every change of arithmetic. The smallest has enough primes at the largest degree.
_RING_BITS = (27, 30, 31, 49, 50, 51, 60, 61, 62)
_SCHEME_BITS = (49, 50, 51, 60)
_MAX_PRIMES = 3


def _degrees(max_degree: int) -> _st.SearchStrategy[int]:
    return _st.integers(1, _primes.check_degree(max_degree).bit_length() - 1).map(lambda k: 1 << k)


def _integers(low: int, high: int) -> _st.SearchStrategy[int]:
    return _st.integers(low, high) | _st.sampled_from([low, high])


def _arrays(
    elements: _st.SearchStrategy[int], shape: tuple[int, ...], dtype: type
) -> _st.SearchStrategy[_np.ndarray]:
    """Repeats the drawn values if the shape holds more than Hypothesis can draw."""
    count = min(_math.prod(shape), 256)
    drawn = _st.lists(elements, min_size=count, max_size=count)
    return drawn.map(lambda values: _np.resize(_np.array(values, dtype), shape))


def rings(max_degree: int = 32) -> _st.SearchStrategy[_Ring]:
    """Rings of one to three primes, of the sizes where the kernels change arithmetic."""
    sizes = _st.lists(_st.sampled_from(_RING_BITS), min_size=1, max_size=_MAX_PRIMES)
    return _st.builds(
        lambda n, bits: _Ring(n, _primes.primes(n, bits)), _degrees(max_degree), sizes
    )


def polys(ring: _Ring, shape: tuple[int, ...] = ()) -> _st.SearchStrategy[_Poly]:
    """Polynomials of `ring` in coefficient form, with the batch shape `shape`."""
    _errors.require_type(ring, _Ring, "polys' first argument")
    half = _math.prod(ring.moduli) // 2
    coefficients = _arrays(_integers(-half, half), (*shape, ring.degree), object)
    return coefficients.map(lambda values: _Poly.from_integers(ring, values))


def parameters(depth: int = 1, max_degree: int = 32) -> _st.SearchStrategy[_Parameters]:
    """Insecure parameters with slots and evaluation keys, and room for `depth` multiplications."""
    if not 0 <= _primes.as_int(depth, "The depth") <= 30:
        raise _errors.ParameterError(f"The depth is {depth}, but must be from 0 to 30.")

    def build(degree: int, bits: int, special: int, plain_bits: int) -> _Parameters:
        (t,) = _primes.primes(degree, [plain_bits + degree.bit_length() - 1])
        # A fresh ciphertext's noise, and each product, take less than t * N * 16 of the modulus.
        count = (depth + 1) * (t * degree * 16).bit_length() // (bits - 1) + 1
        primes = _primes.primes(degree, [bits] * (count + special))
        return _Parameters(
            degree=degree,
            moduli=primes[:count],
            special_moduli=primes[count:],
            plain_modulus=t,
            security=None,
        )

    sizes = _st.sampled_from(_SCHEME_BITS)
    return _st.builds(build, _degrees(max_degree), sizes, _st.integers(1, 2), _st.integers(9, 12))


def messages(params: _Parameters, shape: tuple[int, ...] = ()) -> _st.SearchStrategy[_np.ndarray]:
    """Signed int64 values [*shape, N] that `bfv.encode` and `encode_coefficients` accept."""
    _errors.require_type(params, _Parameters, "messages' first argument")
    t = params.plain_modulus
    return _arrays(_integers(-((t - 1) // 2), t // 2), (*shape, params.degree), _np.int64)
