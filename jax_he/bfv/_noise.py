"""BFV's part of the running noise estimate: what a product does to it, and how much is too much."""

import functools
import math

import jax

from jax_he._ops import tags
from jax_he._ops.logarithms import of_bits
from jax_he._rlwe import noise
from jax_he._runtime.words import Array
from jax_he.bfv._ops.plaintext import Level


def product_tag(level: Level, first: Array, second: Array, sizes: tuple[int, int]) -> jax.Array:
    """Each noise is multiplied by t times the other's c(s) / Q, whose terms are uniform fractions.

    Each polynomial of the result is then rounded down, by up to one for each prime.
    """
    gain = level.t * math.sqrt(level.degree / 12)
    factors = gain, noise.secret_norm(level.degree), noise.residue_sum(len(level.primes))
    constants = (*of_bits(*map(math.log2, factors)), sizes[0] - 1, sizes[1] - 1)
    return tags.update(tags.Step.PRODUCT, constants, first, second)


@functools.lru_cache(maxsize=256)
def limits(level: Level) -> tuple[int, int]:
    """For `tags.judge`: Q / t, and how far a coefficient may be rounded with one bit of budget."""
    modulus = math.prod(level.primes)
    (room,) = of_bits(math.log2(modulus) - math.log2(level.t))
    # A modulus just above a power of two would put that bound near 1/2, where garbage passes too.
    return room, min((1 << (modulus.bit_length() + 30)) // modulus, 3 << 29)
