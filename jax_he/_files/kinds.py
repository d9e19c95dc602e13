"""How a module that the core does not import has its values saved and loaded.

It declares each class as a `Kind`, which turns a value into named fields and back. A field is
anything that a file can hold, other declared values included.
"""

import dataclasses
import importlib
from collections.abc import Callable, Container, Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from jax_he._errors import FormatError
from jax_he._files.container import malformed

# The module that declares the kinds with each prefix. A file can have no other one imported.
MODULES = {"bigint": "jax_he.bigint", "gentry_halevi": "jax_he.gentry_halevi"}

_Value = TypeVar("_Value")


class Fields:
    """The fields of one value in a stranger's file. Each is checked as it is taken."""

    def __init__(self, kind: str, values: Mapping[str, Any]) -> None:
        self._kind, self._untaken = kind, dict(values)

    def __contains__(self, name: str) -> bool:
        return name in self._untaken

    def require(self, condition: object, fault: str) -> None:
        """Refuses the file unless the condition holds. `fault` continues "A <kind> ..."."""
        if not condition:
            raise malformed(f"A {self._kind} {fault}")

    def _take(self, name: str) -> Any:
        self.require(name in self, f"has no {name!r}")
        return self._untaken.pop(name)

    def value(self, name: str, expected: type[_Value]) -> _Value:
        """A field of exactly this type, such as bool, str, list or a declared class."""
        found = type(value := self._take(name))
        self.require(
            found is expected, f"has a {found.__name__} as its {name!r}, not a {expected.__name__}"
        )
        return value

    def integer(self, name: str, allowed: Container[int]) -> int:
        number = self.value(name, int)
        # Python refuses to print a very long integer in decimal.
        shown = number if number.bit_length() <= 64 else f"of {number.bit_length()} bits"
        self.require(number in allowed, f"cannot have the {name!r} {shown}")
        return number

    def array(
        self,
        name: str,
        core: tuple[int, ...],
        batch: tuple[int, ...] | None = None,
        dtype: type = np.uint32,
    ) -> jax.Array:
        """An array [*batch, *core] on the default device. With no `batch`, any will do."""
        array = self._take(name)
        self.require(
            isinstance(array, jax.Array | np.ndarray | np.generic) and array.dtype == dtype,
            f"has no array of {np.dtype(dtype)} as its {name!r}",
        )
        rank = max(0, array.ndim - len(core))
        wanted = ", ".join(map(str, [*(["..."] if batch is None else batch), *core]))
        self.require(
            array.shape[rank:] == core and batch in (None, array.shape[:rank]),
            f"has its {name!r} shaped {list(array.shape)}, but that must be [{wanted}]",
        )
        return jax.device_put(array)


@dataclasses.dataclass(frozen=True)
class Kind:
    """A class of values that files can hold.

    Attributes:
      name: "prefix.noun", with a prefix from `MODULES`. Files hold it, so it never changes.
      cls: the class, without its subclasses.
      write: gives a value's fields.
      read: builds a value from the fields, after the file's checksum has matched. It must take
        them all, and raise an `he.Error` unless the library could have made that value.
      secret: whether saving needs `allow_secret=True`.
      broken: whether it belongs to a scheme with known attacks, so loading needs `security=None`.
    """

    name: str
    cls: type
    write: Callable[[Any], Mapping[str, Any]]
    read: Callable[[Fields], Any]
    secret: bool = False
    broken: bool = False

    def build(self, values: Mapping[str, Any]) -> Any:
        value = self.read(fields := Fields(self.name, values))
        for name in fields._untaken:
            raise unknown(f"field {name!r:.40} in a {self.name}")
        return value


_declared: dict[str, Kind] = {}


def declare(*kinds: Kind) -> None:
    """To be called while a module of `MODULES` is imported."""
    _declared.update({kind.name: kind for kind in kinds})


def unknown(what: str) -> FormatError:
    return FormatError(
        f"This release knows no {what}. If the file is from a newer jax-he, upgrade; otherwise it "
        "is forged."
    )


def kind_of(value: object) -> Kind | None:
    return next((kind for kind in _declared.values() if kind.cls is type(value)), None)


def kind_named(name: str) -> Kind:
    if name not in _declared and (module := MODULES.get(name.partition(".")[0])):
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise FormatError(
                f"The file holds a {name!r:.40}, and {module} cannot be imported to load it: "
                f"{error}"
            ) from error
    if name not in _declared:
        raise unknown(f"values of type {name!r:.40}")
    return _declared[name]
