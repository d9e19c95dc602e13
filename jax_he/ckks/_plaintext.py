"""Plaintexts. They hold slots, and so have no scale or level until they meet a ciphertext."""

from typing import Any, ClassVar, Self

import numpy as np

from jax_he._errors import RangeError
from jax_he._ops import ring
from jax_he._ops.logarithms import of_bits
from jax_he._rlwe import plaintext as shared
from jax_he._rlwe.arithmetic import Residues
from jax_he._runtime.fusion import assumed
from jax_he._runtime.words import Array, is_traced
from jax_he.ckks import _numbers
from jax_he.ckks._ops import constants, embedding
from jax_he.ckks._parameters import Parameters

# Rounding a factor of fewer units than this would change it by more than one part in 512.
_LEAST_FACTOR_BITS = 8


class Plaintext(shared.Plaintext):
    """N / 2 complex numbers, or a batch of such vectors.

    Attributes:
      params: the parameters.
      valid: booleans of the batch shape. Traced code cannot raise, so there a refused decryption
        or a value that is out of range clears this instead.
    """

    _leaves: ClassVar = {"_words": 2, "valid": 0, "_real": 0}
    _words: Array  # [*batch, N, 2]: as float64, the real parts and then the imaginary ones
    _real: Array  # whether it may be decoded as real numbers
    params: Parameters

    def _describe(self) -> str:
        return f"slots={self.params.slots}"

    def _residues(self, level: int, scale: float, witness: float = 0) -> Residues:
        primes = self.params._chain.moduli[:level]
        return Residues(*embedding.embed(primes, self._words, scale, witness))

    def _transformed(self, level: int) -> "NttPlaintext":
        return self._as_factor(level, self.params._scales[level])

    def _as_factor(self, level: int, scale: float) -> "NttPlaintext":
        coefficients, norm = self._residues(level, scale)
        # Each coefficient is rounded, so a slot is off by sqrt(N / 12) units.
        least_bits = _LEAST_FACTOR_BITS + np.log2(self.params.degree / 12) / 2
        return NttPlaintext._make(
            params=self.params,
            scale=scale,
            _words=ring.forward(self.params._chain.basis, coefficients),
            valid=self.valid & survives_rounding(norm[..., 0, 0], scale, least_bits),
            _norm=norm,
            _slots=self._words,
        )


class NttPlaintext(shared.NttPlaintext):
    """What `he.ntt` makes of a plaintext: a factor that is ready for ciphertexts at one level.

    Ciphertexts at other levels can take it too, but then it is encoded again each time.
    """

    _leaves: ClassVar = {**shared.NttPlaintext._leaves, "_slots": 2}
    _static = ("params", "scale")
    _slots: Array
    params: Parameters
    scale: float

    def _describe(self) -> str:
        return f"slots={self.params.slots}, level={self.level}"

    def _plaintext(self) -> Plaintext:
        real = holds_only_reals(self._slots)
        return Plaintext._make(params=self.params, _words=self._slots, valid=self.valid, _real=real)


class Constants(shared.Plaintext):
    """An operator's numbers: a batch of messages that each have one number in every slot."""

    _leaves: ClassVar = {"_words": 2, "valid": 0}
    _static = ("params", "is_integer", "scale")
    _words: Array  # [*batch, 1 or 2, 2]; see `Numbers`
    params: Parameters
    is_integer: bool
    scale: float  # as a factor, once `Ciphertext._start_product` has chosen it

    @classmethod
    def _of(cls, params: Parameters, values: Any, role: str) -> Self:
        words, valid, is_integer = _numbers.checked(values, role)
        return cls._make(params=params, _words=words, valid=valid, is_integer=is_integer, scale=1.0)

    def _describe(self) -> str:
        return f"is_integer={self.is_integer}"

    def _known(self) -> Array:
        """The words, on the host unless they are traced."""
        return self._words if is_traced(self._words) else np.asarray(self._words)

    def _residues(self, level: int, scale: float, witness: float = 0) -> Residues:
        primes = self.params._chain.moduli[:level]
        return Residues(*constants.residues(primes, self._known(), scale, witness))


def holds_only_reals(slots: Array) -> Array:
    """Either sign of zero counts."""
    imaginary = slots[..., slots.shape[-2] // 2 :, :]
    return ((imaginary[..., 0] == 0) & (imaginary[..., 1] << 1 == 0)).all(-1)


def survives_rounding(norm: Array, scale: float, least_bits: float = _LEAST_FACTOR_BITS) -> Array:
    """Flags the factors, by their norms in units, that are zero or large enough for their scale.

    If the norms are known and one is not, this raises instead.
    """
    survives = assumed((norm == 0) | (norm >= of_bits(least_bits)[0]))
    if is_traced(survives):
        return survives
    if not (survives := np.asarray(survives)).all():
        raise RangeError(
            f"A factor{shared.at_index(~survives)} is not 0, but below "
            f"{2**least_bits / scale:.2g}, so a scale of 2^{np.log2(scale):.0f} would round much "
            "of it away. Make it 0, split it into two factors, or use a larger scale_bits."
        )
    return survives
