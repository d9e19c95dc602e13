"""From registers to steps, for one layout and one plain modulus."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import scipy

from jax_he._compile.integers import diagonals
from jax_he._compile.integers.affine import Affine, Register
from jax_he._compile.integers.diagonals import Entries
from jax_he._compile.integers.layout import Layout, Places
from jax_he._compile.integers.rules import Registers
from jax_he._compile.integers.steps import Channel, Step
from jax_he._compile.nodes import refusal

# The most numbers of one step: 2 GiB, and as much again for each prime once they are encoded.
_MAX_NUMBERS = 1 << 28
# Sums of up to so many tiles are taken term by term, and longer ones by a full matrix.
_FEW_TERMS = 8


class _Held(NamedTuple):
    number: int
    is_clean: bool  # whether its unused slots are zeros


class _Emitter:
    def __init__(self, layout: Layout, t: int, inputs: int) -> None:
        self._layout, self._t, self._inputs = layout, t, inputs
        self.steps: list[Step] = []
        self._places = functools.cache(layout.places)

    def _step(self, name: str, *sources: int, indices: Any = (), numbers: Any = None) -> int:
        arrays = tuple(np.asarray(x, np.int64) for x in indices)
        self.steps.append(Step(name, sources, arrays, numbers))
        return self._inputs + len(self.steps) - 1

    def _centred(self, numbers: np.ndarray) -> np.ndarray:
        residues = (numbers % self._t).astype(np.int64)
        return residues - self._t * (residues > self._t // 2)

    def _require_room(self, count: int) -> None:
        if count > _MAX_NUMBERS:
            raise refusal(
                self._site,
                f"A linear map here needs {count >> 27} GiB of weights for each prime",
                "Compile it for a part of the array, and give the parts as a batch",
            )

    def _tile_sums(self, x: int, matrix: Any) -> int:
        """Weighted sums of whole tiles."""
        counts = np.diff(matrix.indptr)
        if counts.max() > _FEW_TERMS:
            self._require_room(math.prod(matrix.shape))
            return self._step("matrix", x, numbers=matrix.toarray())
        terms = []
        for k in range(counts.max()):
            place = np.minimum(matrix.indptr[:-1] + k, matrix.nnz - 1)
            tiles, weights = matrix.indices[place], matrix.data[place] * (k < counts)
            is_all = np.array_equal(tiles, np.arange(matrix.shape[1]))
            term = x if is_all else self._step("take", x, indices=[tiles])
            is_one = (weights == 1).all()
            terms.append(term if is_one else self._step("scale", term, numbers=weights[:, None]))
        return functools.reduce(functools.partial(self._step, "add"), terms)

    def _by_tiles(
        self, x: _Held, entries: Entries, old: Places, new: Places, may_spill: bool
    ) -> _Held | None:
        """Where each diagonal is one number, which costs far less noise than a plaintext.

        The number also meets the slots that have no entry. Those must be zeros, or else unused
        in the new tile.
        """
        if entries.offset.any():
            return None
        shape = len(new.used), len(old.used)
        pairs = np.ravel_multi_index((entries.tile, entries.source), shape)
        pairs, first, pair, counts = np.unique(pairs, True, True, True)
        tile, source = np.unravel_index(pairs, shape)
        weights, is_exact = entries.weight[first], x.is_clean & (counts == old.used[source])
        is_right = is_exact | (may_spill & (counts == new.used[tile]))
        if (weights[pair] != entries.weight).any() or not is_right.all():
            return None
        matrix = scipy.sparse.csr_array((weights, (tile, source)), shape=shape)
        return _Held(self._tile_sums(x.number, matrix), bool(is_exact.all()))

    def _by_diagonals(self, x: _Held, entries: Entries, new: Places) -> _Held:
        width = self._layout.width
        schedule = diagonals.best_schedule(entries, width, len(new.used))
        self._require_room(math.prod(schedule.shape) * self._layout.degree)
        numbers = schedule.slots(entries, width)
        return _Held(self._step("diagonals", x.number, indices=schedule[:3], numbers=numbers), True)

    def cleaned(self, x: _Held, register: Register) -> _Held:
        places = self._places(register.shape)
        if x.is_clean:
            return x
        zeros = np.zeros_like(places.tile)
        identity = Entries(places.tile, places.slot, places.tile, zeros, zeros + 1)
        return self._by_diagonals(x, identity, places)

    def _term(self, x: _Held, source: Register, matrix: Any, new: Places) -> _Held:
        old, width, listed = self._places(source.shape), self._layout.width, matrix.tocoo()
        slot = new.slot[listed.row]
        offset, weight = (old.slot[listed.col] - slot) % width, self._centred(listed.data)
        entries = Entries(new.tile[listed.row], slot, old.tile[listed.col], offset, weight)
        if found := self._by_tiles(x, entries, old, new, True):
            return found
        entries, before, after = diagonals.best_route(
            entries, width, new.used.max(), old.used.max()
        )
        if before.size:
            x = _Held(self._step("fold", self.cleaned(x, source).number, indices=[before]), False)
        found = self._by_tiles(x, entries, old, new, not after.size)
        found = found or self._by_diagonals(x, entries, new)
        return (
            _Held(self._step("fold", found.number, indices=[after]), False) if after.size else found
        )

    def _linear(self, x: Affine, sources: list[_Held]) -> _Held:
        new = self._places(x.shape)
        terms = [
            self._term(y, *term, new) for y, term in zip(sources, x.terms.items(), strict=True)
        ]
        if terms:
            total = functools.reduce(
                functools.partial(self._step, "add"), (y.number for y in terms)
            )
        else:
            zeros = np.zeros((len(new.used), 1), np.int64)
            total = self._step("scale", self._step("take", 0, indices=zeros.T), numbers=zeros)
        if x.bias.any():
            slots = np.zeros((len(new.used), new.used.max()), np.int64)
            slots[new.tile, new.slot] = self._centred(x.bias)
            total = self._step("bias", total, numbers=slots)
        return _Held(total, all(term.is_clean for term in terms))

    def emit(self, register: Register, sources: list[_Held]) -> _Held:
        self._site, numbers = register.site, [x.number for x in sources]
        if register.operation == "linear":
            return self._linear(register.data, sources)
        is_clean = any(x.is_clean for x in sources)
        if register.operation == "product":
            return _Held(self._step("multiply", *numbers), is_clean)
        entries = self._centred(np.array(register.data, object))
        return _Held(self._step("lookup", *numbers, numbers=entries), is_clean)


def emit(registers: Registers, layout: Layout, t: int) -> Channel:
    inputs = [x for x in registers.order if x.operation == "input"]
    emitter = _Emitter(layout, t, len(inputs))
    held = {x: _Held(number, True) for number, x in enumerate(inputs)}
    for register in registers.order[len(inputs) :]:
        held[register] = emitter.emit(register, [held[x] for x in register.sources])
    outputs = tuple(emitter.cleaned(held[x], x).number for x in registers.outputs)
    return Channel(tuple(emitter.steps), outputs)
