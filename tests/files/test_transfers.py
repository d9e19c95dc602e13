"""Residues on their way between bytes and the device. Bits in NumPy are the independent packer."""

import contextlib
import io
import math
import socket
import threading
import tracemalloc
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from support import run_python, same_bits, toy
from support.forgery import HONEST, Forgery, fuzz, load, pack, xxh128

import jax_he as he
from files.test_loading_cost import no_new_programs
from jax_he import bfv
from jax_he._files import checksums, slicing, sources, transfers, writing
from jax_he._files.packed_words import PackedWords
from jax_he._ops.packing import Packing

MODULI = [2, 3, 2**31 + 1, 2**32, 2**43 - 9, 2**63 + 1, 2**64]


def random_residues(batch, moduli, degree):
    largest = np.array([q - 1 for q in moduli], np.uint64)[:, None]
    shape = (*batch, len(moduli), degree)
    return np.random.default_rng(0).integers(largest, size=shape, dtype=np.uint64, endpoint=True)


def as_words(residues):
    return residues[..., None].view(np.uint32)


@pytest.fixture
def small_pieces(monkeypatch):
    """So that small values take many pieces, reuse their buffers, and go through the threads."""
    monkeypatch.setattr(transfers, "_PIECE_SIZES", (64, 256))
    monkeypatch.setattr(transfers, "_MOST_ON_HOST", 64)
    monkeypatch.setattr(transfers, "_GROUP", 4)
    monkeypatch.setattr(writing, "_BYTES_FOR_EACH_JOB", 1000)
    monkeypatch.setattr(sources, "_BYTES_FOR_EACH_THREAD", 100)
    monkeypatch.setattr(checksums, "_BYTES_WORTH_A_THREAD", 100)


@pytest.fixture(params=["in pieces", "on the host"])
def either_way(request):
    if request.param == "in pieces":
        request.getfixturevalue("small_pieces")


def test_files_are_within_2_percent_of_their_information():
    params = bfv.Parameters.preset(4096, 65537)
    sk, pt = bfv.secret_key(params), bfv.encode(params, [[1, 2, 3], [4, 5, 6]])
    q = params.degree * sum(map(math.log2, params.moduli))
    qp = q + params.degree * math.log2(*params.special_moduli)
    keys, digits = bfv.evaluation_keys(sk, [1]), len(params.moduli)
    cases = [
        (bfv.encrypt(sk, pt)[0], False, 2 * q),
        (bfv.encrypt_seeded(sk, pt), False, 2 * q),
        (he.ntt(pt), False, 2 * q),
        (sk, False, qp),
        (bfv.public_key(sk), False, 2 * qp),
        (bfv.public_key(sk), True, qp),
        (keys, False, 4 * digits * qp),
        (keys, True, 2 * digits * qp),
    ]
    for value, seeded, bits in cases:
        assert bits < 8 * len(he.dumps(value, seeded=seeded, allow_secret=True)) < 1.02 * bits


@pytest.mark.parametrize(("batch", "degree"), [((3, 5), 1), ((11,), 8), ((9,), 64), ((2,), 256)])
def test_pieces_join_to_the_stream_of_the_manual(either_way, batch, degree):
    residues = random_residues(batch, MODULI, degree)
    data = he.dumps(PackedWords(jax.device_put(as_words(residues)), MODULI))
    assert np.array_equal(Forgery(data).tensors["0.residues"], pack(residues, MODULI))
    reader = SimpleNamespace(read=io.BytesIO(data).read)
    strided = memoryview(np.frombuffer(data, np.uint8).repeat(2)[::2])
    for source in (data, bytearray(data), strided, io.BytesIO(data), reader):
        assert np.array_equal(he.load(source).words, as_words(residues))


@pytest.mark.parametrize("degree", [1, 2, 128])
def test_the_host_packs_every_width(degree):
    moduli = [2**width for width in range(1, 65)]
    residues = random_residues((3,), moduli, degree)
    data = he.dumps(PackedWords(as_words(residues), moduli))
    assert np.array_equal(Forgery(data).tensors["0.residues"], pack(residues, moduli))
    assert np.array_equal(he.load(data).words, as_words(residues))


