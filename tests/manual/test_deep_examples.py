"""The examples that bootstrap, under encryption, at toy sizes and with no security."""

import importlib
import re

import jax
import numpy as np
import pytest
from support import ROOT, need

import jax_he as he

pytestmark = pytest.mark.slow


@pytest.fixture
def example(monkeypatch):
    for module in ("equinox", "flax.nnx", "optax"):
        need(module)
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module


def answered(program, *inputs):
    assert "BOOTSTRAP" in str(program)
    client = he.Client(program.spec)
    return client.decrypt(program(client.encrypt(*inputs), client.keys))


def test_resnet(example):
    resnet, nnx = example("resnet"), need("flax.nnx")
    images = np.random.default_rng(0).random((301, 4, 4, 3), np.float32)
    model = resnet.ResNet(nnx.Rngs(0), blocks=1, width=2)
    for _ in range(10):  # Batch normalisation learns its averages.
        model(images)
    model.eval()
    program = he.compile(resnet.predict, model, he.Private(images[1:]), security=None)
    expected = resnet.float_logits(model, images)
    assert abs(answered(program, images[0]) - expected[0]).max() < 0.01 * abs(expected).max()


def test_training(example):
    logistic, generator = example("logistic"), np.random.default_rng(0)
    features = generator.random((9, 8, 16, 10), np.float32)
    labels = (features[..., 0] > features[..., 1]).astype(np.float32)
    runs = (he.Private(x[1:], low=0, high=1) for x in (features, labels))
    program = he.compile(logistic.train, *runs, security=None)
    # One sigmoid serves the gradient, and a step takes one bootstrap.
    assert str(program).count("polynomial of") == 1 and "loop of 8 rounds" in str(program)
    assert int(re.search(r"(\d+) bootstraps", str(program))[1]) <= 9
    model, clear = (
        answered(program, features[0], labels[0]),
        jax.vmap(logistic.train)(features, labels),
    )
    for name, expected in clear.items():
        assert abs(model[name] - expected[0]).max() < 0.01 * abs(expected).max()


def test_transformer(example):
    transformer, nnx = example("transformer"), need("flax.nnx")
    tokens = np.random.default_rng(0).normal(size=(301, 4, 8))
    block = transformer.Block(8, 2, nnx.Rngs(0))

    def twice(block, tokens):
        """At this size, one block would fit a chain with no bootstrap."""
        return block(block(tokens))

    program = he.compile(twice, block, he.Private(tokens[1:]), security=None)
    expected = twice(block, tokens)
    assert abs(answered(program, tokens[0]) - expected[0]).max() < 0.01 * abs(expected).max()
