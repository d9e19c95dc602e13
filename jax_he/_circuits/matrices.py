"""A clear matrix times a vector in the slots of a ciphertext, by diagonals.

Number the slots so that the doubling automorphisms (rotations by 1, 2, 4, ..., then any row swap)
step through the bits of a slot's number, and round the matrix's rows up to `period`, a power of
two. Diagonal d < period multiplies the vector moved by d, and gives slot j one term of row
j mod period. The bits of d split three ways:

1. Baby steps, the low bits: the vector is rotated by each value, with hoisting.
2. Giant steps, the bits up to the period: the diagonals are stored moved back by these, so that
   they apply to whole inner products, which a tree joins with one key for each level.
3. The bits above: doubling sums gather the terms of each row, as in `sum_slots`.

A tall matrix needs fewer diagonals if the vector repeats through the slots: one for each slot of
the vector's period. Every slot then meets every column, and step 3 has nothing to gather.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from jax_he._circuits.sums import doubling_sum
from jax_he._errors import MismatchError
from jax_he._ops import hoisting
from jax_he._primes import as_ints
from jax_he._rlwe.ciphertext import AnyCiphertext, joined
from jax_he._rlwe.evaluation import doubling_step, relinearize, rotations, with_last_axis
from jax_he._rlwe.keys import EvaluationKeys
from jax_he._rlwe.parameters import RlweParameters, require_same
from jax_he._rlwe.plaintext import ClearOperand, NttPlaintext, leading_rows
from jax_he._rlwe.slots import doubling_elements, rotation_element
from jax_he._runtime.mechanism import broadcast_batches
from jax_he._runtime.words import Array


class Matrix(ClearOperand):
    """Diagonals in NTT form. A scheme encodes the slots that `diagonal_entry` gives them."""

    _leaves: ClassVar = {"_words": 5, "valid": 0, "_norm": 4}
    _static: ClassVar[tuple[str, ...]] = ("params", "rows", "columns")
    _words: Array  # [*batch, giant steps, baby steps, level, N, 2]
    _norm: Array  # of each diagonal; see `_ops.tags.norm`
    rows: int
    columns: int

    # The scheme's class of plaintexts in NTT form.
    _diagonal: ClassVar[type[NttPlaintext]]

    @classmethod
    def _of(cls, diagonals: NttPlaintext, size: Sequence[int], valid: Array) -> Self:
        """From a batch that ends with the giant steps and the baby steps."""
        leaves = {"_words": diagonals._words, "_norm": diagonals._norm, "valid": valid}
        return cls._make(params=diagonals.params, rows=size[0], columns=size[1], **leaves)

    def _diagonals(self, level: int) -> NttPlaintext:
        words = leading_rows(self, level, "encode_matrix")
        valid = np.ones(words.shape[:-3], bool)
        return self._diagonal._make(params=self.params, _words=words, valid=valid, _norm=self._norm)

    @property
    def level(self) -> int:
        """The highest level of a ciphertext that it can multiply."""
        return self._words.shape[-3]

    def _describe(self) -> str:
        return (
            f"rows={self.rows}, columns={self.columns}, degree={self.params.degree}, "
            f"level={self.level}"
        )


def checked_size(shape: Sequence[int]) -> tuple[int, int]:
    if len(shape) != 2 or min(shape) < 1:
        raise MismatchError(
            f"A matrix needs an axis of rows and one of columns, neither empty, but is shaped "
            f"{tuple(shape)}. For a single row, use dot or add an axis."
        )
    return shape[0], shape[1]


def _period(count: int, degree: int) -> int:
    return min(1 << (count - 1).bit_length(), degree)


def step_counts(degree: int, size: Sequence[int]) -> tuple[int, int]:
    """How many giant steps and baby steps a matrix takes. Saved matrices depend on this split."""
    bits = _period(checked_size(size)[0], degree).bit_length() - 1
    babies = min(1 << (bits + 1) // 2, hoisting.MAX_KEYS, degree // 2)
    return (1 << bits) // babies, babies


def diagonal_entry(slot: Any, giant: Any, baby: Any, degree: int, period: int) -> tuple[Any, Any]:
    """The row and column that a slot holds, in the diagonal for these two steps."""
    half = degree // 2
    row = ((slot ^ giant) & half | (slot - giant) % half) % period
    return row, slot & half | (slot + baby) % half


class Tiling(NamedTuple):
    """Where a matrix's entries go: into tiles of at most N rows and columns, and their diagonals.

    `narrow` says that the vector repeats, and is only for a matrix that `is_tall`.
    """

    degree: int
    rows: int
    columns: int
    narrow: bool = False

    @property
    def is_tall(self) -> bool:
        return _period(self.columns, self.degree) < self.result_period

    @property
    def result_period(self) -> int:
        return _period(self.rows, self.degree)

    @property
    def vector_period(self) -> int:
        return _period(self.columns, self.degree) if self.narrow else self.degree

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """How many tiles of rows, giant steps, tiles of columns and baby steps there are."""
        diagonals = min(self.result_period, self.vector_period)
        giants, babies = step_counts(self.degree, (diagonals, 1))
        return -(-self.rows // self.degree), giants, -(-self.columns // self.degree), babies

    def entry(
        self, row_tile: Any, giant: Any, column_tile: Any, baby: Any, slot: Any
    ) -> tuple[Any, Any]:
        """The row and column that a slot of a diagonal holds. They may be past the matrix's end."""
        degree, babies = self.degree, self.shape[-1]
        row, column = diagonal_entry(slot, giant * babies, baby, degree, self.result_period)
        return row_tile * degree + row, column_tile * degree + column % self.vector_period


