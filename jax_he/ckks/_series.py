"""How a polynomial is split for evaluation, and what that costs in products and in noise.

The giant steps are g_0 = x and g_(t + 1) = g_t^2, or 2 g_t^2 - 1 in Chebyshev's basis. Either way
g_t has degree 2^t and depth t. A polynomial is held as *weights*: weight k multiplies the product
of the giant steps that the bits of k name. For monomials, these are the coefficients themselves.
"""

import math
from typing import NamedTuple

import numpy as np


class Noise(NamedTuple):
    """What a parameter set does to a slot. The default is exact arithmetic."""

    step: float = 0  # the error of an encryption or a rescale, in the worst slot
    rounding: float = 0  # the error of a clear factor
    witness: float = 0  # the imaginary part that comes with an added 1


EXACT = Noise()


class Response(NamedTuple):
    """Of a Chebyshev series, at each of some points."""

    value: np.ndarray
    slope: np.ndarray
    gain: np.ndarray  # the noise of its evaluation, over that of one rescale


def chebyshev_weights(coefficients: np.ndarray) -> np.ndarray:
    """Splits the series in halves, again and again, by T_(n + j) = 2 T_n T_j - T_(n - j)."""
    count = len(coefficients)
    size = 1 << (count - 1).bit_length()
    weights = np.pad(coefficients, (0, size - count)).astype(np.result_type(coefficients, float))
    while (size := size // 2) > 1:
        halves = weights.reshape(-1, 2, size)
        halves[:, 0, 1:] -= halves[:, 1, :0:-1]
        halves[:, 1, 1:] *= 2
    return weights[:count]


def is_even(weights: np.ndarray) -> bool:
    return not weights[1::2].any()


def is_odd(weights: np.ndarray) -> bool:
    """But for the constant."""
    return not weights[2::2].any()


def _products(degree: int, baby_depth: int, odd: bool) -> int:
    depth = degree.bit_length()
    babies = 2**baby_depth // 2 - 1 if odd else 2**baby_depth - 1 - baby_depth
    pairs = sum(degree >> t for t in range(baby_depth + 1, depth))
    return depth - 1 + max(babies, 0) + pairs + degree.bit_count() - 1


def baby_depth(degree: int, odd: bool) -> int:
    """log2 of the width of the blocks that are weighted sums, for the fewest products."""
    depths = range(degree.bit_length() - 1, 0, -1)
    return min(depths, key=lambda depth: _products(degree, depth, odd), default=0)


def growth(degree: int, odd: bool, ratios: np.ndarray) -> np.ndarray:
    """Of each weight's term, if a value that waits through round t is multiplied by ratios[t].

    _polynomials.py has the rounds.
    """
    k, summed = np.arange(degree + 1), baby_depth(degree, odd)
    gains = np.ones(degree + 1)
    for t, ratio in enumerate(ratios):
        size = 1 << t
        in_blocks = k < degree - degree % size
        if t < summed:  # Baby steps up to g_t wait, and the others are products.
            low = k % (2 * size)
            gains[(k < degree - degree % (2 * size)) & (low > 0) & (low <= size)] *= ratio
        elif t > summed:  # The low block waits now, and the high one's giant step has waited.
            gains[in_blocks] *= np.where(k & size // 2, ratios[t - 1], ratio)[in_blocks]
        if degree % size and not degree & size:
            gains[~in_blocks] *= ratio
    return gains


def product_count(coefficients: np.ndarray) -> int:
    """Of ciphertexts, in either basis. The last coefficient is not zero."""
    if (degree := len(coefficients) - 1) < 2:
        return 0
    if is_even(coefficients):
        return 1 + product_count(coefficients[::2])
    odd = is_odd(coefficients)
    return _products(degree, baby_depth(degree, odd), odd)


def response(coefficients: np.ndarray, points: np.ndarray) -> Response:
    """To first order in the noise, with every rescale independent of the others."""
    degree = len(coefficients) - 1
    depth, summed = degree.bit_length(), baby_depth(degree, odd=False)
    values = np.pad(chebyshev_weights(coefficients), (0, 2**depth - 1 - degree))[:, None]
    variance, giant = np.zeros_like(values), points
    giants: list[np.ndarray] = []
    partials: list[np.ndarray] = []
    for t in range(depth):
        low, high = values[0::2], values[1::2]
        partials = [*(partial[0::2] + partial[1::2] * giant for partial in partials), high]
        # Within a weighted sum, only the leading block is rescaled. Above, both terms are.
        rescales = 2 * ((t >= summed - 1) | (np.arange(len(low)) == degree >> t + 1))[:, None]
        variance = variance[0::2] + variance[1::2] * giant**2 + high**2 + rescales
        values = low + high * giant
        giants.append(giant)
        giant = 2 * giant**2 - 1
    # The noise of a giant step also reaches the result through all later ones.
    slope, total = np.zeros_like(points), variance[0]
    for giant, partial in zip(giants[::-1], partials[::-1], strict=True):
        slope = partial[0] + 4 * giant * slope
        total = total + slope**2
    return Response(values[0] + 0 * points, slope, np.sqrt(total + 0 * points))


def extrema(count: int) -> np.ndarray:
    """Of T_count, from 1 down to -1. A sine keeps them exactly symmetric."""
    return np.sin(np.arange(count, -count - 1, -2) * (math.pi / (2 * count)))