@pytest.mark.parametrize("place", [(0, 1, 0), (4, 4, 17), (8, 5, 63)])
def test_a_residue_is_checked_in_every_piece(either_way, place):
    residues, q = random_residues((9,), MODULI, 64), MODULI[place[1]]
    file = Forgery(he.dumps([PackedWords(as_words(residues), MODULI), np.arange(3, dtype="u1")]))
    residues[place] = q
    file.edit(file.tree["items"][0], lambda _: residues)
    with pytest.raises(he.FormatError, match=f"residue {q}, which is not reduced modulo {q}"):
        he.load(forged := file.signed())
    with pytest.raises(he.FormatError, match="checksum of the data"):
        he.load(forged[:-1] + bytes([forged[-1] ^ 1]))
    with pytest.raises(he.OperandTypeError, match="not reduced"):
        he.dumps(PackedWords(as_words(residues), MODULI))


@pytest.mark.parametrize(
    "change",
    [{"degree": n} for n in (0, 6, 1 << 18)]
    + [{"moduli": x} for x in ([], [1], [2**64 + 1], [2.0], [2] * 129)],
    ids=lambda change: str(change)[:30],
)
def test_packed_words_have_a_layout_that_the_kernels_take(change):
    file = Forgery(he.dumps(PackedWords(np.zeros((1, 4, 2), np.uint32), [2])))
    file.tree.update(change)
    with pytest.raises(he.FormatError, match="No words are packed"):
        he.load(file.signed())


def test_every_lane_of_a_large_file_is_in_its_checksum():
    random = np.random.default_rng(0)
    data = he.dumps([random.bytes(count) for count in (5_000_001, 7, 18_000_000)])
    assert data[-16:] == xxh128(data[:-16]).digest()
    assert len(he.load(data)[2]) == 18_000_000
    for place in range(3 << 20, len(data), 4 << 20):
        (flipped := bytearray(data))[place] ^= 1
        with pytest.raises(he.FormatError, match="checksum of the data"):
            he.load(flipped)


def test_fuzzing_in_many_pieces(small_pieces):
    words = PackedWords(as_words(random_residues((3,), MODULI, 32)), MODULI)
    fuzz(100, he.dumps([words, load(HONEST)["keys"]]))


def test_a_polynomial_that_was_cut_short_is_not_saved():
    ct = load(HONEST)["square"]
    with pytest.raises(he.OperandTypeError, match="2 rows of 8 residues"):
        he.dumps(ct._replace(_words=np.asarray(ct._words)[..., :8, :]))


def test_whole_words_come_from_several_buffers_and_go_back(either_way):
    residues = random_residues((5,), MODULI, 32)
    packing = Packing.whole_words(32, MODULI)

    def unpacked(parts):
        with contextlib.closing(sources.Memory(parts)) as source:
            return transfers.unpacked(source.take, packing, (*residues.shape, 2), "The batch")

    words = unpacked([b"", *(memoryview(b"odd" + x.tobytes())[3:] for x in residues)])
    assert np.array_equal(words, as_words(residues))
    assert b"".join(transfers.packed(words, packing)) == residues.tobytes()
    residues[3, 4, 5] = 2**64 - 1
    with pytest.raises(he.FormatError, match=f"The batch holds the residue {2**64 - 1}"):
        unpacked([residues])


def test_large_batches_of_new_shapes_cost_no_program():
    def trip(count, moduli):
        words = as_words(random_residues((count,), moduli, 4096))
        loaded = he.load(he.dumps(PackedWords(jax.device_put(words), moduli))).words
        assert np.array_equal(loaded, words)

    trip(57, MODULI[2:5])  # A GPU unpacks 5 to 8 pieces with one program.
    with no_new_programs():
        for count in (43, 50, 61):
            trip(count, MODULI[2:5])
        trip(100, MODULI[:2])


@pytest.mark.quick
def test_a_loaded_array_is_its_own_and_free_to_move(either_way):
    residues = random_residues((9,), MODULI, 64)
    buffer = bytearray(he.dumps(PackedWords(as_words(residues), MODULI)))
    words = he.load(buffer).words
    buffer.clear()
    for _ in range(3):  # These reuse all that the first load has freed.
        he.load(he.dumps(PackedWords(0 * as_words(residues), MODULI)))
    assert not words.committed
    assert np.array_equal(jax.jit(lambda x: x + 1, donate_argnums=0)(words), as_words(residues) + 1)


