"""Our values as SEAL's objects, in the layout of SEAL 3.6, which every later version loads."""

import io
import itertools
import math
import os
import struct
from collections.abc import Iterable, Iterator
from typing import IO, Literal

import numpy as np

from jax_he import bfv, ckks
from jax_he._errors import (
    DecryptionError,
    MismatchError,
    MissingKeyError,
    OperandTypeError,
    ParameterError,
)
from jax_he._files.destinations import Path, make_private, replacing
from jax_he._files.residues import require_concrete, to_host
from jax_he._files.storage import _require_binary
from jax_he._files.writing import write
from jax_he._rlwe import tag
from jax_he._rlwe.ciphertext import Ciphertext
from jax_he._rlwe.encryption import SeededCiphertext
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys, PublicKey, SecretKey
from jax_he._runtime.tracing import eval_context
from jax_he.seal import _batches, _ckks, _levels, _seeding
from jax_he.seal._checksum import checksum
from jax_he.seal._levels import Parameters
from jax_he.seal._wire import (
    CIPHERTEXT_FIELDS,
    COMPRESSIONS,
    PLAINTEXT_FIELDS,
    Parts,
    bytes_of,
    enveloped,
)

Compression = Literal["zlib", "zstd"] | None
_Part = Literal["relin", "galois"] | None
_Plaintext = bfv.Plaintext | ckks.Plaintext | ckks.NttPlaintext
_Seedable = PublicKey | EvaluationKeys | Ciphertext | SeededCiphertext
_Object = Parameters | SecretKey | _Plaintext | _Seedable


def _checked(fields: bytes) -> Parts:
    return enveloped([fields], crc=checksum(fields))


def _parameters(params: Parameters) -> Parts:
    primes, scheme = _levels.key_primes(params), _levels.scheme_of(params)
    parts: list[bytes | memoryview] = [struct.pack("<BQQ", scheme, params.degree, len(primes))]
    for modulus in (*primes, _levels.plain_modulus(params)):
        parts += _checked(struct.pack("<Q", modulus))
    return parts


