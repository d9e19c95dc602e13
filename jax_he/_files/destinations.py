"""Where `save` writes: a path, which is replaced all at once, or the caller's own stream.

A new file is written without a name where the system allows it (Linux's O_TMPFILE), so a killed
process leaves nothing. Otherwise it is a hidden draft beside its destination. So is an unnamed file
for a moment, if it has another to replace. A draft is locked for as long as its writer lives, and
whoever makes one first removes those that are not locked.
"""

import contextlib
import errno
import fcntl
import io
import os
import re
import secrets
import stat
from collections.abc import Iterator
from typing import IO, Any

from jax_he._errors import OperandTypeError

Path = str | os.PathLike[str]

_OWNER_ONLY = 0o600
_WRITE_BITS = 0o222
_DRAFT_NAME = re.compile(r"\.jax-he-[0-9a-f]{16}\.partial")
# An unnamed file can be given a name only through its entry here.
_DESCRIPTORS = "/proc/self/fd"
# Where the standard library's compressors and buffers keep the stream that they write to.
_INNER_STREAMS = ("fileobj", "_fp", "raw")


def _remove_abandoned_drafts(folder: str) -> None:
    """Never fails a save: a folder may be unreadable, and a draft another user's."""
    with contextlib.suppress(OSError):
        for name in filter(_DRAFT_NAME.fullmatch, os.listdir(folder)):
            draft = os.path.join(folder, name)
            with contextlib.suppress(OSError):
                descriptor = os.open(draft, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    os.unlink(draft)
                finally:
                    os.close(descriptor)


def _new_draft_path(folder: str) -> str:
    _remove_abandoned_drafts(folder)
    return os.path.join(folder, f".jax-he-{secrets.token_hex(8)}.partial")


def _locked(descriptor: int) -> int:
    # On a file system without locks, no other save can lock the draft and remove it either.
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def _create(folder: str, mode: int) -> tuple[int, str | None]:
    """A new, locked file: its descriptor, and its path if it must have one."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir(_DESCRIPTORS):
        with contextlib.suppress(OSError):  # Not every file system has unnamed files.
            return _locked(os.open(folder, os.O_WRONLY | os.O_TMPFILE, mode)), None
    while True:
        draft = _new_draft_path(folder)
        descriptor = _locked(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
        # Until it was locked, another save could take it for abandoned.
        if os.path.exists(draft):
            return descriptor, draft
        os.close(descriptor)


def _give_name(descriptor: int, path: str) -> None:
    # Python follows the link in /proc only if it gets a src_dir_fd, which an absolute path ignores.
    os.link(f"{_DESCRIPTORS}/{descriptor}", path, src_dir_fd=descriptor)


def _require_writable(path: Path, mode: int) -> None:
    """Renaming asks only for the folder's permission, so the file's own is checked here.

    The superuser may write anything, but is also kept from a file that nobody may write.
    """
    if not mode & _WRITE_BITS or not os.access(path, os.W_OK, effective_ids=True):
        advice = "The file is write-protected. Save to another path, or make it writable first"
        raise PermissionError(errno.EACCES, advice, os.fspath(path))


@contextlib.contextmanager
def replacing(path: Path, private: bool) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` only once it is complete and on the disk."""
    try:
        existing = os.stat(path).st_mode
    except FileNotFoundError:
        existing = None
    if existing is not None and not stat.S_ISREG(existing):
        # A pipe or a device is written to, never replaced.
        with open(path, "wb") as stream:
            yield stream
        return
    if existing is not None:
        _require_writable(path, existing)
    folder = os.path.dirname(target := os.path.realpath(path))
    mode = _OWNER_ONLY if private else 0o666 if existing is None else existing & 0o777
    try:
        descriptor, draft = _create(folder, mode)
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    try:
        # Closing releases the lock, so the file stays open until it is in its place.
        with open(descriptor, "wb") as stream:
            if private or existing is not None:
                os.fchmod(descriptor, mode)  # whatever the umask
            yield stream
            stream.flush()
            os.fsync(descriptor)
            if draft is None:
                with contextlib.suppress(FileExistsError):
                    _give_name(descriptor, target)
                    return
                _give_name(descriptor, draft := _new_draft_path(folder))
            os.replace(draft, target)
    except BaseException:
        if draft is not None:
            with contextlib.suppress(OSError):
                os.unlink(draft)
        raise


def _is_in_memory(stream: Any) -> bool:
    inner = (getattr(stream, name, None) for name in _INNER_STREAMS)
    wrapped = (x for x in inner if isinstance(x, io.IOBase))
    return isinstance(stream, io.BytesIO) or any(map(_is_in_memory, wrapped))


def make_private(stream: IO[bytes]) -> None:
    """Gives mode 0600 to the file behind a stream, and refuses a stream that may hide one."""
    if _is_in_memory(stream):
        return
    try:
        status = os.fstat(descriptor := stream.fileno())
    except (AttributeError, OSError):
        raise OperandTypeError(
            f"The tree holds a secret, and this {type(stream).__name__} has no fileno(), so a file "
            "behind it cannot be given mode 0600. Save to a path, or protect the destination "
            "yourself and write he.dumps(tree, allow_secret=True) to it."
        ) from None
    if stat.S_ISREG(status.st_mode):
        os.fchmod(descriptor, _OWNER_ONLY)
