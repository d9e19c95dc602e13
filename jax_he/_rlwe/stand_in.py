"""Ciphertexts and keys that hide nothing, for running a function in the clear and planning it.

They pass through the same checks and algorithms as real ones, and differ only in the arithmetic.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from jax_he._ring.batched import broadcast
from jax_he._rlwe.ciphertext import Ciphertext, joined
from jax_he._rlwe.keys import (
    EvaluationKeys,
    PublicKey,
    SwitchingKey,
    require_special_prime,
    unknown_fingerprints,
)
from jax_he._rlwe.plaintext import NttPlaintext, Plaintext
from jax_he._runtime.words import Array

KEY_RANK = EvaluationKeys._leaves["_switching"]


class StandIn(Ciphertext):
    """Keeps a ciphertext's size, level and form, for any scheme.

    A subclass lists this before its scheme's ciphertext, keeps something of the message in leaves
    of its own, and replaces the remaining steps of `Arithmetic`.
    """

    _stands_in, _fuses = True, False
    _leaves: ClassVar[dict[str, int]] = {}
    _static: ClassVar[tuple[str, ...]] = ("params", "ntt_form", "_size", "_limbs")
    _size: int
    _limbs: int

    @classmethod
    def _fresh(cls, params: Any, **leaves: Any) -> Self:
        form, limbs = cls._works_in_ntt_form, len(params.moduli)
        return cls._make(params=params, ntt_form=form, _size=2, _limbs=limbs, **leaves)

    @property
    def size(self) -> int:
        return self._size

    @property
    def level(self) -> int:
        return self._limbs

    def _add_to(self, other: Self) -> Self:
        raise NotImplementedError

    def _multiply_by(self, other: Self) -> Self:
        raise NotImplementedError

    def _apply_key(self, key: SwitchingKey) -> Self:
        raise NotImplementedError

    def _drop_prime(self) -> Self:
        raise NotImplementedError

    def _in_form(self, ntt_form: bool) -> Self:
        return self._replace(ntt_form=ntt_form)

    def _plus_ciphertext(self, other: Self, subtract: bool) -> Self:
        total = self._add_to(-other if subtract else other)
        return total._replace(_size=max(self.size, other.size))

    def _product(self, other: Self, key: SwitchingKey | None) -> Self:
        product = self._multiply_by(other)._replace(_size=self.size + other.size - 1)
        return product if key is None else product._switched(key)

    def _sum_of_plain_products(self, pt: Plaintext | NttPlaintext) -> Self:
        return self._times_plaintext(pt).sum(-1)

    def _sum_of_products(self, other: Self) -> Self:
        return self._product(other, None).sum(-1)

    def _switched(self, key: SwitchingKey) -> Self:
        return broadcast(self._apply_key(key)._replace(_size=2), key.words.shape[:-KEY_RANK])

    def _hoisted(self, keys: Sequence[SwitchingKey]) -> Self:
        return joined([self._switched(key)[..., None] for key in keys], -1)

    def _gathered(self, first: Self, doublings: int) -> Self:
        return self

    def _cut(self, kind: Any, dropped: tuple[int, int]) -> Any:
        return self

    def _without_last_prime(self) -> Self:
        return self._drop_prime()._replace(_limbs=self.level - 1)


class _EveryKey(Mapping[int, Array]):
    """Gives an empty key for whatever is asked, and lists none."""

    def __init__(self, params: Any) -> None:
        self._params = params

    def __getitem__(self, element: int) -> Array:
        if element == 1:  # The identity never has a key.
            raise KeyError(element)
        require_special_prime(self._params)
        return np.empty((0,) * KEY_RANK, np.uint32)

    def __iter__(self) -> Iterator[int]:
        return iter(())

    def __len__(self) -> int:
        return 0


class StandInKeys(EvaluationKeys):
    """Evaluation keys for every purpose."""

    _stands_in, _fuses = True, False
    _leaves: ClassVar = {}
    _fingerprint = unknown_fingerprints(())

    @property
    def _switching(self) -> Mapping[int, Array]:  # type: ignore[override]
        return _EveryKey(self.params)

    def _describe(self) -> str:
        return f"degree={self.params.degree}"


class StandInPublicKey(PublicKey):
    """A public key whose encryptions are stand-ins."""

    _stands_in, _fuses = True, False
    _leaves: ClassVar = {}
