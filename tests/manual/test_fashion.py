"""examples/fashion.py, on a folder of small IDX files."""

import gzip
import importlib
import re

import numpy as np
import pytest
from support import ROOT, need, run_python

pytestmark = pytest.mark.slow


@pytest.fixture
def fashion(monkeypatch):
    for module in ("equinox", "flax.nnx", "optax"):
        need(module)
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module("fashion")


def idx(array):
    sizes = [0x800 + array.ndim, *array.shape]
    return np.array(sizes, ">u4").tobytes() + array.astype(np.uint8).tobytes()


@pytest.fixture
def folder(tmp_path):
    """Each class lights its own row. The training files are gzipped, and the others are not."""
    generator = np.random.default_rng(0)
    for part, count, suffix, pack in [
        ("train", 400, ".gz", gzip.compress),
        ("t10k", 20, "", bytes),
    ]:
        labels, images = np.arange(count) % 10, generator.integers(0, 40, (count, 28, 28))
        images[np.arange(count), 4 + 2 * labels] = 255
        (tmp_path / f"{part}-images-idx3-ubyte{suffix}").write_bytes(pack(idx(images)))
        (tmp_path / f"{part}-labels-idx1-ubyte{suffix}").write_bytes(pack(idx(labels)))
    return tmp_path


def test_the_mlp_keeps_its_accuracy(fashion, folder):
    output = run_python(fashion.__file__, "mlp", "--data", folder, "--epochs", "10", "--simulate")
    assert "100.00% in floats, 100.00% simulated on 20 images" in output
    assert float(re.search(r"Error +(\S+)", output)[1]) < 0.01


def test_lenet_shares_ciphertexts_and_has_few_diagonals(fashion, folder):
    data, model = fashion.read(folder, "t10k"), fashion.MODELS["lenet"]()
    single, batch = (fashion.compiled(model, data, batch) for batch in (None, 256))
    assert sum(map(int, re.findall(r"(\d+) diagonals", str(single)))) < 600
    assert max(map(int, re.findall(r"\] +\d+ +(\d+) +\S+ +\S+%$", str(batch), re.MULTILINE))) < 50
    expected = fashion.float_logits(model, data.images)
    assert abs(batch.simulate(data.images) - expected).max() < 0.01 * abs(expected).max()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No file"),
        (b"\x1f\x8b damaged", "cannot be read"),
        (idx(np.zeros((20, 28, 28)))[:-1], "not a whole IDX file"),
        (idx(np.zeros((20, 14, 56))), "not a whole IDX file"),
        (idx(np.zeros((19, 28, 28))), "one label"),
    ],
    ids=["missing", "damaged", "cut short", "other shape", "too few"],
)
def test_bad_files_are_refused(fashion, folder, content, message):
    path = folder / "t10k-images-idx3-ubyte"
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        fashion.read(folder, "t10k")
