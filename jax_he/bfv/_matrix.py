"""Integer matrices, encoded for the shared product by diagonals."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._circuits import matrices
from jax_he._circuits.matrices import Tiling, checked_size
from jax_he._circuits.sums import doubling_sum, window_elements
from jax_he._errors import Fault, MismatchError, ParameterError, require_type
from jax_he._ops import ring
from jax_he._ring import integers
from jax_he._ring.eager import fused
from jax_he._ring.planning import plannable, planning
from jax_he._rlwe.evaluation import check_operands, relinearize, with_last_axis
from jax_he._rlwe.keys import EvaluationKeys
from jax_he._rlwe.parameters import require_same
from jax_he._rlwe.plaintext import all_valid, checked_level
from jax_he._rlwe.slots import slot_positions
from jax_he._runtime.mechanism import broadcast_batches
from jax_he._runtime.words import Array, is_traced
from jax_he.bfv import _noise
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._encoding import _slot_basis
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._plaintext import NttPlaintext, Plaintext
from jax_he.bfv._sums import checked_length, dot, masked, sum_slots

# A mask must divide more than a few diagonals by this much.
_FEW_DIAGONALS, _LEAST_GAIN = 64, 4
# Diagonals of this size are avoided even where the noise may not allow it. A plan then makes room.
_MOST_BYTES = 1 << 30


class Matrix(matrices.Matrix):
    """What `encode_matrix` makes: diagonals in NTT form, for `matvec`.

    Attributes:
      params: the parameters.
      rows, columns: the matrix's size. `shape` is the batch shape, as for every value.
      valid: as for a plaintext.
    """

    _diagonal: ClassVar = NttPlaintext
    params: Parameters

    @property
    def _tiling(self) -> Tiling:
        return Tiling(self.params.degree, self.rows, self.columns)


class TiledMatrix(Matrix):
    """One of several tiles, or a tall one whose vector is to repeat."""

    _leaves: ClassVar = {"_words": 6, "valid": 0, "_norm": 5}
    _static = ("params", "rows", "columns", "_narrow", "_masks")
    _words: Array  # [*batch, tiles of rows, giant steps, terms, level, N, 2]
    _narrow: bool  # see `Tiling`
    _masks: bool  # whether `matvec` makes the vector repeat

    @property
    def _tiling(self) -> Tiling:
        return Tiling(self.params.degree, self.rows, self.columns, self._narrow)


@functools.partial(jax.jit, static_argnums=1)
def _in_transform_order(entries: Array, tiling: Tiling) -> jax.Array:
    """From [..., rows, columns, 2], the diagonals' slots [..., *tiling.shape, N, 2]."""
    slot = jnp.asarray(np.argsort(slot_positions(tiling.degree)), jnp.int32)
    steps = jnp.indices((*tiling.shape, 1), jnp.int32, sparse=True)[:-1]
    row, column = tiling.entry(*steps, slot)  # type: ignore[call-arg]
    return jnp.asarray(entries).at[..., row, column, :].get(mode="fill", fill_value=0)


def _reduced(params: Parameters, matrix: Array) -> Array:
    return integers.reduce(integers.expand(matrix, (-2,)), (params.plain_modulus,))[..., 0, :, :]


def _of_reduced(params: Parameters, entries: Array, tiling: Tiling) -> Plaintext:
    values = _in_transform_order(entries, tiling)
    messages = ring.inverse(_slot_basis(params), values[..., None, :, :])[..., 0, :, :]
    return Plaintext._make(params=params, _words=messages, valid=np.ones(messages.shape[:-2], bool))


@plannable
def _diagonals(params: Parameters, matrix: Array, tiling: Tiling) -> Plaintext:
    return _of_reduced(params, _reduced(params, matrix), tiling)


@fused
def _encoded(
    params: Parameters, matrix: Array, is_reduced: bool, tiling: Tiling, level: int, masks: bool
) -> Matrix:
    diagonals = (_of_reduced if is_reduced else _diagonals)(params, matrix, tiling)
    batch, size = diagonals.shape[:-4], (tiling.rows, tiling.columns)
    tiles, giants, column_tiles, babies = tiling.shape
    is_tiled = tiling.narrow or max(size) > params.degree
    steps = (tiles, giants, column_tiles * babies) if is_tiled else (giants, babies)
    parts = diagonals.reshape(*batch, *steps)._transformed(level), size, np.ones(batch, bool)
    if not is_tiled:
        return Matrix._of(*parts)
    return TiledMatrix._of(*parts)._replace(_narrow=tiling.narrow, _masks=tiling.narrow and masks)


def _mask_pays(params: Parameters, level: int, whole: Tiling) -> bool:
    """A mask saves diagonals and costs noise, so it needs a large matrix, and room."""
    count = math.prod(whole.shape)
    if count <= _FEW_DIAGONALS or count < _LEAST_GAIN * math.prod(
        whole._replace(narrow=True).shape
    ):
        return whole.rows > params.degree
    if whole.rows > params.degree or 8 * count * level * params.degree >= _MOST_BYTES:
        return True
    return _noise.has_room_for_mask(params, level)


