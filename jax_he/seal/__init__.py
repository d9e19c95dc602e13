"""Reads and writes the BFV and CKKS objects of Microsoft SEAL 3.6 to 4.x, and of its wrappers."""

from jax_he.seal._defaults import default_parameters
from jax_he.seal._dump import dumps, save
from jax_he.seal._load import load_parameters, load_plaintext
from jax_he.seal._load_ciphertexts import load_ciphertext, load_ciphertexts
from jax_he.seal._load_keys import load_evaluation_keys, load_public_key, load_secret_key
from jax_he.seal._sources import split
from jax_he.seal._vectors import dumps_vector, load_vector

__all__ = [
    "default_parameters",
    "dumps",
    "dumps_vector",
    "load_ciphertext",
    "load_ciphertexts",
    "load_evaluation_keys",
    "load_parameters",
    "load_plaintext",
    "load_public_key",
    "load_secret_key",
    "load_vector",
    "save",
    "split",
]
