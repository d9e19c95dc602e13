"""The examples run, and so do the blocks of the documents that are marked `python run`."""

import re

import pytest
from support import ROOT, run_python

import jax_he as he
from jax_he import bfv, testing


def blocks(page):
    return re.findall(r"^```python run\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    """A page's blocks share their variables, and hold their own assertions."""
    monkeypatch.chdir(tmp_path)
    variables = {"__name__": "__main__"}
    for number, block in enumerate(blocks(page), 1):
        exec(compile(block, f"{page.name}, block {number}", "exec"), variables)


def test_every_public_name_is_documented():
    text = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    names = {*he.__all__, *bfv.__all__, *bfv.clear.__all__, *he.random.__all__, *testing.__all__}
    assert not {name for name in names if not re.search(rf"\b{name}\b", text)}


@pytest.mark.quick
def test_digits():
    output = run_python(ROOT / "examples/digits.py")
    assert float(re.search(r"Accuracy +([\d.]+)%", output)[1]) > 96
    assert "all 4500 equal the clear integer computation" in output
    assert "native back end" in output
    assert "128-bit security" in output
    assert int(re.search(r"Noise budget +(\d+)", output)[1]) > 0
