"""Secret, public and evaluation keys. All are kept in NTT form, under every prime.

Public and evaluation keys carry the seeds of their uniform halves, so that files can hold the seeds
instead. A key whose seeds are unknown carries zeros: the pytree structure is the same for all.

Every key also carries its secret's fingerprint, or 0 if it arrived without one.
"""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import ParameterError, require_type
from jax_he._ops import ring, sampling
from jax_he._ops.chain import Chain
from jax_he._ops.rlwe import encrypt_key
from jax_he._ops.sampling import Distribution
from jax_he._ring import seeds as _seeds
from jax_he._ring.batched import Batched, Secret
from jax_he._ring.eager import fused
from jax_he._ring.seeds import Key, Nonce, Purpose, derive, position
from jax_he._rlwe.parameters import RlweParameters
from jax_he._runtime import words
from jax_he._runtime.entropy import SEED_SHAPE
from jax_he._runtime.words import Array

# Where `EvaluationKeys` files the relinearization key: no Galois element is even.
RELINEARIZATION = 0

_MASK_POSITION = position(Nonce.MASK)


class SwitchingKey(NamedTuple):
    """One of a set of evaluation keys."""

    element: int  # a Galois element, or RELINEARIZATION
    words: Array
    fingerprint: Array


@jax.jit
def _fingerprint(secret: jax.Array) -> jax.Array:
    """31 bits of a ChaCha20 block that is keyed with eight of the secret's residues. Never 0.

    Stored keys and ciphertexts depend on this never changing.
    """
    first = secret[..., 0, :8, :1]
    key = jnp.concatenate([first] * (8 // first.shape[-2]), -2)
    return derive(key, position(Nonce.FINGERPRINT))[..., 0, :] | 1


def unknown_fingerprints(batch: tuple[int, ...]) -> np.ndarray:
    return np.zeros((*batch, 1), np.uint32)


class SecretKey(Secret):
    """A uniform ternary secret."""

    _leaves: ClassVar = {"_words": 3, "_fingerprint": 1}
    _static = ("params",)
    _fuses = True
    _words: Array
    _fingerprint: Array
    params: Any

    @classmethod
    def _of(cls, params: RlweParameters, words: Array) -> "SecretKey":
        return cls._make(params=params, _words=words, _fingerprint=_fingerprint(words))

    def _describe(self) -> str:
        return f"degree={self.params.degree}, secret=<hidden>"

    def _use(self) -> Array:
        self._refuse_closure()
        return self._words


class PublicKey(Batched):
    """An encryption of zero that lets anyone encrypt."""

    _leaves: ClassVar = {"_words": 4, "_mask_seed": 2, "_fingerprint": 1}
    _static = ("params",)
    _fuses: ClassVar[bool] = True
    _words: Array
    _mask_seed: Array
    _fingerprint: Array
    params: Any

    def _describe(self) -> str:
        return f"degree={self.params.degree}"


class EvaluationKeys(Batched):
    """What an evaluator needs to relinearize and to rotate. Holds no secret."""

    _leaves: ClassVar = {"_switching": 5, "_mask_seeds": 3, "_fingerprint": 1}
    _static: ClassVar[tuple[str, ...]] = ("params",)
    _fuses: ClassVar[bool] = True
    _switching: dict[int, Array]  # [dnum, 2, primes, N, 2] for each element
    _mask_seeds: dict[int, Array]  # [dnum, 8, 1] for each element
    _fingerprint: Array
    params: Any

    def _key(self, element: int) -> SwitchingKey:
        return SwitchingKey(element, self._switching[element], self._fingerprint)

    @property
    def elements(self) -> tuple[int, ...]:
        """The Galois elements that have a key."""
        return tuple(sorted(self._switching.keys() - {RELINEARIZATION}))

    def _describe(self) -> str:
        return (
            f"degree={self.params.degree}, relinearization={RELINEARIZATION in self._switching}, "
            f"elements={list(self.elements)}"
        )


@fused
def secret_key(params: RlweParameters, *, rng: Key | None = None) -> SecretKey:
    """A new secret key. `rng` makes it reproducible."""
    require_type(params, RlweParameters, "secret_key's argument")
    chain, seed = params._chain, _seeds.seeds(rng, Purpose.SECRET_KEY, params._label, [])
    secret = sampling.sample_transformed(chain.basis, Distribution.TERNARY, seed, chain.generator)
    return SecretKey._of(params, secret)


def mask_seed(seed: jax.Array) -> jax.Array:
    """The part of an encryption's seed that may be published."""
    return derive(seed, _MASK_POSITION)


def expand_mask(chain: Chain, limbs: int, public_seed: Array) -> jax.Array:
    """The uniform polynomial of a `mask_seed`. Stored files depend on this never changing."""
    return chain.sample(Distribution.UNIFORM, limbs, public_seed)


def with_mask(chain: Chain, body: Array, public_seed: Array) -> jax.Array:
    """The pair [2, limbs, N] whose first polynomial is `body`."""
    return jnp.stack([body, expand_mask(chain, body.shape[-3], public_seed)], -4)


def unknown_seeds(batch: tuple[int, ...]) -> jax.Array:
    return jax.device_put(np.zeros(batch + SEED_SHAPE, np.uint32))


def encrypt_zero(chain: Chain, secret: Array, seed: jax.Array) -> jax.Array:
    """(-(a * s + e), a) in coefficient form, without the special primes."""
    basis, limbs = chain.basis, len(chain.moduli)
    mask = expand_mask(chain, limbs, mask_seed(seed))
    error = chain.sample(chain.error, limbs, seed)
    masked = ring.product(basis, mask, secret[..., :limbs, :, :], b_transformed=True)
    return jnp.stack([ring.negate(basis, ring.add(basis, masked, error)), mask], -4)


def fingerprints_for(sk: SecretKey, seed: jax.Array) -> Array:
    """One for each seed, since a batch of `rng` gives a batch of keys for one secret."""
    if seed.shape[:-2] == sk.shape:
        return sk._fingerprint
    return sk._fingerprint | jnp.zeros_like(seed[..., 0, :])


@fused
def public_key(sk: SecretKey, *, rng: Key | None = None) -> PublicKey:
    """A new public key for `sk`. `rng` makes it reproducible."""
    require_type(sk, SecretKey, "public_key's argument")
    secret = sk._use()
    seed = _seeds.seeds(rng, Purpose.PUBLIC_KEY, sk.params._label, [(secret, 3)])
    pair, public_seed = encrypt_key(sk.params._chain, seed, _MASK_POSITION, secret)
    fingerprint = fingerprints_for(sk, seed)
    return PublicKey._make(
        params=sk.params, _words=pair, _mask_seed=public_seed, _fingerprint=fingerprint
    )


def gadget_multiples(chain: Chain, poly: Array) -> jax.Array:
    """For each gadget digit, P times the polynomial, in the digit's own rows alone."""
    digits, special = chain.digits(len(chain.moduli)), np.prod(chain.special, dtype=object)
    factors = [[[special % q * (q in digit)] for q in chain.basis.moduli] for digit in digits]
    return ring.pointwise(
        chain.basis, poly[..., None, :, :, :], words.split_on_host(np.array(factors, np.uint64))
    )


def switching_key(chain: Chain, secret: Array, other: Array, seed: jax.Array) -> list[jax.Array]:
    """Each gadget digit's key encrypts its multiple of the other secret."""
    payload = gadget_multiples(chain, other)
    seeds = derive(seed[..., None, :, :], position(Nonce.DIGIT, np.arange(payload.shape[-4])))
    return encrypt_key(chain, seeds, _MASK_POSITION, secret[..., None, :, :, :], payload)


def require_special_prime(params: RlweParameters) -> None:
    if not params.special_moduli:
        raise ParameterError(
            "Relinearization and rotation need a special prime, and these parameters have none. "
            "Set special_moduli, or use a preset."
        )


@fused
def switching_keys(sk: SecretKey, elements: Iterable[int], rng: Key | None) -> EvaluationKeys:
    """A key for each checked Galois element, or for RELINEARIZATION."""
    require_special_prime(sk.params)
    chain, secret = sk.params._chain, sk._use()
    seed = _seeds.seeds(rng, Purpose.EVALUATION_KEYS, sk.params._label, [(secret, 3)])
    keys, mask_seeds = {}, {}
    for element in sorted(set(elements)):
        if element == RELINEARIZATION:
            other = ring.pointwise(chain.basis, secret, secret)
        else:
            other = ring.automorphism(chain.basis, secret, element, transformed=True)
        own_seed = derive(seed, position(Nonce.GALOIS, element))
        keys[element], mask_seeds[element] = switching_key(chain, secret, other, own_seed)
    return EvaluationKeys._make(
        params=sk.params,
        _switching=keys,
        _mask_seeds=mask_seeds,
        _fingerprint=fingerprints_for(sk, seed),
    )
