"""Operations on the tags of ciphertexts, which _rlwe/tag.py explains.

They are tiny, but have kernels: XLA takes ten times as long to compile one as the operation on the
polynomials that it goes with. include/jax_he/tags.h follows these references line by line.
"""

import enum
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jax_he._errors import Fault
from jax_he._ops import logarithms
from jax_he._ops.logarithms import BIT, ONE, of_integer, plus, root, times
from jax_he._runtime.mechanism import Carried, Target, run
from jax_he._runtime.words import Array, Table

SHAPE = (5, 1)
NORM_SHAPE = (3, 1)

# The noise of a ciphertext with no history. It exceeds the modulus at every level.
UNKNOWN = 5000 * BIT

# Polynomials multiply frequency by frequency. If the same one is a factor k times, the noise's
# energy grows as k! times its mean energy to the k-th power, until its loudest frequency dominates.
# The k-th product is allowed 2k times the mean, up to this k. The loudest of 2^13 frequencies
# exceeds 20 times the mean once in 2^16.
_LUCKY_PRODUCTS = 10
# The energy of a ciphertext's mask at the noise's loudest frequency, in means, at most.
LOUDEST_MASK = 8

# Where the estimate does not vouch for a ciphertext, garbage passes less than once in 2^this.
UNVOUCHED_MARGIN = 20


class Step(enum.IntEnum):
    """What `update` does with its other operands, and with the constants."""

    FRESH = 0  # a fingerprint; the noise. In place of a tag, it takes the pair.
    FLAG = 1  # faults to record
    ADD = 2  # another tag
    AFFINE = 3  # nothing; a factor for the noise, and noise to add
    SCALE = 4  # the norm of a constant
    POLYNOMIAL = 5  # the norm of a polynomial; the root of N
    PRODUCT = 6  # another tag; see `_product`
    SWITCH = 7  # the key's fingerprint; the noise that it adds
    RELINEARIZED_PRODUCT = 8  # a product's, then a switch's
    GATHER = 9  # nothing; the spread over the deviation, at most
    # The rest are for real messages, whose `spread` is a bound on the slots instead.
    CLAIM = 10  # nothing; the most that the bound may now be, and the least
    ADD_BOUND = 11  # the norm of a message; the noise of its rounding
    REAL_PRODUCT = 12  # another tag; the two scales
    RESCALED_PRODUCT = 13  # a real product's, then a switch's, then an affine step's


class Refusal(enum.IntEnum):
    """Why `judge` refuses a ciphertext, if it is not for a `Fault`."""

    OTHER_KEY = 8
    NOISE_SPENT = 16
    NOT_VOUCHED_FOR = 32


class Fields(NamedTuple):
    """The words of tags, as int64 arrays of the batch shape."""

    key: Any  # the secret key's fingerprint, or 0 if that is not known
    faults: Any  # a sum of `Fault`s
    deviation: Any  # of the noise in the coefficient that deviates most, as a logarithm
    spread: Any  # the root mean square over all coefficients
    depth: Any  # how many products, with ciphertexts or plaintexts, it has been through

    def words(self) -> jax.Array:
        return jnp.stack(jnp.broadcast_arrays(*self), -1)

    def scaled(self, factor: Any) -> "Fields":
        return self._replace(
            deviation=times(self.deviation, factor), spread=times(self.spread, factor)
        )

    def under(self, key: Any) -> "Fields":
        """After meeting a value that belongs to this key."""
        mixed = (self.key != key) & (jnp.minimum(self.key, key) > 0)
        faults = self.faults | mixed * int(Fault.MIXED_KEYS)
        return self._replace(key=jnp.maximum(self.key, key), faults=faults)

    def plus(self, other: "Fields") -> "Fields":
        """Deviations add up as if all noise were correlated, since it often is."""
        key, faults, *_ = self.under(other.key)
        noise = plus(self.deviation, other.deviation), plus(self.spread, other.spread)
        return Fields(key, faults | other.faults, *noise, jnp.maximum(self.depth, other.depth))


