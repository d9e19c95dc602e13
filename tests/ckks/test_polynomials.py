"""Powers and polynomials: their values against NumPy's, their levels and their products."""

import math
from fractions import Fraction

import jax
import numpy as np
import pytest
from numpy.polynomial.chebyshev import chebval
from numpy.polynomial.polynomial import polyval
from support.reals import Client, parameters, toy

import jax_he as he
from jax_he import ckks
from jax_he._runtime import fusion
from jax_he.ckks import _polynomials, _series
from jax_he.ckks._polynomials import evaluate_chebyshev


@pytest.fixture(scope="module")
def client():
    return toy(10)


@pytest.fixture(scope="module")
def values(client):
    return np.concatenate([[-1, 0, 1], client.values()[3:]])


@pytest.fixture(scope="module")
def x(client, values):
    return client.encrypt(values)


def random_series(degree, parity=None):
    """An odd one keeps its constant."""
    coefficients = np.random.default_rng(degree).uniform(-1, 1, degree + 1)
    if parity is not None:
        coefficients[1 + parity :: 2] = 0
    return coefficients


def test_chebyshev_weights_by_hand():
    """T_3 = 2 T_1 T_2 - T_1, and T_7 = 2 T_3 T_4 - T_1 = 4 T_1 T_2 T_4 - 2 T_1 T_4 - T_1."""
    assert _series.chebyshev_weights(np.eye(4)[3]).tolist() == [0, -1, 0, 2]
    assert _series.chebyshev_weights(np.eye(8)[7]).tolist() == [0, -1, 0, 0, 0, -2, 0, 4]


def test_response_gives_a_series_and_its_derivative():
    series, points = np.polynomial.Chebyshev(random_series(21)), np.linspace(-1.1, 1.1, 9)
    value, slope, _ = _series.response(series.coef, points)
    np.testing.assert_allclose([value, slope], [series(points), series.deriv()(points)], 1e-10)


@pytest.mark.parametrize("exponent, depth", [(0, 0), (1, 0), (2, 1), (3, 2), (4, 2), (5, 3)])
def test_power(client, x, values, exponent, depth):
    result = ckks.power(x, exponent, client.keys)
    client.check(result, values**exponent)
    assert x.level - result.level == depth


def test_square_of_a_pending_product(client, x, values):
    client.check(ckks.square(x * x, client.keys), values**4)


@pytest.mark.parametrize(
    "degrees",
    [[*range(8), 30, 31], pytest.param([*range(8, 30), 32, 63], marks=pytest.mark.slow)],
)
def test_each_degree_takes_the_least_depth(client, x, values, degrees):
    for degree in degrees:
        cases = [
            (ckks.evaluate_polynomial, polyval, random_series(degree)),
            (evaluate_chebyshev, chebval, random_series(degree)),
            (evaluate_chebyshev, chebval, random_series(degree, parity=degree % 2)),
        ]
        for evaluate, expected, coefficients in cases:
            with fusion.in_steps():  # whose programs all these polynomials share
                result = evaluate(x, coefficients, client.keys)
            # At ±1, T_k multiplies its argument's noise by k^2.
            client.check(result, expected(values, coefficients), 1e-9 * (degree + 1) ** 2)
            assert x.level - result.level == math.ceil(math.log2(degree + 1))
            assert (result.shape, result.size) == ((), 2)
            assert result.scale == client.params._scales[result.level]


@pytest.mark.parametrize(
    "degree, parity, most",
    [(2, None, 1), (7, None, 5), (30, None, 12), (30, 0, 9), (31, 1, 12), (127, None, 29)],
)
def test_products_are_few_and_batched(client, x, monkeypatch, degree, parity, most):
    batches, coefficients = [], random_series(degree, parity)

    def counted(a, b, keys):
        batches.append(math.prod(np.broadcast_shapes(a.shape, b.shape)))
        return ckks.multiply(a, b, keys)

    monkeypatch.setattr(_polynomials, "multiply", counted)
    jax.eval_shape(lambda x, keys: evaluate_chebyshev(x, coefficients, keys), x, client.keys)
    assert sum(batches) == _series.product_count(coefficients) <= most
    assert len(batches) < 1.5 * degree.bit_length()


@pytest.mark.parametrize("offset, rescales", [(1.03, 3), (2, 10)], ids=["near", "far"])
def test_levels_of_unlike_scales(monkeypatch, values, offset, rescales):
    """Where the scales are near, only weighted sums are rescaled, and weights undo the ratios."""
    params = parameters(bits=[60] + [40] * 10, scale=offset * 2.0**40)
    client, level = Client(params), 7
    x = ckks.mod_switch(client.encrypt(values), level)
    stand_in = ckks.mod_switch(ckks.clear.ciphertext(ckks.encode(params, values)), level)
    calls, rescale = [], ckks.Ciphertext._without_last_prime
    monkeypatch.setattr(
        ckks.Ciphertext, "_without_last_prime", lambda x: calls.append(x) or rescale(x)
    )
    with fusion.in_steps():
        for degree, parity in [(5, None), (30, None), (31, 1), (42, None), (23, None)]:
            calls.clear()
            expected = chebval(values, coefficients := random_series(degree, parity))
            client.check(evaluate_chebyshev(x, coefficients, client.keys), expected, 2e-6)
        assert len(calls) == rescales
        clear = evaluate_chebyshev(stand_in, coefficients, ckks.clear.evaluation_keys(params))
    np.testing.assert_allclose(ckks.decode(ckks.clear.plaintext(clear)), expected, atol=1e-6)


