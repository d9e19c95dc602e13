"""SEAL's objects in files, streams, base64, Pyfhel's prefix and batches, honest and forged."""

import base64
import binascii
import io
import itertools
import random
import struct
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from support import need
from support.forgery import fuzz_cases

import jax_he as he
from files.real_seal import Client, our_words, words
from files.seal_forgery import ARRAY, compressed, enveloped, mutated, patched, seeded
from jax_he import bfv, seal
from jax_he.seal import _batches, _checksum, _levels

# What Pyfhel 3.5 puts before its parameters: for BFV, and for CKKS at a scale of 2^30.
PYFHEL_BFV = bytes.fromhex("80000000 0000000000000000 000000000000f03f")
PYFHEL_CKKS = bytes.fromhex("80000000 0300000000000000 3c000000 28000000 3c000000 000000000000d041")


class Trickle(io.RawIOBase):
    """Like a socket, it cannot seek, and gives a few bytes at a time."""

    def __init__(self, data):
        self.source = io.BytesIO(data)

    def readinto(self, buffer):
        return self.source.readinto(memoryview(buffer)[:7])


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    """What real SEAL saved, and the words that it holds."""
    client = Client(tmp_path_factory.mktemp("seal"), 16, [50, 50, 50], 97)
    cts = [client.encrypt(client.values(i)) for i in range(3)]
    half = client.dumps(client.encryptor.encrypt_symmetric(client.encode(client.values(3))))
    parms = client.dumps(client.parms)
    return SimpleNamespace(
        client=client,
        parms=parms,
        params=seal.load_parameters(parms, security=None),
        relin=client.dumps(client.keygen.create_relin_keys()),
        galois=client.dumps(client.keygen.create_galois_keys([3])),
        cts=[*map(client.dumps, cts), half],
        words=[*map(words, cts), words(client.load("Ciphertext", half))],
    )


@pytest.fixture(scope="module")
def plain(sent):
    """The same ciphertexts, whole and uncompressed."""
    return [seal.dumps(seal.load_ciphertext(data, sent.params)) for data in sent.cts]


def rows(batch):
    return np.reshape(np.array(our_words(batch), np.uint64), (len(batch), -1)).tolist()


