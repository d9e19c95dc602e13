"""A party, what parties send, and the checks on who has sent what."""

import collections
import dataclasses
import enum
import functools
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from jax_he._errors import MismatchError, MissingKeyError, OperandTypeError, require_type
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys, PublicKey
from jax_he._runtime.words import Array
from jax_he.multiparty._hashing import digest


class Round(enum.IntEnum):
    """What the messages of each round of the set-up hold."""

    COMMIT_TO_NONCE = 1
    NONCE = 2  # with a threshold, also a transport key
    COMMIT_TO_KEYS = 3  # with a threshold, also the Shamir shares, each sealed for its party
    KEYS = 4
    RELINEARIZATION_KEY = 5  # only if that key is wanted


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Message:
    """What one party sends to all in one round of the set-up. Anyone may read it.

    Attributes:
      params: those of the joint keys.
      sender: the party's index.
      round: from 1.
    """

    params: Any
    sender: int
    round: int
    _history: bytes  # a digest of the settings, and of all messages of earlier rounds
    _token: bytes  # a commitment, a nonce, or nothing
    _polys: tuple[Array, ...]

    @functools.cached_property
    def _contents(self) -> bytes:
        """A digest of the polynomials."""
        return digest("contents", *self._polys)

    @functools.cached_property
    def _digest(self) -> bytes:
        header = self.sender, self.round, self._history, self._token
        return digest("message", *header, self._contents)

    def __repr__(self) -> str:
        return f"Message(sender={self.sender}, round={self.round})"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Party:
    """One party's secrets, and how far it is in the set-up. Keep it as secret as a key.

    Attributes:
      params: those of the joint keys, whose `parties` counts all of them.
      index: this one's, from 0.
      threshold: how many parties it takes to decrypt.
      round: the one whose messages it waits for, or None once it has the keys.
    """

    params: Any
    index: int
    threshold: int
    round: int | None
    _elements: tuple[int, ...]  # of the evaluation keys, in order
    _seed: bytes
    _history: bytes
    _sent: bytes = b""  # the digest of its last message
    _common: bytes = b""  # the common random string, from round 3
    _commitments: tuple[bytes, ...] = ()  # that this round's messages open
    # With a threshold, from round 4: the key that it has with each party, and its Shamir share.
    _pair_keys: tuple[bytes, ...] = ()
    _shamir_share: Array | None = None
    _keys: tuple[PublicKey, EvaluationKeys] | None = None  # from round 5, and whole after it

    @property
    def _has_threshold(self) -> bool:
        return bool(self.threshold < self.params.parties)

    @property
    def _relinearizes(self) -> bool:
        return RELINEARIZATION in self._elements

    def _joint_keys(self) -> tuple[PublicKey, EvaluationKeys]:
        if self.round is not None or self._keys is None:
            raise MissingKeyError(
                f"Party {self.index} has no keys yet: it waits for round {self.round}. Call "
                "multiparty.advance until that gives no message, and keep the party that it gives."
            )
        return self._keys

    @property
    def public_key(self) -> PublicKey:
        """The joint one, which is the same for all parties."""
        return self._joint_keys()[0]

    @property
    def evaluation_keys(self) -> EvaluationKeys:
        """The joint ones, which are the same for all parties."""
        return self._joint_keys()[1]

    def __repr__(self) -> str:
        return (
            f"Party(index={self.index}, threshold={self.threshold}, "
            f"parties={self.params.parties}, round={self.round}, secret=<hidden>)"
        )


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DecryptionShare:
    """One party's part of the decryption of a ciphertext, or of a batch.

    Attributes:
      params: the ciphertext's.
      sender: the party's index.
      among: the parties whose shares go together.
    """

    params: Any
    sender: int
    among: tuple[int, ...]
    _request: bytes  # a digest of the ciphertext
    _receiver: bytes  # a digest of the public key that it switches to, or nothing
    _fingerprint: int  # that key's, or 0
    _noise: np.ndarray  # [*batch, 1], the smudging as a tag counts it
    _words: Array  # [*batch, 1 or with a receiver 2, level, N, 2], in coefficient form

    def __repr__(self) -> str:
        return (
            f"DecryptionShare(shape={self._words.shape[:-4]}, sender={self.sender}, "
            f"among={list(self.among)}, switches={bool(self._receiver)})"
        )


Sent = TypeVar("Sent", Message, DecryptionShare)


def named(parties: Sequence[int]) -> str:
    return f"part{'y' if len(parties) == 1 else 'ies'} {', '.join(map(str, parties))}"


def listed(items: Iterable[Any], kind: type, role: str) -> list[Any]:
    if not isinstance(items, Iterable):
        raise OperandTypeError(f"{role} must be a list, but are a {type(items).__name__}.")
    items = list(items)
    for item in items:
        require_type(item, kind, f"Each of {role.lower()}")
    return items


def one_from_each(items: list[Sent], parties: Sequence[int], noun: str) -> list[Sent]:
    """In the order of their senders, all of whom are among the parties."""
    counts = collections.Counter(item.sender for item in items)
    if repeated := [party for party in parties if counts[party] > 1]:
        raise MismatchError(f"There is more than one {noun} from {named(repeated)}. Give one each.")
    if missing := [party for party in parties if not counts[party]]:
        raise MismatchError(
            f"There is no {noun} from {named(missing)}. It takes one from each of {named(parties)}."
        )
    return sorted(items, key=lambda item: item.sender)
