"""Encryption of zero and of keys, the decryption phase and key switching, for any scheme."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._ops import conversion, lifting, modular, ring, sampling
from jax_he._ops.conversion import Primes
from jax_he._ops.modular import Moduli
from jax_he._ops.sampling import Distribution, Generator
from jax_he._runtime import backend
from jax_he._runtime.basis import CACHED_BASES, Basis
from jax_he._runtime.entropy import SEED_SHAPE
from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array, Table


@dataclasses.dataclass(frozen=True)
class Chain:
    """The primes of fresh ciphertexts, the special primes that only keys have, and the samplers."""

    degree: int
    moduli: Primes
    special: Primes
    error: Distribution = Distribution.ERROR
    generator: Generator = "chacha20"

    @functools.cached_property
    def basis(self) -> Basis:
        return Basis(self.degree, self.moduli + self.special)

    def digits(self, limbs: int) -> list[Primes]:
        """The leading primes, in groups as large as the special primes are many."""
        primes, step = self.moduli[:limbs], len(self.special)
        return [primes[start : start + step] for start in range(0, limbs, step)]

    def plan_lifting(self, limbs: int) -> lifting.Lifting | None:
        return lifting.plan(self.degree, self.moduli, self.special, limbs)

    def sample(self, distribution: Distribution, limbs: int, seed: Array) -> jax.Array:
        return sampling.sample(self.basis, distribution, limbs, seed, self.generator)


def _encrypt_zero(chain: Chain, seed: jax.Array, key: jax.Array) -> jax.Array:
    basis, m = chain.basis, Moduli.of(chain.basis.moduli)
    small = functools.partial(sampling.small_reference, chain.generator, basis)
    u = ring.forward_reference(basis, small(Distribution.TERNARY, 1, seed))
    masked = ring.inverse_reference(basis, modular.multiply(u, key, m))
    noisy = modular.add(masked, small(chain.error, 2, seed), m)
    return conversion.divide_reference(chain.moduli, chain.special, noisy)


def _encrypt_zero_in_steps(chain: Chain, seed: Array, key: Array) -> jax.Array:
    """For samplers that the fused kernel lacks. The transforms and the division keep theirs."""
    basis = chain.basis
    u = chain.sample(Distribution.TERNARY, len(basis.moduli), seed)
    masked = ring.product(basis, u[..., None, :, :, :], key, b_transformed=True)
    errors = sampling.sample_small(chain.generator, basis, chain.error, 2, seed)
    noisy = ring.add(basis, masked, errors)
    return conversion.divide(chain.moduli, chain.special, noisy) if chain.special else noisy


def encrypt_zero(chain: Chain, seed: Array, key: Array) -> jax.Array:
    """u * key + (e0, e1) under all primes, divided by the special ones."""
    if not sampling.has_kernel(chain.generator, chain.error):
        return _encrypt_zero_in_steps(chain, seed, key)

    def target() -> Target:
        return Target(
            "encrypt_zero",
            tables=[conversion.division_table(chain.moduli, chain.special)],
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


def transformed_digits(chain: Chain, poly: jax.Array) -> jax.Array:
    """The digits of `poly`, each modulo its primes and the special ones, in NTT form."""
    limbs, step = poly.shape[-2], len(chain.special)
    working = Basis(chain.degree, chain.moduli[:limbs] + chain.special)
    digits = chain.digits(limbs)
    if step == 1:
        raised = modular.reduce(poly[..., None, :], Moduli.of(working.moduli))
    else:
        parts = jnp.split(poly, list(range(step, limbs, step)), axis=-2)
        raised = jnp.stack(
            [
                conversion.fast_convert(part, primes, working.moduli)
                for part, primes in zip(parts, digits, strict=True)
            ],
            -3,
        )
    return ring.forward_reference(working, raised)


def key_product(chain: Chain, digits: jax.Array, key: jax.Array) -> jax.Array:
    """The pair that decrypts under s to the digits' polynomial times the key's other secret."""
    count, limbs = digits.shape[-3], digits.shape[-2] - len(chain.special)
    working = Basis(chain.degree, chain.moduli[:limbs] + chain.special)
    rows = np.r_[:limbs, len(chain.moduli) : len(chain.basis.moduli)]
    factors = key[..., :count, :, :, :][..., rows, :]
    sums = modular.dot(digits[..., None, :, :], factors, -4, Moduli.of(working.moduli))
    return conversion.divide_reference(
        chain.moduli[:limbs], chain.special, ring.inverse_reference(working, sums)
    )


def _switch(chain: Chain, poly: jax.Array, key: jax.Array) -> jax.Array:
    return key_product(chain, transformed_digits(chain, poly), key)


def key_switch_reference(chain: Chain, element: int, x: jax.Array, key: jax.Array) -> jax.Array:
    m = ring.moduli_of(chain.basis, x)
    if not element:
        return modular.add(x[..., :2, :, :], _switch(chain, x[..., 2, :, :], key), m)
    x = ring.automorphism_reference(chain.basis, element, False, x)
    return modular.add(x.at[..., 1, :, :].set(0), _switch(chain, x[..., 1, :, :], key), m)


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def switching_tables(chain: Chain, limbs: int) -> list[Table]:
    """`up` and `down` of a `SwitchingKey` (include/jax_he/operations.h)."""
    working = chain.moduli[:limbs] + chain.special
    up = Table(
        word
        for digit in chain.digits(limbs)
        for word in conversion.pack_fast_conversion(digit, working, len(chain.special) - len(digit))
    )
    return [up, conversion.division_table(chain.moduli[:limbs], chain.special)]


def key_switch(chain: Chain, x: Array, key: Array, element: int = 0) -> jax.Array:
    """Relinearizes three polynomials, or with a Galois element, applies it to two."""
    limbs, special = x.shape[-3], len(chain.special)

    def target() -> Target:
        attributes = {"element": element, "special": special, "lifted_primes": 0}
        tables, bases = switching_tables(chain, limbs), [chain.basis]
        rows = backend.extension().scratch_rows["key_switch"](limbs, special)
        if lifted := chain.plan_lifting(limbs):
            attributes, tables = attributes | lifted.attributes, tables + lifted.tables
            bases.append(lifted.basis)
        return Target("key_switch", attributes, tables, bases, transforms=True, scratch_rows=rows)

    operands = [(x, 4), (key, 5)]
    return run(key_switch_reference, (chain, element), operands, [(2, *x.shape[-3:])], target)[0]
