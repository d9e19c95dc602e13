"""Reads and writes the BFV and CKKS objects of Microsoft SEAL 3.6 to 4.4, as bytes."""

from jax_he.seal._defaults import default_parameters
from jax_he.seal._dump import dumps
from jax_he.seal._load import load_ciphertext, load_parameters, load_plaintext
from jax_he.seal._load_keys import load_evaluation_keys, load_public_key, load_secret_key

__all__ = [
    "default_parameters",
    "dumps",
    "load_ciphertext",
    "load_evaluation_keys",
    "load_parameters",
    "load_plaintext",
    "load_public_key",
    "load_secret_key",
]
