"""Batches of ciphertexts between SEAL's objects and a device, by the path of our own files."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jax_he._errors import FormatError, MismatchError
from jax_he._files import sources, transfers
from jax_he._files.residues import to_host
from jax_he._files.workers import Job, Worker, ahead, wait_for
from jax_he._ops.packing import Packing
from jax_he._rlwe.ciphertext import Ciphertext
from jax_he.seal._bodies import MAX_COMPRESSION, Polynomials, largest_unpacked
from jax_he.seal._checksum import checksum
from jax_he.seal._wire import (
    CIPHERTEXT_FIELDS,
    HEADER_BYTES,
    Stored,
    bad_checksum,
    bytes_of,
)

# Less than this is not worth a program on the device.
_BYTES_WORTH_PIPELINING = 1 << 20
# An array's header and its count of words.
_ARRAY_PREFIX_BYTES = HEADER_BYTES + 8
_CHECKSUM_IN_HEADER = slice(6, 8)
_CHECKING_THREADS = 4
_BYTES_FOR_EACH_JOB = 2 << 20


class _Words(NamedTuple):
    """A ciphertext's, with the checksum that they and its fields must have, or 0."""

    data: np.ndarray
    fields: bytes = b""
    crc: int = 0


def _verify(ciphertexts: list[_Words]) -> None:
    if any(x.crc != checksum(x.fields, [x.data]) for x in ciphertexts):
        raise bad_checksum()


class _Pieces(sources.Memory):
    """Takes ciphertexts only as they are needed, so a stream passes through little memory."""

    def __init__(self, ciphertexts: Iterator[_Words]) -> None:
        super().__init__([])
        self._ciphertexts, self._gathered = ciphertexts, 0
        self._checkers = [Worker() for _ in range(_CHECKING_THREADS)]
        self._checks: list[Job] = []

    def take(self, count: int, room: int) -> np.ndarray:
        unchecked = []
        while self._gathered < self.position + count and (x := next(self._ciphertexts, None)):
            self._parts.append(x.data)
            self._gathered += len(x.data)
            unchecked += [x] if x.crc else []
        wait_for(self._checks)
        shares = [unchecked[i::_CHECKING_THREADS] for i in range(_CHECKING_THREADS)]
        self._checks = [
            w.start(_verify, x) for w, x in zip(self._checkers, shares, strict=True) if x
        ]
        return super().take(count, room)

    def finish(self) -> None:
        wait_for(self._checks)
        # Asking for more also runs the checks of the stream's end.
        if next(self._ciphertexts, None):
            raise FormatError("The file grew while it was read. Load it once it is complete.")

    def close(self) -> None:
        super().close()
        for worker in self._checkers:
            worker.close()


def _skeleton(stored: Stored, word_bytes: int) -> tuple[object, ...]:
    """All of an uncompressed ciphertext but its checksum and its words, if it has so many."""
    start = len(stored.body) - word_bytes
    array = start - _ARRAY_PREFIX_BYTES
    before, after = array + _CHECKSUM_IN_HEADER.start, array + _CHECKSUM_IN_HEADER.stop
    return stored.header, stored.body[:before], stored.body[after:start]


def _describe(x: Polynomials) -> str:
    size, level, _ = x.residues.shape
    return f"size {size}, level {level}, ntt_form={x.ntt_form} and scale {x.scale!r}"


def _words(
    first: Stored,
    like: Polynomials,
    others: Iterator[Stored],
    read: Callable[[Stored], Polynomials],
) -> Iterator[_Words]:
    """A ciphertext that is laid out like the first needs no parsing."""
    word_bytes, stored_bytes = like.residues.nbytes, first.header.size
    is_whole = not first.header.compression and not like.is_seeded
    model = _skeleton(first, word_bytes) if is_whole else None
    yield _Words(bytes_of(like.residues))
    for number, stored in enumerate(others, 1):
        stored_bytes += stored.header.size
        if model and stored.header == first.header and _skeleton(stored, word_bytes) == model:
            array = stored.body[-word_bytes - _ARRAY_PREFIX_BYTES :]
            yield _Words(
                np.frombuffer(array[_ARRAY_PREFIX_BYTES:], np.uint8),
                bytes(stored.body[: CIPHERTEXT_FIELDS.size]),
                int.from_bytes(array[_CHECKSUM_IN_HEADER], "little"),
            )
            continue
        # Half of a seeded one is not stored.
        if number * word_bytes > 2 * largest_unpacked(stored_bytes):
            raise FormatError(
                f"The data has grown to {number * word_bytes} bytes, over {MAX_COMPRESSION} times "
                "its size. Real ciphertexts hardly compress, so this is a compression bomb."
            )
        try:
            found = read(stored)
        except FormatError as error:
            raise FormatError(f"In ciphertext {number}, counted from 0: {error}") from None
        if _describe(found) != _describe(like):
            raise MismatchError(
                f"Ciphertext {number} has {_describe(found)}, but the first has {_describe(like)}. "
                "Load them one by one, with seal.load_ciphertext."
            )
        yield _Words(bytes_of(found.residues))


def on_device(
    first: Stored,
    like: Polynomials,
    others: Iterator[Stored],
    read: Callable[[Stored], Polynomials],
    count: int,
    moduli: Sequence[int],
) -> jax.Array:
    """The words of `count` ciphertexts, of which `first` has been read as `like`."""
    _, level, degree = shape = like.residues.shape
    packing = Packing.whole_words(degree, moduli[:level])
    with contextlib.closing(_Pieces(_words(first, like, others, read))) as source:
        words = transfers.unpacked(source.take, packing, (count, *shape, 2), "The data")
        source.finish()
    return words


def _on_host(ct: Ciphertext) -> Iterator[list[np.ndarray]]:
    """The bytes of each ciphertext's words, in pieces."""
    degree, primes = ct.params.degree, ct.params._chain.moduli[: ct.level]
    if ct._words.nbytes < _BYTES_WORTH_PIPELINING:
        pieces = iter([bytes_of(to_host(ct._words))])
    else:
        pieces = transfers.packed(ct._words, Packing.whole_words(degree, primes))
    gathered, lacking = [], (word_bytes := 8 * ct.size * ct.level * degree)
    for piece in pieces:
        while len(piece):
            gathered.append(piece[:lacking])
            piece, lacking = piece[lacking:], lacking - len(gathered[-1])
            if not lacking:
                yield gathered
                gathered, lacking = [], word_bytes


def with_checksums(ct: Ciphertext, fields: bytes) -> Iterator[tuple[list[np.ndarray], int]]:
    """Each ciphertext's pieces and checksum. One core folds more slowly than a GPU delivers."""

    def checked(group: list[list[np.ndarray]]) -> list[tuple[list[np.ndarray], int]]:
        return [(pieces, checksum(fields, pieces)) for pieces in group]

    ciphertexts = _on_host(ct)
    if ct._words.nbytes <= _BYTES_FOR_EACH_JOB:
        yield from checked(list(ciphertexts))
        return
    count = -(-_BYTES_FOR_EACH_JOB // (8 * ct.size * ct.level * ct.params.degree))
    groups = iter(lambda: list(itertools.islice(ciphertexts, count)), [])
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(contextlib.closing(Worker())) for _ in range(_CHECKING_THREADS)
        ]
        jobs = (w.start(checked, x) for w, x in zip(itertools.cycle(workers), groups))
        for job in ahead(jobs, len(workers)):
            yield from job.result()
