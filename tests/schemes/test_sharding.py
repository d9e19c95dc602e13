"""Several devices and several processes, on virtual CPU devices.

The default tier shards the shared layer's key switching and encryption. The slow tier shards every
group of operations.
"""

import functools
import re
import socket
import subprocess

import jax
import numpy as np
import pytest
from jax import P
from jax.sharding import AxisType
from support import ROOT, need, python_command, same_bits, slow, slow_except, toy, toy_parameters
from support.public import GROUPS, gh, items, shared

import jax_he as he
from jax_he import bfv

COLLECTIVES = "all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter"
axis_types = pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
explicit_axes_first = pytest.mark.parametrize(
    "kind", [slow(AxisType.Auto), AxisType.Explicit], ids=str
)


@pytest.fixture(autouse=True)
def on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def make_mesh(kind, **sizes):
    sizes = sizes or {"i": 4}
    return jax.make_mesh(
        tuple(sizes.values()), tuple(sizes), (kind,) * len(sizes), devices=jax.devices("cpu")
    )


def place(tree, mesh, *spec):
    return jax.device_put(jax.device_get(tree), jax.NamedSharding(mesh, P(*spec)))


def run(function, *arguments, **options):
    """The result, and the collectives in the compiled text."""
    compiled = jax.jit(function, **options).lower(*arguments).compile()
    return compiled(*arguments), set(re.findall(COLLECTIVES, compiled.as_text()))


def is_split(tree):
    leaves = jax.tree.leaves(tree)
    return all(4 * x.addressable_shards[0].data.size == x.size for x in leaves)


def batched(group):
    return jax.vmap(GROUPS[group], (0, 0, None))


def operands():
    return items(8), items(8, seed=1), jax.device_get(shared())


@functools.cache
def on_one_device(group):
    return jax.device_get(jax.jit(batched(group))(*operands()))


@pytest.mark.parametrize("mode", ["auto", "explicit", "shard_map"])
@pytest.mark.parametrize("group", slow_except(GROUPS, "evaluation"))
def test_a_sharded_batch_needs_no_communication(group, mode):
    mesh, function = (
        make_mesh(AxisType.Auto if mode == "auto" else AxisType.Explicit),
        batched(group),
    )
    if mode == "shard_map":
        specs = {"in_specs": (P("i"), P("i"), P()), "out_specs": P("i")}
        function = jax.shard_map(function, mesh=mesh, **specs)
    a, b, s = operands()
    result, collectives = run(function, place(a, mesh, "i"), place(b, mesh, "i"), place(s, mesh))
    # The devices share whether a value fails the call, so that none is left waiting for another.
    may_fail = group in ("messages", "composites", "integers", "Gentry-Halevi")
    assert collectives <= ({"all-reduce"} if may_fail and mode != "shard_map" else set())
    assert is_split(result)
    assert same_bits(result, on_one_device(group))


@axis_types
def test_one_invalid_plaintext_fails_the_call_on_every_device(kind):
    values = place(np.array([[1]] * 7 + [[40_000]], np.int32), make_mesh(kind), "i")
    with pytest.raises(jax.errors.JaxRuntimeError, match="invalid"):
        run(lambda v: bfv.decode(bfv.encode(toy().params, v)).sum(), values)[0].block_until_ready()


@pytest.mark.slow
def test_gentry_halevi_encrypts_a_batch_on_explicit_axes():
    need("gmpy2")
    mesh = make_mesh(AxisType.Explicit)
    (sk, pk), bits = place(shared().gh_keys, mesh), items(8).scalar & 1
    cts = jax.jit(gh.encrypt)(pk, place(bits, mesh, "i"))
    assert is_split(cts)
    np.testing.assert_array_equal(gh.decrypt(sk, cts), bits)


@pytest.mark.quick
@explicit_axes_first
def test_a_whole_job_eagerly_under_a_mesh(kind):
    """These parameters are new, so their tables are first made while a mesh is set."""
    params = toy_parameters(bits=[44 + kind.value] * 2)
    values, mesh = items(8).values % 100, make_mesh(kind)
    with jax.default_device(None), jax.set_mesh(mesh):
        sk = bfv.secret_key(params)
        xs = bfv.encrypt(bfv.public_key(sk), bfv.encode(params, place(values, mesh, "i")))
        squares = bfv.multiply(xs, xs, bfv.evaluation_keys(sk))
        assert is_split(squares)
        np.testing.assert_array_equal(bfv.decode(bfv.decrypt(sk, squares)), values**2)
    sk, squares = jax.device_get((sk, squares))
    np.testing.assert_array_equal(bfv.decode(bfv.decrypt(sk, squares)), values**2)


