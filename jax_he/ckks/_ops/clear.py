"""The arithmetic of stand-ins, on complex numbers [rows, slots] that are held as words.

Row 0 has the exact slots. Each other row has a difference from them, so that float64 resolves it
however small it is. Row 1 is what every encryption would share: the witness, and the rounding of
constants. Further rows add a draw of the scheme's noise to that.

Every function takes NumPy's arrays or a reference's. Known values stay on the host, where they
cost no program.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._ops.tags import NORM_SHAPE
from jax_he._runtime.mechanism import Carried, Operand, Shape, run
from jax_he._runtime.words import Array, is_traced, split_on_host
from jax_he.ckks._ops import floats

RANK = 4  # rows, slots, the two parts and their two words
NOISELESS_ROWS = 2
# Of the largest slot, what an FFT in float64 may add to each.
FFT_ERROR = 2.0**-50


def _namespace(*arrays: Any) -> Any:
    return jnp if is_traced(*arrays) else np


def _fits_host(array: Array) -> bool:
    if isinstance(array, np.ndarray):
        return True
    return not is_traced(array) and len(array.devices()) == 1


def known(words: Array) -> Any:
    """On the host, unless they are traced or sharded."""
    return np.asarray(words) if _fits_host(words) else words


def on_host(values: Any) -> np.ndarray:
    """The words of numbers [..., rows, slots]. Missing axes get a size of 1."""
    array = np.ascontiguousarray(np.atleast_2d(values), "<c16")
    return array[..., None].view("<f8")[..., None].view("<u4")


def from_host(words: Array) -> np.ndarray:
    return np.ascontiguousarray(words).view("<f8")[..., 0].view("<c16")[..., 0]


def is_real(slots: np.ndarray) -> bool:
    """But for the rounding of float64."""
    return bool(abs(slots.imag).max(initial=0) <= FFT_ERROR * abs(slots).max(initial=0))


def of(bits: jax.Array) -> jax.Array:
    """In a reference, the numbers that an operand holds."""
    parts = floats.of(bits)
    return lax.complex(parts[..., 0], parts[..., 1])


def of_slots(words: Array) -> Array:
    """One row, from a plaintext's words."""
    # Not a transposition: XLA can lose that of a constant when it folds the bitcast that follows.
    xp = np if _fits_host(words) else jnp
    return xp.stack(xp.split(known(words), 2, -2), -2)[..., None, :, :, :]


def to_slots(words: Array) -> Array:
    """A plaintext's words, from the first row."""
    xp, exact = np if _fits_host(words) else jnp, known(words)[..., 0, :, :, :]
    return xp.concatenate([exact[..., 0, :], exact[..., 1, :]], -2)


def of_constants(words: Array) -> Array:
    """One row of one slot, from the words of `Numbers`."""
    words = known(words)
    padding = [(0, 0)] * (words.ndim - 2) + [(0, 2 - words.shape[-2]), (0, 0)]
    return (np if _fits_host(words) else jnp).pad(words, padding)[..., None, None, :, :]


def _reference(function: Callable[..., Any], context: Any, *operands: jax.Array) -> jax.Array:
    result = function(*context, *map(of, operands))
    if not jnp.iscomplexobj(result):
        return result
    return floats.bits_of(jnp.stack([result.real, result.imag], -1))


def apply(
    function: Callable[..., Any],
    context: tuple[Hashable, ...],
    operands: Sequence[Operand],
    core: Shape,
    carried: Sequence[Carried] = (),
) -> Array:
    """`function(*context, *operands)`, which gives complex numbers or the words of a norm."""
    if not all(_fits_host(words) for words, _ in operands):
        return run(_reference, (function, context), operands, [core], carried=carried)[0]
    with np.errstate(all="ignore"):
        result = function(*context, *(from_host(words) for words, _ in operands))
    return on_host(result) if np.iscomplexobj(result) else split_on_host(result, 1)


def _norm(x: Any, scale: Any) -> Any:
    return floats.norm(abs(x[..., 0, :]).max(-1) * scale.real[..., 0, 0])


def norm(words: Array, scale: float) -> Array:
    """What a tag takes for the exact slots, at a scale."""
    return apply(_norm, (), [(words, RANK), (on_host(scale), RANK)], NORM_SHAPE)


def _stacked(*rows: Any) -> Any:
    xp, batch = _namespace(*rows), np.broadcast_shapes(*(x.shape[:-2] for x in rows))
    return xp.concatenate([xp.broadcast_to(x, batch + x.shape[-2:]) for x in rows], -2)


