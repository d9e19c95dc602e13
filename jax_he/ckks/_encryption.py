"""Encryption, in full or with a seed, and decryption."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from jax_he._errors import DecryptionError, Fault, require_type
from jax_he._ring.eager import fused
from jax_he._ring.seeds import Key
from jax_he._rlwe import encryption, tag
from jax_he._rlwe.keys import PublicKey, SecretKey
from jax_he._rlwe.parameters import require_same
from jax_he._rlwe.plaintext import at_index
from jax_he._runtime.fusion import assumed
from jax_he._runtime.words import Array, is_traced
from jax_he.ckks._arithmetic import unbounded
from jax_he.ckks._ciphertext import Ciphertext
from jax_he.ckks._clear import ClearPublicKey
from jax_he.ckks._compression import CompressedCiphertext
from jax_he.ckks._ops import verdict
from jax_he.ckks._ops.verdict import NOT_REAL, Refusal
from jax_he.ckks._parameters import Parameters
from jax_he.ckks._plaintext import Plaintext


class SeededCiphertext(encryption.SeededCiphertext):
    """A fresh ciphertext, or a batch of them, with a seed in place of its uniform half.

    It has no arithmetic. `he.save` writes it as it is, and `he.load` gives a `Ciphertext`.
    """

    _ciphertext: ClassVar = Ciphertext
    params: Parameters

    def _describe(self) -> str:
        return f"slots={self.params.slots}"


@fused
def encrypt(key: PublicKey | SecretKey, pt: Plaintext, *, rng: Key | None = None) -> Ciphertext:
    """Encrypts each plaintext of a batch with its own randomness.

    Without `rng`, that comes from the operating system each time the program runs, also under
    `jit`, `vmap` and `scan`. With it, the result is reproducible on one kind of device.
    """
    require_type(key, (PublicKey, SecretKey), "encrypt's first argument")
    require_type(pt, Plaintext, "encrypt's second argument (see ckks.encode)")
    require_same(key.params, pt.params)
    if isinstance(key, ClearPublicKey):
        return key._encrypt(pt)
    ct = encryption.encrypt(Ciphertext, key, pt, rng)
    return ct._replace(_tag=unbounded(ct._tag))


@fused
def encrypt_seeded(sk: SecretKey, pt: Plaintext, *, rng: Key | None = None) -> SeededCiphertext:
    """Like `encrypt` with a secret key, but the result is half as large until it is expanded."""
    require_type(pt, Plaintext, "encrypt_seeded's second argument (see ckks.encode)")
    ct = encryption.encrypt_seeded(SeededCiphertext, sk, pt, rng)
    return ct._replace(_tag=unbounded(ct._tag))


def _cause(code: int, ct: Ciphertext) -> str:
    if faults := Fault(code & sum(Fault)):
        return f"is invalid: {tag.explain(faults)}"
    if code & Refusal.OTHER_KEY:
        return "belongs to another key: this is the wrong secret key for it."
    if code & Refusal.OVERFLOW:
        room = min(verdict.room(ct.params._chain.moduli[: ct.level], ct.scale) / 2, 2.0**40)
        return (
            f"has values too large for its level, which holds about ±{room:.3g}, or less if they "
            "are complex. Scale them down, keep a level in hand, and keep every slot within the "
            "interval of an approximation. A wrong secret key, or damage, looks the same."
        )
    return (
        "has a value beyond what it can be, so a slot was outside an approximation's interval or a "
        "bootstrap's bound. Widen that, or if unused slots hold anything but zeros, give the "
        "approximation a length=."
    )


def restored(ct: Any, function: str) -> Ciphertext:
    ct = ct._restored() if isinstance(ct, CompressedCiphertext) else ct
    require_type(ct, Ciphertext, f"{function}'s second argument")
    return ct


def judged(ct: Ciphertext, slots: Array, codes: Array) -> Plaintext:
    """The plaintext of a ciphertext with these verdicts. A refusal that is known raises."""
    codes = codes[..., 0] if is_traced(codes) else np.asarray(codes)[..., 0]
    valid, real = (codes | int(NOT_REAL)) == int(NOT_REAL), codes & int(NOT_REAL) == 0
    if not is_traced(valid := assumed(valid)) and (refused := ~np.asarray(valid)).any():
        cause = _cause(int(codes[refused][0]), ct)
        raise DecryptionError(f"The ciphertext{at_index(refused)} {cause}")
    return Plaintext._make(params=ct.params, _words=slots, valid=valid, _real=real)


def blanked(pt: Plaintext, valid: Array) -> Plaintext:
    """With zeros for the elements that traced flags refuse."""
    if not is_traced(valid, pt._words) and valid.shape == pt.shape:
        return pt
    words = pt._words * valid[..., None, None]
    valid, real = (jnp.broadcast_to(flags, words.shape[:-2]) for flags in (valid, pt._real))
    return pt._replace(_words=words, valid=valid, _real=real)


@fused
def decrypt(sk: SecretKey, ct: Ciphertext | CompressedCiphertext) -> Plaintext:
    """Decrypts, and refuses a result that may be garbage.

    That is one whose values outgrew its level or an approximation's interval, one of another key,
    and an invalid one. A refusal raises `he.DecryptionError`, or when traced clears the plaintext's
    `valid`.

    The result carries its noise. Together with the ciphertext, that reveals the secret key: give
    others only what `decrypt_for_sharing` returns, and never let the evaluator learn of a refusal.
    """
    require_type(sk, SecretKey, "decrypt's first argument")
    ct = restored(ct, "decrypt")
    params = ct.params
    primes = params._chain.moduli[: ct.level]
    primes = primes[: verdict.primes_to_read(primes, ct.scale)]
    phase = encryption.phase(sk, ct._with_primes(len(primes)), "decrypt")
    slots, codes = verdict.judge(primes, ct.scale, params._witness, phase, ct._tag, sk._fingerprint)
    return judged(ct, slots, codes)
