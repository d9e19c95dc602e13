"""What all of the library's values share: immutable pytrees with leading batch axes."""

import contextlib
import math
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import BatchIndexError, MismatchError, OperandTypeError, require_type
from jax_he._primes import as_int
from jax_he._runtime.mechanism import Shape, broadcast_batches
from jax_he._runtime.words import is_traced


class Batched:
    """A value whose leaves are [*batch, *core], with static metadata beside them."""

    # Each leaf's attribute with its core rank, and the attributes that are static.
    _leaves: ClassVar[dict[str, int]]
    _static: ClassVar[tuple[str, ...]]

    # Makes a NumPy array on the left of an operator defer to us.
    __array_ufunc__ = None

    def __init_subclass__(cls) -> None:
        def flatten(value: Batched) -> tuple[list[Any], tuple[Any, ...]]:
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

    def _map(self, function: Callable[..., Any], *others: Self) -> Self:
        """Applies `function(core_rank, *arrays)` to the matching leaves of several values."""
        fields = {}
        for name, rank in self._leaves.items():
            parts = [getattr(value, name) for value in (self, *others)]
            fields[name] = jax.tree.map(lambda *xs, rank=rank: function(rank, *xs), *parts)
        return self._replace(**fields)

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
        """By identity. Python would call `ct == 0` false, which a program could then branch on."""
        if isinstance(other, int | float | np.number | np.ndarray | jax.Array):
            raise OperandTypeError(
                f"A {type(self).__name__} cannot be compared with numbers. Read out its values "
                "first: for a ciphertext, decrypt and decode it."
            )
        return NotImplemented

    __hash__ = object.__hash__

    def __getitem__(self, index: Any) -> Self:
        """Indexes the batch axes as NumPy does. A traced index out of range is clamped."""
        parts = tuple(
            np.asarray(part, None if part else int) if isinstance(part, list) else part
            for part in (index if isinstance(index, tuple) else (index,))
        )
        concrete = tuple(np.zeros(p.shape, p.dtype) if is_traced(p) else p for p in parts)
        try:
            np.broadcast_to(False, self.shape)[concrete]
        except IndexError as error:
            raise BatchIndexError(f"Cannot index the batch shape {self.shape}: {error}.") from None
        return self._map(lambda rank, x: jnp.asarray(x)[parts + (slice(None),) * rank])

    def reshape(self, *shape: int | Sequence[int]) -> Self:
        """The same values under another batch shape."""
        try:
            batch = np.broadcast_to(False, self.shape).reshape(*shape).shape  # type: ignore[arg-type]
        except (TypeError, ValueError):
            raise MismatchError(
                f"The batch shape {self.shape} holds {math.prod(self.shape)} values, so it cannot "
                f"become {shape}."
            ) from None
        return self._map(lambda rank, x: jnp.reshape(x, batch + x.shape[x.ndim - rank :]))

    def _axes(self, axis: int | Sequence[int] | None) -> tuple[int, ...]:
        if axis is None:
            return tuple(range(self.ndim))
        listed = axis if isinstance(axis, Sequence) else [axis]
        axes = tuple(_batch_axis(one, self.ndim) for one in listed)
        if len(set(axes)) < len(axes):
            raise BatchIndexError(f"The axes {axis} name one axis twice.")
        return axes


Value = TypeVar("Value", bound=Batched)


def is_value(x: Any) -> bool:
    """As a pytree's `is_leaf`, keeps the library's values whole."""
    return isinstance(x, Batched)


def _batch_axis(axis: Any, rank: int) -> int:
    index = as_int(axis, "An axis")
    if not -rank <= index < rank:
        raise BatchIndexError(f"There is no axis {index} among {rank} batch axes.")
    return index % rank


def _require_alike(values: Sequence[Batched], function: str) -> None:
    for value in values:
        if not isinstance(value, Batched) or type(value) is not type(values[0]):
            kinds = " and ".join(sorted({type(v).__name__ for v in values}))
            raise OperandTypeError(f"{function} takes jax-he values of one type, but got {kinds}.")
        values[0]._require_compatible(value)


def stack(values: Sequence[Value], axis: int = 0) -> Value:
    """Joins values of one kind and batch shape along a new batch axis."""
    if not isinstance(values, Iterable):
        raise OperandTypeError(f"he.stack takes a list of values, but got {values!r}.")
    values = list(values)
    if not values:
        raise MismatchError("he.stack needs at least one value.")
    _require_alike(values, "he.stack")
    if len(shapes := {value.shape for value in values}) > 1:
        raise MismatchError(f"he.stack needs one batch shape, but got {sorted(shapes)}.")
    position = _batch_axis(axis, values[0].ndim + 1)
    return values[0]._map(lambda _, *leaves: jnp.stack(leaves, position), *values[1:])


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
    _require_alike([x, y], "he.where")
    mask = _as_mask(condition)
    broadcast_batches(mask.shape, x.shape, y.shape)

    def select(rank: int, a: jax.Array, b: jax.Array) -> jax.Array:
        spread, a, b = jnp.broadcast_arrays(mask.reshape(mask.shape + (1,) * rank), a, b)
        return jnp.where(spread, a, b)

    return x._map(select, y)


def concatenate(values: Sequence[Value], axis: int) -> Value:
    """Joins alike values along a batch axis, counted from the end. Earlier axes broadcast."""
    batch = broadcast_batches(*(value.shape[:axis] for value in values))

    def join(rank: int, *leaves: jax.Array) -> jax.Array:
        spread = [jnp.broadcast_to(x, batch + x.shape[axis - rank :]) for x in leaves]
        return jnp.concatenate(spread, axis - rank)

    return values[0]._map(join, *values[1:])
