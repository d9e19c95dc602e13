"""Hoisting, NTT forms, inner products, matrices and polynomials, against clear arithmetic."""

import functools
from unittest import mock

import jax
import numpy as np
import pytest
from support import Client, oracle, same_bits, slow, toy, toy_parameters
from support.forgery import Forgery

import jax_he as he
from jax_he import bfv, seal
from jax_he._ops import hoisting

DEGREE = 16


@functools.cache
def every_key():
    return bfv.evaluation_keys(toy().sk, elements=range(3, 2 * DEGREE, 2))


def rolled(values, steps):
    return np.roll(values.reshape(*values.shape[:-1], 2, -1), -steps, -1).reshape(values.shape)


def encode(values):
    return bfv.encode(toy().params, values)


def assert_holds(ct, expected, client=None):
    client = client or toy()
    np.testing.assert_array_equal(client.decrypt(ct), client.wrap(expected))


def test_hoisted_rotations(monkeypatch):
    monkeypatch.setattr(hoisting, "MAX_KEYS", 4)
    client, steps = toy(), [1, 2, 3, -1, 5, 0, 1]
    values = client.values(2)
    x, expected = client.encrypt(values), np.stack([rolled(values, s) for s in steps], 1)
    hoisted = bfv.rotate(x, steps, every_key())
    assert_holds(hoisted, expected)
    assert client.budget(hoisted).min() >= client.budget(bfv.rotate(x, 1, every_key())).min() - 2
    assert_holds(bfv.rotate(x, np.array(steps), client.keys), expected)  # 3, -1 and 5 are composed
    assert bfv.rotate(x, [], client.keys).shape == (2, 0)


@pytest.mark.slow
def test_hoisting_with_more_keys_and_digits_than_a_call_sums_at_once():
    client = Client(toy_parameters(128, [49] * 10))
    values, steps = client.values(), range(1, hoisting.MAX_KEYS + 2)
    rotated = bfv.rotate(client.encrypt(values), steps, bfv.evaluation_keys(client.sk, steps))
    assert_holds(rotated, np.stack([rolled(values, s) for s in steps]), client)


def test_automorphisms_and_shifts_act_on_the_message():
    client, values = toy(), toy().values()
    x = bfv.encrypt(client.pk, bfv.encode_coefficients(client.params, values))

    def message(ct):
        return bfv.decode_coefficients(bfv.decrypt(client.sk, ct)).tolist()

    expected = [oracle.substitute(values, element).tolist() for element in (5, 31, 1)]
    assert message(bfv.automorphism(x, 5, client.keys)) == expected[0]
    assert message(bfv.automorphism(x, [5, -1, 33], every_key())) == expected
    for form in (x, he.ntt(x)):
        shifted = he.monomial_shift(form, 3)
        assert message(shifted) == [*-values[-3:], *values[:-3]]
        assert client.budget(shifted) == client.budget(x)


def test_linear_operations_give_the_same_bits_in_either_form():
    client = toy()
    x, pt = client.encrypt(client.values(2)), encode(client.values(seed=1))

    def circuit(x, factor):
        return (np.array([[1, -2], [0, 0]]) @ (factor * x - 3 * x + pt) - 5).sum(0) + -x

    expected = circuit(x, pt)
    assert same_bits(circuit(x, he.ntt(pt)), expected)
    for factor in (pt, he.ntt(pt)):
        assert same_bits(circuit(he.ntt(x), factor), he.ntt(expected))
    assert_holds(he.ntt(expected), client.decrypt(expected))
    low = bfv.mod_switch(x)
    assert same_bits([low * he.ntt(pt), low * he.ntt(pt, level=2)], [low * pt] * 2)


