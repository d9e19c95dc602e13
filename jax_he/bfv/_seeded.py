"""Secret-key ciphertexts at half size, for sending and storing."""

from typing import ClassVar

from jax_he._ring.seeds import Key
from jax_he._rlwe import encryption
from jax_he._rlwe.keys import SecretKey
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._plaintext import Plaintext


class SeededCiphertext(encryption.SeededCiphertext):
    """A fresh ciphertext, or a batch of them, with a seed in place of its uniform half.

    It has no arithmetic. `he.save` writes it as it is, and `he.load` gives a `Ciphertext`.
    """

    _ciphertext: ClassVar = Ciphertext
    params: Parameters

    def _describe(self) -> str:
        return f"degree={self.params.degree}, plain_modulus={self.params.plain_modulus}"


def encrypt_seeded(sk: SecretKey, pt: Plaintext, *, rng: Key | None = None) -> SeededCiphertext:
    """Like `encrypt` with a secret key, but the result is half as large until it is expanded."""
    return encryption.encrypt_seeded(SeededCiphertext, sk, pt, rng)
