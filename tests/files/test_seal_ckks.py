"""CKKS against real SEAL, through TenSEAL and seal-python."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from support import need, reals, same_bits, slow, slow_except

import jax_he as he
from files import real_seal
from files.real_seal import our_words, words
from jax_he import ckks, seal
from jax_he._rlwe import tag


class Client(real_seal.Client):
    def __init__(self, folder, degree, bits, scale):
        super().__init__(folder, degree, bits, None, "CKKS")
        self.scale, self.encoder = scale, self.api.CKKSEncoder(self.context)

    def encode(self, values, scale=None):
        self.encoder.encode(values.tolist(), scale or self.scale, pt := self.api.Plaintext())
        return pt

    def decode(self, pt):
        return np.array(self.encoder.decode_complex(pt))

    def decrypt(self, ct):
        self.decryptor.decrypt(ct, pt := self.api.Plaintext())
        return self.decode(pt)

    def values(self, seed):
        return np.random.default_rng(seed).uniform(-1, 1, self.degree // 2)


# The degree, the primes, SEAL's scale, and a tolerance. The first has the shapes of `reals.toy`.
SETS = {
    "toy": (32, [60, 40, 40, 40, 60], 2.0**40, 1e-7),
    "8192": (8192, [60, 40, 40, 60], 2.0**40, 1e-4),
    "uneven primes and an odd scale": (256, [50, 36, 41, 38, 55], 3e11, 1e-5),
}


@pytest.fixture(scope="module", params=slow_except(list(SETS), "toy"))
def both(request, tmp_path_factory):
    """A client's keys and two of its ciphertexts, there and here. The keys travel seeded."""
    *arguments, tolerance = SETS[request.param]
    client = Client(tmp_path_factory.mktemp("seal"), *arguments)
    order = 2 * client.degree
    params = seal.load_parameters(client.dumps(client.parms), security=None)
    relin = client.dumps(client.keygen.create_relin_keys())
    galois = client.dumps(client.keygen.create_galois_keys([3, pow(3, -5, order), order - 1]))
    u, v = client.values(0), client.values(1)
    a, b = client.encrypt(u), client.encrypt(v)
    return SimpleNamespace(
        client=client,
        params=params,
        relin=client.load("RelinKeys", relin),
        galois=client.load("GaloisKeys", galois),
        keys=seal.load_evaluation_keys(params, relin=relin, galois=galois),
        sk=seal.load_secret_key(client.dumps(client.sk), params),
        pk=seal.load_public_key(client.dumps(client.pk), params),
        tolerance=tolerance,
        u=u,
        v=v,
        a=a,
        b=b,
        x=seal.load_ciphertext(client.dumps(a), params),
        y=seal.load_ciphertext(client.dumps(b), params),
    )


def assert_same(ours, theirs):
    assert (ours.level, ours.scale) == (theirs.coeff_modulus_size(), theirs.scale)
    assert our_words(ours) == words(theirs)


def assert_both_decrypt(both, ours, expected):
    theirs = both.client.load("Ciphertext", seal.dumps(ours))
    assert_same(ours, theirs)
    slots = ckks.decode(ckks.decrypt(both.sk, ours), complex=np.iscomplexobj(expected))
    for found in (slots, both.client.decrypt(theirs)):
        np.testing.assert_allclose(found, expected, rtol=0, atol=both.tolerance)


def test_a_loaded_ciphertext_is_seals(both):
    primes = [modulus.value() for modulus in both.client.parms.coeff_modulus()]
    assert type(both.params) is ckks.Parameters
    assert (both.params.moduli, both.params.special_moduli) == (tuple(primes[:-1]), (primes[-1],))
    assert_same(both.x, both.a)
    assert np.array_equal(both.x._tag, tag.no_history(()))
    assert_both_decrypt(both, both.x, both.u)
    assert same_bits(he.load(he.dumps(both.x), security=None), both.x)


def test_products_equal_seals(both):
    run = both.client.run
    product = run("multiply", both.a, both.b)
    relinearized = run("relinearize", product, both.relin)
    ours = ckks.relinearize(both.x * both.y, both.keys)
    assert_same(both.x * both.y, product)
    assert_same(both.x * both.x, run("square", both.a))
    assert_same(ckks.rescale(both.x * both.y), run("rescale_to_next", product))
    assert_same(ours, relinearized)
    assert_same(ckks.mod_switch(ours), run("mod_switch_to_next", relinearized))
    rescaled = run("rescale_to_next", relinearized)
    assert_same(ckks.rescale(ours), rescaled)
    assert_same(jax.jit(ckks.multiply)(both.x, both.y, both.keys), rescaled)
    loaded = seal.load_ciphertext(both.client.dumps(product), both.params)
    assert_same(loaded, product)
    assert_both_decrypt(both, loaded, both.u * both.v)


