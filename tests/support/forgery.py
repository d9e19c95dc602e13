"""Files that are taken apart, edited and given new checksums, by hand or at random."""

import copy
import hashlib
import json
import os
import random

import numpy as np
import pytest
import safetensors.numpy
import xxhash

import jax_he as he
from support import ROOT

# Raise it for a long run; the cases are the same each time.
FUZZ_CASES = int(os.environ.get("JAX_HE_FUZZ_CASES", "1500"))
# The first few cases, and in the slow tier all of them.
fuzz_cases = pytest.mark.parametrize(
    "cases", [150, pytest.param(FUZZ_CASES, marks=pytest.mark.slow)]
)

DATA = ROOT / "tests" / "data"
VERSION_1, HONEST = ((DATA / f"version-{n}.safetensors").read_bytes() for n in (1, 2))
CKKS = (DATA / "ckks-2.safetensors").read_bytes()


def _bits(words, count):
    """[..., n] to [..., n, count], lowest first."""
    return words[..., None] >> np.arange(count, dtype=words.dtype) & 1


def _numbers(bits):
    return (bits.astype(np.uint64) << np.arange(bits.shape[-1], dtype=np.uint64)).sum(-1)


def pack(residues, moduli):
    """[..., limbs, N] as the manual describes, bit by bit."""
    *batch, _, degree = residues.shape
    rows = []
    for row, q in zip(np.moveaxis(residues, -2, 0), moduli, strict=False):
        bits = _bits(row.astype(np.uint64), width := (q - 1).bit_length())
        bits = bits.reshape(*batch, degree * width)
        padded = np.pad(bits, [(0, 0)] * len(batch) + [(0, -degree * width % 32)])
        rows.append(_numbers(padded.reshape(*batch, padded.shape[-1] // 32, 32)))
    return np.concatenate(rows, -1).astype(np.uint32)


def unpack(words, degree, moduli):
    *batch, length = words.shape
    bits, rows = _bits(words, 32).reshape(*batch, 32 * length), []
    while bits.shape[-1]:
        width = (moduli[len(rows)] - 1).bit_length()
        rows.append(_numbers(bits[..., : degree * width].reshape(*batch, degree, width)))
        bits = bits[..., -(-degree * width // 32) * 32 :]
    return np.stack(rows, -2)


def xxh128(data):
    """Version 2's checksum, as the manual describes it."""
    blocks = [data[start : start + (4 << 20)] for start in range(0, len(data), 4 << 20)]
    lanes = [xxhash.xxh3_128(b"".join(blocks[lane::4])).digest() for lane in range(4)]
    return xxhash.xxh3_128(b"".join(lanes))


class Forgery:
    """A file taken apart by the safetensors package, to be edited and given new checksums."""

    def __init__(self, data=HONEST):
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        self.metadata = header.pop("__metadata__")
        self.tree = json.loads(self.metadata["tree"])
        self.parameters = json.loads(self.metadata["parameters"])
        tensors = safetensors.numpy.load(data)
        self.tensors = {name: tensors[name].copy() for name in header}
        self.dtypes = {name: entry["dtype"] for name, entry in header.items()}
        self.lies = {}
        # The degree and the moduli of each packed tensor.
        self.rows = dict(self._packed([self.tree])) if self.metadata["version"] != "1" else {}

    def _packed(self, node, rows=None):
        if isinstance(node, dict):
            if node.get("type") == "packed_words":
                rows = node["degree"], node["moduli"]
            elif isinstance(index := node.get("parameters"), int):
                own = self.parameters[index]
                primes = own["moduli"] + own.get("special_moduli", [])
                is_plain = node["type"] == "plaintext"
                rows = own["degree"], [own.get("plain_modulus")] if is_plain else primes
            if isinstance(node.get("residues"), str):
                yield node["residues"], rows
        for child in node.values() if isinstance(node, dict) else node:
            if isinstance(child, dict | list):
                yield from self._packed(child, rows)

    def residues(self, name):
        return unpack(self.tensors[name], *self.rows[name])

    def __getitem__(self, key):
        return self.tree["items"][self.tree["keys"].index(key)]

    def edit(self, node, function, field="residues"):
        """Packed residues are edited as integers [..., limbs, N]."""
        if (name := node[field]) in self.rows:
            self.tensors[name] = pack(function(self.residues(name)), self.rows[name][1])
        else:
            self.tensors[name] = function(self.tensors[name])

    def header(self):
        parts = {"tree": json.dumps(self.tree), "parameters": json.dumps(self.parameters)}
        header, end = {"__metadata__": self.metadata | parts}, 0
        for name, tensor in self.tensors.items():
            offsets = [end, end := end + tensor.nbytes]
            entry = {"dtype": self.dtypes[name], "shape": [*tensor.shape], "data_offsets": offsets}
            header[name] = entry | self.lies.get(name, {})
        return header

    def signed(self, header=None):
        text = json.dumps(self.header() if header is None else header).encode()
        data = len(text).to_bytes(8, "little") + text
        checksum = hashlib.sha256 if "file_sha256" in self.tensors else xxh128
        data += checksum(data).digest()
        data += b"".join(tensor.tobytes() for tensor in list(self.tensors.values())[1:-1])
        return data + checksum(data).digest()


def load(data, like=None):
    return he.load(data, security=None, like=like)


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    3,
    16,
    2**31,
    2**64,
    0.5,
    float("nan"),
    "",
    "x",
    [],
    [[]],
    {},
]


def slots(value):
    """Every (container, key) within a JSON value."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def mutate(value, chance):
    places = list(slots(value))
    (holder, key), (donor, donor_key) = chance.choice(places), chance.choice(places)
    namesakes = [other[key] for other, other_key in places if other_key == key]
    if chance.random() < 0.15:
        del holder[key]
    else:
        choices = chance.choice([ODD_VALUES, namesakes, [donor[donor_key]]])
        holder[key] = copy.deepcopy(chance.choice(choices))


def fuzz(cases, honest, like=None):
    """Each file is refused with our error, or holds values that can be saved and loaded again."""
    chance, refused, reloaded = random.Random(0), 0, set()
    for _ in range(cases):
        file, header = Forgery(honest), None
        target = chance.choice(["tree", "tree", "parameters", "header", "tensor", "word"])
        if target == "word":
            tensor = file.tensors[chance.choice(list(file.tensors)[1:-1])].reshape(-1).view("u1")
            start = chance.randrange(len(tensor) or 1)
            tensor[start : start + chance.choice([1, 16])] = chance.choice([0, 1, 255])
        elif target == "tensor":
            name = chance.choice(list(file.tensors)[1:-1])
            tensor = np.atleast_1d(file.tensors[name])
            file.tensors[name] = chance.choice(
                [tensor[:0], tensor[..., :-1], *tensor[:1], tensor.T]
            )
        else:
            part = (header := file.header()) if target == "header" else getattr(file, target)
            mutate(part, chance)
        try:
            tree = load(file.signed(header), like)
        except he.Error:
            refused += 1
            continue
        # Many edits lead to the same file.
        data = he.dumps(tree, allow_secret=True)
        if (digest := hashlib.sha256(data).digest()) not in reloaded:
            assert he.dumps(load(data, like), allow_secret=True) == data
            reloaded.add(digest)
    assert 0.5 * cases < refused < cases
