"""Finds SEAL's objects in what a user has: bytes, base64 or a file, from SEAL or a wrapper of it.

The first 16 bytes tell which it is:

| They are | The data is |
|---|---|
| SEAL's header | One object, or several in a row. |
| A security level and a small count | Pyfhel's prefix, and then SEAL's parameters. |
| A protocol buffer's first tag | A context, a vector or a tensor of TenSEAL. |
| Text | Base64 of any of these, as node-seal writes. |
"""

import binascii
import contextlib
import io
import os
import pathlib
import re
import string
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from jax_he._errors import FormatError, OperandTypeError
from jax_he._primes import MAX_CHAIN_MODULI
from jax_he.seal import _tenseal
from jax_he.seal._wire import HEADER_BYTES, Bytes, Reader, Stored, damaged, opened, parse_header

Data = Bytes | str | os.PathLike[str] | IO[Any]

_BYTE_ORDER_MARK = "\ufeff".encode()
_TEXT = re.compile(rb"(?:%b)?[\sA-Za-z0-9+/=]+" % _BYTE_ORDER_MARK)
# Padding ends one object's base64, and another's may follow.
_PADDED_RUN = re.compile(rb"[^=]+=*")

# The security level and the number of prime sizes. Those sizes follow, and then the scale.
_PYFHEL_START = struct.Struct("<iQ")
_PYFHEL_LEVELS = (0, 128, 192, 256)

_PIECE_BYTES = 16 << 20
# Seeking in another kind of stream may do real work.
_PLAIN_FILES = (io.BytesIO, io.FileIO, io.BufferedReader, io.BufferedRandom)


def _decoded(text: Bytes) -> bytes:
    bare = bytes(text).removeprefix(_BYTE_ORDER_MARK).translate(None, string.whitespace.encode())
    decoded = bytearray()
    try:
        for run in _PADDED_RUN.finditer(bare):
            decoded += binascii.a2b_base64(run[0], strict_mode=True)
    except binascii.Error as error:
        raise FormatError(
            f"The text is truncated or is not base64 ({error}). Pass all that node-seal's save() "
            "gave, or for a file, a pathlib.Path."
        ) from None
    return bytes(decoded)


def _view(data: Bytes) -> memoryview:
    view = memoryview(data)
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(bytes(view))


def _read(stream: IO[Any], count: int) -> Any:
    try:
        piece = stream.read(count)
    except UnicodeDecodeError:
        raise OperandTypeError("The file is not text. Open it in binary mode ('rb').") from None
    if piece is None:
        raise OperandTypeError("The stream would block. Give jax_he.seal a blocking one.")
    return piece.encode(errors="replace") if isinstance(piece, str) else piece


