"""The search example, on small files."""

import io
import re

import numpy as np
import pytest

from .test_examples import EXAMPLES, call, load


@pytest.fixture(scope="module")
def search():
    return load(EXAMPLES / "search.py")


def npy(array, save=np.save):
    save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.slow
def test_it_ranks_the_rows_of_a_file_by_their_cosines(search, tmp_path, capfd):
    """An odd count, beyond one reply ciphertext, in half precision and column-major order."""
    generator = np.random.default_rng(1)
    embeddings = np.asfortranarray(300 * generator.normal(size=(8201, 6)), ">f2")
    embeddings[3] = 0
    query = 1e200 * embeddings[-1].astype(float)
    np.save(tmp_path / "embeddings.npy", embeddings)
    np.save(tmp_path / "query.npy", query)
    call(search, tmp_path / "embeddings.npy", "--query", tmp_path / "query.npy")

    output, vectors = capfd.readouterr().out, embeddings.astype(float)
    lengths = np.linalg.norm(vectors, axis=1).clip(1e-9)
    cosines = vectors @ vectors[-1] / lengths / lengths[-1]
    rows, scores = np.array(re.findall(r"^Row (\d+) +(\S+)", output, re.MULTILINE), float).T
    assert rows.tolist() == np.argsort(-cosines)[:5].tolist()
    np.testing.assert_allclose(scores, cosines[rows.astype(int)], atol=1e-4)
    assert int(re.search(r"Reply +([\d,]+)", output)[1].replace(",", "")) < 270_000
    assert "synthetic" not in output


@pytest.mark.slow
def test_without_a_file_it_says_that_the_vectors_are_synthetic(search, capfd, monkeypatch):
    few = search.synthetic(3, 6)
    monkeypatch.setattr(search, "synthetic", lambda: few)
    call(search, "--row", 2)
    output = capfd.readouterr().out
    assert "3 of 6 dimensions, synthetic" in output and "Row 2       1.0000" in output


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", [], "not a whole .npy file"),
        (b"0.1,0.2\n0.3,0.4\n", [], "not a whole .npy file"),
        (npy(np.ones((4, 4)))[:-8], [], "not a whole .npy file"),
        (npy(np.ones((4, 4)), np.savez), [], "not a whole .npy file"),
        (npy(np.array([[1], [1, 2]], object)), [], "not a whole .npy file"),
        (npy(np.array([["a"]])), [], "holds <U1"),
        (npy(np.ones((2, 3, 4))), [], r"shaped \(2, 3, 4\)"),
        (npy(np.ones((0, 4))), [], r"shaped \(0, 4\)"),
        (npy(np.ones((2, 5000), np.float16)), [], "transpose"),
        (npy([[1, 2], [np.nan, 3]]), [], "Row 1 .* NaN"),
        (npy(np.eye(2)), ["--row", 2], "no row 2. Choose from 0 to 1"),
        (npy(np.zeros((2, 2))), [], "all zeros"),
        (npy(np.eye(2)), ["--query", "file.npy"], "one vector of 2 numbers"),
        (npy(np.eye(2)), ["--query", "none.npy"], "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_names_what_is_wrong(search, tmp_path, monkeypatch, content, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file.npy").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        call(search, "file.npy", *options)
