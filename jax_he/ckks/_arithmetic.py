"""The steps of CKKS on polynomials and tags. They leave levels and scales to `Ciphertext`.

A tag's `deviation` estimates the noise in a coefficient, as if no factor exceeded 1, and `depth`
counts the products for which that was assumed. Its `spread` is a public bound on the slots, times
the scale. That is unknown for a fresh ciphertext, whose values are secret. A function that is only
right on an interval claims one, and decryption then refuses a result beyond it.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np

from jax_he._errors import Fault
from jax_he._ops import ntt_switch, ring, tags
from jax_he._ops.logarithms import of_bits
from jax_he._ops.tags import NORM_SHAPE, Step
from jax_he._rlwe import ciphertext, noise, tag
from jax_he._rlwe.keys import SwitchingKey
from jax_he._runtime.words import Array, split_on_host
from jax_he.ckks._ops import constants
from jax_he.ckks._parameters import Parameters
from jax_he.ckks._plaintext import Constants, survives_rounding


def unbounded(fresh: Array) -> Array:
    """The tags of encryptions, without the bound that they would have in BFV."""
    return tags.update(Step.CLAIM, (tags.UNKNOWN, tags.UNKNOWN), fresh)


class Arithmetic(ciphertext.Ciphertext):
    """A stand-in replaces these steps, and those of the shared class."""

    _scheme: ClassVar = "ckks"
    _works_in_ntt_form: ClassVar = True
    _static: ClassVar[tuple[str, ...]] = ("params", "ntt_form", "scale")
    params: Parameters
    scale: float

    def _constants(self, values: Any, role: str) -> Constants:
        return Constants._of(self.params, values, role)

    def _with_message(self, pt: Any, subtract: bool) -> tuple[Array, Array]:
        message, norm = pt._residues(self.level, self.scale, self.params._witness)
        if isinstance(pt, Constants):
            self._require_working_form("adding a number")
        elif self.ntt_form:
            message = ring.forward(self._basis, message)
        return constants.add_to_first(self._basis, self._words, message, subtract), norm

    def _add_message(self, pt: Any, subtract: bool) -> Array:
        return self._with_message(pt, subtract)[0]

    def _plus_message(self, pt: Any, subtract: bool) -> Self:
        words, norm = self._with_message(pt, subtract)
        bounded = tags.update(Step.ADD_BOUND, of_bits(noise.MESSAGE_ROUNDING), self._tag, norm)
        return self._replace(_words=words, _tag=bounded)

    def _by_parts(self, factors: Array, product: Callable[[Array], Array]) -> Array:
        """A real constant's `product`, extended to the coefficients [..., 1 or 2, 2] of any."""
        real = product(factors[..., :1, :])
        if factors.shape[-2] == 1:
            return real
        unit = split_on_host(np.tile([0, 1], (self.level, 1)))
        turned = ring.pointwise(
            self._basis, product(factors[..., 1:, :]), constants.transformed(self._basis, unit)
        )
        return ring.add(self._basis, real, turned)

    def _unless_rounded_away(self, factors: Constants, norm: Array) -> Self:
        if factors.is_integer:
            return self
        return self._invalid_unless(survives_rounding(norm, factors.scale), Fault.INVALID_OPERAND)

    def _times_constants(self, constants: Any) -> Self:
        factors, norm = constants._residues(self.level, constants.scale)
        words = self._by_parts(
            factors[..., None, :, :, :], lambda x: ring.pointwise(self._basis, self._words, x)
        )
        product = self._replace(_words=words, _tag=tag.scale(self._tag, norm))
        return product._unless_rounded_away(constants, norm[..., 0, 0])

    def _matrix_product(self, constants: Any) -> Self:
        rows, columns = constants.shape
        if not rows or not self._words.size:
            return super()._matrix_product(constants)
        weights, norms = constants._residues(self.level, constants.scale)
        polys = self._words.reshape(columns, -1, *self._words.shape[-3:])
        words = self._by_parts(
            weights, lambda x: ring.matrix_product(self._basis, x[..., 0, :], polys)
        )
        sums = self._replace(
            _words=words.reshape(rows, *self._words.shape[1:]),
            _tag=tag.matrix_product(norms, self._tag),
        )
        # A small weight beside larger ones loses no more than they do.
        largest = norms[..., 0, 0].max(1).reshape(rows, *[1] * (self.ndim - 1))
        return sums._unless_rounded_away(constants, largest)

    def _factor(self, pt: Any) -> tuple[Array, Array]:
        """Noise in a slot grows by that slot's factor alone."""
        return pt._words[..., None, :, :, :], tag.scale(self._tag, pt._norm)

    def _times_integer(self, factor: int) -> Self:
        primes = np.array(self.params.moduli[: self.level], object)
        words = ring.pointwise(self._basis, self._words, split_on_host(factor % primes[:, None]))
        norm = np.full(NORM_SHAPE, of_bits(math.log2(factor))[0], np.uint32)
        return self._replace(_words=words, _tag=tag.scale(self._tag, norm))

    def _scales_with(self, other: Self) -> tuple[int, ...]:
        return of_bits(math.log2(self.scale), math.log2(other.scale))

    def _product_tag(self, other: Self) -> Array:
        return tags.update(Step.REAL_PRODUCT, self._scales_with(other), self._tag, other._tag)

    def _tensor(self, x: Array, y: Array) -> Array:
        """The sum of products of [terms, size, level, N]."""
        size = y.shape[-4]
        if x.shape[-4] == size == 2:
            return ring.inner_product(self._basis, x, y)
        total = None
        for power in range(size):
            part = ring.inner_product(self._basis, x, y[..., power : power + 1, :, :, :])
            padding = [(0, 0)] * (part.ndim - 4) + [(power, size - 1 - power)] + [(0, 0)] * 3
            part = jnp.pad(part, padding)
            total = part if total is None else ring.add(self._basis, total, part)
        assert total is not None
        return total

    def _product(self, other: Self, key: SwitchingKey | None) -> Self:
        words = self._tensor(*(x._words[..., None, :, :, :, :] for x in (self, other)))
        product = self._replace(_words=words, _tag=self._product_tag(other))
        return product if key is None else product._switched(key)

    def _sum_of_products(self, other: Self) -> Self:
        summed = tag.sum_over_last_axis(self._product_tag(other))
        return self._replace(_words=self._tensor(self._words, other._words), _tag=summed)

    def _rescaled_product(self, other: Self, key: SwitchingKey) -> Self:
        """`_product(other, key)._without_last_prime()` in one operation."""
        chain, last = self.params._chain, self.params.moduli[self.level - 1]
        steps = (
            noise.key_switch(chain, self.level, relinearizes=True),
            -math.log2(last),
            noise.rescale(chain),
        )
        operands = self._tag, other._tag, key.fingerprint[..., None]
        return self._replace(
            _words=ntt_switch.multiply(chain, self._words, other._words, key.words),
            _tag=tags.update(
                Step.RESCALED_PRODUCT, self._scales_with(other) + of_bits(*steps), *operands
            ),
        )

    @property
    def _rounding_noise(self) -> float:
        """A third polynomial's rounding goes with s^2, which is sqrt(2) |s|^2 long."""
        square = math.log2(noise.secret_norm(self.params.degree, self.params.parties)) + 0.5
        return super()._rounding_noise + (self.size - 2) * square

    def _with_primes(self, level: int) -> Self:
        """Leaves out the others, which changes neither the message nor the noise."""
        return self._replace(_words=self._words[..., :level, :, :])

    def _claimed(self, bound: float) -> Self:
        """Notes that no slot can exceed a positive bound, unless an input was out of its range."""
        claim = (*of_bits(max(math.log2(bound * self.scale), 0)), 0)
        return self._replace(_tag=tags.update(Step.CLAIM, claim, self._tag))

    def _gathered(self, first: Self, doublings: int) -> Self:
        return self
