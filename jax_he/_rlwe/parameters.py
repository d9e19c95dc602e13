"""The ring and the security level of an RLWE scheme."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Literal, get_args

from jax_he._errors import MismatchError, ParameterError
from jax_he._ops.rlwe import Chain
from jax_he._ops.sampling import Distribution, Generator
from jax_he._primes import as_ints, check_degree, check_moduli

MAX_PRIME_BITS = 60

ErrorName = Literal["binomial", "gaussian"]
_ERRORS = {"binomial": Distribution.ERROR, "gaussian": Distribution.GAUSSIAN}
# The values of each field that chooses a sampler, the default first.
SAMPLING_CHOICES = {"error": get_args(ErrorName), "generator": get_args(Generator)}

# The most bits of modulus for a ternary secret against classical attacks, from the
# HomomorphicEncryption.org standard (2018).
MAX_MODULUS_BITS = {
    128: {1024: 27, 2048: 54, 4096: 109, 8192: 218, 16384: 438, 32768: 881},
    192: {1024: 19, 2048: 37, 4096: 75, 8192: 152, 16384: 305, 32768: 611},
    256: {1024: 14, 2048: 29, 4096: 58, 8192: 118, 16384: 237, 32768: 476},
}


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
            f"The security standard covers degrees 1024 to 32768, not {degree}. Use one of those, "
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
    degree: int
    moduli: Sequence[int]
    special_moduli: Sequence[int] = ()
    # A requirement that the rest has met, so no part of the value.
    security: int | None = dataclasses.field(default=128, compare=False)
    error: ErrorName = "binomial"
    generator: Generator = "chacha20"

    def __post_init__(self) -> None:
        object.__setattr__(self, "degree", check_degree(self.degree))
        object.__setattr__(self, "moduli", as_ints(self.moduli, "moduli"))
        object.__setattr__(self, "special_moduli", as_ints(self.special_moduli, "special_moduli"))
        if not self.moduli:
            raise ParameterError("moduli is empty. Give at least one prime from he.primes.")
        primes = (*self.moduli, *self.special_moduli)
        check_moduli(self.degree, primes, MAX_PRIME_BITS)
        _check_security(self.degree, math.prod(primes).bit_length(), self.security)
        for name, choices in SAMPLING_CHOICES.items():
            if not isinstance(choice := getattr(self, name), str) or choice not in choices:
                listed = " or ".join(map(repr, choices))
                raise ParameterError(f"There is no {name}={choice!r:.40}. Use {listed}.")
            # A subclass of str may print differently, which would change the label.
            object.__setattr__(self, name, choices[choices.index(choice)])

    def _stated_fields(self) -> list[dataclasses.Field[object]]:
        """All but the default samplers. Naming those would change what explicit keys give."""
        return [
            field
            for field in dataclasses.fields(self)
            if field.name not in SAMPLING_CHOICES or getattr(self, field.name) != field.default
        ]

    def __repr__(self) -> str:
        stated = (f"{field.name}={getattr(self, field.name)!r}" for field in self._stated_fields())
        return f"{type(self).__qualname__}({', '.join(stated)})"

    @functools.cached_property
    def _chain(self) -> Chain:
        primes = tuple(self.moduli), tuple(self.special_moduli)
        return Chain(self.degree, *primes, _ERRORS[self.error], self.generator)

    @functools.cached_property
    def _label(self) -> bytes:
        """128 bits that tell parameter sets apart, for deriving seeds."""
        values = [getattr(self, field.name) for field in self._stated_fields() if field.compare]
        return hashlib.blake2b(repr(values).encode(), digest_size=16).digest()


def require_same(first: RlweParameters, second: RlweParameters) -> None:
    if first is not second and first != second:
        raise MismatchError(
            f"The operands have different parameters: {first} and {second}. Make the keys, "
            "plaintexts and ciphertexts from one parameter set."
        )
