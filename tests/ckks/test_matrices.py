"""Matrices times vectors in slots, against NumPy. The vectors' unused slots are never zero."""

import pickle

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from support.forgery import Forgery
from support.reals import Client, parameters, toy

import jax_he as he
from jax_he import ckks
from jax_he._ops.logarithms import BIT, ONE
from jax_he._rlwe.keys import EvaluationKeys
from jax_he.ckks import _diagonals, _matrix, _tiling

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    return toy()


def entries(*shape, complex=False):
    real, imaginary = np.random.default_rng(shape).uniform(-1, 1, (2, *shape))
    return real + 1j * imaginary if complex else real


def vector_for(client, columns):
    tiles = -(-columns // client.params.slots)
    return client.values(tiles) if tiles > 1 else client.values()


def padded(client, product):
    slots = client.params.slots
    tiles = np.pad(product, (0, -len(product) % slots)).reshape(-1, slots)
    return tiles if len(tiles) > 1 else tiles[0]


def check_product(client, matrix, encoded=None, keys=None, tolerance=1e-7):
    """Gives how many levels it took."""
    values = vector_for(client, columns := matrix.shape[1])
    x = client.encrypt(values)
    keys = client.keys if keys is None else keys
    result = ckks.matvec(matrix if encoded is None else encoded, x, keys)
    client.check(result, padded(client, matrix @ values.reshape(-1)[:columns]), tolerance)
    return x.level - result.level


def test_every_entry_meets_its_column_and_reaches_its_row_once():
    """The layout alone, for every kind of shape, without encryption."""
    params, slot = toy().params, np.arange(16)
    for rows, columns in np.ndindex(35, 35):
        whole = _tiling.Tiling.of(params, rows + 1, columns + 1)
        for tiling in (whole, whole.narrowed(), _tiling.Tiling.of(params, *whole[1:3], True)):
            steps, counts = tiling.steps, np.zeros((16, 16), int)
            giant, baby, _ = np.ogrid[: steps.giants, : steps.babies, :1]
            row = steps.destination(slot, giant) % tiling.result_period
            np.add.at(counts, (row, steps.source(slot, baby) % tiling.vector_period), 1)
            copies = 16 // max(tiling.result_period, tiling.vector_period)
            assert (counts[: rows + 1, : columns + 1] == copies).all()


@pytest.mark.parametrize(
    "shape",
    [(4, 4), (3, 8), *(pytest.param(s, marks=slow) for s in [(1, 1), (16, 16), (40, 3), (2, 20)])],
)
def test_any_shape_takes_one_level_and_leaves_zeros(client, shape):
    assert check_product(client, entries(*shape)) == 1


def test_tiles_of_complex_numbers_both_ways(client):
    assert check_product(client, entries(20, 35, complex=True)) == 1


def test_levels_do_not_depend_on_values(client):
    tiny_corner = np.eye(4) + 1e-15 * np.eye(4, k=3)
    for matrix in (np.eye(4), np.eye(4, dtype=int), np.zeros((4, 4)), tiny_corner):
        assert check_product(client, matrix) == 1


def test_products_chain_after_a_number_was_added(client):
    a, matrix = np.arange(4.0), entries(4, 4)
    once = ckks.matvec(matrix, client.encrypt(a) + 5, client.keys)
    twice = ckks.matvec(matrix.tolist(), once, client.keys)
    client.check(twice, padded(client, matrix @ matrix @ (a + 5)))


def test_a_stored_matrix_serves_its_level_without_encoding(client, monkeypatch):
    matrix = entries(4, 4)
    stored = ckks.encode_matrix(client.params, matrix, level=4)
    assert (stored.rows, stored.columns, stored.level, stored.shape) == (4, 4, 4, ())
    monkeypatch.delattr(_tiling, "inner_products")
    assert check_product(client, matrix, stored) == 1


@slow
def test_operands_at_other_levels_align(client):
    matrix, values = entries(4, 4), client.values()
    stored, x = ckks.encode_matrix(client.params, matrix, level=3), client.encrypt(values)
    assert check_product(client, matrix, stored) == 2
    for operand, vector, level in [(ckks.mod_switch(x, 2), values, 1), (x * x, values**2, 2)]:
        result = ckks.matvec(stored, operand, client.keys)
        client.check(result + x, padded(client, matrix @ vector[:4]) + values)
        assert (result.level, result.size, result.scale) == (level, 2, result._own_scale)


def test_required_elements_are_enough_and_are_hoisted(client, monkeypatch):
    matrix, calls = entries(4, 4), []
    elements = ckks.required_elements(ckks.matvec, client.params, matrix.shape)
    keys, hoist = ckks.evaluation_keys(client.sk, elements=elements), _diagonals.ntt_switch
    original = hoist.hoisted_products
    monkeypatch.setattr(hoist, "hoisted_products", lambda *a: calls.append(a[1]) or original(*a))
    check_product(client, matrix, keys=keys)
    assert calls == [(3, 9, 27)]


@pytest.mark.parametrize("shape", [(2, 7), pytest.param((40, 3), marks=slow)])
def test_a_repeating_vector_needs_only_the_shorter_side(client, shape):
    matrix, vector = entries(*shape), entries(shape[1])
    stored = ckks.encode_matrix(client.params, matrix, level=4, repeats=True)
    x = client.encrypt(np.resize(np.append(vector, 9), 16))
    expected = np.resize(matrix @ vector, 16) if shape[0] == 2 else padded(client, matrix @ vector)
    client.check(ckks.matvec(stored, x, client.keys), expected)
    assert stored._norm[..., 0, 0].size == {2: 2, 40: 3 * 4}[shape[0]]


@slow
@pytest.mark.parametrize("shape", [(40, 2), (2, 20)])
def test_a_large_narrow_matrix_spends_a_spare_level_on_a_mask(client, shape, monkeypatch):
    monkeypatch.setattr(_matrix, "_ROOMY_BYTES", 0)
    stored = ckks.encode_matrix(client.params, matrix := entries(*shape), level=3)
    assert stored._norm[..., 0, 0].size == 2 * -(-max(shape) // 16)
    with monkeypatch.context() as patch:
        patch.delattr(_tiling, "inner_products")
        assert check_product(client, matrix, stored) == 2
    values = vector_for(client, shape[1])
    result = ckks.matvec(stored, ckks.mod_switch(client.encrypt(values)), client.keys)
    client.check(result, padded(client, matrix @ values.reshape(-1)[: shape[1]]))
    assert result.level == 2


@slow
@pytest.mark.parametrize("level", [None, 4])
def test_batches_broadcast_when_diagonals_are_encoded_in_chunks(client, level, monkeypatch):
    monkeypatch.setattr(_tiling, "_CHUNK_BYTES", 3 * 4 * 5 * 32 * 8)
    matrices, values = entries(2, 1, 18, 5), client.values(3)
    encoded = ckks.encode_matrix(client.params, matrices, level=level)
    assert encoded._tiling.chunks(4).shape == (4, 2)
    result = jax.jit(ckks.matvec)(encoded, client.encrypt(values), client.keys)
    client.check(result, [[padded(client, m[0] @ v[:5]) for v in values] for m in matrices])


@pytest.mark.quick
def test_a_sharded_batch_stays_sharded(client, monkeypatch):
    monkeypatch.setattr(_tiling, "_CHUNK_BYTES", 3 * 4 * 5 * 32 * 8)
    matrix, values = entries(18, 5), client.values(4)
    mesh = jax.make_mesh((4,), ("b",), devices=jax.devices("cpu"), axis_types=(AxisType.Explicit,))
    x = jax.device_put(client.encrypt(values), NamedSharding(mesh, PartitionSpec("b")))
    whole = ckks.encode_matrix(client.params, matrix), client.keys
    encoded, keys = jax.device_put(whole, NamedSharding(mesh, PartitionSpec()))
    with jax.set_mesh(mesh):
        program = jax.jit(ckks.matvec).lower(encoded, x, keys).compile()
    assert "all-gather" not in program.as_text()
    client.check(
        jax.device_get(program(encoded, x, keys)), [padded(client, matrix @ v[:5]) for v in values]
    )


class OnlyPublic(ckks.Ciphertext):
    """Takes the path of stand-ins, with real arithmetic."""

    _stands_in, _fuses = True, False


@pytest.mark.parametrize("shape", [(4, 4), pytest.param((20, 35), marks=slow)])
def test_stand_ins_ask_for_the_same_keys_and_take_the_same_level(client, shape, monkeypatch):
    matrix, values = entries(*shape), vector_for(client, shape[1])
    matrix[0, 3] = 1e-15  # the whole of a diagonal, in the square one
    x, asked, original = client.encrypt(values), set(), EvaluationKeys._key
    elements = ckks.required_elements(ckks.matvec, client.params, shape)
    keys = ckks.evaluation_keys(client.sk, elements=elements)
    monkeypatch.setattr(EvaluationKeys, "_key", lambda own, e: asked.add(e) or original(own, e))
    real, by_real = jax.eval_shape(lambda: ckks.matvec(matrix, x, keys)), set(asked)
    asked.clear()
    monkeypatch.delattr(_diagonals, "product")
    result = ckks.Ciphertext._make(**vars(ckks.matvec(matrix, OnlyPublic._make(**vars(x)), keys)))
    client.check(result, padded(client, matrix @ values.reshape(-1)[: shape[1]]))
    assert (asked, result.level, result.scale) == (by_real, real.level, real.scale)


@slow
def test_traced_matrices_under_vmap_are_flagged_one_by_one(client, x64):
    matrices, values = entries(3, 4, 4).astype(np.float32), client.values(3)
    matrices[1, 2, 2], matrices[2] = np.nan, 1e-13
    mapped = jax.jit(jax.vmap(ckks.matvec, (0, 0, None)))
    results = mapped(matrices, client.encrypt(values), client.keys)
    client.check(results[0], padded(client, matrices[0] @ values[0, :4]))
    for spoilt in results[1:]:
        with pytest.raises(he.DecryptionError, match="invalid"):
            client.decrypt(spoilt)


@slow
def test_a_batch_of_keys_serves_a_batch_of_clients(client):
    matrix, values = entries(4, 4), client.values(2)
    sks = he.stack([client.sk, ckks.secret_key(client.params)])
    keys = ckks.evaluation_keys(sks, [1, 2, 3], sum_slots=True)
    result = ckks.matvec(matrix, ckks.encrypt(sks, ckks.encode(client.params, values)), keys)
    slots = ckks.decode(ckks.decrypt(sks, result))
    np.testing.assert_allclose(slots[:, :4], values[:, :4] @ matrix.T, atol=1e-7)


def test_tags_follow_the_key_the_bound_and_the_noise(client):
    matrix, x = np.full((4, 4), 100.0), client.encrypt(np.ones(4))
    result = ckks.matvec(matrix, x._claimed(1), client.keys)
    error = client.decrypt(result) - padded(client, np.full(4, 400))
    deviation, bound = 2 ** ((np.asarray(result._tag)[2:4, 0] - ONE) / BIT) / result.scale
    assert 400 <= bound <= 800
    # A slot's noise is sqrt(N / 2) times a coefficient's.
    assert error.std() <= 4 * deviation <= 1e-6
    strangers = ckks.evaluation_keys(ckks.secret_key(client.params), sum_slots=True)
    with pytest.raises(he.DecryptionError, match="different secret keys"):
        client.decrypt(ckks.matvec(matrix, x, strangers))


def test_diagonals_are_not_constants_of_a_program(client):
    stored = ckks.encode_matrix(client.params, entries(4, 4), level=4)
    jaxpr = jax.make_jaxpr(ckks.matvec)(stored, client.encrypt([1]), client.keys)
    assert all(np.size(constant) < stored._words.size // 2 for constant in jaxpr.consts)


@slow
def test_diagonals_with_a_stride_at_any_scale_and_with_two_special_primes():
    client = Client(parameters(bits=(60, 40, 40), special_bits=(55, 55)))
    keys = ckks.evaluation_keys(client.sk, (steps := _diagonals.Steps(-4, 2, 2, 3)).rotations)
    factors, values = client.values(3, 2, seed=1, complex=True), client.values(complex=True)
    x, expected, stored = ckks.mod_switch(client.encrypt(values)), 0, np.empty_like(factors)
    for giant, baby in np.ndindex(3, 2):
        expected += factors[giant, baby] * np.roll(values, 4 - 2 * (2 * giant + baby))
        stored[giant, baby] = factors[giant, baby, steps.destination(np.arange(16), giant) % 16]
    diagonals = _diagonals.Diagonals.encode(ckks.encode(client.params, stored[None]), 2, 2.0**37)
    result = _diagonals.product(diagonals.inner_products, 2.0**37, x[None], steps, keys)
    assert result.scale == x.scale * 2**37
    client.check(result[0]._rescaled(), expected)


@slow
@pytest.mark.parametrize(("shape", "level"), [((192, 784), None), ((10_000, 384), 2)])
def test_ordinary_sizes(shape, level):
    client, matrix = Client(ckks.Parameters.preset(8192)), entries(*shape) / 16
    encoded = ckks.encode_matrix(client.params, matrix, level=level)
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(encoded)) < 350e6
    check_product(client, matrix, encoded, ckks.evaluation_keys(client.sk, sum_slots=True), 1e-5)


@pytest.mark.parametrize(
    ("matrix", "options", "error", "message"),
    [
        (np.ones(4), {}, he.MismatchError, r"shaped \(4,\)"),
        (np.ones((0, 4)), {}, he.MismatchError, "neither empty"),
        ([[1, 2], [3]], {}, he.MismatchError, "different lengths"),
        ([["a"]], {}, he.OperandTypeError, "must be numbers"),
        ([[1, np.inf]], {}, he.RangeError, "finite"),
        ([[1e-13, 0]], {}, he.RangeError, "round much of it away"),
        ([[1]], {"level": 5}, he.ParameterError, "no level 5"),
        ([[1]], {"level": 1}, he.ParameterError, "level 1 is the last"),
        ([[1]], {"repeats": "no"}, he.OperandTypeError, "True or False"),
    ],
)
def test_encode_matrix_refuses(client, matrix, options, error, message):
    with pytest.raises(error, match=message):
        ckks.encode_matrix(client.params, matrix, **options)


def test_matvec_refuses(client):
    x, matrix = client.encrypt([1.0]), entries(4, 4)
    with pytest.raises(ckks.DepthError, match=r"matvec takes 1.*depth=4"):
        ckks.matvec(matrix, ckks.mod_switch(x, to=1), client.keys)
    with pytest.raises(he.MissingKeyError, match=r"sum_slots=True.*required_elements"):
        ckks.matvec(matrix, x, ckks.evaluation_keys(client.sk))
    with pytest.raises(he.MismatchError, match=r"reshape it to \[2, 16\]"):
        ckks.matvec(np.ones((1, 17)), x, client.keys)
    with pytest.raises(he.OperandTypeError, match="second argument"):
        ckks.matvec(x, matrix, client.keys)
    with pytest.raises(he.MismatchError):
        ckks.matvec(ckks.encode_matrix(parameters(bits=(60, 40)), matrix), x, client.keys)
    for arguments in [(ckks.rotate, None), (ckks.matvec, None), (ckks.dot, (4, 4))]:
        with pytest.raises(he.ParameterError, match=r"ckks\.matvec"):
            ckks.required_elements(arguments[0], client.params, arguments[1])


@pytest.mark.parametrize("level", [None, 4])
def test_a_matrix_survives_a_file_and_a_pickle(client, level):
    encoded = ckks.encode_matrix(client.params, matrix := entries(4, 4), level=level)
    for copy in (he.load(he.dumps(encoded), security=None), pickle.loads(pickle.dumps(encoded))):
        assert jax.tree.structure(copy) == jax.tree.structure(encoded)
        check_product(client, matrix, copy)


@pytest.mark.parametrize(
    ("field", "change", "message"),
    [
        ("rows", 5, "'entries' shaped"),
        ("columns", 0, "cannot have the 'columns' 0"),
        ("level", 1, "cannot have the 'level' 1"),
        ("level", 3, "'diagonals' shaped"),
        ("repeats", True, "'diagonals' shaped"),
        ("complex", True, "'entries' shaped"),
        ("entries", lambda words: words | 0x7FF80000, "not finite"),
        ("diagonals", lambda words: words | 2**60 - 1, "not reduced"),
        ("norms", lambda words: words[:, :1].copy(), "'norms' shaped"),
        ("valid", lambda flag: flag[None], "'valid' shaped"),
    ],
)
def test_a_forged_matrix_is_refused(client, field, change, message):
    forgery = Forgery(he.dumps(ckks.encode_matrix(client.params, entries(4, 4), level=4)))
    fields = forgery.tree["fields"]
    if callable(change):
        forgery.edit(fields[field], change, "residues" if field == "diagonals" else "data")
    else:
        fields[field] = Forgery(he.dumps(change)).tree
    with pytest.raises(he.FormatError, match=message):
        he.load(forgery.signed(), security=None)
