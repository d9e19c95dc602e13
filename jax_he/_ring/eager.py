"""Makes an eager call one dispatch. `_runtime/fusion.py` has the mechanism.

Traced calls, plans, stand-ins and anything that is going to raise take the function as it is
written, step by step.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, ParamSpec, Self, TypeVar

import jax
import numpy as np

from jax_he._errors import Error
from jax_he._ring.planning import planning
from jax_he._runtime import fusion

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_PLAIN = frozenset({bool, int, float, str, type(None)})
_WIDE = frozenset(map(np.dtype, ["int64", "uint64", "float64", "complex128"]))
_SEQUENCES = (tuple, list)
_seen_once: collections.deque[int] = collections.deque(maxlen=1024)


class Fusible:
    """What a fused call asks of the library's values."""

    # Whether calls on such values are fused.
    _fuses: ClassVar[bool] = False

    def _is_known_valid(self) -> bool:
        return True

    def _known_valid(self) -> Self:
        """The traced value, with the flags that `_is_known_valid` has seen."""
        return self


def is_fusing() -> bool:
    """Whether a call on real values would be fused now."""
    return planning.value is None and fusion.settings() is not None


def _contents(value: Any) -> Any:
    """Equal only for values that are traced alike, so 1 differs from 1.0 and from True."""
    if type(value) in _PLAIN:
        return type(value), value
    if type(value) is np.ndarray and value.dtype != object:
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, _SEQUENCES):
        return type(value), *map(_contents, value)
    if type(value).__hash__ in (None, object.__hash__) and dataclasses.is_dataclass(value):
        return type(value), *(_contents(getattr(value, x.name)) for x in dataclasses.fields(value))
    # Equal parameters may state different security levels, which results must keep.
    return type(value), value, getattr(value, "security", None)


def _fused(function: Callable[..., Any], takes_arrays: bool) -> Any:
    name = function.__name__.strip("_")

    def attempt(settings: Hashable, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        given = [*arguments, *options.values()]
        static: list[Any] = [function, settings, *options]
        places = []
        for place, x in enumerate(given):
            if isinstance(x, Fusible):
                if not (x._fuses and x._is_known_valid()):
                    return None
                params = x.__dict__.get("params")
                static.append(params and (params, params.security))
            elif type(x) in _PLAIN:
                static.append((type(x), x))
                continue
            elif takes_arrays and (type(x) is np.ndarray or isinstance(x, jax.Array)):
                if x.dtype in _WIDE and not jax.enable_x64.value:
                    return None  # JAX would cut it to 32 bits.
                static.append(None)
            else:
                static.append(_contents(x))
                continue
            places.append(place)
        leaves, tree = jax.tree.flatten([given[place] for place in places])

        def traced(tracers: list[Any]) -> Any:
            for place, x in zip(places, jax.tree.unflatten(tree, tracers), strict=True):
                given[place] = x._known_valid() if isinstance(x, Fusible) else x
            count = len(arguments)
            return function(*given[:count], **dict(zip(options, given[count:], strict=True)))

        try:
            key = (*static, tree, *map(fusion.type_of, leaves))
            if (call := fusion.cache.get(key)) is None:
                if not takes_arrays and hash(key) not in _seen_once:
                    _seen_once.append(hash(key))
                    return None
                fusion.cache.add(key, name, call := fusion.trace(name, traced, leaves))
        except (Error, TypeError):
            # An argument is wrong or cannot be hashed. In steps, an error names it, not its tracer.
            return None
        return call(leaves)

    @functools.wraps(function)
    def dispatch(*arguments: Any, **options: Any) -> Any:
        if planning.value is not None or (settings := fusion.settings()) is None:
            return function(*arguments, **options)
        if (result := attempt(settings, arguments, options)) is not None:
            return result
        with fusion.in_steps():
            return function(*arguments, **options)

    return dispatch


def fused(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Values and arrays are the program's operands. It is traced again for any other argument."""
    return _fused(function, takes_arrays=True)


def fused_for_numbers(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Like `fused`, for a function whose steps depend on numbers, such as a polynomial's.

    It is fused when the same numbers come again. A program of its own takes far longer to make than
    one call takes in steps, whose programs all numbers share.
    """
    return _fused(function, takes_arrays=False)
