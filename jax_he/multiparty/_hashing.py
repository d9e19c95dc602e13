"""Digests, and the seeds that come from them.

A party draws from the operating system once. All else that it samples is derived from that and from
what it was asked, so that it can never give two different answers.
"""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from jax_he._errors import OperandTypeError
from jax_he._runtime.tracing import is_staging
from jax_he._runtime.words import is_traced

DIGEST_BYTES = 32


def digest(purpose: str, *parts: Any) -> bytes:
    """SHA-256 of bytes, arrays and plain numbers. Each has its length first, so none can extend."""
    state = hashlib.sha256(b"jax-he multiparty 1" + len(parts).to_bytes(8, "little"))
    for part in (purpose, *parts):
        if hasattr(part, "shape"):
            data: Any = np.ascontiguousarray(part, "<u4").reshape(-1).view(np.uint8)
        else:
            data = part if isinstance(part, bytes) else repr(part).encode()
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.digest()


def as_seeds(digests: Iterable[bytes]) -> np.ndarray:
    """[count, 8, 1]"""
    return np.frombuffer(b"".join(digests), "<u4").reshape(-1, 8, 1)


def seeds(count: int, purpose: str, *parts: Any) -> np.ndarray:
    return as_seeds(digest(purpose, *parts, number) for number in range(count))


def require_untraced(function: str, *arrays: Any) -> None:
    if is_staging() or is_traced(*arrays):
        raise OperandTypeError(
            f"multiparty.{function} hashes what it is given, so it cannot be traced. Call it "
            "outside jit and vmap: it compiles its own steps, and takes batches of ciphertexts."
        )
