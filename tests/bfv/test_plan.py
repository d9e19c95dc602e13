"""What `bfv.plan` chooses, follows and reports. Its noise estimate has test_plan_noise.py."""

import dataclasses
import inspect
import operator
import time
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Client, oracle, slow_except, toy, toy_parameters

import jax_he as he
from jax_he import bfv, testing
from jax_he._primes import is_prime
from jax_he._tracing.interpreter import Interpreter
from jax_he._tracing.intervals import UNBOUNDED, Interval
from jax_he.bfv import Encoded, Encrypted, Integers, clear

KEYS = bfv.EvaluationKeys
TOY = toy_parameters()
WIDE = toy_parameters(bits=[49] * 8, t=he.primes(16, [40])[0])


def bounds(function, *arguments, params=WIDE):
    plan = bfv.plan(function, *arguments, params=params, wrap=True)
    return plan.low, plan.high


def variance(x, keys):
    total = bfv.sum_slots(x, keys)
    return 100 * bfv.dot(x, x, keys) - bfv.square(total, keys)


@pytest.mark.quick
def test_the_chosen_parameters_work_and_no_smaller_ones_do():
    arguments = Encrypted(100, 0, 50), KEYS
    plan = testing.check(
        variance, *arguments, expected=lambda x: 100 * (x**2).sum() - x.sum() ** 2, max_examples=4
    )
    params = plan.params
    assert (params.degree, params.security, plan.high) == (8192, 128, 100 * 100 * 50**2)
    smaller_ts = range(params.plain_modulus - 2 * 8192, 2 * plan.high - 1, -2 * 8192)
    assert params.plain_modulus > 2 * plan.high and not any(map(is_prime, smaller_ts))
    with pytest.raises(he.PlanError, match="noise budget"):
        bfv.plan(variance, *arguments, degree=4096)
    with pytest.raises(he.PlanError, match="noise budget"):
        bfv.plan(variance, *arguments, params=dataclasses.replace(params, moduli=params.moduli[1:]))


def test_options_steer_the_choice():
    def choose(function=lambda x: 3 * x, length=10, **options):
        return bfv.plan(function, Encrypted(length, 0, 10_000), **options).params

    assert (choose().degree, choose().special_moduli) == (2048, ())
    assert choose().plain_modulus == 61441
    assert choose(signed=False).plain_modulus == 40961
    assert choose(length=4097).degree == 8192
    assert choose(degree=16384).degree == 16384
    assert choose(plain_modulus=786433).plain_modulus == 786433
    assert (choose(security=256).degree, choose(security=256).security) == (4096, 256)
    assert bfv.plan(lambda x: x, Encrypted(1, 0, 1), min_budget=200).budget >= 200
    assert len(choose(lambda x: bfv.mod_switch(bfv.mod_switch(x))).moduli) == 3
    assert (
        bfv.plan(lambda x: x + x, Encrypted(9, -4, 4, coefficients=True)).params.plain_modulus == 17
    )


def test_a_rotated_vector_stays_within_a_row():
    def degree(length):
        return bfv.plan(lambda x, keys: bfv.rotate(x, 1, keys), Encrypted(length, 0, 1), KEYS)

    assert [degree(n).params.degree for n in (2048, 2049, 32768)] == [4096, 8192, 65536]


def test_the_keys_are_exactly_those_used_and_the_bytes_those_written():
    def program(xs, flag, keys):
        moved = jax.lax.cond(
            flag, lambda: bfv.rotate(xs, -1, keys), lambda: bfv.swap_rows(xs, keys)
        )
        return bfv.mod_switch(bfv.rotate(moved, [0, 5], keys)), xs[0] * xs[1]

    plan = bfv.plan(program, Encrypted((3, 8), 0, 9), True, KEYS, degree=4096)
    assert set(plan.elements) == {pow(3, -1, 8192), 3**5, 8191} and not plan.relinearization
    assert "rotations [-1, 5], swap_rows" in str(plan)
    sk = bfv.secret_key(plan.params)
    keys, xs = (
        plan.evaluation_keys(sk),
        bfv.encrypt(sk, bfv.encode(plan.params, np.ones((3, 8), int))),
    )
    assert keys.elements == plan.elements
    sent = [
        (plan.input_bytes, xs),
        (plan.key_bytes, keys),
        (plan.result_bytes, program(xs, True, keys)),
    ]
    for size, value in sent:
        assert 0 < len(he.dumps(value)) - size < 4096
    matvec = bfv.plan(lambda x, k: bfv.matvec(np.eye(8, dtype=int), x, k), Encrypted(8, 0, 1), KEYS)
    assert matvec.elements == bfv.required_elements(bfv.matvec, matvec.params, (8, 8))


