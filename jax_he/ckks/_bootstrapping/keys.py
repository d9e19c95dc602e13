"""The keys and matrices that bootstrapping takes, and how much memory they need."""

import itertools
import os
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from tqdm.auto import tqdm

from jax_he._errors import ParameterError, require_type
from jax_he._ops import conversion, ring
from jax_he._ops.packing import packed_bytes
from jax_he._ops.sampling import Distribution
from jax_he._primes import as_int
from jax_he._ring import seeds
from jax_he._ring.batched import broadcast
from jax_he._ring.seeds import Key, Nonce, Purpose, derive, position
from jax_he._rlwe import keys
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys, SecretKey
from jax_he._rlwe.slots import conjugation_element
from jax_he._runtime.basis import Basis
from jax_he._runtime.mechanism import run
from jax_he._runtime.words import Array, is_traced
from jax_he.ckks._bootstrapping import dft, eval_mod, recipe
from jax_he.ckks._parameters import Parameters


class Material(NamedTuple):
    """Each set of keys is for one of `recipe.chains`."""

    low: EvaluationKeys
    high: EvaluationKeys
    # Each of these has one key, which is filed as if it were for relinearization.
    to_sparse: EvaluationKeys
    from_sparse: EvaluationKeys
    # SlotsToCoeffs, then CoeffsToSlots. They depend on no secret, so files leave them out.
    matrices: tuple[dft.Diagonals, ...]


class BootstrappingKeys(EvaluationKeys):
    """Evaluation keys with all that `bootstrap` needs. Holds no secret.

    Attributes:
      slots: how many slots they refresh.
    """

    _leaves: ClassVar = {**EvaluationKeys._leaves, "_material": 0}
    _static = ("params", "slots")
    _material: Material
    slots: int

    def _describe(self) -> str:
        return f"{super()._describe()}, bootstrap={self.slots}"


class CannotBootstrap(ParameterError):
    """Tells a planner to try the parameters that can."""


def require_bootstrapping(params: Parameters) -> None:
    require_type(params, Parameters, "The parameters")
    if not params.bootstrap_moduli:
        raise CannotBootstrap(
            "These parameters have no primes for bootstrapping. Use "
            "ckks.Parameters.preset(65536, bootstrap=True)."
        )


def checked_slots(params: Parameters, slots: Any) -> int:
    """The power of two that is refreshed for so many."""
    require_bootstrapping(params)
    if slots is None or slots is True:
        return params.slots
    if not 1 <= (count := as_int(slots, "The number of slots to bootstrap")) <= params.slots:
        raise ParameterError(f"{count} slots cannot be bootstrapped; use from 1 to {params.slots}.")
    return max(1 << (count - 1).bit_length(), dft.LEAST_SLOTS)


def elements(params: Parameters, slots: int) -> tuple[set[int], set[int]]:
    """Of the low keys and of the high ones."""
    rotations = dft.elements(params.degree, slots)
    return rotations, rotations | {RELINEARIZATION, conjugation_element(params.degree)}


def _key_bytes(params: Parameters, packed: bool) -> int:
    chain = params._chain
    primes = chain.basis.moduli
    polynomial = packed_bytes(params.degree, primes) if packed else 8 * params.degree * len(primes)
    return 2 * len(chain.digits(len(chain.moduli))) * polynomial


def bootstrapping_key_bytes(params: Parameters, slots: int, packed: bool = False) -> int:
    """In memory, or `packed` as in a file."""
    chains = recipe.chains(params)
    low, high = map(len, elements(params, slots))
    return (
        low * _key_bytes(chains.low, packed)
        + (high + 1) * _key_bytes(chains.high, packed)
        + _key_bytes(chains.sparse, packed)
    )


def bootstrapping_bytes(params: Parameters, slots: int | None = None) -> int:
    """The memory that `evaluation_keys(sk, bootstrap=slots or True)` adds: keys and matrices.

    A file holds half of each key and none of the matrices.
    """
    slots, chains = checked_slots(params, slots), recipe.chains(params)
    total = bootstrapping_key_bytes(params, slots)
    order = dft.levels(params.degree, slots)
    for part, levels in ((chains.low, order), (chains.high, order[::-1])):
        for used, level in enumerate(levels):
            primes = len(part._chain.basis.moduli) - used
            total += 16 * level.period * level.giants * level.babies * primes
    return total


def _free_bytes(device: Any) -> int:
    if stats := device.memory_stats():
        return int(stats["bytes_limit"] - stats["bytes_in_use"])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _require_room(sk: SecretKey, slots: int) -> None:
    if is_traced(sk._words):
        return
    device = next(iter(jnp.asarray(sk._words).devices()))
    needed = bootstrapping_bytes(sk.params, slots) * sk._fingerprint.size
    if needed > (free := _free_bytes(device)):
        raise ParameterError(
            f"The keys and matrices for bootstrapping take {needed / 2**30:.3g} GiB, but {device} "
            f"has {free / 2**30:.3g} GiB free. Refresh fewer slots, as with bootstrap=1024, or use "
            "parameters of less depth or a larger device."
        )


