"""Residues between a stream of bytes and a device, which packs, unpacks and checks them.

They go in pieces of a few fixed sizes, so no batch shape or parameter set costs a program. Several
pieces are under way at once: while one is read or written, the others cross the bus through JAX's
pinned buffers.
"""

import collections
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import OperandTypeError
from jax_he._files import slicing, sources
from jax_he._files.residues import on_device, require_reduced
from jax_he._ops import packing as operations
from jax_he._ops.packing import Packing
from jax_he._runtime import views
from jax_he._runtime.mechanism import Shape
from jax_he._runtime.tracing import top_level
from jax_he._runtime.words import Array

# In residues. A piece holds whole rows.
_PIECE_SIZES = (1 << 15, 1 << 17, 1 << 19, 1 << 21)
# The last piece of a load is padded, and its transfer overlaps nothing, so there should be several.
# But a smaller piece than this takes less time to copy than to start.
_LEAST_PIECES, _SMALL_PIECE = 4, 1 << 17
_WORD_BYTES = 4
# A call costs the host as much as a transfer does, so a GPU unpacks up to this many pieces in one.
_GROUP = 16

# `Source.take`, or a function that calls it.
Take = Callable[[int, int], np.ndarray]
_Item = TypeVar("_Item")


class _Piece(NamedTuple):
    first: int
    residues: int
    stream: jax.Array


def _ahead(items: Iterable[_Item]) -> Iterator[_Item]:
    """Gives each item once `IN_FLIGHT` later ones have been started."""
    started: collections.deque[_Item] = collections.deque()
    for item in items:
        started.append(item)
        if len(started) > sources.IN_FLIGHT:
            yield started.popleft()
    while started:
        yield started.popleft()


def _piece_size(packing: Packing, most: int) -> int:
    """The largest up to `most`, or else the least that holds a row."""
    sizes = [size for size in _PIECE_SIZES if size >= packing.degree]
    return max((size for size in sizes if size <= most), default=sizes[0])


