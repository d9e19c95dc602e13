"""The CUDA kernels for long integers against the CPU's, as test_cuda.py has it for the others."""

import operator
import random

import jax
import pytest
from support import CPU, assert_none, cases, differences, has_gpu
from support.launches import NO_GRAPHS
from support.sweeps import CAPTURE, CARRY_LENGTHS, CONVOLUTION_SHAPES, sweep

from jax_he import bigint


@pytest.mark.parametrize("lengths", CARRY_LENGTHS, ids=str)
def test_carries(paths, lengths):
    assert_none(sweep(paths[:1], cases.carry_cases(*lengths)))


def test_carries_through_more_tiles_than_a_block_has_threads(paths):
    assert_none(sweep(paths[:1], cases.carry_cases(70_000, 70_000)))


@pytest.mark.parametrize("shape", [*CONVOLUTION_SHAPES, (1, 3, 32768), (9, 4, 131072)], ids=str)
def test_convolutions(paths, shape):
    batch = 7 if shape[2] <= 32768 else 2
    assert_none(sweep(paths[:1], cases.convolution_cases(*shape, batch)))


def test_more_integers_than_a_grid_axis_holds(paths):
    batch = 2**16 + 3
    named = cases.carry_cases(3, 2, ((batch,), (batch,))) | cases.convolution_cases(3, 3, 2, batch)
    assert_none(sweep(paths[:1], named))


@pytest.mark.parametrize("log_bits", [20, 24])
def test_products_of_all_ones_and_of_random_words(paths, log_bits):
    bits = 1 << log_bits
    x = jax.device_get(bigint.from_int([(1 << bits) - 1, random.Random(bits).getrandbits(bits)]))
    lines = []
    for name, a, b in [("squares", x, x), ("a shared factor", x, x[0])]:
        lines += differences(name, paths, operator.mul, [a, b], CPU.run(operator.mul, a, b))
    assert_none(lines)


def test_replayed_graphs(paths):
    """Each run finds the last one's carry statuses in its scratch."""
    named = cases.carry_cases(1000, 1000) | cases.convolution_cases(3, 4, 256)

    def everything(operands):
        return [case.run(*operands[name]) for name, case in named.items()]

    captured, lines = jax.jit(everything, compiler_options=CAPTURE), []
    for seed in range(4):  # XLA warms up, records, and only then replays.
        operands = {
            name: case.fill(seed, [seed] * len(case.operands)) for name, case in named.items()
        }
        expected = CPU.run(everything, operands)
        lines += differences(f"run {seed}", paths[:1], captured, [operands], expected)
    assert_none(lines)


@pytest.mark.parametrize("options", [CAPTURE, NO_GRAPHS])
def test_xla_reads_no_result_before_it_is_written(paths, options):
    """Here one of XLA's kernels follows one of ours, and loads ahead of its wait for that."""
    d, generator = 2**89 - 1, random.Random(0)
    values = [generator.getrandbits(64) for _ in range(400)]
    modulus, xs = bigint.Modulus(d), [bigint.from_int(value, 64) for value in values]
    square = jax.jit(lambda modulus, x: modulus.multiply(x, x), compiler_options=options)
    long = bigint.from_int([2**2**22 - 1] * (64 if has_gpu() else 1))
    results = []
    for i, x in enumerate(xs):
        if i % 10 == 0:  # Kernels overlap only if they queue up.
            long * long
        results.append(square(modulus, x))
    assert list(map(bigint.to_int, results)) == [value**2 % d for value in values]


@pytest.mark.sanitize
@pytest.mark.parametrize(("lengths", "shape"), [((30, 3), (1, 3, 8)), ((600, 505), (5, 4, 128))])
def test_each_kind_of_long_integer_kernel(paths, lengths, shape):
    assert_none(sweep(paths[:1], cases.carry_cases(*lengths) | cases.convolution_cases(*shape)))
