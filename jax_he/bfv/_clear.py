"""A ciphertext that is just its message: polynomial arithmetic modulo t."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from jax_he._errors import Fault
from jax_he._ops import mixed_radix, ring
from jax_he._primes import has_transform, largest_primes
from jax_he._ring import integers as _integers
from jax_he._rlwe.keys import RELINEARIZATION, SwitchingKey
from jax_he._rlwe.stand_in import StandIn
from jax_he._runtime.basis import CACHED_BASES, Basis
from jax_he._runtime.words import Array
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._ops import plaintext
from jax_he.bfv._plaintext import Plaintext

_PRIME_BITS = 49
# A coefficient of a result sums fewer than 2^47 products of two residues, each below t^2 / 4.
_HEADROOM_BITS = 48


@functools.lru_cache(maxsize=CACHED_BASES)
def _exact_primes(degree: int, t: int) -> tuple[int, ...]:
    count = -(-(2 * t.bit_length() + _HEADROOM_BITS) // (_PRIME_BITS - 1))
    return tuple(largest_primes(degree, _PRIME_BITS, count, [t]))


class ClearCiphertext(StandIn, Ciphertext):
    """What `bfv.clear.ciphertext` makes."""

    _leaves: ClassVar = {"_words": 2, "_invalid": 0}
    _words: Array  # [*batch, N, 2], the message's coefficients
    _invalid: Array  # Not `valid`, so that leaves of zeros are a zero, as for a real ciphertext.

    @classmethod
    def _of(cls, pt: Plaintext) -> Self:
        pt._require_valid()
        return cls._fresh(pt.params, _words=pt._words, _invalid=~pt.valid)

    def _plaintext(self) -> Plaintext:
        return Plaintext._make(params=self.params, _words=self._words, valid=~self._invalid)

    def _modulo(self, operation: Callable[..., jax.Array], *messages: Array) -> jax.Array:
        """Applies `operation(basis, *polynomials)` modulo t.

        The kernels need a prime with a transform, so under any other t it is done exactly, over
        enough such primes, and then reduced.
        """
        degree, t = self.params.degree, self.params.plain_modulus
        if has_transform(degree, t):
            polys = [message[..., None, :, :] for message in messages]
            return operation(Basis(degree, (t,)), *polys)[..., 0, :, :]
        primes = _exact_primes(degree, t)
        polys = [plaintext.lift(plaintext.Level(degree, t, primes), m) for m in messages]
        exact = operation(Basis(degree, primes), *polys)
        return mixed_radix.scale(primes, (t,), exact, signed=True)[..., 0, :, :]

    def _with(self, words: Array, invalid: Array) -> Self:
        return self._replace(_words=words, _invalid=jnp.broadcast_to(invalid, words.shape[:-2]))

    def _apply(self, operation: Callable[..., jax.Array], *messages: Array) -> Self:
        return self._with(self._modulo(operation, self._words, *messages), self._invalid)

    def _invalid_unless(self, valid: Array, fault: Fault) -> Self:
        return self._with(self._words, self._invalid | ~valid)

    def __neg__(self) -> Self:
        return self._apply(ring.negate)

    def _combined(self, operation: Callable[..., jax.Array], other: Self) -> Self:
        words = self._modulo(operation, self._words, other._words)
        return self._with(words, self._invalid | other._invalid)

    def _add_to(self, other: Self) -> Self:
        return self._combined(ring.add, other)

    def _plus_message(self, pt: Any, subtract: bool) -> Self:
        message = pt._words
        missing = self.params.degree - message.shape[-2]
        padded = jnp.pad(message, [(0, 0)] * (message.ndim - 2) + [(0, missing), (0, 0)])
        return self._apply(ring.subtract if subtract else ring.add, padded)

    def _total(self, axes: tuple[int, ...]) -> Self:
        words = self._modulo(functools.partial(ring.total, axes=axes), self._words)
        return self._with(words, jnp.any(self._invalid, axes))

    def _times_constants(self, constants: Any) -> Self:
        return self._apply(ring.pointwise, constants._words)

    def _matrix_product(self, constants: Any) -> Self:
        entries = constants._words
        shape = (len(entries), *self._words.shape[1:])
        if not entries.size or not self._words.size:
            return self._with(jnp.zeros(shape, jnp.uint32), jnp.any(self._invalid, 0))

        def product(basis: Basis, weights: Array, polys: Array) -> jax.Array:
            return ring.matrix_product(basis, weights[..., 0, :], polys)

        columns = self._words.reshape(len(self), -1, *shape[-2:])
        sums = self._modulo(product, entries, columns)
        return self._with(sums.reshape(shape), jnp.any(self._invalid, 0))

    def _times_plaintext(self, pt: Any) -> Self:
        factor = pt if isinstance(pt, Plaintext) else pt._plaintext()
        return self._apply(ring.product, factor._words)

    def _multiply_by(self, other: Self) -> Self:
        return self._combined(ring.product, other)

    def _apply_key(self, key: SwitchingKey) -> Self:
        if (element := key.element) == RELINEARIZATION:
            return self
        return self._apply(functools.partial(ring.automorphism, element=element, transformed=False))

    def _drop_prime(self) -> Self:
        return self

    def _shifted(self, power: Array) -> Self:
        powers = _integers.powers_of_x(power, self.params.degree)
        return self._apply(functools.partial(ring.shift, power=powers, transformed=False))
