"""Clear matrices of any shape, times a vector in the slots of a ciphertext."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from jax_he._circuits.sums import dot
from jax_he._errors import Fault, MismatchError, OperandTypeError, ParameterError, require_type
from jax_he._ops.logarithms import BIT, of_bits
from jax_he._primes import as_ints
from jax_he._ring.eager import fused
from jax_he._rlwe.ciphertext import joined
from jax_he._rlwe.evaluation import check_operands, relinearize, with_last_axis
from jax_he._rlwe.keys import EvaluationKeys, require_special_prime
from jax_he._rlwe.parameters import require_same
from jax_he._rlwe.plaintext import ClearOperand, all_valid, checked_level
from jax_he._rlwe.slots import doubling_elements, rotation_element
from jax_he._runtime.mechanism import broadcast_batches
from jax_he._runtime.words import Array
from jax_he.ckks import _diagonals, _numbers, _tiling
from jax_he.ckks._ciphertext import Ciphertext
from jax_he.ckks._diagonals import Diagonals
from jax_he.ckks._parameters import Parameters
from jax_he.ckks._plaintext import _LEAST_FACTOR_BITS, survives_rounding
from jax_he.ckks._slots import masked, sum_slots
from jax_he.ckks._tiling import Tiling

# A matrix whose diagonals would take more than this is stored narrowed, if that saves 3/4 of them.
_ROOMY_BYTES, _NARROWING_GAIN = 1 << 30, 4


class Matrix(ClearOperand):
    """What `encode_matrix` makes, for `matvec`.

    Attributes:
      params: the parameters.
      rows, columns: the matrix's size. `shape` is the batch shape, as for every value.
      level, repeats: as they were given to `encode_matrix`.
      valid: as for a plaintext.
    """

    _leaves: ClassVar = {"_entries": 4, "valid": 0, "_words": 6, "_norm": 5}
    _static = ("params", "rows", "columns", "level", "repeats")
    _entries: Array  # [*batch, rows, columns, 1 or 2, 2]; see `Numbers`
    _norm: Array  # with `_words`, of `Diagonals` [*batch, *tiling.shape]; None without a level
    params: Parameters
    rows: int
    columns: int
    level: int | None
    repeats: bool

    def _describe(self) -> str:
        return (
            f"rows={self.rows}, columns={self.columns}, slots={self.params.slots}, "
            f"level={self.level}{', repeats=True' * self.repeats}"
        )

    @property
    def _tiling(self) -> Tiling:
        return Tiling.of(self.params, self.rows, self.columns, self.repeats)

    @property
    def _stored(self) -> tuple[Tiling, int]:
        """The tiling and the level of its diagonals. Saved matrices depend on this choice.

        A narrowed tiling needs a mask. The level above pays for it, if the vector comes from there.
        """
        assert self.level is not None
        whole, narrow, level = self._tiling, self._tiling.narrowed(), self.level
        pays = whole.bytes_at(level) > max(_ROOMY_BYTES, _NARROWING_GAIN * narrow.bytes_at(level))
        if not pays or level == len(self.params.moduli):
            return whole, level
        return narrow, level + (self.rows < self.columns)


def _least_entry_bits(params: Parameters) -> float:
    """In units of the scale. Each coefficient is rounded, so a slot is off by sqrt(N / 12)."""
    return _LEAST_FACTOR_BITS + math.log2(params.degree / 12) / 2


def _norms(entries: Array, scale: float) -> Array:
    """Of real and imaginary parts. A float64's high word is a logarithm with 20 fraction bits."""
    high = (entries[..., 1] & 0x7FFFFFFF).astype(np.int32)
    offset = of_bits(math.log2(scale))[0] - 1023 * BIT
    return (high // ((1 << 20) // BIT) + offset).clip(1) * (high > 0)


def _survives(params: Parameters, entries: Array, scale: float) -> Array:
    """A small entry beside larger ones loses no more than they do, so only the largest counts."""
    largest = _norms(entries, scale).max((-3, -2, -1))
    return survives_rounding(largest, scale, _least_entry_bits(params))


def _checked_size(shape: Sequence[int]) -> tuple[int, int]:
    if len(shape) != 2 or min(shape) < 1:
        raise MismatchError(
            f"A matrix needs an axis of rows and one of columns, neither empty, but is shaped "
            f"{tuple(shape)}. For a single row, use ckks.dot or add an axis."
        )
    return shape[0], shape[1]


def encode_matrix(
    params: Parameters, matrix: Any, *, level: int | None = None, repeats: bool = False
) -> Matrix:
    """Prepares real or complex numbers [..., rows, columns], of any size, for `matvec`.

    Args:
      params: the parameters.
      matrix: finite numbers within ±2^40.
      level: by default the matrix serves any level, and each product encodes its diagonals, a few
        at a time. With a level they are stored, ready: `rows + columns` diagonals for a tile, or
        N / 2 if that is less, each of N words for each modulus of the level and each special one.
        Vectors above that level are lowered to it. A narrow matrix that would take over 1 GiB is
        stored for those alone: it spends the spare level on a mask, and then has only as many
        diagonals as its shorter side, rounded up to a power of two.
      repeats: takes that few diagonals at any level, by another rule for the unused slots. The
        vector must be padded to a power of two, with anything, and repeated through all slots. The
        result is padded with zeros and repeated likewise, so such products chain.
    """
    require_type(params, Parameters, "encode_matrix's first argument")
    require_special_prime(params)
    if not isinstance(repeats, bool):
        raise OperandTypeError(f"repeats is {repeats!r:.40}, but must be True or False.")
    if level is not None and (level := checked_level(params, level)) == params._least_level:
        raise ParameterError(
            f"A product takes a level, and level {level} is the last. Encode the matrix for a "
            "higher one, with parameters of depth 1 or more."
        )
    entries, valid, _ = _numbers.checked(matrix, "Matrix entries")
    rows, columns = _checked_size(valid.shape[-2:])
    static = {"params": params, "rows": rows, "columns": columns, "repeats": repeats}
    valid = all_valid(valid, (-2, -1)) & _survives(params, entries, params.scale)
    leaves = {"_entries": jnp.asarray(entries), "valid": valid, "_words": None, "_norm": None}
    return _with_diagonals(Matrix._make(level=level, **static, **leaves))


@fused
def _with_diagonals(matrix: Matrix) -> Matrix:
    if matrix.level is None:
        return matrix
    tiling, level = matrix._stored
    diagonals = _tiling.encoded(tiling, level, matrix.params._scales[level], matrix._entries)
    return matrix._replace(_words=diagonals._words, _norm=diagonals._norm)


def _on_stand_in(matrix: Matrix, tiling: Tiling, x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """The same rotations and products, without the special primes."""
    # Those refuse a whole factor that is too small for the scale, as a single diagonal may be.
    counts = _norms(matrix._entries, x.scale) >= of_bits(_least_entry_bits(x.params))[0]
    entries = matrix._entries * counts[..., None]
    babies = _diagonals.baby_steps(x, tiling.steps, keys)
    babies = babies.reshape(*babies.shape[:-2], 1, tiling.shape[2])
    chunks = (_tiling.slots_of(tiling, entries, groups) for groups in tiling.chunks(x.level))
    factors = (babies._start_product(diagonals)[1] for diagonals in chunks)
    sums = joined([babies._sum_of_plain_products(f)._at_scale(x.scale**2) for f in factors], -1)
    sums = sums.reshape(*sums.shape[:-1], *tiling.shape[:2])
    return _diagonals.giant_steps(sums, tiling.steps, keys)


def _gathered(x: Ciphertext, period: int, span: int, keys: EvaluationKeys) -> Ciphertext:
    """The sum of the rotations by the multiples of `period` that are below `span`."""
    while period < span:
        x, period = x + _diagonals.rotated(x, period, keys), 2 * period
    return x


def _product(matrix: Matrix, tiling: Tiling, x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """From [..., column tiles] to [..., row tiles], a level lower."""
    params, scale = x.params, x.scale
    if x._stands_in:
        total = _on_stand_in(matrix, tiling, x, keys)
    elif matrix.level and matrix._stored == (tiling, x.level) and scale == x._own_scale:
        stored = Diagonals._make(params=params, _words=matrix._words, _norm=matrix._norm)
        total = _diagonals.product(stored.inner_products, scale, x, tiling.steps, keys)
    else:
        encoding = functools.partial(
            _tiling.inner_products, tiling, x.level, scale, matrix._entries
        )
        total = _diagonals.product(encoding, scale, x, tiling.steps, keys)
    if scale < x._own_scale:  # as from SEAL
        survives = _survives(params, matrix._entries, scale)
        total = total._invalid_unless(survives[..., None], Fault.INVALID_OPERAND)
    total = _gathered(total, tiling.result_period, tiling.vector_period, keys)
    return total._rescaled()


def _aligned_product(matrix: Matrix, x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    if matrix.level is None or x.level <= matrix.level:
        return _product(matrix, matrix._tiling, x, keys)
    tiling, _ = matrix._stored
    if tiling == matrix._tiling:
        return _product(matrix, tiling, x._lowered(matrix.level), keys)
    x = x._lowered(matrix.level + 1)
    if matrix.rows < matrix.columns:
        return masked(_product(matrix, tiling, x, keys), matrix.rows)
    repeated = _gathered(masked(x, matrix.columns), tiling.vector_period, x.params.slots, keys)
    return _product(matrix, tiling, repeated, keys)


def matvec(matrix: Any, x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """A clear matrix times the vector in the first slots of `x`, whatever the others hold.

    The result is in the first slots, and the others are zeros. It is one level below `x`, or below
    the matrix's `level` if that is lower. The matrix comes from `encode_matrix`, or is numbers.

    A vector of more values than slots goes on along the last batch axis. That holds for `x` and for
    the result, so that `decode(...).reshape(-1)[:rows]` is the product.

    The keys of `sum_slots` are enough; those that `required_elements` names make it faster.
    """
    require_type(x, Ciphertext, "matvec's second argument")
    check_operands(x, keys, "matvec", "second")
    x._require_levels(1, "matvec")
    if not isinstance(matrix, Matrix):
        matrix = encode_matrix(x.params, matrix)
    return _matvec(matrix, x, keys)


@fused
def _matvec(matrix: Matrix, x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    require_same(x.params, matrix.params)
    matrix._require_valid()
    tiles = matrix._tiling.column_tiles
    if tiles == 1:
        x = x[..., None]
    elif x.shape[-1:] != (tiles,):
        raise MismatchError(
            f"A matrix of {matrix.columns} columns needs a vector in {tiles} ciphertexts along the "
            f"last batch axis, but the batch is shaped {x.shape}. Pad the vector with zeros, and "
            f"reshape it to [{tiles}, {x.params.slots}] before encoding."
        )
    broadcast_batches(matrix.shape, x.shape[:-1], keys.shape)
    keys = with_last_axis(keys)
    result = _aligned_product(matrix, relinearize(x, keys)._settled(), keys)
    result = result._invalid_unless(matrix.valid[..., None], Fault.INVALID_OPERAND)
    return result if matrix._tiling.row_tiles > 1 else result[..., 0]


def required_elements(
    operation: Callable[..., Ciphertext], params: Parameters, shape: Sequence[int] | None = None
) -> tuple[int, ...]:
    """The Galois elements that an operation uses, for `evaluation_keys(sk, elements=...)`.

    Args:
      operation: `ckks.sum_slots`, `ckks.dot` or `ckks.matvec`.
      params: the parameters.
      shape: for `matvec`, the rows and columns of the matrix, however it is encoded.
    """
    require_type(params, Parameters, "required_elements' second argument")
    if not any(operation is known for known in (sum_slots, dot, matvec)):
        raise ParameterError(
            f"required_elements knows ckks.sum_slots, ckks.dot and ckks.matvec, not {operation!r}. "
            "For ckks.rotate, give evaluation_keys the steps as rotations."
        )
    if (operation is matvec) != (shape is not None):
        raise ParameterError(
            f"The shape is {shape!r}, but ckks.matvec needs (rows, columns) and the others none."
        )
    elements = set(doubling_elements(params))
    if shape is not None:
        # A tiling that repeats has no more baby steps, and its other steps are powers of two.
        steps = Tiling.of(params, *_checked_size(as_ints(shape, "the shape"))).steps
        elements |= {rotation_element(step, params.degree) for step in steps.rotations}
    return tuple(sorted(elements))
