"""Encryption, in full or with a seed for the uniform half, and the first step of decryption."""

from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp

from jax_he._errors import Fault, OperandTypeError, require_type
from jax_he._ops import ring, rlwe
from jax_he._ring import seeds
from jax_he._ring.batched import Batched
from jax_he._ring.eager import fused
from jax_he._ring.seeds import Key, Purpose
from jax_he._rlwe import keys, noise, tag
from jax_he._rlwe.ciphertext import AnyCiphertext, Ciphertext
from jax_he._rlwe.keys import PublicKey, SecretKey
from jax_he._rlwe.parameters import require_same
from jax_he._rlwe.plaintext import Plaintext
from jax_he._runtime import entropy
from jax_he._runtime.mechanism import Shape
from jax_he._runtime.words import Array


class SeededCiphertext(Batched):
    """A fresh ciphertext, or a batch of them, with a seed in place of its uniform half."""

    _leaves: ClassVar = {"_body": 3, "_mask_seed": 2, "_tag": tag.RANK}
    _static = ("params",)
    _fuses = True
    _body: Array  # [*batch, level, N, 2], the first polynomial, in coefficient form
    _mask_seed: Array
    _tag: Array
    params: Any

    # The scheme's class of ordinary ciphertexts.
    _ciphertext: ClassVar[type[Ciphertext]]

    def _invalid_unless(self, valid: Array, fault: Fault) -> "SeededCiphertext":
        return self._replace(_tag=tag.invalid_unless(self._tag, valid, fault))

    @fused
    def expand(self) -> Any:
        """The ordinary ciphertext."""
        words = keys.with_mask(self.params._chain, self._body, self._mask_seed)
        ct = self._ciphertext._make(params=self.params, _words=words, _tag=self._tag)
        return ct._in_form(ct._works_in_ntt_form)


Seeded = TypeVar("Seeded", bound=SeededCiphertext)


def _encrypt(
    kind: type[AnyCiphertext], key: PublicKey | SecretKey, pt: Plaintext, rng: Key | None
) -> tuple[AnyCiphertext, jax.Array]:
    """The ciphertext in coefficient form, and the seed that it was made from."""
    chain, label, message = pt.params._chain, pt.params._label, (pt._words, pt._leaves["_words"])
    if isinstance(key, PublicKey):
        seed = seeds.seeds(rng, Purpose.PUBLIC_ENCRYPTION, label, [(key._words, 4), message])
        zero, error = rlwe.encrypt_zero(chain, seed, key._words), noise.public_encryption(chain)
    else:
        secret = key._use()
        seed = seeds.seeds(rng, Purpose.SECRET_ENCRYPTION, label, [(secret, 3), message])
        zero, error = keys.encrypt_zero(chain, secret, seed), noise.SECRET_ENCRYPTION
    pt._require_valid()
    words = kind._make(params=pt.params, _words=zero)._add_message(pt, subtract=False)
    tags = tag.fresh(key._fingerprint, words, error)
    return kind._make(params=pt.params, _words=words, _tag=tags)._as_valid_as(pt), seed


def encrypt(
    kind: type[AnyCiphertext], key: PublicKey | SecretKey, pt: Plaintext, rng: Key | None
) -> AnyCiphertext:
    """For a key and a plaintext of the same parameters."""
    return _encrypt(kind, key, pt, rng)[0]._in_form(kind._works_in_ntt_form)


def encrypt_zeros(kind: type[AnyCiphertext], pk: PublicKey, shape: Shape) -> AnyCiphertext:
    """Fresh ones, with no plaintext to encode."""
    chain = pk.params._chain
    words = rlwe.encrypt_zero(chain, entropy.fresh_seeds(shape, None), pk._words)
    tags = tag.fresh(pk._fingerprint, words, noise.public_encryption(chain))
    return kind._make(params=pk.params, _words=words, _tag=tags)._in_form(kind._works_in_ntt_form)


@fused
def encrypt_seeded(kind: type[Seeded], sk: SecretKey, pt: Plaintext, rng: Key | None) -> Seeded:
    scheme = kind._ciphertext._scheme
    require_type(sk, SecretKey, "encrypt_seeded's first argument")
    require_type(pt, Plaintext, f"encrypt_seeded's second argument (see {scheme}.encode)")
    require_same(sk.params, pt.params)
    ct, seed = _encrypt(kind._ciphertext, sk, pt, rng)
    body = ct._words[..., 0, :, :, :]
    return kind._make(params=pt.params, _body=body, _mask_seed=keys.mask_seed(seed), _tag=ct._tag)


def phase(sk: SecretKey, ct: Ciphertext, function: str) -> jax.Array:
    """The sum of c_i * s^i in coefficient form: the message and the noise."""
    require_same(sk.params, ct.params)
    if ct._stands_in:
        raise OperandTypeError(
            f"{function} got {ct!r}, which is not encrypted. Read a clear one with "
            f"{ct._scheme}.clear.plaintext, and plan only the part of a program that needs no "
            "secret key."
        )
    if ct.ntt_form:
        basis, secret = ct._basis, sk._use()[..., : ct.level, :, :]
        *others, total = jnp.unstack(ct._words, axis=-4)
        for poly in reversed(others):
            total = ring.add(basis, ring.pointwise(basis, total, secret), poly)
        return ring.inverse(basis, total)
    powers = [sk._use()]
    while len(powers) < ct.size - 1:
        powers.append(ring.pointwise(ct._basis, powers[-1], powers[0]))
    return rlwe.phase(ct._basis, ct._words, jnp.stack(powers, -4))
