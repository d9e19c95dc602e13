"""Trains one network on three parties' handwritten digits, and shows nobody a party's update.

Three parties and an aggregator run as separate processes, and exchange only files. The parties make
a joint key that none of them holds. In each round, each trains on its own images and encrypts its
weights. The aggregator adds those up, and two of the parties, in turn, decrypt the sum.

Anyone who reads the folder learns each round's average, and nothing else about the updates.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_he as he
from jax_he import bfv, multiparty

PARTIES, THRESHOLD = 3, 2
PAIRS = list(itertools.combinations(range(PARTIES), THRESHOLD))
PIXELS, HIDDEN, CLASSES = 64, 32, 10
WEIGHTS = (PIXELS + 1) * HIDDEN + HIDDEN * CLASSES
LOCAL_STEPS, LEARNING_RATE = 40, 0.5
# Weights are clipped to this, so that their sum cannot wrap.
LARGEST_WEIGHT = 4
FIXED = bfv.FixedPoint(2**14)
PATIENCE_SECONDS = 600


def logits(weights: jax.Array, images: jax.Array) -> jax.Array:
    inner, bias, outer = jnp.split(weights, [PIXELS * HIDDEN, (PIXELS + 1) * HIDDEN])
    hidden = jax.nn.relu(images @ inner.reshape(PIXELS, HIDDEN) + bias)
    return hidden @ outer.reshape(HIDDEN, CLASSES)


def first_weights() -> np.ndarray:
    return np.random.default_rng(0).normal(0, 0.1, WEIGHTS).astype(np.float32)


@jax.jit
def train(weights: Any, images: Any, labels: Any) -> jax.Array:
    def loss(weights: jax.Array) -> jax.Array:
        scores = jax.nn.log_softmax(logits(weights, images))
        return -(scores * jax.nn.one_hot(labels, CLASSES)).sum(-1).mean()

    def step(_: int, weights: jax.Array) -> jax.Array:
        return weights - LEARNING_RATE * jax.grad(loss)(weights)

    return jax.lax.fori_loop(0, LOCAL_STEPS, step, weights).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)


def receive(path: Path) -> Any:
    """`he.save` gives a file its name only when it is whole."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not path.exists():
        if time.monotonic() > deadline:
            raise SystemExit(f"{path} did not arrive within {PATIENCE_SECONDS} s.")
        time.sleep(0.02)
    return he.load(path)


def run_party(index: int, data: Path, folder: Path, rounds: int) -> None:
    images, labels = he.load(data)
    params = receive(folder / "parameters")
    party, first = multiparty.start(params, index, threshold=THRESHOLD, relinearization=False)
    message: multiparty.Message | None = first
    while message is not None:
        he.save(folder / f"setup-{message.round}-{index}", message)
        messages = [receive(folder / f"setup-{message.round}-{i}") for i in range(PARTIES)]
        party, message = multiparty.advance(party, messages)

    weights = first_weights()
    for number, pair in zip(range(rounds), itertools.cycle(PAIRS)):
        update = FIXED.encode(params, train(weights, images, labels))
        he.save(folder / f"update-{number}-{index}", bfv.encrypt(party.public_key, update))
        total = receive(folder / f"sum-{number}")
        if index in pair:
            share = multiparty.decryption_share(party, total, among=pair)
            he.save(folder / f"share-{number}-{index}", share)
        shares = [receive(folder / f"share-{number}-{i}") for i in pair]
        sums = np.asarray(FIXED.decode(multiparty.decrypt(total, shares)), np.float32)
        weights = sums[:WEIGHTS] / PARTIES
    he.save(folder / f"model-{index}", weights)


def run_aggregator(folder: Path, rounds: int) -> None:
    """It has no key of any kind."""
    largest = LARGEST_WEIGHT * FIXED.scale
    update = bfv.Encrypted((WEIGHTS,), -largest, largest)
    plan = bfv.plan(multiparty.aggregate, [update] * PARTIES, parties=PARTIES)
    he.save(folder / "parameters", plan.params)
    for number in range(rounds):
        updates = [receive(folder / f"update-{number}-{i}") for i in range(PARTIES)]
        he.save(folder / f"sum-{number}", multiparty.aggregate(updates))


def run_all(roles: list[list[Any]]) -> None:
    """If one process fails, the others would wait for it in vain."""
    processes = [subprocess.Popen([sys.executable, __file__, *map(str, role)]) for role in roles]
    try:
        while None in (codes := [process.poll() for process in processes]) and not any(codes):
            time.sleep(0.1)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    if any(codes):
        raise SystemExit("A process failed.")


def demonstrate(rounds: int) -> None:
    """Deals out the data, starts the four processes, and repeats their training in the clear."""
    from sklearn.datasets import load_digits  # Slow to import, and no other process needs it.

    pixels, labels = load_digits(return_X_y=True)
    images, order = (pixels / 16).astype(np.float32), np.random.default_rng(0).permutation(1797)
    held_out, rest = order[:447], order[447:]
    # Sorted by label, so that each party lacks most of the digits.
    parts = np.split(rest[np.argsort(labels[rest], kind="stable")], PARTIES)
    with tempfile.TemporaryDirectory() as private, tempfile.TemporaryDirectory() as shared:
        common = ["--rounds", rounds, "--folder", shared]
        roles = [["--aggregator", *common]]
        for index, part in enumerate(parts):
            he.save(data := Path(private, f"data-{index}"), (images[part], labels[part]))
            roles.append(["--party", index, "--data", data, *common])
        run_all(roles)
        params, models = he.load(Path(shared, "parameters")), Path(shared).glob("model-*")
        federated, *others = map(he.load, models)
        sent = Path(shared, "update-0-0").stat().st_size

    clear = first_weights()
    for _ in range(rounds):
        clear = np.mean([train(clear, images[part], labels[part]) for part in parts], 0)
    alone = train(first_weights(), images[parts[0]], labels[parts[0]])
    agree = sum(np.array_equal(federated, other) for other in others) + 1
    print(f"Parameters   N = {params.degree}, {params.security}-bit security")
    print(f"Rounds       {rounds}, decrypted by {', '.join(map(str, PAIRS[:rounds]))} in turn")
    print(f"Update       {WEIGHTS} weights in {sent:,} bytes")
    print(f"Model        the same for {agree} of {PARTIES} parties")
    for name, weights in (("Encrypted", federated), ("Clear", clear), ("One alone", alone)):
        accuracy = np.mean(
            logits(jnp.asarray(weights), images[held_out]).argmax(-1) == labels[held_out]
        )
        print(f"{name:<13}{accuracy:.1%} of {len(held_out)} held-out images")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60)
    role = parser.add_mutually_exclusive_group()
    role.add_argument("--party", type=int, choices=range(PARTIES), help="run only this party")
    role.add_argument("--aggregator", action="store_true", help="run only the aggregator")
    parser.add_argument("--folder", type=Path, help="for one role: where the files are exchanged")
    parser.add_argument("--data", type=Path, help="for a party: he.save's (images, labels)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}, but must be at least 1")
    if options.party is None and not options.aggregator:
        demonstrate(options.rounds)
    elif not options.folder or not (options.aggregator or options.data):
        parser.error("one role needs --folder, and a party needs --data too")
    elif options.aggregator:
        run_aggregator(options.folder, options.rounds)
    else:
        run_party(options.party, options.data, options.folder, options.rounds)


if __name__ == "__main__":
    main()
