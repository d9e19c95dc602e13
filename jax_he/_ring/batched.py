"""What all of the library's values share: immutable pytrees with leading batch axes."""

import contextlib
import functools
import math
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import (
    BatchIndexError,
    Fault,
    MismatchError,
    OperandTypeError,
    ParameterError,
    require_type,
)
from jax_he._primes import as_int
from jax_he._ring.eager import Fusible, fused, is_fusing
from jax_he._ring.planning import plannable
from jax_he._runtime.failure import fail_if
from jax_he._runtime.mechanism import Shape, broadcast_batches
from jax_he._runtime.tracing import is_staging
from jax_he._runtime.words import Array, is_traced


class Batched(Fusible):
    """A value whose leaves are [*batch, *core], with static metadata beside them."""

    # Each leaf's attribute with its core rank, and the attributes that are static.
    _leaves: ClassVar[dict[str, int]]
    _static: ClassVar[tuple[str, ...]]

    # Makes a NumPy array on the left of an operator defer to us.
    __array_ufunc__: Any = None

    # Whether this is a stand-in, which hides nothing and cannot be saved.
    _stands_in: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        def flatten(value: Batched) -> tuple[list[Any], tuple[Any, ...]]:
            value._refuse_closure()
            field = value.__dict__.__getitem__
            return list(map(field, cls._leaves)), tuple(map(field, cls._static))

        def unflatten(static: tuple[Any, ...], leaves: Any) -> Batched:
            value = object.__new__(cls)
            value.__dict__.update(
                zip((*cls._static, *cls._leaves), (*static, *leaves), strict=True)
            )
            return value

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def __init__(self) -> None:
        raise OperandTypeError(
            f"A {type(self).__name__} is made by the library's functions, not by its constructor."
        )

    @classmethod
    def _make(cls, **fields: Any) -> Self:
        """Builds a value from trusted fields."""
        value = object.__new__(cls)
        value.__dict__.update(fields)
        return value

    def _replace(self, **fields: Any) -> Self:
        return self._make(**{**self.__dict__, **fields})

    def __setattr__(self, name: str, _value: object) -> None:
        raise AttributeError(f"A {type(self).__name__} is immutable, so {name} cannot be set.")

    def _refuse_closure(self) -> None:
        """Called whenever the leaves are about to be used. Only a `Secret` objects."""

    def _invalid_unless(self, valid: Array, fault: Fault) -> Self:
        """Marks the elements whose traced flags are cleared. A value with no marks fails now."""
        message = f"A traced index is out of range for a batch of {type(self).__name__} values."
        return fail_if(~valid, self, message)

    def _map(self, function: Callable[..., Any], *others: Self) -> Self:
        """Applies `function(core_rank, *arrays)` to the matching leaves of several values."""
        for value in (self, *others):
            value._refuse_closure()

        def apply(rank: int, first: Any, *rest: Any) -> Any:
            """A leaf may hold other values of the same batch shape."""
            return first._map(function, *rest) if is_value(first) else function(rank, first, *rest)

        fields = {}
        for name, rank in self._leaves.items():
            parts = [getattr(value, name) for value in (self, *others)]
            fields[name] = jax.tree.map(functools.partial(apply, rank), *parts, is_leaf=is_value)
        return self._replace(**fields)

    def _matched(self, others: Sequence[Self]) -> list[Self]:
        """Values of this class, this one among them, as they must be to share a batch."""
        return list(others)

    def _require_compatible(self, other: Self) -> None:
        """Raises unless both have the same metadata and core shapes."""
        cores = [
            [
                jax.tree.map(lambda x, rank=rank: x.shape[x.ndim - rank :], getattr(value, name))
                for name, rank in self._leaves.items()
            ]
            for value in (self, other)
        ]
        if cores[0] != cores[1] or any(getattr(self, n) != getattr(other, n) for n in self._static):
            raise MismatchError(
                f"{self!r} and {other!r} differ in more than their batch shape. Bring them to the "
                "same parameters, level, size and form first."
            )

    @property
    def shape(self) -> Shape:
        """The batch shape: () for a single value."""
        for name, rank in self._leaves.items():
            for leaf in jax.tree.leaves(getattr(self, name)):
                if leaf.ndim < rank:
                    raise MismatchError(
                        f"A {type(self).__name__} with no batch axis was mapped over. Give it "
                        "in_axes=None, or stack several with he.stack."
                    )
                return tuple(leaf.shape[: leaf.ndim - rank])
        return ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def _describe(self) -> str:
        """The metadata, for `repr`. Never the contents."""
        raise NotImplementedError

    def __repr__(self) -> str:
        try:
            return f"{type(self).__name__}(shape={self.shape}, {self._describe()})"
        except (AttributeError, IndexError, MismatchError):  # JAX puts placeholders in leaves.
            return f"{type(self).__name__}(...)"

    def __len__(self) -> int:
        if not self.shape:
            raise OperandTypeError(f"{self!r} has no batch axis, so it has no length or items.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        raise OperandTypeError(f"A {type(self).__name__} has no truth value.")

    def __eq__(self, other: object) -> bool:
        """Python would call `ct == 0` or `ct == ct2` false, and a program could branch on that."""
        if isinstance(other, Batched | int | float | np.number | np.ndarray | jax.Array):
            raise OperandTypeError(
                f"A {type(self).__name__} cannot be compared with numbers or other values. Read "
                "out its contents first: for a ciphertext, decrypt and decode it. To test for the "
                "same object, use `is`."
            )
        return NotImplemented

    __hash__ = object.__hash__

    def __getitem__(self, index: Any) -> Self:
        """Indexes the batch axes as NumPy does. A traced index out of range is a fault."""
        parts = tuple(
            np.asarray(part, None if part else int) if isinstance(part, list) else part
            for part in (index if isinstance(index, tuple) else (index,))
        )
        concrete = tuple(np.zeros(p.shape, p.dtype) if is_traced(p) else p for p in parts)
        try:
            np.broadcast_to(False, self.shape)[concrete]
        except IndexError as error:
            raise BatchIndexError(f"Cannot index the batch shape {self.shape}: {error}.") from None
        if self._fuses and self.shape and is_fusing() and _is_on_one_device(self):
            places = np.arange(math.prod(self.shape), dtype=np.int32).reshape(self.shape)
            return self._taken(np.array(places[concrete]))
        picked = self._map(lambda rank, x: jnp.asarray(x)[parts + (slice(None),) * rank])
        if not is_traced(*parts):
            return picked
        # JAX clamps an index that is out of range, unless it is told to fill in a value.
        found = jnp.ones(self.shape, bool).at[parts].get(mode="fill", fill_value=False)
        return picked._invalid_unless(found, Fault.INDEX_OUT_OF_RANGE)

    @fused
    def _taken(self, places: Array) -> Self:
        """By places in the flattened batch, so that all indices share a program for each shape."""
        count = math.prod(self.shape)

        def take(rank: int, x: Any) -> jax.Array:
            flat = jnp.asarray(x).reshape((count, *x.shape[x.ndim - rank :]))
            return flat.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)

        return self._map(take)

    def reshape(self, *shape: int | Sequence[int]) -> Self:
        """The same values under another batch shape."""
        try:
            batch = np.broadcast_to(False, self.shape).reshape(*shape).shape  # type: ignore[arg-type]
        except (TypeError, ValueError):
            raise MismatchError(
                f"The batch shape {self.shape} holds {math.prod(self.shape)} values, so it cannot "
                f"become {shape}."
            ) from None
        return self._reshaped(batch)

    @fused
    def _reshaped(self, batch: Shape) -> Self:
        return self._map(lambda rank, x: jnp.reshape(x, batch + x.shape[x.ndim - rank :]))

    def flatten(self) -> Self:
        """The same values along one batch axis."""
        return self.reshape(-1)

    def transpose(self, *axes: int | Sequence[int] | None) -> Self:
        """Permutes the batch axes: by default, reverses them."""
        given: Any = axes[0] if len(axes) == 1 else axes or None
        order = self._axes(None)[::-1] if given is None else self._axes(given)
        if len(order) != self.ndim:
            raise BatchIndexError(f"The axes {given} do not name all {self.ndim} batch axes.")
        return self._transposed(order)

    @fused
    def _transposed(self, order: tuple[int, ...]) -> Self:
        return self._map(lambda _, x: jnp.transpose(x, (*order, *range(self.ndim, x.ndim))))

    @property
    def T(self) -> Self:
        """The batch axes reversed."""
        return self.transpose()

    def _axes(self, axis: int | Sequence[int] | None) -> tuple[int, ...]:
        if axis is None:
            return tuple(range(self.ndim))
        listed = axis if isinstance(axis, Sequence) else [axis]
        axes = tuple(_batch_axis(one, self.ndim) for one in listed)
        if len(set(axes)) < len(axes):
            raise BatchIndexError(f"The axes {axis} name one axis twice.")
        return axes