def lifted(params: Parameters, x: Array) -> jax.Array:
    """The centred residues of the first row, in NTT form like it, under every prime."""
    basis = params._chain.basis
    return raised(basis, len(basis.moduli), x)


def raised(basis: Basis, limbs: int, x: Array) -> jax.Array:
    """The same under the leading primes of a basis."""
    first = ring.inverse(basis, x[..., :1, :, :])
    rows = conversion.extend_centred(basis.moduli[:1], basis.moduli[:limbs], first)
    return ring.forward(basis, rows)


def _sparse(prime: int, draws: jax.Array) -> jax.Array:
    """Ones at the places of the largest draws, with their low bits as signs."""
    largest, places = lax.top_k(draws, recipe.SPARSE_WEIGHT)
    chosen = places[..., None] == jnp.arange(draws.shape[-1], dtype=places.dtype)
    return (chosen * jnp.where(largest & 1, 1, prime - 1)[..., None]).sum(-2)


def sparse_secret(params: Parameters, seed: Array) -> jax.Array:
    """Modulo q0, in NTT form."""
    draws = params._chain.sample(Distribution.UNIFORM, 1, seed)
    (row,) = run(_sparse, (params.moduli[0],), [(draws, 3)], [draws.shape[-3:]])
    return ring.forward(params._chain.basis, row)


def _encapsulation(sk: SecretKey, rng: Key | None) -> Iterator[EvaluationKeys]:
    chains, dense = recipe.chains(sk.params), sk._use()
    seed = seeds.seeds(rng, Purpose.BOOTSTRAPPING, sk.params._label, [(dense, 3)])
    secret_seed, *key_seeds = (derive(seed, position(Nonce.SPLIT, i)) for i in range(3))
    sparse = sparse_secret(sk.params, secret_seed)
    switches = (chains.sparse, sparse, dense), (chains.high, dense, sparse)
    for (params, to, source), own_seed in zip(switches, key_seeds, strict=True):
        secrets = lifted(params, to), lifted(params, source)
        words, mask_seeds = keys.switching_key(params._chain, *secrets, own_seed)
        yield EvaluationKeys._make(
            params=params,
            _switching={RELINEARIZATION: words},
            _mask_seeds={RELINEARIZATION: mask_seeds},
            _fingerprint=keys.fingerprints_for(sk, seed),
        )


def matrices(params: Parameters, slots: int) -> Iterator[dft.Diagonals]:
    chains, q0 = recipe.chains(params), params.moduli[0]
    coefficient_scale = q0 / recipe.RATIO
    gain = coefficient_scale / (params.scale * recipe.LARGEST_BOUND)
    yield from dft.encode(chains.low._chain, slots, gain, inverse=False)
    # Adding the conjugate doubles a slot. The inverse and `dft.repeated` multiply it by N / 2.
    gain = eval_mod.scales(params).argument / (2 * q0 * recipe.SPAN * params.slots)
    yield from dft.encode(chains.high._chain, slots, gain, inverse=True)


def _united(parts: list[EvaluationKeys]) -> EvaluationKeys:
    def every(name: str) -> dict[int, Array]:
        return {element: x for part in parts for element, x in getattr(part, name).items()}

    return parts[0]._replace(_switching=every("_switching"), _mask_seeds=every("_mask_seeds"))


def assembled(ordinary: EvaluationKeys, slots: int, material: Material) -> BootstrappingKeys:
    spread = tuple(broadcast(matrix, ordinary.shape) for matrix in material.matrices)
    material = material._replace(matrices=spread)
    return BootstrappingKeys._make(**vars(ordinary), slots=slots, _material=material)


def with_bootstrapping(
    ordinary: EvaluationKeys, sk: SecretKey, slots: int, rng: Key | None
) -> BootstrappingKeys:
    """One key at a time, with a progress bar if that takes more than a few seconds."""
    _require_room(sk, slots)
    chains, (low, high) = recipe.chains(sk.params), elements(sk.params, slots)

    def each_key(params: Parameters, wanted: set[int]) -> Iterator[EvaluationKeys]:
        own = sk._replace(params=params, _words=lifted(params, sk._use()))
        return (keys.switching_keys(own, [element], rng) for element in sorted(wanted))

    steps = itertools.chain(
        each_key(chains.low, low),
        each_key(chains.high, high),
        _encapsulation(sk, rng),
        matrices(sk.params, slots),
    )
    count = len(low) + len(high)
    shown = tqdm(
        steps, "Bootstrapping keys", count + 2 + 2 * dft.LEVELS, leave=False, delay=3, mininterval=1
    )
    made: list[Any] = [jax.block_until_ready(part) for part in shown]
    to_sparse, from_sparse, *diagonals = made[count:]
    sets = _united(made[: len(low)]), _united(made[len(low) : count])
    return assembled(ordinary, slots, Material(*sets, to_sparse, from_sparse, tuple(diagonals)))
