"""The scheme's sizes, and the modulus that a key pair and its ciphertexts share."""

import dataclasses
import hashlib
import itertools
import math

from jax_he._errors import MismatchError, ParameterError
from jax_he._primes import as_int
from jax_he.bigint import Modulus

DIMENSIONS = tuple(1 << log for log in range(4, 16))
COEFFICIENT_BITS = 380  # of the secret polynomial
BLOCKS = 15  # the terms of the sparse sum that gives the secret


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(repr(("gentry_halevi", *parts)).encode(), digest_size=16).digest()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parameters:
    """The dimension n decides every other size. No dimension is secure.

    The published settings are 512 (toy), 2048 (small), 8192 (medium) and 32768 (large). The powers
    of two from 16 to 256 are for tests.

    `security` must be given as None, so that no program uses the scheme unawares.
    """

    dimension: int
    security: int | None = 128

    def __post_init__(self) -> None:
        object.__setattr__(self, "dimension", as_int(self.dimension, "The dimension"))
        if self.dimension not in DIMENSIONS:
            raise ParameterError(
                f"The dimension is {self.dimension}, but must be a power of two from "
                f"{DIMENSIONS[0]} to {DIMENSIONS[-1]}. The published ones are 512, 2048, 8192 and "
                "32768."
            )
        if self.security is not None:
            raise ParameterError(
                f"The Gentry-Halevi scheme has known attacks, so no dimension has "
                f"security={self.security!r}. Use jax_he.bfv to protect data, or pass "
                "security=None to reproduce published results."
            )

    # Stored keys depend on the sizes below.

    @property
    def _modulus_bits(self) -> range:
        """The lengths that d may have. Its usual one is from 380n to 386n."""
        return range(
            (COEFFICIENT_BITS - 10) * self.dimension, (COEFFICIENT_BITS + 8) * self.dimension
        )

    @property
    def _noise_weight(self) -> int:
        """From the toy setting up, enough monomials for 144 bits of entropy.

        The large setting's published 15 would leave too little room for an AND, given its S.
        """
        return {512: 21, 1024: 18, 2048: 16, 32768: 11}.get(self.dimension, 15)

    @property
    def _block_size(self) -> int:
        """S: block k hides its term among the x_k * R^l for l < S."""
        return max(min(self.dimension, 512), -(-self.dimension // BLOCKS))

    @property
    def _ratio_bits(self) -> int:
        """log2(R)"""
        return -(-self.dimension * COEFFICIENT_BITS // (BLOCKS * (self._block_size - 1)))

    @property
    def _selector_count(self) -> int:
        """c = ceil(2 * sqrt(S)) encrypted bits pick a block's term, by the two that are 1."""
        return math.isqrt(4 * self._block_size - 1) + 1

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        """The two selectors that pick each l."""
        pairs = itertools.combinations(range(self._selector_count), 2)
        return list(itertools.islice(pairs, self._block_size))

    @property
    def _label(self) -> bytes:
        return _digest(self.dimension)


class Ideal:
    """A key pair's modulus d, static as a ring is: `+` and `*` need it, and take no key."""

    def __init__(self, params: Parameters, d: int) -> None:
        self.params, self.d, self.modulus = params, int(d), Modulus(d)
        self.bits = self.modulus.bits
        self.label = _digest(params.dimension, hex(self.d))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ideal) and self.label == other.label

    def __hash__(self) -> int:
        return hash(self.label)

    def __repr__(self) -> str:
        return f"dimension={self.params.dimension}, key={self.label.hex()[:8]}"

    def require_same(self, other: "Ideal") -> None:
        if self != other:
            raise MismatchError(
                f"The operands belong to different key pairs: ({self!r}) and ({other!r}). Use the "
                "keys and ciphertexts of one call of keygen."
            )
