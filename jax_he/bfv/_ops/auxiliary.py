"""The auxiliary base B, modulo which BEHZ multiplication finds its quotient.

Each prime of B costs seven transforms. One modulus is free of them. The quotient is
y = (t * d - F(t * d)) / Q for the product d, so y = -F(t * d) / Q modulo t, which needs no d modulo
t. Where that saves a prime, the odd part t' of t therefore joins B.

The kernels convert only from odd moduli of 49 bits. So the free modulus is m = k * t', where the
padding k brings it to that size. Knowing y modulo t' means knowing k * y modulo m. The kernels find
k * y modulo all of B, and divide by k once they are back modulo Q.
"""

import functools
import math
from typing import NamedTuple

from jax_he._ops.chain import Chain
from jax_he._ops.conversion import AUXILIARY_BITS, Primes, auxiliary_primes
from jax_he._runtime.basis import CACHED_BASES, Basis


class Auxiliary(NamedTuple):
    primes: Primes  # the leading ones of `basis`
    free: tuple[int, ...] = ()  # the free modulus m, if there is one
    padding: int = 1  # k

    @property
    def moduli(self) -> tuple[int, ...]:
        return self.primes + self.free

    @property
    def capacity(self) -> int:
        """The modulus up to which the base determines a quotient."""
        return math.prod(self.moduli) // self.padding


def _least_capacity(degree: int, t: int, primes: Primes, products: int) -> int:
    # A coefficient sums `products` * N terms of about (Q / 2)^2, and is scaled by t / Q. That stays
    # below 0.41 of this, clear of the half where the conversion back to Q could misround.
    return 5 * products * degree * t * math.prod(primes) // 8 + 1


def _free_modulus(t: int, other_moduli: int) -> tuple[tuple[int, ...], int]:
    """The modulus, if t allows one that is coprime to the others, and its padding."""
    odd = t // (t & -t)
    if math.gcd(odd, other_moduli) == 1:
        most = (1 << AUXILIARY_BITS) // odd
        for padding in range(most, most // 2, -1):
            if math.gcd(padding, 2 * other_moduli) == 1:
                return (odd * padding,), padding
    return (), 1


@functools.lru_cache(maxsize=4 * CACHED_BASES)
def choose(chain: Chain, t: int, limbs: int, products: int) -> Auxiliary:
    """The cheapest base for sums of so many products of polynomials, at a level of the chain."""
    least = _least_capacity(chain.degree, t, chain.moduli[:limbs], products)
    # One more for rounding up, and one since the primes are a little below 2^49.
    most = (
        _least_capacity(chain.degree, t, chain.moduli, products).bit_length() // AUXILIARY_BITS + 2
    )
    primes = auxiliary_primes(chain.degree, most, chain.moduli)
    free = _free_modulus(t, math.prod(chain.moduli + primes))
    bases = (Auxiliary(primes[:n], *rest) for n in range(1, most + 1) for rest in ((), free))
    return next(base for base in bases if base.capacity >= least)


@functools.lru_cache(maxsize=CACHED_BASES)
def basis(chain: Chain, t: int, products: int) -> Basis:
    """The primes of the top level, whose tables serve every level."""
    return Basis(chain.degree, choose(chain, t, len(chain.moduli), products).primes)
