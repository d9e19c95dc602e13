"""Float programs under encryption: layouts, guards, identities, transformations and files."""

import dataclasses
import functools
import pickle
import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jax_he as he
from jax_he import ckks, testing
from jax_he._compile.reals import choice, circuit, kinds, layouts


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


class Case(NamedTuple):
    program: he.Program
    client: he.Client

    @classmethod
    def of(cls, fn, *arguments, **options):
        program = he.compile(fn, *arguments, security=None, **options)
        return cls(program, he.Client(program.spec))

    def reply(self, *inputs):
        return self.program(self.client.encrypt(*inputs), self.client.keys)

    def __call__(self, *inputs):
        return self.client.decrypt(self.reply(*inputs))


def assert_close(actual: Any, expected: Any, tolerance=1e-2):
    assert actual.shape == expected.shape
    assert abs(actual - expected).max() <= tolerance * abs(expected).max()


# Its first unit sums the input. Samples keep that near 0, far inside what the range allows.
WEIGHTS = {
    "inner": np.c_[np.ones(40), uniform(40, 4)] / 4,
    "bias": uniform(5),
    "outer": uniform(5, 3),
}
SAMPLES = uniform(300, 40)


def network(weights, x):
    return jax.nn.gelu(x @ weights["inner"] + weights["bias"]) @ weights["outer"] + 1


@functools.cache
def packed():
    return Case.of(network, WEIGHTS, he.Private(SAMPLES, low=-30, high=30))


@functools.cache
def tiny():
    """The sum of squares, with many unused slots whose zeros would count 175^2 each."""
    heights = he.Private(shape=(2,), low=170, high=180)
    return Case.of(lambda h: ((h - 175) ** 2).sum(), heights)


def test_unused_slots_never_count():
    assert abs(tiny()([170, 180]) - 50) < 1e-3


def test_a_packed_network():
    x = uniform(40, seed=1)
    assert_close(packed()(x), network(WEIGHTS, x))
    assert_close(packed()(x), packed().program.simulate(x), 1e-3)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_escape_by_any_amount_is_right_or_refused(sign):
    """The polynomial's error grows steadily past its interval, through every plausible size."""
    largest, outcomes = abs(network(WEIGHTS, SAMPLES)).max(), []
    for size in [*np.arange(0.1, 0.9, 0.01), *np.geomspace(0.9, 30, 12)]:
        x = np.full(40, sign * size)
        try:
            assert abs(packed()(x) - network(WEIGHTS, x)).max() <= 0.01 * largest
            outcomes.append(True)
        except he.DecryptionError as error:
            assert "left the range" in str(error)
            outcomes.append(False)
    assert outcomes[0] and not outcomes[-1] and outcomes == sorted(outcomes, reverse=True)
    with pytest.raises(he.DecryptionError, match="left the range"):
        packed().program.simulate(np.full(40, sign * 0.9))


@pytest.mark.slow
def test_a_factor_far_beyond_its_samples_brings_no_noise():
    x, y = (he.Private(uniform(50, seed=seed), low=-1e4, high=1e4) for seed in (0, 1))
    assert abs(Case.of(jnp.multiply, x, y)(1e4, 1e-4) - 1) < 0.01


def test_a_reply_is_fresh_small_and_otherwise_empty():
    program, client = packed()
    query = client.encrypt(SAMPLES[0])
    first, second = (program(query, client.keys).data for _ in range(2))
    assert first.level == 1 and np.mean(first._words[..., 0] == second._words[..., 0]) < 0.01
    assert sum(first.bits) < 1.7 * first.params.moduli[0].bit_length()
    results, guard = np.asarray(ckks.decode(ckks.decrypt(client._secret, first[0])))
    # Three results and a zero repeat, and the guard is one number.
    assert abs(results.reshape(-1, 4) - [*results[:3], 0]).max() < 1e-4
    assert np.ptp(guard) < 1e-4


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ([[170, 181]], he.RangeError, r"181 at \(1,\), .* \[170.0, 180.0\]"),
        ([[170, np.nan]], he.RangeError, "nan"),
        ([[170, 171, 172]], he.MismatchError, r"shaped \(3,\)"),
        ([[[170, 171]]], he.MismatchError, "batch="),
        ([[170, 171]] * 2, he.MismatchError, "takes 1 private"),
        ([["a", "b"]], he.OperandTypeError, "dtype"),
    ],
)
def test_bad_inputs_are_refused(inputs, error, message):
    for function in (tiny().client.encrypt, tiny().program.simulate):
        with pytest.raises(error, match=message):
            function(*inputs)


