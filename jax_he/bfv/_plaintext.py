"""Plaintexts, as polynomials modulo t and made ready to multiply by."""

from typing import ClassVar

from jax_he._ops import mixed_radix, ring, tags
from jax_he._ring.planning import plannable
from jax_he._rlwe import plaintext as shared
from jax_he._rlwe.arithmetic import Residues
from jax_he._runtime.words import Array
from jax_he.bfv._ops import plaintext
from jax_he.bfv._parameters import Parameters


class Plaintext(shared.Plaintext):
    """A polynomial modulo t, or a batch of them.

    Attributes:
      params: the parameters.
      valid: booleans of the batch shape. Traced code cannot raise, so there a refused decryption
        or an encoding out of range clears this instead.
    """

    _leaves: ClassVar = {"_words": 2, "valid": 0}
    _words: Array  # [*batch, N, 2], or [*batch, 1, 2] for the constants of an operator
    params: Parameters

    def _describe(self) -> str:
        return f"degree={self.params.degree}, plain_modulus={self.params.plain_modulus}"

    def _residues(self, level: int) -> Residues:
        """The centred message modulo each prime."""
        lifted = plaintext.lift(self.params._level(level), self._words)
        return Residues(lifted, tags.norm(self.params.plain_modulus, self._words))

    def _transformed(self, level: int) -> "NttPlaintext":
        return _transform(self, level)


class NttPlaintext(shared.NttPlaintext):
    """What `he.ntt` makes of a plaintext: a factor for ciphertexts that needs no further transform.

    It is `level` times as large as the plaintext, which `he.intt` gives back.
    """

    params: Parameters

    def _describe(self) -> str:
        return (
            f"degree={self.params.degree}, plain_modulus={self.params.plain_modulus}, "
            f"level={self.level}"
        )

    def _plaintext(self) -> Plaintext:
        return _untransform(self)


@plannable
def _transform(pt: Plaintext, level: int) -> NttPlaintext:
    lifted, norm = pt._residues(level)
    words = ring.forward(pt.params._chain.basis, lifted)
    return NttPlaintext._make(params=pt.params, _words=words, valid=pt.valid, _norm=norm)


@plannable
def _untransform(pt: NttPlaintext) -> Plaintext:
    message = message_of(pt.params, pt._words)
    return Plaintext._make(params=pt.params, _words=message, valid=pt.valid)


def message_of(params: Parameters, residues: Array) -> Array:
    """The coefficients modulo t of a centred message's residues in NTT form."""
    chain, t, level = params._chain, params.plain_modulus, params._least_level
    lifted = ring.inverse(chain.basis, residues[..., :level, :, :])
    return mixed_radix.scale(chain.moduli[:level], (t,), lifted, signed=True)[..., 0, :, :]
