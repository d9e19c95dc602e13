"""Presets, the security tables and seed labels."""

import dataclasses
import math

import jax
import numpy as np
import pytest
from support import Client, need

import jax_he as he
from jax_he import bfv, seal
from jax_he._rlwe.parameters import RlweParameters
from jax_he.bfv._ops import auxiliary

DEGREES = (1024, 2048, 4096, 8192, 16384, 32768, 65536, 131072)
PRESET_DEGREES = DEGREES[2:6]
# The standard of 2018, and Bossuat et al.'s Table 5.2.
STANDARD = {
    128: (27, 54, 109, 218, 438, 881),
    192: (19, 37, 75, 152, 305, 611),
    256: (14, 29, 58, 118, 237, 476),
}
GUIDELINES = {
    128: (26, 53, 106, 214, 430, 868, 1747, 3523),
    192: (None, 36, 73, 147, 297, 597, 1199, 2411),
    256: (None, 27, 56, 114, 230, 462, 929, 1866),
}
# At t = 65537, for each preset's degree: measured, and as `bfv.plan` sees them.
DEPTHS = {128: (1, 5, 12, 25), 192: (0, 3, 7, 17), 256: (0, 1, 5, 12)}
PLANNED_DEPTHS = {128: (1, 4, 11, 24), 192: (0, 2, 7, 16), 256: (0, 1, 5, 12)}


def modulus_bits(params):
    return math.prod([*params.moduli, *params.special_moduli]).bit_length()


def squarings(count):
    def function(x, keys):
        for _ in range(count):
            x = bfv.square(x, keys)
        return x

    return function, bfv.Encrypted(4, 0, 1), bfv.EvaluationKeys


