"""SlotsToCoeffs and CoeffsToSlots: an FFT on the slots, as three sparse matrices each way.

Here slot j is the value at the exponent (-3)^j, which is the user's slot j, conjugated if j is odd.
Those exponents are all 1 modulo 4, so X^(N/2) is i in every slot, and the slots are a DFT of the
complex numbers m_k + i * m_(k + N/2). Neither transform undoes the FFT's bit reversal, which
EvalMod does not mind.

Each matrix merges a third of the stages, and has diagonals at the multiples of one stride. Its
product takes baby steps, and a tree of giant steps, with double hoisting. A diagonal that repeats
is stored once.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jax_he._ops import affine, double_hoisting, key_switching, ntt_switch
from jax_he._ops.chain import Chain
from jax_he._ring import integers
from jax_he._ring.batched import Batched
from jax_he._rlwe.keys import EvaluationKeys
from jax_he._runtime.mechanism import run
from jax_he._runtime.words import Array, split_on_host

LEVELS = 3
LEAST_SLOTS = 1 << LEVELS
_GENERATOR = -3
# More baby steps would save no time, and each has a key.
_MOST_BABIES = 16


def element(step: int, degree: int) -> int:
    """Of a rotation to the left."""
    return pow(_GENERATOR, step, 2 * degree)


def _exponents(count: int, order: int) -> np.ndarray:
    return np.array([pow(_GENERATOR, j, order) for j in range(count)])


def _stage(half: int, size: int) -> scipy.sparse.csr_array:
    """The butterflies between slots that are `half` apart."""
    twiddles = scipy.sparse.diags_array(
        np.exp(2j * np.pi / (8 * half) * _exponents(half, 8 * half))
    )
    one = scipy.sparse.eye_array(half)
    block = scipy.sparse.block_array([[one, twiddles], [one, -twiddles]])
    return scipy.sparse.kron(scipy.sparse.eye_array(size // (2 * half)), block, "csr")


class Level(NamedTuple):
    """One matrix: the stages whose butterflies are from `stride` to `stride * radix / 2` apart."""

    degree: int
    slots: int  # in use
    stride: int
    radix: int

    @property
    def is_masked(self) -> bool:
        """With few slots, the matrix next to the user's values leaves zeros in the others."""
        return self.stride == 1 and self.slots < self.degree // 2

    @property
    def period(self) -> int:
        """Of its diagonals."""
        return self.degree // 2 if self.is_masked else self.stride * self.radix

    @property
    def first(self) -> int:
        """The diagonals are those above this many strides. If they wrap, half of them coincide."""
        return 0 if self.stride * self.radix == self.slots else -self.radix

    @property
    def babies(self) -> int:
        count = self.radix - self.first
        return min(1 << (count.bit_length() + 1) // 2, count // 2, _MOST_BABIES)

    @property
    def giants(self) -> int:
        return (self.radix - self.first) // self.babies

    @property
    def baby_steps(self) -> range:
        return range(self.stride, self.stride * self.babies + 1, self.stride)

    @property
    def giant_steps(self) -> list[int]:
        """For each level of a tree. The last joins the diagonals below zero, if there are any."""
        steps = [self.stride * self.babies << k for k in range(self.giants.bit_length() - 1)]
        return [*steps[:-1], -steps[-1] if self.first else steps[-1]]

    def matrix(self, inverse: bool) -> scipy.sparse.coo_array:
        """One period of it. Every entry has magnitude 1, so the inverse lacks its division."""
        size = min(self.period, self.slots)
        stages = [_stage(self.stride << k, size) for k in range(self.radix.bit_length() - 1)]
        merged = functools.reduce(lambda earlier, later: later @ earlier, stages)
        merged.eliminate_zeros()
        return (merged.conj().T if inverse else merged).tocoo()

    def diagonals(self, inverse: bool) -> np.ndarray:
        """[giants, babies, period], each moved back by its giant step. Negative steps are last."""
        matrix = self.matrix(inverse)
        number = ((matrix.col - matrix.row) // self.stride - self.first - 1) % (
            self.radix - self.first
        )
        giant, baby = np.divmod(number, self.babies)
        slot = (matrix.row + (self.first + giant * self.babies) * self.stride) % self.period
        values = np.zeros((self.giants, self.babies, self.period), complex)
        values[giant, baby, slot] = matrix.data
        return np.roll(values, self.first // self.babies, 0)


def levels(degree: int, slots: int) -> list[Level]:
    """In the order of SlotsToCoeffs. The last has half the diagonals, and any extra stage."""
    stages = slots.bit_length() - 1
    cuts = [1 << stages * i // LEVELS for i in range(LEVELS + 1)]
    return [Level(degree, slots, cuts[i], cuts[i + 1] // cuts[i]) for i in range(LEVELS)]


def repeating_steps(degree: int, slots: int) -> list[int]:
    """Doubling sums by these repeat the slots in use, and drop the coefficients that they lack."""
    return [slots << k for k in range((degree // 2 // slots).bit_length() - 1)]


def elements(degree: int, slots: int) -> set[int]:
    """Either transform needs keys for these."""
    steps = [step for x in levels(degree, slots) for step in (*x.baby_steps, *x.giant_steps)]
    return {element(step, degree) for step in steps + repeating_steps(degree, slots)}


class Diagonals(Batched):
    """One matrix in NTT form modulo QP. Slots of period p give runs of N / 2p equal words."""

    _leaves: ClassVar = {"_words": 5}
    _static = ()
    _words: Array  # [*batch, giants, babies, working primes, 2 * period, 2]

    def _describe(self) -> str:
        return "for bootstrapping"


def _coefficients(values: np.ndarray, degree: int) -> np.ndarray:
    """Rounded, for slots that repeat. The host does this, so that every device gets the same."""
    period = values.shape[-1]
    spectrum = values[..., np.argsort(_exponents(period, 4 * period))]
    folded = np.fft.fft(spectrum) / period * np.exp(-0.5j * np.pi / period * np.arange(period))
    coefficients = np.zeros((*values.shape[:-1], degree), np.int64)
    coefficients[..., :: degree // (2 * period)] = np.rint(
        np.concatenate([folded.real, folded.imag], -1)
    )
    return coefficients


def _encoded(chain: Chain, limbs: int, values: np.ndarray) -> jax.Array:
    primes, words = (
        chain.working_basis(limbs).moduli,
        split_on_host(_coefficients(values, chain.degree)),
    )
    operands, result = [(words[..., None, :, :], 3)], (len(primes), chain.degree, 2)
    (rows,) = run(integers.reduce_reference, (primes, True), operands, [result])
    return key_switching.forward(chain, rows)[..., :: chain.degree // (2 * values.shape[-1]), :]


def encode(chain: Chain, slots: int, gain: float, inverse: bool) -> Iterator[Diagonals]:
    """A transform times `gain`, in the order of its products, for the chain's top levels.

    Rounding costs a diagonal the root of its period, so the scales are shared out in that ratio.
    """
    order = levels(chain.degree, slots)[:: -1 if inverse else 1]
    product = gain * math.prod(chain.moduli[-LEVELS:]) / math.prod(x.period for x in order) ** 0.5
    for used, level in enumerate(order):
        values = level.diagonals(inverse) * (product ** (1 / LEVELS) * level.period**0.5)
        rows = [_encoded(chain, len(chain.moduli) - used, giant) for giant in values]
        yield Diagonals._make(_words=jnp.stack(rows))


def repeated(x: Array, slots: int, keys: EvaluationKeys) -> Array:
    chain = keys.params._chain
    for step in repeating_steps(chain.degree, slots):
        key = keys._key(element(step, chain.degree))
        rotated = ntt_switch.switch(chain, x, key.words, key.element)
        weights = affine.weights(chain.basis, x.shape[-3], 0, 1, 1)
        x = affine.affine(chain.basis, weights, x, rotated)
    return x


def product(
    level: Level, diagonals: Diagonals, x: Array, keys: EvaluationKeys, *, rescale: bool
) -> jax.Array:
    """Of pairs. A key switch adds next to no noise to a result that is still to be rescaled."""
    chain = keys.params._chain
    own = tuple(element(step, chain.degree) for step in level.baby_steps)
    baby_keys = (keys._key(e).words for e in own)
    sums = double_hoisting.hoisted_sums(chain, own, x, diagonals._words, *baby_keys)
    for step in level.giant_steps:
        key = keys._key(element(step, chain.degree))
        words = jnp.expand_dims(key.words, -6)
        sums = double_hoisting.add_rotated(chain, key.element, ntt_switch.in_twos(sums), words)
    return ntt_switch.mod_down(chain, sums.squeeze(-5), special=True, rescale=rescale)
