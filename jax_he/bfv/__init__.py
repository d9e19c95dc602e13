"""The BFV scheme: exact arithmetic on encrypted integers modulo t."""

from jax_he._rlwe.keys import EvaluationKeys, PublicKey, SecretKey, public_key, secret_key
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._encoding import Plaintext, decode, decode_coefficients, encode, encode_coefficients
from jax_he.bfv._encryption import decrypt, encrypt, noise_budget
from jax_he.bfv._evaluation import (
    evaluation_keys,
    mod_switch,
    multiply,
    relinearize,
    rotate,
    sum_slots,
    swap_rows,
)
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._seeded import SeededCiphertext, encrypt_seeded

__all__ = [
    "Ciphertext",
    "EvaluationKeys",
    "Parameters",
    "Plaintext",
    "PublicKey",
    "SecretKey",
    "SeededCiphertext",
    "decode",
    "decode_coefficients",
    "decrypt",
    "encode",
    "encode_coefficients",
    "encrypt",
    "encrypt_seeded",
    "evaluation_keys",
    "mod_switch",
    "multiply",
    "noise_budget",
    "public_key",
    "relinearize",
    "rotate",
    "secret_key",
    "sum_slots",
    "swap_rows",
]
