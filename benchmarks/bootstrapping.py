"""Bootstrapping on the preset. As a script, it times one bootstrap on any device."""

import functools
import time
from collections.abc import Iterator
from typing import Any

import figures
import jax
import numpy as np
from measure import Table, require, timed_call

from jax_he import ckks

_BATCH, _FEW_SLOTS = 8, 64
_LEAST_BITS = 18


def _inputs(sk: ckks.SecretKey, used: int, real: bool) -> tuple[np.ndarray, ckks.Ciphertext]:
    parts = np.random.default_rng(0).uniform(-1, 1, (2, _BATCH, used))
    values = parts[0] + 1j * parts[1] * (not real)
    x = ckks.encrypt(sk, ckks.encode(sk.params, values))
    return values, ckks.mod_switch(x, x.level - sk.params.depth)


def _bits(sk: ckks.SecretKey, result: ckks.Ciphertext, values: np.ndarray) -> tuple[float, float]:
    """Of the mean error, and of the largest, as the median over the ciphertexts."""
    slots = ckks.decode(ckks.decrypt(sk, result), complex=True)
    errors = abs(slots[..., : values.shape[-1]] - values)
    require(errors.max() < 2.0**-_LEAST_BITS, f"a bootstrap is off by {errors.max():.2g}")
    return -np.log2(errors.mean()), -np.log2(np.median(errors.max(-1)))


def _add_column(table: Table, sk: ckks.SecretKey, keys: Any, real: bool) -> None:
    values, xs = _inputs(sk, keys.slots, real)
    function = functools.partial(ckks.bootstrap, real=real, slots=keys.slots)
    x, start = jax.block_until_ready(xs[0]), time.perf_counter()
    alone = jax.jit(function).lower(x, keys).compile()
    seconds = time.perf_counter() - start
    microseconds, result = timed_call(lambda: alone(x, keys))
    _bits(sk, result, values[0])
    table.add("ms alone", microseconds / 1e3)
    if keys.slots == sk.params.slots:
        batched = jax.jit(jax.vmap(function, (0, None)))
        microseconds, result = timed_call(lambda: batched(xs, keys))
    else:
        microseconds, values = 0, values[0]
    table.add(f"ms each of {_BATCH}", microseconds / 1e3 / _BATCH or None)
    for name, bits in zip(("mean bits", "worst bits"), _bits(sk, result, values), strict=True):
        table.add(name, bits)
    table.add("levels left", sk.params.depth)
    table.add("GiB of keys and matrices", ckks.bootstrapping_bytes(sk.params, keys.slots) / 2**30)
    table.add("seconds to trace and compile", seconds)


def tables() -> Iterator[Table]:
    sk = ckks.secret_key(ckks.Parameters.preset(65536, bootstrap=True))
    table = Table("Bootstrapping", ["complex", "real", f"{_FEW_SLOTS} slots", "peer"])
    for slots, kinds in ((True, (False, True)), (_FEW_SLOTS, (False,))):
        start = time.perf_counter()
        keys = ckks.evaluation_keys(sk, bootstrap=slots)
        seconds = time.perf_counter() - start
        for real in kinds:
            _add_column(table, sk, keys, real)
            table.add("seconds to make the keys", seconds)
    for name in table.rows:
        table.add(name, figures.BOOTSTRAP_PEER.get(name))
    yield table


def main() -> None:
    sk = ckks.secret_key(ckks.Parameters.preset(65536, bootstrap=True))
    keys, (values, xs) = ckks.evaluation_keys(sk, bootstrap=True), _inputs(sk, 32768, real=False)
    program = jax.jit(ckks.bootstrap).lower(xs[0], keys).compile()
    for index in range(3):
        start, processor = time.perf_counter(), time.process_time()
        result = jax.block_until_ready(program(xs[index], keys))
        wall, processor = time.perf_counter() - start, time.process_time() - processor
        mean, worst = _bits(sk, result, values[index])
        print(f"{wall:.3f} s, {processor:.3f} s of processor time, {mean:.1f} / {worst:.1f} bits")


if __name__ == "__main__":
    main()
