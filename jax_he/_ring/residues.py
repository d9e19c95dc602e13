"""Residues held in plain arrays [..., len(moduli), degree], for transforms that have no `Poly`."""

from typing import Any

import numpy as np

from jax_he._errors import MismatchError
from jax_he._ring import integers as _integers
from jax_he._runtime.words import Array


def word_count(moduli: tuple[int, ...]) -> int:
    return 1 if max(moduli) < 1 << 32 else 2


def checked(values: Any, moduli: tuple[int, ...], degree: int | None = None) -> Array:
    """Integers with a row for each modulus, and `degree` columns if that is given."""
    integers = _integers.as_integers(values, "Residues", max(moduli))
    if integers.shape[-2:-1] != (len(moduli),) or degree not in (None, integers.shape[-1]):
        raise MismatchError(
            f"The residues are shaped {integers.shape}, but must be [..., {len(moduli)}, "
            f"{degree or 'degree'}], with a row for each modulus."
        )
    return integers


def from_words(words: Array, moduli: tuple[int, ...]) -> Array:
    """uint32 if that holds every modulus, otherwise uint64."""
    count = word_count(moduli)
    kept = words if words.shape[-1] == count else words[..., :count]
    return _integers.from_words(kept, np.uint32 if count == 1 else np.uint64)
