"""Times big products and Gentry-Halevi on the default device, beside GMP on one core.

    python benchmarks/big_integers.py                        # dimensions 2048 and 8192
    python benchmarks/big_integers.py --dimensions 32768 --keys DIRECTORY

With --keys, a key pair is made once and kept there. Every timed result is checked against GMP.
"""

import argparse
import operator
import pathlib
import time
from collections.abc import Callable
from typing import Any

import gmpy2
import jax
from gentry_halevi_gmp import Scheme
from measure import require

import jax_he as he
from jax_he import bigint
from jax_he import gentry_halevi as gh

_ROUNDS = 7
_ROUND_SECONDS = 0.05
_MOST_SECONDS = 10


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


def compare(name: str, ours: tuple[Any, ...], gmp: tuple[Any, ...]) -> tuple[Any, Any]:
    """Prints a row for two calls, each a function and its arguments, and returns their results.

    On the CPU both are given the process's CPU time, so that XLA's threads count in full.
    """
    function, *arguments = ours
    compiled = jax.jit(function).lower(*arguments).compile()
    clock = time.process_time if jax.default_backend() == "cpu" else time.perf_counter
    our_time, result = best(clock, compiled, *arguments)
    gmp_time, expected = best(time.process_time, *gmp)
    print(f"{name:26}{our_time:12.3f}{gmp_time:12.3f}{gmp_time / our_time:8.1f}", flush=True)
    return result, expected


def multiply(log_bits: int) -> None:
    bits, state = 1 << log_bits, gmpy2.random_state(log_bits)
    a, b = (gmpy2.mpz_urandomb(state, bits) for _ in range(2))
    x, y = bigint.from_int(a, bits), bigint.from_int(b, bits)
    result, expected = compare(
        f"multiply 2^{log_bits} bits", (operator.mul, x, y), (operator.mul, a, b)
    )
    require(bigint.to_int(result) == expected, f"the product of 2^{log_bits} bits")


def key_pair(dimension: int, directory: pathlib.Path | None) -> tuple[gh.SecretKey, gh.PublicKey]:
    path = directory and directory / f"gentry-halevi-{dimension}.safetensors"
    if path and path.exists():
        return he.load(path, security=None)
    keys = gh.keygen(gh.Parameters(dimension=dimension))
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        he.save(path, keys, allow_secret=True)
    return keys


def gentry_halevi(sk: gh.SecretKey, pk: gh.PublicKey) -> None:
    gmp, name = Scheme(sk, pk), f"dimension {pk.params.dimension}"
    ct, theirs = compare(f"{name}: encrypt", (gh.encrypt, pk, 1), (gmp.encrypt, 1))
    require(gmp.decrypt(value := gmp.read(ct)) == gmp.decrypt(theirs) == 1, "an encryption")
    bit, expected = compare(f"{name}: decrypt", (gh.decrypt, sk, ct), (gmp.decrypt, value))
    require(bit == expected, "a decryption")
    fresh, expected = compare(f"{name}: recrypt", (gh.recrypt, pk, ct), (gmp.recrypt, value))
    require(gmp.read(fresh) == expected, "a recryption")
    require(gh.decrypt(sk, fresh * fresh) == 1, "an AND of recrypted bits")


def main() -> None:
    parser = argparse.ArgumentParser(description="Times big integers beside GMP.")
    parser.add_argument("--log-bits", type=int, nargs="*", default=[20, 24])
    parser.add_argument("--dimensions", type=int, nargs="*", default=[2048, 8192])
    parser.add_argument("--keys", type=pathlib.Path, help="a directory that keeps the key pairs")
    options = parser.parse_args()
    print(f"{jax.devices()[0].device_kind}, {he.active_backend()} back end, {gmpy2.mp_version()}")
    print(f"{'milliseconds':26}{'jax-he':>12}{'GMP':>12}{'ratio':>8}")
    for log_bits in options.log_bits:
        multiply(log_bits)
    for dimension in options.dimensions:
        gentry_halevi(*key_pair(dimension, options.keys))


if __name__ == "__main__":
    main()
