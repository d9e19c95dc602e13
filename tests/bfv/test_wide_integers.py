"""With x64 off, integers keep every bit through jit or are refused. Python integers judge."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import Client, same_bits, toy, toy_parameters

import jax_he as he
from jax_he import bfv, dgt, testing
from jax_he.transforms import Ntt

BIG = 5_000_000_000
PARAMS = toy_parameters(t=he.primes(16, [45])[0])
RING = he.Ring(2, he.primes(2, [60]))
WEIGHTS = np.array([BIG, -3])


@pytest.fixture(scope="module")
def client():
    return Client(PARAMS)


@pytest.fixture(autouse=True)
def x64_off():
    with jax.enable_x64(False):
        yield


# Each takes [BIG, -3], ciphertexts of 1 and 2 in every slot, and keys. It gives this in slot 0.
USES = {
    "encode": (lambda w, x, keys: x[0] + bfv.encode(x.params, w), BIG + 1),
    "scalar": (lambda w, x, keys: w[0] * x[1] - w[1], 2 * BIG + 3),
    "list": (lambda w, x, keys: [w[0], 7] @ x, BIG + 14),
    "weights @": (lambda w, x, keys: w @ x, BIG - 6),
    "@ weights": (lambda w, x, keys: x @ w, BIG - 6),
    "matvec": (lambda w, x, keys: bfv.matvec(w[None], x[1], keys), 2 * BIG - 6),
    "polynomial": (lambda w, x, keys: bfv.evaluate_polynomial(x[1], w, keys), BIG - 6),
    "arithmetic": (lambda w, x, keys: (3 * w + 1).sum() * x[0], 3 * BIG - 7),
    "wrapped too late": (lambda w, x, keys: he.integers(w) @ x, BIG - 6),
    "fixed point": (lambda w, x, keys: bfv.FixedPoint(10).integers(w) @ x, 10 * BIG - 60),
}


@pytest.mark.parametrize("name", USES)
def test_operands_keep_their_bits_or_are_refused(name, client):
    (use, expected), x = USES[name], client.encrypt([[1] * 16, [2] * 16])
    assert client.decrypt(jax.jit(use)(he.integers(WEIGHTS), x, client.keys))[0] == expected
    with pytest.raises(he.OperandTypeError, match=r"traced 32-bit.*he\.integers"):
        jax.jit(use).trace(WEIGHTS, x, client.keys)


def test_what_cannot_have_been_cut_is_taken(client):
    x, times = client.encrypt([BIG]), jax.jit(lambda c, x: c * x)
    for scalar in (7, np.int16(7), he.integers(7)):
        assert client.decrypt(times(scalar, x))[0] == 7 * BIG
    with jax.enable_x64(True):
        assert client.decrypt(times(np.int64(BIG), client.encrypt([2])))[0] == 2 * BIG


def test_rings_and_transforms():
    ntt, residues = Ntt(2, RING.moduli), np.array([[BIG, 1]])
    functions = [
        lambda r: he.Poly(RING, r).residues,
        lambda r: (he.Poly.from_integers(RING, r[0]) * r[0, 0]).residues,
        lambda r: ntt.inverse(ntt.forward(r)),
        lambda r: dgt.multiply(r, r, RING.moduli),
    ]
    for function in functions:
        assert (
            np.asarray(jax.jit(function)(he.integers(residues))).tolist()
            == function(residues).tolist()
        )
        with pytest.raises(he.OperandTypeError, match=r"he\.integers"):
            jax.jit(function).trace(residues)


def test_a_traced_wide_decode(client):
    pt = bfv.encode(PARAMS, [BIG, 7])
    with pytest.raises(he.OperandTypeError, match="decode it outside jit"):
        jax.jit(bfv.decode).trace(pt)
    assert jax.jit(bfv.FixedPoint(1000).decode)(pt)[0] == BIG / 1000
    with jax.enable_x64(True):
        assert jax.jit(lambda pt: bfv.decode(pt).sum())(pt) == BIG + 7


def test_a_float32_is_refused_where_it_may_have_lost_a_cent():
    """Neighbouring float32s are 1/128 apart below 2^17, and 1/64 from there on."""
    cents = bfv.FixedPoint(100)
    prices = np.append(2**17 - np.arange(1, 200) / 100, [160_000.01, 1234567.89])
    traced = jax.jit(cents.integers)(prices)
    assert traced.valid.tolist() == [True] * 199 + [False] * 2
    assert traced._replace(valid=np.ones(201, bool))[:199].tolist() == [
        2**17 * 100 - n for n in range(1, 200)
    ]
    with pytest.raises(he.RangeError, match="float32"):
        np.asarray(traced)
    assert jax.jit(lambda x: x)(cents.integers(prices))[-1] == 123456789


def test_integers_act_as_a_numpy_array():
    values = np.array([[-(2**63), 2**63 - 1], [BIG, -1]])
    x = he.integers(values)
    assert np.array_equal(jax.jit(lambda x: x.T)(x), values.T)
    assert (x.shape, x.dtype, x.size, int(x[1, 0]), x.max(), x[1].tolist()) == (
        (2, 2),
        np.int64,
        4,
        BIG,
        2**63 - 1,
        [BIG, -1],
    )
    assert isinstance(abs(x[1]) * 2 + np.ones(2, int), he.IntegerArray)
    assert np.array_equal(x[1] / 4, values[1] / 4)
    traced = jax.jit(lambda x: (x @ np.array([[2], [5]]), x > 2**32, x / 2))(x[1])
    assert [y.tolist() for y in traced] == [[2 * BIG - 5], [True, False], [BIG / 2, -0.5]]
    for bad, error in (([2**63], he.RangeError), ([0.5], he.OperandTypeError)):
        with pytest.raises(error):
            he.integers(bad)


def test_plan_and_check_refuse_what_jit_would_cut():
    score, x = jax.jit(lambda w, x: (2 * w) @ x), bfv.Encrypted((2, 1), 0, 2)
    for approve in (bfv.plan, testing.check):
        with pytest.raises(he.RangeError, match=r"5000000000 at index \[0\].*he\.integers"):
            approve(score, WEIGHTS, x)
    for weights in (he.integers(WEIGHTS), bfv.Integers(2, [0, -3], [BIG, 0])):
        plan = testing.check(
            score,
            weights,
            x,
            params=PARAMS,
            expected=lambda w, x: np.asarray(2 * w @ x),
            max_examples=3,
        )
        assert (plan.low, plan.high) == (-12, 4 * BIG)
    with pytest.raises(he.RangeError, match="Reduce them modulo 65537"):
        bfv.plan(score, bfv.Integers(2, 0, BIG), x, params=toy().params, wrap=True)


@pytest.mark.quick
def test_vmap_takes_numpys_default_dtypes():
    client, values = toy(), np.arange(6).reshape(2, 3)
    x, ring = client.encrypt([1, 2]), he.Ring(4, [17])
    functions = [
        lambda v: bfv.encode(client.params, v),
        lambda v: bfv.encode_matrix(client.params, v[None]),
        lambda v: bfv.FixedPoint(10).encode(client.params, v / 2),
        lambda v: he.Poly.from_integers(ring, v),
        he.integers,
    ]
    on_scalars = [
        lambda k: k * x - k,
        lambda k: he.monomial_shift(x, k),
        lambda k: he.random.fold_in(he.random.key(bytes(32)), k),
    ]
    cases = [*((f, values) for f in functions), *((f, values[1]) for f in on_scalars)]
    cases.append((lambda v: bfv.FixedPoint(10).encode(client.params, v), values / 2))
    for function, batch in cases:
        mapped, each = jax.vmap(function)(batch), he.stack([function(item) for item in batch])
        assert same_bits(jax.tree.leaves(mapped), jax.tree.leaves(each))


def test_jax_numpy_never_cuts_wrapped_integers():
    assert jnp.asarray(he.integers([7, -3])).tolist() == [7, -3]
    for convert in (jnp.asarray, jax.jit(jnp.asarray)):
        with pytest.raises(he.OperandTypeError, match="cut these integers"):
            convert(he.integers(WEIGHTS))
