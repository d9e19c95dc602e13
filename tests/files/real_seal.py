"""A client that uses real SEAL."""

import numpy as np
from support import need


class Client:
    """A SEAL client with its own keys. TenSEAL's binding moves bytes only through files."""

    def __init__(self, folder, degree, bits, t, scheme="BFV", shake=False):
        need("zstandard")
        self.api = api = need("tenseal.sealapi")
        self.path, self.degree, self.t = folder / "object", degree, t
        self.parms = api.EncryptionParameters(getattr(api.SCHEME_TYPE, scheme))
        self.parms.set_poly_modulus_degree(degree)
        self.parms.set_coeff_modulus(
            api.CoeffModulus.Create(degree, bits)
            if bits
            else api.CoeffModulus.BFVDefault(degree, api.SEC_LEVEL_TYPE.TC128)
        )
        if scheme != "CKKS":
            self.parms.set_plain_modulus(t)
        if shake:
            self.parms.set_random_generator(api.Shake256PRNGFactory())
        self.context = api.SEALContext(self.parms, True, api.SEC_LEVEL_TYPE.NONE)
        self.keygen = api.KeyGenerator(self.context)
        self.sk, self.pk = self.keygen.secret_key(), api.PublicKey()
        self.keygen.create_public_key(self.pk)
        self.encryptor = api.Encryptor(self.context, self.pk, self.sk)
        self.decryptor = api.Decryptor(self.context, self.sk)
        self.evaluator = api.Evaluator(self.context)

    def dumps(self, obj):
        obj.save(str(self.path))
        return self.path.read_bytes()

    def load(self, kind, data):
        self.path.write_bytes(data)
        obj = getattr(self.api, kind)()
        obj.load(self.context, str(self.path))
        return obj

    def encode(self, values):
        self.api.BatchEncoder(self.context).encode(values.tolist(), pt := self.api.Plaintext())
        return pt

    def encrypt(self, values):
        self.encryptor.encrypt(self.encode(values), ct := self.api.Ciphertext())
        return ct

    def decrypt(self, ct):
        self.decryptor.decrypt(ct, pt := self.api.Plaintext())
        return self.api.BatchEncoder(self.context).decode_int64(pt)

    def run(self, operation, *operands):
        getattr(self.evaluator, operation)(*operands, result := self.api.Ciphertext())
        return result

    def values(self, seed):
        half = self.t // 2
        return np.random.default_rng(seed).integers(-half, half + 1, self.degree)


def words(obj):
    """A SEAL object's words by its own accessor, so that none of our parsing is involved."""
    array = obj.dyn_array()
    return [array.at(i) for i in range(array.size())]


def our_words(value):
    return np.asarray(value._words).view("<u8").ravel().tolist()
