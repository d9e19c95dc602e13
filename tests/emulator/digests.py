"""Prints a digest of each operation's result on each path of the CUDA kernels.

The output must be the same with the ordinary extension as with one built with
-DJAX_HE_EMULATE_CUDA=ON, whose "CPU" back end is the CUDA code. That checks the kernels' indexing,
bounds and barriers without a GPU: `make emulate` compares the two. JAX_HE_EXTENSION names a folder
to load the extension from. Arguments keep only the lines that contain one of them, but for
--slice, which runs a short list instead and requires it to take every path.
"""

import hashlib
import importlib.machinery
import importlib.util
import os
import pathlib
import sys

sys.path.insert(0, str(pathlib.Path(__file__).parent.parent))

from support import CUDA_PATHS, cases, chain
from support.sweeps import (
    ARITHMETICS,
    CARRY_LENGTHS,
    CONVOLUTION_SHAPES,
    DGT_SIZES,
    DOUBLE_HOISTING,
    KEYS,
    LIFTED_CHAINS,
    LONG_CHAINS,
    MIXED,
    PACKINGS,
    SHORT_BASES,
    SWITCHES,
    SWITCHES_IN_NTT_FORM,
    TRANSFORMS,
    WAYS,
    WITH_SCRATCH,
    WORD_BASES,
    bfv_cases,
    card_cases,
    dgt_cases,
    lifted_cases,
    long_chain_cases,
    many_keys_cases,
    mixed_cases,
    ring_cases,
    short_base_cases,
    word_cases,
)

from jax_he._diagnostics import paths
from jax_he._diagnostics.catalogue.tags import tag_cases
from jax_he._runtime import backend
from jax_he._runtime.cards import CARDS


def load_extension(folder):
    """An editable install would win over any search path."""
    spec = importlib.machinery.PathFinder.find_spec("_jax_he_native", [folder])
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def work():
    default, throughput, _, no_clusters, no_fusion = CUDA_PATHS
    for arithmetic in ARITHMETICS:
        for degree in (2**k for k in range(1, 18)):
            named = ring_cases(degree, arithmetic, 3 if degree <= 8192 else 2, limbs=2)
            label = f"{arithmetic} N={degree}"
            yield (
                label,
                named,
                named if degree <= 256 else ["forward", "inverse", "product"],
                throughput,
            )
            if degree in (8192, 32768):
                yield label, named, ["automorphism", "transformed automorphism"], throughput
            if degree in (4096, 8192):
                yield label, named, TRANSFORMS[3:], throughput
            if degree >= 8192:
                yield label, named, TRANSFORMS[: 3 if degree <= 16384 else 2], no_clusters
        yield f"{arithmetic} N=4096", ring_cases(4096, arithmetic, 1, limbs=1), TRANSFORMS, default
    for scheme in ("49-bit", "60-bit", "hybrid", "lower level"):
        for degree in (8, 256):
            named = bfv_cases(degree, scheme, 5)
            yield f"{scheme} BFV N={degree}", named, named, default
    for bits, count in ((55, 4), (49, 8), (49, 11), (55, 15), (30, 20), (60, 20)):
        named = cases.bfv_cases(chain(512, [bits] * count, [bits]), 65537, batch=2)
        yield f"{count} primes of {bits} bits", named, ["multiply"], throughput
    for bits, t in SHORT_BASES:
        yield f"short base {bits}", short_base_cases(512, bits, t), ["tensor"], default
    for name in LIFTED_CHAINS:
        yield f"lifted key, {name}:", lifted_cases(32, name), SWITCHES, default
    for scheme, degree, path in [
        ("49-bit", 4096, no_fusion),
        ("49-bit", 4096, throughput),
        ("60-bit", 4096, throughput),
        ("50-bit", 4096, default),
        ("lower level", 8192, throughput),
        ("lower level", 8192, no_clusters),
        ("56-bit", 16384, throughput),
        ("50-bit", 32768, throughput),
    ]:
        named = bfv_cases(degree, scheme, 2 if degree <= 8192 and path != default else 1)
        yield f"{scheme} BFV N={degree}", named, [n for n in WITH_SCRATCH if n in named], path
    for degree in (4096, 8192, 16384):  # with no more rows than the emulator has multiprocessors
        named = cases.sampling_cases(chain(degree, [50], [50]), batch=1)
        yield f"two primes N={degree}", named, KEYS, default
    for scheme in MIXED:
        for degree, batch, path in [(8, 5, default), (256, 5, default), (4096, 2, throughput)]:
            named = mixed_cases(degree, scheme, batch)
            yield f"mixed {scheme} N={degree}", named, named, path
    for scheme, degree, path in [
        ("SEAL's", 4096, no_fusion),
        ("SEAL's", 8192, throughput),
        ("hybrid", 8192, no_clusters),
        ("50-bit, lower level", 16384, throughput),
        ("SEAL's", 16384, no_clusters),
        ("SEAL's", 32768, throughput),
        ("hybrid", 65536, throughput),
    ]:
        yield (
            f"mixed {scheme} N={degree}",
            mixed_cases(degree, scheme, 1),
            SWITCHES_IN_NTT_FORM,
            path,
        )
    for name, card in CARDS.items():
        for degree in (8192, 16384):
            named = card_cases(degree, 1)
            yield f"{name} N={degree}", named, named, throughput._replace(card=card)
    for sizes in LONG_CHAINS:
        yield f"mixed {sizes}", long_chain_cases(128, *sizes), SWITCHES_IN_NTT_FORM[:1], default
    yield "mixed, 40 digits", long_chain_cases(8, 40, 1), DOUBLE_HOISTING, default
    named = many_keys_cases(64)
    yield "mixed", named, named, default
    for size in DGT_SIZES:
        named = dgt_cases(*size)
        yield f"dgt {size}", named, named, default
    for widths in WORD_BASES:
        named = word_cases(widths)
        yield f"{len(widths)} primes", named, named, default
    for name, description in PACKINGS.items():
        named = cases.packing_cases(*description)
        yield f"packing, {name}:", named, named, default
    for lengths in CARRY_LENGTHS:
        named = cases.carry_cases(*lengths)
        yield f"long integers {lengths}", named, named, default
    named = cases.carry_cases(70_000, 69_000, ((7,), (1,)))
    yield "long integers of many tiles", named, ["subtract", "fold"], default
    for shape in CONVOLUTION_SHAPES:
        named = cases.convolution_cases(*shape)
        yield f"long integers {shape}", named, named, default
    for degree, terms in ((8, 5), (256, 200), (8192, 1100)):  # one warp, two, and the most
        named = tag_cases(degree, terms)
        yield f"tags N={degree}", named, named, default


