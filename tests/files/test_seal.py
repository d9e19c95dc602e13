"""jax_he.seal and our arithmetic against real SEAL, through TenSEAL and seal-python."""

import math
import re
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from support import need

import jax_he as he
from files.real_seal import Client, our_words, words
from jax_he import bfv, seal

DATA = Path(__file__).parents[1] / "data"


def centred(values, t):
    return ((values.astype(object) + t // 2) % t - t // 2).tolist()


def rolled(values, steps):
    return np.roll(values.reshape(2, -1), -steps, -1).ravel()


SETS = {
    "default 8192": (8192, None, 65537),
    "60-bit primes and a 40-bit t": (256, [60] * 5, 1099511603713),
    "t above the primes": (256, [30, 25, 30, 28, 30, 30], 2147483137),
}


def all_but_the_first_slow(first, *others):
    return [first, *(pytest.param(other, marks=pytest.mark.slow) for other in others)]


@pytest.fixture(scope="module", params=all_but_the_first_slow(*SETS))
def both(request, tmp_path_factory):
    """A client's keys and two of its ciphertexts, there and here. The keys travel seeded."""
    client = Client(tmp_path_factory.mktemp("seal"), *SETS[request.param])
    order = 2 * client.degree
    relin = client.dumps(client.keygen.create_relin_keys())
    galois = client.dumps(client.keygen.create_galois_keys([3, pow(3, -5, order), order - 1]))
    params = seal.load_parameters(client.dumps(client.parms), security=None)
    a, b = client.encrypt(client.values(0)), client.encrypt(client.values(1))
    return SimpleNamespace(
        client=client,
        params=params,
        relin=client.load("RelinKeys", relin),
        galois=client.load("GaloisKeys", galois),
        keys=seal.load_evaluation_keys(params, relin=relin, galois=galois),
        sk=seal.load_secret_key(client.dumps(client.sk), params),
        a=a,
        b=b,
        x=seal.load_ciphertext(client.dumps(a), params),
        y=seal.load_ciphertext(client.dumps(b), params),
    )


def assert_same(both, ours, theirs):
    assert our_words(ours) == words(theirs)
    assert bfv.noise_budget(both.sk, ours) == both.client.decryptor.invariant_noise_budget(theirs)


def test_parameters_are_seals(both):
    primes = [modulus.value() for modulus in both.client.parms.coeff_modulus()]
    assert both.params.moduli == tuple(primes[:-1])
    assert both.params.special_moduli == (primes[-1],)
    assert (both.params.degree, both.params.plain_modulus) == (both.client.degree, both.client.t)


def test_encoding_and_decryption_equal_seals(both):
    values = both.client.values(0)
    assert our_words(bfv.encode(both.params, values)) == words(both.client.encode(values))
    assert bfv.decode(bfv.decrypt(both.sk, both.x)).tolist() == values.tolist()
    assert_same(both, both.x, both.a)


def test_products_equal_seals(both):
    run = both.client.run
    product = run("multiply", both.a, both.b)
    relinearized = run("relinearize", product, both.relin)
    assert_same(both, both.x * both.y, product)
    assert_same(both, both.x * both.x, run("square", both.a))
    assert_same(both, both.x * both.y * both.x, run("multiply", product, both.a))
    assert_same(both, bfv.relinearize(both.x * both.y, both.keys), relinearized)
    assert_same(both, jax.jit(bfv.multiply)(both.x, both.y, both.keys), relinearized)


@pytest.mark.parametrize("degree", all_but_the_first_slow(4096, 16384, 32768))
def test_a_batch_equals_seals_on_its_other_default_moduli(tmp_path, degree):
    """At 4096 the auxiliary base has a free modulus, and at 32768 a GPU lifts the keys."""
    client, batch = Client(tmp_path, degree, None, 65537), 8
    relin = client.dumps(client.keygen.create_relin_keys())
    galois = client.dumps(client.keygen.create_galois_keys([3]))
    params = seal.load_parameters(client.dumps(client.parms))
    keys = seal.load_evaluation_keys(params, relin=relin, galois=galois)
    if degree == 32768:
        assert batch >= params._chain.choose_lifting(len(params.moduli)).attributes["lifted_batch"]

    a, b = client.encrypt(client.values(0)), client.encrypt(client.values(1))
    product = client.run(
        "relinearize", client.run("multiply", a, b), client.load("RelinKeys", relin)
    )
    rotated = client.run("rotate_rows", product, 1, client.load("GaloisKeys", galois))

    def both_steps(x, y, keys):
        product = bfv.multiply(x, y, keys)
        return product, bfv.rotate(product, 1, keys)

    x, y = (he.stack([seal.load_ciphertext(client.dumps(ct), params)] * batch) for ct in (a, b))
    results = jax.jit(jax.vmap(both_steps, (0, 0, None)))(x, y, keys)
    for ours, theirs in zip(results, (product, rotated), strict=True):
        rows = np.asarray(ours._words).view("<u8").reshape(batch, -1)
        assert (rows == np.array(words(theirs), np.uint64)).all()


def test_rotations_equal_seals(both):
    run = both.client.run
    for steps in (1, -5):
        theirs = run("rotate_rows", both.a, steps, both.galois)
        assert_same(both, bfv.rotate(both.x, steps, both.keys), theirs)
    assert_same(both, bfv.swap_rows(both.x, both.keys), run("rotate_columns", both.a, both.galois))


def test_sums_and_plain_operands_equal_seals(both):
    run, theirs = both.client.run, both.client.encode(both.client.values(2))
    ours = seal.load_plaintext(both.client.dumps(theirs), both.params)
    assert_same(both, both.x - both.y, run("sub", both.a, both.b))
    assert_same(both, both.x + ours, run("add_plain", both.a, theirs))
    assert_same(both, both.x - ours, run("sub_plain", both.a, theirs))
    assert_same(both, both.x * ours, run("multiply_plain", both.a, theirs))


def test_every_level_equals_seals(both):
    run, ours, theirs = both.client.run, both.x, both.a
    while math.prod(both.params.moduli[: ours.level - 1]) > both.params.plain_modulus:
        ours, theirs = bfv.mod_switch(ours), run("mod_switch_to_next", theirs)
        assert_same(both, ours, theirs)
        square = run("relinearize", run("square", theirs), both.relin)
        assert_same(both, bfv.multiply(ours, ours, both.keys), square)
        assert_same(
            both, bfv.rotate(ours, 1, both.keys), run("rotate_rows", theirs, 1, both.galois)
        )
        assert our_words(seal.load_ciphertext(both.client.dumps(theirs), both.params)) == words(
            theirs
        )
        assert words(both.client.load("Ciphertext", seal.dumps(ours))) == words(theirs)
    assert_same(both, bfv.mod_switch(both.x, to=ours.level), theirs)


@pytest.mark.parametrize("compression", [None, "zlib", "zstd"])
def test_a_seal_client_decrypts_our_answer(both, compression):
    client = both.client
    answer = bfv.rotate(bfv.multiply(both.x, both.y, both.keys), 1, both.keys) + 3 * both.x
    data = seal.dumps(answer, compression=compression)
    a, b = client.values(0).astype(object), client.values(1)
    expected = centred(rolled(a * b, 1) + 3 * a, client.t)
    assert client.decrypt(client.load("Ciphertext", data)) == expected
    assert our_words(seal.load_ciphertext(data, both.params)) == our_words(answer)


def test_we_encrypt_under_seals_public_key(both):
    client, values = both.client, both.client.values(3)
    pk = seal.load_public_key(client.dumps(client.pk), both.params)
    ct = bfv.encrypt(pk, bfv.encode(both.params, values))
    assert client.decrypt(client.load("Ciphertext", seal.dumps(ct))) == values.tolist()


def test_seal_loads_every_object_despite_our_checksums(both):
    client, pt = both.client, bfv.encode(both.params, [1, 2])
    pk = seal.load_public_key(client.dumps(client.pk), both.params)
    objects = [
        ("SecretKey", seal.dumps(both.sk), client.sk),
        ("PublicKey", seal.dumps(pk), client.pk),
        ("RelinKeys", seal.dumps(both.keys, part="relin"), both.relin),
        ("Plaintext", seal.dumps(pt), client.encode(np.array([1, 2]))),
        ("Ciphertext", seal.dumps(both.x), both.a),
    ]
    for kind, data, theirs in objects:
        assert data[6:8] == bytes(2)
        assert data != without_checksums(data)
        assert client.dumps(client.load(kind, data)) == client.dumps(theirs)
    client.path.write_bytes(seal.dumps(both.params))
    parms = client.api.EncryptionParameters(client.api.SCHEME_TYPE.BFV)
    parms.load(str(client.path))
    assert client.dumps(parms) == client.dumps(client.parms)


def test_seals_keys_have_the_structure_of_ours(both):
    """Otherwise a server would compile again for a SEAL client."""
    ours = bfv.evaluation_keys(both.sk, [1, -5], swap_rows=True)
    assert jax.tree.map(jax.typeof, jax.tree.leaves(ours)) == jax.tree.map(
        jax.typeof, jax.tree.leaves(both.keys)
    )
    assert jax.tree.structure(ours) == jax.tree.structure(both.keys)


@pytest.mark.parametrize("shake", [False, True], ids=["BLAKE2Xb", "SHAKE256"])
def test_seeds_expand_as_in_seal_when_words_are_redrawn(tmp_path, shake):
    # Of all 64-bit words, about one in 18 lies above the last multiple of these primes.
    client = Client(tmp_path, 1024, [60, 60], 65537, shake=shake)
    start = (1 << 64) // 17 // 2048 * 2048 + 2049
    primes = [q for q in range(start, start + (1 << 20), 2048) if pow(2, q - 1, q) == 1][:3]
    client.parms.set_coeff_modulus([client.api.Modulus(q) for q in primes])
    client.context = client.api.SEALContext(client.parms, True, client.api.SEC_LEVEL_TYPE.NONE)
    secret = client.api.KeyGenerator(client.context).secret_key()
    encryptor = client.api.Encryptor(client.context, secret)
    data = client.dumps(encryptor.encrypt_symmetric(client.encode(client.values(0))))
    params = seal.load_parameters(client.dumps(client.parms), security=None)
    assert len(data) < 1.1 * 2 * 1024 * 8
    assert our_words(seal.load_ciphertext(data, params)) == words(client.load("Ciphertext", data))


def test_ntt_forms_load_as_what_seal_transformed(both):
    client = both.client
    pt, transformed = client.encode(client.values(2)), client.api.Plaintext()
    client.evaluator.transform_to_ntt(pt, both.a.parms_id(), transformed)
    assert our_words(seal.load_plaintext(client.dumps(transformed), both.params)) == words(pt)
    data = client.dumps(client.run("transform_to_ntt", both.a))
    loaded = seal.load_ciphertext(data, both.params)
    assert our_words(he.intt(loaded)) == words(both.a)
    returned = client.load("Ciphertext", seal.dumps(loaded))
    assert words(client.run("transform_from_ntt", returned)) == words(both.a)


def test_a_decrypted_plaintext_without_its_trailing_zeros(both):
    client, pt = both.client, both.client.api.Plaintext()
    client.decryptor.decrypt(client.encrypt(np.full(client.degree, 7)), pt)
    assert pt.coeff_count() == 1
    assert set(bfv.decode(seal.load_plaintext(client.dumps(pt), both.params)).tolist()) == {7}
    empty = seal.load_plaintext(client.dumps(client.api.Plaintext()), both.params)
    assert not bfv.decode(empty).any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bits", "t", "counts"), [([54], 65537, (1, 0)), ([20, 50], 1073692673, (2, 0))]
)
def test_parameters_with_no_prime_to_spare(tmp_path, bits, t, counts):
    client = Client(tmp_path, 2048, bits, t)
    params = seal.load_parameters(client.dumps(client.parms), security=None)
    assert (len(params.moduli), len(params.special_moduli)) == counts
    sk, values = seal.load_secret_key(client.dumps(client.sk), params), client.values(0)
    ct = seal.load_ciphertext(client.dumps(client.encrypt(values)), params)
    assert bfv.decode(bfv.decrypt(sk, ct)).tolist() == values.tolist()
    pk = seal.load_public_key(client.dumps(client.pk), params)
    ct = bfv.encrypt(pk, bfv.encode(params, values))
    assert client.decrypt(client.load("Ciphertext", seal.dumps(ct))) == values.tolist()


@pytest.mark.parametrize("bits", [[50, 50, 50], [40, 40]], ids=["same primes", "other primes"])
def test_ckks_is_refused_by_name_under_bfvs_parameters(tmp_path, bits):
    client = Client(tmp_path, 256, bits, None, scheme="CKKS")
    pt, ct = client.api.Plaintext(), client.api.Ciphertext()
    client.api.CKKSEncoder(client.context).encode([1.5], 2.0**20, pt)
    client.encryptor.encrypt(pt, ct)
    params = toy_parameters()
    with pytest.raises(he.FormatError, match="CKKS"):
        seal.load_ciphertext(client.dumps(ct), params)
    with pytest.raises(he.FormatError, match="CKKS"):
        seal.load_plaintext(client.dumps(pt), params)
    with pytest.raises(he.FormatError, match="CKKS"):
        seal.load_public_key(client.dumps(client.pk), params)


def test_bgv_is_refused_by_name():
    api, params = need("seal"), toy_parameters()
    parms = api.EncryptionParameters(api.scheme_type.bgv)
    parms.set_poly_modulus_degree(256)
    parms.set_coeff_modulus(api.CoeffModulus.Create(256, [50, 50, 50]))
    parms.set_plain_modulus(65537)
    context = api.SEALContext(parms, True, api.sec_level_type.none)
    keygen = api.KeyGenerator(context)
    ct = api.Encryptor(context, keygen.create_public_key()).encrypt(api.Plaintext("1"))
    with pytest.raises(he.FormatError, match="the BGV scheme"):
        seal.load_parameters(parms.to_bytes(), security=None)
    with pytest.raises(he.FormatError, match="the BGV scheme"):
        seal.load_ciphertext(ct.to_string(), params)
    with pytest.raises(he.FormatError, match="the BGV scheme"):
        seal.load_evaluation_keys(params, relin=keygen.create_relin_keys().to_string())


def toy_parameters():
    *moduli, special = he.primes(256, [50, 50, 50])
    return bfv.Parameters(
        degree=256, moduli=moduli, special_moduli=[special], plain_modulus=65537, security=None
    )


def test_seal_4_4_computes_with_our_keys():
    api = need("seal")
    params = bfv.Parameters.preset(4096, 65537)
    sk = bfv.secret_key(params)
    keys, values = bfv.evaluation_keys(sk, [2]), np.arange(4096) % 100 - 50
    parms = api.EncryptionParameters(api.scheme_type.bfv)
    parms.load_bytes(seal.dumps(params))
    context = api.SEALContext(parms)
    evaluator, encoder = api.Evaluator(context), api.BatchEncoder(context)
    pk = context.from_public_str(seal.dumps(bfv.public_key(sk)))
    pt = context.from_plain_str(seal.dumps(bfv.encode(params, values)))
    ours = context.from_cipher_str(seal.dumps(bfv.encrypt(sk, bfv.encode(params, values + 1))))

    ct = evaluator.multiply(api.Encryptor(context, pk).encrypt(pt), ours)
    ct = evaluator.relinearize(ct, context.from_relin_str(seal.dumps(keys, part="relin")))
    ct = evaluator.rotate_rows(ct, 2, context.from_galois_str(seal.dumps(keys, part="galois")))

    expected = rolled(values * (values + 1), 2).tolist()
    decryptor = api.Decryptor(context, context.from_secret_str(seal.dumps(sk)))
    assert encoder.decode(decryptor.decrypt(ct)).tolist() == expected
    assert (
        bfv.decode(bfv.decrypt(sk, seal.load_ciphertext(ct.to_string(), params))).tolist()
        == expected
    )
    assert seal.load_parameters(parms.to_bytes()) == params


def test_we_compute_with_the_default_galois_keys_of_seal_4_4():
    api, params = need("seal"), toy_parameters()
    parms = api.EncryptionParameters(api.scheme_type.bfv)
    parms.load_bytes(seal.dumps(params))
    context = api.SEALContext(parms, True, api.sec_level_type.none)
    keygen, encoder = api.KeyGenerator(context), api.BatchEncoder(context)
    keys = seal.load_evaluation_keys(params, galois=keygen.create_galois_keys().to_string())
    ct = api.Encryptor(context, keygen.create_public_key()).encrypt(encoder.encode(np.arange(256)))
    x = seal.load_ciphertext(ct.to_string(), params)
    decryptor = api.Decryptor(context, keygen.secret_key())

    def decrypted(answer):
        return encoder.decode(
            decryptor.decrypt(context.from_cipher_str(seal.dumps(answer)))
        ).tolist()

    assert len(keys.elements) == 14
    assert decrypted(bfv.rotate(x, 23, keys)) == rolled(np.arange(256), 23).tolist()
    assert decrypted(bfv.sum_slots(x, keys)) == [sum(range(256))] * 256


@pytest.mark.parametrize("version", ["3.6", "4.1"])
def test_files_of_older_versions(version):
    need("zstandard")
    files = {path.name: path.read_bytes() for path in (DATA / f"seal-{version}").iterdir()}
    params = seal.load_parameters(files["parms"])
    assert params == seal.default_parameters(4096, 65537)
    sk, ct = seal.load_secret_key(files["sk"], params), seal.load_ciphertext(files["ct"], params)
    square = bfv.multiply(ct, ct, seal.load_evaluation_keys(params, relin=files["rk"]))
    assert bfv.decode(bfv.decrypt(sk, ct))[:4].tolist() == [1, 2, 3, 0]
    assert bfv.decode(bfv.decrypt(sk, square))[:4].tolist() == [1, 4, 9, 0]
    assert our_words(square) == our_words(seal.load_ciphertext(files["sq"], params))


def without_checksums(data):
    """Clears the reserved field of each inner header."""
    start = bytes.fromhex("5ea110030600")
    return data[:16] + re.sub(
        re.escape(start) + b"..", start + bytes(2), data[16:], flags=re.DOTALL
    )


def test_we_write_the_bytes_of_seal_3_6():
    zstandard = need("zstandard")
    files = {path.name: path.read_bytes() for path in (DATA / "seal-3.6").iterdir()}
    params = seal.load_parameters(files["parms"])
    values = {
        "parms": params,
        "sk": seal.load_secret_key(files["sk"], params),
        "sq": seal.load_ciphertext(files["sq"], params),
    }
    for name, value in values.items():
        body = zstandard.ZstdDecompressor().decompressobj().decompress(files[name][16:])
        header = files[name][:5] + bytes(3) + (16 + len(body)).to_bytes(8, "little")
        assert without_checksums(seal.dumps(value)) == header + body
