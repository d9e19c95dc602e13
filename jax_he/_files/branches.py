"""The user's own classes in a tree: named tuples, and whatever else JAX can flatten."""

import dataclasses
import inspect
import re
from collections import OrderedDict, defaultdict
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_he._files.kinds import kind_of
from jax_he._ring.batched import Batched

MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, defaultdict)}
_DATA = (type(None), bool, str, bytes, int, float, list, tuple, *MAPPINGS.values())


class Branch(NamedTuple):
    """An instance taken apart.

    Attributes:
      cls: its class.
      names: of its children, then of a dataclass's other fields, so that a changed class shows.
      children: its subtrees.
      static: what JAX keeps in the tree's structure.
    """

    cls: type
    names: tuple[str, ...]
    children: list[Any]
    static: Any

    @property
    def is_named_tuple(self) -> bool:
        return is_named_tuple_class(self.cls) and self.static is None

    def rebuilt(self, static: Any, children: list[Any]) -> Any:
        """Another instance. Takes as many children; JAX trusts `static` to be laid out alike."""
        leaves = [jax.tree.structure(0)] * len(children)
        registry, node = jax.tree_util.default_registry, (self.cls, static)
        structure = jax.tree_util.PyTreeDef.from_node_data_and_children(registry, node, leaves)
        return structure.unflatten(children)


def is_named_tuple_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields")


def is_data(value: object) -> bool:
    """Whether files have a type of node for this, which takes nothing from the loader's program."""
    return (
        type(value) in _DATA
        or isinstance(value, Batched | np.ndarray | np.generic | jax.Array)
        or kind_of(value) is not None
    )


def branch_of(value: Any) -> Branch | None:
    """None for data, for JAX's leaves, and for an object that is its own static data."""
    if is_data(value):
        return None
    below_root = iter([False])
    structure: Any
    keyed, structure = jax.tree.flatten_with_path(value, lambda _: next(below_root, True))
    if (node := structure.node_data()) is None or node[1] is value:
        return None
    names = [jax.tree_util.keystr(path, simple=True) for path, _ in keyed]
    if dataclasses.is_dataclass(value):
        names += [field.name for field in dataclasses.fields(value) if field.name not in names]
    return Branch(node[0], tuple(names), [child for _, child in keyed], node[1])


def may_be_external(value: Any, static: bool) -> bool:
    """Whether a file may only describe this: a part of the tree's structure, and never a leaf.

    Data is excluded, so a file cannot call up a key that the loader's example happens to hold.
    """
    return not (is_data(value) or branch_of(value)) and (static or not jax.tree.leaves(value))


def label(value: Any) -> str:
    """Describes static data that no file can hold, in the same way in every process."""
    if inspect.isclass(value):
        return f"class {value.__name__}"
    if callable(value) and hasattr(value, "__name__"):
        return f"function {value.__name__}"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(label, value)))}}}"
    if type(value).__repr__ is object.__repr__:
        return f"{type(value).__name__} object"
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))
