"""Plans, against what real ciphertexts then do."""

import functools
import math

import jax
import numpy as np
import pytest
import safetensors.numpy
from support.reals import parameters, toy

import jax_he as he
from jax_he import bfv, ckks
from jax_he.ckks import Encrypted, EvaluationKeys, clear

WEIGHTS = np.random.default_rng(0).normal(size=(16, 16)) / 4


def measured_error(function, plan, description, runs):
    """The largest over several keys, and values at the ends of the range."""
    errors, params = [], plan.params
    for run in range(runs):
        rngs = he.random.split(he.random.key(bytes([run] * 32)), 4)
        sk = ckks.secret_key(params, rng=rngs[0])
        pk, keys = ckks.public_key(sk, rng=rngs[1]), plan.evaluation_keys(sk, rng=rngs[2])
        is_high = np.random.default_rng(run).random(description.shape) < (0.5 if run else 1)
        pt = ckks.encode(params, np.where(is_high, description.high, description.low))
        result = ckks.decrypt(sk, function(ckks.encrypt(pk, pt, rng=rngs[3]), keys))
        exact = clear.plaintext(function(clear.ciphertext(pt), clear.evaluation_keys(params)))
        found, wanted = (ckks.decode(x, np.iscomplexobj(description.low)) for x in (result, exact))
        errors.append(abs(found - wanted).max())
    return max(errors)


def variance(x, keys):
    mean = ckks.sum_slots(x, keys) / 10
    return ckks.dot(x, x, keys) / 10 - ckks.square(mean, keys)


def rotation(x, keys):
    return ckks.rotate(x, 1, keys)


def network(x, keys):
    hidden = ckks.approximate(np.tanh, ckks.matvec(WEIGHTS, x, keys), keys, interval=(-6, 6))
    return hidden * 0.5


UNIT = Encrypted(16, -1, 1)
CASES = {
    "fresh": (lambda x, k: x, UNIT),
    "rotation": (rotation, UNIT),
    "variance": (variance, Encrypted(10, 0, 250)),
    "power": (lambda x, k: ckks.power(x, 7, k), Encrypted(16, -3, 3)),
    "three polynomials": (lambda x, k: ckks.rescale(x * x), UNIT),
    "a rounded factor": (lambda x, k: x * 1e-7, Encrypted(16, 0, 1e6)),
    "a rounded plaintext": (
        lambda x, k: x * ckks.encode(x.params, WEIGHTS[0]),
        Encrypted(16, 0, 1e4),
    ),
    "the witness": (lambda x, k: ckks.square(x, k), Encrypted(16, -2 - 2j, 2 + 2j)),
    "cancellation": (lambda x, k: 1000 * x - 999 * x, UNIT),
}


@pytest.mark.parametrize("name", CASES)
def test_the_predicted_error_is_above_the_measured_one_and_near_it(name):
    function, x = CASES[name]
    plan = ckks.plan(function, x, EvaluationKeys, params=toy().params)
    assert 1 < plan.error / measured_error(function, plan, x, runs=4) < 30


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        network,
        lambda x, k: ckks.relu(x, k, tolerance=0.01),
        lambda x, k: ckks.reciprocal(x + 2, k, interval=(1, 3)),
        lambda x, k: ckks.rotate(x, 3, k, length=10),
    ],
    ids=["network", "relu", "reciprocal", "short rotation"],
)
def test_composites_are_planned(function):
    plan = ckks.plan(function, UNIT, EvaluationKeys, params=toy(10).params)
    assert 1 < plan.error / measured_error(function, plan, UNIT, runs=8) < 30


@pytest.mark.slow
def test_the_loud_slots_of_a_rotation_are_predicted():
    """With a special prime no larger than the first, they have 100 times a rescale's noise."""
    params, x = (
        parameters(4096, bits=[50], special_bits=[50], scale=2.0**35),
        Encrypted(2048, -1, 1),
    )
    plan = ckks.plan(rotation, x, EvaluationKeys, params=params)
    assert plan.error > 100 * ckks.plan(lambda x: x, x, params=params).error
    assert 1 < plan.error / measured_error(rotation, plan, x, runs=3) < 30


