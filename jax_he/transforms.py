"""Number-theoretic transforms in other conventions than `he.ntt`'s: cyclic, any root, any order.

Each is `he.ntt` between an elementwise step and a permutation, so it runs on every back end's
kernels. With w the smallest primitive root, `he.ntt` leaves the value at w^(2r + 1) in place
rev(r). Multiplying coefficient j by w^-j beforehand makes that the value at w^(2r), which is the
cyclic transform. Another root is an odd power of the smallest, so it only permutes the points.

A prime that is 1 modulo N but not 2N has no such w. Then one butterfly splits X^N - 1 into
X^(N/2) - 1 and X^(N/2) + 1, and both halves go through `he.ntt` at degree N / 2.
"""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import ParameterError
from jax_he._ops import modular
from jax_he._ops import ring as ops
from jax_he._primes import (
    MAX_BITS,
    as_ints,
    check_degree,
    has_transform,
    is_prime,
    smallest_root,
)
from jax_he._ring import integers as _integers
from jax_he._ring import residues as _residues
from jax_he._ring.poly import Ring
from jax_he._runtime.basis import CACHED_BASES, Basis
from jax_he._runtime.mechanism import broadcast_batches, run
from jax_he._runtime.words import Array, make_constant, split_on_host

__all__ = ["Ntt"]


