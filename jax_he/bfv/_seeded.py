"""Secret-key ciphertexts at half size, for sending and storing."""

from typing import ClassVar

from jax_he._errors import require_type
from jax_he._ring import seeds as _seeds
from jax_he._ring.batched import Batched
from jax_he._ring.seeds import Key, Purpose
from jax_he._rlwe import keys
from jax_he._rlwe.keys import SecretKey
from jax_he._rlwe.parameters import require_same
from jax_he._runtime.words import Array
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._encoding import Plaintext
from jax_he.bfv._parameters import Parameters


class SeededCiphertext(Batched):
    """A fresh ciphertext, or a batch of them, with a seed in place of its uniform half.

    It has no arithmetic. `he.save` writes it as it is, and `he.load` gives a `Ciphertext`.
    """

    _leaves: ClassVar = {"_body": 3, "_mask_seed": 2}
    _static = ("params",)
    _body: Array  # [*batch, level, N, 2], the first polynomial
    _mask_seed: Array
    params: Parameters

    def _describe(self) -> str:
        return f"degree={self.params.degree}, plain_modulus={self.params.plain_modulus}"

    def expand(self) -> Ciphertext:
        """The ordinary ciphertext."""
        words = keys.with_mask(self.params._chain, self._body, self._mask_seed)
        return Ciphertext._make(params=self.params, _words=words)


def encrypt_seeded(sk: SecretKey, pt: Plaintext, *, rng: Key | None = None) -> SeededCiphertext:
    """Like `encrypt` with a secret key, but the result is half as large until it is expanded."""
    require_type(sk, SecretKey, "encrypt_seeded's first argument")
    require_type(pt, Plaintext, "encrypt_seeded's second argument (see bfv.encode)")
    require_same(sk.params, pt.params)
    params, secret = pt.params, sk._use()
    inputs = [(secret, 3), (pt._words, 2)]
    seeds = _seeds.seeds(rng, Purpose.SECRET_ENCRYPTION, params._label, inputs)
    zero = Ciphertext._make(params=params, _words=keys.encrypt_zero(params._chain, secret, seeds))
    body = (zero + pt)._words[..., 0, :, :, :]
    return SeededCiphertext._make(params=params, _body=body, _mask_seed=keys.mask_seed(seeds))
