"""CKKS's ciphertexts, which keep their own levels and scales.

Each level has one scale. A clear factor is encoded at that scale and the product is rescaled, which
lands on the scale of the level below. So do `multiply` and the lowering of an operand.

`x * y` is not rescaled until something needs that, since rounding a third polynomial adds N times
the noise of rounding two. Such a ciphertext is *pending*: its scale is about the square of its
level's. One of more than three polynomials stays pending for good, and its scale goes on growing.

Only ciphertexts from SEAL have other scales. They keep them, and are aligned like the rest.
"""

import math
from collections.abc import Sequence
from typing import Any, NoReturn, Self

from jax_he._errors import MismatchError, ParameterError
from jax_he._ring.integers import is_clear_operand
from jax_he._rlwe import noise
from jax_he._rlwe.keys import RELINEARIZATION, SwitchingKey
from jax_he.ckks import _numbers
from jax_he.ckks._arithmetic import Arithmetic
from jax_he.ckks._plaintext import Constants, NttPlaintext

_LARGEST_RESCALED_SIZE = 3
# An integer factor may miss the ratio of two scales by this share at the most.
_COARSEST_RATIO = 2.0**-16


class DepthError(ParameterError):
    """A step needs more levels than its operand has left."""

    def __init__(self, message: str, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed  # the least depth with which that step would have run


class Ciphertext(Arithmetic):
    """Encrypted real or complex numbers, or a batch of such vectors.

    Supports `+`, `-`, `*` and `@` with ciphertexts, plaintexts and numbers, `/` by numbers, and
    `**`. A number acts on every slot; an array of them holds one for each element of the batch.
    Operands at different levels align themselves.

    A product takes a level, unless its factor has an integer type. `x * y` of two ciphertexts is
    not relinearized: see `ckks.multiply`.

    Attributes:
      scale: what its values are multiplied by.
    """

    @classmethod
    def _make(cls, ntt_form: bool = False, **fields: Any) -> Self:
        if "scale" not in fields:
            fields["scale"] = fields["params"]._scales[len(fields["params"].moduli)]
        return super()._make(ntt_form, **fields)

    def _describe(self) -> str:
        form = "" if self.ntt_form else ", ntt_form=False"
        return (
            f"slots={self.params.slots}, size={self.size}, level={self.level}, "
            f"scale=2^{math.log2(self.scale):.2f}{form}"
        )

    # Levels.

    @property
    def _own_scale(self) -> float:
        return self.params._scales[self.level]

    @property
    def _is_pending(self) -> bool:
        return self.scale >= self._own_scale**1.5

    @property
    def _levels_left(self) -> int:
        """Once the rescales that are pending have been done."""
        pending = round(math.log(self.scale, self._own_scale)) - 1 if self._is_pending else 0
        return self.level - self.params._least_level - pending

    def _require_levels(self, count: int, step: str) -> None:
        if (missing := count - self._levels_left) > 0:
            depth = self.params.depth
            raise DepthError(
                f"Out of levels: {step} takes {count}, but its operand has {self._levels_left} "
                f"left. This step needs depth={depth + missing}, and the parameters have depth "
                f"{depth}. Use Parameters.preset(degree, depth={depth + missing}) or more; "
                "ckks.plan finds what a whole function needs.",
                depth + missing,
            )

    def _at_scale(self, scale: float) -> Self:
        """Relabels a result whose message has been multiplied or divided."""
        if not self.params._holds(self.level, scale):
            raise DepthError(
                f"Out of levels: a scale of 2^{math.log2(scale):.0f} leaves no room for values at "
                f"level {self.level}. Use a depth above {self.params.depth}.",
                self.params.depth + 1,
            )
        if scale < self.params._least_scale:
            raise MismatchError(
                f"This step would leave a scale of 2^{math.log2(scale):.0f}, where noise swamps "
                "the values. Encrypt at a scale that is near the moduli."
            )
        return self._replace(scale=self.params._snapped(self.level, scale))

    @property
    def _last_prime(self) -> float:
        return float(self.params.moduli[self.level - 1])

    def _rescaled(self) -> Self:
        return self._without_last_prime()._at_scale(self.scale / self._last_prime)

    @property
    def _awaits_rescale(self) -> bool:
        can = self.size <= _LARGEST_RESCALED_SIZE and self.level > self.params._least_level
        return can and self._is_pending

    def _settled(self) -> Self:
        return self._rescaled()._settled() if self._awaits_rescale else self

    def _raised(self, scale: float) -> Self:
        """Brought to a larger scale by an integer factor."""
        ratio = scale / self.scale
        if abs((factor := round(ratio)) - ratio) > _COARSEST_RATIO * ratio:
            raise MismatchError(
                f"{self!r} cannot be brought to a scale of 2^{math.log2(scale):.2f}. Encrypt all "
                "operands at a scale that is near the moduli."
            )
        return (self if factor == 1 else self._times_integer(factor))._at_scale(scale)

    def _dropped(self, level: int) -> Self:
        return self if level == self.level else self._with_primes(level)._at_scale(self.scale)

    def _slid(self) -> Self:
        """One level down with no rescale, so its slots grow by the ratio of the two scales."""
        x = self._with_primes(self.level - 1)
        return x._replace(scale=x._own_scale)

    def _lowered(self, level: int, scale: float | None = None) -> Self:
        """At a level that is no higher, and by default at its scale. A pending one is settled."""
        x = self._settled() if level < self.level else self
        if x.level <= level or x._is_pending:
            return x._dropped(min(level, x.level))
        x, scale = x._dropped(level + 1), scale or self.params._scales[level]
        return x._raised(scale * x._last_prime)._without_last_prime()._at_scale(scale)

    # Aligning operands.

    def _aligned(self, other: Self) -> tuple[Self, Self]:
        if (self.level, self.scale) == (other.level, other.scale):
            return self, other
        if (self.level, other.scale) < (other.level, self.scale):
            return other._aligned(self)[::-1]
        # This one is at a higher level, or else at a smaller scale.
        ratio = other.scale / self.scale
        if abs(round(ratio) - ratio) <= ratio / other._own_scale:
            return self._dropped(other.level)._raised(other.scale), other
        if self._awaits_rescale or other._awaits_rescale:
            return self._settled()._aligned(other._settled())
        if self.level > other.level:
            return self._lowered(other.level, other.scale)._aligned(other)
        other._require_levels(1, "a sum of ciphertexts at two scales")
        common = (other.scale if other._is_pending else other._own_scale) * other._own_scale
        return self._raised(common), other._raised(common)

    def _matched(self, others: Sequence[Self]) -> list[Self]:
        if any(other.params != self.params for other in others):
            return list(others)
        matched = list(others)
        while len({(x.level, x.scale) for x in matched}) > 1:
            lowest = min(matched, key=lambda x: (x.level, -x.scale))
            matched = [x._aligned(lowest)[0] for x in matched]
        return matched

    def _aligned_factors(self, other: Self) -> tuple[Self, Self]:
        x = self._settled()
        y = x if other is self else other._settled()
        level = min(x.level, y.level)
        x, y = x._lowered(level), y._lowered(level)
        for factor in (x, y):
            factor._require_levels(1, "a product of ciphertexts")
        return x, y

    # Products.

    def _start_product(self, factor: Any) -> tuple[Self, Any]:
        if isinstance(factor, Constants) and factor.is_integer:
            return self, factor
        self._require_working_form("a product with floats")
        self._require_levels(1, "a product with floats")
        x = self._settled()
        scale = x._own_scale if x._is_pending else x.scale
        if isinstance(factor, Constants):
            return x, factor._replace(scale=scale)
        if isinstance(factor, NttPlaintext):
            if (factor.level, factor.scale) == (x.level, scale):
                return x, factor
            factor = factor._plaintext()
        return x, factor._as_factor(x.level, scale)

    def _finish_product(self, factor: Any) -> Self:
        if isinstance(factor, Constants) and factor.is_integer:
            return self
        product = self._at_scale(self.scale * factor.scale)
        waits = isinstance(factor, Ciphertext) or self.size > 2
        return product if waits else product._rescaled()

    def _finished_product(self, other: Self, key: SwitchingKey | None) -> Self:
        if key is None:
            return super()._finished_product(other, key)
        scale = self.scale * other.scale / self._last_prime
        return self._rescaled_product(other, key)._at_scale(scale)

    def __truediv__(self, divisor: Any) -> Self:  # type: ignore[override]
        if not is_clear_operand(divisor):
            self.__rtruediv__()
        return self * _numbers.reciprocals(divisor)

    def __rtruediv__(self, *_: Any) -> NoReturn:  # type: ignore[override]
        self._refuse(
            "be a divisor, or be divided by a plaintext",
            "Multiply by ckks.reciprocal(x, keys, interval=...), or by the encoded reciprocals",
        )

    def _switched_tag(self, key: SwitchingKey) -> Any:
        if key.element != RELINEARIZATION:
            self._require_quiet_rotation()
        return super()._switched_tag(key)

    def _require_quiet_rotation(self) -> None:
        """Digits in [0, q) share a mean, whose noise gathers in the slots of lowest frequency."""
        chain = self.params._chain
        if chain.centres_digits:
            return
        gathered = noise.key_switch(chain, self.level) + math.log2(chain.degree) / 2 - 1
        if (lack := self.params._slot_bits(gathered, self.scale)) > 0:
            raise ParameterError(
                f"At a scale of 2^{math.log2(self.scale):.0f}, a rotation would swamp some slots "
                f"with noise. Give the scale, or the special modulus, {math.ceil(lack)} more bits."
            )
