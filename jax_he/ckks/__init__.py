"""The CKKS scheme: approximate arithmetic on encrypted real and complex numbers."""

from jax_he._circuits.powers import power, square
from jax_he._circuits.sums import dot, inner_product, sum_slots
from jax_he._rlwe.evaluation import relinearize, rotate
from jax_he._rlwe.keys import EvaluationKeys, PublicKey, SecretKey, public_key, secret_key
from jax_he.ckks._ciphertext import Ciphertext, DepthError
from jax_he.ckks._encoding import decode, encode
from jax_he.ckks._encryption import SeededCiphertext, decrypt, encrypt, encrypt_seeded
from jax_he.ckks._evaluation import conjugate, evaluation_keys, mod_switch, multiply, rescale
from jax_he.ckks._parameters import Parameters
from jax_he.ckks._plaintext import NttPlaintext, Plaintext

__all__ = [
    "Ciphertext",
    "DepthError",
    "EvaluationKeys",
    "NttPlaintext",
    "Parameters",
    "Plaintext",
    "PublicKey",
    "SecretKey",
    "SeededCiphertext",
    "conjugate",
    "decode",
    "decrypt",
    "dot",
    "encode",
    "encrypt",
    "encrypt_seeded",
    "evaluation_keys",
    "inner_product",
    "mod_switch",
    "multiply",
    "power",
    "public_key",
    "relinearize",
    "rescale",
    "rotate",
    "secret_key",
    "square",
    "sum_slots",
]
