"""The operations on tags: floats judge the reference's logarithms, and it judges the kernels."""

import math

import jax
import numpy as np
import pytest
from support import REFERENCE, assert_none, differences, has_gpu, native_paths, quickly_compiled

from jax_he._diagnostics.catalogue.tags import tag_cases
from jax_he._ops import tags
from jax_he._ops.logarithms import BIT, ONE, of_bits
from jax_he._ops.tags import Step
from jax_he._runtime.words import split_on_host

CASES = {name: case for name, case in tag_cases(64, terms=5).items()}
# On a GPU, the reductions take a warp, several, or the largest block.
for degree, terms in [(2, 1), (1024, 200), (32768, 5000)][: 3 if has_gpu() else 1]:
    reductions = {n: c for n, c in tag_cases(degree, terms).items() if not n.startswith("tag")}
    CASES |= {f"{name}, N = {degree}": case for name, case in reductions.items()}


@pytest.mark.sanitize
@pytest.mark.parametrize("name", CASES)
def test_kernels_equal_the_reference(name):
    case = CASES[name]
    arrays = case.fill(firsts=range(0, 2 * len(case.operands), 2) if "sum" in name else None)
    expected = REFERENCE.run(quickly_compiled(case.run), *arrays)
    assert_none(differences(name, native_paths(), case.run, arrays, expected))


def bits(words):
    return (np.asarray(words)[..., 0].astype(np.int64) - ONE) / BIT


def with_noise(noise, key=1):
    rows = [(key, 0, *of_bits(each, each), 0) for each in np.ravel(noise)]
    return np.array(rows, np.uint32).reshape(*np.shape(noise), 5, 1)


def test_noise_adds_up_as_floats_do():
    noise = np.random.default_rng(0).uniform(0, 25, (40, 5)) + np.arange(40)[:, None] * 90
    x = with_noise(noise)
    pairs = tags.update(Step.ADD, (), x[:, 0], x[:, 1])
    np.testing.assert_allclose(bits(pairs)[:, 2], np.logaddexp2(*noise.T[:2]), atol=1e-3)
    np.testing.assert_allclose(
        bits(tags.total(x, (1,)))[:, 3], np.logaddexp2.reduce(noise, 1), atol=1e-3
    )
    weights = np.array([3, 0, 1, 65536 - 999, 20000])
    sums = tags.weighted_sum(x, tags.norm(65537, split_on_host(weights[:, None])))
    expected = np.logaddexp2.reduce(noise[:, [0, 2, 3, 4]] + np.log2([3, 1, 1000, 20000]), 1)
    np.testing.assert_allclose(bits(sums)[:, 2], expected, atol=2e-3)


def test_a_long_run_of_additions_stays_close():
    one = with_noise(4.0)
    total = jax.lax.fori_loop(1, 20_000, lambda _, x: tags.update(Step.ADD, (), x, one), one)
    assert bits(total)[2] == pytest.approx(4 + math.log2(20_000), abs=0.1)


@pytest.mark.parametrize("t", [257, 2**60 - 93])
def test_norms(t):
    centred = np.random.default_rng(1).integers(-(t // 2), t // 2, (7, 64))
    centred[0], centred[1, 1:] = t // 3, 0
    x = centred.astype(float)
    length = np.maximum(np.linalg.norm(x, axis=1), abs(x.sum(1)) / 2)
    expected = np.log2([abs(x).sum(1), length, abs(x).max(1)]).T
    np.testing.assert_allclose(bits(tags.norm(t, split_on_host(centred % t))), expected, atol=2e-3)


@pytest.mark.parametrize("garbage", [1, 2, 5, 19])
def test_garbage_in_a_few_coefficients_needs_a_margin_of_20_bits(garbage):
    """All of k uniform distances are below d with a probability of (2d)^k."""
    edge = 2**31 * 2 ** (-20 / garbage)
    distance = np.zeros((2, 1024, 1), np.uint32)
    distance[:, :garbage] = np.array([0.98 * edge, 1.02 * edge])[:, None, None]
    unknown, key = with_noise(4000.0, key=0), np.ones(1, np.uint32)
    verdicts = tags.judge(of_bits(60)[0], 3 << 29, distance, unknown, key)
    assert verdicts[:, 0].tolist() == [0, tags.Refusal.NOT_VOUCHED_FOR]
