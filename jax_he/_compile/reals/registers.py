"""The steps of a program as they are being made, with what is known of each register."""

from typing import Any

import numpy as np
import scipy

from jax_he._compile.nodes import refusal
from jax_he._compile.private import Private
from jax_he._compile.reals import simulation, steps
from jax_he._compile.reals.affine import ANCHOR_BITS, NO_ANCHOR, Affine
from jax_he._compile.reals.listing import Hint
from jax_he._compile.reals.steps import Step
from jax_he._compile.sites import UNKNOWN, Site

_LARGEST = 1e100

Units = tuple[float, float]  # the user's value is `[0] * register + [1]`


class Registers:
    """Each list has an entry for each step, but `input_units` for each input."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.hints: list[Hint] = []
        # [size, examples], with exact functions. In a loop, each round has a block of columns.
        self.samples: list[np.ndarray] = []
        self.input_units: list[Units] = []
        self._bounds: list[tuple[np.ndarray, np.ndarray]] = []  # for any input that passes
        self._rounds = 1  # of the loop that is being made
        # Families that only hold what the client sends, and that no step has read so far.
        self._unread: set[int] = set()
        # Registers that have been made, by what they hold. A loop's own end with it.
        self._known: dict[Any, Any] = {}

    def _add(
        self, step: Step, hint: Hint, values: np.ndarray, bounds: tuple, units: Units = (1, 0)
    ) -> Affine:
        """Returns the new register, in the user's units."""
        least, most = float(values.min()), float(values.max())
        if not all(abs(x) < _LARGEST for x in (least, most, units[0])):
            problem = "A value is not finite on the samples"
            raise refusal(hint.site, problem, "Check the weights, and the range of the inputs")
        size, (unit, middle) = len(values), units
        low, high = (np.broadcast_to(np.clip(x, -_LARGEST, _LARGEST), size) for x in bounds)
        if not isinstance(step, steps.Item):
            self._unread -= {self.hints[k].family for k in step.sources}
        self.hints.append(
            hint._replace(
                bound=float(max(-low.min(), high.max())),
                peak=max(-least, most),
                unit=unit,
                span=hint.span or (unit * least + middle, unit * most + middle),
            )
        )
        self.steps.append(step)
        self.samples.append(values)
        self._bounds.append((low, high))
        return Affine.of_register(len(self.steps) - 1, size).scaled(*units)

    def _family(self, register: int) -> int:
        return self.hints[register].family

    def _join(self, unread: int, family: int) -> None:
        """A client can put its values anywhere, so they go where they will be needed."""
        self._unread.remove(unread)
        for i, hint in enumerate(self.hints):
            if hint.family == unread:
                self.hints[i] = hint._replace(family=family, shape=())
            elif hint.rows and hint.rows[1] == unread:
                self.hints[i] = hint._replace(rows=(hint.rows[0], family))

    def input(self, private: Private, examples: np.ndarray, is_centred: bool) -> Affine:
        """The client maps the range into ±1. Unless `is_centred`, zero stays zero if it can."""
        low, high = private.low, private.high
        if not is_centred and low <= 0 <= high:
            low, high = min(low, -high), max(high, -low)
        half, middle = (high - low) / 2 or 1, (high + low) / 2
        values = (examples.reshape(len(examples), -1).T.astype(float, "C") - middle) / half
        alike = (x.family for x in self.hints if x.shape == private.shape)
        self._unread.add(family := next(alike, len(self.steps)))
        hint = Hint(UNKNOWN, family, span=(private.low, private.high), shape=private.shape)
        self.input_units.append((half, middle))
        bounds = (private.low - middle) / half, (private.high - middle) / half
        return self._add(steps.Input(len(values)), hint, values, bounds, (half, middle))

    def _sampled_register(self, register: int) -> np.ndarray:
        """One from before a loop is the same in each round."""
        values, columns = self.samples[register], self._rounds * self.samples[0].shape[1]
        return values if values.shape[1] == columns else np.tile(values, self._rounds)

    def sampled(self, x: Affine) -> np.ndarray:
        total = np.zeros((x.size, self._rounds * self.samples[0].shape[1])) + x.bias[:, None]
        for register, matrix in x.terms.items():
            total += simulation.times(matrix, self._sampled_register(register))
        return total

    def bounded(self, x: Affine) -> tuple[np.ndarray, np.ndarray]:
        middle, radius = x.bias, np.zeros(x.size)
        for register, matrix in x.terms.items():
            low, high = self._bounds[register]
            middle = middle + matrix @ ((high + low) / 2)
            radius += abs(matrix) @ ((high - low) / 2)
        return middle - radius, middle + radius

    def _join_siblings(self, terms: dict[int, Any]) -> None:
        """What meets another register element by element is placed like it."""
        for register, matrix in terms.items():
            for other, own in terms.items() if self._family(register) in self._unread else ():
                pairs = (matrix.indptr, own.indptr), (matrix.indices, own.indices)
                is_alike = matrix.shape == own.shape and all(np.array_equal(*x) for x in pairs)
                if is_alike and self._family(other) not in self._unread:
                    self._join(self._family(register), self._family(other))
                    break

    def linear(
        self,
        x: Affine,
        site: Site,
        units: Units | None = None,
        family: int | None = None,
        values: np.ndarray | None = None,
    ) -> Affine:
        """Puts a value into a register of its own. `values` are its samples, if they are known."""
        values = self.sampled(x) if values is None else values
        unit, middle = units or (self.magnitude(x, values), 0)
        own = x.scaled(1 / unit, -middle / unit)
        for matrix in own.terms.values():
            matrix.sum_duplicates()
        terms = {register: matrix for register, matrix in own.terms.items() if matrix.nnz}
        self._join_siblings(terms)
        blocks = list(terms.values()) or [scipy.sparse.csr_array((x.size, 0))]
        anchors, start = np.full(x.size, NO_ANCHOR), 0
        for register, term in terms.items():
            mine = own.anchors >> ANCHOR_BITS == register
            anchors[mine] = start + own.anchors[mine] % (1 << ANCHOR_BITS)
            start += term.shape[1]
        step = steps.Linear(tuple(terms), scipy.sparse.hstack(blocks, format="csr"), own.bias)
        hint = Hint(x.site or site, len(self.steps) if family is None else family, anchors=anchors)
        return self._add(step, hint, (values - middle) / unit, self.bounded(own), (unit, middle))

    def magnitude(self, x: Affine, values: np.ndarray | None = None) -> float:
        """On the samples, or if it vanishes there, in any input."""
        values = self.sampled(x) if values is None else values
        return float(abs(values).max() or np.abs(self.bounded(x)).max() or 1)

    def _factor(self, x: Affine, site: Site, family: int | None) -> tuple[int, np.ndarray, Affine]:
        """As `factors * register + bias`, with the register in a given family."""
        found = x.diagonal()
        if found and family not in (None, own := self._family(found[0])):
            assert family is not None
            if own in self._unread:
                self._join(own, family)
            else:  # The register itself moves, so that all that is made of it can share the copy.
                if (key := (found[0], family)) not in self._known:
                    whole = Affine.of_register(found[0], x.size)
                    self._known[key] = self.linear(whole, site, (1, 0), family)
                x = self._known[key].scaled(found[1], x.bias)
        elif not found:
            if (x, family) not in self._known:
                self._known[x, family] = self.linear(x, site, None, family)
            x = self._known[x, family]
        register, (matrix,) = next(iter(x.terms)), x.terms.values()
        return register, matrix.diagonal(), x

    def _is_settled(self, x: Affine) -> int:
        """How well its register suits a product as it is placed."""
        found = x.diagonal()
        return 1 + (self._family(found[0]) not in self._unread) if found else 0

    def product(self, x: Affine, y: Affine, site: Site) -> Affine:
        """(a r + b) (c s + d) takes only the product of the registers r and s."""
        if not x.terms or not y.terms:
            return x.scaled(y.bias) if x.terms else y.scaled(x.bias)
        is_square, ranks = x is y, (self._is_settled(x), self._is_settled(y))
        for order in () if any(ranks) else (x.order(), y.order()):
            if order is not None:  # A factor is a register, but shuffled, as by a transpose.
                first = x.taken(order)
                both = self.product(first, first if is_square else y.taken(order), site)
                return both.taken(np.argsort(order))
        x, y = (y, x) if ranks[1] > ranks[0] else (x, y)
        r, a, x = self._factor(x, site, None)
        s, c, y = (r, a, x) if is_square else self._factor(y, site, self._family(r))
        if (key := frozenset([r, s])) not in self._known:
            corners = np.array([p * q for p in self._bounds[r] for q in self._bounds[s]])
            bounds = corners.min(0).clip(0) if r == s else corners.min(0), corners.max(0)
            values = self._sampled_register(r) * self._sampled_register(s)
            hint = Hint(site, self._family(r))
            self._known[key] = self._add(steps.Product((r, s)), hint, values, bounds)
        both = self._known[key].scaled(a * c, -x.bias * y.bias)
        return both + x.scaled(y.bias) + y.scaled(x.bias)
