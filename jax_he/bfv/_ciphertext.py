"""BFV's ciphertexts: what the shared class leaves to a scheme."""

from typing import Any, ClassVar, Self

import jax.numpy as jnp

from jax_he._errors import MismatchError
from jax_he._ops import ring
from jax_he._ring import integers
from jax_he._rlwe import ciphertext, tag
from jax_he._rlwe.arithmetic import Residues
from jax_he._rlwe.keys import SwitchingKey
from jax_he._runtime.words import Array
from jax_he.bfv import _noise
from jax_he.bfv._ops import behz, plaintext
from jax_he.bfv._ops.plaintext import Level
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._plaintext import Plaintext
from jax_he.bfv._tables import Table


class Ciphertext(ciphertext.Ciphertext):
    """An encrypted plaintext, or a batch of them.

    Supports `+`, `-`, `*` and `@` with ciphertexts, plaintexts and integers, and `**`. An integer
    is taken modulo t and acts on every slot; an array of them holds one for each element of the
    batch. `x * y` of two ciphertexts is not relinearized: see `bfv.multiply`.

    `he.ntt` gives one in NTT form, which linear operations keep and `decrypt` takes.
    """

    _scheme: ClassVar = "bfv"
    params: Parameters

    @property
    def _level(self) -> Level:
        return self.params._level(self.level)

    def _describe(self) -> str:
        return (
            f"degree={self.params.degree}, plain_modulus={self.params.plain_modulus}, "
            f"{super()._describe()}"
        )

    def _constants(self, values: Any, role: str) -> Plaintext:
        t = self.params.plain_modulus
        given, valid = integers.as_flagged_integers(values, role, t)
        words = integers.reduce(integers.expand(given, (-2, -1)), (t,))[..., 0, :, :]
        return Plaintext._make(params=self.params, _words=words, valid=valid)

    def _residues(self, pt: Any) -> Residues:
        return pt._residues(self.level)

    def _add_message(self, pt: Any, subtract: bool) -> Array:
        if not self.ntt_form:
            return plaintext.add_message(self._level, self._words, pt._words, subtract=subtract)
        zero = jnp.zeros((1, *self._words.shape[-3:]), jnp.uint32)
        scaled = plaintext.add_message(self._level, zero, pt._words, subtract=subtract)
        padding = [(0, 0)] * pt.ndim + [(0, self.size - 1)] + [(0, 0)] * 3
        return ring.add(
            self._basis, self._words, jnp.pad(ring.forward(self._basis, scaled), padding)
        )

    def _product_tag(self, other: Self, key: SwitchingKey | None = None) -> Array:
        tags, sizes = (self._tag, other._tag), (self.size, other.size)
        return _noise.product_tag(self.params, self.level, tags, sizes, key)

    def _product(self, other: Self, key: SwitchingKey | None) -> Self:
        chain, t = self.params._chain, self.params.plain_modulus
        words = behz.multiply(chain, t, self._words, other._words, key.words if key else None)
        return self._replace(_words=words, _tag=self._product_tag(other, key))

    def _sum_of_products(self, other: Self) -> Self:
        chain, t = self.params._chain, self.params.plain_modulus
        words = behz.inner_product(chain, t, self._words, other._words)
        tags = tag.sum_over_last_axis(self._product_tag(other))
        return self._replace(_words=words, _tag=tags)

    def _looked_up(self, x: Self, table: Table) -> Self:
        """Notes that this holds a table's entries for the slots of `x`."""
        return self

    def _aligned(self, other: Self) -> tuple[Self, Self]:
        if self.level != other.level:
            raise MismatchError(
                f"The ciphertexts are at levels {self.level} and {other.level}. Lower one with "
                f"bfv.mod_switch(x, to={min(self.level, other.level)})."
            )
        return self, other
