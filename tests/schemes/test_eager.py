"""An eager operation is one dispatch, with the results, errors and secrecy that it has in steps."""

import functools
import gc
import weakref
from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import Client, rng, same_bits, slow_except, toy, toy_parameters

import jax_he as he
from jax_he import bfv, ckks
from jax_he._ring import integers
from jax_he._runtime import fusion, programs


@functools.cache
def values(scheme):
    params = toy().params if scheme is bfv else ckks.Parameters.preset(32, depth=4, security=None)
    sk = toy().sk if scheme is bfv else ckks.secret_key(params)
    pk, keys = scheme.public_key(sk), scheme.evaluation_keys(sk, sum_slots=True)
    pt, pts = scheme.encode(params, [1, 0, 1]), scheme.encode(params, [[1], [0]])
    x, xs = scheme.encrypt(pk, pt), scheme.encrypt(pk, pts)
    return SimpleNamespace(
        s=scheme,
        params=params,
        sk=sk,
        pk=pk,
        keys=keys,
        pt=pt,
        pts=pts,
        x=x,
        xs=xs,
        rng=rng(),
        weights=jnp.array([2, 3], jnp.int16),
        matrix=scheme.encode_matrix(params, np.eye(2, dtype=int)),
    )


def dispatches(call, folder):
    """By JAX's profiler, which has this event for each jitted function and eager primitive."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with jax.profiler.trace(folder, profiler_options=options):
        jax.block_until_ready(call())
    (path,) = folder.rglob("*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(path)).planes
    events = (event for plane in planes for line in plane.lines for event in line.events)
    return sum(event.name == "ParseArguments" for event in events)


SHARED = {
    "encode": lambda v: v.s.encode(v.params, [1, 2]),
    "encode on the device": lambda v: v.s.encode(v.params, v.weights),
    "decode": lambda v: v.s.decode(v.pt),
    "encrypt": lambda v: v.s.encrypt(v.pk, v.pt, rng=v.rng),
    "encrypt_seeded": lambda v: v.s.encrypt_seeded(v.sk, v.pt, rng=v.rng),
    "decrypt": lambda v: v.s.decrypt(v.sk, v.x),
    "2 - x": lambda v: 2 - v.x,
    "x - pt": lambda v: v.x - v.pt,
    "3 * x": lambda v: 3 * v.x,
    "x * device array": lambda v: v.xs * v.weights,
    "x * pt": lambda v: v.x * v.pt,
    "stack": lambda v: he.stack([v.x, v.x]),
    "ntt": lambda v: he.ntt(v.pt),
    "multiply": lambda v: v.s.multiply(v.x, v.x, v.keys),
    "rotate": lambda v: v.s.rotate(v.x, 3, v.keys),
    "mod_switch": lambda v: v.s.mod_switch(v.x, 1),
    "power": lambda v: v.s.power(v.x, 3, v.keys),
    "polynomial": lambda v: v.s.evaluate_polynomial(v.x, [1, 2, 3], v.keys),
    "sum_slots": lambda v: v.s.sum_slots(v.x, v.keys, length=3),
    "dot": lambda v: v.s.dot(v.x, v.pt, v.keys),
    "matvec": lambda v: v.s.matvec(v.matrix, v.x, v.keys),
}
# The first of BFV's are the same code for both schemes.
OWN = {
    bfv: {
        "secret_key": lambda v: v.s.secret_key(v.params, rng=v.rng),
        "public_key": lambda v: v.s.public_key(v.sk, rng=v.rng),
        "evaluation_keys": lambda v: v.s.evaluation_keys(v.sk, [1], rng=v.rng),
        "-x": lambda v: -v.x,
        "x * array": lambda v: v.xs * np.array([1, 2]),
        "x ** 3": lambda v: v.x**3,
        "x @ device array": lambda v: v.xs @ v.weights,
        "sum": lambda v: v.xs.sum(),
        "index": lambda v: v.xs[1],
        "reshape": lambda v: v.pts.reshape(2, 1),
        "concatenate": lambda v: he.concatenate([v.pts, v.pts]),
        "where": lambda v: he.where(np.array([True, False]), v.xs, v.x),
        "monomial_shift": lambda v: he.monomial_shift(v.x, 2**70 + 1),
        "rotations": lambda v: v.s.rotate(v.x, range(3), v.keys),
        "inner_product": lambda v: v.s.inner_product(v.xs, v.xs, v.keys),
        "x * y": lambda v: v.x * v.x,
        "x + y": lambda v: v.x + v.x,
        "matrix @ x": lambda v: np.array([[1, 2]]) @ v.xs,
        "noise_budget": lambda v: bfv.noise_budget(v.sk, v.x),
        "swap_rows": lambda v: bfv.swap_rows(v.x, v.keys),
        "encode_matrix": lambda v: bfv.encode_matrix(v.params, np.eye(2, dtype=int)),
        "lookup": lambda v: bfv.lookup(abs, v.x, v.keys, domain=range(-1, 2)),
        "sanitize": lambda v: bfv.sanitize(v.x, v.pk, rng=v.rng),
        "compress": lambda v: bfv.compress(v.x),
    },
    ckks: {
        "x / 3": lambda v: v.x / 3,
        "rotate within": lambda v: ckks.rotate(v.x, 1, v.keys, length=3),
        "real polynomial": lambda v: ckks.evaluate_polynomial(v.x, [0.5, 2, 3], v.keys),
        "approximate": lambda v: ckks.approximate(np.exp, v.x, v.keys, tolerance=0.1),
        "relu": lambda v: ckks.relu(v.x, v.keys, tolerance=0.2),
        "compress": lambda v: ckks.compress(v.x, tolerance=1e-3),
        "sharing": lambda v: ckks.decrypt_for_sharing(v.sk, v.x, bound=1, tolerance=1, rng=v.rng),
    },
}
CALLS = {
    f"{scheme.__name__[7:]}: {name}": (scheme, call)
    for scheme, own in OWN.items()
    for name, call in (SHARED | own).items()
}
COMMON = ("encode", "decode", "encrypt", "decrypt", "3 * x", "x * pt", "multiply", "rotate")


@pytest.mark.parametrize(
    "name", slow_except(CALLS, *(name for name in CALLS if name.split(": ")[1] in COMMON))
)
def test_an_operation_is_one_dispatch(name, tmp_path):
    scheme, operation = CALLS[name]
    call = functools.partial(operation, values(scheme))
    _, result = call(), call()
    assert dispatches(call, tmp_path) == 1
    if not isinstance(result, np.ndarray):
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(result))


@pytest.mark.quick
def test_steps_are_many_dispatches_with_the_same_bits(tmp_path):
    call = functools.partial(SHARED["encrypt"], values(bfv))
    with fusion.in_steps():
        expected = call()
        assert dispatches(call, tmp_path) > 3
    assert same_bits(call(), expected)


@pytest.mark.parametrize("scheme", [bfv, ckks])
def test_the_host_waits_only_for_what_it_has_not_seen(scheme):
    v = values(scheme)
    scalar = 3 if scheme is bfv else 0.5
    jax.block_until_ready([scalar * v.x, v.x * v.pt])
    with mock.patch.object(fusion.np, "asarray", wraps=np.asarray) as read:
        scheme.encrypt(v.pk, scheme.encode(v.params, [1, 2]))
        jax.block_until_ready([scalar * v.x, v.x * v.pt])
        assert not any(isinstance(call.args[0], jax.Array) for call in read.call_args_list)
        scheme.decrypt(v.sk, v.x)
        assert sum(isinstance(call.args[0], jax.Array) for call in read.call_args_list) == 1


@pytest.mark.quick
def test_each_call_draws_afresh_and_is_guarded():
    v = values(bfv)
    first, second = (np.asarray(bfv.encrypt(v.pk, v.pt)._words) for _ in range(2))
    assert (first != second).mean() > 0.9

    def draw(x):
        with pytest.raises(he.MismatchError, match="Randomness is drawn inside"):
            bfv.encrypt(v.pk, v.pt)
        return x

    assert jax.pure_callback(draw, np.int32(0), np.int32(7)) == 7


def test_a_call_that_has_passed_still_refuses_other_values():
    b, c = values(bfv), values(ckks)
    stranger, invalid = bfv.secret_key(b.params), b.pt._replace(valid=jnp.array(False))
    faint = ckks.encode(c.params, [1e-12])
    for _ in range(2):
        jax.block_until_ready([bfv.decrypt(b.sk, b.x), b.x * b.pt, c.x * c.pt, c.x * 0.5])
        with pytest.raises(he.DecryptionError, match="belongs to another key"):
            bfv.decrypt(stranger, b.x)
        with pytest.raises(he.DecryptionError, match="plaintext is invalid"):
            b.x * invalid
        for factor in (faint, 1e-12):
            with pytest.raises(he.RangeError, match="would round much of it away"):
                c.x * factor


@pytest.mark.parametrize(
    ("scheme", "dtype", "wrong"),
    [
        (bfv, "i8", 2**32),
        (bfv, "u8", 2**64 - 1),
        (bfv, "i4", -40_000),
        (ckks, "f8", np.nan),
        (ckks, "c16", 1e13j),
    ],
)
def test_bulk_input_is_checked_on_the_device(scheme, dtype, wrong, monkeypatch):
    params = values(scheme).params
    given = (np.arange(32).reshape(2, 16) * (1 if scheme is bfv else 0.1)).astype(dtype)
    expected = scheme.encode(params, given)
    monkeypatch.setattr(integers, "_BULK", 32)
    found = scheme.encode(params, given)
    given[1, 3] = wrong
    assert same_bits(found, expected)
    with pytest.raises(he.RangeError, match=r"at index \[1, 3\]"):
        scheme.encode(params, given)


def test_no_secret_stays_in_a_program_or_a_cache(monkeypatch):
    monkeypatch.setattr(fusion, "cache", programs.ProgramCache(64, 64))
    client = Client(toy().params)
    assert client.decrypt(client.encrypt([5]))[0] == 5
    secret, word = weakref.ref(client.sk._words), np.asarray(client.sk._words).copy()[0, 0, 0]
    tables = [x for entry in fusion.cache._entries.values() for x in entry.program.tables]
    assert tables and not any(word in np.asarray(table) for table in tables)
    del client
    gc.collect()
    assert secret() is None


def test_parameters_of_one_shape_share_an_executable_and_keep_their_own_tables():
    def live():
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    for t in (193, 97):
        before, client = live(), Client(toy_parameters(t=t))
        words = np.zeros((16, 2), np.uint32)
        words[0, 0] = 96
        pt = bfv.Plaintext._make(params=client.params, _words=words, valid=np.ones((), bool))
        assert np.array_equal(bfv.decrypt(client.sk, bfv.encrypt(client.pk, pt))._words, words)
    assert live() <= before


def test_a_donated_result_takes_nothing_from_later_calls():
    params, consume = toy().params, jax.jit(lambda pt: pt, donate_argnums=0)
    first, second = (bfv.encode(params, [1]) for _ in range(2))
    consume(first)
    assert second.valid and bfv.encode(params, [1]).valid
