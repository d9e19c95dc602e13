"""Decryption by shares, and switching a ciphertext to a receiver's key.

Party i sends s_i * c_1 and its smudging, so that c_0 and all the shares add up to the phase. For a
receiver, it adds an encryption of zero under that key, and they add up to a ciphertext.

Its randomness is derived from c_1, the set of parties and the receiver. So ciphertexts that differ
only by a clear term get the same smudging too.
"""

import math
from collections.abc import Iterable
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np

from jax_he import bfv, ckks
from jax_he._errors import (
    DecryptionError,
    MismatchError,
    OperandTypeError,
    ParameterError,
    require_type,
)
from jax_he._ops import ring, rlwe
from jax_he._ops.logarithms import BIT
from jax_he._primes import as_ints
from jax_he._rlwe import tag
from jax_he._rlwe.ciphertext import Ciphertext
from jax_he._rlwe.keys import PublicKey, SecretKey
from jax_he._rlwe.parameters import require_same
from jax_he._rlwe.plaintext import at_index
from jax_he._runtime.words import Array
from jax_he.multiparty import _key_shares, _smudging, _sums, _threshold
from jax_he.multiparty._hashing import as_seeds, digest, require_untraced
from jax_he.multiparty._values import DecryptionShare, Party, listed, named, one_from_each

AnyCiphertext = TypeVar("AnyCiphertext", bfv.Ciphertext, ckks.Ciphertext)


def _checked(ct: Any, function: str) -> Any:
    """In its scheme's usual form."""
    require_type(ct, Ciphertext, f"The ciphertext of multiparty.{function}")
    if ct._stands_in:
        raise OperandTypeError(f"{ct!r} is not encrypted. Use {ct._scheme}.clear.plaintext.")
    require_untraced(function, ct._words, ct._tag)
    if ct.size != 2:
        raise MismatchError(
            f"{ct!r} has {ct.size} polynomials, and shares need 2. Call {ct._scheme}.relinearize."
        )
    return ct._in_form(ct._works_in_ntt_form)


def _digests(ct: Ciphertext) -> tuple[bytes, list[bytes]]:
    """Of the whole batch, and of each c_1."""
    pairs = np.asarray(ct._words).reshape(math.prod(ct.shape), *ct._words.shape[-4:])
    bodies, masks = ([digest("polynomial", pair[i]) for pair in pairs] for i in (0, 1))
    static = ct.params._label, ct.shape, getattr(ct, "scale", None)
    return digest("ciphertext", *static, ct._tag, *bodies, *masks), masks


def _require_decryptable(party: Party, ct: Ciphertext) -> None:
    tags = np.asarray(ct._tag)
    x, own = tag.fields(tags), np.asarray(party.public_key._fingerprint)[0]
    causes = [
        (x.faults > 0, f"is invalid: {tag.explain(tag.faults_of(tags))}"),
        (tag.is_unknown(x.deviation), tag.NO_HISTORY),
        ((x.key > 0) & (x.key != own), f"belongs to another key than party {party.index}'s."),
    ]
    for refused, cause in causes:
        if np.any(refused):
            raise DecryptionError(f"The ciphertext{at_index(np.asarray(refused))} {cause}")


def _checked_set(party: Party, among: Iterable[int] | None) -> tuple[int, ...]:
    everyone = range(party.params.parties)
    given = sorted(everyone if among is None else as_ints(among, "among"))
    if len(set(given)) < len(given) or not {party.index} <= set(given) <= set(everyone):
        raise ParameterError(
            f"among is {given}, but must list different parties from 0 to {everyone[-1]}, and "
            f"include this one, {party.index}."
        )
    if len(given) < party.threshold:
        raise DecryptionError(
            f"It takes {party.threshold} parties to decrypt, but among has only {named(given)}."
        )
    return tuple(given)


def _checked_receiver(party: Party, to: PublicKey) -> tuple[bytes, int]:
    require_type(to, PublicKey, "to")
    require_same(party.params, to.params)
    if to._stands_in or to.shape:
        raise MismatchError(f"to is {to!r}, but must be one real public key.")
    require_untraced("decryption_share", to._words)
    return digest("receiver", to._words, to._fingerprint), int(to._fingerprint[0])


def _times_mask(ct: Ciphertext, secret: Array) -> Array:
    """[batch, level, N] in coefficient form."""
    masks = ct._words.reshape(math.prod(ct.shape), *ct._words.shape[-4:])[:, 1]
    if ct.ntt_form:
        return ring.inverse(ct._basis, ring.pointwise(ct._basis, masks, secret))
    return ring.product(ct._basis, masks, secret, b_transformed=True)


