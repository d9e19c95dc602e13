"""A new release of JAX can break only jax_he/_runtime/, which alone uses its unstable API."""

import ast

import pytest
from support import ROOT

UNSTABLE = {"_src", "core", "experimental", "extend", "interpreters"}


def unstable_uses(source):
    """The lines that import one of those parts of JAX, or reach it as an attribute of `jax`."""
    lines = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                paths = [alias.name for alias in names]
            case ast.ImportFrom(module, names):
                paths = [f"{module}.{alias.name}" for alias in names]
            case ast.Attribute(ast.Name(owner), attribute):
                paths = [f"{owner}.{attribute}"]
            case ast.Call(args=[ast.Constant(str(path)), *_]):  # as for importlib
                paths = [path]
            case _:
                continue
        if any(path.startswith("jax.") and path.split(".")[1] in UNSTABLE for path in paths):
            lines.add(node.lineno)
    return sorted(lines)


@pytest.mark.parametrize(
    "use",
    [
        "import jax.extend.core as core",
        "from jax import lax, core",
        "from jax.interpreters import mlir",
        "isinstance(x, jax.core.Tracer)",
        "importlib.import_module('jax._src.core')",
    ],
)
def test_each_way_to_reach_it_is_found(use):
    assert unstable_uses(f"from jax import export, lax\n{use}\njax.lax.neg(step.core)") == [2]


def test_only_the_runtime_uses_it():
    package = ROOT / "jax_he"
    uses = {path: unstable_uses(path.read_text()) for path in package.rglob("*.py")}
    assert uses[package / "_runtime/tracing.py"]
    outside = {
        path: lines for path, lines in uses.items() if package / "_runtime" not in path.parents
    }
    assert [f"{path.relative_to(ROOT)}:{n}" for path in outside for n in outside[path]] == []
