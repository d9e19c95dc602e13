"""Every public operation gives the same bits however JAX transforms it.

All operations reach JAX through one mechanism. So the default tier tries each transformation on the
shared layer's key switching, and each group of operations under `vmap`. The slow tier has the rest.
"""

import concurrent.futures
import functools
import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import Client, run_python, same_bits, slow, slow_except, toy
from support.public import GROUPS, element, items, shared, stacked

import jax_he as he
from jax_he import bfv

groups = pytest.mark.parametrize("group", slow_except(GROUPS, "evaluation"))


def operands():
    return items(3), items(3, seed=1), shared()


@functools.cache
def eagerly(group, i, j):
    a, b, s = operands()
    return jax.device_get(GROUPS[group](element(a, i), element(b, j), s))


def in_a_loop(group):
    return stacked([eagerly(group, i, i) for i in range(3)])


def mapped(f):
    return jax.vmap(f, (0, 0, None))


def with_scan(f):
    return lambda a, b, s: lax.scan(lambda s, ab: (s, f(*ab, s)), s, (a, b))[1]


def with_map(f):
    return lambda a, b, s: lax.map(lambda ab: f(*ab, s), (a, b), batch_size=2)


def with_control_flow(f):
    """A mapped predicate makes `vmap` map everything that the branch or the loop body uses."""

    def once(a, b, s):
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(f, a, b, s))
        always = a.scalar < 2**20

        def body(_):
            return False & always, lax.cond(always, lambda: f(a, b, s), lambda: blank)

        return lax.while_loop(lambda state: state[0], body, (always, blank))[1]

    return mapped(once)


TRANSFORMS = {
    "scan": with_scan,
    "map": with_map,
    "cond in while_loop in vmap": with_control_flow,
}


@pytest.mark.parametrize("group", GROUPS)
def test_vmap_gives_the_same_bits_as_a_loop(group):
    assert same_bits(jax.jit(mapped(GROUPS[group]))(*operands()), in_a_loop(group))


@pytest.mark.parametrize("transform", TRANSFORMS)
@groups
def test_the_same_bits_as_a_loop(group, transform):
    program = jax.jit(TRANSFORMS[transform](GROUPS[group]))
    assert same_bits(program(*operands()), in_a_loop(group))


@pytest.mark.quick
@groups
def test_nested_vmap_with_x64_and_other_axes(group):
    a, b, s = operands()
    last = jax.tree.map(lambda leaf: np.moveaxis(leaf, 0, -1), b)
    outer = jax.vmap(jax.vmap(GROUPS[group], (None, -1, None)), (0, None, None))
    with jax.enable_x64(True):
        result = jax.jit(outer)(a, last, s)
    wanted = stacked([stacked([eagerly(group, i, j) for j in range(3)]) for i in range(3)])
    assert same_bits(result, wanted)


@groups
def test_shapes_are_known_without_running(group):
    def described(tree):
        return jax.tree.structure(tree), [(x.shape, x.dtype) for x in jax.tree.leaves(tree)]

    shapes = jax.eval_shape(mapped(GROUPS[group]), *operands())
    assert described(shapes) == described(in_a_loop(group))


@pytest.mark.parametrize("size", [0, 1])
@groups
def test_the_smallest_batches(group, size):
    a, b, s = operands()
    a, b, wanted = (element(tree, slice(size)) for tree in (a, b, in_a_loop(group)))
    assert same_bits(jax.jit(mapped(GROUPS[group]))(a, b, s), wanted)


@pytest.mark.parametrize("group", [*map(slow, ["rings", "messages", "linear"]), "evaluation"])
def test_a_batch_axis_is_a_vmap(group):
    assert same_bits(jax.jit(GROUPS[group])(*operands()), in_a_loop(group))


@groups
def test_export(group):
    arguments, structure = jax.tree.flatten(operands())

    @jax.jit
    def on_leaves(*leaves):
        return jax.tree.leaves(mapped(GROUPS[group])(*jax.tree.unflatten(structure, leaves)))

    exported = jax.export.export(on_leaves, disabled_checks=he.export_checks())(*arguments)
    assert "@jax_he_v2_" in exported.mlir_module()
    assert same_bits(exported.call(*arguments), jax.tree.leaves(in_a_loop(group)))


