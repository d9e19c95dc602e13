"""Finds the line of the user's source that an equation came from."""

import linecache
import os
import re
import sysconfig
from collections.abc import Iterable
from typing import Any, NamedTuple

_LIBRARIES = re.compile(r"[/\\](jax|jax_he|jaxtyping|flax|equinox|haiku|optax|numpy)[/\\]")
_STANDARD = sysconfig.get_path("stdlib")
_OWN = os.path.dirname(os.path.dirname(__file__))


class Site(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    def quoted(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}" + (f"\n    {text}" if text else "")


UNKNOWN = Site("<unknown>", 0)


def is_library(file: str) -> bool:
    _, installed, rest = file.rpartition("-packages")
    if installed:
        return bool(_LIBRARIES.match(rest))
    return file.startswith((_STANDARD, _OWN + os.sep, "<frozen"))


def first_of_user(frames: Iterable[tuple[str, int]], default: Site) -> Site:
    """The frames run from the innermost outwards."""
    return next((Site(*frame) for frame in frames if not is_library(frame[0])), default)


def of_equation(equation: Any, default: Site) -> Site:
    frames = getattr(equation.source_info.traceback, "frames", ())
    return first_of_user(((frame.file_name, frame.line_num) for frame in frames), default)


def is_library_function(jaxpr: Any) -> bool:
    """JAX caches its trace, with the lines of whoever called it first."""
    return is_library((jaxpr.debug_info.func_src_info or "").partition(" at ")[2])