@dataclasses.dataclass(frozen=True, init=False)
class Ntt:
    """A transform of length N, on integers [..., len(moduli), N] of any size and sign.

    Output k is the polynomial's value at root^(2k + 1), or if cyclic at root^k. Row r of a result
    is in [0, moduli[r]): uint32 if all moduli are below 2^32, otherwise uint64.

    Args:
      degree: N, a power of two from 2 to 2^17.
      moduli: as for `he.Ring`. If cyclic, they need only be 1 modulo N, and modulo 4.
      cyclic: whether products are modulo X^N - 1, rather than X^N + 1.
      roots: for each modulus, a root of unity of order 2N, or N if cyclic. By default the smallest.
      order: "natural", or "bit-reversed" for output k to lie in place rev(k), as in `he.ntt`.
    """

    degree: int
    moduli: tuple[int, ...]
    cyclic: bool
    roots: tuple[int, ...]
    order: str
    _basis: Basis = dataclasses.field(repr=False, compare=False)

    def __init__(
        self,
        degree: int,
        moduli: Iterable[int],
        *,
        cyclic: bool = False,
        roots: Iterable[int] | None = None,
        order: Literal["natural", "bit-reversed"] = "natural",
    ) -> None:
        degree, moduli = check_degree(degree), as_ints(moduli, "the moduli")
        if order not in ("natural", "bit-reversed"):
            raise ParameterError(f'There is no order {order!r}; use "natural" or "bit-reversed".')
        ring = Ring(_cyclic_kernel_degree(degree, moduli) if cyclic else degree, moduli)
        root_order = degree if cyclic else 2 * degree
        self.__dict__.update(
            degree=degree,
            moduli=moduli,
            cyclic=bool(cyclic),
            roots=_checked_roots(roots, root_order, moduli),
            order=order,
            _basis=ring._basis,
        )

    def __getstate__(self) -> dict[str, Any]:
        """Pickles hold the arguments, and not the private class of the basis."""
        return {name: value for name, value in vars(self).items() if name != "_basis"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        options = {name: state[name] for name in ("cyclic", "roots", "order")}
        Ntt.__init__(self, state["degree"], state["moduli"], **options)

    def forward(self, a: Any) -> Array:
        """The values of the polynomial with the coefficients `a`."""
        values = ops.forward(self._basis, self._twisted(self._words(a)))
        return self._result(_permute(self, False, values))

    def inverse(self, values: Any) -> Array:
        """The coefficients whose transform is `values`."""
        twisted = ops.inverse(self._basis, _permute(self, True, self._words(values)))
        return self._result(self._untwisted(twisted))

    def pointwise(self, x: Any, y: Any) -> Array:
        """The transform of a product, from the transforms of its factors."""
        whole = dataclasses.replace(self._basis, degree=self.degree)
        return self._result(ops.pointwise(whole, self._words(x), self._words(y)))

    def multiply(self, a: Any, b: Any) -> Array:
        """The product, from coefficients to coefficients. Batch axes broadcast."""
        x, y = self._words(a), self._words(b)
        broadcast_batches(x.shape[:-3], y.shape[:-3])
        x, y = self._twisted(x), self._twisted(y)
        return self._result(self._untwisted(ops.product(self._basis, x, y)))

    @property
    def _is_split(self) -> bool:
        return self._basis.degree < self.degree

    def _words(self, values: Any) -> Array:
        integers = _residues.checked(values, self.moduli, self.degree)
        return _integers.reduce(integers, self.moduli, self._basis.words)

    def _result(self, words: Array) -> Array:
        return _residues.from_words(words, self.moduli)

    def _twisted(self, x: Array) -> Array:
        """Coefficients as the kernels' operand, which if split has a batch axis for the halves."""
        if self._is_split:
            halves = 2, len(self.moduli), self._basis.degree, self._basis.words
            x = run(_split, (self._basis,), [(x, 3)], [halves])[0]
        return self._times_twist(x, inverse=False)

    def _untwisted(self, x: Array) -> Array:
        x = self._times_twist(x, inverse=True)
        if self._is_split:
            whole = len(self.moduli), self.degree, self._basis.words
            x = run(_join, (self._basis,), [(x, 4)], [whole])[0]
        return x

    def _times_twist(self, x: Array, inverse: bool) -> Array:
        if not self.cyclic:
            return x
        return ops.pointwise(self._basis, x, _twist(self._basis, self._is_split, inverse))


def _cyclic_kernel_degree(degree: int, moduli: tuple[int, ...]) -> int:
    period = max(degree, 4)
    for q in moduli:
        if q.bit_length() <= MAX_BITS and is_prime(q) and q % period != 1:
            raise ParameterError(
                f"The modulus {q} is not 1 modulo {period}, as a cyclic transform of length "
                f"{degree} needs. he.primes({period // 2}, bits=[...]) gives primes that are."
            )
    return degree if all(has_transform(degree, q) for q in moduli) else period // 2


def _checked_roots(roots: Any, order: int, moduli: tuple[int, ...]) -> tuple[int, ...]:
    if roots is None:
        return tuple(smallest_root(order // 2, q) for q in moduli)
    given = as_ints(roots, "the roots")
    if len(given) != len(moduli):
        raise ParameterError(
            f"There are {len(given)} roots for {len(moduli)} moduli; give one each."
        )
    for root, q in zip(given, moduli, strict=True):
        if pow(root, order // 2, q) != q - 1:
            raise ParameterError(
                f"The root {root} does not have order {order} modulo {q}. Use an odd power of "
                f"{smallest_root(order // 2, q)}."
            )
    return tuple(root % q for root, q in zip(given, moduli, strict=True))


def _split(basis: Basis, x: jax.Array) -> jax.Array:
    """The remainders modulo X^(N/2) - 1 and X^(N/2) + 1."""
    (low, high), m = jnp.split(x, 2, -1), ops.moduli_of(basis, x)
    return jnp.stack([modular.add(low, high, m), modular.subtract(low, high, m)], -3)


def _join(basis: Basis, x: jax.Array) -> jax.Array:
    """Undoes `_split`, but for a factor of 2 that the inverse twist has taken out."""
    u, v, m = x[..., 0, :, :], x[..., 1, :, :], ops.moduli_of(basis, x)
    return jnp.concatenate([modular.add(u, v, m), modular.subtract(u, v, m)], -1)


@functools.lru_cache(maxsize=CACHED_BASES)
def _twist(basis: Basis, is_split: bool, inverse: bool) -> jax.Array:
    """w^-j or its inverse, as words. If split, the second half is negacyclic and has no twist."""
    rows = []
    for q in basis.moduli:
        step = pow(smallest_root(basis.degree, q), 1 if inverse else -1, q)
        powers = np.array([pow(2, -1, q) if is_split and inverse else 1], object)
        while len(powers) < basis.degree:
            powers = np.concatenate([powers, powers * pow(step, len(powers), q) % q])
        rows.append(powers.astype(np.uint64))
    table = np.stack(rows)
    if is_split:
        table = np.stack([table, np.broadcast_to(table[:, :1], table.shape)])
    words = split_on_host(table, basis.words)
    return make_constant(lambda: jax.device_put(words), jax.default_device.value)


def _logarithm(value: int, base: int, order: int, q: int) -> int:
    """The k with base^k = value, from its lowest bit up. The base's order is a power of two."""
    k = 0
    for bit in range(order.bit_length() - 1):
        if pow(value * pow(base, -k, q), order >> (bit + 1), q) != 1:
            k |= 1 << bit
    return k


@functools.lru_cache(maxsize=CACHED_BASES)
def _places(ntt: Ntt) -> np.ndarray | None:
    """Where the kernels leave each output, as [moduli or 1, N]. None if that is its own place."""
    degree, reversal = ntt.degree, ops.bit_reversal(ntt.degree)
    outputs = (np.arange(degree) if ntt.order == "natural" else reversal).astype(np.int64)
    order, logarithms = degree if ntt.cyclic else 2 * degree, []
    for root, q in zip(ntt.roots, ntt.moduli, strict=True):
        own = smallest_root(ntt._basis.degree, q)
        base = pow(own, 2 * ntt._basis.degree // order, q)
        logarithms.append(_logarithm(root, base, order, q))
    k = np.array(logarithms if len(set(logarithms)) > 1 else logarithms[:1])[:, None]
    places = reversal[k * outputs % order if ntt.cyclic else k * (2 * outputs + 1) % order // 2]
    return None if (places == np.arange(degree)).all() else places


def _gather(x: jax.Array, places: np.ndarray | None) -> jax.Array:
    if places is None:
        return x
    if len(places) == 1:
        return x.at[..., places[0]].get(mode="promise_in_bounds")
    return x.at[..., np.arange(len(places))[:, None], places].get(mode="promise_in_bounds")


def _from_kernel_order(ntt: Ntt, x: jax.Array) -> jax.Array:
    if ntt._is_split:
        x = jnp.concatenate([x[..., 0, :, :], x[..., 1, :, :]], -1)
    return _gather(x, _places(ntt))


def _to_kernel_order(ntt: Ntt, x: jax.Array) -> jax.Array:
    places = _places(ntt)
    x = _gather(x, None if places is None else np.argsort(places).astype(np.int32))
    return jnp.stack(jnp.split(x, 2, -1), -3) if ntt._is_split else x


def _permute(ntt: Ntt, inverse: bool, x: Array) -> Array:
    if _places(ntt) is None and not ntt._is_split:
        return x
    whole = len(ntt.moduli), ntt.degree, ntt._basis.words
    pieces = (2,) * ntt._is_split + (len(ntt.moduli), ntt._basis.degree, ntt._basis.words)
    if inverse:
        return run(_to_kernel_order, (ntt,), [(x, 3)], [pieces])[0]
    return run(_from_kernel_order, (ntt,), [(x, len(pieces))], [whole])[0]
