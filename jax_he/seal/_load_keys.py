"""SEAL's keys as ours. They are laid out alike in BFV and CKKS."""

import math

import jax
import numpy as np

from jax_he._errors import FormatError, MissingKeyError, ParameterError
from jax_he._files.history import blank_fingerprints, secret_key_of
from jax_he._files.residues import to_device
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys, PublicKey, SecretKey, unknown_seeds
from jax_he.seal import _levels
from jax_he.seal._bodies import (
    MAX_COMPRESSION,
    largest_object,
    largest_unpacked,
    read_plain,
    read_polynomials,
)
from jax_he.seal._levels import Parameters
from jax_he.seal._sources import Data, Source, single
from jax_he.seal._wire import Reader, Stored, damaged, opened


def load_secret_key(data: Data, params: Parameters) -> SecretKey:
    """SEAL's `SecretKey`."""
    expected = _levels.key_primes(params)
    with single(data, "secret_key", largest_object(params)) as reader:
        residues, primes, scale = read_plain(reader, params, "a secret key")
    if primes != expected or scale != 1:
        raise FormatError("The data is a plaintext, not a secret key. Use seal.load_plaintext.")
    return secret_key_of(params, to_device(residues))


def _read_key_pair(reader: Reader, params: Parameters, expected: str) -> np.ndarray:
    residues, ntt_form, scale, _ = read_polynomials(reader, params, expected, 2)
    if not ntt_form or scale != 1 or residues.shape[1] != len(_levels.key_primes(params)):
        raise FormatError(f"The data is a ciphertext, not {expected}. Use seal.load_ciphertext.")
    return residues


def load_public_key(data: Data, params: Parameters) -> PublicKey:
    """SEAL's `PublicKey`, seeded or not."""
    with single(data, "public_key", largest_object(params)) as reader:
        pair = _read_key_pair(reader, params, "a public key")
    return PublicKey._make(
        params=params,
        _words=to_device(pair),
        _mask_seed=unknown_seeds(()),
        _fingerprint=blank_fingerprints(()),
    )


def _read_key_table(stored: Stored, params: Parameters, galois: bool) -> dict[int, jax.Array]:
    """The keys by their elements. Slot i of a Galois table is for the element 2i + 1."""
    expected = "GaloisKeys" if galois else "RelinKeys"
    digits, keys = len(params.moduli), {}
    with opened(stored) as reader:
        limit = largest_unpacked(stored.header.size)
        identifier, slots = reader.unpack("<32sQ")
        limbs = _levels.find_level(params, identifier, expected)
        if limbs != digits + 1 or (slots == 1) == galois or not 1 <= slots <= params.degree:
            raise FormatError(
                f"The data has {limbs} primes and a table of size {slots}, but {expected} have "
                f"{digits + 1} and {params.degree if galois else 1}. It is damaged, is another "
                "kind of SEAL object, or relin= and galois= are swapped."
            )
        for slot in range(slots):
            element = 2 * slot + 1 if galois else RELINEARIZATION
            (count,) = reader.unpack("<Q")
            if galois and not count:
                continue
            if count != digits:
                name = f"key for the Galois element {element}" if galois else "relinearization key"
                raise damaged(f"The {name} has {count} digits, but these parameters need {digits}")
            # Even seeded, a key has half of its words in the data.
            if (least := 8 * digits * limbs * params.degree) > limit:
                raise damaged(f"The data is truncated: one key takes {least} bytes or more")
            key = np.empty((digits, 2, limbs, params.degree), "<u8")
            for digit in range(digits):
                with reader.nested():
                    key[digit] = _read_key_pair(reader, params, "a key's digit")
                if reader.position > limit:
                    raise FormatError(
                        f"The data has grown to {reader.position} bytes, over "
                        f"{MAX_COMPRESSION} times its size. Real keys hardly compress, so "
                        "this is a compression bomb; ask for the keys again."
                    )
            if element != 1:
                keys[element] = to_device(key)
    return keys


def load_evaluation_keys(
    params: Parameters, relin: Data | None = None, galois: Data | None = None
) -> EvaluationKeys:
    """SEAL's `RelinKeys`, its `GaloisKeys` or both, seeded or not, as one value.

    Both may be the same TenSEAL context, or the same stream, with `RelinKeys` first.
    """
    _levels.key_primes(params)
    if not params.special_moduli:
        raise ParameterError(
            "Evaluation keys need a special prime, and these parameters have none. Use "
            "seal.load_parameters on the sender's own."
        )
    if relin is None and galois is None:
        raise MissingKeyError("There are no keys to load. Pass relin=, galois= or both.")
    keys: dict[int, jax.Array] = {}
    given = {id(data): data for data in (relin, galois) if data is not None}
    sources = {place: Source(data) for place, data in given.items()}
    for data, member in ((relin, "relin_keys"), (galois, "galois_keys")):
        if data is not None:
            stored = sources[id(data)].first(member, math.inf)
            keys |= _read_key_table(stored, params, member == "galois_keys")
    for source in sources.values():
        source.require_end()
    seeds = {element: unknown_seeds((len(params.moduli),)) for element in keys}
    return EvaluationKeys._make(
        params=params, _switching=keys, _mask_seeds=seeds, _fingerprint=blank_fingerprints(())
    )
