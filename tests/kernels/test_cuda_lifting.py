"""Key switching with a lifted key against the CPU's kernels, which never lift one."""

import functools
import math

import numpy as np
import pytest
from support import CPU, assert_none, cases, chain, differences, has_gpu

import jax_he as he
from jax_he import bfv
from jax_he._ops import rlwe
from jax_he._runtime import backend
from jax_he._runtime.words import Table
from kernels import test_cuda
from kernels.test_cuda import sweep

paths, little_scratch = test_cuda.paths, test_cuda.little_scratch

# The bits of the moduli, those of the special one, and the level.
CHAINS = {
    "whole groups": ([55] * 15, 56, 15),
    "49-bit": ([49] * 17, 49, 17),
    "lower level": ([55] * 15, 56, 9),
    "more sums than digits": ([60] * 7, 60, 7),
    "mixed, the special prime alone": ([60, 25, 50, 60, 30, 60, 49, 60, 58], 40, 9),
    "most primes": ([60] * 29, 60, 29),
}
SWITCHES = ["relinearize", "rotate", "multiply"]


def lifted_cases(degree, name, more=1):
    """In a batch of so many `more` than the least for which the key is lifted."""
    bits, special, limbs = CHAINS[name]
    scheme = chain(degree, bits, [special])
    batch = scheme.plan_lifting(limbs).attributes["lifted_batch"] + more
    return cases.evaluation_cases(scheme, 65537, limbs, batch)


def largest_sums(bits, count):
    """Every digit is q - 1, and every coefficient of the key half of any group's product."""
    degree, scheme = 256, chain(256, [bits] * count, [bits])
    ring, batch = he.Ring(degree, scheme.basis.moduli), 40
    half = he.Poly.from_integers(ring, [math.prod(ring.moduli) // 2] * degree)
    minus_one = he.Poly.from_integers(he.Ring(degree, scheme.moduli), [-1] * degree)
    x, key = np.asarray(minus_one._words), np.asarray(he.ntt(half)._words)
    operands = [np.tile(x, (batch, 3, 1, 1, 1)), np.tile(key, (count, 2, 1, 1, 1))]
    return functools.partial(rlwe.key_switch, scheme), operands


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize("degree", [32, 256, 4096])
def test_lifted_keys(paths, degree, name):
    named = lifted_cases(degree, name, more=degree // 256)
    assert_none(sweep(paths[:2], named, [*SWITCHES, "swap rows, batched keys"]))


@pytest.mark.parametrize(("bits", "count"), [(46, 14), (55, 29)])
def test_the_largest_sums_fit(paths, bits, count):
    """In these chains they come to 0.44 of the auxiliary product."""
    switch, operands = largest_sums(bits, count)
    assert_none(differences("switch", paths[:1], switch, operands, CPU.run(switch, *operands)))


@pytest.mark.parametrize("seals", [False, True], ids=["preset", "SEAL's"])
def test_the_largest_standard_chains(paths, seals):
    scheme = chain(32768, [55] * 15, [56]) if seals else bfv.Parameters.preset(32768, 65537)._chain
    named = cases.evaluation_cases(scheme, 65537, len(scheme.moduli), 23)
    assert_none(sweep([paths[0], paths[3]], named, ["rotate", "multiply"]))


@pytest.mark.parametrize("rows", [900, 1700, 3000])
def test_scratch_for_no_lifted_key_or_few_elements(paths, little_scratch, rows):
    little_scratch(8 * 256 * rows)
    assert_none(sweep(paths[:1], lifted_cases(256, "whole groups", more=40), SWITCHES))


@pytest.mark.parametrize("name", CHAINS)
def test_the_key_is_lifted_from_the_planned_batch_on(paths, monkeypatch, name):
    """A spoilt table shows which calls use it. A card with slow FP64 never does."""
    if not has_gpu():
        pytest.skip("only the CUDA kernels lift keys")
    plan = rlwe.Chain.plan_lifting

    def spoilt(scheme, limbs):
        lifted = plan(scheme, limbs)
        lower = cases.to_integers(lifted.tables[1].words).tolist()
        return lifted._replace(tables=[lifted.tables[0], Table([*lower[:-1], lower[-1] ^ 1])])

    monkeypatch.setattr(rlwe.Chain, "plan_lifting", spoilt)
    assert_none(sweep(paths[:1], lifted_cases(256, name, more=-1), SWITCHES))
    wrong = sweep(paths[:1], lifted_cases(256, name, more=0), SWITCHES)
    assert len(wrong) == (len(SWITCHES) if backend.prefers_float64() else 0), wrong


@pytest.mark.sanitize
def test_each_kind_of_kernel(paths):
    lines = sweep(paths[:1], lifted_cases(64, "whole groups"), SWITCHES)
    assert_none(lines + sweep(paths[:1], lifted_cases(128, "more sums than digits"), SWITCHES))
