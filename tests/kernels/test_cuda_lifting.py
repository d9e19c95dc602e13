"""Key switching with a lifted key against the CPU's kernels, which never lift one."""

import functools
import math

import numpy as np
import pytest
from support import CPU, assert_none, cases, chain, launches
from support.sweeps import LIFTED_CHAINS, SWITCHES, lifted_cases, sweep

import jax_he as he
from jax_he import bfv
from jax_he._ops import rlwe


def sweep_lifted(paths, degree, name, more=1, names=SWITCHES, lifts=True):
    bits, special, limbs = LIFTED_CHAINS[name]
    required = launches.of_scheme(chain(degree, bits, [special]), limbs, lifts=lifts)
    return sweep(paths, lifted_cases(degree, name, more), names, required=required)


def largest_sums(bits, count):
    """Every gadget digit is q - 1, and every coefficient of the key half of any group's product."""
    degree, scheme = 256, chain(256, [bits] * count, [bits])
    ring, batch = he.Ring(degree, scheme.basis.moduli), 40
    half = he.Poly.from_integers(ring, [math.prod(ring.moduli) // 2] * degree)
    minus_one = he.Poly.from_integers(he.Ring(degree, scheme.moduli), [-1] * degree)
    x, key = np.asarray(minus_one._words), np.asarray(he.ntt(half)._words)
    operands = [np.tile(x, (batch, 3, 1, 1, 1)), np.tile(key, (count, 2, 1, 1, 1))]
    return functools.partial(rlwe.key_switch, scheme), operands


@pytest.mark.parametrize("name", LIFTED_CHAINS)
@pytest.mark.parametrize("degree", [32, 256, 4096])
def test_lifted_keys(paths, degree, name):
    names = [*SWITCHES, "swap rows, batched keys"]
    assert_none(sweep_lifted(paths[:2], degree, name, degree // 256, names))


@pytest.mark.parametrize(("bits", "count"), [(46, 14), (55, 29)])
def test_the_largest_sums_fit(paths, bits, count):
    """In these chains they come to 0.44 of the auxiliary product."""
    switch, operands = largest_sums(bits, count)
    expected = CPU.run(switch, *operands)

    def required(path):
        return {"lifted_key_product"} if launches.uses_floats(path) else set()

    assert_none(launches.compare("switch", paths[0], switch, operands, expected, required))


@pytest.mark.parametrize("seals", [False, True], ids=["preset", "SEAL's"])
def test_the_largest_standard_chains(paths, seals):
    scheme = chain(32768, [55] * 15, [56]) if seals else bfv.Parameters.preset(32768, 65537)._chain
    named = cases.evaluation_cases(scheme, 65537, len(scheme.moduli), 23)
    required = launches.of_scheme(scheme, lifts=True)
    assert_none(sweep([paths[0], paths[3]], named, ["rotate", "multiply"], required=required))


@pytest.mark.parametrize(("rows", "lifting"), [(900, []), (1700, SWITCHES[:2]), (3000, SWITCHES)])
def test_scratch_for_no_lifted_key_or_few_elements(paths, little_scratch, rows, lifting):
    little_scratch(8 * 256 * rows)
    lines = []
    for name in SWITCHES:
        lines += sweep_lifted(paths[:1], 256, "whole groups", 40, [name], lifts=name in lifting)
    assert_none(lines)


@pytest.mark.parametrize("name", LIFTED_CHAINS)
def test_the_key_is_lifted_from_the_least_batch_on(paths, name):
    """A card with slow FP64 never lifts one."""
    lines = sweep_lifted(paths[:1], 256, name, more=-1, lifts=False)
    assert_none(lines + sweep_lifted(paths[:1], 256, name, more=0))


@pytest.mark.sanitize
def test_each_kind_of_kernel(paths):
    lines = sweep_lifted(paths[:1], 64, "whole groups")
    assert_none(lines + sweep_lifted(paths[:1], 128, "more sums than digits"))
