"""Compiles an operation as a program that can be mapped and sharded, and keeps it for a while.

An executable holds nearly 2 MiB, and a reference has its moduli compiled in. So the programs of
parameter sets that are no longer used must be let go, while those in use must not be.
"""

import collections
import dataclasses
import itertools
import math
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jax_he._errors import MismatchError
from jax_he._runtime import sharding
from jax_he._runtime.sharding import Body
from jax_he._runtime.signature import Signature

# Called as `program(operands, tables)`.
Program = Callable[[list[Any], Any], list[jax.Array]]
# Called as `make_body(variant, signature)`. The variant is all else that the body depends on.
MakeBody = Callable[[Any, Signature], Body]
Kept = TypeVar("Kept")


@dataclasses.dataclass(slots=True)
class _Entry(Generic[Kept]):
    program: Kept
    operation: str
    last_use: int
    recurring: bool  # whether it was needed again after it had been dropped


class ProgramCache(Generic[Kept]):
    """Keeps each operation's `per_operation` most recently used programs, and `total` in all.

    A loop over more programs than that would compile on every round. So the cache remembers what
    it dropped, and a program that is needed again counts only against `total` from then on.
    """

    def __init__(self, per_operation: int, total: int) -> None:
        self._per_operation, self._total = per_operation, total
        self._entries: dict[Hashable, _Entry[Kept]] = {}
        # Hashes, since a key may hold tables. A collision only keeps one program for longer.
        self._dropped: collections.deque[int] = collections.deque(maxlen=total)
        self._clock, self._lock = itertools.count(), threading.Lock()

    def get(self, key: Hashable) -> Kept | None:
        if (entry := self._entries.get(key)) is None:
            return None
        entry.last_use = next(self._clock)
        return entry.program

    def add(self, key: Hashable, operation: str, program: Kept) -> None:
        with self._lock:
            recurring = hash(key) in self._dropped
            self._entries[key] = _Entry(program, operation, next(self._clock), recurring)
            entries = list(self._entries.items())
            own = [(k, e) for k, e in entries if e.operation == operation and not e.recurring]
            if len(own) > self._per_operation:
                self._drop_oldest(own)
            elif len(entries) > self._total:
                self._drop_oldest(entries)

    def _drop_oldest(self, candidates: list[tuple[Hashable, _Entry[Kept]]]) -> None:
        key, _ = min(candidates, key=lambda item: item[1].last_use)
        del self._entries[key]
        self._dropped.append(hash(key))

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._dropped.clear()


# 64 programs hold an operation at every level of three of the deepest presets.
cache: ProgramCache[Program] = ProgramCache(per_operation=64, total=1024)


def program(name: str, make_body: MakeBody, variant: Hashable, signature: Signature) -> Program:
    """The compiled `make_body(variant, signature)` of the operation `name`."""
    key = make_body, variant, signature
    if (found := cache.get(key)) is None:
        found = _compile(name, make_body, variant, signature)
        cache.add(key, name, found)
    return found


def _compile(name: str, make_body: MakeBody, variant: Hashable, signature: Signature) -> Program:
    body = make_body(variant, signature)

    def nonempty(operands: list[Any], tables: Any) -> list[jax.Array]:
        if math.prod(signature.batch(operands)):
            return body(operands, tables)
        return [jnp.zeros(shape, jnp.uint32) for shape in signature.shapes(operands)]

    @jax.custom_batching.custom_vmap
    def mapped(operands: list[Any], tables: Any) -> list[jax.Array]:
        return sharding.typed(nonempty, signature.labels(operands), operands, tables)

    @mapped.def_vmap
    def add_batch_axis(
        _size: int, is_mapped: Any, operands: list[Any], tables: Any
    ) -> tuple[list[jax.Array], list[bool]]:
        """`vmap` calls the same program again, with one more batch axis."""
        # JAX keeps a function's trace for as long as the function lives, and this rule is part of
        # the trace. If it held the program, rather than look it up, neither would ever be freed.
        compiled = program(name, make_body, variant, signature)
        # A `cond` with a mapped predicate maps all that its branches use, tables too. The copies
        # are equal, and unlike an index, their maximum also works if there are none.
        tables = jax.tree.map(lambda x, m: x.max(0, initial=0) if m else x, tables, is_mapped[1])
        operands = [x if m else x[None] for x, m in zip(operands, is_mapped[0], strict=True)]
        if not any(is_mapped[0]):
            return [x[0] for x in compiled(operands, tables)], [False] * len(signature.results)
        return compiled(operands, tables), [True] * len(signature.results)

    def aligned(operands: list[Any], tables: Any) -> list[jax.Array]:
        """Gives the operands equally many batch axes, so that `vmap` can put one before all."""
        ranks = [x.ndim - rank for x, rank in zip(operands, signature.ranks, strict=True)]
        if min(ranks) < 0:
            raise MismatchError(
                "A key, ciphertext or polynomial with no batch axis was mapped over. Give it "
                "in_axes=None, or stack several with he.stack."
            )
        pad = [range(max(ranks) - rank) for rank in ranks]
        return mapped(list(map(lax.expand_dims, operands, pad)), tables)

    aligned.__name__ = f"jax_he_{name}"
    return jax.jit(aligned)
