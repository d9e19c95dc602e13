"""Each party's part of the joint keys, in NTT form under all primes.

Party i has the secret s_i, and s is their sum. Every a is a uniform polynomial of its own from the
common random string, g is the gadget, and every e is a fresh error.

- Public key: -a s_i + e.
- Galois key: -a s_i + g s_i(X^k) + e.
- Relinearization key: first -a u_i + g s_i + e and a s_i + e, for another secret u_i. With their
  sums h0 and h1, then s_i h0 + (u_i - s_i) h1 + e. The key is the sum of those, and h1.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._ops import ring, sampling
from jax_he._ops.sampling import Distribution
from jax_he._rlwe import keys
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys, PublicKey
from jax_he._runtime.words import Array
from jax_he.multiparty._hashing import seeds
from jax_he.multiparty._values import Party

# The Galois element 1 has no key, so here it names the public key.
_PUBLIC = 1


def _small(party: Party, distribution: Distribution, seed: np.ndarray) -> jax.Array:
    chain = party.params._chain
    return sampling.sample_transformed(chain.basis, distribution, seed, chain.generator)


def secret(party: Party, name: str = "secret", of_run: bool = True) -> jax.Array:
    """It depends on the common string, so that no two runs share it even if they share an `rng`."""
    (seed,) = seeds(1, name, party._seed, party._common if of_run else b"")
    return _small(party, Distribution.TERNARY, seed)


def _noisy(party: Party, polys: Array, *name: object) -> jax.Array:
    chain = party.params._chain
    seed = seeds(len(polys), "error", party._seed, party._common, *name)
    return ring.add(chain.basis, polys, _small(party, chain.error, seed))


def _mask_seeds(party: Party, element: int) -> np.ndarray:
    chain = party.params._chain
    count = 1 if element == _PUBLIC else len(chain.digits(len(chain.moduli)))
    return seeds(count, "mask", party._common, element)


def _masked(party: Party, element: int, factor: Array) -> jax.Array:
    chain = party.params._chain
    masks = keys.expand_mask(chain, len(chain.basis.moduli), _mask_seeds(party, element))
    return ring.pointwise(chain.basis, masks, factor)


def first_shares(party: Party) -> tuple[Array, ...]:
    """Of the public key, of each evaluation key, and last of any h1."""
    chain, own = party.params._chain, secret(party)
    basis = chain.basis
    shares = [_noisy(party, ring.negate(basis, _masked(party, _PUBLIC, own)), _PUBLIC)]
    for element in party._elements:
        if element == RELINEARIZATION:
            payload, under = own, secret(party, "u")
        else:
            payload, under = ring.automorphism(basis, own, element, transformed=True), own
        multiples = keys.gadget_multiples(chain, payload)
        body = ring.subtract(basis, multiples, _masked(party, element, under))
        shares.append(_noisy(party, body, element))
    if party._relinearizes:
        shares.append(_noisy(party, _masked(party, RELINEARIZATION, own), "h1"))
    return tuple(shares)


def joint_keys(party: Party, sums: Sequence[Array]) -> tuple[PublicKey, EvaluationKeys]:
    """From the sums of `first_shares`. The relinearization key is still (h0, h1)."""
    params, pairs, mask_seeds = party.params, {}, {}
    for element, body in zip((_PUBLIC, *party._elements), sums, strict=False):
        if element == RELINEARIZATION:
            pairs[element] = jnp.stack([body, sums[-1]], -4)
            mask_seeds[element] = keys.unknown_seeds(body.shape[:1])
        else:
            mask_seeds[element] = jnp.asarray(_mask_seeds(party, element))
            pairs[element] = keys.with_mask(params._chain, body, mask_seeds[element])
    # As for any key, it has 31 bits and is never 0.
    fingerprint = jnp.asarray(seeds(1, "fingerprint", party._history)[0, 0] | 1)
    owner = {"params": params, "_fingerprint": fingerprint}
    public = {"_words": pairs.pop(_PUBLIC)[0], "_mask_seed": mask_seeds.pop(_PUBLIC)[0]}
    return (
        PublicKey._make(**public, **owner),
        EvaluationKeys._make(_switching=pairs, _mask_seeds=mask_seeds, **owner),
    )


def second_share(party: Party, unfinished: EvaluationKeys) -> jax.Array:
    basis, own = party.params._chain.basis, secret(party)
    h0, h1 = jnp.unstack(unfinished._switching[RELINEARIZATION], axis=-4)
    difference = ring.subtract(basis, secret(party, "u"), own)
    body = ring.add(basis, ring.pointwise(basis, h0, own), ring.pointwise(basis, h1, difference))
    return _noisy(party, body, "second", party._history)


def finished(unfinished: EvaluationKeys, total: Array) -> EvaluationKeys:
    """With the sum of the `second_share`s."""
    h1 = unfinished._switching[RELINEARIZATION][:, 1]
    pair = jnp.stack([total, h1], -4)
    return unfinished._replace(_switching=unfinished._switching | {RELINEARIZATION: pair})
