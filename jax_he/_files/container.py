"""Named tensors in the safetensors layout, between two checksums.

The safetensors package wants every tensor in host memory at once and cannot use file objects, so
the layout is streamed here. That package reads the result.
"""

import contextlib
import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from jax_he._errors import FormatError, RangeError
from jax_he._files.checksums import ALGORITHMS, Algorithm, Checksum
from jax_he._files.sources import Source, allocate
from jax_he._files.sources import malformed as malformed

FORMAT = "jax-he"
VERSION = 2

_MAX_HEADER_BYTES = 16 << 20
# Parsed JSON takes up to 300 bytes for each item, however short its text. A ciphertext has 21.
_MAX_HEADER_ITEMS = 1_250_000
_MAX_TENSOR_BYTES = 1 << 48
_MAX_RANK = 32
_PIECE_BYTES = 4 << 20

DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"{kind.upper()}{8 * n}": np.dtype(f"<{kind}{n}") for kind in "ui" for n in (1, 2, 4, 8)},
    **{f"F{8 * n}": np.dtype(f"<f{n}") for n in (2, 4, 8)},
    "BF16": np.dtype(jnp.bfloat16),
    "C64": np.dtype("<c8"),
}


@dataclasses.dataclass(frozen=True)
class Layout:
    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return DTYPES[self.dtype].itemsize * math.prod(self.shape)


# A layout, and a function that gives those bytes in pieces when its turn comes.
Tensor = tuple[Layout, Callable[[], Iterable[np.ndarray]]]


def _digest_layout(algorithm: Algorithm) -> Layout:
    return Layout("U8", (algorithm.digest_bytes,))


def _count_items(text: bytes) -> int:
    """No fewer than the items of all lists and objects in JSON text."""
    return sum(map(text.count, b",[{"))


def header_bytes(metadata: Mapping[str, str], tensors: Mapping[str, Tensor]) -> bytes:
    (first, last), digest = ALGORITHMS[VERSION].tensors, _digest_layout(ALGORITHMS[VERSION])
    layouts = {name: layout for name, (layout, _) in tensors.items()}
    entries: dict[str, Any] = {
        "__metadata__": {"format": FORMAT, "version": str(VERSION), **metadata}
    }
    end = 0
    for name, layout in {first: digest, **layouts, last: digest}.items():
        offsets = [end, end := end + layout.nbytes]
        entries[name] = {"dtype": layout.dtype, "shape": layout.shape, "data_offsets": offsets}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _MAX_HEADER_BYTES or _count_items(text) > _MAX_HEADER_ITEMS:
        raise RangeError(
            f"Describing this tree takes {len(text)} bytes and {_count_items(text)} items, and the "
            f"limits are {_MAX_HEADER_BYTES} and {_MAX_HEADER_ITEMS}. Join its values into batches "
            "with he.stack, and its numbers into arrays."
        )
    return len(text).to_bytes(8, "little") + text


def file_size(header: bytes, tensors: Mapping[str, Tensor]) -> int:
    data = sum(layout.nbytes for layout, _ in tensors.values())
    return len(header) + data + 2 * ALGORITHMS[VERSION].digest_bytes


def file_pieces(header: bytes, tensors: Mapping[str, Tensor]) -> Iterator[bytes | memoryview]:
    """A whole file, in order."""
    with contextlib.closing(Checksum(ALGORITHMS[VERSION])) as checksum:
        checksum.update(header)
        checksum.update(digest := checksum.digest())
        yield header + digest
        for _, pieces in tensors.values():
            for piece in pieces():
                checksum.update(piece)
                yield piece.data
        yield checksum.digest()


def parse_json(text: object, role: str) -> Any:
    if not isinstance(text, str | bytes):
        raise malformed(f"The {role} is missing")
    count = _count_items(text.encode(errors="replace") if isinstance(text, str) else text)
    if count > _MAX_HEADER_ITEMS:
        raise malformed(f"The {role} has {count} items, and the limit is {_MAX_HEADER_ITEMS}")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise malformed(f"The {role} is not valid JSON ({error})") from None


def _is_sizes(value: object) -> bool:
    return isinstance(value, list) and all(type(n) is int and 0 <= n < 1 << 63 for n in value)


