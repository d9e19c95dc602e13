"""CKKS under JAX's transformations and sharding. NumPy judges whole trips."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.sharding import AxisType
from schemes.test_sharding import is_split, make_mesh, place, run
from support import REFERENCE, fails, rng, same_bits, slow, slow_except
from support.reals import toy

import jax_he as he
from jax_he import ckks

TOLERANCE = 1e-5  # of float32, which is what a trace has while x64 is off


def evaluate(x, weight, keys):
    pt = ckks.encode(x.params, jnp.stack([weight, 2 * weight]))
    product = ckks.multiply(x, ckks.rotate(x, [1, 2], keys).sum(-1), keys)
    return ckks.conjugate(product * weight, keys) + x * pt - weight


def trip(values, weight, secrets):
    sk, pk, keys = secrets
    x = ckks.encrypt(pk, ckks.encode(sk.params, values))
    return ckks.decrypt(sk, evaluate(x, weight, keys))


def operands(count=4):
    client = toy()
    values = client.values(count).astype(np.float32)
    return values, values[:, 0] / 2, jax.device_get((client.sk, client.pk, client.keys))


def expected(count=4):
    a, weights, _ = operands(count)
    w = weights[:, None]
    return a * (np.roll(a, -1, -1) + np.roll(a, -2, -1)) * w + a * w * np.r_[1, 2, [0] * 14] - w


def check(pt, wanted=None):
    wanted = expected() if wanted is None else wanted
    np.testing.assert_allclose(ckks.decode(pt), wanted, 0, TOLERANCE)


mapped = jax.vmap(trip, (0, 0, None))


def under_control_flow(a, w, s):
    def once(a, w):
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(trip, a, w, s))
        return lax.cond(w < 9, lambda: trip(a, w, s), lambda: blank)

    return jax.vmap(once)(a, w)


TRANSFORMS = {
    "vmap": mapped,
    "scan": lambda a, w, s: lax.scan(lambda s, aw: (s, trip(*aw, s)), s, (a, w))[1],
    "map": lambda a, w, s: lax.map(lambda aw: trip(*aw, s), (a, w), batch_size=3),
    "cond in vmap": under_control_flow,
    "vmap of jit": jax.vmap(jax.jit(trip), (0, 0, None)),
    "checkpoint": jax.checkpoint(mapped),
}


@pytest.mark.quick
@pytest.mark.parametrize("transform", slow_except(TRANSFORMS, "vmap of jit"))
def test_a_whole_trip(transform):
    check(jax.jit(TRANSFORMS[transform])(*operands()))


@pytest.mark.slow
def test_x64_keeps_float64_through_a_trace():
    client = toy()
    values = client.values(2, complex=True)

    def through(sk, v):
        return ckks.decode(ckks.decrypt(sk, ckks.encrypt(sk, ckks.encode(sk.params, v)) * 3), True)

    with jax.enable_x64(True):
        result = jax.jit(jax.vmap(through, (None, 0)))(client.sk, values)
    assert result.dtype == np.complex128
    np.testing.assert_allclose(result, 3 * values, 0, 1e-7)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, slow(np.complex128), slow(np.float16)])
def test_vmap_takes_numpys_own_dtypes(dtype):
    values = np.arange(6).reshape(2, 3).astype(dtype)
    pt = jax.vmap(functools.partial(ckks.encode, toy().params))(values)
    np.testing.assert_array_equal(ckks.decode(pt)[:, :3], values)


@pytest.mark.slow
@pytest.mark.parametrize("count", [0, 1])
def test_the_smallest_batches(count):
    check(jax.jit(mapped)(*operands(count)), expected(count))


@pytest.mark.slow
def test_export():
    arguments, structure = jax.tree.flatten(operands())
    on_leaves = jax.jit(lambda *xs: ckks.decode(mapped(*jax.tree.unflatten(structure, xs))))
    exported = jax.export.export(on_leaves, disabled_checks=he.export_checks())(*arguments)
    np.testing.assert_allclose(exported.call(*arguments), expected(), 0, TOLERANCE)


@pytest.mark.parametrize("mode", [slow("auto"), "explicit", slow("shard_map")])
def test_a_sharded_batch_stays_sharded(mode):
    mesh, function = make_mesh(AxisType.Auto if mode == "auto" else AxisType.Explicit), mapped
    if mode == "shard_map":
        function = jax.shard_map(
            mapped, mesh=mesh, in_specs=(P("i"), P("i"), P()), out_specs=P("i")
        )
    a, w, s = operands()
    with jax.default_device(jax.devices("cpu")[0]):
        pt, collectives = run(function, place(a, mesh, "i"), place(w, mesh, "i"), place(s, mesh))
    # One device draws the seeds for all.
    assert collectives <= (set() if mode == "shard_map" else {"all-reduce"})
    assert is_split(pt)
    check(pt)


@pytest.mark.slow
def test_the_reference_gives_the_same_bits():
    client = toy()

    def program(pk, keys, key):
        x = ckks.encrypt(pk, ckks.encode(client.params, client.values()), rng=key)
        return evaluate(x, jnp.float32(0.5), keys)

    operands = jax.device_get((client.pk, client.keys, rng()))
    with jax.default_device(jax.devices("cpu")[0]):
        native = program(*operands)
    assert same_bits(REFERENCE.run(program, *operands), jax.tree.leaves(native))


def test_a_loop_may_add_and_rotate_its_carry():
    client = toy()
    a = client.values()
    x = client.encrypt(a)
    result = lax.fori_loop(0, 3, lambda _, y: ckks.rotate(y, 1, client.keys) + x - 0.5, 0 * x)
    client.check(result, a + np.roll(a, -1) + np.roll(a, -2) - 1.5)


def test_every_call_encrypts_afresh():
    client = toy()
    encrypt = jax.jit(jax.vmap(ckks.encrypt, (None, None), axis_size=2))
    pt = ckks.encode(client.params, 1.0)
    runs = [np.asarray(encrypt(client.pk, pt)._words) for _ in range(2)]
    assert len({each.tobytes() for batch in runs for each in batch}) == 4


def test_a_gradient_is_refused_and_is_not_zero():
    client = toy()
    with pytest.raises(he.OperandTypeError, match=r"jax\.grad"):
        jax.grad(lambda v: ckks.decode(ckks.encode(client.params, v)).sum())(jnp.ones(3))


def test_a_traced_decode_fails_the_call():
    params = toy().params
    decode = jax.jit(lambda v: ckks.decode(ckks.encode(params, v)).argmax())
    with fails("invalid"):
        decode(jnp.array([1, jnp.nan])).block_until_ready()
    with fails("complex=True"):
        decode(jnp.array([1, 1j])).block_until_ready()
