"""Integers into plaintexts and back."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import oracle, same_bits, toy, toy_parameters

import jax_he as he
from jax_he import bfv


def test_slots_are_values_at_powers_of_three():
    client = toy()
    values = client.values()
    pt = bfv.encode(client.params, values)
    message = bfv.decode_coefficients(pt, signed=False).tolist()
    assert (oracle.slots(message, 65537) == values % 65537).all()


@pytest.mark.parametrize("t", [2, 3, 256, 65537, 2**31 - 1, 2**31, 2**60 - 1])
def test_one_interval_round_trips(t, x64):
    params = toy_parameters(t=t)
    for signed, low, high in [(True, -((t - 1) // 2), t // 2), (False, 0, t - 1)]:
        pt = bfv.encode_coefficients(params, [low, high], signed=signed)
        values = bfv.decode_coefficients(pt, signed=signed)
        assert values.dtype == (np.int32 if t < 2**31 else np.int64)
        assert values.tolist() == [low, high] + [0] * 14
        for outside in (low - 1, high + 1):
            with pytest.raises(he.RangeError, match=f"value {outside} at index"):
                bfv.encode_coefficients(params, [0, outside], signed=signed)


def test_wide_slots_are_never_truncated(x64):
    (t,) = he.primes(16, [60])
    params, values = toy_parameters(t=t), [t // 2, -(t // 2), 2**32 + 1] + [0] * 13
    sk = bfv.secret_key(params)
    pt = bfv.decrypt(sk, bfv.encrypt(sk, bfv.encode(params, values)))
    assert bfv.decode(pt).tolist() == values
    assert same_bits(jax.jit(lambda v: bfv.encode(params, v))(he.integers(values)), pt)
    if x64:
        assert jax.jit(bfv.decode)(pt).tolist() == values


def test_every_kind_of_integer_input_encodes_alike():
    params, bits = toy().params, [1, 1, 0, 1]
    wanted = bfv.encode(params, bits)
    for values in [
        tuple(bits),
        [True, np.int8(1), np.uint64(0), np.True_],
        np.array(bits, np.int32),
        np.array(bits, np.uint64),
        np.array(bits, ">i4"),
        np.array(bits, object),
        np.array(bits, bool),
        jnp.array(bits),
        jnp.array(bits, bool),
        np.array(bits[::-1])[::-1],
        np.repeat(bits, 3)[::3],
        bits + [0] * 12,
    ]:
        assert same_bits(bfv.encode(params, values), wanted), values
    assert same_bits(bfv.encode(params, np.int16(7)), bfv.encode(params, [7]))
    assert bfv.decode(bfv.encode(params, [])).tolist() == [0] * 16


def test_a_traced_value_out_of_range_invalidates_only_its_own_plaintext():
    client = toy()
    values = client.values(3)
    values[1, 5] = 40_000

    @jax.jit
    def round_trip(sk, values):
        pt = bfv.encode(client.params, values)
        fresh = bfv.encrypt(sk, bfv.encode(client.params, [1] * 16))
        uses = [bfv.encrypt(sk, pt), fresh * pt, fresh + pt - 1]
        return pt, *(bfv.decrypt(sk, ct) for ct in uses)

    pt, *results = round_trip(client.sk, values)
    for result in (pt, *results):
        assert result.valid.tolist() == [True, False, True]
        np.testing.assert_array_equal(bfv.decode(result[::2]), values[::2])
    for use in (bfv.decode, lambda pt: bfv.encrypt(client.pk, pt)):
        with pytest.raises(he.DecryptionError, match=r"batch index \[1\]"):
            use(pt)


def test_two_invalid_ciphertexts_do_not_cancel():
    client = toy()

    @jax.jit
    def differences(sk, x, values):
        a, b = bfv.encode(client.params, values)
        cts = [bfv.encrypt(sk, a) - bfv.encrypt(sk, b), (x + a) - (x + b), x * a - x * b]
        return jnp.stack([bfv.decrypt(sk, ct).valid for ct in cts])

    assert not differences(client.sk, client.encrypt([1]), np.array([[40_000], [50_000]])).any()


def test_a_huge_unsigned_value_is_not_taken_for_a_negative_one():
    with jax.enable_x64(True):
        values = jnp.array([2**64 - 1], jnp.uint64)
        assert not jax.jit(lambda v: bfv.encode(toy().params, v))(values).valid
        with pytest.raises(he.RangeError, match=str(2**64 - 1)):
            bfv.encode(toy().params, values)