def test_a_plaintext_comes_back_from_ntt_form():
    t = 2**52  # even, and larger than any one prime
    params = toy_parameters(t=t)
    pt = bfv.encode_coefficients(params, [t // 2, 1 - t // 2, t // 2 - 1, -1, 0, 1])
    assert same_bits(he.intt(he.ntt(pt)), pt)


def test_files_keep_the_form_or_refuse_it():
    client = toy()
    x = he.ntt(client.encrypt([1, 2]))
    assert same_bits(he.load(he.dumps(x), security=None), x)
    assert same_bits(seal.load_ciphertext(seal.dumps(x), client.params)._replace(_tag=x._tag), x)
    for value in (he.ntt(encode([1])), bfv.encode_matrix(client.params, [[1]])):
        assert same_bits(he.load(he.dumps(value), security=None), value)
        with pytest.raises(he.OperandTypeError, match=type(value).__name__):
            seal.dumps(value)


def test_inner_product_with_plaintexts_equals_the_sum_of_products():
    client = toy()
    x, pt = client.encrypt(client.values(3)), encode(client.values(5, 3, seed=1))
    expected = (x * pt).sum(-1)
    assert_holds(expected, (client.values(3) * client.values(5, 3, seed=1)).sum(1))
    assert same_bits(bfv.inner_product(x, pt), expected)
    assert same_bits(bfv.inner_product(he.ntt(x), he.ntt(pt)), he.ntt(expected))
    assert same_bits(bfv.inner_product(x[None], pt[:1], axis=0), x * pt[0])
    assert_holds(bfv.inner_product(x[:0], pt[0, :0]), 0)


@pytest.mark.parametrize("terms", [slow(1), 3, slow(1000)])
def test_inner_product_of_ciphertexts(terms):
    client = toy()
    a, b = client.values(terms), client.values(terms, seed=1)
    x, y = client.encrypt(a), client.encrypt(b)
    total = bfv.inner_product(x, y, client.keys)
    assert total.size == 2
    assert_holds(total, (a * b).sum(0))
    assert_holds(bfv.inner_product(x, x), (a * a).sum(0))
    assert client.budget(total) >= client.budget(bfv.multiply(x, y, client.keys).sum()) - 2


def test_an_invalid_plaintext_spoils_only_its_own_sum():
    client, values = toy(), np.ones((2, 3, DEGREE), np.int32)
    values[1, 2, 0] = 10**6

    @jax.jit
    def run(sk, x, values):
        return bfv.decrypt(sk, bfv.inner_product(he.ntt(x), he.ntt(encode(values)))).valid

    assert run(client.sk, client.encrypt(client.values(3)), values).tolist() == [True, False]


def test_dot_products_fill_every_slot():
    client = toy()
    keys = bfv.evaluation_keys(client.sk, elements=bfv.required_elements(bfv.dot, client.params))
    assert keys.elements == bfv.required_elements(bfv.sum_slots, client.params)
    lone = np.eye(DEGREE, dtype=int)[DEGREE - 3]
    assert_holds(bfv.dot(client.encrypt(lone), encode(np.ones(DEGREE, int)), keys), 1)
    assert_holds(bfv.dot(client.encrypt([-3, 2]), client.encrypt([-3, 5, 7]), keys), 19)
    a, b = client.values(20_000 // DEGREE), client.values(20_000 // DEGREE, seed=1)
    assert_holds(bfv.dot(client.encrypt(a), encode(b), keys, axis=0), (a * b).sum())


def matrix_times(matrix, values):
    """What `matvec` leaves in all the slots."""
    rows, columns = matrix.shape[-2:]
    period = 1 << (rows - 1).bit_length()
    product = np.einsum("...ij,...j->...i", matrix, values[..., :columns])
    padded = np.pad(product, [(0, 0)] * (product.ndim - 1) + [(0, period - rows)])
    return np.tile(padded, values.shape[-1] // period)


@pytest.mark.parametrize(
    "shape", [(1, 1), (3, 11), (9, 2), *map(slow, [(2, 16), (8, 8), (16, 16)])], ids=str
)
def test_matvec(shape):
    client, values = toy(), toy().values()
    matrix = np.random.default_rng(1).integers(-40_000, 40_000, shape)
    matrix[0, :-1] = 0
    elements = bfv.required_elements(bfv.matvec, client.params, shape)
    keys = bfv.evaluation_keys(client.sk, elements=elements, relinearization=False)
    x, encoded = client.encrypt(values), bfv.encode_matrix(client.params, matrix)
    with mock.patch.object(hoisting, "switch", wraps=hoisting.switch) as switch:
        assert_holds(bfv.matvec(encoded, x, keys), matrix_times(matrix, values))
    assert switch.call_count == (shape[0] > 1)
    assert_holds(bfv.matvec(matrix, x, client.keys), matrix_times(matrix, values))


@pytest.mark.slow
def test_matvec_broadcasts_and_takes_a_lower_level():
    client, values = toy(), toy().values(3)
    matrices = np.random.default_rng(1).integers(-9, 9, (2, 1, 5, 7))
    x, encoded = bfv.mod_switch(client.encrypt(values)), bfv.encode_matrix(client.params, matrices)
    assert_holds(bfv.matvec(encoded, x, every_key()), matrix_times(matrices, values))


def in_tiles(values):
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % DEGREE)])
    return padded if padded.shape[-1] == DEGREE else padded.reshape(*values.shape[:-1], -1, DEGREE)


@pytest.mark.parametrize(
    ("shape", "options", "diagonals"),
    [
        ((37, 3), {}, 3 * 4),
        slow((37, 3), {"mask": False}, 3 * 16),
        slow((7, 2), {"mask": True}, 2),
        slow((16, 1), {"repeats": True}, 1),
        slow((20, 7), {"repeats": True}, 2 * 8),
        slow((3, 20), {}, 2 * 4),
        slow((17, 33), {}, 2 * 3 * 16),
    ],
    ids=str,
)
def test_tall_and_wide_matrices(shape, options, diagonals):
    client, (rows, columns) = toy(), shape
    matrix = np.random.default_rng(1).integers(-40_000, 40_000, shape)
    slots = client.values(-(-columns // DEGREE)).ravel()
    if options.get("repeats"):
        slots = np.resize(slots[: 1 << (columns - 1).bit_length()], DEGREE)
    encoded = bfv.encode_matrix(client.params, matrix, **options)
    assert encoded._words.size == diagonals * 3 * DEGREE * 2
    loaded = he.load(he.dumps(encoded), security=None)
    assert isinstance(loaded, bfv.Matrix) and same_bits(loaded, encoded)
    elements = bfv.required_elements(bfv.matvec, client.params, shape)
    keys = bfv.evaluation_keys(client.sk, elements=elements)
    expected = (
        in_tiles(matrix @ slots[:columns])
        if rows > DEGREE
        else matrix_times(matrix, slots)[:DEGREE]
    )
    assert_holds(jax.jit(bfv.matvec)(loaded, client.encrypt(in_tiles(slots)), keys), expected)


@pytest.mark.parametrize(("level", "diagonals"), [(3, 4), slow(1, 128)])
def test_a_tall_matrix_takes_few_diagonals_if_the_noise_has_room(level, diagonals):
    client = Client(toy_parameters(128, [58, 49, 49], [59]))
    matrix, values = np.random.default_rng(1).integers(-99, 99, (100, 3)), client.values()
    encoded = bfv.encode_matrix(client.params, matrix, level=level)
    assert encoded._words.size == diagonals * level * 128 * 2
    x, keys = client.encrypt(values), bfv.evaluation_keys(client.sk, sum_slots=True)
    product = bfv.matvec(encoded, bfv.mod_switch(x, level), keys)
    assert_holds(product, matrix_times(matrix, values), client)


@pytest.mark.slow
def test_tall_matrices_broadcast_over_vectors_and_clients():
    clients = [toy(), Client(toy().params)]
    matrices, values = np.random.default_rng(1).integers(-9, 9, (3, 1, 20, 2)), toy().values(2)
    xs = he.stack([client.encrypt(row) for client, row in zip(clients, values, strict=True)])
    found = jax.jit(bfv.matvec)(matrices, xs, he.stack([client.keys for client in clients]))
    for i, client in enumerate(clients):
        assert_holds(found[:, i], in_tiles(matrices[:, 0] @ values[i, :2]), client)


@pytest.mark.parametrize("change", [{"rows": 16}, {"columns": 9}, {"narrow": False}, {"rows": -1}])
def test_a_tiled_matrix_of_another_size_is_refused(change):
    forgery = Forgery(he.dumps({"m": bfv.encode_matrix(toy().params, np.ones((37, 3), int))}))
    forgery["m"].update(change)
    with pytest.raises(he.FormatError):
        he.load(forgery.signed(), security=None)


@pytest.mark.parametrize("length", range(1, DEGREE + 1))
def test_a_sum_with_a_length_needs_only_its_keys_and_leaves_no_partial_sums(length):
    client, a, b = toy(), toy().values(), toy().values(seed=1)
    elements = bfv.required_elements(bfv.sum_slots, client.params, length=length)
    assert len(elements) == np.ceil(np.log2(length))
    keys, first = bfv.evaluation_keys(client.sk, elements=elements), np.arange(DEGREE) == 0
    x = client.encrypt(a)
    assert_holds(bfv.sum_slots(x, keys, length=length), first * a[:length].sum())
    assert_holds(bfv.dot(x, encode(b), keys, length=length), first * (a * b)[:length].sum())


@functools.cache
def deep():
    return Client(toy_parameters(bits=[49] * 5))


@pytest.mark.parametrize("degree", [0, 1, 3, *map(slow, [2, 4, 7, 8, 11, 16])])
def test_powers_and_polynomials_at_the_least_depth(degree):
    """Each level of depth costs about 20 bits here, so one too many would show in the budget."""
    client = deep()
    values, coefficients = client.values().astype(object), [7, -3, 0, 2, 1, -5] * 3
    coefficients = [*coefficients[:degree], 2, 0, 65537]
    x = squared = client.encrypt(values)
    for _ in range(max(degree - 1, 0).bit_length()):
        squared = bfv.square(squared, client.keys)
    power = bfv.power(x, degree, client.keys)
    polynomial = bfv.evaluate_polynomial(x, coefficients, client.keys)
    assert_holds(power, values**degree, client)
    assert_holds(polynomial, sum(c * values**i for i, c in enumerate(coefficients)), client)
    assert min(client.budget(power), client.budget(polynomial)) > client.budget(squared) - 10


def circuit(x, matrix, keys):
    moved = bfv.rotate(x, [0, 1, 2], keys)
    y = bfv.inner_product(moved, moved, keys) + bfv.matvec(matrix, x, keys)
    return he.monomial_shift(bfv.evaluate_polynomial(y, matrix[0, :3], keys), 2 * DEGREE)


@pytest.mark.slow
def test_under_jit_vmap_and_scan(x64):
    client, values = deep(), deep().values(2)
    matrix = np.random.default_rng(1).integers(-9, 9, (3, 5), np.int32)
    xs, keys = client.encrypt(values), client.keys
    mapped = jax.jit(jax.vmap(circuit, (0, None, None)))(xs, matrix, keys)
    y = client.wrap(sum(rolled(values, s) ** 2 for s in range(3)) + matrix_times(matrix, values))
    assert_holds(mapped, np.polyval(matrix[0, 2::-1], y), client)
    if not x64:
        scanned = jax.lax.scan(lambda keys, x: (keys, circuit(x, matrix, keys)), keys, xs)[1]
        assert_holds(scanned, client.decrypt(mapped), client)


@pytest.mark.slow
def test_a_batch_of_clients():
    clients = [deep(), Client(deep().params)]
    matrix = np.arange(1, 16).reshape(3, 5)
    xs, keys = (
        he.stack([c.encrypt([1, 2, 3]) for c in clients]),
        he.stack([c.keys for c in clients]),
    )
    assert same_bits(circuit(xs, matrix, keys)[1], circuit(xs[1], matrix, keys[1]))


MISUSES = {
    "he.ntt or he.intt": lambda x, pt, keys: x + he.ntt(x),
    "differ in more than": lambda x, pt, keys: he.stack([x, he.ntt(x)]),
    "product of ciphertexts needs coefficient": lambda x, pt, keys: x * he.ntt(x),
    "rotate needs coefficient": lambda x, pt, keys: bfv.rotate(he.ntt(x), 1, keys),
    "mod_switch needs coefficient": lambda x, pt, keys: bfv.mod_switch(he.ntt(x)),
    "needs coefficient form": lambda x, pt, keys: bfv.inner_product(x, he.ntt(x)),
    "already in NTT": lambda x, pt, keys: he.ntt(he.ntt(pt)),
    "already in coefficient": lambda x, pt, keys: he.intt(x),
    "can only multiply": lambda x, pt, keys: x + he.ntt(pt),
    "is a NttPlaintext": lambda x, pt, keys: bfv.decode(he.ntt(pt)),
    "he.ntt level=3": lambda x, pt, keys: x * he.ntt(pt, level=2),
    "no level 4": lambda x, pt, keys: he.ntt(pt, level=4),
    "only to plaintexts": lambda x, pt, keys: he.ntt(x, level=2),
    "rotating by 2 needs 2": lambda x, pt, keys: bfv.rotate(x * x, [2, 1], keys),
    "element 4 is even": lambda x, pt, keys: bfv.automorphism(x, [3, 4], keys),
    "3 values in one operand and 2": lambda x, pt, keys: bfv.inner_product(x, pt[:2]),
    "no axis -1": lambda x, pt, keys: bfv.inner_product(x[0], pt),
    "Pass the evaluation keys": lambda x, pt, keys: bfv.inner_product(x * x, x),
    "levels 3 and 2": lambda x, pt, keys: bfv.inner_product(x, bfv.mod_switch(x)),
    "see bfv.encode": lambda x, pt, keys: bfv.dot(x, [1, 2, 3], keys),
    r"shaped \(2, 17\)": lambda x, pt, keys: bfv.matvec(np.ones((2, 17), int), x, keys),
    "mask must be a bool": lambda x, pt, keys: bfv.encode_matrix(x.params, [[1]], mask=1),
    "length is 17": lambda x, pt, keys: bfv.dot(x, pt, keys, length=17),
    "length is 0": lambda x, pt, keys: bfv.required_elements(bfv.dot, x.params, length=0),
    r"shaped \(2,\)": lambda x, pt, keys: bfv.matvec([1, 2], x, keys),
    "one is 0.5": lambda x, pt, keys: bfv.matvec([[1, 0.5]], x, keys),
    "exponent is -1": lambda x, pt, keys: bfv.power(x, -1, keys),
    r"shaped \(0,\)": lambda x, pt, keys: bfv.evaluate_polynomial(x, [], keys),
    "needs .rows, columns": lambda x, pt, keys: bfv.required_elements(bfv.matvec, x.params),
    "the steps as rotations": lambda x, pt, keys: bfv.required_elements(bfv.rotate, x.params),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_fails_while_tracing(message):
    client = toy()
    operands = client.encrypt(client.values(3)), encode(client.values(3)), client.keys
    with pytest.raises(he.Error, match=message):
        jax.eval_shape(MISUSES[message], *operands)


def test_a_missing_key_is_named():
    client = toy()
    x, keys = client.encrypt([1]), bfv.evaluation_keys(client.sk, [2])
    with pytest.raises(he.MissingKeyError, match=r"rotations=\[3\]"):
        bfv.rotate(x, [2, 3], keys)
    with pytest.raises(he.MissingKeyError, match=r"elements=\[31\]"):
        bfv.automorphism(x, -1, keys)
    with pytest.raises(he.MissingKeyError, match=r"matvec.*sum_slots=True"):
        bfv.matvec([[1]], x, keys)