def test_a_function_that_needs_no_keys_gets_an_empty_set():
    plan = bfv.plan(
        lambda x, keys: x + x, Encrypted(4, 0, 1), KEYS, params=toy_parameters(16, [49], [])
    )
    keys = he.load(he.dumps(plan.evaluation_keys(bfv.secret_key(plan.params))), security=None)
    assert (plan.key_bytes, keys.elements, keys.params) == (0, (), plan.params)


def test_real_keys_and_plaintexts_are_planned_as_they_are():
    client, x = toy(), Encrypted(16, -2, 2)
    pt = bfv.encode(TOY, np.arange(16))
    plan = bfv.plan(lambda x, keys: bfv.rotate(x * pt, 3, keys), x, client.keys, params=TOY)
    assert (plan.elements, plan.low, plan.high) == ((3, 9), -30, 30)
    matrix = bfv.encode_matrix(TOY, [[1, -2], [3, 4]])
    assert bounds(bfv.matvec, matrix, x, KEYS, params=TOY) == (-14, 14)
    with pytest.raises(he.MissingKeyError):
        bfv.plan(bfv.sum_slots, x, bfv.evaluation_keys(client.sk), params=TOY)


def test_the_first_failure_is_reported_with_its_line():
    @jax.jit
    def layers(xs, keys):
        def step(total, x):
            shifted = x + 1
            return total + bfv.multiply(shifted, shifted, keys), None  # 300 squared wraps

        return 2 * jax.lax.scan(step, 0 * xs[0], xs)[0]

    lines, start = inspect.getsourcelines(layers)
    line = start + next(i for i, text in enumerate(lines) if "squared wraps" in text)
    arguments = Encrypted((3, 16), 0, 299), KEYS
    with pytest.raises(he.PlanError) as failure:
        bfv.plan(layers, *arguments, params=TOY)
    for part in (
        "is multiply",
        "[0, 90000]",
        f'{__file__}", line {line}',
        "squared wraps",
        "1080000",
    ):
        assert part in str(failure.value)
    table = str(bfv.plan(layers, *arguments, params=TOY, wrap=True))
    assert any(
        row.split()[:4] == ["multiply", f"test_plan.py:{line}", "[0,", "90000]"]
        for row in table.splitlines()
    )


def test_noise_failures_blame_the_first_product_too_many():
    def twice(x, keys):
        once = bfv.square(x, keys)
        return bfv.multiply(once, once, keys) + 1

    params = bfv.Parameters.preset(4096, 1032193)
    with pytest.raises(he.PlanError, match=r"(?s)is multiply: its noise budget.*lack \d+ bits"):
        bfv.plan(twice, Encrypted(4, 0, 3), KEYS, params=params)
    with pytest.raises(he.PlanError, match="At degree 131072"):
        bfv.plan(lambda x, keys: bfv.power(x, 2**200, keys), Encrypted(4, 0, 1), KEYS)
    with pytest.raises(he.PlanError, match="No plain modulus holds"):
        bfv.plan(lambda x, keys: bfv.power(x, 8, keys), Encrypted(4, 0, 1000), KEYS)


def test_values_may_wrap_on_the_way_but_not_when_encoded():
    x = Encrypted(16, 0, 9)
    assert bfv.plan(lambda x: x + 10**9 - 10**9, x, params=TOY).high == 9
    with pytest.raises(he.PlanError, match=r"An input fails.*40000"):
        bfv.plan(lambda x: x, Encrypted(1, 0, 40_000), params=TOY, wrap=True)
    with pytest.raises(he.PlanError, match=r"is encode.*50000"):
        bfv.plan(lambda x: 0 * (x + bfv.encode(x.params, [50_000])), x, params=TOY, wrap=True)
    with pytest.raises(he.PlanError, match="signed=True"):
        bfv.plan(lambda x: x - 1, x, signed=False)


@settings(max_examples=60)
@given(testing.circuits(max_depth=3), st.integers(-9, 0), st.integers(0, 9), st.data())
def test_bounds_hold_for_random_circuits(circuit, low, high, data):
    xs = Encrypted((2, 11), low, high)
    values = np.pad(data.draw(testing.values(xs)), [(0, 0), (0, 5)])
    least, most = bounds(circuit, xs, KEYS)
    assert all(least <= value <= most for value in oracle.run_circuit(circuit, values))


