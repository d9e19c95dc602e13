"""How SEAL sees a parameter set: one list of primes, and an identifier for each level."""

import hashlib
import math
import struct
from collections.abc import Sequence

from jax_he._errors import FormatError, ParameterError, require_type
from jax_he.bfv._parameters import Parameters

BFV, CKKS, BGV = 1, 2, 3
SCHEME_NAMES = {CKKS: "CKKS", BGV: "BGV"}

# The identifier of a plaintext in coefficient form, which belongs to no level.
NO_LEVEL = bytes(32)


def split_primes(primes: Sequence[int], t: int) -> tuple[Sequence[int], Sequence[int]]:
    """The moduli and the special moduli: the last prime is special if the rest can spare it."""
    return (primes[:-1], primes[-1:]) if math.prod(primes[:-1]) > t else (primes, ())


def key_primes(params: Parameters) -> tuple[int, ...]:
    """All of the primes, once it is clear that SEAL would give them the same roles."""
    require_type(params, Parameters, "params (see seal.load_parameters)")
    primes = (*params.moduli, *params.special_moduli)
    if len(split_primes(primes, params.plain_modulus)[1]) != len(params.special_moduli):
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
    return _identifier(BFV, params.degree, key_primes(params)[:limbs], params.plain_modulus)


def other_scheme(name: str) -> FormatError:
    return FormatError(
        f"The data belongs to the {name} scheme, and jax_he.seal reads only BFV. Make it with "
        "scheme_type::bfv."
    )


def find_level(params: Parameters, identifier: bytes, expected: str) -> int:
    """How many primes the level with this parms_id has."""
    primes, degree, t = key_primes(params), params.degree, params.plain_modulus
    for limbs in range(len(primes), 0, -1):
        if identifier == _identifier(BFV, degree, primes[:limbs], t):
            return limbs
        for scheme, plain_modulus in ((CKKS, 0), (BGV, t)):
            if identifier == _identifier(scheme, degree, primes[:limbs], plain_modulus):
                raise other_scheme(SCHEME_NAMES[scheme])
    raise FormatError(
        f"The parms_id {identifier[:8].hex()}... is not that of any level of the given parameters. "
        f"The data is not {expected}, is damaged, or was made with other parameters or for CKKS or "
        "BGV: use seal.load_parameters on the sender's own."
    )
