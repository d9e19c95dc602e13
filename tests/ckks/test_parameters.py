"""Presets against the security table, and the chains that are refused."""

import itertools
import math

import pytest
from support.reals import parameters

import jax_he as he
from jax_he import ckks

# Table 5.2 of ePrint 2024/463.
LIMITS = {
    128: {4096: 106, 8192: 214, 16384: 430, 32768: 868, 65536: 1747},
    192: {8192: 147, 16384: 297, 32768: 597, 65536: 1199},
    256: {8192: 114, 16384: 230, 32768: 462, 65536: 929},
}


@pytest.mark.parametrize("security", LIMITS)
def test_presets_meet_the_table(security):
    for (degree, limit), bits in itertools.product(LIMITS[security].items(), (32, 40, 50)):
        params = ckks.Parameters.preset(degree, scale_bits=bits, security=security)
        assert math.prod(params.moduli + params.special_moduli).bit_length() <= limit
        assert (params.scale, params.slots, params.security) == (2**bits, degree // 2, security)


def test_the_depths_that_the_manual_states():
    assert [ckks.Parameters.preset(n).depth for n in LIMITS[128]] == [0, 2, 7, 19, 32]


@pytest.mark.parametrize("scale_bits", [30, 40, 47, 59])
def test_a_preset_has_the_depth_that_was_asked_for(scale_bits):
    for degree, depth in [(16384, 0), (16384, 5), (65536, 1), (65536, 24)]:
        assert ckks.Parameters.preset(degree, depth, scale_bits).depth == depth


def test_each_product_lands_on_the_next_levels_scale():
    params = ckks.Parameters.preset(65536)
    for level in range(2, len(params.moduli) + 1):
        product = params._scales[level] ** 2 / params.moduli[level - 1]
        assert product == pytest.approx(params._scales[level - 1], rel=1e-15)
        assert math.log2(params._scales[level]) == pytest.approx(40, abs=1e-3)


def test_the_largest_degree_takes_as_many_primes_as_its_table_allows():
    params = parameters(131072, [60] + [40] * 68, [41] * 18, security=128)
    assert params.depth == 68
    with pytest.raises(he.ParameterError, match="allows 3523"):
        parameters(131072, [60] + [40] * 69, [41] * 18, security=128)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ckks.Parameters.preset(8192, 5), "at most 2, but depth=5.*degree=16384"),
        (lambda: ckks.Parameters.preset(65536, 10**9), "at most 41"),
        (lambda: ckks.Parameters.preset(4096, security=256), "no preset"),
        (lambda: ckks.Parameters.preset(2048), "no preset for degree 2048"),
        (lambda: ckks.Parameters.preset(8192, -1), "negative"),
        (lambda: ckks.Parameters.preset(8192, scale_bits=60), "scale_bits is 60"),
        (lambda: parameters(4), "at least 8"),
        (lambda: parameters(scale=40), "noise would swamp"),
        (lambda: parameters(scale=float("nan")), "scale is nan"),
        (lambda: parameters(scale="2**40"), "must be a number"),
        (lambda: parameters(bits=[40]), "no room"),
        (lambda: parameters(bits=[40] * 128), "129 moduli"),
        (lambda: parameters(4096, security=128), "allows 109"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(he.ParameterError, match=message):
        make()
