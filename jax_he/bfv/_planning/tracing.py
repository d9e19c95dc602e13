"""BFV's values while a function is planned. Each records its steps in place of taking them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._circuits.matrices import Tiling
from jax_he._errors import Fault, MismatchError, OperandTypeError
from jax_he._ring import integers as _integers
from jax_he._rlwe import tag
from jax_he._rlwe.keys import SwitchingKey
from jax_he._rlwe.stand_in import KEY_RANK, StandIn
from jax_he._runtime.mechanism import Operand, Shape
from jax_he._runtime.words import Array, is_traced
from jax_he._tracing.steps import bounded, record
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._matrix import Matrix, TiledMatrix
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._plaintext import NttPlaintext, Plaintext
from jax_he.bfv._planning.diagonals import is_summarised
from jax_he.bfv._tables import Table


def _is_planned(words: Array) -> bool:
    """A planned plaintext has one word where a real one has two."""
    return words.shape[-1] == 1


def _message(words: Array, transformed: bool = False) -> Operand:
    """The marks of a plaintext, planned or real."""
    if _is_planned(words):
        return (words[..., 0, 0, 0] if transformed else words[..., 0, 0]), 0
    return record("real_plaintext", (words, 2 + transformed), transformed=transformed), 0


def _with_core(marks: Array, core: Shape) -> jax.Array:
    return jnp.broadcast_to(marks.reshape(marks.shape + (1,) * len(core)), marks.shape + core)


class PlannedCiphertext(StandIn, Ciphertext):
    """A ciphertext while `plan` traces a function."""

    _leaves: ClassVar = {"_marks": 0}
    _marks: Array

    def _step(self, name: str, *operands: Operand, **options: Any) -> Self:
        marks = record(name, (self._marks, 0), *operands, level=self.level, **options)
        return self._replace(_marks=marks)

    def _constants(self, values: Any, role: str) -> Plaintext:
        """The integers themselves, since the point is to see whether they wrap."""
        given, valid = _integers.as_flagged_integers(values, role, self.params.plain_modulus)
        words = _with_core(bounded(given), (1, 2))
        return Plaintext._make(params=self.params, _words=words, valid=valid)

    def _invalid_unless(self, valid: Array, fault: Fault) -> Self:
        # An index may be out of range on purpose, where `he.where` then discards the result.
        if is_traced(valid) and fault == Fault.INVALID_OPERAND:
            record("require_valid", (valid, 0))
        return self

    def __neg__(self) -> Self:
        return self._step("negate")

    def _add_to(self, other: Self) -> Self:
        return self._step("add", (other._marks, 0))

    def _plus_ciphertext(self, other: Self, subtract: bool) -> Self:
        if subtract and other._marks is self._marks:
            return self._step("minus_itself")
        return super()._plus_ciphertext(other, subtract)

    def _plus_message(self, pt: Any, subtract: bool) -> Self:
        message = pt._words
        if message.shape[-2:] == (1, 2):
            return self._step("add_scalar", (message[..., 0, 0], 0), subtract=subtract)
        return self._step("add_plaintext", _message(message), subtract=subtract)

    def _total(self, axes: tuple[int, ...]) -> Self:
        kept = tuple(size for axis, size in enumerate(self.shape) if axis not in axes)
        terms = jnp.moveaxis(self._marks, axes, range(len(kept), self.ndim))
        count = int(np.prod(terms.shape[len(kept) :]))
        return self._weigh(terms.reshape(*kept, count), bounded(np.ones(count, np.int64)))

    def _weigh(self, terms: Array, weights: Array) -> Self:
        marks = record("weighted_sum", (terms, 1), (weights, 1), level=self.level)
        return self._replace(_marks=marks)

    def _times_constants(self, constants: Any) -> Self:
        return self._weigh(self._marks[..., None], constants._words[..., 0])

    def _matrix_product(self, constants: Any) -> Self:
        weights = jnp.expand_dims(constants._words[..., 0, 0], range(1, self.ndim))
        return self._weigh(jnp.moveaxis(self._marks, 0, -1), weights)

    def _times_plaintext(self, pt: Any) -> Self:
        message = _message(pt._words, isinstance(pt, NttPlaintext))
        return self._step("multiply_plaintext", message)

    def _multiply_by(self, other: Self) -> Self:
        sizes, square = (self.size, other.size), other._marks is self._marks
        return self._step("multiply", (other._marks, 0), sizes=sizes, square=square)

    def _apply_key(self, key: SwitchingKey) -> Self:
        # A traced key may be a different one for each element of a mapped batch.
        is_one = not is_traced(key.words) and key.words.ndim == KEY_RANK
        return self._step("key_switch", element=key.element, key=key.words if is_one else None)

    # These three are bounded as their separate steps are, but do not have the same bits.

    def _hoisted(self, keys: Sequence[SwitchingKey]) -> Self:
        return super()._hoisted(keys)._step("fused")

    def _sum_of_plain_products(self, pt: Any) -> Self:
        return super()._sum_of_plain_products(pt)._step("fused")

    def _sum_of_products(self, other: Self) -> Self:
        return super()._sum_of_products(other)._step("fused")

    def _gathered(self, first: Self, doublings: int) -> Self:
        return self._step("gathered", (first._marks, 0), doublings=doublings)

    def _looked_up(self, x: Self, table: Table) -> Self:
        return self._step("lookup", (x._marks, 0), table=table)

    def _drop_prime(self) -> Self:
        return self._step("drop_prime")

    def _cut(self, kind: Any, dropped: tuple[int, int]) -> "PlannedReply":
        return PlannedReply._make(**vars(self._step("cut", dropped=dropped)))

    def _shifted(self, power: Array) -> Self:
        return self._step("shift", (bounded(power), 0))


class PlannedReply(PlannedCiphertext):
    """What `compress` gives while `plan` traces a function."""

    def _step(self, name: str, *operands: Operand, **options: Any) -> NoReturn:
        raise OperandTypeError(
            "A compressed ciphertext can only be decrypted. Make bfv.compress the last step."
        )


def planned_plaintext(params: Parameters, marks: Array) -> Plaintext:
    valid = np.ones(marks.shape, bool)
    return Plaintext._make(params=params, _words=_with_core(marks, (1, 1)), valid=valid)


@dataclasses.dataclass(frozen=True)
class Planner:
    """Replaces the library's `plannable` functions while a function is planned for `params`."""

    params: Parameters

    def _require_own(self, params: Parameters) -> None:
        if params != self.params:
            raise MismatchError(
                f"The function uses its own parameters, {params}. Take them from a ciphertext, as "
                "x.params, or give them to bfv.plan as params=."
            )

    def require_argument(self, x: Ciphertext) -> None:
        if not isinstance(x, PlannedCiphertext):
            raise MismatchError(
                f"The function closes over {x!r}, whose values and noise are unknown. Make it an "
                "argument, and describe that with bfv.Encrypted."
            )

    def encode_integers(
        self, params: Parameters, values: Array, signed: bool, slots: bool
    ) -> Plaintext:
        self._require_own(params)
        values = values if values.ndim else _integers.expand(values, (0,))
        _integers.require_room(values.shape, params.degree, "The values")
        marks = record("encode", (bounded(values), 1), signed=signed, slots=slots)
        return planned_plaintext(params, marks)

    def decode_words(self, *_: Any) -> NoReturn:
        raise OperandTypeError(
            "Decoding cannot be planned. Plan only the part of a program that the evaluator runs."
        )

    def split_traced(self, values: jax.Array) -> jax.Array:
        """The interpreter can bound an integer, but not its two words."""
        with jax.enable_x64(True):
            return values.astype(jnp.int64)[..., None]

    def refuse_cut(self, *_: Any) -> None:
        """`plan` sees the arguments whole, and checks them itself."""

    def refuse_constant_secret(self, *_: Any) -> None:
        """A planned function is never compiled."""

    def encrypt(self, _key: Any, pt: Plaintext, _rng: Any) -> Ciphertext:
        self._require_own(pt.params)
        marks = record("encrypt", _message(pt._words), level=len(pt.params.moduli))
        return PlannedCiphertext._fresh(pt.params, _marks=marks)

    def flood(self, ct: Any, _key: Any, _rng: Any) -> Ciphertext:
        self.require_argument(ct)
        return ct._step("flood")

    def transform(self, pt: Plaintext, level: int) -> NttPlaintext:
        self._require_own(pt.params)
        words = _with_core(_message(pt._words)[0], (level, 1, 1))
        norm = np.zeros(pt.shape + tag.NORM_SHAPE, np.uint32)
        return NttPlaintext._make(params=pt.params, _words=words, valid=pt.valid, _norm=norm)

    def untransform(self, pt: NttPlaintext) -> Plaintext:
        self._require_own(pt.params)
        return planned_plaintext(pt.params, _message(pt._words, True)[0])

    def diagonals(self, params: Parameters, matrix: Array, tiling: Tiling) -> Plaintext:
        self._require_own(params)
        marks = record("diagonals", (bounded(matrix), 2), core=tiling.shape, tiling=tiling)
        return planned_plaintext(params, marks)

    def with_bounds(self, product: PlannedCiphertext, matrix: Matrix, x: Any) -> Ciphertext:
        if not _is_planned(matrix._words) or not is_summarised(matrix._tiling):
            return product
        tiles = x._marks[..., None, :] if isinstance(matrix, TiledMatrix) else x._marks[..., None]
        first = matrix._words[..., 0, 0, 0, 0, 0]
        return product._step("matvec", (tiles, 1), (first, 0), tiling=matrix._tiling)
