"""Pickles of release 0.1 still load, and new ones do not depend on the library's layout."""

import copy
import importlib
import io
import pickle
import pickletools

import jax
import numpy as np
import pytest
from support import ROOT, need, run_python, same_bits, toy
from support.forgery import CKKS, load

import jax_he as he
from jax_he import bfv, bigint, ckks, transforms
from jax_he._ring.batched import Batched
from jax_he._rlwe import tag

STORED = ROOT / "tests/data/values-0.1.pickle"
STORED_GENTRY_HALEVI = ROOT / "tests/data/gentry-halevi-0.1.pickle"


@pytest.fixture(scope="module")
def old():
    """The file must never be made again: it stands for what users have stored."""
    return pickle.loads(STORED.read_bytes())


def test_a_fresh_process_loads_an_old_pickle():
    """The first name that it meets is of a module that no longer exists."""
    script = (
        "import pickle, sys\n"
        "key_class = pickle.loads(b'cjax_he._seeds\\nKey\\n.')\n"
        "old = pickle.load(open(sys.argv[1], 'rb'))\n"
        "print(type(old['rng']) is key_class, old['ct'].shape)"
    )
    assert run_python("-c", script, STORED) == "True (2,)\n"


def test_old_keys_and_ciphertexts_compute(old):
    def decrypted(ct):
        return bfv.decode(bfv.decrypt(old["sk"], ct))[..., :3].tolist()

    ct, keys, rows = old["ct"], old["keys"], [[1, 2, 3], [4, 5, 6]]
    assert decrypted(ct) == decrypted(old["seeded"].expand()) == rows
    assert decrypted(old["ntt_ct"]) == rows[0]
    assert decrypted(bfv.encrypt(old["pk"], old["pt"], rng=old["rng"])) == rows
    assert decrypted(bfv.multiply(ct[0], ct[1], keys)) == [4, 10, 18]
    assert decrypted(ct[0] * old["factor"]) == [2, 6, 0]
    assert decrypted(bfv.matvec(old["matrix"], ct[0], keys))[:2] == [5, 11]
    assert same_bits(old["sk"], bfv.secret_key(old["params"], rng=he.random.key(bytes(32))))


def test_the_other_old_values_are_whole(old):
    x, public_key, keys = old["clear"]
    product = bfv.multiply(x, bfv.encrypt(public_key, old["pt"]), keys)
    assert bfv.decode(bfv.clear.plaintext(product))[0, :3].tolist() == [1, 4, 9]
    assert he.intt(old["poly"]).residues.tolist() == [[1, 2, 3, 4]]
    assert (old["ring"], old["fixed_point"]) == (he.Ring(4, [17]), bfv.FixedPoint(100))
    assert [(type(x), x.high) for x in old["inputs"]] == [
        (kind, 9) for kind in (bfv.Encrypted, bfv.Encoded, bfv.Integers)
    ]
    assert "multiply  square.py:1  [0, 81]  19" in repr(old["plan"])
    assert (type(old["error"]), str(old["error"])) == (he.RangeError, "too large")
    assert bigint.to_int(old["integer"]).tolist() == [3**100, 0]
    assert same_bits(old["modulus"], bigint.Modulus(2**127 - 1))
    assert same_bits(old["transformed"], bigint.transform(bigint.from_int(2**64 - 1), terms=2))
    assert old["ntt"] == transforms.Ntt(4, [17], cyclic=True)
    assert old["ntt"].multiply([[0, 1, 0, 0]], [[1, 2, 3, 4]]).tolist() == [[4, 1, 2, 3]]


def test_old_values_get_every_leaf_and_claim_no_history(old):
    values = jax.tree.leaves(old, is_leaf=lambda x: isinstance(x, Batched))
    for value in (x for x in values if isinstance(x, Batched)):
        assert vars(value).keys() == {*value._static, *value._leaves}
    assert old["pk"]._fingerprint == old["keys"]._fingerprint == 0
    assert np.array_equal(old["ct"]._tag, tag.no_history((2,)))
    assert np.array_equal(old["matrix"]._norm, tag.largest_norm((1, 2), 16, 65537))


def test_new_values_keep_their_history():
    values = [toy().encrypt([1]), toy().pk, toy().keys, he.integers([2**40])]
    assert same_bits(require_only_public_names(values), values)


def test_what_old_parameters_had_cached_is_dropped():
    data = STORED.read_bytes()
    assert b"_chain" in data
    loaded = pickle.loads(data)
    assert not [name for key in ("params", "ring") for name in vars(loaded[key]) if name[0] == "_"]


def require_only_public_names(value):
    class Checking(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("jax_he"):
                assert "._" not in module and name in importlib.import_module(module).__all__
            return super().find_class(module, name)

    data = pickle.dumps(value)
    strings = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str)}
    assert not [text for text in strings if text.startswith("jax_he") and "._" in text]
    assert not strings & {"_chain", "_label", "_basis"}
    return Checking(io.BytesIO(data)).load()


def test_new_pickles_name_only_public_paths(old):
    assert old["params"]._chain and old["params"]._label and old["ring"]._basis
    for again in (require_only_public_names(old), copy.deepcopy(old)):
        for name, value in old.items():
            if name in ("inputs", "plan", "error"):
                assert repr(again[name]) == repr(value)
            else:
                assert same_bits(again[name], value)


def test_every_public_class_is_named_by_a_public_module():
    for module in (he, bfv, ckks, he.random, bigint, transforms):
        for item in map(vars(module).get, module.__all__):
            if isinstance(item, type):
                assert "._" not in item.__module__, item


def test_ckks_pickles():
    values = load(CKKS)
    values["seeded"] = ckks.encrypt_seeded(values["sk"], values["pt"])
    assert values["params"]._scales and values["params"]._chain
    again = require_only_public_names(values)
    assert same_bits(again, values)
    assert "_scales" not in vars(again["params"])
    assert ckks.SecretKey.__module__ == ckks.EvaluationKeys.__module__ == "jax_he.bfv"


def test_a_depth_error_keeps_the_depth_that_is_needed():
    x = ckks.mod_switch(load(CKKS)["seeded"][0], to=1)
    with pytest.raises(ckks.DepthError) as caught:
        x * x
    again = require_only_public_names(caught.value)
    assert (type(again), str(again), again.needed) == (ckks.DepthError, str(caught.value), 4)


def test_gentry_halevi_pickles():
    need("gmpy2")
    gentry_halevi = importlib.import_module("jax_he.gentry_halevi")
    old = pickle.loads(STORED_GENTRY_HALEVI.read_bytes())
    stored = he.load(ROOT / "tests/data/gentry-halevi-1.safetensors", security=None)
    assert same_bits(old, {name: stored[name] for name in old})
    assert same_bits(require_only_public_names(stored), stored)
    assert np.array_equal(gentry_halevi.decrypt(old["sk"], old["ct"]), [0, 1, 1, 0])