def _unpacked(words: jax.Array) -> tuple[jax.Array, ...]:
    return jnp.unstack(words.astype(jnp.int64), axis=-1)


def _noise_of(key: Any, noise: Any) -> Fields:
    return Fields(key, 0 * key, noise, noise, 0 * key)


def _added_by(key: jax.Array, noise: int) -> Fields:
    """A key with no fingerprint may be the wrong one, and then adds garbage."""
    return _noise_of(key, jnp.where(key > 0, noise, UNKNOWN))


def _luck(products: Any) -> jax.Array:
    """What to allow for in a noise's k-th product with the same polynomial."""
    return root(of_integer(2 * jnp.minimum(jnp.asarray(products, jnp.int64), _LUCKY_PRODUCTS)))


def _polynomial(x: Fields, norm: tuple[jax.Array, ...], root_of_degree: int) -> Fields:
    absolute_sum, length, largest = norm
    spread = times(x.spread, jnp.minimum(absolute_sum, times(length, _luck(x.depth + 1))))
    # A coefficient of the product has a term for each of the polynomial's, and for each of the
    # noise's. Whichever are fewer bound it.
    loudest = jnp.minimum(
        times(x.deviation, length), times(times(x.spread, root_of_degree), largest)
    )
    deviation = jnp.minimum(times(x.deviation, absolute_sum), jnp.maximum(spread, loudest))
    return x._replace(deviation=deviation, spread=spread, depth=x.depth + 1)


def _product(
    x: Fields, y: Fields, gain: int, secret: int, rounding: int, x_masks: int, y_masks: int
) -> Fields:
    """Each noise grows by `gain` times the other's masks, and every polynomial is then rounded.

    A ciphertext of k + 1 polynomials has k masks, and the last goes with s^k, for a secret of
    length `secret`.
    """

    def secret_to(power: int, earlier_powers: Any) -> jax.Array:
        return ONE + power * (secret - ONE + _luck(earlier_powers + power) - ONE)

    noise = times(rounding, secret_to(x_masks + y_masks, 0))
    for own, other, masks in ((x, y, y_masks), (y, x, x_masks)):
        # The other can have been a factor before, once for each level between the two. And fresh
        # noise already has the secret as a factor once.
        repeats = root(of_integer(jnp.clip(own.depth - other.depth + 1, 1, LOUDEST_MASK)))
        factor = times(times(gain, repeats), secret_to(masks, own.depth + 1))
        noise = plus(noise, times(own.spread, factor))
    both = x.plus(y)
    return both._replace(deviation=noise, spread=noise, depth=both.depth + 1)


def _real_product(x: Fields, y: Fields, x_scale: int, y_scale: int) -> Fields:
    """Each noise grows by the other's message, which is taken to be no larger than 1."""
    both, deviation = x.plus(y), plus(times(x.deviation, y_scale), times(y.deviation, x_scale))
    spread = times(x.spread, y.spread)
    return both._replace(deviation=deviation, spread=spread, depth=both.depth + 1)


def _affine(x: Fields, factor: int, noise: int) -> Fields:
    return x.scaled(factor).plus(_noise_of(x.key, noise))


def _update(step: Step, constants: tuple[int, ...], *operands: jax.Array) -> jax.Array:
    other = _unpacked(operands[1])
    if step == Step.FRESH:
        return _added_by(other[0], *constants).words()
    x = Fields(*_unpacked(operands[0]))
    match step:
        case Step.FLAG:
            x = x._replace(faults=x.faults | other[0])
        case Step.ADD:
            x = x.plus(Fields(*other))
        case Step.AFFINE:
            x = _affine(x, *constants)
        case Step.SCALE:
            x = x.scaled(other[0])
        case Step.POLYNOMIAL:
            x = _polynomial(x, other, *constants)
        case Step.PRODUCT:
            x = _product(x, Fields(*other), *constants)
        case Step.SWITCH:
            x = x.plus(_added_by(other[0], *constants))
        case Step.RELINEARIZED_PRODUCT:
            x = _product(x, Fields(*other), *constants[:-1])
            x = x.plus(_added_by(_unpacked(operands[2])[0], constants[-1]))
        case Step.GATHER:
            x = x._replace(spread=jnp.minimum(x.spread, times(x.deviation, *constants)))
        case Step.CLAIM:
            x = x._replace(spread=jnp.clip(x.spread, constants[1], constants[0]))
        case Step.ADD_BOUND:
            x = x._replace(spread=plus(x.spread, other[0])).plus(_noise_of(x.key, constants[0]))
        case Step.REAL_PRODUCT:
            x = _real_product(x, Fields(*other), *constants)
        case Step.RESCALED_PRODUCT:
            x = _real_product(x, Fields(*other), *constants[:2])
            x = _affine(x.plus(_added_by(_unpacked(operands[2])[0], constants[2])), *constants[3:])
    return x.words()


