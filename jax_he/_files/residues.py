"""Residues between a value's words and the 64-bit integers that files hold."""

from collections.abc import Sequence

import jax
import numpy as np

from jax_he._errors import FormatError, OperandTypeError
from jax_he._runtime.tracing import eval_context
from jax_he._runtime.words import Array, is_traced


def require_concrete(value: object) -> None:
    if getattr(value, "_stands_in", False):
        raise OperandTypeError(
            f"{value!r} only stands in for a real one, and hides nothing. Write its "
            "clear.plaintext, or use real keys and encrypt."
        )
    if is_traced(*jax.tree.leaves(value)):
        raise OperandTypeError(
            "A traced value has no bytes to write. Return it from jit, vmap or scan, and write it "
            "outside."
        )


def to_host(words: Array) -> np.ndarray:
    """Pairs of words [..., 2] as integers [...]."""
    return np.ascontiguousarray(words).view("<u8")[..., 0]


def on_device(words: np.ndarray) -> jax.Array:
    """A concrete array, even while a function is being traced."""
    with eval_context():
        return jax.device_put(words)


def to_device(residues: np.ndarray) -> jax.Array:
    """Contiguous 32-bit or 64-bit integers as words."""
    return on_device(residues[..., None].view("<u4"))


def require_reduced(residues: np.ndarray, moduli: Sequence[int], owner: str) -> None:
    """Raises unless row i of residues [..., len(moduli), N] is below moduli[i]."""
    largest = residues.max(-1, initial=0).reshape(-1, len(moduli)).max(0, initial=0)
    for residue, modulus in zip(largest.tolist(), moduli, strict=True):
        if residue >= modulus:
            raise FormatError(
                f"{owner} holds the residue {residue}, which is not reduced modulo {modulus}. The "
                "data is damaged or forged; ask for it again."
            )