def test_rotations_and_sums_equal_seals(both):
    run = both.client.run
    for steps in (1, -5):
        theirs = run("rotate_vector", both.a, steps, both.galois)
        assert_same(ckks.rotate(both.x, steps, both.keys), theirs)
    assert_same(ckks.conjugate(both.x, both.keys), run("complex_conjugate", both.a, both.galois))
    assert_same(both.x - both.y, run("sub", both.a, both.b))


def test_every_level_equals_seals(both):
    run, (ours, low), (theirs, their_low) = both.client.run, [both.x] * 2, [both.a] * 2
    for _ in both.params.moduli[1:]:
        ours = ckks.multiply(ours, ours, both.keys)
        theirs = run("rescale_to_next", run("relinearize", run("square", theirs), both.relin))
        assert_same(ours, theirs)
        assert_same(ckks.rotate(ours, 1, both.keys), run("rotate_vector", theirs, 1, both.galois))
        assert_same(seal.load_ciphertext(both.client.dumps(theirs), both.params), theirs)
        low, their_low = ckks.mod_switch(low), run("mod_switch_to_next", their_low)
        assert_same(low, their_low)
    assert_same(ckks.mod_switch(both.x, to=1), their_low)
    assert_both_decrypt(both, ours, both.u ** (2**both.params.depth))


def test_seals_ciphertexts_mix_with_ours(both):
    u, v = both.u, both.v
    x, y = both.x, ckks.encrypt(both.pk, ckks.encode(both.params, v))
    assert x.scale != y.scale
    assert_both_decrypt(both, y, v)
    assert_both_decrypt(both, x + y, u + v)
    assert_both_decrypt(both, ckks.multiply(x, y, both.keys) - x, u * v - u)
    assert_both_decrypt(both, 0.5 * x + 1.25 + y, u / 2 + 1.25 + v)


def test_seeded_ciphertexts_travel_both_ways(both):
    client, values = both.client, both.u + 1j * both.v
    data = client.dumps(client.encryptor.encrypt_symmetric(client.encode(values)))
    assert len(data) < 0.7 * len(client.dumps(both.a))
    ours = seal.load_ciphertext(data, both.params)
    assert_same(ours, client.load("Ciphertext", data))
    assert_both_decrypt(both, ours, values)
    seeded = ckks.encrypt_seeded(both.sk, ckks.encode(both.params, values))
    assert seal.dumps(seeded) == seal.dumps(seeded.expand())
    assert_both_decrypt(both, seeded.expand(), values)


@pytest.mark.parametrize("scale", [None, 2.0**70])
def test_plaintexts_load_as_the_slots_that_seal_decodes(both, scale):
    client = both.client
    for values in (1000 * both.u, both.u + 1j * both.v):
        theirs = client.encode(values, scale)
        ours = seal.load_plaintext(client.dumps(theirs), both.params)
        slots = ckks.decode(ours, complex=np.iscomplexobj(values))
        np.testing.assert_allclose(slots, client.decode(theirs), rtol=0, atol=1e-10)
    with pytest.raises(he.DecryptionError, match="complex=True"):
        ckks.decode(ours)


def test_seal_reads_our_plaintexts(both):
    client, values = both.client, both.u + 1j * both.v
    pt = ckks.encode(both.params, values)
    top, low = (client.load("Plaintext", seal.dumps(x)) for x in (pt, he.ntt(pt, level=1)))
    assert top.parms_id() == client.context.first_parms_id()
    assert (low.parms_id(), low.scale) == (client.context.last_parms_id(), both.params.scale)
    for theirs in (top, low):
        np.testing.assert_allclose(client.decode(theirs), values, rtol=0, atol=both.tolerance)


def test_seal_loads_its_own_keys_back(both):
    client = both.client
    objects = [
        ("SecretKey", seal.dumps(both.sk), client.sk),
        ("PublicKey", seal.dumps(both.pk, compression="zlib"), client.pk),
        ("RelinKeys", seal.dumps(both.keys, part="relin"), both.relin),
        ("GaloisKeys", seal.dumps(both.keys, part="galois"), both.galois),
    ]
    for kind, data, theirs in objects:
        assert client.dumps(client.load(kind, data)) == client.dumps(theirs)


