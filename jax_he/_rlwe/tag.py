"""The public tag that every ciphertext carries, by which decryption tells garbage from a message.

Measuring the noise catches garbage in all coefficients, but one random coefficient passes half the
time, and a sum over all slots leaves just one. So each operation also updates five words, which
`Fields` names. A tag of zeros belongs to a ciphertext of zeros: no key, no fault and no noise.

The estimate adds deviations as if all noise were correlated, since it often is. It follows
planning's model with smaller allowances for bad luck, so it vouches for what a plan approves.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._ring.batched import Fault
from jax_he._rlwe import logarithms
from jax_he._rlwe.logarithms import BIT, ONE, plus, times
from jax_he._runtime.mechanism import Carried, Operand, Shape, run
from jax_he._runtime.words import Array

WORDS = 5
SHAPE = (WORDS, 1)
RANK = len(SHAPE)

# The noise of a ciphertext with no history. It exceeds the modulus at every level.
_UNKNOWN = 5000 * BIT

# Polynomials multiply frequency by frequency. If the same one is a factor k times, the noise's
# energy grows as k! times its mean energy to the k-th power, until its loudest frequency dominates.
# Entry k allows twice that for the k-th product, and stops at 20, which the loudest of 2^13
# frequencies exceeds once in 2^16.
_LUCK = logarithms.of_bits(*(math.log2(min(2 * max(k, 1), 20)) / 2 for k in range(11)))[:, 0]

# A polynomial's norm is the words [3, 1] that `norm` gives.
NORM_SHAPE = (3, 1)

_CAUSES = {
    Fault.MIXED_KEYS: "it was computed from ciphertexts or keys of different secret keys. Use one "
    "client's public key, ciphertexts and evaluation keys together.",
    Fault.INVALID_OPERAND: "under jit or vmap, it was computed from an invalid plaintext or from a "
    "number that was out of range, not finite, or a float32 scaled beyond its 24 bits. Run that "
    "step eagerly for the details.",
    Fault.INDEX_OUT_OF_RANGE: "under jit or vmap, it was taken from a batch by an index out of "
    "range. Run that step eagerly for the details.",
}


class Fields(NamedTuple):
    """The words of tags, as int64 arrays of the batch shape."""

    key: jax.Array  # the secret key's fingerprint, or 0 if that is not known
    faults: jax.Array  # a sum of `Fault`s
    deviation: jax.Array  # of the noise in the coefficient that deviates most, as a logarithm
    spread: jax.Array  # the root mean square over all coefficients
    depth: jax.Array  # how many products, with ciphertexts or plaintexts, it has been through

    @classmethod
    def of(cls, tags: jax.Array) -> "Fields":
        return cls(*jnp.unstack(tags.astype(jnp.int64), axis=-1))

    def words(self) -> jax.Array:
        return jnp.stack(jnp.broadcast_arrays(*self), -1)

    def scaled(self, factor: Any) -> "Fields":
        return self._replace(
            deviation=times(self.deviation, factor), spread=times(self.spread, factor)
        )

    def noisier(self, added: Any) -> "Fields":
        return self._replace(deviation=plus(self.deviation, added), spread=plus(self.spread, added))

    def under(self, key: jax.Array) -> "Fields":
        """After meeting a value that belongs to this key."""
        mixed = (self.key != key) & (jnp.minimum(self.key, key) > 0)
        faults = self.faults | mixed * int(Fault.MIXED_KEYS)
        return self._replace(key=jnp.maximum(self.key, key), faults=faults)

    def beside(self, other: "Fields") -> "Fields":
        """The key and the faults of a result of both."""
        return self._replace(faults=self.faults | other.faults).under(other.key)


def luck(products: jax.Array) -> jax.Array:
    """What to allow for in a noise's k-th product with the same polynomial."""
    place = jnp.minimum(products, len(_LUCK) - 1).astype(jnp.int32)
    return jnp.asarray(_LUCK, jnp.int64).at[place].get(mode="promise_in_bounds")


def update(
    reference: Callable[..., jax.Array], *operands: Operand, bits: tuple[float, ...] = ()
) -> jax.Array:
    """New tags. The magnitudes 2^bits are a last operand, so all parameters share a program."""
    constants = [(logarithms.of_bits(*bits), 2)] if bits else []
    return run(reference, (), [*operands, *constants], [SHAPE])[0]


def _signed(x: jax.Array) -> jax.Array:
    return x.astype(jnp.int64)


def no_history(batch: Shape) -> np.ndarray:
    """For ciphertexts that arrive without tags."""
    words = np.array([[0], [0], [_UNKNOWN], [_UNKNOWN], [0]], np.uint32)
    return np.tile(words, (*batch, 1, 1))


def faults_of(tags: Array) -> Fault:
    """All the faults that concrete tags record."""
    recorded = int(np.bitwise_or.reduce(np.asarray(tags)[..., 1, 0], axis=None, initial=0))
    return Fault(recorded & sum(Fault))


