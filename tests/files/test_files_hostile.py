"""he.load on damaged files, and on forged ones whose checksums are right."""

import gzip
import io
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from support.forgery import CKKS, HONEST, VERSION_1, Forgery, fuzz, fuzz_cases, load

import jax_he as he
from jax_he import bfv, seal


def with_last(value):
    def edit(tensor):
        tensor.flat[-1] = value
        return tensor

    return edit


def test_the_forger_can_sign_an_honest_file():
    assert he.dumps(load(Forgery().signed()), allow_secret=True) == he.dumps(
        load(HONEST), allow_secret=True
    )


def test_every_flipped_byte_is_refused():
    data = he.dumps(load(HONEST)["square"])
    start = 8 + int.from_bytes(data[:8], "little")
    for index in range(len(data)):
        flipped = bytearray(data)
        flipped[index] ^= 1 << index % 8
        with pytest.raises(he.FormatError, match="checksum" if index >= start else "damaged"):
            load(flipped)


def test_every_truncation_is_refused():
    data = he.dumps(load(HONEST)["square"])
    for length in range(len(data)):
        unseekable = SimpleNamespace(read=io.BytesIO(data[:length]).read)
        for source in (data[:length], unseekable):
            with pytest.raises(he.FormatError, match="truncated"):
                load(source)


def as_64_bits(file, name):
    file.tensors[name], file.dtypes[name] = file.residues(name), "U64"


def first_key(file):
    return file["keys"]["keys"][0]


FORGERIES = {
    "format version 3.*upgrade": lambda f: f.metadata.update(version="3"),
    "checksum of the header": lambda f: f.metadata.update(version="1"),
    "no valid 'tag'": lambda f: f["square"].pop("tag"),
    r"must be \[2, 3, 5 words": lambda f: f.edit(f["seeded"], lambda x: x[:1], "tag"),
    r"shaped \[1\], but must be \[\]": lambda f: f.edit(
        f["keys"], lambda x: x[None], "fingerprint"
    ),
    r"must be \[1, 2, 3 words": lambda f: f.edit(f["matrix"], lambda x: x[0], "norm"),
    "not reduced modulo 97": lambda f: f.edit(f["pt"], with_last(97)),
    "residue 1125899906842623": lambda f: f.edit(f["square"], with_last(2**50 - 1)),
    "dtype U64, not": lambda f: as_64_bits(f, f["square"]["residues"]),
    "packed words of 1 to 3 primes": lambda f: f.tensors.update(
        {f["square"]["residues"]: np.zeros((3, 49), np.uint32)}
    ),
    "not reduced modulo 1125": lambda f: f.edit(
        first_key(f), with_last(f.parameters[0]["special_moduli"][-1])
    ),
    r"must be \[\.\.\., 2 digits": lambda f: f.edit(first_key(f), lambda x: x[:1]),
    "2 to 16 polynomials": lambda f: f.edit(f["square"], lambda x: x[:1]),
    "1 to 3 primes": lambda f: f.edit(f["square"], lambda x: x.repeat(2, 1)),
    "16 coefficients": lambda f: f.edit(f["sk"], lambda x: x[..., :8]),
    r"must be \[2, 3, 32 bytes": lambda f: f.edit(f["seeded"], lambda x: x[:1], "seeds"),
    "boolean has the value 2": lambda f: f.edit(f["pt"], lambda x: x.view("u1") * 2, "valid"),
    "dtype I32": lambda f: f.dtypes.update({f["sk"]["residues"]: "I32"}),
    "4 is not a Galois element": lambda f: first_key(f).update(element=4),
    "two keys for the element 3": lambda f: first_key(f).update(element=3),
    "used twice": lambda f: f["polys"]["items"].append(f["sk"]),
    "no part of the tree": lambda f: f["polys"]["items"].pop(),
    "cannot belong to Ring": lambda f: f["sk"].update(parameters=f["ring"]["parameters"]),
    "no parameter set -1": lambda f: f["sk"].update(parameters=-1),
    "scheme 'tfhe'": lambda f: f.parameters[0].update(type="tfhe"),
    "invalid parameters.*33 is not prime": lambda f: f.parameters[0].update(moduli=[33]),
    "insecure at 128": lambda f: f.parameters[0].update(security=128),
    "at most 256": lambda f: f.parameters.extend(f.parameters[:1] * 256),
    "type 'pickle'": lambda f: f["sk"].update(type="pickle"),
    "claims the bytes": lambda f: f.lies.update({f["sk"]["residues"]: {"shape": [2**40]}}),
    "impossible size": lambda f: f.lies.update({f["sk"]["residues"]: {"shape": [0, 2**62, 9]}}),
}


