"""SEAL's envelope: a 16-byte header, then a body that may be compressed.

SEAL has no checksum, but its header has 16 reserved bits, which it writes as 0 and never reads.
In the inner objects that hold words, we put a checksum there.
"""

import contextlib
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from jax_he._errors import BackendError, FormatError
from jax_he.seal._checksum import checksum

Bytes = bytes | bytearray | memoryview
# An object's bytes in order, kept apart so that they are copied only once.
Parts = Sequence[bytes | memoryview]
# Gives up to so many further bytes of a body, and none at its end.
_Source = Callable[[int], Bytes]

COMPRESSIONS = (None, "zlib", "zstd")

# The level's identifier, the number of words, the scale.
PLAINTEXT_FIELDS = struct.Struct("<32sQd")
# The level's identifier, the NTT flag, the size, the degree, the number of primes, the scale.
CIPHERTEXT_FIELDS = struct.Struct("<32sBQQQd")
# The generator, and its seed.
SEED_FIELDS = struct.Struct("<B64s")

_HEADER = struct.Struct("<HBBBBHQ")
HEADER_BYTES = _HEADER.size
_MAGIC = 0xA15E
_OLDEST_VERSIONS = ((3, 6), (3, 7))
# A later 4.x is read as this one. Any change of layout would show in the sizes, which all nest.
_NEWEST_VERSION = (4, 4)
# No 4.x header suits every reader, but all of them take this one.
_WRITTEN_VERSION = (3, 6)

_PIECE_BYTES = 1 << 20
_ZSTD_WINDOW_BYTES = 8 << 20

_DAMAGED = "The data is damaged; ask for it again."


def damaged(fault: str) -> FormatError:
    return FormatError(f"{fault}. {_DAMAGED}")


def bytes_of(words: np.ndarray) -> np.ndarray:
    return words.reshape(-1).view(np.uint8)


class Header(NamedTuple):
    version: tuple[int, int]
    compression: int
    checksum: int  # 0 if there is none
    size: int

    def packed(self) -> bytes:
        return _HEADER.pack(_MAGIC, HEADER_BYTES, *self.version, *self[1:])


class Stored(NamedTuple):
    """An object whose body has not been looked at."""

    header: Header
    body: memoryview


def parse_header(data: Bytes) -> Header:
    if len(data) < HEADER_BYTES:
        raise damaged(f"The data is truncated: {len(data)} bytes cannot hold a SEAL header")
    magic, length, major, minor, compression, reserved, size = _HEADER.unpack(data)
    if magic != _MAGIC:
        raise FormatError(
            f"Found the bytes {bytes(data[:2]).hex()} where a SEAL header begins with 5ea1. The "
            "data is damaged, or is not what a SEAL object's save() wrote. Files from he.save open "
            "with he.load."
        )
    if length != HEADER_BYTES:
        raise FormatError(
            f"A SEAL header gives its length as {length} bytes, not 16. The data is damaged, or is "
            "from SEAL 3.4: save it again with SEAL 3.6 to 4.x."
        )
    if (major, minor) not in _OLDEST_VERSIONS and major != _NEWEST_VERSION[0]:
        newer = (major, minor) > _NEWEST_VERSION
        raise FormatError(
            f"The data is from SEAL version {major}.{minor}, and this release reads 3.6 to 4.x. "
            + ("Upgrade jax-he for newer versions." if newer else "Save it again with one of them.")
        )
    if compression >= len(COMPRESSIONS):
        raise damaged(f"The compression mode {compression} is none of SEAL's")
    return Header((major, minor), compression, reserved, size)


def _zstandard() -> ModuleType:
    try:
        import zstandard
    except ImportError:
        raise BackendError(
            "Zstandard compression needs a package that is missing: pip install zstandard."
        ) from None
    return zstandard


def _plain_source(body: memoryview) -> _Source:
    def read(count: int) -> Bytes:
        nonlocal body
        piece, body = body[:count], body[count:]
        return piece

    return read


