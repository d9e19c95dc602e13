"""Batches of non-negative integers of millions of bits, as pytrees."""

from jax_he.bigint import _kinds  # noqa: F401
from jax_he.bigint._integer import Integer, from_int, to_int
from jax_he.bigint._modulus import Modulus
from jax_he.bigint._transformed import Transformed, inverse_transform, transform

__all__ = [
    "Integer",
    "Modulus",
    "Transformed",
    "from_int",
    "inverse_transform",
    "to_int",
    "transform",
]
