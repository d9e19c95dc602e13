"""The peers' times on one H100 80GB HBM3, and that card's limits, in microseconds.

A peer's figure is the best of these libraries in that cell, each in its best configuration:
Phantom 1f4a198, Cheddar 8df8b26, HEonGPU f91381a, troy-nova c1913dd, GPU-NTT 95c739c and
FIDESlib 786c760, or for CKKS 568dd4d. Peers have no fused product, and their inverses are within
17% of the forward figures given here.
"""

import math

PLAIN_MODULUS = 65537

NTT_DEGREES = (4096, 8192, 16384, 32768, 65536)
BFV_DEGREES = (4096, 8192, 16384, 32768)
LATENCY_DEGREES = (4096, 16384, 65536)

# For one limb, by the bits of the primes.
NTT_PEER = {
    30: (0.023, 0.043, 0.088, 0.180, 0.378),
    49: (0.081, 0.170, 0.360, 0.721, 1.43),
    60: (0.081, 0.170, 0.360, 0.721, 1.43),
}
# For each microsecond: the bytes that a copy reads and writes, and the butterflies of a kernel that
# does nothing but `forward` of cuda/arithmetic.cuh on 16 values in each thread's registers.
_COPY_BYTES = 2988e3
_BUTTERFLIES = {30: 3514e3, 49: 2180e3, 60: 1120e3}
NTT_FLOOR = {
    bits: tuple(
        max(n * (8 if bits <= 30 else 16) / _COPY_BYTES, n / 2 * math.log2(n) / rate)
        for n in NTT_DEGREES
    )
    for bits, rate in _BUTTERFLIES.items()
}

# One operation alone.
ONE_NTT_PEER = (5.0, 5.6, 6.7)
ONE_MULTIPLY_PEER = (63, 95, 255, 1055)
KEY_GENERATION_PEER = (110, 115, 195, 318)
# For each operation of a batch.
BFV_PEER = {
    "multiply+relinearize": (21, 36, 174, 711),
    "rotate": (3.5, 12.4, 56, 363),
    "encrypt": (9.4, 19, 46, 127),
    "decrypt": (6.0, 6.5, 12, 41),
    "multiply_plain": (3.1, 8.0, 21, 76),
}

# CKKS at the top level. Up to N = 32768 the chain is [60, 40 * depth, 60]; at 65536 it has about
# 1745 bits. A product includes its relinearization and rescale.
CKKS_DEGREES = (8192, 16384, 32768, 65536)
CKKS_DEPTHS = {8192: 2, 16384: 7, 32768: 19}
CKKS_PEER: dict[str, tuple[int | None, ...]] = {
    "multiply": (35, 76, 705, 380),
    "rotate": (20, 72, 698, 354),
    "encode+encrypt": (109, 124, 220, None),
}
CKKS_ONE_MULTIPLY_PEER = (118, 153, 789, 469)
# Cheddar's bootstrapping of 32,768 complex slots, in 32-bit words. These alone are from an H200, in
# the same run as the bootstrapping figures of h200.json.
BOOTSTRAP_PEER = {
    "ms alone": 21.2,
    "mean bits": 21.9,
    "worst bits": 20.0,
    "levels left": 13,
    "GiB of keys and matrices": 6.65,
}

# SEAL's default 128-bit primes, the special one last.
SEAL_BITS = {
    4096: [36, 36, 37],
    8192: [43, 43, 44, 44, 44],
    16384: [48] * 3 + [49] * 6,
    32768: [55] * 15 + [56],
}
