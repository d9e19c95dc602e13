"""Operations on polynomials modulo X^N + 1, shaped [..., limbs, N, words]."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._ops import modular
from jax_he._ops.modular import Moduli
from jax_he._primes import smallest_root
from jax_he._runtime import backend
from jax_he._runtime.basis import Basis
from jax_he._runtime.mechanism import Carried, Target, run
from jax_he._runtime.words import Array


def bit_reversal(count: int) -> np.ndarray:
    order = np.zeros(1, np.int32)
    while len(order) < count:
        order = np.concatenate([2 * order, 2 * order + 1])
    return order


def moduli_of(basis: Basis, x: Any) -> Moduli:
    return Moduli.of(basis.moduli[: x.shape[-2]])


def _twiddles(degree: int, moduli: tuple[int, ...], sign: int) -> jax.Array:
    """root^(sign * rev(i)) for i < N: the outer product of two tables of about sqrt(N) entries."""
    low_count = 1 << (degree.bit_length() // 2)
    high_count = degree // low_count

    def powers(count: int, step: int) -> np.ndarray:
        exponents = (sign * step * bit_reversal(count)).tolist()
        rows = [[pow(smallest_root(degree, q), e, q) for e in exponents] for q in moduli]
        return np.array(rows, np.uint64)

    # Without the barrier XLA folds the whole table into a constant, slowly.
    high, low = lax.optimization_barrier((powers(high_count, 1), powers(low_count, high_count)))
    return modular.multiply(
        jnp.repeat(high, low_count, -1), jnp.tile(low, high_count), Moduli.of(moduli)
    )


def _stage_twiddles(table: jax.Array, stage: Array) -> jax.Array:
    groups = 1 << stage
    return table[:, groups + (jnp.arange(table.shape[-1] // 2, dtype=jnp.int32) & (groups - 1))]


def forward_reference(basis: Basis, x: jax.Array) -> jax.Array:
    """Cooley-Tukey in constant geometry: each stage pairs the halves and interleaves them."""
    m, half = moduli_of(basis, x), basis.degree // 2
    table = _twiddles(basis.degree, basis.moduli[: x.shape[-2]], 1)

    def butterflies(x: jax.Array, stage: Array) -> tuple[jax.Array, None]:
        a, b = x[..., :half], modular.multiply(x[..., half:], _stage_twiddles(table, stage), m)
        pairs = jnp.stack([modular.add(a, b, m), modular.subtract(a, b, m)], -1)
        return pairs.reshape(x.shape), None

    return lax.scan(butterflies, x, np.arange(half.bit_length(), dtype=np.int32))[0]


def inverse_reference(basis: Basis, x: jax.Array) -> jax.Array:
    """Undoes the stages of `forward_reference`, last first."""
    moduli, m = basis.moduli[: x.shape[-2]], moduli_of(basis, x)
    table = _twiddles(basis.degree, moduli, -1)

    def butterflies(x: jax.Array, stage: Array) -> tuple[jax.Array, None]:
        a, b = x[..., 0::2], x[..., 1::2]
        difference = modular.multiply(modular.subtract(a, b, m), _stage_twiddles(table, stage), m)
        return jnp.concatenate([modular.add(a, b, m), difference], -1), None

    stages = np.arange(basis.degree.bit_length() - 1, dtype=np.int32)
    x = lax.scan(butterflies, x, stages, reverse=True)[0]
    return modular.multiply(x, modular.column([pow(basis.degree, -1, q) for q in moduli]), m)


def _transform(basis: Basis, x: Array, inverse: bool) -> jax.Array:
    def target() -> Target:
        attributes = {"inverse": inverse}
        return Target("transform", attributes, bases=[basis], transforms=True, may_overwrite=True)

    reference, name = (inverse_reference, "inverse") if inverse else (forward_reference, "forward")
    return run(reference, (basis,), [(x, 3)], [x.shape[-3:]], target, opencl=name)[0]


def forward(basis: Basis, x: Array) -> jax.Array:
    """The negacyclic NTT: output i is the polynomial at root^(2 * rev(i) + 1)."""
    return _transform(basis, x, inverse=False)


def inverse(basis: Basis, x: Array) -> jax.Array:
    return _transform(basis, x, inverse=True)


def _add(basis: Basis, a: jax.Array, b: jax.Array) -> jax.Array:
    return modular.add(a, b, moduli_of(basis, a))


def add(basis: Basis, a: Array, b: Array) -> jax.Array:
    return run(_add, (basis,), [(a, 3), (b, 3)], [a.shape[-3:]])[0]


def _subtract(basis: Basis, a: jax.Array, b: jax.Array) -> jax.Array:
    return modular.subtract(a, b, moduli_of(basis, a))


def subtract(basis: Basis, a: Array, b: Array) -> jax.Array:
    return run(_subtract, (basis,), [(a, 3), (b, 3)], [a.shape[-3:]])[0]


def _negate(basis: Basis, a: jax.Array) -> jax.Array:
    return modular.negate(a, moduli_of(basis, a))


def negate(basis: Basis, a: Array) -> jax.Array:
    return run(_negate, (basis,), [(a, 3)], [a.shape[-3:]])[0]


def _total(basis: Basis, axes: tuple[int, ...], x: jax.Array) -> jax.Array:
    m = moduli_of(basis, x)
    if math.prod(x.shape[axis] for axis in axes) > 4:
        return modular.reduce_wide(*modular.wide_sum(x, axes), m)
    # Moduli are below 2^62, so four terms fit a word.
    return modular.fold(modular.fold(x.sum(axes), 2 * m.q), m.q)


def total(basis: Basis, x: Array, axes: tuple[int, ...]) -> jax.Array:
    """Sums over leading axes, given as non-negative numbers."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    core = tuple(x.shape[axis] for axis in kept)
    carried = [Carried(0, axis - x.ndim, i - len(kept)) for i, axis in enumerate(kept[:-3])]
    from_end = tuple(axis - (x.ndim - 1) for axis in axes)
    return run(_total, (basis, from_end), [(x, x.ndim)], [core], carried=carried)[0]