def test_other_programs_and_clients_are_refused():
    program, client = tiny()
    query, stranger = client.encrypt([171, 172]), he.Client(program.spec)
    twin = he.compile(lambda h: ((h - 176) ** 2).sum(), he.Private([[170.0, 180]]), security=None)
    with pytest.raises(he.MismatchError, match="another program"):
        twin(query, client.keys)
    with pytest.raises(he.MismatchError, match="different clients"):
        program(query, stranger.keys)
    with pytest.raises(he.DecryptionError, match="another client"):
        stranger.decrypt(program(query, client.keys))
    with pytest.raises(he.MismatchError, match="as they were made"):
        program(dataclasses.replace(query, data=query.data[:, :0]), client.keys)
    with pytest.raises(he.OperandTypeError, match="must be a Reply"):
        client.decrypt(query)


def test_under_jit_weights_are_operands_and_mixed_keys_show():
    program, client = tiny()
    query, answer = client.encrypt([171, 172]), jax.jit(he.Program.__call__)
    assert abs(client.decrypt(answer(program, query, client.keys)) - 25) < 1e-3
    with pytest.raises(he.DecryptionError, match="another client's keys"):
        client.decrypt(answer(program, query, he.Client(program.spec).keys))
    # The same executable gives another result for other leaves.
    emptied = jax.tree.map(lambda x: x if x.dtype == bool else jnp.zeros_like(x), program)
    assert abs(client.decrypt(answer(emptied, query, client.keys))) < 1e-3


def test_pytrees_a_bias_array_and_three_axes():
    def fn(layer, data):
        mixed = layer["a"] @ data["x"] + data["bias"]
        return {"mixed": mixed, "others": (mixed[0] * layer["gain"], 7.0)}

    a, bias, x, gain = uniform(2, 3), uniform(2), uniform(9, 4, 3, 2), uniform(9)
    case = Case.of(
        fn, {"a": a, "gain": he.Private(gain)}, {"x": he.Private(x), "bias": bias}, batch=4
    )
    result = case({"gain": gain[:3]}, {"x": x[:3]})
    assert_close(result["mixed"], a @ x[:3] + bias, 1e-4)
    assert_close(result["others"][0], (a @ x[:3] + bias)[:, 0] * gain[:3, None, None], 1e-4)
    assert_close(result["others"][1], np.full(3, 7), 1e-4)
    with pytest.raises(he.MismatchError, match="from 1 to 4"):
        case({"gain": gain}, {"x": x})
    with pytest.raises(he.MismatchError, match=r"no input 1\['x'\]"):
        case({"gain": gain[:3]}, {"y": x[:3]})


def with_lanes(monkeypatch, lanes):
    monkeypatch.setattr(choice, "lane_counts", lambda *_: [lanes])


def convolutions(x):
    x = lax.conv(x[None, None], uniform(2, 1, 3, 3), (1, 1), "SAME") ** 2
    x = lax.reduce_window(x, 0.0, lax.add, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
    return lax.conv(x, uniform(4, 2, 2, 2), (1, 1), "VALID")


@pytest.mark.parametrize("lanes", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (8, 64))])
def test_convolutions_in_each_layout(lanes, monkeypatch):
    with_lanes(monkeypatch, lanes)
    images = uniform(70, 6, 6)
    case = Case.of(convolutions, he.Private(images), batch=lanes + 1)
    assert_close(case(images[: lanes + 1]), jax.vmap(convolutions)(images[: lanes + 1]), 1e-4)


@pytest.mark.slow
def test_examples_in_slots_in_pieces_and_one_escape(monkeypatch):
    """The memory limits are so small that groups, and a polynomial's operands, run in turn."""
    with_lanes(monkeypatch, 64)
    monkeypatch.setattr(circuit, "_WORKING_SHARE", 0)
    monkeypatch.setattr(layouts.Layout, "pieces", lambda *_: 2)

    def fn(x):
        return network(WEIGHTS, x) * x[:3]

    case = Case.of(fn, he.Private(SAMPLES), batch=128)
    assert "examples in slots" in str(case.program) and not case.client.keys.data[1].elements
    x = uniform(100, 40, seed=1)
    assert_close(case(x), jax.vmap(fn)(x))
    # The example moves out until the guard, and not yet an overflow, refuses it.
    with pytest.raises(he.DecryptionError, match="example 77"):
        for size in np.arange(0.2, 1, 0.01):
            x[77] = size
            assert_close(case(x), jax.vmap(fn)(x))


@pytest.mark.slow
def test_a_batch_shards_over_devices(monkeypatch):
    with_lanes(monkeypatch, 8)
    x = uniform(32, 5)
    program, client = Case.of(lambda x: (x * x).sum(), he.Private(x), batch=32)
    sharding = NamedSharding(Mesh(jax.devices("cpu"), "groups"), PartitionSpec("groups"))
    query = client.encrypt(x)
    reply = program(
        dataclasses.replace(query, data=jax.device_put(query.data, sharding)), client.keys
    )
    assert reply.data._words.addressable_shards[0].data.shape[0] == 1
    assert_close(client.decrypt(reply), (x * x).sum(1), 1e-4)


