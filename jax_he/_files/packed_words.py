"""Residues as a field of a value, for kinds that are made of fields."""

import dataclasses
from collections.abc import Sequence

from jax_he._runtime.words import Array


@dataclasses.dataclass(frozen=True, eq=False)
class PackedWords:
    """Words [..., len(moduli), N, 2] that a file holds at the widths of their moduli.

    N is a power of two up to 2^17, and there are at most 128 moduli, each from 2 to 2^64.
    `Fields.residues` takes such a field.
    """

    words: Array
    moduli: Sequence[int]
