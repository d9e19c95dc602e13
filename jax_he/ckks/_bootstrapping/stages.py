"""The stages of bootstrapping, from pairs of polynomials to pairs of polynomials.

Every step is a native call. XLA compiles its own additions and slices anew for each bootstrap in a
program, even within a call that it does not inline, while a native call costs it next to nothing.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._ops import affine, ntt_switch, ring
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys
from jax_he._rlwe.slots import conjugation_element
from jax_he._runtime.words import Array
from jax_he.ckks._bootstrapping import dft, eval_mod
from jax_he.ckks._bootstrapping.keys import BootstrappingKeys, raised

_UNITS = np.array([1, 1j])  # of the real part and the imaginary one


def _rescaled(x: Array, keys: EvaluationKeys) -> jax.Array:
    return ntt_switch.mod_down(keys.params._chain, x, special=False, rescale=True)


def _under_other_secret(x: Array, keys: EvaluationKeys) -> jax.Array:
    """The identity, as an automorphism, switches the second polynomial."""
    return ntt_switch.switch(keys.params._chain, x, keys._key(RELINEARIZATION).words, element=1)


def slots_to_coefficients(x: Array, keys: BootstrappingKeys) -> Array:
    """From the last level to q0."""
    low, matrices = keys._material.low, keys._material.matrices[: dft.LEVELS]
    for level, matrix in zip(dft.levels(keys.params.degree, keys.slots), matrices, strict=True):
        x = dft.product(level, matrix, x, low, rescale=not level.is_masked)
        if level.is_masked:
            x = _rescaled(dft.repeated(x, keys.slots, low), low)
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
    for level, matrix in zip(levels, matrices, strict=True):
        x = dft.product(level, matrix, x, high, rescale=level != levels[-1])
    key = high._key(conjugation_element(chain.degree))
    conjugate = ntt_switch.switch(chain, x, key.words, key.element)
    units = _UNITS[: 1 if real else 2]
    weights = affine.weights(chain.basis, x.shape[-3], 0, units.conj(), units)
    pairs = (jnp.expand_dims(pair, -5) for pair in (x, conjugate))
    return _rescaled(affine.affine(chain.basis, weights, *pairs), high)


def reduced(parts: Array, keys: BootstrappingKeys) -> jax.Array:
    """EvalMod of each part, and the two as one complex number again."""
    key = keys._material.high._key(RELINEARIZATION).words[..., None, :, :, :, :, :]
    sines, basis = eval_mod.sine(keys.params, parts, key), keys.params._chain.basis
    if sines.shape[-5] == 1:
        return sines.squeeze(-5)
    return ring.inner_product(basis, sines, affine.weights(basis, sines.shape[-3], _UNITS))


@functools.partial(jax.jit, static_argnames="real")
def refresh(x: Array, keys: BootstrappingKeys, real: bool) -> jax.Array:
    """From values within 1 at `LARGEST_BOUND` times the last level's scale, to the top level's."""
    x = mod_raise(slots_to_coefficients(x, keys), keys)
    return reduced(coefficients_to_slots(x, keys, real), keys)
