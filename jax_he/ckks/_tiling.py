"""Where a matrix's entries go: into tiles of at most N / 2 rows and columns, and their diagonals.

A tile of r rows and c columns has r + c - 1 diagonals, or one for each slot if that is fewer. Only
these can ignore the slots past the vector and leave zeros past the result, within one level.

Where the vector repeats or the result may, that period is enough. Slot j then stands for column j
modulo the one period, and for row j modulo the other. If the result has the shorter period, its
terms are spread over the longer one, and rotations by 1, 2, 4, ... periods gather them.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._runtime.words import Array
from jax_he.ckks._diagonals import Diagonals, Extended, Steps
from jax_he.ckks._encoding import plaintext_of
from jax_he.ckks._parameters import Parameters
from jax_he.ckks._plaintext import Plaintext

# Diagonals are encoded about this many bytes at a time. On the way they take several times more.
_CHUNK_BYTES = 1 << 24


def _period(count: int, slots: int) -> int:
    return min(1 << (count - 1).bit_length(), slots)


class Tiling(NamedTuple):
    """A period that is the number of slots means no repetition."""

    params: Parameters
    rows: int
    columns: int
    result_period: int
    vector_period: int

    @classmethod
    def of(cls, params: Parameters, rows: int, columns: int, repeats: bool = False) -> Self:
        periods = (_period(n, params.slots) if repeats else params.slots for n in (rows, columns))
        return cls(params, rows, columns, *periods)

    def narrowed(self) -> Self:
        """With the shorter side repeating, so that one mask restores the rule for unused slots."""
        if self.rows < self.columns:
            return self._replace(result_period=_period(self.rows, self.params.slots))
        return self._replace(vector_period=_period(self.columns, self.params.slots))

    @property
    def row_tiles(self) -> int:
        return -(-self.rows // self.params.slots)

    @property
    def column_tiles(self) -> int:
        return -(-self.columns // self.params.slots)

    @property
    def steps(self) -> Steps:
        slots, period = self.params.slots, min(self.result_period, self.vector_period)
        band = Steps.covering(1 - self.rows, self.rows + self.columns - 1)
        return band if band.giants * band.babies < period == slots else Steps.covering(0, period)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of its diagonals. Each run along the last axis is a group, for one inner product."""
        return self.row_tiles, self.steps.giants, self.column_tiles * self.steps.babies

    def bytes_at(self, level: int) -> int:
        primes = level + len(self.params.special_moduli)
        return math.prod(self.shape) * primes * self.params.degree * 8

    def chunks(self, level: int) -> np.ndarray:
        """The numbers of all groups, in rows that are small enough to encode at once."""
        groups = self.row_tiles * self.steps.giants
        most = min(max(groups * _CHUNK_BYTES // self.bytes_at(level), 1), groups)
        size = next(size for size in range(most, 0, -1) if groups % size == 0)
        return np.arange(groups, dtype=np.int32).reshape(-1, size)


@functools.partial(jax.jit, static_argnums=0)
def slots_of(tiling: Tiling, entries: Array, groups: Array) -> Plaintext:
    """From numbers [..., rows, columns, 1 or 2, 2], the diagonals [..., groups, terms]."""
    steps, slots = tiling.steps, tiling.params.slots
    slot, term = jnp.arange(slots, dtype=jnp.int32), jnp.arange(tiling.shape[2], dtype=jnp.int32)
    row_tile, giant = jnp.divmod(groups[:, None, None], steps.giants)
    column_tile, baby = jnp.divmod(term[None, :, None], steps.babies)
    row = row_tile * slots + steps.destination(slot, giant) % tiling.result_period
    column = column_tile * slots + steps.source(slot, baby) % tiling.vector_period
    # Without the barrier, XLA would fold the diagonals of a known matrix into its program.
    entries = lax.optimization_barrier(entries)
    words = jnp.asarray(entries).at[..., row, column, :, :].get(mode="fill", fill_value=0)
    return plaintext_of(tiling.params, words, np.ones(words.shape[:-3], bool))


def _by_chunks(function: Callable[[Array], Any], tiling: Tiling, level: int) -> Any:
    """Joins batches [..., groups, terms or 1] into one [..., row tiles, giants, terms or 1]."""
    chunks = tiling.chunks(level)
    if len(chunks) == 1:
        parts = function(chunks[0])
    else:
        parts = lax.map(function, chunks)
        parts = parts.transpose(*range(1, parts.ndim - 2), 0, -2, -1)
        # An explicitly sharded batch cannot merge and split axes in one reshape.
        parts = parts.reshape(*parts.shape[:-3], chunks.size, parts.shape[-1])
    return parts.reshape(*parts.shape[:-2], *tiling.shape[:2], parts.shape[-1])


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def encoded(tiling: Tiling, level: int, scale: float, entries: Array) -> Diagonals:
    """All the diagonals, shaped [..., *tiling.shape]."""

    def encode(groups: Array) -> Diagonals:
        return Diagonals.encode(slots_of(tiling, entries, groups), level, scale)

    return _by_chunks(encode, tiling, level)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def inner_products(
    tiling: Tiling, level: int, scale: float, entries: Array, babies: Extended
) -> Extended:
    """`encoded(...).inner_products(babies)`, with only a chunk of the diagonals in memory."""

    def multiply(groups: Array) -> Extended:
        diagonals = Diagonals.encode(slots_of(tiling, entries, groups), level, scale)
        return diagonals.inner_products(babies[..., 0, :, :])[..., None]

    return _by_chunks(multiply, tiling, level)[..., 0]
