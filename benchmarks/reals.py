"""CKKS at the top level and a scale of 2^40."""

import functools
import pathlib
import runpy
import types
from collections.abc import Iterator
from typing import Any

import figures
import jax
import numpy as np
from measure import Table, require, timed, timed_call

import jax_he as he
from jax_he import ckks

_CHAIN = 20
# A rotation under one special prime is the least precise, in a few slots.
_TOLERANCE = 1e-4


def chain_parameters(degree: int) -> ckks.Parameters:
    """The peers' chains. That of N = 32768 is beyond the presets' limit, but within SEAL's."""
    if degree not in figures.CKKS_DEPTHS:
        return ckks.Parameters.preset(degree)
    *moduli, special = he.primes(degree, [60, *[40] * figures.CKKS_DEPTHS[degree], 60])
    return ckks.Parameters(degree=degree, moduli=moduli, special_moduli=[special], scale=2.0**40)


@functools.lru_cache(maxsize=4)
def _keys(params: ckks.Parameters) -> tuple[ckks.SecretKey, ckks.PublicKey, ckks.EvaluationKeys]:
    sk = ckks.secret_key(params)
    return sk, ckks.public_key(sk), ckks.evaluation_keys(sk, rotations=[1])


class Workload:
    """Two batches of random vectors, clear and encrypted."""

    def __init__(self, params: ckks.Parameters, batch: int) -> None:
        self.params, self.batch = params, batch
        self.sk, self.pk, self.keys = _keys(params)
        self.a, self.b = np.random.default_rng(0).uniform(-1, 1, (2, batch, params.slots))
        self.x, self.y = self.encrypt(self.a), self.encrypt(self.b)

    def encrypt(self, values: np.ndarray) -> ckks.Ciphertext:
        return jax.jit(ckks.encrypt)(self.pk, ckks.encode(self.params, values))

    def check(self, result: Any, expected: np.ndarray, name: str) -> None:
        pt = (
            jax.jit(ckks.decrypt)(self.sk, result)
            if isinstance(result, ckks.Ciphertext)
            else result
        )
        error = abs(ckks.decode(pt) - expected).max()
        require(error < _TOLERANCE, f"{name} is off by {error:.2g} at N = {self.params.degree}")

    def time(self, name: str) -> float:
        """Microseconds for each ciphertext, under `jit(vmap(...))` with the keys unmapped."""
        x, a, keys = self.x, self.a, self.keys
        if name == "encode+encrypt":
            microseconds, result = timed_call(functools.partial(self.encrypt, a))
            self.check(result, a, name)
            return microseconds / self.batch
        jobs: dict[str, tuple[Any, tuple[Any, ...], np.ndarray]] = {
            "multiply": (ckks.multiply, (x, self.y, keys), a * self.b),
            "rotate": (lambda x, keys: ckks.rotate(x, 1, keys), (x, keys), np.roll(a, -1, -1)),
            "decrypt": (ckks.decrypt, (self.sk, x), a),
        }
        function, arguments, expected = jobs[name]
        axes = tuple(0 if argument.shape else None for argument in arguments)
        microseconds, result = timed(jax.vmap(function, axes), *arguments)
        self.check(result, expected, name)
        return microseconds / self.batch


def _batch(degree: int) -> int:
    return 16 if degree == 65536 else 128


def throughput() -> Iterator[Table]:
    table = Table("CKKS, us per operation in a batch of 128, or 16", figures.CKKS_DEGREES)
    for i, degree in enumerate(table.columns):
        work = Workload(chain_parameters(degree), _batch(degree))
        for name, peer in figures.CKKS_PEER.items():
            table.add(name, work.time(name))
            table.add(f"  peer {name}", peer[i])
        table.add("decrypt", work.time("decrypt"))
        preset = ckks.Parameters.preset(degree)
        work = work if preset == work.params else Workload(preset, work.batch)
        table.add("multiply on the preset", work.time("multiply"))
    yield table


def latency() -> Iterator[Table]:
    def in_turn(xs: list[ckks.Ciphertext], y: ckks.Ciphertext, keys: Any) -> list[ckks.Ciphertext]:
        """A chain of products would lose levels, so these are only kept from overlapping."""
        products: list[ckks.Ciphertext] = []
        for x in xs:
            x, products = jax.lax.optimization_barrier((x, products))
            products.append(ckks.multiply(x, y, keys))
        return products

    table = Table("CKKS, one operation alone, us", figures.CKKS_DEGREES)
    for i, degree in enumerate(table.columns):
        work = Workload(chain_parameters(degree), _batch(degree))
        count = min(_CHAIN, work.batch)
        microseconds, products = timed(in_turn, list(work.x[:count]), work.y[0], work.keys)
        work.check(he.stack(products), work.a[:count] * work.b[0], "a product alone")
        table.add("multiply", microseconds / count)
        table.add("  peer multiply", figures.CKKS_ONE_MULTIPLY_PEER[i])
    yield table


def search() -> Iterator[Table]:
    path = pathlib.Path(__file__).parents[1] / "examples/search.py"
    example = types.SimpleNamespace(**runpy.run_path(str(path)))
    embeddings = example.synthetic()
    index = example.encode_index(embeddings)
    sk, keys = example.make_keys((index.rows, index.columns))
    query = example.encrypt_query(sk, embeddings[0]).expand()
    microseconds, reply = timed(example.answer, index, query, keys)
    error = abs(
        example.decrypt_scores(sk, reply, len(embeddings)) - embeddings @ embeddings[0]
    ).max()
    require(error < _TOLERANCE, f"the scores are off by {error:.2g}")
    table = Table("An encrypted query against 10,000 embeddings of 384 dimensions", [""])
    table.add("us for each of many", microseconds)
    table.add("us for one, waited for", 1e6 * example.seconds_to_answer(index, query, keys))
    table.add("largest error, in millionths", 1e6 * error)
    yield table
