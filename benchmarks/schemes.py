"""BFV at t = 65537."""

import functools
import operator
import time
from collections.abc import Iterator
from typing import Any

import figures
import jax
import numpy as np
from figures import PLAIN_MODULUS
from measure import Table, require, require_as_on_cpu, size_in_bytes, timed

from jax_he import bfv, seal

_BATCH = 128
_CHAIN = 20


def seal_parameters(degree: int) -> bfv.Parameters:
    return seal.default_parameters(degree, PLAIN_MODULUS)


@functools.lru_cache(maxsize=8)
def _keys(params: bfv.Parameters) -> tuple[bfv.SecretKey, bfv.PublicKey, bfv.EvaluationKeys]:
    def generate() -> Any:
        sk = bfv.secret_key(params)
        return sk, bfv.public_key(sk), bfv.evaluation_keys(sk, rotations=[1])

    return jax.jit(generate)()


class Workload:
    """Two batches of random messages, clear and encrypted."""

    def __init__(self, params: bfv.Parameters, batch: int) -> None:
        self.params, self.batch = params, batch
        self.sk, self.pk, self.keys = _keys(params)
        generator = np.random.default_rng(0)
        self.a, self.b = generator.integers(
            -(PLAIN_MODULUS // 2), PLAIN_MODULUS // 2, (2, batch, params.degree), np.int32
        )
        encode, encrypt = jax.jit(functools.partial(bfv.encode, params)), jax.jit(bfv.encrypt)
        self.plain_a, self.plain_b = encode(self.a), encode(self.b)
        self.x, self.y = encrypt(self.pk, self.plain_a), encrypt(self.pk, self.plain_b)

    def check(
        self, result: bfv.Ciphertext | bfv.Plaintext, expected: np.ndarray, name: str
    ) -> None:
        pt = jax.jit(bfv.decrypt)(self.sk, result) if isinstance(result, bfv.Ciphertext) else result
        values = np.asarray(jax.jit(bfv.decode)(pt), np.int64)
        require(
            np.all(pt.valid) and not np.any((values - expected) % PLAIN_MODULUS),
            f"{name}, {self.params}",
        )

    def time(self, name: str) -> float:
        """Microseconds for each ciphertext, under `jit(vmap(...))` with the keys unmapped."""
        x, y, a, b, keys = self.x, self.y, self.a.astype(np.int64), self.b, self.keys
        rotated = np.roll(a.reshape(self.batch, 2, -1), -1, -1).reshape(a.shape)
        jobs: dict[str, tuple[Any, tuple[Any, ...], np.ndarray]] = {
            "multiply+relinearize": (bfv.multiply, (x, y, keys), a * b),
            "rotate": (lambda x, keys: bfv.rotate(x, 1, keys), (x, keys), rotated),
            "encrypt": (bfv.encrypt, (self.pk, self.plain_a), a),
            "decrypt": (bfv.decrypt, (self.sk, x), a),
            "multiply_plain": (operator.mul, (x, self.plain_b), a * b),
            "add": (operator.add, (x, y), a + b),
        }
        function, arguments, expected = jobs[name]
        axes = tuple(0 if argument.shape else None for argument in arguments)
        microseconds, result = timed(jax.vmap(function, axes), *arguments)
        self.check(result, expected, name)
        return microseconds / self.batch


def _add_beside_a_copy(table: Table, work: Workload, copy_bandwidth: float) -> None:
    table.add("add", work.time("add"))
    x, y = (jax.tree.leaves(ct)[0] for ct in (work.x, work.y))
    microseconds, total = timed(operator.add, x, y)
    require_as_on_cpu(total[-1], operator.add, x[-1], y[-1])
    table.add("  add as plain arrays", microseconds / work.batch)
    table.add("  add at copy speed", 3e-3 * size_in_bytes(work.x) / work.batch / copy_bandwidth)


def throughput(copy_bandwidth: float) -> Iterator[Table]:
    table = Table(
        f"BFV on SEAL's moduli, us per operation in a batch of {_BATCH}", figures.BFV_DEGREES
    )
    for i, degree in enumerate(table.columns):
        work = Workload(seal_parameters(degree), _BATCH)
        for name, peer in figures.BFV_PEER.items():
            table.add(name, work.time(name))
            table.add(f"  peer {name}", peer[i])
        _add_beside_a_copy(table, work, copy_bandwidth)
    yield table

    table = Table(f"BFV on the presets, us per operation in a batch of {_BATCH}", table.columns)
    for degree in table.columns:
        work = Workload(bfv.Parameters.preset(degree, PLAIN_MODULUS), _BATCH)
        for name in figures.BFV_PEER:
            table.add(name, work.time(name))
    yield table


def latency() -> Iterator[Table]:
    def chain(x: bfv.Ciphertext, y: bfv.Ciphertext, keys: bfv.EvaluationKeys) -> bfv.Ciphertext:
        for _ in range(_CHAIN):
            x = bfv.multiply(x, y, keys)
        return x

    def key_pair(params: bfv.Parameters) -> tuple[bfv.SecretKey, bfv.PublicKey]:
        sk = bfv.secret_key(params)
        return sk, bfv.public_key(sk)

    table = Table("One operation alone, us", figures.BFV_DEGREES)
    for i, degree in enumerate(table.columns):
        work = Workload(seal_parameters(degree), 1)
        microseconds, result = timed(chain, work.x, work.y, work.keys)
        require_as_on_cpu(result, chain, work.x, work.y, work.keys)
        generation, (work.sk, pk) = timed(functools.partial(key_pair, work.params))
        work.check(jax.jit(bfv.encrypt)(pk, work.plain_a), work.a, "key generation")
        for name, ours, peer in (
            ("multiply+relinearize", microseconds / _CHAIN, figures.ONE_MULTIPLY_PEER),
            ("secret and public key", generation, figures.KEY_GENERATION_PEER),
        ):
            table.add(name, ours)
            table.add(f"  peer {name}", peer[i])
    yield table


def large_batches(copy_bandwidth: float) -> Iterator[Table]:
    table = Table(f"us per operation in a batch of {10 * _BATCH}", figures.BFV_DEGREES)
    for degree in table.columns:
        work = Workload(seal_parameters(degree), 10 * _BATCH)
        table.add("multiply+relinearize", work.time("multiply+relinearize"))
        program = jax.jit(bfv.multiply).lower(work.x, work.y, work.keys).compile()
        memory: Any = program.memory_analysis()
        table.add("  GiB of scratch", memory.temp_size_in_bytes / 2**30)
        _add_beside_a_copy(table, work, copy_bandwidth)
    yield table


def compilation() -> Iterator[Table]:
    table = Table("25 rounds of multiply, rotate, scale and add", figures.BFV_DEGREES)
    for degree in table.columns:
        work = Workload(bfv.Parameters.preset(degree, PLAIN_MODULUS), 1)
        jax.clear_caches()
        start = time.perf_counter()
        program = jax.jit(_hundred_operations).lower(work.x, work.keys).compile()
        table.add("seconds to trace and compile", time.perf_counter() - start)
        require_as_on_cpu(program(work.x, work.keys), _hundred_operations, work.x, work.keys)
    yield table


def _hundred_operations(x: bfv.Ciphertext, keys: bfv.EvaluationKeys) -> bfv.Ciphertext:
    y = x
    for _ in range(25):
        y = 3 * bfv.rotate(bfv.multiply(y, x, keys), 1, keys) + x
    return y
