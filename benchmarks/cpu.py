"""Times BFV or CKKS on the CPU through `jax.jit(jax.vmap(...))`, beside SEAL if it is installed.

    python benchmarks/cpu.py             # one core; `pip install seal-python` adds SEAL
    python benchmarks/cpu.py --scaling   # 1, 2, 4, ... cores
    python benchmarks/cpu.py --ckks      # real vectors, from and to their slots

XLA sizes its thread pool when it starts, so each core count runs in a process of its own.
"""

import argparse
import contextlib
import importlib
import importlib.util
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import cpu_reals
import numpy as np
from figures import CKKS_DEPTHS, SEAL_BITS
from measure import Case, mapped

import jax_he as he
from jax_he import bfv
from jax_he.seal import default_parameters

PLAIN_MODULUS = 65537
OPERATIONS = ("multiply+relinearize", "rotate", "encrypt", "decrypt")
INSTRUCTION_SETS = ("best", "avx2", "portable")

# Seconds per ciphertext, by "degree operation" and then by library.
Timings = dict[str, dict[str, float]]


def default_primes(degree: int) -> list[int]:
    params = default_parameters(degree, PLAIN_MODULUS)
    return [*params.moduli, *params.special_moduli]


def our_cases(degree: int, a: np.ndarray, b: np.ndarray) -> list[Case]:
    params = default_parameters(degree, PLAIN_MODULUS)
    sk = bfv.secret_key(params)
    pk, keys = bfv.public_key(sk), bfv.evaluation_keys(sk, rotations=[1])
    message = bfv.encode(params, a)
    x, y = bfv.encrypt(pk, message), bfv.encrypt(pk, bfv.encode(params, b))

    def decoded(pt: bfv.Plaintext) -> np.ndarray:
        return np.asarray(bfv.decode(pt))

    def decrypted(ct: bfv.Ciphertext) -> np.ndarray:
        return decoded(bfv.decrypt(sk, ct))

    return [
        Case(mapped(lambda keys, x, y: bfv.multiply(x, y, keys), keys, x, y), decrypted),
        Case(mapped(lambda keys, x: bfv.rotate(x, 1, keys), keys, x), decrypted),
        Case(mapped(bfv.encrypt, pk, message), decrypted),
        Case(mapped(bfv.decrypt, sk, x), decoded),
    ]


def seal_cases(degree: int, a: np.ndarray, b: np.ndarray) -> list[Case]:
    seal = importlib.import_module("seal")
    primes = seal.CoeffModulus.BFVDefault(degree)
    if [prime.value() for prime in primes] != default_primes(degree):
        sys.exit(f"SEAL's default primes at degree {degree} are not the ones timed here.")
    params = seal.EncryptionParameters(seal.scheme_type.bfv)
    params.set_poly_modulus_degree(degree)
    params.set_coeff_modulus(primes)
    params.set_plain_modulus(PLAIN_MODULUS)
    context = seal.SEALContext(params)
    generator = seal.KeyGenerator(context)
    relin_keys, galois_keys = generator.create_relin_keys(), seal.GaloisKeys()
    generator.create_galois_keys([1], galois_keys)
    encoder, evaluator = seal.BatchEncoder(context), seal.Evaluator(context)
    encryptor = seal.Encryptor(context, generator.create_public_key())
    decryptor = seal.Decryptor(context, generator.secret_key())
    messages = [encoder.encode(row) for row in a]
    xs = [encryptor.encrypt(message) for message in messages]
    ys = [encryptor.encrypt(encoder.encode(row)) for row in b]

    def multiply(x: Any, y: Any) -> Any:
        product = evaluator.multiply(x, y)
        evaluator.relinearize_inplace(product, relin_keys)
        return product

    def decoded(pts: list[Any]) -> np.ndarray:
        return np.array([encoder.decode(pt) for pt in pts])

    def decrypted(cts: list[Any]) -> np.ndarray:
        return decoded([decryptor.decrypt(ct) for ct in cts])

    return [
        Case(lambda: list(map(multiply, xs, ys)), decrypted),
        Case(lambda: [evaluator.rotate_rows(x, 1, galois_keys) for x in xs], decrypted),
        Case(lambda: [encryptor.encrypt(message) for message in messages], decrypted),
        Case(lambda: [decryptor.decrypt(x) for x in xs], decoded),
    ]


def restricted_to(instruction_set: str) -> contextlib.AbstractContextManager[Any]:
    if instruction_set == "best":
        return contextlib.nullcontext()
    # The switch that tests use; it is not public.
    from jax_he._runtime.backend import Avoid, avoiding

    return avoiding(Avoid.AVX512 if instruction_set == "avx2" else Avoid.AVX512 | Avoid.AVX2)


