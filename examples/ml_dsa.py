"""ML-DSA's matrix-vector product, t = A s1 + s2, for a batch of keys in one program.

    python examples/ml_dsa.py [native | opencl | reference]

`he.ntt` in this ring is the transform of FIPS 204, so A can be used as the standard samples it, in
NTT form. This shows the arithmetic only: NumPy's generator is no source of real keys.
"""

import sys

import jax
import numpy as np

import jax_he as he

Q = 8380417
RING = he.Ring(256, [Q])
ROWS, COLUMNS, ETA = 6, 5, 4  # ML-DSA-65
KEYS = 64


@jax.jit
@jax.vmap
def public_vectors(matrix: he.Poly, s1: he.Poly, s2: he.Poly) -> he.Poly:
    """For each key, A [rows, columns] in NTT form times s1 [columns], plus s2 [rows]."""
    return he.intt((matrix * he.ntt(s1)).sum(-1)) + s2


def schoolbook(matrix: np.ndarray, s1: np.ndarray, s2: np.ndarray) -> np.ndarray:
    """The same for one key, on coefficients and with no transform."""
    full = np.array([sum(map(np.convolve, row, s1)) for row in matrix])
    low, high = np.split(np.pad(full, [(0, 0), (0, 1)]), 2, -1)
    return (low - high + s2) % Q


def main() -> None:
    generator = np.random.default_rng(0)
    matrix = generator.integers(0, Q, (KEYS, ROWS, COLUMNS, RING.degree))
    s1 = generator.integers(-ETA, ETA + 1, (KEYS, COLUMNS, RING.degree))
    s2 = generator.integers(-ETA, ETA + 1, (KEYS, ROWS, RING.degree))

    name = sys.argv[1] if len(sys.argv) > 1 else he.active_backend()
    with he.backend(name):  # type: ignore[arg-type]
        a, x, e = (he.Poly.from_integers(RING, values) for values in (matrix, s1, s2))
        t = public_vectors(he.ntt(a), x, e).residues[..., 0, :]

    if not np.array_equal(t, list(map(schoolbook, matrix, s1, s2))):
        raise SystemExit("The products differ from the schoolbook ones.")
    print(f"All {KEYS} ML-DSA-65 products on the {name} back end equal the schoolbook ones.")


if __name__ == "__main__":
    main()
