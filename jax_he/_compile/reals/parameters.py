"""The cheapest secure parameters for a depth and a noise."""

import math
from collections.abc import Iterator

from jax_he import ckks
from jax_he._compile.graph import refusal
from jax_he._compile.reals import steps
from jax_he._compile.reals.fitting import Fitted
from jax_he._compile.seam import Options
from jax_he._primes import MAX_CHAIN_MODULI, primes
from jax_he._rlwe import noise
from jax_he._rlwe.parameters import RECOMMENDED_MODULUS_BITS
from jax_he.ckks import _presets

_SCALE_BITS = (32, 36, 40, 44, 49, 54, 59)
# Registers hold about ±1. A result may be some hundred times that before decryption refuses it.
_HEADROOM_BITS = 18
_TOY_DEGREE = 128
_LEAST_DNUM = 3


def _scale_bits(degree: int, bearable: float) -> int | None:
    deviation = 2 ** noise.mod_down(degree, 1) * math.sqrt(degree / 2)
    return next((bits for bits in _SCALE_BITS if deviation / 2**bits <= bearable), None)


def _chains(degree: int, bits: int, depth: int, security: int | None) -> Iterator[_presets.Sizes]:
    limit = RECOMMENDED_MODULUS_BITS[security][degree] if security else 60 * MAX_CHAIN_MODULI
    # The bits of one prime end at 60, and a scale of 44 still has 16 to spare in it.
    base = _presets._base(bits, _HEADROOM_BITS) or [60]
    moduli = base + [bits] * depth
    for count in range(1, min(math.ceil(len(moduli) / _LEAST_DNUM), 16) + 1):
        if found := _presets._sizes(limit, moduli, count):
            yield found


def _cost(degree: int, sizes: _presets.Sizes) -> int:
    """Of a key switch: a transform for each digit, and four more, under every prime."""
    dnum = math.ceil(len(sizes.moduli) / len(sizes.special))
    return degree * (dnum + 4) * (len(sizes.moduli) + len(sizes.special))


def chosen(fitted: Fitted, options: Options) -> ckks.Parameters:
    depth, security = max(steps.depths_left(fitted.steps)), options.security
    degrees = _presets.DEGREES if security else (_TOY_DEGREE,)
    scales = {n: bits for n in degrees if (bits := _scale_bits(n, fitted.noise))}
    found = [(n, x) for n, bits in scales.items() for x in _chains(n, bits, depth, security)]
    if found:
        degree, sizes = min(found, key=lambda pair: _cost(*pair))
        every, top = primes(degree, sizes.moduli + sizes.special), len(sizes.moduli)
        return ckks.Parameters(
            degree=degree,
            moduli=every[:top],
            special_moduli=every[top:],
            scale=2.0 ** scales[degree],
            security=security,
        )
    site = max(zip(fitted.steps, fitted.sites, strict=True), key=lambda pair: pair[0].depth)[1]
    if (degree := degrees[-1]) not in scales:
        problem = f"The noise of encryption is too large for a tolerance of {options.tolerance:g}"
        raise refusal(site, problem, "Use a larger one, or values of more similar sizes")
    most = max(d for d in range(depth) if any(_chains(degree, scales[degree], d, security)))
    raise refusal(
        site,
        f"The function needs a depth of {depth}, but at this precision and security the largest "
        f"parameters have {most}. Its deepest step is below",
        "Use fewer layers, smoother functions, narrower ranges or a larger tolerance",
    )
