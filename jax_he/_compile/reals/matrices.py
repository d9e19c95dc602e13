"""Linear steps on ciphertexts [groups, ciphertexts]."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_he import ckks
from jax_he._compile.reals.codec import in_slots
from jax_he._compile.reals.layouts import FEW_WEIGHTS, Layout
from jax_he._compile.reals.schedules import Schedule, bits_of
from jax_he._compile.reals.steps import Linear
from jax_he._ring.batched import concatenate
from jax_he.ckks._encoding import plaintext_of
from jax_he.ckks._ops import floats
from jax_he.ckks._plaintext import Constants

Ciphertext = ckks.Ciphertext

# A product refuses a weight of too few units of the scale. One that small is below the noise.
_FAINT_UNITS = 2.0**9
# Diagonals are encoded about this many bytes at a time. On the way they take several times more.
_CHUNK_BYTES = 1 << 26


class Weights(NamedTuple):
    factors: Any  # diagonals, or numbers [rows, columns or few]
    bias: Any


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _encoded(params: ckks.Parameters, level: int, lanes: int, words: jax.Array) -> Any:
    """From the floats [..., width, 2] of one period."""
    *batch, width, _ = words.shape
    count = words.size // (2 * width)
    most = max(_CHUNK_BYTES // (8 * level * params.degree), 1)
    chunk = next(n for n in range(min(most, count), 0, -1) if count % n == 0)

    def encode(part: jax.Array) -> Any:
        slots = jnp.tile(jnp.repeat(part, lanes, 1), (1, params.slots // (width * lanes), 1))
        factor = plaintext_of(params, slots[:, :, None], np.ones(chunk, bool))._transformed(level)
        # A faint diagonal loses no more than the others do, and no other level will be asked for.
        return factor._replace(valid=np.ones(chunk, bool), _slots=None)

    return jax.lax.map(encode, words.reshape(-1, chunk, width, 2)).reshape(batch)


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
        words = floats.on_host(layout.schedule(i).diagonals())
        bias = np.broadcast_to(step.bias, (1, layout.lanes, len(step.bias)))
        slots = in_slots(layout.placements[i], bias, params.slots)[0]
        diagonals = _encoded(params, layout.levels[i], layout.lanes, words)
        return Weights(diagonals, ckks.encode(params, slots) if step.bias.any() else None)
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
    for bit in bits_of(functools.reduce(int.__or__, babies)):
        starts = sorted({baby % bit for baby in babies if baby & bit})
        x = concatenate([x, ckks.rotate(_at(x, held, starts), bit * lanes, keys)], -1)
        held += [start + bit for start in starts]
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


def folded(x: Ciphertext, steps: Any, lanes: int, keys: Any) -> Ciphertext:
    for step in steps:
        x = x + ckks.rotate(x, step * lanes, keys)
    return x


def _by_diagonals(
    own: Schedule, diagonals: Any, x: Ciphertext, lanes: int, keys: Any
) -> Ciphertext:
    babies = _baby_steps(folded(x, own.entries.pools, lanes, keys), own.babies, lanes, keys)
    babies = babies if own.operands is None else babies[:, own.operands]
    # `ckks.inner_product` without its rescale. Before that, rotations add next to no noise.
    sums = babies.reshape(len(x), -1, 1, own.shape[-1])._sum_of_plain_products(diagonals)
    total = _giant_steps(sums._at_scale(x.scale * diagonals.scale), own.giants, lanes, keys)
    return ckks.rescale(folded(total, own.folds, lanes, keys))


def product(layout: Layout, i: int, weights: Weights, x: Ciphertext, keys: Any) -> Ciphertext:
    step, (factors, bias) = layout.steps[i], weights
    assert isinstance(step, Linear)
    if layout.is_packed:
        result = _by_diagonals(layout.schedule(i), factors, x, layout.lanes, keys)
        return result if bias is None else result + bias
    # These are `*`, `@` and `+`, for numbers that are already held as words.
    if picks := _picks(step):
        x, factors = x[:, picks[0]]._start_product(factors)
        result = x._times_constants(factors).sum(-1)._finish_product(factors)
    else:
        result = x.T._weighted_sums(factors).T
    return result if bias is None else result._plus_constants(bias)
