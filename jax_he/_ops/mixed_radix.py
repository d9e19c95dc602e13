"""Exact maps out of an RNS basis, by Garner's algorithm. `scale` has no native target.

The mixed-radix coefficients of x in [0, Q) are the v_i in [0, q_i) with
x = v_0 + q_0 * (v_1 + q_1 * (v_2 + ...)). A signed x lies in [-(Q // 2), Q // 2], and takes those
of x + Q // 2.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._ops import modular
from jax_he._ops.conversion import Primes
from jax_he._ops.modular import LOW_WORD, Moduli, column
from jax_he._runtime.basis import CACHED_BASES, Basis, multiplier
from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array, Table


def _places(primes: Primes) -> list[int]:
    """What each mixed-radix coefficient is multiplied by."""
    return [math.prod(primes[:i]) for i in range(len(primes))]


def _garner(x: jax.Array, primes: Primes, offset: int) -> jax.Array:
    """The v_i of x + offset modulo Q. Step i subtracts v_i, and divides the rest by q_i."""
    m = Moduli.of(primes)
    inverses = column([[pow(q, -1, p) if p != q else 0 for p in primes] for q in primes])

    def take_one(rest: jax.Array, step: Any) -> tuple[jax.Array, jax.Array]:
        v = lax.dynamic_index_in_dim(rest, step[0], -2)
        multiple = modular.subtract(rest, modular.reduce(v, m), m)
        return modular.multiply(multiple, step[1], m), v[..., 0, :]

    start = modular.add(x, column([offset % q for q in primes]), m)
    coefficients = lax.scan(take_one, start, (np.arange(len(primes), dtype=np.int32), inverses))[1]
    return jnp.moveaxis(coefficients, 0, -2)


def _weighted_sum(terms: jax.Array, weights: list[int], targets: Primes) -> jax.Array:
    factors = column([[weight % p for p in targets] for weight in weights])
    return modular.dot(terms[..., None, :], factors, -3, Moduli.of(targets))


def _quotient(coefficients: jax.Array, primes: Primes, factor: int, addend: int) -> jax.Array:
    """(factor * x + addend) // Q, for addend < Q. No carry exceeds the factor."""

    def carry_on(carry: jax.Array, step: Any) -> tuple[jax.Array, None]:
        v, added, inverse, m = step
        low = v * np.uint64(factor) + (carry + added)
        high = modular.mul_high(v, np.uint64(factor))
        high = jnp.where(low < carry + added, high + 1, high)
        # The division is exact without the remainder, so it is a product modulo 2^64.
        return (low - modular.reduce_wide(high, low, m)) * inverse, None

    steps = (
        jnp.moveaxis(coefficients, -2, 0),
        column([addend // place % q for place, q in zip(_places(primes), primes, strict=True)]),
        column([pow(q, -1, 1 << 64) for q in primes]),
        Moduli.of(primes),
    )
    return lax.scan(carry_on, jnp.zeros_like(coefficients[..., 0, :]), steps)[0][..., None, :]


def _scale(
    primes: Primes, targets: Primes, factor: int, divisor: int, signed: bool, x: jax.Array
) -> jax.Array:
    # With the divisor's primes first, x + offset = low + divisor * high, where low has the first
    # mixed-radix coefficients and high the others.
    lower, upper = (tuple(q for q in primes if (divisor % q == 0) == is_low) for is_low in (1, 0))
    offset = math.prod(primes) // 2 * signed
    reordered = x[..., [primes.index(q) for q in lower + upper], :]
    coefficients = _garner(reordered, lower + upper, offset)
    whole, addend = divmod(divisor // 2 - factor * offset, divisor)
    terms = coefficients[..., len(lower) :, :]
    weights = [factor * place for place in _places(upper)]
    if lower:
        quotient = _quotient(coefficients[..., : len(lower), :], lower, factor, addend)
        terms, weights = jnp.concatenate([terms, quotient], -2), [*weights, 1]
    total = _weighted_sum(terms, weights, targets)
    return modular.add(total, column([whole % p for p in targets]), Moduli.of(targets))


def scale(
    primes: Primes,
    targets: Primes,
    x: Array,
    factor: int = 1,
    divisor: int = 1,
    *,
    signed: bool,
    word_count: int = 2,
) -> jax.Array:
    """round(factor * x / divisor) modulo any targets below 2^62.

    The factor is below 2^62, and the divisor is a product of some of the primes: it is odd, so
    there are no ties.
    """
    result = (len(targets), x.shape[-2], word_count)
    return run(_scale, (primes, targets, factor, divisor, signed), [(x, 3)], [result])[0]


def _to_words(primes: Primes, signed: bool, count: int, x: jax.Array) -> jax.Array:
    offset = math.prod(primes) // 2 * signed
    coefficients = _garner(x, primes, offset)
    # Halves of the v_i times 16-bit pieces of their places: a column sums 128 terms below 2^48.
    halves = jnp.concatenate([coefficients & LOW_WORD, coefficients >> 32], -2)
    places = [place << shift for shift in (0, 32) for place in _places(primes)]

    def pieces(value: int) -> list[int]:
        return [value >> 16 * i & 0xFFFF for i in range(2 * count)]

    def next_piece(carry: jax.Array, step: Any) -> tuple[jax.Array, jax.Array]:
        total = carry + (halves * step[0]).sum(-2) + step[1]
        return total >> 16, total & 0xFFFF

    steps = column([pieces(place) for place in places]).swapaxes(0, 1), column(pieces(-offset))
    sums = lax.scan(next_piece, jnp.zeros_like(x[..., 0, :]), steps)[1]
    return jnp.moveaxis(sums[0::2] | sums[1::2] << 16, 0, -1)


@functools.lru_cache(maxsize=CACHED_BASES)
def _inverse_table(primes: Primes) -> Table:
    pairs = (multiplier(pow(q, -1, p) if p != q else 0, p) for p in primes for q in primes)
    return Table(word for pair in pairs for word in pair)


def to_words(basis: Basis, x: Array, *, signed: bool) -> jax.Array:
    """Each coefficient as [words of Q] little-endian 32-bit words, in two's complement."""
    primes = basis.moduli
    count = -(-math.prod(primes).bit_length() // 32)

    def target() -> Target:
        return Target("to_words", {"signed": signed}, [_inverse_table(primes)], [basis])

    result = (basis.degree, count, 1)
    return run(_to_words, (primes, signed, count), [(x, 3)], [result], target)[0][..., 0]


def _from_words(primes: Primes, signed: bool, x: jax.Array) -> jax.Array:
    count = x.shape[-1]
    terms = jnp.concatenate([x, x[..., -1:] >> 31], -1).swapaxes(-1, -2)
    weights = [1 << 32 * i for i in range(count)] + [-(signed << 32 * count)]
    return _weighted_sum(terms, weights, primes)


def from_words(basis: Basis, words: Array, *, signed: bool) -> jax.Array:
    """The residues of coefficients [N, any number] of little-endian 32-bit words."""
    target = functools.partial(Target, "from_words", {"signed": signed}, bases=[basis])
    result = (len(basis.moduli), basis.degree, basis.words)
    return run(_from_words, (basis.moduli, signed), [(words[..., None], 3)], [result], target)[0]