@pytest.mark.slow
def test_a_chosen_plan_is_the_smallest_preset():
    x = Encrypted(10, 0, 250)
    plan = ckks.plan(jax.jit(variance), x, EvaluationKeys, tolerance=1e-3)
    bits = round(math.log2(plan.params.scale))
    assert plan.params == ckks.Parameters.preset(8192, 2, bits)
    assert plan.error <= 1e-3
    for smaller in (ckks.Parameters.preset(8192, 2, bits - 2), ckks.Parameters.preset(8192, 1)):
        with pytest.raises(he.PlanError):
            ckks.plan(variance, x, EvaluationKeys, params=smaller)
    assert "N = 8192, depth 2" in repr(plan) and "relinearization, rotations [1, 2," in repr(plan)


@pytest.mark.slow
def test_each_need_enlarges_the_parameters():
    def chosen(x=UNIT, function=lambda x: x, **options):
        params = ckks.plan(function, x, **options).params
        return params.degree, params.depth, round(math.log2(params.scale))

    degree, depth, bits = chosen()
    assert (degree, depth) == (4096, 0)
    assert chosen(tolerance=1e-3 / 2**8) == (4096, 0, bits + 8)
    assert chosen(Encrypted(4096, -1, 1))[0] == 8192
    assert chosen(function=lambda x: x + ckks.encode(x.params, np.ones(4096)))[0] == 8192
    assert chosen(tolerance=1e-3 / 2**8, security=192)[0] == 8192
    full = Encrypted(2048, 0, 1)
    assert (
        chosen(Encrypted(16, 0, 1e7))[1] == chosen(full, lambda x: 10**7 * x, tolerance=1e3)[1] == 1
    )
    assert chosen(function=lambda x: x * 1e-8)[2] >= 8 + math.log2(1e8)
    with pytest.raises(he.PlanError, match="more bits of scale, which has at most 59"):
        chosen(tolerance=1e-15)
    with pytest.raises(he.PlanError, match=r"depth=3 .* degree 4096 has a depth of at most 1"):
        chosen(function=lambda x: x * 0.5 * 0.5 * 0.5, degree=4096)
    with pytest.raises(he.PlanError, match="keep a level in hand"):
        chosen(full, lambda x: ckks.mod_switch(10**7 * x, x.params._least_level), tolerance=1e3)
    with pytest.raises(he.RangeError, match="nan"):
        chosen(function=lambda x: x + math.nan)


def test_keys_and_bytes_are_those_used():
    def function(inputs, weights, keys, pk):
        ones = ckks.encrypt(pk, ckks.encode(pk.params, np.ones(16)))
        return (
            ckks.multiply(rotation(inputs["x"], keys), ckks.conjugate(ones, keys), keys) * weights
        )

    client, arguments = toy(), ({"x": Encrypted((2, 16), 0, 3)}, ckks.Encoded(16, 0, 2))
    plan = ckks.plan(function, *arguments, EvaluationKeys, ckks.PublicKey, params=client.params)
    assert (plan.elements, plan.relinearization, plan.largest) == ((3, 63), True, 6)
    keys, x = plan.evaluation_keys(client.sk), client.encrypt(client.values(2))
    result = function({"x": x}, ckks.encode(client.params, np.ones(16)), keys, client.pk)
    client.check(result, np.roll(client.values(2), -1, -1))
    sizes = plan.input_bytes, plan.result_bytes, plan.key_bytes
    for size, value in zip(sizes, (x, result, (client.pk, keys)), strict=True):
        tensors = safetensors.numpy.load(he.dumps(value))
        assert size == sum(tensors[name].nbytes for name in tensors if name.endswith("residues"))


@pytest.mark.slow
def test_transformations_are_followed():
    @jax.jit
    def function(xs, keys):
        squares = jax.vmap(lambda x: ckks.square(x, keys))(xs)
        return jax.lax.scan(lambda t, x: (t + rotation(x, keys), None), squares[0], squares)[0]

    x = Encrypted((2, 16), -2, 2)
    # The second plan must see the keys too, though `jit` has met the function before.
    for _ in range(2):
        plan = ckks.plan(function, x, EvaluationKeys, params=toy().params)
        assert (plan.elements, plan.relinearization, plan.largest) == ((3,), True, 12)
    assert 1 < plan.error / measured_error(function, plan, x, runs=3) < 30