@pytest.mark.parametrize(
    "coefficients, depth",
    [([7], 0), ([1, -2], 0), ([0, 0, 3], 1), ([1, 2, 3, 4], 2), ([1, 0, -3, 0, 2, 0, 0], 2)],
)
def test_integer_coefficients_take_no_level(client, x, values, coefficients, depth):
    result = ckks.evaluate_polynomial(x, coefficients, client.keys)
    client.check(result, polyval(values, coefficients))
    assert x.level - result.level == depth


def test_complex_coefficients_and_slots(client):
    values, coefficients = client.values(complex=True), [1j, 0.5, 2 - 1j, 0.25j]
    result = ckks.evaluate_polynomial(client.encrypt(values), coefficients, client.keys)
    client.check(result, polyval(values, coefficients), 1e-6)


def test_fractions_and_zeros_at_the_end(client, x, values):
    result = ckks.evaluate_polynomial(x, [Fraction(1, 3), 2, 0, 0, 0], client.keys)
    client.check(result, 1 / 3 + 2 * values)
    assert result.level == x.level - 1


def test_tiny_coefficients_beside_large_ones(client, x, values):
    taylor = [1 / math.factorial(k) for k in range(16)]
    client.check(ckks.evaluate_polynomial(x, taylor, client.keys), np.exp(values))


def test_a_tiny_coefficient_that_counts_is_not_lost_unseen(client):
    with pytest.raises(he.RangeError, match="round much of it away"):
        ckks.evaluate_polynomial(client.encrypt([1e6]), [0, 1e-13], client.keys)
    # The last term is 10^8.
    coefficients = [0, 1, 0, 0, 0, 0, 0, 1e-13]
    result = ckks.evaluate_polynomial(client.encrypt([1e3] * 16), coefficients, client.keys)
    with pytest.raises(he.DecryptionError):
        client.decrypt(result)


def test_traced_coefficients(client, x, values):
    evaluate = jax.jit(ckks.evaluate_polynomial)
    for coefficients in np.float32([[0.5, -1, 0.25, 2], [1, 0.5, 0, 1e-14], [0, 1, 0, 0]]):
        result = evaluate(x, coefficients, client.keys)
        client.check(result, polyval(values, coefficients))
        assert result.level == x.level - 2
    with pytest.raises(he.DecryptionError, match="invalid"):
        client.decrypt(evaluate(x, np.float32([0, 1, np.nan, 1]), client.keys))


@pytest.mark.slow
def test_batches_of_polynomials_and_of_ciphertexts(client, x64):
    values, rows = client.values(2), np.float32([random_series(5), -random_series(5) / 3])
    evaluate = jax.jit(jax.vmap(ckks.evaluate_polynomial, (None, 0, None)))
    result = evaluate(client.encrypt(values), rows, client.keys)
    client.check(result, [polyval(values, row) for row in rows])


@pytest.mark.slow
def test_traced_integer_and_complex_coefficients(client, x, values):
    evaluate = jax.jit(ckks.evaluate_polynomial)
    client.check(evaluate(x, he.integers([1, 2, 3]), client.keys), polyval(values, [1, 2, 3]))
    client.check(evaluate(x, [1, 0.5j, 3], client.keys), polyval(values, [1, 0.5j, 3]), 1e-6)


@pytest.mark.slow
def test_a_scale_that_is_not_its_levels_own_takes_no_more_depth(client, x, values):
    """As a ciphertext from SEAL may have."""
    x, coefficients = x._replace(scale=1.01 * x.scale), random_series(31)
    result = ckks.evaluate_polynomial(x, coefficients, client.keys)
    client.check(result, polyval(values / 1.01, coefficients))
    assert x.level - result.level == 5


@pytest.mark.slow
def test_a_batch_of_clients():
    clients = [toy(), Client(toy().params)]
    values, coefficients = toy().values(), random_series(7)
    keys = he.stack([client.keys for client in clients])
    x = he.stack([client.encrypt(values) for client in clients])
    for client, result in zip(
        clients, ckks.evaluate_polynomial(x, coefficients, keys), strict=True
    ):
        client.check(result, polyval(values, coefficients))


@pytest.mark.parametrize(
    "function, needed",
    [
        (lambda x, keys: ckks.power(x, 2**12 + 1, keys), 13),
        (lambda x, keys: ckks.power(x * x, 2**12, keys), 13),
        (lambda x, keys: ckks.square(ckks.power(x, 2**10, keys), keys), 11),
        (lambda x, keys: ckks.evaluate_polynomial(x, np.ones(2**12 + 1), keys), 13),
        (lambda x, keys: ckks.evaluate_polynomial(x, np.ones(2**12 + 1, int), keys), 12),
        (lambda x, keys: evaluate_chebyshev(x, np.ones(2**12), keys), 12),
    ],
)
def test_running_out_of_levels_names_the_whole_depth(client, x, function, needed):
    with pytest.raises(ckks.DepthError, match=f"depth={needed}") as refusal:
        jax.eval_shape(function, x, client.keys)
    assert refusal.value.needed == needed


@pytest.mark.parametrize(
    "coefficients, error",
    [
        ([], he.MismatchError),
        (2.0, he.MismatchError),
        ([[1.0, 2.0]], he.MismatchError),
        ([1, np.inf], he.RangeError),
        (["1"], he.OperandTypeError),
    ],
)
def test_bad_coefficients(client, x, coefficients, error):
    with pytest.raises(error, match="coefficients"):
        ckks.evaluate_polynomial(x, coefficients, client.keys)


def test_a_negative_power_points_to_the_reciprocal(client, x):
    with pytest.raises(he.ParameterError, match="reciprocal"):
        ckks.power(x, -1, client.keys)
