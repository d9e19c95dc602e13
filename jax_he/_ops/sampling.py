"""ChaCha20 and Salsa20, and polynomials sampled from their key streams.

A seed is a 256-bit key. A stream is its blocks 0, 1, ... as little-endian words, under the nonce
(distribution, index, 0) for ChaCha20 and (distribution, index) for Salsa20. Coefficient i takes the
i-th group of 6, 4 or 2 of them. Derived seeds use ChaCha20 nonces that start with 16 or more
(jax_he/_ring/seeds.py).
"""

import decimal
import enum
import functools
import itertools
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._ops import modular, ring
from jax_he._ops.modular import Moduli
from jax_he._runtime import backend
from jax_he._runtime.basis import Basis
from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array

_CONSTANTS = np.frombuffer(b"expand 32-byte k", "<u4")


Generator = Literal["chacha20", "salsa20"]

# A cipher's state, as four rows [..., 4]. A round mixes each column.
_Rows = list[jax.Array]

# Where Salsa20's words 0 to 15 come from, among the constants, the key and the position.
_SALSA_INPUTS = np.array([0, 4, 5, 6, 7, 1, 12, 13, 14, 15, 2, 8, 9, 10, 11, 3])
# Row r holds the diagonal that starts in row r of Salsa20's own matrix.
_SALSA_ROWS = (4 * np.arange(4)[:, None] + 5 * np.arange(4)).ravel() % 16

GAUSSIAN_SIGMA = decimal.Decimal("3.2")
_BINOMIAL_BITS = 21


class Distribution(enum.IntEnum):
    """Each value is the first word of its streams' nonces."""

    UNIFORM = 1  # a 192-bit integer modulo q; the stream's index is the row
    TERNARY = 2  # a 128-bit integer modulo 3, less 1
    ERROR = 3  # the ones among 21 bits of one word, less those among 21 bits of the next
    GAUSSIAN = 4  # where a 64-bit integer falls among `gaussian_thresholds`


def _rotate(x: jax.Array, bits: int) -> jax.Array:
    return x << bits | x >> (32 - bits)


def _inputs(key: jax.Array, position: jax.Array) -> _Rows:
    parts = (_CONSTANTS, key[..., :4], key[..., 4:], position)
    rows = [row.astype(jnp.uint32) for row in jnp.broadcast_arrays(*parts)]
    # A loop's rows must be sharded alike from the start.
    return [row + jnp.zeros_like(rows[1] + rows[3]) for row in rows]


def _block(round_: Callable[[_Rows, jax.Array], _Rows], start: _Rows) -> jax.Array:
    """Twenty rounds, each told whether it is an even one, and then the start added back."""
    rows = lax.scan(lambda rows, even: (round_(rows, even), None), start, np.arange(20) % 2 == 0)[0]
    return (jnp.concatenate(rows, -1) + jnp.concatenate(start, -1)).astype(jnp.uint64)


def _chacha_round(rows: _Rows, even: jax.Array) -> _Rows:
    a, b, c, d = rows
    for first, second in ((16, 12), (8, 7)):
        a += b
        d = _rotate(d ^ a, first)
        c += d
        b = _rotate(b ^ c, second)
    # Turning row r left by r lines the diagonals up as columns, and the next round turns it back.
    b = jnp.where(even, jnp.roll(b, -1, -1), jnp.roll(b, 1, -1))
    d = jnp.where(even, jnp.roll(d, 1, -1), jnp.roll(d, -1, -1))
    return [a, b, jnp.roll(c, 2, -1), d]


def _salsa_round(rows: _Rows, _even: jax.Array) -> _Rows:
    a, b, c, d = rows
    b ^= _rotate(a + d, 7)
    c ^= _rotate(b + a, 9)
    d ^= _rotate(c + b, 13)
    a ^= _rotate(d + c, 18)
    # The diagonals of the transposed matrix.
    return [a, jnp.roll(d, -1, -1), jnp.roll(c, 2, -1), jnp.roll(b, 1, -1)]


