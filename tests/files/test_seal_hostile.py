"""jax_he.seal on damaged and forged bytes, and on arguments that SEAL cannot take."""

import binascii
import dataclasses
import re
import struct
import sys
import tracemalloc

import jax
import numpy as np
import pytest
from support import need
from support.forgery import fuzz_cases

import jax_he as he
from files.seal_forgery import (
    ARRAY,
    DEGREE,
    SCALE,
    SIZE,
    compressed,
    enveloped,
    fuzz,
    patched,
    seeded,
)
from jax_he import bfv, seal
from jax_he.seal import _expansion

PRIMES = he.primes(16, [50, 50, 50])
PARAMS = bfv.Parameters(
    degree=16, moduli=PRIMES[:2], special_moduli=PRIMES[2:], plain_modulus=97, security=None
)
LOADERS = {
    "params": lambda data: seal.load_parameters(data, security=None),
    "sk": lambda data: seal.load_secret_key(data, PARAMS),
    "pk": lambda data: seal.load_public_key(data, PARAMS),
    "pt": lambda data: seal.load_plaintext(data, PARAMS),
    "ct": lambda data: seal.load_ciphertext(data, PARAMS),
    "relin": lambda data: seal.load_evaluation_keys(PARAMS, relin=data),
    "galois": lambda data: seal.load_evaluation_keys(PARAMS, galois=data),
}


@pytest.fixture(scope="module")
def values():
    rng = he.random.key(bytes(32))
    sk, pt = bfv.secret_key(PARAMS, rng=rng), bfv.encode(PARAMS, [1, 2, 3])
    return {
        "params": PARAMS,
        "sk": sk,
        "pk": bfv.public_key(sk, rng=rng),
        "pt": pt,
        "ct": bfv.encrypt(sk, pt, rng=rng),
        "relin": bfv.evaluation_keys(sk, rng=rng),
        "galois": bfv.evaluation_keys(sk, [1], relinearization=False, rng=rng),
    }


@pytest.fixture(scope="module")
def files(values):
    return {name: seal.dumps(value) for name, value in values.items()}


def test_the_published_zero_seed_streams():
    assert _expansion.blake2xb_blocks(bytes(64), range(1))[0].tobytes().hex() == "881fc3cb56026ecb"
    assert _expansion.shake256_blocks(bytes(64), range(1))[0].tobytes().hex() == "64ff78306d2ec7b3"


@pytest.mark.parametrize("compression", [None, "zlib", "zstd"])
@pytest.mark.parametrize("kind", LOADERS)
def test_truncations_are_refused(files, kind, compression):
    data = compressed(files[kind][16:], compression)
    assert seal.dumps(LOADERS[kind](data + bytes(9))) == files[kind]
    for length in [*range(0, len(data), 7), len(data) - 1]:
        with pytest.raises(he.FormatError, match="truncated"):
            LOADERS[kind](data[:length])
        with pytest.raises(he.FormatError, match="truncated"):
            LOADERS[kind](enveloped(data[16:length], data[5]))


@pytest.mark.parametrize("kind", LOADERS)
def test_each_loader_refuses_the_other_kinds(files, kind):
    for other in files.keys() - {kind}:
        with pytest.raises(he.FormatError, match=r"not |other|another"):
            LOADERS[kind](files[other])


