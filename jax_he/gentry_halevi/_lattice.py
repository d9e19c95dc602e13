"""From a secret polynomial v modulo X^n + 1 to the integers of its key pair, with GMP."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gmpy2
from gmpy2 import mpz

Polynomial = Sequence[Any]


class Lattice(NamedTuple):
    d: Any  # the resultant of v and X^n + 1
    root: Any  # their common root modulo d
    secret: Any  # the magnitude of an odd coefficient of d / v


def _multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    """Modulo X^n + 1, as one product of integers (Kronecker's substitution)."""
    n = len(a)
    slot = sum(max(x.bit_length() for x in poly) for poly in (a, b)) + n.bit_length() + 1

    def pack(poly: Polynomial) -> Any:
        plus, minus = ([max(sign * x, 0) for x in poly] for sign in (1, -1))
        return gmpy2.pack(plus, slot) - gmpy2.pack(minus, slot)

    # A bias makes every slot positive, and cancels where the upper half wraps around.
    bias = gmpy2.pack([mpz(1) << slot - 1] * (2 * n), slot)
    full = gmpy2.unpack(pack(a) * pack(b) + bias, slot)
    return [low - high for low, high in zip(full[:n], full[n:], strict=True)]


def _halve(u: Polynomial, v: Polynomial) -> Polynomial:
    """The even coefficients of u(X) * v(-X)."""
    even, odd = _multiply(u[0::2], v[0::2]), _multiply(u[1::2], v[1::2])
    return [a - b for a, b in zip(even, [-odd[-1], *odd[:-1]], strict=True)]


def lattice_of(v: Polynomial) -> Lattice | None:
    """None for the few v that give no key. The coefficients must have an odd sum."""
    n = len(v)
    # The constant terms of d / v and d / (X * v), which are the first two coefficients of d / v.
    first, second = [1] + [0] * (n - 1), [0] * (n - 1) + [-1]
    polys: list[Polynomial] = [v, first, second]
    while len(polys[0]) > 1:
        polys = [_halve(poly, polys[0]) for poly in polys]
    (d,), (w,), (next_w,) = polys
    divisor, inverse, _ = gmpy2.gcdext(next_w, d)
    if divisor != 1 or gmpy2.powmod(root := w * inverse % d, n, d) != d - 1:
        return None
    for _ in range(n):
        if w % 2:
            return Lattice(d, root, abs(w))
        w = (w * root + d // 2) % d - d // 2
    return None
