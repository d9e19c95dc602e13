"""The noise that RLWE's own steps add, whatever the scheme.

Each figure is log2 of the standard deviation of the error in one coefficient of c(s).

A joint secret is the sum of one ternary secret for each party, and each party adds its own error to
a joint key.
"""

import functools
import math

import numpy as np

from jax_he._ops.chain import Chain

# The larger standard deviation of the two kinds of error.
_ERROR = 3.24
# A message is rounded by up to 1/2 when it is scaled.
MESSAGE_ROUNDING = -1.0
SECRET_ENCRYPTION = math.log2(_ERROR + 2**MESSAGE_ROUNDING)


def secret_norm(degree: int, parties: int = 1) -> float:
    """The length of (1, s) for a ternary s, which is mostly 2N / 3 squared, and never above N."""
    usual = 2 * degree / 3 + 3 * math.sqrt(degree)
    if parties == 1:
        return math.sqrt(1 + min(degree, usual))
    # The square of a sum is less even: it deviates by nearly 1 times the parties, not by 1/2.
    return math.sqrt(1 + parties * (usual + 3 * math.sqrt(degree)))


def residue_sum(count: int) -> float:
    """The root mean square of a sum of `count` fractions, each uniform in [0, 1)."""
    return math.sqrt(count / 12 + count**2 / 4)


def mod_down(degree: int, primes: int, centred: bool = False, *, parties: int = 1) -> float:
    """From dividing both polynomials by some primes, which rounds down by up to that many."""
    bias = 0 if centred else (primes - 1) / 2
    return math.log2(math.sqrt(primes / 12 + bias**2) * secret_norm(degree, parties))


def special_mod_down(chain: Chain) -> float:
    return mod_down(chain.degree, len(chain.special), chain.centred, parties=chain.parties)


def rescale(chain: Chain) -> float:
    """From dividing by one prime."""
    return mod_down(chain.degree, 1, parties=chain.parties)


def _bits(primes: tuple[int, ...]) -> float:
    return sum(map(math.log2, primes))


@functools.lru_cache(maxsize=64)
def public_encryption(chain: Chain) -> float:
    """The special primes divide most of it away."""
    length = secret_norm(chain.degree, chain.parties)
    error = math.log2(_ERROR * math.sqrt(2) * length) - _bits(chain.special)
    if chain.special:
        error = np.logaddexp2(error, special_mod_down(chain))
    return float(np.logaddexp2(error, MESSAGE_ROUNDING))


def _key_error(chain: Chain, relinearizes: bool) -> float:
    """A joint relinearization key multiplies two sums of errors by two sums of secrets."""
    error = _ERROR * math.sqrt(chain.parties)
    if relinearizes and chain.parties > 1:
        return error * math.sqrt(2) * secret_norm(chain.degree, chain.parties)
    return error


@functools.lru_cache(maxsize=256)
def key_switch(chain: Chain, level: int, relinearizes: bool = False) -> float:
    """Each gadget digit times its key's error, over the special primes, and their ModDown."""

    def size(count: int) -> float:
        return math.sqrt(count / 12) if chain.centres_digits else residue_sum(count)

    squares = [
        2 * (_bits(digit) - _bits(chain.special) + math.log2(size(len(digit))))
        for digit in chain.digits(level)
    ]
    error = _key_error(chain, relinearizes) * math.sqrt(chain.degree)
    products = np.logaddexp2.reduce(squares) / 2 + math.log2(error)
    return float(np.logaddexp2(products, special_mod_down(chain)))
