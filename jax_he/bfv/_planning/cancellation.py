"""Follows ciphertexts term by term, to see what cancels: (x + y) - y is just x.

Sums, products with known integers and automorphisms are exact on a ciphertext's polynomials, so
they apply term by term to its values and its noise. A key switch adds one more term. Every other
result is a new source. The terms that do not cancel are bounded as if they all pulled one way.

Words used here and in terms.py:

- A source is a ciphertext that is not followed further back, such as an input or a product.
- A term is a source under a Galois element, with an integer weight.
- A recipe lists all that a source depends on. Two sources with one recipe are the same ciphertext.
- A source's period p says that the Galois elements that are 1 or -1 modulo p leave it as it is.
- The plain estimate is the `Estimator`'s, which sees nothing cancel.
"""

import functools
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jax_he._runtime.words import Array
from jax_he._tracing.intervals import UNBOUNDED, Interval
from jax_he._tracing.steps import Step
from jax_he.bfv._planning import noise
from jax_he.bfv._planning.estimates import Estimate, Estimator
from jax_he.bfv._planning.messages import Message
from jax_he.bfv._planning.terms import CONSTANT, Followed, Terms, moved, single, size_of, spelled
from jax_he.bfv._tables import Table

# These bound the time and the memory of a step. Beyond its share of terms, a sum is a new source.
MAX_BATCH = 64
_MAX_TERMS = 128
_MAX_TERMS_OF_A_BATCH = 1024


class Result(NamedTuple):
    estimate: Estimate
    terms: Terms | None


def _known(values: Interval) -> int | None:
    """The one integer that all the entries are, if there is one."""
    return int(low) if (low := values.low.min()) == values.high.max() else None


def _recipe(operation: str, values: Interval, *rest: Any) -> Any:
    """None unless the values are known."""
    if not np.array_equal(values.low, values.high):
        return None
    return operation, hashlib.sha256(values.low.tobytes()).digest(), *rest


