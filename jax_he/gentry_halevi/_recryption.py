"""Recryption: the decryption circuit, run on an encrypted key.

The secret is w = sum_k x_k * R^(l_k), so a ciphertext's bit is the parity of the rounded sum of the
c * x_k * R^(l_k) / d.

1. In the clear, round every candidate term to five bits: one before the point and four after.
2. In each block, the encrypted selectors pick the five bits of the secret term.
3. Add the fifteen encrypted numbers. Rounding the sum makes the bit the XOR of its top two.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_he._errors import DecryptionError, require_type
from jax_he._ring.batched import concatenate, where
from jax_he._runtime.failure import fail_if
from jax_he._runtime.words import is_traced
from jax_he.bigint import Integer, Modulus, inverse_transform, transform
from jax_he.bigint._integer import first_index, product_window
from jax_he.bigint._transformed import subset_sums
from jax_he.gentry_halevi import _noise
from jax_he.gentry_halevi._ciphertext import Ciphertext, map_in_chunks, on_automatic_axes, take
from jax_he.gentry_halevi._keys import PublicKey
from jax_he.gentry_halevi._parameters import BLOCKS, Parameters

_COLUMNS = 5
# The highest symmetric polynomial that each lower column needs. Degree 2^j carries j columns up.
_DEGREES = (8, 8, 4, 2)


def _candidates(params: Parameters, value: Integer, fraction: Integer) -> jax.Array:
    """round(16 * c * x * R^l / d) modulo 32, for each l.

    R is a power of two, so all are short runs of the binary expansion of c * x / d.
    """
    offsets = params._ratio_bits * np.arange(params._block_size)[::-1]
    length = int(offsets[0]) + _COLUMNS + 1
    words = product_window(value, fraction, fraction.bits - length, length)._digits.reshape(-1)
    places = offsets[:, None] + np.arange(_COLUMNS + 1)
    bits = words[places // 32] >> (places % 32).astype(np.uint32) & 1
    runs = (bits << np.arange(_COLUMNS + 1, dtype=np.uint32)[None]).sum(-1, dtype=jnp.uint32)
    return (runs + 1) >> 1


def _select(params: Parameters, m: Modulus, candidates: jax.Array, selectors: Integer) -> Integer:
    """Each bit of the chosen candidate, as sum_a s_a * (sum_b s_b over the pairs with that bit).

    It all happens in the transform domain, with one reduction for each bit.
    """
    first, second = np.array(params._pairs).T
    shape = (first[-1] + 1, params._selector_count)
    grid = jnp.zeros(shape, jnp.uint32).at[first, second].set(candidates)
    chosen = grid[None] >> np.arange(_COLUMNS, dtype=np.uint32)[:, None, None] & 1
    transformed = transform(selectors, terms=shape[0] * shape[1])
    return inverse_transform(transformed[: shape[0]] @ subset_sums(chosen, transformed)) % m


def _round_sum(m: Modulus, numbers: Integer) -> Integer:
    """The XOR of the top two bits of the sum of encrypted numbers [BLOCKS, _COLUMNS].

    A column's elementary symmetric polynomials take an input x by e_j += e_(j-1) * x. The four
    lower columns do so side by side, first for their own bits and then for their carries.
    """
    lower = len(_DEGREES)
    # The state lists every e_1, which are plain sums and stay unreduced, and then the rest.
    entries = [(column, 1) for column in range(lower)]
    entries += [(column, j) for column, top in enumerate(_DEGREES) for j in range(2, top + 1)]
    columns = np.array([column for column, _ in entries[lower:]])
    previous = np.array([entries.index((column, j - 1)) for column, j in entries[lower:]])

    def carry(source: int, target: int) -> int:
        return entries.index((source, 1 << target - source))

    # Each step's inputs, as indices into the state, then a zero, then the numbers' bits.
    zero = len(entries)
    own = zero + 1 + np.arange(BLOCKS * _COLUMNS).reshape(BLOCKS, _COLUMNS)[:, :lower]
    carried = [[carry(s, t) if s < t else zero for t in range(lower)] for s in range(lower - 1)]

    width = m.bits + (BLOCKS + lower).bit_length()
    nothing = jax.tree.map(jnp.zeros_like, numbers[0, :1].resize(width))
    fixed = concatenate([nothing, numbers.reshape(-1).resize(width)], -1)

    def absorb(state: Integer, sources: jax.Array) -> tuple[Integer, None]:
        inputs = where(
            sources < zero,
            take(state, jnp.minimum(sources, zero - 1)),
            take(fixed, jnp.maximum(sources - zero, 0)),
        ).resize(m.bits)
        higher = m.add(state[lower:], state[previous] * inputs[columns])
        return concatenate([(state[:lower] + inputs).resize(width), higher.resize(width)], -1), None

    start = nothing[np.zeros(zero, int)]
    state = lax.scan(absorb, start, jnp.array(np.concatenate([own, carried]), jnp.int32))[0]
    # Column 0 has too few inputs to carry into the top one.
    top = [entries.index((lower - 1, 1)), *(carry(source, lower) for source in range(1, lower))]
    return concatenate([state[top], numbers[:, lower].resize(width)], -1).sum() % m


def _recrypt_one(pk: PublicKey, value: Integer) -> Integer:
    m = pk._ideal.modulus

    def block(parts: tuple[Integer, Integer]) -> Integer:
        return _select(pk.params, m, _candidates(pk.params, value, parts[0]), parts[1])

    return _round_sum(m, lax.map(block, (pk._fractions, pk._selectors)))


@jax.jit
def _recrypt(pk: PublicKey, value: Integer) -> Integer:
    # A transformed integer takes about a byte for each bit of d.
    bytes_each = 2 * _COLUMNS * pk.params._selector_count * pk._ideal.bits
    return map_in_chunks(functools.partial(_recrypt_one, pk), bytes_each, value)


def _unless_spent(ct: Ciphertext) -> Integer:
    limit = _noise.limit(ct.params)
    remedy = "Recrypt sooner: only one AND of recrypted bits fits between two recryptions."
    if is_traced(ct._noise):
        message = f"A ciphertext has too much noise to recrypt. {remedy}"
        return fail_if(ct._noise > np.uint32(limit), ct._value, message)
    if (spent := (estimates := np.asarray(ct._noise)) > limit).any():
        raise DecryptionError(
            f"The ciphertext{first_index(spent)} has too much noise to recrypt: an estimated "
            f"{_noise.whole_bits(int(estimates[spent][0]))} bits, where {_noise.whole_bits(limit)} "
            f"fit. {remedy}"
        )
    return ct._value


def recrypt(pk: PublicKey, ct: Ciphertext) -> Ciphertext:
    """The same bits with a fixed amount of noise, which leaves room for one AND and many XORs.

    A ciphertext that may already have too much would give a clean but random bit. So it raises
    `he.DecryptionError`, or when traced fails the call.
    """
    require_type(pk, PublicKey, "recrypt's first argument")
    require_type(ct, Ciphertext, "recrypt's second argument")
    pk._require_single()
    pk._ideal.require_same(ct._ideal)
    value = on_automatic_axes(_recrypt, pk, _unless_spent(ct))
    return Ciphertext._of(ct._ideal, value, _noise.recrypted(ct.params))
