"""Decryption whose result may be given to others.

A decryption is c_0 + c_1 * s exactly, so together with its ciphertext it gives the secret s (Li and
Micciancio, ePrint 2020/1533). Gaussian noise hides the ciphertext's own noise e if its deviation is
sqrt(12 * decryptions) * 2^(security / 2) times the length of e, as in OpenFHE. The embedding keeps
angles, so that noise can be added to the slots.
"""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import DecryptionError, ParameterError
from jax_he._ops import flooding, sampling
from jax_he._ops.logarithms import BIT, ONE
from jax_he._ops.tags import Fields
from jax_he._primes import as_int
from jax_he._ring.eager import fused
from jax_he._ring.seeds import Key, Nonce, Purpose, position, seeds
from jax_he._rlwe import noise, tag
from jax_he._rlwe.keys import SecretKey
from jax_he._rlwe.plaintext import at_index
from jax_he._runtime.fusion import assumed
from jax_he._runtime.mechanism import run
from jax_he._runtime.words import Array, is_traced
from jax_he.ckks import _presets
from jax_he.ckks._ciphertext import Ciphertext
from jax_he.ckks._encryption import blanked, decrypt, restored
from jax_he.ckks._ops import floats
from jax_he.ckks._ops.clear import FFT_ERROR
from jax_he.ckks._plaintext import Plaintext

# The draws have 53 bits, which is too few for more.
_SECURITY_BITS = range(10, 51)
# The length of the noise over its estimate, at most. It hardly varies but for a rotation's under
# one special prime, which is mostly one complex Gaussian, and exceeds this less than once in 2^30.
_LENGTH_MARGIN = 4
# In deviations, how far flooding can move a slot: a draw's radius is at most 8.58, and the grid is
# at most 1/8.
REACH = 9
_GRID_BITS = 3
_SLOTS_PER_BLOCK = 4
# A party's smudging is a sum of uniform integers, which is the same on every device. Four of them
# hide a shift as well as a Gaussian does: their Fisher information is 4% above its.
SMUDGING_TERMS = 4
# A slot sums thousands of those, and exceeds this many deviations once in 2^38.
_SMUDGING_REACH = 7


def positive(value: Any, name: str) -> float:
    if isinstance(value, np.ndarray | jax.Array) and not value.ndim and not is_traced(value):
        value = value.item()
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ParameterError(f"{name} is {value!r:.40}, but must be a known, positive number.")
    return float(value)


def checked_gain(decryptions: Any, statistical_security: Any) -> float:
    """The flooding's deviation over the length of the noise that it hides."""
    if not 1 <= (count := as_int(decryptions, "decryptions")) <= 2**64:
        raise ParameterError(f"decryptions is {count}, but must be from 1 to 2^64.")
    if (bits := as_int(statistical_security, "statistical_security")) not in _SECURITY_BITS:
        raise ParameterError(f"statistical_security is {bits}, but must be from 10 to 50.")
    return math.sqrt(12 * count) * 2 ** (bits / 2)


def _deviation(degree: int, words: Any, scale: Any, bound: Any, gain: Any) -> Any:
    """Of each part of a slot. Takes NumPy's arrays too."""
    xp = jnp if is_traced(words) else np
    x = Fields(*(words[..., i].astype(float) for i in range(len(Fields._fields))))
    bits = (x.deviation - ONE) / BIT + x.depth * xp.log2(xp.maximum(bound, 1))
    error = xp.exp2(xp.minimum(bits - xp.log2(scale), 512)) * math.sqrt(degree / 2)
    # Decoding's own rounding depends on the secret too.
    return gain * _LENGTH_MARGIN * math.sqrt(degree) * (error + FFT_ERROR * bound)


def deviation(ct: Ciphertext, bound: float, gain: float) -> np.ndarray:
    """For each ciphertext with a known tag. It depends on nothing secret."""
    return _deviation(ct.params.degree, np.asarray(ct._tag)[..., 0], ct.scale, bound, gain)


def smudging_bits(ct: Ciphertext, bound: float) -> np.ndarray:
    """For each ciphertext with a known tag, each term of smudging is within 2^this of zero."""
    x, degree = tag.fields(np.asarray(ct._tag, float)), ct.params.degree
    bits = (x.deviation - ONE) / BIT + x.depth * math.log2(max(bound, 1))
    length = np.maximum(bits, noise.rescale(ct.params._chain)) + math.log2(degree) / 2
    gain = _LENGTH_MARGIN * checked_gain(1, flooding.STATISTICAL_SECURITY)
    return np.ceil(length + math.log2(gain)).astype(int)


def smudging_reach(ct: Ciphertext, bits: int, parties: int) -> float:
    """How far so many parties' smudging can move a slot."""
    coefficient = 2.0 ** min(bits, 512) * math.sqrt(parties * SMUDGING_TERMS / 3)
    return _SMUDGING_REACH * coefficient * math.sqrt(ct.params.slots) / ct.scale


def planned_smudging(ct: Ciphertext, bound: float) -> float:
    return smudging_reach(ct, int(smudging_bits(ct, bound).max(initial=0)), ct.params.parties)


