"""Programs that bootstrap: loops, long chains, their guards, their memory and their files."""

import dataclasses
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

import jax_he as he
from jax_he._compile.reals import bootstraps, circuit, kinds
from jax_he._compile.reals.steps import Input, Polynomial, Product

from .test_programs import Case, assert_close, reloaded, uniform, with_lanes

MIX, KEY = uniform(3, 3, seed=3), jax.random.key(0)


def recurrent(state, rows):
    """With a counter, a clear rate for each round, a private constant and stacked results."""

    def step(carry, item):
        (count, x), (row, rate) = carry, item
        x = 0.5 * x * x + rate * (row @ MIX) + 0.3 * state + 0.001 * count
        return (count + 1, x), x.sum()

    rates = np.linspace(0.1, 0.2, len(rows), dtype=np.float32)
    (count, x), sums = lax.scan(step, (0, state), (rows, rates))
    return x * count, sums


STATES, ROWS = uniform(40, 3) / 2, uniform(40, 20, 3, seed=1)


@functools.cache
def looped():
    return Case.of(recurrent, he.Private(STATES, low=-3, high=3), he.Private(ROWS))


def test_a_scan_stays_a_scan():
    text = str(looped().program)
    assert "loop of 20 rounds" in text and len(text.splitlines()) < 30
    assert re.search(r"test_deep.py:\d+ +BOOTSTRAP", text) and re.search(
        r"Work: 2\d bootstraps", text
    )
    for actual, expected in zip(
        looped()(STATES[0], ROWS[0]), recurrent(STATES[0], ROWS[0]), strict=True
    ):
        assert_close(actual, expected, 1e-3)


def test_a_carry_that_escapes_by_any_amount_is_right_or_refused():
    """From 1.4 or so it explodes, and far beyond its bound a bootstrap gives small values."""
    largest, outcomes = abs(jax.vmap(recurrent)(STATES, ROWS)[1]).max(), []
    for size in np.linspace(0.4, 3, 14):
        state = np.full(3, size, np.float32)
        try:
            assert (
                abs(looped()(state, ROWS[0])[1] - recurrent(state, ROWS[0])[1]).max()
                < 0.01 * largest
            )
            outcomes.append(True)
        except he.DecryptionError:
            outcomes.append(False)
            with pytest.raises(he.DecryptionError, match="left the range"):
                looped().program.simulate(state, ROWS[0])
    assert outcomes[0] and not outcomes[-1]


def test_a_loop_and_its_keys_go_through_files():
    program, client = looped()
    copy, keys = reloaded(program), reloaded(client.keys)
    np.testing.assert_array_equal(
        copy.simulate(STATES[0], ROWS[0])[1], program.simulate(STATES[0], ROWS[0])[1]
    )
    assert copy.spec._codec.rotations == program.spec._codec.rotations
    assert jax.tree.all(jax.tree.map(np.array_equal, keys.data, client.keys.data))
    stated = float(re.search(r"keys (\S+) MB once", str(program))[1])
    assert stated == pytest.approx(len(he.dumps(client.keys)) / 1e6, rel=0.05)


@pytest.mark.parametrize(
    ("kind", "edit"),
    [
        ("carry", {"length": 21}),
        ("carry", {"length": 10**9}),
        ("next", {"kind": "check"}),
        ("next", {"kept": 14}),
        ("item", {"kind": "stack"}),
        ("stack", {"sources": [0]}),
        ("bootstrap", {"bound": float("nan")}),
        ("check", {"shifts": [0, 1]}),
    ],
)
def test_a_forged_loop_is_refused(kind, edit, monkeypatch):
    def write(*arguments, honest=kinds._write_step):
        fields = honest(*arguments)
        return fields | edit if fields["kind"] == kind else fields

    program = looped().program
    monkeypatch.setattr(kinds, "_write_step", write)
    with pytest.raises(he.FormatError):
        reloaded(program)


