"""Arrays and the library's values, as nodes and the tensors that those name."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jax_he._errors import OperandTypeError, RangeError
from jax_he._files import parameter_sets, slicing, transfers
from jax_he._files.container import DTYPES, Layout, Tensor
from jax_he._files.description import MAX_PARAMETER_SETS, Node
from jax_he._files.residues import require_concrete
from jax_he._ops.packing import Packing
from jax_he._ring.batched import Batched, is_value
from jax_he._runtime.words import Array

_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
# The leaves that hold booleans. All others hold words.
_FLAGS = ("valid", "_real")


def unsupported(what: str, path: str, remedy: str) -> OperandTypeError:
    return OperandTypeError(f"{what} cannot be saved, and {path} is one. {remedy}.")


def _packing(rows: tuple[int, ...], degree: int, moduli: Sequence[int]) -> Packing:
    """A packed polynomial does not show its degree, so loading could not refuse a wrong one."""
    if not 0 < rows[0] <= len(moduli) or rows[1] != degree:
        raise OperandTypeError(
            f"A value holds {rows[0]} rows of {rows[1]} residues, but its parameters have up to "
            f"{len(moduli)} of {degree}. Save the value that the library returned."
        )
    return Packing.tight(degree, moduli[: rows[0]])


class Contents:
    """Collects what the nodes of a tree refer to.

    Attributes:
      seeded: the option of `save`.
      parameter_sets: the JSON of each, with its index.
      tensors: by name.
    """

    def __init__(self, seeded: bool) -> None:
        self.seeded = seeded
        self.parameter_sets: dict[str, int] = {}
        self.tensors: dict[str, Tensor] = {}

    def parameters(self, value: object) -> int:
        text = json.dumps(parameter_sets.describe(value), separators=(",", ":"))
        index = self.parameter_sets.setdefault(text, len(self.parameter_sets))
        if index == MAX_PARAMETER_SETS:
            raise RangeError(
                f"A file holds at most {MAX_PARAMETER_SETS} different rings and parameter sets, "
                "and this tree has more. Save it in parts."
            )
        return index

    def in_pieces(self, role: str, layout: Layout, pieces: Callable[[], Iterable[Any]]) -> str:
        name = f"{len(self.tensors)}.{role}"
        self.tensors[name] = layout, pieces
        return name

    def tensor(self, role: str, layout: Layout, array: Array) -> str:
        return self.in_pieces(role, layout, lambda: slicing.plain_bytes(array))

    def array(self, value: Any, path: str) -> Node:
        require_concrete(value)
        if isinstance(value, jax.Array):
            origin, array = "jax", value
        else:
            origin = "scalar" if isinstance(value, np.generic) else "numpy"
            array = np.asarray(value)  # type: ignore[assignment]
            array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
        if array.dtype not in _DTYPE_NAMES:
            raise unsupported(
                f"An array of dtype {array.dtype}",
                path,
                "Convert it to booleans, integers or floats of at most 64 bits, or to a list",
            )
        name = self.tensor("array", Layout(_DTYPE_NAMES[array.dtype], array.shape), array)
        return {"type": "array", "origin": origin, "data": name}

    def byte_string(self, value: bytes) -> Node:
        layout = Layout("U8", (len(value),))
        name = self.tensor("bytes", layout, np.frombuffer(value, np.uint8))
        return {"type": "bytes", "data": name}


class ValueWriter:
    """What a `Kind` writes one value with. Each method gives an entry for the value's node.

    Attributes:
      seeded: whether the caller wants seeds in place of the uniform halves of keys.
    """

    def __init__(self, contents: Contents, child: Callable[[str, Any], Any]) -> None:
        self._contents, self._child, self.seeded = contents, child, contents.seeded

    def parameters(self, params: object) -> int:
        return self._contents.parameters(params)

    def integers(self, role: str, words: Array) -> str:
        """Words [..., 1 or 2] as integers of 32 or 64 bits."""
        layout = Layout(f"U{32 * words.shape[-1]}", words.shape[:-1])
        return self._contents.tensor(role, layout, words)

    def residues(self, words: Array, degree: int, moduli: Sequence[int]) -> str:
        """Words [..., limbs, N, 1 or 2] modulo the leading moduli, which are packed."""
        return self._packed(words, words.shape[:-3], _packing(words.shape[-3:-1], degree, moduli))

    def coefficients(self, words: Array, degree: int, modulus: int) -> str:
        """Words [..., N, 2], as residues that have no axis of limbs."""
        packing = _packing((1, words.shape[-2]), degree, [modulus])
        return self._packed(words, words.shape[:-2], packing)

    def _packed(self, words: Array, batch: tuple[int, ...], packing: Packing) -> str:
        layout = Layout("U32", (*batch, packing.starts[-1]))
        return self._contents.in_pieces(
            "residues", layout, lambda: transfers.packed(words, packing)
        )

    def floats(self, role: str, words: Array) -> str:
        """Words [..., 2] as the float64 that they hold."""
        return self._contents.tensor(role, Layout("F64", words.shape[:-1]), words)

    def first_polynomials(self, pairs: Array, degree: int, moduli: Sequence[int]) -> str:
        """Of words [..., 2, limbs, N, 2]. They are copied out only when their turn comes."""
        packing = _packing(pairs.shape[-3:-1], degree, moduli)

        def pieces() -> Iterator[np.ndarray]:
            for region in slicing.regions(pairs, core_rank=4):
                whole_axes = [slice(None)] * (pairs.ndim - 4 - len(region))
                halves = slicing.cut(pairs, (*region, *whole_axes, slice(1)))
                yield from transfers.packed(halves, packing)

        layout = Layout("U32", (*pairs.shape[:-4], packing.starts[-1]))
        return self._contents.in_pieces("residues", layout, pieces)

    def seeds(self, seeds: Array) -> str:
        return self._contents.tensor("seeds", Layout("U8", (*seeds.shape[:-2], 32)), seeds)

    def array(self, role: str, array: Array) -> str:
        layout = Layout(_DTYPE_NAMES[array.dtype], array.shape)
        return self._contents.tensor(role, layout, array)

    def fields(self, values: Mapping[str, Any]) -> Node:
        """A node for each value, which is anything that a file can hold."""
        return {name: self._child(name, value) for name, value in values.items()}


def require_intact(value: Batched, path: str) -> None:
    """Unflattening checks nothing, so a value may hold leaves that no file could give back."""
    require_concrete(value)
    for name, rank in value._leaves.items():
        # Values within it are checked as they are written.
        for leaf in jax.tree.leaves(getattr(value, name), is_value):
            if not is_value(leaf) and not (
                isinstance(leaf, jax.Array | np.ndarray | np.generic)
                and leaf.dtype == (bool if name in _FLAGS else np.uint32)
                and leaf.ndim >= rank
                and leaf.shape[: leaf.ndim - rank] == value.shape
            ):
                raise OperandTypeError(
                    f"The leaves of the {type(value).__name__} at {path} were replaced, as by "
                    "jax.tree.map or jax.eval_shape. Save the value that the library returned."
                )
