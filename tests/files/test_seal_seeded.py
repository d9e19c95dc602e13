"""The seeded forms that we write, as real SEAL expands them."""

from types import SimpleNamespace

import numpy as np
import pytest

import jax_he as he
from files.real_seal import Client, our_words, words
from files.seal_forgery import patched
from jax_he import bfv, ckks, seal

T = 97


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    client = Client(tmp_path_factory.mktemp("seal"), 16, [50, 50, 50], T)
    params = seal.load_parameters(client.dumps(client.parms), security=None)
    sk, values = seal.load_secret_key(client.dumps(client.sk), params), client.values(0)
    ct = bfv.encrypt(sk, bfv.encode(params, values))
    return SimpleNamespace(client=client, params=params, sk=sk, values=values, ct=ct)


def test_seal_computes_with_our_seeded_keys_and_ciphertexts(both):
    client, keys = both.client, bfv.evaluation_keys(both.sk, [1])

    def received(kind, value, **options):
        data = seal.dumps(value, seeded=both.sk, **options)
        pairs = 1 if kind in ("Ciphertext", "PublicKey") else 2
        limbs = 2 if kind == "Ciphertext" else 3
        assert len(seal.dumps(value, **options)) - len(data) == pairs * (8 * limbs * 16 - 81)
        return client.load(kind, data)

    x = received("Ciphertext", both.ct)
    pk = received("PublicKey", bfv.public_key(both.sk))
    encryptor, y = client.api.Encryptor(client.context, pk), client.api.Ciphertext()
    encryptor.encrypt(client.encode(both.values + 1), y)
    relin, galois = (received(f"{x.title()}Keys", keys, part=x) for x in ("relin", "galois"))
    product = client.run("relinearize", client.run("multiply", x, y), relin)
    found = client.decrypt(client.run("rotate_rows", product, 1, galois))
    expected = np.roll((both.values * (both.values + 1)).reshape(2, -1), -1, -1).ravel()
    assert (np.array(found) % T == expected % T).all()


def test_each_has_its_own_seed_and_noise(both):
    """Two pairs with the same noise would give the secret key away."""
    data = seal.dumps(he.stack([both.ct] * 2), seeded=both.sk)
    theirs = [both.client.load("Ciphertext", x) for x in seal.split(data)]
    loaded = seal.load_ciphertexts(data, both.params)
    assert our_words(loaded) == words(theirs[0]) + words(theirs[1])
    q, secret = both.params.moduli[0], np.array(words(both.client.sk.data())[:16], object)
    phases, masks = set(), set()
    for ct in (*theirs, both.client.load("Ciphertext", seal.dumps(both.ct))):
        assert both.client.decrypt(ct) == both.values.tolist()
        assert both.client.decryptor.invariant_noise_budget(ct) >= 100 - 7 - 7
        transformed = words(both.client.run("transform_to_ntt", ct))
        body, mask = np.array(transformed, object).reshape(2, 2, 16)[:, 0]
        phases.add(tuple((body + mask * secret) % q))
        masks.add(tuple(mask))
    assert len(phases) == len(masks) == 3


@pytest.mark.slow
def test_ckks_at_a_lower_level(tmp_path):
    client = Client(tmp_path, 16, [60, 40, 60], None, scheme="CKKS")
    params = seal.load_parameters(client.dumps(client.parms), security=None)
    sk, pt = seal.load_secret_key(client.dumps(client.sk), params), client.api.Plaintext()
    fresh = ckks.encrypt_seeded(sk, ckks.encode(params, [0.5, -2]))
    for ct in (fresh, ckks.mod_switch(fresh.expand())):
        client.decryptor.decrypt(client.load("Ciphertext", seal.dumps(ct, seeded=sk)), pt)
        found = client.api.CKKSEncoder(client.context).decode_double(pt)
        assert np.allclose(found[:3], [0.5, -2, 0], atol=1e-6)


def test_what_is_refused(both):
    other, data = bfv.secret_key(both.params), seal.dumps(both.ct, seeded=both.sk)
    cases = [
        (lambda: seal.dumps(both.ct, seeded=True), "must be a SecretKey"),
        (lambda: seal.dumps(both.ct, seeded=other), "another secret key"),
        (lambda: seal.dumps(bfv.public_key(both.sk), seeded=other), "another secret key"),
        (lambda: seal.dumps(both.ct, seeded=both.sk[None]), "one secret key"),
        (lambda: seal.dumps(both.ct * both.ct, seeded=both.sk), "Relinearize"),
        (lambda: seal.dumps(both.sk, seeded=both.sk), "no seeded form"),
        (
            lambda: seal.load_ciphertext(patched(data, -1, data[-1] ^ 1, "B"), both.params),
            "checksum",
        ),
    ]
    for call, message in cases:
        with pytest.raises(he.Error, match=message):
            call()
