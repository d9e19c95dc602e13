"""64-bit integers that keep every bit through `jit`, whatever `jax_enable_x64` says."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from jax_he._errors import OperandTypeError, RangeError
from jax_he._ring.batched import Batched
from jax_he._ring.planning import plannable
from jax_he._runtime import words
from jax_he._runtime.conversion_protocol import is_asked_by_operator
from jax_he._runtime.failure import fail_if
from jax_he._runtime.words import Array, is_traced

INVALID = (
    "An integer is invalid: under jit or vmap, it was made from a number that is not finite, from "
    "a float32 scaled beyond its 24 bits, or by an index out of range. Call FixedPoint.integers "
    "before jit, or run that step eagerly for the details."
)


def may_be_cut(values: Array) -> bool:
    """Whether this may be what JAX left of 64-bit integers when they entered `jit` or `vmap`.

    A Python integer gives a weak type, and JAX itself refuses one that does not fit.
    """
    return (
        is_traced(values)
        and values.dtype.kind in "iu"
        and values.dtype.itemsize == 4
        and not jax.typeof(values).weak_type
        and not jax.enable_x64.value
    )


def settled(values: Array) -> Array:
    """A traced array whose contents have the dtype that it shows.

    With x64 off, `vmap` shows a 64-bit NumPy array as 32 bits wide, but converts it only when it
    is first used. A first use with x64 on would see the other width.
    """
    if is_traced(values) and values.dtype.itemsize == 4 and not jax.enable_x64.value:
        return jnp.copy(values)
    return values


@plannable
def _split_traced(values: Any) -> jax.Array:
    with jax.enable_x64(True):
        return words.split(values.astype(jnp.int64), 2)


class IntegerArray(NDArrayOperatorsMixin, Batched):  # type: ignore[misc]
    """What `he.integers` makes: an array of int64 that is a pytree of 32-bit words.

    Every operation that takes clear integers takes it. It has NumPy's operators and methods, which
    work in 64 bits also when it is traced. `np.asarray` gives a concrete one back.
    """

    _leaves: ClassVar = {"_words": 1, "valid": 0}
    _static = ("_may_be_cut",)
    _words: Array  # [*shape, 2], in two's complement
    valid: Array  # cleared where traced code had no right value to give
    _may_be_cut: bool  # whether it was made from integers for which `may_be_cut` holds

    @classmethod
    def _of(cls, values: Array, valid: Array | None = None, cut: bool = False) -> "IntegerArray":
        """From integers that fit int64."""
        if is_traced(values):
            split: Array = _split_traced(values)
        else:
            split = words.split_on_host(np.asarray(values, np.int64))
        if valid is None:
            valid = np.ones(values.shape, bool)
        elif valid.shape != values.shape:
            valid = jnp.broadcast_to(valid, values.shape)
        return cls._make(_words=split, valid=valid, _may_be_cut=cut)

    @property
    def _is_traced(self) -> bool:
        return is_traced(self._words, self.valid)

    def _values(self) -> Array:
        """As int64. The caller answers for `valid` if that is traced."""
        if not is_traced(self.valid) and not np.all(self.valid):
            raise RangeError(INVALID)
        if not self._is_traced:
            return np.array(self._words, order="C").view(np.int64)[..., 0]
        with jax.enable_x64(True):
            if self._words.shape[-1] == 1:  # A planner keeps the integers whole, to bound them.
                return self._words[..., 0]
            return words.join(self._words).astype(jnp.int64)

    def _checked_values(self) -> Array:
        """For a caller that has no flag of its own to clear."""
        values = self._values()
        return fail_if(~self.valid, values, INVALID) if is_traced(self.valid) else values

    def _invalid_unless(self, valid: Array, fault: object) -> "IntegerArray":
        return self._replace(valid=self.valid & valid)

    def _describe(self) -> str:
        return "traced" if self._is_traced else f"values={self._values()}"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self._is_traced:
            raise OperandTypeError(
                "These integers are traced, so they cannot become a NumPy array or a Python "
                "number. Use their operators and methods, or return them first."
            )
        return np.asarray(self._values(), dtype)

    def __jax_array__(self) -> Any:
        """For `jax.numpy`, which would otherwise cut these as it does a NumPy array."""
        if is_asked_by_operator():
            return self
        values = self._checked_values()
        if jax.enable_x64.value or (not self._is_traced and np.all(values == values.astype("i4"))):
            return jnp.asarray(values)
        raise OperandTypeError(
            "With x64 off, jax.numpy would cut these integers to 32 bits. Use their own operators "
            "and methods, or turn x64 on."
        )

    def __array_ufunc__(  # type: ignore[override]
        self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any
    ) -> Any:
        if any(isinstance(x, Batched) and not isinstance(x, IntegerArray) for x in operands):
            return NotImplemented
        if "out" in options:
            if not isinstance(options["out"][0], IntegerArray):
                return getattr(ufunc, method)(*map(np.asarray, operands), **options)
            del options["out"]  # These are immutable, so `x += 1` makes a new one.
        traced = is_traced(*jax.tree.leaves(operands))
        function = getattr(jnp, ufunc.__name__) if traced else ufunc
        function = function if method == "__call__" else getattr(function, method)
        return _computed(function, *operands, **options)

    def __getattr__(self, name: str) -> Any:
        """NumPy's attributes and methods, such as `dtype`, `sum` and `tolist`."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"An IntegerArray has no attribute {name!r}.")
        if not callable(getattr(np.ndarray, name)):
            return getattr(np.broadcast_to(np.int64(0), self.shape), name)
        return functools.partial(_computed, lambda x, *a, **k: getattr(x, name)(*a, **k), self)

    def __getitem__(self, index: Any) -> "IntegerArray":
        if self._is_traced or is_traced(*jax.tree.leaves(index)):
            return super().__getitem__(index)
        return self._of(np.asarray(self._values()[index]), cut=self._may_be_cut)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __index__(self) -> int:
        return np.asarray(self).__index__()

    def __float__(self) -> float:
        return float(np.asarray(self))


def _computed(function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    """Calls a function of arrays on 64-bit integers. A result of int64 is wrapped again."""
    own = [x for x in operands if isinstance(x, IntegerArray)]
    others = [x for x in operands if not isinstance(x, IntegerArray)]
    cut = any(x._may_be_cut for x in own) or any(map(may_be_cut, others))
    arrays = [x._values() if isinstance(x, IntegerArray) else settled(x) for x in operands]
    if not is_traced(*arrays):
        result = function(*arrays, **options)
        is_wide = isinstance(result, np.ndarray | np.generic) and result.dtype == np.int64
        return IntegerArray._of(np.asarray(result), cut=cut) if is_wide else result
    with jax.enable_x64(True):
        result = function(*arrays, **options)
    # Any entry may have gone into any result.
    valid = jnp.all(jnp.stack([jnp.all(x.valid) for x in own]))
    if result.dtype == np.int64:
        return IntegerArray._of(result, valid, cut)
    usable = jax.dtypes.canonicalize_dtype(result.dtype)
    if usable != result.dtype and usable.kind == "u":
        raise OperandTypeError(
            "With x64 off, JAX would cut this uint64 result to 32 bits. Keep to signed integers, "
            "or turn x64 on."
        )
    with jax.enable_x64(True):
        return fail_if(~valid, result.astype(usable), INVALID)
