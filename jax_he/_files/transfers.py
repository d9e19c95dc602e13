"""Residues between a stream of bytes and a device, which packs, unpacks and checks them.

They go in pieces of a few fixed sizes, so no batch shape or parameter set costs a program. Several
pieces are under way at once: while one is read or written, the others cross the bus through JAX's
pinned buffers. A small value is cheaper to convert on the host.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import OperandTypeError
from jax_he._files import host_packing, slicing, sources
from jax_he._files.residues import on_device, require_reduced
from jax_he._files.workers import ahead
from jax_he._ops import packing as operations
from jax_he._ops.packing import Packing
from jax_he._runtime import views
from jax_he._runtime.mechanism import Shape
from jax_he._runtime.tracing import top_level
from jax_he._runtime.words import Array

# In residues. A piece holds whole rows.
_PIECE_SIZES = (1 << 17, 1 << 19, 1 << 21)
_MOST_ON_HOST = 1 << 17
# The last piece is sent whole, and its transfer overlaps nothing, so there should be several. But a
# smaller piece than this takes less time to copy than to start.
_LEAST_PIECES, _SMALL_PIECE = 4, 1 << 19
_WORD_BYTES = 4
# A call costs the host as much as a transfer does, so a GPU unpacks up to this many pieces in one.
_GROUP = 16
# The first write waits until so many more have been started.
_DOWNLOADS_AHEAD = 2

# `Source.take`, or a function that calls it.
Take = Callable[[int, int], np.ndarray]


class _Piece(NamedTuple):
    first: int
    residues: int
    stream: jax.Array


def _piece_size(packing: Packing, total: int) -> int:
    """No more than `total`, which must be more than the least size."""
    most = max(total // _LEAST_PIECES, min(total, _SMALL_PIECE))
    sizes = [size for size in _PIECE_SIZES if size >= packing.degree]
    return max((size for size in sizes if size <= most), default=sizes[0])


def _start_uploads(take: Take, packing: Packing, total: int, words: int) -> Iterator[_Piece]:
    size = _piece_size(packing, total)
    for first in range(0, total, size):
        count = min(size, total - first)
        data = take(_WORD_BYTES * packing.length(first, count), _WORD_BYTES * words * size)
        yield _Piece(first, count, jax.device_put(data.view("<u4").reshape(-1, 1)))


def _groups(uploads: Iterator[_Piece]) -> Iterator[list[_Piece]]:
    """A CPU reads a piece where it lies, so it gets each one before that buffer is reused."""
    group: list[_Piece] = []
    for piece in ahead(uploads, sources.IN_FLIGHT):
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


def _unpacked_on_host(
    take: Take, packing: Packing, total: int, words: int, owner: str
) -> np.ndarray:
    size = _WORD_BYTES * packing.length(0, total)
    stream = take(size, size).view("<u4").reshape(-1, packing.starts[-1])
    require_reduced(residues := host_packing.unpack(stream, packing, words), packing.moduli, owner)
    return residues.view("<u4")


def unpacked(take: Take, packing: Packing, shape: Shape, owner: str) -> jax.Array:
    """The stream as words of a shape [..., N, 1 or 2] on the default device.

    Raises a FormatError that names `owner` unless every residue is reduced.
    """
    total, words = math.prod(shape[:-1]), shape[-1]
    if total <= _MOST_ON_HOST:
        return on_device(_unpacked_on_host(take, packing, total, words, owner).reshape(shape))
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


def _unreduced() -> OperandTypeError:
    return OperandTypeError(
        "A value holds a residue that is not reduced, so its leaves were replaced, as by "
        "jax.tree.map. Save the value that the library returned."
    )


def _downloaded(block: Array) -> np.ndarray:
    """A GPU's array would keep a copy on the host for life, if NumPy read it directly."""
    with top_level(), jax.transfer_guard("allow"):
        return np.ascontiguousarray(views.start_download(block))


def _packed_on_host(words: np.ndarray, packing: Packing) -> np.ndarray:
    residues = words.view(f"<u{_WORD_BYTES * words.shape[-1]}")
    residues = residues.reshape(-1, len(packing.moduli), packing.degree)
    if any(x >= q for x, q in zip(residues.max((0, 2)).tolist(), packing.moduli, strict=True)):
        raise _unreduced()
    return host_packing.pack(residues, packing).reshape(-1)


def _start_downloads(
    block: Array, packing: Packing
) -> Iterator[tuple[jax.Array, jax.Array, slice]]:
    """Streams, their faults and their new words. A block is whole polynomials, row-major."""
    total, words = math.prod(block.shape[:-1]), block.shape[-1]
    for done in range(0, total, size := _piece_size(packing, total)):
        first = min(done, total - size)  # The last piece overlaps the one before.
        with top_level():
            if isinstance(block, np.ndarray):
                residues: Array = block.reshape(-1, words)[first : first + size]
            else:
                residues = views.view(block, first * words, (size, words))
            stream, fault = operations.pack(residues, packing.layout(first, size))
            stream = views.start_download(stream)
            fault.copy_to_host_async()
        yield stream, fault, slice(packing.length(first, done - first), packing.length(first, size))


def _blocks(words: Array, core_rank: int) -> Iterator[Array]:
    def has_views(array: Array) -> bool:
        """A view may start at any row."""
        return views.is_viewable(array) and math.prod(array.shape[-2:]) % views.ALIGNMENT == 0

    words = slicing.in_place(words)
    if has_views(words) or (isinstance(words, np.ndarray) and words.flags.c_contiguous):
        yield words
        return
    for region in slicing.regions(words, core_rank):
        block = slicing.cut(words, region)
        yield block if has_views(block) else _downloaded(block)


def packed(words: Array, packing: Packing) -> Iterator[np.ndarray]:
    """The bytes of words [..., limbs, N, 1 or 2], in pieces. One modulus needs no axis of limbs."""
    if not words.size:
        return
    for block in _blocks(words, 3 if len(packing.moduli) > 1 else 2):
        if math.prod(block.shape[:-1]) <= _MOST_ON_HOST:
            yield _packed_on_host(_downloaded(block), packing).view(np.uint8)
            continue
        for stream, fault, new in ahead(_start_downloads(block, packing), _DOWNLOADS_AHEAD):
            if np.asarray(fault).any():
                raise _unreduced()
            piece = np.asarray(stream).reshape(-1)[new]
            # This raises if another thread has donated the block, whose views are then void.
            jax.block_until_ready(block)
            yield piece.view(np.uint8)
