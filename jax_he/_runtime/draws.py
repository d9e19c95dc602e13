"""The primitive that draws seeds, and finding it in a jaxpr. entropy.py gives it its rules."""

import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive

from jax_he._runtime import backend

DRAW = Primitive("jax_he_entropy")

_names_by_jaxpr: weakref.WeakKeyDictionary[Jaxpr, frozenset[str]] = weakref.WeakKeyDictionary()


def _programs_in(values: Iterable[Any]) -> Iterator[Jaxpr | jax.export.Exported]:
    """The programs among a primitive's parameters, however they are packed."""
    for value in values:
        if isinstance(value, Jaxpr | jax.export.Exported):
            yield value
        elif isinstance(value, ClosedJaxpr | jax.stages.Traced):
            yield from _programs_in([value.jaxpr])
        elif isinstance(value, tuple | list):
            yield from _programs_in(value)
        elif hasattr(value, "in_avals_flat"):  # A "hijax" operation, with parameters of its own.
            yield from _programs_in(value.params.values())


def _names_in(program: Jaxpr | jax.export.Exported) -> frozenset[str]:
    if isinstance(program, jax.export.Exported):
        # It has been lowered, so all that is left of a draw is the name of its custom call.
        draws = backend.target_name("entropy").encode() in program.mlir_module_serialized
        return frozenset([DRAW.name] if draws else [])
    if (names := _names_by_jaxpr.get(program)) is None:
        names = _names_by_jaxpr[program] = primitives_used(program.eqns)
    return names


def primitives_used(equations: Iterable[JaxprEqn]) -> frozenset[str]:
    """The names of the equations' primitives, and of all those in the programs that they hold."""
    names = set()
    for equation in equations:
        names.add(equation.primitive.name)
        names.update(*map(_names_in, _programs_in(equation.params.values())))
    return frozenset(names)


def holds_a_draw(parameters: Mapping[str, Any]) -> bool:
    """Whether a program among a primitive's parameters draws."""
    return any(DRAW.name in _names_in(program) for program in _programs_in(parameters.values()))
