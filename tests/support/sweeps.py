"""The cases that the CUDA kernels are swept over, on a GPU and on the emulator."""

import functools

import jax_he as he
from jax_he._ops.packing import Packing
from support import CPU, cases, chain, launches, mixed_chain

ARITHMETICS = {
    "32-bit": [30, 23, 30],
    "48-bit": [48, 23, 48],
    "49-bit": [49, 31, 49],
    "50-bit": [50, 23, 50],
    "60-bit": [60, 51, 60],
    "62-bit": [62, 30, 61],
}

# The bits of the moduli and of the special ones, t, and a lower level if any.
SCHEMES = {
    "49-bit": ([49, 36, 48], [49], 65537, None),
    "50-bit": ([50, 50], [50], 2**33, None),
    "56-bit": ([55, 55, 55], [56], 65537, None),
    "60-bit": ([60, 30, 60], [60], 2**60 - 1, None),
    "hybrid": ([49] * 5, [49, 49], 786433, None),
    "lower level": ([49] * 4, [49], 65537, 2),
}

CAPTURE = {"xla_gpu_graph_min_graph_size": 1}


def sweep(paths, named_cases, names=None, label="", required=lambda name, path: set()):
    """`required(name, path)` gives the kernels that a case must launch."""
    lines = []
    for name in names or named_cases:
        case, kernels = named_cases[name], functools.partial(required, name)
        arrays = case.fill()
        expected = CPU.run(case.run, *arrays)
        for path in paths:
            lines += launches.compare(label + name, path, case.run, arrays, expected, kernels)
    return lines


def ring_cases(degree, arithmetic, batch, limbs=3):
    primes = he.primes(degree, ARITHMETICS[arithmetic][:limbs])
    return cases.ring_cases(cases.basis_of(degree, primes), batch)


def bfv_cases(degree, scheme, batch):
    bits, special_bits, t, limbs = SCHEMES[scheme]
    return cases.bfv_cases(chain(degree, bits, special_bits), t, limbs, batch)


TRANSFORMS = ["forward", "inverse", "product", "broadcast product", "transformed product"]
WITH_SCRATCH = ["encrypt zero", "phase", "tensor", "relinearize", "rotate", "multiply"]
WITH_SCRATCH += ["rotate hoisted"]
KEYS = ["secret key", "public key", "switching key"]


# For NTT form: the bits of the moduli and of the special ones, and a lower level if any.
MIXED = {
    "SEAL's": ([60, 40, 40], [60], None),
    "50-bit, lower level": ([58, 50, 25, 50], [58], 3),
    "hybrid": ([60, 40, 49, 55, 40], [49, 49], None),
    "floats": ([49, 40], [49], None),
    "one prime": ([60], [40], None),
}
SWITCHES_IN_NTT_FORM = ["NTT form: multiply", "NTT form: rotate"]
DOUBLE_HOISTING = ["NTT form: hoisted sums", "NTT form: add rotated"]
# Digits and special primes of each width that the tensor cores take, and of one that they do not.
LONG_CHAINS = [(40, 2), (41, 8), (34, 9), (50, 20), (43, 21), (127, 1)]


def mixed_cases(degree, scheme, batch):
    """With the operations on rings and keys that have a way of their own for a mixed basis."""
    bits, special_bits, limbs = MIXED[scheme]
    primes = mixed_chain(degree, bits, special_bits)
    others = cases.ring_cases(primes.basis, batch) | cases.sampling_cases(primes, batch)
    names = ["forward", "inverse", "product", "encrypt zero", "switching key"]
    return cases.ntt_form_cases(primes, limbs, batch) | {name: others[name] for name in names}


# How each card does a large batch at N = 4096, 8192, 16384 and 32768.
_UP_TO_COMPACT = ["block", "compact", "compact", "composed"]
_UP_TO_CLUSTERS = ["block", "compact", "cluster", "composed"]
WAYS = {
    "T4": {
        "transform": ["block", "composed", "composed", "composed"],
        "BFV product": ["composed", "compact", "composed", "composed"],
        "BFV key switch": ["composed"] * 4,
        "CKKS key switch": ["composed"] * 4,
    },
    "A100": {
        "transform": ["block", "block", "compact", "composed"],
        "BFV product": _UP_TO_COMPACT,
        "BFV key switch": ["block", "block", "compact", "composed"],
        "CKKS key switch": ["block", "block", "compact", "composed"],
    },
    "RTX 4090": {
        "transform": ["block", "block", "compact", "composed"],
        "BFV product": _UP_TO_COMPACT,
        "BFV key switch": _UP_TO_COMPACT,
        "CKKS key switch": _UP_TO_COMPACT,
    },
    "RTX 5090": {
        "transform": ["block", "cluster", "cluster", "composed"],
        "BFV product": ["block", "cluster", "cluster", "composed"],
        "BFV key switch": _UP_TO_CLUSTERS,
        "CKKS key switch": _UP_TO_CLUSTERS,
    },
}