FORMS = {
    "str": lambda data: base64.b64encode(data).decode(),
    "bytes": base64.b64encode,
    "lines": base64.encodebytes,
    "Windows": lambda x: b"\xef\xbb\xbf\r\n" + base64.encodebytes(x).replace(b"\n", b"\r\n"),
    "text file": lambda data: io.StringIO(base64.encodebytes(data).decode()),
    "binary file of text": lambda data: io.BytesIO(base64.b64encode(data)),
    "file": io.BytesIO,
    "pipe": Trickle,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_reads_like_bytes(sent, form):
    assert seal.load_parameters(form(sent.parms), security=None) == sent.params
    assert our_words(seal.load_ciphertext(form(sent.cts[0]), sent.params)) == sent.words[0]
    assert rows(seal.load_ciphertexts(form(b"".join(sent.cts)), sent.params)) == sent.words
    assert rows(seal.load_ciphertexts(list(map(form, sent.cts)), sent.params)) == sent.words
    both = form(sent.relin + sent.galois)
    assert seal.load_evaluation_keys(sent.params, both, both).elements == (3,)
    assert seal.load_parameters(form(PYFHEL_BFV + sent.parms), security=None) == sent.params


@pytest.mark.parametrize("stream", [io.BytesIO, Trickle])
def test_a_stream_is_read_in_turn(sent, stream):
    objects = [sent.parms, *sent.cts, sent.relin]
    file = stream(b"".join(objects) + b"the rest")
    params = seal.load_parameters(file, security=None)
    assert our_words(seal.load_ciphertext(file, params)) == sent.words[0]
    assert rows(seal.load_ciphertexts(file, params, count=3)) == sent.words[1:]
    seal.load_evaluation_keys(params, relin=file)
    assert file.read() == b"the rest"
    with pytest.raises(he.FormatError, match="at its end"):
        seal.load_ciphertext(file, params)
    assert seal.split(stream(b"".join(objects) + bytes(40))) == objects


def test_lines_of_base64_are_several_objects(sent):
    objects = [enveloped(bytes(size)) for size in (0, 1, 2, 3)]
    assert seal.split("\n".join(map(FORMS["str"], objects))) == objects


def test_paths(sent, tmp_path):
    batch = seal.load_ciphertexts(sent.cts, sent.params)
    seal.save(path := tmp_path / "batch", batch)
    assert rows(seal.load_ciphertexts(path, sent.params)) == sent.words
    seal.save(path, seal.load_secret_key(sent.client.dumps(sent.client.sk), sent.params))
    assert path.stat().st_mode & 0o777 == 0o600
    assert our_words(seal.load_secret_key(path, sent.params)) == words(sent.client.sk.data())
    with path.open(encoding="utf-8") as text, pytest.raises(he.Error, match="binary mode"):
        seal.load_secret_key(text, sent.params)


def test_a_pyfhel_context_states_the_scale(tmp_path):
    client = Client(tmp_path, 8192, [60, 40, 60], None, scheme="CKKS")
    parms = client.dumps(client.parms)
    assert seal.load_parameters(parms).scale == 2**40
    assert seal.load_parameters(PYFHEL_CKKS + parms).scale == 2**30
    assert seal.load_parameters(PYFHEL_CKKS + parms, scale=2**35).scale == 2**35
    for senseless in (float("nan"), float("inf"), -1, 1, 4, 2.0**60):
        assert (
            seal.load_parameters(patched(PYFHEL_CKKS, 24, senseless, "<d") + parms).scale == 2**40
        )


@pytest.mark.parametrize("minor", [5, 255])
def test_a_later_seal_4_loads_while_its_layout_stays(sent, minor):
    body = need("zstandard").ZstdDecompressor().decompressobj().decompress(sent.cts[3][16:])
    later = body.replace(sent.cts[3][:5], sent.cts[3][:4] + bytes([minor]))
    assert later != body
    data = enveloped(later, version=(4, minor))
    assert our_words(seal.load_ciphertext(data, sent.params)) == sent.words[3]
    with pytest.raises(he.FormatError, match=f"version 4.{minor}.*upgrade"):
        seal.load_ciphertext(enveloped(later + bytes(8), version=(4, minor)), sent.params)


@pytest.mark.parametrize("compression", [None, "zlib", "zstd"])
def test_seal_reads_a_batch_in_turn(sent, compression):
    batch = seal.load_ciphertexts(sent.cts, sent.params)
    objects = seal.split(data := seal.dumps(batch.reshape(2, 2), compression=compression))
    assert [words(sent.client.load("Ciphertext", x)) for x in objects] == sent.words
    assert rows(seal.load_ciphertexts(data + bytes(20), sent.params)) == sent.words


def test_ciphertexts_that_straddle_the_pieces_of_a_transfer(monkeypatch):
    api, params = need("seal"), seal.default_parameters(4096, 65537)
    parms = api.EncryptionParameters(api.scheme_type.bfv)
    parms.load_bytes(seal.dumps(params))
    context = api.SEALContext(parms)
    encryptor = api.Encryptor(context, api.KeyGenerator(context).create_public_key())
    pairs = (encryptor.encrypt(api.Plaintext("1")) for _ in range(4))
    theirs = [api.Evaluator(context).square(ct).to_string() for ct in pairs]
    monkeypatch.setattr(_batches, "_BYTES_WORTH_PIPELINING", 0)
    ours = seal.split(data := seal.dumps(seal.load_ciphertexts(theirs, params)))
    assert [context.from_cipher_str(x).to_string() for x in ours] == theirs
    assert seal.dumps(seal.load_ciphertexts(data, params)) == data
    for count in (2, 3, 4):
        place = count * len(ours[0]) - 8
        with pytest.raises(he.FormatError, match="checksum"):
            seal.load_ciphertexts(patched(data, place, data[place] ^ 1, "B"), params)


def test_a_batch_that_threads_check_is_its_ciphertexts_in_order():
    params = bfv.Parameters.preset(4096, 65537)
    batch = bfv.encrypt(bfv.secret_key(params), bfv.encode(params, np.arange(100)[:, None]))
    assert seal.dumps(batch) == b"".join(map(seal.dumps, batch))


def test_the_checksum_is_a_crc_of_the_folded_bytes():
    data = np.random.default_rng(0).integers(0, 256, 5000, np.uint8)
    folded = bytearray(1016)
    for place, byte in enumerate(data.tolist()):
        folded[place % 1016] ^= byte
    for cuts in ([], [8], [1016, 1020], [3, 3000, 4999]):
        found = _checksum.checksum(b"fields", np.split(data, cuts))
        assert found == binascii.crc_hqx(b"fields" + folded, 0xFFFF)


def test_a_flipped_bit_in_a_batch_is_refused_or_changes_nothing(sent, plain):
    data, start = b"".join(plain[:2]), len(plain[0])
    for bit in range(8 * start, 8 * len(data), 11):
        damaged = patched(data, bit // 8, data[bit // 8] ^ 1 << bit % 8, "B")
        try:
            assert rows(seal.load_ciphertexts(damaged, sent.params)) == sent.words[:2]
        except he.Error:
            continue
        assert bit // 8 - start in (4, 6, 7, ARRAY + 4)


def test_what_is_refused(sent, plain):
    x = seal.load_ciphertext(plain[0], sent.params)
    unreduced = patched(patched(plain[1], ARRAY + 6, 0, "H"), len(plain[1]) - 8, 2**50)
    text = FORMS["str"](plain[0])
    cases = [
        ([], {}, "no ciphertext"),
        (b"", {}, "no ciphertext"),
        (plain, {"count": 3}, "the list has 4"),
        (plain[0], {"count": 0}, "not positive"),
        (b"".join(plain), {"count": 3}, "More data follows"),
        (b"".join(plain), {"count": 10**15}, "ends after 4 of"),
        (io.BytesIO(b"".join(plain)[:-1]), {}, "truncated"),
        (io.BytesIO(plain[0] + bytes(16) + plain[1]), {}, "bytes 0000"),
        (Trickle(patched(plain[0], 8, 2**60)), {}, "no such object has"),
        ([plain[0], unreduced], {}, "not reduced"),
        ([plain[0], sent.relin], {}, "In ciphertext 1"),
        ([plain[0], seal.dumps(bfv.mod_switch(x))], {}, "Ciphertext 1 has size 2, level 1"),
        (
            [plain[0], patched(patched(plain[1], ARRAY + 6, 0, "H"), 48, 1, "B")],
            {},
            "ntt_form=True",
        ),
        (text[:-3], {}, "truncated or is not base64"),
        (text[:40] + "é" + text[40:], {}, "not base64"),
        (f'"{text}"', {}, "not base64"),
        (SimpleNamespace(read=lambda count: None), {}, "would block"),
        ([plain], {}, "got a list"),
    ]
    for data, options, message in cases:
        with pytest.raises(he.Error, match=message):
            seal.load_ciphertexts(data, sent.params, **options)


def test_a_batch_of_zeros_is_a_bomb():
    params = seal.default_parameters(4096, 65537)
    fields = _levels.level_id(params, 2) + struct.pack("<BQQQd", 0, 2, 4096, 2, 1)
    zeros = compressed(fields + enveloped(struct.pack("<Q", 4 * 4096) + bytes(32 * 4096)), "zlib")
    assert not any(our_words(seal.load_ciphertext(zeros, params)))
    with pytest.raises(he.FormatError, match="compression bomb"):
        seal.load_ciphertexts(zeros * 100, params)


def test_a_stream_s_claim_reserves_no_memory(sent, tmp_path):
    (path := tmp_path / "keys").write_bytes(patched(sent.relin, 8, 2**60))
    tracemalloc.start()
    try:
        with path.open("rb") as file, pytest.raises(he.FormatError, match="truncated"):
            seal.load_evaluation_keys(sent.params, relin=file)
        assert tracemalloc.get_traced_memory()[1] < 17 << 20
    finally:
        tracemalloc.stop()


@fuzz_cases
def test_fuzzing(sent, plain, cases):
    """Each input is refused with our error, or holds a value that can be written and read again."""
    chance, refused = random.Random(0), 0
    batches = map(b"".join, ([*plain[:2], seeded(plain[2]), plain[3]], sent.cts))
    corpus = [(lambda x: seal.load_ciphertexts(x, sent.params), data) for data in batches]
    corpus.append((lambda x: seal.load_parameters(x, security=None), PYFHEL_CKKS + sent.parms))
    forms = list(itertools.product([bytes, base64.encodebytes], [bytes, io.BytesIO, Trickle]))
    for _ in range(cases):
        (load, data), (encode, form) = chance.choice(corpus), chance.choice(forms)
        data = (
            mutated(encode(data), chance) if chance.randrange(2) else encode(mutated(data, chance))
        )
        try:
            again = seal.dumps(load(form(data)))
        except he.Error:
            refused += 1
            continue
        assert seal.dumps(load(again)) == again
    assert 0.5 * cases < refused < cases
