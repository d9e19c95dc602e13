"""Property tests for a circuit of your own. Run them with: pytest examples/test_your_circuit.py"""

import numpy as np
import pytest
from hypothesis import given, settings

import jax_he as he
from jax_he import bfv, testing
from jax_he.bfv import clear

POINT = bfv.Encrypted(16, -100, 100)


def squared_distance(
    x: bfv.Ciphertext, y: bfv.Ciphertext, keys: bfv.EvaluationKeys
) -> bfv.Ciphertext:
    """The circuit under test. The result is in every slot."""
    difference = x - y
    return bfv.dot(difference, difference, keys)


def test_it_agrees_with_numpy_under_encryption() -> None:
    """Plans secure parameters, and compares encrypted, clear and NumPy results on drawn points."""
    plan = testing.check(
        squared_distance,
        POINT,
        POINT,
        bfv.EvaluationKeys,
        expected=lambda x, y: ((x - y) ** 2).sum(),
    )
    assert plan.params.degree <= 8192


# Laws of the circuit need no encryption, and so can afford many examples.
PARAMS = bfv.plan(squared_distance, POINT, POINT, bfv.EvaluationKeys).params


@settings(deadline=None, derandomize=True, database=None)
@given(testing.values(POINT), testing.values(POINT))
def test_only_equal_points_are_at_distance_zero(x: np.ndarray, y: np.ndarray) -> None:
    first, second = clear.ciphertext(bfv.encode(PARAMS, [x, y]))
    result = squared_distance(first, second, clear.evaluation_keys(PARAMS))
    assert (bfv.decode(clear.plaintext(result))[0] == 0) == np.array_equal(x, y)


def test_a_small_plain_modulus_is_refused() -> None:
    with pytest.raises(he.PlanError, match="The first operation to fail is dot"):
        bfv.plan(squared_distance, POINT, POINT, bfv.EvaluationKeys, plain_modulus=65537)
