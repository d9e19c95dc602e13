"""Secret, public and evaluation keys in files. Every RLWE scheme has the same classes for them."""

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._files import history, slicing
from jax_he._files.container import malformed
from jax_he._files.decode_values import Builder, ValueReader, exactly
from jax_he._files.description import Node
from jax_he._files.encode_values import ValueWriter
from jax_he._files.kinds import Kind, declare
from jax_he._files.masks import with_masks
from jax_he._files.ring_kinds import polynomial_axes
from jax_he._ops.chain import Chain
from jax_he._rlwe.keys import (
    RELINEARIZATION,
    EvaluationKeys,
    PublicKey,
    SecretKey,
    expand_mask,
    unknown_seeds,
)
from jax_he._rlwe.parameters import RlweParameters
from jax_he._runtime.mechanism import Shape
from jax_he._runtime.tracing import top_level
from jax_he._runtime.words import Array


def _masks_follow_from(chain: Chain, words: Array, seeds: Array) -> bool:
    for region in slicing.regions(words, core_rank=4):
        with top_level():
            masks = expand_mask(chain, words.shape[-3], np.asarray(slicing.cut(seeds, region)))
            if not jnp.array_equal(masks, slicing.cut(words, region)[..., 1, :, :, :]):
                return False
    return True


def _write_pairs(writer: ValueWriter, chain: Chain, words: Array, seeds: Array) -> Node:
    """Pairs [..., 2, primes, N], without their second halves if the seeds give those."""
    rows = chain.degree, chain.basis.moduli
    if writer.seeded and _masks_follow_from(chain, words, seeds):
        return {"residues": writer.first_polynomials(words, *rows), "seeds": writer.seeds(seeds)}
    return {"residues": writer.residues(words, *rows)}


def _read_pairs(
    reader: ValueReader, chain: Chain, digits: Shape, batch: Shape | None = None
) -> tuple[Builder, Shape]:
    """A builder of the words and the mask seeds of a key, and its batch shape."""
    primes, seeded = chain.basis.moduli, "seeds" in reader
    axes = [exactly(count, "digits") for count in digits]
    axes += [] if seeded else [exactly(2, "polynomials")]
    words, batch = reader.residues(primes, axes + polynomial_axes(len(primes), chain.degree), batch)
    if not seeded:
        return lambda: (words(), unknown_seeds(batch + digits)), batch
    stored_seeds = reader.seeds(batch + digits)

    def expanded() -> tuple[jax.Array, jax.Array]:
        seeds = stored_seeds()
        return with_masks(chain, words(), seeds), seeds

    return expanded, batch


def _write_secret_key(sk: SecretKey, writer: ValueWriter) -> Node:
    residues = writer.residues(sk._words, sk.params.degree, sk.params._chain.basis.moduli)
    return {"residues": residues, "parameters": writer.parameters(sk.params)}


def _read_secret_key(reader: ValueReader) -> Builder:
    params = reader.params
    primes = params._chain.basis.moduli
    words, _ = reader.residues(primes, polynomial_axes(len(primes), params.degree))
    return lambda: history.secret_key_of(params, words())


def _write_owner(key: PublicKey | EvaluationKeys, writer: ValueWriter) -> Node:
    return {
        "fingerprint": writer.integers("fingerprint", key._fingerprint),
        "parameters": writer.parameters(key.params),
    }


def _write_public_key(pk: PublicKey, writer: ValueWriter) -> Node:
    pairs = _write_pairs(writer, pk.params._chain, pk._words, pk._mask_seed)
    return pairs | _write_owner(pk, writer)


def _read_public_key(reader: ValueReader) -> Builder:
    params = reader.params
    pairs, batch = _read_pairs(reader, params._chain, ())
    fingerprints = history.read_fingerprints(reader, batch)

    def build() -> PublicKey:
        words, seed = pairs()
        return PublicKey._make(
            params=params, _words=words, _mask_seed=seed, _fingerprint=fingerprints()
        )

    return build


def _write_evaluation_keys(keys: EvaluationKeys, writer: ValueWriter) -> Node:
    entries = [
        {"element": None if element == RELINEARIZATION else element}
        | _write_pairs(writer, keys.params._chain, words, keys._mask_seeds[element])
        for element, words in sorted(keys._switching.items())
    ]
    return {"keys": entries, **_write_owner(keys, writer)}


def _read_evaluation_keys(reader: ValueReader) -> Builder:
    params = reader.params
    batch, builders = None, {}
    for key in reader.parts("keys"):
        if not params.special_moduli:
            raise malformed("Evaluation keys belong to parameters that have no special prime")
        digits = len(params._chain.digits(len(params.moduli)))
        element = key.entry("element", int, type(None))
        if element is not None and element not in range(3, 2 * params.degree, 2):
            raise malformed(f"{element} is not a Galois element at degree {params.degree}")
        if (slot := element or RELINEARIZATION) in builders:
            raise malformed(f"There are two keys for the element {element}")
        builders[slot], batch = _read_pairs(key, params._chain, (digits,), batch)
    fingerprints = history.read_fingerprints(reader, batch)

    def build() -> EvaluationKeys:
        keys, seeds = {}, {}
        for slot, pairs in builders.items():
            keys[slot], seeds[slot] = pairs()
        return EvaluationKeys._make(
            params=params, _switching=keys, _mask_seeds=seeds, _fingerprint=fingerprints()
        )

    return build


declare(
    Kind("secret_key", SecretKey, _write_secret_key, _read_secret_key, RlweParameters, secret=True),
    Kind("public_key", PublicKey, _write_public_key, _read_public_key, RlweParameters),
    Kind(
        "evaluation_keys",
        EvaluationKeys,
        _write_evaluation_keys,
        _read_evaluation_keys,
        RlweParameters,
    ),
)
