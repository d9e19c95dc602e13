"""public_names.txt lists the public interface, so that every change to it shows in a diff."""

import importlib
from pathlib import Path

import pytest
from support import need

from .test_documents import MODULES

LISTED = Path(__file__).with_name("public_names.txt").read_text().splitlines()


def attributes(kind):
    """The fields, properties and methods that a class has from jax-he's own code."""
    names = set()
    for base in kind.__mro__:
        if base.__module__.startswith("jax_he"):
            names |= {*vars(base), *base.__annotations__}
    # JAX calls the `tree_` methods, and users do not.
    return sorted(name for name in names if not name.startswith(("_", "tree_")))


def public_names(module):
    """One line for each name in `__all__`. A class is followed by its attributes."""
    contents = importlib.import_module(module)
    for name in sorted(contents.__all__):
        value = getattr(contents, name)
        yield " ".join([module, name, *(attributes(value) if isinstance(value, type) else [])])


@pytest.mark.parametrize("module", sorted({*MODULES, *(line.split()[0] for line in LISTED)}))
def test_the_public_names_are_those_listed(module):
    if module == "jax_he.gentry_halevi":
        need("gmpy2")
    found = set(public_names(module))
    listed = {line for line in LISTED if line.split()[0] == module}
    changes = [f"- {x}" for x in sorted(listed - found)] + [
        f"+ {x}" for x in sorted(found - listed)
    ]
    assert not changes, "\n".join(
        ["If this is meant, put it in public_names.txt and CHANGELOG.md:", *changes]
    )
