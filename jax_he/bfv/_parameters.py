"""BFV parameter sets and their presets."""

import dataclasses
import functools
import math
from collections import Counter
from typing import ClassVar, Literal, get_args

from jax_he._errors import ParameterError
from jax_he._ops.chain import Chain
from jax_he._ops.sampling import Distribution, Generator
from jax_he._primes import as_int, check_degree, largest_primes
from jax_he._rlwe.parameters import MAX_PRIME_BITS, RlweParameters
from jax_he.bfv._ops.plaintext import Level

ErrorName = Literal["binomial", "gaussian"]
# The values of each field that chooses a sampler.
_SAMPLING_CHOICES = {"error": get_args(ErrorName), "generator": get_args(Generator)}
_ERRORS = {"binomial": Distribution.ERROR, "gaussian": Distribution.GAUSSIAN}

# The bit sizes of each preset's primes, the special one last. They add up to the recommended limit,
# and but for a lone prime they stay within the floating-point kernels' range of 50 bits.
#
# The special prime is the smallest. Each bit that it lacks doubles the noise of key switching, but
# that stays far below the noise of a product, so depth is set by the other primes alone.
_PRESET_BITS = {
    128: {
        4096: [36, 36, 34],
        8192: [43, 43, 44, 44, 40],
        16384: [48] * 3 + [49] * 5 + [41],
        32768: [48] + [49] * 16 + [36],
    },
    192: {
        4096: [25, 25, 23],
        8192: [38] * 3 + [33],
        16384: [50] * 5 + [47],
        32768: [47] * 12 + [33],
    },
    256: {
        4096: [56],
        8192: [39, 39, 36],
        16384: [47] * 3 + [48, 41],
        32768: [47] * 4 + [48] * 5 + [34],
    },
}

