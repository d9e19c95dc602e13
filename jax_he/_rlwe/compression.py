"""Ciphertexts that keep only the bits that decryption needs.

Dropping a coefficient's low bits adds noise. The second polynomial's is multiplied by the secret,
so the first can lose about log2(N) / 2 bits more. A scheme says how much noise it can take.

The cut is a fixed function of the ciphertext, by widths that come from the parameters and the
level. So it shows nothing that the ciphertext did not.
"""

import math
from typing import Any, ClassVar, Self

import jax.numpy as jnp

from jax_he._errors import Fault, MismatchError
from jax_he._ops import high_bits
from jax_he._ring.batched import Batched
from jax_he._rlwe import noise, tag
from jax_he._rlwe.ciphertext import Ciphertext
from jax_he._rlwe.parameters import RlweParameters
from jax_he._runtime.basis import Basis
from jax_he._runtime.words import Array

# How many low bits each of the two polynomials loses.
Dropped = tuple[int, int]


def row_widths(params: RlweParameters, level: int, dropped: Dropped) -> list[list[int]]:
    return [high_bits.row_widths(params._chain.moduli[:level], bits) for bits in dropped]


def byte_count(params: RlweParameters, level: int, dropped: Dropped) -> int:
    """Of one ciphertext in a file, without its tag."""
    return sum(map(sum, row_widths(params, level, dropped))) * params.degree // 8


def deviations(params: RlweParameters, dropped: Dropped) -> tuple[float, float]:
    """Of the noise that each polynomial's cut adds to a coefficient of the message."""
    first, second = map(high_bits.deviation, dropped)
    return first, second * noise.secret_norm(params.degree, params.parties)


def most_dropped(params: RlweParameters, first: float, second: float) -> Dropped:
    """For `deviations` of at most 2^first and 2^second."""
    second -= math.log2(noise.secret_norm(params.degree, params.parties))
    # From 2 bits on, a deviation is at most 2^-1.7 of the step.
    low, high = (bits if (bits := math.floor(most + 1.7)) > 1 else 0 for most in (first, second))
    return low, high


def require_pair(x: Ciphertext) -> None:
    if x.size != 2:
        raise MismatchError(
            f"{x!r} has {x.size} polynomials, and only two can be compressed. Call "
            f"{x._scheme}.relinearize first."
        )


class CompressedCiphertext(Batched):
    """A ciphertext without its low bits, or a batch of them."""

    _leaves: ClassVar = {"_words": 3, "_tag": tag.RANK}
    _static: ClassVar[tuple[str, ...]] = ("params", "level", "_dropped")
    _fuses = True
    _words: Array  # [*batch, rows, N, 2]: the first polynomial's rows, and then the second's
    _tag: Array  # from before the cut
    params: Any
    level: int
    _dropped: Dropped

    # The scheme's class of ordinary ciphertexts.
    _ciphertext: ClassVar[type[Ciphertext]]

    @classmethod
    def _of(cls, x: Ciphertext, dropped: Dropped) -> Self:
        basis = Basis(x.params.degree, x.params._chain.moduli[: x.level])
        polys = jnp.unstack(jnp.asarray(x._in_form(False)._words), axis=-4)
        rows = [high_bits.cut(basis, *pair) for pair in zip(polys, dropped, strict=True)]
        own = {name: getattr(x, name) for name in cls._static if name != "_dropped"}
        return cls._make(**own, _dropped=dropped, _words=jnp.concatenate(rows, -3), _tag=x._tag)

    @property
    def bits(self) -> tuple[int, int]:
        """How many are left of a coefficient, in each of the two polynomials."""
        first, second = map(sum, row_widths(self.params, self.level, self._dropped))
        return first, second

    def _describe(self) -> str:
        return f"degree={self.params.degree}, bits={self.bits}"

    def _invalid_unless(self, valid: Array, fault: Fault) -> Self:
        return self._replace(_tag=tag.invalid_unless(self._tag, valid, fault))

    def _restored(self) -> Any:
        """For decryption alone, in coefficient form."""
        params, words = self.params, jnp.asarray(self._words)
        basis = Basis(params.degree, params._chain.moduli[: self.level])
        parts = jnp.split(words, [len(row_widths(params, self.level, self._dropped)[0])], -3)
        polys = [high_bits.restored(basis, *x) for x in zip(parts, self._dropped, strict=True)]
        added = math.log2(sum(deviations(params, self._dropped)) or 1)
        own = {
            name: getattr(self, name) for name in self._static if name not in ("level", "_dropped")
        }
        tags = tag.with_louder_peak(self._tag, added)
        return self._ciphertext._make(**own, _words=jnp.stack(polys, -4), _tag=tags)
