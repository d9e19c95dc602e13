"""The planned noise budget against the measured one."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.internal.conjecture.providers import HypothesisProvider
from support import rng, same_bits, slow, slow_except, toy_parameters
from support.budgets import client, each_spare_bits, spare_bits

import jax_he as he
from jax_he import bfv, testing


@pytest.mark.slow
def test_random_circuits_keep_their_promise_and_come_close_to_it(monkeypatch):
    """Each runs on four inputs, and all four must be close.

    Only after `sum_slots` may one be further off: the noise is then one Gaussian number, and no
    safe estimate stays close when that happens to be near zero.
    """
    # Hypothesis also draws the literals of whichever modules are loaded, even when it is seeded.
    # The last check counts chance events, so its sample must not change with them.
    monkeypatch.setattr(HypothesisProvider, "_maybe_draw_constant", lambda *_, **__: None)
    params, measured = toy_parameters(1024, [49] * 7), {}

    @settings(max_examples=500)
    @given(testing.circuits(inputs=3, max_gates=12, max_depth=5))
    def measure(circuit):
        if circuit not in measured:
            measured[circuit] = each_spare_bits(circuit, params, (3, 4), len(measured))

    measure()
    assert len(measured) >= 250 and max(circuit.depth for circuit in measured) >= 4
    assert not {c: spare for c, spare in measured.items() if spare.min() < 0}
    beyond = {c: int(np.sum(spare > 11 + 3 * c.depth)) for c, spare in measured.items()}
    lucky = {c: count for c, count in beyond.items() if count}
    assert all(any(gate.kind == "sum slots" for gate in c.gates) for c in lucky), lucky
    # About one circuit in a hundred has such luck.
    assert max(beyond.values()) <= 1 and len(lucky) <= len(measured) // 50, lucky


@pytest.mark.parametrize("first", [0, 1, -128, 32768])
def test_a_known_first_coefficient_is_charged_between_sums_of_slots(first):
    params = toy_parameters(1024, [49] * 7)
    coefficients = np.random.default_rng(0).integers(-32768, 32768, params.degree)
    coefficients[0] = first
    pt = bfv.encode_coefficients(params, coefficients)

    def function(x, keys):
        return bfv.sum_slots(bfv.sum_slots(bfv.sum_slots(x, keys), keys) * pt, keys)

    assert 0 <= spare_bits(function, params, (4,), 0) <= 10


def repeated(step, times=8):
    def function(x, keys):
        # A rotation's noise sits in few frequencies, which makes bad luck most likely.
        y = bfv.rotate(x, 1, keys)
        for _ in range(times):
            y = step(y, x, keys)
        return y

    return function


# The same factor each time is the worst case. Each comes with its number of levels.
CHAINS = {
    "squares": (repeated(lambda y, x, keys: bfv.square(y, keys)), 8),
    "Horner": (repeated(bfv.multiply), 8),
    "mask": (repeated(lambda y, x, keys: y * bfv.encode(x.params, [1, 0, 1])), 8),
    "copies": (repeated(lambda y, x, keys: he.stack([y] * 4).sum(0)), 0),
    "unrelinearized": (repeated(lambda y, x, keys: y * x, 3), 3),
    "lower levels": (repeated(lambda y, x, keys: bfv.mod_switch(bfv.square(y, keys)), 3), 3),
    "matrices": (repeated(lambda y, x, keys: bfv.matvec(np.vander(range(8)), y, keys), 2), 2),
    "sums": (repeated(lambda y, x, keys: bfv.dot(y, x, keys), 2), 2),
}


@pytest.mark.parametrize(
    "name",
    slow_except(CHAINS, "squares", "Horner", "mask", "unrelinearized", "lower levels", "sums"),
)
def test_worst_cases(name):
    function, levels = CHAINS[name]
    params = toy_parameters(1024, [49] * 7)
    for seed in range(3):
        assert 0 <= spare_bits(function, params, (4,), seed) <= 11 + 3 * levels


@pytest.mark.slow
@pytest.mark.parametrize(
    ("special_bits", "t"), [((60, 60), 2), ((30,), 256)], ids=["hybrid", "small special prime"]
)
def test_other_parameters(special_bits, t):
    params = toy_parameters(16, [60] * 5, special_bits, t)
    ones = repeated(lambda y, x, keys: y * bfv.encode_coefficients(x.params, [1] * 16), 2)
    for function, levels in (CHAINS["squares"], CHAINS["copies"], (ones, 2)):
        assert 0 <= spare_bits(function, params, (4,), 0, coefficients=True) <= 11 + 3 * levels


@pytest.mark.parametrize(
    "name", ["squares", "Horner", "mask", slow("matrices"), "sums", "cancelling"]
)
def test_what_a_plan_barely_approves_decrypts(name):
    """The noise is doubled until the plan refuses, and then sits in one coefficient."""
    params = toy_parameters(1024, [49] * 7)
    sk, pk, keys = client(params, 0)
    inputs = bfv.Encrypted((4, 3), 0, 1)

    def cancelling(x, keys):
        noisy = bfv.power(x, 16, keys)
        return (x + noisy) - noisy

    def function(doublings, x, keys):
        y = (CHAINS[name][0] if name in CHAINS else cancelling)(x, keys)
        for step in [14] * (doublings // 14) + [doublings % 14]:
            y = 2**step * y
        return bfv.sum_slots(y, keys)

    def plan(doublings):
        return bfv.plan(
            functools.partial(function, doublings), inputs, keys, params=params, wrap=True
        )

    # At first the noise of the key switches counts too, so the second plan is the exact one.
    least, doublings = 21 if name == "cancelling" else 1, 0
    for _ in range(2):
        doublings += plan(doublings).budget - least
    assert plan(doublings).budget == least
    with pytest.raises(he.PlanError, match="margin" if name == "cancelling" else "noise budget"):
        plan(doublings + 1)
    pt = bfv.encode(params, np.ones((4, 3), int))
    result = function(doublings, bfv.encrypt(pk, pt, rng=rng()), keys)
    expected = function(doublings, bfv.clear.ciphertext(pt), keys)
    assert same_bits(bfv.decrypt(sk, result), bfv.clear.plaintext(expected))


@pytest.mark.slow
def test_without_a_special_prime():
    plan = bfv.plan(lambda x: x + x, bfv.Encrypted((64, 2048), 0, 9))
    assert (plan.params.degree, plan.params.special_moduli) == (2048, ())
    sk = bfv.secret_key(plan.params, rng=rng())
    pt = bfv.encode(plan.params, np.random.default_rng(0).integers(0, 10, (64, 2048)))
    x = bfv.encrypt(bfv.public_key(sk, rng=rng()), pt, rng=rng())
    assert 0 <= bfv.noise_budget(sk, x + x).min() - plan.budget <= 10


def test_a_sum_of_slots_is_charged_even_where_the_budget_does_not_show_it():
    params = bfv.Parameters.preset(4096, 65537)
    arguments = bfv.Encrypted(4096, 0, 0), bfv.EvaluationKeys

    def noisy(x, keys):
        return 32768 * (32768 * (1024 * x))

    assert 1 <= bfv.plan(noisy, *arguments, params=params).budget < 12
    with pytest.raises(he.PlanError, match="is sum_slots: its noise"):
        bfv.plan(lambda x, keys: bfv.sum_slots(noisy(x, keys), keys), *arguments, params=params)