@pytest.mark.slow
def test_single_queries_shard_under_vmap():
    (program, client), heights = tiny(), [[170 + i, 180] for i in range(4)]
    queries = jax.tree.map(lambda *x: np.stack(x), *map(client.encrypt, heights))
    sharding = NamedSharding(Mesh(jax.devices("cpu"), "queries"), PartitionSpec("queries"))
    answer = jax.jit(jax.vmap(he.Program.__call__, (None, 0, None)))
    replies = answer(program, jax.device_put(queries, sharding), client.keys)
    assert len(replies.data._words.addressable_shards[0].data) == 1
    results = [client.decrypt(jax.tree.map(lambda x, i=i: x[i], replies)) for i in range(4)]
    np.testing.assert_allclose(results, [50, 41, 34, 29], atol=0.01)


@pytest.mark.slow
@settings(max_examples=4)
@given(testing.functions(max_nonlinear=1), st.sampled_from([3, 1, 40]))
def test_random_functions_under_encryption(function, batch):
    samples = uniform(300, *function.shape)
    expected = np.asarray(jax.jit(jax.vmap(function))(samples))
    result = Case.of(function, he.Private(samples), batch=batch)(samples[:batch])
    assert abs(result - expected[:batch]).max() <= 0.01 * abs(expected).max()


def test_print_has_lines_ranges_levels_and_true_sizes():
    program, client = packed()
    text, line = str(program), network.__code__.co_firstlineno + 1
    pattern = rf"test_programs.py:{line} +polynomial .* guarded +\[\S+, \S+\] +2 +1 +\d\.\de-0\d"
    assert re.search(pattern, text)
    sizes = re.search(r"keys (\S+) kB once, query (\S+) kB, reply (\S+) kB", text).groups()
    messages = client.keys, client.encrypt(SAMPLES[0]), packed().reply(SAMPLES[0])
    for size, message in zip(sizes, messages, strict=True):
        assert 0.99 * 1000 * float(size) < len(he.dumps(message)) < 1000 * float(size) * 1.02 + 5000


def reloaded(value, **options):
    return he.load(he.dumps(value, **options), security=None)


def test_everything_goes_through_files():
    program = reloaded(tiny().program)
    client = he.Client(reloaded(program.spec))
    reply = program(*reloaded((client.encrypt([171, 172]), client.keys)))
    with pytest.raises(he.ParameterError, match="allow_secret"):
        he.dumps(client)
    assert abs(reloaded(client, allow_secret=True).decrypt(reloaded(reply)) - 25) < 1e-3
    with pytest.raises(he.ParameterError, match="security"):
        he.load(he.dumps(program.spec))


def test_a_loaded_program_is_the_same_program():
    program = packed().program
    for copy in (reloaded(program), pickle.loads(pickle.dumps(program))):
        assert str(copy) == str(program)
        np.testing.assert_array_equal(copy.simulate(SAMPLES[0]), program.simulate(SAMPLES[0]))
    assert b"jax_he._" not in pickle.dumps(program)


def test_a_spec_holds_no_weights():
    def spec(weights):
        program = he.compile(network, weights, he.Private(SAMPLES), security=None)
        return he.dumps(dataclasses.replace(program.spec, identity="0" * 32))

    assert spec(WEIGHTS) == spec(jax.tree.map(lambda x: x * 1.01, WEIGHTS))


def _changed(name, change):
    return lambda step: {name: change(step[name])}


@pytest.mark.parametrize(
    ("place", "edit"),
    [
        (1, _changed("columns", lambda x: x + 1000)),
        (1, _changed("starts", lambda x: x[::-1].copy())),
        (1, _changed("weights", lambda x: x * np.nan)),
        (1, _changed("bias", lambda x: x[1:])),
        (1, _changed("sources", lambda _: [1])),
        (1, _changed("index", lambda x: x * 0)),
        (1, _changed("index", lambda x: x << 30)),
        (1, _changed("period", lambda _: 3)),
        (1, _changed("level", lambda x: x - 1)),
        (2, _changed("kind", lambda _: "os.system")),
        (2, _changed("index", lambda x: x[::-1].copy())),
        (2, _changed("coefficients", lambda _: np.ones(5000))),
        (2, _changed("guard", lambda _: 1)),
        (3, lambda _: {"code": "print()"}),
    ],
)
def test_a_forged_program_is_refused(place, edit, monkeypatch):
    def write(step, *rest, honest=kinds._write_step):
        fields = honest(step, *rest)
        return fields | edit(fields) if step is program._circuit.layout.steps[place] else fields

    program = packed().program
    monkeypatch.setattr(kinds, "_write_step", write)
    with pytest.raises(he.FormatError):
        reloaded(program)
