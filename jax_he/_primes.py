"""Primes that admit a negacyclic transform, and their roots of unity."""

import functools
import operator
from collections.abc import Collection, Iterable
from typing import Any, TypeGuard

from jax_he._errors import NotIntegerError, OperandTypeError, ParameterError

MAX_DEGREE = 1 << 17
MAX_MODULI = 64
# For a scheme that keeps its ciphertexts in NTT form.
MAX_CHAIN_MODULI = 128
MAX_BITS = 62

_SMALL_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)
# Miller-Rabin with Sinclair's seven bases is exact below 2^64.
_WITNESSES = (2, 325, 9375, 28178, 450775, 9780504, 1795265022)


def as_int(value: Any, role: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise NotIntegerError(
            f"{role} must be an integer known while tracing, but is {value!r}."
        ) from None


def as_ints(values: Any, role: str) -> tuple[int, ...]:
    try:
        items = list(values)
    except TypeError:
        raise OperandTypeError(
            f"{role} must be a list of integers, such as [{values!r}], but is {values!r}."
        ) from None
    return tuple(as_int(item, f"Each of {role}") for item in items)


def is_list(value: object) -> TypeGuard[Iterable[Any]]:
    """As opposed to one number, which may be an array with no axes."""
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0


def as_shape(shape: Any) -> tuple[int, ...]:
    """From sizes, or as in NumPy from one size."""
    sizes = as_ints(shape, "the shape") if is_list(shape) else (as_int(shape, "The shape"),)
    if min(sizes, default=0) < 0:
        raise ParameterError(f"The shape {sizes} has a negative size.")
    return sizes


@functools.lru_cache(maxsize=1024)
def is_prime(n: int) -> bool:
    if n < 2 or any(n % prime == 0 for prime in _SMALL_PRIMES):
        return n in _SMALL_PRIMES
    twos = ((n - 1) & (1 - n)).bit_length() - 1
    for witness in _WITNESSES:
        power = pow(witness, (n - 1) >> twos, n)
        if witness % n == 0 or power == 1:
            continue
        for _ in range(twos):
            if power == n - 1:
                break
            power = power * power % n
        else:
            return False
    return True


def has_transform(degree: int, modulus: int) -> bool:
    return modulus % (2 * degree) == 1 and is_prime(modulus)


@functools.lru_cache(maxsize=1024)
def smallest_root(degree: int, prime: int) -> int:
    """The smallest primitive (2 * degree)-th root of unity."""
    non_residue = next(n for n in range(2, prime) if pow(n, prime // 2, prime) != 1)
    smallest = root = pow(non_residue, prime // (2 * degree), prime)
    square = root * root % prime
    for _ in range(degree):
        root = root * square % prime
        if root < smallest:
            smallest = root
    return smallest


def check_degree(degree: Any) -> int:
    checked = as_int(degree, "The degree")
    if not 2 <= checked <= MAX_DEGREE or checked & (checked - 1):
        raise ParameterError(
            f"The degree is {checked}, but must be a power of two from 2 to {MAX_DEGREE}."
        )
    return checked


def check_moduli(
    degree: int, moduli: tuple[int, ...], max_bits: int = MAX_BITS, most: int = MAX_MODULI
) -> None:
    if not 1 <= len(moduli) <= most:
        raise ParameterError(f"There are {len(moduli)} moduli; use from 1 to {most}.")
    for index, modulus in enumerate(moduli):
        if modulus.bit_length() > max_bits:
            fault = f"has {modulus.bit_length()} bits, and the limit is {max_bits}"
        elif not is_prime(modulus):
            fault = "is not prime"
        elif not has_transform(degree, modulus):
            fault = f"is not 1 modulo 2 * degree = {2 * degree}"
        elif modulus in moduli[:index]:
            fault = "appears twice"
        else:
            continue
        raise ParameterError(
            f"The modulus {modulus} {fault}. One call of he.primes({degree}, bits=[...]) gives "
            "distinct primes that fit."
        )


def largest_primes(degree: int, bits: int, count: int, skip: Collection[int] = ()) -> list[int]:
    """The `count` largest transform primes of exactly `bits` bits, largest first."""
    found: list[int] = []
    for candidate in range((1 << bits) - 2 * degree + 1, 1 << (bits - 1), -2 * degree):
        if len(found) == count:
            break
        if candidate not in skip and is_prime(candidate):
            found.append(candidate)
    if len(found) < count:
        raise ParameterError(
            f"Only {len(found)} usable primes of {bits} bits are 1 modulo {2 * degree}, but "
            f"{count} are needed. Ask for more bits."
        )
    return found


def primes(degree: int, bits: Iterable[int]) -> tuple[int, ...]:
    """Distinct primes that are 1 modulo `2 * degree`, one of each size in `bits`.

    A size asked for c times gets its c largest primes, smallest first, as SEAL's
    `CoeffModulus.Create` chooses them.
    """
    degree, sizes = check_degree(degree), as_ints(bits, "bits")
    for size in sizes:
        if not 2 <= size <= MAX_BITS:
            raise ParameterError(f"A prime of {size} bits was asked for; use 2 to {MAX_BITS}.")
    pools = {size: largest_primes(degree, size, sizes.count(size)) for size in set(sizes)}
    return tuple(pools[size].pop() for size in sizes)
