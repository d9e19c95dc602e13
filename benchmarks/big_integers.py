"""Times big products and Gentry-Halevi on the default device, beside GMP on one core.

    python benchmarks/big_integers.py                        # dimensions 2048 and 8192
    python benchmarks/big_integers.py --dimensions 32768 --keys DIRECTORY
    python benchmarks/big_integers.py --dimensions 32768 --skip-slow-gmp
    python benchmarks/big_integers.py --butterflies          # also compares the two kinds of prime

With --keys, a key pair is made once and kept there. Every timed result is checked against GMP. With
--skip-slow-gmp, GMP neither encrypts nor recrypts, and checks our ciphertexts by decrypting them.
"""

import argparse
import functools
import operator
import pathlib
import time
from collections.abc import Callable
from typing import Any

import gmpy2
import jax
from gentry_halevi_gmp import Scheme
from measure import Table, require
from reproduction.shivdikar import time_reductions

import jax_he as he
from jax_he import bigint
from jax_he import gentry_halevi as gh
from jax_he._ops import convolution

_ROUNDS = 7
_ROUND_SECONDS = 0.05
_MOST_SECONDS = 10
_CHAIN_BITS = 1 << 25  # that the factors of a chain of products have together
# The primes that a digit is transformed by, and its bits. Beyond 2^20 bits, the one prime needs
# digits shorter than 24 bits.
_OUR_DIGITS, _PAPER_DIGITS = (3, 64), (1, 24)


def best(
    clock: Callable[[], float], function: Callable[..., Any], *arguments: Any
) -> tuple[float, Any]:
    """The least milliseconds per call over several rounds, and the last result."""
    times: list[float] = []
    calls, deadline = 1, clock() + _MOST_SECONDS
    while len(times) < _ROUNDS and clock() < deadline:
        start = clock()
        for _ in range(calls):
            result = function(*arguments)
        jax.block_until_ready(result)
        times.append((clock() - start) / calls)
        calls = max(1, round(_ROUND_SECONDS / max(min(times), 1e-6)))
    return 1e3 * min(times), result


def compare(
    name: str, ours: tuple[Any, ...], gmp: tuple[Any, ...] | None, operations: int = 1
) -> tuple[Any, Any]:
    """Prints a row for two calls, each a function and its arguments, and returns their results.

    On the CPU both are given the process's CPU time, so that XLA's threads count in full.
    """
    function, *arguments = ours
    compiled = jax.jit(function).lower(*arguments).compile()
    clock = time.process_time if jax.default_backend() == "cpu" else time.perf_counter
    our_time, result = best(clock, compiled, *arguments)
    row, expected = f"{name:30}{our_time / operations:12.3f}", None
    if gmp:
        gmp_time, expected = best(time.process_time, *gmp)
        row += f"{gmp_time / operations:12.3f}{gmp_time / our_time:8.1f}"
    print(row, flush=True)
    return result, expected


