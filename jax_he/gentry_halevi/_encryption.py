"""Encryption and decryption."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import DecryptionError, require_type
from jax_he._ops import sampling
from jax_he._ring import seeds as _seeds
from jax_he._ring.seeds import Key, Nonce, Purpose
from jax_he._runtime.words import Array, is_traced
from jax_he.bigint import Integer, inverse_transform
from jax_he.bigint._integer import product_window
from jax_he.gentry_halevi._ciphertext import Ciphertext, as_bits, map_in_chunks, on_automatic_axes
from jax_he.gentry_halevi._keys import PublicKey, SecretKey

# Decryption wants |[c * w]| below d / 2^(this + 1), so garbage passes once in 2^this times.
_MARGIN_BITS = 12


def stream(seed: Array, index: int, count: int) -> jax.Array:
    """The first `count` words of one of a seed's ChaCha20 streams."""
    at = np.zeros((-(-count // 16), 4, 1), np.uint32)
    at[:, 0, 0], at[:, 1], at[:, 2] = np.arange(len(at)), Nonce.GENTRY_HALEVI, index
    return sampling.chacha20(seed, at).reshape(-1)[:count]


@jax.jit
def encrypt_one(pk: PublicKey, bit: Integer, seed: Key) -> Integer:
    """b + 2 * u(r) modulo d, where u is a sum of random monomials with random signs.

    As r^n = -1, each is an r^e with e < 2n, and so a product of one entry from each table.
    """
    params, window = pk.params, len(pk._low_powers)
    exponents = stream(seed._seed, 0, params._noise_weight) % (2 * params.dimension)
    noise = pk._low_powers[exponents % window] @ pk._high_powers[exponents // window]
    return pk._ideal.modulus.add(inverse_transform(noise), bit)


@jax.jit
def _encrypt(pk: PublicKey, bits: Integer, seeds: Key) -> Integer:
    bits = bits._replace(_digits=jnp.broadcast_to(bits._digits, (*seeds.shape, 1, 2)))
    # A transformed integer takes about a byte for each bit of d.
    bytes_each = 3 * pk.params._noise_weight * pk._ideal.bits
    return map_in_chunks(functools.partial(encrypt_one, pk), bytes_each, bits, seeds)


def encrypt(pk: PublicKey, bits: Any, *, rng: Key | None = None) -> Ciphertext:
    """Encrypts a bit, or each of an array of them with its own randomness.

    Without `rng`, that comes from the operating system each time the program runs, also under
    `jit`, `vmap` and `scan`. With it, the result is reproducible. Traced integers count modulo 2.
    """
    require_type(pk, PublicKey, "encrypt's first argument")
    pk._require_single()
    message = as_bits(bits, "encrypt's bits")
    seeds = _seeds.seeds(rng, Purpose.PUBLIC_ENCRYPTION, pk._ideal.label, [(message._digits, 2)])
    value = on_automatic_axes(_encrypt, pk, message, Key._make(_seed=seeds))
    return Ciphertext._make(_ideal=pk._ideal, _value=value)


@jax.jit
def _decrypt(fraction: Integer, value: Integer) -> jax.Array:
    # c * w / d modulo 2, with 31 bits after the point.
    phase = product_window(value, fraction, fraction.bits - 32, 32)._digits[..., 0, 0]
    raised = phase + np.uint32(1 << 30 - _MARGIN_BITS)
    is_near_integer = (raised << 1) >> (32 - _MARGIN_BITS) == 0
    bit = (raised >> 31).astype(jnp.int32)
    return jnp.where(is_near_integer, bit, np.int32(np.iinfo(np.int32).min))


def decrypt(sk: SecretKey, ct: Ciphertext) -> jax.Array:
    """The bits, as int32.

    A ciphertext with too much noise raises `he.DecryptionError`, or when traced gives the least
    int32.
    """
    require_type(sk, SecretKey, "decrypt's first argument")
    require_type(ct, Ciphertext, "decrypt's second argument")
    sk._require_single()
    sk._ideal.require_same(ct._ideal)
    bits = _decrypt(sk._use(), ct._value)
    if not is_traced(bits) and (refused := np.asarray(bits) < 0).any():
        where = f" at index {np.argwhere(refused)[0].tolist()}" if ct.shape else ""
        raise DecryptionError(
            f"The ciphertext{where} has too much noise to decrypt. Recrypt sooner: only one AND of "
            "recrypted bits fits before the next recryption."
        )
    return bits