class Follower:
    """Improves on the `Estimator`. Its methods of the same names also take that one's result.

    Args:
      estimator: for the same parameters and encoding.
      one_set_of_keys: whether two key switches of the same mask by the same element are equal.
    """

    def __init__(self, estimator: Estimator, one_set_of_keys: bool) -> None:
        self._estimator, self._params = estimator, estimator.params
        self._one_set_of_keys = one_set_of_keys
        self.zero = Followed.of(estimator.zero(), {})
        one = Estimate(estimator.scalar_values(Interval.exactly(1)), noise.NONE)
        self._one = single(one, 1, "one", CONSTANT)
        # Neighbours in a batch mostly ask the same, and then share the answer.
        self._tightened = functools.lru_cache(maxsize=4)(self._tighten)
        self._summed = functools.lru_cache(maxsize=4)(estimator.over_automorphisms)
        self._switching = functools.cache(estimator.key_switch_alone)

    def input(self, estimate: Estimate) -> Followed:
        return Followed.of(estimate, single(estimate, 2))

    def step(self, step: Step, plain: Estimate, operands: Sequence[Any], batch: int) -> Result:
        """What depends on a ciphertext that is not followed is not followed either.

        Under `vmap` one of those, such as a new encryption, can stand for many different ones.
        """
        if step.name == "weighted_sum":
            used = np.flatnonzero(operands[1].magnitude)
            ciphertexts = [operands[0][place] for place in used]
            operands = ciphertexts, operands[1][used]
        else:
            ciphertexts = [x for x in operands if isinstance(x, Estimate)]
        is_followed = step.name not in ("cut", "encrypt", "flood", "matvec")
        if not is_followed or not all(isinstance(x, Followed) for x in ciphertexts):
            return Result(plain, None)
        estimate, terms = getattr(self, step.name)(plain, *operands, **step.options)
        if terms and len(terms) > min(_MAX_TERMS, _MAX_TERMS_OF_A_BATCH // batch):
            terms = single(estimate, size_of(terms), ("sum", spelled(terms)))
        return Result(estimate, terms)

    def _tighten(self, plain: Estimate, *terms: tuple[Estimate, int, int]) -> Estimate:
        """Takes an estimate, a Galois element and a weight for each term."""
        weights = Interval.exactly(np.array([weight for *_, weight in terms], object))
        if np.any(weights.magnitude >= UNBOUNDED):
            return plain
        automorphism = functools.cache(self._estimator.automorphism)
        parts = [automorphism(estimate, element) for estimate, element, _ in terms]
        return plain & self._estimator.linear(parts, weights, weights.magnitude)

    def _sum(
        self, plain: Estimate, parts: Iterable[tuple[Terms, int]] = (), cancels: bool = False
    ) -> Result:
        """The plain estimate stands, unless more than constants cancel or no mask is left."""
        terms: Terms = {}
        for part, factor in parts:
            for term, weight in part.items():
                earlier, added = terms.get(term, 0), factor * weight
                cancels |= earlier * added < 0 and (term[0].size > 1 or term[0].period != CONSTANT)
                terms[term] = earlier + added
        terms = {term: weight for term, weight in terms.items() if weight}
        if len(terms) <= _MAX_TERMS and (cancels or size_of(terms) <= 1):
            listed = ((x.estimate, element, weight) for (x, element), weight in terms.items())
            plain = self._tightened(plain, *listed)
        return Result(plain, terms)

    def _derived(
        self,
        plain: Estimate,
        xs: Sequence[Followed],
        recipe: Any = None,
        first: Estimate | None = None,
    ) -> Result:
        """For steps that take each polynomial that is zero to zero."""
        size = max(size_of(x.terms) for x in xs)
        return Result(plain, single(plain, size, recipe, first=first)) if size else self._sum(plain)

    def _constant(self, value: int, level: int) -> Terms:
        """A known integer, and the error with which it is scaled, which is then known too."""
        least = Estimate(self.zero.values, noise.least_constant(self._params, level))
        error = single(least, 1, ("error", level), CONSTANT)
        rounding = noise.rounding(value, self._params, level)
        return dict.fromkeys(self._one, value) | dict.fromkeys(error, rounding)

    def _scalar(self, values: Interval) -> int | None:
        """The integer that a message is, if that is known and the message is a constant."""
        if self._estimator.slots:
            return _known(values)
        return _known(values[0]) if _known(values[1:]) == 0 else None

    def _is_centred(self, weight: int | None) -> bool:
        """A larger weight acts on the noise as its remainder does, and on the values as itself."""
        return weight is not None and 2 * abs(weight) < self._params.plain_modulus

    def negate(self, plain: Estimate, x: Followed, *, level: int) -> Result:
        return self._sum(plain, [(x.terms, -1)])

    def add(self, plain: Estimate, x: Followed, y: Followed, *, level: int) -> Result:
        return self._sum(plain, [(x.terms, 1), (y.terms, 1)])

    def minus_itself(self, plain: Estimate, x: Followed, *, level: int) -> Result:
        return self._sum(plain)

    def weighted_sum(
        self, plain: Estimate, xs: Sequence[Followed], weights: Interval, *, level: int
    ) -> Result:
        ends = zip(weights.low.tolist(), weights.high.tolist(), strict=True)
        known: list[Any] = [int(low) if low == high else None for low, high in ends]
        if not all(map(self._is_centred, known)):
            return self._derived(plain, xs)
        return self._sum(plain, zip((x.terms for x in xs), known, strict=True))

    def _plus(
        self, plain: Estimate, x: Followed, values: Interval, subtract: bool, level: int
    ) -> Result:
        if (value := self._scalar(values)) is not None:
            added = self._constant(value, level)
        else:
            estimate = Estimate(values, noise.plus_message(noise.NONE, self._params, level))
            added = single(estimate, 1, _recipe("message", values, level))
        return self._sum(plain, [(x.terms, 1), (added, -1 if subtract else 1)])

    def add_plaintext(self, plain: Estimate, x: Followed, y: Message, **options: Any) -> Result:
        return self._plus(plain, x, y.values, **options)

    def add_scalar(self, plain: Estimate, x: Followed, y: Interval, **options: Any) -> Result:
        return self._plus(plain, x, self._estimator.scalar_values(y), **options)

    def multiply_plaintext(self, plain: Estimate, x: Followed, y: Message, *, level: int) -> Result:
        if (value := self._scalar(y.values)) is not None and self._is_centred(value):
            return self._sum(plain, [(x.terms, value)])
        recipe = _recipe("times", y.values, spelled(x.terms))
        if not y.factor.random or all(z.period != CONSTANT for z, _ in x.terms):
            return self._derived(plain, [x], recipe)
        parts = [noise.NONE, noise.NONE]
        for (z, _), weight in x.terms.items():
            parts[z.period == CONSTANT] += z.estimate.noise.scaled(abs(weight))
        spread_out = noise.times_plaintext(parts[False], y.factor, self._params)

        def meeting(coefficient: float) -> Estimate:
            """Noise in the first coefficient alone meets just one of the plaintext's."""
            deviation = (spread_out + parts[True].scaled(coefficient)).deviation
            if deviation >= plain.noise.deviation - 1:
                return plain
            return Estimate(plain.values, plain.noise._replace(deviation=deviation))

        t = self._params.plain_modulus
        return self._derived(meeting(t / 2), [x], recipe, meeting(self._first_of(y.values)))

    def _first_of(self, slots: Interval) -> float:
        """Bounds the magnitude of a plaintext's first coefficient, which is its slots' mean."""
        t = self._params.plain_modulus
        if not np.array_equal(slots.low, slots.high):
            return t / 2
        mean = sum(map(int, slots.low)) * pow(self._params.degree, -1, t) % t
        return min(mean, t - mean)

    def _factor(self, x: Followed, size: int) -> noise.Operand:
        if size_of(x.terms) > 1 or x.values.magnitude.max() >= UNBOUNDED:
            return noise.Operand(x.noise, size)
        message = self._estimator.encode(x.values, slots=self._estimator.slots)
        return noise.Operand(x.noise, size, message.factor)

    def multiply(
        self, plain: Estimate, x: Followed, y: Followed, *, sizes: Any, square: bool, level: int
    ) -> Result:
        used = size_of(x.terms), size_of(y.terms)
        if 0 in used:
            return self._sum(plain)
        if 1 in used:
            first, second = map(self._factor, (x, y), sizes)
            plain &= Estimate(plain.values, noise.product(first, second, self._params, level))
        recipe = "product", level, sorted([spelled(x.terms), spelled(y.terms)])
        return Result(plain, single(plain, sum(used) - 1, recipe))

    def _switched(
        self, x: Followed, element: int, level: int, doublings: int = 0, period: int = 0
    ) -> Terms:
        """What a key switch adds, after the doublings that follow. It sees only the last mask."""
        size = 2 if element else 3
        last = spelled(x.terms, size)
        # Zero has no digits, and a division by one prime leaves it as it is.
        if not last and len(self._params.special_moduli) == 1:
            return {}
        recipe = ("switch", element, doublings, level, last) if self._one_set_of_keys else None
        return single(self._switching(level, doublings), size, recipe, period)

    def key_switch(
        self, plain: Estimate, x: Followed, *, element: int, key: Array | None, level: int
    ) -> Result:
        if key is None:
            return Result(plain, None)
        terms = moved(x.terms, element or 1, self._params.degree)
        return self._sum(plain, [(terms, 1), (self._switched(x, element, level), 1)])

    def gathered(
        self, plain: Estimate, x: Followed, first: Followed, *, doublings: int, level: int
    ) -> Result:
        """A sum over all the automorphisms is the same for a source under any of them."""
        degree = self._params.degree
        if 1 << doublings < degree:
            return Result(plain, x.terms)
        parts = []
        for (y, _), weight in first.terms.items():
            if y.period == CONSTANT:
                parts.append(({(y, 1): degree}, weight))
            else:
                parts.append((single(self._summed(y.first), y.size, y.name, CONSTANT), weight))
        # Each doubling switches a key, and the later ones sum what that adds over a group of Galois
        # elements: k doublings, over those that are 1 or -1 modulo 4N / 2^k. With none, it has no
        # such symmetry, which the period 0 says. The element 1, which has no key, names these
        # switches apart from those of `first` itself.
        for later_doublings in range(doublings):
            period = 4 * degree // 2**later_doublings if later_doublings else 0
            parts.append((self._switched(first, 1, level, later_doublings, period), 1))
        # The other coefficients cancel, which matters where they had more noise than the first.
        return self._sum(plain, parts, any(y.first is not y.estimate for y, _ in first.terms))

    def drop_prime(self, plain: Estimate, x: Followed, *, level: int) -> Result:
        return self._derived(plain, [x], ("drop", level, spelled(x.terms)))

    def shift(self, plain: Estimate, x: Followed, power: Interval, *, level: int) -> Result:
        return self._derived(plain, [x], _recipe("shift", power, spelled(x.terms)))

    def lookup(
        self, plain: Estimate, y: Followed, x: Followed, *, table: Table, level: int
    ) -> Result:
        """The terms of `y` bound its values only modulo t."""
        return Result(plain, single(plain, 2, ("lookup", spelled(y.terms), table)))

    def fused(self, plain: Estimate, x: Followed, *, level: int) -> Result:
        return self._derived(plain, [x])
