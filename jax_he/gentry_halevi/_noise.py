"""A public estimate of each ciphertext's noise, which recryption needs since it has no secret key.

A ciphertext is a(r) modulo d for a short polynomial a, its noise. The size of the noise is the
largest |a(z)| over the complex roots z of X^n + 1. Sizes at most add under XOR, and at most
multiply under AND.

An estimate is log2 of that size, as a uint32 with `_POINT` bits after the point. Only integer
arithmetic touches it, so every device gets the same bits.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._runtime.words import Array
from jax_he.gentry_halevi._parameters import COEFFICIENT_BITS, Parameters

_POINT = 20
_ONE = 1 << _POINT
# Estimates stop here, far beyond every limit, so that the sum of two fits 32 bits.
MOST = 1024 * _ONE
CLEAR_BIT = np.uint32(0)  # Its size is at most 1.

# Bits of noise after recryption, by dimension. A proof would give 300 and more, which would refuse
# every AND. These are from simulating the circuit on random keys, as the tests do: each is at least
# two standard deviations above the mean, and `limit` leaves a few bits for a louder key.
_RECRYPTED_BITS = {
    16: 145,
    32: 153,
    64: 160,
    128: 167,
    256: 173,
    512: 186,
    1024: 185,
    2048: 183,
    4096: 183,
    8192: 184,
    16384: 190,
    32768: 191,
}


def fresh(params: Parameters) -> int:
    """A bit, plus twice each monomial."""
    return math.ceil(_ONE * math.log2(1 + 2 * params._noise_weight))


def recrypted(params: Parameters) -> int:
    return _ONE * _RECRYPTED_BITS[params.dimension]


def limit(params: Parameters) -> int:
    """The most noise that recryption takes.

    Recryption rounds a coefficient of a / v, for the secret polynomial v. That is a mean over the n
    roots, at which v is about 2^380 * sqrt(n / 12). So it reaches 1/4, where rounding starts to
    fail, at a size of about 2^376 * n if a is even over the roots, and later if it is not.
    """
    return _ONE * (COEFFICIENT_BITS - 6 + int(math.log2(params.dimension)))


def whole_bits(estimate: int) -> int:
    return -(-estimate // _ONE)


@jax.jit
def of_product(a: Array, b: Array) -> jax.Array:
    return jnp.minimum(jnp.add(*jnp.broadcast_arrays(a, b)), np.uint32(MOST))


@jax.jit
def of_sum(a: Array, b: Array) -> jax.Array:
    """The larger, plus a bound on log2(1 + 2^-g) for the gap g between them.

    That is at most 1, and at most 2^-g / ln(2). Between whole g, 2^-g lies below its chord, and
    185 / 128 is just above 1 / ln(2).
    """
    a, b = jnp.broadcast_arrays(a, b)
    larger = jnp.maximum(a, b)
    gap = larger - jnp.minimum(a, b)
    chord = _ONE - (gap % _ONE >> 1)
    growth = (185 * chord >> 7 >> jnp.minimum(gap >> _POINT, 31)) + 1
    return jnp.minimum(larger + jnp.minimum(growth, _ONE), np.uint32(MOST))