def doubled_until(x, limit):
    return jax.lax.while_loop(lambda s: s[0] < limit, lambda s: (s[0] + 1, 2 * s[1]), (0, x))[1]


# Each takes a batch of three and keys, and uses each value so that known ones give exact bounds.
PROGRAMS = {
    "indexing": lambda x, keys: he.stack([x[::-1], 2 * x], 1).reshape(6)[np.array([4, 1])],
    "where": lambda x, keys: he.where(jnp.arange(3) > 0, -x, 5 * x),
    "matrix": lambda x, keys: np.array([[1, -2, 3], [0, 5, 0]]) @ x - np.array([7, 8]),
    "nested vmap": lambda x, keys: jax.vmap(
        jax.vmap(lambda x, k: k * bfv.square(x, keys) + k, (0, None)), (None, 1), 1
    )(x, jnp.array([[1, -3], [2, 0]])[:1]),
    "scan": lambda x, keys: jax.lax.scan(
        lambda sum, item: (item[1] * sum + item[0], sum), x[0], (x, jnp.arange(3)), reverse=True
    )[1],
    "zeros": lambda x, keys: jax.lax.fori_loop(
        0, 3, lambda i, sum: sum + i * x[i], jax.tree.map(jnp.zeros_like, x[0])
    ),
    "prefix sums": lambda x, keys: jax.lax.associative_scan(operator.add, x),
    "map": lambda x, keys: jax.lax.map(lambda x: bfv.rotate(x, [1, 2], keys), x, batch_size=2),
    "while": lambda x, keys: jax.vmap(doubled_until)(x, jnp.array([4, 0, 1])),
    "switch": lambda x, keys: jax.lax.switch(1, [lambda x: 9 * x, lambda x: -x], x),
    "polynomial": lambda x, keys: bfv.evaluate_polynomial(x, [1, -2, 3, 0, 0, 4], keys),
    "matvec": lambda x, keys: bfv.matvec(np.arange(-60, 70).reshape(13, 10), x, keys),
    "plaintexts": lambda x, keys: bfv.dot(
        x, he.ntt(bfv.encode(x.params, jnp.arange(12).reshape(3, 4) % 5)), keys, axis=0
    ),
    "products": lambda x, keys: bfv.inner_product(x, bfv.swap_rows(x, keys), keys),
}


@pytest.mark.parametrize(
    "name", slow_except(PROGRAMS, "where", "scan", "while", "switch", "products")
)
def test_known_values_are_followed_exactly(name):
    """Weights that differ in every slot make the bounds depend on where each value ends up."""
    values = np.random.default_rng(0).integers(-9, 10, (3, 16))

    def program(x, keys):
        weighted = PROGRAMS[name](x, keys) * bfv.encode(x.params, np.arange(16) ** 2 - 70)
        return bfv.sum_slots(weighted.sum(), keys)

    with jax.enable_x64(True):
        result = program(clear.ciphertext(bfv.encode(WIDE, values)), clear.evaluation_keys(WIDE))
    wanted = int(bfv.decode(clear.plaintext(result))[0])
    found = bounds(jax.jit(program), Encrypted((3, 16), values, values), KEYS)
    assert wanted and found == (min(wanted, 0), max(wanted, 0))


@pytest.mark.quick
def test_unknown_integers_are_bounded(x64):
    x, k = Encrypted((3, 4), [[0], [0], [-5]], [[1], [2], [3]]), Integers((), -1, 2)
    assert bounds(lambda x, w: w @ x, x, Integers(3, -1, 2)) == (-13, 12)
    assert bounds(lambda x, w: x[0] * (w * w - 1).sum(), x, Integers(3, 0, 2)) == (-3, 9)
    assert bounds(lambda x, k: x[k], x, k) == (-5, 3)
    assert bounds(lambda x, k: he.where(k > 0, x[1], -7 * x[0]), x, k) == (-7, 2)
    assert bounds(lambda x, k: jax.lax.cond(k > 0, lambda: x[1], lambda: 7 * x[0]), x, k) == (0, 7)
    assert bounds(lambda x, k: x[0] + bfv.encode(x.params, k), x, k) == (-1, 3)
    assert bounds(lambda x, k: x[0] * k, x, Integers((), 0, 2**35)) == (0, 2**35)
    # Without a rule, and on overflow, any value of the type is possible.
    assert bounds(lambda x, k: x[0] * (k ^ 1), x, k) == (-(2**31), 2**31 - 1)
    assert bounds(lambda x, k: x[0] * (k * 2**30), x, k) == (-(2**31), 2**31 - 1)
    assert bounds(lambda x, k: x[0] * jnp.take(jnp.arange(2, dtype="i4"), k), x, k)[0] == -(2**31)
    assert bounds(lambda x, pt: x * pt, x, Encoded(2, 3, 4)) == (-20, 12)
    assert bounds(bfv.encrypt, bfv.PublicKey, Encoded(2, 3, 4)) == (0, 4)


