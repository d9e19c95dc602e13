"""Fits and composites against NumPy: in the clear, on toy parameters and on a secure preset."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from support.reals import Client, toy

import jax_he as he
from jax_he import ckks
from jax_he.ckks import _composites
from jax_he.ckks._approximation import noise_of
from jax_he.ckks._fitting import fit


@pytest.fixture(scope="module")
def client():
    return toy(10)


def inverse(v):
    return 1 / v


def spread(client, low, high, count=None):
    return np.linspace(low, high, count or client.params.slots)


def signed(client, gap, bound=1):
    magnitudes = np.geomspace(gap, bound, client.params.slots // 2)
    return np.concatenate([magnitudes, -magnitudes])


# Fits in the clear.


@pytest.mark.parametrize(
    "fn, expected, interval, tolerance, depth",
    [
        (jax.nn.sigmoid, scipy.special.expit, (-8, 8), 1e-3, 5),
        (jax.nn.sigmoid, scipy.special.expit, (-8, 8), 1e-10, 7),
        (jnp.exp, np.exp, (-16, 0), 1e-6, 5),
        (jax.grad(jnp.sin), np.cos, (-1, 1), 1e-6, 3),
        (math.tanh, np.tanh, (-1, 1), 1e-5, 4),
        (lambda v: v if v > 0 else 0, lambda v: v.clip(0), (-3, 8), 2e-3, 10),
        (np.sqrt, np.sqrt, (0, 1), 1e-3, 8),
        (np.square, np.square, (0.1, 0.3), 1e-12, 2),
        (lambda v: 2, lambda v: 2, (-1, 1), 1e-12, 0),
    ],
)
def test_a_fit_is_within_its_error_off_the_grid(fn, expected, interval, tolerance, depth):
    found = fit(fn, interval, tolerance)
    points = np.random.default_rng(0).uniform(*interval, 20_000)
    assert abs(found(points) - expected(points)).max() <= found.error + 1e-15
    assert found.error <= tolerance
    assert found.depth == depth


def test_the_degree_is_the_least_that_any_polynomial_could_have():
    """The best error of degree n for 1 / x on [1, 100] is 0.495 * (9 / 11)^n (Chebyshev)."""
    best = 0.495 * (9 / 11) ** 31
    assert fit(inverse, (1, 100), 1.01 * best).degree == 31
    assert fit(inverse, (1, 100), 0.99 * best).degree > 31


def test_odd_and_even_functions_have_half_the_terms():
    assert not fit(jax.nn.sigmoid, (-8, 8), 1e-3).coefficients[2::2].any()
    assert not fit(np.abs, (-1, 1), 2e-2).coefficients[1::2].any()


def test_fits_are_cached_by_what_the_function_gives():
    rate = [1]
    first = fit(growth := lambda v: np.exp(rate[0] * v), (-1, 1), 1e-6)
    assert fit(lambda v: np.exp(v), (-1, 1), 1e-6) is first
    rate[0] = 2
    assert fit(growth, (-1, 1), 1e-6)(1) == pytest.approx(math.exp(2), abs=1e-6)


@pytest.mark.parametrize(
    "gap, tolerance, depth", [(0.1, 1e-3, 7), (0.01, 1e-3, 10), (1e-5, 1e-8, 23)]
)
def test_a_composite_sign_in_the_clear(gap, tolerance, depth):
    found = _composites.sign(1.0, gap, tolerance)
    assert abs(found(np.geomspace(gap, 1, 50_000)) - 1).max() <= tolerance
    assert found.depth <= depth
    within = found(np.linspace(0, gap, 100))
    assert within[0] == 0 and (np.diff(within) > 0).all()


# On ciphertexts.


@pytest.mark.parametrize(
    "fn, interval, tolerance, depth",
    [
        (np.exp, (-1, 1), 1e-6, 3),
        (np.exp, (0, 1), 1e-6, 3),
        (np.exp, (0, 3), 1e-3, 4),
        (np.tanh, (-4, 4), 1e-4, 6),
        (np.cos, (-3, 3), 1e-3, 4),
    ],
)
def test_approximate(client, fn, interval, tolerance, depth):
    x = client.encrypt(values := spread(client, *interval))
    result = ckks.approximate(fn, x, client.keys, interval=interval, tolerance=tolerance)
    client.check(result, fn(values), tolerance)
    assert x.level - result.level == depth


@pytest.mark.parametrize("x64", [False, pytest.param(True, marks=pytest.mark.slow)], indirect=True)
def test_a_function_is_fitted_in_float64_while_tracing(client, x64):
    """In float32, 1000 + v would be off by 3e-5."""

    def shifted(v):
        return jnp.square(jnp.add(v, 1000) - 1000)

    function = jax.jit(functools.partial(ckks.approximate, shifted, tolerance=1e-8))
    values = client.values()
    client.check(function(client.encrypt(values), client.keys), values**2, 1e-8)


@pytest.mark.parametrize(
    "fn, interval, depth", [(inverse, (1, 100), 6), (np.log, (10, 20), 3), (np.sin, (100, 106), 6)]
)
def test_unused_slots_may_hold_zeros_outside_the_interval(client, fn, interval, depth):
    x = client.encrypt(values := spread(client, *interval, 5))
    result = ckks.approximate(fn, x, client.keys, interval=interval, tolerance=1e-3)
    client.check(result, fn(values), 1e-3)
    assert x.level - result.level == depth


@pytest.mark.parametrize("interval, depth", [((100, 106), 4), ((-1, 1), 4)])
def test_a_length_masks_whatever_the_other_slots_hold(client, interval, depth):
    values = spread(client, *interval, 5)
    x = client.encrypt([*values, -1000, 500])
    result = ckks.approximate(np.cos, x, client.keys, interval=interval, length=5)
    client.check(result, np.pad(np.cos(values), (0, 11)), 1e-3)
    assert x.level - result.level == depth


@pytest.mark.parametrize("outlier", [1.5, 3, -3, 1000])
def test_a_slot_outside_the_interval_is_refused(client, outlier):
    def fn(v):
        return np.tanh(4 * v)

    assert fit(fn, (-1, 1), 1e-4).degree == 31
    x = client.encrypt([0.5, outlier, -0.25])
    with pytest.raises(he.DecryptionError, match="interval"):
        client.decrypt(ckks.approximate(fn, x, client.keys, tolerance=1e-4))


@pytest.mark.parametrize(
    "function, power, interval, depth",
    [
        (ckks.reciprocal, -1, (1, 100), 6),
        (ckks.reciprocal, -1, (0.01, 10), 8),
        (ckks.reciprocal, -1, (-1000, -1), 8),
        (ckks.rsqrt, -0.5, (1, 100), 6),
    ],
)
def test_reciprocals(client, function, power, interval, depth):
    x = client.encrypt(values := np.geomspace(*interval, 12))
    result = function(x, client.keys, interval=interval)
    client.check(result, values**power, 1e-3 * abs(values**power).max())
    assert x.level - result.level == depth


def test_goldschmidt_with_a_length(client):
    values = np.geomspace(1, 1000, 5)
    result = ckks.reciprocal(
        client.encrypt([*values, -7]), client.keys, interval=(1, 1000), length=5
    )
    client.check(result, np.pad(1 / values, (0, 11)), 1e-3)
    with pytest.raises(he.DecryptionError):
        client.decrypt(ckks.reciprocal(client.encrypt([-7]), client.keys, interval=(1, 1000)))


def test_a_zero_is_refused_if_every_slot_is_in_use(client):
    for interval in (1, 100), (1, 1000):
        result = ckks.reciprocal(
            client.encrypt([0, 2] * 8), client.keys, interval=interval, length=16
        )
        with pytest.raises(he.DecryptionError, match="outside an approximation's interval"):
            client.decrypt(result)


def test_a_composite_sign_is_real(client):
    x = client.encrypt(values := signed(client, 0.01))
    result = ckks.sign(x, client.keys)
    client.check(result, np.sign(values), 1e-3)
    assert abs(client.decrypt(result, complex=True).imag).max() < 1e-6
    assert x.level - result.level == 10
    client.check(ckks.sign(client.encrypt([0.01]), client.keys), np.eye(16)[0], 1e-3)
    with pytest.raises(he.DecryptionError):
        client.decrypt(ckks.sign(client.encrypt([0.5, 1.1]), client.keys))


def test_relu_and_maximum(client):
    a, b = np.append(spread(client, -3, 4, 15), 0), client.values()
    x, options = client.encrypt(a), {"interval": (-3, 4), "tolerance": 0.04}
    client.check(ckks.relu(x, client.keys, **options), np.maximum(a, 0), 0.04)
    others = [(client.encrypt(b), b), (ckks.encode(client.params, b), b), (1.5, 1.5), (x, a)]
    for y, clear in others:
        client.check(ckks.maximum(x, y, client.keys, **options), np.maximum(a, clear), 0.04)


def test_maximum_with_a_number_on_a_short_vector(client):
    x = client.encrypt([5.1, 5.9])
    result = ckks.maximum(x, 5.5, client.keys, interval=(5, 6), tolerance=0.04)
    client.check(result, [5.5, 5.9], 0.04)


@pytest.mark.slow
def test_batches_under_vmap(client):
    values = 1 + 999 * client.values(2, 2) ** 4
    function = functools.partial(ckks.reciprocal, interval=(1, 1000))
    result = jax.jit(jax.vmap(function, (0, None)))(client.encrypt(values), client.keys)
    client.check(result, 1 / values, 1e-3)


@pytest.mark.slow
def test_what_no_single_polynomial_can_do():
    client = toy(16)
    values = signed(client, 1e-5, 2)
    result = ckks.relu(client.encrypt(values), client.keys, interval=(-2, 2), tolerance=2e-4)
    client.check(result, np.maximum(values, 0), 2e-4)
    values = np.geomspace(1, 1e6, 14)
    result = ckks.rsqrt(client.encrypt(values), client.keys, interval=(1, 1e6))
    client.check(result, values**-0.5, 1e-3)


@pytest.mark.slow
def test_on_a_secure_preset_the_noise_is_as_predicted():
    client = Client(ckks.Parameters.preset(16384))
    x = client.encrypt(values := spread(client, -8, 8))
    found = fit(jax.nn.sigmoid, (-8, 8), 1e-5, noise_of(x))
    function = functools.partial(ckks.approximate, jax.nn.sigmoid, interval=(-8, 8), tolerance=1e-5)
    result = jax.jit(function)(x, client.keys)
    client.check(result, scipy.special.expit(values), 1e-5)
    assert found.noise / 20 < abs(client.decrypt(result) - found(values)).max() < found.noise

    x = client.encrypt([1, 3, 100])
    result = ckks.approximate(inverse, x, client.keys, interval=(1, 100), tolerance=1e-3)
    client.check(result, [1, 1 / 3, 0.01], 1e-3)


# Refusals.


@pytest.mark.parametrize(
    "fn, options, error, message",
    [
        (np.sign, {}, he.ParameterError, "degree up to 1023"),
        (inverse, {"interval": (-1, 2)}, he.ParameterError, "degree up to 1023"),
        (inverse, {}, he.RangeError, "inf at 0"),
        (np.sqrt, {}, he.RangeError, "nan at -"),
        (math.log, {"interval": (0, 1)}, he.RangeError, "not finite at 0"),
        (np.exp, {"tolerance": 1e-12}, he.ParameterError, "noise .* scale_bits"),
        (np.exp, {"tolerance": 0}, he.ParameterError, "positive"),
        (np.exp, {"tolerance": np.nan}, he.ParameterError, "positive"),
        (np.exp, {"interval": (1, 1)}, he.ParameterError, "low < high"),
        (np.exp, {"interval": (0, np.inf)}, he.ParameterError, "low < high"),
        (np.exp, {"interval": 3}, he.ParameterError, "low < high"),
        (np.exp, {"length": 17}, he.ParameterError, "from 1 to 16"),
        (np.sin, {"interval": (100, 500), "tolerance": 1e-9}, he.ParameterError, "noise"),
        (np.sin, {"interval": (1e6, 1e6 + 6)}, he.ParameterError, "Pass length="),
        (np.cumsum, {}, he.OperandTypeError, "each number by itself"),
        (lambda v: 1j * v, {}, he.OperandTypeError, "real number"),
        ("exp", {}, he.OperandTypeError, "must be a function"),
    ],
)
def test_approximate_refuses(client, fn, options, error, message):
    with pytest.raises(error, match=message):
        ckks.approximate(fn, client.encrypt([0.5]), client.keys, **options)


@pytest.mark.parametrize(
    "function, options, message",
    [
        (ckks.reciprocal, {"interval": (0, 1)}, "reaches 0"),
        (ckks.rsqrt, {"interval": (-2, -1)}, "not above 0"),
        (ckks.reciprocal, {"interval": (1, 1e9)}, "noise"),
        (ckks.rsqrt, {"interval": (1, 1e9)}, "noise"),
        (ckks.sign, {"gap": 2}, "leaves nothing"),
        (ckks.sign, {"gap": 0}, "positive"),
        (ckks.sign, {"gap": 1e-12}, "noise"),
        (ckks.relu, {"tolerance": 1e-12}, "noise"),
    ],
)
def test_composites_refuse(client, function, options, message):
    with pytest.raises(he.ParameterError, match=message):
        function(client.encrypt([0.5]), client.keys, **options)


def test_a_function_of_a_traced_value_is_refused(client):
    def function(x, rate, keys):
        return ckks.approximate(lambda v: jnp.exp(rate * v), x, keys)

    with pytest.raises(he.OperandTypeError, match="traced value"):
        jax.eval_shape(function, client.encrypt([0.5]), 2.0, client.keys)


def test_running_out_of_levels_names_the_whole_depth(client):
    with pytest.raises(ckks.DepthError, match=r"a level to map the interval.* depth=11"):
        ckks.approximate(np.tanh, client.encrypt([1]), client.keys, interval=(-200, 200))


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        functools.partial(ckks.approximate, np.tanh, interval=(-200, 200)),
        functools.partial(ckks.reciprocal, interval=(1, 1e5)),
        functools.partial(ckks.rsqrt, interval=(1, 1e6)),
        functools.partial(ckks.sign, interval=(-5, 5)),
        functools.partial(ckks.relu, tolerance=1e-4),
        lambda x, keys: ckks.maximum(x, x, keys, tolerance=2e-4),
    ],
)
def test_the_depth_that_a_refusal_names_is_the_depth_used(client, function):
    with pytest.raises(ckks.DepthError) as refusal:
        function(client.encrypt([1]), client.keys)
    deep = toy(16)
    x = jax.eval_shape(deep.encrypt, np.ones(1))
    assert x.level - jax.eval_shape(function, x, deep.keys).level == refusal.value.needed
