"""A ciphertext that is just its slots, with the level, the scale and the tag of a real one."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._ops import tags
from jax_he._ops.logarithms import of_bits
from jax_he._ops.tags import NORM_SHAPE, Fields, Step
from jax_he._ring import integers
from jax_he._rlwe import noise, tag
from jax_he._rlwe.keys import RELINEARIZATION, SwitchingKey
from jax_he._rlwe.slots import conjugation_element, slot_exponents
from jax_he._rlwe.stand_in import StandIn, StandInPublicKey
from jax_he._runtime.mechanism import Carried, run
from jax_he._runtime.words import Array, is_traced, split_on_host
from jax_he.ckks import _numbers
from jax_he.ckks._ciphertext import Ciphertext
from jax_he.ckks._ops import clear, embedding, floats, verdict
from jax_he.ckks._ops.clear import RANK
from jax_he.ckks._plaintext import (
    _LEAST_FACTOR_BITS,
    Constants,
    NttPlaintext,
    Plaintext,
    survives_rounding,
)

# All stand-ins belong to one key, since a tag keeps no estimate under an unknown one.
_FINGERPRINT = np.ones(1, np.uint32)
# A scale that is off by less than this share is off by the rounding of an integer factor.
_LARGEST_SLIP = 2.0**-15


class _Factor(Plaintext):
    """A plaintext that becomes a factor without its residues."""

    def _as_factor(self, level: int, scale: float) -> NttPlaintext:
        norm = clear.norm(clear.of_slots(self._words), scale)
        least_bits = _LEAST_FACTOR_BITS + math.log2(self.params.degree / 12) / 2
        return NttPlaintext._make(
            params=self.params,
            scale=scale,
            _words=np.empty((*self.shape, level, 0, 2), np.uint32),
            valid=self.valid & survives_rounding(norm[..., 0, 0], scale, least_bits),
            _norm=norm,
            _slots=self._words,
        )


@functools.lru_cache(maxsize=256)
def permutation(degree: int, element: int) -> np.ndarray:
    """The table of `clear.permuted` for an automorphism."""
    exponents, slots = slot_exponents(degree), degree // 2
    sources = np.argsort(exponents)[exponents[:slots] * element % (2 * degree) // 2]
    return sources % slots + np.where(sources < slots, 1j, -1j)


def _judge(
    bits: jax.Array, constants: jax.Array, words: jax.Array, key: jax.Array, layout: jax.Array
) -> jax.Array:
    slots = clear.of(bits).sum(-2)
    m = embedding.to_coefficients(layout, slots.real, slots.imag)
    return verdict.weigh(m, constants, words, key, layout)[1]


class ClearCiphertext(StandIn, Ciphertext):
    """What `ckks.clear.ciphertext` makes."""

    _leaves: ClassVar[dict[str, int]] = {"_words": RANK, "_tag": tag.RANK}
    _static: ClassVar[tuple[str, ...]] = (*StandIn._static, "scale", "_unit")
    _words: Array  # [*batch, rows, N / 2, 2, 2]; see _ops/clear.py
    # What a real message would be the slots times. It is the scale, but in the middle of a step.
    _unit: float

    _rows: ClassVar[int] = clear.NOISELESS_ROWS

    @classmethod
    def _of(cls, pt: Plaintext, salt: Any = 0, **fields: Any) -> Self:
        pt._require_valid()
        params, error = pt.params, noise.public_encryption(pt.params._chain)
        scale = params._scales[len(params.moduli)]
        fresh = Fields(_FINGERPRINT[0], 0, of_bits(error)[0], tags.UNKNOWN, 0)
        words = np.tile(np.array(fresh, np.uint32)[:, None], (*pt.shape, 1, 1))
        x = cls._fresh(params, _tag=words, _unit=scale, **fields)
        slots = x._encoded(pt._words, params._witness, 2**error / scale, salt)
        return x._replace(_words=slots)._as_valid_as(pt)

    def _verdicts(self, margin: float = 1) -> Array:
        """What `decrypt` would find, if the level held only 1 / margin of what it does."""
        params, x = self.params, self._in_units()
        room = verdict.room(params._chain.moduli[: self.level], self.scale) / margin
        operands = [
            (clear.known(x._words)[..., : clear.NOISELESS_ROWS, :, :, :], RANK),
            (floats.on_host([self.scale, room, params._witness]), 2),
            (self._tag, tag.RANK),
            (_FINGERPRINT, 1),
            (embedding.layout(params.degree).words, 3),
        ]
        return run(_judge, (), operands, [(1,)], partition=True)[0]

    # Rows.

    def _apply(self, function: Callable[..., Any], *others: Array) -> Self:
        operands = [(words, RANK) for words in (self._words, *others)]
        words = clear.apply(function, (), operands, self._words.shape[-RANK:])
        return self._replace(_words=words)

    def _lifted(self, function: Callable[..., Any], rows: int, m: Array, *numbers: Any) -> Array:
        operands = [(words, RANK) for words in (m, *map(clear.on_host, numbers))]
        return clear.apply(function, (rows,), operands, (rows, *m.shape[1 - RANK :]))

    def _encoded(self, slots: Array, witness: float, error: float, salt: Any = 0) -> Array:
        """The rows of a plaintext's words, with an error of that deviation in each coefficient."""
        numbers = witness, error * math.sqrt(self.params.degree), salt
        return self._lifted(clear.encoded, self._rows, clear.of_slots(slots), *numbers)

    def _rounded(self, constants: Constants, scale: float, witness: float = 0) -> Array:
        m = clear.of_constants(constants._words)
        return self._lifted(clear.rounded, self._rows, m, witness, scale)

    def _in_units(self) -> Self:
        """With slots that are the message over the scale."""
        ratio, x = self._unit / self.scale, self._replace(_unit=self.scale)
        if abs(ratio - 1) <= clear.FFT_ERROR:
            return x
        numbers = (1, ratio - 1) if abs(ratio - 1) <= _LARGEST_SLIP else (ratio, 0)
        return x._apply(clear.scaled, *map(clear.on_host, numbers))

    def _at_scale(self, scale: float) -> Self:
        return super()._at_scale(scale)._in_units()

    def _slid(self) -> Self:
        x = super(ClearCiphertext, self._in_units())._slid()
        numbers = map(clear.on_host, (self.scale / x.scale, 0))
        return x._apply(clear.scaled, *numbers)._replace(_unit=x.scale)

    # The steps of `Arithmetic`.

    def __neg__(self) -> Self:
        return self._apply(clear.scaled, clear.on_host(-1), clear.on_host(0))

    def _add_to(self, other: Self) -> Self:
        total = self._in_units()._apply(clear.add, other._in_units()._words)
        return total._replace(_tag=tag.add(self._tag, other._tag))

    def _plus_message(self, pt: Any, subtract: bool) -> Self:
        witness = self.params._witness
        if isinstance(pt, Constants):
            self._require_working_form("adding a number")
            message = self._rounded(pt, self.scale, witness)
        else:
            message = self._encoded(pt._words, witness, 12**-0.5 / self.scale)
        total = self._in_units()._apply(clear.subtract if subtract else clear.add, message)
        rounding, norm = of_bits(noise.MESSAGE_ROUNDING), clear.norm(message, self.scale)
        return total._replace(_tag=tags.update(Step.ADD_BOUND, rounding, self._tag, norm))

    def _total(self, axes: tuple[int, ...]) -> Self:
        x = self._words
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        carried = [Carried(0, axis - x.ndim, i - len(kept)) for i, axis in enumerate(kept[:-RANK])]
        context: tuple[Hashable, ...] = (tuple(axis - (x.ndim - 2) for axis in axes),)
        core = tuple(x.shape[axis] for axis in kept)
        words = clear.apply(clear.total, context, [(x, x.ndim)], core, carried)
        return self._replace(_words=words, _tag=tags.total(self._tag, axes))

    def _times(self, factor: Array, scale: float, words: Array) -> Self:
        return self._apply(clear.product, factor)._replace(_unit=self._unit * scale, _tag=words)

    def _times_constants(self, constants: Any) -> Self:
        factor = self._rounded(constants, constants.scale)
        norm = clear.norm(factor, constants.scale)
        product = self._times(factor, constants.scale, tag.scale(self._tag, norm))
        return product._unless_rounded_away(constants, norm[..., 0, 0])

    def _matrix_product(self, constants: Any) -> Self:
        (rows, columns), core = constants.shape, self._words.shape[-RANK:]
        product = self._replace(_unit=self._unit * constants.scale)
        if not rows or not self._words.size:
            return product._map(lambda _, x: jnp.zeros((rows, *x.shape[1:]), jnp.uint32))
        entries = clear.of_constants(constants._words)
        weights = self._lifted(clear.rounded, clear.NOISELESS_ROWS, entries, 0, constants.scale)
        terms, norms = self._words.reshape(columns, -1, *core), clear.norm(entries, constants.scale)
        operands = [(weights, RANK + 2), (terms, RANK + 2)]
        carried = [Carried(0, -RANK - 2, -RANK - 2), Carried(1, -RANK - 1, -RANK - 1)]
        words = clear.apply(clear.matrix_product, (), operands, (rows, *terms.shape[1:]), carried)
        sums = product._replace(
            _words=words.reshape(rows, *self._words.shape[1:]),
            _tag=tag.matrix_product(norms, self._tag),
        )
        largest = norms[..., 0, 0].max(1).reshape(rows, *[1] * (self.ndim - 1))
        return sums._unless_rounded_away(constants, largest)

    def _start_product(self, factor: Any) -> tuple[Self, Any]:
        if isinstance(factor, Plaintext | NttPlaintext):
            slots = factor._words if isinstance(factor, Plaintext) else factor._slots
            factor = _Factor._make(params=self.params, _words=slots, valid=factor.valid)
        return super()._start_product(factor)

    def _times_plaintext(self, pt: Any) -> Self:
        factor = self._encoded(pt._slots, 0, 12**-0.5 / pt.scale)
        return self._times(factor, pt.scale, tag.scale(self._tag, pt._norm))

    def _sum_of_plain_products(self, pt: Any) -> Self:
        rounding = clear.on_host(math.sqrt(self.params.degree / 12) / pt.scale)
        operands = [
            (self._words, RANK + 1),
            (clear.of_slots(pt._slots), RANK + 1),
            (rounding, RANK),
        ]
        words = clear.apply(clear.inner_product, (), operands, self._words.shape[-RANK:])
        summed = tag.sum_over_last_axis(tag.scale(self._tag, pt._norm))
        return self._replace(_words=words, _unit=self._unit * pt.scale, _tag=summed)

    def _times_integer(self, factor: int) -> Self:
        norm = split_on_host(np.full(NORM_SHAPE[0], of_bits(math.log2(factor))[0]), 1)
        return self._replace(_unit=self._unit * factor, _tag=tag.scale(self._tag, norm))

    def _multiply_by(self, other: Self) -> Self:
        return self._times(other._words, other._unit, self._product_tag(other))

    def _rescaled_product(self, other: Self, key: SwitchingKey) -> Self:
        return self._product(other, key)._without_last_prime()

    def _apply_key(self, key: SwitchingKey) -> Self:
        x = self._replace(_tag=self._switched_tag(key._replace(fingerprint=_FINGERPRINT)))
        if key.element == RELINEARIZATION:
            return x
        return x._apply(clear.permuted, clear.on_host(permutation(self.params.degree, key.element)))

    def _drop_prime(self) -> Self:
        words = tag.noisier(self._tag, self._rounding_noise, -math.log2(self._last_prime))
        return self._replace(_unit=self._unit / self._last_prime, _tag=words)

    def _with_primes(self, level: int) -> Self:
        return self._replace(_limbs=level)

    def _bootstrapped(self, error: float, slots: int, real: bool) -> Self:
        """At the top level. `error` is what a real one adds to a part of a slot."""
        x, params = self._in_units(), self.params
        if real:
            table = clear.on_host(permutation(params.degree, conjugation_element(params.degree)))
            x = x._apply(clear.add, x._apply(clear.permuted, table)._words)
        kept = (np.arange(params.slots) < slots) / (1 + real)
        x = x._apply(clear.scaled, clear.on_host(kept), clear.on_host(0))
        scale = params._scales[len(params.moduli)]
        return x._replace(_limbs=len(params.moduli), scale=scale, _unit=scale)

    def _shifted(self, power: Array) -> Self:
        degree = self.params.degree
        powers = integers.powers_of_x(power, degree)[..., 0, 0, 0]
        reduced = _numbers.checked(powers if is_traced(powers) else np.asarray(powers), "Powers")
        exponents = clear.on_host(slot_exponents(degree)[: degree // 2])
        x = self._apply(clear.shifted, exponents, clear.of_constants(reduced.words))
        return x._replace(_tag=tag.repeated(self._tag, (x._words, RANK)))


class ClearPublicKey(StandInPublicKey):
    """What `ckks.clear.public_key` makes."""

    def _encrypt(self, pt: Plaintext) -> ClearCiphertext:
        return ClearCiphertext._of(pt)
