"""Bytes in order, from a stream or from memory, in pieces that a device can be sent."""

import collections
import io
import socket
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

from jax_he._errors import FormatError
from jax_he._files.workers import Worker, wait_for

# A piece stays as it is while this many more are taken.
IN_FLIGHT = 3
# JAX adopts a host buffer without copying it if it is aligned like this.
_ALIGNMENT = 64
_READ_BYTES = 1 << 20
_COPYING_THREADS = 4
_BYTES_FOR_EACH_THREAD = 2 << 20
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


class Source:
    """Counts in `position` the bytes that it has given."""

    def __init__(self) -> None:
        self.position = 0
        self._buffers: collections.deque[np.ndarray] = collections.deque()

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
        _idle_buffers.extend(self._buffers)
        self._buffers.clear()


class Stream(Source):
    def __init__(self, stream: IO[bytes] | io.RawIOBase) -> None:
        super().__init__()
        self._stream: Any = stream

    def _read_some(self, destination: np.ndarray) -> int:
        if type(self._stream) in _READ_IN_PLACE:
            return self._stream.readinto(destination.data) or 0
        piece = self._stream.read(min(len(destination), _READ_BYTES)) or b""
        destination.data[: len(piece)] = piece
        return len(piece)


# A destination, and a buffer with the place from which to fill it.
_Copy = tuple[np.ndarray, Any, int]


def _copy(copies: list[_Copy]) -> None:
    for destination, part, offset in copies:
        destination[:] = np.frombuffer(part, np.uint8, len(destination), offset)


class Memory(Source):
    """Contiguous buffers, read as if they were joined."""

    def __init__(self, parts: Iterable[Any]) -> None:
        super().__init__()
        self._parts, self._offset = collections.deque(parts), 0
        self._workers = [Worker() for _ in range(_COPYING_THREADS - 1)]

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
        threads = min(len(destination) // _BYTES_FOR_EACH_THREAD, _COPYING_THREADS) or 1
        step = -(-len(destination) // threads)
        own, *others = shares = [
            self._next_copies(destination[i * step :][:step]) for i in range(threads)
        ]
        jobs = [worker.start(_copy, x) for worker, x in zip(self._workers, others, strict=False)]
        _copy(own)
        wait_for(jobs)
        return sum(len(filled) for share in shares for filled, _, _ in share)

    def take(self, count: int, room: int) -> np.ndarray:
        # JAX lets go of a view only later, and until then a bytearray could not be resized.
        part, start = self._parts[0] if self._parts else None, self._offset
        if type(part) is not bytes or start + room > len(part):
            return super().take(count, room)
        self._offset += count
        self.position += count
        return np.frombuffer(part, np.uint8, room, start)

    def close(self) -> None:
        super().close()
        for worker in self._workers:
            worker.close()
