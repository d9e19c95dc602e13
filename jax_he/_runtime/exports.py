"""Refuses a program that was exported for another version of the kernels' interface."""

import contextlib
import re
from typing import Any

import jax

from jax_he._errors import BackendError
from jax_he._runtime import patches
from jax_he._runtime.backend import INTERFACE_VERSION


def _require_this_version(parameters: dict[str, Any]) -> None:
    exported = parameters["exported"]
    # The names that `backend.target_name` makes stand as plain text in the module's bytecode.
    versions = set(map(int, re.findall(rb"jax_he_v(\d+)_", exported.mlir_module_serialized)))
    if others := versions - {INTERFACE_VERSION}:
        raise BackendError(
            f"The program {exported.fun_name!r} was exported by another release of jax-he. It "
            f"calls version {min(others)} of the kernels, and this release has version "
            f"{INTERFACE_VERSION}. Export it again with this release."
        )


def install() -> None:
    # Without the check, such a program still fails, with XLA's message that it has no handler.
    with contextlib.suppress(LookupError):
        call_exported = patches.primitive_beside(jax.export.Exported, "call_exported")
        patches.check_when_traced(call_exported, _require_this_version)
