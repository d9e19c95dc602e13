"""`plan`, and the plans that it makes."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable
from typing import Any

from jax_he._errors import OperandTypeError, ParameterError, RangeError, require_type
from jax_he._ops.packing import packed_bytes
from jax_he._primes import as_int
from jax_he._ring.batched import Batched
from jax_he._ring.integer_array import IntegerArray
from jax_he._ring.seeds import Key
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys, PublicKey, SecretKey
from jax_he._rlwe.parameters import MAX_MODULUS_BITS, MAX_PRIME_BITS, planned_parties, require_same
from jax_he._rlwe.slots import rotation_element
from jax_he._tracing import intervals
from jax_he._tracing.steps import Site
from jax_he.bfv._compression import compressed_bytes
from jax_he.bfv._evaluation import evaluation_keys
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._planning import search
from jax_he.bfv._planning.analysis import Analysis, Problem, Row
from jax_he.bfv._planning.inputs import Encrypted, Integers
from jax_he.bfv._planning.tracing import PlannedCiphertext, PlannedReply
from jax_he.bfv._planning.verdict import require_sound


@dataclasses.dataclass(frozen=True, repr=False)
class Plan:
    """What `bfv.plan` found. Print it for a table.

    Attributes:
      params: parameters under which the function's results are right.
      elements: the Galois elements that it needs keys for.
      relinearization: whether it needs that key.
      budget: the bits of noise budget that every result has left, at least.
      low, high: bounds on the results' values, before they are taken modulo t.
      input_bytes, key_bytes, result_bytes: of the encrypted arguments, the public and evaluation
        keys, and the results, as `he.save` writes them but for its header. Seeded ciphertexts and
        keys take half.
      compressed_bytes: of the results after `compress`, whether or not the function ends with it.
    """

    params: Parameters
    elements: tuple[int, ...]
    relinearization: bool
    budget: int
    low: int
    high: int
    input_bytes: int
    key_bytes: int
    result_bytes: int
    _rows: tuple[tuple[Site, Row], ...]
    compressed_bytes: int = 0

    def evaluation_keys(self, sk: SecretKey, *, rng: Key | None = None) -> EvaluationKeys:
        """Exactly the keys that the function needs."""
        require_type(sk, SecretKey, "evaluation_keys' argument")
        require_same(self.params, sk.params)
        return keys_for(sk, self.elements, self.relinearization, rng)

    def _summary(self) -> list[tuple[str, str]]:
        params = self.params
        bits = math.prod([*params.moduli, *params.special_moduli]).bit_length()
        security = f"{params.security}-bit security" if params.security else "security not checked"
        is_smaller = 0 < self.compressed_bytes < self.result_bytes
        smaller = f" ({as_size(self.compressed_bytes)} with bfv.compress)" * is_smaller
        return [
            (
                "Parameters",
                f"N = {params.degree}, t = {params.plain_modulus}, {len(params.moduli)} + "
                f"{len(params.special_moduli)} primes of {bits} bits in all, {security}",
            ),
            ("Keys", ", ".join(self._key_names()) or "none"),
            (
                "To send",
                f"inputs {as_size(self.input_bytes)}, keys {as_size(self.key_bytes)}, results "
                f"{as_size(self.result_bytes)}{smaller}",
            ),
        ]

    def __repr__(self) -> str:
        steps = [("Step", "Source", "Values", "Noise budget")] + [
            (
                site.operation,
                f"{os.path.basename(site.file)}:{site.line}" if site.file else "",
                intervals.describe(row.low, row.high),
                str(row.budget),
            )
            for site, row in self._rows
        ]
        return f"{as_columns(self._summary())}\n\n{as_columns(steps)}"

    def _key_names(self) -> list[str]:
        degree = self.params.degree
        half = degree // 2
        steps = {rotation_element(k, degree): k if 2 * k <= half else k - half for k in range(half)}
        rotations = sorted(steps[e] for e in self.elements if e in steps)
        others = [e for e in self.elements if e not in steps and e != 2 * degree - 1]
        names = {
            "relinearization": self.relinearization,
            f"rotations {rotations}": rotations,
            "swap_rows": 2 * degree - 1 in self.elements,
            f"elements {others}": others,
        }
        return [name for name, needed in names.items() if needed]


def keys_for(
    sk: SecretKey, elements: tuple[int, ...], relinearization: bool, rng: Key | None = None
) -> EvaluationKeys:
    """An empty set needs no special prime."""
    if not elements and not relinearization:
        return EvaluationKeys._make(
            params=sk.params, _switching={}, _mask_seeds={}, _fingerprint=sk._fingerprint
        )
    return evaluation_keys(sk, elements=elements, relinearization=relinearization, rng=rng)


def as_size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 3)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def as_columns(rows: list[Any]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _file_bytes(x: PlannedCiphertext) -> int:
    if isinstance(x, PlannedReply):
        return compressed_bytes(x.params, x.level)
    return x.size * packed_bytes(x.params.degree, x.params.moduli[: x.level])


def summarise(analysis: Analysis) -> Plan:
    params, leaves = analysis.params, analysis.problem.leaves
    # Under a larger t, the call itself refuses integers that may have been cut.
    if params.plain_modulus <= 1 << 32:
        for leaf in leaves:
            if isinstance(leaf, Integers) and leaf._would_be_cut and analysis.problem.wrap:
                raise RangeError(
                    f"jit would cut integers in {intervals.describe(*leaf._bounds.extremes)} to 32 "
                    f"bits, since x64 is off. Reduce them modulo {params.plain_modulus} to that "
                    "width first, or turn x64 on."
                )
    level, poly_bytes = len(params.moduli), functools.partial(packed_bytes, params.degree)
    inputs = sum(math.prod(x._shape[:-1]) for x in leaves if isinstance(x, Encrypted))
    pairs = len(analysis.keys) * len(params._chain.digits(level)) if analysis.keys else 0
    pairs += any(leaf is PublicKey or isinstance(leaf, PublicKey) for leaf in leaves)
    low, high, budget = analysis.outcome
    return Plan(
        params=params,
        elements=tuple(sorted(analysis.keys - {RELINEARIZATION})),
        relinearization=RELINEARIZATION in analysis.keys,
        budget=budget,
        low=low,
        high=high,
        input_bytes=inputs * 2 * poly_bytes(params.moduli),
        key_bytes=pairs * 2 * poly_bytes(params._chain.basis.moduli),
        result_bytes=sum(math.prod(x.shape) * _file_bytes(x) for x in analysis.results),
        compressed_bytes=sum(
            math.prod(x.shape) * compressed_bytes(params, x.level) for x in analysis.results
        ),
        _rows=tuple(analysis.rows.items()),
    )


def _check_search(problem: Problem, degree: Any, plain_modulus: Any, security: Any) -> None:
    if security not in tuple(MAX_MODULUS_BITS):
        raise ParameterError(
            f"security={security!r} is not in the standard. Use 128, 192 or 256, or give your own "
            "parameters as params=."
        )
    if degree is not None and as_int(degree, "The degree") not in MAX_MODULUS_BITS[security]:
        raise ParameterError(f"The degree is {degree}; use a power of two from 1024 to 131072.")
    if plain_modulus is None and problem.wrap:
        raise ParameterError("wrap=True needs the t to wrap by. Give plain_modulus= or params=.")
    if plain_modulus is not None and not 2 <= plain_modulus < 1 << MAX_PRIME_BITS:
        raise ParameterError(f"plain_modulus is {plain_modulus}, but must be from 2 to below 2^60.")
    for leaf in problem.leaves:
        if isinstance(leaf, Batched) and not isinstance(leaf, IntegerArray):
            kind = "Encoded(shape, low, high)"
            if isinstance(leaf, EvaluationKeys | PublicKey):
                kind = "PublicKey" if isinstance(leaf, PublicKey) else "EvaluationKeys"
            raise OperandTypeError(
                f"{leaf!r} already has parameters. Give them as params=, or let bfv.plan choose, "
                f"and pass bfv.{kind} in its place."
            )


def plan(
    function: Callable[..., Any],
    *arguments: Any,
    params: Parameters | None = None,
    degree: int | None = None,
    plain_modulus: int | None = None,
    security: int = 128,
    signed: bool = True,
    wrap: bool = False,
    min_budget: int = 1,
    parties: int | None = None,
) -> Plan:
    """Finds the smallest secure parameters under which a function's results are right.

    Args:
      function: takes the arguments, and returns ciphertexts. It is traced, once for each
        parameter set that is tried, and must take the parameters from them, as `x.params`.
      arguments: pytrees, in which `Encrypted`, `Encoded` and `Integers` describe ciphertexts,
        plaintexts and unknown integers, and the classes `EvaluationKeys` and `PublicKey` stand for
        keys. Anything else, such as known weights, is passed as it is.
      params: checks these instead of choosing. Real plaintexts and keys may then be arguments.
      degree, plain_modulus, security: fix that part of the choice.
      signed: whether inputs are encoded, and results decoded, as signed values.
      wrap: whether results are meant modulo t.
      min_budget: the bits of noise budget that results must keep.
      parties: plans for joint keys, with room to decrypt the results by shares.

    Raises:
      PlanError: naming the first operation that fails, and its line of the source.
    """
    if not callable(function):
        raise OperandTypeError(f"plan's first argument must be a function, but is {function!r}.")
    if (min_budget := as_int(min_budget, "min_budget")) < 1:
        raise ParameterError(f"min_budget is {min_budget}, but decryption needs at least 1.")
    parties = planned_parties(parties, params)
    problem = Problem(function, arguments, bool(signed), bool(wrap), min_budget, parties)
    if params is None:
        t = None if plain_modulus is None else as_int(plain_modulus, "plain_modulus")
        _check_search(problem, degree, t, security)
        return summarise(search.smallest(problem, degree and int(degree), security, t))
    require_type(params, Parameters, "params")
    if (degree, plain_modulus, security) != (None, None, 128):
        raise ParameterError(
            "params= already fixes the degree, the plain modulus and the security. Leave those out."
        )
    return summarise(require_sound(Analysis(problem, params)))
