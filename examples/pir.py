"""Fetches one record of a file from a server that does not learn which.

The records are packed into blocks, which form a grid. The query is one ciphertext that marks a row
and a column. The server expands it into a ciphertext for each row and column, of 1 if it is marked
and otherwise 0, and multiplies the whole grid by those, which leaves the one block.
"""

import argparse
import bisect
import functools
import math
import re
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jax_he as he
from jax_he import bfv

DEGREE = 8192
PLAINTEXT_BYTES = 4 * DEGREE
RANDOM_RECORD_BYTES = 256
# Primes below 2^50 take the fastest kernels. t holds any int32, and is odd so that 2 is invertible.
*MODULI, SPECIAL = he.primes(DEGREE, [49] * 4)
PARAMS = bfv.Parameters(
    degree=DEGREE, moduli=tuple(MODULI), special_moduli=(SPECIAL,), plain_modulus=2**32 + 1
)
GROWTH = 2 * len(MODULI)  # from 4 bytes of a record to 8 for each prime


class Layout(NamedTuple):
    """What the server publishes about its records."""

    firsts: list[int]  # the index of each block's first record
    records: int
    rows: int
    columns: int
    block_plaintexts: int


def read_records(path: Path, encoding: str = "utf-8-sig") -> bytes:
    """The lines of a text file that are not blank, in UTF-8, each ending in a line feed."""
    remedy = "Name its encoding, as in --encoding cp1252 or --encoding utf-16."
    try:
        text = path.read_text(encoding)
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise ValueError(f"Line {line} of {path} is not {error.encoding}. {remedy}") from None
    if "\0" in text:
        raise ValueError(f"{path} has zero bytes, so it is not a list of lines. {remedy}")
    lines = [line for line in text.split("\n") if line.strip()]
    if not lines:
        raise ValueError(f"{path} has no records. Put one on each line.")
    return "\n".join([*lines, ""]).encode()


def random_records(size: int) -> bytes:
    shape = math.ceil(size / RANDOM_RECORD_BYTES), RANDOM_RECORD_BYTES
    letters = np.random.default_rng(0).integers(ord("!"), ord("~") + 1, shape, np.uint8)
    letters[:, -1] = ord("\n")
    return letters.tobytes()


def pack(text: bytes) -> tuple[Layout, list[memoryview]]:
    """Cuts the text between records, into blocks of as many plaintexts as the longest needs."""
    size = math.ceil((max(map(len, text.split(b"\n"))) + 1) / PLAINTEXT_BYTES)
    blocks, firsts, start = [], [0], 0
    while start < len(text):
        end = text.rindex(b"\n", start, start + size * PLAINTEXT_BYTES) + 1
        blocks.append(memoryview(text)[start:end])
        firsts.append(firsts[-1] + text.count(b"\n", start, end))
        start = end
    # Expansion makes a power of two of ciphertexts. Of the grids that need the fewest, this one has
    # the fewest rows, since each row costs a product of ciphertexts.
    selectors = 1 << (2 * math.isqrt(len(blocks) - 1) + 1).bit_length()
    rows = next(r for r in range(1, selectors) if r * (selectors - r) >= len(blocks))
    return Layout(firsts[:-1], firsts[-1], rows, math.ceil(len(blocks) / rows), size), blocks


def doublings(selectors: int) -> int:
    return (selectors - 1).bit_length()


def galois_elements(selectors: int) -> list[int]:
    return [(DEGREE >> step) + 1 for step in range(doublings(selectors))]


# ---- The server ----


def transform(layout: Layout, blocks: list[memoryview]) -> bfv.NttPlaintext:
    """The grid [rows, block_plaintexts, columns] in NTT form, filled in place row by row."""

    def encode(values: Any) -> bfv.NttPlaintext:
        return he.ntt(bfv.encode_coefficients(PARAMS, values))

    @functools.partial(jax.jit, donate_argnums=0)
    def with_row(grid: bfv.NttPlaintext, row: int, values: Any) -> bfv.NttPlaintext:
        return jax.tree.map(lambda all_rows, one: all_rows.at[row].set(one), grid, encode(values))

    shape = layout.rows, layout.block_plaintexts, layout.columns
    one = jax.eval_shape(encode, he.integers([0]))
    grid = jax.tree.map(lambda leaf: jnp.zeros(shape + leaf.shape, leaf.dtype), one)
    for row in range(layout.rows):
        padded = np.zeros((layout.columns, layout.block_plaintexts * PLAINTEXT_BYTES), np.uint8)
        for cell, block in zip(padded, blocks[row * layout.columns :], strict=False):
            cell[: len(block)] = block
        values = padded.view("<i4").reshape(layout.columns, -1, DEGREE).swapaxes(0, 1)
        # Under a t above 2^32, traced integers must be he.integers, which jit cannot cut.
        grid = jax.block_until_ready(with_row(grid, row, he.integers(values)))
        print(f"\rTransforming row {row + 1} of {layout.rows}", end="", file=sys.stderr, flush=True)
    print(file=sys.stderr)
    return grid


