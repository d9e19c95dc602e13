"""SEAL's parameters and plaintexts as ours."""

import math
from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from jax_he import bfv, ckks
from jax_he._errors import FormatError, ParameterError
from jax_he._files.parameter_sets import checked_parameters, require_level
from jax_he._files.residues import to_device
from jax_he._primes import MAX_CHAIN_MODULI
from jax_he._ring.poly import Poly, Ring, intt
from jax_he.seal import _ckks, _levels
from jax_he.seal._bodies import largest_object, read_plain
from jax_he.seal._levels import Parameters
from jax_he.seal._sources import Data, Source, single
from jax_he.seal._wire import Reader, damaged, opened

_LARGEST_PARAMETERS_BYTES = 1 << 16


def _read_modulus(reader: Reader) -> int:
    with reader.nested() as crc:
        reader.verify(crc, word := reader.read(8))
    return int.from_bytes(word, "little")


def load_parameters(data: Data, *, security: int | None = 128, scale: float | None = None) -> Any:
    """SEAL's `EncryptionParameters`, as `bfv.Parameters` or `ckks.Parameters`.

    The last prime becomes the special one, as in SEAL.

    Args:
      data: what SEAL's `save` wrote, or a context of TenSEAL or Pyfhel.
      security: parameters below this many bits are refused; None accepts any.
      scale: for CKKS, that of `ckks.Parameters`, since SEAL's have none. It concerns only what is
        encrypted here. The default is the context's own, or else the power of two nearest the
        middle primes. Either must fit the first prime, and not be swamped by noise.
    """
    require_level(security)
    source = Source(data)
    with opened(source.only("parameters", _LARGEST_PARAMETERS_BYTES)) as reader:
        scheme, degree, count = reader.unpack("<BQQ")
        if count > MAX_CHAIN_MODULI:
            raise FormatError(
                f"The data lists {count} moduli, and the limit is {MAX_CHAIN_MODULI}. It is "
                "damaged, or is a SEAL object other than EncryptionParameters."
            )
        *primes, t = (_read_modulus(reader) for _ in range(count + 1))
        if scheme not in (_levels.BFV, _levels.CKKS):
            raise _levels.other_scheme(scheme)
        moduli, special = _levels.split_primes(primes, t)
        fields = {"degree": degree, "moduli": moduli, "special_moduli": special}
        if scheme == _levels.BFV:
            if scale is not None:
                raise ParameterError(
                    f"scale={scale!r:.40} applies only to CKKS, and the data holds parameters of "
                    "BFV. Leave it out."
                )
            return checked_parameters(bfv.Parameters, security, {**fields, "plain_modulus": t})
        if t:
            raise damaged(f"The parameters are for CKKS, but have the plaintext modulus {t}")
        fields["scale"] = _ckks.chosen_scale(fields, source.scale) if scale is None else scale
        return checked_parameters(ckks.Parameters, security, fields)


def _message(params: bfv.Parameters, residues: np.ndarray, primes: Sequence[int]) -> np.ndarray:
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


@overload
def load_plaintext(data: Data, params: bfv.Parameters) -> bfv.Plaintext: ...
@overload
def load_plaintext(data: Data, params: ckks.Parameters) -> ckks.Plaintext: ...
def load_plaintext(data: Data, params: Parameters) -> Any:
    """SEAL's `Plaintext`. One of CKKS is decoded to its slots, and so has no level or scale."""
    with single(data, "plaintext", largest_object(params)) as reader:
        words, primes, scale = read_plain(reader, params, "a plaintext")
    if len(primes) > len(params.moduli):
        raise FormatError("The data is a secret key, not a plaintext. Use seal.load_secret_key.")
    if isinstance(params, ckks.Parameters):
        if not 0 < scale < math.inf:
            raise damaged(f"The plaintext has the scale {scale}")
        return _ckks.plaintext(params, words, scale)
    if primes:
        words = _message(params, words, primes)
    padded = np.pad(words, (0, params.degree - len(words)))
    pt = bfv.Plaintext._make(params=params, _words=to_device(padded), valid=np.ones((), bool))
    return pt._with_flags_on_device()
