"""Several automorphisms of one ciphertext, which share the digits of its second polynomial."""

import functools
import math

import jax
import jax.numpy as jnp

from jax_he._ops import modular, ring, rlwe
from jax_he._ops.rlwe import Chain
from jax_he._runtime import backend
from jax_he._runtime.basis import CACHED_BASES
from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array, Table

# Equals HoistedSwitch::kMaxKeys in include/jax_he/operations.h.
MAX_KEYS = 32


def _switch(chain: Chain, elements: tuple[int, ...], x: jax.Array, *keys: jax.Array) -> jax.Array:
    """The automorphism of a digit is a digit of the automorphism, and as small.

    It is another digit than `rlwe.key_switch` takes, so the results agree in all but their noise.
    """
    first = x.at[..., 1, :, :].set(0)
    moved = [ring.automorphism_reference(chain.basis, e, False, first) for e in elements]
    digits = rlwe.transformed_digits(chain, x[..., 1, :, :])
    permuted = [ring.automorphism_reference(chain.basis, e, True, digits) for e in elements]
    switched = rlwe.key_product(chain, jnp.stack(permuted, -4), jnp.stack(keys, -5))
    return modular.add(jnp.stack(moved, -4), switched, ring.moduli_of(chain.basis, x))


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def _tables(chain: Chain, limbs: int, elements: tuple[int, ...]) -> list[Table]:
    return [Table(elements), Table(math.prod(chain.special) % q for q in chain.moduli[:limbs])]


def switch(chain: Chain, elements: tuple[int, ...], x: Array, *keys: Array) -> jax.Array:
    """Takes a pair [2, limbs, N] and up to MAX_KEYS elements with their keys, gives a pair each."""
    limbs, special, count = x.shape[-3], len(chain.special), len(elements)

    def target() -> Target:
        return Target(
            "hoisted_switch",
            {"special": special},
            rlwe.switching_tables(chain, limbs) + _tables(chain, limbs, elements),
            [chain.basis],
            transforms=True,
            scratch_rows=backend.extension().scratch_rows["hoisted_switch"](limbs, special, count),
        )

    operands = [(x, 4), *((key, 5) for key in keys)]
    return run(_switch, (chain, elements), operands, [(count, *x.shape[-4:])], target)[0]