class Secret(Batched):
    """A value that must never become a constant of a program.

    Constants go into a program's text, its exports and the compilation cache.
    """

    _leaves: ClassVar[dict[str, int]] = {}
    _static: ClassVar[tuple[str, ...]] = ()

    def _refuse_closure(self) -> None:
        if is_staging():
            leaves = jax.tree.leaves([self.__dict__[name] for name in self._leaves])
            if any(isinstance(x, np.ndarray | jax.Array) and not is_traced(x) for x in leaves):
                _refuse_constant_secret(type(self).__name__)


@plannable
def _refuse_constant_secret(kind: str) -> None:
    raise ParameterError(
        f"A traced function closes over a {kind}, or makes one from constants. That would put the "
        "secret into the program's text, its exports and the compilation cache. Pass it as an "
        "argument of the outermost jit, or in the carry of a loop that is not in one."
    )


Value = TypeVar("Value", bound=Batched)


def is_value(x: Any) -> bool:
    """As a pytree's `is_leaf`, keeps the library's values whole."""
    return isinstance(x, Batched)


def _is_on_one_device(value: Batched) -> bool:
    return all(jax.typeof(x).sharding.mesh.empty for x in jax.tree.leaves(value))


def _batch_axis(axis: Any, rank: int) -> int:
    index = as_int(axis, "An axis")
    if not -rank <= index < rank:
        raise BatchIndexError(f"There is no axis {index} among {rank} batch axes.")
    return index % rank


