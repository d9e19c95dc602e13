"""Key generation: the lattice on the host, and the encrypted form of its secret on the device."""

import itertools
from collections.abc import Iterator
from typing import Any

import gmpy2
import jax
import numpy as np
from gmpy2 import mpz
from tqdm import tqdm

from jax_he import random
from jax_he._errors import MismatchError, OperandTypeError, require_type
from jax_he._ops.long_integers import count
from jax_he._ring import seeds as _seeds
from jax_he._ring.seeds import Key, Purpose
from jax_he._runtime.words import is_traced
from jax_he.bigint._integer import wrap
from jax_he.gentry_halevi import _keys
from jax_he.gentry_halevi._ciphertext import as_bits
from jax_he.gentry_halevi._encryption import encrypt_one, stream
from jax_he.gentry_halevi._keys import PublicKey, SecretKey
from jax_he.gentry_halevi._lattice import Lattice, lattice_of
from jax_he.gentry_halevi._parameters import BLOCKS, COEFFICIENT_BITS, Ideal, Parameters

# A draw has this many bits for each dimension: 128 or more beyond any modulus, so that its
# remainders are uniform.
_DRAW_BITS = 416


def _draws(params: Parameters, seed: jax.Array) -> Iterator[Any]:
    for index in itertools.count():
        words = stream(seed, index, params.dimension * _DRAW_BITS // 32)
        yield mpz(int.from_bytes(np.asarray(words, "<u4").tobytes(), "little"))


def _draw_lattice(params: Parameters, draws: Iterator[Any]) -> Lattice:
    n, half = params.dimension, 1 << COEFFICIENT_BITS - 1
    while True:
        # The top bit keeps `unpack` from dropping zero coefficients.
        parts = gmpy2.unpack(next(draws).bit_set(n * COEFFICIENT_BITS), COEFFICIENT_BITS)
        v = [part - half for part in parts[:n]]
        v[0] ^= 1 - sum(v) % 2
        if (lattice := lattice_of(v)) and lattice.d.bit_length() in params._modulus_bits:
            return lattice


def _squash(
    params: Parameters, lattice: Lattice, draws: Iterator[Any]
) -> tuple[list[Any], list[int]]:
    """Public x_k and secret l_k for which the x_k * R^(l_k) add up to the secret."""
    d = lattice.d
    choices = [int(next(draws) % params._block_size) for _ in range(BLOCKS)]
    *shifts, last_shift = (params._ratio_bits * choice for choice in choices)
    multipliers = [next(draws) % d for _ in shifts]
    rest = lattice.secret - sum(x << shift for x, shift in zip(multipliers, shifts, strict=True))
    return [*multipliers, gmpy2.divm(rest % d, mpz(1) << last_shift, d)], choices


def keygen(
    params: Parameters, *, rng: Key | None = None, progress: bool = True
) -> tuple[SecretKey, PublicKey]:
    """A new key pair.

    Args:
      params: the dimension.
      rng: makes the keys reproducible.
      progress: whether to show a bar on standard error.
    """
    require_type(params, Parameters, "keygen's argument")
    seed = _seeds.seeds(rng, Purpose.SECRET_KEY, params._label, [])
    if is_traced(seed):
        raise OperandTypeError("keygen runs on the host, so it cannot be traced. Call it outside.")
    if seed.ndim > 2:
        raise MismatchError(
            f"keygen makes one key pair, but rng is shaped {seed.shape[:-2]}. Index it."
        )
    with tqdm(desc="Lattice", total=1, disable=not progress, leave=False) as bar:
        lattice = _draw_lattice(params, draws := _draws(params, seed))
        multipliers, choices = _squash(params, lattice, draws)
        ideal = Ideal(params, lattice.d)

        window = _keys.window_size(ideal)
        bar.set_description("Powers")
        bar.reset(window + 2 * params.dimension // window - 2)
        pk = _keys.public_key(ideal, lattice.root, multipliers, None, bar.update)

        bar.set_description("Selectors")
        bits = np.zeros((BLOCKS, params._selector_count), int)
        for block, choice in enumerate(choices):
            bits[block, list(params._pairs[choice])] = 1
        bar.reset(bits.size)
        selectors = np.empty((*bits.shape, count(ideal.bits), 2), np.uint32)
        messages = [as_bits(bit, "Selectors") for bit in (0, 1)]
        for number, index in enumerate(np.ndindex(bits.shape)):
            own_seed = random.fold_in(Key._make(_seed=seed), number)
            selectors[index] = encrypt_one(pk, messages[bits[index]], own_seed)._digits
            bar.update()
    pk = pk._replace(_selectors=wrap(jax.device_put(selectors), ideal.bits))
    return _keys.secret_key(ideal, lattice.secret), pk
