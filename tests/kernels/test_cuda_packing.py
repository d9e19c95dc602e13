"""The CUDA kernels that pack and unpack, against the CPU's."""

import jax
import numpy as np
import pytest
from support import CPU, assert_none, cases, differences
from support.sweeps import CAPTURE, PACKINGS, sweep

from jax_he._ops import packing
from jax_he._ops.packing import Packing


@pytest.mark.sanitize
@pytest.mark.parametrize("name", PACKINGS)
def test_each_packing(paths, name):
    assert_none(sweep(paths[:1], cases.packing_cases(*PACKINGS[name])))


def test_rows_of_the_largest_degree(paths):
    rows = Packing.tight(1 << 17, [2**60 - 93, 2**41 + 1, 3])
    assert_none(sweep(paths[:1], cases.packing_cases(rows, count=4, batch=2)))


def test_a_replayed_graph_clears_the_fault(paths):
    case = cases.packing_cases(*PACKINGS["whole words"], batch=1)["unpack"]
    captured, lines = jax.jit(case.run, compiler_options=CAPTURE), []
    for run in range(6):  # all ones, and all zeros
        arrays = case.fill(run, [6 if run % 2 else 1])
        lines += differences(f"run {run}", paths[:1], captured, arrays, CPU.run(case.run, *arrays))
    assert_none(lines)


@pytest.mark.sanitize
def test_a_senseless_layout_reaches_no_other_memory(paths):
    """Only a sanitizer sees a stray access. Here the words beyond a count must still be zero."""
    random = np.random.default_rng(0)
    layouts = random.integers(2**64, size=(64, 129, 3), dtype=np.uint64)
    layouts >>= random.integers(64, size=layouts.shape, dtype=np.uint64)
    layouts[:, 0, 2] %= 100
    words, layouts_in_words = np.full((100, 2), 2**32 - 1, np.uint32), layouts[..., None].view("u4")

    def both(words, layouts):
        return packing.pack(words, layouts) + packing.unpack(2, words.reshape(-1, 1), layouts)

    expected = CPU.run(both, words, layouts_in_words)
    assert not expected[2][np.arange(100) >= layouts[:, 0, 2:]].any()
    # Where rows overlap, what is packed depends on how threads share the words.
    found = paths[0].run(both, words, layouts_in_words)
    assert all(map(np.array_equal, found[2:], expected[2:]))
