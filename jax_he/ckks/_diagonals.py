"""A linear map of the slots, by evenly spaced diagonals, with double hoisting (ePrint 2020/1203).

Diagonal d multiplies the vector rotated by d. With d = first + stride * (giant * babies + baby):

1. Baby steps: the vector is rotated by each `stride * baby`, and left modulo QP, times P.
2. Inner products, modulo QP: one for each giant step, followed by its one ModDown.
3. Giant steps: the diagonals are stored moved back by the rest of d, so that it applies to whole
   inner products. A tree joins those, with one key and one batched rotation for each of its levels.

The rescale is left to the caller. Before it, the giant steps add next to no noise.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import MissingKeyError
from jax_he._ops import hoisting, key_switching, ntt_switch, ring, tags
from jax_he._ring.batched import Batched, broadcast, concatenate
from jax_he._rlwe import noise, tag
from jax_he._rlwe.ciphertext import joined
from jax_he._rlwe.evaluation import rotate, with_last_axis
from jax_he._rlwe.keys import EvaluationKeys
from jax_he._rlwe.slots import rotation_element
from jax_he._runtime.words import Array, split_on_host
from jax_he.ckks._ciphertext import Ciphertext
from jax_he.ckks._ops import embedding
from jax_he.ckks._parameters import Parameters
from jax_he.ckks._plaintext import Plaintext


class Steps(NamedTuple):
    """Which diagonals there are. Two of them must not be equal modulo the number of slots."""

    first: int
    stride: int
    babies: int  # a power of two
    giants: int

    @classmethod
    def covering(cls, first: int, count: int, stride: int = 1) -> Self:
        """For `count` diagonals, and fewer than `babies` more. Saved matrices depend on this."""
        babies = min(1 << ((count - 1).bit_length() + 1) // 2, hoisting.MAX_KEYS)
        return cls(first, stride, babies, -(-count // babies))

    def source(self, slot: Any, baby: Any) -> Any:
        """The slot of the vector that a slot of a stored diagonal multiplies, unreduced."""
        return slot + self.stride * baby

    def destination(self, slot: Any, giant: Any) -> Any:
        """The slot of the result that their product goes to, unreduced."""
        return slot - self.first - self.stride * self.babies * giant

    @property
    def baby_rotations(self) -> range:
        return range(0, self.stride * self.babies, self.stride)

    @property
    def rotations(self) -> set[int]:
        """Those whose keys make a product fastest."""
        tree = (self.stride * self.babies << k for k in range((self.giants - 1).bit_length()))
        return {*self.baby_rotations, *tree, self.first} - {0}


class Extended(Batched):
    """P times ciphertexts, modulo QP. Their tags are those that they would have modulo Q."""

    _leaves: ClassVar = {"_words": 4, "_tag": tag.RANK}
    _static = ()
    _words: Array  # [*batch, 2, working primes, N, 2]
    _tag: Array

    @classmethod
    def _of(cls, x: Ciphertext) -> Self:
        special = x.params.special_moduli
        factors = [[math.prod(special) % q] for q in x.params.moduli[: x.level]]
        words = ring.pointwise(x._basis, x._words, split_on_host(np.array(factors, np.uint64)))
        padding = [(0, 0)] * (x.ndim + 1) + [(0, len(special)), (0, 0), (0, 0)]
        return cls._make(_words=jnp.pad(words, padding), _tag=x._tag)


class Diagonals(Batched):
    """Factors in NTT form modulo QP, for ciphertexts at one level."""

    _leaves: ClassVar = {"_words": 3, "_norm": 2}
    _static = ("params",)
    _words: Array  # [*batch, working primes, N, 2]
    _norm: Array
    params: Parameters

    @classmethod
    def encode(cls, slots: Plaintext, level: int, scale: float) -> Self:
        chain = slots.params._chain
        coefficients, norm = embedding.embed(chain.working_basis(level).moduli, slots._words, scale)
        words = key_switching.forward(chain, coefficients)
        return cls._make(params=slots.params, _words=words, _norm=norm)

    @jax.jit
    def inner_products(self, babies: Extended) -> Extended:
        """Over the last batch axis of both. Without `jit`, their new axis would cost a copy."""
        chain = self.params._chain
        basis = chain.working_basis(self._words.shape[-3] - len(chain.special))
        return Extended._make(
            _words=ring.inner_product(basis, babies._words, self._words[..., None, :, :, :]),
            _tag=tags.weighted_sum(babies._tag, self._norm),
        )


def rotated(x: Ciphertext, step: int, keys: EvaluationKeys) -> Ciphertext:
    """A rotation that the user did not ask for by its step, so an error names none."""
    try:
        return rotate(x, step, keys)
    except MissingKeyError:
        raise MissingKeyError(
            "A key for matvec is missing. Make the keys with ckks.evaluation_keys(sk, "
            "sum_slots=True), or for speed, with elements=ckks.required_elements(ckks.matvec, "
            "params, (rows, columns))."
        ) from None


def _can_hoist(steps: Steps, keys: EvaluationKeys) -> bool:
    elements = [rotation_element(step, keys.params.degree) for step in steps.baby_rotations[1:]]
    return bool(elements) and all(element in keys._switching for element in elements)


def baby_steps(x: Ciphertext, steps: Steps, keys: EvaluationKeys) -> Ciphertext:
    """Modulo Q, along a new last batch axis. Without a key for each, their number is doubled."""
    if _can_hoist(steps, keys):
        return rotate(x, steps.baby_rotations, keys)
    moved = x[..., None]
    while (count := moved.shape[-1]) < steps.babies:
        moved = joined([moved, rotated(moved, steps.stride * count, with_last_axis(keys))], -1)
    return moved


def _extended_baby_steps(x: Ciphertext, steps: Steps, keys: EvaluationKeys) -> Extended:
    if not _can_hoist(steps, keys):
        return Extended._of(baby_steps(x, steps, keys))
    elements = tuple(rotation_element(step, x.params.degree) for step in steps.baby_rotations[1:])
    own = [keys._key(element) for element in elements]
    words = ntt_switch.hoisted_products(
        x.params._chain, elements, x._words, *(k.words for k in own)
    )
    switched = jnp.repeat(x._switched_tag(own[0])[..., None, :, :], len(own), -1 - tag.RANK)
    moved = Extended._make(_words=words, _tag=switched)
    return concatenate([broadcast(Extended._of(x[..., None]), (*moved.shape[:-1], 1)), moved], -1)


def giant_steps(sums: Ciphertext, steps: Steps, keys: EvaluationKeys) -> Ciphertext:
    """Joins the inner products along the last batch axis."""
    while (count := sums.shape[-1]) > 1:
        middle = 1 << (count - 1).bit_length() - 1
        step, paired = steps.stride * steps.babies * middle, count - middle
        pairs = sums[..., :paired] + rotated(sums[..., middle:], step, with_last_axis(keys))
        sums = pairs if paired == middle else joined([pairs, sums[..., paired:middle]], -1)
    return rotated(sums[..., 0], steps.first, keys)


def product(
    inner_products: Callable[[Extended], Extended],
    scale: float,
    x: Ciphertext,
    steps: Steps,
    keys: EvaluationKeys,
) -> Ciphertext:
    """Maps pairs [..., inputs] to pairs [..., outputs], which are still to be rescaled.

    Args:
      inner_products: that method of `Diagonals` [..., outputs, giants, inputs * babies] at the
        level of `x`, or a function that encodes them as it goes.
      scale: theirs.
      x: with two polynomials.
      steps: which diagonals they are.
      keys: whose batch broadcasts with that of `x`, and so has the last axis too if it has any.
    """
    babies, chain = _extended_baby_steps(x, steps, keys), x.params._chain
    *batch, inputs, _ = babies.shape
    sums = inner_products(babies.reshape(*batch, 1, 1, inputs * steps.babies))
    lowered = x._replace(
        _words=ntt_switch.mod_down(chain, sums._words, special=True, rescale=False),
        _tag=tag.noisier(sums._tag, noise.special_mod_down(chain)),
    )
    return giant_steps(lowered._at_scale(x.scale * scale), steps, keys)
