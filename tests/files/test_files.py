"""he.save and he.load on honest files. The safetensors package is the independent reader."""

import collections
import dataclasses
import gzip
import io
import json
import os
import pickle
import struct
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from support.forgery import Forgery, xxh128

import jax_he as he
from jax_he import bfv
from jax_he._files import container, slicing
from jax_he._ops import sampling
from jax_he._ring.batched import Batched
from jax_he._rlwe import tag

DATA = Path(__file__).parents[1] / "data"
VALUES = np.arange(-48, 48).reshape(2, 3, 16)


def rng(number):
    return he.random.key(bytes([number]) * 32)


def toy_parameters(t=97):
    primes = he.primes(16, [50] * 5)
    return bfv.Parameters(
        degree=16, moduli=primes[:3], special_moduli=primes[3:], plain_modulus=t, security=None
    )


def every_kind():
    """What tests/data/version-2.safetensors holds."""
    params = toy_parameters()
    sk, pt = bfv.secret_key(params, rng=rng(0)), bfv.encode(params, VALUES)
    ct = bfv.encrypt(sk, pt, rng=rng(1))
    return {
        "params": params,
        "rng": rng(2),
        "sk": sk,
        "pk": bfv.public_key(sk, rng=rng(3)),
        "keys": bfv.evaluation_keys(sk, [1], rng=rng(4)),
        "pt": pt,
        "seeded": bfv.encrypt_seeded(sk, pt, rng=rng(1)),
        "square": bfv.mod_switch(ct[0, 0] * ct[0, 0]),
        "factor": he.ntt(pt[0, 0]),
        "matrix": bfv.encode_matrix(params, [[1, 2], [3, 4]]),
        "integers": he.integers([-(2**63), 2**40 + 1]),
        "ring": he.Ring(4, [17]),
        "polys": (
            he.ntt(he.Poly(he.Ring(4, [17]), [[1, 2, 3, 4]])),
            he.Poly.from_integers(he.Ring(4, he.primes(4, [62, 40])), [-1, 2**32 + 1]),
        ),
        "plain": {7: [None, True, "é", -(2**70), 0.1], 8: [np.arange(3), jnp.ones(2, "f4")]},
    }


def expanded(tree):
    return {**tree, "seeded": tree["seeded"].expand()}


def assert_identical(loaded, original):
    """Unless a file is seeded, it does not keep the seeds of keys' masks."""
    assert jax.tree.structure(loaded) == jax.tree.structure(original)
    for ours, theirs in zip(contents(loaded), contents(original), strict=True):
        assert np.asarray(ours).dtype == np.asarray(theirs).dtype
        assert np.array_equal(ours, theirs)


def contents(tree):
    for value in jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, Batched)):
        if isinstance(value, bfv.PublicKey):
            value = value._words, value._fingerprint
        elif isinstance(value, bfv.EvaluationKeys):
            value = value._switching, value._fingerprint
        yield from jax.tree.leaves(value)


@pytest.fixture(scope="module")
def tree():
    return every_kind()


@pytest.fixture(scope="module")
def real():
    params = bfv.Parameters.preset(4096, 65537)
    sk, pt = bfv.secret_key(params), bfv.encode(params, [[1, 2, 3], [4, 5, 6]])
    keys = bfv.evaluation_keys(sk, [1])
    return SimpleNamespace(params=params, sk=sk, pt=pt, ct=bfv.encrypt(sk, pt), keys=keys)


@pytest.mark.parametrize("seeded", [False, True])
def test_every_kind_of_value_comes_back(tree, tmp_path, seeded, x64):
    he.save(tmp_path / "file", tree, seeded=seeded, allow_secret=True)
    loaded = he.load(tmp_path / "file", security=None)
    assert_identical(loaded, expanded(tree))
    assert list(loaded) == list(tree)
    assert he.dumps(loaded["keys"], seeded=seeded) == he.dumps(tree["keys"], seeded=seeded)


