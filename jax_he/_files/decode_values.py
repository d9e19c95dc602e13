"""A stranger's arrays and library values: their nodes, and the tensors that those name."""

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jax_he._files import parameter_sets, transfers
from jax_he._files.container import DTYPES, Layout, Reader, malformed, parse_json
from jax_he._files.description import MAX_PARAMETER_SETS, field
from jax_he._files.fields import Fields
from jax_he._files.residues import on_device, to_device
from jax_he._ops.packing import Packing
from jax_he._runtime.mechanism import Shape

# Makes a value, once the tensors have been read.
Builder = Callable[[], Any]

_Value = TypeVar("_Value")


class Axis(NamedTuple):
    """The sizes that an axis may have, and how an error describes them."""

    sizes: Sequence[int]
    description: str


def exactly(size: int, what: str) -> Axis:
    return Axis((size,), f"{size} {what}")


def between(least: int, most: int, what: str) -> Axis:
    return Axis(range(least, most + 1), f"{least} to {most} {what}")


def _checked_booleans(array: np.ndarray) -> np.ndarray:
    if array.dtype == bool and (largest := array.view(np.uint8).max(initial=0)) > 1:
        raise malformed(f"A boolean has the value {largest}")
    return array


def _plain_array(origin: str, array: np.ndarray) -> Any:
    _checked_booleans(array)
    # With x64 off JAX would cut 64 bits to 32, so those stay with NumPy.
    if origin == "jax" and jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype:
        return jax.device_put(array)
    return array[()] if origin == "scalar" else array


def _batch_of(name: str, shape: Shape, axes: Sequence[Axis], batch: Shape | None) -> Shape:
    rank = len(shape) - len(axes)
    if (
        rank < 0
        or batch not in (None, shape[:rank])
        or any(n not in sizes for n, (sizes, _) in zip(shape[rank:], axes, strict=True))
    ):
        wanted = [*(["..."] if batch is None else map(str, batch)), *(what for _, what in axes)]
        raise malformed(
            f"The tensor {name!r:.40} is shaped {list(shape)}, but must be [{', '.join(wanted)}]"
        )
    return shape[:rank]


def _unpacked_shape(name: str, shape: Shape, packing: Packing, axes: Sequence[Axis]) -> Shape:
    """A packed polynomial has one axis, whose length tells how many of the moduli it has."""
    if not shape or shape[-1] not in packing.starts[1:]:
        raise malformed(
            f"The tensor {name!r:.40} is shaped {list(shape)}, but its last axis must be the "
            f"packed words of {' of '.join(what for _, what in axes[-2:])}"
        )
    limbs = [packing.starts.index(shape[-1])] if len(axes) > 1 else []
    return (*shape[:-1], *limbs, packing.degree)


class Stored:
    """A file's parameter sets, and its tensors, which nodes claim before any is read."""

    def __init__(self, reader: Reader, security: int | None) -> None:
        sets = parse_json(reader.metadata.get("parameters"), "list of parameters")
        if not isinstance(sets, list) or len(sets) > MAX_PARAMETER_SETS:
            raise malformed(f"The parameters are not a list of at most {MAX_PARAMETER_SETS} sets")
        # Each set has primes to test, which is done only once a value names it.
        self._parameter_sets = [
            functools.cache(functools.partial(parameter_sets.parse, node, security))
            for node in sets
        ]
        self.version, self._reader = reader.version, reader
        self.unclaimed = dict(reader.layouts)
        self._readers: dict[str, Callable[[], Any]] = {}
        self._converted: dict[str, Any] = {}

    def accept(self, name: str) -> None:
        # Waiting for the transfer lets the host's copy go before the next tensor comes.
        self._converted[name] = jax.block_until_ready(self._readers[name]())

    def _layout(self, node: Any, role: str, dtypes: Container[str]) -> tuple[str, Layout]:
        """Each tensor is claimed once, so a file cannot multiply itself."""
        if (layout := self.unclaimed.pop(name := field(node, role, str), None)) is None:
            raise malformed(f"The tensor {name!r:.40} is missing, or is used twice")
        if layout.dtype not in dtypes:
            raise malformed(f"The tensor {name!r:.40} has dtype {layout.dtype}, not {dtypes}")
        return name, layout

    def _builder(self, name: str, read: Callable[[], Any]) -> Builder:
        self._readers[name] = read
        return functools.partial(self._converted.pop, name)

    def claim(
        self,
        node: Any,
        role: str,
        convert: Callable[[np.ndarray], Any],
        dtypes: Container[str],
        axes: Sequence[Axis] = (),
        batch: Shape | None = None,
    ) -> tuple[Builder, Shape]:
        """A tensor and its batch shape."""
        name, layout = self._layout(node, role, dtypes)
        batch = _batch_of(name, layout.shape, axes, batch)
        return self._builder(name, lambda: convert(self._reader.read(layout))), batch

    def claim_residues(
        self,
        node: Any,
        moduli: Sequence[int],
        axes: Sequence[Axis],
        batch: Shape | None,
        words: int,
    ) -> tuple[Builder, Shape]:
        (degree,), is_packed = axes[-1].sizes, self.version > 1
        name, layout = self._layout(node, "residues", ["U32" if is_packed else f"U{32 * words}"])
        if is_packed:
            packing = Packing.tight(degree, moduli)
            shape = _unpacked_shape(name, layout.shape, packing, axes)
        else:
            packing, shape = Packing.whole_words(degree, moduli, words), layout.shape
        batch = _batch_of(name, shape, axes, batch)
        packing = packing.leading(shape[-2] if len(axes) > 1 else 1)
        arguments = self._reader.take, packing, (*shape, words), f"The tensor {name!r:.40}"
        return self._builder(name, lambda: transfers.unpacked(*arguments)), batch

    def parameters(self, node: Any) -> Any:
        index = field(node, "parameters", int)
        if not 0 <= index < len(self._parameter_sets):
            raise malformed(f"There is no parameter set {index}")
        return self._parameter_sets[index]()

    def array(self, node: Any) -> Builder:
        convert = functools.partial(_plain_array, field(node, "origin", str))
        return self.claim(node, "data", convert, DTYPES)[0]

    def byte_string(self, node: Any) -> Builder:
        return self.claim(node, "data", np.ndarray.tobytes, ["U8"])[0]