def _start_uploads(take: Take, packing: Packing, total: int, words: int) -> Iterator[_Piece]:
    size = _piece_size(packing, max(total // _LEAST_PIECES, min(total, _SMALL_PIECE)))
    for first in range(0, total, size):
        count = min(size, total - first)
        data = take(_WORD_BYTES * packing.length(first, count), _WORD_BYTES * words * size)
        yield _Piece(first, count, jax.device_put(data.view("<u4").reshape(-1, 1)))


def _groups(uploads: Iterator[_Piece]) -> Iterator[list[_Piece]]:
    """A CPU reads a piece where it lies, so it gets each one before that buffer is reused."""
    group: list[_Piece] = []
    for piece in _ahead(uploads):
        group.append(piece)
        if not views.is_viewable(piece.stream.block_until_ready()) or len(group) == _GROUP:
            yield group
            group = []
    if group:
        yield group


@functools.partial(jax.jit, static_argnums=0)
def _unpack_all(words: int, streams: list[jax.Array], layouts: Array) -> list[jax.Array]:
    return operations.unpack(words, jnp.stack(streams), layouts)


def _checked(group: list[_Piece], packing: Packing, words: int, owner: str) -> jax.Array:
    """Residues [pieces, size, words]. The last piece is repeated up to a power of two."""
    padded = group + group[-1:] * ((1 << (len(group) - 1).bit_length()) - len(group))
    layouts = np.stack([packing.layout(piece.first, piece.residues) for piece in padded])
    residues, faults = _unpack_all(words, [piece.stream for piece in padded], layouts)
    if np.asarray(faults).any():
        rows = np.asarray(residues).view(f"<u{_WORD_BYTES * words}").reshape(-1, packing.degree)
        # The pieces start with some row of a polynomial, and may end in padding.
        count = sum(piece.residues for piece in group) // packing.degree
        limbs = (group[0].first // packing.degree + np.arange(count)) % len(packing.moduli)
        require_reduced(rows[:count], [packing.moduli[limb] for limb in limbs], owner)
        raise sources.malformed(f"{owner} holds a residue that is not reduced")
    return residues


def unpacked(take: Take, packing: Packing, shape: Shape, owner: str) -> jax.Array:
    """The stream as words of a shape [..., N, 1 or 2] on the default device.

    Raises a FormatError that names `owner` unless every residue is reduced.
    """
    total, words = math.prod(shape[:-1]), shape[-1]
    on_gpu: list[jax.Array] = []
    on_host = np.empty(0, np.uint32)
    with top_level(), jax.transfer_guard("allow"):
        for group in _groups(_start_uploads(take, packing, total, words)):
            if views.is_viewable(residues := _checked(group, packing, words, owner)):
                on_gpu.append(residues)
                continue
            start, length = words * group[0].first, words * group[0].residues
            if not start:
                on_host = sources.allocate(_WORD_BYTES * words * total).view("<u4")
            on_host[start : start + length] = np.asarray(residues).reshape(-1)[:length]
        if on_gpu:
            joined = jnp.concatenate(on_gpu) if on_gpu[1:] else on_gpu[0]
            on_gpu.clear()  # frees their memory for the copy
            return views.leading_copy(joined, shape)
    return on_device(on_host.reshape(shape))


def checked_words(
    parts: Iterable[Any], shape: Shape, moduli: Sequence[int], owner: str
) -> jax.Array:
    """Buffers that together hold 64-bit residues [..., len(moduli), N], as words on the device."""
    source = sources.Memory(parts)
    try:
        return unpacked(source.take, Packing.whole_words(shape[-1], moduli), (*shape, 2), owner)
    finally:
        source.close()


def _start_downloads(block: Array, packing: Packing) -> Iterator[tuple[_Piece, jax.Array]]:
    """Pieces and their faults. A block is whole polynomials, in row-major order."""
    total, words, first = math.prod(block.shape[:-1]), block.shape[-1], 0
    while first < total:
        size = _piece_size(packing, total - first)
        count = min(size, total - first)
        with top_level():
            if isinstance(block, np.ndarray):
                residues: Array = block.reshape(-1, words)[first : first + count]
            else:
                residues = views.view(block, first * words, (count, words))
            if count < size:
                # The layout's count keeps the rest of the buffer out of the stream.
                padded = sources.allocate(_WORD_BYTES * words * size).view("<u4").reshape(-1, words)
                padded[:count] = np.asarray(residues)
                residues = padded
            stream, fault = operations.pack(residues, packing.layout(first, count))
            piece = _Piece(first, count, views.start_download(stream))
            fault.copy_to_host_async()
        yield piece, fault
        first += count


def _blocks(words: Array, core_rank: int) -> Iterator[Array]:
    words = slicing.in_place(words)
    if views.is_viewable(words) or (isinstance(words, np.ndarray) and words.flags.c_contiguous):
        yield words
        return
    for region in slicing.regions(words, core_rank):
        block = slicing.cut(words, region)
        yield block if views.is_viewable(block) else np.ascontiguousarray(block)


def packed(words: Array, packing: Packing) -> Iterator[np.ndarray]:
    """The bytes of words [..., limbs, N, 1 or 2], in pieces. One modulus needs no axis of limbs."""
    for block in _blocks(words, 3 if len(packing.moduli) > 1 else 2):
        for piece, fault in _ahead(_start_downloads(block, packing)):
            if np.asarray(fault).any():
                raise OperandTypeError(
                    "A value holds a residue that is not reduced, so its leaves were replaced, as "
                    "by jax.tree.map. Save the value that the library returned."
                )
            stream = np.asarray(piece.stream).reshape(-1)
            # This raises if another thread has donated the block, whose views are then void.
            jax.block_until_ready(block)
            yield stream[: packing.length(piece.first, piece.residues)].view(np.uint8)
