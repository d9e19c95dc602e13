"""Values that a module outside the core declares for he.save and he.load."""

import importlib
import stat
import sys

import jax
import numpy as np
import pytest
from support import same_bits
from support.forgery import Forgery

import jax_he as he
from jax_he._files import kinds

MODULE = """
import dataclasses
from jax_he._ring.batched import Batched
from jax_he._files.kinds import Kind, declare

@dataclasses.dataclass(frozen=True)
class Size:
    words: int

class Pin(Batched):
    _leaves, _static = {"digits": 1, "valid": 0}, ("size",)

def read_size(fields):
    return Size(fields.integer("words", range(1, 9)))

def read_pin(fields):
    size = fields.value("size", Size)
    digits = fields.array("digits", (size.words,))
    fields.require((digits < 10).all(), "has a digit above 9")
    valid = fields.array("valid", (), digits.shape[:-1], bool)
    return Pin._make(size=size, digits=digits, valid=valid)

declare(
    Kind.of_fields("toy.size", Size, vars, read_size),
    Kind.of_fields("toy.pin", Pin, vars, read_pin, secret=True),
)
"""


@pytest.fixture
def pin(tmp_path, monkeypatch):
    (tmp_path / "toy_kinds.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(kinds, "_declared", dict(kinds._declared))
    monkeypatch.setitem(kinds.MODULES, "toy", "toy_kinds")
    toy = importlib.import_module("toy_kinds")
    digits = np.arange(6, dtype=np.uint32).reshape(2, 3)
    yield toy.Pin._make(size=toy.Size(3), digits=digits, valid=np.array([True, False]))
    sys.modules.pop("toy_kinds", None)


def forget_the_module():
    toy = sys.modules.pop("toy_kinds")
    del kinds._declared[toy.Size], kinds._declared[toy.Pin]


def test_declared_values_come_back_on_the_device(pin, x64):
    loaded, size = he.load(he.dumps([pin, pin.size], allow_secret=True))
    assert same_bits(loaded, pin)
    assert size == pin.size
    assert isinstance(loaded.digits, jax.Array)


def test_loading_imports_a_listed_module_and_no_other(pin, monkeypatch):
    file = Forgery(data := he.dumps(pin.size))
    forget_the_module()
    file.tree["type"] = "toy_kinds.size"
    with pytest.raises(he.FormatError, match=r"knows no values of type 'toy_kinds\.size'"):
        he.load(file.signed())
    assert "toy_kinds" not in sys.modules
    assert he.load(data) == sys.modules["toy_kinds"].Size(3)
    forget_the_module()
    monkeypatch.setitem(sys.modules, "toy_kinds", None)
    with pytest.raises(he.FormatError, match="toy_kinds cannot be imported"):
        he.load(data)


def test_a_declared_secret_is_guarded(pin, tmp_path):
    with pytest.raises(he.Error, match=r"tree\[0\] is a Pin.*allow_secret=True"):
        he.dumps([pin])
    he.save(path := tmp_path / "file", pin, allow_secret=True)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_replaced_and_traced_leaves_are_refused(pin):
    with pytest.raises(he.Error, match="leaves of the Pin"):
        he.dumps(jax.tree.map(lambda x: x * 0.5, pin), allow_secret=True)
    with pytest.raises(he.Error, match="traced"):
        jax.jit(lambda x: he.dumps(x, allow_secret=True))(pin)


def set_words(number):
    return lambda _, fields: fields["size"]["fields"]["words"].update(hex=hex(number))


FORGERIES = {
    "cannot have the 'words' 9": set_words(9),
    "'words' of 100001 bits": set_words(1 << 100_000),
    r"shaped \[2, 3\], but that must be \[\.\.\., 4\]": set_words(4),
    r"shaped \[1\], but that must be \[2\]": lambda f, x: f.edit(
        x["valid"], lambda v: v[:1], "data"
    ),
    "digit above 9": lambda f, x: f.edit(x["digits"], lambda digits: digits + 5, "data"),
    "no array of uint32": lambda f, x: f.dtypes.update({x["digits"]["data"]: "I32"}),
    "has no 'size'": lambda _, fields: fields.pop("size"),
    "a str as its 'size', not a Size": lambda _, fields: fields.update(size="3"),
    "no field 'colour' in a toy.pin.*upgrade": lambda _, fields: fields.update(colour=None),
    "no values of type 'toy.hat'": lambda f, _: f.tree.update(type="toy.hat"),
    "no valid 'fields'": lambda f, _: f.tree.update(fields=[]),
}


@pytest.mark.parametrize("message", FORGERIES)
def test_a_forgery_is_refused_by_its_cause(pin, message):
    file = Forgery(he.dumps(pin, allow_secret=True))
    FORGERIES[message](file, file.tree["fields"])
    with pytest.raises(he.FormatError, match=message):
        he.load(file.signed())
