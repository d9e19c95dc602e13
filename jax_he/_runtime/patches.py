"""Adding checks to primitives that belong to JAX."""

import sys
from collections.abc import Callable
from typing import Any

from jax.extend.core import Primitive


def primitive_beside(public: Any, name: str) -> Primitive:
    """A primitive that JAX does not export, from the module that defines the object `public`."""
    for value in vars(sys.modules[public.__module__]).values():
        if isinstance(value, Primitive) and value.name == name:
            return value
    raise LookupError(f"{public.__module__} has no primitive {name}")


def check_when_traced(primitive: Primitive, check: Callable[[dict[str, Any]], None]) -> None:
    """Calls `check(parameters)` whenever JAX works out the types of the primitive's results."""
    usual = primitive.abstract_eval

    def checked(*operands: Any, **parameters: Any) -> Any:
        check(parameters)
        return usual(*operands, **parameters)

    primitive.def_effectful_abstract_eval(checked)
