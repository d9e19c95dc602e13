"""What the tests share: the ways to run an operation, edge primes, and a small scheme."""

import contextlib
import dataclasses
import functools
import importlib
import itertools
import os
import pathlib
import subprocess
import sys
from typing import NamedTuple

import jax
import numpy as np
import pytest

import jax_he as he
from jax_he import bfv
from jax_he._ops.chain import Chain
from jax_he._primes import is_prime
from jax_he._runtime import backend
from jax_he._runtime.backend import Avoid
from jax_he._runtime.cards import Card

ROOT = pathlib.Path(__file__).parents[2]


def need(module):
    """Skips where an optional module is missing or does not suit this JAX, but never in CI."""
    if os.environ.get("CI"):
        return importlib.import_module(module)
    return pytest.importorskip(module, exc_type=ImportError)


def slow(*values):
    """A case of `parametrize` for the slow tier."""
    return pytest.param(*values, marks=pytest.mark.slow)


def slow_except(cases, *kept):
    """The cases for `parametrize`, of which only those named run in the default tier."""
    assert set(kept) <= set(cases), kept
    return [case if case in kept else slow(case) for case in cases]


def fails(message):
    """What a check raises at run time depends on the back end."""
    return pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message)


class Path(NamedTuple):
    """One way to run an operation."""

    backend: str
    platform: str
    avoid: Avoid = Avoid(0)
    device: int = 0
    card: Card = Card()

    def __str__(self):
        avoided = f" avoiding {self.avoid.name}" if self.avoid else ""
        held = f" held to {self.card}" if self.card != Card() else ""
        return f"{self.backend} on {self.platform}{avoided}{held}"

    @contextlib.contextmanager
    def active(self):
        device = jax.devices(self.platform)[self.device]
        with (
            jax.default_device(device),
            he.backend(self.backend),
            backend.avoiding(self.avoid),
            backend.held_to(self.card),
        ):
            yield

    def run(self, function, *arguments):
        with self.active():
            results = jax.tree.leaves(function(*arguments))
        assert all(x.devices() == {jax.devices(self.platform)[self.device]} for x in results)
        return [np.asarray(x) for x in results]


REFERENCE = Path("reference", "cpu")
CPU = Path("native", "cpu")
CPU_PATHS = [
    CPU._replace(avoid=avoid)
    for avoid in (Avoid(0), Avoid.AVX512, Avoid.AVX512 | Avoid.AVX2, Avoid.FLOAT)
]
CUDA_PATHS = [
    Path("native", "gpu"),
    Path("native", "gpu", Avoid.LATENCY_KERNELS),
    Path("native", "gpu", Avoid.LATENCY_KERNELS | Avoid.FLOAT),
    Path(
        "native", "gpu", Avoid.LATENCY_KERNELS | Avoid.COMPACT_SHAPES, card=Card(cluster_blocks=1)
    ),
    Path("native", "gpu", Avoid.LATENCY_KERNELS | Avoid.FUSION),
]


@functools.cache
def quickly_compiled(function):
    """Compiling takes the reference far longer than running. Other tests use XLA's defaults."""
    options = {"xla_backend_optimization_level": 0}
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    return jax.jit(function, compiler_options=options)


def has_gpu():
    return jax.default_backend() == "gpu"


def native_paths():
    return CPU_PATHS + (CUDA_PATHS[:2] if has_gpu() else [])


def differences(name, paths, function, arguments, expected):
    """A line for each path that fails or differs, so that one fault does not hide the next."""
    lines = []
    for path in paths:
        try:
            results = path.run(function, *arguments)
        except jax.errors.JaxRuntimeError as error:
            lines.append(f"{name}, {path}: {str(error)[:300]}")
            continue
        for got, wanted in zip(results, expected, strict=True):
            if got.shape != wanted.shape:
                lines.append(f"{name}, {path}: shape {got.shape}, not {wanted.shape}")
            elif not np.array_equal(got, wanted):
                wrong = (got != wanted).any(-1)
                first = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
                lines.append(
                    f"{name}, {path}: {wrong.sum()} of {wrong.shape} differ; at {first}, "
                    f"words {got[first]} should be {wanted[first]}"
                )
    return lines


def assert_none(lines):
    if lines:
        raise AssertionError("\n".join([f"{len(lines)} differences:", *lines]))


def same_bits(a, b):
    (first, structure), (second, other) = jax.tree.flatten(a), jax.tree.flatten(b)
    return structure == other and all(map(np.array_equal, first, second))


def primes_above(degree, bound, count=1):
    """The smallest transform primes above `bound`, a multiple of 2 * degree."""
    candidates = itertools.count(bound + 1, 2 * degree)
    return tuple(itertools.islice(filter(is_prime, candidates), count))


def chain(degree, bits, special_bits=()):
    primes = he.primes(degree, [*bits, *special_bits])
    return Chain(degree, primes[: len(bits)], primes[len(bits) :])


def mixed_chain(degree, bits, special_bits):
    """As CKKS has them."""
    return dataclasses.replace(chain(degree, bits, special_bits), centred=True, mixed=True)


def toy_parameters(degree=16, bits=(49, 49, 49), special_bits=(49,), t=65537):
    primes = chain(degree, bits, special_bits)
    return bfv.Parameters(
        degree=degree,
        moduli=primes.moduli,
        special_moduli=primes.special,
        plain_modulus=t,
        security=None,
    )


def rng(number=0):
    return he.random.key(number.to_bytes(32, "little"))


class Client:
    """Keys for one parameter set."""

    def __init__(self, params):
        self.params, self.sk = params, bfv.secret_key(params)
        self.pk = bfv.public_key(self.sk)

    @functools.cached_property
    def keys(self):
        with jax.core.eval_context():
            return bfv.evaluation_keys(self.sk, [1], sum_slots=self.params.degree <= 64)

    def encrypt(self, values):
        return bfv.encrypt(self.pk, bfv.encode(self.params, values))

    def decrypt(self, ct):
        return np.asarray(bfv.decode(bfv.decrypt(self.sk, ct)))

    def budget(self, ct):
        return np.asarray(bfv.noise_budget(self.sk, ct))

    def values(self, *batch, seed=0):
        half = self.params.plain_modulus // 2
        return np.random.default_rng(seed).integers(-half, half + 1, (*batch, self.params.degree))

    def wrap(self, values):
        t = self.params.plain_modulus
        return (values + t // 2) % t - t // 2


@functools.cache
def toy():
    """Most tests share these shapes, and so their compiled programs."""
    with jax.core.eval_context(), he.backend("native"), jax.default_device(None):
        return Client(toy_parameters())


def python_command(*arguments, **environment):
    """Keyword arguments for `subprocess` that start a Python which finds this jax_he."""
    return {
        "args": [sys.executable, *map(str, arguments)],
        "env": {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment},
        "text": True,
    }


def run_python(*arguments, **environment):
    done = subprocess.run(**python_command(*arguments, **environment), capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
