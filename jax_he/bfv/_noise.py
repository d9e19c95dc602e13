"""BFV's part of the running noise estimate: what a product does to it, and how much is too much."""

import functools
import math

import jax

from jax_he._ops import tags
from jax_he._ops.logarithms import of_bits
from jax_he._ops.tags import Step
from jax_he._rlwe import noise
from jax_he._rlwe.keys import SwitchingKey
from jax_he._runtime.words import Array
from jax_he.bfv._ops.plaintext import Level
from jax_he.bfv._parameters import Parameters

# For the tail of the noise, and one bit of budget.
_MARGIN_BITS = 6


def product_tag(
    params: Parameters,
    limbs: int,
    factors: tuple[Array, Array],
    sizes: tuple[int, int],
    key: SwitchingKey | None,
) -> jax.Array:
    """Each noise is multiplied by t times the other's c(s) / Q, whose terms are uniform fractions.

    Each polynomial of the result is then rounded down, by up to one for each prime.
    """
    gain = params.plain_modulus * math.sqrt(params.degree / 12)
    magnitudes = gain, noise.secret_norm(params.degree, params.parties), noise.residue_sum(limbs)
    constants = (*of_bits(*map(math.log2, magnitudes)), sizes[0] - 1, sizes[1] - 1)
    if key is None:
        return tags.update(Step.PRODUCT, constants, *factors)
    constants += of_bits(noise.key_switch(params._chain, limbs, relinearizes=True))
    return tags.update(Step.RELINEARIZED_PRODUCT, constants, *factors, key.fingerprint[..., None])


@functools.lru_cache(maxsize=256)
def limits(level: Level) -> tuple[int, int]:
    """For `tags.judge`: Q / t, and how far a coefficient may be rounded with one bit of budget."""
    modulus = math.prod(level.primes)
    (room,) = of_bits(math.log2(modulus) - math.log2(level.t))
    # A modulus just above a power of two would put that bound near 1/2, where garbage passes too.
    return room, min((1 << (modulus.bit_length() + 30)) // modulus, 3 << 29)


def has_room_for_mask(params: Parameters, level: int) -> bool:
    """Whether a fresh vector can be masked, meet a matrix, and then still be squared."""
    chain, t, degree = params._chain, params.plain_modulus, params.degree
    by_plaintext = math.log2(t * math.sqrt(degree / 12))
    by_ciphertext = by_plaintext + math.log2(4 * noise.secret_norm(degree, params.parties))
    masked = max(noise.public_encryption(chain) + by_plaintext, noise.key_switch(chain, level))
    # The vector's repeats and the matrix's columns make N terms in all.
    total = masked + math.log2(degree) + by_plaintext + by_ciphertext
    return total + math.log2(t) + _MARGIN_BITS <= sum(map(math.log2, params.moduli[:level]))
