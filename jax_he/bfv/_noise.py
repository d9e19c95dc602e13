"""BFV's part of the running noise estimate: what a product does to it, and what it vouches for."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._ring.batched import Fault
from jax_he._rlwe import logarithms, noise, tag
from jax_he._rlwe.logarithms import BIT, ONE, plus, times
from jax_he._rlwe.tag import Fields
from jax_he._runtime.mechanism import run
from jax_he._runtime.words import Array
from jax_he.bfv._ops.plaintext import Level

# Where the estimate does not vouch, garbage passes less than once in 2^this.
UNVOUCHED_MARGIN = 20

# The same ciphertext can be a factor once for each level between its depth and the other's. The
# energy of its mask at the loudest frequency is at most this many times the mean.
LOUDEST_MASK = 8

# Why `verdict` refuses, beside the values of `Fault`.
OTHER_KEY, NOISE_SPENT, NOT_VOUCHED_FOR = (int(max(Fault)) << place for place in (1, 2, 3))

_REPEATS = logarithms.of_bits(*(math.log2(count + 1) / 2 for count in range(LOUDEST_MASK)))[:, 0]


def _product(
    sizes: tuple[int, int], first: jax.Array, second: jax.Array, bits: jax.Array
) -> jax.Array:
    """Each noise is multiplied by t times the other's c(s) / Q, and the result is rounded."""
    x, y = Fields.of(first), Fields.of(second)
    gain, secret, rounding = jnp.unstack(bits.astype(jnp.int64), axis=-1)

    def secret_to(power: int, earlier: jax.Array | int) -> jax.Array:
        return ONE + power * (secret - ONE + tag.luck(jnp.asarray(earlier + power)) - ONE)

    total = times(rounding, secret_to(sum(sizes) - 2, 0))
    for own, other, size in ((x, y, sizes[1]), (y, x, sizes[0])):
        levels = jnp.clip(own.depth - other.depth, 0, LOUDEST_MASK - 1).astype(jnp.int32)
        repeats = jnp.asarray(_REPEATS, jnp.int64).at[levels].get(mode="promise_in_bounds")
        # Fresh noise already has the secret as a factor once.
        factor = gain + repeats + secret_to(size - 1, own.depth + 1) - 2 * ONE
        total = plus(total, times(own.spread, factor))
    depth = jnp.maximum(x.depth, y.depth) + 1
    return x.beside(y)._replace(deviation=total, spread=total, depth=depth).words()


def product_tag(level: Level, first: Array, second: Array, sizes: tuple[int, int]) -> jax.Array:
    """The tags of products of ciphertexts with so many polynomials."""
    factors = (
        level.t * math.sqrt(level.degree / 12),
        noise.secret_norm(level.degree),
        noise.residue_sum(len(level.primes)),
    )
    bits = logarithms.of_bits(*map(math.log2, factors))
    return run(_product, (sizes,), [(first, tag.RANK), (second, tag.RANK), (bits, 2)], [tag.SHAPE])[
        0
    ]


@functools.lru_cache(maxsize=256)
def _limits(level: Level) -> np.ndarray:
    """Q / t, and how far a coefficient may be rounded with one bit of budget left."""
    modulus = math.prod(level.primes)
    # A modulus just above a power of two would put that bound near 1/2, where garbage passes too.
    farthest = min((1 << (modulus.bit_length() + 30)) // modulus, 3 << 29)
    room = logarithms.of_bits(math.log2(modulus) - math.log2(level.t))
    return np.append(room, [[np.uint32(farthest)]], 0)


def _verdict(distance: jax.Array, tags: jax.Array, key: jax.Array, limits: jax.Array) -> jax.Array:
    x, (room, farthest) = Fields.of(tags), jnp.unstack(limits.astype(jnp.int64), axis=-1)
    distance = distance.astype(jnp.uint32)
    largest = distance.max(-1, keepdims=True)
    loud = (distance >= (largest >> 3) * 3).sum(-1, dtype=jnp.int32)
    largest = largest[..., 0].astype(jnp.int64)
    # Both are logarithms of a share of Q / t, the step between two messages.
    measured, estimate = logarithms.of_integer(largest + 1) - 32 * BIT, x.deviation - room + ONE

    # A deviation of 1/8 wraps and lands within 3/8 of a message once in 2^20. Noise that is 16
    # deviations large shows that the estimate is wrong, as after damage to the polynomials.
    vouched = (estimate <= ONE - 3 * BIT) & (measured <= estimate + 4 * BIT)
    # Otherwise the loudest coefficients may be garbage. Each would be as small as the largest with
    # a probability of twice its distance, and all of them must be so.
    loud = jnp.minimum(loud, tag.noisy_coefficients(x, distance.shape[-1]))
    unlikely = loud * (ONE - BIT - measured) > UNVOUCHED_MARGIN * BIT

    other_key = (x.key > 0) & (x.key != key.astype(jnp.int64))
    noisy = jnp.where(largest >= farthest, NOISE_SPENT, ~(vouched | unlikely) * NOT_VOUCHED_FOR)
    return jnp.where(x.faults > 0, x.faults, jnp.where(other_key, OTHER_KEY, noisy))


def verdict(level: Level, distance: Array, tags: Array, fingerprint: Array) -> jax.Array:
    """0 for each ciphertext whose message can be trusted, and otherwise why not, as a word [1].

    Args:
      level: the ciphertexts'.
      distance: [N, 1], how far each coefficient was rounded, in units of 2^-32.
      tags: the ciphertexts'.
      fingerprint: the secret key's.
    """
    operands = [(distance, 2), (tags, tag.RANK), (fingerprint, 1), (_limits(level), 2)]
    return run(_verdict, (), operands, [(1,)])[0]