class Source:
    """SEAL's objects in turn. A binary file object is read no further than the last one taken.

    Attributes:
      message: the TenSEAL message that holds the objects, if there is one.
      scale: what TenSEAL or Pyfhel states for CKKS, unchecked; otherwise 0.
    """

    def __init__(self, data: Data) -> None:
        self._rest, self._stream = memoryview(b""), None
        self.message: _tenseal.Message | None = None
        self.scale = 0.0
        if isinstance(data, os.PathLike):
            self._rest = memoryview(pathlib.Path(data).read_bytes())
        elif isinstance(data, str):
            self._rest = memoryview(data.encode(errors="replace"))
        elif isinstance(data, Bytes):
            self._rest = _view(data)
        elif hasattr(data, "read"):
            self._stream = data
            self._rest = self._take(HEADER_BYTES)
        else:
            raise OperandTypeError(
                f"jax_he.seal reads bytes, base64, a pathlib.Path or a file object, but got a "
                f"{type(data).__name__}. For a list of ciphertexts, use seal.load_ciphertexts."
            )
        if isinstance(data, str) or _TEXT.fullmatch(self._head):
            self._rest = memoryview(_decoded(self._take_all()))
        if _tenseal.is_message(self._head):
            self.message = _tenseal.Message(self._take_all())
            self.scale = self.message.scale
        else:
            self._skip_pyfhel_prefix()

    @property
    def _head(self) -> bytes:
        return bytes(self._rest[:HEADER_BYTES])

    def _take(self, count: float) -> memoryview:
        """So many bytes, or fewer at the end. Memory follows what arrives, not what is claimed."""
        held = min(count, len(self._rest))
        taken, self._rest = self._rest[: int(held)], self._rest[int(held) :]
        pieces: list[Bytes] = [taken] if taken else []
        while self._stream is not None and held < count:
            if not (piece := _read(self._stream, int(min(count - held, _PIECE_BYTES)))):
                break
            pieces.append(piece)
            held += len(piece)
        return memoryview(pieces[0] if len(pieces) == 1 else b"".join(pieces))

    def _take_all(self) -> memoryview:
        whole, self._stream = self._take(float("inf")), None
        return whole

    def _skip_pyfhel_prefix(self) -> None:
        if len(self._head) < HEADER_BYTES or not any(self._head):
            return
        security, count = _PYFHEL_START.unpack_from(self._head)
        if security in _PYFHEL_LEVELS and count <= MAX_CHAIN_MODULI:
            prefix = self._take(_PYFHEL_START.size + 4 * count + 8)
            (self.scale,) = struct.unpack("<d", prefix[-8:])

    def _is_only_padding(self) -> bool:
        """Zeros may follow the last object, as in a buffer of SEAL's `save_size`."""
        while piece := self._take(_PIECE_BYTES):
            if np.frombuffer(piece, np.uint8).any():
                return False
        return True

    def _next(self, largest: float) -> Stored | None:
        head = self._take(HEADER_BYTES)
        if not any(head) and self._is_only_padding():
            return None
        header = parse_header(head)
        # Bytes that are in memory can cost no more, and their parser names the fault better.
        if header.size < HEADER_BYTES or (self._stream is not None and header.size > largest):
            raise FormatError(
                f"The header gives a size of {header.size} bytes, which no such object has. The "
                "data is damaged, or is another kind of SEAL object."
            )
        body = self._take(header.size - HEADER_BYTES)
        if (found := HEADER_BYTES + len(body)) < header.size:
            raise damaged(
                f"The data is truncated: its header gives a size of {header.size} bytes, but there "
                f"are {found}"
            )
        return Stored(header, body)

    def objects(self, member: str, largest: float) -> Iterator[Stored]:
        """`member` is TenSEAL's name for them. One from a stream has at most `largest` bytes."""
        if self.message is None:
            yield from iter(lambda: self._next(largest), None)
            return
        for data in self.message.objects(member):
            inner = Source(b"")
            inner._rest = memoryview(data)
            yield inner.only(member, largest)

    def count_ahead(self) -> int | None:
        """The objects in an ordinary file, by their headers alone. `objects` checks those."""
        stream, count = self._stream, 0
        if not (isinstance(stream, _PLAIN_FILES) and stream.seekable()):
            return None
        start = stream.tell()
        position, end = start - len(self._rest), stream.seek(0, io.SEEK_END)
        while position < end:
            stream.seek(position)
            if not any(head := stream.read(HEADER_BYTES)):
                break
            position += max(parse_header(head).size, HEADER_BYTES)
            count += 1
        stream.seek(start)
        return count

    def first(self, member: str, largest: float) -> Stored:
        if (stored := next(self.objects(member, largest), None)) is None:
            raise FormatError(
                "Found no SEAL object: the data is empty or truncated, or its stream is at its end."
            )
        return stored

    def require_end(self, taken: int = 1) -> None:
        """Only a file object can go on, since only there can the caller ask for the rest."""
        if self.message and (count := self.message.ciphertext_count) > taken:
            raise FormatError(
                f"TenSEAL keeps this in {count} ciphertexts, not {taken}. Use seal.load_vector, or "
                "for a tensor seal.load_ciphertexts."
            )
        if self._stream is None and not self._is_only_padding():
            raise FormatError(
                "More data follows what was asked for. It is damaged, or holds several objects: "
                "load them in turn from io.BytesIO(data), or use seal.load_ciphertexts."
            )

    def only(self, member: str, largest: float) -> Stored:
        stored = self.first(member, largest)
        self.require_end()
        return stored


def single(data: Data, member: str, largest: float) -> contextlib.AbstractContextManager[Reader]:
    """Reads one whole object."""
    return opened(Source(data).only(member, largest))


def split(data: Data) -> list[bytes]:
    """The objects in a stream, of whatever kinds, or the ciphertexts in a TenSEAL vector."""
    stored = Source(data).objects("ciphertexts", float("inf"))
    return [b"".join([x.header.packed(), x.body]) for x in stored]
