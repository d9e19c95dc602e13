"""Classifies encrypted Fashion-MNIST images with ordinary Flax and Equinox models.

    python examples/fashion.py mlp                   # Debian's dataset-fashion-mnist
    python examples/fashion.py lenet --data FOLDER   # or your own IDX files, gzipped or not

LeNet-5 is meant for a GPU. On a CPU, --simulate runs the same polynomials in the clear.
"""

import argparse
import gzip
import math
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from tqdm import tqdm

import jax_he as he

DEBIAN = Path("/usr/share/datasets/fashion-mnist")
SHAPE, CLASSES = (28, 28), 10
STEP_IMAGES, SAMPLES = 128, 10_000


class Data(NamedTuple):
    images: np.ndarray  # [count, 28, 28], from 0 to 1
    labels: np.ndarray


def read_idx(folder: Path, pattern: str, shape: tuple[int, ...]) -> np.ndarray:
    """An array of bytes [count, *shape], from the file whose name matches."""
    path = next((path for path in sorted(folder.glob(pattern)) if path.is_file()), None)
    if path is None:
        raise SystemExit(
            f"No file in {folder} matches {pattern}. Install Debian's dataset-fashion-mnist, or "
            "name a folder of IDX files with --data."
        )
    try:
        raw = path.read_bytes()
        raw = gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
    except (OSError, EOFError, zlib.error) as error:
        raise SystemExit(f"{path} cannot be read: {error}") from None
    start = 4 * (2 + len(shape))
    magic, count, *own = (int.from_bytes(raw[i : i + 4], "big") for i in range(0, start, 4))
    is_whole = count and len(raw) == start + count * math.prod(shape)
    if magic != 0x801 + len(shape) or tuple(own) != shape or not is_whole:
        raise SystemExit(f"{path} is not a whole IDX file of bytes shaped {('count', *shape)}.")
    return np.frombuffer(raw, np.uint8, offset=start).reshape(count, *shape)


def read(folder: Path, part: str) -> Data:
    images = read_idx(folder, f"*{part}-images*", SHAPE)
    labels = read_idx(folder, f"*{part}-labels*", ())
    if len(labels) != len(images) or labels.max() >= CLASSES:
        raise SystemExit(f"{folder} needs one label from 0 to 9 for each of its {part} images.")
    return Data(images / np.float32(255), labels.astype(np.int32))