def _parse_layouts(entries: dict[str, Any], algorithm: Algorithm) -> dict[str, Layout]:
    """The tensors in the order of their bytes, which must follow one another with no gap."""
    placed = []
    for name, entry in entries.items():
        fields = entry if isinstance(entry, dict) else {}
        dtype, shape, offsets = (fields.get(key, 0) for key in ("dtype", "shape", "data_offsets"))
        if not (str(dtype) in DTYPES and _is_sizes(shape) and _is_sizes(offsets)):
            raise malformed(f"The tensor {name!r:.40} has no valid dtype, shape and offsets")
        if len(shape) > _MAX_RANK or math.prod(filter(None, shape)) > _MAX_TENSOR_BYTES:
            raise malformed(f"The tensor {name!r:.40} claims the impossible size {shape!s:.80}")
        placed.append((offsets, name, Layout(dtype, tuple(shape))))
    placed.sort(key=lambda entry: entry[0])
    end = 0
    for offsets, name, layout in placed:
        if offsets != (expected := [end, end := end + layout.nbytes]):
            raise malformed(
                f"The tensor {name!r:.40} claims the bytes {offsets!s:.80}, but its size and place "
                f"give {expected}"
            )
    ends = [(name, layout) for _, name, layout in placed[:1] + placed[-1:]]
    if ends != [(name, _digest_layout(algorithm)) for name in algorithm.tensors]:
        raise malformed("The checksums are not the first and the last tensor")
    return {name: layout for _, name, layout in placed[1:-1]}


def _known_version(metadata: object) -> int:
    if not isinstance(metadata, dict) or metadata.get("format") != FORMAT:
        raise FormatError(
            f"The header does not name the format {FORMAT!r}, so the file is damaged or he.save "
            "did not write it. Other safetensors files open with the safetensors package."
        )
    if (version := metadata.get("version")) not in [str(n + 1) for n in range(VERSION)]:
        raise FormatError(
            f"The file has format version {version!s:.40}, and this release reads versions 1 "
            f"to {VERSION}. If it is from a newer jax-he, upgrade; otherwise it is damaged."
        )
    return int(str(version))


class Reader:
    """A file whose header has been checked, and whose tensors are yet to be read.

    Attributes:
      version: of the format.
      metadata: the header's strings.
      layouts: each tensor's, in the order of the file.
      size: how many bytes the header says that the file has.
    """

    def __init__(self, source: Source, available: int | None) -> None:
        self._source = source
        source.fill(prefix := allocate(8))
        if prefix.tobytes().startswith(b"\x5e\xa1\x10"):
            raise FormatError("The data is from Microsoft SEAL. Load it with jax_he.seal.")
        if (length := int.from_bytes(prefix.tobytes(), "little")) > _MAX_HEADER_BYTES:
            raise FormatError(
                f"The header gives its size as {length} bytes, and the limit is "
                f"{_MAX_HEADER_BYTES}. The file is damaged or compressed, or he.save did not write "
                "it."
            )
        source.fill(text := allocate(length))
        entries = parse_json(text.tobytes(), "header")
        metadata: Any = entries.pop("__metadata__", None) if isinstance(entries, dict) else None
        # The version comes first, since it decides the checksums.
        self.version = _known_version(metadata)
        self._checksum = Checksum(algorithm := ALGORITHMS[self.version])
        self._checksum.update(prefix)
        self._checksum.update(text)
        self._verify("header")
        self.metadata: dict[str, Any] = metadata
        self.layouts = _parse_layouts(entries, algorithm)
        data = sum(layout.nbytes for layout in self.layouts.values())
        self.size = source.position + data + algorithm.digest_bytes
        if available is not None and available < self.size:
            raise malformed(
                f"The file is truncated: its header gives a size of {self.size} bytes, but there "
                f"are {available}"
            )

    def read(self, layout: Layout) -> np.ndarray:
        """The next tensor, in memory of its own."""
        buffer = allocate(layout.nbytes)
        for start in range(0, len(buffer), _PIECE_BYTES):
            self._source.fill(piece := buffer[start : start + _PIECE_BYTES])
            self._checksum.update(piece)
        return buffer.view(DTYPES[layout.dtype]).reshape(layout.shape)

    def take(self, count: int, room: int) -> np.ndarray:
        """A piece of the next tensor, as `Source.take` gives it."""
        piece = self._source.take(count, room)
        self._checksum.update(piece[:count])
        return piece

    def _verify(self, part: str) -> None:
        expected = self._checksum.digest()
        if self.read(Layout("U8", (len(expected),))).tobytes() != expected:
            raise FormatError(
                f"The checksum of the {part} does not match: the file was damaged or rewritten "
                "after he.save wrote it. Ask for it again."
            )

    def read_tensors(self, accept: Callable[[str], None]) -> None:
        """Calls `accept` to read each tensor in turn. A bad checksum outranks its objections."""
        with contextlib.closing(self._checksum):
            try:
                for name in self.layouts:
                    accept(name)
            except FormatError:
                end = self.size - ALGORITHMS[self.version].digest_bytes
                while count := min(end - self._source.position, _PIECE_BYTES):
                    self.take(count, count)
                self._verify("data")
                raise
            self._verify("data")