def encode_matrix(
    params: Parameters,
    matrix: Any,
    *,
    level: int | None = None,
    mask: bool | None = None,
    repeats: bool = False,
) -> Matrix:
    """Prepares integers [..., rows, columns], of any size, for `matvec`. They are taken modulo t.

    Each tile of up to N rows and columns takes a diagonal of `level` * N words for each row, with
    the rows rounded up to a power of two. A tall matrix takes one for each column instead, likewise
    rounded: `matvec` then masks the vector, and repeats it through the slots.

    Args:
      params: the parameters.
      matrix: the integers.
      level: it serves ciphertexts at this level or below: by default, any.
      mask: overrides that choice. The mask costs the noise of one more product with a plaintext, so
        by default a matrix of up to N rows goes without if it is small, or if the level is short
        of noise budget.
      repeats: promises that the vector is padded to a power of two, with anything, and repeated
        through all slots. A tall matrix then needs no mask.
    """
    require_type(params, Parameters, "encode_matrix's first argument")
    require_type(repeats, bool, "encode_matrix's repeats")
    if mask is not None:
        require_type(mask, bool, "encode_matrix's mask")
    values, valid = integers.as_flagged_integers(matrix, "Matrix entries", params.plain_modulus)
    _slot_basis(params)
    rows, columns = checked_size(values.shape[-2:])
    limbs, valid = checked_level(params, level), all_valid(valid, (-2, -1))
    tiling = Tiling(params.degree, rows, columns)
    masks = not repeats and _mask_pays(params, limbs, tiling) if mask is None else mask
    tiling = tiling._replace(narrow=tiling.is_tall and (masks or repeats))
    if on_host := isinstance(values, np.ndarray) and planning.value is None:
        values = _reduced(params, values)
    encoded = _encoded(params, values, on_host, tiling, limbs, masks)
    return encoded._replace(valid=valid) if is_traced(valid) else encoded._with_flags_on_device()


@plannable
def _with_bounds(product: Ciphertext, matrix: Matrix, x: Ciphertext) -> Ciphertext:
    """A planner bounds a product's values here."""
    return product


def _tiled_matvec(matrix: TiledMatrix, x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    require_same(x.params, matrix.params)
    matrix._require_valid()
    tiling, diagonals = matrix._tiling, matrix._diagonals(x.level)
    row_tiles, _, tiles, _ = tiling.shape
    if tiles > 1 and x.shape[-1:] != (tiles,):
        raise MismatchError(
            f"A matrix shaped {matrix.rows, matrix.columns} needs a vector in {tiles} ciphertexts "
            f"along the last batch axis, but the batch is shaped {x.shape}. Pad the vector with "
            f"zeros, and reshape it to [{tiles}, {tiling.degree}] before encoding."
        )
    x = x if tiles > 1 else x[..., None]
    broadcast_batches(matrix.shape, x.shape[:-1], keys.shape)
    # In NTT form, a key switch transforms back only the special prime's row.
    x = relinearize(x, with_last_axis(keys))._in_form(len(x.params.special_moduli) == 1)
    if matrix._masks:
        start = tiling.vector_period.bit_length() - 1
        x = doubling_sum(masked(x, matrix.columns), start, with_last_axis(keys), "matvec")
    product = _with_bounds(matrices.tiled_product(tiling, diagonals, x, keys), matrix, x)._in_form(
        False
    )
    product = product._invalid_unless(matrix.valid[..., None], Fault.INVALID_OPERAND)
    return product if row_tiles > 1 else product[..., 0]


def matvec(matrix: Any, x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """A clear matrix times the vector in the first slots of `x`, whatever the others hold.

    The matrix comes from `encode_matrix`, or is integers, which are then encoded in every call.
    The result is in the first slots, padded with zeros to a power of two, and repeats from there.

    A vector of more than N values goes on along the last batch axis, padded with zeros. That holds
    for `x` and for the result, so that `decode(...).reshape(-1)[:rows]` is the product.

    The keys of `sum_slots` are enough; those that `required_elements` names make it faster.
    """
    check_operands(x, keys, "matvec", "second")
    if not isinstance(matrix, Matrix):
        matrix = encode_matrix(x.params, matrix, level=x.level)
    return _matvec(matrix, x, keys)


@fused
def _matvec(matrix: Matrix, x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    if isinstance(matrix, TiledMatrix):
        return _tiled_matvec(matrix, x, keys)
    return _with_bounds(matrices.matvec(matrix, x, keys), matrix, x)


def required_elements(
    operation: Callable[..., Ciphertext],
    params: Parameters,
    shape: Sequence[int] | None = None,
    *,
    length: int | None = None,
) -> tuple[int, ...]:
    """The Galois elements that an operation uses, for `evaluation_keys(sk, elements=...)`.

    Args:
      operation: `bfv.sum_slots`, `bfv.dot` or `bfv.matvec`.
      params: the parameters.
      shape: for `matvec`, the rows and columns of the matrix, however it is encoded.
      length: for the others, the length that they are given, if any.
    """
    require_type(params, Parameters, "required_elements' second argument")
    if not any(operation is known for known in (sum_slots, dot, matvec)):
        raise ParameterError(
            f"required_elements knows bfv.sum_slots, bfv.dot and bfv.matvec, not {operation!r}. "
            "For bfv.rotate, give evaluation_keys the steps as rotations."
        )
    if (operation is matvec) != (shape is not None):
        raise ParameterError(
            f"The shape is {shape!r}, but bfv.matvec needs (rows, columns) and the others none. "
            "They may have a length=."
        )
    if length is None:
        return matrices.required_elements(params, shape)
    if operation is matvec:
        raise ParameterError(f"The length is {length!r}, but bfv.matvec takes only a shape.")
    return tuple(sorted(window_elements(params, checked_length(params, length))))
