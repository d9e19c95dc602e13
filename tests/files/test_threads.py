"""Files and buffers that threads write and read, against a stream that the caller's thread gets."""

import gzip
import io
import os
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import jax_he as he
from jax_he._files import slicing, sources, writing

TREE = [np.random.default_rng(0).bytes(count) for count in (30_001, 0, 7, 9_000)]


@pytest.fixture
def expected(monkeypatch):
    """Also makes small values take many jobs."""
    monkeypatch.setattr(slicing, "_PART_BYTES", 700)
    monkeypatch.setattr(writing, "_BYTES_FOR_EACH_JOB", 1000)
    monkeypatch.setattr(sources, "_BYTES_FOR_EACH_THREAD", 100)
    he.save(SimpleNamespace(write=(data := bytearray()).extend), TREE)
    return bytes(data)


@pytest.mark.parametrize("size", [0, 20_000, 50_000])
def test_a_buffer_is_overwritten_in_place_and_grows(expected, size):
    buffer = io.BytesIO(old := b"x" * size)
    buffer.write(b"abc")
    he.save(buffer, TREE)
    assert buffer.tell() == 3 + len(expected)
    assert buffer.getvalue() == b"abc" + expected + old[3 + len(expected) :]
    assert old == b"x" * size
    buffer.close()  # refuses while a view of it is held
    assert he.dumps(TREE) == expected


@pytest.mark.parametrize("buffering", [0, -1, 1 << 20])
@pytest.mark.parametrize("mode", ["w+b", "a+b"])
def test_a_file_carries_trees_between_other_bytes(expected, tmp_path, mode, buffering):
    with (tmp_path / "file").open(mode, buffering) as file:
        file.write(b"abc")
        he.save(file, TREE)
        he.save(file, TREE)
        file.write(b"end")
        file.seek(0)
        assert [file.read(3), he.load(file), he.load(file), file.read()] == [
            b"abc",
            TREE,
            TREE,
            b"end",
        ]
    assert (tmp_path / "file").read_bytes() == b"abc" + 2 * expected + b"end"


def test_short_reads_leave_no_gap(expected, tmp_path, monkeypatch):
    (path := tmp_path / "file").write_bytes(expected)
    read = os.preadv
    monkeypatch.setattr(os, "preadv", lambda f, to, at: read(f, [to[0][: 50 + at % 9000]], at))
    assert he.load(path) == TREE


def test_a_buffered_decompressor_is_not_read_through_its_file(expected, tmp_path):
    (path := tmp_path / "file").write_bytes(gzip.compress(expected))
    with io.BufferedReader(gzip.open(path)) as stream:
        assert he.load(stream) == TREE


def test_a_thread_s_error_reaches_the_caller_and_no_writer_is_left(expected, tmp_path):
    (path := tmp_path / "file").touch()
    before = set(threading.enumerate())
    with path.open("rb") as stream, pytest.raises(io.UnsupportedOperation):
        writing.write(stream, [bytes(1000)] * 10)
    assert set(threading.enumerate()) <= before
