"""Compiled float functions against JAX itself, in the clear by `simulate`, and their refusals."""

import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from jax import lax
from support import need

import jax_he as he
from jax_he import testing
from jax_he.testing import _functions


def uniform(*shape, low=-1, high=1, seed=0):
    return np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32)


def check(fn, *inputs, tolerance=1e-2):
    """Compiles on the first 300 examples, and compares on all."""
    privates = [he.Private(x[:300]) for x in inputs]
    program = he.compile(fn, *privates, batch=8, tolerance=tolerance, security=None)
    with jax.default_matmul_precision("highest"):  # A GPU's default keeps only 11 bits.
        expected = np.asarray(jax.jit(jax.vmap(fn))(*inputs))
    bound = tolerance * abs(expected[:300]).max()
    np.testing.assert_allclose(program.simulate(*inputs), expected, rtol=0, atol=bound)
    return program


@pytest.mark.parametrize("layer", _functions._LAYERS)
def test_each_layer(layer):
    tolerance = 1e-5 if layer in _functions._LINEAR else 1e-2
    check(_functions.Function((3, 4), (layer,), 0), uniform(340, 3, 4), tolerance=tolerance)


def test_a_large_result_leaves_a_small_one_its_precision():
    def fn(x):
        return jax.nn.sigmoid(6 * x), 1e6 * x.sum(), x[:0], (x - x.mean()).sum()

    x = uniform(300, 3)
    small, large, empty, zero = he.compile(fn, he.Private(x), batch=8, security=None).simulate(x)
    np.testing.assert_allclose(small, jax.nn.sigmoid(6 * x), rtol=0, atol=0.01)
    np.testing.assert_allclose(large, 1e6 * x.sum(1), rtol=0, atol=1)
    assert empty.shape == (300, 0) and abs(zero).max() < 1e-9


@pytest.mark.slow
@settings(max_examples=20)
@given(testing.functions())
def test_random_functions(function):
    check(function, uniform(340, *function.shape))


@pytest.mark.parametrize(
    "fn",
    [
        jnp.log,
        lambda x: 1 / x,
        lambda x: x / x.sum(),
        lambda x: jnp.sqrt((x * x).sum()),
        lambda x: (x - x.mean()) * lax.rsqrt(x.var() + 1e-5),
        lambda x: jnp.clip(x, np.arange(8.0), 9 + np.arange(8.0)),
    ],
)
def test_poles_near_the_samples(fn):
    check(fn, uniform(340, 8, low=1, high=20))


@pytest.mark.parametrize("size", [1e-6, 1e9])
def test_values_of_any_size(size):
    check(lambda x: size * jnp.tanh(x / size).sum(), size * uniform(340, 3))


def test_a_smaller_tolerance_takes_a_higher_degree():
    programs = (check(jnp.tanh, 3 * uniform(340, 2), tolerance=x) for x in (1e-2, 1e-6))
    coarse, fine = (int(re.search(r"polynomial of degree (\d+)", str(x))[1]) for x in programs)
    assert coarse < fine


def test_errors_that_all_have_one_sign_add_up():
    """Values near the kink are rare in the samples, but each can bring the fit's worst error."""
    program = check(lambda x: abs(x).sum(), uniform(340, 50))
    assert abs(program.simulate(np.zeros((1, 50)))) < 0.01 * 25


CAUSAL = np.tri(4, dtype=bool)


