"""Answers a Microsoft SEAL client with the inner product of its two encrypted vectors.

FOLDER holds what SEAL's save() wrote: parameters, relin_keys, galois_keys, x and y. The reply goes
beside them. examples/seal_client.py is such a client.
"""

import argparse
from pathlib import Path

import jax

import jax_he as he
from jax_he import bfv, seal


@jax.jit
def answer(x: bfv.Ciphertext, y: bfv.Ciphertext, keys: bfv.EvaluationKeys) -> bfv.Ciphertext:
    return bfv.dot(x, y, keys)


def serve(folder: Path) -> None:
    def read(name: str) -> bytes:
        return (folder / name).read_bytes()

    params = seal.load_parameters(read("parameters"))
    keys = seal.load_evaluation_keys(params, relin=read("relin_keys"), galois=read("galois_keys"))
    x, y = (seal.load_ciphertext(read(name), params) for name in "xy")
    print(f"Server  N = {params.degree}, on {jax.devices()[0].device_kind}", flush=True)
    (folder / "reply").write_bytes(seal.dumps(answer(x, y, keys)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    try:
        serve(parser.parse_args().folder)
    except (OSError, he.Error) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
