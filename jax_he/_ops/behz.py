"""BFV ciphertext multiplication by Bajard, Eynard, Hasan and Zucca, with SEAL's exact results.

With F(x) the fast conversion of x from Q, and M = 2^32:

1. Extend: lift each coefficient x to (F(M * x) + Q * r) / M, where r in [-M/2, M/2) makes the
   division exact. That is x's centred value, give or take a rare Q.
2. Tensor: multiply the lifted polynomials, modulo Q and modulo an auxiliary base B.
3. Divide: with d = t * product, take (d - F(d)) / Q modulo B.
4. Restore: convert that exactly from B to Q.

The result does not depend on B, so B is made of primes that the fastest arithmetic can handle.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from jax_he._ops import backend, conversion, modular, ring, rlwe
from jax_he._ops.basis import CACHED_BASES, Basis
from jax_he._ops.conversion import Correction, Primes, cofactor_inverse
from jax_he._ops.mechanism import Target, run
from jax_he._ops.modular import Moduli, column
from jax_he._ops.rlwe import Chain
from jax_he._ops.words import Array, Table
from jax_he._primes import MAX_MODULI, largest_primes

MAX_SIZE = 16

_M = 1 << 32
_AUXILIARY_BITS = 49


def _auxiliary_bound(degree: int, t: int, primes: Primes) -> int:
    # A product's coefficient sums at most 8 * N terms of about (Q / 2)^2, so step 3 gives at most
    # 2.01 * t * N * Q. That stays below 0.41 * B, clear of the half where step 4 could misround.
    return 5 * t * degree * math.prod(primes)


def _leading(primes: Primes, bound: int) -> Primes:
    return next(primes[:n] for n in range(1, len(primes) + 1) if math.prod(primes[:n]) > bound)


@functools.lru_cache(maxsize=CACHED_BASES)
def _auxiliary_basis(chain: Chain, t: int) -> Basis:
    bound = _auxiliary_bound(chain.degree, t, chain.moduli)
    # The primes fall a little short of their bit size.
    count = bound.bit_length() // _AUXILIARY_BITS + 2
    primes = tuple(largest_primes(chain.degree, _AUXILIARY_BITS, count, chain.moduli))
    return Basis(chain.degree, _leading(primes, bound))


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def _auxiliary_primes(chain: Chain, t: int, limbs: int) -> Primes:
    """As many leading auxiliary primes as a level needs."""
    bound = _auxiliary_bound(chain.degree, t, chain.moduli[:limbs])
    return _leading(_auxiliary_basis(chain, t).moduli, bound)


def _extend(primes: Primes, auxiliary: Primes, x: jax.Array) -> jax.Array:
    modulus, m = math.prod(primes), Moduli.of(auxiliary)
    terms = conversion.crt_terms(conversion.scale(x, lambda _: _M, primes), primes)
    weighted = (terms * column([-pow(q, -1, _M) % _M for q in primes])).sum(-2, keepdims=True)
    r = modular.subtract((weighted + _M // 2) % _M, _M // 2, m)
    multiple = conversion.scale(r, lambda _: modulus, auxiliary)
    lifted = modular.add(conversion.crt_sum(terms, primes, auxiliary), multiple, m)
    return conversion.scale(lifted, lambda p: pow(_M, -1, p), auxiliary)


def _tensor(basis: Basis, x: jax.Array, y: jax.Array) -> jax.Array:
    """Multiplies two ciphertexts as polynomials in the secret key."""
    x, y = ring.forward_reference(basis, x), ring.forward_reference(basis, y)
    size, batch = x.shape[-3], [(0, 0)] * (y.ndim - 3)
    shifted = [jnp.pad(y, [*batch, (i, size - 1 - i), (0, 0), (0, 0)]) for i in range(size)]
    sums = modular.dot(x[..., None, :, :], jnp.stack(shifted, -4), -4, Moduli.of(basis.moduli))
    return ring.inverse_reference(basis, sums)


def _divide(t: int, primes: Primes, auxiliary: Primes, d: jax.Array) -> jax.Array:
    """Takes the rows modulo B first, and gives the quotient's `crt_terms`."""
    in_b, in_q = jnp.split(
        conversion.scale(d, lambda _: t, auxiliary + primes), [len(auxiliary)], -2
    )
    converted = conversion.fast_convert(in_q, primes, auxiliary)
    multiple = modular.subtract(in_b, converted, Moduli.of(auxiliary))
    quotient = conversion.scale(multiple, lambda p: pow(math.prod(primes), -1, p), auxiliary)
    return conversion.crt_terms(quotient, auxiliary)


