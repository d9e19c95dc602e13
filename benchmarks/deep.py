"""Times the compiled programs that bootstrap: ResNet-20, training, and a transformer block.

    python benchmarks/deep.py [resnet] [logistic] [transformer] [--weights FOLDER]   # on a GPU

Times are the server's, from a loaded query to its reply. Every result is checked.
"""

import argparse
import gc
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import programs  # It puts the examples on the path.
from measure import require

import jax_he as he

# isort: split
import fashion
import logistic
import resnet
import transformer

IMAGES, LEAST_AGREEING, ACCURACY_POINTS = 100, 99, 0.5


def measured(
    name: str, compile: Callable[[], he.Program], inputs: Sequence[Any], steps: int = 1
) -> Callable[..., Any]:
    """Prints the program's figures, and returns it as a function of clear inputs."""
    start = time.perf_counter()
    program = compile()
    compiling, client = time.perf_counter() - start, he.Client(program.spec)
    sent = he.dumps(client.encrypt(*inputs))
    first, _ = programs.median_seconds(program, sent, client.keys, 1)
    seconds, _ = programs.median_seconds(program, sent, client.keys, programs.LONG_ROUNDS)
    peak = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    print(
        f"{name}: {1e3 * seconds / steps:.4g} ms; he.compile {compiling:.0f} s, first call "
        f"{first:.0f} s; this process has held {peak / 2**30:.1f} GiB",
        *str(program).splitlines()[-3:],
        sep="\n  ",
        flush=True,
    )
    return lambda *given: client.decrypt(program(client.encrypt(*given), client.keys))


def require_close(name: str, actual: Any, expected: Any) -> None:
    error = abs(actual - expected).max() / abs(expected).max()
    require(error <= programs.TOLERANCE, f"{name} is off by {error:.1e} of its largest result")
    print(f"  Error: {error:.1e} of the largest result")


def images(options: argparse.Namespace) -> None:
    known, test = (fashion.read(options.data, part) for part in ("train", "t10k"))
    saved = options.weights and options.weights / "resnet.safetensors"
    model, own = resnet.trained(known, resnet.EPOCHS, saved), resnet.padded(test.images[:IMAGES])
    run = measured("ResNet-20", lambda: resnet.compiled(model, known), [own[0]])
    logits, expected = np.stack([*map(run, own)]), resnet.float_logits(model, own)
    require_close("ResNet-20", logits, expected)
    same = np.sum(logits.argmax(1) == expected.argmax(1))
    require(same >= LEAST_AGREEING, f"ResNet-20 gives the float model's class for {same} images")
    right = np.sum(expected.argmax(1) == test.labels[:IMAGES])
    print(f"  The float model's class for {same} of {IMAGES} images; that is right for {right}")


def training(options: argparse.Namespace) -> None:
    known, test = (logistic.two_classes(fashion.read(options.data, x)) for x in ("train", "t10k"))
    data = logistic.batches(known, shape := (logistic.STEPS, logistic.STEP_EXAMPLES), seed=1)
    run = measured("A training step", lambda: logistic.compiled(known, shape), data, logistic.STEPS)
    with jax.default_matmul_precision("highest"):
        clear = jax.jit(logistic.train)(*data)
    require_close("The model", (model := run(*data))["weights"], clear["weights"])
    scores = [100 * logistic.accuracy(x, *test) for x in (clear, model)]
    require(np.ptp(scores) <= ACCURACY_POINTS, f"The accuracies are {scores}")
    print("  Accuracy: {:.2f}% in floats, {:.2f}% encrypted".format(*scores))


def attention(_options: argparse.Namespace) -> None:
    block, tokens, samples = transformer.made()
    run = measured("The transformer block", lambda: transformer.compiled(block, samples), [tokens])
    with jax.default_matmul_precision("highest"):
        expected = block(jnp.asarray(tokens))
    require_close("The block", run(tokens), expected)


MODELS = {"resnet": images, "logistic": training, "transformer": attention}


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--data", type=Path, default=fashion.DEBIAN, help="a folder of IDX files")
    parser.add_argument("--weights", type=Path, help="a folder to keep the trained weights in")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"the models are {', '.join(MODELS)}, not {', '.join(unknown)}")
    if options.weights:
        options.weights.mkdir(parents=True, exist_ok=True)
    print(f"{jax.devices()[0].device_kind}, {he.active_backend()} back end")
    for name in options.models:
        MODELS[name](options)
        gc.collect()  # A program's keys and weights take gigabytes.


if __name__ == "__main__":
    main()
