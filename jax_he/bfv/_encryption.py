"""Encryption, decryption and the noise budget."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import DecryptionError, Fault, ParameterError, require_type
from jax_he._ops.tags import UNVOUCHED_MARGIN, Refusal, judge
from jax_he._primes import as_int
from jax_he._ring.eager import fused
from jax_he._ring.planning import plannable
from jax_he._ring.seeds import Key
from jax_he._rlwe import encryption, tag
from jax_he._rlwe.keys import PublicKey, SecretKey
from jax_he._rlwe.parameters import require_same
from jax_he._rlwe.plaintext import at_index
from jax_he._runtime.fusion import assumed
from jax_he._runtime.words import is_traced
from jax_he.bfv import _noise
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._clear import ClearCiphertext
from jax_he.bfv._compression import CompressedCiphertext
from jax_he.bfv._ops import plaintext
from jax_he.bfv._plaintext import Plaintext


@plannable
def _encrypt(key: PublicKey | SecretKey, pt: Plaintext, rng: Key | None) -> Ciphertext:
    if key._stands_in:
        return ClearCiphertext._of(pt)
    return encryption.encrypt(Ciphertext, key, pt, rng)


@fused
def encrypt(key: PublicKey | SecretKey, pt: Plaintext, *, rng: Key | None = None) -> Ciphertext:
    """Encrypts each plaintext of a batch with its own randomness.

    Without `rng`, that comes from the operating system each time the program runs, also under
    `jit`, `vmap` and `scan`. With it, the result is reproducible.
    """
    require_type(key, (PublicKey, SecretKey), "encrypt's first argument")
    require_type(pt, Plaintext, "encrypt's second argument (see bfv.encode)")
    require_same(key.params, pt.params)
    return _encrypt(key, pt, rng)


def _phase(sk: SecretKey, ct: Any, function: str) -> tuple[Ciphertext, jax.Array]:
    require_type(sk, SecretKey, f"{function}'s first argument")
    ct = ct._restored() if isinstance(ct, CompressedCiphertext) else ct
    require_type(ct, Ciphertext, f"{function}'s second argument")
    return ct, encryption.phase(sk, ct, function)


def _budget(ct: Ciphertext, phase: jax.Array) -> jax.Array:
    noise = plaintext.noise_bits(ct._level, phase).max((-2, -1)).astype(jnp.int32)
    return jnp.maximum(0, math.prod(ct._level.primes).bit_length() - 1 - noise)


@fused
def noise_budget(sk: SecretKey, ct: Ciphertext | CompressedCiphertext) -> jax.Array:
    """The bits of noise that each ciphertext can still take, as SEAL counts them.

    An invalid ciphertext, or one of another key, has none. The result depends on the secret key:
    never let the evaluator learn it.
    """
    ct, phase = _phase(sk, ct, "noise_budget")
    return jnp.where(tag.is_sound(ct._tag, sk._fingerprint), _budget(ct, phase), 0)


def _cause(verdict: int, budget: int, min_budget: int) -> str:
    if faults := Fault(verdict & sum(Fault)):
        return f"is invalid: {tag.explain(faults)}"
    if verdict == Refusal.OTHER_KEY:
        return "belongs to another key: this is the wrong secret key for it."
    if verdict == Refusal.NOT_VOUCHED_FOR:
        return (
            f"has a noise budget of {budget} bits, but its noise sits in a few coefficients, as "
            "after sum_slots, where it may have wrapped. Its history does not rule that out, so "
            f"it needs {UNVOUCHED_MARGIN} bits. Either the circuit is too deep (bfv.plan "
            "finds parameters), the ciphertext is damaged, or it or a key came with no history, "
            "from SEAL or a file of format 1: make those keys again from the secret key."
        )
    return (
        f"has a noise budget of {budget} bits, too little for min_budget={min_budget}. Either this "
        "is the wrong secret key, or the circuit is too deep: use a larger degree or a smaller "
        "plain modulus."
    )


@fused
def decrypt(sk: SecretKey, ct: Ciphertext | CompressedCiphertext, min_budget: int = 1) -> Plaintext:
    """Decrypts, and refuses a result that may be garbage.

    That is one with less than `min_budget` bits of noise budget, one whose noise may have wrapped,
    one of another key, and an invalid one. `min_budget=0` turns all these checks off. A refusal
    raises `he.DecryptionError`, or when traced clears the plaintext's `valid`. Never let the
    evaluator learn of a refusal.
    """
    if (min_budget := as_int(min_budget, "min_budget")) < 0:
        raise ParameterError(f"min_budget is {min_budget}; use 0 to turn the check off.")
    ct, phase = _phase(sk, ct, "decrypt")
    message, distance = plaintext.round_phase(ct._level, phase)
    if not min_budget:
        valid = jnp.ones_like(distance[..., 0, 0], bool)
        return Plaintext._make(params=ct.params, _words=message, valid=valid)
    verdicts = judge(*_noise.limits(ct._level), distance, ct._tag, sk._fingerprint)[..., 0]
    valid = verdicts == 0
    if min_budget > 1:
        valid &= _budget(ct, phase) >= min(min_budget, 1 << 30)
    if not is_traced(valid := assumed(valid)) and (refused := ~np.asarray(valid)).any():
        verdict, budget = (np.asarray(x)[refused].flat[0] for x in (verdicts, _budget(ct, phase)))
        cause = _cause(int(verdict), int(budget), min_budget)
        raise DecryptionError(f"The ciphertext{at_index(refused)} {cause}")
    return Plaintext._make(params=ct.params, _words=message, valid=valid)
