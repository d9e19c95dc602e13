"""Clear ciphertexts, against NumPy and against real ciphertexts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support.reals import toy

import jax_he as he
from jax_he import ckks
from jax_he.ckks import clear

MATRIX = np.array([[0.5, -2.0], [1.25, 0.0], [3.0, 1.0]])


def hidden(values):
    return ckks.encrypt(clear.public_key(toy().params), ckks.encode(toy().params, values))


def shown(ct, complex=False):
    return np.asarray(ckks.decode(clear.plaintext(ct), complex=complex))


def keys():
    return clear.evaluation_keys(toy().params)


def ramp(x):
    return ckks.encode(x.params, np.arange(16) / 8)


# Each takes a batch of two, and has its twin in NumPy.
OPERATIONS = {
    "sums": (lambda x, k: 1.5 - x[0] + x[1] - ramp(x), lambda v: 1.5 - v[0] + v[1] - RAMP),
    "numbers": (lambda x, k: 3 * x / 7 * 1j + 2j, lambda v: 3 * v / 7 * 1j + 2j),
    "plaintexts": (lambda x, k: x * ramp(x) * he.ntt(ramp(x)), lambda v: v * RAMP**2),
    "pending": (lambda x, k: x[0] * x[1] + x[0], lambda v: v[0] * v[1] + v[0]),
    "cube": (lambda x, k: x[0] ** 3 + x[1], lambda v: v[0] ** 3 + v[1]),
    "multiply": (lambda x, k: ckks.multiply(x, x, k) + x, lambda v: v * v + v),
    "rotate": (
        lambda x, k: ckks.rotate(x[0], [1, 0, 4], k),
        lambda v: np.stack([np.roll(v[0], -step) for step in (1, 0, 4)]),
    ),
    "conjugate": (lambda x, k: ckks.conjugate(x, k), np.conj),
    "dot": (lambda x, k: ckks.dot(x[0], x[1], k), lambda v: np.full(16, v[0] @ v[1])),
    "inner product": (lambda x, k: ckks.inner_product(x, x, k), lambda v: (v * v).sum(0)),
    "matrix": (lambda x, k: MATRIX @ x, lambda v: MATRIX @ v),
    "stack": (
        lambda x, k: he.stack([x[0] * 0.5, x.sum()]),
        lambda v: np.stack([v[0] / 2, v.sum(0)]),
    ),
    "levels": (lambda x, k: he.ntt(he.intt(ckks.mod_switch(x, 1))), lambda v: v),
    "shift": (
        lambda x, k: he.monomial_shift(x, 5),
        lambda v: v * np.exp(5j * np.pi / 32 * np.array([pow(3, j, 64) for j in range(16)])),
    ),
}
RAMP = np.arange(16) / 8


@pytest.mark.parametrize("name", OPERATIONS)
def test_operations_are_numpys(name):
    function, twin = OPERATIONS[name]
    values = toy().values(2, complex=True)
    found = shown(function(hidden(values), keys()), complex=True)
    np.testing.assert_allclose(found, twin(values), rtol=0, atol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("name", OPERATIONS)
def test_levels_scales_and_noise_estimates_are_the_real_ones(name):
    client, (function, _) = toy(), OPERATIONS[name]
    values = client.values(2, complex=True)
    real, stand_in = function(client.encrypt(values), client.keys), function(hidden(values), keys())
    for attribute in ("shape", "level", "scale", "size", "ntt_form"):
        assert getattr(real, attribute) == getattr(stand_in, attribute)
    client.check(real, shown(stand_in, complex=True))
    # But for the key, tags agree to a thousandth of a bit.
    np.testing.assert_allclose(real._tag[..., 1:, 0], stand_in._tag[..., 1:, 0], rtol=0, atol=256)


def test_transformations(x64):
    def step(total, x):
        return total + ckks.rotate(x, 1, keys()), None

    @jax.jit
    def function(xs, weight):
        squares = jax.vmap(lambda x: ckks.square(x, keys()) * weight)(xs)
        total = jax.lax.scan(step, 0 * squares[0], squares)[0]
        return clear.plaintext(jax.lax.cond(weight > 0, lambda x: x, lambda x: -x, total))

    values = toy().values(2)
    wanted = np.roll((values**2).sum(0) / 4, -1)
    np.testing.assert_allclose(ckks.decode(function(hidden(values), -0.25)), wanted, atol=1e-14)


@pytest.mark.slow
def test_traced_operations_give_the_same_slots():
    def all_of_them(x, keys):
        return [function(x, keys) for function, _ in OPERATIONS.values()]

    values = toy().values(2, complex=True)
    results = jax.jit(all_of_them)(hidden(values), keys())
    for found, (_, twin) in zip(results, OPERATIONS.values(), strict=True):
        np.testing.assert_allclose(shown(found, complex=True), twin(values), rtol=0, atol=1e-14)


@pytest.mark.slow
def test_a_batch_stays_sharded():
    mesh = jax.make_mesh((4,), ("rows",), (jax.sharding.AxisType.Explicit,))
    values = toy().values(4)
    x = jax.device_put(hidden(values), jax.NamedSharding(mesh, jax.P("rows")))
    with jax.set_mesh(mesh):
        squares = ckks.rotate(ckks.square(x, keys()), 1, keys()) + 0.5
        total = squares.sum()
    assert squares._words.sharding.spec[0] == "rows"
    wanted = np.roll(values**2, -1, -1).sum(0) + 2
    np.testing.assert_allclose(shown(jax.device_get(total)), wanted, atol=1e-14)


@pytest.mark.slow
def test_bootstrapping_restores_the_levels():
    params = ckks.Parameters.preset(64, depth=2, bootstrap=True, security=None)
    values, keys = np.linspace(-1, 1, 32) * (1 + 0.5j), clear.evaluation_keys(params)
    x = ckks.square(clear.ciphertext(ckks.encode(params, values)), keys)
    whole, part = ckks.bootstrap(x, keys), ckks.bootstrap(x, keys, real=True, slots=8)
    assert whole.level == part.level == x.level + 1
    np.testing.assert_allclose(shown(whole, complex=True), values**2, atol=1e-14)
    np.testing.assert_allclose(shown(part), (values**2).real * (np.arange(32) < 8), atol=1e-14)
    with pytest.raises(he.DecryptionError):
        shown(ckks.bootstrap(1000 * x, keys))


def outcome(read, ct):
    try:
        read(ct)
    except he.DecryptionError as error:
        return str(error)
    return "accepted"


def fourth_power(x, keys):
    return ckks.power(ckks.mod_switch(x, 3), 4, keys)


@pytest.mark.parametrize(
    ("function", "value", "verdict"),
    [
        (fourth_power, 10, "accepted"),
        (fourth_power, 30, "too large for its level"),
        (lambda x, _: ckks.mod_switch(x, 1), 2e5, "accepted"),
        (lambda x, _: ckks.mod_switch(x, 1), 3e5, "too large for its level"),
        (lambda x, _: ckks.mod_switch(x, 1)._claimed(1), 1, "accepted"),
        (lambda x, _: ckks.mod_switch(x, 1)._claimed(1), 3, "outside the interval"),
        (lambda x, _: ckks.mod_switch(x, 1), 1j, "imaginary parts"),
    ],
)
def test_plaintext_refuses_what_decryption_does(function, value, verdict):
    client, values = toy(), np.full(16, value)
    found = outcome(shown, function(hidden(values), keys()))
    real = outcome(client.decrypt, function(client.encrypt(values), client.keys))
    assert verdict in found
    assert (real == "accepted") == (found == "accepted")


def test_traced_faults_spoil_only_their_own_element():
    weights = jnp.array([2.0, jnp.nan])
    pt = jax.jit(lambda x, w: clear.plaintext(x * w))(hidden([[1.0], [1.0]]), weights)
    assert pt.valid.tolist() == [True, False]
    assert ckks.decode(pt[0])[0] == 2


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x, k: ckks.power(x, 16, k), ckks.DepthError),
        (lambda x, k: x * 1e-13, he.RangeError),
        (lambda x, k: x * ckks.encode(x.params, [1e-11]), he.RangeError),
        (lambda x, k: ckks.rotate(x * x, 1, k), he.MismatchError),
        (lambda x, k: he.intt(x) + 1, he.MismatchError),
    ],
)
def test_errors_are_the_real_ones(function, error):
    client, messages = toy(), []
    for x, own in [
        (hidden(client.values()), keys()),
        (client.encrypt(client.values()), client.keys),
    ]:
        with pytest.raises(error) as raised:
            function(x, own)
        messages.append(str(raised.value).removeprefix("Clear"))
    assert messages[0] == messages[1]


def test_stand_ins_and_real_values_do_not_mix():
    client = toy()
    real, x = client.encrypt(client.values()), hidden(client.values())
    for misuse in (
        lambda: x + real,
        lambda: ckks.decrypt(client.sk, x),
        lambda: ckks.square(real, keys()),
        lambda: clear.plaintext(real),
        lambda: clear.ciphertext([1.0]),
        lambda: clear.public_key(8),
        lambda: he.dumps(x),
    ):
        with pytest.raises(he.Error):
            misuse()
