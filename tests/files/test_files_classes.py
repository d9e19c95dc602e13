"""he.save and he.load on pytrees of a user's own classes. JAX judges whether they are the same."""

import collections
import dataclasses
import enum
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ROOT, rng, same_bits, toy
from support.forgery import Forgery, fuzz, fuzz_cases, load

import jax_he as he
from jax_he import bfv, bigint
from jax_he._circuits.matrices import step_counts
from jax_he._rlwe import tag

STORED = ROOT / "tests/data/classes.safetensors"


class Query(NamedTuple):
    x: Any
    note: Any = None


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Table:
    columns: Any = None
    rows: int = dataclasses.field(default=0, metadata=STATIC)
    style: Any = dataclasses.field(default=None, metadata=STATIC)

    def __post_init__(self):
        if self.rows < 0:
            raise ValueError("rows are never negative")


@jax.tree_util.register_pytree_node_class
class Box:
    def __init__(self, item=None, tag=None):
        self.item, self.tag = item, tag

    def tree_flatten(self):
        return [self.item], self.tag

    @classmethod
    def tree_unflatten(cls, tag, children):
        return cls(*children, tag)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Settings:
    depth: int


LIKE = [Query, Table(), Box(), Mode.FAST, Settings(3), abs]


def every_kind():
    """What the stored file holds."""
    params = toy().params
    return {
        "queries": [Query(np.arange(3), b"\0\xff"), Query(Box(1.5, abs))],
        "table": Table({"a": np.ones(2)}, 7, Query(Mode.EXACT, (params, bfv.FixedPoint(100)))),
        "ordered": collections.OrderedDict(b=1, a=Settings(3)),
        "grid": {(0, 1): "x", (2**70, 0.5): b""},
        "groups": collections.defaultdict(list, {Mode.FAST: [1]}),
        "factor": he.ntt(bfv.encode(params, [2, 3])),
        "matrix": bfv.encode_matrix(params, [[1, 2], [3, 4], [5, 6]]),
        "sum": bigint.transform(bigint.from_int(2**64 - 1), terms=2),
    }


def assert_same_tree(loaded, original):
    assert jax.tree.structure(loaded) == jax.tree.structure(original)
    assert all(map(np.array_equal, jax.tree.leaves(loaded), jax.tree.leaves(original)))


@pytest.mark.quick
def test_every_kind_comes_back_with_its_own_static_data():
    tree = every_kind()
    for like in (LIKE, tree):
        loaded = load(he.dumps(tree), like)
        assert_same_tree(loaded, tree)
        assert list(loaded["ordered"]) == ["b", "a"]


def test_the_stored_file_still_opens():
    """It must never be made again: it stands for what users have stored."""
    old, client = load(STORED.read_bytes(), LIKE), toy()
    expected = every_kind()
    for name in ("factor", "matrix"):  # Version 1 has no norms, so these get the largest.
        largest = tag.largest_norm(expected[name]._words.shape[:-3], 16, 65537)
        assert (largest >= expected[name]._norm).all()
        expected[name] = expected[name]._replace(_norm=largest)
    assert_same_tree(old, expected)
    x = client.encrypt([10, 100])
    assert client.decrypt(x * old["factor"])[:2].tolist() == [20, 300]
    assert client.decrypt(bfv.matvec(old["matrix"], x, client.keys))[:3].tolist() == [210, 430, 650]


def test_the_steps_of_stored_matrices_never_change():
    """The stored matrix is too small to show a change in the hoisting kernels' limit."""
    steps = [step_counts(8192, (rows, 1)) for rows in (1, 2, 100, 1024, 8192)]
    assert steps == [(1, 1), (1, 2), (8, 16), (32, 32), (256, 32)]


def test_a_named_tuple_needs_no_example():
    x = toy().encrypt([1])
    first, second = (load(he.dumps(Query(x, note))) for note in "ab")
    assert (type(first).__name__, first._fields, first.note) == ("Query", Query._fields, "a")
    assert same_bits(first.x, x)
    assert type(first) is type(second) is not Query


def test_objects_that_are_described_alike_are_told_apart_by_their_place():
    tree = {name: jax.tree_util.Partial(lambda x, n=n: x + n, 10) for n, name in enumerate("ab")}
    loaded = he.load(he.dumps(tree), like=dict(reversed(tree.items())))
    assert (loaded["a"](), loaded["b"]()) == (10, 11)
    with pytest.raises(he.MismatchError, match=r"function <lambda>.*tree\['a'\].*holds 2"):
        he.load(he.dumps(tree), like=[*tree.values()])


