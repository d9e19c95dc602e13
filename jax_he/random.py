"""Explicit random keys, for results that are reproducible and equal on every back end.

They are optional: without `rng=`, sampling draws from the operating system each time it runs.
"""

from typing import Any as _Any

import jax.numpy as _jnp
import numpy as _np

from jax_he import _errors, _primes
from jax_he._ring import integers as _integers
from jax_he._ring import seeds as _seeds
from jax_he._ring.seeds import Key
from jax_he._runtime import words as _words

__all__ = ["Key", "fold_in", "key", "split"]


def key(seed: bytes) -> Key:
    """A key from 32 secret bytes, such as `secrets.token_bytes(32)`."""
    if not isinstance(seed, bytes | bytearray | memoryview):
        raise _errors.OperandTypeError(
            f"A seed must be 32 bytes, but is a {type(seed).__name__}. Use "
            "secrets.token_bytes(32), or in a test, bytes(32)."
        )
    if len(data := bytes(seed)) != 32:
        raise _errors.ParameterError(
            f"A seed must be 32 bytes, but has {len(data)}. Use secrets.token_bytes(32)."
        )
    rng = Key._make(_seed=_np.frombuffer(data, "<u4").reshape(8, 1))
    rng._refuse_closure()
    return rng._map(lambda _, words: _jnp.asarray(words))


def split(rng: Key, num: int = 2) -> Key:
    """`num` independent keys, along a new last batch axis."""
    _seeds.require_key(rng)
    if (count := _primes.as_int(num, "The number of keys")) < 0:
        raise _errors.ParameterError(f"A key cannot be split into {count} keys.")
    at = _seeds.position(_seeds.Nonce.SPLIT, _np.arange(count))
    return Key._make(_seed=_seeds.derive(rng._seed[..., None, :, :], at))


def fold_in(rng: Key, data: _Any) -> Key:
    """An independent key for each 64-bit integer in `data`, which may be traced."""
    _seeds.require_key(rng)
    values = _integers.as_integers(data, "The data folded into a key")
    if not isinstance(values, _np.ndarray):
        index: _Any = _integers.to_words(values)
    elif (faulty := (values < -(1 << 63)) | (values >= 1 << 64)).any():
        raise _errors.RangeError(
            f"The data {_integers.first_where(values, faulty)} does not fit 64 bits. Fold it in "
            "64 bits at a time."
        )
    else:
        index = _words.split_on_host(_np.asarray(values.astype(object) % (1 << 64), object))
    at = _jnp.pad(index, [(0, 0)] * (index.ndim - 1) + [(2, 0)])[..., None]
    at |= _seeds.position(_seeds.Nonce.FOLD_IN)[(None,) * (index.ndim - 1)]
    return Key._make(_seed=_seeds.derive(rng._seed, at))
