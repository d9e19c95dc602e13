"""Records a function of ciphertexts as a jaxpr, with one primitive for all of their arithmetic.

A planned value has the batch shape of the real one and nothing else: its array only marks where
the interpreter will put an estimate. So JAX's own indexing, `vmap` and loops apply to it.
"""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching

from jax_he._errors import MismatchError
from jax_he._ring import integers as _integers
from jax_he._runtime.mechanism import Operand, Shape, broadcast_batches
from jax_he._runtime.words import Array, is_traced
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._encoding import Plaintext
from jax_he.bfv._ntt_plaintext import NttPlaintext
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._stand_in import KEY_RANK, StandIn

_OPERATORS = {"add": "+", "sub": "-", "neg": "-", "mul": "*", "matmul": "@"}


class Site(NamedTuple):
    """A call in the user's source."""

    operation: str
    file: str
    line: int


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    """One application of the method `name` of `estimates.Estimator`."""

    name: str
    options: dict[str, Any]
    ranks: tuple[int, ...]  # of each operand's core
    core: Shape  # of the result
    site: Site


step_primitive = Primitive("jax_he_planned")


@step_primitive.def_abstract_eval
def _result_type(*operands: Any, step: Step) -> Any:
    batches = (x.shape[: x.ndim - rank] for x, rank in zip(operands, step.ranks, strict=True))
    return jax.core.ShapedArray(broadcast_batches(*batches) + step.core, np.uint32)


def _add_batch_axis(operands: Any, axes: Any, *, step: Step) -> tuple[jax.Array, int]:
    with jax.enable_x64(True):
        moved = [
            jnp.expand_dims(x, 0) if axis is None else jnp.moveaxis(x, axis, 0)
            for x, axis in zip(operands, axes, strict=True)
        ]
    return step_primitive.bind(*moved, step=step), 0


batching.primitive_batchers[step_primitive] = _add_batch_axis


def _call_site() -> Site:
    """The innermost frame outside the library and JAX, and the library function that it called."""
    frame, operation = inspect.currentframe(), ""
    while frame and frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if module.startswith(("jax_he.bfv.", "jax_he._")):
            if "._planning." not in module or frame.f_code.co_name == "__neg__":
                operation = frame.f_code.co_name
        elif module.partition(".")[0] not in ("jax", "jax_he", "contextlib"):
            break
        frame = frame.f_back
    assert frame
    operator = _OPERATORS.get(operation.strip("_").removeprefix("r"), operation)
    return Site(operator, frame.f_code.co_filename, frame.f_lineno)


def _record(name: str, *operands: Operand, core: Shape = (), **options: Any) -> jax.Array:
    """Operands get batch axes of one rank, so that `vmap` can put another before them."""
    ranks = tuple(rank for _, rank in operands)
    most = max((x.ndim - rank for x, rank in operands), default=0)
    with jax.enable_x64(True):
        aligned = [jnp.expand_dims(x, range(most + rank - x.ndim)) for x, rank in operands]
    return step_primitive.bind(*aligned, step=Step(name, options, ranks, core, _call_site()))


def _bounded(values: Array) -> jax.Array:
    """Marks integers whose bounds are wanted. They may be of any size."""
    if is_traced(values):
        return _record("integers", (values, values.ndim), core=values.shape)
    return _record("integers", core=values.shape, constant=np.asarray(values))


def _is_planned(words: Array) -> bool:
    """A planned plaintext has one word where a real one has two."""
    return words.shape[-1] == 1


def _message(words: Array, transformed: bool = False) -> Operand:
    """The marks of a plaintext, planned or real."""
    if _is_planned(words):
        return (words[..., 0, 0, 0] if transformed else words[..., 0, 0]), 0
    return _record("real_plaintext", (words, 2 + transformed), transformed=transformed), 0


def _with_core(marks: Array, core: Shape) -> jax.Array:
    return jnp.broadcast_to(marks.reshape(marks.shape + (1,) * len(core)), marks.shape + core)


