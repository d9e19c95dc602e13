"""jax_he.gentry_halevi against the published algorithms on GMP. Each key pair compiles its own
programs, so the tests share the stored one."""

import functools
import operator
import runpy
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from files.test_files_hostile import Forgery
from support import ROOT, need, quickly_compiled, rng, same_bits

import jax_he as he

need("gmpy2")

from jax_he import gentry_halevi as gh  # noqa: E402
from jax_he.gentry_halevi import _ciphertext, _lattice  # noqa: E402
from jax_he.gentry_halevi._parameters import Ideal  # noqa: E402

STORED = ROOT / "tests/data/gentry-halevi-1.safetensors"
Scheme = runpy.run_path(str(ROOT / "benchmarks/gentry_halevi_gmp.py"))["Scheme"]
BITS = [0, 1, 1, 0]


@pytest.fixture(scope="module")
def keys():
    stored = SimpleNamespace(**he.load(STORED, security=None))
    stored.gmp = Scheme(stored.sk, stored.pk)
    return stored


def test_a_lattice_to_work_by_hand():
    assert _lattice.lattice_of([7, -3, 2, 5]) == (2161, 1703, 193)
    assert _lattice.lattice_of([3, 0, 0, 0]) is None  # 3 and X^4 + 1 share no root modulo 81.


def test_the_published_sizes():
    sizes = [
        (p._block_size, p._selector_count, p._ratio_bits)
        for p in (gh.Parameters(dimension=n) for n in (512, 2048, 8192, 32768))
    ]
    assert sizes == [(512, 46, 26), (512, 46, 102), (547, 47, 381), (2185, 94, 381)]


def test_a_seed_gives_the_stored_keys_and_ciphertexts(keys, capsys):
    with pytest.warns(UserWarning, match="known attacks"):
        sk, pk = gh.keygen(keys.params, rng=rng(1))
    assert "Selectors" in capsys.readouterr().err
    assert same_bits((sk, pk), (keys.sk, keys.pk))
    assert same_bits(gh.encrypt(pk, BITS, rng=rng(2)), keys.ct)


def test_the_selectors_pick_terms_that_add_up_to_the_secret(keys):
    gmp, total = keys.gmp, 0
    for multiplier, selectors in zip(gmp.multipliers, gmp.selectors, strict=True):
        pair = tuple(np.flatnonzero(list(map(gmp.decrypt, selectors))))
        total += multiplier << keys.params._ratio_bits * keys.params._pairs.index(pair)
    assert total % gmp.d == gmp.secret
    assert len(set(gmp.selectors.flat)) == gmp.selectors.size


def test_encryption_adds_fresh_sparse_noise(keys):
    """The noise u is read back from c * w * r^i = (b + 2u) * (d / v), a small linear system."""
    gmp, n = keys.gmp, keys.params.dimension
    encrypt = quickly_compiled(gh.encrypt)
    values = np.concatenate([gmp.read(encrypt(keys.pk, np.ones(100, bool))) for _ in range(2)])
    assert len(set(values)) == 200

    def coordinates(c):
        return [float(gmp.centred(c * gmp.secret * gmp.root**i) / gmp.secret) for i in range(n)]

    basis = np.array([coordinates(gmp.root**i) for i in range(n)])
    noise = (np.array(list(map(coordinates, values))) @ np.linalg.inv(basis) - np.eye(n)[0]) / 2
    assert np.allclose(noise, noise.round(), atol=1e-6)
    assert set(abs(noise.round()).sum(1)) <= set(range(1, 16, 2))
    # Each of 15 monomials falls on a given coefficient one time in n, with either sign.
    assert np.allclose(noise.mean(0), 0, atol=0.4)
    assert np.allclose(noise.var(0), 15 / n, atol=0.6)
    assert abs(noise.var() - 15 / n) < 0.15


def test_gates(keys):
    def gates(sk, ct):
        x, y = ct[:2, None], ct[:2]
        return gh.decrypt(sk, he.stack([x + y, x * y, np.eye(2, dtype=bool) + x, x * [1, 0]]))

    tables = [[[0, 1], [1, 0]], [[0, 0], [0, 1]], [[1, 0], [1, 0]], [[0, 0], [1, 0]]]
    with jax.enable_x64(True):
        assert quickly_compiled(gates)(keys.sk, keys.ct).tolist() == tables
    assert gh.decrypt(keys.sk, keys.ct).tolist() == BITS


def test_chained_gates_recrypt_as_published(keys):
    """Forty NANDs deep, where a dozen would drown a bit that is never recrypted."""
    recrypt = quickly_compiled(gh.recrypt)
    nand = quickly_compiled(lambda x: x * x[np.array([1, 2, 3, 0])] + 1)
    ct, bits = keys.ct, np.array([0, 1, 1, 0])
    for _ in range(40):
        noisy, bits = nand(ct), 1 - bits * np.roll(bits, -1)
        ct = recrypt(keys.pk, noisy)
        assert list(keys.gmp.read(ct)) == list(map(keys.gmp.recrypt, keys.gmp.read(noisy)))
        assert gh.decrypt(keys.sk, ct).tolist() == bits.tolist()

    drowned = functools.reduce(lambda x, _: nand(x), range(12), keys.ct)
    with pytest.raises(he.DecryptionError, match=r"at index \[0\] has too much noise"):
        gh.decrypt(keys.sk, drowned)
    assert jax.jit(gh.decrypt)(keys.sk, drowned).tolist() == [-(2**31)] * 4


