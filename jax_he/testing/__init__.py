"""Hypothesis strategies and a check, for testing code that uses jax-he.

Rings and parameters are tiny and insecure, and shrink towards degree 2 and one small prime. Values
favour the edges of their range, and shrink towards zero. JAX compiles anew for each ring, so give
such tests `settings(deadline=None)` and few examples, or fix the ring and draw only the values.
"""

try:
    from jax_he.testing._check import check
    from jax_he.testing._circuits import circuits
    from jax_he.testing._functions import functions
    from jax_he.testing._values import (
        ciphertexts,
        messages,
        parameters,
        plaintexts,
        polys,
        rings,
        values,
    )
except ModuleNotFoundError as _error:
    if _error.name != "hypothesis":
        raise
    raise ModuleNotFoundError(
        "jax_he.testing needs Hypothesis. Run: pip install hypothesis", name=_error.name
    ) from None

__all__ = [
    "check",
    "ciphertexts",
    "circuits",
    "functions",
    "messages",
    "parameters",
    "plaintexts",
    "polys",
    "rings",
    "values",
]
