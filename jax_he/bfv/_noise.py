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
