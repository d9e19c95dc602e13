"""Where loading finds classes and functions: in the caller's `like`, never by a file's word."""

import collections
import enum
import functools
from collections.abc import Iterator
from typing import Any

from jax_he._errors import MismatchError, RangeError
from jax_he._files.branches import (
    MAPPINGS,
    Branch,
    branch_of,
    is_named_tuple_class,
    label,
    may_be_external,
)
from jax_he._files.description import MAX_DEPTH

# Making a class takes time and memory in proportion to its names.
_MAX_STAND_INS = 256
_MAX_STAND_IN_CHARACTERS = 1 << 16
# The usual factories of a defaultdict.
_ALWAYS_KNOWN = (dict, float, int, list, set, str, tuple)


def _as_branch(example: Any) -> Branch | None:
    if is_named_tuple_class(example):
        return Branch(example, example._fields, [None] * len(example._fields), None)
    return branch_of(example)


def _emptied(branch: Branch) -> Branch:
    """Only the layout of an example from elsewhere applies, not the objects that it holds."""
    static = (None,) * len(branch.static) if type(branch.static) is tuple else None
    return branch._replace(children=[None] * len(branch.children), static=static)


def _everything_in(tree: Any, depth: int) -> Iterator[Any]:
    if depth > MAX_DEPTH:
        raise RangeError(f"like= is nested more than {MAX_DEPTH} deep, or contains itself.")
    yield tree
    parts: list[Any] = []
    if type(tree) in (list, tuple):
        parts = list(tree)
    elif type(tree) in MAPPINGS.values():
        parts = [*tree, *tree.values(), getattr(tree, "default_factory", None)]
    elif isinstance(tree, enum.Enum):
        yield from type(tree)
    elif branch := branch_of(tree):
        parts = [*branch.children, branch.static]
    for part in parts:
        yield from _everything_in(part, depth + 1)


@functools.lru_cache(maxsize=_MAX_STAND_INS)
def _named_tuple(name: str, names: tuple[str, ...]) -> Any:
    """One class for every file, so that `jit` does not compile again."""
    return collections.namedtuple(name, names, rename=True)


class Examples:
    """What `like` offers. In each search, `here` is its part at the place that is being loaded."""

    def __init__(self, like: Any) -> None:
        self._branches: dict[str, list[Branch]] = {}
        self._externals: dict[str, dict[int, Any]] = {}
        self._stand_ins: dict[tuple[str, tuple[str, ...]], Branch] = {}
        for part in (*_everything_in(like, 0), *_ALWAYS_KNOWN):
            if branch := _as_branch(part):
                self._branches.setdefault(branch.cls.__name__, []).append(branch)
            if may_be_external(part, static=True):
                self._externals.setdefault(label(part), {})[id(part)] = part

    def external(self, wanted: str, here: Any, path: str) -> Any:
        found = self._externals.get(wanted, {})
        if id(here) in found:
            return found[id(here)]
        if len(found) == 1:
            return next(iter(found.values()))
        raise MismatchError(
            f"The file needs {wanted!r:.200} for {path:.200}, and like= holds {len(found)} of that "
            "description. Files hold no code: give he.load like= a tree with that object in the "
            "same place."
        )

    def branch(self, name: str, names: tuple[str, ...], here: Any, path: str) -> Branch | None:
        """None if `like` has no class of this name."""
        if name not in self._branches:
            return None
        if (near := _as_branch(here)) and (near.cls.__name__, near.names) == (name, names):
            return near
        namesakes = self._branches[name]
        fitting = {branch.cls: branch for branch in namesakes if branch.names == names}
        if len(fitting) == 1:
            return _emptied(next(iter(fitting.values())))
        offered = f"{len(fitting)} such classes" if fitting else f"one with {namesakes[0].names}"
        raise MismatchError(
            f"The file holds a {name} with {names!s:.200} at {path:.200}, but like= has {offered}. "
            "Give it the class as it was saved, in the same place."
        )

    def stand_in(self, name: str, names: tuple[str, ...], path: str) -> Branch:
        """A new class for a named tuple of which `like` has no example."""
        if (name, names) not in self._stand_ins:
            wanted = [*self._stand_ins, (name, names)]
            size = sum(len(" ".join((title, *fields))) for title, fields in wanted)
            try:
                if len(wanted) > _MAX_STAND_INS or size > _MAX_STAND_IN_CHARACTERS:
                    raise ValueError(
                        f"the limits are {_MAX_STAND_INS} classes and {_MAX_STAND_IN_CHARACTERS} "
                        "characters of names"
                    )
                made = _as_branch(_named_tuple(name, names))
                if made is None or made.names != names:
                    raise ValueError("its fields are not distinct identifiers")
            except (ValueError, SyntaxError) as error:
                raise MismatchError(
                    f"No class can be made for the named tuple at {path:.200}: {error!s:.120}. "
                    "Give he.load yours with like=."
                ) from None
            self._stand_ins[name, names] = made
        return self._stand_ins[name, names]
