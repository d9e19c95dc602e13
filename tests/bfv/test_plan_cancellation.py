"""The plan sees what cancels, and never takes different ciphertexts for the same one."""

import jax
import numpy as np
import pytest
from support import rng, toy_parameters
from support.budgets import client, spare_bits

import jax_he as he
from jax_he import bfv

PARAMS = toy_parameters(1024, [49] * 7)


def deep(xs, keys):
    """So noisy that whatever is left of it shows."""
    return 30_000 * bfv.square(xs[1], keys)


def ramp(x):
    return bfv.encode(x.params, np.arange(x.params.degree) % 7)


def twice(function):
    return lambda x, y, keys: function(x, y, keys) - function(x, y, keys)


# Each takes a fresh ciphertext and a deep one.
CANCELLING = {
    "a term": lambda x, y, keys: (x + y) - y,
    "weights": lambda x, y, keys: np.array([2, 1, -1]) @ he.stack([y, x, 2 * y + 5]),
    "zero": lambda x, y, keys: bfv.multiply(bfv.sum_slots(0 * x, keys), y, keys),
    "zero at a lower level": lambda x, y, keys: bfv.mod_switch(he.monomial_shift(y + -y, 3)),
    "a constant": lambda x, y, keys: bfv.rotate((y + 3) - y, 1, keys),
    "a message": lambda x, y, keys: bfv.swap_rows(y + ramp(x) - y, keys),
    "there and back": lambda x, y, keys: bfv.swap_rows(bfv.swap_rows(y, keys), keys) - y,
    "a symmetric sum": lambda x, y, keys: (
        bfv.swap_rows(total := bfv.sum_slots(y, keys), keys) - total
    ),
    "the same rotation": twice(lambda x, y, keys: bfv.rotate(y, 3, keys)),
    "the same product": twice(lambda x, y, keys: bfv.multiply(x, y, keys) * ramp(x)),
    "a loop": lambda x, y, keys: jax.lax.fori_loop(0, 3, lambda _, z: z - y, x + 3 * y),
}


@pytest.mark.parametrize("name", CANCELLING)
def test_what_cancels_is_not_charged(name):
    def function(xs, keys):
        return CANCELLING[name](xs[0], deep(xs, keys), keys)

    assert 0 <= spare_bits(function, PARAMS, (3, 4), 0) <= 10


def test_values_cancel_too():
    def bounds(function, batch):
        plan = bfv.plan(function, bfv.Encrypted((batch, 8), 0, 9), params=toy_parameters())
        return plan.low, plan.high

    assert bounds(lambda xs: xs[0] + xs[1] - xs[1], 2) == (0, 9)
    assert bounds(lambda xs: xs.sum() - xs, 3) == (0, 18)
    assert bounds(lambda xs: xs[0] + xs[1] - xs[1], 65) == (-9, 18)


def encryptions_of_zero(xs, keys, pk):
    def one(_):
        return bfv.encrypt(pk, bfv.encode(xs.params, [0])) + 1

    return jax.vmap(one)(np.arange(2))


def other_keys():
    return bfv.evaluation_keys(client(PARAMS, 0)[0], [1], rng=rng(9))


def both_keys():
    return bfv.evaluation_keys(client(PARAMS, 0)[0], [1], rng=he.random.split(rng(9), 2))


# Each gives two ciphertexts with the same bounds and messages, but with other noise.
LOOKALIKES = {
    "inputs": lambda xs, keys, pk: xs[:2],
    "encryptions under vmap": encryptions_of_zero,
    "hoisted": lambda xs, keys, pk: (bfv.rotate(xs[0], [1], keys)[0], bfv.rotate(xs[0], 1, keys)),
    "inner product": lambda xs, keys, pk: (bfv.inner_product(xs, xs), (xs * xs).sum()),
    "a weight beyond t": lambda xs, keys, pk: (40_000 * xs[0], 20_000 * (2 * xs[0])),
}


def assert_differ(pair, *others):
    """A difference that was wrongly taken for zero would promise the whole budget."""

    def function(xs, keys, pk, *others):
        first, second = pair(xs, keys, pk, *others)
        return first - second

    sk, pk, keys = client(PARAMS, 0)
    arguments = bfv.Encrypted((3, 8), 0, 0), keys, pk, *others
    plan = bfv.plan(function, *arguments, params=PARAMS)
    xs = bfv.encrypt(pk, bfv.encode(PARAMS, np.zeros((3, 8), int)), rng=rng())
    measured = bfv.noise_budget(sk, function(xs, *arguments[1:]))
    assert plan.budget <= measured < bfv.noise_budget(sk, 0 * xs[0])
    return function


@pytest.mark.parametrize("name", LOOKALIKES)
def test_lookalikes_do_not_cancel(name):
    assert_differ(LOOKALIKES[name])


def test_other_keys_do_not_cancel():
    other, both = other_keys(), both_keys()

    def with_two(xs, keys, pk, second):
        return [bfv.rotate(xs[0], 1, k) for k in (keys, second)]

    function = assert_differ(with_two, other)
    assert_differ(lambda xs, keys, pk: with_two(xs, keys, pk, other))
    assert_differ(lambda xs, *_: bfv.rotate(xs[0], 1, both))
    assert_differ(lambda xs, *_: jax.vmap(lambda k: bfv.rotate(xs[0], 1, k))(both))

    def budget(keys, second):
        xs = bfv.Encrypted((3, 8), 0, 0)
        return bfv.plan(function, xs, keys, None, second, params=PARAMS).budget

    assert budget(bfv.EvaluationKeys, bfv.EvaluationKeys) == budget(client(PARAMS, 0)[2], other)


@pytest.mark.slow
def test_several_special_primes_add_noise_even_to_zero():
    params = toy_parameters(16, [60] * 5, (60, 60, 60), 97)
    assert spare_bits(lambda xs, keys: bfv.rotate(0 * xs, 1, keys), params, (4,), 0) >= 0
