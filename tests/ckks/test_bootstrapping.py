"""Bootstrapping at a toy degree: each stage against NumPy, and then the whole."""

import functools
import math
import pickle
import re

import jax
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType
from schemes.test_sharding import is_split, make_mesh, place, run
from support import REFERENCE, native_paths, quickly_compiled, rng, same_bits, slow
from support.reals import Client, toy

import jax_he as he
from ckks.test_sharing import estimated_length, length
from jax_he import ckks
from jax_he._ops import ring
from jax_he._ring import seeds
from jax_he._ring.poly import Poly, Ring
from jax_he.ckks._bootstrapping import eval_mod, recipe, stages
from jax_he.ckks._bootstrapping import keys as material

N, SLOTS, ERROR = 64, 32, 2.0**-21
PARAMS = ckks.Parameters.preset(N, 2, bootstrap=True, security=None)
HIGH, Q0 = recipe.chains(PARAMS).high, PARAMS.moduli[0]
PRESET = ckks.Parameters.preset(65536, bootstrap=True)


@functools.cache
def setting(slots=True):
    client = Client(PARAMS)
    with jax.core.eval_context():
        return client, ckks.evaluation_keys(client.sk, [1], bootstrap=slots)


def coefficients(pairs):
    """Of c0 + c1 * s, as Python's integers."""
    basis = HIGH._chain.basis
    rows = pairs.shape[-3]
    secret = material.lifted(HIGH, setting()[0].sk._words)[:rows]
    phase = ring.add(
        basis, pairs[..., 0, :, :, :], ring.pointwise(basis, pairs[..., 1, :, :, :], secret)
    )
    poly = Poly._make(ring=Ring(N, HIGH.moduli[:rows]), ntt_form=True, _words=phase)
    return he.intt(poly).to_integers(signed=True)


def slots_of(pairs):
    """At the exponents (-3)^j, by evaluating the polynomial."""
    exponents = np.array([pow(-3, j, 2 * N) for j in range(SLOTS)])
    return coefficients(pairs).astype(float) @ np.exp(
        1j * np.pi / N * np.outer(range(N), exponents)
    )


def test_each_stage():
    client, keys = setting()
    x = ckks.mod_switch(client.encrypt(client.values(complex=True)), 4) * recipe.LARGEST_BOUND
    values = slots_of(x._words) / x.scale / recipe.LARGEST_BOUND
    order = ring.bit_reversal(SLOTS)

    low = stages.slots_to_coefficients(x._words, keys)
    message = coefficients(low).astype(float) / Q0
    np.testing.assert_allclose(
        message * recipe.RATIO, np.r_[values.real[order], values.imag[order]], 0, 1e-7
    )

    high = stages.mod_raise(low, keys)
    raised = coefficients(high).astype(float) / Q0
    assert high.shape[-3] == len(HIGH.moduli)
    assert 0 < abs(np.rint(raised)).max() <= recipe.LARGEST_MULTIPLE
    np.testing.assert_allclose(raised - np.rint(raised), message, 0, 1e-10)

    parts = stages.coefficients_to_slots(high, keys, real=False)
    arguments = slots_of(parts) / eval_mod.scales(PARAMS).argument * recipe.SPAN
    np.testing.assert_allclose(arguments, raised.reshape(2, -1)[:, order], 0, 1e-10)

    real, imaginary = np.sin(2 * np.pi * arguments.real)
    sines = slots_of(stages.reduced(parts, keys)) / recipe.sine_scale(PARAMS)
    np.testing.assert_allclose(sines, real + 1j * imaginary, 0, 1e-9)


def test_the_polynomial_gives_the_sine_at_every_multiple_that_can_occur():
    x = (np.arange(-15, 16)[:, None] + np.linspace(-2, 2, 9) / recipe.RATIO).ravel()
    y, (leading, quartics) = ((x - 0.25) / recipe.SPAN) ** 2, eval_mod.factors()
    cosine = leading * np.prod(
        [(y * y + a * y + b) * (y * y + c) + d for a, b, c, d in quartics], 0
    )
    np.testing.assert_allclose(np.cos(8 * np.arccos(cosine)), np.sin(2 * np.pi * x), 0, 5e-11)


@pytest.mark.parametrize("used", [1, SLOTS])
def test_the_message_returns_at_the_top_level(used):
    client, keys = setting()
    for values in (client.values(complex=True)[:used], np.ones(used)):
        fresh = client.encrypt(values)
        for x in (fresh, ckks.mod_switch(fresh, 4)):
            result = ckks.bootstrap(x, keys)
            assert (result.level, result.scale) == (fresh.level, fresh.scale)
            client.check(result, np.pad(values, (0, SLOTS - used)), ERROR)


def test_the_tag_bounds_the_noise_that_flooding_must_hide():
    client, keys = setting()
    values = client.values(complex=True)
    ct = ckks.bootstrap(client.encrypt(values), keys)
    assert length(client.decrypt(ct, complex=True) - values) <= estimated_length(ct)


