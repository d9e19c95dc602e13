"""The NTT in NumPy, for tensors that are too small to be worth a program. See masks.py."""

import numpy as np

from jax_he._ops.conversion import Primes
from jax_he._primes import smallest_root

_HALF_BITS = 32


def _reduced(x: np.ndarray, q: np.ndarray) -> np.ndarray:
    """From (-q, 2q), without a division. A negative number is huge as an unsigned one."""
    x, q = x.view(np.uint64), q.view(np.uint64)
    return np.minimum(np.minimum(x, x + q), x - q).view(np.int64)


def _times(x: np.ndarray, factor: np.ndarray, shifted: np.ndarray, q: np.ndarray) -> np.ndarray:
    """x * factor mod q, for residues below 2^60 as int64, where shifted = factor * 2^32 mod q.

    The sum over the halves of x is below 2^33 * q, so floating point finds its quotient to within
    1, and arithmetic modulo 2^64 then gives the remainder exactly.
    """
    low, high = x & ((1 << _HALF_BITS) - 1), x >> _HALF_BITS
    quotient = (low * (factor / q) + high * (shifted / q)).astype(np.int64)
    return _reduced(low * factor + high * shifted - quotient * q, q)


def forward(moduli: Primes, polynomials: np.ndarray) -> np.ndarray:
    """What `ring.forward` gives for residues [count, limbs, N], in its reference's steps."""
    degree, x = polynomials.shape[-1], polynomials.astype(np.int64)
    roots, q = {p: smallest_root(degree, p) for p in moduli}, np.array(moduli)[:, None]

    def powers(exponent: int) -> np.ndarray:
        """Of each root, alone and times 2^32: [2, limbs, 1]."""
        rows = [[(pow(roots[p], exponent, p) << s) % p for p in moduli] for s in (0, _HALF_BITS)]
        return np.array(rows)[..., None]

    # In bit-reversed order, the next twiddles are all the earlier ones times one power.
    earlier = powers(0)
    while (groups := earlier.shape[-1]) < degree:
        factor, shifted = powers(degree // (2 * groups))
        twiddles = _times(earlier, factor, shifted, q)
        (a, b), (factor, shifted) = np.split(x, 2, -1), np.tile(twiddles, degree // (2 * groups))
        b = _times(b, factor, shifted, q)
        x = _reduced(np.stack([a + b, a - b], -1).reshape(x.shape), q)
        earlier = np.concatenate([earlier, twiddles], -1)
    return x
