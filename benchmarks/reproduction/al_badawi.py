"""Al Badawi et al. (2018), Tables 5 and 7. Published times are microseconds on a Tesla P100."""

import functools
import math
import operator
from collections.abc import Iterator

import jax
import numpy as np
from measure import Table, require

import jax_he as he
from jax_he import bfv, dgt
from reproduction.bench import Bench, random_message, require_message, require_transform

# The paper's totals of 62, 186, 372 and 744 bits, by the degree, as counts of 31-bit primes.
_PRIME_BITS = 31
_PRIME_COUNTS = {2048: 2, 4096: 6, 8192: 12, 16384: 24}
# How often one call repeats a step of the scheme, and a lone kernel.
_FEW, _MANY = 4, 32

SCHEME = {
    "key generation": (2786, 8147, 30943, 174508),
    "encrypt": (271, 730, 1081, 3296),
    "decrypt": (65, 108, 152, 252),
    "add": (16, 21, 30, 53),
    "multiply": (1072, 1833, 3538, 11747),
}
KERNELS = {
    "CRT": (4, 12, 40, 218),
    "CRT reconstruction": (14, 37, 100, 323),
    "DGT": (27, 36, 40, 87),
    "inverse DGT": (30, 40, 48, 93),
    "fast base conversion": (12, 30, 62, 318),
    "fast RNS floor": (28, 69, 164, 790),
}


def _rings(degree: int) -> tuple[he.Ring, he.Ring]:
    """The ring of the ciphertexts, and the auxiliary base, which has one prime more."""
    count = _PRIME_COUNTS[degree]
    primes = he.primes(degree, [_PRIME_BITS] * (2 * count + 1))
    own = primes[-count:]
    require(math.prod(own).bit_length() == _PRIME_BITS * count, f"the size of the modulus {own}")
    return he.Ring(degree, own), he.Ring(degree, primes[:-count])


def _keys(params: bfv.Parameters) -> tuple[bfv.SecretKey, bfv.PublicKey, bfv.EvaluationKeys]:
    sk = bfv.secret_key(params)
    return sk, bfv.public_key(sk), bfv.evaluation_keys(sk)


def _time_scheme(bench: Bench, ring: he.Ring, auxiliary: he.Ring) -> dict[str, float]:
    # The paper relinearizes with no special prime. Ours comes on top of its modulus.
    params = bfv.Parameters(
        degree=ring.degree,
        moduli=ring.moduli,
        special_moduli=auxiliary.moduli[-1:],
        plain_modulus=2,
        security=None,
    )
    (a, plain_a), (b, plain_b) = random_message(params, 0), random_message(params, 1)
    times = {}
    times["key generation"], (sk, pk, keys) = bench.time(functools.partial(_keys, params))
    times["encrypt"], x = bench.time(bfv.encrypt, pk, plain_a, repeats=_FEW)
    times["decrypt"], decrypted = bench.time(bfv.decrypt, sk, x, repeats=_FEW)
    require_message(decrypted, a, "key generation, encryption or decryption")
    y = bfv.encrypt(pk, plain_b)
    times["add"], total = bench.time(operator.add, x, y, repeats=_MANY)
    require_message(bfv.decrypt(sk, total), a + b, "addition")
    times["multiply"], product = bench.time(bfv.multiply, x, y, keys)
    low, high = np.split(np.append(np.convolve(a, b), 0), 2)
    require_message(bfv.decrypt(sk, product), low - high, "multiplication")
    return times


def _require_residues(poly: he.Poly, integers: np.ndarray, what: str) -> None:
    expected = integers % np.array(poly.ring.moduli, object)[:, None]
    require(np.asarray(poly.residues).tolist() == expected.tolist(), f"{what} in {poly.ring}")


