"""Integer matrices, encoded for the shared product by diagonals."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._circuits import matrices
from jax_he._circuits.matrices import step_counts
from jax_he._circuits.sums import dot, sum_slots
from jax_he._errors import ParameterError, require_type
from jax_he._ops import ring
from jax_he._ring import integers
from jax_he._ring.planning import plannable
from jax_he._rlwe.evaluation import check_operands
from jax_he._rlwe.keys import EvaluationKeys
from jax_he._rlwe.plaintext import all_valid, checked_level
from jax_he._rlwe.slots import slot_positions
from jax_he._runtime.words import Array
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._encoding import _slot_basis
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._plaintext import NttPlaintext, Plaintext


class Matrix(matrices.Matrix):
    """What `encode_matrix` makes: diagonals in NTT form, for `matvec`.

    Attributes:
      params: the parameters.
      rows, columns: the matrix's size. `shape` is the batch shape, as for every value.
      valid: as for a plaintext.
    """

    _diagonal: ClassVar = NttPlaintext
    params: Parameters


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _in_transform_order(entries: Array, degree: int, giants: int, babies: int) -> jax.Array:
    """From [..., rows, columns, 2], the diagonals' slots [..., giants, babies, N, 2]."""
    slot = jnp.asarray(np.argsort(slot_positions(degree)), jnp.int32)[None, None]
    giant, baby, _ = jnp.ogrid[0 : giants * babies : babies, 0:babies, 0:1]
    row, column = matrices.diagonal_entry(slot, giant, baby, degree, giants * babies)
    return jnp.asarray(entries).at[..., row, column, :].get(mode="fill", fill_value=0)


@plannable
def _diagonals(params: Parameters, matrix: Array, steps: tuple[int, int]) -> Plaintext:
    slots = _slot_basis(params)
    entries = integers.reduce(integers.expand(matrix, (-2,)), slots.moduli)[..., 0, :, :]
    values = _in_transform_order(entries, params.degree, *steps)
    messages = ring.inverse(slots, values[..., None, :, :])[..., 0, :, :]
    return Plaintext._make(params=params, _words=messages, valid=np.ones(messages.shape[:-2], bool))


def encode_matrix(params: Parameters, matrix: Any, *, level: int | None = None) -> Matrix:
    """Prepares integers [..., rows, columns] for `matvec`. They are taken modulo t.

    Rows and columns are at most N each. The result holds `level` * N words for each row, with the
    rows rounded up to a power of two, and serves ciphertexts at `level` or below: by default, any.
    """
    require_type(params, Parameters, "encode_matrix's first argument")
    values, valid = integers.as_flagged_integers(matrix, "Matrix entries", params.plain_modulus)
    _slot_basis(params)
    steps, limbs = step_counts(params.degree, values.shape[-2:]), checked_level(params, level)
    diagonals = _diagonals(params, values, steps)._transformed(limbs)
    return Matrix._of(diagonals, values.shape[-2:], all_valid(valid, (-2, -1)))


def matvec(matrix: Any, x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """A clear matrix times the vector in the first slots of `x`, whatever the others hold.

    The matrix comes from `encode_matrix`, or is integers, which are then encoded in every call.
    The result is in the first slots, padded with zeros to a power of two, and repeats from there.
    The keys of `sum_slots` are enough; those that `required_elements` names make it faster.
    """
    check_operands(x, keys, "matvec", "second")
    if not isinstance(matrix, Matrix):
        matrix = encode_matrix(x.params, matrix, level=x.level)
    return matrices.matvec(matrix, x, keys)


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
    return matrices.required_elements(params, shape)
