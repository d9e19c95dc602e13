"""How SEAL sees a parameter set: one list of primes, and an identifier for each level."""

import hashlib
import math
import struct
from collections.abc import Sequence

from jax_he import bfv, ckks
from jax_he._errors import FormatError, OperandTypeError, ParameterError

Parameters = bfv.Parameters | ckks.Parameters

BFV, CKKS, BGV = 1, 2, 3
SCHEME_NAMES = {BFV: "BFV", CKKS: "CKKS", BGV: "BGV"}

# The identifier of a plaintext in coefficient form, which belongs to no level.
NO_LEVEL = bytes(32)


def scheme_of(params: Parameters) -> int:
    return CKKS if isinstance(params, ckks.Parameters) else BFV


def plain_modulus(params: Parameters) -> int:
    """SEAL gives CKKS one of 0."""
    return 0 if isinstance(params, ckks.Parameters) else params.plain_modulus


def split_primes(primes: Sequence[int], t: int) -> tuple[Sequence[int], Sequence[int]]:
    """The moduli and the special moduli: the last prime is special if the rest can spare it."""
    return (primes[:-1], primes[-1:]) if math.prod(primes[:-1]) > max(t, 1) else (primes, ())


def key_primes(params: Parameters) -> tuple[int, ...]:
    """All of the primes, once it is clear that SEAL would give them the same roles."""
    if not isinstance(params, Parameters):
        raise OperandTypeError(
            f"params must be a Parameters of bfv or ckks, but is a {type(params).__name__}. See "
            "seal.load_parameters."
        )
    primes = (*params.moduli, *params.special_moduli)
    if len(split_primes(primes, plain_modulus(params))[1]) != len(params.special_moduli):
        raise ParameterError(
            f"These parameters have {len(params.special_moduli)} special moduli, but SEAL always "
            "takes exactly the last prime as special. Build them with one, or use he.save."
        )
    return primes


def _identifier(scheme: int, degree: int, primes: Sequence[int], t: int) -> bytes:
    words = struct.pack(f"<{len(primes) + 3}Q", scheme, degree, *primes, t)
    return hashlib.blake2b(words, digest_size=32).digest()


def level_id(params: Parameters, limbs: int) -> bytes:
    """SEAL's parms_id for the first `limbs` primes."""
    primes = key_primes(params)[:limbs]
    return _identifier(scheme_of(params), params.degree, primes, plain_modulus(params))


def other_scheme(scheme: int) -> FormatError:
    name = SCHEME_NAMES.get(scheme, f"unknown ({scheme})")
    if scheme in (BFV, CKKS):
        return FormatError(
            f"The data belongs to the {name} scheme, and the given parameters do not. Use "
            "seal.load_parameters on the sender's own."
        )
    return FormatError(
        f"The data belongs to the {name} scheme, and jax_he.seal reads only BFV and CKKS. Make it "
        "with scheme_type::bfv or scheme_type::ckks."
    )


def find_level(params: Parameters, identifier: bytes, expected: str) -> int:
    """How many primes the level with this parms_id has."""
    primes, degree, t = key_primes(params), params.degree, plain_modulus(params)
    for limbs in range(len(primes), 0, -1):
        for scheme, modulus in ((BFV, t), (CKKS, 0), (BGV, t)):
            if identifier == _identifier(scheme, degree, primes[:limbs], modulus):
                if scheme != scheme_of(params):
                    raise other_scheme(scheme)
                return limbs
    raise FormatError(
        f"The parms_id {identifier[:8].hex()}... is not that of any level of the given parameters. "
        f"The data is not {expected}, is damaged, or was made with other parameters or for "
        "another of BFV, CKKS and BGV: use seal.load_parameters on the sender's own."
    )