def test_samples_go_together_and_the_largest_is_tried():
    samples = np.random.default_rng(0).uniform(-1, 1, (500, 16))
    samples[123, 7] = 40
    x, y = Encrypted(samples=samples), Encrypted(samples=samples + 1)
    assert ckks.plan(lambda x: x, x, params=toy().params).largest == 40
    assert ckks.plan(lambda x, y: y - x, x, y, params=toy().params).largest == pytest.approx(1)


def test_a_plan_leaves_room_for_flooding():
    def function(x, keys):
        return ckks.square(3 * x, keys) / 16

    client, options = toy(), {"tolerance": 1.0, "statistical_security": 20}
    planned = functools.partial(ckks.plan, function, UNIT, EvaluationKeys, params=client.params)
    plan = planned(shared_decryptions=4, **options)
    assert 3 <= plan.bound < 7 and plan.flooding > 1000 * plan.error
    result = function(client.encrypt(client.values()), client.keys)

    def share(tolerance):
        given = {**options, "tolerance": tolerance, "bound": plan.bound, "decryptions": 4}
        return ckks.decode(ckks.decrypt_for_sharing(client.sk, result, **given))

    assert abs(share(1.01 * plan.flooding) - 9 / 16 * client.values() ** 2).max() < plan.flooding
    with pytest.raises(he.DecryptionError, match="needs flooding"):
        share(0.99 * plan.flooding)
    with pytest.raises(he.PlanError, match="with flooding"):
        planned(shared_decryptions=4, statistical_security=20, tolerance=plan.flooding / 2)


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (lambda x, k: ckks.power(x, 16, k), UNIT, "needs depth=4"),
        (lambda x, k: ckks.power(x, 8, k), Encrypted(16, 0, 6), "reaches 1.68e.06 at level 1"),
        (lambda x, k: 10**9 * x, UNIT, "the error may reach"),
        (lambda x, k: x._claimed(1), Encrypted(16, 0, 3), "approximation's interval"),
        (lambda x, k: x, Encrypted(17, 0, 1), "holds at most 16"),
        (lambda x, k: 1, UNIT, "must return ciphertexts"),
        (lambda x, k: toy().encrypt(toy().values()), UNIT, "computed from its arguments"),
    ],
)
def test_refusals_say_why(function, x, message):
    with pytest.raises(he.PlanError, match=message):
        ckks.plan(function, x, EvaluationKeys, params=toy().params)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Encrypted(4),
        lambda: Encrypted(4, 1, 0),
        lambda: Encrypted((), 0, 1),
        lambda: Encrypted(4, [0, 0], 1),
        lambda: Encrypted(4, 0, math.inf),
        lambda: Encrypted(samples=[1.0, 2.0]),
        lambda: Encrypted(4, 0, 1, samples=[[1.0]]),
        lambda: ckks.plan(3, UNIT),
        lambda: ckks.plan(abs, UNIT, tolerance=0),
        lambda: ckks.plan(abs, UNIT, degree=1000),
        lambda: ckks.plan(abs, UNIT, security=None),
        lambda: ckks.plan(abs, UNIT, shared_decryptions=-1),
        lambda: ckks.plan(abs, UNIT, params=toy().params, degree=4096),
        lambda: ckks.plan(abs, UNIT, toy().pk),
        lambda: ckks.plan(abs, bfv.Encrypted(4, 0, 1)),
        lambda: ckks.plan(abs, Encrypted(samples=[[1]]), Encrypted(samples=[[1], [2]])),
    ],
)
def test_bad_arguments(make):
    with pytest.raises(he.Error):
        make()


@pytest.mark.slow
def test_bootstrapping_is_planned_under_given_parameters():
    params = ckks.Parameters.preset(64, depth=1, bootstrap=True, security=None)

    def function(x, keys):
        return ckks.square(ckks.bootstrap(ckks.square(x, keys), keys, slots=16), keys)

    plan = ckks.plan(function, UNIT, EvaluationKeys, params=params)
    assert plan.bootstrap == 16 and "bootstrapping of 16" in repr(plan)
    assert plan.error > 10 * ckks.plan(ckks.square, UNIT, EvaluationKeys, params=params).error
