"""Pieces into a stream. Threads fill a file or a buffer while the caller makes the next pieces.

Any other stream is written by the caller's thread alone, since it may block or belong to it.
"""

import collections
import functools
import io
from collections.abc import Iterable
from typing import IO

import numpy as np

from jax_he._errors import OperandTypeError
from jax_he._files.sources import is_regular_file
from jax_he._files.workers import Job, Worker

Piece = bytes | memoryview

_BYTES_FOR_EACH_JOB = 2 << 20
# A file gets one, because the system lets only one at a time write to it.
_BUFFER_THREADS = 4


def _write_in_turn(stream: IO[bytes], pieces: Iterable[Piece]) -> None:
    for piece in pieces:
        rest = memoryview(piece)
        while rest:
            # An unbuffered stream may take only a part; a home-made one may not say.
            written = stream.write(rest)
            if written is None and isinstance(stream, io.RawIOBase):
                raise OperandTypeError("The stream would block. Give he.save a blocking one.")
            rest = rest[len(rest) if written is None else written :]


def _overwrite(buffer: io.BytesIO, start: int, pieces: list[Piece]) -> None:
    """Unlike the buffer's own `write`, this releases Python's lock."""
    with buffer.getbuffer() as view:
        for piece in pieces:
            np.frombuffer(view, np.uint8, len(piece), start)[:] = np.frombuffer(piece, np.uint8)
            start += len(piece)


class _Writer:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, threads = stream, _BUFFER_THREADS if isinstance(stream, io.BytesIO) else 1
        self._workers = collections.deque(Worker() for _ in range(threads))
        self._jobs: collections.deque[Job] = collections.deque()

    def _catch_up(self, lag: int) -> None:
        while len(self._jobs) > lag:
            self._jobs.popleft().result()

    def write_now(self, pieces: list[Piece]) -> None:
        self._catch_up(0)
        _write_in_turn(self._stream, pieces)

    def start(self, pieces: list[Piece], size: int) -> None:
        write = functools.partial(_write_in_turn, stream := self._stream)
        if isinstance(stream, io.BytesIO):
            if (start := stream.tell()) + size > stream.seek(0, io.SEEK_END):
                stream.seek(start)
                return self.write_now(pieces)  # Growing may move the buffer.
            stream.seek(start + size)
            write = functools.partial(_overwrite, stream, start)
        self._workers.rotate()
        self._jobs.append(self._workers[0].start(write, pieces))
        self._catch_up(len(self._workers) + 1)

    def close(self) -> None:
        """Even after an error, nothing is written once this has returned."""
        for worker in self._workers:
            worker.close(wait=True)


def write(stream: IO[bytes], pieces: Iterable[Piece]) -> None:
    """Writes pieces of single bytes, none of which may change until this returns."""
    if type(stream) is not io.BytesIO and not is_regular_file(stream):
        return _write_in_turn(stream, pieces)
    gathered: list[Piece] = []
    size, writer = 0, _Writer(stream)
    try:
        for piece in pieces:
            gathered.append(piece)
            if (size := size + len(piece)) >= _BYTES_FOR_EACH_JOB:
                writer.start(gathered, size)
                gathered, size = [], 0
        writer.write_now(gathered)
    finally:
        writer.close()
