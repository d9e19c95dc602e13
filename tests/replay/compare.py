"""Holds other builds of the CPU kernels to Python's integers, and to this machine's bits.

Each argument is a command that starts a build of replay.cc, such as "qemu-aarch64 arm/replay".
The catalogue's cases run on the installed extension. Every custom call that they make is repeated
by every build on each of its paths, and must give the same bits. Where a case is small enough, its
result is then compared with its definition, which shares no code with any kernel.
"""

import collections
import functools
import pathlib
import shlex
import subprocess
import sys

import jax
import numpy as np

sys.path.insert(0, str(pathlib.Path(__file__).parent.parent))

from support import CPU, assert_none, cases, chain, sweeps

from jax_he._diagnostics.catalogue.tags import tag_cases
from jax_he._runtime import backend, sharding
from jax_he._runtime.backend import Avoid

PATHS = [Avoid(0), Avoid.AVX512, Avoid.AVX512 | Avoid.AVX2]
BUILDS = {
    command: subprocess.Popen(shlex.split(command), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    for command in sys.argv[1:]
}
EXTENSION = backend.extension()
repeated, faults = collections.Counter(), []


def numbers(*values):
    return np.array(values, np.int64).tobytes()


def text(name):
    return numbers(len(name)) + name.encode()


def describe(name, attributes, operands, results, in_place, wanted):
    """A call, as replay.cc reads it."""
    parts = [text(name), numbers(len(attributes))]
    parts += [text(key) + numbers(value) for key, value in sorted(attributes.items())]
    parts += [numbers(len(operands)), *(numbers(x.ndim, *x.shape) + x.tobytes() for x in operands)]
    parts += [numbers(len(results)), *(numbers(x.ndim, *x.shape) for x in results)]
    return b"".join([*parts, numbers(in_place, wanted)])


def repeat(name, attributes, in_place, operands, results):
    operands, results = jax.tree.map(np.asarray, (operands, results))
    arrays = jax.tree.leaves(results)
    # Scratch memory is a last result, which each path may use in its own way.
    has_scratch = len(arrays) > 1 and name in EXTENSION.scratch_rows | EXTENSION.scratch_words
    wanted = len(arrays) - has_scratch
    expected = b"".join(x.tobytes() for x in arrays[:wanted])
    for path in PATHS:
        avoiding = attributes | {"avoid": attributes["avoid"] | path.value}
        call = describe(name, avoiding, operands, arrays, in_place, wanted)
        for command, build in BUILDS.items():
            build.stdin.write(call)
            build.stdin.flush()
            if build.stdout.read(len(expected)) != expected:
                faults.append(f"{name} in {command}, avoiding {path.name}")
    repeated[name] += 1
    return results


def repeated_ffi_call(target, shapes, *, ffi_call=jax.ffi.ffi_call, **options):
    def call(*operands, **attributes):
        results = ffi_call(target, shapes, **options)(*operands, **attributes)
        name = target.removeprefix(backend.target_name(""))
        check = functools.partial(
            repeat, name, attributes, options.get("input_output_aliases") == {0: 0}
        )
        return jax.pure_callback(check, results, operands, results)

    return call


def small():
    """Degree 128 is the least at which every instruction set's vectors are used."""
    for arithmetic in ("32-bit", "50-bit", "62-bit"):
        yield arithmetic, sweeps.ring_cases(128, arithmetic, 2, limbs=2)
    for scheme in ("50-bit", "60-bit"):
        yield scheme, sweeps.bfv_cases(128, scheme, 1)
    yield "mixed", sweeps.mixed_cases(128, "hybrid", 1)
    yield "dgt", sweeps.dgt_cases(16, 62)
    yield "words", sweeps.word_cases(sweeps.WORD_BASES[0])
    yield "packing", cases.packing_cases(*sweeps.PACKINGS["every width"])
    yield "long integers", cases.carry_cases(28, 27) | cases.convolution_cases(3, 3, 128)
    yield "seeds", {"chacha": cases.chacha_case()}


def others():
    """Those with no definition, or too large for one: tiles, threads, long sums, and each pass."""
    yield "tags", tag_cases(256, terms=13)
    for arithmetic in ("32-bit", "50-bit", "62-bit"):
        for degree in (2, 16, 32, 64, 256, 32768):
            named = sweeps.ring_cases(degree, arithmetic, 1, limbs=1)
            yield f"{arithmetic} N={degree}", {"product": named["product"]}
    for label, named, names in [
        ("hybrid N=4096", sweeps.bfv_cases(4096, "hybrid", 3), sweeps.WITH_SCRATCH),
        ("20 primes", cases.bfv_cases(chain(32, [50] * 20, [50]), 65537), ["multiply", "round"]),
        ("mixed N=2048", sweeps.mixed_cases(2048, "SEAL's", 3), sweeps.DOUBLE_HOISTING),
        ("mixed, 40 digits", sweeps.long_chain_cases(32, 40, 2), sweeps.SWITCHES_IN_NTT_FORM),
    ]:
        yield label, {name: named[name] for name in names}


def check(title, case, by_definition):
    """First with random residues, and then with the largest."""
    for pattern in ("random", "q - 1"):
        arrays = case.fill(0, [cases.PATTERNS.index(pattern)] * len(case.operands))
        results = CPU.run(case.run, *arrays)
        assert_none([f"{title}: {fault}" for fault in faults])
        if by_definition:
            expected = case.by_definition(arrays)
            np.testing.assert_array_equal(cases.to_integers(results[0]), expected, title)


assert BUILDS, __doc__
jax.config.update("jax_cpu_enable_async_dispatch", False)
jax.ffi.ffi_call = repeated_ffi_call
# A callback cannot be partitioned, and there is one device.
sharding.partitioned = lambda body, _labels, operands, tables: body(operands, tables)

counts = collections.Counter()
for family in (small, others):
    for label, named in family():
        for name, case in named.items():
            by_definition = family is small and case.definition is not None
            check(f"{label} {name}", case, by_definition)
            counts[by_definition] += 1

# Entropy differs on every call, and the others have no kernel.
left_out = {"entropy", "end_graph", "refuse"}
assert repeated.keys() == EXTENSION.targets["cpu"].keys() - left_out, repeated
for command, build in BUILDS.items():
    build.communicate()
    assert build.returncode == 0, command
    print(f"{command}: the same bits in {repeated.total()} calls of {len(repeated)} operations")
print(f"{counts[True]} of the {counts.total()} cases were also compared with Python's integers")
