"""The CUDA kernels for NTT form and for mixed bases, against the CPU's. See test_cuda.py."""

import pytest
from support import assert_none, cases, launches, mixed_chain
from support.launches import Batch
from support.sweeps import (
    DOUBLE_HOISTING,
    LONG_CHAINS,
    MIXED,
    SWITCHES_IN_NTT_FORM,
    long_chain_cases,
    many_keys_cases,
    mixed_cases,
    sweep,
)

from jax_he import ckks


def sweep_mixed(paths, degree, scheme, batch, names=None, size=Batch.ANY):
    named = mixed_cases(degree, scheme, batch)
    required = launches.of_ntt_form(degree, size, special=len(MIXED[scheme][1]))
    return sweep(paths, named, names, f"{scheme} ", required)


@pytest.mark.parametrize("scheme", MIXED)
@pytest.mark.parametrize("degree", [8, 256, 4096, 8192, 16384, 32768, 65536, 131072])
def test_every_operation(paths, degree, scheme):
    assert_none(sweep_mixed(paths, degree, scheme, 5 if degree <= 4096 else 2))


@pytest.mark.parametrize(("limbs", "special"), LONG_CHAINS)
def test_long_chains(paths, limbs, special):
    assert_none(sweep(paths[:1], long_chain_cases(256, limbs, special)))


@pytest.mark.parametrize("bits", [50, 58, 59])
def test_the_longest_lazy_sums(paths, bits):
    named = cases.ntt_form_cases(mixed_chain(4096, [bits] * 33 + [40], [bits]), batch=7)
    names = SWITCHES_IN_NTT_FORM + DOUBLE_HOISTING
    assert_none(sweep(paths[1:2], named, names, "", launches.of_ntt_form(4096)))


def test_the_most_hoisted_keys(paths):
    assert_none(sweep(paths[:1], many_keys_cases(4096)))


@pytest.mark.parametrize("degree", [8192, 16384, 32768, 65536])
def test_presets(paths, degree):
    named = cases.ntt_form_cases(ckks.Parameters.preset(degree)._chain, batch=1)
    assert_none(sweep(paths[:1], named, SWITCHES_IN_NTT_FORM))


@pytest.mark.parametrize("degree", [4096, 16384, 65536])
def test_a_batch_that_fills_the_card(paths, degree):
    batch = 2**20 // degree + 5
    assert_none(
        sweep_mixed(paths[:1], degree, "hybrid", batch, SWITCHES_IN_NTT_FORM, Batch.FILLING)
    )


@pytest.mark.parametrize("scheme", ["SEAL's", "hybrid"])
def test_a_batch_larger_than_the_scratch(paths, little_scratch, scheme):
    little_scratch(8 * 8192 * 2)
    assert_none(sweep_mixed(paths[:2], 8192, scheme, 5))


@pytest.mark.sanitize
@pytest.mark.parametrize(("degree", "scheme"), [(8192, "SEAL's"), (16384, "hybrid")])
def test_each_kind_of_kernel(paths, degree, scheme):
    names = [*SWITCHES_IN_NTT_FORM, "NTT form: hoisted products"]
    names += [*DOUBLE_HOISTING, "NTT form: inner product with runs", "NTT form: affine"]
    assert_none(sweep_mixed(paths[:2], degree, scheme, 1, names, Batch.FEW))
