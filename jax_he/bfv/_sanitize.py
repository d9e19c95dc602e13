"""Circuit privacy: a reply that shows its message, and nothing of how it was computed.

1. A fresh encryption of zero makes the second polynomial random.
2. Uniform noise, as wide as decryption allows, hides the noise that the computation left.
3. The moduli that the message does not need are dropped.

The tag's estimate depends on the evaluator's numbers. So it only decides whether to refuse: the
width, the last level and the reply's own tag come from the parameters and the level.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import MismatchError, ParameterError, require_type
from jax_he._ops import flooding, ring, rlwe
from jax_he._ops.logarithms import BIT, of_bits
from jax_he._ring.eager import fused
from jax_he._ring.planning import plannable
from jax_he._ring.seeds import Key, Purpose, seeds
from jax_he._rlwe import noise, tag
from jax_he._rlwe.keys import PublicKey
from jax_he._rlwe.parameters import require_same
from jax_he._rlwe.plaintext import at_index
from jax_he._runtime.failure import fail_if
from jax_he._runtime.fusion import assumed
from jax_he._runtime.words import Array, is_traced
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._parameters import Parameters

# The flooding and the rounding of step 3 each take at most 2^-4 of the step between two messages.
FLOODING_SHARE_BITS = 4
# The rounding stays below 2^5 of the last division's deviations.
_ROUNDING_BITS = 5

_REMEDY = (
    "Use a larger degree or a smaller plain modulus, and sanitize before any mod_switch. bfv.plan "
    "finds parameters with room for a function that ends in bfv.sanitize."
)


def flooding_bits(params: Parameters, level: int) -> int:
    """The flooding is uniform within 2^this of zero."""
    step = math.prod(params.moduli[:level]) // params.plain_modulus
    return step.bit_length() - 1 - FLOODING_SHARE_BITS


def _last_level(ct: Ciphertext) -> int:
    least = ct._rounding_noise + _ROUNDING_BITS
    return next((n for n in range(1, ct.level) if flooding_bits(ct.params, n) >= least), ct.level)


def _require_room(words: jax.Array, tags: Array, most: int) -> jax.Array:
    """The words, unless a tag has a fault or a deviation above `most`.

    A traced call fails too. A reply that was only marked as invalid could still be sent and read.
    """
    x = tag.fields(tags if is_traced(tags) else np.asarray(tags))
    refused = ~assumed((x.faults == 0) & (x.deviation <= most))
    if is_traced(refused):
        message = "bfv.sanitize got an invalid ciphertext, or one with too much noise to hide."
        return fail_if(refused, words, f"{message} Run it eagerly for the details.")
    if not refused.any():
        return words
    if faults := tag.faults_of(np.asarray(tags)[refused][0]):
        raise MismatchError(f"The ciphertext{at_index(refused)} is invalid: {tag.explain(faults)}")
    deviation = int(x.deviation[refused].max())
    cause = f"lacks {-((most - deviation) // BIT)} bits of room for flooding. {_REMEDY}"
    cause = tag.NO_HISTORY if tag.is_unknown(deviation) else cause
    raise ParameterError(f"The ciphertext{at_index(refused)} {cause}")


@plannable
def _flood(ct: Ciphertext, pk: PublicKey, rng: Key | None) -> Ciphertext:
    params, level = ct.params, ct.level
    if pk._stands_in != ct._stands_in:
        raise MismatchError(f"{ct!r} and {pk!r} do not mix: only one of them is a stand-in.")
    bits, added = flooding_bits(params, level), noise.public_encryption(params._chain)
    most = bits - flooding.gain(params.degree)
    if most < added:
        raise ParameterError(
            f"At level {level}, these parameters lack at least {math.ceil(added - most)} bits of "
            f"room for flooding. {_REMEDY}"
        )
    if ct._stands_in:
        return ct
    seed = seeds(rng, Purpose.SANITIZING, params._label, [(pk._words, 4), (ct._words, 4)])
    # An encryption of zero stays one under fewer moduli.
    zero = rlwe.encrypt_zero(params._chain, seed, pk._words)[..., :level, :, :]
    width = np.full((1, 1), bits, np.uint32)
    flood = flooding.uniform(params.degree, params._chain.moduli[:level], seed, width, bits)
    words = ring.add(ct._basis, ct._words, zero)
    words = ring.add(ct._basis, words, jnp.stack([flood, jnp.zeros_like(flood)], -4))
    words = _require_room(words, tag.switched(ct._tag, pk._fingerprint, added), *of_bits(most))
    return ct._replace(_words=words, _tag=tag.fresh(pk._fingerprint, words, bits))


@fused
def sanitize(ct: Ciphertext, pk: PublicKey, *, rng: Key | None = None) -> Ciphertext:
    """A ciphertext of the same message, from which even the key's owner learns nothing else.

    Make it the last step before a reply is sent: it leaves about two bits of noise budget, and as
    few moduli as hold the message. It needs about 45 + log2(N) bits of budget, which `bfv.plan`
    reserves. Every slot is part of the message, and keys and queries must be honestly made; see
    SECURITY.md.

    Args:
      ct: a relinearized ciphertext, or a batch of them.
      pk: the public key of whoever will decrypt.
      rng: makes the result reproducible, and must be kept from the key's owner.

    Raises:
      ParameterError: if there is no room to hide the noise. Under `jit`, the call fails as it runs.
    """
    require_type(ct, Ciphertext, "sanitize's first argument")
    require_type(pk, PublicKey, "sanitize's second argument")
    require_same(ct.params, pk.params)
    if ct.size != 2:
        raise MismatchError(
            f"{ct!r} has {ct.size} polynomials, and only two can be sanitized. Call "
            "bfv.relinearize first."
        )
    x, level = _flood(ct._in_form(False), pk, rng), _last_level(ct)
    while x.level > level:
        x = x._without_last_prime()
    return x