@pytest.mark.parametrize(
    ("fn", "takes_maxima"),
    [
        (jax.nn.softmax, False),
        (jax.nn.log_softmax, False),
        (lambda x: jax.nn.logsumexp(x, 0), False),
        (lambda x: jax.nn.softmax(jnp.where(CAUSAL, x, -1e9)), False),
        (lambda x: jax.nn.softmax(x + np.where(CAUSAL, 0, -np.inf)), False),
        (jax.grad(lambda x: (jax.nn.log_softmax(x) * CAUSAL).sum()), False),
        (lambda x: jax.nn.softmax(10 * x), True),
        # These maxima do not cancel, and the last is another row's.
        (lambda x: jnp.exp(x - x.max(1, keepdims=True)), True),
        (lambda x: (y := jnp.exp(x - x.max(1))) / y.sum(1, keepdims=True), True),
        (lambda x: x[:, :3].min(1), True),
        (lambda x: lax.reduce_window(x, -np.inf, lax.max, (3, 3), (2, 2), "SAME"), True),
    ],
)
def test_softmax_and_maxima(fn, takes_maxima):
    """Of these functions, only a ReLU is a line plus an even series."""
    steps = check(fn, uniform(340, 4, 4))._circuit.layout.steps
    kinks = [x for x in steps if len(c := getattr(x, "coefficients", ())) > 4 and not c[3::2].any()]
    assert bool(kinks) == takes_maxima


def test_a_precise_relu_takes_a_sign_in_stages():
    x = np.c_[uniform(340, 20), uniform(340, 20) ** 9]
    program = check(lambda x: jax.nn.leaky_relu(x - 0.01, 0.2), x + 0.01, tolerance=3e-5)
    assert "product with that sign" in str(program)


def test_a_gradient_shares_one_sigmoid():
    def loss(w, x, y):
        z = x @ w
        return -(y * jax.nn.log_sigmoid(z) + (1 - y) * jax.nn.log_sigmoid(-z)).mean()

    text = str(check(jax.grad(loss), uniform(340, 3), uniform(340, 5, 3), uniform(340, 5, low=0)))
    assert (text.count("polynomial of"), text.count(" product ")) == (1, 2)


def test_a_result_that_is_only_rounding_errors_is_refused_as_such():
    with pytest.raises(he.CompileError, match="rounding errors"):
        he.compile(lambda x: (x - x.mean()).sum(), he.Private(uniform(40, 7)), security=None)


def test_grouped_convolution_of_two_private_arrays():
    def fn(x, kernel):
        layouts = "NHC", "HIO", "NHC"
        return lax.conv_general_dilated(x, kernel, [2], "SAME", None, None, layouts, 2)

    check(fn, uniform(340, 2, 5, 4), uniform(340, 3, 2, 6, seed=1), tolerance=1e-5)


def test_clear_branches_and_loops_are_followed():
    def fn(x):
        x = lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + x), (0, x))[1]
        return lax.cond(jnp.ones(2).sum() > 1, jnp.negative, jnp.sort, x)

    check(fn, uniform(340, 3))


@pytest.mark.slow
def test_a_long_linear_loop_is_one_step():
    def fn(x):
        return lax.fori_loop(0, 500, lambda _, y: 0.99 * y + 0.01 * jnp.roll(y, 1), x)

    assert "depth 1," in str(check(fn, uniform(340, 8), tolerance=1e-4))


def test_bytes_become_floats():
    check(lambda x: jnp.tanh(x / 255).mean(), uniform(340, 4, low=0, high=256).astype(np.uint8))


@pytest.mark.slow
def test_flax_and_equinox_models():
    nnx, eqx = need("flax.nnx"), need("equinox")
    rngs, images = nnx.Rngs(0), uniform(340, 6, 6, 2)
    model = nnx.Sequential(
        nnx.Conv(2, 3, (3, 3), strides=2, rngs=rngs),
        nnx.BatchNorm(3, use_running_average=True, rngs=rngs),
        nnx.gelu,
        lambda x: nnx.avg_pool(x, (2, 2)).ravel(),
        nnx.LayerNorm(12, rngs=rngs),
    )
    mlp = eqx.nn.MLP(12, 2, 8, 1, jax.nn.silu, key=jax.random.key(0))

    def fn(model, mlp, image):
        return mlp(model(image))

    program = he.compile(fn, model, mlp, he.Private(images), batch=2, security=None)
    expected = jax.vmap(lambda x: fn(model, mlp, x))(images)
    assert abs(program.simulate(images) - expected).max() < 0.01 * abs(expected).max()
    # A layer's steps carry the line that called it, not a line of its library.
    assert set(re.findall(r"^(\S+\.py):", str(program), re.MULTILINE)) == {"test_functions.py"}


