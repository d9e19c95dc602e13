"""Encryption of zero and of keys, the decryption phase and fused key switching, for any scheme."""

import functools

import jax
import jax.numpy as jnp

from jax_he._ops import conversion, key_switching, lifting, modular, ring, sampling
from jax_he._ops.chain import Chain
from jax_he._ops.modular import Moduli
from jax_he._ops.sampling import Distribution
from jax_he._runtime import backend
from jax_he._runtime.basis import CACHED_BASES, Basis
from jax_he._runtime.entropy import SEED_SHAPE
from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array, Table


def _encrypt_zero(chain: Chain, seed: jax.Array, key: jax.Array) -> jax.Array:
    basis, m = chain.basis, Moduli.of(chain.basis.moduli)
    small = functools.partial(sampling.small_reference, chain.generator, basis)
    u = ring.forward_reference(basis, small(Distribution.TERNARY, 1, seed))
    masked = ring.inverse_reference(basis, modular.multiply(u, key, m))
    noisy = modular.add(masked, small(chain.error, 2, seed), m)
    return conversion.divide_reference(chain.moduli, chain.special, noisy, chain.centred)


def _encrypt_zero_in_steps(chain: Chain, seed: Array, key: Array) -> jax.Array:
    """For samplers that the fused kernel lacks. The other steps still run natively."""
    basis = chain.basis
    u = chain.sample(Distribution.TERNARY, len(basis.moduli), seed)
    masked = ring.product(basis, u[..., None, :, :, :], key, b_transformed=True)
    errors = sampling.sample_small(chain.generator, basis, chain.error, 2, seed)
    noisy = ring.add(basis, masked, errors)
    return conversion.divide(chain.moduli, chain.special, noisy) if chain.special else noisy


def encrypt_zero(chain: Chain, seed: Array, key: Array) -> jax.Array:
    """u * key + (e0, e1) under all primes, then ModDown by the special ones."""
    if not sampling.has_kernel(chain.generator, chain.error):
        return _encrypt_zero_in_steps(chain, seed, key)

    def target() -> Target:
        return Target(
            "encrypt_zero",
            tables=[conversion.division_table(chain.moduli, chain.special, centred=chain.centred)],
            bases=[chain.basis],
            transforms=True,
            scratch_rows=backend.extension().scratch_rows["encrypt_zero"](key.shape[-3]),
        )

    result = (2, len(chain.moduli), chain.degree, 2)
    return run(_encrypt_zero, (chain,), [(seed, 2), (key, 4)], [result], target)[0]


def _encrypt_key(
    basis: Basis, seed: jax.Array, position: jax.Array, secret: jax.Array, *payload: jax.Array
) -> tuple[jax.Array, jax.Array]:
    m, mask_seed = Moduli.of(basis.moduli), sampling.chacha20_reference(seed, position)[..., :8]
    limbs = len(basis.moduli)
    mask = sampling.sample_reference("chacha20", basis, Distribution.UNIFORM, limbs, mask_seed)
    error = sampling.transformed_reference(basis, Distribution.ERROR, seed)
    noisy = modular.add(modular.multiply(mask, secret, m), error, m)
    body = modular.subtract(payload[0] if payload else jnp.zeros_like(noisy), noisy, m)
    return jnp.stack(jnp.broadcast_arrays(body, mask), -3), mask_seed


def _encrypt_key_in_steps(
    chain: Chain, seed: Array, position: Array, secret: Array, payload: Array | None
) -> list[jax.Array]:
    """For samplers that the fused kernel lacks."""
    basis, mask_seed = chain.basis, sampling.chacha20(seed, position)[..., :8, :]
    mask = chain.sample(Distribution.UNIFORM, len(basis.moduli), mask_seed)
    error = sampling.sample_transformed(basis, chain.error, seed, chain.generator)
    noisy = ring.add(basis, ring.pointwise(basis, mask, secret), error)
    body = ring.negate(basis, noisy) if payload is None else ring.subtract(basis, payload, noisy)
    return [jnp.stack([body, mask], -4), mask_seed]


def encrypt_key(
    chain: Chain, seed: Array, position: Array, secret: Array, payload: Array | None = None
) -> list[jax.Array]:
    """(payload - (a * secret + e), a) in NTT form under all primes, and the seed of a.

    That seed is the start of `seed`'s ChaCha20 block at `position`.
    """
    if not sampling.has_kernel(chain.generator, chain.error):
        return _encrypt_key_in_steps(chain, seed, position, secret, payload)

    def target() -> Target:
        attributes = {"has_payload": payload is not None}
        return Target("encrypt_key", attributes, bases=[chain.basis], transforms=True)

    operands = [(seed, 2), (position, 2), *((x, 3) for x in (secret, payload) if x is not None)]
    results = [(2, *secret.shape[-3:]), SEED_SHAPE]
    return run(_encrypt_key, (chain.basis,), operands, results, target)


