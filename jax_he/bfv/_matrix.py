"""A clear matrix times a vector in the slots of a ciphertext, by diagonals.

Number the slots so that the doubling automorphisms (rotations by 1, 2, 4, ..., then the row swap)
step through the bits of a slot's number, and round the matrix's rows up to `period`, a power of
two. Diagonal d < period multiplies the vector moved by d, and gives slot j one term of row
j mod period. The bits of d split three ways:

1. Baby steps, the low bits: the vector is rotated by each value, with hoisting.
2. Giant steps, the bits up to the period: the diagonals are stored moved back by these, so that
   they apply to whole inner products, which a tree joins with one key for each level.
3. The bits above: doubling sums gather the terms of each row, as in `sum_slots`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import MismatchError, ParameterError, require_type
from jax_he._ops import hoisting, ring
from jax_he._primes import as_ints
from jax_he._ring import integers as _integers
from jax_he._ring.batched import Batched, concatenate
from jax_he._rlwe.keys import EvaluationKeys
from jax_he._rlwe.parameters import require_same
from jax_he._runtime.mechanism import broadcast_batches
from jax_he._runtime.words import Array
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._encoding import _slot_basis, _slot_positions, planner
from jax_he.bfv._evaluation import (
    check_operands,
    doubling_elements,
    doubling_step,
    doubling_sum,
    relinearize,
    rotate,
    rotation_element,
    sum_slots,
    with_last_axis,
)
from jax_he.bfv._linear import dot
from jax_he.bfv._ntt_plaintext import NttPlaintext, checked_level, leading_rows
from jax_he.bfv._ops import plaintext
from jax_he.bfv._parameters import Parameters


class Matrix(Batched):
    """What `encode_matrix` makes: diagonals in NTT form, for `matvec`.

    Attributes:
      params: the parameters.
      rows, columns: the matrix's size. `shape` is the batch shape, as for every value.
    """

    _leaves: ClassVar = {"_words": 5}
    _static = ("params", "rows", "columns")
    _words: Array  # [*batch, giant steps, baby steps, level, N, 2]
    params: Parameters
    rows: int
    columns: int

    @property
    def level(self) -> int:
        """The highest level of a ciphertext that it can multiply."""
        return self._words.shape[self.ndim + 2]

    def _describe(self) -> str:
        return (
            f"rows={self.rows}, columns={self.columns}, degree={self.params.degree}, "
            f"level={self.level}"
        )


def step_counts(degree: int, size: Sequence[int]) -> tuple[int, int]:
    """How many giant steps and baby steps a matrix takes. Saved matrices depend on this split."""
    if len(size) != 2 or not all(1 <= count <= degree for count in size):
        raise MismatchError(
            f"A matrix needs from 1 to {degree} rows and columns, but is shaped {tuple(size)}. "
            "Split a larger one into blocks, and add up their products."
        )
    bits = (size[0] - 1).bit_length()
    babies = min(1 << (bits + 1) // 2, hoisting.MAX_KEYS, degree // 2)
    return (1 << bits) // babies, babies


def diagonal_entry(slot: Any, giant: Any, baby: Any, degree: int, period: int) -> tuple[Any, Any]:
    """The row and column that a slot holds, in the diagonal for these two steps."""
    half = degree // 2
    row = ((slot ^ giant) & half | (slot - giant) % half) % period
    return row, slot & half | (slot + baby) % half


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _diagonals(entries: Array, degree: int, giants: int, babies: int) -> jax.Array:
    """From [..., rows, columns, 2], the slots [..., giants, babies, N, 2] in transform order."""
    slot = jnp.asarray(np.argsort(_slot_positions(degree)), jnp.int32)[None, None]
    giant, baby, _ = jnp.ogrid[0 : giants * babies : babies, 0:babies, 0:1]
    row, column = diagonal_entry(slot, giant, baby, degree, giants * babies)
    return jnp.asarray(entries).at[..., row, column, :].get(mode="fill", fill_value=0)


def encode_matrix(params: Parameters, matrix: Any, *, level: int | None = None) -> Matrix:
    """Prepares integers [..., rows, columns] for `matvec`. They are taken modulo t.

    Rows and columns are at most N each. The result holds `level` * N words for each row, with the
    rows rounded up to a power of two, and serves ciphertexts at `level` or below: by default, any.
    """
    require_type(params, Parameters, "encode_matrix's first argument")
    values, slots = _integers.as_integers(matrix, "Matrix entries"), _slot_basis(params)
    steps, limbs = step_counts(params.degree, values.shape[-2:]), checked_level(params, level)
    if planner.value:
        words = planner.value.diagonals(params, values, steps, limbs)
    else:
        entries = _integers.reduce(_integers.expand(values, (-2,)), slots.moduli)[..., 0, :, :]
        messages = ring.inverse(slots, _diagonals(entries, params.degree, *steps)[..., None, :, :])
        lifted = plaintext.lift(params._level(limbs), messages[..., 0, :, :])
        words = ring.forward(params._chain.basis, lifted)
    rows, columns = values.shape[-2:]
    return Matrix._make(params=params, rows=rows, columns=columns, _words=words)


def _baby_steps(x: Ciphertext, count: int, keys: EvaluationKeys) -> Ciphertext:
    degree = x.params.degree
    if all(rotation_element(step, degree) in keys._switching for step in range(1, count)):
        return rotate(x, range(count), keys)
    steps = x[..., None]
    for element in doubling_elements(degree)[: count.bit_length() - 1]:
        steps = concatenate(
            [steps, doubling_step(steps, element, with_last_axis(keys), "matvec")], -1
        )
    return steps


def matvec(matrix: Any, x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """A clear matrix times the vector in the first slots of `x`, whatever the others hold.

    The matrix comes from `encode_matrix`, or is integers, which are then encoded in every call.
    The result is in the first slots, padded with zeros to a power of two, and repeats from there.
    The keys of `sum_slots` are enough; those that `required_elements` names make it faster.
    """
    check_operands(x, keys, "matvec", "second")
    if not isinstance(matrix, Matrix):
        matrix = encode_matrix(x.params, matrix, level=x.level)
    require_same(x.params, matrix.params)
    broadcast_batches(matrix.shape, x.shape, keys.shape)
    diagonals = leading_rows(matrix._words, x.level, matrix, "encode_matrix")
    giants, babies = diagonals.shape[-5:-3]
    elements = doubling_elements(x.params.degree)
    low, high = babies.bit_length() - 1, (giants * babies).bit_length() - 1

    moved = _baby_steps(relinearize(x, keys), babies, keys)._in_form(True)[..., None, :]
    valid = np.ones(diagonals.shape[:-3], bool)
    factors = NttPlaintext._make(params=x.params, _words=diagonals, valid=valid)
    sums = moved._sum_of_products(factors)._in_form(False)
    for element in reversed(elements[low:high]):
        middle = sums.shape[-1] // 2
        sums = sums[..., :middle] + doubling_step(
            sums[..., middle:], element, with_last_axis(keys), "matvec"
        )
    return doubling_sum(sums[..., 0], high, keys, "matvec")


def required_elements(
    operation: Callable[..., Ciphertext], params: Parameters, shape: Sequence[int] | None = None
) -> tuple[int, ...]:
    """The Galois elements that an operation uses, for `evaluation_keys(sk, elements=...)`.

    Args:
      operation: `bfv.sum_slots`, `bfv.dot` or `bfv.matvec`.
      params: the parameters.
      shape: for `matvec`, the rows and columns of the matrix.
    """
    require_type(params, Parameters, "required_elements' second argument")
    if not any(operation is known for known in (sum_slots, dot, matvec)):
        raise ParameterError(
            f"required_elements knows bfv.sum_slots, bfv.dot and bfv.matvec, not {operation!r}. "
            "For bfv.rotate, give evaluation_keys the steps as rotations."
        )
    if (operation is matvec) != (shape is not None):
        raise ParameterError(
            f"The shape is {shape!r}, but bfv.matvec needs (rows, columns) and the others none."
        )
    degree = params.degree
    babies = 1 if shape is None else step_counts(degree, as_ints(shape, "the shape"))[1]
    hoisted = (rotation_element(step, degree) for step in range(1, babies))
    return tuple(sorted({*doubling_elements(degree), *hoisted}))
