"""The NTT and the fused product."""

import math
import operator
from collections.abc import Callable, Iterator

import figures
import jax
import numpy as np
from measure import Table, require_as_on_cpu, size_in_bytes, timed

import jax_he as he

_CALL_BYTES = 512 << 20
_PRIMES = 8
_CHAIN = 101  # odd, so that the result is not the input


def random_polys(
    degree: int, bits: int, count: int, primes: int = _PRIMES, seed: int = 0
) -> he.Poly:
    """Products of a few random polynomials and many random scalars, which are quick to make."""
    ring = he.Ring(degree, he.primes(degree, [bits] * primes))
    generator, distinct = np.random.default_rng(seed), math.gcd(count, 8)
    polys = he.Poly(ring, generator.integers(0, min(ring.moduli), (distinct, primes, degree)))
    return (polys * generator.integers(1, 1 << 62, (count // distinct, 1))).reshape(count)


def _time_checked(function: Callable[..., he.Poly], *polys: he.Poly) -> tuple[float, he.Poly]:
    """Times a call, and checks its first and last results."""
    microseconds, result = timed(function, *polys)
    ends = jax.jit(lambda values: [he.stack([x[0], x[-1]]) for x in values])([result, *polys])
    require_as_on_cpu(ends[0], function, *ends[1:])
    return microseconds, result


def _per_limb(degree: int, bits: int) -> dict[str, float]:
    count = _CALL_BYTES // (_PRIMES * degree * (4 if bits <= 30 else 8))
    a, b = (random_polys(degree, bits, count, seed=seed) for seed in (1, 2))
    forward, spectrum = _time_checked(he.ntt, a)
    times = {
        "forward": forward,
        "inverse": _time_checked(he.intt, spectrum)[0],
        "product": _time_checked(operator.mul, a, b)[0],
    }
    return {name: time / (count * _PRIMES) for name, time in times.items()}


def copy_bandwidth() -> float:
    """GB/s, read plus written, of a device copy as large as one call's operand."""
    data = jax.tree.leaves(random_polys(4096, 60, _CALL_BYTES // (_PRIMES * 4096 * 8)))[0]
    return 2e-3 * size_in_bytes(data) / timed(lambda x: x.copy(), data)[0]


def throughput() -> Iterator[Table]:
    for bits in (60, 49, 30):
        table = Table(
            f"{bits}-bit NTT, us per limb (512 MiB a call, 8 primes)", figures.NTT_DEGREES
        )
        for degree in table.columns:
            for name, time in _per_limb(degree, bits).items():
                table.add(name, time)
        table.add("peer", *figures.NTT_PEER[bits])
        table.add("floor", *figures.NTT_FLOOR[bits])
        yield table


def small_rings() -> Iterator[Table]:
    table = Table("Small rings, time over a copy's", (64, 128, 256, 512, 1024, 2048))
    copy_per_byte = 2e-3 / copy_bandwidth()
    for bits in (60, 49, 30):
        for degree in table.columns:
            times, limb_bytes = _per_limb(degree, bits), degree * (4 if bits <= 30 else 8)
            for name in ("forward", "inverse"):
                table.add(f"{bits}-bit {name}", times[name] / (limb_bytes * copy_per_byte))
    yield table


def _chained(degree: int, count: int, length: int) -> float:
    """Microseconds for each of a chain of 60-bit transforms, forward and inverse in turn."""

    def chain(poly: he.Poly) -> he.Poly:
        for _ in range(length):
            poly = he.intt(poly) if poly.ntt_form else he.ntt(poly)
        return poly

    return _time_checked(chain, random_polys(degree, 60, count, primes=1))[0] / length


def latency() -> Iterator[Table]:
    table = Table("One 60-bit NTT, chained in one jit, us", figures.LATENCY_DEGREES)
    table.add("ours", *(_chained(degree, 1, _CHAIN) for degree in table.columns))
    table.add("peer", *figures.ONE_NTT_PEER)
    yield table


def batch_sizes() -> Iterator[Table]:
    table = Table(
        "60-bit NTT by batch size, chained in one jit, us a call", [1 << k for k in range(16)]
    )
    # Timing keeps the operand and two results, and the allocator needs some slack.
    most_words = jax.devices()[0].memory_stats()["bytes_limit"] / (3.5 * 8)
    for degree in figures.LATENCY_DEGREES:
        for count in table.columns:
            length = 41 if count * degree <= 1 << 23 else 1
            fits = count * degree <= most_words
            table.add(f"N = {degree}", _chained(degree, count, length) if fits else None)
    yield table
