"""The named fields of a value, each of which is anything that a file can hold."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from jax_he._files.container import malformed
from jax_he._files.description import unknown
from jax_he._files.packed_words import PackedWords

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
        return self._shaped(name, self._take(name), core, batch, dtype)

    def residues(
        self,
        name: str,
        moduli: Sequence[int],
        core: tuple[int, ...],
        batch: tuple[int, ...] | None = None,
    ) -> jax.Array:
        """The words [*batch, *core] of a `PackedWords`, which are reduced modulo these moduli."""
        packed = self.value(name, PackedWords)
        words = self._shaped(name, packed.words, core, batch, np.uint32)
        self.require(list(packed.moduli) == list(moduli), f"has its {name!r} under other moduli")
        return words

    def _shaped(
        self,
        name: str,
        array: Any,
        core: tuple[int, ...],
        batch: tuple[int, ...] | None,
        dtype: type,
    ) -> jax.Array:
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

    def require_all_taken(self) -> None:
        for name in self._untaken:
            raise unknown(f"field {name!r:.40} in a {self._kind}")
