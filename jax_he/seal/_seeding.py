"""SEAL's seeded forms, where a seed stands for each uniform polynomial.

SEAL cannot expand our seeds. But under the secret s, the pair (b, a) has the same message and
noise as (b + (a - a') s, a'), for an a' from a seed of SEAL's. Whoever saw both pairs could solve
for s, so this is done only to pairs that were made here and are then dropped.
"""

import secrets
from collections.abc import Iterator

import numpy as np

from jax_he._errors import MismatchError, require_type
from jax_he._files.residues import require_concrete, to_device, to_host
from jax_he._ops import ring
from jax_he._ring.seeds import Purpose, seeds
from jax_he._rlwe import keys, tag
from jax_he._rlwe.ciphertext import Ciphertext
from jax_he._rlwe.keys import EvaluationKeys, PublicKey, SecretKey
from jax_he._rlwe.parameters import require_same
from jax_he._runtime.words import Array
from jax_he.seal import _expansion, _levels
from jax_he.seal._wire import SEED_FIELDS

# A first polynomial [1, limbs, N], and the fields that stand for the second.
Half = tuple[np.ndarray, bytes]

# Every SEAL expands both generators, and this one is the faster here.
_SHAKE256 = 2
_SEED_BYTES = 64


def require_owner(sk: SecretKey, value: Ciphertext | PublicKey | EvaluationKeys) -> None:
    require_type(sk, SecretKey, "seeded=, since SEAL's seeds are not those of jax-he,")
    require_concrete(sk)
    require_same(sk.params, value.params)
    if sk.shape:
        raise MismatchError(f"seeded= takes one secret key, but got a batch of shape {sk.shape}.")
    is_ciphertext = isinstance(value, Ciphertext)
    found = tag.fields(np.asarray(value._tag)).key if is_ciphertext else value._fingerprint  # type: ignore[union-attr]
    if not np.isin(found, [0, int(sk._fingerprint[0])]).all():
        raise MismatchError(f"{value!r} belongs to another secret key. Pass its own as seeded=.")


def _halves(sk: SecretKey, pairs: Array, ntt_form: bool) -> Iterator[Half]:
    """For pairs [..., 2, limbs, N, 2], in row-major order."""
    *batch, _, limbs, degree, _ = pairs.shape
    basis, primes = sk.params._chain.basis, _levels.key_primes(sk.params)[:limbs]
    drawn = [secrets.token_bytes(_SEED_BYTES) for _ in np.ndindex(*batch)]
    masks = np.empty((len(drawn), limbs, degree), "<u8")
    for mask, seed in zip(masks, drawn, strict=True):
        mask[:] = _expansion.expand(_expansion.GENERATORS[_SHAKE256], seed, primes, degree)
    change = ring.subtract(
        basis, pairs[..., 1, :, :, :], to_device(masks.reshape(*batch, limbs, degree))
    )
    secret = sk._use()[:limbs]
    masked = (
        ring.pointwise(basis, change, secret)
        if ntt_form
        else ring.product(basis, change, secret, b_transformed=True)
    )
    bodies = to_host(ring.add(basis, pairs[..., 0, :, :, :], masked)).reshape(-1, 1, limbs, degree)
    return zip(bodies, (SEED_FIELDS.pack(_SHAKE256, seed) for seed in drawn), strict=True)


def public_key(sk: SecretKey) -> Half:
    return next(_halves(sk, keys.public_key(sk)._words, ntt_form=True))


def switching_key(sk: SecretKey, element: int) -> list[Half]:
    """One half for each digit."""
    fresh = keys.switching_keys(sk, [element], None)
    return list(_halves(sk, fresh._switching[element], ntt_form=True))


def ciphertexts(sk: SecretKey, ct: Ciphertext) -> Iterator[Half]:
    """The caller may publish `ct` too, so a new encryption of zero is added first."""
    if ct.size != 2:
        raise MismatchError(
            f"A seeded ciphertext has 2 polynomials, and this has {ct.size}. Relinearize it first."
        )
    chain = ct.params._chain
    seed = seeds(None, Purpose.SECRET_ENCRYPTION, ct.params._label, [(ct._words, 4)])
    zero = keys.encrypt_zero(chain, sk._use(), seed)[..., : ct.level, :, :]
    if ct.ntt_form:
        zero = ring.forward(chain.basis, zero)
    return _halves(sk, ring.add(chain.basis, ct._words, zero), ct.ntt_form)