FORGERIES = {
    "version 5.0.*Upgrade": ("ct", lambda d: enveloped(d[16:], version=(5, 0))),
    "version 3.5": ("ct", lambda d: enveloped(d[16:], version=(3, 5))),
    "version 9.6": ("ct", lambda d: patched(d, ARRAY + 3, 9, "B")),
    "compression mode 3": ("ct", lambda d: enveloped(d[16:], 3)),
    "size of 1152921504606846976 bytes": ("ct", lambda d: patched(d, 8, 2**60)),
    "several objects": ("ct", lambda d: d + d),
    "size as 1099511627776 polynomials": ("ct", lambda d: patched(d, SIZE, 2**40)),
    "size as 1 polynomials": ("ct", lambda d: patched(d, SIZE, 1)),
    "degree 1099511627776": ("ct", lambda d: patched(d, DEGREE, 2**40)),
    "scale nan": ("ct", lambda d: patched(d, SCALE, float("nan"), "<d")),
    "size as 2305843009213693952 words": ("ct", lambda d: patched(d, ARRAY + 16, 2**61)),
    "inner object gives its size as 99": ("ct", lambda d: patched(d, ARRAY + 8, 99)),
    "inner object is marked as compressed": ("ct", lambda d: patched(d, ARRAY + 5, 1, "B")),
    "correction factor is 5": (
        "ct",
        lambda d: enveloped(d[16:ARRAY] + struct.pack("<Q", 5) + d[ARRAY:], version=(4, 0)),
    ),
    "generator 3": ("ct", lambda d: seeded(d, generator=3)),
    "other parameters": ("ct", lambda d: patched(d, 16, 1)),
    f"{PRIMES[1]}, which is not reduced": ("ct", lambda d: patched(d, len(d) - 8, PRIMES[1])),
    f"not reduced modulo {PRIMES[2]}": ("relin", lambda d: patched(d, len(d) - 8, 2**64 - 1)),
    "not reduced modulo 97": ("pt", lambda d: patched(d, len(d) - 8, 97)),
    "17 coefficients": ("pt", lambda d: patched(d, 48, 17)),
    "has 1 digits.*need 2": (
        "relin",
        lambda d: enveloped(patched(d, 56, 1)[16 : 64 + (len(d) - 64) // 2]),
    ),
    "element 3 has 3 digits": ("galois", lambda d: patched(d, 64, 3)),
    "table of size 1099511627776": ("galois", lambda d: patched(d, 48, 2**40)),
    "1099511627776 moduli": ("params", lambda d: patched(d, 25, 2**40)),
    "degree is 24": ("params", lambda d: patched(d, 17, 24)),
    "33 is not prime": ("params", lambda d: patched(d, 49, 33)),
}


@pytest.mark.parametrize("message", FORGERIES)
def test_a_forgery_is_refused_by_its_cause(files, message):
    kind, forge = FORGERIES[message]
    with pytest.raises(he.Error, match=message):
        LOADERS[kind](forge(files[kind]))


def test_insecure_parameters_load_only_on_request(files):
    with pytest.raises(he.ParameterError, match=r"insecure at 128 bits.*security=None"):
        seal.load_parameters(files["params"])
    weak = patched(seal.dumps(bfv.Parameters.preset(4096, 65537)), 17, 2048)
    with pytest.raises(he.ParameterError, match=r"insecure.*allows 54"):
        seal.load_parameters(weak)
    assert seal.load_parameters(weak, security=None).degree == 2048


def peak_while_refusing(load, message):
    tracemalloc.start()
    try:
        with pytest.raises(he.FormatError, match=message):
            load()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("compression", ["zlib", "zstd"])
def test_a_compression_bomb_is_never_unpacked(files, compression):
    bomb = compressed(files["ct"][16:] + bytes(32 << 20), compression)
    assert peak_while_refusing(lambda: LOADERS["ct"](bomb), "compression bomb") < 1 << 20


@pytest.mark.parametrize("compression", ["zlib", "zstd"])
def test_a_table_of_well_formed_zero_keys_is_a_bomb(compression):
    params = bfv.Parameters.preset(4096, 65537)
    zeros = jax.tree.map(np.zeros_like, bfv.evaluation_keys(bfv.secret_key(params)))
    relin = seal.dumps(zeros)
    bomb = compressed(relin[16:48] + struct.pack("<Q", 100) + relin[56:] * 100, compression)
    peak = peak_while_refusing(lambda: seal.load_evaluation_keys(params, galois=bomb), "bomb")
    assert peak < 8 * len(bomb) + (4 << 20)


def test_a_huge_zstandard_window_is_refused(files):
    zstandard = need("zstandard")
    options = zstandard.ZstdCompressionParameters(window_log=24)
    stream = zstandard.ZstdCompressor(compression_params=options).compressobj()
    frame = stream.compress(files["ct"][16:]) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    with pytest.raises(he.FormatError, match="too much memory"):
        LOADERS["ct"](enveloped(frame + stream.flush(), 2))


@pytest.mark.parametrize("compression", ["zlib", "zstd"])
def test_what_we_compress_has_a_checksum(values, compression):
    need("zstandard" if compression == "zstd" else "zlib")
    data = bytearray(seal.dumps(values["ct"], compression=compression))
    data[-1] ^= 1
    with pytest.raises(he.FormatError, match="check"):
        LOADERS["ct"](data)


@pytest.mark.parametrize("kind", LOADERS)
def test_a_flipped_bit_is_refused_or_changes_nothing(files, kind):
    """Every bit, but in the large keys one of each byte. Only headers have bits to spare."""
    data, harmless = files[kind], set()
    headers = [match.start() for match in re.finditer(re.escape(data[:5]), data)]
    for bit in range(0, 8 * len(data), 1 if len(data) < 1000 else 7):
        try:
            value = LOADERS[kind](patched(data, bit // 8, data[bit // 8] ^ 1 << bit % 8, "B"))
        except he.Error:
            continue
        assert seal.dumps(value) == data
        harmless.add(bit // 8)
    # The minor version may become 7, and the reserved field is not always a checksum.
    assert harmless <= {start + offset for start in headers for offset in (4, 6, 7)}


def test_a_checksum_that_comes_out_as_zero_still_protects():
    def written(first):
        return patched(data, len(data) - 128, first)

    params = dataclasses.replace(PARAMS, plain_modulus=1 << 17)
    data = seal.dumps(bfv.encode_coefficients(params, [0]))
    covered = (bytes(x[16:64] + x[-128:]) for x in map(written, range(1 << 16)))
    first = [binascii.crc_hqx(x, 0xFFFF) for x in covered].index(0)
    data = seal.dumps(bfv.encode_coefficients(params, [first]))
    assert bfv.decode_coefficients(seal.load_plaintext(data, params))[0] == first
    with pytest.raises(he.FormatError, match="checksum"):
        seal.load_plaintext(written(first ^ 1), params)


def test_only_zstandard_data_needs_zstandard(values, files, monkeypatch):
    monkeypatch.setitem(sys.modules, "zstandard", None)
    assert seal.dumps(LOADERS["ct"](seal.dumps(values["ct"], compression="zlib"))) == files["ct"]
    with pytest.raises(he.Error, match="pip install zstandard"):
        LOADERS["ct"](enveloped(b"frame", 2))


def test_what_seal_cannot_take_is_refused(values, files):
    both = bfv.evaluation_keys(values["sk"], [1])
    fields = {"degree": 16, "plain_modulus": 97, "security": None}
    hybrid = bfv.Parameters(moduli=PRIMES[:1], special_moduli=PRIMES[1:], **fields)
    invalid = jax.jit(lambda x: bfv.encode(PARAMS, x))(np.array([1000]))
    mixed = values["ct"] + bfv.encrypt(bfv.secret_key(PARAMS), values["pt"])
    beyond = jax.jit(lambda xs, index: xs[index])(values["ct"][None], 1)
    cases = [
        (lambda: seal.dumps(mixed), "invalid.*different secret keys"),
        (lambda: seal.dumps(beyond), "invalid.*index out of range"),
        (lambda: seal.dumps(both), 'part="relin"'),
        (lambda: seal.dumps(values["relin"], part="galois"), "no galois key"),
        (lambda: seal.dumps(values["ct"], part="relin"), "does not apply"),
        (lambda: seal.dumps(values["ct"], compression="gzip"), "no compression 'gzip'"),
        (lambda: seal.dumps(values["pk"][None]), "no batches"),
        (lambda: seal.dumps([values["ct"]]), "is a list"),
        (lambda: seal.dumps(invalid), "invalid"),
        (lambda: jax.jit(seal.dumps)(values["ct"]), "traced"),
        (lambda: seal.dumps(hybrid), "2 special moduli"),
        (lambda: seal.dumps(bfv.Parameters(moduli=PRIMES, **fields)), "0 special moduli"),
        (lambda: seal.load_ciphertext(PARAMS, files["ct"]), "must be a Parameters"),
        (lambda: seal.load_parameters("parms.bin"), "pathlib.Path"),
        (lambda: seal.load_evaluation_keys(PARAMS), "relin="),
        (lambda: seal.load_parameters(he.dumps(PARAMS)), "he.load"),
    ]
    for call, message in cases:
        with pytest.raises(he.Error, match=message):
            call()


@pytest.mark.parametrize("compression", [None, "zlib", "zstd"])
@fuzz_cases
def test_fuzzing(files, compression, cases):
    fuzz(cases, files, LOADERS, compression)