def test_coefficients_are_bounded_as_polynomials():
    x = Encrypted(4, 1, 3, coefficients=True)
    assert bounds(lambda x: he.monomial_shift(x, 14), x) == (-3, 3)
    assert bounds(lambda x: he.monomial_shift(x, 4) + x + 5, x) == (0, 8)
    assert bounds(lambda x, keys: bfv.automorphism(x, 31, keys) + 9, x, KEYS) == (-3, 12)
    assert bounds(lambda x: x * x, x) == (-36, 36)
    for mixed in (lambda x: x + bfv.encode(x.params, [1]), lambda x: x + x * 2**500):
        with pytest.raises(he.PlanError, match="unbounded"):
            bfv.plan(mixed, x, params=TOY)


LARGE = st.integers(-(2**70), 2**70) | st.sampled_from([2**53 + 1, -(2**53) - 1, 2**300, 0])


@settings(max_examples=200)
@given(st.lists(LARGE, min_size=3, max_size=3), st.data())
def test_intervals_round_outwards(numbers, data):
    first, second = (
        data.draw(st.sampled_from([operator.add, operator.sub, operator.mul])) for _ in "ab"
    )
    a, b, c = (Interval.exactly(np.array(number, object)) for number in numbers)
    cases = [
        (second(first(a, b), c), second(first(*numbers[:2]), numbers[2])),
        (Interval.exactly(np.array(numbers, object)).sum(0), sum(numbers)),
        (a.squared(), numbers[0] ** 2),
    ]
    for found, exact in cases:
        assert int(found.low) <= exact <= int(found.high) or -found.low == found.high == UNBOUNDED


