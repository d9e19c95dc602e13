"""Homomorphic encryption as ordinary JAX."""

from jax_he import _jax_version, _pickles, bfv, ckks, random, rns, seal  # noqa: F401
from jax_he._compile import (
    Client,
    CompileError,
    Keys,
    Private,
    Program,
    Query,
    Reply,
    Spec,
    compile,
)
from jax_he._errors import (
    BackendError,
    DecryptionError,
    Error,
    FormatError,
    MismatchError,
    MissingKeyError,
    OperandTypeError,
    ParameterError,
    PlanError,
    RangeError,
)
from jax_he._files.storage import dumps, load, save
from jax_he._primes import primes
from jax_he._ring.batched import concatenate, stack, where
from jax_he._ring.integer_array import IntegerArray
from jax_he._ring.integers import integers
from jax_he._ring.poly import Poly, Ring, automorphism
from jax_he._rlwe.forms import intt, monomial_shift, ntt
from jax_he._runtime.backend import active_backend, backend, export_checks
from jax_he._runtime.headers import include_dir

__version__ = "0.1.0"

__all__ = [
    "BackendError",
    "Client",
    "CompileError",
    "DecryptionError",
    "Error",
    "FormatError",
    "IntegerArray",
    "Keys",
    "MismatchError",
    "MissingKeyError",
    "OperandTypeError",
    "ParameterError",
    "PlanError",
    "Poly",
    "Private",
    "Program",
    "Query",
    "RangeError",
    "Reply",
    "Ring",
    "Spec",
    "active_backend",
    "automorphism",
    "backend",
    "bfv",
    "ckks",
    "compile",
    "concatenate",
    "dumps",
    "export_checks",
    "include_dir",
    "integers",
    "intt",
    "load",
    "monomial_shift",
    "ntt",
    "primes",
    "random",
    "rns",
    "save",
    "seal",
    "stack",
    "where",
]