def multiply(log_bits: int) -> None:
    """One product for each call, and then a chain in one `jit`, which leaves out the call's cost.

    The chain cuts each product to its low half. Its factors differ, so no transform is shared.
    """
    bits, state = 1 << log_bits, gmpy2.random_state(log_bits)
    length = min(max(_CHAIN_BITS // bits, 4), 32)
    values = [gmpy2.mpz_urandomb(state, bits) for _ in range(length + 1)]
    factors, name = (
        [bigint.from_int(value, bits) for value in values],
        f"multiply 2^{log_bits} bits",
    )

    def ours(factors: list[bigint.Integer]) -> bigint.Integer:
        return functools.reduce(lambda x, y: (x * y).resize(bits), factors)

    def gmp(values: list[Any]) -> Any:
        return functools.reduce(lambda a, b: gmpy2.f_mod_2exp(a * b, bits), values)

    result, expected = compare(name, (operator.mul, *factors[:2]), (operator.mul, *values[:2]))
    require(bigint.to_int(result) == expected, f"the product of 2^{log_bits} bits")
    result, expected = compare(f"{name}, chained", (ours, factors), (gmp, values), length)
    require(bigint.to_int(result) == expected, f"the chain of products of 2^{log_bits} bits")


def empty_call() -> None:
    """What JAX takes to run any program, which a short product's whole call cannot go below."""
    result, _ = compare(
        "a call that adds two scalars", (operator.add, *jax.device_put((1, 2))), None
    )
    require(result == 3, "the sum of two scalars")


def butterflies(steps: int = 500) -> Table:
    """Our primes with the CRT against the paper's one prime, by their arithmetic alone.

    A transform has two places for each digit of a factor, so one butterfly a digit in each stage.
    """
    table = Table("Butterflies in registers", ["10^9 / s", "ps a bit and stage"])
    for name, by_prime in time_reductions("butterflies", steps, convolution.PRIMES[0]).items():
        ((prime, nanoseconds),) = by_prime.items()
        primes, digit_bits = _OUR_DIGITS if prime in convolution.PRIMES else _PAPER_DIGITS
        table.add(name, 1 / nanoseconds, 1e3 * nanoseconds * primes / digit_bits)
    return table


def key_pair(dimension: int, directory: pathlib.Path | None) -> tuple[gh.SecretKey, gh.PublicKey]:
    path = directory and directory / f"gentry-halevi-{dimension}.safetensors"
    if path and path.exists():
        return he.load(path, security=None)
    start = time.perf_counter()
    keys = gh.keygen(gh.Parameters(dimension=dimension, security=None))
    print(f"{f'dimension {dimension}: keygen':30}{1e3 * (time.perf_counter() - start):12.0f}")
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        he.save(path, keys, allow_secret=True)
    return keys


def gentry_halevi(sk: gh.SecretKey, pk: gh.PublicKey, *, slow_gmp: bool) -> None:
    gmp, name = Scheme(sk, pk), f"dimension {pk.params.dimension}"
    if slow_gmp:  # This also makes GMP's tables, before anything is timed.
        require(gmp.decrypt(gmp.encrypt(1)) == 1, "GMP's encryption")
        require(sum(map(gmp.decrypt, gmp.selectors[0])) == 2, "a block's selectors")
    ct, _ = compare(f"{name}: encrypt", (gh.encrypt, pk, 1), (gmp.encrypt, 1) if slow_gmp else None)
    require(gmp.decrypt(value := gmp.read(ct)) == 1, "an encryption")
    bit, expected = compare(f"{name}: decrypt", (gh.decrypt, sk, ct), (gmp.decrypt, value))
    require(bit == expected, "a decryption")
    theirs = (gmp.recrypt, value) if slow_gmp else None
    fresh, expected = compare(f"{name}: recrypt", (gh.recrypt, pk, ct), theirs)
    require(not slow_gmp or gmp.read(fresh) == expected, "a recryption")
    # Unlike GMP's, our decryption also refuses a ciphertext with too much noise.
    for what, result in {"a recryption": fresh, "an AND of recrypted bits": fresh * fresh}.items():
        require(gmp.decrypt(gmp.read(result)) == gh.decrypt(sk, result) == 1, what)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times big integers beside GMP.")
    parser.add_argument("--log-bits", type=int, nargs="*", default=[20, 24])
    parser.add_argument("--dimensions", type=int, nargs="*", default=[2048, 8192])
    parser.add_argument("--keys", type=pathlib.Path, help="a directory that keeps the key pairs")
    parser.add_argument("--skip-slow-gmp", action="store_true", help="its encrypt and recrypt")
    parser.add_argument("--butterflies", action="store_true", help="needs nvcc, or C++ for a CPU")
    options = parser.parse_args()
    print(f"{jax.devices()[0].device_kind}, {he.active_backend()} back end, {gmpy2.mp_version()}")
    print(f"{'milliseconds':30}{'jax-he':>12}{'GMP':>12}{'ratio':>8}")
    empty_call()
    for log_bits in options.log_bits:
        multiply(log_bits)
    for dimension in options.dimensions:
        gentry_halevi(*key_pair(dimension, options.keys), slow_gmp=not options.skip_slow_gmp)
    if options.butterflies:
        print(f"\n{butterflies()}")


if __name__ == "__main__":
    main()
