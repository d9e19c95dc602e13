"""Published and target figures for one H100 80GB HBM3, in microseconds.

A peer's figure is the best of these libraries in that cell, each in its best configuration:
Phantom 1f4a198, Cheddar 8df8b26, HEonGPU f91381a, troy-nova c1913dd, GPU-NTT 95c739c and
FIDESlib 786c760. Peers have no fused product, and their inverses are within 17% of the forward
figures given here.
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
NTT_TARGET = {
    30: (0.014, 0.029, 0.060, 0.130, 0.280),
    49: (0.026, 0.056, 0.120, 0.240, 0.480),
    60: (0.040, 0.085, 0.180, 0.400, 0.850),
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
# The fused product's target, in transforms.
PRODUCT_TARGET_FACTOR = {30: 3.0, 49: 2.5, 60: 3.0}

# Each is (peer, target).
ONE_NTT = ((5.0, 5.6, 6.7), (4.5, 5.0, 6.0))
ONE_MULTIPLY = ((63, 95, 255, 1055), (35, 45, 90, 400))
KEY_GENERATION = ((110, 115, 195, 318), (80, 80, 100, 160))
BFV = {
    "multiply+relinearize": ((21, 36, 174, 711), (2.6, 9.0, 50, 320)),
    "rotate": ((3.5, 12.4, 56, 363), (0.9, 3.1, 17, 145)),
    "encrypt": ((9.4, 19, 46, 127), (1.6, 2.8, 9.0, 32)),
    "decrypt": ((6.0, 6.5, 12, 41), (0.9, 1.3, 4.0, 18)),
    "multiply_plain": ((3.1, 8.0, 21, 76), (0.7, 1.8, 6.5, 33)),
}

# SEAL's default 128-bit primes, the special one last.
SEAL_BITS = {
    4096: [36, 36, 37],
    8192: [43, 43, 44, 44, 44],
    16384: [48] * 3 + [49] * 6,
    32768: [55] * 15 + [56],
}
