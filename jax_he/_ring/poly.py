"""Rings Z_Q[X] / (X^N + 1) in RNS form, and their polynomials."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np

from jax_he._errors import MismatchError, ParameterError, RangeError, require_type
from jax_he._ops import ring as ops
from jax_he._ops.conversion import cofactor_inverse
from jax_he._primes import as_int, as_ints, check_degree, check_moduli
from jax_he._ring import integers as _integers
from jax_he._ring.batched import Batched
from jax_he._runtime.basis import Basis
from jax_he._runtime.words import Array, is_traced


@dataclasses.dataclass(frozen=True, init=False)
class Ring:
    """Polynomials modulo X^degree + 1 and the product of `moduli`.

    Args:
      degree: a power of two from 2 to 2^17.
      moduli: up to 64 distinct primes below 2^62, each 1 modulo `2 * degree`; see `he.primes`.
        If all are below 2^30, residues take 32 bits.
    """

    degree: int
    moduli: tuple[int, ...]

    def __init__(self, degree: int, moduli: Iterable[int]) -> None:
        object.__setattr__(self, "degree", check_degree(degree))
        object.__setattr__(self, "moduli", as_ints(moduli, "the moduli"))
        check_moduli(self.degree, self.moduli)

    @functools.cached_property
    def _basis(self) -> Basis:
        return Basis(self.degree, self.moduli, 1 if max(self.moduli) < 1 << 30 else 2)


def galois_element(element: Any, degree: int) -> int:
    checked = as_int(element, "A Galois element")
    if checked % 2 == 0:
        raise ParameterError(f"The Galois element {checked} is even; only odd ones are invertible.")
    return checked % (2 * degree)


class Poly(Batched):
    """A polynomial of a `Ring`, or a batch of them, in coefficient or NTT form.

    Supports `+`, `-` and `*` with polynomials of the same ring and form, and with integers. An
    array of integers holds one scalar for each element of the batch.

    Args:
      ring: the ring.
      residues: integers shaped [..., len(ring.moduli), ring.degree], row i in [0, moduli[i]).
        Traced ones cannot be checked, and are reduced instead.
      ntt_form: whether they are the outputs of the transform, rather than coefficients.
    """

    _leaves: ClassVar = {"_words": 3}
    _static = ("ring", "ntt_form")
    _words: Array
    ring: Ring
    ntt_form: bool

    def __init__(self, ring: Ring, residues: Any, *, ntt_form: bool = False) -> None:
        require_type(ring, Ring, "A polynomial's ring")
        values = _integers.as_integers(residues, "Residues", max(ring.moduli))
        if values.shape[-2:] != (len(ring.moduli), ring.degree):
            raise MismatchError(
                f"The residues are shaped {values.shape}, but this ring needs [..., "
                f"{len(ring.moduli)}, {ring.degree}]. Poly.from_integers takes whole coefficients."
            )
        if not is_traced(values):
            _check_reduced(_integers.on_host(values), ring.moduli)
        words = jnp.asarray(_integers.reduce(values, ring.moduli, ring._basis.words))
        self.__dict__.update(ring=ring, ntt_form=bool(ntt_form), _words=words)

    @classmethod
    def from_integers(cls, ring: Ring, integers: Any) -> "Poly":
        """From coefficients [..., at most degree] of any size and sign, padded with zeros."""
        require_type(ring, Ring, "A polynomial's ring")
        values = _integers.as_integers(integers, "Coefficients", math.prod(ring.moduli))
        values = _integers.expand(_integers.pad(values, ring.degree, "The coefficients"), (-2,))
        words = jnp.asarray(_integers.reduce(values, ring.moduli, ring._basis.words))
        return cls._make(ring=ring, ntt_form=False, _words=words)

    @property
    def residues(self) -> Array:
        """The residues [..., len(moduli), degree]: uint32 in a 32-bit ring, otherwise uint64.

        Traced 64-bit residues are a `he.IntegerArray` while x64 is off.
        """
        dtype = np.uint32 if self.ring._basis.words == 1 else np.uint64
        return _integers.from_words(self._words, dtype)

    def to_integers(self, *, signed: bool = False) -> np.ndarray:
        """The residues recombined to Python integers [..., degree], in [0, Q) or centred."""
        if is_traced(self._words):
            raise MismatchError(
                "to_integers makes Python integers, so it cannot be traced. Use .residues here, or "
                "return the polynomial first."
            )
        moduli = self.ring.moduli
        modulus = math.prod(moduli)
        weights = np.array([modulus // q * cofactor_inverse(moduli, q) for q in moduli], object)
        values = (np.asarray(self.residues).astype(object) * weights[:, None]).sum(-2) % modulus
        return np.where(values > modulus // 2, values - modulus, values) if signed else values

    def _describe(self) -> str:
        return f"ring={self.ring}, ntt_form={self.ntt_form}"

    def _require_compatible(self, other: "Poly") -> None:
        if self.ring != other.ring:
            raise MismatchError(
                f"The operands are of different rings: {self.ring} and {other.ring}. Build both "
                "in one ring."
            )
        if self.ntt_form != other.ntt_form:
            raise MismatchError(
                "One operand is in NTT form and the other in coefficient form. Convert one with "
                "he.ntt or he.intt."
            )

    def _scalars(self, values: Any) -> Array:
        integers = _integers.as_integers(values, "Scalars", math.prod(self.ring.moduli))
        integers = _integers.expand(integers, (-2, -1))
        return _integers.reduce(integers, self.ring.moduli, self.ring._basis.words)

    def _combine(self, operation: Any, other: Any) -> "Poly":
        if isinstance(other, Poly):
            self._require_compatible(other)
            words = other._words
        elif _integers.is_clear_operand(other):
            # A constant polynomial takes its value at every root.
            words = self._scalars(other)
            if not self.ntt_form:
                padding = [(0, 0)] * (words.ndim - 2) + [(0, self.ring.degree - 1), (0, 0)]
                words = jnp.pad(words, padding)
        else:
            return NotImplemented
        return self._replace(_words=operation(self.ring._basis, self._words, words))

    def __add__(self, other: Any) -> "Poly":
        return self._combine(ops.add, other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> "Poly":
        return self._combine(ops.subtract, other)

    def __rsub__(self, other: Any) -> "Poly":
        return (-self).__add__(other)

    def __neg__(self) -> "Poly":
        return self._replace(_words=ops.negate(self.ring._basis, self._words))

    def __mul__(self, other: Any) -> "Poly":
        if isinstance(other, Poly):
            return self._combine(ops.pointwise if self.ntt_form else ops.product, other)
        if not _integers.is_clear_operand(other):
            return NotImplemented
        scaled = ops.pointwise(self.ring._basis, self._words, self._scalars(other))
        return self._replace(_words=scaled)

    __rmul__ = __mul__

    def sum(self, axis: int | Sequence[int] | None = None) -> "Poly":
        """The sum over batch axes: by default, all of them."""
        return self._replace(_words=ops.total(self.ring._basis, self._words, self._axes(axis)))


def _check_reduced(values: np.ndarray, moduli: tuple[int, ...]) -> None:
    faulty = (values < 0) | (values >= np.array(moduli, values.dtype)[:, None])
    if faulty.any():
        modulus = moduli[np.argwhere(faulty)[0][-2]]
        raise RangeError(
            f"The residue {_integers.first_where(values, faulty)} is outside [0, {modulus}). "
            "Reduce it, or use Poly.from_integers."
        )


def ntt(poly: Poly) -> Poly:
    if poly.ntt_form:
        raise MismatchError("This polynomial is already in NTT form; he.intt takes it back.")
    return poly._replace(ntt_form=True, _words=ops.forward(poly.ring._basis, poly._words))


def intt(poly: Poly) -> Poly:
    if not poly.ntt_form:
        raise MismatchError(
            "This polynomial is already in coefficient form. To build one from transformed "
            "residues, use Poly(ring, residues, ntt_form=True)."
        )
    return poly._replace(ntt_form=False, _words=ops.inverse(poly.ring._basis, poly._words))


def automorphism(poly: Poly, element: int) -> Poly:
    """Substitutes X^element for X, in either form. The element is odd."""
    require_type(poly, Poly, "he.automorphism's argument")
    element = galois_element(element, poly.ring.degree)
    moved = ops.automorphism(poly.ring._basis, poly._words, element, transformed=poly.ntt_form)
    return poly._replace(_words=moved)