@pytest.mark.parametrize("message", FORGERIES)
def test_a_forgery_is_refused_by_its_cause(message):
    FORGERIES[message](file := Forgery())
    with pytest.raises(he.Error, match=message):
        load(file.signed())


def test_version_1_has_its_own_checksum_and_range_check():
    with pytest.raises(he.FormatError, match="checksum of the data"):
        load(VERSION_1[:-40] + bytes([VERSION_1[-40] ^ 1]) + VERSION_1[-39:])
    file = Forgery(VERSION_1)
    file.edit(file["square"], with_last(2**64 - 1))
    with pytest.raises(he.FormatError, match="residue 18446744073709551615"):
        load(file.signed())


def test_the_caller_sets_the_least_security_and_not_the_file():
    with pytest.raises(he.ParameterError, match=r"insecure at 128 bits.*security=None"):
        he.load(HONEST)
    params = bfv.Parameters.preset(4096, 65537)
    with pytest.raises(he.ParameterError, match="insecure at 192 bits"):
        he.load(he.dumps(params), security=192)
    file = Forgery(he.dumps(params))
    file.parameters[0]["degree"] = 2048
    with pytest.raises(he.ParameterError, match=r"insecure.*allows 54"):
        he.load(file.signed())
    assert he.load(he.dumps(bfv.Parameters.preset(4096, 65537, security=192))).security == 192


def prefixed(text):
    return len(text).to_bytes(8, "little") + text


def test_other_files_are_named():
    cases = [
        (seal.dumps(bfv.Parameters.preset(4096, 65537)), "jax_he.seal"),
        (safetensors.numpy.save({"x": np.ones(2)}), "safetensors package"),
        (gzip.compress(bytes(1 << 20), mtime=1), "compressed"),
        (HONEST + HONEST, "several trees"),
        (prefixed(b"[" * 100_000), "not valid JSON"),
        (prefixed(b"[" + b"[]," * 1_000_000 + b"0]"), "2000001 items"),
        (prefixed(b"1" * 100_000), "not valid JSON"),
    ]
    for data, message in cases:
        with pytest.raises(he.FormatError, match=message):
            load(data)
    file = Forgery(he.dumps(None))
    for _ in range(70):
        file.tree = {"type": "list", "items": [file.tree]}
    with pytest.raises(he.FormatError, match="nested"):
        load(file.signed())


def test_a_lying_size_reserves_no_memory():
    file, size = Forgery(he.dumps(np.zeros(1, np.uint8))), 1 << 47
    file.lies["0.array"] = {"shape": [size], "data_offsets": [16, 16 + size]}
    file.lies["file_xxh128"] = {"data_offsets": [16 + size, 32 + size]}
    tracemalloc.start()
    try:
        with pytest.raises(he.FormatError, match=f"truncated.*size of {size // 10**6}"):
            load(file.signed())
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
    with pytest.raises(he.FormatError, match=r"memory|truncated"):
        load(SimpleNamespace(read=io.BytesIO(file.signed()).read))


@fuzz_cases
@pytest.mark.parametrize(
    "honest", [VERSION_1, HONEST, CKKS], ids=["version 1", "version 2", "ckks"]
)
def test_fuzzing_past_the_checksums(cases, honest):
    fuzz(cases, honest)
