"""Runs a function under one parameter set, and predicts its error."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jax_he._errors import Fault, PlanError
from jax_he._ops.logarithms import BIT, ONE
from jax_he._ops.tags import Fields
from jax_he._ring.batched import is_value
from jax_he._rlwe.keys import EvaluationKeys, PublicKey
from jax_he._rlwe.stand_in import StandInKeys
from jax_he.ckks import _sharing
from jax_he.ckks._ciphertext import Ciphertext
from jax_he.ckks._encoding import encode, largest_value
from jax_he.ckks._ops import clear, floats, verdict
from jax_he.ckks._ops.verdict import Refusal
from jax_he.ckks._parameters import Parameters
from jax_he.ckks._planning.inputs import Encrypted, Input, case_count, chosen_samples
from jax_he.ckks._planning.noisy import Log, NoisyCiphertext, NoisyPublicKey

# A slot's noise is a Gaussian times the secret's slot, which is another. It exceeds this many times
# its root mean square once in 2^32.
_TAIL = 12
# Values may be this much larger than in any case that was tried.
_MARGIN = 2


class Overflow(PlanError):
    """A level does not hold the values."""


class Imprecise(PlanError):
    """The scale is too small, by about `bits`."""

    def __init__(self, message: str, bits: int = 1) -> None:
        super().__init__(message)
        self.bits = bits


@dataclasses.dataclass(frozen=True)
class Problem:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    tolerance: float
    flooding_gain: float  # see `_sharing.checked_gain`; 0 if no result is shared

    @property
    def leaves(self) -> list[Any]:
        return jax.tree.leaves(self.arguments, is_value)

    @property
    def inputs(self) -> list[Input]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Input)]


class Trial:
    """What a function does under parameters. Making one raises `Overflow` or `Imprecise`.

    The attributes are those of a `Plan`, and `noise` is the part of the error that is random.
    """

    def __init__(self, problem: Problem, params: Parameters) -> None:
        self.problem, self.params, self.log = problem, params, Log()
        self.error = self.noise = self.largest = self.bound = 0.0
        self._chosen, self._function = chosen_samples(problem.inputs), problem.function
        tagged: list[Ciphertext] = []
        for case in range(case_count(problem.inputs, self._chosen)):
            self.results = self._run(case)
            for number, x in enumerate(self.results):
                self._measure(f"Result {number}" if len(self.results) > 1 else "The result", x)
            tagged += [x._replace(_words=None) for x in self.results]
        self.bound = _MARGIN * max(self.bound, self.largest) or 1.0
        gain = problem.flooding_gain
        sigmas = [_sharing.deviation(x, self.bound, gain).max(initial=0) for x in tagged if gain]
        self.flooding = _sharing.REACH * float(max(sigmas, default=0))
        self._require_precision()

    def _run(self, case: int) -> list[NoisyCiphertext]:
        params, rng = self.params, np.random.default_rng(case)

        def argument(leaf: Any) -> Any:
            if leaf is EvaluationKeys:
                return StandInKeys._make(params=params)
            if leaf is PublicKey or isinstance(leaf, PublicKey):
                return NoisyPublicKey._make(params=params, _log=self.log)
            if not isinstance(leaf, Input):
                return leaf
            values = leaf._case(case, self._chosen, rng)
            if (largest := abs(values).max()) > (room := largest_value(params)):
                raise Overflow(f"An input reaches {largest:.3g}, but only ±{room:.3g} fit.")
            pt = encode(params, values)
            salt = rng.random((*pt.shape, 1, 1))
            is_private = isinstance(leaf, Encrypted)
            return NoisyCiphertext._encrypt(pt, self.log, salt) if is_private else pt

        arguments = jax.tree.map(argument, self.problem.arguments, is_leaf=is_value)
        returned = jax.tree.leaves(self._call(arguments), is_value)
        results = [x for x in returned if isinstance(x, Ciphertext)]
        planned = [x._in_units() for x in results if isinstance(x, NoisyCiphertext)]
        if not results or len(planned) < len(results):
            raise PlanError(
                "The function must return ciphertexts, all computed from its arguments. Describe "
                "those with ckks.Encrypted, and leave decryption out."
            )
        return planned

    def _call(self, arguments: tuple[Any, ...]) -> Any:
        """Compiling would take most of the time, so a function under `jit` is only traced."""
        function = self._function
        if not isinstance(function, jax.stages.Wrapped) or not hasattr(function, "__wrapped__"):
            return function(*arguments)
        traced: Any = jax.tree.structure(function.trace(*arguments).out_info)
        returned = function.__wrapped__(*arguments)
        if traced == jax.tree.structure(returned):
            self._function = function.__wrapped__
            return returned
        # Traced numbers can take more levels than known ones.
        self._function = functools.partial(function)
        return function(*arguments)

    def _measure(self, name: str, x: NoisyCiphertext) -> None:
        rows = clear.from_host(x._words)
        exact, bias, noisy = np.split(rows, [1, clear.NOISELESS_ROWS], -2)
        largest = float(np.nan_to_num(abs(exact), nan=np.inf, posinf=np.inf).max(initial=0))
        code = int(np.bitwise_or.reduce(np.asarray(x._verdicts(_MARGIN)), None, initial=0))
        is_real = clear.is_real(exact)
        if code & sum(Fault):
            raise Imprecise(
                f"{name} is invalid at a scale of 2^{math.log2(x.params.scale):.0f}: under jit or "
                "vmap, an index or a number was out of range, or a factor was too small for the "
                "scale. Plan the function without jit for the details.",
                bits=8,
            )
        if largest > floats.LARGEST or (code & Refusal.BEYOND_CLAIM and largest > self._claim(x)):
            raise PlanError(
                f"{name} reaches {largest:.3g}, which is beyond ±2^40 or what its approximation "
                "can give. Scale the values down, or widen the approximation's interval, and mind "
                "that unused slots hold zeros."
            )
        with np.errstate(all="ignore"):
            spread = np.sqrt((abs(noisy - bias) ** 2).mean(-2, keepdims=True))
            errors = _MARGIN * abs(bias.real if is_real else bias) + _TAIL * spread
        error = float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(initial=0))
        # Decoding refuses real slots whose imaginary parts are 1/32 of the largest, or of 1.
        if not error + abs(bias).max(initial=0) < max(largest, 1) / 32:
            raise Imprecise(f"{name} would be swamped by noise. Use a larger scale.", bits=4)
        if code & Refusal.OVERFLOW or (is_real and code & Refusal.LARGE_WITNESS):
            room = verdict.room(x.params._chain.moduli[: x.level], x.scale) / 2 / _MARGIN
            raise Overflow(
                f"{name} reaches {largest:.3g} at level {x.level}, which safely holds ±{room:.3g}, "
                "or less for complex values and high powers. Scale the values down, or keep a "
                "level in hand."
            )
        self.error = max(self.error, error + clear.FFT_ERROR * largest)
        self.noise = max(self.noise, _TAIL * float(spread.max(initial=0)))
        self.largest = max(self.largest, largest)
        self.bound = max(self.bound, 2 ** ((int(x._peak.max(initial=0)) - ONE) / BIT))

    @staticmethod
    def _claim(x: NoisyCiphertext) -> float:
        spread = Fields(*np.moveaxis(np.asarray(x._tag)[..., 0], -1, 0)).spread
        return 2 ** min((int(spread.min()) - ONE) / BIT - math.log2(x.scale), 64)

    def _require_precision(self) -> None:
        total, tolerance = self.error + self.flooding, self.problem.tolerance
        if total > tolerance:
            bits = math.ceil(math.log2(total) - math.log2(tolerance))
            raise Imprecise(
                f"At degree {self.params.degree} and a scale of "
                f"2^{math.log2(self.params.scale):.0f}, the error may reach {total:.2g}"
                f"{' with flooding' * bool(self.flooding)}, but the tolerance is {tolerance:.2g}. "
                f"That takes {bits} more bits of scale, which has at most 59. Otherwise use a "
                "larger tolerance, or keep the values nearer to ±1.",
                bits,
            )
