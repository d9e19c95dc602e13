"""The JSON that describes a tree: its limits, and checked access to a stranger's copy."""

from typing import Any

from jax_he._errors import FormatError
from jax_he._files.container import malformed

MAX_DEPTH = 64
# Each has primes to test when it is loaded, so this bounds the time that a header can take.
MAX_PARAMETER_SETS = 256

Node = dict[str, Any]


def unknown(what: str) -> FormatError:
    return FormatError(
        f"This release knows no {what}. If the file is from a newer jax-he, upgrade; otherwise it "
        "is forged."
    )


def is_plain_key(key: object) -> bool:
    """Whether JSON holds this key of a dict as it is. Few such keys can share a hash."""
    return type(key) is str or (type(key) is int and -(1 << 63) <= key < 1 << 63)


def field(node: Any, name: str, *kinds: type) -> Any:
    if not isinstance(node, dict) or name not in node or type(node[name]) not in kinds:
        raise malformed(f"The description {node!s:.80} has no valid {name!r}")
    return node[name]


def list_field(node: Any, name: str, kind: type) -> list[Any]:
    if any(type(item) is not kind for item in field(node, name, list)):
        raise malformed(f"The {name} {node[name]!s:.80} are not all of type {kind.__name__}")
    return node[name]
