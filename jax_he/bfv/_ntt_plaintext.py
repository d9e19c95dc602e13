"""Plaintexts made ready to multiply by."""

from typing import Any, ClassVar

from jax_he._errors import MismatchError, ParameterError
from jax_he._ops import mixed_radix, ring
from jax_he._primes import as_int
from jax_he._ring.batched import Batched
from jax_he._runtime.words import Array
from jax_he.bfv._encoding import Plaintext, planner, require_valid
from jax_he.bfv._ops import plaintext
from jax_he.bfv._parameters import Parameters


def checked_level(params: Parameters, level: Any) -> int:
    least, top = params._least_level, len(params.moduli)
    checked = top if level is None else as_int(level, "The level")
    if not least <= checked <= top:
        raise ParameterError(
            f"There is no level {checked}: ciphertexts of these parameters have from {least} to "
            f"{top} moduli."
        )
    return checked


def leading_rows(words: Array, level: int, owner: Batched, function: str) -> Array:
    """Residues [..., limbs, N, 2] for a ciphertext at `level`."""
    if words.shape[-3] < level:
        raise MismatchError(
            f"{owner!r} cannot multiply a ciphertext at level {level}. Lower the ciphertext with "
            f"bfv.mod_switch, or give {function} level={level}."
        )
    return words if words.shape[-3] == level else words[..., :level, :, :]


class NttPlaintext(Batched):
    """What `he.ntt` makes of a plaintext: a factor for ciphertexts that needs no further transform.

    It is `level` times as large as the plaintext, which `he.intt` gives back.
    """

    _leaves: ClassVar = {"_words": 3, "valid": 0}
    _static = ("params",)
    _words: Array  # [*batch, level, N, 2], the centred message modulo each prime
    valid: Array
    params: Parameters

    @property
    def level(self) -> int:
        """The highest level of a ciphertext that it can multiply."""
        return self._words.shape[self.ndim]

    def _describe(self) -> str:
        return (
            f"degree={self.params.degree}, plain_modulus={self.params.plain_modulus}, "
            f"level={self.level}"
        )

    def _require_valid(self) -> None:
        require_valid(self.valid)

    @classmethod
    def _of(cls, pt: Plaintext, level: int | None) -> "NttPlaintext":
        pt._require_valid()
        limbs = checked_level(pt.params, level)
        if planner.value:
            return planner.value.transform(pt, limbs)
        lifted = plaintext.lift(pt.params._level(limbs), pt._words)
        words = ring.forward(pt.params._chain.basis, lifted)
        return cls._make(params=pt.params, _words=words, valid=pt.valid)

    def _plaintext(self) -> Plaintext:
        if planner.value:
            return planner.value.untransform(self)
        chain, t, level = self.params._chain, self.params.plain_modulus, self.params._least_level
        lifted = ring.inverse(chain.basis, self._words[..., :level, :, :])
        message = mixed_radix.scale(chain.moduli[:level], (t,), lifted, signed=True)
        return Plaintext._make(params=self.params, _words=message[..., 0, :, :], valid=self.valid)
