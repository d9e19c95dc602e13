"""The public Hypothesis strategies, and the library on the rings and parameters that they draw."""

import math

import oracle
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from support import Client, toy

import jax_he as he
from jax_he import bfv, testing


@given(testing.rings(), st.data())
def test_products_in_any_ring(ring, data):
    x, y = data.draw(testing.polys(ring)), data.draw(testing.polys(ring))
    wanted = oracle.product(x.to_integers(), y.to_integers()) % math.prod(ring.moduli)
    assert (x * y).to_integers().tolist() == wanted.tolist()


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


def test_examples_shrink():
    assert find(testing.rings(), lambda _: True) == he.Ring(2, he.primes(2, [27]))
    smallest = find(testing.messages(toy().params, (2,)), lambda values: values[1, 3] > 99)
    assert smallest[1, 3] == abs(smallest).sum() == 100


@given(testing.messages(bfv.Parameters.preset(4096, 65537), (3,)))
def test_large_shapes_can_be_drawn(values):
    assert values.shape == (3, 4096)
    assert abs(values).max() <= 32768


@pytest.mark.parametrize(
    "make",
    [
        lambda: testing.rings(12),
        lambda: testing.parameters(depth=31),
        lambda: testing.polys(8),
        lambda: testing.messages(8),
    ],
)
def test_bad_arguments_fail_before_any_draw(make):
    with pytest.raises(he.Error):
        make()
