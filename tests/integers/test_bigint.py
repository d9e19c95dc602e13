"""jax_he.bigint against GMP. Batches hold the cases, since each width compiles a program."""

import importlib.util
import operator
import pickle
import random

import jax
import numpy as np
import pytest
from support import ROOT, fails, need, quickly_compiled, run_python, same_bits, slow
from support.forgery import Forgery

import jax_he as he
from jax_he import bigint
from jax_he._ops import convolution
from jax_he._runtime.basis import Basis
from jax_he.bigint import _modulus

gmpy2 = need("gmpy2")


def edges(bits):
    """Zero, all ones, and values whose carries and borrows run far and then stop."""
    draw, ones = random.Random(bits).getrandbits, (1 << bits) - 1
    values = [0, 1, ones, ones - 1, 1 << bits - 1, ones >> bits // 2, ones ^ 1 << bits // 3]
    runs = sum((draw(64) if draw(6) == 0 else 2**64 - 1) << i for i in range(0, bits, 64)) & ones
    return [gmpy2.mpz(value) for value in [*values, runs, draw(bits)]]


def all_pairs(a_bits, b_bits):
    """Batches [9, 1] and [9], for GMP and for us."""
    a, b = np.array(edges(a_bits), object)[:, None], np.array(edges(b_bits), object)
    return a, b, bigint.from_int(a, a_bits), bigint.from_int(b, b_bits)


def equal(x, expected):
    """Without printing millions of digits when it fails."""
    return bool(np.array_equal(np.array(bigint.to_int(x), object), np.array(expected, object)))


def test_a_case_to_work_by_hand(x64):
    x, m = bigint.from_int([2**64 - 1, 7]), bigint.Modulus(10)
    assert (x.shape, x.bits, repr(x)) == ((2,), 64, "Integer(shape=(2,), bits=64)")
    assert bigint.to_int(1 + x).tolist() == [2**64, 8]
    assert bigint.to_int(np.array([2, 3]) * x).tolist() == [2**65 - 2, 21]
    assert bigint.to_int(2**64 - x).tolist() == [1, 2**64 - 7]
    assert bigint.to_int(x % m).tolist() == [5, 7]
    assert (x > 7).tolist() == [True, False]
    assert type(bigint.to_int(x[1])) is int


@pytest.mark.parametrize(
    ("a_bits", "b_bits"), [(1, 1), (4097, 130), slow(64, 191), slow(8192, 8192)]
)
def test_arithmetic(a_bits, b_bits):
    relations = [getattr(operator, name) for name in ("lt", "le", "eq", "ne", "ge", "gt")]

    def everything(x, y):
        u, v = (z.resize(max(a_bits, b_bits)) for z in (x, y))
        distance = he.where(x < y, v, u) - he.where(x < y, u, v)
        return x + y, distance, x * y, y.sum(), y.resize(65), [r(x, y) for r in relations]

    a, b, x, y = all_pairs(a_bits, b_bits)
    *numbers, verdicts = quickly_compiled(everything)(x, y)
    wider = max(a_bits, b_bits)
    assert [n.bits for n in numbers] == [wider + 1, wider, a_bits + b_bits, b_bits + 4, 65]
    expected = [a + b, abs(a - b), a * b, b.sum(), b % 2**65]
    assert list(map(equal, numbers, expected)) == [True] * 5
    assert all(np.array_equal(v, r(a, b)) for v, r in zip(verdicts, relations, strict=True))


def test_a_negative_difference_is_refused():
    x, y = bigint.from_int([2**70, 3]), bigint.from_int([1, 5])
    with pytest.raises(he.RangeError, match=r"difference at index \[1\] would be negative"):
        x - y
    with pytest.raises(he.RangeError, match="difference would be negative"):
        3 - y[1]
    for subtract in (jax.jit(operator.sub), jax.vmap(operator.sub)):
        assert equal(subtract(x, bigint.from_int([1, 3])), [2**70 - 1, 0])
        with fails("would be negative"):
            bigint.to_int(subtract(x, y))


def test_plain_vmap_keeps_every_bit_of_numpy_integers(x64):
    values, m = np.array([[2**62 + 1, 2**40], [7, 0]]), bigint.Modulus(d := 2**61 - 1)

    def everything(v):
        x = bigint.from_int(v)
        return x, x * v, v + x, (x + 1) - v, v % m, m.multiply(v, v), m.subtract(1, v), x == v

    *numbers, same = jax.vmap(everything)(values)
    a = values.astype(object)
    assert all(map(equal, numbers, [a, a * a, 2 * a, a * 0 + 1, a % d, a * a % d, (1 - a) % d]))
    assert same.all()
    unsigned = np.full((2, 2), 2**64 - 1, np.uint64)
    assert equal(jax.vmap(jax.vmap(bigint.from_int), 1)(unsigned), unsigned.astype(object))


def test_integers_enter_jit_whole_or_not_at_all():
    wide, convert = np.array([2**40 + 5, 3]), jax.jit(bigint.from_int, static_argnums=1)
    assert equal(convert(he.integers(wide)), wide)
    assert equal(bigint.from_int(he.integers(wide)), wide)
    assert equal(convert(np.uint32([5, 2**32 - 1]), 32), [5, 2**32 - 1])
    assert equal(convert(7), 7)
    with jax.enable_x64(True):
        assert equal(convert(wide), wide)
    for values in (wide, wide.astype(np.uint64)):
        for function in (convert, jax.vmap(convert), jax.jit(lambda v: convert(he.integers(v)))):
            with pytest.raises(he.OperandTypeError, match=r"cuts 64-bit ones.*he\.integers"):
                function(values)
    for values, bits in ((he.integers(-wide), 64), (he.integers(wide), 40), (np.int32([-1]), 32)):
        with fails(rf"from 0 to below 2\^{bits}"):
            bigint.to_int(convert(values, bits))


@pytest.mark.slow
def test_the_widest_inputs():
    """Nine rows of transforms, the largest coefficients, and a carry through every word."""
    bits = 1 << 25
    ones, other = gmpy2.mpz(2) ** bits - 1, gmpy2.mpz_urandomb(gmpy2.random_state(1), bits)
    product = jax.jit(operator.mul)
    for b in (ones, other):
        assert equal(product(bigint.from_int(ones), bigint.from_int(b, bits)), ones * b)
    assert equal(bigint.from_int(ones) + 1, ones + 1)


@pytest.mark.parametrize(("rows", "primes"), [(3, 3), slow(1, 4), slow(5, 4), slow(7, 3)])
def test_every_shape_of_transform(rows, primes):
    layout = convolution.Layout(rows, Basis(8, convolution.PRIMES[:primes]))
    a, b, x, y = all_pairs(64 * (layout.length - 2), 64 * 3)

    def multiply(x, y):
        forward = [convolution.forward(layout, value[..., None]._digits) for value in (x, y)]
        product = convolution.inner_product(layout, *forward)
        bits = x.bits + y.bits
        return x._replace(bits=bits, _digits=convolution.inverse(layout, product, bits))

    assert equal(quickly_compiled(multiply)(x, y), a * b)


def test_the_primes_meet_the_bounds_that_the_code_assumes():
    assert all(0 < 2**50 - q < 2**31 and gmpy2.is_prime(q) for q in convolution.PRIMES)
    for length in (1, 3, 2**14 + 1, 2**17, 2**17 + 1, 2**20, bigint._integer.MAX_BITS // 64 + 8):
        for compact in (False, True):
            assert convolution.choose_layout(length, 1, compact=compact).length >= length


def moduli(bits):
    draw = random.Random(bits).getrandbits
    values = [1 << bits - 1, (1 << bits) - 1, 1 << bits - 1 | 1, 1 << bits - 1 | draw(bits)]
    batch = he.stack([bigint.Modulus(d) for d in values]).reshape(4, 1, 1)
    return np.array(list(map(gmpy2.mpz, values)), object).reshape(4, 1, 1), batch


@pytest.mark.parametrize(("bits", "a_bits", "b_bits"), [slow(1, 1, 3), (640, 640, 701)])
def test_modular_arithmetic(bits, a_bits, b_bits):
    def everything(m, x, y):
        return x % m, m.add(x, y), m.subtract(x, y), m.multiply(x, y)

    (a, b, x, y), (d, m) = all_pairs(a_bits, b_bits), moduli(bits)
    results = quickly_compiled(everything)(m, x, y)
    assert [result.bits for result in results] == [bits] * 4
    expected = [a % d, (a + b) % d, (a - b) % d, a * b % d]
    assert list(map(equal, results, expected)) == [True] * 4


@pytest.mark.parametrize("bits", [130 + 4096, 20_000], ids=["one step", "several"])
def test_reducing_next_to_multiples_of_the_modulus(bits):
    """That is where an estimated quotient falls short."""
    d, m = moduli(130)
    multiples = np.array(edges(bits), object)[2:, None] // d * d
    values = np.maximum(multiples - np.array([0, 1]), 0)
    assert equal(quickly_compiled(operator.mod)(bigint.from_int(values, bits), m), values % d)


@pytest.mark.slow
def test_the_reciprocal_without_gmpy2(monkeypatch):
    values = [1 << 4999, (1 << 5000) - 1, random.Random(0).getrandbits(5000) | 1 << 4999, 3]
    expected = [bigint.Modulus(d) for d in values]
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(_modulus, "_PYTHON_DIVIDES", 100)
    assert all(map(same_bits, map(bigint.Modulus, values), expected))
    monkeypatch.setattr(_modulus, "_PYTHON_MULTIPLIES", 4999)  # The last products use the device.
    assert same_bits(bigint.Modulus(values[2]), expected[2])


def test_sums_of_products_in_the_transform_domain():
    def sums(x, y):
        tx, ty = (bigint.transform(v, product_bits=900, terms=20) for v in (x, y))
        results = [tx @ ty, (tx * ty).sum(), (tx[2] + tx[3]) * (ty[2] + ty[8]) + tx[8]]
        return list(map(bigint.inverse_transform, results))

    a, b, x, y = all_pairs(600, 300)
    a = a[:, 0]
    results = quickly_compiled(sums)(x[:, 0], y)
    assert [result.bits for result in results] == [904, 904, 903]
    assert all(map(equal, results, [a @ b, a @ b, (a[2] + a[3]) * (b[2] + b[8]) + a[8]]))


@pytest.mark.parametrize("doublings", [slow(19), 20])
def test_a_full_budget_of_all_ones_is_exact(doublings):
    """Four words times 2^20 terms is the first power of two that three primes cannot hold."""

    def square_many_times(x):
        total = bigint.transform(x, terms=1 << doublings)
        total *= total
        for _ in range(doublings):
            total += total
        return bigint.inverse_transform(total)

    ones = gmpy2.mpz(2) ** 256 - 1
    assert equal(square_many_times(bigint.from_int(ones)), ones * ones << doublings)


def test_transformations_and_the_reference():
    a, b, x, y = all_pairs(200, 200)
    m = bigint.Modulus(d := 2**200 - 75)

    def product(m, start, factors):
        return jax.lax.scan(lambda total, y: (m.multiply(total, y), None), start, factors)[0]

    mapped = quickly_compiled(jax.vmap(product, (None, 0, None)))
    assert equal(mapped(m, x, y[2:]), a * b[2:].prod() % d)
    with he.backend("reference"):
        assert equal(quickly_compiled(operator.mul)(x, y), a * b)
    assert equal(pickle.loads(pickle.dumps(jax.device_get(x))), a)
    assert equal(x[:0] * y, (a * b)[:0])


def test_a_sharded_batch_stays_sharded():
    mesh = jax.make_mesh((4,), ("batch",), devices=jax.devices("cpu"))
    values, m = np.array(edges(5000)[1:], object), bigint.Modulus(d := 2**130 - 5)
    x = jax.device_put(bigint.from_int(values), jax.NamedSharding(mesh, jax.P("batch")))
    with jax.set_mesh(mesh):
        result = quickly_compiled(operator.mod)(x, jax.device_get(m))
    assert equal(result, values % d)
    assert result._digits.sharding.spec[0] == "batch"


def transformed(bits=64, **options):
    return bigint.transform(bigint.from_int([1, 2], bits), **options)


def while_tracing(function):
    return lambda: jax.eval_shape(function)


MISUSES = {
    r"at index \[1\], -2, is negative": lambda: bigint.from_int([1, -2]),
    "a negative number of 20001 bits": lambda: bigint.from_int(-(2**20000)),
    "256, does not fit bits=8": lambda: bigint.from_int(256, 8),
    "33554433 bits, is beyond the limit": lambda: bigint.from_int(1 << 2**25),
    "bits is 0, but must be from 1": lambda: bigint.from_int(0, 0),
    "must be integers, but one is 1.5": lambda: bigint.from_int(1) * 1.5,
    "cannot read a traced": lambda: jax.jit(bigint.to_int)(bigint.from_int(1)),
    "result would be 134217728 bits": while_tracing(
        lambda: (wide := bigint.from_int(1).resize(2**26)) * wide
    ),
    "do not broadcast": lambda: bigint.from_int([1, 2]) + bigint.from_int([1, 2, 3]),
    "8 and 9 bits wide": lambda: he.stack([bigint.from_int(1, 8), bigint.from_int(1, 9)]),
    "modulus is 0": lambda: bigint.Modulus(0),
    "must be a bigint.Modulus": lambda: bigint.from_int(5) % 3,
    "have 2 and 3 bits": lambda: he.stack([bigint.Modulus(3), bigint.Modulus(4)]),
    "has 2 terms.*terms=1": while_tracing(lambda: transformed() @ transformed()),
    "has 4 terms.*terms=3": while_tracing(lambda: (t := transformed(terms=3).sum()) * t),
    "cannot be multiplied again": while_tracing(lambda: (t := transformed()) * t * t),
    "product has 128 bits": while_tracing(lambda: (t := transformed(product_bits=127)) * t),
    "more than product_bits=8": lambda: transformed(product_bits=8),
    "different domains": while_tracing(lambda: transformed(64) + transformed(65)),
    "last batch axis": while_tracing(lambda: transformed()[0] @ transformed()),
}


@pytest.mark.parametrize("message", MISUSES)
def test_misuse_is_named(message):
    with pytest.raises(he.Error, match=message):
        MISUSES[message]()


STORED = ROOT / "tests/data/bigint-1.safetensors"


def test_the_stored_file_opens_and_is_written_again():
    tree = he.load(STORED)
    assert equal(tree["integers"], [3**100, 0])
    assert tree["integers"].bits == 160
    assert same_bits(tree["modulus"], bigint.Modulus(2**127 - 1))
    assert same_bits(he.load(he.dumps(tree)), tree)
    assert same_bits(he.load(he.dumps(batch := moduli(70)[1])), batch)


def test_a_transformed_sum_can_be_multiplied_after_loading():
    """Its value has three words, and the domain has room for factors of two."""
    ones = 2**128 - 1
    x = bigint.transform(bigint.from_int([ones, 5]), terms=4)
    same, total, squares = he.load(he.dumps([x, x + x, x * x + x]))
    assert same_bits(same, x)
    assert equal(bigint.inverse_transform(total * total), [4 * ones * ones, 100])
    assert equal(bigint.inverse_transform(squares + x), [ones * ones + 2 * ones, 35])
    assert jax.tree.structure([total, squares]) == jax.tree.structure([x + x, x * x + x])
    for name, number, message in (("terms", 1, "exceeds 1 terms"), ("product_bits", 2**25, "258")):
        file = Forgery(he.dumps(x + x))
        file.tree["fields"][name]["hex"] = hex(number)
        with pytest.raises(he.FormatError, match=message):
            he.load(file.signed())


def test_only_a_file_that_needs_the_module_imports_it():
    check = "assert ('jax_he.bigint' in sys.modules) == "
    run_python("-c", f"import sys, jax_he; {check}0; jax_he.load({str(STORED)!r}); {check}1")


@pytest.mark.parametrize(
    ("name", "message"), [("integers", "exceeds 160 bits"), ("modulus", "shorter than 127 bits")]
)
def test_forged_digits_are_refused(name, message):
    file = Forgery(STORED.read_bytes())
    fields = file[name]["fields"]
    file.tensors[fields.get("value", file[name])["fields"]["digits"]["data"]].flat[-1] = 1
    with pytest.raises(he.FormatError, match=message):
        he.load(file.signed())