def test_a_bound():
    client, keys = setting()
    x = client.encrypt(np.full(SLOTS, 1000.0))
    client.check(ckks.bootstrap(x, keys, bound=1000), 1000.0, 1024 * ERROR)
    with pytest.raises(he.DecryptionError, match="bound"):
        client.decrypt(ckks.bootstrap(x, keys))
    with pytest.raises(he.DecryptionError, match="bound"):
        client.decrypt(ckks.bootstrap(ckks.bootstrap(x, keys) / 1024, keys))


def test_a_loop_that_multiplies_is_a_scan_and_loses_what_the_manual_says():
    client, keys = setting()
    half, one = client.encrypt(np.full(SLOTS, 0.5)), client.encrypt(np.ones(SLOTS))

    @jax.jit
    def loop(x, y, keys):
        return lax.scan(lambda x, _: (ckks.bootstrap(x * y, keys), None), x, length=100)[0]

    # The cubic error is largest at 0.5, and always has the same sign.
    drift = client.decrypt(loop(half, one, keys)) - 0.5
    np.testing.assert_allclose(drift, 100 * 2e-7, 0.1)


def test_it_leaves_xla_nothing_to_compile_for_each_of_many():
    _, keys = setting()
    x = jax.ShapeDtypeStruct((2, 4, N, 2), np.uint32)
    steps = set(re.findall(r"stablehlo\.(\w+)", stages.refresh.lower(x, keys, False).as_text()))
    # A `case` picks the twiddles by platform, which is known while compiling.
    assert steps - {"constant", "broadcast_in_dim", "reshape", "case", "return"} == {"custom_call"}


@pytest.mark.slow
def test_real_parts_alone():
    client, keys = setting()
    z = client.values(complex=True)
    client.check(ckks.bootstrap(client.encrypt(z), keys, real=True), z.real + 0j, ERROR)


@pytest.mark.slow
def test_few_slots_take_their_own_smaller_keys():
    client, keys = setting(5)
    z = client.values(complex=True) * np.where(np.arange(SLOTS) < 8, 1, 50)
    result = ckks.bootstrap(client.encrypt(z), keys, slots=5)
    client.check(result, z * (np.arange(SLOTS) < 8), ERROR)
    with pytest.raises(he.MismatchError, match="slots=8"):
        ckks.bootstrap(result, keys)
    assert ckks.bootstrapping_bytes(PRESET, 64) < ckks.bootstrapping_bytes(PRESET) / 2


@pytest.mark.slow
def test_a_mapped_and_sharded_batch():
    client, keys = setting()
    z, mesh = client.values(4, complex=True), make_mesh(AxisType.Auto)
    operands = place(client.encrypt(z), mesh, "i"), place(keys, mesh)
    with jax.default_device(jax.devices("cpu")[0]):
        result, collectives = run(jax.vmap(ckks.bootstrap, (0, None)), *operands)
    assert not collectives
    assert is_split(result)
    client.check(jax.device_get(result), z, ERROR)


@pytest.mark.slow
def test_each_client_of_a_batch_has_its_own_keys():
    sk = ckks.secret_key(PARAMS, rng=he.random.split(rng(), 2))
    x = ckks.encrypt(sk, ckks.encode(PARAMS, [0.25, 0.5]))
    result = ckks.bootstrap(x, ckks.evaluation_keys(sk, bootstrap=True))
    np.testing.assert_allclose(
        ckks.decode(ckks.decrypt(sk, result))[:, :2], [[0.25, 0.5]] * 2, 0, ERROR
    )


@pytest.mark.parametrize("path", [slow(path) for path in (REFERENCE, *native_paths()[2:])], ids=str)
def test_every_back_end_gives_the_same_bits(path):
    client, keys = setting()
    x = client.encrypt(client.values(complex=True))
    expected = jax.tree.leaves(ckks.bootstrap(x, keys))
    assert same_bits(
        path.run(quickly_compiled(ckks.bootstrap), *jax.device_get((x, keys))), expected
    )


def test_saved_keys_serve_rotations_and_bootstrapping_with_no_secret():
    client, keys = setting()
    data = he.dumps(keys, seeded=True)
    assert len(data) < ckks.bootstrapping_bytes(PARAMS) / 2
    for loaded in (he.load(data, security=None), pickle.loads(pickle.dumps(keys))):
        assert same_bits(loaded, keys)
    a = client.values()
    client.check(
        ckks.bootstrap(ckks.rotate(client.encrypt(a), 1, loaded), loaded), np.roll(a, -1), ERROR
    )
    forged = keys._replace(_material=keys._material._replace(to_sparse=keys._material.low))
    with pytest.raises(he.FormatError, match="wrong keys"):
        he.load(he.dumps(forged), security=None)


def test_the_preset_is_secure_deep_and_fits_a_small_card():
    every = (*PRESET.moduli, *PRESET.bootstrap_moduli, *PRESET.special_moduli)
    assert math.prod(every).bit_length() <= 1747
    assert (PRESET.depth, PRESET.scale) == (13, 2**40)
    assert ckks.bootstrapping_bytes(PRESET) < 8 << 30
    failure = 65536 * 2 * (16 - recipe.LARGEST_MULTIPLE - 0.5) ** 32 / math.factorial(32)
    assert failure < 2.0**-128