def decryption_share(
    party: Party,
    ct: bfv.Ciphertext | ckks.Ciphertext,
    *,
    among: Iterable[int] | None = None,
    to: PublicKey | None = None,
    bound: float | None = None,
    tolerance: float | None = None,
) -> DecryptionShare:
    """A party's part of a decryption. Give it only for a result that the parties have agreed on.

    The same request always gives the same bytes, and it is safe to ask again with another set.

    Args:
      party: one that has its keys.
      ct: a relinearized ciphertext under the joint key, or a batch of them.
      among: the parties that will send shares, at least `threshold` of them. By default, all.
      to: a receiver's public key. The shares are then for `switch`, and only it can read them.
      bound: for CKKS after a product of ciphertexts, a public bound on the magnitude of every
        encrypted value in the computation, such as a plan's.
      tolerance: for CKKS, how far the smudging may move a slot. By default, 0.001.

    Raises:
      DecryptionError: if there is no room for the smudging, or the ciphertext is of another key.
    """
    require_type(party, Party, "decryption_share's first argument")
    x = _checked(ct, "decryption_share")
    require_same(party.params, x.params)
    _require_decryptable(party, x)
    among, chain = _checked_set(party, among), party.params._chain
    receiver, fingerprint = (b"", 0) if to is None else _checked_receiver(party, to)
    smudging = _smudging.sized(x, len(among), bound, tolerance)

    whole, masks = _digests(x)
    requests = [digest("request", party._history, mask, among, receiver) for mask in masks]
    keys = [digest("answer", party._seed, request) for request in requests]
    if len(among) == party.params.parties:
        polys = _times_mask(x, _key_shares.secret(party)[: x.level])
    else:
        polys = _times_mask(x, _threshold.additive_share(party, among, x.level))
        polys = _threshold.masked(party, among, requests, polys)
    words = ring.add(chain.basis, polys, smudging.sample(x, keys))[:, None]
    if to is not None:
        seed = as_seeds(digest("zero", key) for key in keys)
        zero = rlwe.encrypt_zero(chain, seed, to._words)[..., : x.level, :, :]
        words = ring.add(chain.basis, zero, jnp.concatenate([words, jnp.zeros_like(words)], 1))
    return DecryptionShare(
        params=party.params,
        sender=party.index,
        among=among,
        _request=whole,
        _receiver=receiver,
        _fingerprint=fingerprint,
        _noise=smudging.logarithms,
        _words=words.reshape(*x.shape, *words.shape[1:]),
    )


def _fault(
    share: DecryptionShare, first: DecryptionShare, ct: Any, request: bytes, switches: bool
) -> str | None:
    """Continues "The share from party i "."""
    shape = (*ct.shape, share._words.shape[-4], *ct._words.shape[-3:])
    if (share._request, share.params, share._words.shape) != (request, ct.params, shape):
        return "was made for another ciphertext"
    if switches and not share._receiver:
        return "is for no receiver. Make it with to=, or call multiparty.decrypt"
    if share._receiver and not switches:
        return "is for a receiver's key. Call multiparty.switch"
    if share._receiver != first._receiver:
        return f"is for another receiver than party {first.sender}'s"
    if share.among != first.among:
        return (
            f"was made with among={list(share.among)}, but party {first.sender}'s with "
            f"among={list(first.among)}. Ask all of one set again"
        )
    return None


def _combined(ct: Any, given: Iterable[DecryptionShare], function: str) -> Any:
    """(c_0, 0) plus the shares, in coefficient form, with the tag of that."""
    ct, shares = _checked(ct, function), listed(given, DecryptionShare, "The shares")
    if not shares:
        raise MismatchError("There are no shares. Ask each party for multiparty.decryption_share.")
    request, first = _digests(ct)[0], shares[0]
    for share in shares:
        if fault := _fault(share, first, ct, request, function == "switch"):
            raise MismatchError(f"The share from party {share.sender} {fault}.")
    shares = one_from_each(shares, first.among, "share")

    body = ct._replace(_words=ct._words[..., :1, :, :, :])._in_form(False)
    terms = [body._padded(first._words.shape[-4]), *(share._words for share in shares)]
    # The margin of 1/1000 is for the rounding of the logarithms, and the encryptions of zero.
    widest = np.max([share._noise for share in shares], 0)
    added = widest + np.uint32(BIT * (math.log2(len(shares)) + 1e-3))
    tags = np.array(tag.add(ct._tag, tag.of_noise(added)))
    if first._receiver:
        tag.fields(tags).key[...] = first._fingerprint
    return body._replace(_words=_sums.total(ct._basis, terms), _tag=jnp.asarray(tags))


def decrypt(ct: bfv.Ciphertext | ckks.Ciphertext, shares: Iterable[DecryptionShare]) -> Any:
    """The plaintext, from one share of each party in their set. It takes no secret.

    Raises:
      MismatchError: naming a party whose share is missing, repeated or for another ciphertext.
      DecryptionError: where the scheme's own `decrypt` would.
    """
    phase = _combined(ct, shares, "decrypt")
    # The phase is a ciphertext under the secret 0, so the scheme's own checks apply.
    zeros = np.zeros((len(phase._basis.moduli), phase.params.degree, 2), np.uint32)
    owner = tag.fields(np.asarray(phase._tag)).key.max(initial=0)[None]
    key = SecretKey._make(params=phase.params, _words=zeros, _fingerprint=owner)
    scheme: Any = ckks if isinstance(ct, ckks.Ciphertext) else bfv
    return scheme.decrypt(key, phase._replace(_words=phase._padded(2)))


def switch(ct: AnyCiphertext, shares: Iterable[DecryptionShare]) -> AnyCiphertext:
    """The message under the receiver's key, from shares that were made with `to=` that key.

    Raises:
      MismatchError: naming a party whose share is missing, repeated or for another ciphertext.
    """
    return _combined(ct, shares, "switch")._in_form(ct._works_in_ntt_form)
