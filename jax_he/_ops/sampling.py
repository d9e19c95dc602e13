"""ChaCha20, and polynomials sampled from its key stream.

A seed is a 256-bit ChaCha20 key. A stream is its blocks 0, 1, ... under the nonce
(distribution, index, 0), as little-endian words, and coefficient i takes the i-th group of 6, 4
or 2 of them. Derived seeds use nonces that start with 16 or more (jax_he/_seeds.py).
"""

import enum

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._ops import modular
from jax_he._ops.basis import Basis
from jax_he._ops.mechanism import Target, run
from jax_he._ops.modular import Moduli
from jax_he._ops.words import Array

SEED_SHAPE = (8, 1)

_CONSTANTS = np.frombuffer(b"expand 32-byte k", "<u4")


class Distribution(enum.IntEnum):
    UNIFORM = 1  # a 192-bit integer modulo q; the stream's index is the row
    TERNARY = 2  # a 128-bit integer modulo 3, less 1
    ERROR = 3  # the ones among 21 bits of one word, less those among 21 bits of the next


def _quarter_rounds(a: jax.Array, b: jax.Array, c: jax.Array, d: jax.Array) -> list[jax.Array]:
    for first, second in ((16, 12), (8, 7)):
        a += b
        d = (d ^ a) << first | (d ^ a) >> (32 - first)
        c += d
        b = (b ^ c) << second | (b ^ c) >> (32 - second)
    return [a, b, c, d]


def _chacha20(key: jax.Array, position: jax.Array) -> jax.Array:
    parts = (_CONSTANTS, key[..., :4], key[..., 4:], position)
    start = [row.astype(jnp.uint32) for row in jnp.broadcast_arrays(*parts)]
    start = [row + jnp.zeros_like(start[1] + start[3]) for row in start]

    # Turning row r left by r lines the diagonals up as columns, and the next round turns it back.
    def round_(rows: list[jax.Array], columns: jax.Array) -> tuple[list[jax.Array], None]:
        a, b, c, d = _quarter_rounds(*rows)
        b = jnp.where(columns, jnp.roll(b, -1, -1), jnp.roll(b, 1, -1))
        d = jnp.where(columns, jnp.roll(d, 1, -1), jnp.roll(d, -1, -1))
        return [a, b, jnp.roll(c, 2, -1), d], None

    rows = lax.scan(round_, start, np.arange(20) % 2 == 0)[0]
    return (jnp.concatenate(rows, -1) + jnp.concatenate(start, -1)).astype(jnp.uint64)


def chacha20(key: Array, position: Array) -> jax.Array:
    """RFC 8439's block [16, 1] for a key [8, 1] and a position [4, 1]: the counter and nonce."""
    return run(_chacha20, (), [(key, 2), (position, 2)], [(16, 1)], lambda: Target("chacha"))[0]


def _streams(
    seed: jax.Array, distribution: Distribution, count: int, degree: int, width: int
) -> jax.Array:
    """The first `count` streams, as [..., count, degree, width] words."""
    index, counter = jnp.meshgrid(
        jnp.arange(count), jnp.arange(-(-degree * width // 16)), indexing="ij"
    )
    position = jnp.stack([counter, jnp.full_like(index, distribution), index, 0 * index], -1)
    blocks = _chacha20(seed[..., None, None, :], position)
    stream = blocks.reshape(*blocks.shape[:-2], -1)[..., : degree * width]
    return stream.reshape(*stream.shape[:-1], degree, width)


def small_reference(
    basis: Basis, distribution: Distribution, count: int, seed: jax.Array
) -> jax.Array:
    """`count` small polynomials, as residues [..., count, limbs, N]."""
    minus: jax.Array | int
    if distribution == Distribution.TERNARY:
        # 2^32 = 1 mod 3, so the words add.
        plus, minus = _streams(seed, distribution, count, basis.degree, 4).sum(-1) % 3, 1
    else:
        ones = lax.population_count(_streams(seed, distribution, count, basis.degree, 2) & 0x1FFFFF)
        plus, minus = ones[..., 0], ones[..., None, :, 1]
    m = Moduli.of(basis.moduli)
    return modular.subtract(plus[..., None, :] % m.q, minus % m.q, m)


def _sample(basis: Basis, distribution: Distribution, limbs: int, seed: jax.Array) -> jax.Array:
    basis = Basis(basis.degree, basis.moduli[:limbs])
    if distribution != Distribution.UNIFORM:
        return small_reference(basis, distribution, 1, seed)[..., 0, :, :]
    stream = _streams(seed, distribution, limbs, basis.degree, 6)
    low, middle, high = (stream[..., i] | stream[..., i + 1] << 32 for i in (0, 2, 4))
    m = Moduli.of(basis.moduli)
    return modular.reduce_wide(modular.reduce_wide(high, middle, m), low, m)


def sample(basis: Basis, distribution: Distribution, limbs: int, seed: Array) -> jax.Array:
    """One polynomial [limbs, N] for each seed."""
    return run(
        _sample,
        (basis, distribution, limbs),
        [(seed, 2)],
        [(limbs, basis.degree, 2)],
        lambda: Target("sample", {"distribution": distribution}, bases=[basis]),
    )[0]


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
