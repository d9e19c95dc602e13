"""The CUDA matrix product against the CPU's, in each tiling of the tensor cores and in integers."""

import functools

import pytest
from support import assert_none, cases, launches
from support.sweeps import sweep

import jax_he as he
from jax_he._ops import ring
from jax_he._runtime.backend import Avoid

# Outputs, inputs, polynomials and N.
TILINGS = [
    (3, 3, 3, 128),
    (5, 7, 9, 32),  # a block with idle warps
    (1, 601, 1, 256),  # this and the next three take several chunks, the last one short
    (7, 270, 3, 64),
    (10, 170, 1, 512),
    (29, 145, 2, 256),  # two bands, the second short
]


def required(_, path):
    in_bytes = launches.card().tensor_cores and not path.avoid & Avoid.FUSION
    return {"tensor_core_matrix" if in_bytes else "integer_matrix"}


def compare(chosen, shape, weights_batch=(), batch=(), bits=(60, 30, 49)):
    outputs, inputs, count, degree = shape
    primes = he.primes(degree, bits)
    weights = cases.Operand(weights_batch, (outputs, inputs, len(primes)), primes)
    case = cases.Case(
        functools.partial(ring.matrix_product, cases.basis_of(degree, primes)),
        [weights, cases.polys(batch, (inputs, count), primes, degree)],
    )
    name = f"{shape}, batches {weights_batch} and {batch}"
    # The first path takes the tensor cores, and the last avoids them.
    return sweep([chosen[0], chosen[-1]], {name: case}, required=required)


@pytest.mark.sanitize
def test_each_tiling(paths):
    """A batch of two is one random element and one that is q - 1 throughout."""
    assert_none([line for shape in TILINGS for line in compare(paths, shape, (2,), (2,))])


def test_broadcast_operands(paths):
    lines = compare(paths, (9, 9, 1, 256), batch=(7,))
    lines += compare(paths, (70, 2, 1, 128), weights_batch=(7,))
    assert_none(lines + compare(paths, (13, 20, 2, 64), (3, 1), (4,)))


@pytest.mark.parametrize("shape", [(3, 3, 3, 2**17), (7, 7, 1, 2**17), (18, 180, 5, 4096)])
def test_blocks_that_go_on_to_further_coefficients(paths, shape):
    assert_none(compare(paths, shape, bits=(60, 43)))
