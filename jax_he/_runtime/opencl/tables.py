"""The tables that kernels.cl reads, as arrays of its `word`."""

from typing import Protocol

import numpy as np

from jax_he._primes import smallest_root


class Basis(Protocol):
    """The part of basis.py's `Basis` that is not about the native kernels."""

    @property
    def degree(self) -> int: ...
    @property
    def moduli(self) -> tuple[int, ...]: ...
    @property
    def words(self) -> int: ...


def _word(basis: Basis) -> type:
    return np.uint32 if basis.words == 1 else np.uint64


def _multipliers(basis: Basis, values: np.ndarray, q: int) -> np.ndarray:
    return np.stack([values, (values << 32 * basis.words) // q], -1).astype(_word(basis))


def twiddles(basis: Basis) -> np.ndarray:
    """[limbs, N] of `Multiplier`."""
    rows = []
    for q in basis.moduli:
        root, powers = smallest_root(basis.degree, q), np.ones(1, object)
        while len(powers) < basis.degree:
            step = pow(root, basis.degree // (2 * len(powers)), q)
            powers = np.concatenate([powers, powers * step % q])
        rows.append(_multipliers(basis, powers, q))
    return np.stack(rows)


def limbs(basis: Basis, for_product: bool) -> np.ndarray:
    """[limbs] of `Limb`."""
    radix, rows = 1 << 32 * basis.words, []
    for q in basis.moduli:
        scale = pow(basis.degree, -1, q) * (radix if for_product else 1)
        twiddle = pow(smallest_root(basis.degree, q), basis.degree // 2, q)
        scales = _multipliers(basis, np.array([scale, scale * twiddle], object) % q, q)
        rows.append([q, pow(q, -1, radix), *scales.ravel().tolist()])
    return np.array(rows, _word(basis))