def _baby_steps(x: AnyCiphertext, count: int, keys: EvaluationKeys) -> AnyCiphertext:
    degree = x.params.degree
    if all(rotation_element(step, degree) in keys._switching for step in range(1, count)):
        return rotations(x, range(count), keys)
    steps = x[..., None]
    for element in doubling_elements(x.params)[: count.bit_length() - 1]:
        steps = joined([steps, doubling_step(steps, element, with_last_axis(keys), "matvec")], -1)
    return steps


def _giant_steps(sums: AnyCiphertext, babies: int, keys: EvaluationKeys) -> AnyCiphertext:
    """Joins the last batch axis, by a tree."""
    low = babies.bit_length() - 1
    elements = doubling_elements(sums.params)[low : low + sums.shape[-1].bit_length() - 1]
    for element in reversed(elements):
        middle = sums.shape[-1] // 2
        sums = sums[..., :middle] + doubling_step(
            sums[..., middle:], element, with_last_axis(keys), "matvec"
        )
    return sums[..., 0]


def matvec(matrix: Matrix, x: AnyCiphertext, keys: EvaluationKeys) -> AnyCiphertext:
    """For a ciphertext and keys that `check_operands` has passed."""
    require_same(x.params, matrix.params)
    broadcast_batches(matrix.shape, x.shape, keys.shape)
    matrix._require_valid()
    diagonals = matrix._diagonals(x.level)
    giants, babies = diagonals.shape[-2:]
    moved = _baby_steps(relinearize(x, keys), babies, keys)._in_form(True)[..., None, :]
    sums = moved._sum_of_plain_products(diagonals)._in_form(x.ntt_form)
    start = (giants * babies).bit_length() - 1
    product = doubling_sum(_giant_steps(sums, babies, keys), start, keys, "matvec")
    return product._as_valid_as(matrix)._finish_product(matrix)


def tiled_product(
    tiling: Tiling, diagonals: NttPlaintext, x: AnyCiphertext, keys: EvaluationKeys
) -> AnyCiphertext:
    """From [..., tiles of columns] to [..., tiles of rows].

    The diagonals are [..., tiles of rows, giant steps, terms], with a term for each baby step of
    each tile of columns. All tiles of rows share the baby steps.
    """
    _, giants, tiles, babies = tiling.shape
    keys = with_last_axis(keys)
    moved = _baby_steps(x, babies, keys)._in_form(True)
    terms = moved.reshape(*moved.shape[:-2], 1, 1, tiles * babies)
    sums = _giant_steps(terms._sum_of_plain_products(diagonals)._in_form(x.ntt_form), babies, keys)
    if tiling.narrow:
        return sums
    return doubling_sum(sums, (giants * babies).bit_length() - 1, keys, "matvec")


def required_elements(params: RlweParameters, shape: Sequence[int] | None) -> tuple[int, ...]:
    """The Galois elements of a sum over all slots, and with a shape of that matrix's product."""
    degree = params.degree
    babies = 1 if shape is None else step_counts(degree, as_ints(shape, "the shape"))[1]
    hoisted = (rotation_element(step, degree) for step in range(1, babies))
    return tuple(sorted({*doubling_elements(params), *hoisted}))
