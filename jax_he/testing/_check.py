"""Compares a function under encryption with the same function in the clear."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import hypothesis
import jax
import numpy as np
from hypothesis import strategies as st

from jax_he import bfv, ckks
from jax_he._errors import DecryptionError, ParameterError
from jax_he._primes import as_int
from jax_he._ring.batched import is_value
from jax_he._ring.integers import integers
from jax_he.bfv._planning.inputs import Encodable, Input
from jax_he.ckks._ops import clear as clear_ops
from jax_he.ckks._plan import DEFAULT_TOLERANCE
from jax_he.ckks._planning.inputs import Input as RealInput
from jax_he.testing._values import values


class _Client(NamedTuple):
    public_key: bfv.PublicKey
    keys: bfv.EvaluationKeys
    decrypt: Callable[[Any], Any]


def _require_equal(
    results: Sequence[Any], wanted: Sequence[Any], source: str, tolerance: float | None
) -> None:
    """What is wanted may cover only the first slots."""
    if len(results) != len(wanted):
        raise AssertionError(f"There are {len(results)} results, but {len(wanted)} {source}.")
    for number, (found, right) in enumerate(zip(results, map(np.atleast_1d, wanted), strict=True)):
        if found.shape[:-1] != right.shape[:-1] or found.shape[-1] < right.shape[-1]:
            raise AssertionError(
                f"Result {number} is shaped {found.shape} when decrypted, but {right.shape} "
                f"{source}. The last axis counts slots."
            )
        found = found[..., : right.shape[-1]]
        faulty = found != right if tolerance is None else ~(abs(found - right) <= tolerance)
        if faulty.any():
            index = tuple(np.argwhere(faulty)[0].tolist())
            raise AssertionError(
                f"Result {number} at {list(index)} decrypts to {found[index]}, but is "
                f"{right[index]} {source}."
                + ("" if tolerance is None else f" The tolerance is {tolerance:g}.")
            )


def check(
    function: Callable[..., Any],
    *arguments: Any,
    expected: Callable[..., Any] | None = None,
    max_examples: int = 10,
    **options: Any,
) -> Any:
    """Asserts that a function gives the same results encrypted and in the clear.

    It plans the function, makes keys, and tries values from the arguments' ranges, the same ones in
    each run. A failure shrinks to simple values. Returns the plan.

    The arguments' descriptions choose the scheme. CKKS's results must agree within `tolerance=`.

    Args:
      function, arguments, options: as for `plan`, but keys must be given as their classes.
      expected: computes the results from NumPy arrays. It gets the arguments without the keys, and
        gives an array for each result, which is compared with as many slots as it has.
      max_examples: how many sets of values to try.
    """
    if as_int(max_examples, "max_examples") < 1:
        raise ParameterError(f"max_examples is {max_examples}, but must be at least 1.")
    leaves, structure = jax.tree.flatten(arguments, is_value)
    if any(isinstance(leaf, bfv.EvaluationKeys | bfv.PublicKey) for leaf in leaves):
        raise ParameterError(
            "check makes its own keys. Pass bfv.EvaluationKeys or bfv.PublicKey in their place."
        )
    scheme: Any = ckks if any(isinstance(leaf, RealInput) for leaf in leaves) else bfv
    plan, clear = scheme.plan(function, *arguments, **options), scheme.clear
    params, signed = plan.params, options.get("signed", True)
    tolerance = options.get("tolerance", DEFAULT_TOLERANCE) if scheme is ckks else None
    sk = scheme.secret_key(params)
    real = _Client(scheme.public_key(sk), plan.evaluation_keys(sk), lambda x: scheme.decrypt(sk, x))
    stand_in = _Client(clear.public_key(params), clear.evaluation_keys(params), clear.plaintext)
    coefficients = next((x.coefficients for x in leaves if isinstance(x, bfv.Encrypted)), False)

    def encode(leaf: Encodable | RealInput, value: np.ndarray) -> Any:
        if isinstance(leaf, RealInput):
            return ckks.encode(params, value)
        encoding = bfv.encode_coefficients if leaf.coefficients else bfv.encode
        return encoding(params, value, signed=signed)

    def decode(pt: Any) -> Any:
        if scheme is ckks:
            return ckks.decode(pt, complex=True)
        return (bfv.decode_coefficients if coefficients else bfv.decode)(pt, signed=signed)

    def run(client: _Client, drawn: Sequence[Any]) -> list[np.ndarray]:
        def argument(leaf: Any, value: Any) -> Any:
            if leaf is bfv.EvaluationKeys or leaf is bfv.PublicKey:
                return client.keys if leaf is bfv.EvaluationKeys else client.public_key
            if isinstance(leaf, bfv.Integers) and leaf._would_be_cut:
                return integers(value)
            if not isinstance(leaf, Encodable | RealInput):
                return value
            pt = encode(leaf, value)
            return (
                scheme.encrypt(client.public_key, pt) if isinstance(leaf, scheme.Encrypted) else pt
            )

        returned = function(*jax.tree.unflatten(structure, map(argument, leaves, drawn)))
        results = [
            x for x in jax.tree.leaves(returned, is_value) if isinstance(x, scheme.Ciphertext)
        ]
        return [np.asarray(decode(client.decrypt(x))) for x in results]

    def compare(drawn: Sequence[Any]) -> None:
        try:
            results = run(real, drawn)
        except DecryptionError as error:
            raise AssertionError(f"A result does not decrypt. {error}") from None
        exact = run(stand_in, drawn)
        if scheme is ckks and len(exact) == len(results):
            # A real result is judged as `decode` gives it, without its imaginary noise.
            results = [
                x.real if clear_ops.is_real(y) else x for x, y in zip(results, exact, strict=True)
            ]
        _require_equal(results, exact, "in the clear", tolerance)
        if expected:
            given = jax.tree.unflatten(structure, drawn)
            given = [x for x in given if x is not bfv.EvaluationKeys and x is not bfv.PublicKey]
            wanted = expected(*given)
            _require_equal(results, jax.tree.leaves(wanted), "from `expected`", tolerance)

    @hypothesis.settings(
        max_examples=max_examples,
        deadline=None,
        derandomize=True,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    )
    @hypothesis.given(st.tuples(*(values(x) for x in leaves if isinstance(x, Input | RealInput))))
    def same_results(inputs: Sequence[np.ndarray]) -> None:
        remaining = iter(inputs)
        compare([next(remaining) if isinstance(x, Input | RealInput) else x for x in leaves])

    same_results()
    return plan
