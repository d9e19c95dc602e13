"""Our values as SEAL's objects, in the layout of SEAL 3.6, which every later version loads."""

import struct
from typing import Literal

import numpy as np

from jax_he import bfv, ckks
from jax_he._errors import (
    DecryptionError,
    MismatchError,
    MissingKeyError,
    OperandTypeError,
    ParameterError,
)
from jax_he._files.residues import require_concrete, to_host
from jax_he._rlwe import tag
from jax_he._rlwe.ciphertext import Ciphertext
from jax_he._rlwe.encryption import SeededCiphertext
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys, PublicKey, SecretKey
from jax_he._runtime.tracing import eval_context
from jax_he.seal import _ckks, _levels
from jax_he.seal._levels import Parameters
from jax_he.seal._wire import (
    CIPHERTEXT_FIELDS,
    COMPRESSIONS,
    PLAINTEXT_FIELDS,
    Parts,
    checksum,
    enveloped,
)

_Plaintext = bfv.Plaintext | ckks.Plaintext | ckks.NttPlaintext
_Value = SecretKey | PublicKey | EvaluationKeys | _Plaintext | Ciphertext | SeededCiphertext


def _parameters(params: Parameters) -> Parts:
    primes, scheme = _levels.key_primes(params), _levels.scheme_of(params)
    parts: list[bytes | memoryview] = [struct.pack("<BQQ", scheme, params.degree, len(primes))]
    for modulus in (*primes, _levels.plain_modulus(params)):
        word = struct.pack("<Q", modulus)
        parts += enveloped([word], crc=checksum(word))
    return parts


def _with_array(fields: bytes, words: np.ndarray) -> Parts:
    """The checksum covers the fields too, since either value of the NTT flag would be valid."""
    data = words.data.cast("B")
    return [fields, *enveloped([struct.pack("<Q", words.size), data], crc=checksum(fields, data))]


def _plain(params: Parameters, words: np.ndarray, scale: float = 1) -> Parts:
    """Coefficients [N], or residues [limbs, N] in NTT form."""
    identifier = _levels.NO_LEVEL if words.ndim == 1 else _levels.level_id(params, len(words))
    return _with_array(PLAINTEXT_FIELDS.pack(identifier, words.size, scale), words)


def _polynomials(
    params: Parameters, residues: np.ndarray, ntt_form: bool, scale: float = 1
) -> Parts:
    size, limbs, degree = residues.shape
    identifier = _levels.level_id(params, limbs)
    fields = CIPHERTEXT_FIELDS.pack(identifier, ntt_form, size, degree, limbs, scale)
    return _with_array(fields, residues)


def _table_slots(keys: EvaluationKeys, part: str | None) -> range | list[int]:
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


def _key_table(keys: EvaluationKeys, part: str | None) -> Parts:
    params, slots = keys.params, _table_slots(keys, part)
    identifier = _levels.level_id(params, len(params.moduli) + 1)
    parts: list[bytes | memoryview] = [struct.pack("<32sQ", identifier, len(slots))]
    for element in slots:
        digits = to_host(keys._switching[element]) if element in keys._switching else ()
        parts.append(struct.pack("<Q", len(digits)))
        for pair in digits:
            parts += enveloped(_polynomials(params, pair, ntt_form=True))
    return parts


def _ciphertext(ct: Ciphertext) -> Parts:
    if faults := tag.faults_of(ct._tag):
        raise DecryptionError(
            f"SEAL's bytes could not show that this ciphertext is invalid: {tag.explain(faults)}"
        )
    scale = ct.scale if isinstance(ct, ckks.Ciphertext) else 1
    return _polynomials(ct.params, to_host(ct._words), ct.ntt_form, scale)


def _body(value: _Value, part: str | None) -> Parts:
    require_concrete(value)
    _levels.key_primes(value.params)
    if value.shape:
        raise MismatchError(
            f"SEAL has no batches, and this is one of shape {value.shape}. Write its elements one "
            "by one: [seal.dumps(x) for x in batch.reshape(-1)]."
        )
    if isinstance(value, EvaluationKeys):
        return _key_table(value, part)
    if isinstance(value, PublicKey):
        return _polynomials(value.params, to_host(value._words), ntt_form=True)
    if isinstance(value, SeededCiphertext):
        # SEAL has other generators, so it could not expand our seed.
        with eval_context():
            return _ciphertext(value.expand())
    if isinstance(value, Ciphertext):
        return _ciphertext(value)
    if not isinstance(value, SecretKey):
        value._require_valid()
    if isinstance(value, bfv.Plaintext | SecretKey):
        return _plain(value.params, to_host(value._words))
    return _plain(value.params, *_ckks.polynomial(value))


def dumps(
    obj: Parameters | _Value,
    *,
    compression: Literal["zlib", "zstd"] | None = None,
    part: Literal["relin", "galois"] | None = None,
) -> bytes:
    """The bytes that SEAL's `load` takes. By default, every version from 3.6 to 4.4 loads them.

    Args:
      obj: parameters, a key, a plaintext or a ciphertext, with no batch axes. A seeded ciphertext
        is written whole. A CKKS plaintext gets the top level and its scale; for another level,
        pass `he.ntt(pt, level=...)`.
      compression: saves a fifth or more, but the reader's SEAL must be built with it.
      part: for evaluation keys that hold both, whether to write `RelinKeys` or `GaloisKeys`.
    """
    if not isinstance(obj, Parameters | _Value):
        raise OperandTypeError(
            "seal.dumps takes parameters, a key, a ciphertext, a Plaintext or a ckks.NttPlaintext, "
            f"but its argument is a {type(obj).__name__}."
        )
    if compression not in COMPRESSIONS:
        raise ParameterError(f'There is no compression {compression!r}; use "zlib" or "zstd".')
    if part is not None and not (isinstance(obj, EvaluationKeys) and part in ("relin", "galois")):
        raise ParameterError(
            f"part={part!r} does not apply to a {type(obj).__name__}. Evaluation keys take "
            '"relin" or "galois"; otherwise leave it out.'
        )
    body = _parameters(obj) if isinstance(obj, Parameters) else _body(obj, part)
    return b"".join(enveloped(body, compression))
