"""What he.save does to the file system: modes, protected files, and saves that do not finish."""

import bz2
import fcntl
import gzip
import io
import lzma
import os
import signal
import stat
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import zstandard
from support import python_command, rng, same_bits, toy

import jax_he as he
from jax_he._files import slicing


@pytest.fixture(params=["unnamed", "named"])
def drafts(request, monkeypatch):
    """Runs a test as this system does, and as one without unnamed files does."""
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("secret", [lambda: toy().sk, rng], ids=["secret key", "random key"])
def test_a_secret_is_written_only_on_request_and_privately(tmp_path, secret, drafts):
    path, nested = tmp_path / "file", {"outer": [1, secret()]}
    with pytest.raises(he.Error, match=r"tree\['outer'\]\[1\].*allow_secret=True"):
        he.save(path, nested)
    with pytest.raises(he.Error, match="allow_secret=True"):
        he.dumps(nested)
    assert not list(tmp_path.iterdir())
    path.touch()
    path.chmod(0o666)
    he.save(path, nested, allow_secret=True)
    assert mode(path) == 0o600
    path.chmod(0o666)
    with path.open("wb") as stream:
        he.save(stream, nested, allow_secret=True)
    assert mode(path) == 0o600


def test_saving_keeps_modes_and_links(tmp_path, drafts):
    (tmp_path / "usual").touch()
    he.save(path := tmp_path / "file", 1, allow_secret=True)
    assert mode(path) == mode(tmp_path / "usual")
    path.chmod(0o664)
    (link := tmp_path / "link").symlink_to(path)
    he.save(link, 2)
    assert (link.is_symlink(), mode(path), he.load(path)) == (True, 0o664, 2)


@pytest.mark.parametrize("failure", [OSError("disk full"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch, failure, drafts):
    def fail(_array):
        assert he.load(path) == "old"
        raise failure

    he.save(path := tmp_path / "file", "old")
    monkeypatch.setattr(slicing, "plain_bytes", fail)
    with pytest.raises(type(failure)):
        he.save(path, np.arange(3))
    assert (he.load(path), os.listdir(tmp_path)) == ("old", ["file"])


@pytest.mark.parametrize("module", [gzip, bz2, lzma, zstandard], ids=lambda m: m.__name__)
def test_a_compressed_secret_is_private(tmp_path, module):
    (path := tmp_path / "file").touch()
    path.chmod(0o644)
    with module.open(path, "wb") as stream:
        he.save(stream, rng(), allow_secret=True)
        assert mode(path) == 0o600
    with module.open(path, "rb") as stream:
        assert same_bits(he.load(stream), rng())


@pytest.mark.parametrize("module", [gzip, bz2, lzma], ids=lambda m: m.__name__)
def test_a_secret_can_be_compressed_in_memory(module):
    with module.open(buffer := io.BytesIO(), "wb") as stream:
        he.save(stream, rng(), allow_secret=True)
    assert same_bits(he.load(module.decompress(buffer.getvalue())), rng())


def test_a_stream_that_hides_its_file_gets_no_secret(tmp_path):
    with zipfile.ZipFile(tmp_path / "file", "w") as archive:
        with archive.open("key", "w") as member:
            for stream in (member, SimpleNamespace(write=member.write)):
                with pytest.raises(he.Error, match=r"0600.*he\.dumps"):
                    he.save(stream, rng(), allow_secret=True)
        assert archive.read("key") == b""


@pytest.mark.parametrize("name", ["file", "link"])
def test_a_write_protected_file_is_kept(tmp_path, name):
    he.save(path := tmp_path / "file", "old")
    path.chmod(0o400)
    (tmp_path / "link").symlink_to(path)
    with pytest.raises(PermissionError, match=f"write-protected.*{name}"):
        he.save(tmp_path / name, "new")
    assert (he.load(path), sorted(os.listdir(tmp_path))) == ("old", ["file", "link"])


KILLED = """
import os, signal, sys
import jax_he as he
if sys.argv[3] == "named":
    vars(os).pop("O_TMPFILE", None)
setattr(os, sys.argv[2], lambda *_: os.kill(os.getpid(), signal.SIGKILL))
he.save(sys.argv[1], "new")
"""


def has_unnamed_files(folder):
    try:
        os.close(os.open(folder, os.O_WRONLY | os.O_TMPFILE))
    except (AttributeError, OSError):
        return False
    return True


@pytest.mark.parametrize(
    ("moment", "draft"),
    [
        ("fsync", "unnamed"),
        pytest.param("replace", "unnamed", marks=pytest.mark.slow),
        pytest.param("fsync", "named", marks=pytest.mark.slow),
    ],
)
def test_a_killed_save_leaves_nothing_that_outlasts_the_next(tmp_path, moment, draft):
    he.save(path := tmp_path / "file", "old")
    child = subprocess.run(**python_command("-c", KILLED, path, moment, draft))
    assert (child.returncode, he.load(path)) == (-signal.SIGKILL, "old")
    never_named = (moment, draft) == ("fsync", "unnamed") and has_unnamed_files(tmp_path)
    assert len(os.listdir(tmp_path)) == (1 if never_named else 2)
    he.save(path, "next")
    assert os.listdir(tmp_path) == ["file"]


def test_only_abandoned_drafts_are_removed(tmp_path, drafts):
    abandoned, in_use = (tmp_path / f".jax-he-{digit * 16}.partial" for digit in "01")
    kept = [in_use, tmp_path / ".jax-he-notes.partial", path := tmp_path / "file"]
    for file in (abandoned, *kept):
        file.touch()
    with in_use.open("wb") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        he.save(path, 1)
    assert sorted(tmp_path.iterdir()) == kept


def test_concurrent_saves_leave_each_other_alone(tmp_path, drafts):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: he.save(tmp_path / str(n % 2), n), range(64)))
    assert {path.name: he.load(path) % 2 for path in tmp_path.iterdir()} == {"0": 0, "1": 1}
