"""The server's half of a float program."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np

from jax_he import ckks
from jax_he._compile.reals import matrices, report, steps
from jax_he._compile.reals.codec import RealCodec, require_guards, require_shape
from jax_he._compile.reals.fitting import Fitted
from jax_he._compile.reals.layouts import GIB, Layout
from jax_he._compile.reals.lowering import Lowering
from jax_he._compile.reals.schedules import bits_of
from jax_he._compile.reals.steps import Input, Linear, Polynomial
from jax_he._compile.seam import Circuit
from jax_he._errors import MismatchError
from jax_he._ring.batched import concatenate, stack
from jax_he.ckks import _polynomials

Ciphertext = ckks.Ciphertext

# Groups of examples run together for as long as they take less than this, and otherwise in turn.
_WORKING_BYTES = 8 * GIB
_SIMULATED_NUMBERS = 1 << 23
_FAINT_SLOPE = 2.0**-16
# The largest result is above 1/4, so compressing takes at most 1/16 of the tolerance.
_ROUNDING_SHARE = 1 / 64


def codec_of(
    layout: Layout, units: np.ndarray, sizes: list[int], result_units: np.ndarray
) -> RealCodec:
    return RealCodec(
        params=layout.params,
        lanes=layout.lanes,
        groups=layout.groups,
        rotations=layout.rotations,
        relinearizes=any(not isinstance(step, Input | Linear) for step in layout.steps),
        inputs=layout.placements[: len(units)],
        units=units,
        result=layout.placements[-1],
        result_sizes=sizes,
        result_units=result_units,
        is_guarded=bool(steps.guards(layout.steps)),
    )


@dataclasses.dataclass(eq=False)
class RealCircuit(Circuit):
    layout: Layout
    codec: RealCodec
    summary: str
    rounding: float  # how far compressing the reply may move a register

    @classmethod
    def of(cls, fitted: Fitted, lowering: Lowering, layout: Layout, tolerance: float) -> Self:
        graph = lowering.graph
        units = np.array(lowering.units[: len(graph.inputs)], float)
        codec = codec_of(layout, units, [x.size for x in graph.outputs], lowering.result_units)
        rounding = _ROUNDING_SHARE * tolerance
        summary = report.summary(fitted, lowering, layout, codec, rounding)
        return cls(layout, codec, summary, rounding)

    def describe(self) -> str:
        return self.summary

    def prepare(self) -> Any:
        linear = (i for i, step in enumerate(self.layout.steps) if isinstance(step, Linear))
        return {i: matrices.prepared(self.layout, i) for i in linear}

    def simulate(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        program, normalised = self.layout.steps, self.codec.normalised(inputs)
        chunk, results = max(_SIMULATED_NUMBERS // sum(steps.sizes(program)), 1), []
        for start in range(0, len(inputs[0]), chunk):
            registers = steps.run(program, [x[start : start + chunk].T for x in normalised])
            require_guards(steps.guard_values(program, registers), start)
            results.append(registers[-1].T)
        return self.codec.split(np.concatenate(results))

    def evaluate(self, operands: Any, query: Any, keys: Any) -> Any:
        params, groups = self.layout.params, self.layout.groups
        require_shape(query, params, self.codec.query_shape, len(params.moduli))
        kinds = list(map(type, keys)) if isinstance(keys, tuple) else []
        if kinds != [ckks.PublicKey, ckks.EvaluationKeys] or any(
            key.shape or key.params != params for key in keys
        ):
            raise MismatchError("These keys are not for this program. Pass a client's `keys`.")
        pk, evaluation = keys
        most = max(_WORKING_BYTES // self.layout.working_bytes, 1)
        together = next(n for n in range(min(most, groups), 0, -1) if groups % n == 0)

        def answer(part: Ciphertext) -> ckks.CompressedCiphertext:
            result = _rerandomised(self._run(operands, part, evaluation), pk)
            return ckks.compress(result, tolerance=self.rounding)

        if together == groups:
            return answer(query)
        # Neighbouring groups run in turn, so a query that is sharded by groups stays so.
        parts = query.reshape(together, groups // together, -1).transpose(1, 0, 2)
        return jax.lax.map(answer, parts).transpose(1, 0, 2).reshape(groups, -1)

    def _run(self, operands: Any, query: Ciphertext, keys: Any) -> Ciphertext:
        layout, giants, start = self.layout, {}, 0
        registers: list[Ciphertext] = []
        for i, step in enumerate(layout.steps):
            given = [ckks.mod_switch(registers[k], layout.levels[i]) for k in step.sources]
            if isinstance(step, Input):
                result = query[:, start : (start := start + layout.placements[i].ciphertexts)]
            elif isinstance(step, Linear):
                result = matrices.product(layout, i, operands[i], concatenate(given, 1), keys)
            elif isinstance(step, Polynomial):
                result, giants[i] = _in_pieces(step, given[0], keys, layout.pieces(i))
            else:
                result = ckks.multiply(given[0], given[1], keys)
            registers.append(result)
        if not self.codec.is_guarded:
            return registers[-1]
        return concatenate([registers[-1], self._guard(giants, keys)[:, None]], 1)

    def _guard(self, giants: dict[int, Ciphertext], keys: Any) -> Ciphertext:
        """See steps.py. Every position gets the mean, so none shows a single value."""
        layout, guarded = self.layout, steps.guards(self.layout.steps)
        sums, weights, unused = [], [], 0.0
        for i in guarded:
            giant = ckks.mod_switch(giants[i], layout.params._least_level + 2)
            sums.append(ckks.inner_product(giant, giant, keys))
            index, period = placement = layout.placements[i]
            weights.append(period / (layout.guard_period * len(index) * len(guarded)))
            # An unused position holds 0, where T^2 is 1.
            unused += (placement.ciphertexts * period / len(index) - 1) / len(guarded)
        mean = np.array(weights) @ stack(sums) - unused / layout.guard_period
        return matrices.folded(mean, bits_of(layout.guard_period - 1), layout.lanes, keys)


def _polynomial(step: Polynomial, x: Ciphertext, keys: Any) -> tuple[Ciphertext, Ciphertext]:
    """Its value, and the T of its guard, which goes on from its last giant step."""
    giants: list[Ciphertext] = []
    series, slope = step.coefficients.copy(), step.coefficients[1]
    # Without its line, such a series is even. A slope that is too faint to multiply by stays in.
    has_line = len(series) > 3 and not series[3::2].any() and abs(slope) > _FAINT_SLOPE
    series[1] *= not has_line
    result = _polynomials.evaluate_chebyshev(x, series, keys, giants)
    if has_line:
        result = result + ckks.mod_switch(x, result.level + 1) * slope
    (giant,) = giants
    for _ in range(step.depth - 1, step.guard):
        giant = ckks.multiply(giant + giant, giant, keys) - 1
    return result, giant


def _in_pieces(step: Polynomial, x: Ciphertext, keys: Any, pieces: int) -> Any:
    """`_polynomial`, on a share of the ciphertexts at a time."""
    if pieces == 1:
        return _polynomial(step, x, keys)
    groups, count = x.shape
    even = x[:, np.arange(count + -count % pieces) % count] if count % pieces else x
    parts = even.reshape(groups, pieces, -1).transpose(1, 0, 2)
    results = jax.lax.map(lambda part: _polynomial(step, part, keys), parts)
    return [y.transpose(1, 0, 2).reshape(groups, -1)[:, :count] for y in results]


def _rerandomised(x: Ciphertext, pk: ckks.PublicKey) -> Ciphertext:
    """Plus a fresh encryption of zero, whose tag also shows whether the keys match the query."""
    zeros = ckks.encrypt(pk, ckks.encode(x.params, np.zeros((*x.shape, 1))))
    return x + zeros._dropped(x.level)._replace(scale=x.scale)