def expand(query: bfv.Ciphertext, keys: bfv.EvaluationKeys, selectors: int) -> bfv.Ciphertext:
    """Ciphertext i holds coefficient i of the query as a constant, times 2^doublings."""
    parts = query[None]
    for step, element in enumerate(galois_elements(selectors)):
        # Only multiples of 2^step are left as exponents, and this negates the odd multiples.
        flipped = bfv.automorphism(parts, element, keys)
        odd = he.monomial_shift(parts - flipped, -(1 << step))
        parts = he.stack([parts + flipped, odd]).reshape(-1)
    return parts[:selectors]


@jax.jit
def answer(
    grid: bfv.NttPlaintext, query: bfv.Ciphertext, keys: bfv.EvaluationKeys
) -> bfv.Ciphertext:
    rows, _, columns = grid.shape
    selectors = expand(query, keys, columns + rows)
    column = he.intt(bfv.inner_product(he.ntt(selectors[:columns]), grid))
    block = bfv.inner_product(selectors[columns:, None], column, keys, axis=0)
    return bfv.mod_switch(block, to=1)


# ---- The client ----


def make_query(sk: bfv.SecretKey, layout: Layout, index: int) -> bfv.SeededCiphertext:
    row, column = divmod(bisect.bisect(layout.firsts, index) - 1, layout.columns)
    marks = np.zeros(layout.columns + layout.rows, np.int64)
    marks[[column, layout.columns + row]] = pow(2, -doublings(len(marks)), PARAMS.plain_modulus)
    return bfv.encrypt_seeded(sk, bfv.encode_coefficients(PARAMS, marks, signed=False))


def read_reply(sk: bfv.SecretKey, layout: Layout, index: int, reply: bfv.Ciphertext) -> bytes:
    block = np.asarray(bfv.decode_coefficients(bfv.decrypt(sk, reply))).astype("<i4").tobytes()
    return block.split(b"\n")[index - layout.firsts[bisect.bisect(layout.firsts, index) - 1]]


# ---- Both in one process, exchanging only bytes ----


def report(title: str, size: int, since: float | None = None) -> None:
    took = "" if since is None else f", made in {time.perf_counter() - since:.2f} s"
    print(f"{title:<10}{size:,} bytes{took}", flush=True)


def retrieve(layout: Layout, blocks: list[memoryview], index: int) -> bytes:
    start = time.perf_counter()
    grid = transform(layout, blocks)
    report("NTT form", GROWTH * PLAINTEXT_BYTES * math.prod(grid.shape), start)

    start = time.perf_counter()
    sk = bfv.secret_key(PARAMS)
    elements = galois_elements(layout.columns + layout.rows)
    sent_keys = he.dumps(bfv.evaluation_keys(sk, elements=elements), seeded=True)
    report("Keys", len(sent_keys), start)
    start = time.perf_counter()
    sent_query = he.dumps(make_query(sk, layout, index))
    report("Query", len(sent_query), start)

    print("Compiling and answering", file=sys.stderr, flush=True)
    query, keys, seconds = he.load(sent_query), he.load(sent_keys), []
    for _ in range(4):
        start = time.perf_counter()
        reply = jax.block_until_ready(answer(grid, query, keys))
        seconds.append(time.perf_counter() - start)
    report("Reply", len(sent_reply := he.dumps(reply)))
    print(f"Answer    {1e3 * np.median(seconds[1:]):.2f} ms; {seconds[0]:.2f} s with compiling")
    reply = he.load(sent_reply)
    print(f"Noise     {bfv.noise_budget(sk, reply).min()} bits of budget left")
    return read_reply(sk, layout, index, reply)


def byte_count(text: str) -> int:
    if not (match := re.fullmatch(r"([1-9]\d*) ?(?:([KMG])(?:iB)?)?", text, re.IGNORECASE)):
        raise argparse.ArgumentTypeError(f"{text!r} is no size. Write one like 500KiB or 1GiB.")
    return int(match[1]) << 10 * " KMG".index((match[2] or " ").upper())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("file", nargs="?", type=Path, help="text with a record on each line")
    source.add_argument("--random", type=byte_count, metavar="SIZE", help="such as 1GiB")
    parser.add_argument("--record", type=int, default=1, help="from 1; blank lines do not count")
    parser.add_argument("--encoding", default="utf-8-sig", help="the file's, if it is not UTF-8")
    args = parser.parse_args()
    try:
        text = read_records(args.file, args.encoding) if args.file else random_records(args.random)
    except (OSError, LookupError, MemoryError, ValueError) as error:
        raise SystemExit(str(error)) from None
    layout, blocks = pack(text)
    if not 1 <= args.record <= layout.records:
        raise SystemExit(f"There is no record {args.record}. Choose from 1 to {layout.records}.")

    print(f"Device    {jax.devices()[0].device_kind}, {he.active_backend()} back end")
    print(f"Scheme    BFV with N = {DEGREE}, {PARAMS.security}-bit security")
    grid = f"{layout.rows} x {layout.columns} blocks"
    print(f"Database  {len(text):,} bytes, {layout.records:,} records, {grid}", flush=True)
    record = retrieve(layout, blocks, args.record - 1)
    if record != text.split(b"\n", args.record)[args.record - 1]:
        raise SystemExit("The retrieved record differs from the database's.")
    print(f"Record {args.record}, equal to the database's:", flush=True)
    sys.stdout.buffer.write(record + b"\n")


if __name__ == "__main__":
    main()
