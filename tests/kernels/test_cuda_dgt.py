"""The CUDA kernels of the DGT and of multi-word coefficients against the CPU's."""

import pytest
from support import assert_none, cases

import jax_he as he
from kernels import test_cuda
from kernels.test_cuda import sweep

paths = test_cuda.paths

# Degree and the largest prime's bits: no level, part of a warp, one tile, two, and the most.
SIZES = [(2, 31), (16, 62), (4096, 31), (2048, 62), (8192, 31), (4096, 62)]
SIZES += [(131072, 31), (131072, 62)]
# The bits of each prime.
BASES = [[30, 20, 30], [62] * 64]


def dgt_cases(degree, bits):
    """A prime of each class."""
    return cases.dgt_cases(degree, (*he.primes(degree, [bits]), 2 ** min(bits, 61) - 1))


def word_cases(widths):
    return cases.word_cases(cases.basis_of(512, he.primes(512, widths)))


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_transforms(paths, size):
    assert_none(sweep(paths[:1], dgt_cases(*size)))


@pytest.mark.parametrize("widths", BASES, ids=len)
def test_multi_word_coefficients(paths, widths):
    assert_none(sweep(paths[:1], word_cases(widths)))


@pytest.mark.sanitize
def test_each_kind_of_dgt_and_word_kernel(paths):
    named = dgt_cases(8192, 31) | word_cases(BASES[0])
    assert_none(sweep(paths[:1], named) + sweep(paths[:1], dgt_cases(16, 62), ["product"]))