def with_bits(degree, total, security):
    count = -(-total // 60)
    primes = he.primes(degree, [(total + i) // count for i in range(count)])
    assert math.prod(primes).bit_length() == total
    moduli, special = (primes[:-1], primes[-1:]) if count > 1 else (primes, ())
    return bfv.Parameters(
        degree=degree, moduli=moduli, special_moduli=special, plain_modulus=2, security=security
    )


@pytest.mark.parametrize("security", STANDARD)
def test_one_bit_beyond_the_accepted_limit_is_refused(security):
    for degree, limit in zip(DEGREES, STANDARD[security] + GUIDELINES[security][6:], strict=True):
        assert with_bits(degree, limit, security).security == security
        with pytest.raises(he.ParameterError, match=f"{limit + 1} bits.*allows {limit}"):
            with_bits(degree, limit + 1, security)
        assert with_bits(degree, limit + 1, None).security is None


@pytest.mark.parametrize("security", STANDARD)
def test_presets_meet_their_level(security):
    for degree, limit in zip(PRESET_DEGREES, GUIDELINES[security][2:6], strict=True):
        params = bfv.Parameters.preset(degree, plain_bits=20, security=security)
        assert modulus_bits(params) == limit
        assert params.plain_modulus.bit_length() == 20
        assert params.plain_modulus % (2 * degree) == 1


def test_a_plain_modulus_never_collides_with_a_preset_prime():
    usual = bfv.Parameters.preset(8192, 65537).moduli
    assert bfv.Parameters.preset(8192, plain_bits=43).plain_modulus not in usual
    assert usual[0] not in bfv.Parameters.preset(8192, usual[0]).moduli


@pytest.mark.parametrize(
    ("security", "degree", "depth"),
    [
        pytest.param(security, degree, depth, marks=[pytest.mark.slow] * slow)
        for security, depths in DEPTHS.items()
        for degree, depth in zip(PRESET_DEGREES, depths, strict=True)
        for slow in [security > 128 or degree > 8192]
        if depth
    ],
)
def test_presets_reach_their_depth(security, degree, depth):
    client = Client(bfv.Parameters.preset(degree, 65537, security=security))
    keys, values = bfv.evaluation_keys(client.sk), client.values()
    ct = client.encrypt(values)
    for _ in range(depth):
        ct, values = bfv.multiply(ct, ct, keys), client.wrap(values * values)
    np.testing.assert_array_equal(client.decrypt(ct), values)


@pytest.mark.parametrize("security", PLANNED_DEPTHS)
def test_plans_keep_the_presets_depth_within_the_guidelines(security):
    for degree, depth in zip(PRESET_DEGREES, PLANNED_DEPTHS[security], strict=True):
        params = bfv.Parameters.preset(degree, 65537, security=security)
        assert bfv.plan(*squarings(depth), params=params).budget >= 1
        chosen = bfv.plan(*squarings(depth), plain_modulus=65537, security=security).params
        assert chosen.degree <= degree
        assert modulus_bits(chosen) <= GUIDELINES[security][DEGREES.index(chosen.degree)]


@pytest.mark.parametrize("security", GUIDELINES)
def test_no_demand_makes_a_plan_exceed_the_guidelines(security):
    def plan(degree, least):
        x = bfv.Encrypted(1, 0, 1, coefficients=True)
        options = {"plain_modulus": 3, "security": security, "min_budget": least}
        return bfv.plan(lambda x: x, x, degree=degree, **options)

    for degree, limit in zip(DEGREES, GUIDELINES[security], strict=True):
        if limit is None:
            with pytest.raises(he.ParameterError, match="degree 2048 or more"):
                plan(degree, 1)
            continue
        # A fresh ciphertext's noise takes about 20 bits. No more than 64 primes can be had.
        reached = min(limit, 64 * 49)
        assert reached - 49 < modulus_bits(plan(degree, max(reached - 25, 1)).params) <= limit
        with pytest.raises(he.PlanError):
            plan(degree, limit - 10)


def test_a_plan_goes_beyond_32768_only_where_t_has_slots():
    assert bfv.plan(*squarings(30)).params.degree == 65536
    with pytest.raises(he.PlanError, match="At degree 32768"):
        bfv.plan(*squarings(30), plain_modulus=65537)


def test_a_dot_product_at_the_smallest_preset_has_bits_to_spare():
    def dot(x, keys):
        return bfv.dot(x, x, keys)

    client = Client(bfv.Parameters.preset(4096, 65537))
    plan = bfv.plan(dot, bfv.Encrypted(4096, -2, 2), bfv.EvaluationKeys, params=client.params)
    values = np.random.default_rng(0).integers(-2, 3, 4096)
    result = dot(client.encrypt(values), plan.evaluation_keys(client.sk))
    assert client.decrypt(result)[0] == values @ values
    assert bfv.noise_budget(client.sk, result) >= plan.budget >= 4


def test_presets_multiply_with_no_more_primes_than_seals_defaults():
    def transformed_primes(params):
        level = len(params.moduli)
        return level, len(auxiliary.choose(params._chain, 65537, level, 2).primes)

    for degree in (4096, 8192, 16384):
        ours, theirs = bfv.Parameters.preset(degree, 65537), seal.default_parameters(degree, 65537)
        assert transformed_primes(ours) == transformed_primes(theirs)


@pytest.mark.parametrize("security", STANDARD)
def test_seals_defaults_are_seals(security):
    api = need("tenseal.sealapi")
    for degree in DEGREES[:6]:
        level = getattr(api.SEC_LEVEL_TYPE, f"TC{security}")
        theirs = [prime.value() for prime in api.CoeffModulus.BFVDefault(degree, level)]
        params = seal.default_parameters(degree, 257, security)
        assert [*params.moduli, *params.special_moduli] == theirs
        assert len(params.special_moduli) == (len(theirs) > 1)
        assert (params.plain_modulus, params.security) == (257, security)
        assert seal.load_parameters(seal.dumps(params)) == params
    for degree, level in ((512, security), (65536, security), (4096, None), (4096, [security])):
        with pytest.raises(he.ParameterError, match=f"no default for degree {degree}"):
            seal.default_parameters(degree, 257, level)


def test_another_scheme_with_the_same_fields_gets_other_secrets():
    @dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
    class Toy(RlweParameters):
        plain_modulus: int

    class Other(Toy):
        pass

    fields = {"degree": 16, "moduli": he.primes(16, [30]), "plain_modulus": 97, "security": None}
    sets = [kind(**fields) for kind in (bfv.Parameters, Toy, Other)]
    keys = [bfv.secret_key(params, rng=he.random.key(bytes(32))) for params in sets]
    assert len({np.asarray(jax.tree.leaves(key)[0]).tobytes() for key in keys}) == 3
    assert sets[1]._least_level == 1
    with pytest.raises(TypeError, match="error"):
        Toy(**fields, error="gaussian")


def test_parameters_compare_by_value():
    preset = bfv.Parameters.preset(4096, 65537)
    rebuilt = bfv.Parameters(
        degree=np.int64(4096),
        moduli=np.array(preset.moduli),
        special_moduli=list(preset.special_moduli),
        plain_modulus=65537,
        security=None,
    )
    assert len({preset, rebuilt, bfv.Parameters.preset(4096, 40961)}) == 2
    assert preset == rebuilt
