"""BFV ciphertext multiplication by Bajard, Eynard, Hasan and Zucca, with SEAL's exact results.

With F(x) the fast conversion of x from Q, and M = 2^32:

1. Extend: lift each coefficient x to (F(M * x) + Q * r) / M, where r in [-M/2, M/2) makes the
   division exact. That is x's centred value, give or take a rare Q.
2. Tensor: multiply the lifted polynomials, modulo Q and modulo an auxiliary base B.
3. Divide: with d = t * product, take (d - F(d)) / Q modulo B.
4. Restore: convert that exactly from B to Q.

The result does not depend on B, so `auxiliary` makes it of what is cheapest.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jax_he._ops import conversion, lifting, modular, ring, rlwe
from jax_he._ops.chain import Chain
from jax_he._ops.conversion import Primes, SourcePrime, TargetPrime, cofactor_inverse
from jax_he._ops.modular import Moduli, column
from jax_he._primes import MAX_MODULI
from jax_he._runtime import backend
from jax_he._runtime.basis import CACHED_BASES, Basis
from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array, Table
from jax_he.bfv._ops import auxiliary
from jax_he.bfv._ops.auxiliary import Auxiliary

# The most polynomials in a ciphertext, as in SEAL, on every back end and in files. The kernels'
# `max_ciphertext_size` must be at least this.
MAX_SIZE = 16

_M = conversion.MONTGOMERY_RADIX
_FRACTION_BITS = 32  # of the fixed-point sum in `_restore`


class _Tables(NamedTuple):
    """The conversions of a `Multiply` (include/jax_he/operations.h)."""

    extend: Table
    divide: Table
    restore: Table


def _extend(primes: Primes, base: Auxiliary, x: jax.Array) -> jax.Array:
    modulus, m = math.prod(primes), Moduli.of(base.primes)
    terms = conversion.crt_terms(conversion.scale(x, lambda _: _M, primes), primes)
    weighted = (terms * column([-pow(q, -1, _M) % _M for q in primes])).sum(-2, keepdims=True)
    r = modular.subtract((weighted + _M // 2) % _M, _M // 2, m)
    multiple = conversion.scale(r, lambda _: modulus, base.primes)
    lifted = modular.add(conversion.crt_sum(terms, primes, base.primes), multiple, m)
    return conversion.scale(lifted, lambda p: pow(_M, -1, p), base.primes)


def _tensor(basis: Basis, x: jax.Array, y: jax.Array) -> jax.Array:
    """Multiplies two ciphertexts as polynomials in the secret key."""
    x, y = ring.forward_reference(basis, x), ring.forward_reference(basis, y)
    size, batch = x.shape[-3], [(0, 0)] * (y.ndim - 3)
    shifted = [jnp.pad(y, [*batch, (i, size - 1 - i), (0, 0), (0, 0)]) for i in range(size)]
    sums = modular.dot(x[..., None, :, :], jnp.stack(shifted, -4), -4, Moduli.of(basis.moduli))
    return ring.inverse_reference(basis, sums)


def _divide(t: int, primes: Primes, base: Auxiliary, d: jax.Array) -> jax.Array:
    """Takes rows modulo B, then Q, and gives the `crt_terms` of the quotient times the padding.

    The row of a free modulus may hold anything: it is multiplied by t times the padding, which is 0
    modulo that modulus.
    """
    modulus, moduli = math.prod(primes), base.moduli
    in_b, in_q = jnp.split(conversion.scale(d, lambda _: t, moduli + primes), [len(moduli)], -2)
    converted = conversion.fast_convert(in_q, primes, moduli)
    multiple = modular.subtract(in_b, converted, Moduli.of(moduli))
    quotient = conversion.scale(multiple, lambda p: base.padding * pow(modulus, -1, p), moduli)
    return conversion.crt_terms(quotient, moduli)


def _restore(primes: Primes, base: Auxiliary, terms: jax.Array) -> jax.Array:
    # sum_i terms_i / p_i = x / B + overflow, and |x / B| < 1/2, so rounding gives the overflow.
    reciprocals = column([(1 << 64 + _FRACTION_BITS) // p for p in base.moduli])
    fractions, half = modular.mul_high(terms, reciprocals), 1 << _FRACTION_BITS - 1
    overflow = (fractions.sum(-2, keepdims=True) + half) >> _FRACTION_BITS
    multiple = conversion.scale(overflow, lambda _: math.prod(base.moduli), primes)
    padded = modular.subtract(
        conversion.crt_sum(terms, base.moduli, primes), multiple, Moduli.of(primes)
    )
    return conversion.scale(padded, lambda q: pow(base.padding, -1, q), primes)


def _multiply(
    chain: Chain, t: int, x: jax.Array, y: jax.Array, key: jax.Array | None = None
) -> jax.Array:
    primes = chain.moduli[: x.shape[-2]]
    base = auxiliary.choose(chain, t, len(primes), min(x.shape[-3], y.shape[-3]))
    x, y = (jnp.concatenate([_extend(primes, base, v), v], -2) for v in (x, y))
    d = _tensor(Basis(chain.degree, base.primes + primes), x, y)
    in_b, in_q = jnp.split(d, [len(base.primes)], -2)
    d = jnp.concatenate([in_b, in_b[..., : len(base.free), :], in_q], -2)
    result = _restore(primes, base, _divide(t, primes, base, d))
    return result if key is None else rlwe.key_switch_reference(chain, 0, result, key)


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def _tables(primes: Primes, base: Auxiliary, t: int) -> _Tables:
    modulus, moduli = math.prod(primes), base.moduli
    to_term = {p: base.padding * cofactor_inverse(moduli, p) for p in moduli}
    extend = conversion.pack_extension(primes, base.primes)
    divide = conversion.pack_conversion(
        [SourcePrime(q, scale=t * cofactor_inverse(primes, q)) for q in primes],
        [TargetPrime(p, own=t * pow(modulus, -1, p) * to_term[p]) for p in moduli],
        lambda q, p: -pow(q, -1, p) * to_term[p],
    )
    capacity = base.capacity
    restore = conversion.pack_conversion(
        conversion.rounded_sources(moduli),
        [TargetPrime(q, correction=-capacity) for q in primes],
        lambda p, q: capacity * pow(p, -1, q),
    )
    return _Tables(Table(extend), Table(divide), Table(restore))


def multiply(chain: Chain, t: int, x: Array, y: Array, key: Array | None = None) -> jax.Array:
    """The product of two ciphertexts; with a key, of two of size 2, relinearized."""
    if key is not None and not chain.fuses_key_switch:
        return rlwe.key_switch(chain, multiply(chain, t, x, y), key)
    limbs, sizes = x.shape[-3], (x.shape[-4], y.shape[-4])

    def target() -> Target:
        base = auxiliary.choose(chain, t, limbs, min(sizes))
        bases = [chain.basis, auxiliary.basis(chain, t, min(sizes))]
        extra, special = len(base.primes), 0 if key is None else len(chain.special)
        attributes = {"auxiliary_limbs": extra, "free_moduli": len(base.free), "special": special}
        attributes |= lifting.NOT_LIFTED if special else {}
        switching = rlwe.switching_tables(chain, limbs) if special else []
        lifted = chain.choose_lifting(limbs) if special else None
        # Both take their primes from the start of one sequence, so the longer basis serves both.
        if lifted and len(lifted.basis.moduli) <= len(bases[1].moduli):
            attributes, switching = attributes | lifted.attributes, switching + lifted.tables
        rows = backend.extension().scratch_rows["multiply"](limbs, extra, sum(sizes), special)
        return Target(
            "multiply",
            attributes,
            [*switching, *_tables(chain.moduli[:limbs], base, t)],
            bases,
            transforms=True,
            scratch_rows=rows,
        )

    operands = [(x, 4), (y, 4)] + ([] if key is None else [(key, 5)])
    result = (sum(sizes) - 1 if key is None else 2, *x.shape[-3:])
    return run(_multiply, (chain, t), operands, [result], target)[0]


def inner_product(chain: Chain, t: int, x: Array, y: Array) -> jax.Array:
    """The sum of K products of pairs [K, 2, limbs, N], as three polynomials.

    The tensors are summed in NTT form, so steps 3 and 4 run once. The sum is up to K times as large
    as one product, and the auxiliary base grows to match.
    """
    terms, _, limbs, degree, _ = x.shape[-5:]
    # A coefficient sums two products for each term. Rounding up lets many sums share a base.
    primes, products = chain.moduli[:limbs], 2 << (terms - 1).bit_length()
    base = auxiliary.choose(chain, t, limbs, products)
    if limbs + len(base.moduli) > MAX_MODULI:  # more rows than a single conversion takes
        each = multiply(chain, t, x, y)
        return ring.total(chain.basis, each, (each.ndim - 5,))

    def convert(
        step: Callable[..., jax.Array], v: Array, targets: Primes, *context: int
    ) -> jax.Array:
        def target() -> Target:
            tables = _tables(primes, base, t)
            if step is _extend:
                return conversion.convert_target(tables.extend, "MONTGOMERY")
            if step is _divide:
                return conversion.convert_target(tables.divide, has_own=True)
            return conversion.convert_target(tables.restore, "ROUNDED")

        return run(step, (*context, primes, base), [(v, 3)], [(len(targets), degree, 2)], target)[0]

    def summed(basis: Basis, *pair: Array) -> jax.Array:
        transformed = [ring.forward(basis, v) for v in pair]
        return ring.inverse(basis, ring.inner_product(basis, transformed[0], transformed[-1]))

    operands = (x,) if x is y else (x, y)
    extended = [convert(_extend, v, base.primes) for v in operands]
    in_b = summed(auxiliary.basis(chain, t, products), *extended)
    rows = [in_b, in_b[..., : len(base.free), :, :], summed(chain.basis, *operands)]
    quotient = convert(_divide, jnp.concatenate(rows, -3), base.moduli, t)
    return convert(_restore, quotient, primes)
