"""The stages of bootstrapping, from pairs of polynomials to pairs of polynomials."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._ops import ntt_switch, ring
from jax_he._ring import integers
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys
from jax_he._rlwe.slots import conjugation_element
from jax_he._runtime.basis import Basis
from jax_he._runtime.words import Array
from jax_he.ckks._bootstrapping import dft, eval_mod
from jax_he.ckks._bootstrapping.keys import BootstrappingKeys, raised


def _rescaled(x: Array, keys: EvaluationKeys) -> jax.Array:
    return ntt_switch.mod_down(keys.params._chain, x, special=False, rescale=True)


def _times_i(basis: Basis, x: Array) -> jax.Array:
    power = integers.powers_of_x(np.array(basis.degree // 2), basis.degree)
    return ring.shift(basis, x, power, transformed=True)


def _under_other_secret(x: Array, keys: EvaluationKeys) -> jax.Array:
    """A relinearization switches the third polynomial."""
    first, second = jnp.unstack(x, axis=-4)
    triple = jnp.stack([first, jnp.zeros_like(first), second], -4)
    return ntt_switch.switch(keys.params._chain, triple, keys._key(RELINEARIZATION).words)


def slots_to_coefficients(x: Array, keys: BootstrappingKeys) -> Array:
    """From the last level to q0."""
    low, matrices = keys._material.low, keys._material.matrices[: dft.LEVELS]
    for level, matrix in zip(dft.levels(keys.params.degree, keys.slots), matrices, strict=True):
        x = dft.product(level, matrix, x, low)
        x = _rescaled(dft.repeated(x, keys.slots, low) if level.is_masked else x, low)
    return x


def mod_raise(x: Array, keys: BootstrappingKeys) -> jax.Array:
    """From q0 to the top of the long chain."""
    material = keys._material
    chain = material.high.params._chain
    x = raised(chain.basis, len(chain.moduli), _under_other_secret(x, material.to_sparse))
    return _under_other_secret(x, material.from_sparse)


def coefficients_to_slots(x: Array, keys: BootstrappingKeys, real: bool) -> jax.Array:
    """The real parts and, unless `real`, the imaginary ones, along a new last batch axis."""
    high, matrices = keys._material.high, keys._material.matrices[dft.LEVELS :]
    chain, x = high.params._chain, dft.repeated(x, keys.slots, high)
    levels = dft.levels(chain.degree, keys.slots)[::-1]
    for number, (level, matrix) in enumerate(zip(levels, matrices, strict=True)):
        x = dft.product(level, matrix, _rescaled(x, high) if number else x, high)
    key = high._key(conjugation_element(chain.degree))
    conjugate = ntt_switch.switch(chain, x, key.words, key.element)
    parts = [ring.add(chain.basis, x, conjugate)]
    if not real:
        parts.append(_times_i(chain.basis, ring.subtract(chain.basis, conjugate, x)))
    return _rescaled(jnp.stack(parts, -5), high)


def reduced(parts: Array, keys: BootstrappingKeys) -> jax.Array:
    """EvalMod of each part, and the two as one complex number again."""
    key = keys._material.high._key(RELINEARIZATION).words[..., None, :, :, :, :, :]
    real, *imaginary = jnp.unstack(eval_mod.sine(keys.params, parts, key), axis=-5)
    basis = keys.params._chain.basis
    return ring.add(basis, real, _times_i(basis, *imaginary)) if imaginary else real


@functools.partial(jax.jit, static_argnames="real")
def refresh(x: Array, keys: BootstrappingKeys, real: bool) -> jax.Array:
    """From values within 1 at `LARGEST_BOUND` times the last level's scale, to the top level's."""
    x = mod_raise(slots_to_coefficients(x, keys), keys)
    return reduced(coefficients_to_slots(x, keys, real), keys)
