"""Plans of linear steps, carried out on NumPy vectors and compared with the matrix itself."""

from unittest import mock

import numpy as np
import pytest
import scipy
from hypothesis import given, settings
from hypothesis import strategies as st

import jax_he as he
from jax_he import testing
from jax_he._compile.reals import choice, placements, simulation
from jax_he._compile.reals.codec import in_slots
from jax_he._compile.reals.plans import Planner, Source
from jax_he._compile.reals.positions import Placement
from jax_he._compile.reals.schedules import Hoisting, baby_stages
from jax_he._compile.reals.steps import Linear

POSITIONS, HOISTING = 32, Hoisting(7, True)


def rotated(x, step):
    return np.roll(x, -step, -1)


def gained(x, steps):
    for step in steps:
        x = x + rotated(x, step)
    return x


def carried_out(plan, operands):
    """From the sources' slots [ciphertexts, positions] to the result's."""
    total = 0
    for part, (places, own) in enumerate(plan.parts):
        x = np.concatenate([operands[k] for k in places])
        x = gained(np.array([x[own.classes == k].sum(0) for k in range(own.inputs)]), own.pools)
        babies = np.stack([rotated(x, step) for step in own.babies], 1)
        babies = babies if own.operands is None else babies[own.operands]
        diagonals = np.tile(own.diagonals(), x.shape[-1] // own.width)
        sums = (babies.reshape(-1, 1, own.shape[-1], x.shape[-1]) * diagonals).sum(2)
        total += sum(rotated(sums[:, i], step) for i, step in enumerate(own.giants))
        total = gained(total, plan.folds(part))
    return gained(total, plan.spreads)[plan.copies]


def along(axis, size, kind, random):
    """What a matrix does to one axis of an array."""
    return {
        "keep": np.eye(size),
        "sum": np.ones((1, size)),
        "mix": random.normal(size=(3, size)),
        "pool": np.kron(np.eye(-(-size // 2)), np.ones(2))[:, :size],
        "spread": np.kron(np.eye(size), np.ones((5 if axis else 2, 1))),
    }[kind]


KINDS = st.sampled_from(["keep", "sum", "mix", "pool", "spread"])


@settings(max_examples=150)
@given(
    st.tuples(st.integers(1, 9), st.integers(1, 20)),
    st.tuples(KINDS, KINDS),
    st.lists(st.booleans(), min_size=5, max_size=5),
)
def test_a_plan_computes_its_matrix(shape, kinds, flags):
    is_clean, may_spill, bands, result_bands, has_other = flags
    random = np.random.default_rng(0)
    factors = [along(axis, shape[axis], kinds[axis], random) for axis in (0, 1)]
    blocks = [np.kron(*factors)] + [random.normal(size=(1, 3))] * has_other
    blocks = [np.broadcast_to(x, (len(blocks[0]), x.shape[1])) for x in blocks]
    sources = [placements._by_shape(x, POSITIONS, bands) for x in [shape, (3,)][: len(blocks)]]
    result = placements._by_shape(tuple(map(len, factors)), POSITIONS, result_bands)
    step = Linear((0, 1), scipy.sparse.csr_array(np.hstack(blocks)), np.zeros(len(blocks[0])))
    plan = Planner(step, [Source(x, is_clean) for x in sources], may_spill, HOISTING).plan(result)

    values = [random.normal(size=x.shape[1]) for x in blocks]
    operands = []
    for x, own in zip(values, sources, strict=True):
        slots, used = (in_slots(own, y[None, None], POSITIONS)[0] for y in (x, np.ones_like(x)))
        operands.append(np.where(used, slots, 0 if is_clean else 99))
    actual, expected = carried_out(plan, operands), step.matrix @ np.concatenate(values)
    wanted, used = (in_slots(result, y[None, None], POSITIONS)[0] for y in (expected, expected**0))
    assert may_spill or plan.is_clean
    np.testing.assert_allclose(actual * (1 if plan.is_clean else used), wanted, atol=1e-9)


@pytest.mark.parametrize("axis", [0, 1])
def test_sums_and_broadcasts_of_a_large_matrix_take_few_rotations(axis):
    """Of 16 x 30 numbers, in 15 ciphertexts. Rotating each of those would take 60 or 75."""
    factors = [np.eye(16), np.eye(30)]
    factors[axis] = np.ones((1, len(factors[axis])))
    sums = scipy.sparse.csr_array(np.kron(*factors))
    matrix = placements._by_shape((16, 30), POSITIONS, True)
    vector = Placement(np.arange(30), 32) if axis == 0 else Placement(np.arange(0, 32, 2), 32)
    for own, source, result in ((sums, matrix, vector), (sums.T.tocsr(), vector, matrix)):
        step = Linear((0,), own, np.zeros(own.shape[0]))
        plan = Planner(step, [Source(source, True)], True, HOISTING).plan(result)
        assert plan.cost.switches <= (20, 2)[axis]


def test_a_client_s_rotations_save_diagonals():
    random = np.random.default_rng(0)
    step = Linear((0,), scipy.sparse.csr_array(random.normal(size=(8, 8))), np.zeros(8))
    source, x = Placement(np.arange(8), 8, (0, 2, 4, 6)), random.normal(size=8)
    plan = Planner(step, [Source(source, True)], False, HOISTING).plan(Placement(np.arange(8), 8))
    actual = carried_out(plan, [in_slots(source, x[None, None], POSITIONS)[0]])
    np.testing.assert_allclose(actual[0], np.tile(step.matrix @ x, 4))
    assert plan.diagonals == 2


def run_in_slots(program, x):
    """One lane of each ciphertext, with whatever its unused positions come to hold."""
    layout, codec = program._circuit.layout, program.spec._codec
    positions, registers = layout.params.slots // layout.lanes, []

    def placed(i, values):
        return in_slots(layout.placements[i], values[None, None], positions)[0]

    for i, step in enumerate(layout.steps):
        operands = [registers[k] for k in step.sources]
        if isinstance(step, Linear):
            own = placed(i, step.bias) + (carried_out(layout.plans[i], operands) if operands else 0)
        elif operands:
            own = simulation.applied(step, operands, 0)
        else:
            own = placed(i, codec.normalised([x[None]])[0][0])
        if getattr(step, "guard", 0):
            assert not (
                operands[0] * (placed(i, np.ones(len(layout.placements[i].index))) == 0)
            ).any()
        registers.append(own)
    return registers[-1], placed(-1, program.simulate(x[None]).ravel() / codec.result_units[0])


@pytest.mark.slow
@settings(max_examples=25)
@given(testing.functions(max_nonlinear=3), st.sampled_from([1, 2, 8]))
def test_random_functions_in_slots(function, lanes):
    samples = np.random.default_rng(0).uniform(-1, 1, (64, *function.shape))
    with mock.patch.object(choice, "lane_counts", lambda *_: [lanes]):
        program = he.compile(function, he.Private(samples), batch=2 * lanes, security=None)
    np.testing.assert_allclose(*run_in_slots(program, samples[0]), atol=1e-7)
    # Loading plans each step again, and must come to the same keys.
    assert (
        he.load(he.dumps(program), security=None).spec._codec.rotations
        == program.spec._codec.rotations
    )


@given(st.sets(st.integers(0, 4095), min_size=1, max_size=12))
def test_stages_reach_every_baby_step(babies):
    stages = baby_stages(sorted(babies), 7)
    reached = {0}
    for stage in stages:
        reached = {start + step for start in reached for step in stage}
    assert babies <= reached and all(len(stage) <= 8 for stage in stages)
