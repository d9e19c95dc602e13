"""Stand-ins that add several draws of the scheme's noise, and note what a function uses."""

import dataclasses
import functools
import math
from typing import Any, ClassVar, Self

import numpy as np

from jax_he._ops.chain import Chain
from jax_he._ops.tags import NORM_SHAPE
from jax_he._rlwe import compression, noise
from jax_he._rlwe.keys import RELINEARIZATION, SwitchingKey
from jax_he._rlwe.slots import slot_exponents
from jax_he._runtime.words import Array
from jax_he.ckks._clear import ClearCiphertext, ClearPublicKey, permutation
from jax_he.ckks._ops import clear
from jax_he.ckks._plaintext import Plaintext

DRAWS = 4
# A slot of the secret is Gaussian. Rounding a third polynomial adds its square, whose tail is this
# much longer than the usual product of two Gaussians, at the same mean square.
_SQUARE_TAIL = 2.5


@dataclasses.dataclass(eq=False)
class Log:
    """As static metadata, a new one makes `jit` trace its function again."""

    elements: set[int] = dataclasses.field(default_factory=set)
    bootstrapped: set[int] = dataclasses.field(default_factory=set)  # numbers of slots


@functools.lru_cache(maxsize=64)
def _switch_noise(chain: Chain, level: int, element: int) -> tuple[float, np.ndarray]:
    """In units of the message: the deviation in a slot, and draws of what a key always adds.

    Digits in [0, q) have the mean q / 2 times 1 + X + X^2 + ..., whose slots fall off with their
    frequency. Times the key's error, that is the same for every ciphertext.
    """
    degree = chain.degree
    whole = 2 ** noise.key_switch(chain, level, element == RELINEARIZATION)
    if chain.centres_digits:
        return whole * math.sqrt(degree), np.zeros((1, 1))
    rounding = 2 ** noise.special_mod_down(chain)
    # The mean has 3/4 of a digit's energy.
    products = (whole - rounding) * math.sqrt(degree)
    profile = 1 / abs(np.sin(np.pi / (2 * degree) * slot_exponents(degree)[: degree // 2]))
    if element != RELINEARIZATION:  # Hoisting moves those slots with the others.
        profile = np.maximum(profile, profile[permutation(degree, element).real.astype(int)])
    phases = np.exp(2j * np.pi * np.random.default_rng(element).random((DRAWS, degree // 2)))
    deviation = math.hypot(products / 2, rounding * math.sqrt(degree))
    return deviation, products * math.sqrt(0.75 / degree) * profile * phases


def _larger(a: Array, b: Array) -> Array:
    return a * (a >= b) + b * (a < b)


class NoisyCiphertext(ClearCiphertext):
    """A ciphertext while `plan` runs a function."""

    _leaves: ClassVar = {**ClearCiphertext._leaves, "_peak": len(NORM_SHAPE)}
    _static = (*ClearCiphertext._static, "_log")
    _peak: Array  # the norm of the largest factor in any product of ciphertexts that led here
    _log: Log

    _rows: ClassVar = clear.NOISELESS_ROWS + DRAWS

    @classmethod
    def _encrypt(cls, pt: Plaintext, log: Log, salt: Any = 0) -> Self:
        return cls._of(pt, salt, _log=log, _peak=np.zeros(pt.shape + NORM_SHAPE, np.uint32))

    def _replace(self, **fields: Any) -> Self:
        """Keeps the peaks in step with the batch, whichever axes a step sums or adds."""
        x = super()._replace(**fields)
        if "_peak" in fields or "_words" not in fields:
            return x
        return x._replace(_peak=self._highest(self._peak, x.shape))

    @staticmethod
    def _highest(peaks: Array, batch: tuple[int, ...]) -> Array:
        highest = clear.known(peaks).max(initial=0)
        return highest + np.zeros(batch + NORM_SHAPE, np.uint32)

    def _beside(self, *peaks: Array) -> Self:
        highest = (self._highest(each, self.shape) for each in (self._peak, *peaks))
        return self._replace(_peak=functools.reduce(_larger, highest))

    def _add_to(self, other: Self) -> Self:
        return super()._add_to(other)._beside(other._peak)

    def _multiply_by(self, other: Self) -> Self:
        factors = (clear.norm(x._words, 1) for x in (self, other))
        return super()._multiply_by(other)._beside(other._peak, *factors)

    def _noisier(self, deviation: float, shared: Any = 0) -> Self:
        numbers = deviation / self._unit, shared / self._unit
        return self._apply(clear.noisier, *map(clear.on_host, numbers))

    def _apply_key(self, key: SwitchingKey) -> Self:
        self._log.elements.add(key.element)
        added = _switch_noise(self.params._chain, self.level, key.element)
        return super()._apply_key(key)._noisier(*added)

    def _bootstrapped(self, error: float, slots: int, real: bool) -> Self:
        self._log.bootstrapped.add(slots)
        x = super()._bootstrapped(error, slots, real)
        return x._noisier(math.sqrt(2) * error * x._unit)

    def _cut(self, kind: Any, dropped: tuple[int, int]) -> Self:
        deviation = math.hypot(*compression.deviations(self.params, dropped))
        return self._noisier(deviation * math.sqrt(self.params.degree))

    def _drop_prime(self) -> Self:
        deviation = 2**self._rounding_noise * math.sqrt(self.params.degree)
        return super()._drop_prime()._noisier(deviation * _SQUARE_TAIL ** (self.size - 2))


class NoisyPublicKey(ClearPublicKey):
    _static = ("params", "_log")  # type: ignore[assignment]
    _log: Log

    def _encrypt(self, pt: Plaintext) -> NoisyCiphertext:
        return NoisyCiphertext._encrypt(pt, self._log)
