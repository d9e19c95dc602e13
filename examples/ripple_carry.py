"""Adds two encrypted numbers, bit by bit, under Gentry and Halevi's scheme.

    python examples/ripple_carry.py 25 17 [--dimension 2048]

Needs the `gentry-halevi` extra. The scheme has known attacks: protect nothing with it.
"""

import argparse

import jax

from jax_he import gentry_halevi as gh

Bits = gh.Ciphertext


@jax.jit
def add(pk: gh.PublicKey, xs: Bits, ys: Bits) -> tuple[Bits, Bits]:
    """The last carry and the other bits of a sum, lowest first. It sees no secret key."""

    def full_adder(carry: Bits, inputs: tuple[Bits, Bits]) -> tuple[Bits, Bits]:
        x, y = inputs
        # The majority of three with one AND, which is what fits between recryptions.
        majority = (x + carry) * (y + carry) + carry
        return gh.recrypt(pk, majority), x + y + carry

    return jax.lax.scan(full_adder, gh.encrypt(pk, 0), (xs, ys))


def main() -> None:
    parser = argparse.ArgumentParser(description="Adds two encrypted numbers.")
    parser.add_argument("numbers", type=int, nargs=2)
    parser.add_argument("--dimension", type=int, default=512)
    options = parser.parse_args()
    x, y = options.numbers
    if min(x, y) < 0:
        parser.error(f"{min(x, y)} is negative, and the circuit adds unsigned numbers.")
    width = max(x, y, 1).bit_length()

    sk, pk = gh.keygen(gh.Parameters(dimension=options.dimension, security=None))
    xs, ys = (gh.encrypt(pk, [number >> i & 1 for i in range(width)]) for number in (x, y))
    carry, bits = add(pk, xs, ys)
    total = sum(int(gh.decrypt(sk, bit)) << i for i, bit in enumerate([*bits, carry]))
    print(f"{x} + {y} = {total}, after {width} recryptions at dimension {options.dimension}")


if __name__ == "__main__":
    main()
