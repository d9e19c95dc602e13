"""Classifies handwritten digits without seeing them.

Two ordinary JAX networks go through `he.compile`. The one with floats runs on CKKS, within a
tolerance, and the one with integers on BFV, exactly. Only the client can read the logits.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jax_he as he

HIDDEN = 32
BRIGHTEST = 16
LARGEST_WEIGHT = 31
TOLERANCE = 0.01


class Network(NamedTuple):
    inner: Any
    bias: Any
    outer: Any


def with_gelu(network: Network, pixels: Any) -> Any:
    return jax.nn.gelu(pixels @ network.inner + network.bias) @ network.outer


def with_squares(network: Network, pixels: Any) -> Any:
    return (pixels @ network.inner + network.bias) ** 2 @ network.outer


def train(predict: Callable[..., Any], images: np.ndarray, labels: np.ndarray) -> Network:
    """Gradient descent with momentum, on centred pixels of about ±1."""
    mean = images.mean(0)
    pixels = (images - mean) / BRIGHTEST

    def loss(network: Network) -> jax.Array:
        scores = jax.nn.log_softmax(predict(network, pixels))
        decay = sum((weights**2).sum() for weights in network)
        return 1e-3 * decay - (scores * jax.nn.one_hot(labels, 10)).sum(1).mean()

    def step(_: int, state: tuple[Network, Network]) -> tuple[Network, Network]:
        network, velocity = state
        velocity = jax.tree.map(lambda v, g: 0.9 * v - 0.1 * g, velocity, jax.grad(loss)(network))
        return jax.tree.map(jnp.add, network, velocity), velocity

    generator = np.random.default_rng(0)
    shapes = (len(mean), HIDDEN), (HIDDEN,), (HIDDEN, 10)
    start = Network(*(generator.normal(0, 0.1, shape).astype(np.float32) for shape in shapes))
    state = jax.lax.fori_loop(0, 500, step, (start, jax.tree.map(np.zeros_like, start)))
    inner, bias, outer = map(np.asarray, state[0])
    return Network(inner / BRIGHTEST, bias - mean @ inner / BRIGHTEST, outer)


def quantise(network: Network) -> Network:
    """Under squares, a layer's scale does not change which logit wins."""
    inner, outer = (LARGEST_WEIGHT / abs(x).max() for x in (network.inner, network.outer))
    scaled = network.inner * inner, network.bias * inner, network.outer * outer
    return Network(*(np.round(weights).astype(np.int64) for weights in scaled))


def timed(title: str, function: Callable[..., Any], *arguments: Any) -> Any:
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    print(f"{title:<16}{1e3 * (time.perf_counter() - start):9.1f} ms", flush=True)
    return result


def under_encryption(
    predict: Callable[..., Any], network: Network, known: np.ndarray, images: np.ndarray
) -> np.ndarray:
    pixels = he.Private(known, low=0, high=BRIGHTEST)
    program = he.compile(predict, network, pixels, batch=len(images), tolerance=TOLERANCE)
    print(program, end="\n\n")
    client = timed("Make keys", he.Client, program.spec)
    query = timed("Encrypt", client.encrypt, images)
    timed("First answer", program, query, client.keys)  # XLA compiles the program
    reply = timed("Later answers", program, query, client.keys)
    return timed("Decrypt", client.decrypt, reply)


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    known, held_out, known_labels, labels = train_test_split(images, labels, random_state=0)
    print(f"Device          {jax.devices()[0].device_kind}, {he.active_backend()} back end\n")

    def report(logits: np.ndarray) -> None:
        accuracy = np.mean(logits.argmax(1) == labels)
        print(f"Accuracy        {accuracy:.1%} on {len(labels)} held-out images")

    network = train(with_gelu, known, known_labels)
    report(logits := under_encryption(with_gelu, network, known, held_out))
    expected = with_gelu(network, held_out)
    if not (error := abs(logits - expected).max() / abs(expected).max()) <= TOLERANCE:
        raise SystemExit(f"The decrypted logits are off by {error:.1e} of the largest.")
    print(f"Logits          within {error:.1e} of the largest in floats\n")

    network = quantise(train(with_squares, known, known_labels))
    known, held_out = known.astype(np.int64), held_out.astype(np.int64)
    report(logits := under_encryption(with_squares, network, known, held_out))
    if not np.array_equal(logits, with_squares(network, held_out)):
        raise SystemExit("The decrypted logits differ from the clear integer computation.")
    print(f"Logits          all {logits.size} equal the clear integer computation")


if __name__ == "__main__":
    main()
