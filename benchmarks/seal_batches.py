"""Times batches of uncompressed SEAL ciphertexts to and from the device, beside our own files."""

import argparse
import io
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from measure import Table, require

import jax_he as he
from jax_he import bfv, seal

BATCHES = {8192: 256, 32768: 32}
ROUNDS = 3
# Where seal.dumps puts a ciphertext's checksum. SEAL leaves zeros there.
CHECKSUM = slice(87, 89)


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """The least seconds of a few waited calls, and the last result."""
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        result = jax.block_until_ready(call())
        times.append(time.perf_counter() - start)
    return min(times), result


def measure(table: Table, degree: int, batch: int) -> None:
    params = bfv.Parameters.preset(degree, 65537)
    sk, values = bfv.secret_key(params), np.arange(batch, dtype=np.int32)[:, None]
    ct = jax.jit(bfv.encrypt)(sk, bfv.encode(params, values))
    words = max(jax.tree.leaves(ct), key=np.size)

    def row(name: str, call: Callable[[], Any]) -> Any:
        seconds, result = timed(call)
        table.add(name, 1e6 * seconds / batch)
        return result

    def loading_row(name: str, call: Callable[[], Any]) -> None:
        require((max(jax.tree.leaves(row(name, call)), key=np.size) == words).all(), name)

    def saving_row(name: str, save: Callable[..., Any], expected: bytes) -> None:
        buffer = io.BytesIO(bytes(len(expected)))
        row(name, lambda: (buffer.seek(0), save(buffer, ct)))
        require(buffer.getvalue() == expected, name)

    ours, theirs = row("he.dumps", lambda: he.dumps(ct)), row("seal.dumps", lambda: seal.dumps(ct))
    saving_row("he.save, into a reused buffer", he.save, ours)
    saving_row("seal.save, into a reused buffer", seal.save, theirs)
    unchecked = [x[: CHECKSUM.start] + bytes(2) + x[CHECKSUM.stop :] for x in seal.split(theirs)]
    loading_row("he.load", lambda: he.load(ours))
    loading_row("seal.load_ciphertexts", lambda: seal.load_ciphertexts(theirs, params))
    loading_row("  a list, as SEAL writes them", lambda: seal.load_ciphertexts(unchecked, params))
    loading_row("he.load, from a stream", lambda: he.load(io.BytesIO(ours)))
    loading_row(
        "seal.load_ciphertexts, from a stream",
        lambda: seal.load_ciphertexts(io.BytesIO(theirs), params),
    )
    table.add("kB in our files", len(ours) / batch / 1000)
    table.add("kB in SEAL's", len(theirs) / batch / 1000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--degrees", type=int, nargs="+", choices=BATCHES, default=list(BATCHES))
    degrees = parser.parse_args().degrees
    title = f"Microseconds for each BFV ciphertext, on {jax.devices()[0].device_kind}"
    table = Table(title, [f"{BATCHES[degree]} of N = {degree}" for degree in degrees])
    for degree in degrees:
        measure(table, degree, BATCHES[degree])
    print(table)


if __name__ == "__main__":
    main()