def _size(
    degree: int, words: jax.Array, slots: jax.Array, constants: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    scale, bound, gain, tolerance = jnp.unstack(floats.of(constants), axis=-1)
    sigma = _deviation(degree, words, scale, bound, gain)
    is_within = abs(floats.of(slots)).max(-1) <= bound + sigma
    return floats.bits_of(sigma)[..., None], REACH * sigma <= tolerance, is_within


def _flood(slots: jax.Array, sigma: jax.Array, stream: jax.Array) -> jax.Array:
    """Box and Muller's transform gives both parts of a slot from two uniform numbers."""
    words = stream.reshape(*stream.shape[:-2], slots.shape[-1] // 2, 2, 2)
    uniform = ((words[..., 0] << 21 | words[..., 1] >> 11) + 1).astype(float) * 2.0**-53
    radius, angle = jnp.sqrt(-2 * jnp.log(uniform[..., 0])), 2 * np.pi * uniform[..., 1]
    draws = jnp.concatenate([radius * jnp.cos(angle), radius * jnp.sin(angle)], -1)
    # The low bits of a sum of floats can tell of its terms, and so can the sign of a zero.
    grid = floats.of((sigma >> 52) - _GRID_BITS << 52)
    steps = jnp.rint((floats.of(slots) + floats.of(sigma) * draws) / grid).astype(jnp.int64)
    return floats.bits_of(steps.astype(float) * grid)


def _cause(ct: Ciphertext, sigma: float, tolerance: float) -> str:
    if tag.is_unknown(tag.fields(np.asarray(ct._tag)).deviation):
        return tag.NO_HISTORY
    needed = math.ceil(math.log2(ct.params.scale) + math.log2(REACH * sigma) - math.log2(tolerance))
    remedy = "No scale has room. Use a larger tolerance, or scale the values down to ±1"
    if needed <= _presets.SCALE_BITS[-1]:
        remedy = f"Use scale_bits={needed}, or a larger tolerance"
    return (
        f"needs flooding of up to ±{REACH * sigma:.2g}, but the tolerance is {tolerance:.2g}. "
        f"{remedy}; ckks.plan(..., shared_decryptions=...) finds parameters with room."
    )


def _raise_unless(ct: Ciphertext, valid: Array, explain: Any) -> None:
    if not is_traced(valid) and (refused := ~np.asarray(valid)).any():
        index = tuple(np.argwhere(refused)[0].tolist())
        raise DecryptionError(f"The ciphertext{at_index(refused)} {explain(index)}")


def decrypt_for_sharing(
    sk: SecretKey,
    ct: Ciphertext,
    *,
    bound: float,
    tolerance: float,
    decryptions: int = 1,
    statistical_security: int = 30,
    rng: Key | None = None,
) -> Plaintext:
    """Decrypts, and floods the result with noise, so that it does not reveal the secret key.

    That holds only for a ciphertext that was honestly computed; see SECURITY.md. Besides what
    `decrypt` refuses, this refuses a ciphertext with no history, one whose flooding would exceed
    the tolerance, and a result beyond the bound.

    Args:
      sk, ct: as for `decrypt`.
      bound: the largest magnitude of any encrypted value in the computation, in any slot. It must
        be public, never measured on the result. `ckks.plan` gives one.
      tolerance: how far the flooding may move a slot.
      decryptions: how many ciphertexts will ever be shared under this key. Each element of a batch
        counts, and so does each repetition.
      statistical_security: in bits, from 10 to 50. Two more take one more bit of the scale.
      rng: makes the flooding reproducible, and must be as secret as the key.
    """
    bound, tolerance = positive(bound, "bound"), positive(tolerance, "tolerance")
    gain = checked_gain(decryptions, statistical_security)
    return _flooded(sk, ct, bound, tolerance, gain, as_int(decryptions, "decryptions"), rng)


@fused
def _flooded(
    sk: SecretKey,
    ct: Ciphertext,
    bound: float,
    tolerance: float,
    gain: float,
    decryptions: int,
    rng: Key | None,
) -> Plaintext:
    ct = restored(ct, "decrypt")
    pt, degree = decrypt(sk, ct), ct.params.degree
    if math.prod(pt.shape) > decryptions:
        raise ParameterError(
            f"The batch holds {math.prod(pt.shape)} ciphertexts, but decryptions={decryptions}. "
            "Give the number of all that will be shared under this key."
        )
    constants = floats.on_host([ct.scale, bound, gain, tolerance])
    operands = [(ct._tag, 2), (pt._words, 2), (constants, 2)]
    sigma, *flags = run(_size, (degree,), operands, [(1, 2), (1,), (1,)])
    has_room, is_within = (assumed(flag[..., 0] != 0) for flag in flags)

    def lack(index: tuple[int, ...]) -> str:
        one = ct._replace(_tag=np.broadcast_to(ct._tag, pt.shape + ct._tag.shape[-2:])[index])
        return _cause(one, float(deviation(one, bound, gain)), tolerance)

    _raise_unless(ct, has_room, lack)
    _raise_unless(ct, is_within, lambda _: f"has a value beyond bound={bound:g}. Use a larger one.")

    # One `rng` must not give the same draws at two deviations, which would cancel.
    seed = seeds(rng, Purpose.FLOODING, ct.params._label, [(sigma, 2), (pt._words, 2)])
    blocks = position(Nonce.ELEMENT, np.arange(ct.params.slots // _SLOTS_PER_BLOCK))
    stream = sampling.chacha20(seed[..., None, :, :], blocks)
    (words,) = run(_flood, (), [(pt._words, 2), (sigma, 2), (stream, 3)], [(degree, 2)])
    return blanked(pt._replace(_words=words), pt.valid & has_room & is_within)
