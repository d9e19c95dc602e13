"""What the plaintexts of every scheme share."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import DecryptionError, Fault, MismatchError, ParameterError
from jax_he._primes import as_int
from jax_he._ring.batched import Batched
from jax_he._rlwe.parameters import RlweParameters
from jax_he._runtime.fusion import are_all_set
from jax_he._runtime.tracing import is_eager
from jax_he._runtime.words import Array, is_traced

INVALID = (
    "under jit or vmap, its decryption was refused (too much noise, or the wrong key), its values "
    "were out of range or not finite when encoded, a float32 was scaled beyond its 24 bits, or its "
    "index was out of range. Run that step eagerly for the details."
)


def at_index(faulty: np.ndarray) -> str:
    return f" at batch index {np.argwhere(faulty)[0].tolist()}" if faulty.ndim else ""


def all_valid(flags: Array, axes: tuple[int, ...]) -> Array:
    """Keeps concrete flags concrete, so that they are checked at once."""
    return jnp.all(flags, axes) if is_traced(flags) else np.asarray(np.all(np.asarray(flags), axes))


class ClearOperand(Batched):
    """Clear values that are ready to meet ciphertexts.

    Attributes:
      params: the parameters.
      valid: booleans of the batch shape. Traced code cannot raise, so there a refused decryption
        or an encoding out of range clears this instead.
    """

    _leaves: ClassVar[dict[str, int]] = {}
    _static: ClassVar[tuple[str, ...]] = ("params",)
    _fuses = True
    _words: Array
    valid: Array
    params: Any

    def _require_valid(self) -> None:
        """Raises if the flags are concrete and one is cleared."""
        if not is_traced(self.valid) and not self._is_known_valid():
            invalid = ~np.asarray(self.valid)
            raise DecryptionError(f"The plaintext{at_index(invalid)} is invalid: {INVALID}")

    def _is_known_valid(self) -> bool:
        return are_all_set(self.valid)

    def _known_valid(self) -> Self:
        return self._replace(valid=np.ones(self.valid.shape, bool))

    def _with_flags_on_device(self) -> Self:
        """A NumPy leaf would be sent again by every call. A fused call leaves none."""
        if not isinstance(self.valid, np.ndarray) or not is_eager():
            return self
        return jax.device_put(self)

    def _invalid_unless(self, valid: Array, fault: Fault) -> Self:
        return self._replace(valid=self.valid & valid)


class Plaintext(ClearOperand):
    """A message, laid out as its scheme chooses."""

    def _transformed(self, level: int) -> "NttPlaintext":
        """As a factor for ciphertexts at that level or below."""
        raise NotImplementedError


class NttPlaintext(ClearOperand):
    """A message as residues in NTT form: a factor that needs no further transform."""

    _leaves: ClassVar = {"_words": 3, "valid": 0, "_norm": 2}
    _words: Array  # [*batch, level, N, 2]
    _norm: Array  # see `_ops.tags.norm`

    @property
    def level(self) -> int:
        """The highest level of a ciphertext that it can multiply."""
        return self._words.shape[self.ndim]

    def _plaintext(self) -> Plaintext:
        """The inverse of `Plaintext._transformed`."""
        raise NotImplementedError


def checked_level(params: RlweParameters, level: Any) -> int:
    least, top = params._least_level, len(params.moduli)
    checked = top if level is None else as_int(level, "The level")
    if not least <= checked <= top:
        raise ParameterError(
            f"There is no level {checked}: ciphertexts of these parameters have from {least} to "
            f"{top} moduli."
        )
    return checked


def leading_rows(value: ClearOperand, level: int, function: str) -> Array:
    """The residues [..., level, N, 2] of what `function` made, for a ciphertext at `level`."""
    if (rows := value._words.shape[-3]) < level:
        raise MismatchError(
            f"{value!r} cannot multiply a ciphertext at level {level}. Lower the ciphertext with "
            f"mod_switch, or give {function} level={level}."
        )
    return value._words if rows == level else value._words[..., :level, :, :]
