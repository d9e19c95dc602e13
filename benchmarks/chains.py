"""Times chains of primes for the presets, on the default device.

Each candidate has no more bits than the 128-bit preset, and the fewest primes of its kind that
reach the depth of SEAL's default moduli. A preset takes any t, so that must hold at 17, 20 and 30
bits. Depth is measured by squaring until the budget is gone, and times at t = 65537.
"""

import argparse
import dataclasses
import functools
import itertools
import operator
from collections import Counter
from collections.abc import Iterator

import figures
import jax
import numpy as np
from figures import PLAIN_MODULUS
from measure import Table, require
from schemes import Workload, seal_parameters

import jax_he as he
from jax_he import bfv

# The widest primes of the floating-point kernels, and of the integer ones.
_WIDTHS = (50, 60)
_SPECIAL_COUNTS = (1, 2, 3)
_LEAST_BITS = 24
_TRIALS = 4
# Each has slots at every degree.
_PLAIN_MODULI = (PLAIN_MODULUS, 786433, 1073479681)


@functools.cache
def _depth(params: bfv.Parameters) -> int:
    """How many squarings all of a few ciphertexts survive."""
    square, budget, t = jax.jit(bfv.square), jax.jit(bfv.noise_budget), params.plain_modulus
    sk = bfv.secret_key(params)
    keys, done = bfv.evaluation_keys(sk), 0
    values = np.random.default_rng(0).integers(0, t, (_TRIALS, params.degree))
    x = bfv.encrypt(bfv.public_key(sk), bfv.encode(params, values, signed=False))
    while budget(sk, x := square(x, keys)).min():
        values, done = values * values % t, done + 1
        found = bfv.decode(bfv.decrypt(sk, x), signed=False)
        require(np.array_equal(found, values), f"square {done} of {params}")
    return done


def depths(params: bfv.Parameters) -> Iterator[int]:
    return (_depth(dataclasses.replace(params, plain_modulus=t)) for t in _PLAIN_MODULI)


def _spread(bits: int, count: int) -> list[int]:
    return [(bits + i) // count for i in range(count)]


def _sizes(total: int, width: int, count: int, special: int) -> Iterator[list[int]]:
    """Primes that are all alike; then wide moduli, with what is left for the special primes."""
    yield _spread(min(total, width * (count + special)), count + special)
    if _LEAST_BITS * special <= (left := total - width * count) < width * special:
        yield [width] * count + _spread(left, special)


def _parameters(degree: int, sizes: list[int], special: int) -> bfv.Parameters:
    primes = he.primes(degree, sizes)
    return bfv.Parameters(
        degree=degree,
        moduli=primes[:-special],
        special_moduli=primes[-special:],
        plain_modulus=PLAIN_MODULUS,
    )


def candidates(degree: int, least_depths: list[int]) -> Iterator[bfv.Parameters]:
    seal_bits, preset = figures.SEAL_BITS[degree], bfv.Parameters.preset(degree, PLAIN_MODULUS)
    total = sum(prime.bit_length() for prime in (*preset.moduli, *preset.special_moduli))
    # A level takes about 30 bits, so no chain with that many fewer than SEAL's is as deep.
    least_bits = sum(sorted(seal_bits)[:-1]) - 30
    for width, special in itertools.product(_WIDTHS, _SPECIAL_COUNTS):
        chains = (
            _parameters(degree, sizes, special)
            for count in range(special, total // width + 2)
            for sizes in _sizes(total, width, count, special)
            if sum(sizes[:count]) >= least_bits and min(sizes) >= _LEAST_BITS
        )
        deep = (x for x in chains if all(map(operator.ge, depths(x), least_depths)))
        yield from itertools.islice(deep, 1)


def _describe(params: bfv.Parameters) -> str:
    groups = (Counter(map(int.bit_length, x)) for x in (params.moduli, params.special_moduli))
    return " | ".join(" ".join(f"{n}x{bits}" for bits, n in sorted(x.items())) for x in groups)


def table(degree: int, batch: int) -> Table:
    seal, preset = seal_parameters(degree), bfv.Parameters.preset(degree, PLAIN_MODULUS)
    chains = {_describe(params): params for params in candidates(degree, list(depths(seal)))}
    chains |= {_describe(params): params for params in (seal, preset)}
    operations = ["multiply+relinearize", "rotate", "encrypt"]
    result = Table(
        f"N = {degree}: bits of the moduli | special primes; us for each of a batch of {batch}",
        [*(f"depth, {t.bit_length()}" for t in _PLAIN_MODULI), "multiply", "rotate", "encrypt"],
    )
    for name, params in chains.items():
        marks = [mark for mark, x in (("SEAL", seal), ("preset", preset)) if _describe(x) == name]
        work = Workload(params, batch)
        result.add(", ".join([name, *marks]), *depths(params), *map(work.time, operations))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    degrees = figures.BFV_DEGREES
    parser.add_argument("--degrees", type=int, nargs="+", choices=degrees, default=degrees)
    parser.add_argument("--batch", type=int, default=128 if jax.default_backend() == "gpu" else 4)
    options = parser.parse_args()
    print(f"{jax.devices()[0].device_kind}, {he.active_backend()} back end\n")
    for degree in options.degrees:
        print(table(degree, options.batch), flush=True)


if __name__ == "__main__":
    main()
