"""`save`, `dumps` and `load`: where the bytes go, and where they come from."""

import contextlib
import io
import os
import socket
from typing import IO, Any

from jax_he._errors import FormatError, OperandTypeError
from jax_he._files import container, sources
from jax_he._files.decode import decode
from jax_he._files.destinations import Path, make_private, replacing
from jax_he._files.encode import Encoding
from jax_he._files.parameter_sets import require_level
from jax_he._files.writing import write
from jax_he._runtime.tracing import eval_context

_Bytes = bytes | bytearray | memoryview


def _require_binary(file: Any, method: str, accepted: str) -> None:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise OperandTypeError(
            f"The first argument must be {accepted} or a file opened in binary mode "
            f"('{method[0]}b'), but is a {type(file).__name__}."
        )


def save(
    file: Path | IO[bytes] | socket.socket,
    tree: Any,
    *,
    seeded: bool = False,
    allow_secret: bool = False,
) -> None:
    """Writes a pytree as a safetensors file with a format version, parameters and checksums.

    Args:
      file: a path, which is replaced atomically unless it is write-protected, a binary file
        object or a socket.
      tree: any pytree of jax-he values, arrays, numbers, strings and bytes.
      seeded: stores public and evaluation keys at half size, with seeds for their uniform halves.
        Keys that came without seeds are stored whole. For ciphertexts, see `encrypt_seeded`.
      allow_secret: permits secret keys and random keys. A file that holds one gets mode 0600,
        and a file object that does not reveal its file is refused.
    """
    if isinstance(file, socket.socket):
        with file.makefile("wb") as stream:
            return save(stream, tree, seeded=seeded, allow_secret=allow_secret)
    if not isinstance(file, str | os.PathLike):
        _require_binary(file, "write", "a path")
    with eval_context():
        encoding = Encoding(tree, seeded=seeded, allow_secret=allow_secret)
        header = container.header_bytes(encoding.metadata, encoding.tensors)
        pieces = container.file_pieces(header, encoding.tensors)
        if isinstance(file, str | os.PathLike):
            with replacing(file, encoding.has_secret) as stream:
                write(stream, pieces)
            return
        if encoding.has_secret:
            make_private(file)
        write(file, pieces)


def dumps(tree: Any, *, seeded: bool = False, allow_secret: bool = False) -> bytes:
    """The bytes that `save` would write. `load` takes them as they are."""
    with eval_context():
        encoding = Encoding(tree, seeded=seeded, allow_secret=allow_secret)
        header = container.header_bytes(encoding.metadata, encoding.tensors)
        # At its final size, the buffer is never moved, and becomes the result without a copy.
        buffer = io.BytesIO(bytes(container.file_size(header, encoding.tensors)))
        write(buffer, container.file_pieces(header, encoding.tensors))
    return buffer.getvalue()


def _bytes_left(stream: IO[bytes]) -> int | None:
    if not (isinstance(stream, (io.BytesIO, *sources.PLAIN_FILES)) and stream.seekable()):
        return None
    start, end = stream.tell(), stream.seek(0, io.SEEK_END)
    return end - stream.seek(start)


def _load(
    source: sources.Source, available: int | None, security: int | None, like: Any, whole: bool
) -> Any:
    with contextlib.closing(source), eval_context():
        reader = container.Reader(source, available)
        tree = decode(reader, security, like)
    if whole and not source.is_at_end():
        raise FormatError(
            f"The header gives a size of {reader.size} bytes, but more follow. The file is "
            "damaged, or holds several trees: load those one by one from a file object."
        )
    return tree


def load(
    source: Path | _Bytes | IO[bytes] | socket.socket,
    *,
    security: int | None = 128,
    like: Any = None,
) -> Any:
    """Reads the pytree that `save` wrote. Safe for a stranger's bytes: all of them are checked.

    Args:
      source: a path, bytes, or a binary file object or socket, which is left just after the tree.
      security: parameters below this many bits are refused; None accepts any.
      like: any tree with an instance of each of your classes that the file holds. Its leaves are
        ignored, and may be None. Without one, a named tuple gets a new class with the same name
        and fields, and another class is refused: a file cannot choose code to run.
    """
    require_level(security)
    if isinstance(source, _Bytes):
        data = source if memoryview(source).c_contiguous else bytes(source)
        return _load(sources.Memory([data]), memoryview(data).nbytes, security, like, whole=True)
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as stream:
            return _load(sources.Stream(stream), _bytes_left(stream), security, like, whole=True)
    if isinstance(source, socket.socket):
        # A buffer would read beyond the tree.
        with source.makefile("rb", buffering=0) as unbuffered:
            return _load(sources.Stream(unbuffered), None, security, like, whole=False)
    _require_binary(source, "read", "a path, bytes")
    return _load(sources.Stream(source), _bytes_left(source), security, like, whole=False)
