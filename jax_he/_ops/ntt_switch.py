"""Key switching and ModDown, fused, for ciphertexts that stay in NTT form.

key_switching.py has the three steps. Staying in NTT form saves work at both ends: a gadget digit
needs no transform modulo its own primes, and ModDown transforms back only the rows that it drops.
The polynomials that are not switched join the key product times P, so one ModDown serves the whole
ciphertext, and can rescale it as well.

With one special prime, every result has SEAL's words.
"""

import functools
import math

import jax
import jax.numpy as jnp

from jax_he._ops import conversion, hoisting, key_switching, modular, ring, rlwe
from jax_he._ops.chain import Chain
from jax_he._ops.conversion import SourcePrime, TargetPrime
from jax_he._runtime import backend
from jax_he._runtime.basis import CACHED_BASES
from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array, Table


def mod_down_reference(chain: Chain, special: bool, rescale: bool, x: jax.Array) -> jax.Array:
    dropped = chain.special * special
    primes = chain.moduli[: x.shape[-2] - len(dropped)]
    x = ring.inverse_reference(chain.basis_of(primes + dropped), x)
    x = conversion.divide_reference(primes, dropped, x, chain.centred)
    if rescale:
        x = conversion.divide_reference(primes[:-1], primes[-1:], x)
    return ring.forward_reference(chain.basis, x)


