"""Count, mean and variance of a column of a CSV file, by a server that never sees it.

    python column_statistics.py encrypt sales.csv price    # client: writes the query and its secret
    python column_statistics.py evaluate                   # server: reads the query, writes a reply
    python column_statistics.py decrypt                    # client: reads the reply and its secret

The square of a long number would not fit a slot, so each is split into digits. The server sums the
products of every pair of digits, and the client puts those together exactly. The server learns the
number of digits, and the number of rows to within 8192.
"""

import argparse
import math
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import jax
import numpy as np
from csv_column import read_column

import jax_he as he
from jax_he import bfv

SLOTS = 8192
BASE = 2**14


@jax.jit
def sums_of_products(rows: bfv.Ciphertext, keys: bfv.EvaluationKeys) -> bfv.Ciphertext:
    """The dot product of each pair in a batch [rows, chunks], at half the size for sending."""
    first, second = np.triu_indices(len(rows))
    return bfv.mod_switch(bfv.dot(rows[first], rows[second], keys, axis=1), to=2)


def as_rows(integers: list[int]) -> np.ndarray:
    """A row of ones, which counts, and then a row for each digit. Digits take the number's sign."""
    count = math.ceil(max(map(abs, integers)).bit_length() / math.log2(BASE))
    numbers = np.array(integers, object)
    digits = [np.sign(numbers) * (abs(numbers) // BASE**place % BASE) for place in range(count)]
    rows = np.array([np.ones_like(numbers), *digits], np.int64)
    return np.pad(rows, [(0, 0), (0, -len(integers) % SLOTS)]).reshape(len(rows), -1, SLOTS)


def encrypt(options: argparse.Namespace) -> None:
    if options.secret.exists():
        raise ValueError(
            f"{options.secret} belongs to an earlier query. Remove it, or use --secret."
        )
    column = read_column(
        options.file,
        options.column,
        options.decimal,
        encoding=options.encoding,
        no_totals=options.no_totals,
    )
    numbers = list(map(Fraction, column))
    scale = math.lcm(*{number.denominator for number in numbers})
    rows = as_rows([int(number * scale) for number in numbers])
    print(f"Encrypting {len(numbers)} values.", flush=True)

    plan = bfv.plan(sums_of_products, bfv.Encrypted(rows.shape, -BASE, BASE), bfv.EvaluationKeys)
    print(plan, flush=True)
    sk = bfv.secret_key(plan.params)
    query = bfv.encrypt_seeded(sk, bfv.encode(plan.params, rows)), plan.evaluation_keys(sk)
    he.save(options.query, query, seeded=True)
    he.save(options.secret, (sk, str(scale), len(rows)), allow_secret=True)
    print(f"Send {options.query} to the server, and keep {options.secret}.")


def evaluate(options: argparse.Namespace) -> None:
    rows, keys = he.load(options.query)
    print(f"Summing over {math.prod(rows.shape)} ciphertexts.", flush=True)
    he.save(options.reply, sums_of_products(rows, keys))
    print(f"Send {options.reply} to the client.")


def decrypt(options: argparse.Namespace) -> None:
    sk, scale, rows = he.load(options.secret)
    sums = np.zeros((rows, rows), object)
    first, second = np.triu_indices(rows)
    reply = bfv.decode(bfv.decrypt(sk, he.load(options.reply)))
    sums[first, second] = sums[second, first] = reply[:, 0].tolist()

    places = np.array([0, *(Fraction(BASE**place, int(scale)) for place in range(rows - 1))])
    count, total, squares = sums[0, 0], sums[0] @ places, places @ sums @ places
    print(f"Count     {count}")
    print(f"Mean      {shown(Fraction(total, count))}")
    if count > 1:
        variance = (squares - Fraction(total**2, count)) / (count - 1)
        print(f"Variance  {shown(variance)} (of a sample, over n - 1)")


def shown(number: Fraction) -> str:
    return f"{Decimal(number.numerator) / number.denominator:.15g}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    for step in (encrypt, evaluate, decrypt):
        command = commands.add_parser(step.__name__)
        command.set_defaults(step=step)
        for name in ("query", "reply", "secret"):
            command.add_argument(f"--{name}", type=Path, default=f"{name}.safetensors")
        if step is encrypt:
            command.add_argument("file", type=Path)
            command.add_argument("column", help="its name in the header")
            command.add_argument("--decimal", choices=[".", ","], help="the decimal mark")
            command.add_argument("--encoding", default="utf-8-sig", help="if it is not UTF-8")
            command.add_argument("--no-totals", action="store_true", help="every row is data")
    options = parser.parse_args()
    try:
        options.step(options)
    except (OSError, LookupError, ValueError) as error:
        raise SystemExit(error) from None


if __name__ == "__main__":
    main()
