"""The public tag that every ciphertext carries, by which decryption tells garbage from a message.

Measuring the noise catches garbage in all coefficients, but one random coefficient passes half the
time, and a sum over all slots leaves just one. So each operation also updates five words: the
fingerprint of the key, any faults, and a running estimate of the noise (`_ops.tags.Fields`). A tag
of zeros belongs to a ciphertext of zeros: no key, no fault and no noise.

The estimate follows planning's model with smaller allowances for bad luck, so it vouches for what a
plan approves. Noise is given here as log2 of a deviation, as in noise.py.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import Fault
from jax_he._ops import tags as ops
from jax_he._ops.logarithms import ONE, of_bits
from jax_he._ops.tags import NORM_SHAPE, SHAPE, Fields, Step
from jax_he._runtime.mechanism import Operand, Shape, broadcast_batches, run
from jax_he._runtime.words import Array

WORDS, RANK = SHAPE[0], len(SHAPE)

_CAUSES = {
    Fault.MIXED_KEYS: "it was computed from ciphertexts or keys of different secret keys. Use one "
    "client's public key, ciphertexts and evaluation keys together.",
    Fault.INVALID_OPERAND: "under jit or vmap, it was computed from an invalid plaintext or from a "
    "number that was out of range, not finite, or a float32 scaled beyond its 24 bits. Run that "
    "step eagerly for the details.",
    Fault.INDEX_OUT_OF_RANGE: "under jit or vmap, it was taken from a batch by an index out of "
    "range. Run that step eagerly for the details.",
}

# Continues "The ciphertext ".
NO_HISTORY = (
    "has no history, so nothing bounds its noise: it, or a key that was used on it, came from "
    "SEAL. Encrypt with jax-he, and make the keys again from the secret key."
)


def is_unknown(deviation: Any) -> Any:
    """Whether a tag's deviation comes from a value with no history, whatever was done since."""
    return deviation >= ops.UNKNOWN // 2


def fields(tags: Array) -> Fields:
    return Fields(*(tags[..., place, 0] for place in range(WORDS)))


def _tiled(words: tuple[int, ...], batch: Shape) -> np.ndarray:
    return np.tile(np.array(words, np.uint32)[:, None], (*batch, 1, 1))


def no_history(batch: Shape) -> np.ndarray:
    """For ciphertexts that arrive without tags."""
    return _tiled(Fields(0, 0, ops.UNKNOWN, ops.UNKNOWN, 0), batch)


def of_noise(logarithms: np.ndarray) -> np.ndarray:
    """To `add` noise that differs over a batch, given as words [*batch, 1]."""
    zeros = np.zeros_like(logarithms)
    return np.stack(Fields(zeros, zeros, logarithms, logarithms, zeros), -RANK)


def largest_norm(batch: Shape, degree: int, modulus: int) -> np.ndarray:
    """For polynomials that arrive without their norms."""
    largest, count = math.log2(modulus / 2), math.log2(degree)
    return _tiled(of_bits(largest + count, largest + count / 2, largest), batch)


def faults_of(tags: Array) -> Fault:
    """All the faults that concrete tags record."""
    recorded = np.bitwise_or.reduce(fields(np.asarray(tags)).faults, axis=None, initial=0)
    return Fault(int(recorded) & sum(Fault))


def explain(faults: Fault) -> str:
    """Continues "The ciphertext is invalid: "."""
    return " Also, ".join(cause for fault, cause in _CAUSES.items() if fault in faults)


@jax.jit
def is_sound(tags: Array, fingerprint: Array) -> jax.Array:
    """Whether each ciphertext has no fault, and may belong to this secret key."""
    x = fields(tags)
    key, own = jnp.broadcast_arrays(x.key, fingerprint[..., 0])
    return jnp.broadcast_to(x.faults == 0, key.shape) & ((key == 0) | (key == own))


def fresh(fingerprint: Array, pairs: Array, noise: float) -> jax.Array:
    """Of encryptions. Their polynomials are not read, but give the batch and its sharding."""
    return ops.update(Step.FRESH, of_bits(noise), pairs, fingerprint[..., None])


def invalid_unless(tags: Array, valid: Array, fault: Fault) -> jax.Array:
    faults = (~valid).astype(jnp.uint32) * np.uint32(fault)
    return ops.update(Step.FLAG, (), tags, faults[..., None, None])


def _repeated(tags: jax.Array, _source: jax.Array) -> jax.Array:
    return tags


def repeated(tags: Array, source: Operand) -> Array:
    """Over the batch of an operand that adds no noise, and sharded as that is."""
    array, rank = source
    if broadcast_batches(own := tags.shape[:-RANK], array.shape[:-rank]) == own:
        return tags
    return run(_repeated, (), [(tags, RANK), source], [SHAPE])[0]


def add(first: Array, second: Array) -> jax.Array:
    return ops.update(Step.ADD, (), first, second)


def noisier(tags: Array, noise: float, factor: float = 0) -> jax.Array:
    """After the noise was multiplied by 2^factor, and more was added."""
    return ops.update(Step.AFFINE, of_bits(factor, noise), tags)


def with_louder_peak(tags: Array, noise: float) -> jax.Array:
    """Like `noisier`, but it leaves the spread, and so is only for a ciphertext's last step.

    In BFV the gap below the deviation tells how few coefficients may be garbage. Noise that is
    added to all of them must not hide that. In CKKS the spread is a claim.
    """
    is_spread = (np.arange(WORDS) == Fields._fields.index("spread"))[:, None]
    return jnp.where(is_spread, tags, noisier(tags, noise))


def scale(tags: Array, norms: Array) -> jax.Array:
    """After products with constants."""
    return ops.update(Step.SCALE, (), tags, norms)


def times_polynomial(tags: Array, norms: Array, degree: int) -> jax.Array:
    return ops.update(Step.POLYNOMIAL, of_bits(math.log2(degree) / 2), tags, norms)


def sum_over_last_axis(tags: Array) -> jax.Array:
    return ops.weighted_sum(tags, _tiled((ONE,) * NORM_SHAPE[0], tags.shape[-RANK - 1 : -RANK]))


def matrix_product(norms: Array, tags: Array) -> jax.Array:
    """Constants [M, K] times ciphertexts [K, ...], giving [M, ...]."""
    spread = jnp.expand_dims(norms, range(1, tags.ndim - RANK))
    return ops.weighted_sum(jnp.moveaxis(tags, 0, -RANK - 1), spread)


def switched(tags: Array, fingerprint: Array, noise: float) -> jax.Array:
    """After a key switch."""
    return ops.update(Step.SWITCH, of_bits(noise), tags, fingerprint[..., None])


def gathered_spread(doublings: int) -> float:
    """In bits, the spread over the deviation after a sum over a group of 2^k automorphisms.

    That sum cancels all but one in 2^k of the coefficients. The few that are left cannot average
    out, so they count at four deviations.
    """
    return 2 - doublings / 2


def gathered(tags: Array, doublings: int) -> jax.Array:
    return ops.update(Step.GATHER, of_bits(gathered_spread(doublings)), tags)
