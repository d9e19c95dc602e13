"""Running in the clear, and fixed-point numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import Client, oracle, slow_except, toy, toy_parameters

import jax_he as he
from jax_he import bfv, testing
from jax_he.bfv import clear

PARAMS = toy_parameters()
KEYS = clear.evaluation_keys(PARAMS)
MATRIX = np.arange(-7, 8).reshape(3, 5)


def in_the_clear(values):
    return clear.ciphertext(bfv.encode(PARAMS, values))


def slots(x):
    return np.asarray(bfv.decode(clear.plaintext(x)))


@pytest.mark.quick
@given(testing.circuits(max_gates=12, max_depth=12), testing.messages(PARAMS, (2,)))
def test_circuits_of_any_depth_equal_python_integers(circuit, values):
    wanted = toy().wrap(oracle.run_circuit(circuit, values))
    assert slots(circuit(in_the_clear(values), KEYS)).tolist() == wanted.tolist()


# Of a batch of three, a plaintext batch of three, and keys.
PROGRAMS = {
    "matrix": lambda x, pt, keys: np.array([[1, -2, 3], [0, 5, 0]]) @ x + np.array([7, 8]),
    "sums": lambda x, pt, keys: he.stack([x, -x + pt]).sum(1) - x[:0].sum(),
    "sizes": lambda x, pt, keys: x * x * x - x,
    "hoisted": lambda x, pt, keys: bfv.rotate(x, [0, 1, 3], keys),
    "polynomial": lambda x, pt, keys: bfv.evaluate_polynomial(x, [1, -2, 3, 4], keys),
    "products": lambda x, pt, keys: bfv.inner_product(x, x, keys) + bfv.dot(x, pt, keys, axis=0),
    "transformed": lambda x, pt, keys: he.intt(he.ntt(x) * he.ntt(pt) + 1),
    "matvec": lambda x, pt, keys: bfv.matvec(MATRIX, bfv.mod_switch(x), keys),
    "shift": lambda x, pt, keys: he.monomial_shift(x, np.array([1, 17, -3])),
    "vmap": jax.jit(jax.vmap(lambda x, pt, keys: bfv.square(x, keys) * pt, (0, 0, None))),
    "scan": lambda x, pt, keys: jax.lax.scan(lambda sum, x: (2 * sum + x, sum), x[0], x)[1],
}


@pytest.mark.parametrize(
    "name", slow_except(PROGRAMS, "sizes", "hoisted", "products", "transformed", "shift", "vmap")
)
def test_programs_give_what_encryption_does(name):
    client = toy()
    values, pt = client.values(3), bfv.encode(PARAMS, client.values(3, seed=1))
    real = PROGRAMS[name](client.encrypt(values), pt, client.keys)
    result = PROGRAMS[name](in_the_clear(values), pt, KEYS)
    assert (result.size, result.level, result.ntt_form) == (real.size, real.level, real.ntt_form)
    assert slots(result).tolist() == client.decrypt(real).tolist()


@pytest.mark.parametrize("t", [2, 2**60 - 1])
def test_coefficients_under_any_plain_modulus(t):
    params = toy_parameters(t=t)
    a, b = np.full((2, 16), t // 2, object)
    b[::3] = 1
    x, y = clear.ciphertext(bfv.encode_coefficients(params, [a, b]))
    result = he.monomial_shift(x * y, 16) + [3, t - 1] @ he.stack([x, y])
    found = bfv.decode_coefficients(clear.plaintext(result), signed=False)
    assert found.tolist() == ((3 * a - b - oracle.product(a, b)) % t).tolist()


def test_a_public_key_makes_clear_ciphertexts():
    x = jax.jit(bfv.encrypt)(clear.public_key(PARAMS), bfv.encode(PARAMS, [4]))
    assert slots(x + in_the_clear([5]))[0] == 9


def test_invalid_plaintexts_spoil_what_is_computed_from_them():
    @jax.jit
    def program(x, values):
        products = x * bfv.encode(PARAMS, values)
        return clear.plaintext(products + x).valid, clear.plaintext(products.sum()).valid

    each, total = program(in_the_clear([1]), np.array([[1], [40_000]]))
    assert (each.tolist(), total.tolist()) == ([True, False], False)


def test_mistakes_fail_as_under_encryption():
    x = in_the_clear([1])
    with pytest.raises(he.MismatchError, match="relinearize first"):
        bfv.rotate(x * x, 1, KEYS)
    with pytest.raises(he.MismatchError, match="levels 3 and 2"):
        x + bfv.mod_switch(x)
    with pytest.raises(he.MissingKeyError, match="swap_rows=True"):
        bfv.swap_rows(x, bfv.evaluation_keys(toy().sk))
    bare = toy_parameters(special_bits=())
    with pytest.raises(he.ParameterError, match="special prime"):
        bfv.square(clear.ciphertext(bfv.encode(bare, [1])), clear.evaluation_keys(bare))


def test_stand_ins_never_pass_for_the_real_thing():
    client, x = toy(), in_the_clear([1])
    real = client.encrypt([1])
    for mistake in (
        lambda: x + real,
        lambda: real * x,
        lambda: he.stack([real, x]),
        lambda: bfv.square(real, KEYS),
        lambda: bfv.decrypt(client.sk, x),
        lambda: clear.plaintext(real),
    ):
        with pytest.raises((he.MismatchError, he.OperandTypeError)):
            mistake()
    for value in (x, KEYS, clear.public_key(PARAMS)):
        for write in (he.dumps, he.seal.dumps):
            with pytest.raises(he.OperandTypeError, match="hides nothing"):
                write(value)


@given(st.lists(st.floats(-32.76, 32.76), min_size=1, max_size=16))
def test_fixed_point_rounds_to_the_nearest_step(values):
    fixed = bfv.FixedPoint(1000)
    decoded = fixed.decode(fixed.encode(PARAMS, values))[: len(values)]
    assert decoded.tolist() == [round(1000 * value) / 1000 for value in values]


def test_fixed_point_products(x64):
    client, cents, tenths = (
        Client(toy_parameters(t=he.primes(16, [40])[0])),
        *map(bfv.FixedPoint, (100, 10)),
    )
    x = bfv.encrypt(client.pk, cents.encode(client.params, [1234.56, -0.07]))
    product = bfv.decrypt(client.sk, tenths.integers(-2.5) * x * x)
    wanted = [-2.5 * 1234.56**2, -2.5 * 0.07**2]
    assert (tenths * cents**2).decode(product)[:2] == pytest.approx(wanted, 1e-12)
    assert jax.jit((tenths * cents**2).decode)(product)[:2].tolist() == pytest.approx(wanted, 1e-6)


def test_fixed_point_refuses_what_it_cannot_hold():
    fixed = bfv.FixedPoint(100)
    with pytest.raises(he.RangeError, match=r"400.5 at index \[1\] is outside \[-327.68, 327.68\]"):
        fixed.encode(PARAMS, [1, 400.5])
    with pytest.raises(he.RangeError, match=r"nan at index \[0\]"):
        fixed.encode(PARAMS, [np.nan])
    for integers in (fixed.integers, jax.jit(fixed.integers)):
        with pytest.raises(he.OperandTypeError, match="real numbers"):
            integers([1j])
    with pytest.raises(he.Error, match="scale must be an integer"):
        bfv.FixedPoint(0.01)
    values = jnp.array([[1.25], [np.nan], [-np.inf], [2.0**32 / 100]])
    pts = jax.jit(lambda values: fixed.encode(PARAMS, values))(values)
    assert pts.valid.tolist() == [True, False, False, False]
    assert jax.jit(fixed.decode)(pts[0])[0] == 1.25


@pytest.mark.quick
def test_fixed_point_refuses_a_derivative_rather_than_give_zero():
    fixed, x = bfv.FixedPoint(100), in_the_clear([200])

    def loss(weight, prepare=lambda weight: weight):
        product = fixed.integers(prepare(weight)) * x
        return weight * (fixed * fixed).decode(clear.plaintext(product))[0]

    for derivative in (jax.grad(loss), jax.grad(jax.jit(loss)), jax.jacfwd(loss)):
        with pytest.raises(he.OperandTypeError, match=r"no derivative.*in the clear"):
            derivative(1.5)
    assert jax.grad(loss)(1.5, jax.lax.stop_gradient) == pytest.approx(3)
