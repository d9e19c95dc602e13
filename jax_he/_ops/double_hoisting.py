"""A matrix's baby and giant steps in NTT form, with results that stay modulo QP.

Such a pair is P times a ciphertext. One `ntt_switch.mod_down` ends the whole product, and can
rescale it as well (Bossuat et al., ePrint 2020/1203).
"""

import math

import jax
import jax.numpy as jnp

from jax_he._ops import conversion, hoisting, key_switching, modular, ntt_switch, ring
from jax_he._ops.chain import Chain
from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array


def _hoisted_sums(
    chain: Chain, elements: tuple[int, ...], x: jax.Array, weights: jax.Array, *keys: jax.Array
) -> jax.Array:
    limbs = x.shape[-2]
    terms = ntt_switch.hoisted_products_reference(chain, elements[-len(keys) :], x, *keys)
    if len(keys) < len(elements):
        raised = conversion.scale(x, lambda _: math.prod(chain.special), chain.moduli[:limbs])
        raised = jnp.pad(raised, [(0, 0)] * (x.ndim - 2) + [(0, len(chain.special)), (0, 0)])
        identity, _ = jnp.broadcast_arrays(raised[..., None, :, :, :], terms[..., :1, :, :, :])
        terms = jnp.concatenate([identity, terms], -4)
    return ring.inner_product_reference(
        chain.working_basis(limbs), terms[..., None, :, :, :, :], weights[..., None, :, :]
    )


def hoisted_sums(
    chain: Chain, elements: tuple[int, ...], x: Array, weights: Array, *keys: Array
) -> jax.Array:
    """Inner products of `ntt_switch.hoisted_products`: [sums, 2, working primes, N].

    Args:
      chain: the primes.
      elements: the Galois elements. The first may be 1, and then needs no key.
      x: a pair.
      weights: [sums, elements, working primes, columns]. If there are fewer columns than N, each
        stands for a run of equal ones.
      keys: from one to `hoisting.MAX_KEYS`.
    """
    limbs, identity = x.shape[-3], len(keys) < len(elements)
    assert 1 <= len(keys) <= hoisting.MAX_KEYS
    assert elements[: -len(keys)] == (1,) * identity

    def target() -> Target:
        tables = [ntt_switch.element_table(elements[-len(keys) :])]
        return ntt_switch.key_target("hoisted_sums", chain, limbs, {"identity": identity}, tables)

    operands = [(x, 4), (weights, 5), *((key, 5) for key in keys)]
    result = (weights.shape[-5], 2, limbs + len(chain.special), *x.shape[-2:])
    native = target if chain.fuses_key_switch else None
    return run(_hoisted_sums, (chain, elements), operands, [result], native)[0]


def _add_rotated(chain: Chain, element: int, x: jax.Array, key: jax.Array) -> jax.Array:
    working = chain.working_basis(x.shape[-2] - len(chain.special))
    m, (kept, moved) = modular.Moduli.of(working.moduli), jnp.unstack(x, axis=-4)
    first, second = jnp.unstack(moved, axis=-3)
    first = ring.automorphism_reference(working, element, True, first)
    second = ntt_switch.mod_down_reference(chain, True, False, second)
    second = ring.automorphism_reference(working, element, True, second)
    digits = ntt_switch.digits_reference(chain, second)
    unswitched = modular.add(kept, jnp.stack([first, jnp.zeros_like(first)], -3), m)
    return modular.add(unswitched, key_switching.key_product_reference(chain, digits, key), m)


def add_rotated(chain: Chain, element: int, x: Array, key: Array) -> jax.Array:
    """The first of the pairs [2, 2, working primes, N], plus the second under an automorphism.

    Only the polynomial that is switched goes through ModDown, which comes before the automorphism.
    """
    limbs = x.shape[-3] - len(chain.special)

    def target() -> Target:
        tables = ntt_switch.division_tables(chain, limbs, True, False)
        return ntt_switch.key_target("add_rotated", chain, limbs, {"element": element}, tables)

    native = target if chain.fuses_key_switch else None
    return run(_add_rotated, (chain, element), [(x, 5), (key, 5)], [x.shape[-4:]], native)[0]
