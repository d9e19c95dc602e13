"""Parties, messages and decryption shares in files."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jax_he._files.container import malformed
from jax_he._files.decode_values import Builder, ValueReader, between, exactly
from jax_he._files.description import Node
from jax_he._files.encode_values import ValueWriter
from jax_he._files.fields import Fields
from jax_he._files.kinds import Kind, declare
from jax_he._files.scheme_kinds import level_axes
from jax_he._pickles import publish
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys, PublicKey
from jax_he._rlwe.parameters import RlweParameters
from jax_he.multiparty._hashing import DIGEST_BYTES
from jax_he.multiparty._values import DecryptionShare, Message, Party, Round

_ROUNDS = range(1, len(Round) + 1)


def _digests(fields: Fields, name: str, count: int) -> tuple[bytes, ...]:
    """They are stored end to end."""
    data = fields.value(name, bytes)
    length = DIGEST_BYTES * count
    fields.require(len(data) == length, f"has {len(data)} bytes as its {name!r}, not {length}")
    return tuple(data[i : i + DIGEST_BYTES] for i in range(0, len(data), DIGEST_BYTES))


def _digest(fields: Fields, name: str, present: bool = True) -> bytes:
    return b"".join(_digests(fields, name, int(present)))


def _ascending(fields: Fields, name: str, below: int) -> tuple[int, ...]:
    numbers = fields.value(name, tuple)
    is_valid = all(type(x) is int and 0 <= x < below for x in numbers)
    fields.require(is_valid and list(numbers) == sorted(set(numbers)), f"has no valid {name!r}")
    return numbers


def _joint_parameters(reader: ValueReader) -> Any:
    if reader.params.parties == 1:
        raise malformed("A value of multiparty has parameters for one party")
    return reader.params


def _node(value: Any, writer: ValueWriter, polys: Sequence[Any], **fields: Any) -> Node:
    rows = value.params.degree, value.params._chain.basis.moduli
    return {
        "parameters": writer.parameters(value.params),
        "polynomials": [{"residues": writer.residues(x, *rows)} for x in polys],
        "fields": writer.fields(fields),
    }


def _write_message(x: Message, writer: ValueWriter) -> Node:
    header = {"sender": x.sender, "round": x.round, "history": x._history, "token": x._token}
    return _node(x, writer, x._polys, **header)


def _read_message(reader: ValueReader) -> Builder:
    """The shapes depend on settings that only the parties know, so `advance` checks those."""
    params = _joint_parameters(reader)
    primes = params._chain.basis.moduli
    axes = [between(1, len(primes), "primes"), exactly(params.degree, "coefficients")]
    polys = [part.residues(primes, axes)[0] for part in reader.parts("polynomials")]

    def read(fields: Fields) -> Message:
        number = fields.integer("round", _ROUNDS)
        return Message(
            params=params,
            sender=fields.integer("sender", range(params.parties)),
            round=number,
            _history=_digest(fields, "history"),
            _token=_digest(fields, "token", number < Round.KEYS),
            _polys=tuple(make() for make in polys),
        )

    return reader.fields(read)


def _write_party(x: Party, writer: ValueWriter) -> Node:
    keys = dict(zip(("public_key", "evaluation_keys"), x._keys or (), strict=False))
    return _node(
        x,
        writer,
        [] if x._shamir_share is None else [x._shamir_share],
        index=x.index,
        threshold=x.threshold,
        round=x.round or 0,
        elements=x._elements,
        seed=x._seed,
        history=x._history,
        sent=x._sent,
        common=x._common,
        commitments=b"".join(x._commitments),
        pair_keys=b"".join(x._pair_keys),
        **keys,
    )


def _read_keys(fields: Fields, params: Any, elements: tuple[int, ...]) -> tuple[Any, Any]:
    pk, keys = (
        fields.value("public_key", PublicKey),
        fields.value("evaluation_keys", EvaluationKeys),
    )
    fits = all(x.params == params and not x.shape for x in (pk, keys))
    fields.require(fits and tuple(sorted(keys._switching)) == elements, "has another party's keys")
    return pk, keys


def _read_party(reader: ValueReader) -> Builder:
    params = _joint_parameters(reader)
    count, primes = params.parties, params.moduli
    axes = [exactly(len(primes), "primes"), exactly(params.degree, "coefficients")]
    shares = [part.residues(primes, axes, ())[0] for part in reader.parts("polynomials")]

    def read(fields: Fields) -> Party:
        threshold = fields.integer("threshold", range(2, count + 1))
        elements = _ascending(fields, "elements", 2 * params.degree)
        are_keys = all(x == RELINEARIZATION or (x % 2 and x > 1) for x in elements)
        fields.require(are_keys and (params.special_moduli or not elements), "wants no such keys")
        last = Round.RELINEARIZATION_KEY if RELINEARIZATION in elements else Round.KEYS
        number = fields.integer("round", range(last + 1))
        reached = number or len(Round) + 1
        has_share = threshold < count and reached >= Round.KEYS
        fields.require(len(shares) == has_share, f"has {len(shares)} Shamir shares")
        opens = reached in (Round.NONCE, Round.KEYS)
        return Party(
            params=params,
            index=fields.integer("index", range(count)),
            threshold=threshold,
            round=number or None,
            _elements=elements,
            _seed=_digest(fields, "seed"),
            _history=_digest(fields, "history"),
            _sent=_digest(fields, "sent"),
            _common=_digest(fields, "common", reached > Round.NONCE),
            _commitments=_digests(fields, "commitments", count * opens),
            _pair_keys=_digests(fields, "pair_keys", count * has_share),
            _shamir_share=shares[0]() if has_share else None,
            _keys=_read_keys(fields, params, elements) if reached > Round.KEYS else None,
        )

    return reader.fields(read)


def _write_share(x: DecryptionShare, writer: ValueWriter) -> Node:
    return _node(
        x,
        writer,
        [x._words],
        sender=x.sender,
        among=x.among,
        request=x._request,
        receiver=x._receiver,
        fingerprint=x._fingerprint,
        noise=x._noise,
    )


def _read_share(reader: ValueReader) -> Builder:
    params = _joint_parameters(reader)
    if len(parts := reader.parts("polynomials")) != 1:
        raise malformed(f"A decryption share has {len(parts)} tensors of residues")
    axes = [between(1, 2, "polynomials"), *level_axes(params)]
    make, batch = parts[0].residues(params.moduli, axes)

    def read(fields: Fields) -> DecryptionShare:
        words, among = make(), _ascending(fields, "among", params.parties)
        fields.require(len(among) > 1, "is for fewer than two parties")
        switches = words.shape[-4] == 2
        return DecryptionShare(
            params=params,
            sender=fields.integer("sender", among),
            among=among,
            _request=_digest(fields, "request"),
            _receiver=_digest(fields, "receiver", switches),
            _fingerprint=fields.integer("fingerprint", range(1 << 32 if switches else 1)),
            _noise=np.asarray(fields.array("noise", (1,), batch)),
            _words=words,
        )

    return reader.fields(read)


declare(
    Kind("multiparty.message", Message, _write_message, _read_message, RlweParameters),
    Kind("multiparty.party", Party, _write_party, _read_party, RlweParameters, secret=True),
    Kind("multiparty.share", DecryptionShare, _write_share, _read_share, RlweParameters),
)
publish("jax_he.multiparty", DecryptionShare, Message, Party)