# A fresh ciphertext's noise stays below this many times sqrt(N), at nine standard deviations,
# once a special prime has divided most of it away; and below the second figure without one.
_FRESH_NOISE = {True: 3, False: 34}


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Parameters(RlweParameters):
    """A checked BFV parameter set. Compares by value; most users want `Parameters.preset`.

    Attributes:
      degree: N, the number of slots; a power of two.
      moduli: the primes of a fresh ciphertext, each below 2^60 and 1 modulo 2N.
      special_moduli: further primes that only keys have. Relinearization and rotation need at
        least one, and work on digits of as many primes as there are here.
      plain_modulus: t, from 2 to below 2^60. All arithmetic wraps modulo t. Slots need a prime
        that is 1 modulo 2N.
      security: 128, 192 or 256, checked with the special primes counted: against the
        HomomorphicEncryption.org standard (2018) up to degree 32768, and against Bossuat et al.'s
        guidelines (2024) above. None turns the check off.
      parties: how many hold a part of the secret key; see `jax_he.multiparty`. Noise estimates
        depend on it.
      error: "binomial", centred with a deviation of 3.24, or "gaussian", discrete with 3.2.
      generator: the stream cipher that expands seeds into polynomials, "chacha20" or "salsa20".
        Only the defaults of these two have sampling kernels; XLA compiles the others.
    """

    error: ErrorName = "binomial"
    generator: Generator = "chacha20"
    plain_modulus: int

    _slot_rows: ClassVar[int] = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, choices in _SAMPLING_CHOICES.items():
            if not isinstance(choice := getattr(self, name), str) or choice not in choices:
                listed = " or ".join(map(repr, choices))
                raise ParameterError(f"There is no {name}={choice!r:.40}. Use {listed}.")
            # A subclass of str may print differently, which would change the label.
            object.__setattr__(self, name, choices[choices.index(choice)])
        t = as_int(self.plain_modulus, "plain_modulus")
        object.__setattr__(self, "plain_modulus", t)
        if not 2 <= t < 1 << MAX_PRIME_BITS:
            raise ParameterError(f"plain_modulus is {t}, but must be from 2 to below 2^60.")
        for prime in (*self.moduli, *self.special_moduli):
            if t % prime == 0:
                raise ParameterError(
                    f"plain_modulus {t} shares a factor with the modulus {prime}. Choose another."
                )
        if t >= (modulus := math.prod(self.moduli)):
            raise ParameterError(
                f"plain_modulus {t} leaves no room for noise below the ciphertext modulus "
                f"{modulus}. Use a smaller one, or more moduli."
            )

    @classmethod
    def preset(
        cls,
        degree: int,
        plain_modulus: int | None = None,
        *,
        plain_bits: int | None = None,
        security: int = 128,
        error: ErrorName = "binomial",
        generator: Generator = "chacha20",
        parties: int = 1,
    ) -> "Parameters":
        """The deepest secure parameters for a degree of 4096, 8192, 16384 or 32768.

        They meet Bossuat et al.'s guidelines (2024), which are stricter than the standard that
        SEAL's defaults follow; `jax_he.seal.default_parameters` gives those.

        Give either `plain_modulus`, or `plain_bits` for the largest prime of that size that
        allows slots. At t = 65537 and 128 bits they reach depths of 1, 5, 12 and 25.
        """
        degree = check_degree(degree)
        if security not in tuple(_PRESET_BITS) or degree not in _PRESET_BITS[security]:
            raise ParameterError(
                f"There is no preset for degree {degree} at security={security!r}. Use degree "
                "4096, 8192, 16384 or 32768 at 128, 192 or 256, or build bfv.Parameters directly."
            )
        if (plain_modulus is None) == (plain_bits is None):
            raise ParameterError(
                "Give exactly one of plain_modulus (such as 65537) and plain_bits (such as 20)."
            )
        t = None if plain_modulus is None else as_int(plain_modulus, "plain_modulus")
        primes = [
            prime
            for bits, count in Counter(_PRESET_BITS[security][degree]).items()
            for prime in largest_primes(degree, bits, count, [t] if t else [])
        ]
        if t is None:
            if not 2 <= (bits := as_int(plain_bits, "plain_bits")) <= MAX_PRIME_BITS:
                raise ParameterError(f"plain_bits is {bits}, but must be at most 60, and positive.")
            (t,) = largest_primes(degree, bits, 1, primes)
        moduli, special = (primes[:-1], primes[-1:]) if len(primes) > 1 else (primes, [])
        room = math.prod(moduli) // (4 * _FRESH_NOISE[bool(special)] * math.isqrt(degree))
        if room < t < 1 << MAX_PRIME_BITS:
            raise ParameterError(
                f"A plain modulus of {t.bit_length()} bits leaves degree {degree} no noise budget. "
                f"Use at most {room.bit_length() - 1} bits, or a larger degree."
            )
        return cls(
            degree=degree,
            moduli=moduli,
            special_moduli=special,
            plain_modulus=t,
            security=security,
            error=error,
            generator=generator,
            parties=parties,
        )

    def _stated_fields(self) -> list[dataclasses.Field[object]]:
        """All but the default samplers. Naming those would change what explicit keys give."""
        return [
            field
            for field in super()._stated_fields()
            if field.name not in _SAMPLING_CHOICES or getattr(self, field.name) != field.default
        ]

    @property
    def _scheme_name(self) -> str:
        """Empty for BFV alone: users' keys from an explicit `rng` depend on its label."""
        return ""

    @functools.cached_property
    def _chain(self) -> Chain:
        primes = tuple(self.moduli), tuple(self.special_moduli)
        return Chain(
            self.degree, *primes, _ERRORS[self.error], self.generator, parties=self.parties
        )

    @property
    def _least_level(self) -> int:
        moduli, t = self.moduli, self.plain_modulus
        return next(n for n in range(1, len(moduli) + 1) if math.prod(moduli[:n]) > t)

    def _level(self, limbs: int) -> Level:
        return Level(self.degree, self.plain_modulus, self._chain.moduli[:limbs])
