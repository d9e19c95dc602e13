"""The CUDA kernels of the DGT and of multi-word coefficients against the CPU's."""

import pytest
from support import assert_none
from support.sweeps import DGT_SIZES, WORD_BASES, dgt_cases, sweep, word_cases


@pytest.mark.parametrize("size", DGT_SIZES, ids=str)
def test_transforms(paths, size):
    assert_none(sweep(paths[:1], dgt_cases(*size)))


@pytest.mark.parametrize("widths", WORD_BASES, ids=len)
def test_multi_word_coefficients(paths, widths):
    assert_none(sweep(paths[:1], word_cases(widths)))


@pytest.mark.sanitize
def test_each_kind_of_dgt_and_word_kernel(paths):
    named = dgt_cases(8192, 31) | word_cases(WORD_BASES[0])
    assert_none(sweep(paths[:1], named) + sweep(paths[:1], dgt_cases(16, 62), ["product"]))
