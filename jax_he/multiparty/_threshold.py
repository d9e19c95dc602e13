"""t of n: Shamir shares of the joint secret, sent over a channel that anyone may read.

Party i deals the values at 1, ..., n of a random polynomial of degree t - 1 whose constant is s_i.
It encrypts a new key for each party j under j's transport key, which is an ordinary public key, and
adds that key's stream to j's value. What a party receives adds up to its share of s.

Partial decryptions for two different sets of parties would be large multiples of one secret value,
and give it away (ePrint 2025/409). So any two parties of a set also expand the keys that they have
exchanged into a mask, which one adds and the other subtracts. Only a whole set's sum shows.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import ParameterError
from jax_he._ops import ring, rlwe
from jax_he._ops.sampling import Distribution
from jax_he._ring.seeds import Nonce, position
from jax_he._rlwe.parameters import RlweParameters
from jax_he._runtime.words import Array, split_on_host
from jax_he.multiparty import _key_shares
from jax_he.multiparty._hashing import DIGEST_BYTES, as_seeds, digest, seeds
from jax_he.multiparty._values import Party

# A quarter of such a prime is far above any fresh noise, and no two parties' points meet modulo it.
_LEAST_PRIME_BITS = 20
_KEY_BITS = 8 * DIGEST_BYTES


def require_large_primes(params: RlweParameters) -> None:
    if (least := min(params.moduli)) < 1 << _LEAST_PRIME_BITS:
        raise ParameterError(
            f"A threshold needs moduli above 2^{_LEAST_PRIME_BITS}, but one is {least}. Use larger "
            "ones, or leave the threshold out."
        )


def _transport_secret(party: Party) -> jax.Array:
    return _key_shares.secret(party, "transport", of_run=False)


def transport_key(party: Party) -> jax.Array:
    (seed,) = seeds(1, "transport key", party._seed)
    chain, secret = party.params._chain, _transport_secret(party)
    return rlwe.encrypt_key(chain, seed, position(Nonce.MASK), secret)[0]


def _key_for(party: Party, other: int) -> bytes:
    return digest("key for", party._seed, party._common, other)


def _uniform(party: Party, limbs: int, seed: Array) -> jax.Array:
    return party.params._chain.sample(Distribution.UNIFORM, limbs, seed)


def _pads(party: Party, keys: Sequence[bytes]) -> jax.Array:
    return _uniform(party, len(party.params.moduli), as_seeds(digest("pad", key) for key in keys))


def _residues(numbers: object) -> np.ndarray:
    return split_on_host(np.array(numbers, np.uint64))


def _capsules(party: Party, transport_keys: Sequence[Array], keys: Sequence[bytes]) -> jax.Array:
    """Pairs [parties, pieces, 2, 1, N] under the first prime, with a bit in each coefficient."""
    chain, count = party.params._chain, len(keys)
    pieces = math.ceil(_KEY_BITS / chain.degree)
    seed = seeds(count * pieces, "capsule", party._seed, party._history)
    zeros = rlwe.encrypt_zero(
        chain, seed.reshape(count, pieces, 8, 1), jnp.stack(transport_keys)[:, None]
    )
    bits = np.unpackbits(np.frombuffer(b"".join(keys), np.uint8)).reshape(count, pieces, -1)
    messages = np.zeros((count, pieces, 2, 1, chain.degree), np.uint64)
    messages[:, :, 0, 0, : bits.shape[-1]] = bits * np.uint64(chain.moduli[0] // 2)
    return ring.add(chain.basis, zeros[..., :1, :, :], split_on_host(messages))


def _opened(party: Party, capsules: Array) -> list[bytes]:
    chain = party.params._chain
    phase = rlwe.phase(chain.basis, capsules, _transport_secret(party)[None])
    values = np.ascontiguousarray(phase).view("<u8").reshape(len(capsules), -1)[:, :_KEY_BITS]
    bits = (values > chain.moduli[0] // 4) & (values < 3 * chain.moduli[0] // 4)
    return [row.tobytes() for row in np.packbits(bits, -1)]


def dealt(party: Party, transport_keys: Sequence[Array]) -> tuple[Array, Array]:
    """For each party, its key in a capsule, and its value under that key's stream."""
    params, limbs = party.params, len(party.params.moduli)
    basis, keys = params._chain.basis, [_key_for(party, j) for j in range(params.parties)]
    others = _uniform(
        party, limbs, seeds(party.threshold - 1, "shamir", party._seed, party._common)
    )
    coefficients = jnp.concatenate([_key_shares.secret(party)[None, :limbs], others])
    powers = [
        [[pow(j + 1, k, q) for q in params.moduli] for k in range(party.threshold)]
        for j in range(params.parties)
    ]
    values = ring.matrix_product(basis, _residues(powers), coefficients[:, None])[:, 0]
    return _capsules(party, transport_keys, keys), ring.add(basis, values, _pads(party, keys))


def received(party: Party, deals: Sequence[Sequence[Array]]) -> tuple[tuple[bytes, ...], Array]:
    """From what each party has `dealt`, the key that this one has with each, and its share."""
    basis, index = party.params._chain.basis, party.index
    capsules, sealed = (
        np.stack([np.asarray(x)[index] for x in part]) for part in zip(*deals, strict=True)
    )
    keys = _opened(party, capsules)
    share = ring.total(basis, ring.subtract(basis, sealed, _pads(party, keys)), (0,))
    pairs = (sorted([key, _key_for(party, other)]) for other, key in enumerate(keys))
    return tuple(digest("pair", *pair) for pair in pairs), share


def additive_share(party: Party, among: Sequence[int], limbs: int) -> jax.Array:
    """Its Shamir share times its Lagrange weight. Those of the set add up to the secret."""
    assert party._shamir_share is not None
    others = [j for j in among if j != party.index]
    above, below = math.prod(j + 1 for j in others), math.prod(j - party.index for j in others)
    weights = [[above * pow(below, -1, q) % q] for q in party.params.moduli[:limbs]]
    basis = party.params._chain.basis
    return ring.pointwise(basis, party._shamir_share[:limbs], _residues(weights))


def masked(party: Party, among: Sequence[int], requests: Sequence[bytes], polys: Array) -> Array:
    """Polynomials [requests, limbs, N], with masks that cancel over the set."""
    basis = party.params._chain.basis

    def apply(total: Array, other: int) -> Array:
        seed = as_seeds(digest("pair mask", party._pair_keys[other], x) for x in requests)
        operation = ring.add if other < party.index else ring.subtract
        return operation(basis, total, _uniform(party, polys.shape[-3], seed))

    return functools.reduce(apply, (j for j in among if j != party.index), polys)