@pytest.mark.parametrize("version", [1, 2])
def test_every_format_version_still_opens(version):
    """The files must never be made again: they stand for what users have stored."""
    old = he.load(DATA / f"version-{version}.safetensors", security=None)
    sk, keys = old["sk"], old["keys"]

    def decrypted(ct):
        return bfv.decode(bfv.decrypt(sk, ct)).tolist()

    squares = (VALUES * VALUES + 48) % 97 - 48
    rolled = np.roll(squares.reshape(2, 3, 2, 8), -1, -1).reshape(VALUES.shape)
    assert old["params"] == toy_parameters()
    assert decrypted(bfv.encrypt(old["pk"], old["pt"], rng=old["rng"])) == VALUES.tolist()
    product = bfv.multiply(old["seeded"], old["seeded"], keys)
    assert decrypted(bfv.rotate(product, 1, keys)) == rolled.tolist()
    assert decrypted(old["square"]) == squares[0, 0].tolist()
    assert he.intt(old["polys"][0]).residues.tolist() == [[1, 2, 3, 4]]
    assert old["polys"][1].to_integers(signed=True).tolist() == [-1, 2**32 + 1, 0, 0]
    assert old["plain"][7] == [None, True, "é", -(2**70), 0.1]
    assert [x.tolist() for x in old["plain"][8]] == [[0, 1, 2], [1, 1]]


def test_stored_fingerprints_still_name_their_secret_key():
    old = he.load(DATA / "version-2.safetensors", security=None)
    assert old["pk"]._fingerprint == old["keys"]._fingerprint == old["sk"]._fingerprint != 0
    assert np.asarray(old["integers"]).tolist() == [-(2**63), 2**40 + 1]
    x = bfv.matvec(
        old["matrix"], old["seeded"][0, 0], bfv.evaluation_keys(old["sk"], sum_slots=True)
    )
    assert bfv.decode(bfv.decrypt(old["sk"], x))[:2].tolist() == [-45, -41]  # -142 and -332


def test_version_1_claims_no_history(tree):
    old = he.load(DATA / "version-1.safetensors", security=None)
    assert_identical(old["sk"], tree["sk"])
    assert old["pk"]._fingerprint == old["keys"]._fingerprint == 0
    for ct in (old["seeded"], old["square"]):
        assert np.array_equal(ct._tag, tag.no_history(ct.shape))


@pytest.mark.parametrize("degree", [2, 16])
def test_a_secret_keys_fingerprint_is_computed_again(degree):
    params = dataclasses.replace(toy_parameters(), degree=degree)
    sks = bfv.secret_key(params, rng=he.random.split(rng(5), 70))
    forged = sks._replace(_fingerprint=np.ones((70, 1), np.uint32))
    assert_identical(he.load(he.dumps(forged, allow_secret=True), security=None), sks)


def test_garbage_stays_refused_after_saving(tree):
    other, x = bfv.secret_key(tree["params"], rng=rng(9)), tree["seeded"].expand()[0, 0]
    theirs = (
        bfv.public_key(other),
        bfv.evaluation_keys(other, [1]),
        bfv.encrypt(other, tree["pt"][0, 0]),
    )
    pk, keys, y = he.load(he.dumps(theirs), security=None)
    for mixed in (x + y, x + bfv.encrypt(pk, tree["pt"][0, 0]), bfv.rotate(x, 1, keys)):
        with pytest.raises(he.DecryptionError, match="different secret keys"):
            bfv.decrypt(tree["sk"], he.load(he.dumps(mixed), security=None))


def test_invalid_matrices_and_integers_stay_invalid(tree):
    values = [tree[name]._replace(valid=~tree[name].valid) for name in ("matrix", "integers")]
    assert not any(np.any(x.valid) for x in he.load(he.dumps(values), security=None))


def test_the_safetensors_package_reads_what_the_manual_describes(tmp_path):
    q = he.primes(4, [62])[0]
    he.save(path := tmp_path / "file", [he.Poly(he.Ring(4, [q]), [[q - 1, 2**32 + 1, 0, 5]])])
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    tensors, data = safetensors.numpy.load_file(path), path.read_bytes()
    assert (metadata["format"], metadata["version"]) == ("jax-he", "2")
    assert json.loads(metadata["parameters"]) == [{"type": "ring", "degree": 4, "moduli": [q]}]
    (node,) = json.loads(metadata["tree"])["items"]
    number = sum(x << 62 * i for i, x in enumerate([q - 1, 2**32 + 1, 0, 5]))
    assert tensors[node["residues"]].tolist() == [number >> 32 * i & 2**32 - 1 for i in range(8)]
    header = data[: 8 + int.from_bytes(data[:8], "little")]
    assert tensors["header_xxh128"].tobytes() == xxh128(header).digest()
    assert tensors["file_xxh128"].tobytes() == xxh128(data[:-16]).digest()


