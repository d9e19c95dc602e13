"""Trains logistic regression on encrypted data, with jax.grad and an Optax step in a scan.

    python examples/logistic.py                 # Debian's dataset-fashion-mnist
    python examples/logistic.py --data FOLDER   # or your own IDX files, gzipped or not

It tells T-shirts from shirts, at 14 x 14 pixels. The server sees neither the data nor the model.
It is meant for a GPU. On a CPU, --simulate runs the same polynomials in the clear.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import fashion
import jax
import jax.numpy as jnp
import numpy as np
import optax

import jax_he as he

CLASSES = 0, 6
STEPS, STEP_EXAMPLES = 30, 1024
# The compiler calibrates on so many other training runs.
RUNS = 4

OPTIMIZER = optax.sgd(0.2, momentum=0.9, nesterov=True)


def loss(model: Any, features: jax.Array, labels: jax.Array) -> jax.Array:
    logits = features @ model["weights"] + model["bias"]
    return optax.sigmoid_binary_cross_entropy(logits, labels).mean()


def train(features: jax.Array, labels: jax.Array) -> Any:
    """On one batch of [steps, examples] after another."""

    def step(carry: Any, batch: Any) -> Any:
        model, state = carry
        updates, state = OPTIMIZER.update(jax.grad(loss)(model, *batch), state)
        return (optax.apply_updates(model, updates), state), None

    model = {"weights": jnp.zeros(features.shape[-1]), "bias": jnp.zeros(())}
    return jax.lax.scan(step, (model, OPTIMIZER.init(model)), (features, labels))[0][0]


def two_classes(data: fashion.Data) -> tuple[np.ndarray, np.ndarray]:
    """The features [examples, 196] and the labels, which are 0 or 1."""
    rows = np.isin(data.labels, CLASSES)
    features = data.images[rows].reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(-1, 196)
    return features, (data.labels[rows] == CLASSES[1]).astype(np.float32)


def batches(data: tuple[np.ndarray, ...], shape: tuple[int, ...], seed: int) -> list[np.ndarray]:
    rows = np.random.default_rng(seed).integers(len(data[0]), size=shape)
    return [x[rows] for x in data]


def accuracy(model: Any, features: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean((features @ model["weights"] + model["bias"] > 0) == labels))


def compiled(known: tuple[np.ndarray, ...], shape: tuple[int, int]) -> he.Program:
    runs = batches(known, (RUNS, *shape), seed=0)
    return he.compile(train, *(he.Private(x, low=0, high=1) for x in runs))


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("--data", type=Path, default=fashion.DEBIAN, help="a folder of IDX files")
    parser.add_argument("--simulate", action="store_true", help="skip the encryption")
    options = parser.parse_args()
    known, test = (two_classes(fashion.read(options.data, part)) for part in ("train", "t10k"))
    if not (len(known[0]) and len(test[0])):
        raise SystemExit(f"{options.data} needs training and test images of the classes {CLASSES}.")
    start = time.perf_counter()
    program = compiled(known, (STEPS, STEP_EXAMPLES))
    print(f"{program}\n\nCompiled    in {time.perf_counter() - start:.1f} s")

    data = batches(known, (STEPS, STEP_EXAMPLES), seed=1)
    if options.simulate:
        model = program.simulate(*data)
    else:
        seconds, model = fashion.served(program, data)
        print(f"Server      {1e3 * seconds / STEPS:.3g} ms for each step")
    with jax.default_matmul_precision("highest"):
        clear = jax.jit(train)(*data)
    kind = "simulated" if options.simulate else "encrypted"
    scores = accuracy(clear, *test), accuracy(model, *test)
    print("Accuracy    {:.2%} in floats, {:.2%}".format(*scores), kind, f"on {len(test[0])} images")
    error = abs(model["weights"] - clear["weights"]).max() / abs(clear["weights"]).max()
    print(f"Error       {error:.1e} of the largest weight")


if __name__ == "__main__":
    try:
        main()
    except he.Error as error:
        raise SystemExit(str(error)) from None
