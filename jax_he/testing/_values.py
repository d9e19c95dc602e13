"""Strategies for rings, parameters and the values in them."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from hypothesis import strategies as st

from jax_he import _errors, _primes, bfv, ckks, random
from jax_he._ring.poly import Poly, Ring
from jax_he.bfv import Encoded, Encrypted, Integers, Parameters
from jax_he.bfv._encoding import message_range
from jax_he.ckks._planning import inputs as real_inputs

# Each side of every change of arithmetic. The smallest has enough primes at the largest degree.
_RING_BITS = (27, 30, 31, 49, 50, 51, 60, 61, 62)
_SCHEME_BITS = (49, 50, 51, 60)
_MAX_PRIMES = 3
_SCALE_BITS = (40, 30, 45)


def require_scheme(scheme: object) -> None:
    if scheme is not bfv and scheme is not ckks:
        raise _errors.ParameterError(
            f"scheme is {scheme!r:.40}, but must be the module jax_he.bfv or jax_he.ckks."
        )


def _degrees(max_degree: int) -> st.SearchStrategy[int]:
    return st.integers(1, _primes.check_degree(max_degree).bit_length() - 1).map(lambda k: 1 << k)


def _integers(low: int, high: int) -> st.SearchStrategy[int]:
    """A wider range, clipped, favours the ends, and lets a failure at one shrink towards zero."""
    margin = (high - low + 1) // 2
    return st.integers(low - margin, high + margin).map(lambda n: min(max(n, low), high))


def _floats(low: float, high: float) -> st.SearchStrategy[float]:
    return st.floats(low, high) | st.sampled_from([low, high])


def _arrays(
    elements: st.SearchStrategy[Any], shape: tuple[int, ...], dtype: type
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


def _real_parameters(depth: int, max_degree: int) -> st.SearchStrategy[ckks.Parameters]:
    if _primes.check_degree(max_degree) < 8:
        raise _errors.ParameterError(f"max_degree is {max_degree}; CKKS needs at least 8.")

    def build(degree: int, bits: int, special: int) -> ckks.Parameters:
        primes = _primes.primes(degree, [60] + [bits] * depth + [60] * special)
        return ckks.Parameters(
            degree=degree,
            moduli=primes[:-special],
            special_moduli=primes[-special:],
            scale=2.0**bits,
            security=None,
        )

    degrees = _degrees(max_degree // 4).map(lambda n: 4 * n)
    return st.builds(build, degrees, st.sampled_from(_SCALE_BITS), st.integers(1, 2))


def parameters(
    depth: int = 1, max_degree: int = 32, *, scheme: ModuleType = bfv
) -> st.SearchStrategy[Any]:
    """Insecure parameters with slots and evaluation keys, and room for `depth` multiplications.

    With `scheme=ckks`, the scale has 30 to 45 bits, and the last level holds about ±2^13 or more.
    """
    require_scheme(scheme)
    if not 0 <= _primes.as_int(depth, "The depth") <= 30:
        raise _errors.ParameterError(f"The depth is {depth}, but must be from 0 to 30.")
    if scheme is ckks:
        return _real_parameters(depth, max_degree)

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


def messages(
    params: Parameters | ckks.Parameters, shape: Sequence[int] | int = ()
) -> st.SearchStrategy[np.ndarray]:
    """Values for every slot, with the batch shape `shape`.

    For BFV they are signed int64 values [*shape, N] that `bfv.encode` and `encode_coefficients`
    accept. For CKKS they are floats [*shape, N / 2] from -1 to 1.
    """
    _errors.require_type(params, (Parameters, ckks.Parameters), "messages' first argument")
    if isinstance(params, ckks.Parameters):
        return _arrays(_floats(-1, 1), (*_primes.as_shape(shape), params.slots), np.float64)
    low, high = message_range(params.plain_modulus, signed=True)
    return _arrays(_integers(low, high), (*_primes.as_shape(shape), params.degree), np.int64)


def _scheme_of(params: object) -> ModuleType:
    return ckks if isinstance(params, ckks.Parameters) else bfv


def plaintexts(
    params: Parameters | ckks.Parameters, shape: Sequence[int] | int = ()
) -> st.SearchStrategy[Any]:
    """The encodings of `messages`."""
    return messages(params, shape).map(lambda slots: _scheme_of(params).encode(params, slots))


def ciphertexts(
    key: bfv.PublicKey | bfv.SecretKey, shape: Sequence[int] | int = ()
) -> st.SearchStrategy[Any]:
    """Encryptions of `plaintexts`. Hypothesis draws their randomness, so they hide nothing."""
    _errors.require_type(key, (bfv.PublicKey, bfv.SecretKey), "ciphertexts' first argument")

    def encrypt(pt: Any, seed: bytes) -> Any:
        return _scheme_of(key.params).encrypt(key, pt, rng=random.key(seed))

    return st.builds(encrypt, plaintexts(key.params, shape), st.binary(min_size=32, max_size=32))


def _within(
    elements: st.SearchStrategy[Any], low: np.ndarray, high: np.ndarray, shape: tuple[int, ...]
) -> st.SearchStrategy[np.ndarray]:
    # Sums are largest when all their terms are, which independent draws would never reach.
    alike = elements.map(lambda value: np.full(shape, value, low.dtype))
    drawn = _arrays(elements, shape, low.dtype.type) | alike
    return drawn.map(lambda array: np.asarray(np.clip(array, low, high)))


def _real_values(description: real_inputs.Input) -> st.SearchStrategy[np.ndarray]:
    if (samples := description.samples) is not None:
        return st.integers(0, len(samples) - 1).map(samples.__getitem__)
    parts = [
        # Adding 0 turns -0.0, which Hypothesis takes to be below 0.0, into that.
        _within(_floats(low.min().item() + 0, high.max().item() + 0), low, high, description.shape)
        for low, high in description._ends
    ]
    return st.tuples(*parts).map(real_inputs.joined)


def values(description: Any) -> st.SearchStrategy[np.ndarray]:
    """Arrays of the shape and in the range of an `Encrypted`, `Encoded` or `bfv.Integers`.

    They are int64 for BFV. For CKKS they are float64 or complex128, or one of the samples.
    """
    if isinstance(description, real_inputs.Input):
        return _real_values(description)
    _errors.require_type(description, (Encrypted, Encoded, Integers), "values' argument")
    try:
        low, high = (np.array(np.asarray(end).tolist(), np.int64) for end in description._ends)
    except OverflowError:
        raise _errors.RangeError(f"The bounds of {description} do not fit 64 bits.") from None
    return _within(_integers(int(low.min()), int(high.max())), low, high, description._shape)
