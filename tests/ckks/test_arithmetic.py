"""Operators, levels and scales, against NumPy."""

import fractions
import itertools
import operator

import jax
import numpy as np
import pytest
from support import rng, same_bits, toy_parameters
from support.reals import Client, parameters, toy

import jax_he as he
from jax_he import bfv, ckks
from jax_he._ring.poly import Poly, Ring


@pytest.fixture(scope="module")
def client():
    return toy()


def test_slots_are_values_at_powers_of_three(client):
    """The polynomial inside is read with Python's integers, and evaluated term by term."""
    params, z = client.params, client.values(complex=True)
    factor = he.ntt(ckks.encode(params, z))
    poly = Poly._make(ring=Ring(32, params.moduli), ntt_form=True, _words=factor._words)
    coefficients = he.intt(poly).to_integers(signed=True).astype(float) / factor.scale
    roots = np.exp(1j * np.pi / 32 * np.array([pow(3, j, 64) for j in range(16)]))
    np.testing.assert_allclose(np.polyval(coefficients[::-1], roots), z, 0, 1e-11)


@pytest.mark.parametrize(
    "values",
    [
        [0.1, -2],
        0.1,
        np.float32([0.5]),
        [True],
        [fractions.Fraction(1, 3)],
        [1j, 0.1],
        range(3),
        [],
    ],
    ids=repr,
)
def test_encoding_keeps_every_bit_and_pads_with_zeros(client, values, x64):
    wanted = np.atleast_1d(np.array(values, complex))
    slots = np.asarray(ckks.decode(ckks.encode(client.params, values), complex=True))
    assert slots.dtype == np.complex128
    np.testing.assert_array_equal(slots, np.r_[wanted, np.zeros(16 - len(wanted))])


def test_both_keys_and_a_seed_encrypt(client):
    z = client.values(complex=True)
    pt = ckks.encode(client.params, z)
    for ct in (ckks.encrypt(client.sk, pt), ckks.encrypt_seeded(client.sk, pt).expand()):
        assert (ct.level, ct.size, ct.ntt_form) == (4, 2, True)
        client.check(ct, z)
        client.check(he.intt(ct), z)


def test_one_rng_gives_each_scheme_its_own_secret():
    integers = toy_parameters(32, (60, 40, 40, 40), (60,))
    first, second = bfv.secret_key(integers, rng=rng()), ckks.secret_key(parameters(), rng=rng())
    assert not np.array_equal(first._words, second._words)
    assert same_bits(second, ckks.secret_key(parameters(), rng=rng()))


EXPRESSIONS = {
    "x + y - 0.25": 0,
    "1j - x": 0,
    "3 * x - y * -2": 0,
    "0.3 * x + y": 1,
    "2.0 * x": 1,
    "x / 4": 1,
    "(2 - 1j) * x + 1j": 1,
    "x * y": 1,
    "x * y + x - 1.5": 1,
    "(x * y) * 0.5 + y": 2,
    "x**3 + y": 2,
    "x**4 - x**3 + x**2 + 0.5 * x": 2,
    "0.5 + 0.197 * x - 0.004 * x**3": 3,
    "(0.5 * (0.5 * (0.5 * x))) + y": 3,
    "(0.5 * (0.5 * x)) * y + x * y": 3,
}


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_operands_align_themselves(client, expression):
    a, b = client.values(2)
    result = eval(expression, {"x": client.encrypt(a), "y": client.encrypt(b)})
    client.check(result, eval(expression, {"x": a, "y": b}))
    assert client.params.depth - result._levels_left == EXPRESSIONS[expression]


def test_any_two_levels_add_and_multiply_on_the_levels_own_scales(client):
    a, b = client.values(2)
    xs, ys = ([ckks.mod_switch(client.encrypt(v), to) for to in (4, 3, 2)] for v in (a, b))
    scales = {x.level: x.scale for x in xs} | {1: 2.0**40}
    for x, y in itertools.product(xs, ys):
        total, product = x - y, ckks.multiply(x, y, client.keys)
        assert total.level == product.level + 1 == min(x.level, y.level)
        assert (total.scale, product.scale) == (scales[total.level], scales[product.level])
        client.check(total, a - b)
        client.check(product, a * b)


def test_multiply_is_its_three_steps(client):
    x, y = client.encrypt(client.values()), client.encrypt(client.values(seed=1))
    in_steps = ckks.rescale(ckks.relinearize(x * y, client.keys))
    assert same_bits(ckks.multiply(x, y, client.keys), in_steps)
    assert ckks.rescale(in_steps) is in_steps


def test_plaintexts_serve_every_level(client):
    a, b = client.values(2, complex=True)
    pt, x = ckks.encode(client.params, b), client.encrypt(a)
    for ct, factor in itertools.product([x, ckks.mod_switch(x, 2)], [pt, he.ntt(pt)]):
        client.check(ct * factor - pt, a * b - b)
    np.testing.assert_array_equal(ckks.decode(he.intt(he.ntt(pt)), complex=True), b)


def test_batches_take_arrays_and_matrices(client):
    a, matrix = client.values(3), client.values(2, complex=True)[:, :3]
    xs, weights = client.encrypt(a), matrix[0].real
    client.check(xs * weights + weights, (a + 1) * weights[:, None])
    client.check(matrix @ xs, matrix @ a)
    client.check(xs @ weights, weights @ a)
    client.check(np.array([1, -2, 3]) @ xs, [1, -2, 3] @ a)
    assert (np.array([1, -2, 3]) @ xs).level == 4


def test_inner_products_rescale_once(client):
    a, b = client.values(2, 3)
    xs, ys = client.encrypt(a), client.encrypt(b)
    for other in (ys, ckks.encode(client.params, b)):
        total = ckks.inner_product(xs, other, client.keys)
        assert (total.level, total.size) == (3, 2)
        client.check(total, (a * b).sum(0))


def test_joining_aligns_levels(client):
    a = client.values()
    x = client.encrypt(a)
    client.check(he.stack([x, 0.5 * x, ckks.relinearize(x * x, client.keys)]), [a, a / 2, a * a])
    client.check(he.where(np.array([True, False]), x, 0.5 * x), [a, a / 2])


def test_known_and_traced_constants_give_the_same_words(client):
    x = client.encrypt(client.values())
    for operation, number in [
        (operator.add, np.float32(0.3)),
        (operator.mul, np.complex64(3 - 1j)),
    ]:
        assert np.array_equal(operation(x, number)._words, jax.jit(operation)(x, number)._words)


def test_scales_that_differ_at_one_level_cost_a_level(client):
    a = client.values()
    x = client.encrypt(a)
    other = x._replace(scale=1.25 * x.scale)  # as a ciphertext from SEAL may have
    client.check(x + other, 1.8 * a)
    client.check(ckks.multiply(x, other, client.keys), 0.8 * a * a)
    assert (x + other)._levels_left == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "params",
    [
        ckks.Parameters.preset(4096, scale_bits=27),
        ckks.Parameters.preset(16384, 2, scale_bits=55),
        ckks.Parameters.preset(65536, 8),
        parameters(8, [60] + [40] * 123, [45] * 4),
    ],
    ids=lambda params: f"N={params.degree}",
)
def test_other_sizes(params):
    client = Client(params)
    a = client.values()
    x = client.encrypt(a)
    result = ckks.rotate(ckks.multiply(x, x, client.keys), 1, client.keys)
    noise = params.degree**1.5 if len(params.special_moduli) == 1 else params.degree
    client.check(result, np.roll(a * a, -1), 1e-14 + 30 * noise / params.scale)
