"""One round of federated averaging under a joint key, on one CPU core. The sum is checked.

All parties run in this one process, which only a benchmark or a test may do. Times are CPU seconds
after compiling, the best of three.
"""

import argparse
import os
import time
from collections.abc import Callable
from typing import Any

# Before JAX counts the cores.
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from measure import require, round_of, size_in_bytes

import jax_he as he
from jax_he import bfv, multiparty

# Weights in [-1, 1], to 16 bits.
LARGEST = 2**15


def cpu_seconds(call: Callable[[], Any]) -> tuple[float, Any]:
    result = round_of(1, call)[1]
    return min(round_of(1, call, time.process_time)[0] for _ in range(3)), result


def set_up(plan: bfv.Plan, threshold: int) -> list[multiparty.Party]:
    pairs: list[Any] = [
        multiparty.start(plan, i, threshold=threshold) for i in range(plan.params.parties)
    ]
    while pairs[0][1] is not None:
        messages = [message for _, message in pairs]
        pairs = [multiparty.advance(party, messages) for party, _ in pairs]
    return [party for party, _ in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=int, default=1_000_000)
    parser.add_argument("--parties", type=int, default=16)
    parser.add_argument("--threshold", type=int, help="by default, all parties decrypt")
    options = parser.parse_args()
    count, threshold = options.parties, options.threshold or options.parties

    described = [bfv.Encrypted((1,), -LARGEST, LARGEST)] * count
    plan = bfv.plan(multiparty.aggregate, described, parties=count)
    params, parties = plan.params, set_up(plan, threshold)
    shape = (count, -(-options.weights // params.degree), params.degree)
    weights = np.random.default_rng(0).integers(-LARGEST, LARGEST + 1, shape, np.int32)

    def upload(index: int) -> bfv.Ciphertext:
        return bfv.encrypt(parties[index].public_key, bfv.encode(params, weights[index]))

    def share(index: int) -> multiparty.DecryptionShare:
        made = multiparty.decryption_share(parties[index], total, among=range(threshold))
        jax.block_until_ready(made._words)
        return made

    encrypting = cpu_seconds(lambda: upload(0))[0]
    updates = [upload(index) for index in range(count)]
    adding, total = cpu_seconds(lambda: multiparty.aggregate(updates))
    update_bytes = size_in_bytes(total)
    # Into memory that is mapped already, so that no page faults slow it down.
    buffer = np.array(total._words)

    def copy() -> None:
        for update in updates:
            np.copyto(buffer, np.asarray(update._words))

    copying = cpu_seconds(copy)[0]
    updates.clear()
    sharing = cpu_seconds(lambda: share(0))[0]
    filing = cpu_seconds(lambda: he.load(he.dumps(total)))[0]
    shares = [share(index) for index in range(threshold)]
    combining, sums = cpu_seconds(lambda: bfv.decode(multiparty.decrypt(total, shares)))
    require(np.array_equal(sums, weights.sum(0)), "the decrypted sum differs from NumPy's")

    print(
        f"{options.weights:,} weights, {threshold} of {count} parties, N = {params.degree}, "
        f"{len(params.moduli)} primes, {update_bytes / 1e6:.1f} MB an update\n"
    )
    rate = count * update_bytes / 1e9
    print(f"Aggregator  add the updates          {adding:6.3f} s  {rate / adding:5.1f} GB/s read")
    print(f"            a copy of them           {copying:6.3f} s  {rate / copying:5.1f} GB/s read")
    print(f"            combine shares, decode   {combining:6.3f} s")
    print(f"Party       encode, encrypt          {encrypting:6.3f} s")
    print(f"            write and read a file    {filing:6.3f} s")
    print(f"            decryption share         {sharing:6.3f} s")
    print(f"            in all                   {encrypting + filing + sharing:6.3f} s")


if __name__ == "__main__":
    main()
