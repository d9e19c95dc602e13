"""The examples run, and so do the blocks of the documents that are marked `python run`."""

import importlib
import pkgutil
import re
from types import ModuleType

import pytest
from support import ROOT, need, run_python, slow_except


def blocks(page):
    return re.findall(r"^```python run\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks(page)]


@pytest.mark.parametrize(
    "page",
    slow_except(PAGES, ROOT / "README.md", ROOT / "docs/tutorial.md"),
    ids=lambda page: page.name,
)
def test_page(page, tmp_path, monkeypatch):
    """A page's blocks share their variables, and hold their own assertions."""
    monkeypatch.chdir(tmp_path)
    variables = {"__name__": "__main__"}
    for number, block in enumerate(blocks(page), 1):
        if "gentry_halevi" in block:
            need("gmpy2")
        exec(compile(block, f"{page.name}, block {number}", "exec"), variables)


def public_modules(folder, name):
    """A package and all that is in it, but for what an underscore hides. Nothing is imported."""
    yield name
    for module in pkgutil.iter_modules([folder]):
        if not module.name.startswith("_"):
            yield from public_modules(folder / module.name, f"{name}.{module.name}")


MODULES = list(public_modules(ROOT / "jax_he", "jax_he"))
ALIASES = {"jax_he": "he", "jax_he.gentry_halevi": "gh"}


def is_documented(module, name, text):
    """Whether the text has the name after its own module's, as in `bfv.encrypt`.

    The module may be written in full, by its alias, or without the packages that hold it, if no
    other module ends in the same way: two schemes' `clear` need `bfv.clear` and `ckks.clear`.
    """
    parts = module.split(".")
    endings = [".".join(parts[i:]) for i in range(len(parts))]
    spellings = [x for x in endings if sum(f".{m}".endswith(f".{x}") for m in MODULES) <= 1]
    spellings += [".".join(["he", *parts[1:]]), ALIASES.get(module, module)]
    return any(re.search(rf"(?<![\w.]){re.escape(x)}\.{name}\b", text) for x in spellings)


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_is_documented(module):
    if module == "jax_he.gentry_halevi":
        need("gmpy2")
    text = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    contents = importlib.import_module(module)
    # A module is documented by its own names.
    names = [x for x in contents.__all__ if not isinstance(getattr(contents, x), ModuleType)]
    assert names
    missing = [name for name in names if not is_documented(module, name, text)]
    assert not missing, f"No page in docs/ has these names of {module}: {', '.join(missing)}"


def test_the_public_modules_are_found():
    assert {"jax_he", "jax_he.bfv", "jax_he.bfv.clear", "jax_he.rns"} <= set(MODULES)
    assert not [module for module in MODULES if "._" in module]


def test_a_name_counts_only_for_its_own_module(monkeypatch):
    text = "`bfv.encrypt`, `gh.keygen`, `he.rns.to_words`, `jax.random.key`, `decrypt`, `he.dumps`"
    assert is_documented("jax_he.bfv", "encrypt", text)
    assert is_documented("jax_he.gentry_halevi", "keygen", text)
    assert is_documented("jax_he.rns", "to_words", text)
    assert not is_documented("jax_he.ckks", "encrypt", text)
    assert not is_documented("jax_he.gentry_halevi", "encrypt", text)
    assert not is_documented("jax_he.bfv", "decrypt", text)
    assert not is_documented("jax_he.bfv", "encrypt", "`bfv.encrypt_seeded`")
    assert not is_documented("jax_he.random", "key", text)
    assert not is_documented("jax_he.seal", "dumps", text)

    monkeypatch.setitem(globals(), "MODULES", ["jax_he.bfv.clear", "jax_he.ckks.clear"])
    text = "`bfv.clear.plaintext`, `clear.plaintext`"
    assert is_documented("jax_he.bfv.clear", "plaintext", text)
    assert not is_documented("jax_he.ckks.clear", "plaintext", text)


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


@pytest.mark.slow
@pytest.mark.quick
def test_digits():
    output = run_python(ROOT / "examples/digits.py")
    floats, integers = map(float, re.findall(r"Accuracy +([\d.]+)%", output))
    assert floats > 96 and integers > 96
    assert "all 4500 equal the clear integer computation" in output
    assert "native back end" in output
    assert "128-bit security" in output
    assert float(re.search(r"within (\S+) of the largest in floats", output)[1]) < 0.01
