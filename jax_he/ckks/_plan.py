"""`plan`, and the plans that it makes."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

from jax_he._errors import OperandTypeError, ParameterError, PlanError, require_type
from jax_he._ops.packing import packed_bytes
from jax_he._primes import as_int
from jax_he._ring.batched import Batched
from jax_he._ring.integer_array import IntegerArray
from jax_he._ring.seeds import Key
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys, PublicKey, SecretKey
from jax_he._rlwe.parameters import RECOMMENDED_MODULUS_BITS, planned_parties, require_same
from jax_he._rlwe.slots import conjugation_element, slot_exponents
from jax_he._runtime.tracing import eval_context
from jax_he.ckks import _presets, _sharing
from jax_he.ckks._bootstrapping.keys import bootstrapping_key_bytes
from jax_he.ckks._ciphertext import Ciphertext, DepthError
from jax_he.ckks._evaluation import evaluation_keys
from jax_he.ckks._parameters import Parameters
from jax_he.ckks._planning import search
from jax_he.ckks._planning.inputs import Encrypted
from jax_he.ckks._planning.trial import Imprecise, Overflow, Problem, Trial

DEFAULT_TOLERANCE = 1e-3

_LISTED_ROTATIONS = 16


@dataclasses.dataclass(frozen=True, repr=False)
class Plan:
    """What `ckks.plan` found. Print it for a table.

    Attributes:
      params: parameters under which the function's results are within the tolerance.
      elements: the Galois elements that it needs keys for.
      relinearization: whether it needs that key.
      bootstrap: how many slots it bootstraps, or 0.
      error: how far a slot of a result may be from what the function gives in the clear.
      largest: the largest magnitude that a result had.
      bound, flooding: the `bound` for `decrypt_for_sharing`, and how far that may then move a slot.
        The latter is 0 unless the plan has shared decryptions, or parties who smudge.
      input_bytes, key_bytes, result_bytes: of the encrypted arguments, the public and evaluation
        keys, and the results, as `he.save` writes them but for its header. Seeded ciphertexts and
        keys take half.
    """

    params: Parameters
    elements: tuple[int, ...]
    relinearization: bool
    bootstrap: int
    error: float
    largest: float
    bound: float
    flooding: float
    input_bytes: int
    key_bytes: int
    result_bytes: int

    def evaluation_keys(self, sk: SecretKey, *, rng: Key | None = None) -> EvaluationKeys:
        """Exactly the keys that the function needs."""
        require_type(sk, SecretKey, "evaluation_keys' argument")
        require_same(self.params, sk.params)
        if not (self.elements or self.relinearization or self.bootstrap):
            return EvaluationKeys._make(
                params=sk.params, _switching={}, _mask_seeds={}, _fingerprint=sk._fingerprint
            )
        return evaluation_keys(
            sk,
            bootstrap=self.bootstrap or False,
            elements=self.elements,
            relinearization=self.relinearization,
            rng=rng,
        )

    def __repr__(self) -> str:
        params = self.params
        bits = math.prod(
            [*params.moduli, *params.special_moduli, *params.bootstrap_moduli]
        ).bit_length()
        security = f"{params.security}-bit security" if params.security else "security not checked"
        rows = {
            "Parameters": f"N = {params.degree}, depth {params.depth}, scale "
            f"2^{math.log2(params.scale):.4g}, {len(params.moduli)} + {len(params.special_moduli)} "
            f"primes of {bits} bits in all, {security}",
            "Keys": ", ".join(self._key_names()) or "none",
            "To send": f"inputs {_size(self.input_bytes)}, keys {_size(self.key_bytes)}, results "
            f"{_size(self.result_bytes)}",
            "Results": f"up to ±{self.largest:.4g}, with an error below {self.error:.2g}",
        }
        if self.flooding:
            rows["Sharing"] = f"bound={self.bound:.4g}, flooding below {self.flooding:.2g}"
        return "\n".join(f"{name:<12}{text}" for name, text in rows.items())

    def _key_names(self) -> list[str]:
        slots, conjugation = self.params.slots, conjugation_element(self.params.degree)
        exponents = slot_exponents(self.params.degree)[:slots].tolist()
        steps = {e: k if 2 * k <= slots else k - slots for k, e in enumerate(exponents)}
        rotations = sorted(steps[e] for e in self.elements if e in steps)
        few = len(rotations) <= _LISTED_ROTATIONS
        names = {
            "relinearization": self.relinearization,
            f"rotations {rotations}" if few else f"{len(rotations)} rotations": rotations,
            "conjugation": conjugation in self.elements,
            f"bootstrapping of {self.bootstrap} slots": self.bootstrap,
        }
        return [name for name, needed in names.items() if needed]


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 3)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _summarise(trial: Trial) -> Plan:
    params, leaves, keys = trial.params, trial.problem.leaves, trial.log.elements
    level, poly_bytes = len(params.moduli), functools.partial(packed_bytes, params.degree)
    inputs = sum(math.prod(x.shape[:-1]) for x in leaves if isinstance(x, Encrypted))
    pairs = len(keys) * len(params._chain.digits(level)) if keys else 0
    pairs += any(leaf is PublicKey or isinstance(leaf, PublicKey) for leaf in leaves)
    bootstrap, *others = sorted(trial.log.bootstrapped) or [0]
    if others:
        raise PlanError(
            f"The function bootstraps {bootstrap} slots and {others[-1]}, but one set of keys "
            f"serves one number. Give every call slots={others[-1]}."
        )
    return Plan(
        bootstrap=bootstrap,
        params=params,
        elements=tuple(sorted(keys - {RELINEARIZATION})),
        relinearization=RELINEARIZATION in keys,
        error=trial.error,
        largest=trial.largest,
        bound=trial.bound,
        flooding=trial.flooding,
        input_bytes=inputs * 2 * poly_bytes(params.moduli),
        key_bytes=pairs * 2 * poly_bytes(params._chain.basis.moduli)
        + (bootstrapping_key_bytes(params, bootstrap, packed=True) if bootstrap else 0),
        result_bytes=sum(
            math.prod(x.shape) * x.size * poly_bytes(params.moduli[: x.level])
            for x in trial.results
        ),
    )


def _degrees(problem: Problem, degree: Any, security: Any) -> list[int]:
    """Those that a search may try."""
    if security not in tuple(RECOMMENDED_MODULUS_BITS):
        raise ParameterError(
            f"security={security!r} is not in the standard. Use 128, 192 or 256, or give your own "
            "parameters as params=."
        )
    if degree is not None and as_int(degree, "The degree") not in _presets.DEGREES:
        raise ParameterError(f"The degree is {degree}; use a power of two from 4096 to 65536.")
    for leaf in problem.leaves:
        if isinstance(leaf, Batched) and not isinstance(leaf, IntegerArray | Key):
            raise OperandTypeError(
                f"{leaf!r} already has parameters. Give them as params=, or let ckks.plan choose, "
                "and pass its numbers, ckks.Encoded(...) or the class of the keys in its place."
            )
    degrees = _presets.DEGREES if degree is None else [int(degree)]
    _require_slots(problem, degrees[-1] // 2)
    length = max((x.shape[-1] for x in problem.inputs), default=0)
    return [n for n in degrees if n >= 2 * length]


def _require_slots(problem: Problem, slots: int) -> None:
    for x in problem.inputs:
        if x.shape[-1] > slots:
            raise PlanError(
                f"An input is shaped {x.shape}, but the last axis holds at most {slots}. Spread it "
                f"over a batch, shaped ({math.ceil(x.shape[-1] / slots)}, {slots})."
            )


def plan(
    function: Callable[..., Any],
    *arguments: Any,
    tolerance: float = DEFAULT_TOLERANCE,
    params: Parameters | None = None,
    degree: int | None = None,
    security: int = 128,
    shared_decryptions: int = 0,
    statistical_security: int = 30,
    parties: int | None = None,
) -> Plan:
    """Finds the smallest secure parameters under which a function's results are within a tolerance.

    It runs the function in the clear, with simulated noise, on a few extreme and random inputs. So
    its figures are estimates with a margin, and hold for inputs like those.

    Args:
      function: takes the arguments, and returns ciphertexts. It is called several times, and must
        take the parameters from its arguments, as `x.params`.
      arguments: pytrees, in which `Encrypted` and `Encoded` describe ciphertexts and plaintexts,
        and the classes `EvaluationKeys` and `PublicKey` stand for keys. Anything else, such as
        weights, is passed as it is.
      tolerance: the largest absolute error in a slot of a result, against the same function on
        clear ciphertexts. An approximation's own error comes on top.
      params: checks these instead of choosing. Real plaintexts and keys may then be arguments.
      degree, security: fix that part of the choice.
      shared_decryptions, statistical_security: leave room within the tolerance for the flooding of
        that many results of `decrypt_for_sharing`.
      parties: plans for joint keys, with room within the tolerance to decrypt by shares.

    Raises:
      PlanError: saying which of depth, room and precision is lacking.
    """
    if not callable(function):
        raise OperandTypeError(f"plan's first argument must be a function, but is {function!r}.")
    shares = as_int(shared_decryptions, "shared_decryptions") != 0
    gain = _sharing.checked_gain(shared_decryptions, statistical_security) if shares else 0
    tolerance, parties = _sharing.positive(tolerance, "tolerance"), planned_parties(parties, params)
    problem = Problem(function, arguments, tolerance, gain, parties)
    for leaf in problem.leaves:
        if isinstance(leaf, Ciphertext) or type(leaf).__module__.startswith("jax_he.bfv"):
            raise OperandTypeError(
                f"{leaf!r} cannot be an argument. Describe it with ckks.Encrypted or ckks.Encoded."
            )
    with eval_context():
        if params is None:
            degrees = _degrees(problem, degree, security)
            return _summarise(search.smallest(problem, degrees, security))
        require_type(params, Parameters, "params")
        if (degree, security) != (None, 128):
            raise ParameterError("params= already fixes the degree and the security. Omit those.")
        _require_slots(problem, params.slots)
        try:
            return _summarise(Trial(problem, params))
        except (DepthError, Imprecise, Overflow) as error:
            raise PlanError(str(error)) from error