def test_large_batches_need_no_memory_for_each_ciphertext():
    plan = bfv.plan(lambda x: (x + 1).sum(), Encrypted((50_000, 32768), 0, 9), degree=32768)
    assert (plan.high, plan.input_bytes) == (
        500_000,
        50_000 * 2 * 32768 * sum(q.bit_length() for q in plan.params.moduli) // 8,
    )


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((300, 100), {}),
        ((100, 3), {}),
        ((3, 5000), {}),
        ((600, 3), {"mask": False}),
        ((600, 20), {"repeats": True}),
    ],
    ids=str,
)
def test_the_slots_of_a_large_matrix_product_are_followed_exactly(shape, options):
    params, random = (
        toy_parameters(256, [49] * 5, t=he.primes(256, [40])[0]),
        np.random.default_rng(0),
    )
    matrices, vector = random.integers(-9, 10, (2, *shape)), random.integers(-9, 10, shape[1])
    slots = np.resize(np.pad(vector, (0, -len(vector) % 32)), -(-len(vector) // 256) * 256)
    slots = slots.reshape(-1, 256).squeeze()
    weights = np.pad(random.integers(1, 99, shape[0]), (0, -shape[0] % 256)).reshape(-1, 256)

    def program(x, which, keys):
        product = bfv.matvec(bfv.encode_matrix(params, matrices, **options)[which], x, keys)
        return bfv.sum_slots((product * bfv.encode(params, weights)).sum(), keys)

    x, wanted = (
        Encrypted(slots.shape, slots, slots),
        matrices @ vector @ weights.ravel()[: shape[0]],
    )
    assert bounds(program, x, 1, KEYS, params=params) == (min(wanted[1], 0), max(wanted[1], 0))
    low, high = bounds(program, x, Integers((), 0, 1), KEYS, params=params)
    assert low <= wanted.min() and wanted.max() <= high


def test_a_large_matrix_is_charged_for_the_diagonals_that_it_has():
    client = Client(toy_parameters(128))
    keys, x = bfv.evaluation_keys(client.sk, sum_slots=True), Encrypted(128, -9, 9)
    for matrix in (np.eye(128, dtype=int), np.tri(128, 5, dtype=int), np.full((100, 128), 3)):
        real = bfv.encode_matrix(client.params, matrix)
        plans = [bfv.plan(bfv.matvec, m, x, keys, params=client.params) for m in (matrix, real)]
        assert len({(plan.low, plan.high, plan.budget) for plan in plans}) == 1


@pytest.mark.slow
@pytest.mark.parametrize("degree", [None, 16384])
def test_a_tall_matrix_is_planned_without_its_diagonals(degree):
    matrix = np.random.default_rng(0).integers(-127, 128, (10_000, 384))
    start = time.process_time()
    plan = bfv.plan(bfv.matvec, matrix, Encrypted(384, -127, 127), KEYS, degree=degree)
    assert time.process_time() - start < 20
    assert (plan.params.degree, plan.high) == (degree or 8192, 127 * abs(matrix).sum(1).max())


def test_taking_an_entry_does_not_cost_the_whole_batch():
    def program(xs):
        return jax.lax.fori_loop(0, 300, lambda i, total: total + xs[i], xs[0] * 0)

    with mock.patch.object(Interpreter, "_concatenated") as copy:
        assert bounds(program, Encrypted((100_000, 1), 0, 1)) == (0, 300)
    assert not copy.called


@pytest.mark.parametrize("t", [12289, 40961])
def test_too_deep_a_circuit_under_a_fixed_t_names_the_noise(t):
    with pytest.raises(he.PlanError, match=r"(?s)power: its noise budget.*no slots above degree"):
        bfv.plan(lambda x, keys: bfv.power(x, 256, keys), Encrypted(4, 0, 1), KEYS, plain_modulus=t)


def test_a_sum_with_a_length_is_planned_with_its_keys():
    plan = bfv.plan(lambda x, k: bfv.sum_slots(x + 1, k, length=5), Encrypted(5, 0, 9), KEYS)
    assert plan.high == 50
    assert plan.elements == bfv.required_elements(bfv.sum_slots, plan.params, length=5)


def test_planning_leaves_no_trace_on_a_compiled_function():
    program = jax.jit(lambda x: x * bfv.encode(x.params, [2]))
    for _ in range(2):
        assert bfv.plan(program, Encrypted(1, 0, 9), params=TOY).high == 18
        assert toy().decrypt(program(toy().encrypt([7])))[0] == 14


def closing_over(real):
    return lambda x: x + real * bfv.encode(TOY, [1])


X = Encrypted(4, 0, 1)
MISTAKES = {
    "Describe a ciphertext as": lambda: bfv.plan(abs, toy().encrypt([1])),
    "no encrypted argument": lambda: bfv.plan(abs, np.arange(3)),
    "must be a function": lambda: bfv.plan(X, X),
    "returns no ciphertext": lambda: bfv.plan(lambda x: None, X),
    "already has parameters": lambda: bfv.plan(bfv.square, X, toy().keys),
    "as x.params": lambda: bfv.plan(lambda x: x + bfv.encode(TOY, [1]), X),
    "closes over": lambda: bfv.plan(closing_over(toy().encrypt([1])), X, params=TOY),
    "not encrypted": lambda: bfv.plan(lambda x: bfv.decrypt(toy().sk, x), X, params=TOY),
    "needs the t": lambda: bfv.plan(lambda x: x, X, wrap=True),
    "already fixes": lambda: bfv.plan(lambda x: x, X, params=TOY, degree=4096),
    "from 1024 to 131072": lambda: bfv.plan(lambda x: x, X, degree=100),
    "holds at most 131072": lambda: bfv.plan(lambda x: x, Encrypted(140_000, 0, 1)),
    "Slots need a plain modulus": lambda: bfv.plan(lambda x: x, X, plain_modulus=256),
    "run longest": lambda: bfv.plan(doubled_until, X, Integers((), 0, 3), params=TOY),
    "JAX's add": lambda: bfv.plan(lambda x: jax.tree.map(jnp.add, x, x), X, params=TOY),
    "low bound 5 is above": lambda: Encrypted(4, 5, 1),
    "do not broadcast": lambda: Encrypted((2, 4), [1, 2, 3], 9),
    "Bounds must be integers": lambda: Encrypted(4, 0, 1.5),
    r"cannot be \(\)": lambda: Encrypted((), 0, 1),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message):
    with pytest.raises(he.Error, match=message):
        MISTAKES[message]()


@pytest.mark.parametrize("weight", [np.nan, 1234567.89])
def test_a_weight_that_would_fail_the_call_fails_the_plan(weight):
    def score(x, weights):
        return jax.jit(bfv.FixedPoint(100).integers)(weights) @ x

    x = Encrypted((1, 4), 0, 1)
    assert bounds(lambda x: score(x, np.float32([1.5])), x) == (0, 150)
    with pytest.raises(he.PlanError):
        bounds(lambda x: score(x, np.float32([weight])), x)
