"""Compiled programs on integers and booleans, against JAX and Python's integers."""

import dataclasses
import functools
import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import AxisType
from support import quickly_compiled, slow_except
from support.forgery import Forgery

import jax_he as he
from jax_he import bfv
from jax_he._compile.integers import choice

RANDOM = np.random.default_rng(0)


def private(shape, low, high, dtype=np.int32):
    return he.Private(shape=shape, dtype=dtype, low=low, high=high)


def drawn(x, *batch, seed=0):
    """Both ends of the range occur."""
    values = np.random.default_rng(seed).integers(x.low - 1, x.high + 2, (*batch, *x.shape))
    return values.clip(x.low, x.high).astype(x.dtype)


def answer(program, *inputs):
    client = he.Client(program.spec)
    call = quickly_compiled(lambda program, *messages: program(*messages))
    return client.decrypt(call(program, client.encrypt(*inputs), client.keys))


def assert_equal(found, wanted):
    same = functools.partial(np.testing.assert_array_equal, strict=True)
    jax.tree.map(lambda x, y: same(x, np.asarray(y)), found, wanted)


def check(fn, *privates, batch=None, security=None, run=answer, **options):
    program = he.compile(fn, *privates, batch=batch, security=security, **options)
    inputs = [drawn(x, *[batch] * bool(batch), seed=i) for i, x in enumerate(privates)]
    with jax.enable_x64(True):
        wanted = quickly_compiled(jax.vmap(fn) if batch else fn)(*inputs)
    assert_equal(run(program, *inputs), wanted)
    return program


def slots_of(client, reply):
    return [
        np.asarray(bfv.decode(bfv.decrypt(sk, x)))
        for sk, part in zip(client._secret, reply.data, strict=True)
        for x in part
    ]


@pytest.mark.parametrize("security", slow_except([None, 128], None))
def test_a_query_over_944_rows(security):
    def query(age, cost):
        return {"cost": jnp.where(age > 50, cost, 0).sum(), "young": (age <= 50).sum()}

    age, cost = RANDOM.integers(18, 92, 944), RANDOM.integers(0, 10_000, 944)
    program = he.compile(query, he.Private(age[None]), he.Private(cost[None]), security=security)
    assert answer(program, age, cost) == {"cost": cost[age > 50].sum(), "young": (age <= 50).sum()}
    assert (
        len(re.findall(r"lookup +test_integers.py:\d+ +\(944,\) +\[0, 1\] +7", str(program))) == 1
    )
    with pytest.raises(he.RangeError, match=r"92.*\[18, 91\]"):
        he.Client(program.spec).encrypt(np.where(age == 20, 92, age), cost)


@pytest.mark.parametrize(("size", "batch"), [(2, None), (40, None), (2, 3)])
def test_unused_slots_never_count_and_hold_nothing(size, batch):
    heights = np.resize([170, 180], (batch, size) if batch else size)
    program = he.compile(
        lambda h: ((h - 175) ** 2).sum() + 7, private(size, 170, 180), batch=batch, security=None
    )
    client = he.Client(program.spec)
    reply = program(client.encrypt(heights), client.keys)
    assert np.all(client.decrypt(reply) == 25 * size + 7)
    assert np.count_nonzero(slots_of(client, reply)) == (batch or 1)


def test_a_reply_is_fresh_and_compressed():
    program = he.compile(lambda x: (x**4, x - x), private(2, 0, 9), security=None)
    client = he.Client(program.spec)
    query = client.encrypt(np.array([3, 9]))
    first, second = (program(query, client.keys) for _ in range(2))
    assert np.array(client.decrypt(first)).tolist() == [[81, 6561], [0, 0]]
    for x, y in zip(first.data[0], second.data[0], strict=True):
        assert sum(x.bits) <= 2 * x.params.plain_modulus.bit_length() + 16
        assert (np.asarray(x._words) != np.asarray(y._words)).any(-1).mean() > 0.99


@pytest.mark.parametrize("wrap", [np.asarray, he.integers])
def test_weights_and_a_bias_beyond_32_bits(wrap, x64):
    weights, bias = np.array([[2**40 + 1, -3], [5, -(2**33)]]), np.array([2**61 + 1, -(2**35)])
    program = he.compile(
        lambda w, b, x: x @ w + b, wrap(weights), wrap(bias), private(2, -99, 99), security=None
    )
    assert "2 residues" in str(program)
    assert_equal(answer(program, np.array([-99, 98])), [-99, 98] @ weights + bias)


