"""Compressed replies: their sizes, their error, and all that decryption must still refuse."""

import functools
import math
from unittest import mock

import jax
import numpy as np
import pytest
from support import Client, same_bits, slow, toy, toy_parameters

import jax_he as he
from jax_he import bfv, ckks
from jax_he._files import compressed_kinds
from jax_he._ops import high_bits
from jax_he._rlwe import tag
from jax_he._runtime.basis import Basis
from jax_he._runtime.words import split_on_host


@pytest.mark.parametrize(
    ("bits", "dropped"), [([49], 13), ([60, 60, 40], 33), slow([49], 0), slow([40, 40], 64)]
)
def test_a_cut_keeps_the_high_bits_and_comes_back_in_the_middle(bits, dropped):
    primes = he.primes(16, bits)
    modulus, basis = math.prod(primes), Basis(16, primes)
    numbers = [0, modulus - 1, *(pow(7, 99 + i, modulus) for i in range(14))]
    words = split_on_host(np.array([[x % q for x in numbers] for q in primes], np.uint64))
    rows = jax.jit(high_bits.cut, static_argnums=(0, 2))(basis, words, dropped)
    digits = np.asarray(rows).view(np.uint64)[..., 0].astype(object)
    kept = [x >> dropped for x in numbers]
    assert sum(row << 64 * i for i, row in enumerate(digits)).tolist() == kept
    middles = [(x << dropped) + (2 ** (dropped - 1) - x % 2 if dropped else 0) for x in kept]
    restored = jax.jit(high_bits.restored, static_argnums=(0, 2))(basis, rows, dropped)
    assert np.asarray(restored).view(np.uint64)[..., 0].tolist() == [
        [x % q for x in middles] for q in primes
    ]


def test_bfv_is_exact_eagerly_under_jit_and_vmap_and_through_a_file():
    client, values = toy(), toy().values(2)
    x = client.encrypt(values)
    small = bfv.compress(x)
    assert same_bits(small, jax.jit(jax.vmap(bfv.compress))(x))
    loaded = he.load(he.dumps(small), security=None)
    assert same_bits(loaded, small) and sum(small.bits) <= 2 * 17 + 14
    assert np.array_equal(client.decrypt(loaded), values) and client.budget(loaded).min() >= 2
    with pytest.raises(TypeError):
        small + x


@pytest.mark.slow
def test_a_plan_gives_the_size_of_the_file():
    plain_bits = 58
    params = bfv.Parameters.preset(8192, plain_bits=plain_bits)
    client, given = Client(params), bfv.Encrypted(8192, 0, 9)
    small = bfv.compress(client.encrypt(values := client.values()))
    assert np.array_equal(client.decrypt(small), values)
    plain, planned = (bfv.plan(f, given, params=params) for f in (lambda x: x, bfv.compress))
    assert plain.compressed_bytes == planned.result_bytes == sum(small.bits) * 1024
    assert 0 < len(he.dumps(small)) - planned.result_bytes < 1500
    assert sum(small.bits) <= 2 * plain_bits + 18 and "with bfv.compress" in str(plain)
    assert 1 <= planned.budget <= client.budget(small)


def test_a_plan_refuses_arithmetic_after_it():
    with pytest.raises(he.OperandTypeError, match="can only be decrypted"):
        bfv.plan(lambda x: bfv.compress(x) + 1, bfv.Encrypted(4, 0, 9), params=toy().params)


def test_bfv_refuses_another_key_a_fault_and_no_history():
    client, x = toy(), toy().encrypt(toy().values(2))
    with pytest.raises(he.DecryptionError, match="another key"):
        bfv.decrypt(bfv.secret_key(client.params), bfv.compress(x))
    with pytest.raises(he.DecryptionError, match="different secret keys"):
        client.decrypt(bfv.compress(x + Client(client.params).encrypt(client.values(2))))
    with pytest.raises(he.MismatchError, match="relinearize"):
        bfv.compress(x * x)
    unknown = x._replace(_tag=tag.no_history(x.shape))
    with pytest.raises(he.ParameterError, match="no history"):
        bfv.compress(unknown)
    with pytest.raises(he.DecryptionError, match="is invalid"):
        client.decrypt(jax.jit(jax.vmap(bfv.compress))(unknown))