def _zlib_source(body: memoryview) -> _Source:
    stream, offset = zlib.decompressobj(), 0

    def read(count: int) -> bytes:
        nonlocal offset
        while not stream.eof:
            # Small inputs, because zlib copies whatever it leaves unconsumed.
            pending: Bytes = stream.unconsumed_tail
            if not pending:
                pending = body[offset : offset + (1 << 14)]
                offset += len(pending)
            try:
                if piece := stream.decompress(pending, count):
                    return piece
            except zlib.error as error:
                raise damaged(f"The zlib stream does not decompress ({error})") from None
            if not pending:
                raise damaged("The zlib stream is truncated")
        return b""

    return read


def _zstd_source(body: memoryview) -> _Source:
    zstandard = _zstandard()
    stream = zstandard.ZstdDecompressor(max_window_size=_ZSTD_WINDOW_BYTES).stream_reader(body)

    def read(count: int) -> bytes:
        try:
            return stream.read(count)
        except zstandard.ZstdError as error:
            raise damaged(f"The Zstandard frame does not decompress ({error})") from None

    return read


class Reader:
    """An object's body, decompressed only as far as the parser asks for it.

    Attributes:
      major: the major version in the header of the object being read.
      position: how many bytes have been read.
      is_intact: whether every checksum so far has matched.
    """

    def __init__(self, source: _Source, major: int) -> None:
        self._source = source
        self.major = major
        self.position = 0
        self.is_intact = True

    def fill(self, target: memoryview) -> None:
        rest = target
        while rest:
            if not (piece := self._source(min(len(rest), _PIECE_BYTES))):
                raise FormatError(
                    f"The object is truncated: its body ends after {self.position} bytes. The data "
                    "is damaged, or is another kind of SEAL object."
                )
            rest[: len(piece)] = piece
            rest = rest[len(piece) :]
            self.position += len(piece)

    def read(self, count: int) -> bytes:
        self.fill(data := memoryview(bytearray(count)))
        return bytes(data)

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(struct.calcsize(layout)))

    @contextlib.contextmanager
    def nested(self) -> Iterator[int]:
        """Checks the header of an object within this one, and afterwards its size.

        Gives the object's checksum, for `verify`.
        """
        start, outer = self.position, self.major
        header = parse_header(self.read(HEADER_BYTES))
        if header.compression:
            raise damaged("An inner object is marked as compressed, which SEAL never does")
        self.major = header.version[0]
        yield header.checksum
        self.major = outer
        if header.size != (size := self.position - start):
            raise damaged(f"An inner object gives its size as {header.size} bytes, but has {size}")

    def verify(self, stored: int, fields: bytes, *pieces: np.ndarray) -> None:
        if stored and stored != checksum(fields, pieces):
            self.is_intact = False


def bad_checksum() -> FormatError:
    return damaged("A checksum that seal.dumps wrote does not match")


@contextlib.contextmanager
def opened(stored: Stored) -> Iterator[Reader]:
    """Reads the whole of an object's body."""
    header, body = stored
    source = (_plain_source, _zlib_source, _zstd_source)[header.compression](body)
    reader = Reader(source, header.version[0])
    try:
        yield reader
        if source(1):
            raise FormatError(
                f"The object is complete after {reader.position} bytes, but its body goes on. The "
                "data is damaged, or is a compression bomb."
            )
    except FormatError as error:
        if header.version <= _NEWEST_VERSION:
            raise
        raise FormatError(
            f"{error} Or SEAL version 4.{header.version[1]}, which wrote it, has a new layout: "
            "upgrade jax-he."
        ) from None
    # This comes last, since any other check says more about what is wrong.
    if not reader.is_intact:
        raise bad_checksum()


def enveloped(body: Parts, compression: str | None = None, crc: int = 0) -> Parts:
    """An object: its header, then its body."""
    size = sum(map(len, body))
    if compression:
        stream = (
            zlib.compressobj()
            if compression == "zlib"
            else _zstandard().ZstdCompressor(write_checksum=True).compressobj(size)
        )
        body = [*map(stream.compress, body), stream.flush()]
        size = sum(map(len, body))
    mode = COMPRESSIONS.index(compression)
    return [Header(_WRITTEN_VERSION, mode, crc, HEADER_BYTES + size).packed(), *body]
