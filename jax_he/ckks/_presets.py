"""The sizes of a preset's primes."""

import itertools
import math
from typing import NamedTuple

from jax_he._errors import ParameterError
from jax_he._primes import MAX_CHAIN_MODULI
from jax_he._rlwe.parameters import MAX_PRIME_BITS, RECOMMENDED_MODULUS_BITS

DEGREES = (4096, 8192, 16384, 32768, 65536)
SCALE_BITS = range(20, 60)

# The bits that the last level has beyond the scale, which bound its values. A preset takes the
# most that its depth leaves, within this range.
_HEADROOM = range(20, 9, -1)
# One special prime is this much larger than any other if there is room, so that a rotation adds
# little more noise than a rescale. Several are this much larger than a gadget digit, together.
_SPECIAL_MARGIN = 8
# Several special primes have this size if there is room. Larger ones transform more slowly.
_SPECIAL_BITS = 48
# Where one special prime would make keys too large, a key has this many gadget digits.
_HYBRID_DEGREE, _DNUM = 65536, 4


class Sizes(NamedTuple):
    moduli: list[int]
    special: list[int]


def _base(scale_bits: int, headroom: int) -> list[int] | None:
    """The last level. Two primes make it only where one could not give 14 bits."""
    bits = scale_bits + headroom
    if scale_bits + 14 > MAX_PRIME_BITS:
        return [bits - bits // 2, bits // 2]
    return [bits] if bits <= MAX_PRIME_BITS else None


def _sizes(limit: int, moduli: list[int], count: int) -> Sizes | None:
    """With `count` special primes, if they fit."""
    digit = max(sum(moduli[start : start + count]) for start in range(0, len(moduli), count))
    spare = min((limit - sum(moduli)) // count, MAX_PRIME_BITS)
    least = digit if count == 1 else math.ceil((digit + _SPECIAL_MARGIN) / count)
    wanted = digit + _SPECIAL_MARGIN if count == 1 else max(least, _SPECIAL_BITS)
    fits = least <= spare and len(moduli) + count <= MAX_CHAIN_MODULI
    return Sizes(moduli, [min(wanted, spare)] * count) if fits else None


def _fitted(
    degree: int, limit: int, depth: int, scale_bits: int, least_headroom: int, any_dnum: bool
) -> Sizes | None:
    bases = [_base(scale_bits, bits) for bits in _HEADROOM if bits >= least_headroom]
    chains = [base + [scale_bits] * depth for base in bases if base]
    if not chains:
        return None
    most = math.ceil(len(chains[0]) / _DNUM) if degree >= _HYBRID_DEGREE else 1
    counts = range(most, 0, -1) if any_dnum else [most]
    found = (_sizes(limit, moduli, count) for count in counts for moduli in chains)
    return next(filter(None, found), None)


def _deepest(degree: int, limit: int, scale_bits: int, least_headroom: int, any_dnum: bool) -> int:
    """-1 if nothing fits."""
    depths = range(limit // scale_bits, -1, -1)
    fits = (d for d in depths if _fitted(degree, limit, d, scale_bits, least_headroom, any_dnum))
    return next(fits, -1)


def _default_depth(degree: int, limit: int, scale_bits: int) -> int:
    """A long chain gives up some headroom for a level, and so does one that would have none."""
    usual = min(_HEADROOM[0], max(MAX_PRIME_BITS - scale_bits, 14)) if degree < 32768 else 14
    depth = _deepest(degree, limit, scale_bits, usual, any_dnum=False)
    return depth if depth > 0 else _deepest(degree, limit, scale_bits, _HEADROOM[-1], False)


def deepest(degree: int, scale_bits: int, security: int) -> int:
    """The largest `depth` that `sizes` takes, or -1."""
    limit = RECOMMENDED_MODULUS_BITS[security][degree]
    return _deepest(degree, limit, scale_bits, _HEADROOM[-1], any_dnum=True)


def sizes(degree: int, depth: int | None, scale_bits: int, security: int) -> Sizes:
    limit = RECOMMENDED_MODULUS_BITS[security][degree]
    wanted = max(_default_depth(degree, limit, scale_bits), 0) if depth is None else depth
    most = deepest(degree, scale_bits, security)
    if wanted <= most and (
        found := _fitted(degree, limit, wanted, scale_bits, _HEADROOM[-1], True)
    ):
        return found
    larger = (f"degree={n}, " for n in DEGREES if deepest(n, scale_bits, security) >= wanted)
    raise ParameterError(
        f"At {security}-bit security and scale_bits={scale_bits}, degree {degree} has "
        f"{f'a depth of at most {most}' if most >= 0 else 'no preset'}, but depth={wanted} is "
        f"needed. Use {''.join(itertools.islice(larger, 1))}a smaller scale_bits, or less depth."
    )


# For bootstrapping. The last level is q0 and the three primes of SlotsToCoeffs.
BOOTSTRAP_DEGREE, BOOTSTRAP_LEAST_LEVEL = 65536, 4
BOOTSTRAP_SCALE_BITS = range(30, 51)
# EvalMod from its last product up, and then CoeffsToSlots. Noise grows most from the first
# products, so only those have primes that are too wide for the floating-point kernels.
BOOTSTRAP_BITS = [50, 50, 50, 58, 58, 60, 60, 50] + [47] * 3
_BOOTSTRAP_DNUM = 3


def bootstrap_base(scale_bits: int) -> list[int]:
    """SlotsToCoeffs goes from 2^20 times the scale to about 2^35, by diagonals of 32 bits."""
    return [46] + [32 + round((scale_bits - 15) / 3)] * (BOOTSTRAP_LEAST_LEVEL - 1)


def bootstrap_sizes(depth: int | None, scale_bits: int, security: int) -> Sizes:
    """`moduli` ends with `BOOTSTRAP_BITS`. A depth beyond the default takes more gadget digits."""
    limit = RECOMMENDED_MODULUS_BITS[security][BOOTSTRAP_DEGREE]

    def fitted(depth: int, dnum: int) -> Sizes | None:
        moduli = bootstrap_base(scale_bits) + [scale_bits] * depth + BOOTSTRAP_BITS
        found = _sizes(limit, moduli, math.ceil(len(moduli) / dnum))
        # The ephemeral secret's key has one special prime, which must match q0.
        return found if found and found.special[0] >= moduli[0] else None

    depths = range(limit // scale_bits, 0, -1)
    by_dnum = [
        {d: x for d in depths if (x := fitted(d, dnum))} for dnum in range(_BOOTSTRAP_DNUM, 8)
    ]
    for found in by_dnum:
        if (wanted := max(found, default=0) if depth is None else depth) in found:
            return found[wanted]
    most = max(max(found, default=0) for found in by_dnum)
    raise ParameterError(
        f"With bootstrapping at {security}-bit security and scale_bits={scale_bits}, "
        + (f"the depth is from 1 to {most}, not {depth}." if most else "no level is left.")
        + " Use less depth, a smaller scale_bits, or 128-bit security."
    )
