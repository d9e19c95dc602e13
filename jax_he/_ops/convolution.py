"""Products of long integers: a convolution of their 64-bit words modulo three or four primes.

1. `forward` reduces each word modulo each prime and transforms, giving [rows, primes, N, 2].
2. The ring's own operations multiply and add those.
3. `inverse` transforms back, rebuilds each coefficient by the CRT, and carries.

A length of rows * N, with an odd number of rows, needs no twiddles between the two dimensions (Good
and Thomas). X -> u * v maps X^(rows * N) + 1 onto u^rows - 1 and v^N + 1, so word j * N + i goes
to column i of row (j * N + i) mod rows, with the sign (-1)^j. The transform over v is the ring's
NTT, and that over u is a small matrix product, which `spread` and `collect` include.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._ops import long_integers, modular, ring
from jax_he._ops.conversion import cofactor_inverse
from jax_he._ops.long_integers import WORD_BITS, count, span
from jax_he._ops.modular import Moduli, column
from jax_he._primes import MAX_DEGREE, is_prime
from jax_he._runtime import backend
from jax_he._runtime.basis import Basis
from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array, Table

# The handlers refuse more rows than these, and primes of another width.
_ROW_COUNTS = (1, 3, 5, 7, 9)
# The widest primes that the kernels multiply in floating point.
_PRIME_BITS = 50
# How many words the product of four primes reaches beyond its lowest.
_REACH = 3
# What a column borrows from the next, so that subtracting from it cannot make it negative.
_LOAN = 256
_BIAS = (1 << _PRIME_BITS) // 1024  # 2^-10 of a prime; see `_columns`
# Up to this length, a compact layout is one row, as any other is.
_LONGEST_COMPACT_ROW = 1 << 14
# A coefficient costs about this much in the NTT, and 1 more for each row in the transform across.
_TRANSFORM_COST = 25


def _find_primes() -> tuple[int, ...]:
    """The four largest that have every root needed. All are within 2^31 of 2^50."""
    step = 2 * MAX_DEGREE * math.lcm(*_ROW_COUNTS)
    candidates = range((1 << _PRIME_BITS) // step * step + 1, 0, -step)
    return tuple(sorted(itertools.islice(filter(is_prime, candidates), 4)))


PRIMES = _find_primes()


class Layout(NamedTuple):
    """How a convolution's coefficients are arranged: in rows of N, modulo each prime."""

    rows: int
    basis: Basis

    @property
    def length(self) -> int:
        return self.rows * self.basis.degree