def _restore(primes: Primes, auxiliary: Primes, terms: jax.Array) -> jax.Array:
    # The terms over their primes sum to x / B plus the multiple of B that has to go.
    fractions = modular.mul_high(terms, column([(1 << 96) // p for p in auxiliary]))
    overflow = (fractions.sum(-2, keepdims=True) + (1 << 31)) >> 32
    multiple = conversion.scale(overflow, lambda _: math.prod(auxiliary), primes)
    return modular.subtract(
        conversion.crt_sum(terms, auxiliary, primes), multiple, Moduli.of(primes)
    )


def _multiply(
    chain: Chain, t: int, x: jax.Array, y: jax.Array, key: jax.Array | None = None
) -> jax.Array:
    primes = chain.moduli[: x.shape[-2]]
    auxiliary = _auxiliary_primes(chain, t, len(primes))
    x, y = (jnp.concatenate([_extend(primes, auxiliary, v), v], -2) for v in (x, y))
    d = _tensor(Basis(chain.degree, auxiliary + primes), x, y)
    result = _restore(primes, auxiliary, _divide(t, primes, auxiliary, d))
    return result if key is None else rlwe.key_switch_reference(chain, 0, result, key)


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def _tables(primes: Primes, auxiliary: Primes, t: int) -> list[Table]:
    """`extend`, `divide` and `restore` of a `Multiply` (include/jax_he/operations.h)."""
    modulus, base = math.prod(primes), math.prod(auxiliary)
    q_over_m = {p: modulus * pow(_M, -1, p) for p in auxiliary}
    to_term = {p: cofactor_inverse(auxiliary, p) for p in auxiliary}
    extend = conversion.pack_conversion(
        [(q, _M * cofactor_inverse(primes, q), 0, -pow(q, -1, _M) % _M) for q in primes],
        [(p, -_M // 2 * q_over_m[p], 0, q_over_m[p]) for p in auxiliary],
        lambda q, p: q_over_m[p] // q,
    )
    divide = conversion.pack_conversion(
        [(q, t * cofactor_inverse(primes, q), 0, 0) for q in primes],
        [(p, 0, t * pow(modulus, -1, p) * to_term[p], 0) for p in auxiliary],
        lambda q, p: -pow(q, -1, p) * to_term[p],
    )
    restore = conversion.pack_conversion(
        [(p, 1, 0, (1 << 72) // p) for p in auxiliary],
        [(q, 0, 0, -base) for q in primes],
        lambda p, _: base // p,
    )
    return [Table(extend), Table(divide), Table(restore)]


def multiply(chain: Chain, t: int, x: Array, y: Array, key: Array | None = None) -> jax.Array:
    """The product of two ciphertexts; with a key, of two of size 2, relinearized."""
    limbs, sizes = x.shape[-3], x.shape[-4] + y.shape[-4]

    def target() -> Target:
        auxiliary = _auxiliary_primes(chain, t, limbs)
        special = 0 if key is None else len(chain.special)
        switching = rlwe.switching_tables(chain, limbs) if special else []
        rows = backend.extension().multiply_scratch_rows(limbs, len(auxiliary), sizes, special)
        return Target(
            "multiply",
            {"auxiliary_limbs": len(auxiliary), "special": special},
            switching + _tables(chain.moduli[:limbs], auxiliary, t),
            [chain.basis, _auxiliary_basis(chain, t)],
            transforms=True,
            scratch_rows=rows,
        )

    operands = [(x, 4), (y, 4)] + ([] if key is None else [(key, 5)])
    result = (sizes - 1 if key is None else 2, *x.shape[-3:])
    return run(_multiply, (chain, t), operands, [result], target)[0]


def inner_product(chain: Chain, t: int, x: Array, y: Array) -> jax.Array:
    """The sum of K products of pairs [K, 2, limbs, N], as three polynomials.

    The tensors are summed in NTT form, so steps 3 and 4 run once. The sum is up to K times as large
    as one product, as if t were, and the auxiliary base grows to match.
    """
    terms, _, limbs, degree, _ = x.shape[-5:]
    primes, stretched = chain.moduli[:limbs], t << (terms - 1).bit_length()
    auxiliary = _auxiliary_primes(chain, stretched, limbs)
    if limbs + len(auxiliary) > MAX_MODULI:  # more rows than a single conversion takes
        products = multiply(chain, t, x, y)
        return ring.total(chain.basis, products, (products.ndim - 5,))

    def convert(step: int, v: Array, targets: Primes, *context: int, **options: Any) -> jax.Array:
        return run(
            (_extend, _divide, _restore)[step],
            (*context, primes, auxiliary),
            [(v, 3)],
            [(len(targets), degree, 2)],
            lambda: conversion.convert_target(_tables(primes, auxiliary, t)[step], **options),
        )[0]

    def summed(basis: Basis, *pair: Array) -> jax.Array:
        transformed = [ring.forward(basis, v) for v in pair]
        return ring.inverse(basis, ring.inner_product(basis, transformed[0], transformed[-1]))

    operands = (x,) if x is y else (x, y)
    extended = [convert(0, v, auxiliary, correction=Correction.MONTGOMERY) for v in operands]
    sums = [summed(_auxiliary_basis(chain, stretched), *extended), summed(chain.basis, *operands)]
    quotient = convert(1, jnp.concatenate(sums, -3), auxiliary, t, has_own=True)
    return convert(2, quotient, primes, correction=Correction.ROUNDED)
