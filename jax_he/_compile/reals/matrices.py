"""Linear steps on ciphertexts [groups, ciphertexts]."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_he import ckks
from jax_he._compile.reals.codec import in_slots
from jax_he._compile.reals.layouts import FEW_WEIGHTS, LEAST_PERIOD, Layout
from jax_he._compile.reals.rotations import Rotations
from jax_he._compile.reals.schedules import Schedule
from jax_he._compile.reals.steps import Linear
from jax_he._ops import key_switching, ring, tags
from jax_he._ring.batched import concatenate
from jax_he.ckks._ops import embedding, floats
from jax_he.ckks._plaintext import Constants

Ciphertext = ckks.Ciphertext

# A product refuses a weight of too few units of the scale. One that small is below the noise.
_FAINT_UNITS = 2.0**9
# So many diagonals are encoded at a time.
_CHUNK = 8


class Weights(NamedTuple):
    factors: Any  # the diagonals of each part, or numbers [rows, columns or few]
    bias: Any


def zeros(params: ckks.Parameters, shape: tuple[int, ...], level: int) -> Ciphertext:
    """Ciphertexts that hide nothing, and that belong to no key."""
    return Ciphertext._make(
        ntt_form=True,
        params=params,
        scale=params._scales[level],
        _words=jnp.zeros((*shape, 2, level, params.degree, 2), np.uint32),
        _tag=jnp.zeros((*shape, *tags.SHAPE), np.uint32),
    )


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _encoded(
    params: ckks.Parameters, level: int, is_extended: bool, lanes: int, values: jax.Array
) -> jax.Array:
    """From one period [diagonals, width, 2] to words in NTT form, modulo Q or else QP.

    Slots of period p are a polynomial in X^(N / 2p), whose transform has runs of N / 2p equal
    words. Only one word of each run is kept.
    """
    chain, width = params._chain, values.shape[1]
    primes = chain.moduli[:level] + chain.special * is_extended
    run = params.slots // (period := max(width * lanes, LEAST_PERIOD))
    real = jnp.tile(jnp.repeat(values, lanes, 1), (1, period // (width * lanes), 1))
    slots = jnp.concatenate([real, jnp.zeros_like(real)], 1)
    short, _ = embedding.embed(primes, slots, params._scales[level])
    whole = jax.lax.pad(short, np.uint32(0), [(0, 0, 0)] * 2 + [(0, run - 1, run - 1), (0, 0, 0)])
    whole = key_switching.forward(chain, whole) if is_extended else ring.forward(chain.basis, whole)
    return whole[:, :, ::run]


@functools.partial(jax.jit, donate_argnums=0)
def _with_rows(whole: jax.Array, rows: jax.Array, start: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(whole, rows, start, 0)


@functools.partial(jax.jit, donate_argnums=0, static_argnums=1)
def _shaped(whole: jax.Array, batch: tuple[int, ...]) -> jax.Array:
    return whole.reshape(*batch, *whole.shape[1:])


def _diagonals(layout: Layout, level: int, own: Schedule) -> jax.Array:
    """They are encoded a few at a time, so that matrices of one level and width share a program."""
    values = own.diagonals()
    if own.is_fused:  # [operands of the last stage, sums, its steps]
        sums = own.shape[0] * own.shape[1]
        values = values.reshape(sums, -1, len(own.stages[-1]), own.width).swapaxes(0, 1)
    words, whole = floats.on_host(values.reshape(-1, own.width)), None
    count = min(len(words), _CHUNK)
    for start in [*range(0, len(words) - count, count), len(words) - count]:
        chunk = np.resize(words[start : start + count], (_CHUNK, *words.shape[1:]))
        rows = _encoded(layout.params, level, own.is_fused, layout.lanes, chunk)[:count]
        whole = jnp.zeros((len(words), *rows.shape[1:]), np.uint32) if whole is None else whole
        whole = _with_rows(whole, rows, start)
    return _shaped(whole, values.shape[:-1])


@functools.partial(jax.jit, static_argnums=0)
def _as_ciphertexts(level: int, pt: ckks.Plaintext) -> Ciphertext:
    return zeros(pt.params, pt.shape, level) + pt


def _picks(step: Linear) -> tuple[np.ndarray, np.ndarray] | None:
    """The columns and weights [rows, few], if every row has few."""
    counts = np.diff(step.matrix.indptr)
    if counts.max() > FEW_WEIGHTS:
        return None
    used = np.arange(max(counts.max(), 1)) < counts[:, None]
    columns, weights = np.zeros(used.shape, np.int32), np.zeros(used.shape)
    columns[used], weights[used] = step.matrix.indices, step.matrix.data
    return columns, weights


def prepared(layout: Layout, i: int) -> Weights:
    step, params = layout.steps[i], layout.params
    assert isinstance(step, Linear)
    if layout.is_packed:
        level = layout.levels[i]
        factors = [_diagonals(layout, level, own) for _, own in layout.plans[i].parts]
        if step.sources and not step.bias.any():
            return Weights(factors, None)
        bias = np.broadcast_to(step.bias, (1, layout.lanes, len(step.bias)))
        slots = in_slots(layout.placements[i], bias, params.slots)[0]
        return Weights(factors, _as_ciphertexts(level - 1, ckks.encode(params, slots)))
    if not step.sources:
        return Weights(None, jax.tree.map(jnp.asarray, Constants._of(params, step.bias, "Weights")))
    weights = picks[1] if (picks := _picks(step)) else step.matrix.toarray()
    weights = np.where(abs(weights) * params.scale < _FAINT_UNITS, 0, weights)
    numbers = Weights(*(Constants._of(params, x, "Weights") for x in (weights, step.bias)))
    return jax.tree.map(jnp.asarray, numbers if step.bias.any() else numbers._replace(bias=None))


def product(
    layout: Layout, i: int, weights: Weights, given: list[Ciphertext], groups: int, keys: Any
) -> Ciphertext:
    step, (factors, bias) = layout.steps[i], weights
    assert isinstance(step, Linear)
    if not given:
        result = zeros(layout.params, (groups, layout.counts[i]), layout.levels[i] - 1)
        return result + bias if layout.is_packed else result._plus_constants(bias)
    if layout.is_packed:
        result = Rotations(keys, layout.lanes).product(layout.plans[i], factors, given)
        return result if bias is None else result + bias
    x = concatenate(given, 1)
    # These are `*`, `@` and `+`, for numbers that are already held as words.
    if picks := _picks(step):
        x, factors = x[:, picks[0]]._start_product(factors)
        result = x._times_constants(factors).sum(-1)._finish_product(factors)
    else:
        result = x.T._weighted_sums(factors).T
    return result if bias is None else result._plus_constants(bias)
