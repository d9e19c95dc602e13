"""Messages with one number in every slot, which need no FFT.

The polynomial J = X^(N/4) + X^(3N/4) is i * sqrt(2) in every slot, which gives complex constants.
In NTT form, J has one value in the first and third quarters of a row, and its negative in the rest.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._ops import modular, ring
from jax_he._ops.conversion import Primes
from jax_he._ops.tags import NORM_SHAPE
from jax_he._primes import smallest_root
from jax_he._runtime.basis import Basis
from jax_he._runtime.mechanism import Operand, run
from jax_he._runtime.words import Array, split_on_host
from jax_he.ckks._ops import floats


def _coefficients(values: Any, scale: Any, witness: Any, width: int) -> tuple[list[Any], Any]:
    """Of 1 and, if the width is 2, of J; and the magnitude. Takes NumPy's floats too."""
    real = values[..., 0] * scale
    imaginary = values[..., 1] * scale if values.shape[-1] == 2 else 0 * real
    parts = [real, (imaginary + witness * real) * math.sqrt(0.5)]
    return parts[:width], (real * real + imaginary * imaginary) ** 0.5


def _residues(
    primes: Primes, count: int, width: int, values: jax.Array, constants: jax.Array
) -> tuple[jax.Array, jax.Array]:
    scale, witness = jnp.unstack(floats.of(constants), axis=-1)
    parts, magnitude = _coefficients(floats.of(values), scale, witness, width)
    pieces = floats.pieces(jnp.stack(parts, -1), count)
    return floats.residues_reference(primes, pieces), floats.norm(magnitude)


def residues(
    primes: Primes, values: Array, scale: float, witness: float = 0
) -> tuple[Array, Array]:
    """The coefficients [primes, 1 or 2] of 1 and of J, and their norm for a tag.

    The values are [1 or 2]: a real part, and any imaginary one. Known ones stay on the host, where
    they cost no program.
    """
    width = 2 if witness else values.shape[-2]
    if isinstance(values, np.ndarray):
        parts, magnitude = _coefficients(floats.from_host(values), scale, witness, width)
        rounded = np.rint(np.stack(parts, -1))[..., None, :]
        fits = (abs(rounded) < 2.0**63).all()
        integers = rounded.astype(np.int64) if fits else np.frompyfunc(int, 1, 1)(rounded)
        reduced = integers % np.array(primes, integers.dtype)[:, None]
        return split_on_host(reduced), split_on_host(floats.norm(np.asarray(magnitude)), 1)
    context = primes, floats.piece_count(scale), width
    operands: list[Operand] = [(values, 2), (floats.on_host([scale, witness]), 2)]
    words, norm = run(_residues, context, operands, [(len(primes), width, 2), NORM_SHAPE])
    return words, norm


def _unit(basis: Basis, limbs: int) -> np.ndarray:
    """J in each quarter of the rows: [limbs, 4]."""
    primes = basis.moduli[:limbs]
    eighths = [pow(smallest_root(basis.degree, q), basis.degree // 4, q) for q in primes]
    rows = [[s * (w + w**3) % q for s in (1, -1) * 2] for w, q in zip(eighths, primes, strict=True)]
    return np.array(rows, np.uint64)


def _transformed(basis: Basis, constant: jax.Array) -> jax.Array:
    m = ring.moduli_of(basis, constant)
    imaginary = modular.multiply(constant[..., 1:], _unit(basis, constant.shape[-2]), m)
    return jnp.repeat(modular.add(constant[..., :1], imaginary, m), basis.degree // 4, -1)


def transformed(basis: Basis, constant: Array) -> jax.Array:
    """The NTT [limbs, N] of a constant with coefficients [limbs, 2]."""
    result = (constant.shape[-3], basis.degree, 2)
    return run(_transformed, (basis,), [(constant, 3)], [result])[0]


def _add_to_first(basis: Basis, subtract: bool, x: jax.Array, message: jax.Array) -> jax.Array:
    if message.shape[-1] == 2:
        message = _transformed(basis, message)
    padding = [(0, 0)] * (message.ndim - 2) + [(0, x.shape[-3] - 1), (0, 0), (0, 0)]
    combine = modular.subtract if subtract else modular.add
    return combine(x, jnp.pad(message[..., None, :, :], padding), ring.moduli_of(basis, x))


def add_to_first(basis: Basis, x: Array, message: Array, subtract: bool) -> jax.Array:
    """Adds [limbs, N] to the first of [size, limbs, N], or in NTT form, a constant."""
    return run(_add_to_first, (basis, subtract), [(x, 4), (message, 3)], [x.shape[-4:]])[0]
