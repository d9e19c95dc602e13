"""The two bodies that all of SEAL's values are made of: a plaintext's and a ciphertext's.

Each size is checked against the parameters before it is used.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jax_he import bfv
from jax_he._errors import FormatError
from jax_he._files.residues import require_reduced
from jax_he._primes import MAX_CHAIN_MODULI
from jax_he._rlwe.ciphertext import MAX_SIZE
from jax_he.seal import _expansion, _levels
from jax_he.seal._levels import Parameters
from jax_he.seal._wire import CIPHERTEXT_FIELDS, PLAINTEXT_FIELDS, SEED_FIELDS, Reader, damaged

# Residues are nearly uniform, so they compress no further than their primes are short of 64 bits.
# The allowance covers toy values and the empty slots of a Galois table.
MAX_COMPRESSION = 8
_ALLOWANCE_BYTES = 2 << 20


def largest_unpacked(stored_bytes: int) -> int:
    return MAX_COMPRESSION * stored_bytes + _ALLOWANCE_BYTES


def largest_object(params: Parameters) -> int:
    """More bytes than any value but a table of keys has, however badly it was compressed."""
    return 9 * MAX_SIZE * len(_levels.key_primes(params)) * params.degree + (1 << 12)


def _read_array(reader: Reader, fields: bytes, counts: Sequence[int]) -> np.ndarray:
    """The words that follow an object's `fields`, which their checksum covers as well."""
    with reader.nested() as crc:
        (count,) = reader.unpack("<Q")
        if count not in counts:
            raise damaged(f"An array gives its size as {count} words, but should have {counts[0]}")
        words = np.empty(count, "<u8")
        reader.fill((data := words.view(np.uint8)).data)
        reader.verify(crc, fields, data)
    return words


def _require_unscaled_in_bfv(params: Parameters, scale: float) -> None:
    if isinstance(params, bfv.Parameters) and scale != 1:
        raise FormatError(
            f"The data has the scale {scale}, where BFV has 1. It belongs to the CKKS scheme, is "
            "damaged, or is another kind of SEAL object."
        )


class Plain(NamedTuple):
    words: np.ndarray  # residues [limbs, N] in NTT form, or in BFV also coefficients [n]
    primes: Sequence[int]  # none for coefficients
    scale: float


def read_plain(reader: Reader, params: Parameters, expected: str) -> Plain:
    """The body of a plaintext or a secret key."""
    fields = reader.read(PLAINTEXT_FIELDS.size)
    identifier, count, scale = PLAINTEXT_FIELDS.unpack(fields)
    if identifier == _levels.NO_LEVEL:
        if not isinstance(params, bfv.Parameters):
            raise FormatError(
                f"The data has no level, so it is not {expected} of CKKS. It is empty, damaged, or "
                "belongs to another scheme."
            )
        _require_unscaled_in_bfv(params, scale)
        if count > params.degree:
            raise FormatError(
                f"The plaintext has {count} coefficients, but the degree is {params.degree}. It is "
                "damaged, or was made with other parameters."
            )
        words = _read_array(reader, fields, [count])
        require_reduced(words[None], [params.plain_modulus], "The plaintext")
        return Plain(words, (), scale)
    if count % params.degree == 0 and scale >= 2:
        _require_unscaled_in_bfv(params, scale)
    primes = _levels.key_primes(params)[: _levels.find_level(params, identifier, expected)]
    if count != len(primes) * params.degree:
        raise FormatError(
            f"The data gives its size as {count} words, but {expected} at its level has "
            f"{len(primes) * params.degree}. It is damaged, or is another kind of SEAL object."
        )
    _require_unscaled_in_bfv(params, scale)
    residues = _read_array(reader, fields, [count]).reshape(len(primes), params.degree)
    require_reduced(residues, primes, "The data")
    return Plain(residues, primes, scale)


class Polynomials(NamedTuple):
    residues: np.ndarray  # [size, limbs, N]
    ntt_form: bool
    scale: float
    is_seeded: bool


def _read_mask(reader: Reader, primes: Sequence[int], degree: int) -> np.ndarray:
    with reader.nested() as crc:
        reader.verify(crc, fields := reader.read(SEED_FIELDS.size))
    kind, seed = SEED_FIELDS.unpack(fields)
    if kind not in _expansion.GENERATORS:
        raise damaged(f"The seed is for generator {kind}, which is neither BLAKE2Xb nor SHAKE256")
    return _expansion.expand(_expansion.GENERATORS[kind], seed, primes, degree)


def read_polynomials(
    reader: Reader, params: Parameters, expected: str, max_size: int
) -> Polynomials:
    """The body of a ciphertext, a public key or one digit of an evaluation key."""
    fields = reader.read(CIPHERTEXT_FIELDS.size)
    identifier, ntt_form, size, degree, limbs, scale = CIPHERTEXT_FIELDS.unpack(fields)
    if ntt_form == 1 and limbs <= MAX_CHAIN_MODULI and scale >= 2:
        _require_unscaled_in_bfv(params, scale)
    primes = _levels.key_primes(params)[: _levels.find_level(params, identifier, expected)]
    if ntt_form > 1 or (degree, limbs) != (params.degree, len(primes)):
        raise FormatError(
            f"The data gives degree {degree}, {limbs} primes and the NTT flag {ntt_form}, but its "
            f"level has degree {params.degree} and {len(primes)} primes. It is damaged, or is not "
            f"{expected}."
        )
    if not 2 <= size <= max_size:
        raise FormatError(
            f"The data gives its size as {size} polynomials, but {expected} has at least 2 and at "
            f"most {max_size}. It is empty, damaged, or another kind of SEAL object."
        )
    _require_unscaled_in_bfv(params, scale)
    if reader.major >= 4 and (correction := reader.unpack("<Q")[0]) != 1:
        raise damaged(f"The correction factor is {correction}, where all but BGV have 1")
    # A seeded object is told apart only by the length of its array.
    counts = [size * limbs * degree] + [limbs * degree] * (size == 2)
    residues = _read_array(reader, fields, counts).reshape(-1, limbs, degree)
    require_reduced(residues, primes, "The data")
    if is_seeded := len(residues) < size:
        residues = np.stack([residues[0], _read_mask(reader, primes, degree)])
    return Polynomials(residues, bool(ntt_form), scale, is_seeded)
