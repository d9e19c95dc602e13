"""Non-negative integers as 64-bit words [..., count, 2], lowest first.

Every operation takes operands of any length, and is told how many bits of the result to keep.
"""

import enum

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._ops import modular
from jax_he._ops.modular import LOW_WORD
from jax_he._runtime import backend
from jax_he._runtime.mechanism import Carried, Target, run
from jax_he._runtime.words import Array

WORD_BITS = 64
_ONES = np.uint64((1 << WORD_BITS) - 1)


def count(bits: int) -> int:
    """The words that hold this many bits."""
    return -(-bits // WORD_BITS)


def span(x: jax.Array, start: int, length: int) -> jax.Array:
    """`length` entries of the last axis from `start` on, with zeros beyond either end."""
    kept = x[..., max(start, 0) : max(start + length, 0)]
    before = min(max(-start, 0), length)
    return jnp.pad(kept, [(0, 0)] * (x.ndim - 1) + [(before, length - before - kept.shape[-1])])


def _cut(x: jax.Array, bits: int) -> jax.Array:
    """Clears what the top word holds beyond `bits`."""
    if not (spare := -bits % WORD_BITS):
        return x
    is_top = jnp.arange(x.shape[-1], dtype=jnp.int32) == x.shape[-1] - 1
    return jnp.where(is_top, x & (_ONES >> np.uint64(spare)), x)


def window_reference(start: int, bits: int, x: jax.Array) -> jax.Array:
    first, shift = divmod(start, WORD_BITS)
    moved = span(x, first, count(bits))
    if shift:
        moved = moved >> shift | span(x, first + 1, count(bits)) << (WORD_BITS - shift)
    return _cut(moved, bits)


def window(x: Array, start: int, bits: int) -> jax.Array:
    """floor(x / 2^start) modulo 2^bits. A negative start shifts left."""
    return run(window_reference, (start, bits), [(x, 2)], [(count(bits), 2)])[0]


def _look_ahead(a: jax.Array, b: jax.Array) -> jax.Array:
    """a + b, of one length, without the last carry.

    A word generates a carry, propagates one, or neither. With those flags packed 64 to a word as
    G and P, the sum (G | P) + G has a carry into each bit just where a + b has one into that word.
    So the carries come from an addition 64 times shorter: 2^24 bits take three such steps.
    """
    total, length = a + b, a.shape[-1]
    if length == 1:
        return total
    groups, places = count(length), np.arange(WORD_BITS, dtype=np.uint64)

    def pack(flags: jax.Array) -> jax.Array:
        grouped = span(flags, 0, groups * WORD_BITS).reshape(*flags.shape[:-1], groups, WORD_BITS)
        return (grouped.astype(jnp.uint64) << places).sum(-1)

    generate, propagate = pack(total < a), pack(total == _ONES)
    carries = _look_ahead(generate | propagate, generate) ^ propagate
    unpacked = (carries[..., None] >> places & 1).reshape(*total.shape[:-1], groups * WORD_BITS)
    return total + unpacked[..., :length]


def add_reference(bits: int, a: jax.Array, b: jax.Array) -> jax.Array:
    return _cut(_look_ahead(span(a, 0, count(bits)), span(b, 0, count(bits))), bits)


def _subtract(bits: int, a: jax.Array, b: jax.Array) -> jax.Array:
    return _cut(~_look_ahead(~span(a, 0, count(bits)), span(b, 0, count(bits))), bits)


def _comparison(a: jax.Array, b: jax.Array) -> jax.Array:
    """0 if a = b, odd if a > b, and otherwise even. The highest word that differs decides."""
    length = max(a.shape[-1], b.shape[-1])
    a, b = span(a, 0, length), span(b, 0, length)
    rank = 2 * jnp.arange(1, length + 1, dtype=jnp.uint32)
    return jnp.where(a == b, 0, rank + (a > b).astype(jnp.uint32)).max(-1)


def compare(a: Array, b: Array) -> jax.Array:
    """The sign of a - b, as int32."""
    code = run(_comparison, (), [(a, 2), (b, 2)], [(1,)])[0][..., 0].astype(jnp.int32)
    return 2 * (code & 1) - jnp.sign(code)


class _Kind(enum.Enum):
    """What `AddIntegers` of include/jax_he/operations.h does."""

    ADD = enum.auto()
    SUBTRACT = enum.auto()
    FOLD = enum.auto()  # subtracts only if that does not borrow


def _add_integers(kind: _Kind, start: int, bits: int, a: jax.Array, b: jax.Array) -> jax.Array:
    if kind == _Kind.FOLD:
        b = jnp.where(_comparison(b, a)[..., None] & 1 == 0, b, 0)
    combine = add_reference if kind == _Kind.ADD else _subtract
    return window_reference(start, bits, combine(start + bits, a, b))


def _carry(kind: _Kind, a: Array, b: Array, start: int, bits: int) -> jax.Array:
    def target() -> Target:
        length = count(start + bits)
        if kind == _Kind.FOLD:
            length = max(length, a.shape[-2], b.shape[-2])
        return Target(
            "add_integers",
            {"kind": backend.extension().AddKind[kind.name], "start": start, "bits_kept": bits},
            scratch_words=backend.extension().scratch_words["add_integers"](length),
        )

    return run(_add_integers, (kind, start, bits), [(a, 2), (b, 2)], [(count(bits), 2)], target)[0]


def add(a: Array, b: Array, bits: int, start: int = 0) -> jax.Array:
    """A `window` of a + b."""
    return _carry(_Kind.ADD, a, b, start, bits)


def subtract(a: Array, b: Array, bits: int) -> jax.Array:
    return _carry(_Kind.SUBTRACT, a, b, 0, bits)


def fold(x: Array, bound: Array, bits: int) -> jax.Array:
    """Takes [0, 2 * bound), returns [0, bound)."""
    return _carry(_Kind.FOLD, x, bound, 0, bits)


def _word_sums(bits: int, axes: tuple[int, ...], x: jax.Array) -> tuple[jax.Array, jax.Array]:
    low, high = (x & LOW_WORD).sum(axes), (x >> 32).sum(axes)
    return span(low, 0, count(bits)), window_reference(-32, bits, high)


def total(x: Array, axes: tuple[int, ...], bits: int) -> jax.Array:
    """Sums fewer than 2^32 terms over leading axes, given as non-negative numbers."""
    kept = [axis for axis in range(x.ndim - 2) if axis not in axes]
    core = (*(x.shape[axis] for axis in kept), count(bits), 2)
    carried = [Carried(0, axis - x.ndim, i - len(core)) for i, axis in enumerate(kept)]
    from_end = tuple(axis - (x.ndim - 1) for axis in axes)
    low, high = run(_word_sums, (bits, from_end), [(x, x.ndim)], [core, core], carried=carried)
    return add(low, high, bits)


def _word_products(length: int, a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    return span(a * b, 0, length), span(modular.mul_high(a, b), -1, length)


def scale(a: Array, b: Array, start: int, bits: int) -> jax.Array:
    """A `window` of a * b, where one of them has a single word."""
    length = count(start + bits)
    low, high = run(_word_products, (length,), [(a, 2), (b, 2)], [(length, 2)] * 2)
    return add(low, high, bits, start)
