"""Rings and parameter sets, which a file lists once for all of its values."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from jax_he._errors import OperandTypeError, ParameterError
from jax_he._files.container import malformed
from jax_he._files.description import Node, field
from jax_he._rlwe.parameters import MAX_MODULUS_BITS, RlweParameters

_Parameters = TypeVar("_Parameters", bound=RlweParameters)


@dataclasses.dataclass(frozen=True)
class ParameterKind:
    """A class of parameter sets that files can hold.

    Attributes:
      names: each `type` that its description may have. Files hold them, so they never change.
      cls: the class, without its subclasses.
      write: gives a set's description, in JSON.
      read: builds a set from a stranger's description and the least security to accept.
    """

    names: tuple[str, ...]
    cls: type
    write: Callable[[Any], Node]
    read: Callable[[Node, int | None], Any]


declared: dict[type, ParameterKind] = {}


def describe(params: object) -> Node:
    if (kind := declared.get(cls := type(params))) is None:
        raise OperandTypeError(
            f"Files have no place for parameters of the class {cls.__module__}.{cls.__name__}, so "
            "their values cannot be saved. Use the parameters of one of jax-he's schemes."
        )
    return kind.write(params)


def parse(node: Any, security: int | None) -> Any:
    name = field(node, "type", str)
    for kind in declared.values():
        if name in kind.names:
            return kind.read(node, security)
    raise malformed(f"The parameters are for the scheme {name!r:.40}, which this release lacks")


def require_level(security: object) -> None:
    if security not in (None, *MAX_MODULUS_BITS):
        raise ParameterError(
            f"security={security!r} is not in the standard. Use 128, 192 or 256, or None to load "
            "parameters that need not be secure."
        )


def checked_parameters(
    cls: type[_Parameters], security: int | None, fields: Mapping[str, Any]
) -> _Parameters:
    """Parameters at the level that the caller demands, whatever the data claims for itself."""
    try:
        cls(**fields, security=None)
    except ParameterError as error:
        raise ParameterError(f"The data holds invalid parameters. {error}") from None
    try:
        return cls(**fields, security=security)
    except ParameterError as error:
        raise ParameterError(
            f"The data holds parameters that are insecure at {security} bits; to accept them, load "
            f"with security=None. {error}"
        ) from None
