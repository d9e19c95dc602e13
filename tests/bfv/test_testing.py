"""The public Hypothesis strategies, and the library on the rings and parameters that they draw."""

import math

import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample
from support import Client, oracle, toy

import jax_he as he
from jax_he import bfv, testing


@pytest.mark.slow
@given(testing.rings(), st.data())
def test_products_in_any_ring(ring, data):
    x, y = data.draw(testing.polys(ring)), data.draw(testing.polys(ring))
    wanted = oracle.product(x.to_integers(), y.to_integers()) % math.prod(ring.moduli)
    assert (x * y).to_integers().tolist() == wanted.tolist()


@pytest.mark.slow
@settings(max_examples=4)
@given(testing.parameters(depth=3), st.data())
def test_parameters_reach_their_depth(params, data):
    client, values = Client(params), data.draw(testing.messages(params))
    ct, keys = client.encrypt(values), bfv.evaluation_keys(client.sk)
    for _ in range(3):
        ct, values = bfv.multiply(ct, ct, keys), client.wrap(values * values)
    assert client.decrypt(ct).tolist() == values.tolist()


@given(testing.rings(2**17), testing.parameters(30, 2**17))
def test_every_degree_has_enough_primes(ring, params):
    assert 1 <= len(ring.moduli) <= 3
    assert params.plain_modulus % (2 * params.degree) == 1


@pytest.mark.slow
def test_examples_shrink():
    assert find(testing.rings(), lambda _: True) == he.Ring(2, he.primes(2, [27]))
    smallest = find(testing.messages(toy().params, (2,)), lambda values: values[1, 3] > 99)
    assert smallest[1, 3] == abs(smallest).sum() == 100


@given(testing.messages(bfv.Parameters.preset(4096, 65537), (3,)))
def test_large_shapes_can_be_drawn(values):
    assert values.shape == (3, 4096)
    assert abs(values).max() <= 32768


def test_one_size_is_a_shape():
    assert find(testing.polys(he.Ring(2, [5]), 3), lambda _: True).shape == (3,)
    assert find(testing.messages(toy().params, 1), lambda _: True).shape == (1, 16)


@pytest.mark.parametrize(
    "make",
    [
        lambda: testing.rings(12),
        lambda: testing.parameters(depth=31),
        lambda: testing.polys(8),
        lambda: testing.messages(8),
        lambda: testing.polys(he.Ring(2, [5]), -1),
        lambda: testing.polys(he.Ring(2, [5]), [1.5]),
        lambda: testing.values(8),
        lambda: testing.circuits(inputs=0),
    ],
)
def test_bad_arguments_fail_before_any_draw(make):
    with pytest.raises(he.Error):
        make()


def test_circuits_shrink_and_keep_to_their_limits():
    product = find(testing.circuits(), lambda circuit: circuit.depth == 2)
    assert len(product.gates) == 2
    assert "w0 = xs[1] + xs[0]" in repr(find(testing.circuits(), lambda _: True))
    with pytest.raises(NoSuchExample):
        find(
            testing.circuits(max_gates=5, max_depth=1),
            lambda circuit: circuit.depth > 1 or len(circuit.gates) > 5,
            settings=settings(max_examples=100),
        )


@given(testing.values(bfv.Encrypted((2, 3), [0, -5, 7], [[9], [8]])))
def test_values_keep_to_each_bound(values):
    assert values.shape == (2, 3)
    assert (values >= [0, -5, 7]).all() and (values <= [[9], [8]]).all()


def check(function, **options):
    arguments = {"x": bfv.Encrypted((2, 3), -99, 99)}, bfv.Integers(2, 0, 9), bfv.EvaluationKeys
    return testing.check(function, *arguments, params=toy().params, **options)


def weighted_squares(inputs, weights, keys):
    return bfv.square(inputs["x"], keys).sum(), weights @ inputs["x"]


def test_check_passes_a_right_function():
    plan = check(weighted_squares, expected=lambda i, w: ((i["x"] ** 2).sum(0), w @ i["x"]))
    assert plan.high == 2 * 99**2


def test_check_shrinks_a_wrong_expectation():
    def expected(inputs, weights):
        return (inputs["x"] ** 2).sum(0), weights @ abs(inputs["x"])

    with pytest.raises(
        AssertionError, match=r"Result 1 at \[\d\] decrypts to -(\d), but is \1 from"
    ):
        check(weighted_squares, expected=expected)


def test_check_compares_with_the_clear_and_refuses_what_wraps():
    def two_faced(inputs, weights, keys):
        return inputs["x"] + int(type(inputs["x"]) is bfv.Ciphertext)

    with pytest.raises(AssertionError, match="decrypts to 1, but is 0 in the clear"):
        check(two_faced)
    with pytest.raises(he.PlanError, match="plain_modulus 65537 holds only"):
        check(lambda inputs, weights, keys: 1000 * inputs["x"])
