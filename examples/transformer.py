"""Runs one Flax transformer block on encrypted tokens: layer norm, attention and a GELU network.

    python examples/transformer.py

The weights are Flax's initial ones, and the tokens are Gaussian. It is meant for a GPU. On a CPU,
--simulate runs the same polynomials in the clear.
"""

import argparse
import time

import fashion
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import jax_he as he

TOKENS, WIDTH, HEADS = 16, 64, 4
SAMPLES = 1000


class Block(nnx.Module):
    def __init__(self, width: int, heads: int, rngs: nnx.Rngs) -> None:
        self.first_norm = nnx.LayerNorm(width, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(heads, width, decode=False, rngs=rngs)
        self.second_norm = nnx.LayerNorm(width, rngs=rngs)
        self.wider = nnx.Linear(width, 4 * width, rngs=rngs)
        self.narrower = nnx.Linear(4 * width, width, rngs=rngs)

    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = tokens + self.attention(self.first_norm(tokens))
        return x + self.narrower(nnx.gelu(self.wider(self.second_norm(x))))


def made() -> tuple[Block, np.ndarray, np.ndarray]:
    """A block, tokens to run it on, and other tokens to calibrate on."""
    tokens = np.random.default_rng(0).normal(size=(1 + SAMPLES, TOKENS, WIDTH))
    return Block(WIDTH, HEADS, nnx.Rngs(0)), tokens[0], tokens[1:]


def compiled(block: Block, samples: np.ndarray) -> he.Program:
    return he.compile(Block.__call__, block, he.Private(samples))


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("--simulate", action="store_true", help="skip the encryption")
    options = parser.parse_args()
    block, tokens, samples = made()
    start = time.perf_counter()
    program = compiled(block, samples)
    print(f"{program}\n\nCompiled    in {time.perf_counter() - start:.1f} s")
    if options.simulate:
        result = program.simulate(tokens)
    else:
        seconds, result = fashion.served(program, [tokens])
        print(f"Server      {1e3 * seconds:.3g} ms")
    with jax.default_matmul_precision("highest"):
        expected = block(jnp.asarray(tokens))
    error = abs(result - expected).max() / abs(expected).max()
    print(f"Error       {error:.1e} of the largest result")


if __name__ == "__main__":
    try:
        main()
    except he.Error as error:
        raise SystemExit(str(error)) from None
