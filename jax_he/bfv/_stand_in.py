"""Ciphertexts and keys that hide nothing, for running a function in the clear and planning it.

They pass through the same checks and algorithms as real ones, and differ only in the arithmetic.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np

from jax_he._errors import MismatchError
from jax_he._ring.batched import concatenate
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys, PublicKey, require_special_prime
from jax_he._runtime.mechanism import Shape, broadcast_batches
from jax_he._runtime.words import Array
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._encoding import Plaintext
from jax_he.bfv._ntt_plaintext import NttPlaintext

KEY_RANK = EvaluationKeys._leaves["_switching"]


class StandIn(Ciphertext):
    """Keeps a ciphertext's size, level and form. Subclasses keep something of its message."""

    _static = ("params", "ntt_form", "_size", "_limbs")
    _size: int
    _limbs: int

    @classmethod
    def _fresh(cls, params: Any, **leaves: Any) -> Self:
        return cls._make(params=params, _size=2, _limbs=len(params.moduli), **leaves)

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

    def _apply_key(self, element: int, key: Array) -> Self:
        raise NotImplementedError

    def _drop_prime(self) -> Self:
        raise NotImplementedError

    def _broadcast(self, shape: Shape) -> Self:
        if (batch := broadcast_batches(self.shape, shape)) == self.shape:
            return self
        return self._map(lambda rank, x: jnp.broadcast_to(x, batch + x.shape[x.ndim - rank :]))

    def _in_form(self, ntt_form: bool) -> Self:
        return self._replace(ntt_form=ntt_form)

    def _plus_ciphertext(self, other: Self, subtract: bool) -> Ciphertext:
        total = self._add_to(-other if subtract else other)  # type: ignore[arg-type]
        return total._replace(_size=max(self.size, other.size))

    def _product(self, other: Self, key: Array | None) -> Ciphertext:
        product = self._multiply_by(other)._replace(_size=self.size + other.size - 1)
        return product if key is None else product._switched(key, RELINEARIZATION)

    def _sum_of_products(self, other: Ciphertext | Plaintext | NttPlaintext) -> Ciphertext:
        return (self * other).sum(-1)

    def _switched(self, key: Array, element: int) -> Ciphertext:
        return self._apply_key(element, key)._replace(_size=2)._broadcast(key.shape[:-KEY_RANK])

    def _hoisted(self, keys: Sequence[Array], elements: tuple[int, ...]) -> Ciphertext:
        moved = map(self._switched, keys, elements)
        return concatenate([x[..., None] for x in moved], -1)

    def _without_last_prime(self) -> Ciphertext:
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

    _leaves: ClassVar = {}

    @property
    def _switching(self) -> Mapping[int, Array]:  # type: ignore[override]
        return _EveryKey(self.params)

    def _describe(self) -> str:
        return f"degree={self.params.degree}"


class StandInPublicKey(PublicKey):
    """A public key whose encryptions are stand-ins."""

    _leaves: ClassVar = {}


def require_usable(keys: EvaluationKeys, x: Ciphertext) -> None:
    if isinstance(keys, StandInKeys) and not isinstance(x, StandIn):
        raise MismatchError(
            f"{x!r} is encrypted, but {keys!r} are no real keys. Use bfv.evaluation_keys(sk), or "
            "pass the ciphertext as an argument of the function that is planned."
        )
