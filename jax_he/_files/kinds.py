"""`Kind`, the only way for one of the library's values into a file.

The module that owns a class declares its kind while it is imported. A value of any other class is
refused.
"""

import dataclasses
import importlib
from collections.abc import Callable, Mapping
from typing import Any

from jax_he._errors import FormatError
from jax_he._files import parameter_sets
from jax_he._files.container import malformed
from jax_he._files.decode_values import Builder, ValueReader
from jax_he._files.description import Node, unknown
from jax_he._files.encode_values import ValueWriter
from jax_he._files.fields import Fields
from jax_he._files.parameter_sets import ParameterKind

# The optional module that declares the kinds named "prefix.noun", for each prefix. A file can have
# no other one imported.
MODULES = {name: f"jax_he.{name}" for name in ("bigint", "gentry_halevi", "multiparty")}


@dataclasses.dataclass(frozen=True)
class Kind:
    """A class of values that files can hold.

    Attributes:
      name: the `type` of its nodes. Files hold it, so it never changes.
      cls: the class, without its subclasses.
      write: gives the other entries of a value's node.
      read: checks a stranger's node before any tensor is read, and gives what builds the value once
        the file's checksum has matched. One of the two must raise an `he.Error` unless the library
        could have made that value.
      parameters: the class of the parameter set that a value names, if it names one. Schemes share
        names such as "ciphertext", and this tells their kinds apart.
      secret: whether saving needs `allow_secret=True`.
      broken: whether it belongs to a scheme with known attacks, so loading needs `security=None`.
    """

    name: str
    cls: type
    write: Callable[[Any, ValueWriter], Node]
    read: Callable[[ValueReader], Builder]
    parameters: type | None = None
    secret: bool = False
    broken: bool = False

    @classmethod
    def of_fields(
        cls,
        name: str,
        value_class: type,
        write: Callable[[Any], Mapping[str, Any]],
        read: Callable[[Fields], Any],
        *,
        secret: bool = False,
        broken: bool = False,
    ) -> "Kind":
        """For values that are made of what files already hold, other declared values included."""
        return cls(
            name,
            value_class,
            lambda value, writer: {"fields": writer.fields(write(value))},
            lambda reader: reader.fields(read),
            secret=secret,
            broken=broken,
        )


_declared: dict[type, Kind] = {}


def declare(*kinds: Kind) -> None:
    _declared.update({kind.cls: kind for kind in kinds})


def _read_parameters(reader: ValueReader) -> Builder:
    params = reader.params
    return lambda: params


def declare_parameters(kind: ParameterKind) -> None:
    """Lets values name such a set, and lets it stand in a tree itself."""

    def write(params: object, writer: ValueWriter) -> Node:
        return {"parameters": writer.parameters(params)}

    parameter_sets.declared[kind.cls] = kind
    declare(Kind("parameters", kind.cls, write, _read_parameters, kind.cls))


def kind_of(value: object) -> Kind | None:
    return _declared.get(type(value))


def _named(name: str) -> list[Kind]:
    return [kind for kind in _declared.values() if kind.name == name]


def kind_named(name: str, parameters: Callable[[], object]) -> Kind:
    """The kind of a node, given its `type` and a way to its parameter set."""
    if not _named(name) and (module := MODULES.get(name.partition(".")[0])):
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise FormatError(
                f"The file holds a {name!r:.40}, and {module} cannot be imported to load it: "
                f"{error}"
            ) from error
    if not (kinds := _named(name)):
        raise unknown(f"values of type {name!r:.40}")
    for kind in kinds:
        if kind.parameters is None or isinstance(parameters(), kind.parameters):
            return kind
    raise malformed(f"A {name} cannot belong to {parameters()}")
