"""Residues as a stream of bits, each at the width of its modulus.

A polynomial's rows follow one another. Within a row, residue i takes the bits from i * width on,
lowest first, and the row is padded to a whole 32-bit word.

Both operations take the layout as an operand, so one program serves all degrees and moduli. It is
a table [1 + MAX_CHAIN_MODULI, 3]. Its header is (log N, the number of moduli, the number of
residues), and each modulus then has (the word at which its row ends, its width, its largest
residue). Results are zero beyond the layout's residues. Each operation also gives a word that is 1
if a residue is not below its modulus.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._primes import MAX_CHAIN_MODULI
from jax_he._runtime.mechanism import Target, run
from jax_he._runtime.words import Array, split_on_host

WORD_BITS = 32
_LOW_WORD = np.uint64((1 << WORD_BITS) - 1)
_ONES = np.uint64((1 << 64) - 1)


@dataclasses.dataclass(frozen=True)
class Packing:
    """How polynomials lie in a stream.

    Attributes:
      degree: the residues in a row, a power of two up to 2^17.
      moduli: of a polynomial's rows, from 2 to 2^64. They need not be prime.
      widths: of each row's residues in the stream, from 1 to 64.
    """

    degree: int
    moduli: tuple[int, ...]
    widths: tuple[int, ...]

    @classmethod
    def tight(cls, degree: int, moduli: Sequence[int]) -> "Packing":
        return cls(degree, tuple(moduli), tuple((q - 1).bit_length() for q in moduli))

    @classmethod
    def whole_words(cls, degree: int, moduli: Sequence[int], words: int = 2) -> "Packing":
        """Residues as they are in memory."""
        return cls(degree, tuple(moduli), (WORD_BITS * words,) * len(moduli))

    def leading(self, limbs: int) -> "Packing":
        return Packing(self.degree, self.moduli[:limbs], self.widths[:limbs])

    @functools.cached_property
    def starts(self) -> list[int]:
        """The word at which each row of a polynomial starts, and then the polynomial's length."""
        lengths = (-(-self.degree * width // WORD_BITS) for width in self.widths)
        return list(itertools.accumulate(lengths, initial=0))

    def length(self, first: int, count: int) -> int:
        """The words that `count` residues take from number `first` on. Both are whole rows."""

        def start(residue: int) -> int:
            polynomials, limb = divmod(residue // self.degree, len(self.moduli))
            return polynomials * self.starts[-1] + self.starts[limb]

        return start(first + count) - start(first)

    def layout(self, first: int, count: int) -> np.ndarray:
        """The operand for a stream of those residues alone."""
        limbs = len(self.moduli)
        order = [(first // self.degree + i) % limbs for i in range(limbs)]
        ends = itertools.accumulate(self.starts[j + 1] - self.starts[j] for j in order)
        table = np.zeros((1 + MAX_CHAIN_MODULI, 3), np.uint64)
        table[: 1 + limbs] = [
            (self.degree.bit_length() - 1, limbs, count),
            *(
                (end, self.widths[j], self.moduli[j] - 1)
                for end, j in zip(ends, order, strict=True)
            ),
        ]
        return split_on_host(table)


def packed_bytes(degree: int, moduli: Sequence[int]) -> int:
    """What a file takes for one polynomial."""
    return Packing.tight(degree, moduli).starts[-1] * WORD_BITS // 8


def _places(layout: jax.Array, residues: int) -> tuple[jax.Array, ...]:
    """For each residue: its first word, its shift in that word, its mask and its largest value.

    One that the layout leaves out has an empty mask and no limit.
    """
    (log_degree, limbs, count), (ends, widths, largest) = layout[0], layout[1:].T
    index = jnp.arange(residues, dtype=jnp.uint64)
    row = index >> log_degree
    limb, used = row % limbs, index < count
    start = row // limbs * ends[limbs - 1] + jnp.where(limb == 0, 0, ends[limb - 1])
    bit = (index - (row << log_degree)) * widths[limb]
    mask = jnp.where(used, _ONES >> (64 - widths[limb]), 0)
    return start + bit // WORD_BITS, bit % WORD_BITS, mask, jnp.where(used, largest[limb], _ONES)


def _batched(reference: Callable[..., Any]) -> Callable[..., Any]:
    return jnp.vectorize(reference, signature="(n),(rows,columns)->(m),()")


def _pack(words: int, residues: jax.Array, layout: jax.Array) -> Any:
    def single(residues: jax.Array, layout: jax.Array) -> tuple[jax.Array, jax.Array]:
        word, shift, mask, largest = _places(layout, len(residues))
        above = (residues & mask) >> (WORD_BITS - shift)
        parts = jnp.stack([(residues & mask) << shift, above, above >> WORD_BITS], -1) & _LOW_WORD
        places = word[:, None] + np.arange(3, dtype=np.uint64)
        stream = jnp.zeros(words * len(residues), jnp.uint64).at[places].add(parts, mode="drop")
        return stream, (residues > largest).any()

    return _batched(single)(residues, layout)


def _unpack(words: int, stream: jax.Array, layout: jax.Array) -> Any:
    def single(stream: jax.Array, layout: jax.Array) -> tuple[jax.Array, jax.Array]:
        word, shift, mask, largest = _places(layout, len(stream) // words)
        low, middle, high = (stream.at[word + i].get(mode="clip") for i in range(3))
        residues = (low >> shift | (middle | high << WORD_BITS) << (WORD_BITS - shift)) & mask
        return residues, (residues > largest).any()

    return _batched(single)(stream, layout)


def pack(residues: Array, layout: Array) -> list[jax.Array]:
    """Words [..., n, w] as a stream [..., n * w, 1], and the fault [..., 1]."""
    count, words = residues.shape[-2:]
    operands, results = [(residues, 2), (layout, 3)], [(count * words, 1), (1,)]
    return run(_pack, (words,), operands, results, lambda: Target("pack"))


def unpack(words: int, stream: Array, layout: Array) -> list[jax.Array]:
    """A stream [..., n * words, 1] as residues [..., n, words], and the fault [..., 1]."""
    operands, results = [(stream, 2), (layout, 3)], [(stream.shape[-2] // words, words), (1,)]
    return run(_unpack, (words,), operands, results, lambda: Target("unpack"))