class PlannedCiphertext(StandIn):
    """A ciphertext while `plan` traces a function."""

    _leaves: ClassVar = {"_marks": 0}
    _marks: Array

    def _step(self, name: str, *operands: Operand, **options: Any) -> Self:
        marks = _record(name, (self._marks, 0), *operands, level=self.level, **options)
        return self._replace(_marks=marks)

    def _modulo_t(self, values: Any, role: str) -> Array:
        """The integers themselves, since the point is to see whether they wrap."""
        return _with_core(_bounded(_integers.as_integers(values, role)), (1, 2))

    def _spoilt_if_invalid(self, valid: Array) -> Self:
        return self

    def __neg__(self) -> Self:
        return self._step("negate")

    def _add_to(self, other: Self) -> Self:
        return self._step("add", (other._marks, 0))

    def _plus_ciphertext(self, other: Self, subtract: bool) -> Ciphertext:
        if subtract and other._marks is self._marks:
            return self * 0
        return super()._plus_ciphertext(other, subtract)

    def _plus_messages(self, message: Array, subtract: bool = False) -> Self:
        if message.shape[-2:] == (1, 2):
            return self._step("add_scalar", (message[..., 0, 0], 0), subtract=subtract)
        return self._step("add_plaintext", _message(message), subtract=subtract)

    def _total(self, axes: tuple[int, ...]) -> Self:
        kept = tuple(size for axis, size in enumerate(self.shape) if axis not in axes)
        terms = jnp.moveaxis(self._marks, axes, range(len(kept), self.ndim))
        count = int(np.prod(terms.shape[len(kept) :]))
        return self._weigh(terms.reshape(*kept, count), _bounded(np.ones(count, np.int64)))

    def _weigh(self, terms: Array, weights: Array) -> Self:
        marks = _record("weighted_sum", (terms, 1), (weights, 1), level=self.level)
        return self._replace(_marks=marks)

    def _times_scalars(self, scalars: Array) -> Self:
        return self._weigh(self._marks[..., None], scalars[..., 0])

    def _matrix_product(self, entries: Array) -> Self:
        weights = jnp.expand_dims(entries[..., 0, 0], range(1, self.ndim))
        return self._weigh(jnp.moveaxis(self._marks, 0, -1), weights)

    def _times_plaintext(self, pt: Plaintext | NttPlaintext) -> Self:
        message = _message(pt._words, isinstance(pt, NttPlaintext))
        return self._step("multiply_plaintext", message)

    def _multiply_by(self, other: Self) -> Self:
        sizes, square = (self.size, other.size), other._marks is self._marks
        return self._step("multiply", (other._marks, 0), sizes=sizes, square=square)

    def _apply_key(self, element: int, key: Array) -> Self:
        # A traced key may be a different one for each element of a mapped batch.
        is_one = not is_traced(key) and key.ndim == KEY_RANK
        return self._step("key_switch", element=element, key=key if is_one else None)

    # These two are bounded as their separate steps are, but do not have the same bits.

    def _hoisted(self, keys: Sequence[Array], elements: tuple[int, ...]) -> Ciphertext:
        return cast(Self, super()._hoisted(keys, elements))._step("fused")

    def _sum_of_products(self, other: Ciphertext | Plaintext | NttPlaintext) -> Ciphertext:
        return cast(Self, super()._sum_of_products(other))._step("fused")

    def _gathered(self, first: Self, doublings: int) -> Self:
        return self._step("gathered", (first._marks, 0), doublings=doublings)

    def _drop_prime(self) -> Self:
        return self._step("drop_prime")

    def _shifted(self, power: Array) -> Self:
        return self._step("shift", (_bounded(power), 0))


def planned_plaintext(params: Parameters, marks: Array) -> Plaintext:
    valid = np.ones(marks.shape, bool)
    return Plaintext._make(params=params, _words=_with_core(marks, (1, 1)), valid=valid)


@dataclasses.dataclass(frozen=True)
class Planner:
    """What the library's own functions call while a function is planned for `params`."""

    params: Parameters

    def _require_own(self, params: Parameters) -> None:
        if params != self.params:
            raise MismatchError(
                f"The function uses its own parameters, {params}. Take them from a ciphertext, as "
                "x.params, or give them to bfv.plan as params=."
            )

    def require_traced(self, x: Ciphertext) -> None:
        if not isinstance(x, PlannedCiphertext):
            raise MismatchError(
                f"The function closes over {x!r}, whose values and noise are unknown. Make it an "
                "argument, and describe that with bfv.Encrypted."
            )

    def encode(self, params: Parameters, values: Array, signed: bool, slots: bool) -> Plaintext:
        self._require_own(params)
        values = values if values.ndim else _integers.expand(values, (0,))
        _integers.require_room(values.shape, params.degree, "The values")
        marks = _record("encode", (_bounded(values), 1), signed=signed, slots=slots)
        return planned_plaintext(params, marks)

    def encrypt(self, pt: Plaintext) -> Ciphertext:
        self._require_own(pt.params)
        marks = _record("encrypt", _message(pt._words), level=len(pt.params.moduli))
        return PlannedCiphertext._fresh(pt.params, _marks=marks)

    def transform(self, pt: Plaintext, level: int) -> NttPlaintext:
        self._require_own(pt.params)
        words = _with_core(_message(pt._words)[0], (level, 1, 1))
        return NttPlaintext._make(params=pt.params, _words=words, valid=pt.valid)

    def untransform(self, pt: NttPlaintext) -> Plaintext:
        self._require_own(pt.params)
        return planned_plaintext(pt.params, _message(pt._words, True)[0])

    def diagonals(
        self, params: Parameters, matrix: Array, steps: tuple[int, int], level: int
    ) -> jax.Array:
        self._require_own(params)
        marks = _record("diagonals", (_bounded(matrix), 2), core=steps, steps=steps)
        return _with_core(marks, (level, 1, 1))
