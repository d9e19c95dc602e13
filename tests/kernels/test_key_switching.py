"""ModUp, key product and ModDown put together. test_operations.py judges each by itself."""

import dataclasses
import functools
import math
from unittest import mock

import jax
import numpy as np
import pytest
from support import (
    CPU,
    assert_none,
    cases,
    chain,
    differences,
    native_paths,
    oracle,
)

from jax_he._ops import hoisting, key_switching, ring, rlwe
from jax_he._runtime.words import split_on_host

HYBRID = chain(8, [55, 45, 36, 60, 40], [60, 59])

IN_STEPS = {rlwe.key_switch: rlwe.key_switch_in_steps, hoisting.switch: hoisting.switch_in_steps}


@pytest.mark.parametrize(
    ("scheme", "limbs"),
    [
        pytest.param(HYBRID, 3, id="two special primes, lower level"),
        pytest.param(
            chain(4096, [49, 36], [50]), 2, id="one special prime", marks=pytest.mark.slow
        ),
        pytest.param(chain(512, [60] * 7, [60] * 3), 7, id="three", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("name", ["relinearize", "rotate", "rotate hoisted"])
def test_a_fused_switch_is_its_three_steps(scheme, limbs, name):
    case = cases.evaluation_cases(scheme, 65537, limbs)[name]
    steps = functools.partial(IN_STEPS[case.run.func], *case.run.args, **case.run.keywords)
    arrays = case.fill()
    fused = CPU.run(case.run, *arrays)
    assert_none(differences(name, native_paths(), jax.jit(steps), arrays, fused))


@pytest.mark.parametrize(
    ("width", "name"), [(1, "rotate"), (3, "rotate hoisted, batched keys"), (5, "multiply")]
)
def test_switches_take_digits_of_any_width(width, name):
    case = cases.evaluation_cases(dataclasses.replace(HYBRID, digit_width=width), 2, 4)[name]
    arrays = case.fill()
    result = jax.jit(case.run)(*arrays)
    np.testing.assert_array_equal(cases.to_integers(result), case.by_definition(arrays))


def transformed(poly, primes):
    return split_on_host(oracle.ntt(oracle.residues(poly, primes), primes).astype(np.uint64))


def switching_key(scheme, secret, other, generator):
    """Pair d decrypts under the secret to P * g_d * other, plus an error of at most 1."""
    modulus, pairs = math.prod(scheme.moduli), []
    for digit in map(math.prod, scheme.digits(len(scheme.moduli))):
        gadget = modulus // digit * pow(modulus // digit, -1, digit)
        mask = oracle.integers([int.from_bytes(generator.bytes(64)) for _ in secret])
        error = generator.integers(-1, 2, len(secret)).astype(object)
        payload = math.prod(scheme.special) * gadget * other
        pairs.append([payload + error - oracle.product(mask, secret), mask])
    return oracle.integers(pairs)


@pytest.mark.parametrize("width", [1, 2])
def test_double_hoisting_in_ntt_form(width):
    """One ModUp and one ModDown serve a sum of rotations."""
    scheme, limbs, elements = dataclasses.replace(HYBRID, digit_width=width), 3, (3, 5, 15)
    primes, working = scheme.moduli[:limbs], scheme.working_basis(limbs)
    generator, modulus = np.random.default_rng(0), math.prod(primes)
    secret = generator.integers(-1, 2, scheme.degree).astype(object)
    poly = oracle.integers([int.from_bytes(generator.bytes(32)) % modulus for _ in secret])
    # The automorphism comes after the key product, so each key switches to the secret's preimage.
    preimages = [oracle.substitute(secret, pow(e, -1, 2 * scheme.degree)) for e in elements]
    keys = [switching_key(scheme, preimage, secret, generator) for preimage in preimages]

    @jax.jit
    def sum_of_rotations(x, keys):
        digits = key_switching.mod_up(scheme, x, transformed=True)
        products = key_switching.key_product(scheme, digits, keys, transformed=True)
        moved = [
            ring.automorphism(working, product, element, transformed=True)
            for product, element in zip(products, elements, strict=True)
        ]
        total = functools.reduce(functools.partial(ring.add, working), moved)
        return key_switching.mod_down(scheme.basis, total, scheme.special, transformed=True)

    words = sum_of_rotations(
        transformed(poly, primes), transformed(np.stack(keys), scheme.basis.moduli)
    )
    pair = oracle.combine(oracle.intt(cases.to_integers(words), primes), primes)

    digits = oracle.gadget_digits(poly, primes, width)
    products = [oracle.key_product(digits, key) for key in keys]
    exact = oracle.divide(sum(map(oracle.substitute, products, elements)), scheme.special)
    assert pair.tolist() == (exact % modulus).tolist()

    # P dwarfs the digits, so what is left is ModDown's rounding, under 2 in each coefficient.
    wanted = sum(oracle.substitute(oracle.product(poly, secret), e) for e in elements)
    noise = oracle.centred(oracle.phase(pair, [secret]) - wanted, modulus)
    assert abs(noise).max() <= 2 * (scheme.degree + 1)


def test_mod_down_in_ntt_form_transforms_back_only_the_dropped_rows():
    case = cases.key_switching_cases(HYBRID, 5)["mod down, NTT form"]
    with mock.patch.object(ring, "inverse", wraps=ring.inverse) as inverse:
        jax.eval_shape(case.run, *case.fill())
    assert [call.args[1].shape[-3] for call in inverse.call_args_list] == [len(HYBRID.special)]