class MLP(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.first = nnx.Linear(784, 128, rngs=rngs)
        self.second = nnx.Linear(128, 128, rngs=rngs)
        self.last = nnx.Linear(128, CLASSES, rngs=rngs)

    def __call__(self, image: jax.Array) -> jax.Array:
        hidden = nnx.gelu(self.first(image.ravel()))
        return self.last(nnx.gelu(self.second(hidden)))


class LeNet(eqx.Module):
    convolutions: list[eqx.nn.Conv2d]
    dense: list[eqx.nn.Linear]

    def __init__(self, key: jax.Array) -> None:
        keys = iter(jax.random.split(key, 5))
        self.convolutions = [
            eqx.nn.Conv2d(1, 6, 5, padding=2, key=next(keys)),
            eqx.nn.Conv2d(6, 16, 5, key=next(keys)),
        ]
        sizes = (400, 120), (120, 84), (84, CLASSES)
        self.dense = [eqx.nn.Linear(*size, key=next(keys)) for size in sizes]

    def __call__(self, image: jax.Array) -> jax.Array:
        x = image[None]
        for convolution in self.convolutions:
            x = eqx.nn.AvgPool2d(2, 2)(jax.nn.silu(convolution(x)))
        x = x.ravel()
        for layer in self.dense[:-1]:
            x = jax.nn.silu(layer(x))
        return self.dense[-1](x)


MODELS: dict[str, Callable[[], Any]] = {
    "mlp": lambda: MLP(nnx.Rngs(0)),
    "lenet": lambda: LeNet(jax.random.key(0)),
}
BATCHES = {"mlp": 10_000, "lenet": 256}


def train(model: Any, data: Data, epochs: float) -> Any:
    """Weight decay keeps the activations small, and so the polynomials short."""
    steps = max(round(epochs * len(data.labels) / STEP_IMAGES), 1)
    optimizer = optax.adamw(optax.cosine_decay_schedule(2e-3, steps), weight_decay=0.3)
    weights, structure = jax.tree.flatten(model)

    def loss(weights: Any, images: jax.Array, labels: jax.Array) -> jax.Array:
        logits = jax.vmap(lambda image: jax.tree.unflatten(structure, weights)(image))(images)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    @jax.jit
    def step(weights: Any, state: Any, *batch: Any) -> Any:
        updates, state = optimizer.update(jax.grad(loss)(weights, *batch), state, weights)
        return optax.apply_updates(weights, updates), state

    state, generator = optimizer.init(weights), np.random.default_rng(0)
    for _ in tqdm(range(steps), "Training", leave=False, delay=1):
        rows = generator.integers(len(data.labels), size=STEP_IMAGES)
        weights, state = step(weights, state, data.images[rows], data.labels[rows])
    return jax.tree.unflatten(structure, weights)


def kept(model: Any, make: Callable[[Any], Any], saved: Path | None) -> Any:
    """Takes the weights from a file if it exists. Otherwise it makes and writes them."""
    if saved and saved.exists():
        weights, (own, structure) = he.load(saved), jax.tree.flatten(model)
        if jax.tree.map(np.shape, weights) != [x.shape for x in own]:
            raise SystemExit(f"{saved} holds the weights of another model.")
        return jax.tree.unflatten(structure, weights)
    model = make(model)
    if saved:
        he.save(saved, jax.tree.leaves(model))
    return model


def trained(name: str, data: Data, epochs: float, saved: Path | None = None) -> Any:
    return kept(MODELS[name](), lambda model: train(model, data, epochs), saved)


def predict(model: Any, image: jax.Array) -> jax.Array:
    return model(image)


def compiled(model: Any, data: Data, batch: int | None) -> he.Program:
    return he.compile(predict, model, he.Private(data.images[:SAMPLES], low=0, high=1), batch=batch)


def float_logits(model: Any, images: np.ndarray) -> np.ndarray:
    with jax.default_matmul_precision("highest"):
        return np.asarray(jax.jit(jax.vmap(predict, (None, 0)))(model, jnp.asarray(images)))


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start, result


def served(program: he.Program, inputs: Any) -> tuple[float, Any]:
    """The server's seconds for one query, once it has answered a first, and the result."""
    client = he.Client(program.spec)
    query = jax.block_until_ready(client.encrypt(*inputs))
    seconds, _ = timed(program, query, client.keys)
    print(f"First call  {seconds:.1f} s, with encoding the weights and XLA's compiling")
    seconds, reply = timed(program, query, client.keys)
    return seconds, client.decrypt(reply)


def encrypted_logits(program: he.Program, images: np.ndarray) -> np.ndarray:
    client, batch = he.Client(program.spec), program.spec.batch
    size = batch or 1
    parts = [images[i : i + size] if batch else images[i] for i in range(0, len(images), size)]
    seconds, _ = timed(program, client.encrypt(parts[0]), client.keys)
    print(f"First call  {seconds:.1f} s, with encoding the weights and XLA's compiling")
    total, logits = 0.0, []
    for part in tqdm(parts, "Queries", leave=False, delay=1):
        seconds, reply = timed(program, jax.block_until_ready(client.encrypt(part)), client.keys)
        total += seconds
        logits.append(client.decrypt(reply))
    print(f"Server      {1e3 * total / len(images):.4g} ms for each image")
    return np.reshape(np.concatenate(logits), (-1, CLASSES))


def compare(
    program: he.Program, images: np.ndarray, labels: np.ndarray, expected: Any, simulate: bool
) -> None:
    """Prints how the program does beside the float model, whose logits are `expected`."""
    if not simulate:
        logits = encrypted_logits(program, images)
    elif program.spec.batch:
        logits = program.simulate(images)
    else:
        logits = np.stack([*map(program.simulate, images)])
    accuracies = (np.mean(x.argmax(1) == labels) for x in (expected, logits))
    kind = "simulated" if simulate else "encrypted"
    print(
        "Accuracy    {:.2%} in floats, {:.2%}".format(*accuracies), kind, f"on {len(labels)} images"
    )
    print(f"Same class  for {np.sum(logits.argmax(1) == expected.argmax(1))} of them")
    print(
        f"Error       {abs(logits - expected).max() / abs(expected).max():.1e} of the largest logit"
    )


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--data", type=Path, default=DEBIAN, help="a folder of IDX files")
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--weights", type=Path, help="a file to keep the trained weights in")
    parser.add_argument("--images", type=int, help="how many to test: all, or on a CPU 64")
    parser.add_argument("--batch", type=int, help="images in a query; 1 packs a single image")
    parser.add_argument("--simulate", action="store_true", help="skip the encryption")
    options = parser.parse_args()
    if any(x is not None and not x > 0 for x in (options.epochs, options.images, options.batch)):
        parser.error("--epochs, --images and --batch must be positive")

    known, test = read(options.data, "train"), read(options.data, "t10k")
    is_slow = jax.default_backend() == "cpu" and not options.simulate
    images, labels = (x[: options.images or (64 if is_slow else None)] for x in test)
    batch = options.batch or min(len(images), BATCHES[options.model])
    model = trained(options.model, known, options.epochs, options.weights)
    start = time.perf_counter()
    program = compiled(model, known, batch if batch > 1 else None)
    print(f"{program}\n\nCompiled    in {time.perf_counter() - start:.1f} s")
    compare(program, images, labels, float_logits(model, images), options.simulate)


if __name__ == "__main__":
    try:
        main()
    except he.Error as error:
        raise SystemExit(str(error)) from None