@functools.lru_cache(maxsize=1024)
def _table(constants: tuple[int, ...]) -> Table:
    """Six words, the most that a step takes. As an operand, it lets parameters share programs."""
    return Table(constants + (0,) * (6 - len(constants)))


def update(step: Step, constants: tuple[int, ...], tags: Array, *other: Array) -> jax.Array:
    """The tags after a step. Any other operands are words [n, 1] as well."""
    operands = [(tags, 4 if step == Step.FRESH else 2), *((x, 2) for x in other or [tags])]
    target = functools.partial(Target, "update_tag", {"step": step}, [_table(constants)])
    return run(_update, (step, constants), operands, [SHAPE], target)[0]


def _summed(tags: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    """Axes count from the end, and the words of a tag are the last. The largest faults stand."""
    tags = tags.astype(jnp.int64)
    most = tags.max(axes, keepdims=True, initial=0)
    x, largest = Fields(*_unpacked(tags)), Fields(*_unpacked(most))
    terms = [
        x.under(largest.key).faults & int(Fault.MIXED_KEYS),
        logarithms.share(x.deviation, largest.deviation),
        logarithms.share(x.spread, largest.spread),
    ]
    mixed, deviations, spreads = _unpacked(jnp.stack(terms, -1).sum(axes))
    y = Fields(*_unpacked(most.squeeze(axes)))
    return y._replace(
        faults=y.faults | (mixed > 0) * int(Fault.MIXED_KEYS),
        deviation=logarithms.of_shares(deviations, y.deviation),
        spread=logarithms.of_shares(spreads, y.spread),
    ).words()


def _total_tag(axes: tuple[int, ...], tags: jax.Array) -> jax.Array:
    return _summed(tags, axes)


def total(tags: Array, axes: tuple[int, ...]) -> jax.Array:
    """Of sums over batch axes, given as non-negative numbers.

    It has no kernel, so that a sum over a sharded axis is an all-reduce, as for the polynomials.
    """
    kept = [axis for axis in range(tags.ndim - len(SHAPE)) if axis not in axes]
    core = (*(tags.shape[axis] for axis in kept), *SHAPE)
    carried = [Carried(0, axis - tags.ndim, i - len(core)) for i, axis in enumerate(kept)]
    from_end = tuple(axis - (tags.ndim - 1) for axis in axes)
    return run(_total_tag, (from_end,), [(tags, tags.ndim)], [core], carried=carried)[0]


def _weighted_sum(tags: jax.Array, norms: jax.Array) -> jax.Array:
    return _summed(Fields(*_unpacked(tags)).scaled(_unpacked(norms)[0]).words(), (-2,))


def weighted_sum(tags: Array, norms: Array) -> jax.Array:
    """Of the sum of K ciphertexts, each times a constant with one of K norms."""
    operands = [(tags, 3), (norms, 3)]
    return run(_weighted_sum, (), operands, [SHAPE], lambda: Target("sum_tags"))[0]


def _norm(modulus: int, x: jax.Array) -> jax.Array:
    x = x.astype(jnp.int64)
    is_negative = 2 * x >= modulus
    magnitude = jnp.where(is_negative, modulus - x, x)
    if x.shape[-1] == 1:
        return jnp.repeat(of_integer(magnitude), NORM_SHAPE[0], -1)
    # 2^17 squares of 22 bits fit a sum, so wider coefficients are rounded up to their top bits.
    shift = max(modulus.bit_length() - 23, 0)
    top = lax.shift_right_logical(magnitude + (1 << shift) - 1, jnp.int64(shift))
    sums = jnp.stack([top, top * top, jnp.where(is_negative, -top, top)]).sum(-1)
    absolute_sum, squares, signed_sum = of_integer(abs(sums))
    # Key switching leaves most of its noise in the lowest frequencies, where a polynomial whose
    # coefficients lean to one sign is about half their sum.
    length = jnp.maximum(root(squares), signed_sum - BIT)
    norms = jnp.stack([absolute_sum, length, of_integer(top.max(-1))], -1)
    return times(norms, ONE + shift * BIT)


def norm(modulus: int, x: Array) -> jax.Array:
    """The sum of magnitudes, the length and the largest of centred coefficients [n, 2].

    The modulus is below 2^62. Constants, with n = 1, are left to XLA, which folds known ones.
    """
    target = functools.partial(Target, "norm", tables=[_table((modulus,))])
    return run(_norm, (modulus,), [(x, 2)], [NORM_SHAPE], target if x.shape[-2] > 1 else None)[0]


def _judge(room: int, farthest: int, distance: jax.Array, tags: jax.Array, key: jax.Array) -> Any:
    x, distance, degree = Fields(*_unpacked(tags)), distance.astype(jnp.int64), distance.shape[-1]
    largest = distance.max(-1)
    # Both are logarithms of a share of the step between two messages.
    measured, estimate = of_integer(largest + 1) - 32 * BIT, x.deviation - room + ONE

    # A deviation of 1/8 wraps and lands within 3/8 of a message once in 2^20. Noise of 16
    # deviations shows that the estimate is wrong, as after damage to the polynomials.
    vouched = (estimate <= ONE - 3 * BIT) & (measured <= estimate + 4 * BIT)

    # Otherwise the loud coefficients, from 3/8 of the largest up, may be garbage. Garbage is as
    # small as the largest with a probability of twice its distance, and all would have to be.
    loud = (distance >= 3 * (largest[..., None] >> 3)).sum(-1)
    # Garbage can hide among other noise, so the history counts too. The gap tells how many
    # coefficients a sum over automorphisms has left: N / 16 over its square.
    gap = jnp.maximum(x.deviation - x.spread, 0)
    left = logarithms.to_integer(ONE + (degree.bit_length() - 5) * BIT - 2 * gap)
    loud = jnp.where(gap > BIT // 2, jnp.clip(left, 1, loud), loud)
    unlikely = loud * (ONE - BIT - measured) > UNVOUCHED_MARGIN * BIT
    # A toy ring has too few coefficients for such odds. There a quarter of them counts as all.
    unlikely |= 4 * loud >= max(degree, 8)

    verdict = ~(vouched | unlikely) * int(Refusal.NOT_VOUCHED_FOR)
    verdict = jnp.where(largest >= farthest, int(Refusal.NOISE_SPENT), verdict)
    other_key = (x.key > 0) & (x.key != key.astype(jnp.int64))
    return jnp.where(x.faults > 0, x.faults, jnp.where(other_key, int(Refusal.OTHER_KEY), verdict))


def judge(room: int, farthest: int, distance: Array, tags: Array, key: Array) -> jax.Array:
    """A word [1] for each ciphertext: 0 if its message can be trusted, or a `Fault` or `Refusal`.

    Args:
      room: the step between two messages, as a logarithm.
      farthest: the least distance that is too far.
      distance: [N, 1], from each coefficient to the nearest message, in 2^-32 of that step.
      tags: the ciphertexts'.
      key: the secret key's fingerprint.
    """
    target = functools.partial(Target, "judge", tables=[_table((room, farthest))])
    return run(_judge, (room, farthest), [(distance, 2), (tags, 2), (key, 1)], [(1,)], target)[0]