@pytest.mark.parametrize(
    "array",
    [
        np.array([2**63 + 1], np.uint64),
        np.arange(12, dtype=">i4").reshape(3, 4)[::-1, ::2].T,
        np.zeros((0, 3), np.float16),
        np.array(True),
        np.float64(0.1),
        np.array([1j], np.complex64),
        np.array([1.5], jnp.bfloat16),
    ],
    ids=lambda array: str(array.dtype),
)
def test_plain_arrays_keep_their_type_and_bits(array):
    loaded = he.load(he.dumps([np.int8(1), array]))[1]
    assert type(loaded) is type(array)
    assert (loaded.dtype.name, loaded.shape) == (array.dtype.name, array.shape)
    assert loaded.tolist() == array.tolist()


def test_a_64_bit_jax_array_is_never_truncated():
    with jax.enable_x64(True):
        data = he.dumps(jnp.array([2**40 + 1]))
        assert isinstance(he.load(data), jax.Array)
    with jax.enable_x64(False):
        assert he.load(data).tolist() == [2**40 + 1]


def test_batches_of_keys_and_empty_batches(tree):
    sks = bfv.secret_key(tree["params"], rng=he.random.split(rng(5), 2))
    batches = [sks, bfv.public_key(sks), bfv.evaluation_keys(sks), tree["square"][None][:0]]
    for seeded in (False, True):
        data = he.dumps(batches, seeded=seeded, allow_secret=True)
        assert_identical(he.load(data, security=None), batches)
    assert he.load(he.dumps(tree["seeded"][:0]), security=None).shape == (0, 3)


def test_an_invalid_plaintext_stays_invalid(tree):
    pt = jax.jit(lambda x: bfv.encode(tree["params"], x))(np.array([[1], [1000]]))
    assert he.load(he.dumps(pt), security=None).valid.tolist() == [True, False]


def test_seeded_files_are_half_the_size(real):
    for value in (real.keys, bfv.public_key(real.sk)):
        assert len(he.dumps(value, seeded=True)) < 0.51 * len(he.dumps(value))
    data = he.dumps(jax.jit(bfv.encrypt_seeded)(real.sk, real.pt))
    assert len(data) < 0.51 * len(he.dumps(real.ct))
    assert bfv.decode(bfv.decrypt(real.sk, he.load(data)))[:, :3].tolist() == [[1, 2, 3], [4, 5, 6]]


def test_seeded_encryption_is_ordinary_encryption(tree):
    assert_identical(tree["seeded"].expand(), bfv.encrypt(tree["sk"], tree["pt"], rng=rng(1)))
    seeds = [bfv.encrypt_seeded(tree["sk"], tree["pt"])._mask_seed for _ in range(2)]
    assert len(np.unique(np.reshape(seeds, (12, 8)), axis=0)) == 12


def test_a_published_seed_does_not_give_the_error(tree):
    """If the mask's seed also gave the error, a seeded public key would give away the secret."""
    pk, basis = tree["pk"], tree["params"]._chain.basis
    ring = he.Ring(basis.degree, basis.moduli)

    def poly(words, ntt_form):
        return he.Poly(ring, np.asarray(words).view("<u8")[..., 0], ntt_form=ntt_form)

    body, mask = poly(pk._words, True)
    error = he.intt(-(body + mask * poly(tree["sk"]._words, True))).to_integers(signed=True)
    guess = sampling.sample(basis, sampling.Distribution.ERROR, 5, pk._mask_seed)
    assert abs(error).max() <= 21
    assert error.tolist() != poly(guess, False).to_integers(signed=True).tolist()


def test_keys_without_their_seeds_are_stored_whole(real):
    seedless = he.load(he.dumps(real.keys))
    assert_identical(he.load(he.dumps(seedless, seeded=True)), real.keys)


def test_a_loaded_value_does_not_compile_again(real):
    traces = []

    @jax.jit
    def square(x, keys):
        traces.append(x.shape)
        return bfv.multiply(x, x, keys)

    assert_identical(square(*he.load(he.dumps((real.ct, real.keys)))), square(real.ct, real.keys))
    assert traces == [(2,)]