def card_cases(degree, batch):
    """Both schemes' operations that have fused kernels, on primes for both arithmetics."""
    exact, approximate = bfv_cases(degree, "49-bit", batch), mixed_cases(degree, "SEAL's", batch)
    named = {f"BFV: {name}": exact[name] for name in WITH_SCRATCH}
    named |= {name: approximate[name] for name in [*SWITCHES_IN_NTT_FORM, "NTT form: rescale"]}
    return named | {"NTT form: hybrid": mixed_cases(degree, "hybrid", batch)["NTT form: multiply"]}


def long_chain_cases(degree, limbs, special):
    return cases.ntt_form_cases(mixed_chain(degree, [60] + [40] * (limbs - 1), [59] * special))


def many_keys_cases(degree):
    """In each arithmetic at its widest, for groups of elements of which one is short."""
    return cases.many_keys_cases(mixed_chain(degree, [60, 50, 50], [50]), batch=11)


def short_base_cases(degree, bits, t):
    return cases.evaluation_cases(chain(degree, bits, [50]), t, len(bits), 5)


# One to four primes, with and without a free modulus, and as many auxiliary primes as fit.
SHORT_BASES = [([49], 2**33), ([36, 36], 65537), ([50, 50], 65537), ([20, 49, 36], 257)]
SHORT_BASES += [([43, 43, 44, 44], 65537), ([50] * 4, 65537)]


# Degree and the largest prime's bits: no level, part of a warp, one tile, two, and the most.
DGT_SIZES = [(2, 31), (16, 62), (4096, 31), (2048, 62), (8192, 31), (4096, 62)]
DGT_SIZES += [(131072, 31), (131072, 62)]
# The bits of each prime.
WORD_BASES = [[30, 20, 30], [62] * 64]


def dgt_cases(degree, bits):
    """A prime of each class."""
    return cases.dgt_cases(degree, (*he.primes(degree, [bits]), 2 ** min(bits, 61) - 1))


def word_cases(widths):
    return cases.word_cases(cases.basis_of(512, he.primes(512, widths)))


EVERY_WIDTH = [2**bits - (bits % 2 and bits > 1) for bits in range(1, 65)]
# How rows are packed, how many there are, and the words of a residue.
PACKINGS = {
    "every width": (Packing.tight(8, EVERY_WIDTH), 70, 2),
    "most moduli": (Packing.tight(2, EVERY_WIDTH + EVERY_WIDTH[::-1]), 130, 2),
    "narrow": (Packing.tight(8, EVERY_WIDTH[:32]), 40, 1),
    "whole words": (Packing.whole_words(64, [97, 2**60 - 93]), 3, 2),
    "single residues": (Packing.tight(1, [65537]), 9, 2),
}


# Words of two operands: around a warp's first 28, and around tiles of 252.
CARRY_LENGTHS = [(1, 1), (28, 27), (3, 29), (251, 251), (252, 253), (504, 504), (1500, 700)]
# Rows, primes and degree.
CONVOLUTION_SHAPES = [(1, 3, 2), (1, 3, 1024), (1, 4, 256), (9, 3, 2)]
CONVOLUTION_SHAPES += [(rows, primes, 128) for rows in (3, 5, 7, 9) for primes in (3, 4)]


# The bits of the moduli, those of the special one, and the level.
LIFTED_CHAINS = {
    "whole groups": ([55] * 15, 56, 15),
    "49-bit": ([49] * 17, 49, 17),
    "lower level": ([55] * 15, 56, 9),
    "more sums than digits": ([60] * 7, 60, 7),
    "mixed, the special prime alone": ([60, 25, 50, 60, 30, 60, 49, 60, 58], 40, 9),
    "most primes": ([60] * 29, 60, 29),
}
SWITCHES = ["relinearize", "rotate", "multiply"]


def lifted_cases(degree, name, more=1):
    """In a batch of so many `more` than the least for which the key is lifted."""
    bits, special, limbs = LIFTED_CHAINS[name]
    scheme = chain(degree, bits, [special])
    batch = scheme.choose_lifting(limbs).attributes["lifted_batch"] + more
    return cases.evaluation_cases(scheme, 65537, limbs, batch)