def _time_bases(bench: Bench, ring: he.Ring, auxiliary: he.Ring) -> dict[str, float]:
    modulus, generator = math.prod(ring.moduli), np.random.default_rng(0)
    width = 4 * -(-modulus.bit_length() // 32)
    draws = [int.from_bytes(generator.bytes(width)) % modulus for _ in range(2 * ring.degree)]
    low, high = np.array(draws, object).reshape(2, -1)
    words = np.array([np.frombuffer(x.to_bytes(width, "little"), "<u4") for x in low])
    times, timed = {}, functools.partial(bench.time, repeats=_MANY)
    times["CRT"], x = timed(functools.partial(he.rns.from_words, ring), jax.device_put(words))
    _require_residues(x, low, "CRT")
    times["CRT reconstruction"], rebuilt = timed(he.rns.to_words, x)
    require(np.array_equal(rebuilt, words), f"CRT reconstruction in {ring}")

    # The sum of the CRT's terms, which fast conversion does not reduce.
    terms = [low * pow(modulus // q, -1, q) % q * (modulus // q) for q in ring.moduli]
    lifted = np.sum(terms, 0)
    convert = functools.partial(he.rns.fast_convert, ring=auxiliary)
    times["fast base conversion"], converted = timed(convert, x)
    _require_residues(converted, lifted, "fast base conversion")

    # The numbers high * Q + low are given in both bases, and divided by Q.
    reciprocal = pow(modulus, -1, math.prod(auxiliary.moduli))
    other = he.Poly.from_integers(auxiliary, high * modulus + low)
    times["fast RNS floor"], floor = timed(lambda x, y: (y - convert(x)) * reciprocal, x, other)
    _require_residues(floor, high - lifted // modulus, "fast RNS floor")
    return times


def _require_dgt(coefficients: list[int], outputs: list[int], p: int) -> None:
    """Output 1 is the polynomial's value at the Gaussian integer h * g."""

    def times(a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
        return (a[0] * b[0] - a[1] * b[1]) % p, (a[0] * b[1] + a[1] * b[0]) % p

    point, value = times(*dgt.roots(len(coefficients), p)), (0, 0)
    for coefficient in reversed(coefficients):
        real, imaginary = times(value, point)
        value = (real + coefficient) % p, imaginary
    require(value == (outputs[1], outputs[len(outputs) // 2 + 1]), f"the DGT modulo {p}")


def _time_transforms(bench: Bench, ring: he.Ring) -> dict[str, float]:
    """The DGT of all of a polynomial's rows, and the NTT that BFV uses here in its place."""
    primes, times, timed = ring.moduli, {}, functools.partial(bench.time, repeats=_MANY)
    rows = np.random.default_rng(0).integers(0, min(primes), (len(primes), ring.degree), np.uint32)
    times["DGT"], spectrum = timed(lambda x: dgt.forward(x, primes), jax.device_put(rows))
    times["inverse DGT"], back = timed(lambda x: dgt.inverse(x, primes), spectrum)
    for row, outputs, p in zip(rows.tolist(), spectrum.tolist(), primes, strict=True):
        _require_dgt(row, outputs, p)
    require(np.array_equal(back, rows), f"the inverse DGT in {ring}")

    times["NTT"], transformed = timed(he.ntt, he.Poly(ring, rows))
    times["inverse NTT"], restored = timed(he.intt, transformed)
    require_transform(ring, rows[None], np.asarray(transformed.residues)[None])
    require(np.array_equal(restored.residues, rows), f"the inverse transform in {ring}")
    return times


def tables(bench: Bench) -> Iterator[Table]:
    degrees = bench.sizes(_PRIME_COUNTS)
    columns = [f"{degree} / {_PRIME_BITS * _PRIME_COUNTS[degree]}" for degree in degrees]

    table = Table("Al Badawi, Table 5: BFV by N / bits, us", columns)
    for i, degree in enumerate(degrees):
        for name, time in _time_scheme(bench, *_rings(degree)).items():
            table.add(f"{name}, paper (P100)", SCHEME[name][i])
            table.add(f"{name}, jax-he", time)
    yield table

    table = Table("Al Badawi, Table 7: kernels by N / bits, us", columns)
    for i, degree in enumerate(degrees):
        ring, auxiliary = _rings(degree)
        times = _time_bases(bench, ring, auxiliary) | _time_transforms(bench, ring)
        for name, time in times.items():
            if name in KERNELS:
                table.add(f"{name}, paper (P100)", KERNELS[name][i])
            table.add(f"{name}, jax-he", time)
    yield table
