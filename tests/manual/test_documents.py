"""The examples run, and so do the blocks of the documents that are marked `python run`."""

import importlib
import re

import pytest
from support import ROOT, need, run_python


def blocks(page):
    return re.findall(r"^```python run\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks(page)]


@pytest.mark.filterwarnings("ignore:The Gentry-Halevi scheme has known attacks")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    """A page's blocks share their variables, and hold their own assertions."""
    monkeypatch.chdir(tmp_path)
    variables = {"__name__": "__main__"}
    for number, block in enumerate(blocks(page), 1):
        if "gentry_halevi" in block:
            need("gmpy2")
        exec(compile(block, f"{page.name}, block {number}", "exec"), variables)


MODULES = ["", "bfv", "bfv.clear", "random", "rns", "seal", "testing"]
MODULES += ["bigint", "dgt", "gentry_halevi", "transforms"]


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_is_documented(module):
    if module == "gentry_halevi":
        need("gmpy2")
    text = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    names = importlib.import_module(f"jax_he.{module}".rstrip(".")).__all__
    assert not {name for name in names if not re.search(rf"\b{name}\b", text)}


def test_links_lead_to_files_and_headings():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                file,
                anchor,
            )


@pytest.mark.quick
def test_digits():
    output = run_python(ROOT / "examples/digits.py")
    assert float(re.search(r"Accuracy +([\d.]+)%", output)[1]) > 96
    assert "all 4500 equal the clear integer computation" in output
    assert "native back end" in output
    assert "128-bit security" in output
    assert int(re.search(r"Noise budget +(\d+)", output)[1]) > 0
