"""Makes a function's arguments wide enough that tracing it with x64 on cuts no integer short."""

import contextlib
import copy
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jax_he._compile.graph import trace
from jax_he._compile.private import Private
from jax_he._ring.batched import is_value
from jax_he._ring.integer_array import IntegerArray


def _has_wide_constant(fn: Callable[..., Any], arguments: tuple[Any, ...]) -> bool:
    """With x64 off, JAX refuses a Python integer beyond 32 bits. With it on, JAX cuts one unseen
    to the type of the array that it meets."""
    # Any other failure is left for the real trace to report.
    with jax.enable_x64(False), warnings.catch_warnings(), contextlib.suppress(Exception):
        warnings.simplefilter("ignore")
        try:
            trace(fn, arguments)
        except OverflowError:
            return True
    return False


def _as_int64(x: Any) -> Any:
    if not isinstance(x, Private) or x.dtype in (bool, np.uint64):
        return x
    wide = copy.copy(x)
    wide.dtype = np.dtype(np.int64)
    return wide


def widened(fn: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    unwrapped = jax.tree.map(
        lambda x: np.asarray(x) if isinstance(x, IntegerArray) else x, arguments, is_leaf=is_value
    )
    return jax.tree.map(_as_int64, unwrapped) if _has_wide_constant(fn, unwrapped) else unwrapped
