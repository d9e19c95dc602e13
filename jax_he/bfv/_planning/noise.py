"""How each operation changes the noise.

The noise v of a ciphertext c is the polynomial with (t / Q) * c(s) = m + v modulo t. Decryption is
right while every coefficient of v is below 1/2.

Two choices make the estimate safe whatever the circuit. Deviations add up as if all noise were
correlated, since it often is. And products are charged for bad luck: polynomials multiply frequency
by frequency, the same secret is a factor each time, and so the one frequency at which it happens to
be largest comes to dominate. The secret's luck, and the Gaussian tail on top of it, are each held
to one chance in 2^128. Masks and plaintexts count as Gaussian factors, with an allowance for one
that is used again and again.
"""

import math
from typing import NamedTuple

import numpy as np

from jax_he._ops import flooding
from jax_he._ops.tags import LOUDEST_MASK
from jax_he._rlwe import compression
from jax_he._rlwe import noise as rlwe
from jax_he._rlwe.tag import gathered_spread
from jax_he.bfv._compression import REACH
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._sanitize import FLOODING_SHARE_BITS, flooding_bits

# A Gaussian exceeds this many deviations once in 2^145, and a ciphertext has at most 2^17 of them.
_TAIL = 14
# One frequency of a random polynomial has an exponentially distributed energy. The largest of 2^16
# exceeds the first figure times the mean once in 2^26, and the second once in 2^128.
_LOUDEST = 29
_LOUDEST_EVER = 100


class Noise(NamedTuple):
    """Logarithms to base 2, since Q can be far beyond the range of floats."""

    deviation: float  # of the coefficient that deviates most
    spread: float  # the root mean square over all coefficients
    depth: int = 0  # how many products, with ciphertexts or plaintexts, it has been through

    def __add__(self, other: "Noise") -> "Noise":  # type: ignore[override]
        return Noise(
            float(np.logaddexp2(self.deviation, other.deviation)),
            float(np.logaddexp2(self.spread, other.spread)),
            max(self.depth, other.depth),
        )

    def __or__(self, other: "Noise") -> "Noise":
        return Noise._make(map(max, self, other))

    def __and__(self, other: "Noise") -> "Noise":
        """From two bounds on the same noise."""
        return Noise._make(map(min, self, other))

    def scaled(self, factor: float) -> "Noise":
        if not factor:
            return NONE
        bits = math.log2(factor)
        return Noise(self.deviation + bits, self.spread + bits, self.depth)


NONE = Noise(-math.inf, -math.inf)


class Factor(NamedTuple):
    """What a plaintext multiplies noise by."""

    largest: float  # for certain: the sum of its coefficients' magnitudes
    random: bool  # whether those coefficients are as good as uniform modulo t

    def __or__(self, other: "Factor") -> "Factor":
        # Only a plaintext that is not random can align with the noise.
        if self.random == other.random:
            return max(self, other)
        return Factor(max(self.largest, other.largest), False)


def _even(bits: float, depth: int = 0) -> Noise:
    return Noise(bits, bits, depth)


def _error(params: Parameters, level: int, bits: float = 0) -> Noise:
    """An error of 2^bits in a ciphertext's coefficients."""
    unit = math.log2(params.plain_modulus) - sum(map(math.log2, params.moduli[:level]))
    return _even(unit + bits)


def fresh(params: Parameters) -> Noise:
    """Of an encryption with the public key. One with the secret key has less."""
    return _error(params, len(params.moduli), rlwe.public_encryption(params._chain))


def plus_message(noise: Noise, params: Parameters, level: int) -> Noise:
    return noise + _error(params, level, rlwe.MESSAGE_ROUNDING)


def rounding(value: int, params: Parameters, level: int) -> int:
    """Q times the noise that adding this integer puts into the first coefficient."""
    t = params.plain_modulus
    half = (t + 1) // 2
    return half - (math.prod(params.moduli[:level]) * value + half) % t


def least_constant(params: Parameters, level: int) -> Noise:
    """Of 1 / Q in one coefficient."""
    bits = _error(params, level).deviation - math.log2(params.plain_modulus)
    return Noise(bits, bits - math.log2(params.degree) / 2)


def weighted_sum(terms: np.ndarray, weights: np.ndarray) -> Noise:
    """Of a row with the fields of a `Noise` for each term."""
    terms, bits = terms[weights > 0], np.log2(weights[weights > 0])
    deviation, spread = np.logaddexp2.reduce(terms[:, :2] + bits[:, None], 0).tolist()
    return Noise(deviation, spread, int(terms[:, 2].max(initial=0)))


def times_plaintext(noise: Noise, factor: Factor, params: Parameters) -> Noise:
    if not factor.random:
        return noise.scaled(factor.largest)._replace(depth=noise.depth + 1)
    # The same plaintext may be a factor each time, as the secret is.
    luck = min(4 * (noise.depth + 1), _LOUDEST)
    gain = params.plain_modulus * math.sqrt(params.degree * luck / 12)
    return _even(noise.spread + math.log2(gain), noise.depth + 1)


