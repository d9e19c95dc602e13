"""The CKKS scheme: approximate arithmetic on encrypted real and complex numbers."""

from jax_he._circuits.sums import dot, inner_product
from jax_he._rlwe.evaluation import relinearize
from jax_he._rlwe.keys import EvaluationKeys, PublicKey, SecretKey, public_key, secret_key
from jax_he.ckks import _kinds, _matrix_kinds, clear  # noqa: F401
from jax_he.ckks._approximation import approximate, reciprocal, rsqrt
from jax_he.ckks._bootstrapping import kinds as _bootstrapping_kinds  # noqa: F401
from jax_he.ckks._bootstrapping.bootstrap import bootstrap
from jax_he.ckks._bootstrapping.keys import BootstrappingKeys, bootstrapping_bytes
from jax_he.ckks._ciphertext import Ciphertext, DepthError
from jax_he.ckks._comparison import maximum, relu, sign
from jax_he.ckks._compression import CompressedCiphertext, compress
from jax_he.ckks._encoding import decode, encode
from jax_he.ckks._encryption import SeededCiphertext, decrypt, encrypt, encrypt_seeded
from jax_he.ckks._evaluation import conjugate, evaluation_keys, mod_switch, multiply, rescale
from jax_he.ckks._matrix import Matrix, encode_matrix, matvec, required_elements
from jax_he.ckks._parameters import Parameters
from jax_he.ckks._plaintext import NttPlaintext, Plaintext
from jax_he.ckks._plan import Plan, plan
from jax_he.ckks._planning.inputs import Encoded, Encrypted
from jax_he.ckks._polynomials import evaluate_polynomial, power, square
from jax_he.ckks._sharing import decrypt_for_sharing
from jax_he.ckks._slots import rotate, sum_slots

__all__ = [
    "BootstrappingKeys",
    "Ciphertext",
    "CompressedCiphertext",
    "DepthError",
    "Encoded",
    "Encrypted",
    "EvaluationKeys",
    "Matrix",
    "NttPlaintext",
    "Parameters",
    "Plaintext",
    "Plan",
    "PublicKey",
    "SecretKey",
    "SeededCiphertext",
    "approximate",
    "bootstrap",
    "bootstrapping_bytes",
    "clear",
    "compress",
    "conjugate",
    "decode",
    "decrypt",
    "decrypt_for_sharing",
    "dot",
    "encode",
    "encode_matrix",
    "encrypt",
    "encrypt_seeded",
    "evaluate_polynomial",
    "evaluation_keys",
    "inner_product",
    "matvec",
    "maximum",
    "mod_switch",
    "multiply",
    "plan",
    "power",
    "public_key",
    "reciprocal",
    "relinearize",
    "relu",
    "required_elements",
    "rescale",
    "rotate",
    "rsqrt",
    "secret_key",
    "sign",
    "square",
    "sum_slots",
]
