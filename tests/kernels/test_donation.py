"""A transform needs no second buffer, whether or not its input is donated."""

import jax
import numpy as np
import pytest
from support import same_bits

import jax_he as he


@pytest.mark.parametrize("donate", [(), (0,)])
@pytest.mark.parametrize(
    ("function", "degree", "bits"),
    [
        pytest.param(function, degree, bits, marks=[] if i == j else pytest.mark.slow)
        for i, function in enumerate([he.ntt, he.intt, jax.vmap(he.ntt)])
        for j, (degree, bits) in enumerate([(32768, 60), (4096, 49), (64, 30)])
    ],
)
def test_transforms_copy_nothing(function, degree, bits, donate):
    ring = he.Ring(degree, he.primes(degree, [bits]))
    residues = np.random.default_rng(0).integers(0, ring.moduli[0], (24, 1, degree))
    poly = he.Poly(ring, residues, ntt_form=function is he.intt)
    expected, (words,) = function(poly), jax.tree.leaves(poly)
    address = words.unsafe_buffer_pointer()

    program = jax.jit(function, donate_argnums=donate).lower(poly).compile()
    assert program.memory_analysis().temp_size_in_bytes < words.nbytes // 2
    result = program(poly)

    assert same_bits(result, expected)
    if donate:
        assert jax.tree.leaves(result)[0].unsafe_buffer_pointer() == address
    else:
        assert np.array_equal(poly.residues, residues)
