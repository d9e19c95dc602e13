"""Replies without the bits that lie below a tolerance.

The high bits all stay, since decryption needs them to see an overflow; see _ops/verdict.py.
"""

import math
from typing import ClassVar

from jax_he._errors import require_type
from jax_he._ring.eager import fused
from jax_he._rlwe import compression
from jax_he._rlwe.compression import Dropped
from jax_he.ckks._ciphertext import Ciphertext
from jax_he.ckks._evaluation import mod_switch
from jax_he.ckks._ops import verdict
from jax_he.ckks._parameters import Parameters
from jax_he.ckks._sampling import checked_positive

# In a slot, the first cut's noise is Gaussian, and the second's a product of two Gaussians. They
# pass these many deviations once in 2^24, and have these shares of the tolerance.
_REACH, _SHARES = (6, 12), (1 / 4, 3 / 4)
# In a coefficient, neither passes this many.
_COEFFICIENT_REACH = 8


class CompressedCiphertext(compression.CompressedCiphertext):
    """What `ckks.compress` makes. It has no arithmetic, and is for `he.save` and `ckks.decrypt`."""

    _ciphertext: ClassVar = Ciphertext
    _static = (*compression.CompressedCiphertext._static, "scale")
    params: Parameters
    scale: float


def dropped_bits(params: Parameters, level: int, scale: float, tolerance: float) -> Dropped:
    room = verdict.room(params._chain.moduli[:level], scale)
    in_slot, in_coefficient = verdict.harmless_noise(room, params._witness)

    def most(share: float, reach: float) -> float:
        by_slots = min(tolerance, in_slot) / reach / math.sqrt(params.slots)
        return math.log2(share * scale * min(by_slots, in_coefficient / _COEFFICIENT_REACH))

    return compression.most_dropped(params, *map(most, _SHARES, _REACH))


def compressed_bytes(params: Parameters, tolerance: float) -> int:
    """Of what one ciphertext becomes, at the last level."""
    level = params._least_level
    dropped = dropped_bits(params, level, params._scales[level], tolerance)
    return compression.byte_count(params, level, dropped)


@fused
def compress(x: Ciphertext, *, tolerance: float, level: int | None = None) -> CompressedCiphertext:
    """Cuts a result that will only be decrypted to the bits that a tolerance needs.

    Args:
      x: a relinearized ciphertext, or a batch of them.
      tolerance: how far the cut may move each part of a slot.
      level: how many moduli to keep. By default the fewest, and decryption refuses values that are
        too large for those, as after `mod_switch`.
    """
    require_type(x, Ciphertext, "compress's first argument")
    compression.require_pair(x)
    tolerance = checked_positive(tolerance, "The tolerance")
    x = x._in_form(True)._settled()
    x = mod_switch(x, x.params._least_level if level is None else level)
    return x._cut(CompressedCiphertext, dropped_bits(x.params, x.level, x.scale, tolerance))
