"""Searches sentence embeddings with a query that the server never sees.

    python search.py embeddings.npy --query query.npy    # a row for each sentence, and one vector
    python search.py embeddings.npy --row 42             # what is most like one of them
    python search.py                                     # synthetic vectors

The server multiplies its embeddings by the encrypted query, and the client decrypts the cosine
similarity to each. The client repeats its query through the slots, which saves the server most
diagonals. The server holds two embeddings in each complex row, which halves the rest.
"""

import argparse
import statistics
import time
from pathlib import Path

import jax
import numpy as np

import jax_he as he
from jax_he import ckks

# One product needs only two moduli, and leaves one in the reply.
PARAMS = ckks.Parameters.preset(8192, depth=1)
TOLERANCE = 1e-4
SHOWN = 5


def read_vectors(path: Path) -> np.ndarray:
    """The rows of a .npy file, as float64. A single vector becomes one row."""
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError as error:
        raise ValueError(
            f"{path} is not a whole .npy file of numbers: {error}. Write it with np.save."
        ) from None
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{path} holds {array.dtype}, but embeddings are real numbers.")
    if array.ndim not in (1, 2) or not array.size or array.shape[-1] > PARAMS.slots:
        raise ValueError(
            f"{path} is shaped {array.shape}, but must have a row for each sentence, of 1 to "
            f"{PARAMS.slots} numbers. Reshape or transpose it."
        )
    vectors = np.array(array, np.float64, order="C", ndmin=2)
    if not (finite := np.isfinite(vectors).all(1)).all():
        raise ValueError(f"Row {finite.argmin()} of {path} holds NaN or infinity. Remove it.")
    return vectors


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    """Zeros stay zeros. Dividing by the largest entry first keeps the squares in range."""
    largest = abs(vectors).max(-1, keepdims=True)
    scaled = vectors / np.where(largest, largest, 1)
    return scaled / np.linalg.norm(scaled, axis=-1, keepdims=True).clip(1)


def synthetic(count: int = 10_000, dimensions: int = 384) -> np.ndarray:
    return unit_vectors(np.random.default_rng(0).normal(size=(count, dimensions)))


def encode_index(embeddings: np.ndarray) -> ckks.Matrix:
    """Server: even rows are the real parts, and odd rows the imaginary ones."""
    padded = np.pad(embeddings, [(0, len(embeddings) % 2), (0, 0)])
    pairs = padded[0::2] + 1j * padded[1::2]
    return ckks.encode_matrix(PARAMS, pairs, level=len(PARAMS.moduli), repeats=True)


def make_keys(index_size: tuple[int, int]) -> tuple[ckks.SecretKey, ckks.EvaluationKeys]:
    """Client: for the rows and columns of the server's index."""
    sk, elements = ckks.secret_key(PARAMS), ckks.required_elements(ckks.matvec, PARAMS, index_size)
    return sk, ckks.evaluation_keys(sk, elements=elements, relinearization=False)


def encrypt_query(sk: ckks.SecretKey, query: np.ndarray) -> ckks.SeededCiphertext:
    """Client: padded to a power of two, and repeated through the slots."""
    period = 1 << (len(query) - 1).bit_length()
    slots = np.resize(np.pad(query, (0, period - len(query))), PARAMS.slots)
    return ckks.encrypt_seeded(sk, ckks.encode(PARAMS, slots))


@jax.jit
def answer(
    index: ckks.Matrix, query: ckks.Ciphertext, keys: ckks.EvaluationKeys
) -> ckks.Ciphertext:
    """Server: every score."""
    return ckks.matvec(index, query, keys)


def decrypt_scores(sk: ckks.SecretKey, reply: ckks.Ciphertext, count: int) -> np.ndarray:
    """Client: in the order of the embeddings."""
    pairs = np.asarray(ckks.decode(ckks.decrypt(sk, reply), complex=True))
    return np.stack([pairs.real, pairs.imag], -1).reshape(-1)[:count]


def seconds_to_answer(
    index: ckks.Matrix, query: ckks.Ciphertext, keys: ckks.EvaluationKeys
) -> float:
    """The median of five waited calls, after one that compiles."""
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        jax.block_until_ready(answer(index, query, keys))
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def chosen_query(options: argparse.Namespace, embeddings: np.ndarray) -> np.ndarray:
    count, dimensions = embeddings.shape
    if options.query:
        if (vectors := read_vectors(options.query)).shape != (1, dimensions):
            raise ValueError(
                f"{options.query} is shaped {vectors.shape}, but must be one vector of "
                f"{dimensions} numbers, like each embedding."
            )
        query = vectors[0]
    elif 0 <= options.row < count:
        query = embeddings[options.row]
    else:
        raise ValueError(f"There is no row {options.row}. Choose from 0 to {count - 1}.")
    if not query.any():
        raise ValueError("The query is all zeros, which is like nothing. Choose another.")
    return unit_vectors(query)


def search(options: argparse.Namespace) -> None:
    embeddings = unit_vectors(read_vectors(options.file)) if options.file else synthetic()
    vector, (count, dimensions) = chosen_query(options, embeddings), embeddings.shape
    source = f"from {options.file}" if options.file else "synthetic: seeded random unit vectors"
    print(f"Embeddings  {count:,} of {dimensions} dimensions, {source}")
    print(f"Device      {jax.devices()[0].device_kind}, {he.active_backend()} back end", flush=True)

    index = encode_index(embeddings)
    sk, keys = make_keys((index.rows, index.columns))
    request = he.dumps(encrypt_query(sk, vector))
    query = he.load(request)
    reply = he.dumps(answer(index, query, keys))
    scores = decrypt_scores(sk, he.load(reply), count)

    if not (error := abs(scores - embeddings @ vector).max()) <= TOLERANCE:
        raise SystemExit(f"The decrypted scores differ from NumPy's by {error:.1e}.")
    print(f"Keys        {len(he.dumps(keys, seeded=True)):,} bytes, sent once")
    print(f"Query       {len(request):,} bytes")
    print(f"Reply       {len(reply):,} bytes")
    print(f"Answer      {1e3 * seconds_to_answer(index, query, keys):.2f} ms")
    print(f"Error       {error:.1e} at most, against NumPy's scores\n")
    for row in np.argsort(-scores)[:SHOWN]:
        print(f"Row {row:<8}{scores[row]:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("file", type=Path, nargs="?", help="a .npy file of embeddings")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--query", type=Path, help="a .npy file of one vector")
    choice.add_argument("--row", type=int, default=0, help="or an embedding, counted from 0")
    try:
        search(parser.parse_args())
    except (OSError, ValueError) as error:
        raise SystemExit(error) from None


if __name__ == "__main__":
    main()
