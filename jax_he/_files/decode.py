"""A stranger's description of a pytree, checked in full before any tensor is read."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from jax_he._errors import MismatchError, ParameterError
from jax_he._files.branches import MAPPINGS, Branch, may_be_external
from jax_he._files.container import Reader, malformed, parse_json
from jax_he._files.decode_values import Builder, Stored, ValueReader
from jax_he._files.description import MAX_DEPTH, field, is_plain_key, list_field
from jax_he._files.examples import Examples
from jax_he._files.kinds import kind_named

# Keys that share a hash are compared with each other, so many would take quadratic time.
_MAX_COLLISIONS = 256


class _Place(NamedTuple):
    """Where a node is, with the part of the caller's `like` that is there, if any."""

    path: str
    depth: int
    example: Any
    static: bool = False

    def down(self, step: str, example: Any = None, static: bool = False) -> "_Place":
        # Every node has a copy of its path, so that must stay short.
        return _Place(
            f"{self.path}{step:.40}"[:200], self.depth + 1, example, self.static or static
        )


def _nth(examples: Any, index: int) -> Any:
    return examples[index] if type(examples) in (list, tuple) and index < len(examples) else None


def _constant(node: Any) -> Any:
    kind, text = node["type"], field(node, "hex", str)
    try:
        return int(text, 16) if kind == "int" else float.fromhex(text)
    except (ValueError, OverflowError):
        raise malformed(f"{text!r:.40} is not a hexadecimal {kind}") from None


def _require_keys(keys: Sequence[Any], count: int) -> None:
    try:
        crowded = max(Counter(map(hash, keys)).values(), default=0) > _MAX_COLLISIONS
        distinct = not crowded and len(set(keys)) == len(keys) == count
    except (TypeError, ValueError):
        distinct = False
    if not distinct:
        raise malformed(
            f"The {len(keys)} keys of a dict do not name its {count} items, or over "
            f"{_MAX_COLLISIONS} of them share a hash"
        )


def _instance(example: Branch, static: Any, children: list[Any], path: str) -> Any:
    """Runs the caller's own class on a stranger's data, so any failure is the file's."""
    refusal = f"The {example.cls.__name__} of like= cannot be made from the file's {path}"
    # JAX reads the static fields of a dataclass from this tuple without checking its length.
    if type(example.static) is tuple and (
        type(static) is not tuple or len(static) != len(example.static)
    ):
        raise MismatchError(
            f"{refusal}: its static data is not a tuple of {len(example.static)}. Give like= an "
            "instance that is laid out as the saved one was."
        )
    try:
        return example.rebuilt(static, children)
    except Exception as error:
        raise MismatchError(f"{refusal}: {error!r:.200}. Ask for the file again.") from error


