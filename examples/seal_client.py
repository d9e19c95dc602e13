"""A Microsoft SEAL client that has a jax-he server compute an inner product.

It uses only SEAL, through the bindings of `pip install tenseal`. The server, seal_server.py, is
another process, which sees the files and never the secret key.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from tenseal import sealapi as seal

DEGREE = 8192
PLAIN_MODULUS = seal.PlainModulus.Batching(DEGREE, 40)


def ask(x: list[int], y: list[int], folder: Path) -> int:
    parameters = seal.EncryptionParameters(seal.SCHEME_TYPE.BFV)
    parameters.set_poly_modulus_degree(DEGREE)
    parameters.set_coeff_modulus(seal.CoeffModulus.BFVDefault(DEGREE, seal.SEC_LEVEL_TYPE.TC128))
    parameters.set_plain_modulus(PLAIN_MODULUS)
    context = seal.SEALContext(parameters, True, seal.SEC_LEVEL_TYPE.TC128)
    generator, encoder = seal.KeyGenerator(context), seal.BatchEncoder(context)
    encryptor = seal.Encryptor(context, generator.secret_key())

    # Summing the slots takes a rotation by each power of two, and the swap of the rows.
    elements = [pow(3, 1 << i, 2 * DEGREE) for i in range(DEGREE.bit_length() - 2)]
    request = {
        "parameters": parameters,
        "relin_keys": generator.create_relin_keys(),
        "galois_keys": generator.create_galois_keys([*elements, 2 * DEGREE - 1]),
    }
    for name, values in (("x", x), ("y", y)):
        encoder.encode(values, plaintext := seal.Plaintext())
        request[name] = encryptor.encrypt_symmetric(plaintext)
    for name, value in request.items():
        value.save(str(folder / name))
        print(f"Sent    {name}, {(folder / name).stat().st_size:,} bytes", flush=True)

    if subprocess.call([sys.executable, Path(__file__).with_name("seal_server.py"), folder]):
        raise SystemExit("The server failed.")

    reply, plaintext = seal.Ciphertext(), seal.Plaintext()
    reply.load(context, str(folder / "reply"))
    seal.Decryptor(context, generator.secret_key()).decrypt(reply, plaintext)
    return encoder.decode_int64(plaintext)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-x", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("-y", type=int, nargs="+", default=[4, -5, 6])
    args = parser.parse_args()
    if not len(args.x) == len(args.y) <= DEGREE:
        parser.error(
            f"-x has {len(args.x)} numbers and -y {len(args.y)}. Give both as many, up to {DEGREE}."
        )
    expected = sum(a * b for a, b in zip(args.x, args.y, strict=True))
    largest, limit = max(map(abs, [expected, *args.x, *args.y])), PLAIN_MODULUS.value() // 2
    if largest > limit:
        parser.error(f"{largest} would wrap. Keep the numbers and the result within {limit}.")

    with tempfile.TemporaryDirectory() as folder:
        result = ask(args.x, args.y, Path(folder))
    if result != expected:
        raise SystemExit(f"The reply decrypts to {result}, not {expected}.")
    print(f"Result  {result}, equal to the clear inner product")


if __name__ == "__main__":
    main()
