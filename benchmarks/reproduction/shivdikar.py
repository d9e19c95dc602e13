"""Shivdikar et al. (2022), Table IV and Figure 4. Published times are in microseconds."""

import functools
import os
import pathlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import jax
from measure import Table

import jax_he as he
from reproduction.bench import Bench

# By the degree and the bits of the prime, then by the card: forward and inverse.
TRANSFORMS = {
    (16384, 30): {"V100": (8.7, 10.0)},
    (65536, 30): {"V100": (13.1, 13.4)},
    (16384, 62): {"V100": (11.5, 11.9), "A100": (13.3, 10.9)},
    (65536, 62): {"V100": (16.4, 17.3), "A100": (16.5, 18.7)},
}

# Figure 4 has the first three sizes; the others are where jax-he's arithmetic changes.
REDUCTION_BITS = (28, 29, 30, 50, 60, 62)
# Figure 4 is a plot. This is the one figure that the text gives for it.
SPEED_UP_OVER_CLASSICAL = {30: 1.22}
# The paper's example of a prime for which a Barrett reduction needs two corrections.
_AWKWARD_PRIME = 994705409

SOURCE = pathlib.Path(__file__).with_name("reductions.cu")
FLAGS = ["-std=c++17", "-O3", f"-I{SOURCE.parents[2] / 'include'}"]
# On the CPU the methods are compared as scalar code, and a product must not fuse with a later sum.
_HOST_FLAGS = ["-x", "c++", "-march=native", "-fno-tree-vectorize", "-ffp-contract=off"]


def _compiler() -> list[str]:
    if jax.default_backend() == "gpu":
        name, flags = os.environ.get("CUDACXX", "nvcc"), ["-arch=native"]
    else:
        name, flags = os.environ.get("CXX", "c++"), _HOST_FLAGS
    if not shutil.which(name):
        raise SystemExit(f"This compiles {SOURCE.name}, but there is no {name} on the PATH.")
    return [name, *flags]


@functools.cache
def start_build() -> Future[bytes]:
    """Compiles the program beside whatever the caller does next."""

    def build() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            program = pathlib.Path(folder, "reductions")
            subprocess.run([*_compiler(), *FLAGS, str(SOURCE), "-o", str(program)], check=True)
            return program.read_bytes()

    return ThreadPoolExecutor(1).submit(build)


def time_reductions(*arguments: int | str) -> dict[str, dict[int, float]]:
    """Nanoseconds by method and prime. The program checks every result, and says what is wrong."""
    with tempfile.TemporaryDirectory() as folder:
        program = pathlib.Path(folder, "reductions")
        program.write_bytes(start_build().result())
        program.chmod(0o700)
        output = subprocess.check_output([str(x) for x in (program, *arguments)], text=True)
    times: dict[str, dict[int, float]] = {}
    for name, prime, nanoseconds in (line.split("\t") for line in output.splitlines()):
        times.setdefault(name, {})[int(prime)] = float(nanoseconds)
    return times


def reductions(bench: Bench) -> Table:
    primes = [_AWKWARD_PRIME if bits == 30 else he.primes(2, [bits])[0] for bits in REDUCTION_BITS]
    # Only checked: a Barrett quotient loses most to a modulus just above a power of two.
    smallest = [(101 << bits - 1) // 100 | 1 for bits in REDUCTION_BITS]
    times = time_reductions(50 if bench.quick else 250 if bench.brief else 2000, *primes, *smallest)
    table = Table("Shivdikar, Figure 4: a modular product by bits, ps", REDUCTION_BITS)
    for name, by_prime in times.items():
        table.add(name, *(1e3 * by_prime[q] if q in by_prime else None for q in primes))
    ratio = "classical over Shivdikar"
    table.add(f"{ratio}, paper (V100)", *map(SPEED_UP_OVER_CLASSICAL.get, REDUCTION_BITS))
    table.add(ratio, *(times["classical Barrett"][q] / times["Shivdikar"][q] for q in primes))
    return table


def tables(bench: Bench) -> Iterator[Table]:
    sets = bench.sizes(TRANSFORMS)
    table = Table(
        "Shivdikar, Table IV: one NTT by N / bits, us", [f"{n} / {bits}" for n, bits in sets]
    )
    measured = bench.transforms((he.Ring(n, he.primes(n, [bits])), 1) for n, bits in sets)
    for (degree, bits), times in zip(sets, measured, strict=True):
        for i, name in enumerate(("forward", "inverse")):
            for card in ("V100", "A100"):
                published = TRANSFORMS[degree, bits].get(card)
                table.add(f"{name}, paper ({card})", published[i] if published else None)
            table.add(f"{name}, jax-he", times[i])
    yield table
    yield reductions(bench)
