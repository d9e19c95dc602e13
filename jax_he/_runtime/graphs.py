"""Cuts a long program into several CUDA graphs.

XLA makes one graph of all neighbouring kernels. Whenever an operand or a result has a new address,
as each query and reply has, it records the calls that touch it again, and CUDA uploads the whole
graph again. The device waits for that, unless an earlier graph keeps it busy.
"""

import jax

from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array


def _same(x: jax.Array) -> jax.Array:
    return x


def end_graph(x: Array, rank: int) -> jax.Array:
    """x itself, of that core rank. What reads the result is in a later graph than what made x."""
    core = x.shape[x.ndim - rank :]
    return run(_same, (), [(x, rank)], [core], lambda: Target("end_graph", in_place=True))[0]
