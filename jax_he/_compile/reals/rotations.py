"""Carries out the plan of a packed linear step, on ciphertexts [groups, ciphertexts].

Diagonals are bare words. Tags pass through unchanged, since circuit.py gives a reply its own.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_he import ckks
from jax_he._compile.reals.plans import Plan
from jax_he._compile.reals.positions import bits_of
from jax_he._compile.reals.schedules import Schedule, sum_stages
from jax_he._ops import double_hoisting, ntt_switch, ring
from jax_he._ring.batched import concatenate, stack
from jax_he._rlwe.slots import rotation_element
from jax_he._runtime.words import Array, split_on_host

Ciphertext = ckks.Ciphertext


def _at(x: Ciphertext, held: Sequence[int], wanted: Sequence[int]) -> Ciphertext:
    """Picks along the last axis, whose elements are named by `held`."""
    places = [held.index(name) for name in wanted]
    if places == list(range(places[0], places[-1] + 1)):
        return x[..., places[0] : places[-1] + 1]
    return x[..., np.array(places)]


def _with_words(x: Ciphertext, words: jax.Array) -> Ciphertext:
    """Of any batch shape."""
    tags = x._tag[(0,) * x.ndim]
    return x._replace(_words=words, _tag=jnp.broadcast_to(tags, words.shape[:-4] + tags.shape))


@dataclasses.dataclass(frozen=True)
class Rotations:
    """Steps count positions, each of which has a slot for every lane."""

    keys: ckks.EvaluationKeys
    lanes: int

    def _hoisted_sums(self, x: Ciphertext, steps: Sequence[int], weights: Array) -> jax.Array:
        """Modulo QP. The first step is 0."""
        elements = tuple(rotation_element(step * self.lanes, x.params.degree) for step in steps)
        keys = (self.keys._key(element).words for element in elements[1:])
        return double_hoisting.hoisted_sums(x.params._chain, elements, x._words, weights, *keys)

    def folded(self, x: Ciphertext, steps: Sequence[int]) -> Ciphertext:
        """It gains itself, rotated by each step in turn."""
        chain = x.params._chain
        for stage in sum_stages(steps):
            if len(stage) == 1:
                x = x + ckks.rotate(x, stage[0] * self.lanes, self.keys)
                continue
            shape = 1, 1 + len(stage), x.level + len(chain.special), 1
            sums = self._hoisted_sums(x, [0, *stage], split_on_host(np.ones(shape, np.uint64)))
            words = ntt_switch.mod_down(chain, sums, special=True, rescale=False)
            x = x._replace(_words=words.reshape(x._words.shape))
        return x

    def _baby_steps(self, x: Ciphertext, stages: list[list[int]]) -> tuple[Ciphertext, list[int]]:
        """Along a new last axis, with their steps."""
        x, held = x[..., None], [0]
        for stage in stages:
            moved = ckks.rotate(x, [step * self.lanes for step in stage], self.keys)
            x, held = moved.reshape(*x.shape[:-1], -1), [a + b for a in held for b in stage]
        return x, held

    def _sums(self, own: Schedule, diagonals: jax.Array, x: Ciphertext) -> Ciphertext:
        """[groups, result's ciphertexts, giants]"""
        chain, groups = x.params._chain, len(x)
        if not own.is_fused:
            babies = _at(*self._baby_steps(x, own.stages), own.babies)
            babies = babies if own.operands is None else babies[:, own.operands]
            terms = babies.reshape(groups, -1, 1, own.shape[-1])._words
            return _with_words(
                x, ring.inner_product(x._basis, terms, diagonals[..., None, :, :, :])
            )
        *earlier, last = own.stages
        sums = self._hoisted_sums(
            self._baby_steps(x, earlier)[0].reshape(groups, -1), last, diagonals
        )
        sums = (
            ring.total(chain.working_basis(x.level), sums, (1,))
            if len(diagonals) > 1
            else sums[:, 0]
        )
        words = ntt_switch.mod_down(chain, sums, special=True, rescale=False)
        return _with_words(x, words).reshape(groups, *own.shape[:2])

    def _giant_steps(self, x: Ciphertext, held: list[int]) -> Ciphertext:
        """Sums the last axis, with each element rotated by its step."""
        for bit in bits_of(functools.reduce(int.__or__, held))[::-1]:
            staying = [step for step in held if not step & bit]
            arriving = [step - bit for step in held if step & bit]
            leaving = _at(x, held, [step + bit for step in arriving])
            moved = ckks.rotate(leaving, bit * self.lanes, self.keys)
            both = [step for step in arriving if step in staying]
            parts = [_at(x, held, both) + _at(moved, arriving, both)] if both else []
            order = list(both)
            for source, names, own in ((x, held, staying), (moved, arriving, arriving)):
                if alone := [step for step in own if step not in both]:
                    parts.append(_at(source, names, alone))
                    order += alone
            x, held = concatenate(parts, -1), order
        return x[..., 0]

    def _part(self, own: Schedule, diagonals: jax.Array, x: Ciphertext) -> Ciphertext:
        if own.inputs < len(own.classes):
            members = (np.flatnonzero(own.classes == k).tolist() for k in range(own.inputs))
            x = stack([_at(x, range(len(own.classes)), places).sum(1) for places in members], 1)
        sums = self._sums(own, diagonals, self.folded(x, own.pools))
        return self._giant_steps(sums._at_scale(x.scale * x._own_scale), own.giants)

    def product(self, plan: Plan, diagonals: Any, given: list[Ciphertext]) -> Ciphertext:
        """The rescale comes last. Before it, rotations add next to no noise."""
        total = None
        for part, (places, own) in enumerate(plan.parts):
            x = self._part(own, diagonals[part], concatenate([given[k] for k in places], 1))
            total = self.folded(x if total is None else total + x, plan.folds(part))
        assert total is not None
        total = ckks.rescale(self.folded(total, plan.spreads))
        return total if plan.computed == len(plan.copies) else total[:, plan.copies]
