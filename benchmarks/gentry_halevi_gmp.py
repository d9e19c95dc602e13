"""Gentry-Halevi as it was published, on GMP's integers: a yardstick, and the tests' oracle.

It reads the integers out of jax-he's keys, which have no public way to give them.
"""

import functools
import itertools
import random
from typing import Any

import numpy as np
from gmpy2 import mpz

from jax_he import bigint
from jax_he import gentry_halevi as gh


def integers(x: bigint.Integer) -> Any:
    return np.frompyfunc(mpz, 1, 1)(np.array(bigint.to_int(x), object))


class Scheme:
    """What only encryption or recryption needs is made on first use: it is slow for large keys."""

    def __init__(self, sk: gh.SecretKey, pk: gh.PublicKey) -> None:
        self.params, self.d = pk.params, mpz(pk._ideal.d)
        self.secret, self.root = integers(sk._secret), integers(pk._root)
        self.multipliers, self._pk = integers(pk._multipliers), pk

    @functools.cached_property
    def selectors(self) -> Any:
        return integers(self._pk._selectors)

    @functools.cached_property
    def windows(self) -> tuple[list[Any], list[Any]]:
        low = self._powers(self.root, len(self._pk._low_powers))
        return low, self._powers(low[-1] * self.root % self.d, len(self._pk._high_powers))

    def _powers(self, base: Any, count: int) -> list[Any]:
        factors = [mpz(1), *[base] * (count - 1)]
        return list(itertools.accumulate(factors, lambda a, b: a * b % self.d))

    def read(self, ct: gh.Ciphertext) -> Any:
        return integers(ct._value)

    def encrypt(self, bit: int) -> Any:
        weight, (low, high) = self.params._noise_weight, self.windows
        noise = sum(random.choice(low) * random.choice(high) for _ in range(weight))
        return (bit + 2 * noise) % self.d

    def centred(self, x: Any) -> Any:
        return (x + self.d // 2) % self.d - self.d // 2

    def decrypt(self, ct: Any) -> int:
        return int(self.centred(ct * self.secret) % 2)

    def _block(self, ct: Any, multiplier: Any, selectors: Any) -> list[Any]:
        """The five encrypted bits of one term."""
        d, y = self.d, ct * multiplier % self.d
        inner: list[dict[int, Any]] = [{} for _ in range(5)]
        pairs = itertools.combinations(range(len(selectors)), 2)
        for a, b in itertools.islice(pairs, self.params._block_size):
            rounded = (32 * y + d) // (2 * d) ^ y.is_odd() << 4
            for column, sums in enumerate(inner):
                if rounded >> column & 1:
                    sums[a] = sums.get(a, 0) + selectors[b]
            y = (y << self.params._ratio_bits) % d
        return [sum(selectors[a] * total for a, total in sums.items()) % d for sums in inner]

    def recrypt(self, ct: Any) -> Any:
        terms = [
            self._block(ct, *key) for key in zip(self.multipliers, self.selectors, strict=True)
        ]
        columns = [list(column) for column in zip(*terms, strict=True)]
        for place, degree in enumerate((8, 8, 4, 2)):
            symmetric = [1] + [0] * degree
            for x in columns[place]:
                for j in range(degree, 0, -1):
                    symmetric[j] = (symmetric[j] + symmetric[j - 1] * x) % self.d
            for distance in range(1, degree.bit_length()):
                columns[place + distance].append(symmetric[1 << distance])
        return sum(columns[3] + columns[4]) % self.d
