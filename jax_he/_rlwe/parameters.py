"""The ring and the security level of an RLWE scheme."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Sequence
from typing import ClassVar

from jax_he._errors import MismatchError, ParameterError
from jax_he._ops.chain import Chain
from jax_he._primes import MAX_MODULI, as_int, as_ints, check_degree, check_moduli

MAX_PRIME_BITS = 60
MAX_PARTIES = 1024

# Both tables give the most bits of modulus, special primes included, for a uniform ternary secret
# against classical attacks, by security level and degree.
#
# Presets and plans keep to this one: Bossuat et al., "Security Guidelines for Implementing
# Homomorphic Encryption" (ePrint 2024/463), Table 5.2. It has no limit at degree 1024 above 128.
RECOMMENDED_MODULUS_BITS = {
    128: {1024: 26, 2048: 53, 4096: 106, 8192: 214, 16384: 430, 32768: 868, 65536: 1747,
          131072: 3523},
    192: {2048: 36, 4096: 73, 8192: 147, 16384: 297, 32768: 597, 65536: 1199, 131072: 2411},
    256: {2048: 27, 4096: 56, 8192: 114, 16384: 230, 32768: 462, 65536: 929, 131072: 1866},
}  # fmt: skip
# The HomomorphicEncryption.org standard of 2018, which SEAL enforces and stored files follow.
# Today's estimates put its 128-bit limits at 125 to 126 bits.
_STANDARD_MODULUS_BITS = {
    128: {1024: 27, 2048: 54, 4096: 109, 8192: 218, 16384: 438, 32768: 881},
    192: {1024: 19, 2048: 37, 4096: 75, 8192: 152, 16384: 305, 32768: 611},
    256: {1024: 14, 2048: 29, 4096: 58, 8192: 118, 16384: 237, 32768: 476},
}
# What is accepted: the standard as far as it goes, and the guidelines above.
MAX_MODULUS_BITS = {
    security: dict(sorted((RECOMMENDED_MODULUS_BITS[security] | limits).items()))
    for security, limits in _STANDARD_MODULUS_BITS.items()
}


def checked_parties(parties: object) -> int:
    if not 1 <= (count := as_int(parties, "parties")) <= MAX_PARTIES:
        raise ParameterError(f"parties is {count}, but must be from 1 to {MAX_PARTIES}.")
    return count


def _check_security(degree: int, bits: int, security: int | None) -> None:
    if security is None:
        return
    if security not in tuple(MAX_MODULUS_BITS):
        raise ParameterError(
            f"security={security!r} is not in the standard. Use 128, 192 or 256, or None for "
            "parameters that need not be secure."
        )
    limits = MAX_MODULUS_BITS[security]
    if degree not in limits:
        raise ParameterError(
            f"The security tables cover degrees 1024 to 131072, not {degree}. Use one of those, "
            "or security=None for parameters that need not be secure."
        )
    if bits > limits[degree]:
        larger = [f", degree={n}" for n, limit in limits.items() if limit >= bits][:1]
        raise ParameterError(
            f"The moduli total {bits} bits, special ones included, but {security}-bit security at "
            f"degree {degree} allows {limits[degree]}. Use smaller moduli{''.join(larger)}, or "
            "security=None for parameters that need not be secure."
        )


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class RlweParameters:
    """What every scheme's parameters have. A scheme adds its own fields in a subclass."""

    degree: int
    moduli: Sequence[int]
    special_moduli: Sequence[int] = ()
    # A requirement that the rest has met, so no part of the value.
    security: int | None = dataclasses.field(default=128, compare=False)
    parties: int = 1

    # How many rows of N / 2 slots a message has; see slots.py.
    _slot_rows: ClassVar[int] = 1
    _most_primes: ClassVar[int] = MAX_MODULI

    def __post_init__(self) -> None:
        object.__setattr__(self, "degree", check_degree(self.degree))
        object.__setattr__(self, "moduli", as_ints(self.moduli, "moduli"))
        object.__setattr__(self, "special_moduli", as_ints(self.special_moduli, "special_moduli"))
        object.__setattr__(self, "parties", checked_parties(self.parties))
        if not self.moduli:
            raise ParameterError("moduli is empty. Give at least one prime from he.primes.")
        primes = (*self.moduli, *self.special_moduli, *self._other_primes)
        check_moduli(self.degree, primes, MAX_PRIME_BITS, self._most_primes)
        _check_security(self.degree, math.prod(primes).bit_length(), self.security)

    @property
    def _other_primes(self) -> tuple[int, ...]:
        """Any that some key has beyond the chain. They count towards security too."""
        return ()

    def _stated_fields(self) -> list[dataclasses.Field[object]]:
        """The fields that the repr shows and the label hashes."""
        return [x for x in dataclasses.fields(self) if x.name != "parties" or self.parties > 1]

    def __repr__(self) -> str:
        stated = (f"{field.name}={getattr(self, field.name)!r}" for field in self._stated_fields())
        return f"{type(self).__qualname__}({', '.join(stated)})"

    @functools.cached_property
    def _chain(self) -> Chain:
        primes = tuple(self.moduli), tuple(self.special_moduli)
        return Chain(self.degree, *primes, parties=self.parties)

    @property
    def _least_level(self) -> int:
        """How many moduli it takes to hold a message."""
        return 1

    @property
    def _scheme_name(self) -> str:
        """What the label calls the scheme.

        The default keeps any two classes apart. A scheme overrides it with a fixed name, so that
        moving its class does not change the keys that an explicit `rng` gives.
        """
        return f"{type(self).__module__}.{type(self).__qualname__}"

    @functools.cached_property
    def _label(self) -> bytes:
        """128 bits that tell parameter sets apart, for deriving seeds.

        Without the scheme's name, one `rng` would give two schemes with equal fields the same
        secret and the same encryption randomness.
        """
        values = [getattr(self, field.name) for field in self._stated_fields() if field.compare]
        text = self._scheme_name + repr(values)
        return hashlib.blake2b(text.encode(), digest_size=16).digest()


def planned_parties(parties: object, params: object) -> int:
    """What a planner's `parties=` and `params=` say, either of which may be None."""
    own = params.parties if isinstance(params, RlweParameters) else None
    count = (own or 1) if parties is None else checked_parties(parties)
    if own not in (None, count):
        raise ParameterError(
            f"parties is {count}, but params= has parties={own}. Give the number to the parameters "
            "instead."
        )
    return count


def require_same(first: RlweParameters, second: RlweParameters) -> None:
    if first is not second and first != second:
        raise MismatchError(
            f"The operands have different parameters: {first} and {second}. Make the keys, "
            "plaintexts and ciphertexts from one parameter set."
        )
