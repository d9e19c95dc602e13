"""Products modulo X^N + 1 by the discrete Galois transform, which takes more primes than the NTT.

This is Algorithm 1 of Al Badawi et al., "High-Performance FV Somewhat Homomorphic Encryption on
GPUs" (2018). A polynomial is folded into N / 2 Gaussian integers a[j] + i * a[j + N / 2], twisted,
and transformed at half the length.

Arguments are integers [..., len(moduli), N] of any size and sign, with N a power of two from 2 to
2^17. The moduli are up to 64 primes below 2^62, each 1 modulo 2N or -1 modulo N. Results have that
shape too, with row r in [0, moduli[r]): uint32 if all moduli are below 2^32, otherwise uint64.
"""

from collections.abc import Iterable
from typing import Any

from jax_he._errors import MismatchError, ParameterError
from jax_he._ops import gaussian
from jax_he._primes import MAX_BITS, MAX_MODULI, as_int, as_ints, check_degree, is_prime
from jax_he._ring import integers as _integers
from jax_he._ring import residues as _residues
from jax_he._runtime.words import Array

__all__ = ["forward", "inverse", "multiply", "pointwise", "roots"]


def _check_prime(degree: int, p: int) -> None:
    if p.bit_length() > MAX_BITS:
        fault = f"has {p.bit_length()} bits"
    elif not is_prime(p):
        fault = "is not prime"
    elif p % (2 * degree) != 1 and p % degree != degree - 1:
        fault = f"is {p % (2 * degree)} modulo {2 * degree}"
    else:
        return
    raise ParameterError(
        f"The modulus {p} {fault}. The discrete Galois transform needs a prime of at most "
        f"{MAX_BITS} bits that is 1 modulo 2 * degree = {2 * degree}, as he.primes gives, or -1 "
        f"modulo degree = {degree}, as 2**31 - 1 and 2**61 - 1 are."
    )


def _apply(kind: gaussian.Kind, moduli: Iterable[int], *operands: Any) -> Array:
    primes = as_ints(moduli, "the moduli")
    if not 1 <= len(primes) <= MAX_MODULI:
        raise ParameterError(f"There are {len(primes)} moduli; use from 1 to {MAX_MODULI}.")
    arrays = [_residues.checked(operand, primes) for operand in operands]
    degree = check_degree(arrays[0].shape[-1])
    if arrays[-1].shape[-1] != degree:
        raise MismatchError(
            f"The operands have {degree} and {arrays[-1].shape[-1]} coefficients. Pad the shorter "
            "one with zeros."
        )
    for p in primes:
        _check_prime(degree, p)
    words = [_integers.reduce(x, primes, gaussian.word_count(primes)) for x in arrays]
    return _residues.from_words(gaussian.apply(kind, primes, *words), primes)


def roots(degree: int, modulus: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The roots (h, g) that `forward` uses, each as (real, imaginary).

    h^(N / 2) is i, and g has order N / 2. g is real if the modulus is 1 modulo 2N.
    """
    degree, modulus = check_degree(degree), as_int(modulus, "The modulus")
    _check_prime(degree, modulus)
    return gaussian.roots(degree, modulus)


def forward(a: Any, moduli: Iterable[int]) -> Array:
    """The polynomial's values at h * g^k for k < N / 2: the real parts, then the imaginary ones."""
    return _apply(gaussian.Kind.FORWARD, moduli, a)


def inverse(a: Any, moduli: Iterable[int]) -> Array:
    """The coefficients whose transform is `a`."""
    return _apply(gaussian.Kind.INVERSE, moduli, a)


def pointwise(a: Any, b: Any, moduli: Iterable[int]) -> Array:
    """The transform of a product, from the transforms of its factors."""
    return _apply(gaussian.Kind.POINTWISE, moduli, a, b)


def multiply(a: Any, b: Any, moduli: Iterable[int]) -> Array:
    """The product modulo X^N + 1, from coefficients to coefficients. Batch axes broadcast."""
    return _apply(gaussian.Kind.PRODUCT, moduli, a, b)