@functools.lru_cache(maxsize=1024)
def choose_layout(length: int, terms: int, *, compact: bool = False) -> Layout:
    """For `length` coefficients, each a sum of up to `terms` products of two words.

    Takes a length up to 9 * 2^17, and up to 2^63 terms. Several rows cost about half as much again
    for each coefficient, so a length that fits one row gets one. A `compact` layout is for values
    that stay transformed, where their size matters more.
    """
    shapes = [(rows, max(2, 1 << (-(-length // rows) - 1).bit_length())) for rows in _ROW_COUNTS]
    rows, degree = shapes[0]
    if degree > (_LONGEST_COMPACT_ROW if compact else MAX_DEGREE):
        fitting = [shape for shape in shapes if shape[1] <= MAX_DEGREE]
        rows, degree = min(
            fitting, key=lambda shape: math.prod(shape) * (_TRANSFORM_COST + shape[0])
        )
    # A coefficient is below terms * 2^128, and must be below 0.99 of the primes' product.
    three_suffice = 100 * terms << 2 * WORD_BITS <= 99 * math.prod(PRIMES[:3])
    return Layout(rows, Basis(degree, PRIMES[: 3 if three_suffice else 4]))


@functools.cache
def _row_transform(rows: int, primes: tuple[int, ...], inverse: bool) -> np.ndarray:
    """The matrix [rows, rows, primes] of the cyclic transform. Its inverse gives CRT terms."""

    def entries(q: int) -> list[list[int]]:
        candidates = (pow(base, (q - 1) // rows, q) for base in itertools.count(2))
        root = next(x for x in candidates if len({pow(x, e, q) for e in range(rows)}) == rows)
        factor = 1
        if inverse:
            root, factor = pow(root, -1, q), pow(rows, -1, q) * cofactor_inverse(primes, q)
        return [[factor * pow(root, j * k, q) % q for j in range(rows)] for k in range(rows)]

    return np.array(list(map(entries, primes)), object).transpose(1, 2, 0)


@functools.cache
def _weights(rows: int, primes: tuple[int, ...], inverse: bool) -> Table:
    """`ConvolutionWork::weights` of include/jax_he/operations.h."""
    matrix = _row_transform(rows, primes, inverse)
    return Table(((matrix << 64) % np.array(primes, object)).flat)


@functools.cache
def _cofactors(primes: tuple[int, ...]) -> Table:
    """`Collect::cofactors`."""
    modulus = math.prod(primes)
    values = [*(modulus // q for q in primes), -modulus]
    return Table((x >> WORD_BITS * k) % (1 << WORD_BITS) for x in values for k in range(3))


def _mix_rows(layout: Layout, x: jax.Array, inverse: bool) -> jax.Array:
    matrix = column(_row_transform(layout.rows, layout.basis.moduli, inverse))
    return modular.dot(matrix, x[..., None, :, :, :], -3, Moduli.of(layout.basis.moduli))


def _pick_rows(x: jax.Array, row: jax.Array, filled: int) -> jax.Array:
    """x[row] in each column, or 0 from `filled` on. Selects vectorise, where a gather would not."""
    picks = (jnp.where(row == k, x[..., k : k + 1, :, :], 0) for k in range(filled))
    return functools.reduce(jnp.bitwise_or, picks)


def _negate_where(odd: jax.Array, x: jax.Array, q: Any) -> jax.Array:
    return jnp.where(odd, modular.fold(q - x, q), x)


def _spread(layout: Layout, x: jax.Array) -> jax.Array:
    rows, degree, q = layout.rows, layout.basis.degree, column(layout.basis.moduli)
    grid = span(x, 0, layout.length).reshape(*x.shape[:-1], rows, 1, degree)
    if rows > 1:
        row, i = jnp.arange(rows, dtype=jnp.int32), jnp.arange(degree, dtype=jnp.int32)
        j = (row[:, None, None] + (rows - 1) * i) * pow(degree, -1, rows) % rows
        grid = _pick_rows(grid, j, -(-x.shape[-1] // degree))
    # Below 2^50 + 2^14 * (2^50 - q), which is below 2q.
    residues = modular.fold(grid - (grid >> _PRIME_BITS) * q, q)
    if rows == 1:
        return residues
    return _mix_rows(layout, _negate_where(j & 1 == 1, residues, q), inverse=False)


def spread(layout: Layout, x: Array) -> jax.Array:
    """Up to `layout.length` words as residues, transformed across the rows but not along them."""

    def target() -> Target:
        weights = _weights(layout.rows, layout.basis.moduli, False)
        return Target("spread", tables=[weights], bases=[layout.basis])

    shape = (layout.rows, len(layout.basis.moduli), layout.basis.degree, 2)
    return run(_spread, (layout,), [(x, 2)], [shape], target)[0]


def forward(layout: Layout, x: Array) -> jax.Array:
    return ring.forward(layout.basis, spread(layout, x))


def inner_product(layout: Layout, a: Array, b: Array) -> jax.Array:
    """The sum over K of products of [K, rows, primes, N]. The kernel sees rows as more primes."""
    basis = Basis(layout.basis.degree, layout.basis.moduli * layout.rows)
    flat = [x.reshape(*x.shape[:-4], 1, len(basis.moduli), *x.shape[-2:]) for x in (a, b)]
    sums = ring.inner_product(basis, *flat)
    return sums.reshape(*sums.shape[:-4], *a.shape[-4:])


def _coefficients(layout: Layout, first: int, last: int, x: jax.Array) -> list[jax.Array]:
    """For each prime, coefficients `first` to `last` - 1 in their natural order."""
    rows, degree = layout.rows, layout.basis.degree
    if rows > 1:
        blocks = range(first // degree, -(-last // degree))
        j = jnp.arange(blocks.start, blocks.stop, dtype=jnp.int32)[:, None, None]
        row = (j * degree + jnp.arange(degree, dtype=jnp.int32)) % rows
        x = _pick_rows(x, row, rows)
        x = _negate_where(j & 1 == 1, x, column(layout.basis.moduli))
        first, last = first - blocks.start * degree, last - blocks.start * degree
    flat = (*x.shape[:-3], x.shape[-3] * degree)
    return [x[..., i, :].reshape(flat)[..., first:last] for i in range(x.shape[-2])]


def _columns(primes: tuple[int, ...], terms: list[jax.Array], length: int) -> list[jax.Array]:
    """Uncarried sums for the low and high halves of words -1 to length - 1.

    A coefficient is sum_i y_i * Q / q_i - a * Q for its CRT terms y_i, with
    a = floor(sum_i y_i / q_i). The primes are so near 2^50 that dividing by 2^50 instead falls
    short by under 2^-17. A bias of 2^-10 makes up for that, and cannot reach the next integer,
    since the coefficient is below 0.99 * Q.
    """
    # Padded once, since XLA fuses slices well and pads badly.
    terms = [span(y, -_REACH - 1, _REACH + 1 + length) for y in terms]
    multiple = (sum(terms) + _BIAS) >> _PRIME_BITS
    modulus, half = math.prod(primes), _PRIME_BITS // 2

    def products(factor: Any, constant: int, parity: int) -> Any:
        pieces = [constant >> 32 * k & 0xFFFFFFFF for k in range(parity, 2 * _REACH + 2, 2)]
        moved = (span(factor, _REACH - k, length + 1) for k in range(_REACH + 1))
        return sum(x * np.uint64(piece) for x, piece in zip(moved, pieces, strict=True) if piece)

    # At most 24 products of 25 by 32 bits. Each column borrows 2^32 * _LOAN from the next.
    return [
        sum(
            products(y >> shift & (1 << half) - 1, modulus // q << shift, parity)
            for y, q in zip(terms, primes, strict=True)
            for shift in (0, half)
        )
        + np.uint64((_LOAN << 32) - _LOAN)
        - products(multiple, modulus, parity)
        for parity in (0, 1)
    ]


def _collect(layout: Layout, first: int, start: int, bits: int, x: jax.Array) -> jax.Array:
    length, x = count(start + bits), _mix_rows(layout, x, inverse=True)
    terms = _coefficients(layout, first, min(first + length, layout.length), x)
    low, high = _columns(layout.basis.moduli, terms, length)
    # Each column has lent _LOAN to the one below, which carries it back. Word -1 has nothing below
    # it, so it carries only _LOAN - 1 into word 0, and the missing 1 is added here.
    is_lowest = jnp.arange(length, dtype=jnp.int32) == 0
    moved = high[..., 1:] << 32 | (high[..., :-1] >> 32) + is_lowest.astype(jnp.uint64)
    total = long_integers.add_reference(start + bits, low[..., 1:], moved)
    return long_integers.window_reference(start, bits, total)


def collect(layout: Layout, x: Array, start: int, bits: int) -> jax.Array:
    """Undoes `spread` for coefficients within the layout's bound, carries, and keeps a window."""
    # Coefficients are below 2^192, so those left out add up to less than 2^(start - 63).
    first = max(0, start // WORD_BITS - 3)
    start -= WORD_BITS * first

    def target() -> Target:
        return Target(
            "collect",
            {"first": first, "start": start, "bits_kept": bits},
            tables=[
                _cofactors(layout.basis.moduli),
                _weights(layout.rows, layout.basis.moduli, True),
            ],
            bases=[layout.basis],
            scratch_words=backend.extension().scratch_words["collect"](count(start + bits)),
        )

    return run(_collect, (layout, first, start, bits), [(x, 4)], [(count(bits), 2)], target)[0]


def inverse(layout: Layout, x: Array, bits: int) -> jax.Array:
    return collect(layout, ring.inverse(layout.basis, x), 0, bits)


@functools.partial(jax.jit, static_argnums=(2, 3))
def product(a: jax.Array, b: jax.Array, start: int, bits: int) -> jax.Array:
    """floor(a * b / 2^start - e) modulo 2^bits.

    The error e is 0 if start is, and otherwise in [0, 2^-63): the low words are not computed.
    """
    shorter, longer = sorted((a.shape[-2], b.shape[-2]))
    if shorter == 1:
        return long_integers.scale(a, b, start, bits)
    layout = choose_layout(shorter + longer - 1, shorter)
    b, a = sorted((a, b), key=lambda x: math.prod(x.shape[:-2]))
    # An operand that a batch shares is transformed once.
    shared = a.shape[:-2] != b.shape[:-2]
    other = forward(layout, b) if shared else spread(layout, b)
    convolved = ring.product(layout.basis, spread(layout, a), other, b_transformed=shared)
    return collect(layout, convolved, start, bits)
