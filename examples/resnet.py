"""Classifies encrypted Fashion-MNIST images with ResNet-20, as Flax users write it.

    python examples/resnet.py                 # Debian's dataset-fashion-mnist
    python examples/resnet.py --data FOLDER   # or your own IDX files, gzipped or not

It is meant for a large GPU. On a CPU, --simulate runs the same polynomials in the clear.
"""

import argparse
import functools
import time
from pathlib import Path
from typing import Any

import fashion
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from tqdm import tqdm

import jax_he as he

EPOCHS, STEP_IMAGES, SAMPLES = 5, 128, 10_000


class Block(nnx.Module):
    def __init__(self, inputs: int, channels: int, rngs: nnx.Rngs) -> None:
        self.stride = channels // inputs
        conv = functools.partial(nnx.Conv, kernel_size=(3, 3), padding=1, use_bias=False, rngs=rngs)
        norm = functools.partial(nnx.BatchNorm, channels, momentum=0.9, rngs=rngs)
        self.first, self.first_norm = conv(inputs, channels, strides=self.stride), norm()
        self.second, self.second_norm = conv(channels, channels), norm()

    def __call__(self, x: jax.Array) -> jax.Array:
        y = self.second_norm(self.second(nnx.relu(self.first_norm(self.first(x)))))
        shortcut = x[:, :: self.stride, :: self.stride]
        return nnx.relu(y + jnp.pad(shortcut, [(0, 0)] * 3 + [(0, y.shape[3] - x.shape[3])]))


class ResNet(nnx.Module):
    """He et al.'s network for CIFAR-10, with 6 * blocks + 2 layers."""

    def __init__(self, rngs: nnx.Rngs, blocks: int = 3, width: int = 16) -> None:
        widths = [width] + [width << stage for stage in range(3) for _ in range(blocks)]
        self.stem = nnx.Sequential(
            nnx.Conv(3, width, (3, 3), use_bias=False, rngs=rngs),
            nnx.BatchNorm(width, momentum=0.9, rngs=rngs),
            nnx.relu,
        )
        self.blocks = nnx.Sequential(*map(Block, widths, widths[1:], [rngs] * 3 * blocks))
        self.head = nnx.Linear(widths[-1], fashion.CLASSES, rngs=rngs)

    def __call__(self, images: jax.Array) -> jax.Array:
        return self.head(self.blocks(self.stem(images)).mean((1, 2)))


def predict(model: ResNet, image: jax.Array) -> jax.Array:
    return model(image[None])[0]


def padded(images: np.ndarray) -> np.ndarray:
    """From 28 x 28 in grey to 32 x 32 x 3."""
    return np.pad(images, [(0, 0), (2, 2), (2, 2)])[..., None].repeat(3, -1)


def train(model: ResNet, data: fashion.Data, epochs: float) -> None:
    steps = max(round(epochs * len(data.labels) / STEP_IMAGES), 1)
    optimizer = optax.adamw(optax.cosine_decay_schedule(5e-3, steps), weight_decay=0.1)
    parts: Any = nnx.split(model, nnx.Param, nnx.BatchStat)
    structure, weights, averages = parts

    def loss(weights: Any, averages: Any, images: jax.Array, labels: jax.Array) -> Any:
        own = nnx.merge(structure, weights, averages, copy=True)
        losses = optax.softmax_cross_entropy_with_integer_labels(own(images), labels)
        return losses.mean(), nnx.state(own, nnx.BatchStat)

    @jax.jit
    def step(weights: Any, averages: Any, state: Any, images: Any, labels: Any) -> Any:
        gradient, averages = jax.grad(loss, has_aux=True)(weights, averages, images, labels)
        updates, state = optimizer.update(gradient, state, weights)
        return optax.apply_updates(weights, updates), averages, state

    state, generator = optimizer.init(weights), np.random.default_rng(0)
    for _ in tqdm(range(steps), "Training", leave=False, delay=1):
        rows = generator.integers(len(data.labels), size=STEP_IMAGES)
        images, labels = padded(data.images[rows]), data.labels[rows]
        weights, averages, state = step(weights, averages, state, images, labels)
    nnx.update(model, weights, averages)


def trained(data: fashion.Data, epochs: float, saved: Path | None = None) -> ResNet:
    def fresh(model: ResNet) -> ResNet:
        train(model, data, epochs)
        return model

    model = fashion.kept(ResNet(nnx.Rngs(0)), fresh, saved)
    model.eval()
    return model


def compiled(model: ResNet, data: fashion.Data, batch: int | None = None) -> he.Program:
    images = he.Private(padded(data.images[:SAMPLES]), low=0, high=1)
    return he.compile(predict, model, images, batch=batch)


def float_logits(model: ResNet, images: np.ndarray) -> np.ndarray:
    with jax.default_matmul_precision("highest"):
        return np.asarray(jax.jit(ResNet.__call__)(model, images))


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("--data", type=Path, default=fashion.DEBIAN, help="a folder of IDX files")
    parser.add_argument("--epochs", type=float, default=EPOCHS)
    parser.add_argument("--weights", type=Path, help="a file to keep the trained weights in")
    parser.add_argument("--images", type=int, default=100, help="how many to test")
    parser.add_argument("--simulate", action="store_true", help="skip the encryption")
    options = parser.parse_args()
    if not (options.epochs > 0 and options.images > 0):
        parser.error("--epochs and --images must be positive")

    known, test = fashion.read(options.data, "train"), fashion.read(options.data, "t10k")
    images, labels = padded(test.images[: options.images]), test.labels[: options.images]
    model = trained(known, options.epochs, options.weights)
    start = time.perf_counter()
    program = compiled(model, known)
    print(f"{program}\n\nCompiled    in {time.perf_counter() - start:.1f} s")
    fashion.compare(program, images, labels, float_logits(model, images), options.simulate)


if __name__ == "__main__":
    try:
        main()
    except he.Error as error:
        raise SystemExit(str(error)) from None
