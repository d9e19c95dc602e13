"""The uniform halves of seeded values, at a cost in proportion to their bytes.

`with_mask` compiles a program for each shape, and finds a root of unity for each prime. A stranger
chooses both, so only a large tensor is worth that, or as many bytes in tensors that are alike, as a
server's queries are. The rest go through the stream cipher in calls of a few fixed shapes, and are
reduced and transformed on the host.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator

import jax
import numpy as np

from jax_he._files import host_transform
from jax_he._files.residues import to_device, to_host
from jax_he._ops import ring, sampling
from jax_he._ops.chain import Chain
from jax_he._ops.sampling import Distribution, Generator
from jax_he._rlwe.keys import with_mask
from jax_he._runtime.words import Array

# As a file holds them.
_BYTES_WORTH_COMPILING = 1 << 19
_BYTES_AT_ONCE = 1 << 20
_BLOCKS_AT_ONCE = (1 << 8, 1 << 13)
_BLOCK_WORDS = 16
_WORDS_PER_RESIDUE = 6


def _streams(generator: Generator, seeds: np.ndarray, limbs: int, blocks: int) -> np.ndarray:
    """For seeds [count, 8, 1], the words [count, limbs, 16 * blocks] that `sampling` describes."""
    total = len(seeds) * limbs * blocks
    few, many = _BLOCKS_AT_ONCE
    step, words = few if total <= many // 8 else many, np.empty((total, _BLOCK_WORDS), np.uint32)
    for start in range(0, total, step):
        # The last call repeats the last block, to keep its shape.
        numbers = np.minimum(np.arange(start, start + step), total - 1)
        seed, row, counter = np.unravel_index(numbers, (len(seeds), limbs, blocks))
        nonce, zero = [np.full(step, Distribution.UNIFORM), row], np.zeros(step, int)
        if generator == "chacha20":
            cipher, position = sampling.chacha20, [counter, *nonce, zero]
        else:
            cipher, position = sampling.salsa20, [*nonce, counter, zero]
        found = cipher(seeds[seed], np.stack(position, -1).astype(np.uint32)[..., None])
        words[start : start + step] = np.asarray(found)[: total - start, :, 0]
    return words.reshape(len(seeds), limbs, -1)


def _reduce(words: np.ndarray, moduli: tuple[int, ...]) -> np.ndarray:
    """Little-endian integers [..., limbs, N, 6] modulo the prime of their row, below 2^60.

    With c_i = 2^(32 i) mod q, each is congruent to s = sum(w_i * c_i). As s / q is below 2^35,
    floating point finds its floor to within 1. That leaves a remainder in (-q, 2q), which
    arithmetic modulo 2^64 gives exactly.
    """
    q = np.array(moduli, np.int64)[:, None]
    weights = np.array([[pow(2, 32 * i, p) for i in range(_WORDS_PER_RESIDUE)] for p in moduli])
    quotients = np.einsum("...jni,ji->...jn", words, weights / q).astype(np.int64)
    return (np.einsum("...jni,ji->...jn", words, weights) - quotients * q) % q


@functools.lru_cache(maxsize=16)
def _arrivals(*_kind: object) -> Iterator[int]:
    """Counts the tensors of one kind, for the few kinds that came last."""
    return itertools.count(1)


def with_masks(chain: Chain, bodies: Array, seeds: Array, transform: bool = False) -> jax.Array:
    """What `with_mask` gives, or its NTT: pairs [..., 2, limbs, N, 2] from halves and seeds."""
    *batch, limbs, degree, _ = bodies.shape
    moduli = chain.basis.moduli[:limbs]
    has_kernel = sampling.has_kernel(chain.generator, Distribution.UNIFORM)
    stored_bytes = math.prod(batch) * degree * sum(q.bit_length() for q in moduli) // 8
    alike = next(_arrivals(chain.generator, moduli, bodies.shape, transform))
    if has_kernel and alike * stored_bytes >= _BYTES_WORTH_COMPILING:
        # Primes that have no row in the file would cost a root of unity each.
        used = dataclasses.replace(chain, moduli=moduli, special=())
        whole = with_mask(used, bodies, seeds)
        return (ring.forward(used.basis, whole) if transform else whole).block_until_ready()
    pairs = np.empty((count := math.prod(batch), 2, limbs, degree), "<u8")
    if count:
        length = degree * _WORDS_PER_RESIDUE
        blocks, flat_seeds = -(-length // _BLOCK_WORDS), np.asarray(seeds).reshape(count, 8, 1)
        pairs[:, 0] = to_host(bodies).reshape(count, limbs, degree)
        step = max(1, _BYTES_AT_ONCE // pairs[0, 0].nbytes)
        for start in range(0, count, step):
            words = _streams(chain.generator, flat_seeds[start : start + step], limbs, blocks)
            integers = words[..., :length].reshape(-1, limbs, degree, _WORDS_PER_RESIDUE)
            some = pairs[start : start + step]
            some[:, 1] = _reduce(integers, moduli)
            if transform:
                polynomials = some.reshape(-1, limbs, degree)
                polynomials[:] = host_transform.forward(moduli, polynomials)
    return to_device(pairs.reshape(*batch, 2, limbs, degree))
