"""What eager calls cost: the trip from and to NumPy, and each operation beside its jitted self.

It also times a tall matrix, whose result it reads from a compressed reply.

python benchmarks/eager.py
"""

import argparse
import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from measure import Table, require, timed, timed_call

import jax_he as he
from jax_he import bfv, ckks

_BATCHES = {8192: 256, 32768: 32}
_DEGREE = 8192
_T = 65537
_TALL = 10_000, 384


def _waited(call: Callable[[], Any]) -> Callable[[], Any]:
    return lambda: jax.block_until_ready(call())


def _trip(table: Table, degree: int, batch: int) -> None:
    params = bfv.Parameters.preset(degree, _T)
    sk = bfv.secret_key(params)
    pk = bfv.public_key(sk)
    values = np.random.default_rng(0).integers(-(_T // 2), _T // 2, (batch, degree))
    inwards, x = timed_call(_waited(lambda: bfv.encrypt(pk, bfv.encode(params, values))))
    outwards, result = timed_call(lambda: np.asarray(bfv.decode(bfv.decrypt(sk, x))))
    require(np.array_equal(result, values), f"the trip at degree {degree}")
    on_device = jax.device_put(result)
    table.add("encode+encrypt", inwards / batch)
    table.add("decrypt+decode", outwards / batch)
    table.add("  as many int32 to NumPy", timed_call(lambda: np.asarray(+on_device))[0] / batch)


def _real_trip(table: Table, degree: int, batch: int) -> None:
    params = ckks.Parameters.preset(degree)
    sk = ckks.secret_key(params)
    pk = ckks.public_key(sk)
    values = np.random.default_rng(0).uniform(-1, 1, (batch, params.slots))
    inwards, x = timed_call(_waited(lambda: ckks.encrypt(pk, ckks.encode(params, values))))
    outwards, result = timed_call(lambda: ckks.decode(ckks.decrypt(sk, x)))
    require(abs(result - values).max() < 1e-5, f"CKKS's trip at degree {degree}")
    table.add("CKKS encode+encrypt", inwards / batch)
    table.add("CKKS decrypt+decode", outwards / batch)


def _operations(table: Table, scheme: Any, params: Any, scalar: float) -> None:
    sk = scheme.secret_key(params)
    pk, keys = scheme.public_key(sk), scheme.evaluation_keys(sk, [1])
    a = np.random.default_rng(0).integers(-9, 10, _DEGREE // 2, np.int32)
    encode = functools.partial(scheme.encode, params)
    x = scheme.encrypt(pk, pt := encode(a))
    cases: dict[str, tuple[Any, ...]] = {
        "encode": (a, encode, a),
        "encrypt": (a, scheme.encrypt, pk, pt),
        "decrypt": (a, scheme.decrypt, sk, x),
        "x + y": (a + a, operator.add, x, x),
        f"{scalar} * x": (scalar * a, lambda x: scalar * x, x),
        "x * pt": (a * a, operator.mul, x, pt),
        "multiply": (a * a, scheme.multiply, x, x, keys),
        "rotate": (np.roll(a, -1), lambda x, keys: scheme.rotate(x, 1, keys), x, keys),
    }
    for name, (expected, function, *arguments) in cases.items():
        eager, result = timed_call(functools.partial(function, *arguments))
        jitted, _ = timed(function, *arguments)
        slots = scheme.decode(
            result if name in ("encode", "decrypt") else scheme.decrypt(sk, result)
        )
        require(abs(np.asarray(slots)[: len(a)] - expected).max() < 1e-3, f"{name}, {params}")
        table.add(f"{scheme.__name__.split('.')[-1]} {name}", eager, jitted, eager / jitted)
    # An eager decryption waits to see whether it must raise. So must a caller of the jitted one.
    decrypt = jax.jit(scheme.decrypt)
    eager, _ = timed_call(lambda: scheme.decrypt(sk, x))
    jitted, valid = timed_call(lambda: bool(decrypt(sk, x).valid))
    require(valid, f"decryption, {params}")
    table.add(
        f"{scheme.__name__.split('.')[-1]} decrypt, and read valid", eager, jitted, eager / jitted
    )


def _tall_matrix() -> Table:
    """Beside the usual lines by hand, which leave it to the client to repeat the vector."""
    params, (rows, columns) = bfv.Parameters.preset(_DEGREE, _T), _TALL
    generator, sk, half = np.random.default_rng(0), bfv.secret_key(params), _DEGREE // 2
    matrix, vector = generator.integers(-7, 8, _TALL), generator.integers(-7, 8, columns)
    period, babies = 512, 32
    giants = range(0, period, babies)
    keys = bfv.evaluation_keys(
        sk, giants, elements=bfv.required_elements(bfv.matvec, params, _TALL)
    )
    padded = np.pad(matrix, [(0, -rows % _DEGREE), (0, period - columns)]).astype(np.int8)
    giant, baby, slot = np.ix_(giants, range(babies), range(_DEGREE))
    row = slot // half * half + (slot - giant) % half
    tiles = padded.reshape(-1, _DEGREE, period)[:, row, (slot + baby) % period]

    def by_hand(diagonals: Any, x: bfv.Ciphertext, keys: bfv.EvaluationKeys) -> bfv.Ciphertext:
        sums = he.intt(bfv.inner_product(he.ntt(bfv.rotate(x, range(babies), keys)), diagonals))
        terms = (bfv.rotate(sums[:, i], step, keys) for i, step in enumerate(giants))
        return functools.reduce(operator.add, terms)

    repeated = np.resize(np.pad(vector, (0, period - columns)), _DEGREE)
    cases: dict[str, Any] = {
        "by hand": (by_hand, he.ntt(bfv.encode(params, tiles)), repeated),
        "bfv.matvec": (bfv.matvec, bfv.encode_matrix(params, matrix), vector),
    }
    table = Table(f"A matrix of {rows} x {columns} at N = {_DEGREE}, us", ["jitted"])
    for name, (function, encoded, slots) in cases.items():
        time, result = timed(function, encoded, bfv.encrypt(sk, bfv.encode(params, slots)), keys)
        found = np.ravel(bfv.decode(bfv.decrypt(sk, bfv.compress(result))))
        require(np.array_equal(found[:rows], matrix @ vector), name)
        table.add(name, time)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divides the batches, for a CPU")
    shrink = parser.parse_args().shrink
    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}\n")
    trip = Table("From and to NumPy, us for each ciphertext of a batch", list(_BATCHES))
    for degree, batch in _BATCHES.items():
        _trip(trip, degree, max(batch // shrink, 1))
        _real_trip(trip, degree, max(batch // shrink, 1))
    print(trip, flush=True)
    calls = Table(f"One ciphertext at N = {_DEGREE}, us", ["eager", "jitted", "ratio"])
    _operations(calls, bfv, bfv.Parameters.preset(_DEGREE, _T), 3)
    _operations(calls, ckks, ckks.Parameters.preset(_DEGREE), 0.5)
    print(calls, flush=True)
    print(_tall_matrix())


if __name__ == "__main__":
    main()
