"""The checksum of each format version, computed on a thread beside the reading or writing."""

import collections
import hashlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import xxhash

# How many pieces may still wait to be hashed when `update` returns.
LAG = 2
_BYTES_WORTH_A_THREAD = 1 << 20


class Algorithm(NamedTuple):
    start: Callable[[], Any]
    digest_bytes: int
    # The first and the last tensor. Each is the digest of all the bytes before it.
    tensors: tuple[str, str]


ALGORITHMS = {
    1: Algorithm(hashlib.sha256, 32, ("header_sha256", "file_sha256")),
    2: Algorithm(xxhash.xxh3_128, 16, ("header_xxh128", "file_xxh128")),
}


class Checksum:
    """A piece must not change until `LAG` more have been given, or the digest has been taken."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._state, self._thread = algorithm.start(), ThreadPoolExecutor(1)
        self._waiting: collections.deque[Future[None]] = collections.deque()

    def _catch_up(self, lag: int) -> None:
        while len(self._waiting) > lag:
            self._waiting.popleft().result()

    def update(self, piece: bytes | np.ndarray) -> None:
        if len(piece) >= _BYTES_WORTH_A_THREAD:
            try:
                self._waiting.append(self._thread.submit(self._state.update, piece))
            except RuntimeError:  # No thread starts once Python is exiting, when users still save.
                self._thread.shutdown()
            else:
                self._catch_up(LAG)
                return
        self._catch_up(0)
        self._state.update(piece)

    def digest(self) -> bytes:
        self._catch_up(0)
        return self._state.digest()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