class Operand(NamedTuple):
    """Of a product of ciphertexts."""

    noise: Noise
    size: int
    unmasked: Factor | None = None  # its message, if its first polynomial is all that it has


def _secret_gain(params: Parameters, power: int, earlier: int) -> float:
    """In bits, what s^power multiplies a noise by that has been through `earlier` products.

    Every product is charged as if all frequencies were `_LOUDEST`. A single one that is
    `_LOUDEST_EVER` holds just 2 / N of the energy, so it overtakes them only after a few products.
    """
    degree, length = params.degree, rlwe.secret_norm(params.degree, params.parties)

    def luck(products: int) -> float:
        # Fresh noise already has the secret as a factor once.
        one_frequency = (products + 1) * math.log2(_LOUDEST_EVER) - math.log2(degree / 2)
        return max(products * math.log2(_LOUDEST), one_frequency if products else 0) / 2

    return power * math.log2(length) + luck(earlier + power) - luck(earlier)


def product(x: Operand, y: Operand, params: Parameters, level: int) -> Noise:
    """Each noise is multiplied by t times the other's c(s) / Q.

    The coefficients of that are sums of uniform fractions times powers of the secret. Without a
    mask, it is the other's message plus its noise.
    """
    degree, total = params.degree, NONE
    for (noise, *_), other in ((x, y), (y, x)):
        if other.unmasked:
            loudest = math.log2(2 * degree * _TAIL) + other.noise.deviation
            total += times_plaintext(noise, other.unmasked, params)
            total += _even(noise.deviation + loudest)
            continue
        # A ciphertext can have been a factor of a deeper one before, once for each level between.
        repeats = min(max(noise.depth - other.noise.depth, 0) + 1, LOUDEST_MASK)
        gain = params.plain_modulus * math.sqrt(degree * repeats / 12)
        total += _even(
            noise.spread + math.log2(gain) + _secret_gain(params, other.size - 1, noise.depth)
        )
    # Each polynomial of the result is rounded down, by up to one for each prime. Zero is not.
    masks = sum(z.size - 1 for z in (x, y) if not z.unmasked)
    rounded = _error(params, level).scaled(rlwe.residue_sum(level)).spread + _secret_gain(
        params, masks, 0
    )
    return (total + _even(rounded))._replace(depth=max(x.noise.depth, y.noise.depth) + 1)


def key_switch(noise: Noise, params: Parameters, level: int, relinearizes: bool = False) -> Noise:
    return noise + _error(params, level, rlwe.key_switch(params._chain, level, relinearizes))


def gathered(noise: Noise, doublings: int) -> Noise:
    """After a sum over a group of 2^k automorphisms."""
    return noise._replace(spread=min(noise.spread, noise.deviation + gathered_spread(doublings)))


def without_last_prime(noise: Noise, params: Parameters, level: int) -> Noise:
    return noise + _error(params, level - 1, rlwe.rescale(params._chain))


def cut(noise: Noise, params: Parameters, level: int, dropped: tuple[int, int]) -> Noise:
    """By `compress`."""
    reach = float(np.dot(compression.deviations(params, dropped), REACH))
    return noise + _error(params, level).scaled(reach / _TAIL)


def flooding_needed(noise: Noise, params: Parameters) -> float:
    """In bits. Flooding goes by the tag, whose estimate can be up to 7 times this one."""
    return noise.deviation + math.log2(7) + flooding.gain(params.degree)


def flooded(noise: Noise, params: Parameters, level: int) -> Noise:
    """By `sanitize`. If that has no room, the budget falls short by as many bits as are missing."""
    noise += _error(params, level, rlwe.public_encryption(params._chain))
    width = _error(params, level, flooding_bits(params, level)).deviation
    if (missing := flooding_needed(noise, params) - width) > 0:
        return _even(missing - 2 - math.log2(_TAIL))
    # Uniform noise has no tail.
    return Noise(width - math.log2(_TAIL), width) + noise


def smudging_budget(params: Parameters) -> int:
    """What a result must keep for all parties' smudging, each rounded up to a power of two."""
    if params.parties == 1:
        return 0
    needed = flooding_needed(_even(-1 - math.log2(_TAIL)), params) + 1 + math.log2(params.parties)
    return math.ceil(needed + FLOODING_SHARE_BITS + 1)


def budget(noise: Noise, params: Parameters, level: int) -> int:
    """No more than `bfv.noise_budget` will count. Below zero, it says how many bits are missing."""
    most = math.prod(params.moduli[:level]).bit_length() - 1
    return math.floor(min(-noise.deviation - math.log2(_TAIL) - 1, most))