def explain(faults: Fault) -> str:
    """Continues "The ciphertext is invalid: "."""
    return " Also, ".join(cause for fault, cause in _CAUSES.items() if fault in faults)


def is_sound(tags: Array, fingerprint: Array) -> jax.Array:
    """Whether each ciphertext has no fault, and may belong to this secret key."""
    key, faults = tags[..., 0, 0], tags[..., 1, 0]
    return jnp.equal(faults, 0) & (jnp.equal(key, 0) | jnp.equal(key, fingerprint[..., 0]))


def _added_by(key: jax.Array, noise: jax.Array) -> jax.Array:
    """A key with no fingerprint may be the wrong one, and then adds garbage."""
    return jnp.where(key > 0, _signed(noise), _UNKNOWN)


def _fresh(key: jax.Array, _seeds: jax.Array, bits: jax.Array) -> jax.Array:
    noise, zero = _added_by(key, bits[..., 0]), jnp.int64(0)
    return Fields(_signed(key), zero, noise, noise, zero).words()


def fresh(fingerprint: Array, seeds: Array, noise: float) -> jax.Array:
    """Of an encryption of zero for each of the seeds."""
    return update(_fresh, (fingerprint, 1), (seeds, 2), bits=(noise,))


def _flagged(tags: jax.Array, faults: jax.Array) -> jax.Array:
    x = Fields.of(tags)
    return x._replace(faults=x.faults | _signed(faults)).words()


def invalid_unless(tags: Array, valid: Array, fault: Fault) -> jax.Array:
    faults = jnp.where(valid, np.uint32(0), np.uint32(fault))[..., None]
    return update(_flagged, (tags, RANK), (faults, 1))


def _add(first: jax.Array, second: jax.Array) -> jax.Array:
    x, y = Fields.of(first), Fields.of(second)
    return (
        x.beside(y)
        ._replace(
            deviation=plus(x.deviation, y.deviation),
            spread=plus(x.spread, y.spread),
            depth=jnp.maximum(x.depth, y.depth),
        )
        .words()
    )


def add(first: Array, second: Array) -> jax.Array:
    return update(_add, (first, RANK), (second, RANK))


def _repeated(tags: jax.Array, _source: jax.Array) -> jax.Array:
    return tags


def repeated(tags: Array, source: Operand) -> jax.Array:
    """After a step that adds no noise, with something whose batch broadcasts with theirs."""
    return update(_repeated, (tags, RANK), source)


def _noisier(tags: jax.Array, _source: jax.Array, bits: jax.Array) -> jax.Array:
    return Fields.of(tags).noisier(_signed(bits[..., 0])).words()


def noisier(tags: Array, source: Operand, noise: float) -> jax.Array:
    """After adding something whose batch broadcasts with theirs."""
    return update(_noisier, (tags, RANK), source, bits=(noise,))


def _summed(x: Fields, axes: tuple[int, ...]) -> Fields:
    key = x.key.max(axes, keepdims=True, initial=0)
    faults = x.under(key).faults
    # Devices can exchange a maximum, but not a bitwise or.
    any_of = sum((faults & int(fault)).max(axes, initial=0) for fault in Fault)
    noise = (logarithms.total(terms, axes) for terms in (x.deviation, x.spread))
    return Fields(key.squeeze(axes), jnp.asarray(any_of), *noise, x.depth.max(axes, initial=0))


def _total(axes: tuple[int, ...], tags: jax.Array) -> jax.Array:
    return _summed(Fields.of(tags), axes).words()


def total(tags: Array, axes: tuple[int, ...]) -> jax.Array:
    """Of sums over batch axes, given as non-negative numbers."""
    rank = tags.ndim - RANK
    kept = [axis for axis in range(rank) if axis not in axes]
    core = (*(tags.shape[axis] for axis in kept), *SHAPE)
    carried = [Carried(0, axis - tags.ndim, i - len(core)) for i, axis in enumerate(kept)]
    from_end = tuple(axis - rank for axis in axes)
    return run(_total, (from_end,), [(tags, tags.ndim)], [core], carried=carried)[0]


def _scale(tags: jax.Array, norms: jax.Array) -> jax.Array:
    return Fields.of(tags).scaled(_signed(norms[..., 0])).words()


def scale(tags: Array, norms: Array) -> jax.Array:
    """After products with constant polynomials."""
    return update(_scale, (tags, RANK), (norms, 2))


def _matrix_product(norms: jax.Array, tags: jax.Array) -> jax.Array:
    terms = Fields.of(tags[..., None, :, :, :]).scaled(_signed(norms[..., None, 0]))
    return _summed(terms, (-2,)).words()


def matrix_product(norms: Array, tags: Array) -> jax.Array:
    """Constant polynomials [M, K] times ciphertexts [K, R], giving [M, R]."""
    core, operands = (norms.shape[-4], tags.shape[-3], *SHAPE), [(norms, 4), (tags, 4)]
    return run(_matrix_product, (), operands, [core], carried=[Carried(1, -3, -3)])[0]


