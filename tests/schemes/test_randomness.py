"""No two encryptions share randomness, however JAX is asked to run them."""

import hashlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import (
    REFERENCE,
    quickly_compiled,
    rng,
    run_python,
    same_bits,
    toy,
    toy_parameters,
)

import jax_he as he
from jax_he import bfv


def masks(*cts):
    """The second polynomial of each ciphertext, which depends on its randomness alone."""
    words = [np.asarray(ct._words)[..., 1, :, :, :] for ct in cts]
    return [x.tobytes() for array in words for x in array.reshape(-1, *array.shape[-3:])]


def assert_all_differ(items, count):
    assert len(items) == len(set(items)) == count


def zero():
    return bfv.encode(toy().params, [0])


def in_while_loop(draw):
    def body(state):
        i, cts = state
        return i + 1, he.where(jnp.arange(3) == i, draw(), cts)

    return lax.while_loop(lambda s: s[0] < 3, body, (0, he.stack([draw()] * 3)))[1]


def thrice(draw):
    return jax.vmap(draw, axis_size=3)()


# Each runs `draw()` three times, with operands that never change.
REPEATS = {
    "in a row": lambda draw: he.stack([draw(), draw(), draw()]),
    "inner jit": lambda draw: he.stack([f() for f in [jax.jit(draw)] * 3]),
    "vmap": thrice,
    "nested vmap": lambda draw: jax.vmap(lambda: thrice(draw), axis_size=3)()[:, 0],
    "vmap of cond": lambda draw: jax.vmap(lambda p: lax.cond(p, draw, draw))(jnp.ones(3, bool)),
    "scan": lambda draw: lax.scan(lambda *_: (0, draw()), 0, length=3)[1],
    "while_loop": in_while_loop,
    "map": lambda draw: lax.map(lambda _: draw(), jnp.arange(3), batch_size=2),
}


@pytest.mark.quick
@pytest.mark.parametrize("name", REPEATS)
def test_entropy_is_drawn_when_the_program_runs(name):
    program = jax.jit(lambda pk, pt: REPEATS[name](lambda: bfv.encrypt(pk, pt)))
    results = [program(toy().pk, zero()) for _ in range(2)]
    assert_all_differ(masks(*results), 6)
    assert not toy().decrypt(results[1]).any()


@pytest.mark.parametrize("name", ["in a row", "nested vmap"])
@pytest.mark.parametrize("backend", ["native", pytest.param("reference", marks=pytest.mark.slow)])
def test_secret_keys_are_fresh_on_both_back_ends(name, backend, x64):
    params = toy_parameters(degree=128, bits=[40], special_bits=[])
    program = jax.jit(lambda: REPEATS[name](lambda: bfv.secret_key(params)))
    with REFERENCE._replace(backend=backend).active():
        secrets = [np.asarray(program()._words) for _ in range(2)]
    assert_all_differ([secret.tobytes() for run in secrets for secret in run], 6)


@pytest.mark.quick
def test_an_encryption_in_a_composite_has_its_own_mask():
    """tests/kernels/test_guards.py tries every such wrapper on a bare draw."""
    pk, pt, encrypt = toy().pk, zero(), lax.composite(bfv.encrypt, name="test.encrypt")
    cts = thrice(lambda: encrypt(pk, pt))
    assert_all_differ(masks(cts), 3)
    assert not toy().decrypt(cts).any()


def differentiated_scan(step, around_loop=lambda loss: loss):
    """What `step(pt)` gives for three plaintexts."""
    zeros = bfv.encode(toy().params, np.zeros((3, 1), int))

    def loss(weight):
        return lax.scan(lambda total, pt: (total * weight, step(pt)), weight, zeros)

    return jax.jit(jax.grad(around_loop(loss), has_aux=True))(2.0)[1]


def test_a_differentiated_scan_makes_a_new_key_in_every_step():
    params = toy_parameters(degree=128, bits=[40], special_bits=[])
    keys = differentiated_scan(lambda _: bfv.secret_key(params))
    assert_all_differ([secret.tobytes() for secret in np.asarray(keys._words)], 3)


@pytest.mark.parametrize("around_loop", [lambda loss: loss, jax.checkpoint], ids=["bare", "remat"])
def test_a_differentiated_scan_may_encrypt_its_own_input(around_loop):
    pk = toy().pk
    assert_all_differ(masks(differentiated_scan(lambda pt: bfv.encrypt(pk, pt), around_loop)), 3)


def test_each_element_of_a_batch_has_its_own_randomness():
    client, zeros = toy(), bfv.encode(toy().params, np.zeros((3, 1), int))
    for key in (client.pk, client.sk):
        cts = [bfv.encrypt(key, zeros, rng=r) for r in (None, None, rng())]
        assert_all_differ(masks(*cts), 9)


