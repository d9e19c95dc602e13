"""One function under one parameter set: trace it, bound every step, and find what fails."""

import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_he._errors import MismatchError, OperandTypeError, PlanError, RangeError
from jax_he._ops.tags import UNVOUCHED_MARGIN
from jax_he._ring import integers as _integers
from jax_he._ring.batched import is_value
from jax_he._ring.integer_array import INVALID, IntegerArray
from jax_he._ring.planning import planning
from jax_he._rlwe.keys import EvaluationKeys, PublicKey, SecretKey
from jax_he._rlwe.stand_in import StandInKeys, StandInPublicKey
from jax_he._runtime.words import is_traced
from jax_he._tracing.interpreter import Interpreter, as_interval, steps_of
from jax_he._tracing.intervals import Interval
from jax_he._tracing.steps import Site, Step
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._encoding import _slot_basis
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._planning import lookups, noise, tracing
from jax_he.bfv._planning.cancellation import MAX_BATCH, Follower
from jax_he.bfv._planning.estimates import Estimate, Estimator, Failure, earliest
from jax_he.bfv._planning.inputs import Encodable, Encrypted, Input, Integers
from jax_he.bfv._planning.terms import Followed, shared_bounds
from jax_he.bfv._planning.tracing import PlannedCiphertext

_INPUTS = Site("inputs", "", 0)
_RESULTS = Site("results", "", 0)


def _require_uncut(leaf: Any) -> None:
    if not isinstance(leaf, np.ndarray | np.generic | jax.Array) or is_traced(leaf):
        return
    narrowed = jax.dtypes.canonicalize_dtype(leaf.dtype)
    if leaf.dtype.kind in "iu" and narrowed != leaf.dtype:
        values = np.asarray(leaf)
        if (cut := values.astype(narrowed) != values).any():
            raise RangeError(
                f"An argument holds {_integers.first_where(values, cut)}, which jit would cut to "
                "32 bits, since x64 is off. Pass it as he.integers(x), or turn x64 on."
            )


