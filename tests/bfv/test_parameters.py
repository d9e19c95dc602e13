"""Presets, the security table, and what parameter sets cost to hold."""

import gc
import math

import jax
import numpy as np
import pytest
from support import Client

import jax_he as he
from jax_he import bfv
from jax_he._ops import conversion, rlwe
from jax_he._runtime import basis
from jax_he.bfv._ops import plaintext

DEGREES = (1024, 2048, 4096, 8192, 16384, 32768)
STANDARD = {
    128: (27, 54, 109, 218, 438, 881),
    192: (19, 37, 75, 152, 305, 611),
    256: (14, 29, 58, 118, 237, 476),
}


def with_bits(degree, total, security):
    count = -(-total // 60)
    primes = he.primes(degree, [(total + i) // count for i in range(count)])
    assert math.prod(primes).bit_length() == total
    moduli, special = (primes[:-1], primes[-1:]) if count > 1 else (primes, ())
    return bfv.Parameters(
        degree=degree, moduli=moduli, special_moduli=special, plain_modulus=2, security=security
    )


@pytest.mark.parametrize("security", STANDARD)
def test_one_bit_beyond_the_standard_is_refused(security):
    for degree, limit in zip(DEGREES, STANDARD[security], strict=True):
        assert with_bits(degree, limit, security).security == security
        with pytest.raises(he.ParameterError, match=f"{limit + 1} bits.*allows {limit}"):
            with_bits(degree, limit + 1, security)
        assert with_bits(degree, limit + 1, None).security is None


@pytest.mark.parametrize("security", STANDARD)
def test_presets_meet_their_level(security):
    for degree, limit in zip(DEGREES[2:], STANDARD[security][2:], strict=True):
        params = bfv.Parameters.preset(degree, plain_bits=20, security=security)
        assert math.prod([*params.moduli, *params.special_moduli]).bit_length() <= limit
        assert params.plain_modulus.bit_length() == 20
        assert params.plain_modulus % (2 * degree) == 1


def test_a_plain_modulus_never_collides_with_a_preset_prime():
    usual = bfv.Parameters.preset(8192, 65537).moduli
    assert bfv.Parameters.preset(8192, plain_bits=43).plain_modulus not in usual
    assert usual[0] not in bfv.Parameters.preset(8192, usual[0]).moduli


@pytest.mark.parametrize(("degree", "depth"), [(4096, 1), (8192, 5), (16384, 12), (32768, 25)])
def test_presets_reach_their_depth(degree, depth):
    client = Client(bfv.Parameters.preset(degree, 65537))
    keys, values = bfv.evaluation_keys(client.sk), client.values()
    ct = client.encrypt(values)
    for _ in range(depth):
        ct, values = bfv.multiply(ct, ct, keys), client.wrap(values * values)
    np.testing.assert_array_equal(client.decrypt(ct), values)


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


def test_memory_stays_flat_as_parameter_sets_come_and_go():
    def live_bytes_after(primes):
        for q, p in zip(primes[::2], primes[1::2], strict=True):
            params = bfv.Parameters(
                degree=16, moduli=[q], special_moduli=[p], plain_modulus=97, security=None
            )
            basis.stored_twiddles(params._chain.basis, traced=False)
            plaintext.plain_table(params._level(1))
            rlwe.switching_tables(params._chain, 1)
            conversion.division_table((q,), (p,))
        gc.collect()
        return sum(array.nbytes for array in jax.live_arrays())

    primes = he.primes(16, [40] * 2000)
    settled = live_bytes_after(primes[:400])
    assert live_bytes_after(primes[400:]) <= settled