def _with_pieces(fields: bytes, pieces: list[np.ndarray], crc: int) -> Parts:
    """The checksum covers the fields too, since either value of the NTT flag would be valid."""
    count = struct.pack("<Q", sum(map(len, pieces)) // 8)
    return [fields, *enveloped([count, *(x.data for x in pieces)], crc=crc)]


def _with_array(fields: bytes, words: np.ndarray, seed: bytes = b"") -> Parts:
    pieces = [bytes_of(words)]
    return [
        *_with_pieces(fields, pieces, checksum(fields, pieces)),
        *(_checked(seed) if seed else ()),
    ]


def _plain(params: Parameters, words: np.ndarray, scale: float = 1) -> Parts:
    """Coefficients [N], or residues [limbs, N] in NTT form."""
    identifier = _levels.NO_LEVEL if words.ndim == 1 else _levels.level_id(params, len(words))
    return _with_array(PLAINTEXT_FIELDS.pack(identifier, words.size, scale), words)


def _key_fields(params: Parameters) -> bytes:
    limbs = len(_levels.key_primes(params))
    return CIPHERTEXT_FIELDS.pack(_levels.level_id(params, limbs), True, 2, params.degree, limbs, 1)


def _table_slots(keys: EvaluationKeys, part: _Part) -> range | list[int]:
    """The element of each slot in the table that `part` names."""
    held = {"relin": RELINEARIZATION in keys._switching, "galois": bool(keys.elements)}
    if part is None and all(held.values()):
        raise ParameterError(
            "SEAL keeps relinearization and Galois keys in two objects, and these keys hold both. "
            'Call dumps twice, with part="relin" and part="galois".'
        )
    part = part or ("relin" if held["relin"] else "galois")
    if not held[part]:
        raise MissingKeyError(
            f"{keys!r} has no {part} key to write. Make one with evaluation_keys."
        )
    return [RELINEARIZATION] if part == "relin" else range(1, 2 * keys.params.degree, 2)


def _key_table(keys: EvaluationKeys, part: _Part, sk: SecretKey | None) -> Parts:
    params, slots, fields = keys.params, _table_slots(keys, part), _key_fields(keys.params)
    identifier = _levels.level_id(params, len(params.moduli) + 1)
    parts: list[bytes | memoryview] = [struct.pack("<32sQ", identifier, len(slots))]
    for element in slots:
        if element not in keys._switching:
            digits = []
        elif sk is None:
            digits = [(pair, b"") for pair in to_host(keys._switching[element])]
        else:
            digits = _seeding.switching_key(sk, element)
        parts.append(struct.pack("<Q", len(digits)))
        for digit in digits:
            parts += enveloped(_with_array(fields, *digit))
    return parts


def _ciphertexts(ct: Ciphertext, sk: SecretKey | None) -> Iterable[Parts]:
    if faults := tag.faults_of(ct._tag):
        raise DecryptionError(
            f"SEAL's bytes could not show that this ciphertext is invalid: {tag.explain(faults)}"
        )
    scale, params = ct.scale if isinstance(ct, ckks.Ciphertext) else 1, ct.params
    identifier = _levels.level_id(params, ct.level)
    fields = CIPHERTEXT_FIELDS.pack(
        identifier, ct.ntt_form, ct.size, params.degree, ct.level, scale
    )
    if sk is not None:
        return (_with_array(fields, *half) for half in _seeding.ciphertexts(sk, ct))
    return (_with_pieces(fields, *each) for each in _batches.with_checksums(ct, fields))


def _bodies(obj: _Object, part: _Part, sk: SecretKey | None) -> Iterable[Parts]:
    if isinstance(obj, Parameters):
        return [_parameters(obj)]
    require_concrete(obj)
    _levels.key_primes(obj.params)
    value = obj.expand() if isinstance(obj, SeededCiphertext) else obj
    if value.shape and not isinstance(value, Ciphertext):
        raise MismatchError(
            f"SEAL has no batches, and this is one of shape {value.shape}. Unless they are "
            "ciphertexts, write its elements one by one: [seal.dumps(x) for x in batch.flatten()]."
        )
    if sk is not None and isinstance(value, PublicKey | EvaluationKeys | Ciphertext):
        _seeding.require_owner(sk, value)
    if isinstance(value, Ciphertext):
        return _ciphertexts(value, sk)
    if isinstance(value, EvaluationKeys):
        return [_key_table(value, part, sk)]
    if isinstance(value, PublicKey):
        pair = (to_host(value._words), b"") if sk is None else _seeding.public_key(sk)
        return [_with_array(_key_fields(value.params), *pair)]
    if not isinstance(value, SecretKey):
        value._require_valid()
    if isinstance(value, bfv.Plaintext | SecretKey):
        return [_plain(value.params, to_host(value._words))]
    return [_plain(value.params, *_ckks.polynomial(value))]


def objects_of(
    obj: _Object, compression: Compression, part: _Part = None, seeded: SecretKey | None = None
) -> Iterator[Parts]:
    """Refuses at once, before any is given."""
    if not isinstance(obj, _Object):
        raise OperandTypeError(
            "jax_he.seal writes parameters, a key, a ciphertext, a Plaintext or a "
            f"ckks.NttPlaintext, but its argument is a {type(obj).__name__}."
        )
    if compression not in COMPRESSIONS:
        raise ParameterError(f'There is no compression {compression!r}; use "zlib" or "zstd".')
    if part is not None and not (isinstance(obj, EvaluationKeys) and part in ("relin", "galois")):
        raise ParameterError(
            f"part={part!r} does not apply to a {type(obj).__name__}. Evaluation keys take "
            '"relin" or "galois"; otherwise leave it out.'
        )
    if seeded is not None and not isinstance(obj, _Seedable):
        raise ParameterError(f"A {type(obj).__name__} has no seeded form. Leave out seeded=.")
    return (enveloped(body, compression) for body in _bodies(obj, part, seeded))


def save(
    file: Path | IO[bytes],
    obj: _Object,
    *,
    compression: Compression = None,
    part: _Part = None,
    seeded: SecretKey | None = None,
) -> None:
    """Writes what SEAL's `load` takes. By default, every version since 3.6 loads it.

    Args:
      file: a path, which is replaced atomically, or a binary file object. With a secret key, the
        file gets mode 0600.
      obj: parameters, a key, a plaintext, or a ciphertext. A batch of ciphertexts is written one
        after another, in row-major order. A CKKS plaintext gets the top level and its scale; for
        another level, pass `he.ntt(pt, level=...)`.
      compression: saves a fifth or more, but the reader's SEAL must be built with it.
      part: for evaluation keys that hold both, whether to write `RelinKeys` or `GaloisKeys`.
      seeded: the secret key of a ciphertext, a public key or evaluation keys, to write those at
        half size. Keys are made anew, and a ciphertext gains the noise of one encryption.
    """
    is_secret = isinstance(obj, SecretKey)
    with eval_context():
        objects = objects_of(obj, compression, part, seeded)
        pieces = (piece for parts in objects for piece in parts)
        if isinstance(file, str | os.PathLike):
            with replacing(file, is_secret) as stream:
                write(stream, pieces)
            return
        _require_binary(file, "write", "a path")
        if is_secret:
            make_private(file)
        write(file, pieces)


def dumps(
    obj: _Object,
    *,
    compression: Compression = None,
    part: _Part = None,
    seeded: SecretKey | None = None,
) -> bytes:
    """The bytes that `save` would write."""
    with eval_context():
        objects = objects_of(obj, compression, part, seeded)
        first = next(objects, [])
        # The objects of a batch are equally long. Threads can fill a buffer that need not grow.
        count = 0 if compression else math.prod(getattr(obj, "shape", ()))
        buffer = io.BytesIO(bytes(count * sum(map(len, first))))
        write(buffer, itertools.chain(first, itertools.chain.from_iterable(objects)))
    return buffer.getvalue()