def _pointwise(basis: Basis, a: jax.Array, b: jax.Array) -> jax.Array:
    return modular.multiply(a, b, moduli_of(basis, a))


def pointwise(basis: Basis, a: Array, b: Array) -> jax.Array:
    """Multiplies residue by residue. b may have one coefficient, which then scales all of a."""
    return run(
        _pointwise,
        (basis,),
        [(a, 3), (b, 3)],
        [a.shape[-3:]],
        lambda: Target("pointwise", bases=[basis]),
    )[0]


def _product(basis: Basis, b_transformed: bool, a: jax.Array, b: jax.Array) -> jax.Array:
    b = b if b_transformed else forward_reference(basis, b)
    return inverse_reference(basis, _pointwise(basis, forward_reference(basis, a), b))


def product(basis: Basis, a: Array, b: Array, *, b_transformed: bool = False) -> jax.Array:
    """The negacyclic product, in coefficient form."""

    def target() -> Target:
        return Target(
            "product",
            {"b_transformed": b_transformed},
            bases=[basis],
            transforms=True,
            scratch_rows=backend.extension().scratch_rows["product"](a.shape[-3]),
        )

    context, operands = (basis, b_transformed), [(a, 3), (b, 3)]
    return run(_product, context, operands, [a.shape[-3:]], target, opencl="product")[0]


def automorphism_reference(
    basis: Basis, element: int, transformed: bool, x: jax.Array
) -> jax.Array:
    degree = basis.degree
    if transformed:
        order = bit_reversal(degree).astype(np.int64)
        return x[..., order[(2 * order + 1) * element % (2 * degree) // 2]]
    source = np.arange(degree) * pow(element, -1, 2 * degree) % (2 * degree)
    moved = x[..., source % degree]
    return jnp.where(source < degree, moved, modular.negate(moved, moduli_of(basis, x)))


def automorphism(basis: Basis, x: Array, element: int, *, transformed: bool) -> jax.Array:
    """X -> X^element, for an odd element below 2N."""
    attributes = {"element": element, "transformed": transformed}
    return run(
        automorphism_reference,
        (basis, element, transformed),
        [(x, 3)],
        [x.shape[-3:]],
        lambda: Target("automorphism", attributes, bases=[basis]),
    )[0]


def _shift(basis: Basis, x: jax.Array, power: jax.Array) -> jax.Array:
    source = (jnp.arange(basis.degree, dtype=jnp.int32) - power.astype(jnp.int32)) % (
        2 * basis.degree
    )
    moved = jnp.take_along_axis(x, source % basis.degree, -1, mode="promise_in_bounds")
    return jnp.where(source < basis.degree, moved, modular.negate(moved, moduli_of(basis, x)))


def shift(basis: Basis, x: Array, power: Array, *, transformed: bool) -> jax.Array:
    """Multiplies by X^power, for a power [1, 1] below 2N."""
    if transformed:
        one = jnp.zeros(x.shape[-3:], jnp.uint32).at[:, 0, 0].set(1)
        return pointwise(basis, x, forward(basis, shift(basis, one, power, transformed=False)))
    return run(_shift, (basis,), [(x, 3), (power, 3)], [x.shape[-3:]])[0]


def _matrix_product(basis: Basis, weights: jax.Array, x: jax.Array) -> jax.Array:
    spread = weights[..., :, :, None, :, None]
    return modular.dot(spread, x[..., None, :, :, :, :], -4, moduli_of(basis, x))


def matrix_product(basis: Basis, weights: Array, x: Array) -> jax.Array:
    """Residues [M, K, limbs] times polynomials [K, R, limbs, N], giving [M, R, limbs, N]."""
    return run(
        _matrix_product,
        (basis,),
        [(weights, 4), (x, 5)],
        [(weights.shape[-4], *x.shape[-4:])],
        lambda: Target("matrix_product", bases=[basis]),
        [Carried(1, -4, -4)],
    )[0]


def inner_product_reference(basis: Basis, a: jax.Array, b: jax.Array) -> jax.Array:
    m, size = moduli_of(basis, a), b.shape[-3]
    b = jnp.repeat(b, a.shape[-1] // b.shape[-1], -1)
    sums = modular.dot(a[..., None, :, :, :], b[..., None, :, :], -5, m)
    batch = [(0, 0)] * (sums.ndim - 4)
    shifted = [
        jnp.pad(sums[..., s, :, :, :], [*batch, (s, size - 1 - s), (0, 0), (0, 0)])
        for s in range(size)
    ]
    return functools.reduce(functools.partial(modular.add, m=m), shifted)


def inner_product(basis: Basis, a: Array, b: Array) -> jax.Array:
    """The sum over K of a [K, R, limbs, N] times b [K, S, limbs, N], in NTT form.

    They multiply as polynomials in the secret key, giving [R + S - 1, limbs, N]. S is 1, or both
    are 2. The primes are below 2^60. If S is 1 and R is 2, b may have fewer columns than N, each of
    which then stands for a run of equal ones.
    """
    return run(
        inner_product_reference,
        (basis,),
        [(a, 5), (b, 5)],
        [(a.shape[-4] + b.shape[-4] - 1, *a.shape[-3:])],
        lambda: Target("inner_product", bases=[basis]),
    )[0]
