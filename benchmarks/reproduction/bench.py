"""How the papers' tables are timed and checked."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax
from measure import require, round_of

import jax_he as he
from jax_he import bfv

_Item = TypeVar("_Item")

_LONGEST_CHAIN = 32
_CHAIN_COEFFICIENTS = 1 << 22


@dataclasses.dataclass(frozen=True)
class Bench:
    quick: bool
    brief: bool = False
    clock: Callable[[], float] = time.perf_counter

    def sizes(self, sizes: Iterable[_Item]) -> list[_Item]:
        """All of a table's sizes, or in a quick run the first."""
        return list(sizes)[: 1 if self.quick else None]

    @property
    def rounds(self) -> int:
        return 1 if self.quick else 3 if self.brief else 15

    def _best(self, program: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
        call = functools.partial(program, *arguments)
        round_of(1, call)
        seconds = 0.01 if self.brief else 0.02
        calls = 1 if self.quick else max(1, round(seconds / round_of(3, call)[0]))
        best = np.inf
        for _ in range(self.rounds):
            seconds, result = round_of(calls, call, self.clock)
            best = min(best, seconds)
        return 1e6 * best, result

    def time(
        self, function: Callable[..., Any], *arguments: Any, repeats: int = 1
    ) -> tuple[float, Any]:
        """Microseconds for `function` under `jit` in the best round, and its last result.

        The papers time their kernels, and a call from Python takes longer than a small one. So on a
        GPU, one call runs the function `repeats` times, each when the one before has finished.
        """
        if repeats == 1 or jax.default_backend() == "cpu":
            return self._best(jax.jit(function), *arguments)
        microseconds, (result, _) = self._best(jax.jit(repeated(function, repeats)), *arguments)
        return microseconds / repeats, result

    def transforms(self, cells: Iterable[tuple[he.Ring, int]]) -> list[tuple[float, float]]:
        """For each ring and batch, microseconds for the forward transform and for the inverse.

        One call runs a chain of them, each on the numbers that the one before it gave. All the
        chains are compiled, side by side, before any is timed.
        """
        chains = []
        with ThreadPoolExecutor() as compilers:
            for ring, batch in cells:
                start = he.Poly(ring, random_residues(ring, batch))
                longest = 2 if self.quick else _LONGEST_CHAIN
                length = min(longest, max(2, _CHAIN_COEFFICIENTS // (batch * ring.degree)))
                spectrum = he.Poly(ring, random_residues(ring, batch), ntt_form=True)
                programs = [
                    compilers.submit(_chain.lower(transform, length, x).compile)
                    for transform, x in ((he.ntt, start), (he.intt, spectrum))
                ]
                chains.append((start, spectrum, length, programs))

        times = []
        for start, spectrum, length, programs in chains:
            forward, (operand, end) = self._best(programs[0].result(), start)
            inverse, (_, back) = self._best(programs[1].result(), _relabel(end, spectrum))
            require_transform(start.ring, _on_host(operand), _on_host(end))
            same = np.array_equal(_on_host(back), _on_host(start))
            require(same, f"the inverse transform in {start.ring}")
            times.append((forward / length, inverse / length))
        return times


def repeated(function: Callable[..., Any], count: int) -> Callable[..., tuple[Any, jax.Array]]:
    """Returns the last result, and a word of each, so that XLA can drop or merge none of them."""

    def run(*arguments: Any) -> tuple[Any, jax.Array]:
        words = []
        for _ in range(count):
            arguments, result = lax.optimization_barrier((arguments, function(*arguments)))
            words += [x[(0,) * x.ndim].astype(np.uint32) for x in jax.tree.leaves(result)]
        return result, functools.reduce(lax.bitwise_xor, words)

    return run


@functools.partial(jax.jit, static_argnums=(0, 1))
def _chain(
    transform: Callable[[he.Poly], he.Poly], length: int, x: he.Poly
) -> tuple[he.Poly, he.Poly]:
    result = x
    for _ in range(length):
        operand = _relabel(result, x)
        result = transform(operand)
    return operand, result


def random_residues(ring: he.Ring, batch: int) -> np.ndarray:
    shape = batch, len(ring.moduli), ring.degree
    return np.random.default_rng(0).integers(0, min(ring.moduli), shape)


def _on_host(x: he.Poly) -> np.ndarray:
    """The residues, without the program that `x.residues` would compile for each shape."""
    words = np.array(jax.tree.leaves(x)[0], order="C")
    return words.view(f"<u{4 * words.shape[-1]}")[..., 0]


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
