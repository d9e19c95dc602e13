"""The discrete Galois transform, on Gaussian integers modulo primes.

A row of N residues holds N / 2 Gaussian integers: their real parts, then their imaginary parts.
That is the map X^(N/2) -> i, so a polynomial's coefficients need no moving to be folded.
"""

import enum
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._ops import modular
from jax_he._ops.modular import Moduli
from jax_he._ops.ring import bit_reversal
from jax_he._primes import smallest_root
from jax_he._runtime import backend
from jax_he._runtime.basis import CACHED_BASES
from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array, Table

Gaussian = tuple[int, int]
# The real and the imaginary parts, each [..., moduli, n]. Real numbers leave out the second.
Parts = tuple[Any, ...]


def _times(x: Gaussian, y: Gaussian, p: int) -> Gaussian:
    return (x[0] * y[0] - x[1] * y[1]) % p, (x[0] * y[1] + x[1] * y[0]) % p


def _power(x: Gaussian, exponent: int, p: int) -> Gaussian:
    result = 1, 0
    for bit in f"{exponent:b}":
        result = _times(result, result, p)
        if bit == "1":
            result = _times(result, x, p)
    return result


@functools.lru_cache(maxsize=1024)
def roots(degree: int, p: int) -> tuple[Gaussian, Gaussian]:
    """h with h^(N/2) = i, and g of order N / 2. p is 1 modulo 2N, or -1 modulo N."""
    if p % 4 == 1:
        # -1 has square roots j and -j, and h is psi where i is j, and 1 / psi where i is -j.
        psi = smallest_root(degree, p)
        j, inverse = pow(psi, degree // 2, p), pow(psi, -1, p)
        h = (psi + inverse) * pow(2, -1, p) % p, (psi - inverse) * pow(2 * j, -1, p) % p
        return h, (pow(psi, 4, p), 0)
    # In the field of p^2 elements, k + i is no square if its norm is none modulo p.
    k = next(k for k in range(p) if pow(k * k + 1, p // 2, p) != 1)
    h = _power((k, 1), (p * p - 1) // (2 * degree), p)
    if _power(h, degree // 2, p) != (0, 1):
        h = h[0], -h[1] % p
    return h, _power(h, 4, p)


def _sum_of_products(pairs: list[tuple[Any, Any]], m: Moduli) -> jax.Array:
    """One or two products of numbers in [0, q], with one reduction."""
    low = functools.reduce(jnp.add, [a * b for a, b in pairs])
    if len(pairs) * int(m.q.max()) ** 2 < 1 << 64:
        return modular.reduce(low, m)
    high = functools.reduce(jnp.add, [modular.mul_high(a, b) for a, b in pairs])
    if len(pairs) == 2:
        high += (low < pairs[0][0] * pairs[0][1]).astype(jnp.uint64)
    return modular.reduce_wide(high, low, m)


def _multiply(x: Parts, y: Parts, m: Moduli) -> Parts:
    """x is real only if y is."""
    if len(y) == 1:
        return tuple(_sum_of_products([(part, y[0])], m) for part in x)
    (a, b), (c, d) = x, y
    return _sum_of_products([(a, c), (m.q - b, d)], m), _sum_of_products([(a, d), (b, c)], m)


def _each(function: Callable[..., Any], *values: Parts) -> Parts:
    return tuple(map(function, *values))


def _powers(
    bases: list[Gaussian], moduli: tuple[int, ...], exponents: np.ndarray, divisor: int = 1
) -> Parts:
    """base^e / divisor, as the outer product of two tables of about sqrt(len(exponents)) entries.

    The exponents are in natural or bit-reversed order, so that each is a sum from those tables.
    """
    low_count = 1 << (len(exponents).bit_length() // 2)
    part_count = 2 if any(base[1] for base in bases) else 1

    def table(chosen: np.ndarray, divisor: int) -> Parts:
        rows = [
            [_times(_power(base, e, p), (pow(divisor, -1, p), 0), p) for e in chosen.tolist()]
            for base, p in zip(bases, moduli, strict=True)
        ]
        return tuple(np.moveaxis(np.array(rows, np.uint64), -1, 0)[:part_count])

    # Without the barrier XLA folds the whole table into a constant, slowly.
    high, low = lax.optimization_barrier(
        (table(exponents[::low_count], divisor), table(exponents[:low_count], 1))
    )
    return _multiply(
        _each(lambda x: jnp.repeat(x, low_count, -1), high),
        _each(lambda x: jnp.tile(x, len(exponents) // low_count), low),
        Moduli.of(moduli),
    )


def _tables(degree: int, moduli: tuple[int, ...], inverse: bool) -> tuple[Parts, Parts]:
    """The twist h^j and the twiddles g^rev(k); or their inverses, the twist divided by N / 2."""
    exponent = 2 * degree - 1 if inverse else 1  # The orders of both roots divide 2N.
    hs, gs = ([_power(roots(degree, p)[n], exponent, p) for p in moduli] for n in (0, 1))
    twist = _powers(hs, moduli, np.arange(degree // 2), degree // 2 if inverse else 1)
    return twist, _powers(gs, moduli, bit_reversal(degree // 4))


def _stage_twiddles(table: Parts, stage: Array) -> Parts:
    index = jnp.arange(table[0].shape[-1], dtype=jnp.int32) & ((1 << stage) - 1)
    return _each(lambda part: part[:, index], table)


def _stages(butterflies: Callable[[Parts, Array], Parts], x: Parts, reverse: bool) -> Parts:
    stages = np.arange(x[0].shape[-1].bit_length() - 1, dtype=np.int32)
    if not len(stages):
        return x
    return lax.scan(lambda x, s: (butterflies(x, s), None), x, stages, reverse=reverse)[0]


def _to_values(x: Parts, moduli: tuple[int, ...]) -> Parts:
    """Twists, and transforms into bit-reversed order, in the geometry of ring.py's reference."""
    m, half = Moduli.of(moduli), x[0].shape[-1] // 2
    twist, twiddles = _tables(2 * x[0].shape[-1], moduli, inverse=False)

    def interleaved(a: jax.Array, b: jax.Array) -> jax.Array:
        pairs = jnp.stack([modular.add(a, b, m), modular.subtract(a, b, m)], -1)
        return pairs.reshape(*a.shape[:-1], 2 * half)

    def butterflies(x: Parts, stage: Array) -> Parts:
        a, b = _each(lambda part: part[..., :half], x), _each(lambda part: part[..., half:], x)
        return _each(interleaved, a, _multiply(b, _stage_twiddles(twiddles, stage), m))

    return _stages(butterflies, _multiply(x, twist, m), reverse=False)


def _from_values(x: Parts, moduli: tuple[int, ...]) -> Parts:
    """Undoes `_to_values`."""
    m = Moduli.of(moduli)
    twist, twiddles = _tables(2 * x[0].shape[-1], moduli, inverse=True)

    def butterflies(x: Parts, stage: Array) -> Parts:
        sums = _each(lambda part: modular.add(part[..., 0::2], part[..., 1::2], m), x)
        differences = _each(lambda part: modular.subtract(part[..., 0::2], part[..., 1::2], m), x)
        turned = _multiply(differences, _stage_twiddles(twiddles, stage), m)
        return _each(lambda a, b: jnp.concatenate([a, b], -1), sums, turned)

    return _multiply(_stages(butterflies, x, reverse=True), twist, m)


def _fold(x: jax.Array) -> Parts:
    return tuple(jnp.split(x, 2, -1))


def _unfold(x: Parts) -> jax.Array:
    return jnp.concatenate(x, -1)


def _bit_reversed(x: Parts) -> Parts:
    return _each(lambda part: part[..., bit_reversal(part.shape[-1])], x)


def dgt_forward(moduli: tuple[int, ...], x: jax.Array) -> jax.Array:
    return _unfold(_bit_reversed(_to_values(_fold(x), moduli)))


def dgt_inverse(moduli: tuple[int, ...], x: jax.Array) -> jax.Array:
    return _unfold(_from_values(_bit_reversed(_fold(x)), moduli))


def dgt_pointwise(moduli: tuple[int, ...], a: jax.Array, b: jax.Array) -> jax.Array:
    return _unfold(_multiply(_fold(a), _fold(b), Moduli.of(moduli)))


def dgt_product(moduli: tuple[int, ...], a: jax.Array, b: jax.Array) -> jax.Array:
    x, y = _to_values(_fold(a), moduli), _to_values(_fold(b), moduli)
    return _unfold(_from_values(_multiply(x, y, Moduli.of(moduli)), moduli))


class Kind(enum.Enum):
    """What `Dgt` of include/jax_he/operations.h does."""

    FORWARD = enum.auto()
    INVERSE = enum.auto()
    POINTWISE = enum.auto()
    PRODUCT = enum.auto()


_REFERENCES: dict[Kind, Callable[..., jax.Array]] = {
    Kind.FORWARD: dgt_forward,
    Kind.INVERSE: dgt_inverse,
    Kind.POINTWISE: dgt_pointwise,
    Kind.PRODUCT: dgt_product,
}


def word_count(moduli: tuple[int, ...]) -> int:
    """The 32-bit words of a residue. The kernels need room in them for a sum of two residues."""
    return 1 if max(moduli) < 1 << 31 else 2


def _kernel_twiddles(h: Gaussian, g: Gaussian, levels: int, p: int) -> list[Gaussian]:
    """Node 2^s + j of the kernels' tree has the twiddle h^(N / 2^(s + 2)) * g^rev(j)."""
    width, order = 1 << (levels + 1) // 2, bit_reversal((1 << levels) // 2)
    power = functools.cache(functools.partial(_power, p=p))

    def turn(j: int) -> Gaussian:
        return power(g, int(order[j % len(order)]))

    def twiddle(node: int) -> Gaussian:
        level = max(node, 1).bit_length() - 1
        return _times(power(h, 1 << levels >> level + 1), turn(node % (1 << level)), p)

    first = range(width)
    return [*map(twiddle, first), *(twiddle(i * width) for i in first), *map(turn, first)]


@functools.lru_cache(maxsize=CACHED_BASES)
def _kernel_table(degree: int, moduli: tuple[int, ...]) -> Table:
    """`Dgt::table`. Its four factors, one for each kind, cancel Montgomery's divisions."""
    radix, values = 1 << 32 * word_count(moduli), []
    for p in moduli:
        share = pow(degree // 2, -1, p)
        factors = radix, radix * share, radix**2, radix**2 * share
        values += [p, pow(p, -1, 1 << 64), *(factor % p for factor in factors)]
        for exponent in (1, 2 * degree - 1):
            h, g = (_power(root, exponent, p) for root in roots(degree, p))
            twiddles = _kernel_twiddles(h, g, degree.bit_length() - 2, p)
            values += [part * radix % p for twiddle in twiddles for part in twiddle]
    return Table(values)


def apply(kind: Kind, moduli: tuple[int, ...], *operands: Array) -> jax.Array:
    """On words [..., moduli, N, word_count(moduli)]."""
    core = limbs, degree, words = operands[0].shape[-3:]

    def target() -> Target:
        code = backend.extension().DgtKind[kind.name]
        scratch = backend.extension().scratch_words["dgt"](code, limbs, degree, words)
        return Target("dgt", {"kind": code}, [_kernel_table(degree, moduli)], scratch_words=scratch)

    return run(_REFERENCES[kind], (moduli,), [(x, 3) for x in operands], [core], target)[0]
