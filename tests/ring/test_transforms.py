"""FIPS 204's transform, and the conventions of `jax_he.transforms`."""

import runpy
import sys

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, need, oracle, slow

import jax_he as he
from jax_he import testing
from jax_he.transforms import Ntt

ML_DSA = he.Ring(256, [8380417])
EXAMPLE = str(ROOT / "examples/ml_dsa.py")


@pytest.fixture(scope="module")
def ml_dsa_65():
    return need("dilithium_py.ml_dsa").ML_DSA_65


@given(testing.polys(ML_DSA))
def test_the_transform_is_that_of_fips_204(ml_dsa_65, poly):
    (row,) = poly.residues.tolist()
    assert he.ntt(poly).residues.tolist() == [ml_dsa_65.R(row.copy()).to_ntt().coeffs]
    values, theirs = he.Poly(ML_DSA, [row], ntt_form=True), ml_dsa_65.R(row.copy(), is_ntt=True)
    assert he.intt(values).residues.tolist() == [theirs.from_ntt().coeffs]


def test_the_example_runs(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE])
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert "All 64 ML-DSA-65 products on the native back end equal" in capsys.readouterr().out


def test_the_example_gives_the_public_keys_of_dilithium_py(ml_dsa_65):
    def coefficients(matrix):
        rows, columns = matrix.dim()
        return np.array([[matrix[i, j].coeffs for j in range(columns)] for i in range(rows)])

    keys = []
    for seed in range(2):
        pk, sk = ml_dsa_65.key_derive(bytes([seed]) * 32)
        (rho, t1), (*_, s1, s2, t0) = ml_dsa_65._unpack_pk(pk), ml_dsa_65._unpack_sk(sk)
        keys.append(map(coefficients, (ml_dsa_65._expand_matrix_from_seed(rho), s1, s2, t1, t0)))
    matrix, s1, s2, t1, t0 = map(np.stack, zip(*keys, strict=True))
    t = runpy.run_path(EXAMPLE)["public_vectors"](
        he.Poly(ML_DSA, matrix[..., None, :], ntt_form=True),
        *(he.Poly.from_integers(ML_DSA, s[:, :, 0]) for s in (s1, s2)),
    )
    assert np.array_equal(t.residues, ((t1 << 13) + t0) % 8380417)


def test_by_hand():
    a = [[1, 2, 3, 4]]
    assert Ntt(4, [17], cyclic=True, roots=[4]).forward(a).tolist() == [[10, 7, 15, 6]]
    assert Ntt(4, [17], order="bit-reversed").forward(a).tolist() == [[15, 11, 13, 16]]


def evaluate(ntt, rows):
    outputs, bits = range(ntt.degree), ntt.degree.bit_length() - 1
    if ntt.order == "bit-reversed":
        outputs = [int(f"{k:0{bits}b}"[::-1], 2) for k in outputs]
    exponents = [k if ntt.cyclic else 2 * k + 1 for k in outputs]
    return [
        [sum(c * pow(root, e * j, q) for j, c in enumerate(row)) % q for e in exponents]
        for row, root, q in zip(rows, ntt.roots, ntt.moduli, strict=True)
    ]


def product(ntt, a, b):
    def convolution(x, y):
        if ntt.cyclic:
            return sum(c * np.roll(y, j) for j, c in enumerate(x))
        return oracle.product(x, y)

    return [(convolution(x, y) % q).tolist() for x, y, q in zip(a, b, ntt.moduli, strict=True)]


def integers(shape):
    values = st.integers(-(2**70), 2**70) | st.just(-1)
    drawn = st.lists(values, min_size=int(np.prod(shape)), max_size=int(np.prod(shape)))
    return drawn.map(lambda items: oracle.integers(items).reshape(shape))


@pytest.mark.parametrize(
    ("degree", "moduli", "cyclic"),
    [
        (16, he.primes(16, [62, 31]), False),
        slow(16, he.primes(16, [62, 31]), True),
        (16, (17, *he.primes(16, [30])), True),
        slow(4, (13, *he.primes(4, [32])), True),
        (2, (5,), True),
    ],
    ids=["negacyclic", "cyclic", "split", "split at 32 bits", "degree 2"],
)
def test_against_python_integers(degree, moduli, cyclic):
    smallest, shape = Ntt(degree, moduli, cyclic=cyclic).roots, (len(moduli), degree)
    assert smallest == tuple(oracle.smallest_root(degree >> cyclic, q) for q in moduli)
    odd = st.integers(0, degree).map(lambda k: 2 * k + 1)
    roots = st.tuples(*(odd.map(lambda k, root=root: root**k) for root in smallest))
    orders = st.sampled_from(["natural", "bit-reversed"])

    @settings(max_examples=6)  # Each compiles its own permutation.
    @given(roots, orders, integers(shape), integers(shape))
    def check(roots, order, a, b):
        ntt = Ntt(degree, moduli, cyclic=cyclic, roots=roots, order=order)
        x, y = ntt.forward(a), ntt.forward(b)
        assert x.dtype == (np.uint32 if max(moduli) < 2**32 else np.uint64)
        assert x.tolist() == evaluate(ntt, a)
        assert ntt.inverse(ntt.pointwise(x, y)).tolist() == product(ntt, a, b)
        assert ntt.multiply(a, b).tolist() == product(ntt, a, b)

    check()


@pytest.mark.quick
def test_under_jit_and_vmap_the_kernels_do_the_work(x64):
    ntt = Ntt(256, [3329], cyclic=True)  # ML-KEM's prime has no root of order 512.
    a = np.random.default_rng(0).integers(-1664, 1665, (3, 1, 256))

    @jax.jit
    @jax.vmap
    def both(x):
        return ntt.inverse(ntt.pointwise(ntt.forward(x), ntt.forward(a[0]))), ntt.multiply(x, a[0])

    text = both.lower(a).as_text()
    assert "@jax_he_v2_transform" in text
    assert "@jax_he_v2_product" in text
    expected = [product(ntt, x, a[0]) for x in a]
    assert [x.tolist() for x in both(a)] == [expected] * 2


@pytest.mark.parametrize(
    ("moduli", "options", "error", "message"),
    [
        ([41], {}, he.ParameterError, "41 is not 1 modulo 2 . degree = 16"),
        ([13], {"cyclic": True}, he.ParameterError, "13 is not 1 modulo 8"),
        ([33], {"cyclic": True}, he.ParameterError, "33 is not prime"),
        ([17], {"roots": [2]}, he.ParameterError, "2 does not have order 16.*odd power of 3"),
        ([17], {"roots": [3], "cyclic": True}, he.ParameterError, "3 does not have order 8"),
        ([17], {"roots": [3, 5]}, he.ParameterError, "2 roots for 1 moduli"),
        ([17], {"roots": 3}, he.OperandTypeError, r"such as \[3\]"),
        ([17], {"order": "reversed"}, he.ParameterError, "no order 'reversed'"),
    ],
)
def test_bad_parameters_are_refused(moduli, options, error, message):
    with pytest.raises(error, match=message):
        Ntt(8, moduli, **options)


def test_bad_shapes_are_refused():
    ntt = Ntt(8, [41], cyclic=True)
    with pytest.raises(he.MismatchError, match=r"shaped \(1, 4\).*\[\.\.\., 1, 8\]"):
        ntt.forward([[1, 2, 3, 4]])
    with pytest.raises(he.MismatchError, match=r"\(2,\) and \(3,\)"):
        ntt.multiply(np.ones((2, 1, 8), int), np.ones((3, 1, 8), int))