@pytest.mark.slow
def test_noise_that_wraps_in_one_coefficient_does_not_hide_in_the_cut():
    client = Client(toy_parameters(256, [37]))
    keys, factors = bfv.evaluation_keys(client.sk, sum_slots=True), 2 ** np.arange(15)[:, None]
    x = bfv.sum_slots(client.encrypt(np.ones((40, 1), int)) * factors, keys)
    pt = jax.jit(bfv.decrypt)(client.sk, bfv.compress(x))
    valid, found = np.asarray(pt.valid), bfv.decode(pt._replace(valid=np.ones(x.shape, bool)))
    is_right = (found == client.wrap(factors)[..., None]).all(-1)
    assert valid[0].all() and (~is_right).sum() > 80 and is_right[valid].all()


@pytest.mark.slow
def test_a_sanitized_reply_still_shows_only_its_message():
    client, zero = toy(), toy().encrypt([0])
    replies = [bfv.compress(bfv.sanitize(zero * weight + 5, client.pk)) for weight in (1, 30_000)]
    first, second = (jax.tree.structure(x) for x in replies)
    assert first == second and same_bits(replies[0]._tag, replies[1]._tag)
    assert all((client.decrypt(x) == 5).all() and client.budget(x) <= 4 for x in replies)


@functools.cache
def reals(degree=32):
    params = ckks.Parameters.preset(degree, depth=4 if degree == 32 else 2, security=None)
    sk = ckks.secret_key(params)
    return params, sk, ckks.public_key(sk)


@pytest.mark.parametrize(("degree", "tolerance"), [(32, 1e-4), slow(8192, 1e-5)])
def test_ckks_adds_less_than_the_tolerance_and_not_far_less(degree, tolerance):
    params, sk, pk = reals(degree)
    values = np.random.default_rng(0).uniform(-1, 1, (2, params.slots))
    x = ckks.mod_switch(ckks.encrypt(pk, ckks.encode(params, values)), 1)
    small = ckks.compress(x, tolerance=tolerance)
    assert same_bits(small, jax.jit(jax.vmap(lambda x: ckks.compress(x, tolerance=tolerance)))(x))
    loaded = he.load(he.dumps(small), security=None)
    found, expected = (ckks.decode(ckks.decrypt(sk, y)) for y in (loaded, x))
    assert tolerance / 200 < abs(found - expected).max() < tolerance


def test_ckks_refuses_an_overflow_and_another_key_at_any_tolerance():
    (params, sk, pk), tolerance = reals(), 1e9
    # Slots that are all alike wrap in one coefficient, and this one lands near 1.
    wraps = params.moduli[0] / params.scale + 1
    x = ckks.encrypt(pk, ckks.encode(params, np.full((2, params.slots), [[100], [wraps]])))
    small = ckks.compress(ckks.mod_switch(x, 1), tolerance=tolerance)
    with pytest.raises(he.DecryptionError, match=r"index \[1\] .* outgrew its level"):
        ckks.decode(ckks.decrypt(sk, small))
    with pytest.raises(he.DecryptionError, match="another key"):
        ckks.decrypt(ckks.secret_key(params), small)
    kept = ckks.decode(ckks.decrypt(sk, ckks.compress(x, tolerance=tolerance, level=2)))
    assert abs(kept - [[100], [wraps]]).max() < 0.01


@pytest.mark.parametrize(
    "change", [{"level": 0}, {"level": 2}, {"_dropped": (1, 49)}, {"_dropped": (-1, 0)}]
)
def test_a_file_whose_widths_do_not_fit_its_rows_is_refused(change):
    small = bfv.compress(toy().encrypt(toy().values(2)))
    with mock.patch.object(compressed_kinds, "_moduli", lambda *_: [1 << n for n in small.bits]):
        data = he.dumps(small._replace(**change))
    with pytest.raises(he.FormatError):
        he.load(data, security=None)
