"""Where every sampler's seeds come from: the operating system, or an explicit key.

Stream layout, version 1. `derive(seed, position)` is the first half of the ChaCha20 block at that
position (counter, nonce). An explicit key becomes seeds by a chain of derivations:

1. (0, SAMPLING, purpose, 0), then the 128-bit label of the parameters;
2. for each input that the result is bound to: (0, BINDING, 0, 0), then the two halves of its NH
   digest, keyed by the stream (counter, HASH_KEY, 0, 0) of the seed so far;
3. (0, ELEMENT, index mod 2^32, index // 2^32) for the index in the flattened batch.
"""

import enum
import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import MismatchError, OperandTypeError
from jax_he._ops import sampling
from jax_he._ring.batched import Secret
from jax_he._runtime import entropy
from jax_he._runtime.mechanism import Operand, Shape, broadcast_batches
from jax_he._runtime.words import Array


class Nonce(enum.IntEnum):
    """The first nonce word of a derivation, or of another scheme's stream. Samplers use 1 to 5."""

    GENTRY_HALEVI = 15
    SPLIT = 16
    FOLD_IN = 17
    SAMPLING = 18
    BINDING = 19
    HASH_KEY = 20
    ELEMENT = 21
    MASK = 22  # the seed of a uniform polynomial, which may be published
    DIGIT = 23
    GALOIS = 24
    FINGERPRINT = 25


class Purpose(enum.IntEnum):
    SECRET_KEY = 1
    PUBLIC_KEY = 2
    EVALUATION_KEYS = 3
    PUBLIC_ENCRYPTION = 4
    SECRET_ENCRYPTION = 5
    FLOODING = 6
    BOOTSTRAPPING = 7
    SANITIZING = 8
    PARTY = 9


class Key(Secret):
    """A 256-bit key for reproducible sampling, or a batch of them. Keep it as secret as a key."""

    _leaves: ClassVar = {"_seed": 2}
    _static = ()
    _fuses = True
    _seed: Array

    def _describe(self) -> str:
        return "seed=<hidden>"


def require_key(rng: object) -> None:
    if not isinstance(rng, Key):
        raise OperandTypeError(
            f"A random key must come from he.random.key(32 bytes), but this is a "
            f"{type(rng).__name__}. JAX's own keys have 64 bits and are not for cryptography."
        )
    rng._refuse_closure()


def position(nonce: Nonce, index: Any = 0) -> np.ndarray:
    """Positions [..., 4, 1] for 64-bit indices."""
    index = np.asarray(index, np.uint64)
    parts = np.broadcast_arrays(np.uint64(0), np.uint64(nonce), index & 0xFFFFFFFF, index >> 32)
    return np.stack(parts, -1).astype(np.uint32)[..., None]


def derive(seed: Array, at: Array) -> jax.Array:
    return sampling.chacha20(seed, at)[..., :8, :]


@functools.partial(jax.jit, static_argnums=2)
def _bind(seed: jax.Array, data: jax.Array, rank: int) -> jax.Array:
    count = math.prod(data.shape[data.ndim - rank :])
    blocks = count // 16 + 2
    at = jnp.tile(position(Nonce.HASH_KEY), (blocks, 1, 1))
    at = at.at[:, 0, 0].set(jnp.arange(blocks, dtype=jnp.uint32))
    stream = sampling.chacha20(seed[..., None, :, :], at)[..., 0]
    # The word axis is added apart: JAX cannot type a sharded reshape that ends in an axis of 1.
    digest = sampling.digest(
        stream.reshape(*seed.shape[:-2], 16 * blocks)[..., None],
        data.reshape(*data.shape[: data.ndim - rank], count)[..., None],
    )
    seed = derive(seed, position(Nonce.BINDING))
    return derive(derive(seed, digest[..., :1]), digest[..., 1:])


@jax.custom_batching.custom_vmap
def _refuse_shared_key(seed: jax.Array, _inputs: list[jax.Array]) -> jax.Array:
    return seed


@_refuse_shared_key.def_vmap
def _check_key_is_mapped(
    _size: int, is_mapped: Any, seed: jax.Array, inputs: list[jax.Array]
) -> tuple[jax.Array, bool]:
    if not is_mapped[0] and any(is_mapped[1]):
        raise MismatchError(
            "One rng would serve every element of this vmap. Map over he.random.split(rng, n) as "
            "well, or leave rng out to draw from the operating system."
        )
    return _refuse_shared_key(seed, inputs), is_mapped[0]


def seeds(rng: Key | None, purpose: Purpose, label: bytes, inputs: Sequence[Operand]) -> jax.Array:
    """A seed [*batch, 8, 1] for each element of the broadcast batch of `rng` and `inputs`.

    An explicit key's seeds also depend on `label` and on a keyed hash of the inputs, so using the
    key twice reveals only whether they were equal.
    """
    shapes: list[Shape] = [x.shape[: x.ndim - rank] for x, rank in inputs]
    if rng is None:
        return entropy.fresh_seeds(broadcast_batches(*shapes), inputs[-1] if inputs else None)
    require_key(rng)
    batch = broadcast_batches(rng.shape, *shapes)
    seed = _refuse_shared_key(rng._seed, [x for x, _ in inputs])
    seed = derive(seed, position(Nonce.SAMPLING, purpose))
    seed = derive(seed, np.frombuffer(label, "<u4").reshape(4, 1))
    for x, rank in inputs:
        seed = _bind(seed, x, rank)
    return derive(seed, position(Nonce.ELEMENT, np.arange(math.prod(batch)).reshape(batch)))
