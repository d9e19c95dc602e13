"""The public strategies for CKKS, and random circuits against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.reals import Client, toy

import jax_he as he
from jax_he import ckks, testing


def in_numpy(circuit, inputs):
    wires, slots = list(inputs), np.arange(inputs.shape[-1])
    for kind, i, j, k in circuit.gates:
        x, y = wires[i], wires[j]
        results = {
            "add": x + y,
            "subtract": x - y,
            "negate": -x,
            "add scalar": x + k,
            "from scalar": k - x,
            "scale": k * x,
            "times float": k * x,
            "add plaintext": x + np.cos(slots * k),
            "times plaintext": x * np.cos(slots * k),
            "rotate": np.roll(x, -int(k)),
            "conjugate": x.conj(),
            "sum slots": np.full_like(x, x.sum()),
            "multiply": x * y,
            "multiply and add": x * y + x,
        }
        wires.append(results[kind])
    return wires[-1]


@settings(max_examples=40)
@given(testing.circuits(scheme=ckks), testing.messages(toy().params, 2))
def test_random_circuits_are_numpys(circuit, values):
    client, wanted = toy(), in_numpy(circuit, values)
    size = max(abs(wanted).max(), 1)
    result = circuit(client.encrypt(values), client.keys)
    assert result._levels_left == client.params.depth - circuit.depth
    client.check(result, wanted, 1e-6 * size)

    x = ckks.clear.ciphertext(ckks.encode(client.params, values))
    stand_in = circuit(x, ckks.clear.evaluation_keys(client.params))
    assert (stand_in.level, stand_in.scale) == (result.level, result.scale)
    found = ckks.decode(ckks.clear.plaintext(stand_in))
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-12 * size)


@given(testing.circuits(scheme=ckks))
def test_circuits_print_as_their_source(circuit):
    params, scope = toy().params, {"ckks": ckks, "np": np}
    exec(repr(circuit), scope)
    x = ckks.clear.ciphertext(ckks.encode(params, toy().values(2, complex=True)))
    result = scope["circuit"](x, ckks.clear.evaluation_keys(params))
    found = ckks.decode(ckks.clear.plaintext(result), complex=True)
    np.testing.assert_allclose(found, in_numpy(circuit, toy().values(2, complex=True)), atol=1e-9)


@given(testing.parameters(30, 2**17, scheme=ckks))
def test_parameters_have_their_depth(params):
    assert params.depth == 30 and params.special_moduli


@pytest.mark.slow
@settings(max_examples=2)
@given(testing.parameters(2, scheme=ckks), st.data())
def test_drawn_parameters_work(params, data):
    client, values = Client(params), data.draw(testing.messages(params))
    client.check(ckks.power(client.encrypt(values), 4, client.keys), values**4, 1e-5)


@settings(max_examples=5)
@given(testing.plaintexts(toy().params, 2), testing.ciphertexts(toy().pk, 2))
def test_plaintexts_and_ciphertexts_hold_messages(pt, ct):
    slots = toy().decrypt(ct)
    assert abs(slots).max() <= 1 + 1e-7
    toy().check(ct + pt, slots + ckks.decode(pt))


@given(
    testing.values(ckks.Encrypted((2, 3), [0, -5 - 1j, 7], [[9 + 2j], [7.5]])),
    testing.values(ckks.Encoded(samples=[[1.0, 2.0], [3.0, 4.0]])),
)
def test_values_keep_to_their_description(values, sample):
    assert (values.real >= [0, -5, 7]).all() and (values.real <= [[9], [7.5]]).all()
    assert (values.imag >= [0, -1, 0]).all() and (values.imag <= [[2], [0]]).all()
    assert sample.tolist() in [[1, 2], [3, 4]]


def check(function, **options):
    arguments = ckks.Encrypted(3, -2, 2), ckks.Encoded(3, 0, 1), ckks.EvaluationKeys
    return testing.check(function, *arguments, params=toy().params, tolerance=1e-6, **options)


def weighted_square(x, weights, keys):
    return ckks.square(x, keys) * weights


def test_check_compares_within_the_tolerance():
    assert check(weighted_square, expected=lambda x, w: x * x * w + 5e-7).largest == 4
    with pytest.raises(AssertionError, match=r"from `expected`\. The tolerance is 1e-06"):
        check(weighted_square, expected=lambda x, w: x * x * w + 2e-6)
    with pytest.raises(AssertionError, match="in the clear"):
        check(lambda x, w, keys: x + 1e-5 * (type(x) is ckks.Ciphertext))


@pytest.mark.parametrize(
    "make",
    [
        lambda: testing.parameters(scheme="ckks"),
        lambda: testing.parameters(max_degree=4, scheme=ckks),
        lambda: testing.circuits(scheme=he),
        lambda: testing.plaintexts(8),
        lambda: testing.ciphertexts(toy().params),
    ],
)
def test_bad_arguments_fail_before_any_draw(make):
    with pytest.raises(he.Error):
        make()
