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

from jax_he._ops import ntt_switch, ring
from jax_he._ops.chain import Chain
from jax_he._runtime.words import Array, split_on_host
from jax_he.ckks._bootstrapping import recipe
from jax_he.ckks._ops import constants
from jax_he.ckks._parameters import Parameters

_DEGREE, _DOUBLE_ANGLES = 16, 3
LEVELS = 8
# The roots come in eight pairs: six real ones from the outside in, then the complex ones by size.
# Of all the ways to group them, this one amplifies noise least.
_QUARTICS = (0, 6), (1, 7), (3, 4), (2, 5)


class Factors(NamedTuple):
    leading: float
    quartics: np.ndarray  # [a, b, c, d] of each; the first two multiply the last two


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


def _residues(chain: Chain, level: int, numbers: Any) -> np.ndarray:
    """[*numbers.shape, level, 1, 2]"""
    integers = np.frompyfunc(round, 1, 1)(np.asarray(numbers)[..., None, None])
    return split_on_host(integers % np.array(chain.moduli[:level], object)[:, None])


def _plus(chain: Chain, x: Array, numbers: Any) -> jax.Array:
    return constants.add_to_first(chain.basis, x, _residues(chain, x.shape[-3], numbers), False)


def sine(params: Parameters, x: Array, key: Array) -> jax.Array:
    """From pairs that hold x / SPAN at `Scales.argument`, to pairs at `recipe.sine_scale`.

    The relinearization key's batch broadcasts with that of x.
    """
    chain, scale = recipe.chains(params).high._chain, scales(params)
    a, b, c, d = factors().quartics.T

    def product(x: Array, y: Array) -> jax.Array:
        return ntt_switch.multiply(chain, x, y, key[..., None, :, :, :, :, :])

    # The new last batch axis is for the factors.
    v = _plus(chain, x[..., None, :, :, :, :], -scale.argument / (4 * recipe.SPAN))
    y = product(v, v)
    y_squared = product(y, y)
    linear = ring.pointwise(chain.basis, y, _residues(chain, y.shape[-3], a[:, None] * scale.y))
    linear = ntt_switch.mod_down(chain, linear, special=False, rescale=True)
    first = _plus(chain, ring.add(chain.basis, y_squared, linear), b * scale.y_squared)
    second = _plus(chain, y_squared, c * scale.y_squared)
    quartics = _plus(chain, product(first, second), d * scale.quartic)
    cosine = product(*jnp.split(product(*jnp.split(quartics, 2, -5)), 2, -5))
    for one in scale.cosines:
        cosine = _plus(chain, product(cosine, cosine), -one)
    return cosine[..., 0, :, :, :, :]
