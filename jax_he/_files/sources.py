"""Bytes in order, from a stream or from memory, in pieces that a device can be sent."""

import collections
import io
import os
import socket
import stat
from collections.abc import Callable, Iterable
from typing import IO, Any

import numpy as np

from jax_he._errors import FormatError
from jax_he._files.workers import Worker, wait_for

# A piece stays as it is while this many more are taken.
IN_FLIGHT = 7
# JAX adopts a host buffer without copying it if it is aligned like this.
_ALIGNMENT = 64
_READ_BYTES = 1 << 20
_COPYING_THREADS = 4
_BYTES_FOR_EACH_THREAD = 2 << 20
# The streams that `open` gives. Asking another kind for its size may do real work.
PLAIN_FILES = (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom)
# Another kind of stream may do its work in `read` alone, and inherit a `readinto` that skips it.
_READ_IN_PLACE = (io.FileIO, io.BufferedReader, io.BufferedRandom, io.BytesIO, socket.SocketIO)

# Faulting in fresh pages takes several times as long as filling them, so buffers outlive a load.
_idle_buffers: collections.deque[np.ndarray] = collections.deque(maxlen=2 * (IN_FLIGHT + 1))


def malformed(fault: str) -> FormatError:
    return FormatError(f"{fault}. The file is damaged or forged; ask for it again.")


def allocate(count: int) -> np.ndarray:
    try:
        # The system provides these pages only as data arrives to fill them.
        buffer = np.empty(count + _ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise FormatError(
            f"A tensor needs {count} bytes, which is more than this machine's memory. The file is "
            "forged, or must be saved in smaller batches."
        ) from None
    return buffer[-buffer.ctypes.data % _ALIGNMENT :][:count]


def is_regular_file(stream: Any) -> bool:
    """Whether a stream's bytes are just those of a regular file, with no one's code between."""
    return (
        type(stream) in PLAIN_FILES
        and type(getattr(stream, "raw", stream)) is io.FileIO
        and stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    )


def _shares(destination: np.ndarray) -> list[np.ndarray]:
    """A part for each thread that it is worth."""
    threads = min(len(destination) // _BYTES_FOR_EACH_THREAD, _COPYING_THREADS) or 1
    step = -(-len(destination) // threads)
    return [destination[i * step :][:step] for i in range(threads)]


class Source:
    """Counts in `position` the bytes that it has given."""

    def __init__(self) -> None:
        self.position = 0
        self._buffers: collections.deque[np.ndarray] = collections.deque()
        self._workers = [Worker() for _ in range(_COPYING_THREADS - 1)]

    def _on_threads(self, function: Callable[[Any], int], shares: list[Any]) -> list[int]:
        jobs = [w.start(function, x) for w, x in zip(self._workers, shares[1:], strict=False)]
        return [function(shares[0]), *wait_for(jobs)]

    def _read_some(self, destination: np.ndarray) -> int:
        """Fills its start, and returns the count, which is 0 only at the end."""
        raise NotImplementedError

    def fill(self, destination: np.ndarray) -> None:
        while len(destination):
            if not (count := self._read_some(destination)):
                raise malformed(f"The file is truncated after {self.position} bytes")
            destination = destination[count:]
            self.position += count

    def is_at_end(self) -> bool:
        return not self._read_some(np.empty(1, np.uint8))

    def _next_buffer(self, room: int) -> np.ndarray:
        try:
            buffer = (self._buffers if len(self._buffers) > IN_FLIGHT else _idle_buffers).pop()
        except IndexError:
            buffer = allocate(room)
        self._buffers.appendleft(buffer if len(buffer) >= room else allocate(room))
        return self._buffers[0][:room]

    def take(self, count: int, room: int) -> np.ndarray:
        """`room` bytes, of which the first are the next `count`. The others may be anything."""
        self.fill((buffer := self._next_buffer(room))[:count])
        return buffer

    def close(self) -> None:
        for worker in self._workers:
            worker.close(wait=True)  # After an error, one may still be filling a buffer.
        _idle_buffers.extend(self._buffers)
        self._buffers.clear()


class Stream(Source):
    def __init__(self, stream: IO[bytes] | io.RawIOBase) -> None:
        super().__init__()
        self._stream: Any = stream

    def _read_on_threads(self, shares: list[np.ndarray]) -> int:
        self._stream.flush()
        descriptor, start, step = self._stream.fileno(), self._stream.tell(), len(shares[0])
        counts = self._on_threads(
            lambda i: os.preadv(descriptor, [shares[i].data], start + i * step),
            list(range(len(shares))),
        )
        # What follows a short read is not in its place yet.
        last = next((i for i, count in enumerate(counts) if count < step), len(counts) - 1)
        self._stream.seek(start + (count := last * step + counts[last]))
        return count

    def _read_some(self, destination: np.ndarray) -> int:
        if len(shares := _shares(destination)) > 1 and is_regular_file(self._stream):
            return self._read_on_threads(shares)
        if type(self._stream) in _READ_IN_PLACE:
            return self._stream.readinto(destination.data) or 0
        piece = self._stream.read(min(len(destination), _READ_BYTES)) or b""
        destination.data[: len(piece)] = piece
        return len(piece)


# A destination, and a buffer with the place from which to fill it.
_Copy = tuple[np.ndarray, Any, int]


def _copy(copies: list[_Copy]) -> int:
    for destination, part, offset in copies:
        destination[:] = np.frombuffer(part, np.uint8, len(destination), offset)
    return sum(len(filled) for filled, _, _ in copies)


class Memory(Source):
    """Contiguous buffers, read as if they were joined."""

    def __init__(self, parts: Iterable[Any]) -> None:
        super().__init__()
        self._parts, self._offset = collections.deque(parts), 0

    def _next_copies(self, destination: np.ndarray) -> list[_Copy]:
        copies = []
        while self._parts and len(destination):
            size = memoryview(self._parts[0]).nbytes
            if count := min(len(destination), size - self._offset):
                copies.append((destination[:count], self._parts[0], self._offset))
            destination, self._offset = destination[count:], self._offset + count
            if self._offset == size:
                self._parts.popleft()
                self._offset = 0
        return copies

    def _read_some(self, destination: np.ndarray) -> int:
        return sum(self._on_threads(_copy, list(map(self._next_copies, _shares(destination)))))

    def take(self, count: int, room: int) -> np.ndarray:
        # JAX lets go of a view only later, and until then a bytearray could not be resized.
        part, start = self._parts[0] if self._parts else None, self._offset
        if type(part) is not bytes or start + room > len(part):
            return super().take(count, room)
        self._offset += count
        self.position += count
        return np.frombuffer(part, np.uint8, room, start)