class _Decoding:
    """Each method checks a node and returns its builder."""

    def __init__(self, stored: Stored, examples: Examples, security: int | None) -> None:
        self._stored, self._examples, self._security = stored, examples, security

    def _list(self, nodes: list[Any], place: _Place, examples: Any, step: str) -> Builder:
        items = [
            self.node(node, place.down(f"{step}[{index}]", _nth(examples, index)))
            for index, node in enumerate(nodes)
        ]
        return lambda: [item() for item in items]

    def _dict(self, node: Any, place: _Place) -> Builder:
        keys, nodes = field(node, "keys", list), field(node, "items", list)
        if not all(map(is_plain_key, keys)):
            raise malformed(f"The keys {keys!s:.80} are not all strings and 64-bit integers")
        _require_keys(keys, len(nodes))
        examples = place.example if isinstance(place.example, dict) else {}
        items = {
            key: self.node(item, place.down(f"[{key!r:.36}]", examples.get(key)))
            for key, item in zip(keys, nodes, strict=True)
        }
        return lambda: {key: item() for key, item in items.items()}

    def _mapping(self, node: Any, place: _Place) -> Builder:
        if (kind := MAPPINGS.get(field(node, "class", str))) is None:
            raise malformed(f"{node['class']!r:.40} is not a kind of dict")
        examples = place.example if isinstance(place.example, dict) else {}
        keys = self._list(
            field(node, "keys", list), place._replace(static=True), [*examples], ".keys()"
        )
        items = self._list(field(node, "items", list), place, [*examples.values()], ".values()")
        beside = place.down(".default_factory", getattr(examples, "default_factory", None), True)
        factory = self.node(node.get("factory"), beside)

        def build() -> dict[Any, Any]:
            names, values, default = keys(), items(), factory()
            _require_keys(names, len(values))
            if default is not None and not (kind is defaultdict and callable(default)):
                raise malformed(f"The {kind.__name__} at {place.path} cannot have this factory")
            mapping: dict[Any, Any] = defaultdict(default) if kind is defaultdict else kind()
            mapping.update(zip(names, values, strict=True))
            return mapping

        return build

    def _branch(self, node: Any, place: _Place) -> Builder:
        name, names = field(node, "class", str), tuple(list_field(node, "names", str))
        example = self._examples.branch(name, names, place.example, place.path)
        if example is None and node["type"] == "object":
            raise MismatchError(
                f"The file holds a {name!r:.40} at {place.path}, and a file cannot choose a class "
                "to run. Give he.load like= an instance of it, whose leaves may be None."
            )
        branch = example or self._examples.stand_in(name, names, place.path)
        if len(nodes := field(node, "items", list)) != len(branch.children):
            raise malformed(f"The {name!r:.40} has {len(nodes)} items, not {len(branch.children)}")
        children = [
            self.node(item, place.down(f".{key}", child))
            for key, item, child in zip(names, nodes, branch.children, strict=False)
        ]
        static = self.node(node.get("static"), place.down(".<static>", branch.static, True))
        return lambda: _instance(branch, static(), [child() for child in children], place.path)

    def _external(self, node: Any, place: _Place) -> Builder:
        found = self._examples.external(field(node, "label", str), place.example, place.path)
        if not may_be_external(found, place.static):
            raise malformed(f"The leaf {place.path} is {node['label']!r:.80}, which is no data")
        return lambda: found

    def _declared(self, node: Any, place: _Place) -> Builder:
        kind = kind_named(node["type"], lambda: self._stored.parameters(node))
        if kind.broken and self._security is not None:
            raise ParameterError(
                f"The data holds a {kind.name}, of a scheme with known attacks; to accept it, load "
                "with security=None."
            )

        def child(name: str, item: Any) -> Builder:
            return self.node(item, place.down(f".{name}"))

        return kind.read(ValueReader(self._stored, node, child))

    def node(self, node: Any, place: _Place) -> Builder:
        if place.depth > MAX_DEPTH:
            raise malformed(f"The tree is nested more than {MAX_DEPTH} deep")
        if node is None or isinstance(node, bool | str):
            return lambda: node
        match kind := field(node, "type", str):
            case "int" | "float":
                constant = _constant(node)
                return lambda: constant
            case "list" | "tuple":
                items = self._list(field(node, "items", list), place, place.example, "")
                return items if kind == "list" else lambda: tuple(items())
            case "dict":
                return self._dict(node, place)
            case "mapping":
                return self._mapping(node, place)
            case "named_tuple" | "object":
                return self._branch(node, place)
            case "external":
                return self._external(node, place)
            case "array":
                return self._stored.array(node)
            case "bytes":
                return self._stored.byte_string(node)
        return self._declared(node, place)


def decode(reader: Reader, security: int | None, like: Any) -> Any:
    stored = Stored(reader, security)
    root = parse_json(reader.metadata.get("tree"), "tree")
    build = _Decoding(stored, Examples(like), security).node(root, _Place("tree", 0, like))
    for name in stored.unclaimed:
        raise malformed(f"The tensor {name!r:.40} is no part of the tree")
    reader.read_tensors(stored.accept)
    return build()
