"""Failing a call at run time, where traced code finds a value that it must not pass on."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._errors import Error
from jax_he._runtime import backend

Tree = TypeVar("Tree")

_WORD = jax.ShapeDtypeStruct((), np.uint32)


def _raise(message: str, _word: Any) -> NoReturn:
    raise Error(message)


@functools.lru_cache(maxsize=64)
def _zero_or_failure(message: str, native: bool) -> Callable[[Any], jax.Array]:
    def fail(word: jax.Array) -> jax.Array:
        # Unlike a callback, the native target can be exported and cached.
        if native:
            call = jax.ffi.ffi_call(backend.target_name("refuse"), _WORD)
            return word | call(word, message=f"jax-he: {message}")
        return word | jax.pure_callback(functools.partial(_raise, message), _WORD, word)

    @jax.custom_batching.custom_vmap
    def check(flag: jax.Array) -> jax.Array:
        return lax.cond(flag, fail, lambda word: word, flag.astype(jnp.uint32))

    @check.def_vmap
    def check_all(_size: int, _is_mapped: Any, flags: jax.Array) -> tuple[jax.Array, bool]:
        """A mapped `cond` would run both branches, and so always fail."""
        return check(flags.any()), False

    return jax.jit(lambda flags: check(jnp.any(flags)))


def fail_if(flags: Any, value: Tree, message: str) -> Tree:
    """`value`, a pytree of arrays. If any flag is set, the call that computes it fails instead."""
    zero = _zero_or_failure(message, backend.has_kernels())(flags)
    # XLA would drop a check whose result is not used.
    with jax.enable_x64(True):
        return jax.tree.map(lambda leaf: leaf + zero.astype(leaf.dtype), value)
