"""Encryption, decryption and the noise budget."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import DecryptionError, OperandTypeError, ParameterError, require_type
from jax_he._ops import ring, rlwe
from jax_he._primes import as_int
from jax_he._ring import seeds as _seeds
from jax_he._ring.seeds import Key, Purpose
from jax_he._rlwe import keys
from jax_he._rlwe.keys import PublicKey, SecretKey
from jax_he._rlwe.parameters import require_same
from jax_he._runtime.words import is_traced
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._clear import ClearCiphertext
from jax_he.bfv._encoding import Plaintext, at_index, planner
from jax_he.bfv._ops import plaintext
from jax_he.bfv._stand_in import StandIn, StandInPublicKey


def encrypt(key: PublicKey | SecretKey, pt: Plaintext, *, rng: Key | None = None) -> Ciphertext:
    """Encrypts each plaintext of a batch with its own randomness.

    Without `rng`, that comes from the operating system each time the program runs, also under
    `jit`, `vmap` and `scan`. With it, the result is reproducible.
    """
    require_type(key, (PublicKey, SecretKey), "encrypt's first argument")
    require_type(pt, Plaintext, "encrypt's second argument (see bfv.encode)")
    require_same(key.params, pt.params)
    if planner.value:
        return planner.value.encrypt(pt)
    if isinstance(key, StandInPublicKey):
        return ClearCiphertext._of(pt)
    chain, label, message = pt.params._chain, pt.params._label, (pt._words, 2)
    if isinstance(key, PublicKey):
        seeds = _seeds.seeds(rng, Purpose.PUBLIC_ENCRYPTION, label, [(key._words, 4), message])
        zero = rlwe.encrypt_zero(chain, seeds, key._words)
    else:
        secret = key._use()
        seeds = _seeds.seeds(rng, Purpose.SECRET_ENCRYPTION, label, [(secret, 3), message])
        zero = keys.encrypt_zero(chain, secret, seeds)
    return Ciphertext._make(params=pt.params, _words=zero) + pt


def _phase(sk: SecretKey, ct: Ciphertext, function: str) -> jax.Array:
    require_type(sk, SecretKey, f"{function}'s first argument")
    require_type(ct, Ciphertext, f"{function}'s second argument")
    require_same(sk.params, ct.params)
    if isinstance(ct, StandIn):
        raise OperandTypeError(
            f"{function} got {ct!r}, which is not encrypted. Read a clear one with "
            "bfv.clear.plaintext, and plan only the part of a program that needs no secret key."
        )
    powers = [sk._use()]
    while len(powers) < ct.size - 1:
        powers.append(ring.pointwise(ct._basis, powers[-1], powers[0]))
    return rlwe.phase(ct._basis, ct._in_form(False)._words, jnp.stack(powers, -4))


def _budget(ct: Ciphertext, phase: jax.Array) -> jax.Array:
    noise = plaintext.noise_bits(ct._level, phase).max((-2, -1)).astype(jnp.int32)
    return jnp.maximum(0, math.prod(ct._level.primes).bit_length() - 1 - noise)


def noise_budget(sk: SecretKey, ct: Ciphertext) -> jax.Array:
    """The bits of noise that each ciphertext can still take, as SEAL counts them.

    It depends on the secret key: never let the evaluator learn it.
    """
    return _budget(ct, _phase(sk, ct, "noise_budget"))


@functools.lru_cache(maxsize=256)
def _largest_distance(primes: tuple[int, ...]) -> np.uint32:
    """How far a coefficient may be rounded, in units of 2^-32, with one bit of budget left."""
    modulus = math.prod(primes)
    # A modulus just above a power of two would put that bound near 1/2, where garbage passes too.
    return np.uint32(min((1 << (modulus.bit_length() + 30)) // modulus, 3 << 29))


def decrypt(sk: SecretKey, ct: Ciphertext, min_budget: int = 1) -> Plaintext:
    """Decrypts, and refuses a result with less than `min_budget` bits of noise budget.

    That also catches a wrong key; 0 turns the check off. A refusal raises `he.DecryptionError`,
    or when traced clears the plaintext's `valid`. Never let the evaluator learn of a refusal.
    """
    if (min_budget := as_int(min_budget, "min_budget")) < 0:
        raise ParameterError(f"min_budget is {min_budget}; use 0 to turn the check off.")
    phase = _phase(sk, ct, "decrypt")
    message, distance = plaintext.round_phase(ct._level, phase)
    if min_budget:
        valid = distance.max((-2, -1)) < _largest_distance(ct._level.primes)
    else:
        valid = jnp.ones_like(distance[..., 0, 0], bool)
    if min_budget > 1:
        valid &= _budget(ct, phase) >= min(min_budget, 1 << 30)
    if not is_traced(valid) and not np.all(accepted := np.asarray(valid)):
        budget = np.asarray(_budget(ct, phase))[~accepted].flat[0]
        raise DecryptionError(
            f"The ciphertext{at_index(~accepted)} has a noise budget of {budget} bits, too little "
            f"for min_budget={min_budget}. Either this is the wrong secret key, or the circuit is "
            "too deep: use a larger degree or a smaller plain modulus."
        )
    return Plaintext._make(params=ct.params, _words=message, valid=valid)
