"""TenSEAL's contexts and vectors, against TenSEAL."""

import base64
import io
import random
import sys

import numpy as np
import pytest
from support import need
from support.forgery import fuzz_cases

import jax_he as he
from files.seal_forgery import mutated
from jax_he import bfv, ckks, seal
from jax_he.seal import _tenseal


@pytest.fixture(scope="module")
def ts():
    need("google.protobuf")
    return need("tenseal")


@pytest.fixture(scope="module")
def integers(ts):
    return ts.context(ts.SCHEME_TYPE.BFV, 4096, plain_modulus=65537, n_threads=1)


@pytest.fixture(scope="module")
def reals(ts):
    context = ts.context(ts.SCHEME_TYPE.CKKS, 4096, coeff_mod_bit_sizes=[40, 29, 40], n_threads=1)
    context.global_scale = 2**30
    return context


@pytest.mark.parametrize("length", [3, pytest.param(4096 + 5, marks=pytest.mark.slow)])
def test_a_bfv_client_decrypts_our_reply(ts, integers, length):
    values = np.arange(length) % 100 - 50
    params = seal.load_parameters(context := integers.serialize())
    assert params == seal.default_parameters(4096, 65537)
    keys = seal.load_evaluation_keys(params, relin=context)
    x, found = seal.load_vector(ts.bfv_vector(integers, values).serialize(), params)
    assert (x.shape, found) == ((-(-length // 4096),), length)
    reply = ts.bfv_vector_from(integers, seal.dumps_vector(bfv.multiply(x, x, keys), length))
    assert (reply + ts.bfv_vector(integers, values)).decrypt() == (values**2 + values).tolist()


def test_a_ckks_client_decrypts_our_reply(ts, reals):
    values = np.array([0.5, -1.5, 2])
    params = seal.load_parameters(context := reals.serialize())
    assert params.scale == reals.global_scale
    x = seal.load_ciphertext(ts.ckks_vector(reals, values).serialize(), params)
    same = ts.ckks_vector_from(reals, seal.dumps_vector(x, 3, compression="zstd"))
    assert np.allclose((same + ts.ckks_vector(reals, values)).decrypt(), 2 * values, atol=1e-3)
    # This product still awaits its rescale, which leaves twice the global scale.
    square = ckks.relinearize(x * x, seal.load_evaluation_keys(params, relin=context))
    reply = ts.ckks_vector_from(reals, seal.dumps_vector(square, 3))
    assert reply.ciphertext()[0].coeff_modulus_size() == 1
    assert np.allclose((reply + [1, 1, 1]).decrypt(), values**2 + 1, atol=1e-3)  # noqa: RUF005


@pytest.mark.slow
def test_all_of_a_context_s_keys(ts, integers):
    (own := integers.copy()).generate_galois_keys()
    params = seal.load_parameters(base64.b64encode(context := own.serialize()).decode())
    keys = seal.load_evaluation_keys(params, relin=(file := io.BytesIO(context)), galois=file)
    x, length = seal.load_vector(ts.bfv_vector(own, [1, 2, 3]).serialize(), params)
    total = bfv.sum_slots(x, keys, length=length)
    assert ts.bfv_vector_from(own, seal.dumps_vector(total, 1)).decrypt() == [6]
    sk = seal.load_secret_key(own.serialize(save_secret_key=True), params)
    ct = bfv.encrypt(seal.load_public_key(context, params), bfv.encode(params, [4, 5]))
    assert bfv.decode(bfv.decrypt(sk, ct))[:2].tolist() == [4, 5]
    assert ts.bfv_vector_from(own, seal.dumps_vector(ct, 2, seeded=sk)).decrypt() == [4, 5]


def test_a_tensor_is_a_flat_batch(ts, integers):
    params = seal.load_parameters(integers.serialize())
    data = ts.bfv_tensor(integers, [[1, 2], [3, 4]]).serialize()
    objects = seal.split(seal.dumps(seal.load_ciphertexts(data, params)))
    replies = (seal.dumps_vector(seal.load_ciphertext(x, params), 1) for x in objects)
    assert [ts.bfv_vector_from(integers, x).decrypt() for x in replies] == [[1], [2], [3], [4]]
    with pytest.raises(he.FormatError, match="is a tensor"):
        seal.load_vector(data, params)
    with pytest.raises(he.FormatError, match="in 4 ciphertexts, not 1"):
        seal.load_ciphertext(data, params)


def test_what_is_refused(ts, integers, reals):
    context, private = integers.serialize(), integers.serialize(save_secret_key=True)
    params, vector = seal.load_parameters(context), ts.bfv_vector(integers, [1]).serialize()
    x = seal.load_ciphertext(vector, params)
    cases = [
        (lambda: seal.load_parameters(vector), "vector.* no parameters"),
        (lambda: seal.load_vector(context, params), "context.* no ciphertexts"),
        (lambda: seal.load_plaintext(context, params), "no plaintext"),
        (lambda: seal.load_secret_key(context, params), "save_secret_key=True"),
        (lambda: seal.load_public_key(integers.serialize(False), params), "save_public_key=False"),
        (lambda: seal.load_evaluation_keys(params, galois=context), "generate_galois_keys"),
        (lambda: seal.load_evaluation_keys(params, relin=private), "with its secret key"),
        (lambda: seal.load_vector(ts.ckks_vector(reals, [1]).serialize(), params), "CKKS"),
        (lambda: seal.load_vector(vector[:-1], params), "truncated"),
        (lambda: seal.load_parameters(context[:-1]), "truncated"),
        (lambda: seal.load_vector(seal.dumps(x), params), "not a TenSEAL vector"),
        (lambda: seal.dumps_vector(x, 0), "length 0"),
        (lambda: seal.dumps_vector(x, 4097), "length 4097"),
        (lambda: seal.dumps_vector(x[None, None], 1), "one axis"),
        (lambda: seal.dumps_vector(params, 1), "must be a Ciphertext"),
    ]
    for call, message in cases:
        with pytest.raises(he.Error, match=message):
            call()


def test_only_tenseal_s_data_needs_protobuf(integers, monkeypatch):
    context = integers.serialize()
    params = seal.load_parameters(context)
    _tenseal.message_class.cache_clear()
    monkeypatch.setitem(sys.modules, "google.protobuf", None)
    assert seal.load_parameters(seal.dumps(params)) == params
    with pytest.raises(he.BackendError, match="pip install protobuf"):
        seal.load_parameters(context)


@fuzz_cases
def test_fuzzing(ts, cases):
    """Each input is refused with our error, or holds a value that can be written."""
    own = ts.context(ts.SCHEME_TYPE.BFV, 2048, 12289, [27, 27], n_threads=1)
    context, vector = (
        own.serialize(save_secret_key=True),
        ts.bfv_vector(own, [1] * 2050).serialize(),
    )
    params, chance, refused = seal.load_parameters(context), random.Random(0), 0
    corpus = [
        (context, lambda x: seal.dumps(seal.load_parameters(x))),
        (context, lambda x: seal.dumps(seal.load_public_key(x, params))),
        (vector, lambda x: seal.dumps_vector(*seal.load_vector(x, params))),
    ]
    for _ in range(cases):
        data, load = chance.choice(corpus)
        try:
            again = load(mutated(data, chance))
        except he.Error:
            refused += 1
            continue
        assert load(again) == again
    assert 0.5 * cases < refused < cases
