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
from jax_he._runtime.failure import fail_if
from jax_he._runtime.words import Array, is_traced
from jax_he.bigint import Integer, inverse_transform
from jax_he.bigint._integer import first_index, product_window
from jax_he.gentry_halevi import _noise
from jax_he.gentry_halevi._ciphertext import (
    Ciphertext,
    as_bits,
    map_in_chunks,
    on_automatic_axes,
    take,
)
from jax_he.gentry_halevi._keys import PublicKey, SecretKey

# Decryption wants |[c * w]| below d / 2^(margin + 1), which garbage meets once in 2^margin times.
# The wide margin is for a ciphertext whose estimate allows that it is garbage.
_MARGIN_BITS, _WIDE_MARGIN_BITS = 12, 28
_REMEDY = "Recrypt sooner: only one AND of recrypted bits fits before the next recryption."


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
    noise = take(pk._low_powers, exponents % window) @ take(pk._high_powers, exponents // window)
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
    `jit`, `vmap` and `scan`. With it, the result is reproducible.
    """
    require_type(pk, PublicKey, "encrypt's first argument")
    pk._require_single()
    message = as_bits(bits, "encrypt's bits")
    seeds = _seeds.seeds(rng, Purpose.PUBLIC_ENCRYPTION, pk._ideal.label, [(message._digits, 2)])
    value = on_automatic_axes(_encrypt, pk, message, Key._make(_seed=seeds))
    return Ciphertext._of(pk._ideal, value, _noise.fresh(pk.params))


@jax.jit
def _decrypt(fraction: Integer, ct: Ciphertext) -> tuple[jax.Array, jax.Array]:
    """The bits, and whether each is refused."""
    # c * w / d modulo 2, with 31 bits after the point.
    phase = product_window(ct._value, fraction, fraction.bits - 32, 32)._digits[..., 0, 0]
    is_doubtful = ct._noise > np.uint32(_noise.limit(ct.params))
    margin = jnp.where(is_doubtful, np.uint32(_WIDE_MARGIN_BITS), np.uint32(_MARGIN_BITS))
    raised = phase + (np.uint32(1 << 30) >> margin)
    return (raised >> 31).astype(jnp.int32), (raised << 1) >> (32 - margin) != 0


def decrypt(sk: SecretKey, ct: Ciphertext) -> jax.Array:
    """The bits, as int32.

    A ciphertext with too much noise raises `he.DecryptionError`, or when traced fails the call.
    """
    require_type(sk, SecretKey, "decrypt's first argument")
    require_type(ct, Ciphertext, "decrypt's second argument")
    sk._require_single()
    sk._ideal.require_same(ct._ideal)
    sk._refuse_closure()
    bits, refused = _decrypt(sk._fraction, ct)
    if is_traced(refused):
        return fail_if(refused, bits, f"A ciphertext has too much noise to decrypt. {_REMEDY}")
    if np.asarray(refused).any():
        raise DecryptionError(
            f"The ciphertext{first_index(refused)} has too much noise to decrypt. {_REMEDY}"
        )
    return bits