@axis_types
def test_two_axes_that_broadcast(kind):
    mesh, keys = make_mesh(kind, i=2, j=2), jax.device_get(toy().keys)
    x, y = items(4, 1).ct, items(2).ct
    result, collectives = run(bfv.multiply, place(x, mesh, "i"), place(y, mesh, "j"), keys)
    assert not collectives
    assert is_split(result)
    assert same_bits(result, bfv.multiply(x, y, keys))


def test_tables_first_made_under_shard_map_serve_other_programs():
    polys = he.Poly.from_integers(he.Ring(16, he.primes(16, [41])), items(8).values)
    specs = {"mesh": make_mesh(AxisType.Explicit), "in_specs": P("i"), "out_specs": P("i")}
    sharded = jax.shard_map(he.ntt, **specs)(place(polys, specs["mesh"], "i"))
    assert same_bits(he.intt(jax.device_get(sharded)), polys)


def test_shardings_given_to_jit():
    x, sharding = items(8).ct, jax.NamedSharding(make_mesh(AxisType.Auto), P("i"))
    result, collectives = run(lambda x: x * x, x, in_shardings=sharding)
    assert not collectives
    assert same_bits(result, x * x)


@explicit_axes_first
def test_sums_and_matrices(kind):
    mesh, xs, matrix = make_mesh(kind), items(4, 8).ct, np.arange(-6, 6).reshape(3, 4)
    for function in (lambda x: x.sum(0), lambda x: matrix @ x):
        result, collectives = run(function, place(xs, mesh, None, "i"))
        assert not collectives
        assert same_bits(result, function(xs))
    assert same_bits(matrix @ place(xs, mesh, "i"), matrix @ xs)
    total, collectives = run(lambda x: x.sum(), place(xs, mesh, "i"))
    assert collectives == {"all-reduce"}
    assert same_bits(total, xs.sum())


@axis_types
def test_a_sum_across_shards_does_not_overflow(kind):
    polys = he.Poly.from_integers(he.Ring(2, he.primes(2, [62])), np.full((64, 2), -1))
    assert place(polys, make_mesh(kind), "i").sum().to_integers(signed=True).tolist() == [-64] * 2


@pytest.mark.parametrize("axis", [1, 2, 3], ids=["limbs", "coefficients", "words"])
@axis_types
def test_sharding_within_a_polynomial_is_still_right(kind, axis):
    def function(p):
        return he.ntt(p * p + p)

    polys, mesh = items(8).poly, make_mesh(kind, i=2, j=2)
    polys = he.Poly(he.Ring(16, he.primes(16, [60, 40])), polys.residues)
    spec = ["i", *[None] * (axis - 1), "j"]
    assert same_bits(run(function, place(polys, mesh, *spec))[0], function(polys))


@pytest.mark.parametrize("mode", ["auto", "explicit", "shard_map"])
def test_the_reference_shards_too(mode):
    def function(x, y):
        return x * y

    mesh, polys = make_mesh(AxisType.Auto if mode == "auto" else AxisType.Explicit), items(8).poly
    sharded = function
    if mode == "shard_map":
        sharded = jax.shard_map(function, mesh=mesh, in_specs=(P("i"), P()), out_specs=P("i"))
    with he.backend("reference"):
        result, collectives = run(sharded, place(polys, mesh, "i"), place(polys[0], mesh))
    assert not collectives
    assert same_bits(result, polys * polys[0])


def test_any_one_device_will_do():
    device = jax.devices("cpu")[3]
    a, b, s = jax.device_put(operands(), device)
    for function in (GROUPS["evaluation"], jax.jit(GROUPS["evaluation"])):
        result = function(a, b, s)
        assert all(leaf.devices() == {device} for leaf in jax.tree.leaves(result))
        assert same_bits(result, on_one_device("evaluation"))
    assert bfv.encrypt(s.pk, a.pt)._words.devices() == {device}


def assert_fresh_zeros(cts):
    words = np.asarray(cts._words)
    assert len({x.tobytes() for x in words}) == len(words)
    assert not toy().decrypt(jax.device_get(cts)).any()


def assert_replicas_agree(tree):
    for leaf in jax.tree.leaves(tree):
        whole = np.asarray(leaf)
        assert all((shard.data == whole[shard.index]).all() for shard in leaf.addressable_shards)