def test_recryption_keeps_a_batch_sharded(keys):
    with jax.set_mesh(jax.make_mesh((4,), ("batch",), devices=jax.devices("cpu"))):
        pk, ct = jax.device_put(keys.pk, jax.P()), jax.device_put(keys.ct, jax.P("batch"))
        assert jax.eval_shape(gh.recrypt, pk, ct)._value._digits.sharding.spec[0] == "batch"


def test_a_large_batch_runs_in_chunks(keys):
    values = keys.ct._value[np.arange(6).reshape(2, 3) % 4]
    chunked = _ciphertext.map_in_chunks(lambda x: x.resize(64), 1 << 28, values)
    assert same_bits(chunked, values.resize(64))


@pytest.mark.filterwarnings("ignore:The Gentry-Halevi scheme")
def test_the_ripple_carry_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["ripple_carry.py", "187", "109", "--dimension", "16"])
    runpy.run_path(str(ROOT / "examples/ripple_carry.py"), run_name="__main__")
    assert "187 + 109 = 296, after 8 recryptions" in capsys.readouterr().out


def test_the_secret_stays_hidden(keys):
    assert repr(keys.sk).endswith("secret=<hidden>)")
    with pytest.raises(he.Error, match="allow_secret=True"):
        he.dumps(keys.sk)
    with pytest.warns(UserWarning, match="closes over a secret key"):
        jax.eval_shape(lambda ct: gh.decrypt(keys.sk, ct), keys.ct)


def test_files_are_written_again(keys):
    values = [keys.sk, keys.pk, keys.ct[0], keys.ct]
    params, loaded = he.load(he.dumps([keys.params, values], allow_secret=True), security=None)
    assert params == keys.pk.params == gh.Parameters(dimension=16)
    assert same_bits(loaded, values)


def foreign(ct):
    return ct._replace(_ideal=Ideal(ct.params, ct._ideal.d - 2))


MISUSES = {
    "dimension is 100": lambda k: gh.Parameters(dimension=100),
    "must be a Parameters": lambda k: gh.keygen(16),
    "cannot be traced": lambda k: jax.eval_shape(lambda: gh.keygen(k.params)),
    "makes one key pair": lambda k: gh.keygen(k.params, rng=he.random.split(rng())),
    r"one is 2 at index \[1\]": lambda k: gh.encrypt(k.pk, [1, 2]),
    "one is -1": lambda k: k.ct + -1,
    "must be integers": lambda k: gh.encrypt(k.pk, 0.5),
    "must be a PublicKey": lambda k: gh.recrypt(k.sk, k.ct),
    "batch of keys": lambda k: gh.decrypt(k.sk[None], k.ct),
    "One rng would serve": lambda k: jax.vmap(lambda b: gh.encrypt(k.pk, b, rng=rng()))(
        np.array(BITS)
    ),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_named(keys, message):
    with pytest.raises(he.Error, match=message):
        MISUSES[message](keys)


def test_key_pairs_do_not_mix(keys):
    for function, first in [(operator.add, keys.ct), (gh.decrypt, keys.sk), (gh.recrypt, keys.pk)]:
        with pytest.raises(he.MismatchError, match="different key pairs"):
            function(first, foreign(keys.ct))


def flip_lowest_bit(words):
    words.flat[0] ^= 1
    return words


def like_the_modulus(file, node):
    modulus = file.tensors[node["modulus"]["fields"]["digits"]["data"]]
    return lambda words: np.broadcast_to(modulus, words.shape).copy()


@pytest.mark.parametrize(
    ("name", "field", "edit", "message"),
    [
        ("ct", "modulus", flip_lowest_bit, "even or short modulus"),
        ("ct", "value", None, "'value' beyond the modulus"),
        ("sk", "secret", flip_lowest_bit, "even or long secret"),
        ("pk", "root", flip_lowest_bit, "n-th power is not -1"),
        ("pk", "selectors", None, "'selectors' beyond the modulus"),
        ("pk", "selectors", lambda words: words[1:], "cannot have the 'selectors'"),
    ],
)
def test_a_forgery_is_refused(name, field, edit, message):
    file = Forgery(STORED.read_bytes())
    node = file[name]["fields"]
    file.edit(node[field]["fields"]["digits"], edit or like_the_modulus(file, node), "data")
    with pytest.raises(he.FormatError, match=message):
        he.load(file.signed(), security=None)


def test_loading_a_broken_scheme_takes_a_decision():
    with pytest.raises(he.ParameterError, match=r"known attacks.*security=None"):
        he.load(STORED)
