"""The noise that a party adds to its share, which hides the ciphertext's own.

Its width comes from the tag's estimate, but no estimate counts as less than one rounding's noise.
BFV's is uniform, as in `_ops/flooding.py`. No scale of CKKS has room for that, so its smudging is
sized as `decrypt_for_sharing`'s is.
"""

import contextlib
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_he import bfv, ckks
from jax_he._errors import DecryptionError, ParameterError
from jax_he._ops import flooding, ring
from jax_he._ops.logarithms import BIT, ONE
from jax_he._rlwe import noise, tag
from jax_he._rlwe.plaintext import at_index
from jax_he.bfv._sanitize import flooding_bits
from jax_he.ckks import _presets, _sharing
from jax_he.ckks._plan import DEFAULT_TOLERANCE
from jax_he.multiparty._hashing import as_seeds, digest

# Wider smudging would swamp any scale.
_MOST_REAL_BITS = 63
_BFV_PRESET_DEGREES = (4096, 8192, 16384, 32768)


class Smudging(NamedTuple):
    """For each ciphertext, a sum of `terms` integers that are uniform within 2^bits of zero."""

    bits: np.ndarray
    most_bits: int  # fixes how the stream is read, so it must not depend on the rest of a batch
    terms: int

    @property
    def logarithms(self) -> np.ndarray:
        """Of its largest magnitude, as tags hold them: words [*batch, 1]."""
        return (ONE + BIT * (self.bits + math.log2(self.terms)))[..., None].astype(np.uint32)

    def sample(self, ct: Any, keys: list[bytes]) -> jax.Array:
        """[len(keys), level, N]. Two widths must not share draws, which would cancel."""
        bits, chain = self.bits.ravel().tolist(), ct.params._chain
        seed = as_seeds(
            digest("smudging", key, width, term)
            for key, width in zip(keys, bits, strict=True)
            for term in range(self.terms)
        ).reshape(len(keys), self.terms, 8, 1)
        widths = np.array(bits, np.uint32).reshape(-1, 1, 1, 1)
        primes = chain.moduli[: ct.level]
        draws = flooding.uniform(chain.degree, primes, seed, widths, self.most_bits)
        return ring.total(chain.basis, draws, (1,)) if self.terms > 1 else draws[:, 0]


def _roomier_preset(ct: bfv.Ciphertext, lack: int) -> str:
    """Each product's noise grows with the degree to the power of about 3/2, as do other steps'."""
    params, depth = ct.params, int(tag.fields(np.asarray(ct._tag)).depth.max())
    t, security = params.plain_modulus, params.security or 128
    for degree in _BFV_PRESET_DEGREES:
        with contextlib.suppress(ParameterError):
            larger = bfv.Parameters.preset(degree, t, security=security)
            gained = flooding_bits(larger, len(larger.moduli))
            gained -= flooding_bits(params, len(params.moduli))
            growth = 1.5 * (depth + 2) * math.log2(degree / params.degree)
            if degree >= params.degree and gained >= lack + growth:
                option = f", security={security}" * (security != 128)
                return f"bfv.Parameters.preset({degree}, {t}{option}, parties={params.parties})"
    return ""


def _for_integers(ct: bfv.Ciphertext, count: int) -> Smudging:
    params = ct.params
    deviation = (tag.fields(np.asarray(ct._tag, float)).deviation - ONE) / BIT
    hidden = np.maximum(deviation, noise.rescale(params._chain))
    bits = np.ceil(hidden + flooding.gain(params.degree)).astype(int)
    most = flooding_bits(params, ct.level)
    if (lacks := np.ceil(bits + math.log2(count) - most)).max(initial=0) > 0:
        lack = int(lacks.max())
        remedy = "Use fewer products in a row, or a smaller plain modulus"
        if ct.level < len(params.moduli):
            remedy = f"Keep more than {ct.level} of its {len(params.moduli)} moduli"
        elif preset := _roomier_preset(ct, lack):
            remedy = f"{preset} has room"
        raise DecryptionError(
            f"The ciphertext{at_index(lacks > 0)} lacks {lack} bits of room for the smudging of "
            f"{count} parties. {remedy}; bfv.plan(..., parties={params.parties}) finds the "
            "smallest parameters with room."
        )
    return Smudging(bits, max(most, 0), 1)


def _for_reals(ct: ckks.Ciphertext, count: int, bound: Any, tolerance: Any) -> Smudging:
    if bound is None and tag.fields(np.asarray(ct._tag)).depth.any():
        raise ParameterError(
            "After a product of ciphertexts, the noise depends on the values. Give bound=, a "
            "public bound on every encrypted value in the computation; ckks.plan gives one."
        )
    bits = _sharing.smudging_bits(ct, 1 if bound is None else _sharing.positive(bound, "bound"))
    tolerance = _sharing.positive(
        DEFAULT_TOLERANCE if tolerance is None else tolerance, "tolerance"
    )
    widest = int(bits.max(initial=0))
    reach = _sharing.smudging_reach(ct, widest, count)
    if reach > tolerance or widest > _MOST_REAL_BITS:
        needed = math.ceil(math.log2(ct.params.scale) + math.log2(reach) - math.log2(tolerance))
        remedy = "No scale has room: use a larger tolerance, or keep the values nearer to ±1"
        if needed <= _presets.SCALE_BITS[-1] and widest <= _MOST_REAL_BITS:
            remedy = f"scale_bits={needed} has room"
        raise DecryptionError(
            f"The ciphertext{at_index(bits == widest)} needs smudging of up to ±{reach:.2g} from "
            f"{count} parties, but the tolerance is {tolerance:.2g}. {remedy}; ckks.plan(..., "
            f"parties={ct.params.parties}) finds the smallest parameters with room."
        )
    return Smudging(bits, _MOST_REAL_BITS, _sharing.SMUDGING_TERMS)


def sized(ct: Any, count: int, bound: Any, tolerance: Any) -> Smudging:
    """For each of `count` parties, or an error if the ciphertext has no room for all of theirs."""
    if isinstance(ct, ckks.Ciphertext):
        return _for_reals(ct, count, bound, tolerance)
    if bound is not None or tolerance is not None:
        raise ParameterError("bound and tolerance are for CKKS. BFV is exact, so leave them out.")
    return _for_integers(ct, count)