@pytest.mark.quick
@axis_types
def test_sharded_encryption_is_fresh_and_stays_sharded(kind):
    mesh, zeros = make_mesh(kind), bfv.encode(toy().params, np.zeros((8, 1), int))
    for encrypt in (bfv.encrypt, jax.vmap(bfv.encrypt, (None, 0))):
        cts, collectives = run(encrypt, place(toy().pk, mesh), place(zeros, mesh, "i"))
        assert "all-gather" not in collectives
        assert is_split(cts)
        assert_fresh_zeros(cts)


@pytest.mark.quick
@pytest.mark.parametrize("backend", ["native", slow("reference")])
@axis_types
def test_replicas_draw_the_same_entropy(kind, backend):
    mesh, zero = make_mesh(kind), bfv.encode(toy().params, [0])
    encrypt, arguments = jax.jit(bfv.encrypt), place((toy().pk, zero), mesh)
    with he.backend(backend):
        cts = [encrypt(*arguments), encrypt(*arguments), bfv.encrypt(*arguments)]
    assert_replicas_agree(cts)
    assert_fresh_zeros(he.stack(jax.device_get(cts)))


@pytest.mark.quick
@axis_types
def test_a_sharded_vmap_of_a_custom_vmap_draws_for_every_element(kind):
    mesh, zero = make_mesh(kind), bfv.encode(toy().params, [0])
    encrypt = jax.custom_batching.sequential_vmap(bfv.encrypt)
    add = jax.vmap(lambda pk, zero, pt: encrypt(pk, zero) + pt, (None, None, 0))
    pts = place(bfv.encode(toy().params, np.zeros((8, 1), int)), mesh, "i")
    cts = jax.jit(add)(*place((toy().pk, zero), mesh), pts)
    assert_replicas_agree(cts)
    assert_fresh_zeros(cts)


@pytest.mark.parametrize("manual", [{"i", "j"}, {"i"}], ids=["all axes", "one axis"])
@axis_types
def test_each_instance_of_shard_map_draws_its_own_entropy(kind, manual):
    mesh, zero = make_mesh(kind, i=2, j=2), bfv.encode(toy().params, [[0]])
    encrypt = jax.shard_map(
        bfv.encrypt, mesh=mesh, in_specs=P(), out_specs=P(tuple(sorted(manual))), axis_names=manual
    )
    cts = jax.jit(encrypt)(*place((toy().pk, zero), mesh))
    assert len(cts) == 2 ** len(manual)
    assert_replicas_agree(cts)
    assert_fresh_zeros(cts)


def in_two_processes(*arguments):
    """Each also gets the coordinator's address, their number and its own."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_COORDINATOR_BIND_ADDRESS": coordinator,
        "no_proxy": "127.0.0.1",
    }
    processes = [
        subprocess.Popen(
            **python_command(*arguments, coordinator, 2, index, **environment),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        for index in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], "\n".join(outputs)
    return outputs[0]


@pytest.mark.slow
def test_two_processes():
    output = in_two_processes(ROOT / "examples/cluster.py")
    assert "16 encrypted rows exactly, on 4 devices in 2 processes" in output


SERVER = """
import dataclasses, sys, jax, jax_he as he
from jax.experimental import multihost_utils
jax.distributed.initialize(sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
program, query, keys = he.load(sys.argv[1], security=None)
groups = jax.NamedSharding(jax.make_mesh((4,), ("groups",)), jax.P("groups"))
data = jax.device_put(jax.device_get(query.data), groups)
reply = program(dataclasses.replace(query, data=data), keys)
assert all(len(x.addressable_shards[0].data) == 1 for x in jax.tree.leaves(reply.data))
whole = dataclasses.replace(reply, data=multihost_utils.process_allgather(reply.data, tiled=True))
if jax.process_index() == 0:
    he.save(sys.argv[1] + ".reply", whole)
"""


@pytest.mark.slow
def test_a_compiled_program_in_two_processes(tmp_path):
    x, path = np.random.default_rng(0).uniform(-1, 1, (256, 2)), tmp_path / "work"
    program = he.compile(lambda x: x[0] - 2 * x[1], he.Private(x), batch=256, security=None)
    client = he.Client(program.spec)
    he.save(path, (program, client.encrypt(x), client.keys))
    in_two_processes("-c", SERVER, path)
    reply = he.load(f"{path}.reply", security=None)
    np.testing.assert_allclose(client.decrypt(reply), x @ [1, -2], atol=1e-3)