def _times_polynomial(tags: jax.Array, norms: jax.Array, bits: jax.Array) -> jax.Array:
    x, root_of_degree = Fields.of(tags), _signed(bits[..., 0])
    absolute_sum, length, largest = jnp.unstack(_signed(norms), axis=-1)
    spread = times(x.spread, jnp.minimum(absolute_sum, times(length, luck(x.depth + 1))))
    # A coefficient of the product has a term for each of the polynomial's, and for each of the
    # noise's. Whichever are fewer bound it.
    loudest = jnp.minimum(
        times(x.deviation, length), times(times(x.spread, root_of_degree), largest)
    )
    deviation = jnp.minimum(times(x.deviation, absolute_sum), jnp.maximum(spread, loudest))
    return x._replace(deviation=deviation, spread=spread, depth=x.depth + 1).words()


def times_polynomial(tags: Array, norms: Array, degree: int) -> jax.Array:
    return update(_times_polynomial, (tags, RANK), (norms, 2), bits=(math.log2(degree) / 2,))


def _switched(tags: jax.Array, key: jax.Array, bits: jax.Array) -> jax.Array:
    return Fields.of(tags).under(_signed(key)).noisier(_added_by(key, bits[..., 0])).words()


def switched(tags: Array, fingerprint: Array, noise: float) -> jax.Array:
    """After a key switch."""
    return update(_switched, (tags, RANK), (fingerprint, 1), bits=(noise,))


def gathered_spread(doublings: int) -> float:
    """In bits, the spread over the deviation after a sum over a group of 2^k automorphisms.

    That sum cancels all but one in 2^k of the coefficients. The few that are left cannot average
    out, so they count at four deviations.
    """
    return 2 - doublings / 2


def _gathered(tags: jax.Array, bits: jax.Array) -> jax.Array:
    x = Fields.of(tags)
    return x._replace(
        spread=jnp.minimum(x.spread, times(x.deviation, _signed(bits[..., 0])))
    ).words()


def gathered(tags: Array, doublings: int) -> jax.Array:
    return update(_gathered, (tags, RANK), bits=(gathered_spread(doublings),))


def noisy_coefficients(x: Fields, degree: int) -> jax.Array:
    """The inverse of `gathered_spread`: how many coefficients hold the noise."""
    gap = x.deviation - x.spread
    few = logarithms.to_integer(ONE + (degree.bit_length() - 5) * BIT - 2 * gap)
    return jnp.where(gap > BIT // 2, jnp.maximum(few, 1), degree)


def _divided(tags: jax.Array, bits: jax.Array) -> jax.Array:
    inverse, rounding = jnp.unstack(_signed(bits), axis=-1)
    return Fields.of(tags).scaled(inverse).noisier(rounding).words()


def divided(tags: Array, prime: int, rounding: float) -> jax.Array:
    """After a ModDown by one prime."""
    return update(_divided, (tags, RANK), bits=(-math.log2(prime), rounding))


def _norm(modulus: jax.Array, x: jax.Array) -> jax.Array:
    x, modulus = _signed(x), _signed(modulus)
    x = jnp.where(2 * x >= modulus, x - modulus, x)
    if x.shape[-1] == 1:
        return jnp.repeat(logarithms.of_integer(abs(x)), NORM_SHAPE[0], -1)
    # 2^17 squares of 22 bits fit a sum, so wider coefficients are rounded up to their top bits.
    shift = jnp.maximum(63 - 22 - jax.lax.clz(modulus), 0)
    top = abs(x) + (1 << shift) - 1 >> shift
    sums = top.sum(-1), (top * top).sum(-1), top.max(-1), abs((jnp.sign(x) * top).sum(-1))
    absolute_sum, squares, largest, signed_sum = jnp.unstack(logarithms.of_integer(jnp.stack(sums)))
    # Key switching leaves most of its noise in the lowest frequencies, where a polynomial whose
    # coefficients lean to one sign is about half their sum.
    length = jnp.maximum(logarithms.root(squares), signed_sum - BIT)
    return times(jnp.stack([absolute_sum, length, largest], -1), ONE + shift * BIT)


@functools.lru_cache(maxsize=64)
def _as_words(modulus: int) -> np.ndarray:
    return np.array([modulus], "<u8").view("<u4")[None]


def norm(coefficients: Array, modulus: int) -> jax.Array:
    """The sum of magnitudes, the length and the largest of centred coefficients [n, 2]."""
    return run(_norm, (), [(_as_words(modulus), 2), (coefficients, 2)], [NORM_SHAPE])[0]


def largest_norm(batch: Shape, degree: int, modulus: int) -> np.ndarray:
    """For polynomials that arrive without their norms."""
    largest, count = math.log2(modulus / 2), math.log2(degree)
    return np.tile(
        logarithms.of_bits(largest + count, largest + count / 2, largest), (*batch, 1, 1)
    )