def test_the_sparse_secret_hides_only_under_two_primes():
    """Every other key decrypts under the dense secret, and so is no sample of the sparse one."""
    client, keys = setting()
    low, high, to_sparse, from_sparse, _ = keys._material
    assert to_sparse.params._chain.basis.moduli == (Q0, PARAMS.special_moduli[0])
    assert to_sparse._switching[0].shape == (1, 2, 2, N, 2)

    def is_under_the_dense_secret(keys, words):
        basis = keys.params._chain.basis
        phase = ring.add(
            basis,
            words[0, 0],
            ring.pointwise(basis, words[0, 1], material.lifted(keys.params, client.sk._words)),
        )
        error = np.asarray(ring.inverse(basis, phase)[-1]).view(np.uint64)[:, 0].astype(np.int64)
        return np.minimum(error, basis.moduli[-1] - error).max() <= 21

    assert not is_under_the_dense_secret(to_sparse, to_sparse._switching[0])
    for part in (low, high, from_sparse):
        assert all(is_under_the_dense_secret(part, words) for words in part._switching.values())


def test_the_multiples_of_q0_are_sums_of_32_uniform_values():
    drawn = material.sparse_secret(
        PARAMS, seeds.derive(rng()._seed, seeds.position(seeds.Nonce.SPLIT, range(50)))
    )
    secrets = he.intt(Poly._make(ring=Ring(N, [Q0]), ntt_form=True, _words=drawn)).to_integers(
        signed=True
    )
    assert (abs(secrets).sum(-1) == 32).all()
    assert abs(secrets).any(0).all()
    assert abs(secrets.mean()) < 0.05

    client, keys = setting()
    x = ckks.encrypt(client.pk, ckks.encode(PARAMS, np.zeros((200, 1))))
    multiples = np.rint(
        coefficients(stages.mod_raise(x._words[..., :1, :, :], keys)).astype(float) / Q0
    )
    # Rounding adds a 33rd twelfth to the variance.
    assert multiples.var() == pytest.approx(33 / 12, rel=0.1)
    assert abs(multiples.mean()) < 0.3
    assert abs(multiples).max() <= 9


def test_the_size_is_known_beforehand(monkeypatch):
    _, keys = setting()
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(keys._material))
    assert ckks.bootstrapping_bytes(PARAMS) == pytest.approx(size, rel=0.01)
    monkeypatch.setattr(material, "_free_bytes", lambda _: 4 << 30)
    with pytest.raises(he.ParameterError, match=r"take 6\.19 GiB, but .* has 4 GiB free"):
        ckks.evaluation_keys(ckks.secret_key(PRESET), relinearization=False, bootstrap=True)


def test_stand_ins_and_plans_know_it():
    def deep(x, keys):
        for _ in range(3):
            x = ckks.bootstrap(ckks.power(x, 4, keys), keys, real=True)
        return x

    a = 1 - abs(setting()[0].values()) / 100
    result = deep(ckks.clear.ciphertext(ckks.encode(PARAMS, a)), ckks.clear.evaluation_keys(PARAMS))
    assert result.level == len(PARAMS.moduli)
    np.testing.assert_allclose(ckks.decode(ckks.clear.plaintext(result)), a**64, 1e-12)

    described = ckks.Encrypted(SLOTS, -1, 1), ckks.EvaluationKeys
    plan = ckks.plan(deep, *described)
    assert (plan.params, plan.bootstrap) == (
        ckks.Parameters.preset(65536, 2, bootstrap=True),
        32768,
    )
    assert plan.key_bytes > 2 << 30
    assert "bootstrapping of 32768 slots" in str(plan)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x, keys: ckks.bootstrap(toy().encrypt(0), toy().keys), "no primes for boot"),
        (lambda x, keys: ckks.bootstrap(x, setting()[0].keys), "bootstrap=True"),
        (lambda x, keys: ckks.bootstrap(x, keys, bound=0), "The bound is 0"),
        (lambda x, keys: ckks.bootstrap(x, keys, bound=2**21), "at most 2\\^20"),
        (lambda x, keys: jax.jit(ckks.bootstrap)(x, keys, 2.0), "known while tracing"),
        (lambda x, keys: ckks.bootstrap(x, keys, slots=33), "from 1 to 32"),
        (lambda x, keys: ckks.Parameters.preset(32768, bootstrap=True), "needs degree 65536"),
        (lambda x, keys: ckks.Parameters.preset(65536, 30, bootstrap=True), "depth is from 1 to"),
        (
            lambda x, keys: setting()[0].decrypt(ckks.bootstrap(Client(PARAMS).encrypt(0), keys)),
            "different secret",
        ),
    ],
)
def test_refusals(mistake, message):
    client, keys = setting()
    with pytest.raises(he.Error, match=message):
        mistake(client.encrypt(0), keys)
