"""The canonical embedding, between slots and coefficients, by an FFT of N / 2 complex numbers.

With z = exp(i * pi / N), slot j is m(z^(3^j)) / scale, as in SEAL. At an exponent 4t + 1, X^(N/2)
is i, so m is the DFT of (m_k + i * m_(k + N/2)) * z^k, at t. The exponent of an odd slot is minus
such a one, so that slot is the conjugate. Slots are N floats: the real parts, then the imaginary.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._ops.conversion import Primes
from jax_he._ops.tags import NORM_SHAPE
from jax_he._rlwe.slots import slot_exponents
from jax_he._runtime.mechanism import run
from jax_he._runtime.words import Array, Table
from jax_he.ckks._ops import floats


@functools.lru_cache(maxsize=8)
def layout(degree: int) -> Table:
    """[4, N / 2]: each slot's place in the DFT, each place's slot, and the two parts of z^k."""
    exponents = slot_exponents(degree)[: degree // 2]
    places = (2 - exponents % 4) * exponents % (2 * degree) // 4
    twist = np.exp(1j * np.pi / degree * np.arange(degree // 2))
    parts = [part.copy().view(np.uint64) for part in (twist.real, twist.imag)]
    rows = [places.astype(np.uint64), np.argsort(places).astype(np.uint64), *parts]
    return Table(np.concatenate(rows), (4, -1))


def _unpacked(table: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The two permutations, the twist, and the sign of each slot's imaginary part in the DFT."""
    # A mapped `cond` makes copies of a table.
    places, slots, real, imaginary = table[(0,) * (table.ndim - 2)]
    signs = 1.0 - 2 * (jnp.arange(len(places), dtype=jnp.int32) % 2).astype(float)
    twist = lax.complex(floats.of(real), floats.of(imaginary))
    return places.astype(jnp.int32), slots.astype(jnp.int32), twist, signs


def _permuted(values: jax.Array, order: jax.Array) -> jax.Array:
    return values.at[..., order].get(mode="promise_in_bounds", wrap_negative_indices=False)


def to_coefficients(table: jax.Array, real: jax.Array, imaginary: jax.Array) -> jax.Array:
    _, slots, twist, signs = _unpacked(table)
    folded = jnp.fft.fft(_permuted(lax.complex(real, imaginary * signs), slots))
    folded *= twist.conj() / len(twist)
    return jnp.concatenate([folded.real, folded.imag], -1)


def to_slots(table: jax.Array, coefficients: jax.Array) -> tuple[jax.Array, jax.Array]:
    places, _, twist, signs = _unpacked(table)
    folded = lax.complex(*jnp.split(coefficients, 2, -1)) * twist
    # The forward transform of the conjugate needs no scaling, which would cost a pass.
    slots = _permuted(jnp.fft.fft(folded.conj()), places)
    return slots.real, -slots.imag * signs


def _embed(
    count: int, slots: jax.Array, constants: jax.Array, table: jax.Array
) -> tuple[jax.Array, jax.Array]:
    scale, witness = jnp.split(floats.of(constants), 2, -1)
    real, imaginary = jnp.split(floats.of(slots) * scale, 2, -1)
    largest = jnp.sqrt((real * real + imaginary * imaginary).max(-1))
    coefficients = to_coefficients(table, real, imaginary + witness * real)
    return floats.pieces(coefficients, count), floats.norm(largest)


def embed(
    primes: Primes, slots: Array, scale: float, witness: float = 0
) -> tuple[jax.Array, jax.Array]:
    """The coefficients [primes, N] of slots [N] times a scale, and their norm for a tag.

    `witness` times each real part is added to its imaginary part; see verdict.py.
    """
    count, degree = floats.piece_count(scale), slots.shape[-2]
    operands = [(slots, 2), (floats.on_host([scale, witness]), 2), (layout(degree).words, 3)]
    parts, norm = run(_embed, (count,), operands, [(count, degree, 2), NORM_SHAPE], partition=True)
    return floats.residues(primes, parts), norm