class ValueReader:
    """What a `Kind` reads one node with. Each method checks an entry, and claims its tensor.

    A tensor is shaped [*batch, *axes]. Where `batch` is None, any batch shape will do.
    """

    def __init__(self, stored: Stored, node: Any, child: Callable[[str, Any], Builder]) -> None:
        self._stored, self._node, self._child = stored, node, child

    def __contains__(self, name: str) -> bool:
        return name in self._node

    @property
    def params(self) -> Any:
        return self._stored.parameters(self._node)

    @property
    def version(self) -> int:
        return self._stored.version

    def entry(self, name: str, *types: type) -> Any:
        """Plain JSON of one of these types."""
        return field(self._node, name, *types)

    def parts(self, name: str) -> list["ValueReader"]:
        """A reader for each item of a list."""
        return [ValueReader(self._stored, part, self._child) for part in self.entry(name, list)]

    def residues(
        self,
        moduli: Sequence[int],
        axes: Sequence[Axis],
        batch: Shape | None = None,
        words: int = 2,
    ) -> tuple[Builder, Shape]:
        """Words, and their batch shape. The last axes count the leading moduli and coefficients."""
        return self._stored.claim_residues(self._node, moduli, axes, batch, words)

    def seeds(self, batch: Shape | None) -> Builder:
        def convert(array: np.ndarray) -> jax.Array:
            return to_device(array.view("<u4"))

        axes = [exactly(32, "bytes")]
        return self._stored.claim(self._node, "seeds", convert, ["U8"], axes, batch)[0]

    def integers(self, role: str, axes: Sequence[Axis], batch: Shape | None) -> Builder:
        """Words [..., 1] that may have any value."""
        return self._stored.claim(self._node, role, to_device, ["U32"], axes, batch)[0]

    def floats(
        self, role: str, axes: Sequence[Axis], limit: float, batch: Shape | None = None
    ) -> tuple[Builder, Shape]:
        """The words [..., 2] of float64 within ±limit, and their batch shape."""

        def convert(array: np.ndarray) -> jax.Array:
            for extreme in (array.min(initial=0), array.max(initial=0)):
                if not abs(extreme) <= limit:
                    raise malformed(
                        f"The tensor {self._node[role]!r:.40} holds {extreme}, but must be finite "
                        f"and within ±{limit:.6g}"
                    )
            return to_device(array.view("<u8"))

        return self._stored.claim(self._node, role, convert, ["F64"], axes, batch)

    def booleans(self, role: str, batch: Shape) -> Builder:
        def convert(array: np.ndarray) -> jax.Array:
            return on_device(_checked_booleans(array))

        return self._stored.claim(self._node, role, convert, ["BOOL"], batch=batch)[0]

    def fields(self, read: Callable[[Fields], _Value]) -> Callable[[], _Value]:
        """What `read` makes of the node's `fields`, all of which it must take."""
        nodes = self.entry("fields", dict)
        builders = {name: self._child(name, node) for name, node in nodes.items()}

        def build() -> _Value:
            fields = Fields(self._node["type"], {name: make() for name, make in builders.items()})
            value = read(fields)
            fields.require_all_taken()
            return value

        return build
