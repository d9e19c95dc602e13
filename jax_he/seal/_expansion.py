"""The uniform polynomial that a seeded SEAL object leaves out."""

import hashlib
import math
import struct
from collections.abc import Callable, Sequence

import numpy as np

# A stream is made of numbered blocks of this many bytes.
_BLOCK_BYTES = 4096
_BLOCK_WORDS = _BLOCK_BYTES // 8
# So many blocks outweigh the cost of a NumPy call, and keep its operands in the second-level cache.
_BLOCKS_AT_ONCE = 256

# RFC 7693: the fractions of the first primes' square roots, and each round's order of the message.
_IV = np.array([math.isqrt(p << 128) % (1 << 64) for p in (2, 3, 5, 7, 11, 13, 17, 19)], np.uint64)
_SCHEDULE = (
    "0123456789abcdef",
    "ea489fd61c02b753",
    "b8c052fdae367194",
    "7931dcbe265a40f8",
    "905724afe1bc683d",
    "2c6a0b834d75fe19",
    "c51fed4a0763928b",
    "db7ec13950f4862a",
    "6fe9b308c2d714a5",
    "a2847615fb9e3cd0",
)
# The words that a round mixes, of the state as a 4 x 4 matrix: each column, then each diagonal.
_QUARTETS = [[4 * r + (c + slant * r) % 4 for r in range(4)] for slant in (0, 1) for c in range(4)]


def _hash_digests(state: np.ndarray, digests: np.ndarray) -> np.ndarray:
    """BLAKE2b of 64-byte messages [8, n], each from its own initial state [8, n].

    The rounds work in place, since a temporary array costs more than the step that fills it.
    """
    flags = np.array([0, 0, 0, 0, 64, 0, (1 << 64) - 1, 0], np.uint64)  # the length; the last block
    work = np.concatenate([state, np.broadcast_to((_IV ^ flags)[:, None], state.shape)])
    low = np.empty_like(work[0])

    def add_and_turn(total: np.ndarray, term: np.ndarray, turned: np.ndarray, bits: int) -> None:
        total += term
        turned ^= total
        np.right_shift(turned, bits, out=low)
        turned <<= 64 - bits
        turned |= low

    for round_ in range(12):
        order = iter(_SCHEDULE[round_ % 10])
        for quartet in _QUARTETS:
            a, b, c, d = (work[i] for i in quartet)
            for first, second in ((32, 24), (16, 63)):
                if (word := int(next(order), 16)) < len(digests):  # The rest is padding.
                    a += digests[word]
                add_and_turn(a, b, d, first)
                add_and_turn(c, d, b, second)
    return state ^ work[:8] ^ work[8:]


def blake2xb_blocks(seed: bytes, counters: range) -> np.ndarray:
    """BLAKE2Xb of each counter, keyed by the seed.

    hashlib gives the root digests. It refuses the depth of 0 in the hashes that stretch them.
    """
    roots = b"".join(
        hashlib.blake2b(struct.pack("<Q", n), key=seed, node_offset=_BLOCK_BYTES << 32).digest()
        for n in counters
    )
    nodes = _BLOCK_BYTES // 64
    # The parameter block: digest and leaf length, node offset and output length, inner length.
    parameters = np.zeros((8, nodes), np.uint64)
    parameters[0], parameters[2] = 64 | 64 << 32, 64 << 8
    parameters[1] = np.arange(nodes) | _BLOCK_BYTES << 32
    state = np.tile(_IV[:, None] ^ parameters, len(counters))
    digests = np.frombuffer(roots, "<u8").reshape(-1, 8).T.repeat(nodes, 1)
    return _hash_digests(state, digests).T.ravel()


def shake256_blocks(seed: bytes, counters: range) -> np.ndarray:
    blocks = (hashlib.shake_256(seed + struct.pack("<Q", n)).digest(_BLOCK_BYTES) for n in counters)
    return np.frombuffer(b"".join(blocks), "<u8")


Generator = Callable[[bytes, range], np.ndarray]

GENERATORS: dict[int, Generator] = {1: blake2xb_blocks, 2: shake256_blocks}


def expand(generator: Generator, seed: bytes, moduli: Sequence[int], degree: int) -> np.ndarray:
    """Residues [len(moduli), degree]: a word of the stream each, redrawn while it is biased."""
    spare, blocks_drawn = np.zeros(0, np.uint64), 0

    def draw(count: int) -> np.ndarray:
        nonlocal spare, blocks_drawn
        if count > len(spare):
            counters = range(blocks_drawn, blocks_drawn + (count - len(spare)) // _BLOCK_WORDS + 1)
            starts = range(0, len(counters), _BLOCKS_AT_ONCE)
            fresh = [generator(seed, counters[i : i + _BLOCKS_AT_ONCE]) for i in starts]
            spare, blocks_drawn = np.concatenate([spare, *fresh]), counters.stop
        words, spare = spare[:count], spare[count:]
        return words

    rows = draw(len(moduli) * degree).reshape(len(moduli), degree)
    for row, modulus in zip(rows, moduli, strict=True):
        bound = ((1 << 64) - 1) // modulus * modulus - 1
        rejected = np.flatnonzero(row >= bound)
        while len(rejected):
            words = draw(len(rejected))
            accepted = words[words < bound]
            row[rejected[: len(accepted)]] = accepted
            rejected = rejected[len(accepted) :]
        row %= modulus
    return rows
