"""Rotations and sums over slots, against NumPy."""

import jax
import numpy as np
import pytest
from support.reals import toy

import jax_he as he
from jax_he import ckks


@pytest.fixture(scope="module")
def client():
    return toy()


def rolled(values, step, length):
    return np.pad(np.roll(values[:length], -step), (0, len(values) - length))


@pytest.mark.parametrize("length", [None, 16])
def test_rotating_all_slots_takes_no_level(client, length):
    values = client.values(complex=True)
    x, steps = client.encrypt(values), [1, 2, 0, -3]
    moved = ckks.rotate(x, steps, client.keys, length=length)
    client.check(moved, [np.roll(values, -step) for step in steps])
    assert moved.level == x.level


@pytest.mark.parametrize(("step", "length"), [(2, 5), (-1, 5), (7, 5), (5, 5), (3, 1), (1, 15)])
def test_rotating_within_a_length_ignores_the_other_slots(client, step, length):
    values = client.values() + 3
    x = client.encrypt(values)
    moved = ckks.rotate(x, step, client.keys, length=length)
    client.check(moved, rolled(values, step, length))
    assert moved.level == x.level - 1


@pytest.mark.slow
def test_a_list_of_steps_within_a_length_on_a_batch(client):
    values, steps = client.values(2, complex=True), [0, 1, 4, 1, -2]
    moved = jax.jit(lambda x, keys: ckks.rotate(x, steps, keys, length=6))(
        x := client.encrypt(values), client.keys
    )
    client.check(moved, [[rolled(row, step, 6) for step in steps] for row in values])
    empty = ckks.rotate(x, [], client.keys, length=6)
    assert (empty.shape, empty.level) == ((2, 0), moved.level)


def test_the_keys_that_an_error_names_are_enough(client):
    values = client.values()
    x, keys = client.encrypt(values), ckks.evaluation_keys(client.sk, [2])
    with pytest.raises(he.MissingKeyError, match=r"rotations=\[-3, 2\]\), or with sum_slots"):
        ckks.rotate(x, 2, keys, length=5)
    with pytest.raises(he.MissingKeyError, match="sum_slots=True"):
        ckks.sum_slots(x, keys)
    keys = ckks.evaluation_keys(client.sk, [-3, 2])
    client.check(ckks.rotate(x, 2, keys, length=5), rolled(values, 2, 5))


@pytest.mark.parametrize(("length", "levels"), [(None, 0), (16, 0), (5, 1), (1, 1)])
def test_a_sum_fills_every_slot(client, length, levels):
    values = client.values(complex=True)
    x = client.encrypt(values)
    total = ckks.sum_slots(x, client.keys, length=length)
    client.check(total, np.full(16, values[:length].sum()))
    assert total.level == x.level - levels


def test_unused_slots_do_not_count_after_a_number_was_added(client):
    deviations = client.encrypt([170, 180]) - 175
    squares = ckks.multiply(deviations, deviations, client.keys)
    client.check(ckks.sum_slots(squares, client.keys, length=2), 50, 1e-5)


def test_dot_products(client):
    a, b = client.values(2)
    elements = ckks.required_elements(ckks.dot, client.params)
    assert elements == ckks.required_elements(ckks.sum_slots, client.params)
    x, keys = client.encrypt(a), ckks.evaluation_keys(client.sk, elements=elements)
    client.check(ckks.dot(x, client.encrypt(b), keys), a @ b)
    client.check(ckks.dot(x, ckks.encode(client.params, b[:3]), keys), a[:3] @ b[:3])


@pytest.mark.parametrize(
    "function", [ckks.sum_slots, lambda x, keys, **length: ckks.rotate(x, 1, keys, **length)]
)
def test_refusals(client, function):
    x = client.encrypt([1.0])
    for length in (0, -1, 17):
        with pytest.raises(
            he.ParameterError, match=f"length is {length}, but must be from 1 to 16"
        ):
            function(x, client.keys, length=length)
    with pytest.raises(he.Error, match="length"):
        function(x, client.keys, length=2.5)
    with pytest.raises(he.OperandTypeError, match="first argument"):
        function(np.ones(3), client.keys)
    with pytest.raises(ckks.DepthError, match=r"with a length takes 1.*depth=4"):
        function(ckks.mod_switch(x, to=1), client.keys, length=2)
