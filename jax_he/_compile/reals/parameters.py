"""The cheapest secure parameters for a depth and a noise."""

import math
from collections.abc import Iterator

from jax_he import ckks
from jax_he._primes import primes
from jax_he._rlwe import noise
from jax_he._rlwe.parameters import RECOMMENDED_MODULUS_BITS
from jax_he.ckks import _presets

_SCALE_BITS = (32, 36, 40, 44, 49, 54, 59)
# A larger scale would be quieter than a bootstrap.
_BOOTSTRAP_SCALE_BITS, _BOOTSTRAP_DEPTH = (40, 44, 49), 13
# Registers hold about ±1. A result may be some hundred times that before decryption refuses it.
_HEADROOM_BITS = 18
# Without security, a program has the chain that it would have at the largest degree.
_TOY_DEGREE = 128
_LEAST_DNUM = 3


def _degrees(security: int | None) -> tuple[int, ...]:
    return _presets.DEGREES if security else (_TOY_DEGREE,)


def _scale_bits(degree: int, bearable: float, choices: tuple[int, ...] = _SCALE_BITS) -> int | None:
    deviation = 2 ** noise.mod_down(degree, 1) * math.sqrt(degree / 2)
    return next((bits for bits in choices if deviation / 2**bits <= bearable), None)


def is_quiet_enough(bearable: float, security: int | None) -> bool:
    """Whether any parameters have a rescale whose noise has at most that deviation."""
    return bool(_scale_bits(_degrees(security)[0], bearable))


def _chains(degree: int, bits: int, depth: int, security: int | None) -> Iterator[_presets.Sizes]:
    limit = RECOMMENDED_MODULUS_BITS[security or 128][degree if security else _presets.DEGREES[-1]]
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


def levelled(depth: int, bearable: float, security: int | None) -> ckks.Parameters | None:
    """With no bootstrapping."""
    scales = {n: bits for n in _degrees(security) if (bits := _scale_bits(n, bearable))}
    found = [(n, x) for n, bits in scales.items() for x in _chains(n, bits, depth, security)]
    if not found:
        return None
    degree, sizes = min(found, key=lambda pair: _cost(*pair))
    every, top = primes(degree, sizes.moduli + sizes.special), len(sizes.moduli)
    return ckks.Parameters(
        degree=degree,
        moduli=every[:top],
        special_moduli=every[top:],
        scale=2.0 ** scales[degree],
        security=security,
    )


def bootstrapping(bearable: float, security: int | None) -> ckks.Parameters | None:
    degree = _degrees(security)[-1]
    if not (bits := _scale_bits(degree, bearable, _BOOTSTRAP_SCALE_BITS)):
        return None
    return ckks.Parameters.preset(degree, _BOOTSTRAP_DEPTH, bits, bootstrap=True, security=security)