def chacha20_reference(key: jax.Array, position: jax.Array) -> jax.Array:
    return _block(_chacha_round, _inputs(key, position))


def _pick(words: jax.Array, order: np.ndarray) -> jax.Array:
    return jnp.stack([words[..., int(i)] for i in order], -1)


def _salsa20(key: jax.Array, position: jax.Array) -> jax.Array:
    start = _pick(jnp.concatenate(_inputs(key, position), -1), _SALSA_INPUTS[_SALSA_ROWS])
    return _pick(_block(_salsa_round, jnp.split(start, 4, -1)), np.argsort(_SALSA_ROWS))


def chacha20(key: Array, position: Array) -> jax.Array:
    """RFC 8439's block [16, 1] for a key [8, 1] and a position [4, 1]: the counter and nonce."""
    return run(
        chacha20_reference, (), [(key, 2), (position, 2)], [(16, 1)], lambda: Target("chacha")
    )[0]


def salsa20(key: Array, position: Array) -> jax.Array:
    """Salsa20/20's block [16, 1] for a key [8, 1] and a position [4, 1]: the nonce and counter."""
    return run(_salsa20, (), [(key, 2), (position, 2)], [(16, 1)])[0]


@functools.cache
def gaussian_thresholds() -> tuple[int, ...]:
    """2^64 times the discrete Gaussian's P(X <= x), rounded, for x from -29 to 28.

    Further out it rounds to 0 or 2^64. The upper half mirrors the lower, so the mean is exactly 0.
    """
    with decimal.localcontext(decimal.Context(prec=50)):
        # Beyond 64 the weights are below 10^-86.
        weights = [(-x * x / (2 * GAUSSIAN_SIGMA**2)).exp() for x in range(-64, 0)]
        scale = (1 << 64) / (2 * sum(weights) + decimal.Decimal(1))
        lower = [bound for tail in itertools.accumulate(weights) if (bound := round(scale * tail))]
    return (*lower, *((1 << 64) - bound for bound in reversed(lower)))


def gaussian_reference(draws: jax.Array) -> jax.Array:
    """The Gaussian sample of each 64-bit draw, plus 29.

    A draw is compared with every threshold, so that no branch or address depends on it.
    """
    passed = ((draws >= np.uint64(bound)).astype(jnp.uint64) for bound in gaussian_thresholds())
    return functools.reduce(jnp.add, passed)