def _phase(basis: Basis, x: jax.Array, powers: jax.Array) -> jax.Array:
    m, limbs = ring.moduli_of(basis, x), x.shape[-2]
    masks = modular.dot(
        ring.forward_reference(basis, x[..., 1:, :, :]), powers[..., :limbs, :], -3, m
    )
    return modular.add(x[..., 0, :, :], ring.inverse_reference(basis, masks), m)


def phase(basis: Basis, x: Array, powers: Array) -> jax.Array:
    """c_0 + sum_i c_i * s^i, given the transformed powers s, s^2, ... under all primes."""

    def target() -> Target:
        rows = backend.extension().scratch_rows["phase"](x.shape[-3])
        return Target("phase", bases=[basis], transforms=True, scratch_rows=rows)

    return run(_phase, (basis,), [(x, 4), (powers, 4)], [x.shape[-3:]], target)[0]


def switch_digits_reference(chain: Chain, digits: jax.Array, key: jax.Array) -> jax.Array:
    """The key product of digits in NTT form, and its ModDown in coefficient form."""
    limbs = digits.shape[-2] - len(chain.special)
    sums = key_switching.key_product_reference(chain, digits, key)
    sums = ring.inverse_reference(chain.working_basis(limbs), sums)
    return conversion.divide_reference(chain.moduli[:limbs], chain.special, sums)


def transformed_digits_reference(chain: Chain, poly: jax.Array) -> jax.Array:
    """ModUp, from coefficient form to NTT form."""
    digits = key_switching.mod_up_reference(chain, poly)
    return ring.forward_reference(chain.working_basis(poly.shape[-2]), digits)


def key_switch_reference(chain: Chain, element: int, x: jax.Array, key: jax.Array) -> jax.Array:
    if element:
        x = ring.automorphism_reference(chain.basis, element, False, x)
    others = x.at[..., 1, :, :].set(0) if element else x[..., :2, :, :]
    switched = switch_digits_reference(
        chain, transformed_digits_reference(chain, x[..., -1, :, :]), key
    )
    return modular.add(others, switched, ring.moduli_of(chain.basis, x))


def key_switch_in_steps(chain: Chain, x: Array, key: Array, element: int = 0) -> jax.Array:
    """What `key_switch` computes, as separate operations that take any digit width."""
    x = ring.automorphism(chain.basis, x, element, transformed=False) if element else jnp.asarray(x)
    others = x.at[..., 1, :, :, :].set(0) if element else x[..., :2, :, :, :]
    digits = key_switching.mod_up(chain, x[..., -1, :, :, :], transformed=False)
    sums = key_switching.key_product(chain, digits, key, transformed=False)
    switched = key_switching.mod_down(chain.basis, sums, chain.special, transformed=False)
    return ring.add(chain.basis, others, switched)


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def mod_up_table(chain: Chain, limbs: int) -> Table:
    working, width = chain.working_basis(limbs).moduli, len(chain.special)
    return Table(
        word
        for digit in chain.digits(limbs)
        for word in conversion.pack_fast_conversion(
            digit, working, width - len(digit), chain.centres_digits
        )
    )


def switching_tables(chain: Chain, limbs: int) -> list[Table]:
    """`mod_up` and `mod_down` of a `SwitchingKey` (include/jax_he/operations.h)."""
    return [
        mod_up_table(chain, limbs),
        conversion.division_table(chain.moduli[:limbs], chain.special),
    ]


def key_switch(chain: Chain, x: Array, key: Array, element: int = 0) -> jax.Array:
    """Relinearizes three polynomials, or with a Galois element, applies it to two.

    That is ModUp, key product and ModDown of the last polynomial, in coefficient form, added to the
    others.
    """
    if not chain.fuses_key_switch:
        return key_switch_in_steps(chain, x, key, element)
    limbs, special = x.shape[-3], len(chain.special)

    def target() -> Target:
        attributes = {"element": element, "special": special, **lifting.NOT_LIFTED}
        tables, bases = switching_tables(chain, limbs), [chain.basis]
        rows = backend.extension().scratch_rows["key_switch"](limbs, special)
        if lifted := chain.choose_lifting(limbs):
            attributes, tables = attributes | lifted.attributes, tables + lifted.tables
            bases.append(lifted.basis)
        return Target("key_switch", attributes, tables, bases, transforms=True, scratch_rows=rows)

    operands = [(x, 4), (key, 5)]
    return run(key_switch_reference, (chain, element), operands, [(2, *x.shape[-3:])], target)[0]
