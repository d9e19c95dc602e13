"""Named tensors in the safetensors layout, between two checksums.

The safetensors package wants every tensor in host memory at once and cannot use file objects, so
the layout is streamed here. That package reads the result.
"""

import dataclasses
import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._errors import FormatError, RangeError
from jax_he._runtime.words import Array

FORMAT = "jax-he"
VERSION = 2

_MAX_HEADER_BYTES = 16 << 20
# Parsed JSON takes up to 300 bytes for each item, however short its text. A ciphertext has 21.
_MAX_HEADER_ITEMS = 1_250_000
_MAX_TENSOR_BYTES = 1 << 48
_MAX_RANK = 32
_PIECE_BYTES = 16 << 20
# JAX adopts a host buffer without copying it if it is aligned like this.
_ALIGNMENT = 64

DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"{kind.upper()}{8 * n}": np.dtype(f"<{kind}{n}") for kind in "ui" for n in (1, 2, 4, 8)},
    **{f"F{8 * n}": np.dtype(f"<f{n}") for n in (2, 4, 8)},
    "BF16": np.dtype(jnp.bfloat16),
    "C64": np.dtype("<c8"),
}

# The first and the last tensor. Each is the SHA-256 of all the bytes before it.
_CHECKSUMS = ("header_sha256", "file_sha256")


@dataclasses.dataclass(frozen=True)
class Layout:
    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return DTYPES[self.dtype].itemsize * math.prod(self.shape)


_CHECKSUM_LAYOUT = Layout("U8", (32,))

# A layout, and a function that gives an array with those bytes when its turn comes.
Tensor = tuple[Layout, Callable[[], Array]]


def malformed(fault: str) -> FormatError:
    return FormatError(f"{fault}. The file is damaged or forged; ask for it again.")


def _pieces(array: Array) -> Iterator[np.ndarray]:
    """An array in order. A large one leaves its device in slices, which JAX does not keep."""
    on_many_devices = isinstance(array, jax.Array) and len(array.sharding.device_set) > 1
    if array.nbytes <= _PIECE_BYTES or on_many_devices:
        yield np.asarray(array)
        return
    step = _PIECE_BYTES // (array.nbytes // len(array))
    for start in range(0, len(array), step or 1):
        count = min(step or 1, len(array) - start)
        if isinstance(array, np.ndarray):
            rows: Array = array[start : start + count].squeeze(() if step else 0)
        else:
            with jax.enable_x64(True):
                rows = lax.dynamic_slice_in_dim(array, start, count).squeeze(() if step else 0)
        yield from _pieces(rows)


def _count_items(text: bytes) -> int:
    """No fewer than the items of all lists and objects in JSON text."""
    return sum(map(text.count, b",[{"))


def header_bytes(metadata: Mapping[str, str], tensors: Mapping[str, Tensor]) -> bytes:
    first, last = _CHECKSUMS
    layouts = {name: layout for name, (layout, _) in tensors.items()}
    entries: dict[str, Any] = {
        "__metadata__": {"format": FORMAT, "version": str(VERSION), **metadata}
    }
    end = 0
    for name, layout in {first: _CHECKSUM_LAYOUT, **layouts, last: _CHECKSUM_LAYOUT}.items():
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


def file_pieces(header: bytes, tensors: Mapping[str, Tensor]) -> Iterator[bytes | memoryview]:
    """A whole file, in order."""
    start = header + hashlib.sha256(header).digest()
    checksum = hashlib.sha256(start)
    yield start
    for _, fetch in tensors.values():
        for piece in _pieces(fetch()):
            data = np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data
            checksum.update(data)
            yield data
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


def _parse_layouts(entries: dict[str, Any]) -> dict[str, Layout]:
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
    if ends != [(name, _CHECKSUM_LAYOUT) for name in _CHECKSUMS]:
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

    def __init__(self, stream: IO[bytes], available: int | None) -> None:
        self._stream, self._checksum, self._position = stream, hashlib.sha256(), 0
        prefix = self._read(8).tobytes()
        if prefix.startswith(b"\x5e\xa1\x10"):
            raise FormatError("The data is from Microsoft SEAL. Load it with jax_he.seal.")
        if (length := int.from_bytes(prefix, "little")) > _MAX_HEADER_BYTES:
            raise FormatError(
                f"The header gives its size as {length} bytes, and the limit is "
                f"{_MAX_HEADER_BYTES}. The file is damaged or compressed, or he.save did not write "
                "it."
            )
        entries = parse_json(self._read(length).tobytes(), "header")
        metadata: Any = entries.pop("__metadata__", None) if isinstance(entries, dict) else None
        # The version comes first, since another one may place its checksums elsewhere.
        self.version = _known_version(metadata)
        self._verify("header")
        self.metadata: dict[str, Any] = metadata
        self.layouts = _parse_layouts(entries)
        layouts = (*self.layouts.values(), _CHECKSUM_LAYOUT)
        self.size = self._position + sum(layout.nbytes for layout in layouts)
        if available is not None and available < self.size:
            raise malformed(
                f"The file is truncated: its header gives a size of {self.size} bytes, but there "
                f"are {available}"
            )

    def _read(self, count: int) -> np.ndarray:
        try:
            # The system provides these pages only as data arrives to fill them.
            buffer = np.empty(count + _ALIGNMENT, np.uint8)
        except MemoryError:
            raise FormatError(
                f"A tensor gives its size as {count} bytes, which is more than this machine's "
                "memory. The file is forged, or must be saved in smaller batches."
            ) from None
        buffer = buffer[-buffer.ctypes.data % _ALIGNMENT :][:count]
        rest = buffer.data
        while rest:
            if not (piece := self._stream.read(min(len(rest), 1 << 20))):
                raise malformed(f"The file is truncated after {self._position} bytes")
            self._checksum.update(piece)
            rest[: len(piece)] = piece
            rest = rest[len(piece) :]
            self._position += len(piece)
        return buffer

    def _verify(self, part: str) -> None:
        expected = self._checksum.digest()
        if self._read(len(expected)).tobytes() != expected:
            raise FormatError(
                f"The checksum of the {part} does not match: the file was damaged or rewritten "
                "after he.save wrote it. Ask for it again."
            )

    def read_tensors(self, accept: Callable[[str, np.ndarray], None]) -> None:
        """Hands each tensor over as it arrives. A bad checksum outranks `accept`'s objections."""
        objection = None
        for name, layout in self.layouts.items():
            array = self._read(layout.nbytes).view(DTYPES[layout.dtype]).reshape(layout.shape)
            try:
                if objection is None:
                    accept(name, array)
            except FormatError as error:
                objection = error
            del array  # before the next one is read
        self._verify("data")
        if objection is not None:
            raise objection