def measure(options: argparse.Namespace) -> Timings:
    """The best of several calls, taken in turns so that both libraries meet the same load."""
    libraries: dict[str, Callable[..., list[Case]]] = {
        "jax-he": cpu_reals.our_cases if options.ckks else our_cases
    }
    if not options.scaling and importlib.util.find_spec("seal"):
        libraries["SEAL"] = cpu_reals.seal_cases if options.ckks else seal_cases
    # On one core, processor time leaves out whatever else the machine is running.
    clock = time.perf_counter if options.scaling else time.process_time
    timings: Timings = {}
    operations = cpu_reals.OPERATIONS if options.ckks else OPERATIONS
    for degree in options.degrees:
        generator, shape = np.random.default_rng(degree), (2, options.batch)
        if options.ckks:
            a, b = generator.uniform(-1, 1, (*shape, degree // 2))
        else:
            a, b = generator.integers(-100, 100, (*shape, degree), np.int64)
        rotated = np.roll(a.reshape(-1, degree // 2), -1, -1).reshape(a.shape)
        cases = {name: make(degree, a, b) for name, make in libraries.items()}
        for index, expected in enumerate([a * b, rotated, a, a]):
            best = timings[f"{degree} {operations[index]}"] = dict.fromkeys(cases, np.inf)
            for repeat in range(options.repeats + 1):
                for name, own in cases.items():
                    start = clock()
                    result = own[index].run()
                    seconds = (clock() - start) / options.batch
                    if repeat:  # The first call compiles, or fills SEAL's memory pool.
                        best[name] = min(best[name], seconds)
                    if repeat == options.repeats:
                        slots = own[index].slots(result)
                        np.testing.assert_allclose(slots, expected, 0, 1e-4, err_msg=name)
                    del result
    return timings


def measure_on(cores: Sequence[int]) -> Timings:
    os.sched_setaffinity(0, cores)  # The child inherits it.
    child = subprocess.run(
        [sys.executable, *sys.argv, "--child"],
        env={**os.environ, "JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(child.stdout)


def print_table(columns: list[str], rows: dict[str, list[str]]) -> None:
    table = [["N", "Operation", *columns], *(key.split() + cells for key, cells in rows.items())]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    for row in table:
        print("|", " | ".join(map(str.rjust, row, widths)), "|")


def print_comparison(timings: Timings) -> None:
    names = list(next(iter(timings.values())))
    rows = {key: [f"{1e6 * row[name]:.0f}" for name in names] for key, row in timings.items()}
    if "SEAL" in names:
        for key, row in timings.items():
            rows[key].append(f"{row['SEAL'] / row['jax-he']:.1f}")
    print_table([f"{name}, µs" for name in names] + ["Speed-up"] * ("SEAL" in names), rows)


def print_scaling(runs: dict[int, Timings]) -> None:
    def cell(key: str, timings: Timings) -> str:
        seconds = timings[key]["jax-he"]
        return f"{1e6 * seconds:.0f} ({runs[1][key]['jax-he'] / seconds:.1f}x)"

    rows = {key: [cell(key, timings) for timings in runs.values()] for key in runs[1]}
    print_table([f"Cores: {count}, µs" for count in runs], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--degrees", type=int, nargs="+", choices=SEAL_BITS)
    parser.add_argument("--ckks", action="store_true", help="time CKKS in place of BFV")
    parser.add_argument("--batch", type=int, default=16, help="ciphertexts in one call")
    parser.add_argument("--repeats", type=int, default=3, help="timed calls; the best counts")
    parser.add_argument("--instruction-set", choices=INSTRUCTION_SETS, default="best")
    parser.add_argument("--scaling", action="store_true", help="time jax-he on 1, 2, 4, ... cores")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    known = CKKS_DEPTHS if options.ckks else SEAL_BITS
    options.degrees = options.degrees or [*known]
    if not known.keys() >= set(options.degrees):
        parser.error(f"CKKS is timed at the degrees {[*known]}")
    if min(options.batch, options.repeats) < 1:
        parser.error("--batch and --repeats must be at least 1")
    if options.child:
        with he.backend("native"), restricted_to(options.instruction_set):
            print(json.dumps(measure(options)))
        return
    if not hasattr(os, "sched_setaffinity"):
        parser.error("figures per core need a system that can pin a process to cores, like Linux")

    cores = sorted(os.sched_getaffinity(0))
    print(f"Time per ciphertext in a batch of {options.batch}, best of {options.repeats}.\n")
    if options.scaling:
        counts = sorted({len(cores)} | {1 << i for i in range(len(cores).bit_length())})
        print_scaling({count: measure_on(cores[:count]) for count in counts})
    else:
        print_comparison(measure_on(cores[-1:]))


if __name__ == "__main__":
    main()
