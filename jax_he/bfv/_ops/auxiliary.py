"""The auxiliary base B, modulo which BEHZ multiplication finds its quotient.

Each prime of B costs seven transforms. But what is divided is t times a product, which is 0 modulo
t, so the quotient modulo t costs none. Where that saves a prime, the odd part of t joins B.

The kernels convert from odd moduli of 49 bits. So that part is padded to such a modulus by a
factor, and the quotient by the same factor, which makes it known modulo the whole.
"""

import functools
import math
from typing import NamedTuple

from jax_he._ops.conversion import AUXILIARY_BITS, Primes, auxiliary_primes
from jax_he._ops.rlwe import Chain
from jax_he._runtime.basis import CACHED_BASES, Basis


class Auxiliary(NamedTuple):
    primes: Primes  # the leading ones of `basis`
    free: tuple[int, ...] = ()  # the padded modulus, if there is one
    padding: int = 1

    @property
    def moduli(self) -> tuple[int, ...]:
        return self.primes + self.free

    @property
    def capacity(self) -> int:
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
    # The primes fall a little short of their bit size.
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
