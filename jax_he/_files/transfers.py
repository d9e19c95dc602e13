"""Residues between a stream of bytes and a device, which packs, unpacks and checks them.

They go in pieces of a few fixed sizes, so no batch shape or parameter set costs a program. Several
pieces are under way at once: while one is read or written, the others cross the bus through JAX's
pinned buffers.
"""

import collections
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from jax_he._errors import OperandTypeError
from jax_he._files import slicing, sources
from jax_he._files.residues import on_device, require_reduced
from jax_he._ops import packing as operations
from jax_he._ops.packing import Packing
from jax_he._runtime import views
from jax_he._runtime.mechanism import Shape
from jax_he._runtime.tracing import eval_context
from jax_he._runtime.words import Array

# In residues. A piece holds whole rows.
_PIECE_SIZES = (1 << 15, 1 << 17, 1 << 19, 1 << 21)
# The last piece of a load is padded, and its transfer overlaps nothing.
_LEAST_PIECES = 4
_WORD_BYTES = 4
# A GPU joins a power of two of pieces, or a multiple of this many.
_JOINED_PIECES = 16

# `Source.take`, or a function that calls it.
Take = Callable[[int, int], np.ndarray]


class _Piece(NamedTuple):
    first: int
    residues: int
    result: jax.Array
    fault: jax.Array

    def is_faulty(self) -> bool:
        """Waits for the device."""
        return bool(np.asarray(self.fault)[0])


def _ahead(pieces: Iterable[_Piece]) -> Iterator[_Piece]:
    """Gives each piece once some later ones have been started."""
    started: collections.deque[_Piece] = collections.deque()
    for piece in pieces:
        piece.fault.copy_to_host_async()
        started.append(piece)
        if len(started) > sources.IN_FLIGHT:
            yield started.popleft()
    while started:
        yield started.popleft()


def _piece_size(packing: Packing, most: int) -> int:
    """The largest up to `most`, or else the least that holds a row."""
    sizes = [size for size in _PIECE_SIZES if size >= packing.degree]
    return max((size for size in sizes if size <= most), default=sizes[0])


def _start_unpacking(take: Take, packing: Packing, total: int, words: int) -> Iterator[_Piece]:
    size = _piece_size(packing, total // _LEAST_PIECES)
    for first in range(0, total, size):
        count = min(size, total - first)
        data = take(_WORD_BYTES * packing.length(first, count), _WORD_BYTES * words * size)
        stream = jax.device_put(data.view("<u4").reshape(-1, 1))
        yield _Piece(first, count, *operations.unpack(words, stream, packing.layout(first, count)))


def _name_the_fault(piece: _Piece, packing: Packing, owner: str) -> None:
    residues = np.asarray(piece.result)[: piece.residues]
    rows = residues.view(f"<u{_WORD_BYTES * residues.shape[1]}").reshape(-1, packing.degree)
    limbs = (piece.first // packing.degree + np.arange(len(rows))) % len(packing.moduli)
    require_reduced(rows, [packing.moduli[limb] for limb in limbs], owner)
    raise sources.malformed(f"{owner} holds a residue that is not reduced")


@jax.jit
def _join(pieces: list[jax.Array]) -> jax.Array:
    return lax.concatenate(pieces, 0)


def _joined_on_gpu(pieces: list[jax.Array], shape: Shape) -> jax.Array:
    step = min(1 << (len(pieces) - 1).bit_length(), _JOINED_PIECES)
    joined = _join(pieces + pieces[-1:] * (-len(pieces) % step)) if pieces[1:] else pieces[0]
    pieces.clear()  # frees their memory for the copy
    return views.leading_copy(joined, shape)


def unpacked(take: Take, packing: Packing, shape: Shape, owner: str) -> jax.Array:
    """The stream as words of a shape [..., N, 1 or 2] on the default device.

    Raises a FormatError that names `owner` unless every residue is reduced.
    """
    total, words = math.prod(shape[:-1]), shape[-1]
    on_gpu: list[jax.Array] = []
    on_host = np.empty((0, words), np.uint32)
    with eval_context(), jax.set_mesh(None):
        for piece in _ahead(_start_unpacking(take, packing, total, words)):
            if piece.is_faulty():
                _name_the_fault(piece, packing, owner)
            if views.is_viewable(piece.result):
                on_gpu.append(piece.result)
                continue
            if not piece.first:
                on_host = (
                    sources.allocate(_WORD_BYTES * total * words).view("<u4").reshape(-1, words)
                )
            on_host[piece.first :][: piece.residues] = np.asarray(piece.result)[: piece.residues]
        if on_gpu:
            return _joined_on_gpu(on_gpu, shape)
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


def _start_packing(block: Array, packing: Packing) -> Iterator[_Piece]:
    """A block is whole polynomials, which are contiguous on the host or viewable on a GPU."""
    total, words, first = math.prod(block.shape[:-1]), block.shape[-1], 0
    while first < total:
        size = _piece_size(packing, total - first)
        count = min(size, total - first)
        with eval_context(), jax.set_mesh(None):
            if isinstance(block, np.ndarray):
                residues: Array = block.reshape(-1, words)[first : first + count]
            else:
                residues = views.view(block, first * words, (count, words))
            if count < size:
                residues = np.pad(np.asarray(residues), [(0, size - count), (0, 0)])
            stream, fault = operations.pack(residues, packing.layout(first, count))
            piece = _Piece(first, count, views.start_download(stream), fault)
        yield piece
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
        for piece in _ahead(_start_packing(block, packing)):
            if piece.is_faulty():
                raise OperandTypeError(
                    "A value holds a residue that is not reduced, so its leaves were replaced, as "
                    "by jax.tree.map. Save the value that the library returned."
                )
            stream = np.asarray(piece.result).reshape(-1)
            # This raises if another thread has donated the block, whose views are then void.
            jax.block_until_ready(block)
            yield stream[: packing.length(piece.first, piece.residues)].view(np.uint8)