def branching(x):
    return x if x[0] > 0 else -x


@pytest.mark.parametrize(
    ("fn", "advice"),
    [
        (lambda x: x.argmax(), "let the client finish"),
        (lambda x: jnp.sort(x), "let the client finish"),
        (lambda x: x.astype(int) * 0.5, "cast to an integer"),
        (lambda x: x > 0, "exact integers or booleans"),
        (lambda x: jnp.sign(x), "jump"),
        (lambda x: 1 / x, "pole"),
        (lambda x: jnp.log(x), "not finite"),
        (lambda x: x * np.nan, "NaN"),
        (lambda x: jnp.where(x > x[0], x, 0), "jnp.maximum"),
        (lambda x: lax.cond(x[0] > 0, jnp.sin, jnp.cos, x), "branch depends"),
        (lambda x: lax.while_loop(lambda y: y[0] < 9, jnp.exp, x), "length depends"),
        (lambda x: x.at[np.array([7])].get(mode="fill"), "out of range"),
        (lambda x: jnp.fft.fft(x).real, "complex"),
        (lambda x: np.tanh(x), "jax.numpy"),
        (branching, "jnp.where"),
    ],
)
def test_refusals_name_the_line_and_a_remedy(fn, advice):
    with pytest.raises(he.CompileError, match=advice) as caught:
        he.compile(fn, he.Private(uniform(40, 3)), security=None)
    lines, first = inspect.getsourcelines(fn)
    assert f"test_functions.py:{first + len(lines) - 1}\n    {lines[-1].strip()}" in str(
        caught.value
    )


def test_an_integer_that_overflows_in_jax_is_refused():
    with pytest.raises(he.CompileError, match="overflows"):
        he.compile(lambda x: (x * x) / 2, he.Private(np.arange(200, dtype=np.uint8)), security=None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": 0}, "batch is 0"),
        ({"tolerance": 0}, "tolerance is 0"),
        ({"tolerance": 1e-14}, "noise of encryption"),
        ({"security": 80}, "security is 80"),
        ({"hide_weights": True}, "needs a program of integers"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(he.ParameterError, match=message):
        he.compile(jnp.negative, he.Private(uniform(4, 3)), **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs samples"),
        ({"shape": 3}, "needs low="),
        ({"shape": 3, "low": 2, "high": 1}, "above high"),
        ({"shape": 3, "dtype": int, "low": 0.5, "high": 1}, "one integer"),
        ({"samples": 1.0}, "first axis"),
        ({"samples": [1, np.nan]}, "NaN"),
        ({"samples": [1j]}, "real floats"),
        ({"samples": [1.0, 5.0], "high": 4}, "beyond"),
    ],
)
def test_bad_privates(arguments, message):
    with pytest.raises(he.Error, match=message):
        he.Private(**arguments)


def test_something_must_be_private():
    with pytest.raises(he.ParameterError, match="No argument is private"):
        he.compile(jnp.negative, uniform(3))


def test_one_outlier_among_many_samples_sets_the_range():
    samples = uniform(5000, 30, low=-0.01, high=0.01)
    samples[1234] = 0.2
    private = he.Private(samples, low=-1, high=1)
    program = he.compile(lambda x: jnp.sin(x.sum()), private, security=None)
    assert abs(program.simulate(samples[1234]) - np.sin(6)) < 0.01


@pytest.mark.parametrize("security", [128, 256])
def test_parameters_are_small_and_meet_the_guidelines(security):
    program = he.compile(jnp.sum, he.Private(uniform(9, 3)), security=security)
    params = program.spec._codec.params
    bits = sum(q.bit_length() for q in (*params.moduli, *params.special_moduli))
    assert (params.degree, params.depth) == ({128: 8192, 256: 16384}[security], 1)
    assert bits <= {128: 214, 256: 230}[security]
    assert program.spec._codec.rotations == [1, 2, 3] and not program.spec._codec.relinearizes