@pytest.mark.parametrize(
    "spec", [jax.P("x"), jax.P(None, "x"), jax.P("y", None, None, "x"), jax.P()]
)
def test_any_sharding_is_saved_in_parts(monkeypatch, spec):
    words = as_words(random_residues((6, 2), MODULI, 8))
    mesh = jax.make_mesh((2, 2), ("x", "y"), devices=jax.devices("cpu"))
    whole, sharded = he.dumps([PackedWords(words, MODULI)]), jax.NamedSharding(mesh, spec)
    monkeypatch.setattr(slicing, "_PART_BYTES", 2000)
    with jax.set_mesh(mesh):
        on_mesh = jax.device_put(words, sharded)
        assert he.dumps([PackedWords(on_mesh, MODULI)]) == whole
        assert np.array_equal(he.load(he.dumps(on_mesh)), words)
        assert np.array_equal(he.load(whole)[0].words, words)


@pytest.mark.quick
def test_files_work_while_tracing_and_on_the_reference(either_way):
    data = he.dumps(ct := he.stack([load(HONEST)["square"]] * 3))

    def traced(x):
        assert he.dumps(ct) == data
        assert same_bits(load(data), ct)
        return x

    jax.jit(jax.vmap(traced)).trace(np.ones(2))
    mesh = jax.make_mesh((2,), ("x",), devices=jax.devices("cpu")[:2])
    with jax.set_mesh(mesh):
        mapped = jax.shard_map(jax.vmap(traced), in_specs=jax.P(), out_specs=jax.P())
        jax.jit(mapped).trace(np.ones(2))
    with jax.transfer_guard_host_to_device("disallow"):
        assert same_bits(load(data), ct)
    with he.backend("reference"):
        assert he.dumps(load(data)) == data


def test_a_socket_carries_trees_one_after_another():
    ct = load(HONEST)["square"]
    sender, receiver = socket.socketpair()
    with sender, receiver:
        he.save(sender, ct)
        he.save(sender, "next")
        assert same_bits(load(receiver), ct)
        assert he.load(receiver) == "next"


def large_values(count):
    """A batch of ciphertexts, the same across devices, seeded keys and an array."""
    client, mesh = toy(), jax.make_mesh((2,), ("x",), devices=jax.devices("cpu")[:2])
    singles = bfv.encrypt(client.sk, bfv.encode(client.params, [1])), bfv.public_key(client.sk)
    ct, pk = jax.tree.map(lambda x: np.broadcast_to(x, (count, *x.shape)).copy(), singles)
    sharded = jax.device_put(ct, jax.NamedSharding(mesh, jax.P("x")))
    return [jax.device_put(ct), sharded, jax.device_put(pk), ct._words.T]


def test_saving_allocates_nothing_in_proportion_to_the_data(monkeypatch):
    """Tracing sees NumPy's and Python's memory. JAX's is counted at each write."""
    monkeypatch.setattr(transfers, "_PIECE_SIZES", (1 << 15,))
    monkeypatch.setattr(transfers, "_MOST_ON_HOST", 1 << 15)
    monkeypatch.setattr(slicing, "_PART_BYTES", 1 << 18)
    values = large_values(22_000)
    sender, receiver = socket.socketpair()
    most_in_jax, received = 0, 0

    def in_jax():
        """A view of a GPU's array takes no memory, but is counted."""
        return sum(x.nbytes for x in jax.live_arrays())

    def drain():
        nonlocal received
        buffer = bytearray(1 << 16)
        while count := receiver.recv_into(buffer):
            received += count

    def write(data):
        nonlocal most_in_jax
        most_in_jax = max(most_in_jax, in_jax() - before)

    size = len(he.dumps(values[:1] + values[2:], seeded=True))  # Compiling is not counted.
    (thread := threading.Thread(target=drain)).start()
    tracemalloc.start()
    try:
        with sender:
            he.save(sender, values, seeded=True)
        before = in_jax()
        he.save(SimpleNamespace(write=write), values[::2], seeded=True)
        most_on_host = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        thread.join()
        receiver.close()
    assert received > size > 32 << 20
    assert 0 < most_in_jax < 4 << 20
    assert most_on_host < 4 << 20


@pytest.mark.slow
def test_saving_and_loading_work_while_python_exits():
    script = (
        "import atexit, numpy as np, jax_he as he\n"
        "atexit.register(lambda: print(he.load(he.dumps(np.ones(1 << 20))).sum()))"
    )
    assert run_python("-c", script).split() == [str(2.0**20)]
