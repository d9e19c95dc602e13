"""How the papers' tables are timed and checked."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import numpy as np
from measure import require, round_of

import jax_he as he
from jax_he import bfv

_Item = TypeVar("_Item")

_ROUNDS = 15
_ROUND_SECONDS = 0.02
_LONGEST_CHAIN = 32
_CHAIN_COEFFICIENTS = 1 << 22


@dataclasses.dataclass(frozen=True)
class Bench:
    quick: bool
    clock: Callable[[], float] = time.perf_counter

    def sizes(self, sizes: Iterable[_Item]) -> list[_Item]:
        """All of a table's sizes, or in a quick run the first."""
        return list(sizes)[: 1 if self.quick else None]

    def time(self, function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
        """Microseconds per call of `jit(function)` in the best round, and its last result."""
        call = functools.partial(jax.jit(function), *arguments)
        round_of(1, call)
        calls = 1 if self.quick else max(1, round(_ROUND_SECONDS / round_of(3, call)[0]))
        best = np.inf
        for _ in range(1 if self.quick else _ROUNDS):
            seconds, result = round_of(calls, call, self.clock)
            best = min(best, seconds)
        return 1e6 * best, result

    def transforms(self, ring: he.Ring, batch: int = 1) -> tuple[float, float]:
        """Microseconds for a batch's forward transform, and for its inverse.

        The papers time their kernels, and a call from Python takes longer than a small transform.
        So one call runs a chain of them, each on the numbers that the one before it gave.
        """
        (q,) = ring.moduli
        residues = np.random.default_rng(0).integers(0, q, (batch, 1, ring.degree))
        start, spectrum = he.Poly(ring, residues), he.Poly(ring, residues, ntt_form=True)
        longest = 2 if self.quick else _LONGEST_CHAIN
        length = min(longest, max(2, _CHAIN_COEFFICIENTS // residues.size))

        def chain(transform: Callable[[he.Poly], he.Poly], x: he.Poly) -> tuple[he.Poly, he.Poly]:
            result = x
            for _ in range(length):
                operand = _relabel(result, x)
                result = transform(operand)
            return operand, result

        forward, (operand, end) = self.time(functools.partial(chain, he.ntt), start)
        inverse, (_, back) = self.time(functools.partial(chain, he.intt), _relabel(end, spectrum))
        require_transform(ring, np.asarray(operand.residues), np.asarray(end.residues))
        require(np.array_equal(back.residues, residues), f"the inverse transform in {ring}")
        return forward / length, inverse / length


def _relabel(x: he.Poly, like: he.Poly) -> he.Poly:
    """The residues of `x` in the form of `like`, at no cost."""
    return jax.tree.unflatten(jax.tree.structure(like), jax.tree.leaves(x))


@functools.cache
def _smallest_root(degree: int, q: int) -> int:
    powers = (pow(n, q // (2 * degree), q) for n in range(2, q))
    root = next(power for power in powers if pow(power, degree, q) == q - 1)
    smallest = power = root
    for _ in range(degree):
        smallest = min(smallest, power := power * root * root % q)
    return smallest


def require_transform(ring: he.Ring, coefficients: np.ndarray, outputs: np.ndarray) -> None:
    """Evaluates the batch's first and last polynomials at three roots, on Python integers."""
    degree, places = ring.degree, (0, ring.degree // 3, ring.degree - 1)
    for (row, q), index in itertools.product(enumerate(ring.moduli), places):
        reversed_index = int(f"{index:0{degree.bit_length() - 1}b}"[::-1], 2)
        point = pow(_smallest_root(degree, q), 2 * reversed_index + 1, q)
        for element in {0, len(outputs) - 1}:
            value = 0
            for coefficient in coefficients[element, row, ::-1].tolist():
                value = (value * point + coefficient) % q
            require(value == int(outputs[element, row, index]), f"the transform in {ring}")


def random_message(params: bfv.Parameters, seed: int) -> tuple[np.ndarray, bfv.Plaintext]:
    """Coefficients, since the papers' plain moduli have no slots."""
    values = np.random.default_rng(seed).integers(0, params.plain_modulus, params.degree)
    return values, bfv.encode_coefficients(params, values, signed=False)


def require_message(pt: bfv.Plaintext, expected: np.ndarray, what: str) -> None:
    values = bfv.decode_coefficients(pt, signed=False)
    require(np.array_equal(values, expected % pt.params.plain_modulus), f"{what}, {pt.params}")
