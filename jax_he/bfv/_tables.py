"""A function's values on a range, and the polynomial modulo t that has them."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jax_he._errors import MismatchError, OperandTypeError, ParameterError, require_type
from jax_he._ring import integers
from jax_he._runtime.words import is_traced

# All 16-bit integers, and one more. Interpolation takes time in the square of this.
MAX_ENTRIES = (1 << 16) + 1


class Table(NamedTuple):
    """The entry for each value of an ascending range."""

    domain: range
    entries: tuple[int, ...]

    @classmethod
    def of(cls, function: Callable[[int], Any], domain: range) -> Self:
        if not callable(function):
            raise OperandTypeError(
                f"lookup's first argument must be a function, but is {function!r:.60}. For a "
                "list, pass its __getitem__."
            )
        require_type(domain, range, "lookup's domain")
        if not domain or domain[MAX_ENTRIES:]:
            raise ParameterError(
                f"The domain is {domain}, but must hold from 1 to {MAX_ENTRIES} values. Encrypt "
                "wider integers as several digits."
            )
        domain = domain if domain.step > 0 else domain[::-1]
        with jax.ensure_compile_time_eval():
            results = [function(value) for value in domain]
        if is_traced(*jax.tree.leaves(results)):
            raise OperandTypeError(
                "lookup's function depends on a traced value, but its table must be known. Make "
                "that value static, or bring it into the ciphertext, as in x - threshold."
            )
        if any(map(np.ndim, results)):
            raise MismatchError("lookup's function must give one integer for each, not an array.")
        listed = [np.asarray(result).item() for result in results]
        return cls(domain, tuple(map(int, integers.as_integers(listed, "lookup's results"))))


def _times_small(residues: np.ndarray, factor: int, t: int) -> np.ndarray:
    """Residues times a factor below 2^17, give or take a multiple of t, within int64."""
    if t < 1 << 46:
        return residues * factor
    # The quotient is off by at most one, and the difference is right though both products wrap.
    return residues * factor - (residues * (factor / t)).astype(np.int64) * t


def _reduced(values: np.ndarray, t: int) -> np.ndarray:
    """NumPy divides by one number several times as fast as it takes remainders."""
    return values - values // t * t


def _interpolated(values: list[int], t: int) -> list[int]:
    """The coefficients of the least polynomial with these values at 0, 1, 2, ..., by Newton."""
    differences, newton, factorial = np.array(values, np.int64), [], 1
    while differences.any():
        newton.append(int(differences[0]) * pow(factorial, -1, t) % t)
        differences, factorial = _reduced(np.diff(differences), t), factorial * len(newton) % t
    coefficients = np.zeros(0, np.int64)
    for node in reversed(range(len(newton))):
        shifted = np.concatenate([[newton[node]], coefficients])
        shifted[:-1] -= _times_small(coefficients, node, t)
        coefficients = _reduced(shifted, t)
    return coefficients.tolist() or [0]


def _with_root(values: list[int], root: int, t: int) -> list[int]:
    """With the one further value that makes their polynomial vanish at `root`, which is no node.

    By Lagrange, it vanishes there if the sum of (-1)^k C(n, k) values[k] / (root - k) does.
    """
    count, total, binomial = len(values), 0, 1
    if root == count:
        return [*values, 0]
    for node, value in enumerate(values):
        total += binomial * value * pow(root - node, -1, t)
        binomial = -binomial * (count - node) * pow(node + 1, -1, t) % t
    return [*values, -total * (root - count) * pow(binomial, -1, t) % t]


@functools.lru_cache(maxsize=32)
def polynomial(table: Table, t: int) -> tuple[int, ...]:
    """Centred coefficients modulo a prime, for the powers of x - domain[0].

    If the domain lacks 0, it also takes 0 to 0, so that unused slots stay empty.
    """
    domain, values = table.domain, [entry % t for entry in table.entries]
    lacks_zero = 0 not in domain
    inverse = pow(domain.step, -1, t) if math.gcd(domain.step, t) == 1 else 0
    zero = -domain.start * inverse % t
    if not inverse or len(values) > t or (lacks_zero and zero < len(values)):
        raise ParameterError(
            f"plain_modulus {t} cannot tell the values of {domain} from each other and from 0. "
            "Use a larger one."
        )
    coefficients = _interpolated(_with_root(values, zero, t) if lacks_zero else values, t)
    scaled = (c * pow(inverse, power, t) for power, c in enumerate(coefficients))
    return tuple((c + t // 2) % t - t // 2 for c in scaled)
