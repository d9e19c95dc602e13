"""BFV parameter sets and their presets."""

import dataclasses
import math
from collections import Counter

from jax_he._errors import ParameterError
from jax_he._ops.sampling import Generator
from jax_he._primes import as_int, check_degree, largest_primes
from jax_he._rlwe.parameters import MAX_PRIME_BITS, ErrorName, RlweParameters
from jax_he.bfv._ops.plaintext import Level

# The bit sizes of each preset's primes, the special one last. Up to degree 16384 they are SEAL's
# defaults. At 32768 SEAL's have 52 to 56 bits; these stay within the floating-point kernels' range
# and leave ciphertexts at least as many bits.
_PRESET_BITS = {
    128: {
        4096: [36, 36, 37],
        8192: [43, 43, 44, 44, 44],
        16384: [48] * 3 + [49] * 6,
        32768: [48] + [49] * 17,
    },
    192: {4096: [25] * 3, 8192: [38] * 4, 16384: [50] * 6, 32768: [47] * 13},
    256: {4096: [58], 8192: [39, 39, 40], 16384: [47] * 3 + [48] * 2, 32768: [47] * 4 + [48] * 6},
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
      security: 128, 192 or 256, checked against the HomomorphicEncryption.org table with the
        special primes counted. None turns the check off.
      error: "binomial", centred with a deviation of 3.24, or "gaussian", discrete with 3.2.
      generator: the stream cipher that expands seeds into polynomials, "chacha20" or "salsa20".
        Only the defaults of these two have sampling kernels; XLA compiles the others.
    """

    plain_modulus: int

    def __post_init__(self) -> None:
        super().__post_init__()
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
    ) -> "Parameters":
        """The deepest secure parameters for a degree of 4096, 8192, 16384 or 32768.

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
        )

    @property
    def _least_level(self) -> int:
        """How many moduli it takes to hold a message."""
        moduli, t = self.moduli, self.plain_modulus
        return next(n for n in range(1, len(moduli) + 1) if math.prod(moduli[:n]) > t)

    def _level(self, limbs: int) -> Level:
        return Level(self.degree, self.plain_modulus, self._chain.moduli[:limbs])