@pytest.mark.slow
def test_processes_draw_different_keys():
    script = (
        "import hashlib, jax, numpy; from jax_he import bfv;"
        "sk = jax.jit(lambda: bfv.secret_key(bfv.Parameters.preset(4096, 65537)))();"
        "print(hashlib.sha256(numpy.array(sk._words)).hexdigest())"
    )
    assert_all_differ([run_python("-c", script, JAX_PLATFORMS="cpu") for _ in range(2)], 2)


def everything_sampled(key):
    params = toy().params
    sk, pt = bfv.secret_key(params, rng=key), bfv.encode(params, [[1], [2]])
    pk, keys = bfv.public_key(sk, rng=key), bfv.evaluation_keys(sk, [1], rng=key)
    cts = [bfv.encrypt(k, pt, rng=he.random.fold_in(key, -1))._words for k in (pk, sk)]
    return sk._words, pk._words, keys._switching, cts, he.random.split(key)


def assert_version_1(tree):
    digest = hashlib.sha256(b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(tree)))
    assert digest.hexdigest().startswith("6b8f8b2c93e09d0eae4ce967a657f070")


def test_an_explicit_key_gives_the_same_streams_eagerly():
    assert_version_1(everything_sampled(rng(7)))


def test_an_explicit_key_gives_the_same_streams_under_jit_with_x64():
    with jax.enable_x64(True):
        assert_version_1(jax.jit(everything_sampled)(rng(7)))


@pytest.mark.slow
def test_an_explicit_key_gives_the_same_streams_on_the_reference():
    assert_version_1(REFERENCE.run(quickly_compiled(everything_sampled), rng(7)))


def test_derived_keys_differ():
    key = rng()
    numbers = [0, 1, -1, 2**32, 2**63]
    keys = [key, rng(1), *he.random.split(key, 3), *he.random.fold_in(key, numbers)]
    assert_all_differ([np.asarray(k._seed).tobytes() for k in keys], 10)
    assert same_bits(jax.jit(he.random.fold_in)(key, -1), he.random.fold_in(key, -1))


def test_one_key_for_a_whole_vmap_is_refused():
    client = toy()
    pts = bfv.encode(client.params, client.values(3))

    def encrypt(pt, key):
        return bfv.encrypt(client.pk, pt, rng=key)

    for function in (encrypt, jax.jit(encrypt)):
        with pytest.raises(he.MismatchError, match=r"he\.random\.split"):
            jax.vmap(function, (0, None))(pts, rng())
    keys = he.random.split(rng(), 3)
    with pytest.raises(he.MismatchError, match=r"he\.random\.split"):
        jax.vmap(jax.vmap(encrypt), (0, None))(he.stack([pts, pts]), keys)
    assert same_bits(jax.vmap(encrypt)(pts, keys), he.stack(list(map(encrypt, pts, keys))))


def test_a_reused_key_reveals_only_equality():
    client = toy()
    values = np.zeros((4, 16), int)
    values[2, 0] = values[3, 15] = 1
    pts = bfv.encode_coefficients(client.params, values)
    for first, second in [
        (client.pk, bfv.public_key(client.sk)),
        (client.sk, bfv.secret_key(client.params)),
    ]:
        scanned = jax.jit(lambda key, r: lax.map(lambda m: bfv.encrypt(key, m, rng=r), pts))
        same, again, *others = masks(scanned(first, rng()))
        assert same == again
        assert_all_differ([same, *others, masks(scanned(second, rng()))[0]], 4)


def test_one_key_gives_each_purpose_its_own_stream():
    sk = bfv.secret_key(toy().params, rng=rng())
    pk, keys = bfv.public_key(sk, rng=rng()), bfv.evaluation_keys(sk, [1, 2], rng=rng())
    pairs = [pk._words, bfv.encrypt(sk, zero(), rng=rng())._words]
    pairs += [digit for key in keys._switching.values() for digit in key]
    assert_all_differ([np.asarray(pair)[1, 0].tobytes() for pair in pairs], 2 + 3 * 3)


def test_a_repr_shows_no_secret():
    for secret in (toy().sk, he.random.key(bytes(range(32)))):
        for text in (repr(secret), str(secret)):
            assert "<hidden>" in text
            assert not re.search(r"\d{4}", text)


@pytest.mark.parametrize(
    "use",
    [
        bfv.public_key,
        bfv.evaluation_keys,
        lambda sk: bfv.encrypt(sk, zero()),
        lambda sk: bfv.decrypt(sk, toy().encrypt([1])),
        lambda sk: bfv.noise_budget(sk, toy().encrypt([1])),
    ],
)
def test_closing_over_a_secret_key_is_refused(use):
    sk = toy().sk
    with pytest.raises(he.ParameterError, match="closes over a SecretKey"):
        jax.jit(lambda: use(sk)).trace()
    jax.jit(use).trace(sk)
    jax.vmap(lambda: use(sk), axis_size=1)()
    use(sk)
