"""The CKKS cases of cpu.py. Encryption starts from the slots and decryption ends with them."""

import importlib
from typing import Any

import jax
import numpy as np
from measure import Case, mapped
from reals import chain_parameters

from jax_he import ckks

OPERATIONS = ("multiply", "rotate", "encode+encrypt", "decrypt+decode")


def our_cases(degree: int, a: np.ndarray, b: np.ndarray) -> list[Case]:
    params = chain_parameters(degree)
    sk = ckks.secret_key(params)
    pk, keys = ckks.public_key(sk), ckks.evaluation_keys(sk, rotations=[1])
    x, y = (ckks.encrypt(pk, ckks.encode(params, values)) for values in (a, b))
    encrypt, decrypt = jax.jit(ckks.encrypt), mapped(ckks.decrypt, sk, x)

    def decrypted(ct: ckks.Ciphertext) -> np.ndarray:
        return np.asarray(ckks.decode(ckks.decrypt(sk, ct)))

    return [
        Case(mapped(lambda keys, x, y: ckks.multiply(x, y, keys), keys, x, y), decrypted),
        Case(mapped(lambda keys, x: ckks.rotate(x, 1, keys), keys, x), decrypted),
        Case(lambda: jax.block_until_ready(encrypt(pk, ckks.encode(params, a))), decrypted),
        Case(lambda: ckks.decode(decrypt()), np.asarray),
    ]


def seal_cases(degree: int, a: np.ndarray, b: np.ndarray) -> list[Case]:
    seal, ours = importlib.import_module("seal"), chain_parameters(degree)
    params = seal.EncryptionParameters(seal.scheme_type.ckks)
    params.set_poly_modulus_degree(degree)
    params.set_coeff_modulus([seal.Modulus(q) for q in (*ours.moduli, *ours.special_moduli)])
    context = seal.SEALContext(params)
    generator = seal.KeyGenerator(context)
    relin_keys, galois_keys = generator.create_relin_keys(), seal.GaloisKeys()
    generator.create_galois_keys([1], galois_keys)
    encoder, evaluator = seal.CKKSEncoder(context), seal.Evaluator(context)
    encryptor = seal.Encryptor(context, generator.create_public_key())
    decryptor = seal.Decryptor(context, generator.secret_key())

    def encrypted(rows: np.ndarray) -> list[Any]:
        return [encryptor.encrypt(encoder.encode(row, ours.scale)) for row in rows]

    def decrypted(cts: list[Any]) -> np.ndarray:
        return np.array([encoder.decode(decryptor.decrypt(ct)) for ct in cts])

    def multiply(x: Any, y: Any) -> Any:
        product = evaluator.multiply(x, y)
        evaluator.relinearize_inplace(product, relin_keys)
        evaluator.rescale_to_next_inplace(product)
        return product

    xs, ys = encrypted(a), encrypted(b)
    return [
        Case(lambda: list(map(multiply, xs, ys)), decrypted),
        Case(lambda: [evaluator.rotate_vector(x, 1, galois_keys) for x in xs], decrypted),
        Case(lambda: encrypted(a), decrypted),
        Case(lambda: decrypted(xs), np.asarray),
    ]
