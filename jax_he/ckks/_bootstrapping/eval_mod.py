"""EvalMod: sin(2 pi x) in eight levels and twelve products, for x near a whole number.

With v = (x - 1/4) / SPAN, cos(2 pi (x - 1/4) / 8) is a polynomial of degree 16 in y = v^2, and
three double angles make it the sine. That polynomial is a product of four quartics, each
(y^2 + a y + b) (y^2 + c) + d, so that every product takes operands of one level and only the four
terms a y need a rescale of their own. Constant factors cost nothing, since they change only what
the scale is called.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from numpy.polynomial import Chebyshev
from numpy.polynomial.polynomial import polyfromroots

from jax_he._ops import affine, ntt_switch
from jax_he._runtime.words import Array
from jax_he.ckks._bootstrapping import recipe
from jax_he.ckks._parameters import Parameters

_DEGREE, _DOUBLE_ANGLES = 16, 3
LEVELS = 8
# The roots come in eight pairs: six real ones from the outside in, then the complex ones by size.
# Of all the ways to group them, this one amplifies noise least.
_QUARTICS = (0, 6), (3, 4), (1, 7), (2, 5)


class Factors(NamedTuple):
    leading: float
    quartics: np.ndarray  # [a, b, c, d] of each; neighbours are multiplied first


@functools.cache
def factors() -> Factors:
    """From the Jacobi-Anger series, whose first omitted term is below 10^-12."""
    frequency, orders = 2 * math.pi * recipe.SPAN / 2**_DOUBLE_ANGLES, np.arange(_DEGREE + 1)
    terms = (2 - (orders == 0)) * (-1) ** orders * scipy.special.jv(2 * orders, frequency)
    series = Chebyshev(terms, domain=[0, 1])
    roots = series.roots()
    for _ in range(3):  # The tiny leading coefficient costs the eigenvalues half their digits.
        roots = roots - series(roots) / series.deriv()(roots)
    real, upper = np.sort(roots[roots.imag == 0]), sorted(roots[roots.imag > 0], key=abs)
    pairs = [*zip(real[:3], real[:2:-1], strict=True), *((root, root.conj()) for root in upper)]
    rows = []
    for first, second in _QUARTICS:
        constant, linear, square, cube, _ = polyfromroots(pairs[first] + pairs[second]).real
        c = linear / cube
        rows.append([cube, square - c, c, constant - (square - c) * c])
    return Factors(terms[-1] * 2.0 ** (2 * _DEGREE - 1), np.array(rows))


class Scales(NamedTuple):
    argument: float
    y: float
    y_squared: float
    quartic: float
    cosines: list[float]  # after each double angle


def scales(params: Parameters) -> Scales:
    """From the last step back, so that the result has exactly the top level's scale."""
    primes, cosines = iter(params.bootstrap_moduli), [recipe.sine_scale(params)]
    for _ in range(_DOUBLE_ANGLES):
        cosines.insert(0, math.sqrt(2 * cosines[0] * next(primes)))
    earlier = [cosines[0] * factors().leading]
    for _ in range(LEVELS - _DOUBLE_ANGLES):
        earlier.insert(0, math.sqrt(earlier[0] * next(primes)))
    argument, y, y_squared, quartic, *_ = earlier
    return Scales(argument, y, y_squared, quartic, cosines[1:])


def sine(params: Parameters, x: Array, key: Array) -> jax.Array:
    """From pairs that hold x / SPAN at `Scales.argument`, to pairs at `recipe.sine_scale`.

    The relinearization key's batch broadcasts with that of x.
    """
    chain, scale = recipe.chains(params).high._chain, scales(params)
    a, b, c, d = factors().quartics.T
    # The new last batch axis is for the factors.
    x, key = jnp.expand_dims(x, -5), jnp.expand_dims(key, -6)

    def combined(numbers: tuple[Any, ...], *pairs: Array) -> jax.Array:
        weights = affine.weights(chain.basis, pairs[0].shape[-3], *numbers)
        return affine.affine(chain.basis, weights, *pairs)

    v = combined((-scale.argument / (4 * recipe.SPAN), 1), x)
    y = ntt_switch.multiply(chain, v, v, key)
    y_squared = ntt_switch.multiply(chain, y, y, key)
    linear = ntt_switch.mod_down(chain, combined((0, a * scale.y), y), special=False, rescale=True)
    first = combined((b * scale.y_squared, 1, 1), y_squared, linear)
    second = combined((c * scale.y_squared, 1), y_squared)
    cosine = combined((d * scale.quartic, 1), ntt_switch.multiply(chain, first, second, key))
    while cosine.shape[-5] > 1:
        cosine = ntt_switch.multiply_stacked(chain, ntt_switch.in_twos(cosine), key)
    for one in scale.cosines:
        cosine = combined((-one, 1), ntt_switch.multiply(chain, cosine, cosine, key))
    return cosine.squeeze(-5)