@dataclasses.dataclass(frozen=True)
class Problem:
    """A function, its arguments, and what its results must meet."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    signed: bool
    wrap: bool
    min_budget: int
    parties: int = 1
    checks_domains: bool = True  # of lookups; a compiler has proved those itself

    def __post_init__(self) -> None:
        for leaf in self.leaves:
            if isinstance(leaf, Ciphertext | SecretKey):
                raise OperandTypeError(
                    f"bfv.plan got {leaf!r}, but takes no ciphertext or secret key. Describe a "
                    "ciphertext as bfv.Encrypted(shape, low, high)."
                )
            _require_uncut(leaf)
        if not any(isinstance(leaf, Encrypted) or leaf is PublicKey for leaf in self.leaves):
            raise OperandTypeError(
                "bfv.plan got no encrypted argument. Describe each as bfv.Encrypted(shape, low, "
                "high), and pass the class bfv.EvaluationKeys for the keys."
            )

    @functools.cached_property
    def leaves(self) -> list[Any]:
        return jax.tree.leaves(self.arguments, is_value)

    @property
    def encodables(self) -> list[Encodable]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Encodable)]

    @property
    def slots(self) -> bool:
        """Whether values are bounded as slots. The first encrypted argument decides."""
        encrypted = [leaf for leaf in self.encodables if isinstance(leaf, Encrypted)]
        return not (encrypted and encrypted[0].coefficients)

    def call(self, replace: Callable[[Any], Any]) -> Any:
        """Calls the function, with each leaf of the arguments replaced."""
        return self.function(*jax.tree.map(replace, self.arguments, is_leaf=is_value))


class Row(NamedTuple):
    """The worst of all the ciphertexts that one call in the source makes."""

    low: int
    high: int
    budget: int

    def __or__(self, other: "Row") -> "Row":
        return Row(
            min(self.low, other.low), max(self.high, other.high), min(self.budget, other.budget)
        )


def _least_modulus(low: int, high: int, signed: bool) -> float:
    if signed:
        return max(1 - 2 * low, 2 * high)
    return high + 1 if low >= 0 else math.inf


def _core_values(array: Any, rank: int) -> np.ndarray:
    """An object for each element of the batch. Equal ones are mostly the same object."""
    objects = np.empty(array.shape[: len(array.shape) - rank], object)
    known: dict[Any, Any] = {}
    for index in np.ndindex(objects.shape):
        if isinstance(array, Interval):
            value = array[index]
            objects[index] = known.setdefault((value.low.tobytes(), value.high.tobytes()), value)
        elif array.dtype == object:
            objects[index] = known.setdefault(terms := tuple(array[index]), terms)
        else:
            objects[index] = array[index]
    return objects


def _has_one_set_of_keys(problem: Problem, switches: Sequence[dict[str, Any]]) -> bool:
    """Stand-ins have empty keys that all look alike, so the arguments are counted too."""
    given = [x for x in problem.leaves if x is EvaluationKeys or isinstance(x, EvaluationKeys)]
    used = {
        (options["element"], id(key) if key.size else None)
        for options in switches
        if (key := options["key"]) is not None
    }
    return len(given) <= 1 and len(used) == len({element for element, _ in used})


class Analysis:
    """Made by running the whole analysis.

    Attributes:
      rows: for each call in the source, in order, and for the inputs and the results.
      least_modulus: the smallest t that holds all that is encoded and, unless it may wrap, decoded.
      keys: the Galois elements that the function uses, with 0 for relinearization.
      wrapped, exhausted: what first makes a result wrap, and run out of noise budget.
      min_budget: the bits of noise budget that the results must keep.
    """

    def __init__(self, problem: Problem, params: Parameters) -> None:
        self.problem, self.params = problem, params
        inputs = [leaf for leaf in problem.leaves if isinstance(leaf, Input)]
        program = self._trace(inputs)
        self.steps = list(steps_of(program.eqns))
        switches = [step.options for step in self.steps if step.name == "key_switch"]
        self.keys = {options["element"] for options in switches}
        self._one_set_of_keys = _has_one_set_of_keys(problem, switches)

        # Smudging is sized by the ciphertext's own estimate, which sees nothing cancel.
        smudging = noise.smudging_budget(params)
        self._walk(program, inputs, max(problem.min_budget, smudging), cancels=not smudging)
        # Decryption goes by the ciphertext's own noise estimate, which sees nothing cancel. Where
        # that cannot vouch for a result, the result needs a margin.
        if not self.exhausted and self.outcome.budget <= UNVOUCHED_MARGIN:
            unaided = copy.copy(self)
            unaided._walk(program, inputs, 1, cancels=False)
            if unaided.exhausted or self._gathers_under_unknown_keys():
                self._walk(program, inputs, UNVOUCHED_MARGIN + 1, cancels=True)

    def _gathers_under_unknown_keys(self) -> bool:
        keys = [x for x in self.problem.leaves if isinstance(x, EvaluationKeys | PublicKey)]
        unknown = any(not x._stands_in and not np.all(x._fingerprint) for x in keys)
        return unknown and any(step.name == "gathered" for step in self.steps)

    def _walk(self, program: Any, inputs: Sequence[Input], min_budget: int, cancels: bool) -> None:
        self.min_budget = min_budget
        self.rows: dict[Site, Row] = {}
        self.least_modulus: float = 2
        self.wrapped: Failure | None = None
        self.exhausted: Failure | None = None
        self._clock = itertools.count()
        self._estimator = Estimator(self.params, self.problem.slots, self.problem.signed, cancels)
        self._follower = Follower(self._estimator, self._one_set_of_keys)
        self._interpreter = Interpreter(self._take_step, self._follower.zero)
        # Nothing here belongs to a program that is being traced, or to the function's context.
        with jax.ensure_compile_time_eval(), jax.enable_x64(True):
            outputs = self._interpreter.run(program, list(map(self._initial, inputs)))
        for result, marks in zip(self.results, outputs, strict=True):
            for estimate in dict.fromkeys(self._interpreter.as_objects(marks).flat):
                self._finish(estimate, result.level)

    def _trace(self, inputs: Sequence[Input]) -> Any:
        params = self.params
        for spec in self.problem.encodables:
            _integers.require_room(spec._shape, params.degree, f"The {type(spec).__name__} values")
            if not spec.coefficients:
                _slot_basis(params)

        def traced(*arrays: jax.Array) -> list[Any]:
            remaining = iter(arrays)

            def stand_in(leaf: Any) -> Any:
                if leaf is EvaluationKeys or leaf is PublicKey:
                    kind = StandInKeys if leaf is EvaluationKeys else StandInPublicKey
                    return kind._make(params=params)
                if isinstance(leaf, Encrypted):
                    return PlannedCiphertext._fresh(params, _marks=next(remaining))
                if isinstance(leaf, Encodable):
                    return tracing.planned_plaintext(params, next(remaining))
                if not isinstance(leaf, Integers):
                    return leaf
                return IntegerArray._of(next(remaining)) if leaf._would_be_cut else next(remaining)

            with jax.enable_x64(x64):
                returned = jax.tree.leaves(self.problem.call(stand_in), is_value)
            self.results = [x for x in returned if isinstance(x, PlannedCiphertext)]
            if not self.results:
                raise MismatchError(
                    "The function returns no ciphertext that it computed from its arguments, so "
                    "there is nothing to plan. Return them in tuples, lists or dictionaries."
                )
            return [x._marks for x in self.results]

        types = [
            jax.ShapeDtypeStruct(spec._shape, spec._dtype)
            if isinstance(spec, Integers)
            else jax.ShapeDtypeStruct(spec._shape[:-1], np.uint32)
            for spec in inputs
        ]
        x64 = jax.enable_x64.value
        with planning(tracing.Planner(params)), jax.enable_x64(True):
            return jax.make_jaxpr(traced)(*types)

    def _initial(self, spec: Input) -> Any:
        bounds, shape = spec._bounds, spec._shape
        if not isinstance(spec, Encodable):
            return bounds.moved(lambda end: np.broadcast_to(end, shape))
        values = bounds.moved(lambda end: np.broadcast_to(end, end.shape[:-1] + shape[-1:]))
        options = {"signed": self.problem.signed, "slots": not spec.coefficients}
        marks = self._take_step(Step("encode", options, (1,), (), _INPUTS), [values])
        if isinstance(spec, Encrypted):
            step = Step("encrypt", {"level": len(self.params.moduli)}, (0,), (), _INPUTS)
            marks = self._take_step(step, [marks])
            if self._estimator.cancels and math.prod(shape[:-1]) <= MAX_BATCH:
                follow = np.frompyfunc(self._follower.input, 1, 1)
                return np.asarray(follow(np.broadcast_to(marks, shape[:-1])), object)
        return np.broadcast_to(marks, shape[:-1])

    def _take_step(self, step: Step, operands: list[Any]) -> Any:
        if step.name == "integers":
            return as_interval(operands[0] if operands else step.options["constant"])
        if step.name == "require_valid":
            if not as_interval(operands[0]).high.all():
                raise PlanError(f"{step.site.file}, line {step.site.line}: {INVALID}")
            return operands[0]
        if step.name == "real_plaintext" and isinstance(operands[0], Interval):
            raise PlanError("A plaintext is chosen by unknown integers. Describe it as Encoded.")
        if step.name == "encode":
            self._require_encodable(operands[0], step)
        if step.name == "lookup" and self.problem.checks_domains:
            self._require_within_domain(self._interpreter.as_objects(operands[1]), step)
        arrays = []
        for operand, rank in zip(operands, step.ranks, strict=True):
            if step.name != "real_plaintext" and not isinstance(operand, Interval):
                operand = self._interpreter.as_objects(operand)
            plain = not rank and not isinstance(operand, Interval)
            arrays.append(operand if plain else _core_values(operand, rank))

        together = np.broadcast(*arrays)
        results = np.empty((together.size, *step.core), object)
        for position, result in enumerate(self._results(step, together)):
            results[position] = result
        return results.reshape(together.shape + step.core)

    def _results(self, step: Step, batch: np.broadcast) -> Iterator[Any]:
        """Elements with the same bounds share the work, and the object that holds the result."""
        method = getattr(self._estimator, step.name)
        plains: dict[Hashable, Any] = {}
        checked: dict[Estimate, Estimate] = {}
        unfollowed: dict[tuple[int, ...], Any] = {}
        for operands in batch:
            if (key := tuple(map(id, operands))) in unfollowed:
                yield unfollowed[key]
                continue
            shared = list(map(shared_bounds, operands))
            alike = tuple(x if isinstance(x, tuple) else id(x) for x in shared)
            if alike not in plains:
                plains[alike] = method(*shared, **step.options)
            result, terms = plains[alike], None
            if isinstance(result, Estimate):
                if self._estimator.cancels and batch.size <= MAX_BATCH:
                    result, terms = self._follower.step(step, result, operands, batch.size)
                if result not in checked:
                    checked[result] = self._checked(result, shared, step)
                result = checked[result]
            if terms is None:
                unfollowed[key] = result
            yield result if terms is None else Followed.of(result, terms)

    def _require_encodable(self, values: Interval, step: Step) -> None:
        encoded = *values.extremes, step.options["signed"]
        self.least_modulus = max(self.least_modulus, _least_modulus(*encoded))
        if _least_modulus(*encoded) > self.params.plain_modulus:
            self.wrapped = self.wrapped or Failure(next(self._clock), step.site, encoded)

    def _require_within_domain(self, inputs: np.ndarray, step: Step) -> None:
        for x in dict.fromkeys(inputs.flat):
            lookups.require_within(step.options["table"].domain, x.values, step.site)

    def _add_row(self, site: Site, estimate: Estimate, level: int, shown: bool = True) -> Row:
        row = Row(*estimate.values.extremes, noise.budget(estimate.noise, self.params, level))
        listed = row if shown else Row(0, 0, row.budget)
        self.rows[site] = self.rows.get(site, listed) | listed
        return row

    def _checked(self, result: Estimate, operands: Sequence[Any], step: Step) -> Estimate:
        """Blames a step, or what it inherits. Values may wrap on the way, if they come back."""
        level = step.options["level"] - (step.name == "drop_prime")
        # A lookup's powers wrap by design.
        shown = step.site.operation != "lookup" or step.name == "lookup"
        low, high, budget = self._add_row(step.site, result, level, shown)
        groups = (x if isinstance(x, tuple) else (x,) for x in operands)
        parents = [x for group in groups for x in dict.fromkeys(group) if isinstance(x, Estimate)]
        here, wrapped, exhausted = Failure(next(self._clock), step.site), None, None
        if _least_modulus(low, high, self.problem.signed) > self.params.plain_modulus:
            wrapped = earliest([here, *(x.wrapped for x in parents)])
        if budget < self.min_budget:
            exhausted = earliest([here, *(x.exhausted for x in parents)])
        return dataclasses.replace(result, wrapped=wrapped, exhausted=exhausted)

    def _finish(self, result: Estimate, level: int) -> None:
        low, high, _ = self._add_row(_RESULTS, result, level)
        self.exhausted = earliest([self.exhausted, result.exhausted])
        if not self.problem.wrap:
            needed = _least_modulus(low, high, self.problem.signed)
            self.least_modulus = max(self.least_modulus, needed)
            self.wrapped = earliest([self.wrapped, result.wrapped])

    @property
    def outcome(self) -> Row:
        """Of all the results together."""
        level = min(result.level for result in self.results)
        return self.rows.get(_RESULTS) or Row(0, 0, noise.budget(noise.NONE, self.params, level))
