"""Spreads a batch of ciphertexts over every device of every machine.

On one machine:     python examples/cluster.py
On each of several: python examples/cluster.py COORDINATOR:PORT PROCESS_COUNT PROCESS_INDEX
"""

import sys

import jax
import numpy as np
from jax.experimental import multihost_utils

from jax_he import bfv


@jax.jit
def sum_of_squares(rows: bfv.Ciphertext, keys: bfv.EvaluationKeys) -> bfv.Ciphertext:
    """Each device squares its own rows, and only their sums travel."""
    return bfv.multiply(rows, rows, keys).sum(0)


def main() -> None:
    if len(sys.argv) > 1:
        jax.distributed.initialize(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    mesh = jax.make_mesh((jax.device_count(),), ("rows",))
    params = bfv.Parameters.preset(8192, plain_bits=30)

    # Process 0 plays the client, and the secret key never leaves it. The other processes make
    # their own keys only to have something of the right shape to receive into.
    sk = bfv.secret_key(params)
    pk, keys = multihost_utils.broadcast_one_to_all((bfv.public_key(sk), bfv.evaluation_keys(sk)))

    # Each process encrypts the rows that it owns.
    shape = jax.process_count(), 4 * jax.local_device_count(), params.degree
    table = np.random.default_rng(0).integers(-1000, 1000, shape)
    own_rows = bfv.encrypt(pk, bfv.encode(params, table[jax.process_index()]))
    rows = jax.make_array_from_process_local_data(
        jax.NamedSharding(mesh, jax.P("rows")), jax.device_get(own_rows)
    )

    total = jax.device_get(sum_of_squares(rows, keys))
    if jax.process_index() == 0:
        if not np.array_equal(bfv.decode(bfv.decrypt(sk, total)), (table**2).sum((0, 1))):
            raise SystemExit("The decrypted sums differ from the clear ones.")
        print(
            f"Summed the squares of {len(rows)} encrypted rows exactly, on {jax.device_count()} "
            f"devices in {jax.process_count()} processes."
        )


if __name__ == "__main__":
    main()
