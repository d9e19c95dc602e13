"""A batch of ciphertexts behaves as NumPy's array of its messages does, or says what to use."""

import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import slow_except, toy

import jax_he as he
from jax_he import bfv
from jax_he.bfv import clear

A = np.arange(-11, 13).reshape(2, 3, 4)
W = np.arange(-20, 20).reshape(2, 4, 5)

# The same expression runs on ciphertexts and on arrays. `lift` encodes an array, or leaves it.
EXPRESSIONS = {
    "@ matrix": lambda x, lift: x @ W[0],
    "@ vector": lambda x, lift: x @ W[0, :, 0].tolist(),
    "vector @": lambda x, lift: x[0, 0] @ W[0],
    "@ stacked": lambda x, lift: x @ W,
    "vector @ stacked": lambda x, lift: x[0, 0] @ W,
    "@ plaintexts": lambda x, lift: x @ lift(W[0]),
    "@ ciphertexts": lambda x, lift: x @ x.transpose(0, 2, 1),
    "powers": lambda x, lift: x[0] ** 3 - x[0] ** 2 + x[0] ** 1 - x[0] ** 0,
    "T": lambda x, lift: +x.T,
    "transpose": lambda x, lift: x.transpose((1, -1, 0)).flatten(),
    "concatenate": lambda x, lift: np.concatenate([x, x[:, :1]], axis=-2),
    "sums": lambda x, lift: np.sum(x) + np.sum(x, axis=(0, 2)),
    "ufuncs": lambda x, lift: np.subtract(A[0], np.multiply(np.negative(x), 3)),
}


@pytest.mark.parametrize(
    "name", slow_except(EXPRESSIONS, "@ vector", "powers", "T", "concatenate", "sums")
)
def test_expressions(name):
    client, expression = toy(), EXPRESSIONS[name]

    def lift(values):
        return bfv.encode(client.params, values[..., None])

    expected = expression(A, lambda values: values)
    assert np.array_equal(
        client.decrypt(expression(client.encrypt(A[..., None]), lift))[..., 0], expected
    )
    plan = bfv.plan(
        lambda x: expression(x, lift),
        bfv.Encrypted((*A.shape, 1), A[..., None], A[..., None]),
        params=client.params,
    )
    assert plan.low <= expected.min() and expected.max() <= plan.high


def test_stand_ins_and_other_values_have_the_same_methods():
    pts = bfv.encode(toy().params, A[..., None])
    joined = he.concatenate([pts.T, pts.T[:1]]).flatten()
    assert np.array_equal(bfv.decode(joined)[:, 0], np.concatenate([A.T, A.T[:1]]).flatten())
    result = clear.plaintext((clear.ciphertext(pts[0]) @ W[0]) ** 2)
    assert np.array_equal(bfv.decode(result)[..., 0], toy().wrap((A[0] @ W[0]) ** 2))


@pytest.mark.quick
def test_a_jax_array_on_the_left_still_defers():
    x = toy().encrypt([[1], [2]])
    for product in (jnp.array([3, 4]) * x, jax.jit(operator.mul)(np.array([3, 4]), x)):
        assert toy().decrypt(product)[:, 0].tolist() == [3, 8]


MISTAKES = {
    "divide.*inverse": [
        lambda x: x / x,
        lambda x: x // 2,
        lambda x: 1 / x,
        lambda x: jnp.ones(2) / x,
    ],
    "compared.*evaluate_polynomial": [lambda x: x < 2, lambda x: x >= 2, lambda x: x > x],
    "compared.*decrypt": [lambda x: x == x + 0, lambda x: x != x, lambda x: x == 0],
    r"jax\.numpy.*he\.stack": [jnp.sin, jnp.sum, jax.jit(jnp.tanh), lambda x: jnp.stack([x, x])],
    r"np\.(sin|mean|less).*evaluate_polynomial": [np.sin, np.mean, lambda x: np.ones(2) < x],
    "remainder|bitwise|shifted|this function": [
        lambda x: x % 2,
        lambda x: x & x,
        lambda x: x << 1,
        abs,
        lambda x: 2**x,
    ],
    r"bfv\.power": [lambda x: x**16, lambda x: x**-1],
    "exponent must be an integer": [lambda x: x**0.5],
    r"\(2,\) cannot multiply.*matvec": [lambda x: x @ np.ones((3, 2), int), lambda x: x @ 3],
    "differ only along axis 0": [lambda x: he.concatenate([x[None], x[:, None]])],
    "do not name all 2": [lambda x: x[None].transpose(0)],
    "Give only axes": [lambda x: np.sum(x, keepdims=True)],
}


@pytest.mark.quick
@pytest.mark.parametrize("message", MISTAKES)
def test_what_cannot_work_says_what_to_use(message):
    for mistake in MISTAKES[message]:
        with pytest.raises(he.Error, match=message):
            mistake(toy().encrypt([[1], [2]]))