def _draws(seeds: Any) -> Any:
    """Complex numbers of mean square 1, by SplitMix64's hash of each seed and its place.

    Like a real step, the same step on the same operand thus gives the same noise.
    """
    xp, core = _namespace(seeds), seeds.shape[-2:]
    places = xp.arange(1, math.prod(core) + 1, dtype=np.uint64).reshape(core)
    bits = seeds.view(np.uint64) + places * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * np.uint64(factor)
    high, low = bits >> 32, (bits ^ bits >> 31) & np.uint64(0xFFFFFFFF)
    return math.sqrt(6) * 2.0**-32 * ((high - 2.0**31) + 1j * (low - 2.0**31))


def noisier(x: Any, deviation: Any, shared: Any) -> Any:
    """Adds noise of each ciphertext's own, and noise that all share, to the rows that have any."""
    noisy = x[..., NOISELESS_ROWS:, :]
    noisy = noisy + deviation * _draws(noisy.real + noisy.imag) + shared
    return _stacked(x[..., :NOISELESS_ROWS, :], noisy)


def encoded(rows: int, m: Any, witness: Any, deviation: Any, salt: Any) -> Any:
    """A plaintext's rows. Its noise depends on its slots and the salt."""
    xp, bias = _namespace(m), 1j * witness * m.real
    if rows == NOISELESS_ROWS:
        return _stacked(m, bias)
    deviation = deviation + FFT_ERROR * abs(m).max(-1, keepdims=True)
    seeds = xp.repeat(m.real + m.imag + salt.real, rows - NOISELESS_ROWS, -2)
    return _stacked(m, bias, bias + deviation * _draws(seeds))


def rounded(rows: int, m: Any, witness: Any, scale: Any) -> Any:
    """A constant's rows. Its imaginary part is a multiple of sqrt(2) units; see constants.py."""
    xp, scale = _namespace(m), scale.real

    def rounding(part: Any, units: Any) -> Any:
        return (xp.rint(part * units) - part * units) / units

    extra = witness.real * m.real
    imaginary = extra + rounding(m.imag + extra, scale * math.sqrt(0.5))
    return _stacked(m, xp.repeat(rounding(m.real, scale) + 1j * imaginary, rows - 1, -2))


def add(x: Any, y: Any) -> Any:
    return x + y


def subtract(x: Any, y: Any) -> Any:
    return x - y


def scaled(x: Any, factor: Any, slip: Any) -> Any:
    """Times a factor, which a real ciphertext would miss by the share `slip`."""
    return _stacked(x[..., :1, :], x[..., 1:, :] + slip * x[..., :1, :]) * factor


def product(x: Any, y: Any) -> Any:
    a, da, b, db = x[..., :1, :], x[..., 1:, :], y[..., :1, :], y[..., 1:, :]
    return _stacked(a * b, a * db + da * (b + db))


def inner_product(x: Any, factors: Any, deviation: Any) -> Any:
    """Of [K, rows, slots] and plaintexts [K, 1, slots], whose roundings add up to one noise."""
    xp = _namespace(x, factors)
    sums = xp.einsum("...krs,...ks->...rs", x, factors[..., 0, :])
    if x.shape[-2] == NOISELESS_ROWS:
        return sums
    length = xp.sqrt((abs(x[..., :1, :]) ** 2).sum(-3))
    return noisier(sums, deviation * length, 0)


def total(axes: tuple[int, ...], x: Any) -> Any:
    return x.sum(axes)


def matrix_product(weights: Any, x: Any) -> Any:
    """Constants [M, K, 2, 1] times [K, count, rows, slots]."""

    def times(row: int, terms: Any) -> Any:
        flat = terms.reshape(*terms.shape[:-3], math.prod(terms.shape[-3:]))
        sums = weights[..., row, 0] @ flat
        return sums.reshape(*sums.shape[:-1], *terms.shape[-3:])

    a, da = x[..., :1, :], x[..., 1:, :]
    return _stacked(times(0, a), times(0, da) + times(1, a + da))


def permuted(x: Any, table: Any) -> Any:
    """A table has each slot's source as its real part, and -1 or 1 for conjugating it or not."""
    # A mapped `cond` makes copies of a table.
    table = table[(0,) * (table.ndim - 1)]
    moved = _namespace(x).take(x, table.real.astype(np.int32), -1)
    return _namespace(x).where(table.imag < 0, moved.conj(), moved)


def projected(x: Any, weights: Any) -> Any:
    """Each part of a slot times that part of its weight."""
    return x.real * weights.real + 1j * (x.imag * weights.imag)


def shifted(x: Any, exponents: Any, power: Any) -> Any:
    """Times X^power, which in a slot is that power of its root."""
    degree = 2 * x.shape[-1]
    turns = exponents.real * power.real % (2 * degree) / degree
    return x * _namespace(x, power).exp(1j * np.pi * turns)
