"""SEAL's objects as our values. Each size is checked against the parameters before it is used."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jax_he._errors import FormatError, MissingKeyError, ParameterError
from jax_he._files.history import blank_fingerprints, blank_tags, secret_key_of
from jax_he._files.parameter_sets import checked_parameters, require_level
from jax_he._files.residues import require_reduced, to_device
from jax_he._primes import MAX_MODULI
from jax_he._ring.poly import Poly, Ring, intt
from jax_he._rlwe.ciphertext import MAX_SIZE
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys, PublicKey, SecretKey, unknown_seeds
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._plaintext import Plaintext
from jax_he.seal import _expansion, _levels
from jax_he.seal._wire import CIPHERTEXT_FIELDS, PLAINTEXT_FIELDS, Bytes, Reader, damaged, opened

# A key is nearly uniform, so it compresses no further than its primes are short of 64 bits. The
# allowance covers toy keys and the empty slots of the Galois table.
_MAX_KEY_COMPRESSION = 8
_KEY_ALLOWANCE_BYTES = 2 << 20


def _read_modulus(reader: Reader) -> int:
    with reader.nested() as covered:
        covered.append(word := reader.read(8))
    return int.from_bytes(word, "little")


def load_parameters(data: Bytes, *, security: int | None = 128) -> Parameters:
    """SEAL's `EncryptionParameters`. The last prime becomes the special one, as in SEAL.

    Parameters below `security` bits are refused; None accepts any.
    """
    require_level(security)
    with opened(data) as reader:
        scheme, degree, count = reader.unpack("<BQQ")
        if count > MAX_MODULI:
            raise FormatError(
                f"The data lists {count} moduli, and the limit is {MAX_MODULI}. It is damaged, or "
                "is a SEAL object other than EncryptionParameters."
            )
        *primes, t = (_read_modulus(reader) for _ in range(count + 1))
        if scheme != _levels.BFV:
            raise _levels.other_scheme(_levels.SCHEME_NAMES.get(scheme, f"unknown ({scheme})"))
        moduli, special = _levels.split_primes(primes, t)
        fields = {"degree": degree, "moduli": moduli, "special_moduli": special, "plain_modulus": t}
        return checked_parameters(Parameters, security, fields)


def _read_array(reader: Reader, fields: bytes, counts: Sequence[int]) -> np.ndarray:
    """The words that follow an object's `fields`, which their checksum covers as well."""
    with reader.nested() as covered:
        (count,) = reader.unpack("<Q")
        if count not in counts:
            raise damaged(f"An array gives its size as {count} words, but should have {counts[0]}")
        words = np.empty(count, "<u8")
        reader.fill(data := words.view(np.uint8).data)
        covered += [fields, data]
    return words


def _require_unscaled(scale: float) -> None:
    if scale != 1:
        raise FormatError(
            f"The data has the scale {scale}, where BFV has 1. It belongs to the CKKS scheme, is "
            "damaged, or is another kind of SEAL object."
        )


def _read_plain(
    reader: Reader, params: Parameters, expected: str
) -> tuple[np.ndarray, Sequence[int]]:
    """Residues [limbs, N] in NTT form and their primes; or coefficients [n] and no primes."""
    fields = reader.read(PLAINTEXT_FIELDS.size)
    identifier, count, scale = PLAINTEXT_FIELDS.unpack(fields)
    if identifier == _levels.NO_LEVEL:
        _require_unscaled(scale)
        if count > params.degree:
            raise FormatError(
                f"The plaintext has {count} coefficients, but the degree is {params.degree}. It is "
                "damaged, or was made with other parameters."
            )
        words = _read_array(reader, fields, [count])
        require_reduced(words[None], [params.plain_modulus], "The plaintext")
        return words, ()
    if count % params.degree == 0 and scale >= 2:
        _require_unscaled(scale)
    primes = _levels.key_primes(params)[: _levels.find_level(params, identifier, expected)]
    if count != len(primes) * params.degree:
        raise FormatError(
            f"The data gives its size as {count} words, but {expected} at its level has "
            f"{len(primes) * params.degree}. It is damaged, or is another kind of SEAL object."
        )
    _require_unscaled(scale)
    residues = _read_array(reader, fields, [count]).reshape(len(primes), params.degree)
    require_reduced(residues, primes, "The data")
    return residues, primes


def load_secret_key(data: Bytes, params: Parameters) -> SecretKey:
    """SEAL's `SecretKey`."""
    expected = _levels.key_primes(params)
    with opened(data) as reader:
        residues, primes = _read_plain(reader, params, "a secret key")
    if primes != expected:
        raise FormatError("The data is a plaintext, not a secret key. Use seal.load_plaintext.")
    return secret_key_of(params, to_device(residues))


def _message(params: Parameters, residues: np.ndarray, primes: Sequence[int]) -> np.ndarray:
    """The coefficients modulo t of a plaintext in NTT form."""
    t, poly = params.plain_modulus, Poly(Ring(params.degree, primes), residues, ntt_form=True)
    rows = np.asarray(intt(poly).residues).astype(np.int64)
    # Recombining all rows would take time and memory quadratic in their number. A few determine
    # the message, and the others must agree with it.
    least = params._least_level
    centred = Poly(Ring(params.degree, primes[:least]), rows[:least]).to_integers(signed=True)
    if abs(centred).max() > t // 2 or not np.array_equal(
        centred.astype(np.int64) % np.array(primes)[:, None], rows
    ):
        raise damaged(f"The plaintext has a coefficient that is too large modulo {t}")
    return (centred % t).astype("<u8")