@functools.lru_cache(maxsize=8 * CACHED_BASES)
def division_tables(chain: Chain, limbs: int, special: bool, rescale: bool) -> list[Table]:
    """`last` and `terms` of a `Division` (include/jax_he/operations.h)."""
    primes, centred = chain.moduli[:limbs], chain.centred
    if not (special and rescale):
        kept, dropped = (primes, chain.special) if special else (primes[:-1], primes[-1:])
        return [conversion.division_table(kept, dropped, centred=centred)]

    # With y the scaled special rows, the first division gives (x + offset) / P - sum_p y_p / p.
    # `last` finds that modulo the last prime, and the second division subtracts it, centred.
    *kept_primes, last = primes
    product, offset = math.prod(chain.special), conversion.rounding_offset(chain.special, centred)
    scales = {p: conversion.cofactor_inverse(chain.special, p) for p in chain.special}
    sources = [SourcePrime(p, scale, offset * scale) for p, scale in scales.items()]
    reciprocals = {q: pow(product * last, -1, q) for q in kept_primes}
    terms = conversion.pack_conversion(
        [SourcePrime(last, offset=last // 2), *sources],
        [TargetPrime(q, (offset + last // 2 * product) * r, own=r) for q, r in reciprocals.items()],
        lambda p, q: -reciprocals[q] * (product if p == last else product // p),
    )
    return [conversion.division_table((last,), chain.special, centred=centred), Table(terms)]


def mod_down(chain: Chain, x: Array, *, special: bool, rescale: bool) -> jax.Array:
    """Divides a polynomial, with rounding, by the primes that it drops.

    Args:
      chain: the primes.
      x: rows for leading primes, and if `special`, for the special primes.
      special: whether to divide by those.
      rescale: whether to divide by the last of the others, after that.
    """
    count = len(chain.special) * special
    limbs = x.shape[-3] - count

    def target() -> Target:
        return Target(
            "ntt_mod_down",
            {"special": count, "rescale": rescale},
            division_tables(chain, limbs, special, rescale),
            [chain.basis],
            transforms=True,
            scratch_rows=backend.extension().scratch_rows["ntt_mod_down"](count + rescale),
        )

    result = (limbs - rescale, *x.shape[-2:])
    return run(mod_down_reference, (chain, special, rescale), [(x, 3)], [result], target)[0]


def digits_reference(chain: Chain, poly: jax.Array) -> jax.Array:
    return rlwe.transformed_digits_reference(chain, ring.inverse_reference(chain.basis, poly))


def _key_sums(chain: Chain, digits: jax.Array, others: jax.Array, key: jax.Array) -> jax.Array:
    """The key product plus P times one or two other polynomials, modulo QP."""
    size, limbs = others.shape[-3:-1]
    raised = conversion.scale(others, lambda _: math.prod(chain.special), chain.moduli[:limbs])
    padding = [(0, 0)] * (others.ndim - 3) + [(0, 2 - size), (0, len(chain.special)), (0, 0)]
    sums = key_switching.key_product_reference(chain, digits, key)
    working = modular.Moduli.of(chain.working_basis(limbs).moduli)
    return modular.add(sums, jnp.pad(raised, padding), working)


def _switch(chain: Chain, element: int, rescale: bool, x: jax.Array, key: jax.Array) -> jax.Array:
    if element:
        x = ring.automorphism_reference(chain.basis, element, True, x)
    sums = _key_sums(chain, digits_reference(chain, x[..., -1, :, :]), x[..., :-1, :, :], key)
    return mod_down_reference(chain, True, rescale, sums)


def _multiply(chain: Chain, x: jax.Array, y: jax.Array, key: jax.Array) -> jax.Array:
    product = ring.inner_product_reference(
        chain.basis, x[..., None, :, :, :], y[..., None, :, :, :]
    )
    return _switch(chain, 0, True, product, key)


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def _special_product(chain: Chain, limbs: int) -> Table:
    return Table(math.prod(chain.special) % q for q in chain.moduli[:limbs])


def key_target(
    name: str, chain: Chain, limbs: int, attributes: dict[str, int], tables: list[Table]
) -> Target:
    special = len(chain.special)
    return Target(
        name,
        {"special": special, **attributes},
        [rlwe.mod_up_table(chain, limbs), *tables, _special_product(chain, limbs)],
        [chain.basis],
        transforms=True,
        scratch_rows=backend.extension().scratch_rows[name](limbs, special),
    )


def _switch_target(
    chain: Chain, limbs: int, element: int, multiplies: bool, stacked: bool = False
) -> Target:
    attributes = dict(element=element, multiplies=multiplies, rescale=multiplies, stacked=stacked)
    tables = division_tables(chain, limbs, True, multiplies)
    return key_target("ntt_switch", chain, limbs, attributes, tables)


def switch(chain: Chain, x: Array, key: Array, element: int = 0) -> jax.Array:
    """Relinearizes three polynomials, or with a Galois element, applies it to two."""
    target = functools.partial(_switch_target, chain, x.shape[-3], element, multiplies=False)
    operands, result = [(x, 4), (key, 5)], (2, *x.shape[-3:])
    native = target if chain.fuses_key_switch else None
    return run(_switch, (chain, element, False), operands, [result], native)[0]


def multiply(chain: Chain, x: Array, y: Array, key: Array) -> jax.Array:
    """The product of two pairs, relinearized and divided by its last prime."""
    limbs = x.shape[-3]
    target = functools.partial(_switch_target, chain, limbs, element=0, multiplies=True)
    operands, result = [(x, 4), (y, 4), (key, 5)], (2, limbs - 1, *x.shape[-2:])
    native = target if chain.fuses_key_switch else None
    return run(_multiply, (chain,), operands, [result], native)[0]


def in_twos(pairs: jax.Array) -> jax.Array:
    """From [count, 2, limbs, N] to [count / 2, 2, 2, limbs, N], which moves nothing."""
    return pairs.reshape(*pairs.shape[:-5], pairs.shape[-5] // 2, 2, *pairs.shape[-4:])


def _multiply_stacked(chain: Chain, factors: jax.Array, key: jax.Array) -> jax.Array:
    x, y = jnp.unstack(factors, axis=-4)
    return _multiply(chain, x, y, key)


def multiply_stacked(chain: Chain, factors: Array, key: Array) -> jax.Array:
    """`multiply` for the pairs [2, 2, limbs, N], which spares the copies that would part them."""
    limbs = factors.shape[-3]
    target = functools.partial(_switch_target, chain, limbs, 0, multiplies=True, stacked=True)
    result = (2, limbs - 1, *factors.shape[-2:])
    native = target if chain.fuses_key_switch else None
    return run(_multiply_stacked, (chain,), [(factors, 5), (key, 5)], [result], native)[0]


def hoisted_products_reference(
    chain: Chain, elements: tuple[int, ...], x: jax.Array, *keys: jax.Array
) -> jax.Array:
    def permuted(polys: jax.Array) -> jax.Array:
        moved = [ring.automorphism_reference(chain.basis, e, True, polys) for e in elements]
        return jnp.stack(moved, -4)

    digits = permuted(digits_reference(chain, x[..., 1, :, :]))
    return _key_sums(chain, digits, permuted(x[..., :1, :, :]), jnp.stack(keys, -5))


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def element_table(elements: tuple[int, ...]) -> Table:
    return Table(elements)


def hoisted_products(chain: Chain, elements: tuple[int, ...], x: Array, *keys: Array) -> jax.Array:
    """P times a pair under each automorphism, modulo QP: [elements, 2, working primes, N].

    One ModUp serves up to `hoisting.MAX_KEYS` elements. The results can be multiplied by plaintexts
    and summed before their `mod_down`, which is double hoisting.
    """
    assert len(elements) <= hoisting.MAX_KEYS
    limbs = x.shape[-3]

    def target() -> Target:
        return key_target("hoisted_products", chain, limbs, {}, [element_table(elements)])

    operands = [(x, 4), *((key, 5) for key in keys)]
    result = (len(elements), 2, limbs + len(chain.special), *x.shape[-2:])
    native = target if chain.fuses_key_switch else None
    return run(hoisted_products_reference, (chain, elements), operands, [result], native)[0]


def hoisted(chain: Chain, elements: tuple[int, ...], x: Array, *keys: Array) -> jax.Array:
    """The pairs [elements, 2, limbs, N]."""
    products = hoisted_products(chain, elements, x, *keys)
    return mod_down(chain, products, special=True, rescale=False)
