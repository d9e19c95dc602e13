"""Parties in one process, which only a test may have."""

import dataclasses
import functools
import math

import numpy as np
from support import reals, rng, toy_parameters

import jax_he as he
from jax_he import bfv, ckks, multiparty
from jax_he._rlwe.keys import SecretKey
from jax_he.multiparty import _key_shares


def integer_parameters(parties=3, **options):
    return dataclasses.replace(toy_parameters(**{"bits": [49] * 4} | options), parties=parties)


def real_parameters(parties=3):
    params = reals.parameters(bits=(40, 40, 59), scale=2.0**59)
    return dataclasses.replace(params, parties=parties)


def rounds(params, seed=0, **options):
    """The parties and their messages, before each round and at the end."""
    count = getattr(params, "params", params).parties
    pairs = [multiparty.start(params, i, rng=rng(seed + i), **options) for i in range(count)]
    while True:
        parties, messages = map(list, zip(*pairs, strict=True))
        yield parties, messages
        if messages[0] is None:
            return
        pairs = [multiparty.advance(party, messages[::-1]) for party in parties]


def poly(params, words):
    residues = np.array(words).view(np.uint64)[..., 0]
    return he.Poly(he.Ring(params.degree, params.moduli[: residues.shape[-2]]), residues)


class Group:
    def __init__(self, params, **options):
        self.rounds = list(rounds(params, **options))
        self.parties = self.rounds[-1][0]
        first = self.parties[0]
        self.params, self.pk, self.keys = first.params, first.public_key, first.evaluation_keys
        self.scheme = bfv if isinstance(self.params, bfv.Parameters) else ckks

    @functools.cached_property
    def sk(self):
        """The sum of the secrets, in Python integers."""
        rows = [
            np.array(_key_shares.secret(x)).view(np.uint64).astype(object) for x in self.parties
        ]
        primes = np.array(self.params._chain.basis.moduli, object)[:, None, None]
        words = (sum(rows) % primes).astype(np.uint64).view(np.uint32)
        return SecretKey._make(params=self.params, _words=words, _fingerprint=self.pk._fingerprint)

    def encrypt(self, values, seed=0):
        return self.scheme.encrypt(self.pk, self.scheme.encode(self.params, values), rng=rng(seed))

    def shares(self, ct, among=None, **options):
        parties = self.parties if among is None else [self.parties[i] for i in among]
        return [multiparty.decryption_share(x, ct, among=among, **options) for x in parties]

    def decrypt(self, ct, among=None, **options):
        pt = multiparty.decrypt(ct, self.shares(ct, among, **options))
        return np.asarray(self.scheme.decode(pt))

    def noise(self, ct):
        """Of BFV, in each coefficient."""
        phase = poly(self.params, he._rlwe.encryption.phase(self.sk, ct, "")).to_integers()
        modulus, t = math.prod(self.params.moduli[: ct.level]), self.params.plain_modulus
        return (((phase * t + modulus // 2) % modulus - modulus // 2) / t).astype(float)


@functools.cache
def integers():
    """Two of three."""
    return Group(integer_parameters(), threshold=2, rotations=[1])


@functools.cache
def floats():
    """Two of three."""
    return Group(real_parameters(), threshold=2, rotations=[1], conjugation=True)
