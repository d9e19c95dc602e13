"""Hoisting: several automorphisms of one ciphertext share one ModUp of its second polynomial.

The automorphisms of a polynomial's gadget digits are a valid decomposition of its automorphism, and
just as small. They are not the digits that `rlwe.key_switch` finds, which applies the automorphism
first. So the two give different bits, which decrypt alike.
"""

import functools
import math

import jax
import jax.numpy as jnp

from jax_he._ops import key_switching, modular, ring, rlwe
from jax_he._ops.chain import Chain
from jax_he._runtime import backend
from jax_he._runtime.basis import CACHED_BASES
from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array, Table

# The most rotations that share one ModUp. It also caps a matrix's baby steps, and so decides which
# keys a matrix needs, on every back end. The kernels' `max_hoisted_keys` must be at least this.
MAX_KEYS = 32


def _switch(chain: Chain, elements: tuple[int, ...], x: jax.Array, *keys: jax.Array) -> jax.Array:
    first = x.at[..., 1, :, :].set(0)
    moved = [ring.automorphism_reference(chain.basis, e, False, first) for e in elements]
    digits = rlwe.transformed_digits_reference(chain, x[..., 1, :, :])
    permuted = [ring.automorphism_reference(chain.basis, e, True, digits) for e in elements]
    switched = rlwe.switch_digits_reference(chain, jnp.stack(permuted, -4), jnp.stack(keys, -5))
    return modular.add(jnp.stack(moved, -4), switched, ring.moduli_of(chain.basis, x))


def switch_in_steps(chain: Chain, elements: tuple[int, ...], x: Array, *keys: Array) -> jax.Array:
    """What `switch` computes, as separate operations that take any digit width."""
    working, first = chain.working_basis(x.shape[-3]), jnp.asarray(x).at[..., 1, :, :, :].set(0)
    digits = key_switching.mod_up(chain, x[..., 1, :, :, :], transformed=False)
    digits = key_switching.forward(chain, digits)

    def rotated(element: int, key: Array) -> jax.Array:
        permuted = ring.automorphism(working, digits, element, transformed=True)
        sums = key_switching.key_product(chain, permuted, key, transformed=True)
        sums = key_switching.inverse(chain, sums)
        switched = key_switching.mod_down(chain.basis, sums, chain.special, transformed=False)
        moved = ring.automorphism(chain.basis, first, element, transformed=False)
        return ring.add(chain.basis, moved, switched)

    return jnp.stack([rotated(*pair) for pair in zip(elements, keys, strict=True)], -5)


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def _tables(chain: Chain, limbs: int, elements: tuple[int, ...]) -> list[Table]:
    """`elements` and `special_product` of a `HoistedSwitch` (include/jax_he/operations.h)."""
    return [Table(elements), Table(math.prod(chain.special) % q for q in chain.moduli[:limbs])]


def switch(chain: Chain, elements: tuple[int, ...], x: Array, *keys: Array) -> jax.Array:
    """The pairs [elements, 2, limbs, N] for one pair, and up to MAX_KEYS elements and keys."""
    if not chain.fuses_key_switch:
        return switch_in_steps(chain, elements, x, *keys)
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
