"""Who is asking when JAX calls `__jax_array__` on something that is no array."""

import sys


def is_asked_by_operator() -> bool:
    """Whether the caller of the calling `__jax_array__` is an operator of a JAX array.

    For `array * x`, JAX converts x first, and tries `x.__rmul__` only if that gives no array. The
    functions of `jax.numpy` convert in the same way, but have nothing else to try.
    """
    return sys._getframe(2).f_globals.get("__name__") == "jax._src.numpy.array_methods"
