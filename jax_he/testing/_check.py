"""Compares a function under encryption with the same function in the clear."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import hypothesis
import jax
import numpy as np
from hypothesis import strategies as st

from jax_he import bfv
from jax_he._errors import DecryptionError, ParameterError
from jax_he._primes import as_int
from jax_he._ring.batched import is_value
from jax_he._ring.integers import integers
from jax_he.bfv import clear
from jax_he.bfv._planning.inputs import Encodable, Input
from jax_he.testing._values import values


class _Client(NamedTuple):
    public_key: bfv.PublicKey
    keys: bfv.EvaluationKeys
    decrypt: Callable[[bfv.Ciphertext], bfv.Plaintext]


def _require_equal(results: Sequence[Any], wanted: Sequence[Any], source: str) -> None:
    """What is wanted may cover only the first slots."""
    if len(results) != len(wanted):
        raise AssertionError(f"There are {len(results)} results, but {len(wanted)} {source}.")
    for number, (found, right) in enumerate(zip(results, map(np.atleast_1d, wanted), strict=True)):
        if found.shape[:-1] != right.shape[:-1] or found.shape[-1] < right.shape[-1]:
            raise AssertionError(
                f"Result {number} is shaped {found.shape} when decrypted, but {right.shape} "
                f"{source}. The last axis counts slots."
            )
        if (faulty := found[..., : right.shape[-1]] != right).any():
            index = tuple(np.argwhere(faulty)[0].tolist())
            raise AssertionError(
                f"Result {number} at {list(index)} decrypts to {found[index]}, but is "
                f"{right[index]} {source}."
            )


def check(
    function: Callable[..., Any],
    *arguments: Any,
    expected: Callable[..., Any] | None = None,
    max_examples: int = 10,
    **options: Any,
) -> bfv.Plan:
    """Asserts that a function gives the same results encrypted and in the clear.

    It plans the function, makes keys, and tries values from the arguments' ranges, the same ones in
    each run. A failure shrinks to simple values. Returns the plan.

    Args:
      function, arguments, options: as for `bfv.plan`, but keys must be given as their classes.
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
    plan = bfv.plan(function, *arguments, **options)
    params, signed = plan.params, options.get("signed", True)
    sk = bfv.secret_key(params)
    real = _Client(bfv.public_key(sk), plan.evaluation_keys(sk), lambda x: bfv.decrypt(sk, x))
    stand_in = _Client(clear.public_key(params), clear.evaluation_keys(params), clear.plaintext)
    coefficients = next((x.coefficients for x in leaves if isinstance(x, bfv.Encrypted)), False)
    decode = bfv.decode_coefficients if coefficients else bfv.decode

    def run(client: _Client, drawn: Sequence[Any]) -> list[np.ndarray]:
        def argument(leaf: Any, value: Any) -> Any:
            if leaf is bfv.EvaluationKeys or leaf is bfv.PublicKey:
                return client.keys if leaf is bfv.EvaluationKeys else client.public_key
            if isinstance(leaf, bfv.Integers) and leaf._would_be_cut:
                return integers(value)
            if not isinstance(leaf, Encodable):
                return value
            encode = bfv.encode_coefficients if leaf.coefficients else bfv.encode
            pt = encode(params, value, signed=signed)
            return bfv.encrypt(client.public_key, pt) if isinstance(leaf, bfv.Encrypted) else pt

        returned = function(*jax.tree.unflatten(structure, map(argument, leaves, drawn)))
        results = [x for x in jax.tree.leaves(returned, is_value) if isinstance(x, bfv.Ciphertext)]
        return [np.asarray(decode(client.decrypt(x), signed=signed)) for x in results]

    def compare(drawn: Sequence[Any]) -> None:
        try:
            results = run(real, drawn)
        except DecryptionError as error:
            raise AssertionError(f"A result does not decrypt. {error}") from None
        _require_equal(results, run(stand_in, drawn), "in the clear")
        if expected:
            given = jax.tree.unflatten(structure, drawn)
            given = [x for x in given if x is not bfv.EvaluationKeys and x is not bfv.PublicKey]
            wanted = expected(*given)
            _require_equal(results, jax.tree.leaves(wanted), "from `expected`")

    @hypothesis.settings(
        max_examples=max_examples,
        deadline=None,
        derandomize=True,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
    )
    @hypothesis.given(st.tuples(*(values(x) for x in leaves if isinstance(x, Input))))
    def same_results(inputs: Sequence[np.ndarray]) -> None:
        remaining = iter(inputs)
        compare([next(remaining) if isinstance(leaf, Input) else leaf for leaf in leaves])

    same_results()
    return plan