def load_plaintext(data: Bytes, params: Parameters) -> Plaintext:
    """SEAL's `Plaintext`."""
    _levels.key_primes(params)
    with opened(data) as reader:
        words, primes = _read_plain(reader, params, "a plaintext")
    if len(primes) > len(params.moduli):
        raise FormatError("The data is a secret key, not a plaintext. Use seal.load_secret_key.")
    if primes:
        words = _message(params, words, primes)
    padded = np.pad(words, (0, params.degree - len(words)))
    return Plaintext._make(params=params, _words=to_device(padded), valid=np.ones((), bool))


class _Polynomials(NamedTuple):
    residues: np.ndarray  # [size, limbs, N]
    ntt_form: bool


def _read_mask(reader: Reader, primes: Sequence[int], degree: int) -> np.ndarray:
    with reader.nested():
        kind, seed = reader.unpack("<B64s")
    if kind not in _expansion.GENERATORS:
        raise damaged(f"The seed is for generator {kind}, which is neither BLAKE2Xb nor SHAKE256")
    return _expansion.expand(_expansion.GENERATORS[kind], seed, primes, degree)


def _read_polynomials(
    reader: Reader, params: Parameters, expected: str, max_size: int
) -> _Polynomials:
    """The body of a ciphertext, a public key or one digit of an evaluation key."""
    fields = reader.read(CIPHERTEXT_FIELDS.size)
    identifier, ntt_form, size, degree, limbs, scale = CIPHERTEXT_FIELDS.unpack(fields)
    if ntt_form == 1 and limbs <= MAX_MODULI and scale >= 2:
        _require_unscaled(scale)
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
    _require_unscaled(scale)
    if reader.major >= 4 and (correction := reader.unpack("<Q")[0]) != 1:
        raise damaged(f"The correction factor is {correction}, where BFV, unlike BGV, has 1")
    # A seeded object is told apart only by the length of its array.
    counts = [size * limbs * degree] + [limbs * degree] * (size == 2)
    residues = _read_array(reader, fields, counts).reshape(-1, limbs, degree)
    require_reduced(residues, primes, "The data")
    if len(residues) < size:
        residues = np.stack([residues[0], _read_mask(reader, primes, degree)])
    return _Polynomials(residues, bool(ntt_form))


def load_ciphertext(data: Bytes, params: Parameters) -> Ciphertext:
    """SEAL's `Ciphertext`, at any level, seeded or not."""
    _levels.key_primes(params)
    with opened(data) as reader:
        residues, ntt_form = _read_polynomials(reader, params, "a ciphertext", MAX_SIZE)
    if residues.shape[1] > len(params.moduli):
        raise FormatError("The data is a public key, not a ciphertext. Use seal.load_public_key.")
    if residues.shape[1] < params._least_level:
        raise damaged(f"The ciphertext is at level {residues.shape[1]}, too low for any message")
    return Ciphertext._make(
        params=params, ntt_form=ntt_form, _words=to_device(residues), _tag=blank_tags(())
    )


def _read_key_pair(reader: Reader, params: Parameters, expected: str) -> np.ndarray:
    residues, ntt_form = _read_polynomials(reader, params, expected, 2)
    if not ntt_form or residues.shape[1] != len(_levels.key_primes(params)):
        raise FormatError(f"The data is a ciphertext, not {expected}. Use seal.load_ciphertext.")
    return residues


def load_public_key(data: Bytes, params: Parameters) -> PublicKey:
    """SEAL's `PublicKey`, seeded or not."""
    _levels.key_primes(params)
    with opened(data) as reader:
        pair = _read_key_pair(reader, params, "a public key")
    return PublicKey._make(
        params=params,
        _words=to_device(pair),
        _mask_seed=unknown_seeds(()),
        _fingerprint=blank_fingerprints(()),
    )


def _read_key_table(data: Bytes, params: Parameters, galois: bool) -> dict[int, jax.Array]:
    """The keys by their elements. Slot i of a Galois table is for the element 2i + 1."""
    expected = "GaloisKeys" if galois else "RelinKeys"
    digits, keys = len(params.moduli), {}
    with opened(data) as reader:
        limit = _MAX_KEY_COMPRESSION * memoryview(data).nbytes + _KEY_ALLOWANCE_BYTES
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
            key = np.empty((digits, 2, limbs, params.degree), "<u8")
            for digit in range(digits):
                with reader.nested():
                    key[digit] = _read_key_pair(reader, params, "a key's digit")
                if reader.position > limit:
                    raise FormatError(
                        f"The data has grown to {reader.position} bytes, over "
                        f"{_MAX_KEY_COMPRESSION} times its size. Real keys hardly compress, so "
                        "this is a compression bomb; ask for the keys again."
                    )
            if element != 1:
                keys[element] = to_device(key)
    return keys


def load_evaluation_keys(
    params: Parameters, relin: Bytes | None = None, galois: Bytes | None = None
) -> EvaluationKeys:
    """SEAL's `RelinKeys`, its `GaloisKeys` or both, seeded or not, as one value."""
    _levels.key_primes(params)
    if not params.special_moduli:
        raise ParameterError(
            "Evaluation keys need a special prime, and these parameters have none. Use "
            "seal.load_parameters on the sender's own."
        )
    if relin is None and galois is None:
        raise MissingKeyError("There are no keys to load. Pass relin=, galois= or both.")
    keys: dict[int, jax.Array] = {}
    for data, is_galois in ((relin, False), (galois, True)):
        if data is not None:
            keys |= _read_key_table(data, params, is_galois)
    seeds = {element: unknown_seeds((len(params.moduli),)) for element in keys}
    return EvaluationKeys._make(
        params=params, _switching=keys, _mask_seeds=seeds, _fingerprint=blank_fingerprints(())
    )
