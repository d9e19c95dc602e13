"""Classifies handwritten digits without seeing them.

A client encrypts its images, one ciphertext for each pixel and one slot for each image. A server
runs a small network on them in one compiled function, and only the client can read the logits.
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
from jax_he import bfv

HIDDEN = 32
BRIGHTEST = 16
LARGEST_WEIGHT = 31


class Network(NamedTuple):
    """logits = outer @ (inner @ pixels + bias)^2"""

    inner: Any
    bias: Any
    outer: Any


def in_the_clear(network: Network, pixels: Any) -> Any:
    return network.outer @ (network.inner @ pixels + network.bias[:, None]) ** 2


@jax.jit
def under_encryption(
    network: Network, pixels: bfv.Ciphertext, keys: bfv.EvaluationKeys
) -> bfv.Ciphertext:
    hidden = network.inner @ pixels + network.bias
    squares = jax.vmap(lambda h: bfv.multiply(h, h, keys))(hidden)
    return network.outer @ squares


@jax.jit
def train(pixels: jax.Array, labels: jax.Array) -> Network:
    """Gradient descent with momentum, on pixels scaled to [0, 1]."""
    mean = pixels.mean(1)

    def loss(network: Network) -> jax.Array:
        scores = jax.nn.log_softmax(in_the_clear(network, pixels - mean[:, None]), axis=0)
        decay = sum((weights**2).sum() for weights in network)
        return 1e-3 * decay - (scores * jax.nn.one_hot(labels, 10, axis=0)).sum(0).mean()

    def step(_: int, state: tuple[Network, Network]) -> tuple[Network, Network]:
        network, velocity = state
        velocity = jax.tree.map(lambda v, g: 0.9 * v - 0.1 * g, velocity, jax.grad(loss)(network))
        return jax.tree.map(jnp.add, network, velocity), velocity

    generator = np.random.default_rng(0)
    shapes = (HIDDEN, len(pixels)), (HIDDEN,), (10, HIDDEN)
    start = Network(*(generator.normal(0, 0.1, shape).astype(np.float32) for shape in shapes))
    network, _ = jax.lax.fori_loop(0, 500, step, (start, jax.tree.map(jnp.zeros_like, start)))
    return network._replace(bias=network.bias - network.inner @ mean)


def quantise(network: Network) -> Network:
    """Integer weights for integer pixels. A layer's scale does not change which logit wins."""
    inner, bias, outer = map(np.asarray, network)
    scale = LARGEST_WEIGHT / abs(inner).max()
    scaled = inner * scale, bias * scale * BRIGHTEST, outer * LARGEST_WEIGHT / abs(outer).max()
    return Network(*(np.round(weights).astype(np.int64) for weights in scaled))


def timed(title: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Runs a step twice: the first call also compiles it."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        result = jax.block_until_ready(function(*arguments))
        seconds.append(time.perf_counter() - start)
    first, second = seconds
    print(f"{title:<14}{1e3 * second:8.2f} ms, after {max(first - second, 0):.2f} s of compiling")
    return result


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    known, held_out, known_labels, labels = train_test_split(images, labels, random_state=0)
    network = quantise(train(known.T / BRIGHTEST, known_labels))
    weights = Network(*map(he.integers, network))  # so that jit keeps all 64 bits
    pixels = held_out.T.astype(np.int64)

    # The plan holds for every possible image: no logit can wrap, and the noise stays in budget.
    any_images = bfv.Encrypted(pixels.shape, 0, BRIGHTEST)
    plan = bfv.plan(under_encryption, weights, any_images, bfv.EvaluationKeys)
    params = plan.params
    print(plan, end="\n\n")
    print(f"Device        {jax.devices()[0].device_kind}, {he.active_backend()} back end")

    def make_keys() -> tuple[bfv.SecretKey, bfv.PublicKey, bfv.EvaluationKeys]:
        sk = bfv.secret_key(params)
        return sk, bfv.public_key(sk), plan.evaluation_keys(sk)

    sk, pk, keys = timed("Make keys", jax.jit(make_keys))
    query = timed("Encrypt", lambda: bfv.encrypt(pk, bfv.encode(params, pixels)))
    answer = timed("Evaluate", under_encryption, weights, query, keys)
    slots = timed("Decrypt", lambda: bfv.decode(bfv.decrypt(sk, answer)))

    logits = np.asarray(slots)[:, : len(labels)]
    if not np.array_equal(logits, in_the_clear(network, pixels)):
        raise SystemExit("The decrypted logits differ from the clear integer computation.")
    accuracy = np.mean(logits.argmax(0) == labels)
    print(f"Accuracy      {accuracy:.1%} on {len(labels)} held-out images")
    print(f"Logits        all {logits.size} equal the clear integer computation")
    print(f"Noise budget  {bfv.noise_budget(sk, answer).min()} bits left")


if __name__ == "__main__":
    main()
