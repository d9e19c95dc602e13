"""The keys, with what is precomputed from them.

Decryption and recryption need the parity of [c * x], the centred residue modulo d. For an even x
that is the parity of round(c * x / d), as d is odd. So the keys hold fixed-point fractions x / d,
and one product takes the place of a reduction.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import numpy as np
from gmpy2 import mpz

from jax_he._errors import MismatchError
from jax_he._ring.batched import Secret
from jax_he.bigint import Integer, Transformed, transform
from jax_he.bigint._integer import from_python, wrap
from jax_he.gentry_halevi._ciphertext import OfKeyPair
from jax_he.gentry_halevi._parameters import Ideal

# A fraction times a ciphertext is right to this many bits after the point.
GUARD_BITS = 64


def to_device(values: Sequence[Any], bits: int) -> Integer:
    return from_python(list(map(int, values)), (len(values),), bits)


def _fractions(ideal: Ideal, values: Sequence[Any], extra_bits: int) -> Integer:
    """x / d, in [0, 2), for the even x that is congruent to each value."""
    d, places = mpz(ideal.d), ideal.bits + GUARD_BITS + extra_bits
    return to_device([((x + x % 2 * d) << places) // d for x in values], places + 1)


class _Key(OfKeyPair):
    def _require_single(self) -> None:
        if self.shape:
            raise MismatchError(f"{self!r} is a batch of keys, but one is needed. Index it.")


class SecretKey(_Key, Secret):
    """An odd coefficient w of the secret polynomial's scaled inverse."""

    _leaves: ClassVar = {"_secret": 2, "_fraction": 2}
    _secret: Integer
    _fraction: Integer  # w / d

    def _describe(self) -> str:
        return f"{self._ideal!r}, secret=<hidden>"


class PublicKey(_Key):
    """What encrypts and recrypts. Pass it to `jit` as an argument, since it is large."""

    _leaves: ClassVar = {
        "_root": 2,
        "_low_powers": 5,
        "_high_powers": 5,
        "_multipliers": 3,
        "_fractions": 3,
        "_selectors": 4,
    }
    _root: Integer  # r, with r^n = -1 modulo d
    _low_powers: Transformed  # 2 * r^i within a window
    _high_powers: Transformed  # r^i at the start of each window, for i < 2n
    _multipliers: Integer  # [blocks]: the x_k
    _fractions: Integer  # x_k / d
    _selectors: Integer  # [blocks, c] ciphertexts


def secret_key(ideal: Ideal, w: Any) -> SecretKey:
    secret, fraction = to_device([w], ideal.bits), _fractions(ideal, [w], 0)
    return SecretKey._make(_ideal=ideal, _secret=secret[0], _fraction=fraction[0])


def window_size(ideal: Ideal) -> int:
    """About sqrt(2n), which makes the two tables smallest."""
    return 1 << ideal.params.dimension.bit_length() // 2


def public_key(
    ideal: Ideal,
    root: Any,
    multipliers: Sequence[Any],
    selectors: Integer | None,
    step: Callable[[], Any] = lambda: None,
) -> PublicKey:
    """Calls `step` for each power that it tabulates. A key with no selectors can only encrypt."""
    params, d, window = ideal.params, mpz(ideal.d), window_size(ideal)

    def table(first: int, ratio: Any, length: int) -> Transformed:
        power, factor = to_device([first, ratio], ideal.bits)
        powers = [np.asarray(power._digits)]
        while len(powers) < length:
            power = ideal.modulus.multiply(power, factor)
            powers.append(np.asarray(power._digits))
            step()
        stacked = wrap(jax.device_put(np.stack(powers)), ideal.bits)
        return transform(stacked, terms=params._noise_weight)

    return PublicKey._make(
        _ideal=ideal,
        _root=to_device([root], ideal.bits)[0],
        _low_powers=table(2, root, window),
        _high_powers=table(1, pow(root, window, d), 2 * params.dimension // window),
        _multipliers=to_device(multipliers, ideal.bits),
        _fractions=_fractions(ideal, multipliers, params._ratio_bits * (params._block_size - 1)),
        _selectors=selectors,
    )
