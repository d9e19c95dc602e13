"""Times compiled models on Fashion-MNIST: one image and a batch, or one image beside TenSEAL.

    python benchmarks/programs.py [mlp] [lenet] [--weights FOLDER]   # on a GPU
    python benchmarks/programs.py --tenseal                          # on one CPU core

Times are the server's, from a loaded query to its reply. Every result is checked.
"""

import argparse
import gc
import os
import statistics
import sys
import time
from pathlib import Path
from typing import Any

# XLA sizes its thread pools when it starts.
if "--tenseal" in sys.argv:
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))

import fashion
import jax
import numpy as np
from flax import nnx
from measure import require

import jax_he as he

ROUNDS, LONG_ROUNDS = 25, 5
TOLERANCE = 0.01


def median_seconds(program: he.Program, sent: bytes, keys: Any, rounds: int) -> tuple[float, Any]:
    """Each round loads its query anew, as a server does, so its buffers may have moved."""
    times = []
    for _ in range(rounds):
        seconds, reply = fashion.timed(program, jax.block_until_ready(he.load(sent)), keys)
        times.append(seconds)
    return statistics.median(times), reply


def measure(name: str, model: Any, known: fashion.Data, test: fashion.Data, batch: Any) -> float:
    """Prints a line, and returns the seconds for a query."""
    images, labels = (x[: batch or 1] for x in test)
    start = time.perf_counter()
    program = fashion.compiled(model, known, batch)
    compiling, client = time.perf_counter() - start, he.Client(program.spec)
    sent = he.dumps(client.encrypt(images if batch else images[0]))
    first, _ = median_seconds(program, sent, client.keys, 1)
    seconds, reply = median_seconds(program, sent, client.keys, LONG_ROUNDS if batch else ROUNDS)
    logits = client.decrypt(reply).reshape(len(images), -1)
    expected = fashion.float_logits(model, test.images)
    error = abs(logits - expected[: len(images)]).max() / abs(expected).max()
    require(error <= TOLERANCE, f"{name} is off by {error:.1e} of the largest logit")
    scores = [np.mean(x[: len(images)].argmax(1) == labels) for x in (expected, logits)]
    lines = str(program).splitlines()
    print(
        f"{name}, {len(images)} at once: {1e3 * seconds / len(images):.4g} ms each; he.compile "
        f"{compiling:.1f} s, first call {first:.1f} s; error {error:.1e}"
        + (f"; accuracy {scores[0]:.2%} in floats, {scores[1]:.2%} encrypted" if batch else ""),
        *lines[1:3],
        *lines[-3:],
        sep="\n  ",
        flush=True,
    )
    return seconds


class Shallow(nnx.Module):
    """With the square that TenSEAL's own tutorials use."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.first, self.last = nnx.Linear(784, 128, rngs=rngs), nnx.Linear(128, 10, rngs=rngs)

    def __call__(self, image: jax.Array) -> jax.Array:
        return self.last(self.first(image.ravel()) ** 2)


def beside_tenseal(known: fashion.Data, test: fashion.Data, epochs: float) -> None:
    import tenseal

    model = fashion.train(Shallow(nnx.Rngs(0)), known, epochs)
    ours = measure("784-128-10 with squares", model, known, test, None)
    # The smallest degree that has three levels.
    sizes = [52, 38, 38, 38, 52]
    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, 8192, -1, sizes, n_threads=1)
    context.global_scale = 2.0**38
    context.generate_galois_keys()
    parts = [x[...] for layer in (model.first, model.last) for x in (layer.kernel, layer.bias)]
    inner, inner_bias, outer, outer_bias = (tenseal.plain_tensor(x.tolist()) for x in parts)
    query = tenseal.ckks_vector(context, test.images[0].ravel().tolist())
    runs = [
        fashion.timed(lambda: (query.mm(inner) + inner_bias).square().mm(outer) + outer_bias)
        for _ in range(3)
    ]
    expected = fashion.float_logits(model, test.images)
    error = abs(runs[-1][1].decrypt() - expected[0]).max() / abs(expected).max()
    require(error <= TOLERANCE, f"TenSEAL is off by {error:.1e} of the largest logit")
    theirs = statistics.median(seconds for seconds, _ in runs)
    print(f"TenSEAL: {1e3 * theirs:.4g} ms, which is {theirs / ours:.1f} times as long")


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("models", nargs="*", default=list(fashion.MODELS))
    parser.add_argument("--data", type=Path, default=fashion.DEBIAN, help="a folder of IDX files")
    parser.add_argument("--weights", type=Path, help="a folder to keep the trained weights in")
    parser.add_argument("--epochs", type=float, default=2)
    parser.add_argument("--only", choices=["one", "batch"])
    parser.add_argument("--tenseal", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.models) - set(fashion.MODELS):
        parser.error(f"the models are mlp and lenet, not {', '.join(unknown)}")
    known, test = fashion.read(options.data, "train"), fashion.read(options.data, "t10k")
    print(f"{jax.devices()[0].device_kind}, {he.active_backend()} back end")
    if options.tenseal:
        return beside_tenseal(known, test, options.epochs)
    if options.weights:
        options.weights.mkdir(parents=True, exist_ok=True)
    for name in options.models:
        saved = options.weights and options.weights / f"{name}.safetensors"
        model = fashion.trained(name, known, options.epochs, saved)
        for kind, batch in (("one", None), ("batch", fashion.BATCHES[name])):
            if options.only in (None, kind):
                measure(name, model, known, test, batch)
                gc.collect()  # A program's encoded weights can take gigabytes.


if __name__ == "__main__":
    main()
