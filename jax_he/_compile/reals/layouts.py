"""A program with its parameters and the places of its examples and elements, and what that costs.

With one lane, an example is packed into few ciphertexts. With a lane for every slot, each element
has a ciphertext, and a linear step is `matrix @ ciphertexts`, with no rotation. Between the two,
several examples share the diagonals of a packed one.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from jax_he import ckks
from jax_he._compile.reals import costs, steps
from jax_he._compile.reals.plans import Plan
from jax_he._compile.reals.positions import Placement, bits_of, power_of_two
from jax_he._compile.reals.schedules import Schedule, sum_stages
from jax_he._compile.reals.steps import Bootstrap, Check, Input, Linear, Polynomial, Product, Step

GIB = 1 << 30
_POLYNOMIAL_BYTES = 6 * GIB
# In key switches: moving a ciphertext, one weight of `matrix @ ciphertexts`, and a rescale.
_CIPHERTEXT_COST, _WEIGHT_COST = 0.5, 0.002
# A matrix with at most this many weights in a row picks its operands, and is not stored whole.
FEW_WEIGHTS = 4
# A diagonal is stored for a period of at least so many slots.
LEAST_PERIOD = 8
# So many complex bootstraps of a group run at once, and each holds so many of its top ciphertexts.
MOST_PAIRS, _HELD_BY_BOOTSTRAP = 4, 40
# The kernels' scratch, in ciphertexts of the top level.
_SCRATCH = 64


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    steps: Sequence[Step]
    params: ckks.Parameters
    lanes: int
    groups: int  # of as many examples as there are lanes
    placements: list[Placement]
    plans: dict[int, Plan]  # of the linear steps, if it is packed

    @property
    def is_packed(self) -> bool:
        return self.lanes < self.params.slots

    @functools.cached_property
    def counts(self) -> list[int]:
        """Of each register's ciphertexts, in a group."""
        return [x.ciphertexts for x in self.placements]

    @functools.cached_property
    def levels(self) -> list[int]:
        """At which each step takes its operands."""
        return [self.params._least_level + left for left in steps.depths_left(self.steps)[0]]

    @functools.cached_property
    def result_levels(self) -> list[int]:
        top = len(self.params.moduli)
        return [
            top if isinstance(step, Input | Bootstrap) else level - step.depth
            for step, level in zip(self.steps, self.levels, strict=True)
        ]

    @functools.cached_property
    def guard_period(self) -> int:
        return max((self.placements[i].period for i in steps.watchers(self.steps)), default=1)

    @functools.cached_property
    def rotations(self) -> list[int]:
        """In slots."""
        found = set().union(
            *sum_stages(bits_of(self.guard_period - 1)), *(x.rotations for x in self.plans.values())
        )
        return [step * self.lanes for step in sorted(found)]

    @property
    def relinearizes(self) -> bool:
        return any(isinstance(step, Product | Polynomial | Check) for step in self.steps)

    @property
    def conjugates(self) -> bool:
        """To part two real ciphertexts that were bootstrapped as one."""
        return any(type(x) is Bootstrap and self.counts[i] > 1 for i, x in enumerate(self.steps))

    def pieces(self, i: int) -> int:
        """A polynomial holds many powers at once, so it takes a large register in pieces."""
        count, each = self.counts[i], 16 * self.levels[i] * self.params.degree
        needed = count * 2 * costs.products(self.steps[i]) * each / _POLYNOMIAL_BYTES
        return min(power_of_two(math.ceil(needed) or 1), count)

    def _row_weights(self, step: Linear) -> int:
        """Of a matrix that takes its operands as ciphertexts."""
        most = int(np.diff(step.matrix.indptr).max())
        return most if most <= FEW_WEIGHTS else step.matrix.shape[1]

    def time(self, i: int, level: int) -> float:
        """Of a step at a level, for all groups and rounds, in microseconds."""
        step, count, params = self.steps[i], self.counts[i], self.params
        if isinstance(step, Bootstrap):
            once = costs.of_bootstraps(self.groups, count)
        elif isinstance(step, Product | Polynomial | Check):
            once = costs.of_products(params, step, level, count * self.groups)
        elif i in self.plans:
            switches, rounds, _ = self.plans[i].cost
            own = (switches + count * _CIPHERTEXT_COST) * self.groups
            once = costs.switches(params, level, own, rounds + 1)
        elif isinstance(step, Linear):
            weights = self._row_weights(step)
            each = _CIPHERTEXT_COST if weights <= FEW_WEIGHTS else _WEIGHT_COST
            own = count * (weights * each + _CIPHERTEXT_COST)
            once = costs.switches(params, level, own * self.groups, 1)
        else:
            moved = count * self.groups * isinstance(step, Input | steps.Item)
            once = costs.switches(params, level, moved * _CIPHERTEXT_COST, 0)
        return once * self.repeats[i]

    @functools.cached_property
    def repeats(self) -> list[int]:
        return steps.repeats(self.steps)

    @functools.cached_property
    def times(self) -> list[float]:
        return list(map(self.time, range(len(self.steps)), self.levels))

    def _held_by_part(self, own: Schedule, level: int) -> int:
        working, sums = level + len(self.params.special_moduli), math.prod(own.shape[:2])
        if own.is_fused:
            babies = own.shape[-1] // len(own.stages[-1]) * (level + sums * working)
        else:
            picked = 0 if own.operands is None else own.operands.size
            babies = (own.inputs * (working + level) + picked * level) * len(own.babies)
        return babies + 2 * sums * level

    def _held_rows(self, i: int) -> float:
        """Pairs of rows that a step holds at once, for a group."""
        step, count, level = self.steps[i], self.counts[i], self.levels[i]
        if isinstance(step, Bootstrap):
            primes = len(self.params._chain.basis.moduli) + len(self.params.bootstrap_moduli)
            return min(math.ceil(count / 2), MOST_PAIRS) * _HELD_BY_BOOTSTRAP * primes
        if i in self.plans:
            return max(
                (self._held_by_part(own, level) for _, own in self.plans[i].parts), default=0
            )
        if isinstance(step, Linear):
            weights = self._row_weights(step)
            return level * (
                2 * count * (weights + 1) if weights <= FEW_WEIGHTS else weights + 2 * count
            )
        return level * count * (1 + 2 * costs.products(step) / self.pieces(i))

    @functools.cached_property
    def peaks(self) -> np.ndarray:
        """The bytes of a group during each step: its own, and those of the live registers."""
        rows = np.array([self._held_rows(i) for i in range(len(self.steps))], float)
        for i, readers in enumerate(steps.readers(self.steps)):
            last = len(rows) if isinstance(self.steps[i], Input) else max(readers, default=i)
            rows[i : last + 1] += self.counts[i] * self.result_levels[i]
        return rows * 16 * self.params.degree

    @functools.cached_property
    def stores(self) -> np.ndarray:
        """The bytes of each step's encoded weights."""
        words = np.zeros(len(self.steps))
        for i, step in enumerate(self.steps):
            if i in self.plans:
                for _, own in self.plans[i].parts:
                    period = max(own.width * self.lanes, LEAST_PERIOD)
                    primes = self.levels[i] + own.is_fused * len(self.params.special_moduli)
                    words[i] += math.prod(own.shape) * 2 * period * primes
                words[i] += self.counts[i] * 2 * self.params.degree * self.levels[i]  # the bias
            elif isinstance(step, Linear):
                words[i] = 4 * self.counts[i] * self._row_weights(step) * self.levels[i]
        return 8 * words

    @property
    def working_bytes(self) -> int:
        """Of one group, at the peak."""
        return int(self.peaks.max())

    @property
    def stored_bytes(self) -> int:
        return int(self.stores.sum())

    @property
    def key_digits(self) -> int:
        """Of all keys but those for bootstrapping. Each is a pair of polynomials."""
        count = len(self.rotations) + self.relinearizes + self.conjugates
        return count * math.ceil(len(self.params.moduli) / len(self.params.special_moduli))

    @property
    def key_bytes(self) -> int:
        """On the device."""
        params = self.params
        own = self.key_digits * len(params._chain.basis.moduli) * 16 * params.degree
        return own + (ckks.bootstrapping_bytes(params) if params.bootstrap_moduli else 0)

    @property
    def running_bytes(self) -> int:
        """All but the keys, with one group at a time."""
        inputs = sum(
            n for n, step in zip(self.counts, self.steps, strict=True) if type(step) is Input
        )
        fresh = 16 * self.params.degree * len(self.params.moduli)
        return self.stored_bytes + self.working_bytes + (inputs * self.groups + _SCRATCH) * fresh

    @property
    def bytes(self) -> int:
        return self.key_bytes + self.running_bytes
