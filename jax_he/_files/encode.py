"""A pytree as a description in JSON and the tensors that it names."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jax_he._errors import ParameterError, RangeError
from jax_he._files.branches import MAPPINGS, Branch, branch_of, label, may_be_external
from jax_he._files.container import DTYPES
from jax_he._files.description import MAX_DEPTH, Node, is_plain_key
from jax_he._files.encode_values import Contents, ValueWriter, require_intact, unsupported
from jax_he._files.kinds import Kind, kind_of
from jax_he._ring.batched import Batched


class Encoding:
    """Everything about a tree is checked here, before any byte is written.

    Attributes:
      metadata: the strings of the header.
      tensors: in the order of the file.
      has_secret: whether the tree holds a secret key or a random key.
    """

    def __init__(self, tree: Any, *, seeded: bool, allow_secret: bool) -> None:
        self._contents, self._allow_secret = Contents(seeded), allow_secret
        self.has_secret = False
        root = json.dumps(self._node(tree, "tree", 0, False), separators=(",", ":"))
        self.metadata = {"parameters": f"[{','.join(self._contents.parameter_sets)}]", "tree": root}
        # With the widest first, every tensor is aligned.
        tensors = self._contents.tensors.items()
        self.tensors = dict(sorted(tensors, key=lambda item: -DTYPES[item[1][0].dtype].itemsize))

    def _node(self, value: Any, path: str, depth: int, static: bool) -> Any:
        """A `static` value is part of the tree's structure, where JAX allows any object."""
        if depth > MAX_DEPTH:
            raise RangeError(
                f"The tree is nested more than {MAX_DEPTH} deep at {path:.60}..., or contains "
                "itself. Flatten it."
            )
        kind = type(value)
        if value is None or kind in (bool, str):
            return value
        if kind in (int, float):
            return {"type": kind.__name__, "hex": hex(value) if kind is int else value.hex()}
        if kind is bytes:
            return self._contents.byte_string(value)
        if kind in (list, tuple):
            items = self._items(enumerate(value), path, depth, static)
            return {"type": kind.__name__, "items": items}
        if kind in MAPPINGS.values():
            return self._mapping(value, path, depth, static)
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic | jax.Array):
            return self._contents.array(value, path)
        if isinstance(value, Batched):
            require_intact(value, path)
        if declared := kind_of(value):
            return self._declared(declared, value, path, depth)
        if isinstance(value, Batched):
            raise unsupported(f"A {kind.__name__}", path, "Save what it was made from")
        if branch := branch_of(value):
            return self._branch(branch, path, depth, static)
        if may_be_external(value, static):
            return {"type": "external", "label": label(value)}
        raise unsupported(
            f"A {kind.__name__}",
            path,
            "The leaves of a tree must be jax-he values, arrays, numbers, strings or bytes; "
            "register a class of your own with JAX, or save a dict of its fields",
        )

    def _items(
        self, items: Iterable[tuple[Any, Any]], path: str, depth: int, static: bool
    ) -> list[Any]:
        return [self._node(x, f"{path}[{key!r}]", depth + 1, static) for key, x in items]

    def _mapping(self, value: dict[Any, Any], path: str, depth: int, static: bool) -> Node:
        items = self._items(value.items(), path, depth, static)
        if type(value) is dict and all(map(is_plain_key, value)):
            return {"type": "dict", "keys": list(value), "items": items}
        keys = self._items(enumerate(value), f"{path}.keys()", depth, True)
        node = {"type": "mapping", "class": type(value).__name__, "keys": keys, "items": items}
        if isinstance(value, defaultdict):
            factory = value.default_factory
            node["factory"] = self._node(factory, f"{path}.default_factory", depth + 1, True)
        return node

    def _branch(self, branch: Branch, path: str, depth: int, static: bool) -> Node:
        items = [
            self._node(child, f"{path}.{name}", depth + 1, static)
            for name, child in zip(branch.names, branch.children, strict=False)
        ]
        node = {"class": branch.cls.__name__, "names": branch.names, "items": items}
        if branch.is_named_tuple:
            return {"type": "named_tuple", **node}
        data = self._node(branch.static, f"{path}.<static>", depth + 1, True)
        return {"type": "object", **node, "static": data}

    def _admit_secret(self, value: object, path: str) -> None:
        if not self._allow_secret:
            raise ParameterError(
                f"{path} is a {type(value).__name__}, which is secret: whoever reads the file can "
                "decrypt. Leave it out, or pass allow_secret=True."
            )
        self.has_secret = True

    def _declared(self, kind: Kind, value: object, path: str, depth: int) -> Node:
        if kind.secret:
            self._admit_secret(value, path)

        def child(name: str, field: object) -> Any:
            return self._node(field, f"{path}.{name}", depth + 1, False)

        return {"type": kind.name, **kind.write(value, ValueWriter(self._contents, child))}
