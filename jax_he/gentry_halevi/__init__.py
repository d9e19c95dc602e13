"""Gentry and Halevi's fully homomorphic encryption of bits (2011), on `jax_he.bigint`.

The scheme has known attacks. It is here to reproduce published results: protect nothing with it.
"""

try:
    import gmpy2  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"jax_he.gentry_halevi needs gmpy2 ({error}). Install it with "
        '`pip install ".[gentry-halevi]"`.'
    ) from error

from jax_he.gentry_halevi import _kinds  # noqa: F401
from jax_he.gentry_halevi._ciphertext import Ciphertext
from jax_he.gentry_halevi._encryption import decrypt, encrypt
from jax_he.gentry_halevi._keygen import keygen
from jax_he.gentry_halevi._keys import PublicKey, SecretKey
from jax_he.gentry_halevi._parameters import Parameters
from jax_he.gentry_halevi._recryption import recrypt

__all__ = [
    "Ciphertext",
    "Parameters",
    "PublicKey",
    "SecretKey",
    "decrypt",
    "encrypt",
    "keygen",
    "recrypt",
]