def test_a_program_that_does_not_fit_is_refused_with_its_size(monkeypatch):
    program, client = Case.of(jnp.square, he.Private(STATES))
    stated = re.search(r"Memory: (\S+) GiB", str(program))[1]
    monkeypatch.setattr(circuit, "device_bytes", lambda: 1000)
    with pytest.raises(he.ParameterError, match=f"needs {stated} GiB"):
        program(client.encrypt(STATES[0]), client.keys)


def chain(x):
    return lax.fori_loop(0, 18, lambda _, y: 0.7 - y * jnp.roll(y, 1), x)


@pytest.mark.slow
def test_a_batch_with_paired_bootstraps_shards_over_devices(monkeypatch):
    with_lanes(monkeypatch, 32)
    x = uniform(128, 5) / 4 + 0.5
    program, client = Case.of(chain, he.Private(x), batch=128)
    assert "BOOTSTRAP, in pairs" in str(program)
    mesh = jax.make_mesh((len(jax.devices("cpu")),), ("groups",), devices=jax.devices("cpu"))
    sharding = NamedSharding(mesh, PartitionSpec("groups"))
    query = client.encrypt(x)
    reply = program(
        dataclasses.replace(query, data=jax.device_put(query.data, sharding)), client.keys
    )
    assert all(
        leaf.addressable_shards[0].data.shape[0] == 1 for leaf in jax.tree.leaves(reply.data)
    )
    assert_close(client.decrypt(reply), jax.vmap(chain)(x), 1e-3)


@pytest.mark.parametrize(
    ("step", "is_kept"),
    [
        (lambda i, x: jnp.tanh(x + 0.01 * i), True),
        (lambda i, x: jnp.tanh(x + x[i % 3]), False),
        (lambda i, x: lax.cond(i % 2 == 0, jnp.sin, jnp.tanh, x), False),
        (lambda i, x: jnp.tanh(x + jax.random.uniform(jax.random.fold_in(KEY, i))), False),
    ],
)
def test_a_loop_is_unrolled_if_its_steps_differ(step, is_kept):
    def fn(x):
        return lax.fori_loop(0, 10, step, x)

    program = he.compile(fn, he.Private(STATES), security=None, batch=2)
    assert ("loop of 10 rounds" in str(program)) == is_kept
    assert_close(program.simulate(STATES), jax.vmap(fn)(STATES))


def test_a_long_series_on_a_proved_interval_bears_a_bootstrap():
    def fn(x):
        def step(y, _):
            return abs(jnp.roll(jnp.sin(3 * y), 1)) / 8 + x, None

        return lax.scan(step, x, length=8)[0]

    x = uniform(300, 4)
    program = he.compile(fn, he.Private(x, low=-1, high=1), batch=2, tolerance=2e-4)
    assert re.search(r"degree \d{3,} on .* proved", str(program))
    assert_close(program.simulate(x), jax.vmap(fn)(x), 2e-4)


def test_the_path_bootstraps_where_few_ciphertexts_are_live():
    """Four series of 5 levels, with a skip around the middle two."""
    series = np.ones(32)
    program = [Input(1), *(Polynomial((i,), series, 0) for i in range(3)), Product((1, 3))]
    program += [Polynomial((4,), series, 0)]
    for costs, expected in [((9, 1, 9, 9), {2}), ((1, 9, 9, 2), {1, 4}), ((1, 9, 1, 9), {1, 3})]:
        path = bootstraps.shortest_path(program, 13, lambda *_: 0, dict(enumerate(costs, 1)))
        assert path.refreshed == expected
    assert bootstraps.shortest_path(program, 13, lambda *_: 0, {4: 1}) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [({"security": 192}, "no 192-bit parameters"), ({"tolerance": 1e-7}, "noise of bootstrapping")],
)
def test_what_bootstrapping_cannot_give_is_refused(options, message):
    with pytest.raises(he.CompileError, match=message):
        he.compile(recurrent, he.Private(STATES), he.Private(ROWS), **options)