def test_another_process_computes_on_a_file(real, tmp_path):
    he.save(tmp_path / "query", (real.ct, real.keys), seeded=True)
    server = (
        "import sys; sys.modules['zstandard'] = sys.modules['safetensors'] = None\n"
        "import jax_he as he\n"
        "x, keys = he.load(sys.argv[1])\n"
        "he.save(sys.stdout.buffer, he.bfv.multiply(x, x, keys))"
    )
    command = [sys.executable, "-c", server, tmp_path / "query"]
    answer = he.load(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert bfv.decode(bfv.decrypt(real.sk, answer))[:, :3].tolist() == [[1, 4, 9], [16, 25, 36]]


def test_pickle_round_trips(tree, x64):
    assert_identical(pickle.loads(pickle.dumps(tree)), tree)


def test_file_objects_hold_trees_one_after_another(real):
    with gzip.open(buffer := io.BytesIO(), "wb") as stream:
        he.save(stream, real.ct)
        he.save(stream, "next")
    with gzip.open(io.BytesIO(buffer.getvalue())) as stream:
        assert_identical(he.load(stream), real.ct)
        assert he.load(stream) == "next"


def test_streams_that_move_a_few_bytes_at_a_time(tree):
    buffer = io.BytesIO()
    he.save(SimpleNamespace(write=lambda data: buffer.write(data[:7])), tree["square"])
    buffer.seek(0)
    trickle = SimpleNamespace(read=lambda count: buffer.read(min(count, 7)))
    assert_identical(he.load(trickle, security=None), tree["square"])


def test_a_named_pipe_is_written_to_and_not_replaced(real, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=he.save, args=(pipe, real.ct), daemon=True)
    writer.start()
    assert_identical(he.load(pipe), real.ct)
    writer.join()
    assert pipe.is_fifo()


@pytest.mark.parametrize("size", [64, 700])
def test_slicing_does_not_change_the_bytes(tree, monkeypatch, size):
    backwards = jax.tree.map(lambda x: np.asarray(x)[::-1], tree["seeded"])
    values = [backwards, tree["keys"], np.arange(500).reshape(2, -1).T]
    whole = he.dumps(values, seeded=True)
    monkeypatch.setattr(slicing, "_PART_BYTES", size)
    assert he.dumps(values, seeded=True) == whole


def test_a_sharded_batch_is_saved(tree):
    mesh = jax.make_mesh((2,), ("batch",), devices=jax.devices("cpu")[:2])
    ct = tree["seeded"].expand()
    assert he.dumps(jax.device_put(ct, jax.NamedSharding(mesh, jax.P("batch")))) == he.dumps(ct)


def test_a_header_has_room_for_50_000_separate_ciphertexts(tree, monkeypatch):
    """At a hundredth of the size."""
    for limit in ("_MAX_HEADER_BYTES", "_MAX_HEADER_ITEMS"):
        monkeypatch.setattr(container, limit, getattr(container, limit) // 100)
    assert len(he.load(he.dumps([tree["square"]] * 500), security=None)) == 500


@pytest.mark.slow
def test_keys_of_over_2_gb_stream():
    params = bfv.Parameters.preset(32768, 65537)
    shape = (17, 2, 18, 32768, 2)
    key = jnp.zeros(shape, jnp.uint32).at[-1, -1, -1, -1, 0].set(7)
    elements = range(3, 39, 2)
    keys = bfv.EvaluationKeys._make(
        params=params,
        _switching=dict.fromkeys(elements, key),
        _mask_seeds=dict.fromkeys(elements, jnp.zeros((17, 8, 1), jnp.uint32)),
        _fingerprint=jnp.ones(1, jnp.uint32),
    )
    sizes, (source, sink) = [], os.pipe()

    def send():
        with open(sink, "wb") as stream:
            he.save(SimpleNamespace(write=lambda x: sizes.append(stream.write(x))), keys)

    threading.Thread(target=send, daemon=True).start()
    with open(source, "rb") as stream:
        loaded = he.load(stream)
    assert sum(sizes) > 2**31
    assert max(sizes) <= 16 << 20
    assert loaded.elements == tuple(elements)
    assert jnp.array_equal(loaded._switching[29], key)


def test_what_cannot_be_saved_is_named_before_anything_is_written(tree):
    cycle = []
    cycle.append(cycle)
    cases = [
        ({"a": {1}}, r"set cannot be saved, and tree\['a'\]"),
        (collections.namedtuple("Pair", "a b")(1, SimpleNamespace()), r"tree\.b.*register a class"),
        (np.array([2**70]), "dtype object"),
        (np.ma.array([1]), "MaskedArray"),
        (jax.random.key(0), "dtype key"),
        (cycle, "contains itself"),
        ([[]] * 350_000, "he.stack"),
        ("x" * (16 << 20), "he.stack"),
        ([toy_parameters(t) for t in range(2, 259)], "at most 256"),
        (jax.eval_shape(lambda: tree["square"]), "leaves of the Ciphertext"),
        (jax.tree.map(lambda x: x * 0.5, tree["square"]), "leaves of the Ciphertext"),
    ]
    for value, message in cases:
        with pytest.raises(he.Error, match=message):
            he.save(buffer := io.BytesIO(), value)
        assert buffer.getvalue() == b""
    with pytest.raises(he.Error, match="traced"):
        jax.jit(he.dumps)(tree["square"])


def test_wrong_arguments(tree, tmp_path):
    with pytest.raises(he.Error, match=r"must be a path.*Ciphertext"):
        he.save(tree["square"], tmp_path / "file")
    with pytest.raises(he.Error, match="binary mode"):
        he.save(io.StringIO(), 1)
    with pytest.raises(he.Error, match="binary mode"):
        he.load(io.StringIO())
    with pytest.raises(he.Error, match="security=100"):
        he.load(he.dumps(1), security=100)
    with pytest.raises(FileNotFoundError, match="missing/file"):
        he.save(tmp_path / "missing" / "file", 1)


def test_seeds_expand_as_the_manual_says(tree):
    """With a ChaCha20 on Python integers, written from RFC 8439."""

    def block(seed, counter, row):
        start = [*struct.unpack("<12I", b"expand 32-byte k" + seed), counter, 1, row, 0]
        x = list(start)
        for diagonal in [0, 1] * 10:
            for column in range(4):
                a, b, c, d = (4 * r + (column + r * diagonal) % 4 for r in range(4))
                for i, j, k, bits in ((a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)):
                    x[i] = (x[i] + x[j]) % 2**32
                    x[k] = ((x[k] ^ x[i]) * (2**32 + 1) >> (32 - bits)) % 2**32
        return struct.pack("<16I", *((u + v) % 2**32 for u, v in zip(x, start, strict=True)))

    seed = safetensors.numpy.load(he.dumps(tree["pk"], seeded=True))["1.seeds"].tobytes()
    _, mask = Forgery(he.dumps(tree["pk"])).residues("0.residues").tolist()
    for row, q in enumerate((*tree["params"].moduli, *tree["params"].special_moduli)):
        stream = b"".join(block(seed, counter, row) for counter in range(6))
        assert mask[row] == [int.from_bytes(stream[24 * i :][:24], "little") % q for i in range(16)]


def test_the_format_has_a_place_for_every_field():
    """A new value or field, such as a form, must be added to the format and to jax_he.seal."""
    exported = (vars(module)[name] for module in (he, he.random, bfv) for name in module.__all__)
    classes = (x for x in exported if isinstance(x, type) and issubclass(x, Batched))
    assert {cls.__name__: {*cls._static, *cls._leaves} for cls in classes} == {
        "Key": {"_seed"},
        "IntegerArray": {"_may_be_cut", "_words", "valid"},
        "Poly": {"ring", "ntt_form", "_words"},
        "SecretKey": {"params", "_words", "_fingerprint"},
        "PublicKey": {"params", "_words", "_mask_seed", "_fingerprint"},
        "EvaluationKeys": {"params", "_switching", "_mask_seeds", "_fingerprint"},
        "Plaintext": {"params", "_words", "valid"},
        "Ciphertext": {"params", "ntt_form", "_words", "_tag"},
        "NttPlaintext": {"params", "_words", "valid", "_norm"},
        "Matrix": {"params", "rows", "columns", "_words", "valid", "_norm"},
        "CompressedCiphertext": {"params", "level", "_dropped", "_words", "_tag"},
        "SeededCiphertext": {"params", "_body", "_mask_seed", "_tag"},
    }
