"""Times ciphertexts on their way from bytes to the device and back, as a server meets them.

The calls are eager, on BFV's presets, and each is waited for. Every reply is decrypted and checked.
"""

import argparse
import io
import mmap
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import IO, Any

import jax
import numpy as np
from measure import Table, require

import jax_he as he
from jax_he import bfv

BATCHES = {8192: 256, 32768: 32}
PLAIN_MODULUS = 65537
ROUNDS = 5


def median_seconds(call: Callable[[], Any]) -> tuple[float, Any]:
    """After two calls, which compile and fill the pools of buffers."""
    times = []
    for _ in range(2 + ROUNDS):
        result, start = None, time.perf_counter()  # Freeing the last result is not timed.
        result = jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:]), result


def fresh_copy(data: bytes) -> mmap.mmap:
    """Into pages that the system has yet to provide, as it must for the result of `he.dumps`."""
    copy = mmap.mmap(-1, len(data), flags=mmap.MAP_PRIVATE)
    copy.write(data)
    return copy


def measure(table: Table, degree: int, batch: int, file: IO[bytes]) -> None:
    params = bfv.Parameters.preset(degree, PLAIN_MODULUS)
    sk = bfv.secret_key(params)
    keys = bfv.evaluation_keys(sk)
    values = np.random.default_rng(degree).integers(-100, 100, (batch, degree))
    query = he.dumps(bfv.encrypt(sk, bfv.encode(params, values)))

    def row(name: str, call: Callable[[], Any], read: Callable[[Any], Any], power: int) -> None:
        seconds, result = median_seconds(call)
        require(np.array_equal(bfv.decode(bfv.decrypt(sk, read(result))), values**power), name)
        table.add(name, 1e6 * seconds / batch)

    def squared() -> bfv.Ciphertext:
        x = he.load(query)
        return bfv.multiply(x, x, keys)

    def save_over(stream: IO[bytes]) -> IO[bytes]:
        stream.seek(0)
        he.save(stream, squared())
        stream.flush()
        return stream

    def from_start(stream: Any) -> Any:
        stream.seek(0)
        return he.load(stream)

    buffer = io.BytesIO()
    file.seek(0)
    file.write(query)
    row("load", lambda: he.load(query), lambda x: x, 1)
    row("load from an open file", lambda: from_start(file), lambda x: x, 1)
    row("load, square, dump", lambda: he.dumps(squared()), he.load, 2)
    row("the same into an open file", lambda: save_over(file), from_start, 2)
    row("the same into a reused buffer", lambda: save_over(buffer), from_start, 2)
    row("a copy of the bytes into fresh memory", lambda: fresh_copy(query), from_start, 1)
    table.add("kB", len(query) / batch / 1e3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", default="/dev/shm", help="for the open file; best on tmpfs")
    parser.add_argument("--shrink", type=int, default=1, help="divides the batches")
    options = parser.parse_args()
    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}\n")
    table = Table("Microseconds for each ciphertext, by N", list(BATCHES))
    with tempfile.TemporaryFile(dir=options.folder) as file:
        for degree, batch in BATCHES.items():
            measure(table, degree, max(1, batch // options.shrink), file)
    print(table)


if __name__ == "__main__":
    main()