@pytest.mark.parametrize("bias", [2**31 + 5, -(2**40)])
def test_a_python_integer_beyond_32_bits_is_not_cut(bias):
    program = he.compile(lambda x: x + bias, private(2, -99, 99), security=None)
    assert answer(program, np.array([-99, 98])).tolist() == [bias - 99, bias + 98]


@pytest.mark.slow
def test_results_beyond_their_type_do_not_wrap():
    x = np.array([-(2**31), 2**31 - 1, 5], np.int32)
    program = he.compile(lambda x: (x * 4, x**3 * 2**30), he.Private(x[None]), security=None)
    wide, wider = answer(program, x)
    assert_equal(wide, x.astype(np.int64) * 4)
    assert wider.tolist() == [int(v) ** 3 * 2**30 for v in x]


W, KERNEL = RANDOM.integers(-9, 10, (70, 5)), RANDOM.integers(-3, 4, (2, 1, 3, 3))
VECTOR, SMALL, FLAGS = private(70, -9, 9), private(6, -4, 4), private(6, 0, 1, bool)
TABLE = private((70, 3), 0, 9)
FUNCTIONS = {
    "wide": (lambda x: x @ W + np.arange(5), VECTOR),
    "tall": (lambda x: W @ (x @ W), VECTOR),
    "three axes": (lambda x: W[:4] @ x + W[0, :3], private((2, 5, 3), -9, 9)),
    "columns": (lambda x: (x[:, 0] * x[:, 2], x @ W[0, :3], x.sum(0), x.T @ x), TABLE),
    "centred": (lambda x: ((70 * x - x.sum()) ** 2).sum(), VECTOR),
    "moves": (lambda x: jnp.pad(x[::-3], 2, constant_values=4).reshape(4, 7).T[1:], VECTOR),
    "updates": (lambda x: (x.at[3].set(7)[1:] - x[:-1], jnp.cumsum(x), x[:0], 5), VECTOR),
    "segments": (lambda x: jax.ops.segment_sum(x, np.arange(70) % 4, 4), VECTOR),
    "convolution": (
        lambda x: jax.lax.conv(x[None, None], KERNEL.astype(np.int32), (2, 1), "SAME"),
        private((6, 6), 0, 9),
    ),
    "remainders": (lambda x: (x % 3, x // -2, abs(x) >> 1, x.clip(-1, 2), x / 2 > 0.7), SMALL),
    "pairs": (lambda x, y: (x < y, jnp.minimum(x, y), (x + 4) & y, x == W[:6, 0]), SMALL, SMALL),
    "booleans": (lambda p, q: (p ^ q, ~p | q, p[:3].any(), (p | q).all(), p.sum()), FLAGS, FLAGS),
    "reductions": (lambda x: (x[:3].max(), x[:5].prod()), SMALL),
    "a list": (lambda x: jnp.asarray(W[:, 0])[x] + jnp.asarray(W[:, 1])[x[0]], SMALL),
    "bytes": (lambda x: x * 50 - 1, private(6, 0, 9, np.uint8)),
    "histogram": (lambda x: (x[:, None] == jnp.arange(4)).sum(0), private(70, 0, 3)),
    "a loop": (lambda x: jax.lax.scan(lambda s, v: (2 * s + v, s), x[0], x), SMALL),
}


@pytest.mark.parametrize("name", slow_except(FUNCTIONS, "tall", "three axes", "remainders"))
def test_functions(name):
    check(*FUNCTIONS[name])


@pytest.mark.parametrize("batch", slow_except([1, 100], 100))
def test_batches_under_jit_from_files(batch):
    program = check(lambda x: x @ W + 3, VECTOR, batch=batch, run=lambda p, x: p.simulate(x))
    assert ("examples in slots" in str(program)) == (batch == 100)

    def sent(value):
        return he.load(he.dumps(value), security=None)

    server, client = sent(program), he.Client(sent(program.spec))
    x = drawn(VECTOR, batch // 2 + 1)
    reply = jax.jit(lambda p, *args: p(*args))(server, sent(client.encrypt(x)), sent(client.keys))
    assert_equal(client.decrypt(sent(reply)), x @ W + 3)
    # Examples that were left out do not give the bias away.
    assert set(np.unique(slots_of(client, reply))) <= {0, *(x @ W + 3).ravel()}


@pytest.mark.slow
def test_hidden_weights_leave_the_same_noise():
    budgets = []
    for weights in (np.array([1, 0]), np.array([-500, 300])):
        program = he.compile(
            lambda x, w=weights: x @ w + 2**20, private(2, 0, 9), hide_weights=True
        )
        client = he.Client(program.spec)
        reply = program(client.encrypt(np.array([2, 3])), client.keys)
        assert client.decrypt(reply) == weights @ [2, 3] + 2**20
        budgets.append(int(bfv.noise_budget(client._secret[0], reply.data[0][0])[0, 0]))
    assert max(budgets) <= 4


STEPS = [
    lambda x, y: x + 3 * y,
    lambda x, y: x * y,
    lambda x, y: x[::-1] - 2,
    lambda x, y: jnp.roll(x, 3) * np.arange(len(x)),
    lambda x, y: x.sum() - y,
    lambda x, y: jnp.concatenate([x[:7], y[7:]]),
    lambda x, y: x.reshape(2, -1).T.ravel(),
    lambda x, y: jnp.where(y > 0, x, -1),
    lambda x, y: x + y % 2,
]


@pytest.mark.slow
@settings(max_examples=3)
@given(st.lists(st.sampled_from(STEPS), min_size=2, max_size=4), st.sampled_from([20, 40]))
def test_random_functions(steps, size):
    y = private(size, -2, 2, np.int64)
    check(lambda y: functools.reduce(lambda x, step: step(x, y), steps, y), y)


REFUSALS = {
    "sort cannot run": lambda x: jnp.sort(x),
    "a table of 1000001 values": lambda x: x[0] * x[1] > 5,
    "int8 would wrap": lambda x: (x[0] * x[1]).astype(np.int8),
    "int32 would wrap": lambda x: x**4 % 7,
    "gets floats": lambda x: x.mean() > 3,
    "index is private": lambda x: x[x[0] % 4],
    "beyond a list's ends": lambda x: jnp.arange(5)[x],
    "keeps to 512 bits": lambda x: x**1000,
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_line(message):
    with pytest.raises(he.CompileError, match=rf"(?s){message}.*test_integers.py:\d+.*lambda x"):
        he.compile(REFUSALS[message], private(4, 0, 1000), security=None)


def test_parts_of_another_shape_are_refused():
    program = he.compile(lambda x: x + 1, SMALL, security=None)
    client = he.Client(program.spec)
    query = client.encrypt(drawn(SMALL))
    reply = program(query, client.keys)
    for change in (lambda data: (), lambda data: ((data[0][0][:, :5],),)):
        with pytest.raises(he.MismatchError, match="The query"):
            program(dataclasses.replace(query, data=change(query.data)), client.keys)
        with pytest.raises(he.MismatchError, match="The reply"):
            client.decrypt(dataclasses.replace(reply, data=change(reply.data)))
    forgery = Forgery(he.dumps(program))
    forgery.tree = json.loads(json.dumps(forgery.tree).replace('"bias"', '"take"'))
    with pytest.raises(he.FormatError, match="malformed step"):
        he.load(forgery.signed(), security=None)


SHARDED = {
    "examples in slots": (lambda x: jnp.where(x > 1, x * x, 3) @ np.arange(3) + 1, 3, 256),
    "packed": (lambda x: (x * jnp.roll(x, 1)) @ np.tri(40, 5, dtype=int) + 1, 40, 4),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "kind"),
    [("examples in slots", AxisType.Explicit), ("packed", AxisType.Auto)],
    ids=str,
)
def test_a_batch_shards_over_devices(layout, kind, monkeypatch):
    monkeypatch.setattr(choice, "_PACKED_COST", 1)
    fn, size, batch = SHARDED[layout]
    program = he.compile(fn, private(size, 0, 3), batch=batch, security=None)
    client, x = he.Client(program.spec), np.random.default_rng(0).integers(0, 4, (batch, size))
    mesh = jax.make_mesh((4,), ("groups",), (kind,), devices=jax.devices("cpu"))
    query = client.encrypt(x)
    data = jax.device_put(query.data, jax.NamedSharding(mesh, jax.P("groups")))
    arguments = program, dataclasses.replace(query, data=data), client.keys
    compiled = jax.jit(lambda program, *rest: program(*rest)).lower(*arguments).compile()
    reply = compiled(*arguments)
    assert layout in str(program) and np.array_equal(client.decrypt(reply), jax.vmap(fn)(x))
    assert all(4 * x.addressable_shards[0].data.size == x.size for x in jax.tree.leaves(reply.data))
    # The devices share only the seeds of the fresh masks.
    moved = re.findall(
        r"\w+\[([\d,]*)\]\S* (?:all-\w+|collective-permute|all-to-all)\(", compiled.as_text()
    )
    assert all(shape.endswith(",8,1") for shape in moved), moved
