"""Any function of a small range, slot by slot."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jax_he._circuits.powers import evaluate_polynomial
from jax_he._ring.eager import fused_for_numbers
from jax_he._rlwe.evaluation import check_operands
from jax_he._rlwe.keys import EvaluationKeys
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._encoding import _slot_basis
from jax_he.bfv._tables import Table, polynomial


def lookup(
    fn: Callable[[int], Any], x: Ciphertext, keys: EvaluationKeys, *, domain: range
) -> Ciphertext:
    """Applies a function to each slot, exactly, as the least polynomial modulo t that matches it.

    A domain of n values takes depth ceil(log2(n - 1)) at most, and about 2 * sqrt(n) products.

    Args:
      fn: is called with each Python integer of the domain, and gives an integer or a boolean.
      x: must hold only values of the domain, or 0. `bfv.plan` proves that, or refuses. Any other
        value gives an arbitrary result.
      keys: with the one for relinearization.
      domain: a `range`. If it lacks 0, that counts as one more value, whose result is 0: so unused
        slots stay empty.
    """
    check_operands(x, keys, "lookup", "second")
    _slot_basis(x.params)
    table = Table.of(fn, domain)
    coefficients = np.array(polynomial(table, x.params.plain_modulus))
    return _from_start(x, table.domain.start, coefficients, keys)._looked_up(x, table)


@fused_for_numbers
def _from_start(
    x: Ciphertext, start: int, coefficients: np.ndarray, keys: EvaluationKeys
) -> Ciphertext:
    return evaluate_polynomial(x - start if start else x, coefficients, keys)
