"""The scheme through its public API, against clear arithmetic."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import REFERENCE, Client, cases, oracle, same_bits, toy, toy_parameters
from support.oracle import rotated

import jax_he as he
from jax_he import bfv, testing


def two_times_three_plus_one():
    params = toy().params
    sk = bfv.secret_key(params)
    x, y = bfv.encrypt(bfv.public_key(sk), bfv.encode(params, [[2], [3]]))
    return bfv.decode(bfv.decrypt(sk, bfv.multiply(x, y, bfv.evaluation_keys(sk)) + 1))


@pytest.mark.quick
def test_two_times_three_plus_one(x64):
    assert two_times_three_plus_one().tolist() == [7] + [1] * 15


@pytest.mark.slow
def test_the_reference_alone_under_jit_with_x64():
    with jax.enable_x64(True):
        (slots,) = REFERENCE.run(jax.jit(two_times_three_plus_one))
    assert slots.tolist() == [7] + [1] * 15


def test_decryption_and_the_budget_are_the_textbooks():
    client = toy()
    params, t, primes = client.params, client.params.plain_modulus, client.params.moduli
    rows = oracle.intt(cases.to_integers(client.sk._words)[:3], primes)
    secret = oracle.combine(rows, primes)
    fresh = client.encrypt(client.values())
    for ct in (fresh, bfv.encrypt(client.sk, bfv.encode(params, [5])), fresh * fresh):
        polys = oracle.combine(cases.to_integers(ct._words), primes)
        phase = oracle.phase(polys, [secret, oracle.product(secret, secret)])
        message = bfv.decode_coefficients(bfv.decrypt(client.sk, ct), signed=False)
        assert message.tolist() == oracle.decrypt(phase, t, primes).tolist()
        assert client.budget(ct) == oracle.noise_budget(phase, t, primes) > 0


@pytest.fixture(scope="module", params=[(49,), (60, 60)], ids=["one special prime", "hybrid"])
def deep(request):
    return Client(toy_parameters(bits=[request.param[0]] * 5, special_bits=request.param))


@given(testing.circuits(max_gates=6, max_depth=3), st.integers(0, 2**32))
def test_random_circuits(deep, circuit, seed):
    values = deep.values(2, seed=seed)
    result = circuit(deep.encrypt(values), deep.keys)
    assert deep.decrypt(result).tolist() == deep.wrap(oracle.run_circuit(circuit, values)).tolist()


@given(st.integers(-(2**70), 2**70))
def test_clear_operands_of_any_size_on_either_side(deep, k):
    values, others = deep.values(2).astype(object)
    x, pt = deep.encrypt(values), bfv.encode(deep.params, others)
    results = [x + k, k - x, k * x, pt + x, pt - x, pt * x, bfv.rotate(x, k, deep.keys)]
    wanted = [values + k, k - values, k * values, others + values, others - values]
    wanted += [others * values, rotated(values, k % 8)]
    assert deep.decrypt(he.stack(results)).tolist() == deep.wrap(np.array(wanted)).tolist()


def test_evaluation_at_lower_levels(deep):
    values = deep.values()
    ct = deep.encrypt(values)
    for level in (4, 3, 2):
        ct = bfv.mod_switch(ct)
        assert ct.level == level
        result = bfv.rotate(bfv.multiply(ct, ct, deep.keys), 1, deep.keys) + 1
        assert (deep.decrypt(result) == deep.wrap(rotated(values * values, 1) + 1)).all()
    assert (deep.decrypt(bfv.mod_switch(deep.encrypt(values), to=1)) == values).all()


def test_products_need_not_be_relinearized():
    client = toy()
    values = client.values()
    x = client.encrypt(values)
    cube = x * x * x - x
    assert cube.size == 4
    assert (client.decrypt(cube) == client.wrap(values**3 - values)).all()
    assert (client.decrypt(bfv.multiply(x * x, x, client.keys)) == client.wrap(values**3)).all()
    assert same_bits(bfv.multiply(x, x, client.keys), bfv.relinearize(x * x, client.keys))


def test_coefficients_multiply_as_polynomials_for_any_t():
    params = toy_parameters(t=256)
    sk = bfv.secret_key(params)
    a, b = np.random.default_rng(0).integers(-127, 129, (2, 16))
    x, pt = bfv.encrypt(sk, bfv.encode_coefficients(params, a)), bfv.encode_coefficients(params, b)
    wanted = (oracle.product(a, b) % 256).tolist()
    for product in (x * pt, x * bfv.encrypt(sk, pt)):
        assert bfv.decode_coefficients(bfv.decrypt(sk, product), signed=False).tolist() == wanted


def test_parameters_without_a_special_prime_encrypt():
    client = Client(toy_parameters(bits=[60], special_bits=[]))
    assert (client.decrypt(client.encrypt(client.values())) == client.values()).all()


def test_negative_operands_are_centred():
    client = toy()
    x = client.encrypt([-3] * 16)
    by_plaintext = x * bfv.encode(client.params, [-3] * 16)
    assert client.decrypt(by_plaintext).tolist() == [9] * 16
    assert client.budget(by_plaintext) >= client.budget(x) - 2
    assert client.budget(x * -1) == client.budget(x * 65536) == client.budget(x)


def test_transparent_results_are_encryptions_of_zero():
    client = toy()
    xs = client.encrypt(client.values(3))
    for zero in (xs - xs, xs * 0, np.zeros((3, 3), int) @ xs, np.zeros((3, 0), int) @ xs[:0]):
        assert client.decrypt(zero).tolist() == [[0] * 16] * 3


def test_scalars_act_on_every_slot_and_wrap():
    client = toy()
    x = client.encrypt([300])
    assert client.decrypt(x + 2).tolist() == [302] + [2] * 15
    assert client.decrypt((x + 1) * 2).tolist() == [602] + [2] * 15
    assert client.decrypt(x * x)[0] == 90_000 - 65537


@pytest.mark.parametrize("convert", [np.array, jnp.array, np.ndarray.tolist])
def test_clear_arrays_on_the_left(convert):
    client = toy()
    values, matrix = client.values(3), np.array([[1, -2, 0], [70_000, 5, -32768], [0, 0, 1]])
    xs, row = client.encrypt(values), matrix[0]
    assert (client.decrypt(convert(matrix) @ xs) == client.wrap(matrix @ values)).all()
    assert (client.decrypt(convert(row) @ xs) == client.wrap(row @ values)).all()
    assert (client.decrypt(convert(row) * xs) == client.wrap(row[:, None] * values)).all()
    assert (client.decrypt(convert(row) - xs) == client.wrap(row[:, None] - values)).all()


def test_sums_are_exact():
    client = toy()
    lone = client.encrypt([0] * 11 + [1])
    assert client.decrypt(bfv.sum_slots(lone, client.keys)).tolist() == [1] * 16
    values = client.values(1250)
    total = bfv.sum_slots(client.encrypt(values).sum(), client.keys)
    assert client.decrypt(total).tolist() == [client.wrap(values.sum())] * 16


def test_an_inner_product_leaves_no_partial_sums():
    client = toy()
    product = client.encrypt([1, 2, 3]) * bfv.encode(client.params, [4, 5, 6])
    assert client.decrypt(bfv.sum_slots(product, client.keys)).tolist() == [32] * 16


def test_a_step_without_a_key_is_composed():
    client = toy()
    keys, values = bfv.evaluation_keys(client.sk, [2]), client.values()
    for steps in (0, 6, -4, 10):
        result = bfv.rotate(client.encrypt(values), steps, keys)
        assert (client.decrypt(result) == rotated(values, steps)).all()


def test_too_deep_a_circuit_is_refused():
    client = Client(bfv.Parameters.preset(4096, 1032193))
    x = client.encrypt(client.values())
    square = bfv.multiply(x, x, client.keys)
    assert (client.decrypt(square) == client.wrap(client.values() ** 2)).all()
    fourth = bfv.multiply(square, square, client.keys)
    with pytest.raises(he.DecryptionError, match=r"budget of 0 bits.*larger degree"):
        client.decrypt(fourth)
    assert bfv.decrypt(client.sk, fourth, min_budget=0).valid


def test_the_wrong_key_is_refused():
    params = toy_parameters(degree=256)
    ct, stranger = Client(params).encrypt([1]), Client(params)
    with pytest.raises(he.DecryptionError, match="wrong secret key"):
        stranger.decrypt(ct)
    assert not jax.jit(bfv.decrypt)(stranger.sk, ct).valid
    assert stranger.budget(ct) == 0


def test_min_budget_is_a_sharp_threshold():
    client = toy()
    ct = client.encrypt([1])
    budget = int(client.budget(ct))
    assert bfv.decrypt(client.sk, ct, min_budget=budget).valid
    with pytest.raises(he.DecryptionError, match=f"{budget} bits.*min_budget={budget + 1}"):
        bfv.decrypt(client.sk, ct, min_budget=budget + 1)


def test_the_default_check_accepts_exactly_the_positive_budgets():
    client = Client(toy_parameters(256, bits=[42], special_bits=[42]))
    scales = np.unique(np.geomspace(1, 32768, 200).astype(int))
    cts = scales * (512 * client.encrypt([1]))
    budgets = client.budget(cts)
    assert {0, 1, 2} <= set(budgets.tolist())
    assert (jax.jit(bfv.decrypt)(client.sk, cts).valid == (budgets > 0)).all()


def test_the_fresh_budget_does_not_depend_on_the_message():
    client = Client(bfv.Parameters.preset(16384, plain_bits=40))
    random, zero = client.budget(client.encrypt(client.values() * np.array([[1], [0]])))
    assert abs(random - zero) <= 1
    assert zero >= math.prod(client.params.moduli).bit_length() - 40 - 10