def _streams(
    generator: Generator,
    seed: jax.Array,
    distribution: Distribution,
    count: int,
    degree: int,
    width: int,
) -> jax.Array:
    """The first `count` streams, as [..., count, degree, width] words."""
    index, counter = jnp.meshgrid(
        jnp.arange(count), jnp.arange(-(-degree * width // 16)), indexing="ij"
    )
    key, nonce = seed[..., None, None, :], [jnp.full_like(index, distribution), index]
    if generator == "chacha20":
        blocks = chacha20_reference(key, jnp.stack([counter, *nonce, 0 * index], -1))
    else:
        blocks = _salsa20(key, jnp.stack([*nonce, counter, 0 * index], -1))
    stream = blocks.reshape(*blocks.shape[:-2], -1)[..., : degree * width]
    return stream.reshape(*stream.shape[:-1], degree, width)


def small_reference(
    generator: Generator, basis: Basis, distribution: Distribution, count: int, seed: jax.Array
) -> jax.Array:
    """`count` small polynomials, as residues [..., count, limbs, N]."""
    streams = functools.partial(_streams, generator, seed, distribution, count, basis.degree)
    minus: jax.Array | int
    if distribution == Distribution.TERNARY:
        # 2^32 = 1 mod 3, so the words add.
        plus, minus = streams(4).sum(-1) % 3, 1
    elif distribution == Distribution.GAUSSIAN:
        words = streams(2)
        plus = gaussian_reference(words[..., 0] | words[..., 1] << 32)
        minus = len(gaussian_thresholds()) // 2
    else:
        ones = lax.population_count(streams(2) & (1 << _BINOMIAL_BITS) - 1)
        plus, minus = ones[..., 0], ones[..., None, :, 1]
    m = Moduli.of(basis.moduli)
    return modular.subtract(plus[..., None, :] % m.q, minus % m.q, m)


def sample_small(
    generator: Generator, basis: Basis, distribution: Distribution, count: int, seed: Array
) -> jax.Array:
    """`small_reference` as an operation. It has no kernel."""
    context, result = (generator, basis, distribution, count), (len(basis.moduli), basis.degree, 2)
    return run(small_reference, context, [(seed, 2)], [(count, *result)])[0]


def sample_reference(
    generator: Generator, basis: Basis, distribution: Distribution, limbs: int, seed: jax.Array
) -> jax.Array:
    basis = Basis(basis.degree, basis.moduli[:limbs])
    if distribution != Distribution.UNIFORM:
        return small_reference(generator, basis, distribution, 1, seed)[..., 0, :, :]
    stream = _streams(generator, seed, distribution, limbs, basis.degree, 6)
    low, middle, high = (stream[..., i] | stream[..., i + 1] << 32 for i in (0, 2, 4))
    m = Moduli.of(basis.moduli)
    return modular.reduce_wide(modular.reduce_wide(high, middle, m), low, m)


def has_kernel(generator: Generator, distribution: Distribution) -> bool:
    return generator == "chacha20" and distribution != Distribution.GAUSSIAN


def _attributes(distribution: Distribution, *, transformed: bool) -> dict[str, int]:
    code = backend.extension().Distribution[distribution.name]
    return {"distribution": code, "transformed": transformed}


def sample(
    basis: Basis,
    distribution: Distribution,
    limbs: int,
    seed: Array,
    generator: Generator = "chacha20",
) -> jax.Array:
    """One polynomial [limbs, N] for each seed."""

    def target() -> Target:
        return Target("sample", _attributes(distribution, transformed=False), bases=[basis])

    return run(
        sample_reference,
        (generator, basis, distribution, limbs),
        [(seed, 2)],
        [(limbs, basis.degree, 2)],
        target if has_kernel(generator, distribution) else None,
    )[0]


def transformed_reference(basis: Basis, distribution: Distribution, seed: jax.Array) -> jax.Array:
    small = sample_reference("chacha20", basis, distribution, len(basis.moduli), seed)
    return ring.forward_reference(basis, small)


def sample_transformed(
    basis: Basis, distribution: Distribution, seed: Array, generator: Generator = "chacha20"
) -> jax.Array:
    """A small `sample` under every prime, in NTT form."""
    limbs = len(basis.moduli)
    if not has_kernel(generator, distribution):
        return ring.forward(basis, sample(basis, distribution, limbs, seed, generator))

    def target() -> Target:
        attributes = _attributes(distribution, transformed=True)
        return Target("sample", attributes, bases=[basis], transforms=True)

    result = (limbs, basis.degree, 2)
    return run(transformed_reference, (basis, distribution), [(seed, 2)], [result], target)[0]


def _digest(key_stream: jax.Array, data: jax.Array) -> jax.Array:
    count = data.shape[-1]
    sums = []
    for shift in range(0, 8, 2):
        masked = (data + key_stream[..., shift : shift + count]) & modular.LOW_WORD
        sums.append((masked[..., 0::2] * masked[..., 1::2]).sum(-1))
    return jnp.stack(sums, -1)


def digest(key_stream: Array, data: Array) -> jax.Array:
    """The NH hash [4, 2] of an even number of words [n, 1], under n + 6 or more secret words.

    Four sums under shifted keys: two inputs of one length collide with probability 2^-128.
    """
    return run(_digest, (), [(key_stream, 2), (data, 2)], [(4, 2)])[0]
