"""`bfv.lookup` against Python's integers, and what planning makes of it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Client, slow, toy_parameters

import jax_he as he
from jax_he import bfv
from jax_he.bfv import Encrypted, clear
from jax_he.bfv._tables import Table, polynomial

KEYS = bfv.EvaluationKeys


@functools.cache
def deep():
    return Client(toy_parameters(bits=[49] * 5))


@settings(max_examples=100)
@given(
    st.sampled_from([65537, *he.primes(16, [46, 47, 60])]),
    st.lists(st.integers(-(2**70), 2**70), min_size=1, max_size=40),
    st.integers(-50, 50),
    st.sampled_from([1, 1, 3]),
)
def test_the_polynomial_has_the_tables_values(t, entries, start, step):
    domain = range(start, start + step * len(entries), step)
    points = {0: 0} | dict(zip(domain, entries, strict=True))
    coefficients = polynomial(Table(domain, tuple(entries)), t)
    assert len(coefficients) <= len(points)
    for x, y in points.items():
        assert sum(c * (x - start) ** k for k, c in enumerate(coefficients)) % t == y % t


@pytest.mark.parametrize(
    ("fn", "domain", "depth"),
    [
        (lambda v: v > 2, range(5), 2),
        (lambda v: 3 * v * v - v, range(7, 900), 1),
        slow(lambda v: jnp.where(v % 3 == 0, -v, 7), range(8, -9, -1), 4),
        slow(lambda v: pow(v, -1, 11), range(2, 10, 2), 2),
        slow(lambda v: 9, range(1), 0),
    ],
)
def test_lookup_is_exact_at_the_least_depth(fn, domain, depth):
    """Each level of depth costs about 20 bits here, and the coefficients at most 16."""
    client, values = deep(), np.resize(domain, 15)
    x = squared = client.encrypt(values)
    for _ in range(depth):
        squared = bfv.square(squared, client.keys)
    program = jax.jit(lambda x, keys: bfv.lookup(fn, x, keys, domain=domain))
    result = program(x, client.keys)
    expected = [*(fn(int(v)) for v in values), fn(0) if 0 in domain else 0]
    assert client.decrypt(result).tolist() == expected
    assert client.budget(result) > client.budget(squared) - 18
    plan = bfv.plan(program, Encrypted(15, values, values), KEYS, params=client.params)
    assert (plan.low, plan.high) == (min(0, *expected), max(0, *expected))
    assert plan.budget <= client.budget(result)


def costs_over_fifty(age, cost, keys):
    return bfv.dot(bfv.lookup(lambda v: v > 50, age, keys, domain=range(18, 100)), cost, keys)


def test_a_plan_has_the_tables_range():
    plan = bfv.plan(costs_over_fifty, Encrypted(944, 18, 99), Encrypted(944, 0, 500), KEYS)
    assert (plan.low, plan.high, plan.params.degree) == (0, 944 * 500, 16384)
    assert any(row.split()[::2][:2] == ["lookup", "[0,"] for row in str(plan).splitlines())
    assert "unbounded" not in str(plan)


@pytest.mark.slow
def test_stand_ins_look_up_a_batch():
    params, random = deep().params, np.random.default_rng(0)
    age, cost = random.integers(18, 100, (2, 11)), random.integers(0, 500, (2, 16))
    x, y = (clear.ciphertext(bfv.encode(params, values)) for values in (age, cost))
    result = jax.jit(jax.vmap(costs_over_fifty, (0, 0, None)))(x, y, clear.evaluation_keys(params))
    found = bfv.decode(clear.plaintext(result))[:, 0]
    assert found.tolist() == np.where(age > 50, cost[:, :11], 0).sum(1).tolist()


@pytest.mark.parametrize(
    ("low", "high", "shift", "domain", "message"),
    [
        (0, 5, 0, range(5), r"slot 0 .* \[0, 5\]"),
        (0, 4, 0, range(1, 5), r"\[0, 4\]"),
        (0, 4, 0, range(0, 5, 2), r"range\(0, 5, 2\)"),
        (7, 9, -7, range(3), r"(?s)slot 4 .*Unused slots"),
    ],
)
def test_a_plan_refuses_a_range_outside_the_domain(low, high, shift, domain, message):
    def program(x, keys):
        return bfv.lookup(abs, x + shift, keys, domain=domain)

    with pytest.raises(he.PlanError, match=message) as failure:
        bfv.plan(program, Encrypted(4, low, high), KEYS, params=deep().params, wrap=True)
    assert "return bfv.lookup(abs" in str(failure.value)


MISUSES = {
    "must be a function": lambda x, keys, k: bfv.lookup([1], x, keys, domain=range(1)),
    "domain must be a range": lambda x, keys, k: bfv.lookup(abs, x, keys, domain=(0, 5)),
    r"is range\(0, 0\)": lambda x, keys, k: bfv.lookup(abs, x, keys, domain=range(0)),
    "to 65537 values": lambda x, keys, k: bfv.lookup(abs, x, keys, domain=range(2**70)),
    "cannot tell": lambda x, keys, k: bfv.lookup(abs, x, keys, domain=range(65536, 65540)),
    "one is 0.5": lambda x, keys, k: bfv.lookup(lambda v: v / 2, x, keys, domain=range(2)),
    "not an array": lambda x, keys, k: bfv.lookup(lambda v: [v, v], x, keys, domain=range(2)),
    "traced value": lambda x, keys, k: bfv.lookup(lambda v: v > k, x, keys, domain=range(2)),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_fails_while_tracing(message):
    with pytest.raises(he.Error, match=message):
        jax.eval_shape(MISUSES[message], deep().encrypt([1]), deep().keys, 1)
