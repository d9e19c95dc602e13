"""The primes of an RLWE scheme, their gadget digits, and its samplers."""

import dataclasses
import functools

import jax

from jax_he._ops import lifting, sampling
from jax_he._ops.conversion import Primes
from jax_he._ops.sampling import Distribution, Generator
from jax_he._runtime.basis import Basis
from jax_he._runtime.words import Array


@dataclasses.dataclass(frozen=True)
class Chain:
    """What the operations need to know of a parameter set.

    A ciphertext with `limbs` rows uses the first `limbs` of the moduli, whose product is Q. Keys
    also have a row for each special prime, whose product is P.
    """

    degree: int
    moduli: Primes
    special: Primes
    error: Distribution = Distribution.ERROR
    generator: Generator = "chacha20"
    # The primes in each gadget digit; by default, as many as there are special primes. A key switch
    # adds noise in proportion to the largest product of a digit's primes, divided by P.
    digit_width: int | None = None
    # Whether conversions from several primes are centred. A bias that all coefficients share adds
    # up in the slots of the lowest frequencies, which matters where noise is part of the message.
    centred: bool = False
    mixed: bool = False  # see `Basis`
    parties: int = 1  # how many ternary secrets the secret is the sum of

    def basis_of(self, primes: Primes) -> Basis:
        return Basis(self.degree, primes, mixed=self.mixed)

    @functools.cached_property
    def basis(self) -> Basis:
        """Every prime, in the order of a key's rows."""
        return self.basis_of(self.moduli + self.special)

    def working_basis(self, limbs: int) -> Basis:
        """The primes of QP at a level, modulo which key switching works."""
        return self.basis_of(self.moduli[:limbs] + self.special)

    def digits(self, limbs: int) -> list[Primes]:
        """The primes of each gadget digit at a level. Their number is dnum."""
        primes, width = self.moduli[:limbs], self.digit_width or len(self.special)
        return [primes[start : start + width] for start in range(0, limbs, width)]

    @property
    def centres_digits(self) -> bool:
        """Digits of one prime lie in [0, q) in any case, as SEAL's do."""
        return self.centred and (self.digit_width or len(self.special)) > 1

    @property
    def fuses_key_switch(self) -> bool:
        """The fused kernels take only the default digit width."""
        return self.digit_width in (None, len(self.special))

    def choose_lifting(self, limbs: int) -> lifting.Lifting | None:
        return lifting.choose(self.degree, self.moduli, self.special, limbs)

    def sample(self, distribution: Distribution, limbs: int, seed: Array) -> jax.Array:
        return sampling.sample(self.basis, distribution, limbs, seed, self.generator)
