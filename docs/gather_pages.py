"""Gathers the site's pages in build/pages, where mkdocs.yml finds them.

They keep the repository's layout, so that their relative links hold in both places.
"""

import re
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = ROOT / "build/pages"


def write(name: str | Path, text: str) -> None:
    (PAGES / name).parent.mkdir(parents=True, exist_ok=True)
    (PAGES / name).write_text(text)


def copy_page(page: Path) -> None:
    def show_source(link: re.Match[str]) -> str:
        """A link to a source file leads to a page that shows it."""
        source = (page.parent / link[1]).resolve()
        if source.suffix in (".md", ".png") or not source.is_file():
            return link[0]
        name = source.relative_to(ROOT)
        code = f"````{source.suffix[1:]}\n{source.read_text()}````\n"
        write(f"{name}.md", f"---\nsearch:\n  exclude: true\n---\n# {name}\n\n{code}")
        return f"]({link[1]}.md)"

    # `run` marks the blocks that the tests execute, and is no part of the language's name.
    text = page.read_text().replace("```python run\n", "```python\n")
    write(page.relative_to(ROOT), re.sub(r"\]\(([\w./-]+)\)", show_source, text))


def public_names() -> dict[str, list[str]]:
    """Each public module's names, without those that are modules themselves."""
    names: dict[str, list[str]] = {}
    for line in (ROOT / "tests/manual/public_names.txt").read_text().splitlines():
        module, name, *_ = line.split()
        names.setdefault(module, []).append(name)
    return {m: [x for x in own if f"{m}.{x}" not in names] for m, own in names.items()}


def main() -> None:
    shutil.rmtree(PAGES, ignore_errors=True)
    expected = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        copy_page(page)
        expected.append(page.relative_to(ROOT).as_posix())
    for module, names in public_names().items():
        expected.append(f"api/{module}.md")
        write(expected[-1], f"::: {module}\n    options:\n      members: {names}\n")
    for file in [*ROOT.glob("docs/*.png"), *ROOT.glob("docs/*.css")]:
        shutil.copy(file, PAGES / "docs")

    listed = re.findall(r"[\w./-]+\.md$", (ROOT / "mkdocs.yml").read_text(), re.MULTILINE)
    if differing := sorted(set(expected) ^ set(listed)):
        sys.exit(f"The nav of mkdocs.yml must list every page and no other. Check {differing}.")


if __name__ == "__main__":
    main()
