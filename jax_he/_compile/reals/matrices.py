"""Linear steps on ciphertexts [groups, ciphertexts]."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_he import ckks
from jax_he._compile.reals.codec import in_slots
from jax_he._compile.reals.layouts import FEW_WEIGHTS, LEAST_PERIOD, Layout
from jax_he._compile.reals.plans import Plan
from jax_he._compile.reals.schedules import Schedule, baby_stages, bits_of, sums_in
from jax_he._compile.reals.steps import Linear
from jax_he._ops import ring, tags
from jax_he._ring.batched import concatenate, stack
from jax_he.ckks._ops import embedding, floats
from jax_he.ckks._plaintext import Constants, NttPlaintext

Ciphertext = ckks.Ciphertext

# A product refuses a weight of too few units of the scale. One that small is below the noise.
_FAINT_UNITS = 2.0**9
# Diagonals are encoded about this many bytes at a time. On the way they take several times more.
_CHUNK_BYTES = 1 << 26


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


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _encoded(params: ckks.Parameters, level: int, lanes: int, words: jax.Array) -> NttPlaintext:
    """From the floats [..., width, 2] of one period.

    Slots of period p are a polynomial in X^(N / 2p), whose transform has runs of N / 2p equal words.
    Only one word of each run is kept.
    """
    *batch, width, _ = words.shape
    count, period = words.size // (2 * width), max(width * lanes, LEAST_PERIOD)
    most = max(_CHUNK_BYTES // (8 * level * params.degree), 1)
    chunk = next(n for n in range(min(most, count), 0, -1) if count % n == 0)
    run, scale = params.slots // period, params._scales[level]

    def encode(part: jax.Array) -> NttPlaintext:
        real = jnp.tile(jnp.repeat(part, lanes, 1), (1, period // (width * lanes), 1))
        slots = jnp.concatenate([real, jnp.zeros_like(real)], 1)
        short, norm = embedding.embed(params._chain.moduli[:level], slots, scale)
        gaps = [(0, 0, 0), (0, 0, 0), (0, run - 1, run - 1), (0, 0, 0)]
        whole = ring.forward(params._chain.basis, jax.lax.pad(short, np.uint32(0), gaps))
        # A faint diagonal loses no more than the others do, and no other level will be asked for.
        return NttPlaintext._make(
            params=params,
            scale=scale,
            _words=whole[:, :, ::run],
            valid=np.ones(chunk, bool),
            _norm=norm,
            _slots=None,
        )

    return jax.lax.map(encode, words.reshape(-1, chunk, width, 2)).reshape(batch)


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
        level, diagonals = layout.levels[i], (own.diagonals() for _, own in layout.plans[i].parts)
        factors = [_encoded(params, level, layout.lanes, floats.on_host(x)) for x in diagonals]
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


def _at(x: Ciphertext, held: list[int], wanted: list[int]) -> Ciphertext:
    """Picks along the last axis, whose elements are named by `held`."""
    places = [held.index(name) for name in wanted]
    if places == list(range(places[0], places[-1] + 1)):
        return x[..., places[0] : places[-1] + 1]
    return x[..., np.array(places)]


def _baby_steps(x: Ciphertext, babies: list[int], lanes: int, keys: Any) -> Ciphertext:
    """Along a new last axis."""
    x, held = x[..., None], [0]
    for stage in baby_stages(babies):
        x = ckks.rotate(x, [step * lanes for step in stage], keys).reshape(*x.shape[:-1], -1)
        held = [start + step for start in held for step in stage]
    return _at(x, held, babies)


def _giant_steps(x: Ciphertext, held: list[int], lanes: int, keys: Any) -> Ciphertext:
    """Sums the last axis, with each element rotated by its step."""
    for bit in bits_of(functools.reduce(int.__or__, held))[::-1]:
        staying = [step for step in held if not step & bit]
        arriving = [step - bit for step in held if step & bit]
        moved = ckks.rotate(_at(x, held, [step + bit for step in arriving]), bit * lanes, keys)
        both = [step for step in arriving if step in staying]
        parts = [_at(x, held, both) + _at(moved, arriving, both)] if both else []
        order = list(both)
        for source, names, own in ((x, held, staying), (moved, arriving, arriving)):
            if alone := [step for step in own if step not in both]:
                parts.append(_at(source, names, alone))
                order += alone
        x, held = concatenate(parts, -1), order
    return x[..., 0]


def folded(x: Ciphertext, stages: list[list[int]], lanes: int, keys: Any) -> Ciphertext:
    """In each stage, it gains itself rotated by each step."""
    for first, *others in stages:
        if others:
            x = x + ckks.rotate(x, [step * lanes for step in (first, *others)], keys).sum(-1)
        else:
            x = x + ckks.rotate(x, first * lanes, keys)
    return x


def _by_diagonals(
    own: Schedule, diagonals: NttPlaintext, x: Ciphertext, lanes: int, keys: Any
) -> Ciphertext:
    if own.inputs < len(own.classes):
        held = list(range(len(own.classes)))
        members = (np.flatnonzero(own.classes == k).tolist() for k in range(own.inputs))
        x = stack([_at(x, held, places).sum(1) for places in members], 1)
    x = folded(x, sums_in(own.inputs, own.pools), lanes, keys)
    babies = _baby_steps(x, own.babies, lanes, keys)
    babies = babies if own.operands is None else babies[:, own.operands]
    # `ckks.inner_product` without its rescale. Before that, rotations add next to no noise.
    sums = babies.reshape(len(x), -1, 1, own.shape[-1])._sum_of_plain_products(diagonals)
    return _giant_steps(sums._at_scale(x.scale * diagonals.scale), own.giants, lanes, keys)


def _by_plan(
    plan: Plan, factors: Any, given: list[Ciphertext], lanes: int, keys: Any
) -> Ciphertext:
    count, total = plan.computed, None
    for part, ((places, own), diagonals) in enumerate(zip(plan.parts, factors, strict=True)):
        x = _by_diagonals(own, diagonals, concatenate([given[k] for k in places], 1), lanes, keys)
        total = folded(
            x if total is None else total + x, sums_in(count, plan.folds(part)), lanes, keys
        )
    assert total is not None
    total = ckks.rescale(folded(total, sums_in(count, plan.spreads), lanes, keys))
    return total if count == len(plan.copies) else total[:, plan.copies]


def product(
    layout: Layout, i: int, weights: Weights, given: list[Ciphertext], groups: int, keys: Any
) -> Ciphertext:
    step, (factors, bias) = layout.steps[i], weights
    assert isinstance(step, Linear)
    if not given:
        result = zeros(layout.params, (groups, layout.counts[i]), layout.levels[i] - 1)
        return result + bias if layout.is_packed else result._plus_constants(bias)
    if layout.is_packed:
        result = _by_plan(layout.plans[i], factors, given, layout.lanes, keys)
        return result if bias is None else result + bias
    x = concatenate(given, 1)
    # These are `*`, `@` and `+`, for numbers that are already held as words.
    if picks := _picks(step):
        x, factors = x[:, picks[0]]._start_product(factors)
        result = x._times_constants(factors).sum(-1)._finish_product(factors)
    else:
        result = x.T._weighted_sums(factors).T
    return result if bias is None else result._plus_constants(bias)
