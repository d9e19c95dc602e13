"""The BFV scheme: exact arithmetic on encrypted integers modulo t."""

from jax_he._circuits.powers import evaluate_polynomial, power, square
from jax_he._circuits.sums import inner_product
from jax_he._rlwe.evaluation import automorphism, multiply, relinearize, rotate
from jax_he._rlwe.keys import EvaluationKeys, PublicKey, SecretKey, public_key, secret_key
from jax_he.bfv import _kinds, clear  # noqa: F401
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._compression import CompressedCiphertext, compress
from jax_he.bfv._encoding import decode, decode_coefficients, encode, encode_coefficients
from jax_he.bfv._encryption import decrypt, encrypt, noise_budget
from jax_he.bfv._evaluation import evaluation_keys, mod_switch, swap_rows
from jax_he.bfv._fixed_point import FixedPoint
from jax_he.bfv._lookup import lookup
from jax_he.bfv._matrix import Matrix, encode_matrix, matvec, required_elements
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._plaintext import NttPlaintext, Plaintext
from jax_he.bfv._plan import Plan, plan
from jax_he.bfv._planning.inputs import Encoded, Encrypted, Integers
from jax_he.bfv._sanitize import sanitize
from jax_he.bfv._seeded import SeededCiphertext, encrypt_seeded
from jax_he.bfv._sums import dot, sum_slots

__all__ = [
    "Ciphertext",
    "CompressedCiphertext",
    "Encoded",
    "Encrypted",
    "EvaluationKeys",
    "FixedPoint",
    "Integers",
    "Matrix",
    "NttPlaintext",
    "Parameters",
    "Plaintext",
    "Plan",
    "PublicKey",
    "SecretKey",
    "SeededCiphertext",
    "automorphism",
    "clear",
    "compress",
    "decode",
    "decode_coefficients",
    "decrypt",
    "dot",
    "encode",
    "encode_coefficients",
    "encode_matrix",
    "encrypt",
    "encrypt_seeded",
    "evaluate_polynomial",
    "evaluation_keys",
    "inner_product",
    "lookup",
    "matvec",
    "mod_switch",
    "multiply",
    "noise_budget",
    "plan",
    "power",
    "public_key",
    "relinearize",
    "required_elements",
    "rotate",
    "sanitize",
    "secret_key",
    "square",
    "sum_slots",
    "swap_rows",
]
