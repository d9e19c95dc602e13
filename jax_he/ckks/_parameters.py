"""CKKS parameter sets, and the scale of each level."""

import dataclasses
import functools
import itertools
import math
import numbers
from collections.abc import Sequence
from typing import ClassVar

from jax_he._errors import ParameterError
from jax_he._ops.chain import Chain
from jax_he._primes import MAX_CHAIN_MODULI, MAX_MODULI, as_int, as_ints, check_degree, primes
from jax_he._rlwe import noise
from jax_he._rlwe.parameters import MAX_PRIME_BITS, RECOMMENDED_MODULUS_BITS, RlweParameters
from jax_he.ckks import _presets

LEAST_DEGREE = 8
# A level must hold at least this many bits beyond its scale.
HEADROOM_BITS = 4
# The noise of one step must stay this many bits below the scale, in a typical slot.
_LEAST_PRECISION_BITS = 6
# Two ways to one scale differ by a few roundings of a float64.
_SCALE_TOLERANCE = 2.0**-48
# The ephemeral secret must fit.
_LEAST_BOOTSTRAP_DEGREE = 64


def _require_bootstrapping_preset(degree: int, scale_bits: int, security: int | None) -> None:
    if degree != _presets.BOOTSTRAP_DEGREE and (security or degree < _LEAST_BOOTSTRAP_DEGREE):
        raise ParameterError(
            f"Bootstrapping needs degree 65536, not {degree}. For tests, security=None takes any "
            f"from {_LEAST_BOOTSTRAP_DEGREE}."
        )
    if scale_bits not in _presets.BOOTSTRAP_SCALE_BITS:
        raise ParameterError(f"scale_bits is {scale_bits}, but bootstrapping needs from 30 to 50.")


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Parameters(RlweParameters):
    """A checked CKKS parameter set. Compares by value; most users want `Parameters.preset`.

    Attributes:
      degree: N, twice the number of slots; a power of two from 8 to 131072.
      moduli: the primes of a fresh ciphertext, each below 2^60 and 1 modulo 2N. Each product drops
        the last one, so all but the first should be near the scale.
      special_moduli: further primes that only keys have. Relinearization and rotation need at
        least one, and work on digits of as many primes as there are here. Their product should be
        at least that of any digit. There may be 128 primes in all.
      scale: what values are multiplied by at the last level. Each level above has the geometric
        mean of the scale below and its own prime, so a product lands on the next level's scale.
      bootstrap_moduli: the primes that only bootstrapping uses, as `preset` chooses them.
      security: 128, 192 or 256, checked as for BFV. None turns the check off.
      parties: how many hold a part of the secret key; see `jax_he.multiparty`. Noise estimates
        depend on it.
    """

    scale: float
    bootstrap_moduli: Sequence[int] = ()

    _most_primes: ClassVar[int] = MAX_CHAIN_MODULI

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "bootstrap_moduli", as_ints(self.bootstrap_moduli, "bootstrap_moduli")
        )
        super().__post_init__()
        if self.degree < LEAST_DEGREE:
            raise ParameterError(
                f"The degree is {self.degree}; CKKS needs at least {LEAST_DEGREE}."
            )
        if (count := len(self.special_moduli)) > MAX_MODULI:
            raise ParameterError(f"There are {count} special moduli; use at most {MAX_MODULI}.")
        if not isinstance(self.scale, numbers.Real) or not 2 <= self.scale <= 2**MAX_PRIME_BITS:
            raise ParameterError(
                f"The scale is {self.scale!r:.40}, but must be a number from 2 to 2^60, such as "
                "2.0**40."
            )
        object.__setattr__(self, "scale", float(self.scale))
        if self.bootstrap_moduli:
            self._require_bootstrapping_layout()
        if not self._holds(len(self.moduli), self.scale):
            raise ParameterError(
                f"A scale of 2^{math.log2(self.scale):.1f} leaves no room for values below moduli "
                f"of {self._modulus_bits[-1]:.0f} bits. Use a smaller scale, or more moduli."
            )
        self._require_precision()

    @property
    def _other_primes(self) -> tuple[int, ...]:
        return tuple(self.bootstrap_moduli)

    def _stated_fields(self) -> list[dataclasses.Field[object]]:
        fields = super()._stated_fields()
        return [x for x in fields if x.name != "bootstrap_moduli" or self.bootstrap_moduli]

    def _require_bootstrapping_layout(self) -> None:
        """Its precision depends on the size of each prime, and its security on the degree."""
        bits, count = round(math.log2(self.scale)), len(self.special_moduli)
        base = _presets.bootstrap_base(bits)
        every = (*self.moduli, *self.bootstrap_moduli)
        sizes = [q.bit_length() for q in every]
        if not (
            self.degree >= _LEAST_BOOTSTRAP_DEGREE
            and (self.security is None or self.degree == _presets.BOOTSTRAP_DEGREE)
            and bits in _presets.BOOTSTRAP_SCALE_BITS
            and sizes[: len(base)] == base
            and len(self.moduli) > len(base)
            and sizes[len(self.moduli) :] == _presets.BOOTSTRAP_BITS
            and count
            and min(self.special_moduli).bit_length() >= base[0]
            and all(
                math.prod(every[i : i + count]) < math.prod(self.special_moduli)
                for i in range(0, len(every), count)
            )
        ):
            raise ParameterError(
                f"Bootstrapping cannot use primes of {sizes} bits at degree {self.degree} and a "
                f"scale of 2^{bits}. Take them from Parameters.preset(65536, bootstrap=True)."
            )

    def _require_precision(self) -> None:
        least, needed = min(self._scales.values()), math.ceil(math.log2(self._least_scale))
        if least < self._least_scale:
            raise ParameterError(
                f"A level has a scale of 2^{math.log2(least):.1f}, where noise would swamp the "
                f"values. At degree {self.degree}, the scale and the moduli need {needed} bits."
            )
        if not self.special_moduli:
            return
        for level, scale in self._scales.items():
            if (lack := self._slot_bits(noise.key_switch(self._chain, level), scale)) > 0:
                raise ParameterError(
                    "The special moduli are too small beside the others: key switching would swamp "
                    f"the values with noise. Give them {math.ceil(lack)} more bits at the least, "
                    "and better as many as the largest modulus has, each."
                )

    def _slot_bits(self, coefficient_noise: float, scale: float) -> float:
        """By how many bits noise of that deviation is too large for a scale."""
        slot_noise = coefficient_noise + math.log2(self.degree / 2) / 2
        return slot_noise + _LEAST_PRECISION_BITS - math.log2(scale)

    @classmethod
    def preset(
        cls,
        degree: int,
        depth: int | None = None,
        scale_bits: int = 40,
        bootstrap: bool = False,
        security: int | None = 128,
        parties: int = 1,
    ) -> "Parameters":
        """Secure parameters for a degree of 4096, 8192, 16384, 32768 or 65536.

        They meet Bossuat et al.'s guidelines (2024).

        Args:
          degree: twice the number of slots.
          depth: how many products can follow each other. At 40 bits and 128-bit security, the
            defaults are 0, 2, 7, 19 and 32. Less is faster and smaller.
          scale_bits: from 20 to 59. Results are good to about `scale_bits - log2(degree)` bits
            after the point.
          bootstrap: reserves the primes for `bootstrap`, at degree 65536. The depth is then what
            each bootstrap restores, by default 13, and `scale_bits` is from 30 to 50.
          security: 128, 192 or 256. For tests, None gives the chain of degree 65536 at any degree.
          parties: for `jax_he.multiparty`, whose smudging needs `scale_bits` near 59.
        """
        degree, scale_bits = check_degree(degree), as_int(scale_bits, "scale_bits")
        known = security in tuple(RECOMMENDED_MODULUS_BITS) and degree in _presets.DEGREES
        if security is not None and not known:
            raise ParameterError(
                f"There is no preset for degree {degree} at security={security!r}. Use a degree "
                "from 4096 to 65536 at 128, 192 or 256, or build ckks.Parameters directly."
            )
        if scale_bits not in _presets.SCALE_BITS:
            raise ParameterError(f"scale_bits is {scale_bits}, but must be from 20 to 59.")
        if depth is not None and (depth := as_int(depth, "depth")) < 0:
            raise ParameterError(f"depth is {depth}, but must not be negative.")
        if bootstrap:
            _require_bootstrapping_preset(degree, scale_bits, security)
            moduli, special = _presets.bootstrap_sizes(depth, scale_bits, security or 128)
        else:
            like = degree if security else _presets.DEGREES[-1]
            moduli, special = _presets.sizes(like, depth, scale_bits, security or 128)
        chosen = primes(degree, moduli + special)
        top = len(moduli) - bool(bootstrap) * len(_presets.BOOTSTRAP_BITS)
        return cls(
            degree=degree,
            moduli=chosen[:top],
            bootstrap_moduli=chosen[top : len(moduli)],
            special_moduli=chosen[len(moduli) :],
            scale=2.0**scale_bits,
            security=security,
            parties=parties,
        )

    @property
    def slots(self) -> int:
        """How many numbers a ciphertext holds."""
        return self.degree // 2

    @property
    def depth(self) -> int:
        """How many products, with ciphertexts or with floats, can follow each other."""
        return len(self.moduli) - self._least_level

    @property
    def _scheme_name(self) -> str:
        return "ckks"

    @functools.cached_property
    def _chain(self) -> Chain:
        every = tuple(self.moduli), tuple(self.special_moduli)
        return Chain(self.degree, *every, centred=True, mixed=True, parties=self.parties)

    @functools.cached_property
    def _modulus_bits(self) -> list[float]:
        """Of each level, from 0."""
        return list(itertools.accumulate(map(math.log2, self.moduli), initial=0.0))

    def _holds(self, level: int, scale: float) -> bool:
        return self._modulus_bits[level] >= math.log2(scale) + HEADROOM_BITS

    @functools.cached_property
    def _least_level(self) -> int:  # type: ignore[override]
        if self.bootstrap_moduli:
            return _presets.BOOTSTRAP_LEAST_LEVEL
        return next(n for n in range(1, len(self.moduli) + 1) if self._holds(n, self.scale))

    @functools.cached_property
    def _scales(self) -> dict[int, float]:
        """By level. Built downwards, a prime's distance from the scale would double at each."""
        scales = {self._least_level: self.scale}
        for level in range(self._least_level + 1, len(self.moduli) + 1):
            scales[level] = math.sqrt(scales[level - 1] * self.moduli[level - 1])
        return scales

    def _snapped(self, level: int, scale: float) -> float:
        """The level's own scale, if this is it but for rounding."""
        own = self._scales[level]
        return own if math.isclose(scale, own, rel_tol=_SCALE_TOLERANCE) else scale

    @functools.cached_property
    def _least_scale(self) -> float:
        """At which a rescale leaves any precision."""
        return 2 ** self._slot_bits(noise.rescale(self._chain), 1)

    @property
    def _witness(self) -> float:
        """See _ops/verdict.py. It stands clear of a coefficient's noise, but not of a slot's."""
        # Smudging is that much louder.
        return min(2.0 ** (14 if self.parties == 1 else 36) / self.scale, 2.0**-12)