@pytest.mark.quick
def test_export_for_a_gpu_from_any_machine():
    add = jax.jit(lambda x: x + x)
    exported = jax.export.export(add, platforms=["cpu", "cuda"], disabled_checks=he.export_checks())
    x = items(3).ct
    assert same_bits(exported(x).call(x), add(x))


def test_an_exported_program_still_draws_fresh_entropy():
    exported = jax.export.export(jax.jit(bfv.encrypt), disabled_checks=he.export_checks())
    arguments = toy().pk, element(items(3).pt, 0)
    first, second = (f(*arguments) for f in [exported(*arguments).call] * 2)
    assert not same_bits(first, second)
    assert (toy().decrypt(second) == items(3).values[0]).all()


@pytest.mark.quick
def test_nested_vmap_makes_one_call_and_copies_nothing():
    def step(x, y, keys):
        return bfv.rotate(bfv.multiply(x, y, keys), 1, keys)

    nested = jax.vmap(jax.vmap(step, (None, 0, None)), (0, None, None))
    lowered = jax.jit(nested).lower(items(3).ct, items(5).ct, toy().keys)
    calls = re.findall(r"custom_call @jax_he_v2_(\w+).*: \((.*)\) ->", lowered.as_text())
    assert sorted(name for name, _ in calls) == ["key_switch", "multiply", *["update_tag"] * 2]
    x, y, key, *tables = re.findall(r"tensor<(\w+)xui32>", dict(calls)["multiply"])
    assert (x, y, key) == ("3x1x2x3x16x2", "1x5x2x3x16x2", "1x1x3x2x4x16x2")
    assert max(table.count("x") for table in tables) <= 2
    assert "while" not in lowered.as_text()


def test_a_ciphertext_is_a_loop_carry_and_the_reference_transforms_too():
    client = toy()

    @jax.jit
    def double_thrice(xs):
        return jax.vmap(lambda x: lax.fori_loop(0, 3, lambda i, x: 2 * x + i, x))(xs)

    with he.backend("reference"), jax.default_device(jax.devices("cpu")[0]):
        reference = jax.device_get(double_thrice(items(3).ct))
    assert same_bits(double_thrice(items(3).ct), reference)
    assert (client.decrypt(reference) == client.wrap(8 * items(3).values + 4)).all()


def test_inputs_are_unchanged_unless_donated():
    x, pt = jax.device_put((items(3).ct, items(3).pt))

    def in_place(x, pt):
        return (x + pt) - 1, x + 2

    wanted = in_place(x, pt)
    assert same_bits(jax.jit(in_place)(x, pt), wanted)
    assert same_bits(x, items(3).ct)
    donated = jax.tree.map(jnp.copy, x)
    assert same_bits(jax.jit(in_place, donate_argnums=0)(donated, pt), wanted)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(donated))


@pytest.mark.filterwarnings("ignore:Some donated buffers were not usable")
@groups
def test_donated_operands(group):
    donated = jax.tree.map(jnp.array, operands())
    program = jax.jit(mapped(GROUPS[group]), donate_argnums=(0, 1, 2))
    assert same_bits(program(*donated), in_a_loop(group))


def test_a_loop_that_updates_one_element_at_a_time():
    """On a GPU, XLA points a call's operand and its result straight into the loop's buffer."""
    xs, pt, keys = items(3).ct, items(3).pt[0], toy().keys

    for update in (lambda x: x + pt, lambda x: bfv.swap_rows(x, keys)):

        def step(i, xs, update=update):
            new = update(jax.tree.map(lambda leaf: leaf[i], xs))
            return jax.tree.map(lambda leaf, one: leaf.at[i].set(one), xs, new)

        assert same_bits(lax.fori_loop(0, 3, step, xs), update(xs))


def test_dirty_scratch_and_shared_buffers_change_nothing():
    keys, (x, copy, other) = toy().keys, jax.device_put([items(3, seed=i).ct for i in (0, 0, 1)])
    wanted = bfv.multiply(x, jax.tree.map(jnp.copy, copy), keys)
    for _ in range(3):
        bfv.multiply(other, other, keys)
        assert same_bits(bfv.multiply(x, x, keys), wanted)


