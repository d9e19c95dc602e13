"""What a value knows of its past: a ciphertext's tag, a key's fingerprint and a factor's norm.

Format version 1, SEAL's bytes and the pickles of release 0.1 have none of it. Their values get what
assumes the least. All of that is made on the host, since a program would depend on the shape.
"""

import jax
import numpy as np

from jax_he._files.decode_values import Builder, ValueReader, exactly
from jax_he._files.residues import on_device
from jax_he._rlwe import tag
from jax_he._rlwe.keys import SecretKey, unknown_fingerprints
from jax_he._rlwe.parameters import RlweParameters
from jax_he._runtime.mechanism import Shape
from jax_he._runtime.tracing import eval_context
from jax_he._runtime.words import Array

# A fingerprint depends on this many residues of a secret key's first row, repeated if it has fewer.
_FINGERPRINTED_RESIDUES = 8
_KEYS_AT_ONCE = 64


def _repeated(words: np.ndarray, batch: Shape) -> jax.Array:
    # Unlike np.tile, this allocates nothing for a batch such as (2^30, 0).
    return on_device(np.array(np.broadcast_to(words, batch + words.shape), order="C"))


def blank_tags(batch: Shape) -> jax.Array:
    return _repeated(tag.no_history(()), batch)


def blank_fingerprints(batch: Shape) -> jax.Array:
    return _repeated(unknown_fingerprints(()), batch)


def largest_norms(batch: Shape, degree: int, modulus: int) -> jax.Array:
    """For polynomials whose coefficients are centred modulo `modulus`."""
    return _repeated(tag.largest_norm((), degree, modulus), batch)


def secret_key_of(params: RlweParameters, words: Array) -> SecretKey:
    """`SecretKey._of`, by a program of one shape for all parameters and batches."""
    columns = np.arange(_FINGERPRINTED_RESIDUES) % params.degree
    rows = np.asarray(words).reshape(-1, *words.shape[-3:])[:, :1, columns]
    padded = np.pad(rows, [(0, -len(rows) % _KEYS_AT_ONCE)] + [(0, 0)] * 3)
    found = np.empty((len(padded), 1), np.uint32)
    with eval_context():
        for start in range(0, len(padded), _KEYS_AT_ONCE):
            some = slice(start, start + _KEYS_AT_ONCE)
            found[some] = SecretKey._of(params, padded[some])._fingerprint
    fingerprints = on_device(found[: len(rows)].reshape(*words.shape[:-3], 1))
    return SecretKey._make(params=params, _words=words, _fingerprint=fingerprints)


def read_tags(reader: ValueReader, batch: Shape) -> Builder:
    if reader.version == 1:
        return lambda: blank_tags(batch)
    return reader.integers("tag", [exactly(tag.WORDS, "words")], batch)


def read_fingerprints(reader: ValueReader, batch: Shape | None) -> Builder:
    if reader.version == 1:
        return lambda: blank_fingerprints(batch or ())
    return reader.integers("fingerprint", [], batch)


def read_norms(reader: ValueReader, batch: Shape, modulus: int | None) -> Builder:
    """`modulus` bounds the coefficients of a scheme that version 1 could hold."""
    if reader.version == 1 and modulus is not None:
        return lambda: largest_norms(batch, reader.params.degree, modulus)
    return reader.integers("norm", [exactly(tag.NORM_SHAPE[0], "words")], batch)