def short_work():
    """At the degrees that JAX_HE_EMULATED_DEGREES lists in CMakeLists.txt."""
    default, throughput, _, no_clusters, no_fusion = CUDA_PATHS
    for arithmetic in ("32-bit", "50-bit", "62-bit"):
        named = ring_cases(128, arithmetic, 2, limbs=2)
        yield (
            f"{arithmetic} N=128",
            named,
            named if arithmetic == "50-bit" else ["product"],
            default,
        )
    named = ring_cases(8192, "60-bit", 1, limbs=1)
    yield "60-bit N=8192", named, ["product", "automorphism"], throughput
    for path in (no_clusters, no_fusion):
        yield "60-bit N=8192", named, ["product"], path
    yield "50-bit N=4096", ring_cases(4096, "50-bit", 1, limbs=1), TRANSFORMS[:2], default
    named = bfv_cases(128, "60-bit", 2)
    yield "60-bit BFV N=128", named, [n for n in named if "," not in n and "long" not in n], default
    yield "60-bit BFV N=128", named, ["multiply", "matrix product"], no_fusion
    yield "50-bit BFV N=4096", bfv_cases(4096, "50-bit", 1), ["multiply"], throughput
    yield "50-bit BFV N=8192", bfv_cases(8192, "50-bit", 1), ["rotate"], throughput
    small = throughput._replace(card=CARDS["RTX 4090"])
    yield "RTX 4090 N=8192", bfv_cases(8192, "50-bit", 1), ["multiply"], small
    yield "lifted key", lifted_cases(128, "more sums than digits"), ["rotate"], default
    yield "two primes", cases.sampling_cases(chain(4096, [50], [50]), batch=1), KEYS[:1], default
    switches = SWITCHES_IN_NTT_FORM + DOUBLE_HOISTING
    yield "mixed N=128", mixed_cases(128, "hybrid", 2), switches, default
    yield "mixed N=128", mixed_cases(128, "hybrid", 2), switches[:1], no_fusion
    yield "mixed N=4096", mixed_cases(4096, "SEAL's", 1), SWITCHES_IN_NTT_FORM[:1], throughput
    yield "mixed, long", long_chain_cases(128, 17, 8), SWITCHES_IN_NTT_FORM[:1], default
    yield "long integers", cases.carry_cases(252, 253), ["fold"], default
    for label, named in {
        "dgt": dgt_cases(16, 62),
        "words": word_cases(WORD_BASES[0]),
        "packing": cases.packing_cases(*PACKINGS["every width"]),
        "long integers": cases.convolution_cases(3, 3, 128),
        "tags": tag_cases(256, 200),
    }.items():
        yield label, named, named, default


# On the CPU, scratch is only for as many elements as there are cores: too little to lift a key.
os.cpu_count = lambda: 64
if folder := os.environ.get("JAX_HE_EXTENSION"):
    load_extension(folder)
is_slice = sys.argv[1:] == ["--slice"]
for label, named, names, path in short_work() if is_slice else work():
    for name in names:
        line = f"{label} {name}, {path}:"
        if is_slice or len(sys.argv) == 1 or any(word in line for word in sys.argv[1:]):
            results = path._replace(platform="cpu").run(named[name].run, *named[name].fill())
            print(
                line,
                hashlib.sha256(b"".join(x.tobytes() for x in results)).hexdigest()[:16],
                flush=True,
            )
if folder and len(sys.argv) == 1:
    for name, card in CARDS.items():
        with backend.held_to(card):
            assert paths.survey() == WAYS[name], name
if is_slice and folder:
    counts = backend.extension().launch_counts()
    assert all(counts.values()), counts
