"""SEAL's bytes, edited by hand or at random. Ciphertexts have degree 16 and two primes."""

import random
import struct
import zlib

from support import need

import jax_he as he
from jax_he import seal

# Where a ciphertext's fields begin.
SIZE, DEGREE, SCALE, ARRAY = 49, 57, 73, 81


def enveloped(body, compression=0, version=(3, 6)):
    return struct.pack("<HBBBBHQ", 0xA15E, 16, *version, compression, 0, 16 + len(body)) + body


def compressed(body, name):
    if name == "zstd":
        return enveloped(need("zstandard").compress(body), 2)
    return enveloped(zlib.compress(body), 1) if name == "zlib" else enveloped(body)


def patched(data, offset, value, layout="<Q"):
    struct.pack_into(layout, data := bytearray(data), offset, value)
    return data


def seeded(ct, generator=1):
    body = struct.pack("<Q", 32) + ct[ARRAY + 24 :][: 32 * 8]
    return enveloped(ct[16:ARRAY] + enveloped(body) + enveloped(bytes([generator]) + bytes(64)))


def mutated(data, chance):
    data = bytearray(data)
    # Most of the structure is near the start.
    at = chance.randrange(min(len(data), chance.choice([200, len(data)])))
    match chance.randrange(4):
        case 0:
            data[at] ^= 1 << chance.randrange(8)
        case 1:
            word = chance.choice([0, 1, 2, 3, 16, 17, 2**31, 2**61, 2**63, 2**64 - 1])
            data[at : at + 8] = struct.pack("<Q", word)
        case 2:
            del data[at : at + chance.choice([1, 8, 16, len(data)])]
        case 3:
            data[at:at] = data[chance.randrange(len(data)) :][: chance.choice([1, 8, 128])]
    return bytes(data)


def fuzz(cases, files, loaders, compression):
    """Each input is refused with our error, or holds a value that can be written and read again."""
    chance, refused = random.Random(0), 0
    corpus = [*files.items(), ("ct", seeded(files["ct"], 1)), ("ct", seeded(files["ct"], 2))]
    for _ in range(cases):
        kind, data = chance.choice(corpus)
        if chance.random() < 0.3:
            data = mutated(compressed(data[16:], compression), chance)
        else:
            data = compressed(mutated(data[16:], chance), compression)
        try:
            again = seal.dumps(loaders[kind](data))
        except he.Error:
            refused += 1
            continue
        assert seal.dumps(loaders[kind](again)) == again
    assert 0.5 * cases < refused < cases