def test_secrets_are_guarded_within_classes():
    for tree in (Query(toy().sk), Table(rng()), Box(tag=toy().sk), {toy().sk: 1}):
        with pytest.raises(he.ParameterError, match="allow_secret=True"):
            he.dumps(tree)


def test_a_file_cannot_call_up_a_key_of_the_example():
    file = Forgery(he.dumps(None))
    file.tree = {"type": "external", "label": repr(toy().sk)}
    with pytest.raises(he.MismatchError, match="holds 0"):
        load(file.signed(), toy().sk)


def reordered_table():
    table = dataclasses.make_dataclass("Table", ["columns", "style", "rows"])
    return jax.tree_util.register_dataclass(table, ["columns"], ["style", "rows"])(None, None, 0)


MISMATCHES = {
    r"holds a 'Table' at tree\[0\].*like= an instance": ([Table()], Table),
    r"Query with \('x', 'note'\).*one with \('note', 'x'\)": (
        Query(1),
        collections.namedtuple("Query", "note x"),
    ),
    r"one with \('columns', 'style', 'rows'\)": (Table(), reordered_table()),
    r"needs 'Settings\(depth=3\)'": (Settings(3), Settings(4)),
    r"needs \"dtype\('int8'\)\"": (Box(tag=np.dtype("i1")), Box(tag=np.dtype("i2"))),
    r"needs 'function relu' for tree\.<static>": (Box(tag=jax.nn.relu), Box(tag=jnp.tanh)),
}


@pytest.mark.parametrize("message", MISMATCHES)
def test_an_example_that_does_not_fit_is_named(message):
    tree, like = MISMATCHES[message]
    with pytest.raises(he.MismatchError, match=message):
        he.load(he.dumps(tree), like=like)


def test_trees_that_contain_themselves():
    box = Box()
    box.item = box
    with pytest.raises(he.RangeError, match="contains itself"):
        he.dumps(box)
    with pytest.raises(he.RangeError, match="like= is nested"):
        he.load(he.dumps(1), like=box)


def collide(node):
    colliding = itertools.product((-1, -2), repeat=9)
    node.update(Forgery(he.dumps(dict.fromkeys(colliding))).tree)


def named_tuple(name, *names):
    return {"type": "named_tuple", "class": name, "names": names, "items": [None] * len(names)}


FORGERIES = {
    "not a tuple of 2": lambda f: f["table"]["static"]["items"].pop(0),
    "rows are never negative": lambda f: f["table"]["static"]["items"][0].update(hex="-0x1"),
    "has 2 items, not 1": lambda f: f["table"]["items"].append(None),
    "'Popen' is not a kind of dict": lambda f: f["ordered"].update({"class": "Popen"}),
    "needs 'function eval'": lambda f: f["groups"]["factory"].update(label="function eval"),
    "which is no data": lambda f: f["ordered"]["items"][1].update(label="function abs"),
    "cannot have this factory": lambda f: f["groups"].update(factory="list"),
    "2 keys of a dict do not name": lambda f: f["grid"]["keys"][0].update(type="list"),
    "512 keys.*share a hash": lambda f: collide(f["ordered"]),
    "not distinct identifiers": lambda f: f["queries"]["items"].append(named_tuple("A", "b=c()")),
    "limits are 256 classes": lambda f: f["queries"]["items"].extend(
        named_tuple(f"A{i}") for i in range(257)
    ),
    "65536 characters": lambda f: f["queries"]["items"].append(named_tuple("A", "b" * 70_000)),
    r"no matrix of size \(17, 2\)": lambda f: f["matrix"].update(rows=17),
    r"must be \[\.\.\., 1 giant steps": lambda f: f["matrix"].update(rows=2),
    "not reduced": lambda f: f.edit(f["factor"], lambda x: x | 1 << 60),
}


@pytest.mark.quick
@pytest.mark.parametrize("message", FORGERIES)
def test_a_forgery_is_refused_by_its_cause(message):
    FORGERIES[message](file := Forgery(STORED.read_bytes()))
    with pytest.raises(he.Error, match=message):
        load(file.signed(), LIKE)


@fuzz_cases
def test_fuzzing_classes_and_static_data(cases):
    fuzz(cases, STORED.read_bytes(), LIKE)
