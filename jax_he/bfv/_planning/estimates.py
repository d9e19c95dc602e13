"""Each step of a planned function, on what is known about one ciphertext or plaintext."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jax_he._circuits.matrices import Tiling
from jax_he._rlwe.slots import slot_exponents
from jax_he._runtime.words import Array
from jax_he._tracing.intervals import EXACT, Interval
from jax_he._tracing.steps import Site
from jax_he.bfv._encoding import decode, decode_coefficients
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._plaintext import Plaintext, message_of
from jax_he.bfv._planning import diagonals, lookups, noise
from jax_he.bfv._planning.diagonals import Diagonal
from jax_he.bfv._planning.messages import Message
from jax_he.bfv._planning.noise import Factor, Noise
from jax_he.bfv._tables import Table


class Failure(NamedTuple):
    """Where a value first left its range or its budget. The earlier of two is the smaller."""

    time: int
    site: Site
    encoded: tuple[int, int, bool] | None = None  # the range, and whether it was encoded signed


@dataclasses.dataclass(frozen=True, eq=False)
class Estimate:
    """Of a ciphertext."""

    values: Interval  # [N]
    noise: Noise
    wrapped: Failure | None = None
    exhausted: Failure | None = None

    def __or__(self, other: "Estimate") -> "Estimate":
        failures = (
            earliest([self.wrapped, other.wrapped]),
            earliest([self.exhausted, other.exhausted]),
        )
        return Estimate(self.values | other.values, self.noise | other.noise, *failures)

    def __and__(self, other: "Estimate") -> "Estimate":
        """From two estimates of the same ciphertext."""
        return Estimate(self.values & other.values, self.noise & other.noise)


def earliest(failures: Sequence[Failure | None]) -> Failure | None:
    return min(filter(None, failures), default=None)


@functools.lru_cache(maxsize=8)
def _slots_of_odd_powers(degree: int) -> np.ndarray:
    return np.argsort(slot_exponents(degree))


def _merged(weights: Interval) -> list[Interval]:
    """Adds up the weights of terms that have equal bounds, as far as they pull the same way.

    Equal bounds are not equal values, so weights of opposite signs must not cancel.
    """
    positive, negative = weights.low >= 0, (weights.low < 0) & (weights.high <= 0)
    either = weights[~positive & ~negative]
    ends, counts = np.unique([either.low, either.high], axis=1, return_counts=True)
    return [weights[group].sum(0) for group in (positive, negative) if group.any()] + [
        Interval(low, high) * Interval.exactly(count)
        for low, high, count in zip(*ends, counts, strict=True)
    ]


class _Groups(NamedTuple):
    """The terms of a sum, by their bounds."""

    numbers: np.ndarray  # of each term's group
    values: Interval  # [groups, N]
    largest: np.ndarray  # magnitude in each group
    noises: np.ndarray  # [groups, 3]

    @classmethod
    def of(cls, terms: tuple[Estimate, ...]) -> "_Groups":
        distinct: dict[Estimate, int] = {}
        numbers = np.array([distinct.setdefault(term, len(distinct)) for term in terms])
        ends = [x.values.low for x in distinct], [x.values.high for x in distinct]
        values = Interval(*map(np.stack, ends))
        return cls(numbers, values, values.magnitude.max(1), np.array([x.noise for x in distinct]))

    def weighted(self, weights: Interval) -> Interval:
        low, high = self.values.low, self.values.high
        is_known = np.array_equal(weights.low, weights.high)
        if is_known and weights.magnitude @ self.largest[self.numbers] < EXACT / 2:
            up, down = (np.bincount(self.numbers, f(weights.low, 0)) for f in (np.fmax, np.fmin))
            sums = functools.partial(np.einsum, "i,ij->j")
            return Interval(sums(up, low) + sums(down, high), sums(up, high) + sums(down, low))
        order = np.argsort(self.numbers, kind="stable")
        members = np.split(order, np.bincount(self.numbers).cumsum()[:-1])
        parts = (self.values[i] * w for i, own in enumerate(members) for w in _merged(weights[own]))
        return functools.reduce(operator.add, parts)


@dataclasses.dataclass(frozen=True)
class Estimator:
    """The steps that tracing.py records. Values are bounded as slots, or else as coefficients.

    Whatever has no meaning in that encoding, such as a monomial shift of slots, is unbounded.
    """

    params: Parameters
    slots: bool
    signed: bool
    cancels: bool  # whether x - x counts as zero

    @property
    def _unbounded(self) -> Interval:
        return Interval.unbounded((self.params.degree,))

    @property
    def _random_factor(self) -> Factor:
        return Factor(self.params.degree * self.params.plain_modulus / 2, random=True)

    def zero(self) -> Estimate:
        return Estimate(Interval.exactly(np.zeros(self.params.degree, int)), noise.NONE)

    def _centred(self, values: Interval) -> np.ndarray:
        """The magnitudes of integers once they are reduced modulo t."""
        t = self.params.plain_modulus
        # Equal bounds are below 2^53, so their remainder is exact.
        remainder = np.where(values.low == values.high, values.magnitude, 0).astype(np.int64) % t
        reduced = np.where(values.low == values.high, np.minimum(remainder, t - remainder), t // 2)
        return np.minimum(values.magnitude, reduced)

    def encode(self, values: Interval, *, slots: bool, signed: bool = True) -> Message:
        degree = self.params.degree
        padded = values.moved(lambda end: np.pad(end, (0, degree - len(end))))
        if not slots:
            factor = Factor(float(self._centred(padded).sum()), random=False)
        elif padded.low.min() == padded.high.max():  # The same in all slots is a constant.
            factor = Factor(float(self._centred(padded[0])), random=False)
        else:
            factor = self._random_factor
        return Message(padded if slots == self.slots else self._unbounded, factor)

    def real_plaintext(self, words: Array, *, transformed: bool) -> Message:
        message = message_of(self.params, words) if transformed else words
        pt = Plaintext._make(params=self.params, _words=message, valid=np.True_)
        values = (decode if self.slots else decode_coefficients)(pt, signed=self.signed)
        return self.encode(Interval.exactly(np.asarray(values)), slots=self.slots)

    def diagonals(self, matrix: Interval, *, tiling: Tiling) -> np.ndarray:
        degree, messages = self.params.degree, np.empty(tiling.shape, object)
        if diagonals.is_summarised(tiling):
            for tile in range(len(messages)):
                messages[tile] = self._summarised(matrix[tile * degree :][:degree], tiling)
            return messages
        padded = matrix.moved(lambda end: np.pad(end, [(0, 1), (0, 1)]))
        for index in np.ndindex(tiling.shape):
            row, column = tiling.entry(*index, np.arange(degree))  # type: ignore[call-arg]
            entries = padded[np.minimum(row, tiling.rows), np.minimum(column, tiling.columns)]
            messages[index] = self.encode(entries, slots=True)
        return messages

    def _summarised(self, rows: Interval, tiling: Tiling) -> np.ndarray:
        ends, zeros = diagonals.extremes(rows, tiling), self.zero().values
        diagonal = functools.cache(lambda size, random: Diagonal(zeros, Factor(size, random), rows))
        random = ends.low != ends.high
        sizes = np.where(random, self._random_factor.largest, self._centred(ends))
        return np.asarray(np.frompyfunc(diagonal, 2, 1)(sizes, random))

    def matvec(
        self,
        y: Estimate,
        xs: Sequence[Estimate],
        diagonal: Diagonal,
        *,
        tiling: Tiling,
        level: int,
    ) -> Estimate:
        """Gives the product `y` its values."""
        if not self.slots:
            return Estimate(self._unbounded, y.noise)
        return Estimate(diagonals.product(diagonal.rows, [x.values for x in xs], tiling), y.noise)

    def lookup(self, y: Estimate, x: Estimate, *, table: Table, level: int) -> Estimate:
        """Gives the polynomial `y` of `x` the table's values, where `x` is within the domain."""
        if not self.slots:
            return Estimate(self._unbounded, y.noise)
        return Estimate(lookups.entries(table, x.values), y.noise)

    def encrypt(self, message: Message, *, level: int) -> Estimate:
        return Estimate(message.values, noise.fresh(self.params))

    def negate(self, x: Estimate, *, level: int) -> Estimate:
        return Estimate(-x.values, x.noise)

    def add(self, x: Estimate, y: Estimate, *, level: int) -> Estimate:
        return Estimate(x.values + y.values, x.noise + y.noise)

    def minus_itself(self, x: Estimate, *, level: int) -> Estimate:
        return self.zero() if self.cancels else Estimate(self.zero().values, x.noise + x.noise)

    def _plus(self, x: Estimate, values: Interval, subtract: bool, level: int) -> Estimate:
        total = x.values - values if subtract else x.values + values
        return Estimate(total, noise.plus_message(x.noise, self.params, level))

    def add_plaintext(self, x: Estimate, y: Message, *, subtract: bool, level: int) -> Estimate:
        return self._plus(x, y.values, subtract, level)

    def add_scalar(self, x: Estimate, y: Interval, *, subtract: bool, level: int) -> Estimate:
        return self._plus(x, self.scalar_values(y), subtract, level)

    def scalar_values(self, y: Interval) -> Interval:
        if self.slots:
            return y.moved(lambda end: np.broadcast_to(end, self.params.degree))
        return self.encode(y[None], slots=False).values

    def weighted_sum(self, terms: Sequence[Estimate], weights: Interval, *, level: int) -> Estimate:
        return self.linear(terms, weights, self._centred(weights))

    @functools.cached_property
    def _grouped(self) -> Callable[[tuple[Estimate, ...]], _Groups]:
        """The rows of a matrix all weigh the same terms."""
        return functools.lru_cache(maxsize=1)(_Groups.of)

    def linear(self, terms: Sequence[Estimate], weights: Interval, gains: np.ndarray) -> Estimate:
        """Terms with the same bounds are taken together, which makes large batches cheap."""
        if not terms:
            return self.zero()
        groups = self._grouped(tuple(terms))
        total = noise.weighted_sum(groups.noises, np.bincount(groups.numbers, gains))
        return Estimate(groups.weighted(weights), total)

    def _times(self, x: Interval, y: Interval) -> Interval:
        if self.slots:
            return x * y
        # A coefficient is a signed sum with one term for each coefficient of either factor.
        a, b = (Interval(-z.magnitude, z.magnitude) for z in (x, y))
        bounds = [p.sum(0) * q[q.high.argmax()] for p, q in ((a, b), (b, a))]
        return min(bounds, key=lambda bound: bound.high).moved(
            lambda end: np.broadcast_to(end, x.shape)
        )

    def multiply_plaintext(self, x: Estimate, y: Message, *, level: int) -> Estimate:
        values = self._times(x.values, y.values)
        return Estimate(values, noise.times_plaintext(x.noise, y.factor, self.params))

    def multiply(
        self, x: Estimate, y: Estimate, *, sizes: tuple[int, int], square: bool, level: int
    ) -> Estimate:
        values = x.values.squared() if square and self.slots else self._times(x.values, y.values)
        first, second = map(noise.Operand, (x.noise, y.noise), sizes)
        return Estimate(values, noise.product(first, second, self.params, level))

    def _from_powers(self, values: Interval, sources: np.ndarray) -> Interval:
        """Takes each coefficient from a power of X, where X^N = -1."""
        degree = self.params.degree
        return values[sources % degree].negated_where(sources % (2 * degree) >= degree)

    def automorphism(self, x: Estimate, element: int) -> Estimate:
        """Without the key switch. The element 0 stands for none."""
        degree = self.params.degree
        if element <= 1:
            return x
        if self.slots:
            sources = slot_exponents(degree) * element % (2 * degree)
            return Estimate(x.values[_slots_of_odd_powers(degree)[sources // 2]], x.noise)
        powers = np.arange(degree) * pow(element, -1, 2 * degree)
        return Estimate(self._from_powers(x.values, powers), x.noise)

    def key_switch(self, x: Estimate, *, element: int, key: Array | None, level: int) -> Estimate:
        values = self.automorphism(x, element).values
        return Estimate(values, noise.key_switch(x.noise, self.params, level, not element))

    def gathered(self, x: Estimate, first: Estimate, *, doublings: int, level: int) -> Estimate:
        return Estimate(x.values, noise.gathered(x.noise, doublings))

    def key_switch_alone(self, level: int, doublings: int) -> Estimate:
        """What one adds to a sum that then doubles that many times."""
        added = noise.key_switch(noise.NONE, self.params, level).scaled(1 << doublings)
        return Estimate(self.zero().values, noise.gathered(added, doublings))

    def over_automorphisms(self, x: Estimate) -> Estimate:
        """The sum under all of them, without the key switches."""
        degree = self.params.degree
        total = x.values.sum(0) if self.slots else x.values[0] * Interval.exactly(degree)
        summed = noise.gathered(x.noise.scaled(degree), degree.bit_length() - 1)
        return Estimate(self.scalar_values(total), summed)

    def fused(self, x: Estimate, *, level: int) -> Estimate:
        return x

    def flood(self, x: Estimate, *, level: int) -> Estimate:
        return Estimate(x.values, noise.flooded(x.noise, self.params, level))

    def cut(self, x: Estimate, *, level: int, dropped: tuple[int, int]) -> Estimate:
        return Estimate(x.values, noise.cut(x.noise, self.params, level, dropped))

    def drop_prime(self, x: Estimate, *, level: int) -> Estimate:
        return Estimate(x.values, noise.without_last_prime(x.noise, self.params, level))

    def shift(self, x: Estimate, power: Interval, *, level: int) -> Estimate:
        if self.slots:
            return Estimate(self._unbounded, x.noise)
        if power.low == power.high:
            steps = int(math.fmod(power.low, 2 * self.params.degree))
            values = self._from_powers(x.values, np.arange(self.params.degree) - steps)
        else:
            most = np.full(x.values.shape, x.values.magnitude.max())
            values = Interval(-most, most)
        return Estimate(values, x.noise)
