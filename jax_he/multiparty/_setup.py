"""The rounds in which the parties make their joint keys. `Round` lists them.

Each party commits to its nonce before any is shown, so none can steer the common random string,
which is their digest. Each commits to its key shares too, so the last cannot cancel the others'.
Every message names all that came before it, so parties that have seen different things stop.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jax_he import bfv, ckks
from jax_he._errors import MismatchError, ParameterError, require_type
from jax_he._primes import as_int, as_ints
from jax_he._ring.seeds import Key, Purpose, seeds
from jax_he._rlwe.evaluation import key_elements
from jax_he._rlwe.keys import require_special_prime
from jax_he._runtime.words import Array
from jax_he.multiparty import _key_shares, _sums, _threshold
from jax_he.multiparty._hashing import digest, require_untraced
from jax_he.multiparty._values import Message, Party, Round, listed, named, one_from_each


def _send(party: Party, token: bytes = b"", polys: Sequence[Array] = ()) -> tuple[Party, Message]:
    assert party.round is not None
    message = Message(
        params=party.params,
        sender=party.index,
        round=party.round,
        _history=party._history,
        _token=token,
        _polys=tuple(polys),
    )
    return dataclasses.replace(party, _sent=message._digest), message


def _nonce(party: Party) -> bytes:
    return digest("nonce", party._seed)


def _commitment(sender: int, value: bytes) -> bytes:
    return digest("commitment", sender, value)


def start(
    params: bfv.Parameters | ckks.Parameters | bfv.Plan | ckks.Plan,
    index: int,
    *,
    threshold: int | None = None,
    rotations: Iterable[int] = (),
    conjugation: bool = False,
    sum_slots: bool = False,
    elements: Iterable[int] = (),
    relinearization: bool | None = None,
    rng: Key | None = None,
) -> tuple[Party, Message]:
    """A new party, and its first message. All parties give the same arguments but for the index.

    Args:
      params: made with `parties=`, or a plan that was, whose keys are then included.
      index: this party's, from 0.
      threshold: how many parties it takes to decrypt. By default, all.
      rotations, conjugation, sum_slots, elements: as for `evaluation_keys`. BFV's conjugation is
        `swap_rows`.
      relinearization: by default, what the plan needs, or else whether there is a special prime.
      rng: makes the party reproducible. It must be this party's own secret.
    """
    require_untraced("start")
    own: Any = params
    if isinstance(params, bfv.Plan | ckks.Plan):
        own, elements = params.params, (*as_ints(elements, "elements"), *params.elements)
        relinearization = params.relinearization if relinearization is None else relinearization
    require_type(own, (bfv.Parameters, ckks.Parameters), "start's first argument, unless a plan,")
    if (count := own.parties) == 1:
        raise ParameterError(
            "These parameters are for one secret key. Give parties=, the number of all parties, to "
            "plan, preset or Parameters."
        )
    if isinstance(params, ckks.Plan) and params.bootstrap:
        raise ParameterError("The plan bootstraps, and there are no joint keys for that.")
    if not 0 <= (index := as_int(index, "The index")) < count:
        raise ParameterError(f"The index is {index}, but {count} parties have 0 to {count - 1}.")
    threshold = count if threshold is None else as_int(threshold, "threshold")
    if not 2 <= threshold <= count:
        raise ParameterError(
            f"threshold is {threshold}, but must be from 2 to all {count} parties."
        )
    if threshold < count:
        _threshold.require_large_primes(own)
    relinearizes = bool(own.special_moduli if relinearization is None else relinearization)
    wanted = key_elements(own, rotations, conjugation, sum_slots, elements, relinearizes)
    if wanted:
        require_special_prime(own)
    if (drawn := np.asarray(seeds(rng, Purpose.PARTY, own._label, []))).shape[:-2]:
        raise MismatchError(f"A party takes one rng, but got {rng!r}. Index it.")
    settings = digest("settings", own._label, threshold, sorted(wanted))
    party = Party(
        params=own,
        index=index,
        threshold=threshold,
        round=int(Round.COMMIT_TO_NONCE),
        _elements=tuple(sorted(wanted)),
        _seed=digest("party", drawn, settings, index),
        _history=settings,
    )
    return _send(party, _commitment(index, _nonce(party)))


def _fault(party: Party, message: Message) -> str | None:
    """Continues "The message from party i "."""
    if message.round != party.round:
        return f"is of round {message.round}, but round {party.round} is due"
    if message.params == party.params and message._history == party._history:
        return None
    if party.round == Round.COMMIT_TO_NONCE:
        return "has other parameters, another threshold or other keys. Start all parties alike"
    return "follows other messages than this party has seen. It is from another run"


def _checked(party: Party, given: Iterable[Message]) -> list[Message]:
    messages = listed(given, Message, "The messages")
    for message in messages:
        if fault := _fault(party, message):
            raise MismatchError(f"The message from party {message.sender} {fault}.")
    messages = one_from_each(messages, range(party.params.parties), "message")
    if (own := messages[party.index])._digest != party._sent:
        raise MismatchError(
            f"The message from party {party.index} is not the one that this party sent. Give each "
            "party an index of its own, and keep the party that goes with each message."
        )
    forms = [(len(x._token), [poly.shape for poly in x._polys]) for x in messages]
    if odd := [x.sender for x in messages if forms[x.sender] != forms[own.sender]]:
        raise MismatchError(f"What came from {named(odd)} is not shaped as this round's messages.")
    opened = (_commitment(x.sender, x._token or x._contents) for x in messages)
    pairs = enumerate(zip(party._commitments, opened, strict=False))
    if broken := [sender for sender, (promised, found) in pairs if promised != found]:
        raise MismatchError(
            f"What came from {named(broken)} does not match the commitment of the round before. "
            "Do not go on: start again, with new parties."
        )
    return messages


def advance(party: Party, messages: Iterable[Message]) -> tuple[Party, Message | None]:
    """The party after a round, and its next message, or None once it has the joint keys.

    There are four rounds, or five with a relinearization key. The same arguments always give the
    same bytes, so a party that has lost a message can make it again.

    Args:
      party: from `start` or the last call.
      messages: this round's, one from each party, this one included, in any order.

    Raises:
      MismatchError: naming a party whose message is missing, repeated or wrong.
    """
    require_untraced("advance")
    require_type(party, Party, "advance's first argument")
    if party.round is None:
        raise MismatchError(f"Party {party.index} has its keys already, so no round is left.")
    messages, done = _checked(party, messages), party.round
    tokens, polys = tuple(x._token for x in messages), [x._polys for x in messages]
    party = dataclasses.replace(
        party,
        round=done + 1,
        _history=digest("history", *(x._digest for x in messages)),
        _commitments=tokens if done in (Round.COMMIT_TO_NONCE, Round.COMMIT_TO_KEYS) else (),
    )
    if done == Round.COMMIT_TO_NONCE:
        transport = [_threshold.transport_key(party)] if party._has_threshold else []
        return _send(party, _nonce(party), transport)
    if done == Round.NONCE:
        party = dataclasses.replace(party, _common=digest("common", *tokens))
        deal = _threshold.dealt(party, [x[0] for x in polys]) if party._has_threshold else ()
        contents = digest("contents", *_key_shares.first_shares(party))
        return _send(party, _commitment(party.index, contents), deal)
    if done == Round.COMMIT_TO_KEYS:
        if party._has_threshold:
            pair_keys, share = _threshold.received(party, polys)
            party = dataclasses.replace(party, _pair_keys=pair_keys, _shamir_share=share)
        return _send(party, polys=_key_shares.first_shares(party))
    sums = [_sums.total(party.params._chain.basis, terms) for terms in zip(*polys, strict=True)]
    if party._keys is None:
        pk, keys = _key_shares.joint_keys(party, sums)
        if party._relinearizes:
            party = dataclasses.replace(party, _keys=(pk, keys))
            return _send(party, polys=[_key_shares.second_share(party, keys)])
    else:
        pk, keys = party._keys[0], _key_shares.finished(party._keys[1], *sums)
    return dataclasses.replace(party, round=None, _keys=(pk, keys)), None
