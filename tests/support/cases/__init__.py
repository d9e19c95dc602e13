"""Every operation, with the shapes of its operands and its definition on Python integers."""

from jax_he._diagnostics.operands import PATTERNS, Operand, polys
from support.cases.case import Case, to_integers
from support.cases.integers import carry_cases, convolution_cases
from support.cases.rings import basis_of, dgt_cases, ring_cases, word_cases
from support.cases.schemes import bfv_cases, chacha_case, evaluation_cases, sampling_cases

__all__ = [
    "PATTERNS",
    "Case",
    "Operand",
    "basis_of",
    "bfv_cases",
    "carry_cases",
    "chacha_case",
    "convolution_cases",
    "dgt_cases",
    "evaluation_cases",
    "polys",
    "ring_cases",
    "sampling_cases",
    "to_integers",
    "word_cases",
]