def test_garbage_from_seal_is_refused(both):
    client, run = both.client, both.client.run
    stranger = client.dumps(client.api.KeyGenerator(client.context).secret_key())
    other_sk = seal.load_secret_key(stranger, both.params)
    for x in (both.x, ckks.mod_switch(both.x, to=1)):
        with pytest.raises(he.DecryptionError, match="wrong secret key"):
            ckks.decrypt(other_sk, x)
    outgrown = client.encrypt(1e9 * both.u)
    while outgrown.coeff_modulus_size() > 1:
        outgrown = run("mod_switch_to_next", outgrown)
    with pytest.raises(he.DecryptionError, match="too large for its level"):
        ckks.decrypt(both.sk, seal.load_ciphertext(client.dumps(outgrown), both.params))
    other_keys = ckks.evaluation_keys(other_sk, [1], relinearization=False)
    with pytest.raises(he.DecryptionError):
        ckks.decrypt(both.sk, ckks.rotate(both.x, 1, other_keys))
    client.api.Decryptor(client.context, client.load("SecretKey", stranger)).decrypt(
        both.a, pt := client.api.Plaintext()
    )
    with pytest.raises(he.FormatError, match="wrong key"):
        seal.load_plaintext(client.dumps(pt), both.params)


@pytest.mark.parametrize(
    ("bits", "scale_bits", "depth"),
    [
        ([60, 40, 40, 60], 40, 2),
        ([31, 26, 26, 26, 26, 26, 26, 31], 26, 6),
        ([40, 21, 21, 21, 21, 21, 21, 40], 21, 6),
        ([60, 30, 40, 40, 48], 40, 3),
        ([40, 40, 40, 40], 35, 2),  # the first prime has no room for 2^40
        ([60, 40, 39], 41, 1),  # key switching would swamp 2^40
        ([20, 40, 40, 40], 40, 1),  # the first prime has room for no scale
        ([60, 60], 40, 0),
        ([54], 36, 0),
    ],
)
def test_the_scale_that_is_chosen(bits, scale_bits, depth):
    api = need("seal")
    parms = api.EncryptionParameters(api.scheme_type.ckks)
    parms.set_poly_modulus_degree(8192)
    parms.set_coeff_modulus(api.CoeffModulus.Create(8192, bits))
    params = seal.load_parameters(parms.to_bytes())
    assert (params.scale, params.depth) == (2.0**scale_bits, depth)
    assert seal.load_parameters(parms.to_bytes(), scale=1.5 * 2**scale_bits).scale > params.scale


@pytest.mark.parametrize(
    "make", [lambda: reals.toy().params, slow(lambda: ckks.Parameters.preset(8192))]
)
def test_seal_4_4_computes_with_our_keys(make):
    api, client = need("seal"), reals.Client(params := make())
    u, v = client.values(seed=0).copy(), client.values(seed=1).copy()
    parms = api.EncryptionParameters(api.scheme_type.ckks)
    parms.load_bytes(seal.dumps(params))
    assert seal.load_parameters(parms.to_bytes(), security=None) == params
    context = api.SEALContext(parms, True, api.sec_level_type.none)
    evaluator, encoder = api.Evaluator(context), api.CKKSEncoder(context)
    relin = context.from_relin_str(seal.dumps(client.keys, part="relin"))
    galois = context.from_galois_str(seal.dumps(client.keys, part="galois"))
    encryptor = api.Encryptor(context, context.from_public_str(seal.dumps(client.pk)))
    ours = context.from_cipher_str(seal.dumps(client.encrypt(u)))
    theirs = encryptor.encrypt(context.from_plain_str(seal.dumps(ckks.encode(params, v))))

    ct = evaluator.multiply(evaluator.add(ours, theirs), theirs)
    ct = evaluator.rescale_to_next(evaluator.relinearize(ct, relin))
    ct = evaluator.rotate_vector(ct, 1, galois)

    expected = np.roll((u + v) * v, -1)
    decryptor = api.Decryptor(context, context.from_secret_str(seal.dumps(client.sk)))
    np.testing.assert_allclose(encoder.decode(decryptor.decrypt(ct)), expected, atol=1e-4)
    client.check(seal.load_ciphertext(ct.to_string(), params), expected, tolerance=1e-4)
