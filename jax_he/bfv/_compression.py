"""Replies at their smallest: about 2 log2(t) + 18 bits for each coefficient.

Decryption allows noise of a quarter of the step between two messages. The first polynomial's cut
takes at most 1/32 of that step, and the second's 1/16, but for one chance in 2^128.
"""

import math
from typing import ClassVar

import numpy as np

from jax_he._errors import Fault, ParameterError, require_type
from jax_he._ring.eager import fused
from jax_he._rlwe import compression, tag
from jax_he._rlwe.compression import Dropped
from jax_he._rlwe.plaintext import at_index
from jax_he._runtime.fusion import assumed
from jax_he._runtime.words import is_traced
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._parameters import Parameters

# In deviations, how far the noise of each cut reaches. The first is uniform, the second Gaussian.
REACH = math.sqrt(3), 14
_SHARES = 1 / 32, 1 / 16
# A prime is dropped first only if its rounding is this many bits below the second cut.
_SPARE_BITS = 3


class CompressedCiphertext(compression.CompressedCiphertext):
    """What `bfv.compress` makes. It has no arithmetic, and is for `he.save` and `bfv.decrypt`."""

    _ciphertext: ClassVar = Ciphertext
    params: Parameters


def dropped_bits(params: Parameters, level: int) -> Dropped:
    step = sum(map(math.log2, params.moduli[:level])) - math.log2(params.plain_modulus)
    most = (step + math.log2(share / reach) for share, reach in zip(_SHARES, REACH, strict=True))
    return compression.most_dropped(params, *most)


def _last_level(params: Parameters, level: int) -> int:
    return next((n for n in range(1, level) if dropped_bits(params, n)[1] >= _SPARE_BITS), level)


def compressed_bytes(params: Parameters, level: int) -> int:
    """Of what one ciphertext at this level becomes."""
    level = _last_level(params, level)
    return compression.byte_count(params, level, dropped_bits(params, level))


def _with_history(ct: Ciphertext) -> Ciphertext:
    """Without one, decryption needs a wide margin to see garbage, and the cut fills that margin."""
    known = assumed(~tag.is_unknown(tag.fields(ct._tag).deviation))
    if not is_traced(known) and (refused := ~np.asarray(known)).any():
        raise ParameterError(
            f"The ciphertext{at_index(refused)} {tag.NO_HISTORY} Or leave out bfv.compress, and "
            "make it smaller with bfv.mod_switch."
        )
    return ct._invalid_unless(known, Fault.INVALID_OPERAND)


@fused
def compress(ct: Ciphertext) -> CompressedCiphertext:
    """Cuts a result that will only be decrypted to the bits that decryption needs.

    It needs 2 bits of noise budget, which `bfv.plan` reserves, and leaves at most about 4. It comes
    last, also after `sanitize`, and hides nothing itself.

    Raises:
      ParameterError: for a ciphertext with no history, as from SEAL. When traced, the result is
        invalid instead.
    """
    require_type(ct, Ciphertext, "compress's argument")
    compression.require_pair(ct)
    x, level = ct if ct._stands_in else _with_history(ct), _last_level(ct.params, ct.level)
    while x.level > level:
        x = x._in_form(False)._without_last_prime()
    return x._cut(CompressedCiphertext, dropped_bits(x.params, level))