def test_two_clients_share_one_program():
    traces = []

    @jax.jit
    def square(x, keys):
        traces.append(x)
        return bfv.multiply(x, x, keys)

    for client in (toy(), Client(pickle.loads(pickle.dumps(toy().params)))):
        assert client.decrypt(square(client.encrypt([5]), client.keys))[0] == 25
    assert len(traces) == 1


def test_pickle_and_device_get_keep_every_bit(x64):
    values = jax.device_put((items(3), shared(), [eagerly(group, 0, 0) for group in GROUPS]))
    for copy in (pickle.loads(pickle.dumps(values)), jax.device_get(values)):
        assert same_bits(jax.jit(lambda tree: tree)(copy), values)


def test_several_threads_at_once():
    def work(number):
        params = toy().params if number % 2 else bfv.Parameters.preset(4096, 65537)
        client = Client(params)
        squares = [bfv.multiply(x, x, client.keys) for x in map(client.encrypt, [number] * 5)]
        return [client.decrypt(square)[0] for square in squares]

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [[number**2] * 5 for number in range(6)]


@pytest.mark.slow
def test_threads_trace_and_run_every_operation_at_once():
    arguments, names = operands(), [group for group in GROUPS for _ in range(2)]
    programs = {group: jax.jit(mapped(function)) for group, function in GROUPS.items()}
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda group: programs[group](*arguments), names))
    assert same_bits(results, [in_a_loop(group) for group in names])


@pytest.mark.slow
def test_another_process_finds_every_operation_in_the_compilation_cache(tmp_path):
    script = """
import pathlib, pickle, sys, jax
from support.public import GROUPS
from support import quickly_compiled
folder, hits = pathlib.Path(sys.argv[1]), []
jax.config.update("jax_compilation_cache_dir", str(folder / "cache"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
arguments = pickle.loads((folder / "in").read_bytes())
lowered = quickly_compiled(lambda *xs: [f(*xs) for f in GROUPS.values()]).lower(*arguments)
jax.monitoring.register_event_listener(lambda event, **_: hits.append("cache_hits" in event))
compiled = lowered.compile()
print(any(hits))
(folder / "out").write_bytes(pickle.dumps(compiled(*arguments)))
"""
    a, b, s = operands()
    (tmp_path / "in").write_bytes(pickle.dumps((element(a, 0), element(b, 0), s)))
    for hit in (False, True):
        assert run_python("-c", script, tmp_path, JAX_PLATFORMS="cpu").strip() == str(hit)
        results = pickle.loads((tmp_path / "out").read_bytes())
        assert same_bits(results, [eagerly(group, 0, 0) for group in GROUPS])


def test_another_process_reuses_the_compiled_program_but_not_its_entropy(tmp_path):
    script = """
import hashlib, pathlib, pickle, sys, jax
from jax_he import bfv
folder, hits = pathlib.Path(sys.argv[1]), []
jax.config.update("jax_compilation_cache_dir", str(folder / "cache"))
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
step = jax.jit(lambda x, pt, pk, keys: bfv.multiply(x, bfv.encrypt(pk, pt), keys))
arguments = pickle.loads((folder / "in").read_bytes())
lowered = step.lower(*arguments)
jax.monitoring.register_event_listener(lambda event, **_: hits.append("cache_hits" in event))
(folder / "out").write_bytes(pickle.dumps(lowered.compile()(*arguments)))
print(any(hits))
"""
    client, item, results = toy(), items(3), []
    (tmp_path / "in").write_bytes(pickle.dumps((item.ct, item.pt, client.pk, client.keys)))
    for hit in (False, True):
        assert run_python("-c", script, tmp_path, JAX_PLATFORMS="cpu").strip() == str(hit)
        results.append(pickle.loads((tmp_path / "out").read_bytes()))
        assert (client.decrypt(results[-1]) == client.wrap(item.values.astype(int) ** 2)).all()
    assert not same_bits(*results)


def test_differentiating_says_why_it_cannot_work():
    client = toy()

    def loss(weight, sk, x):
        return bfv.decode(bfv.decrypt(sk, weight * x)).sum() / 2

    with pytest.raises(he.OperandTypeError, match=r"no derivative.*in the clear"):
        jax.grad(loss)(1.0, client.sk, items(3).ct)
