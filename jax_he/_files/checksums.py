"""The checksum of each format version, computed on threads beside the reading or writing.

One core hashes about as fast as it copies, which is slower than a GPU takes data. So version 2
deals a file's blocks out in turn to several lanes, and its digest is the hash of theirs.
"""

import collections
import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xxhash

from jax_he._files import sources
from jax_he._files.workers import Job, Worker, wait_for

# Part of the format.
_BLOCK_BYTES = 4 << 20
_BYTES_WORTH_A_THREAD = 1 << 20


class Algorithm(NamedTuple):
    start: Callable[..., Any]
    lanes: int
    digest_bytes: int
    # The first and the last tensor. Each is the digest of all the bytes before it.
    tensors: tuple[str, str]


ALGORITHMS = {
    1: Algorithm(hashlib.sha256, 1, 32, ("header_sha256", "file_sha256")),
    2: Algorithm(xxhash.xxh3_128, 4, 16, ("header_xxh128", "file_xxh128")),
}


class Checksum:
    """A piece must not change until `IN_FLIGHT` more have been given, or a digest taken."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm, self._position = algorithm, 0
        self._lanes = [(algorithm.start(), Worker()) for _ in range(algorithm.lanes)]
        self._waiting: collections.deque[list[Job]] = collections.deque()

    def _catch_up(self, lag: int) -> None:
        while len(self._waiting) > lag:
            wait_for(self._waiting.popleft())

    def update(self, piece: bytes | np.ndarray) -> None:
        rest, jobs = np.frombuffer(piece, np.uint8), []
        if is_small := len(rest) < _BYTES_WORTH_A_THREAD:
            self._catch_up(0)
        while len(rest):
            block, used = divmod(self._position, _BLOCK_BYTES)
            (state, worker), data = (
                self._lanes[block % len(self._lanes)],
                rest[: _BLOCK_BYTES - used],
            )
            if is_small:
                state.update(data)
            else:
                jobs.append(worker.start(state.update, data))
            rest, self._position = rest[len(data) :], self._position + len(data)
        self._waiting.append(jobs)
        self._catch_up(sources.IN_FLIGHT)

    def digest(self) -> bytes:
        self._catch_up(0)
        digests = [state.digest() for state, _ in self._lanes]
        return self._algorithm.start(b"".join(digests)).digest() if digests[1:] else digests[0]

    def close(self) -> None:
        for _, worker in self._lanes:
            worker.close()
