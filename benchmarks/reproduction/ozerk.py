"""Özerk et al. (2021), Tables 6 and 7. Published times are for a Tesla V100, in microseconds."""

import dataclasses
import functools
import math
from collections.abc import Iterator

from measure import Table, require

import jax_he as he
from jax_he import bfv
from reproduction.bench import Bench, random_message, require_message

# By the bits of the prime and the degree: forward and inverse.
TRANSFORMS = {
    30: {
        2048: (7, 7.5),
        4096: (11.5, 13),
        8192: (22.5, 14.5),
        16384: (25.5, 16.3),
        32768: (27.7, 18.3),
        65536: (39, 20.7),
    },
    55: {
        2048: (12.5, 12.5),
        4096: (22.5, 15.5),
        8192: (27, 18),
        16384: (29, 21),
        32768: (39, 23),
    },
}

# By the degree, the bits of the modulus and its primes, the special one included.
OPERATIONS = ("key generation", "encrypt", "decrypt")
SCHEME = {
    (4096, 109, 3): (123.86, 85.82, 79.46),
    (8192, 152, 4): (135.81, 99.93, 87.46),
    (16384, 237, 5): (176.64, 119.26, 104.13),
    (32768, 496, 9): (273.73, 276.10, 160.05),
    (32768, 880, 16): (427.81, 514.73, 246.48),
}


def parameters(degree: int, bits: int, count: int) -> bfv.Parameters:
    """The paper gives only the total, so the primes share it evenly."""
    primes = he.primes(degree, [(bits + i) // count for i in range(count)])
    require(math.prod(primes).bit_length() == bits, f"the size of the modulus {primes}")
    return bfv.Parameters(
        degree=degree, moduli=primes[:-1], special_moduli=primes[-1:], plain_modulus=1024
    )


def _key_pair(params: bfv.Parameters) -> tuple[bfv.SecretKey, bfv.PublicKey]:
    sk = bfv.secret_key(params)
    return sk, bfv.public_key(sk)


def _time_scheme(bench: Bench, params: bfv.Parameters) -> tuple[float, float, float]:
    values, message = random_message(params, 0)
    generation, (sk, pk) = bench.time(functools.partial(_key_pair, params))
    encryption, x = bench.time(bfv.encrypt, pk, message, repeats=4)
    decryption, decrypted = bench.time(bfv.decrypt, sk, x, repeats=4)
    require_message(decrypted, values, "key generation, encryption or decryption")
    return generation, encryption, decryption


def tables(bench: Bench) -> Iterator[Table]:
    for bits, published in TRANSFORMS.items():
        table = Table(f"Özerk, Table 6: one {bits}-bit NTT by N, us", bench.sizes(published))
        measured = bench.transforms((he.Ring(n, he.primes(n, [bits])), 1) for n in table.columns)
        for degree, times in zip(table.columns, measured, strict=True):
            for name, theirs, ours in zip(
                ("forward", "inverse"), published[degree], times, strict=True
            ):
                table.add(f"{name}, paper (V100)", theirs)
                table.add(f"{name}, jax-he", ours)
        yield table

    sets = bench.sizes(SCHEME)
    table = Table("Özerk, Table 7: BFV by N / bits, us", [f"{n} / {bits}" for n, bits, _ in sets])
    for sizes in sets:
        params = parameters(*sizes)
        usual = _time_scheme(bench, params)
        like_the_paper = dataclasses.replace(params, error="gaussian", generator="salsa20")
        with_samplers = None if bench.brief else _time_scheme(bench, like_the_paper)
        for i, name in enumerate(OPERATIONS):
            table.add(f"{name}, paper (V100)", SCHEME[sizes][i])
            table.add(f"{name}, jax-he", usual[i])
            if with_samplers and name != "decrypt":
                table.add(f"{name}, jax-he with Salsa20 and Gaussian", with_samplers[i])
    yield table