def _alike(values: Sequence[Value], function: str) -> list[Value]:
    for value in values:
        if not isinstance(value, Batched) or type(value) is not type(values[0]):
            kinds = " and ".join(sorted({type(v).__name__ for v in values}))
            raise OperandTypeError(f"{function} takes jax-he values of one type, but got {kinds}.")
    matched = values[0]._matched(values)
    for value in matched:
        matched[0]._require_compatible(value)
    return matched


def _as_list(values: Sequence[Value], function: str) -> list[Value]:
    if not isinstance(values, Iterable):
        raise OperandTypeError(f"{function} takes a list of values, but got {values!r}.")
    values = list(values)
    if not values:
        raise MismatchError(f"{function} needs at least one value.")
    return values


def _listed(values: Sequence[Value], function: str) -> list[Value]:
    return _alike(_as_list(values, function), function)


def stack(values: Sequence[Value], axis: int = 0) -> Value:
    """Joins values of one kind and batch shape along a new batch axis."""
    return _stacked(axis, *_as_list(values, "he.stack"))


@fused
def _stacked(axis: int, *given: Value) -> Value:
    values = _alike(given, "he.stack")
    if len(shapes := {value.shape for value in values}) > 1:
        raise MismatchError(f"he.stack needs one batch shape, but got {sorted(shapes)}.")
    position = _batch_axis(axis, values[0].ndim + 1)
    return values[0]._map(lambda _, *leaves: jnp.stack(leaves, position), *values[1:])


def concatenate(values: Sequence[Value], axis: int = 0) -> Value:
    """Joins values of one kind along a batch axis. Their other batch axes must agree."""
    return _concatenated(axis, *_as_list(values, "he.concatenate"))


@fused
def _concatenated(axis: int, *given: Value) -> Value:
    values = _alike(given, "he.concatenate")
    position, shapes = _batch_axis(axis, values[0].ndim), [value.shape for value in values]
    if len({(len(shape), shape[:position], shape[position + 1 :]) for shape in shapes}) > 1:
        raise MismatchError(
            f"he.concatenate needs batch shapes that differ only along axis {axis}, but got "
            f"{sorted(set(shapes))}."
        )

    def join(_rank: int, *leaves: Any) -> jax.Array:
        # JAX 0.11.2 crashes in compiling a `shard_map` that closes over an empty array.
        return jnp.concatenate([x for x in leaves if x.shape[position]] or leaves[:1], position)

    return values[0]._map(join, *values[1:])


def broadcast(value: Value, shape: Shape) -> Value:
    """The value repeated over the batch shape that its own and `shape` broadcast to."""
    if (batch := broadcast_batches(value.shape, shape)) == value.shape:
        return value
    return value._map(lambda rank, x: jnp.broadcast_to(x, batch + x.shape[x.ndim - rank :]))


def _as_mask(condition: Any) -> jax.Array:
    if not isinstance(condition, Batched):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return jnp.asarray(condition)
    raise OperandTypeError(
        f"he.where needs a clear boolean condition, but got {reprlib.repr(condition)}."
    )


def where(condition: Any, x: Value, y: Value) -> Value:
    """`x` where a clear condition holds and `y` elsewhere, broadcast over the batch axes."""
    require_type(x, Batched, "he.where's second argument")
    is_known = type(condition) in (bool, np.bool_, np.ndarray)
    return _selected(np.array(condition) if is_known else condition, x, y)


@fused
def _selected(condition: Any, x: Value, y: Value) -> Value:
    x, y = _alike([x, y], "he.where")
    mask = _as_mask(condition)
    broadcast_batches(mask.shape, x.shape, y.shape)

    def select(rank: int, a: jax.Array, b: jax.Array) -> jax.Array:
        spread, a, b = jnp.broadcast_arrays(mask.reshape(mask.shape + (1,) * rank), a, b)
        return jnp.where(spread, a, b)

    return x._map(select, y)
