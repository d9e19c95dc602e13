"""Hoisted rotations, inner products and matrices, on SEAL's default moduli at t = 65537."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from figures import PLAIN_MODULUS
from measure import Table, require, size_in_bytes, timed

import jax_he as he
from jax_he import bfv, seal

_DEGREES = (8192, 16384)
_STEPS = range(1, 17)
_BATCH = 64
_TERMS = 256
_ROWS = 16
_SIDE = 256


class _Client:
    def __init__(self, degree: int) -> None:
        self.params = params = seal.default_parameters(degree, PLAIN_MODULUS)
        self.sk = bfv.secret_key(params)
        elements = bfv.required_elements(bfv.matvec, params, (_SIDE, _SIDE))
        self.keys = bfv.evaluation_keys(self.sk, _STEPS, elements=elements)
        self._generator = np.random.default_rng(0)
        self.values = self.draw(_TERMS, degree)
        self.encode = jax.jit(functools.partial(bfv.encode, params))
        self.xs = jax.jit(bfv.encrypt)(bfv.public_key(self.sk), self.encode(self.values))

    def draw(self, *shape: int) -> np.ndarray:
        return self._generator.integers(-(PLAIN_MODULUS // 2), PLAIN_MODULUS // 2, shape, np.int32)

    def check(self, result: bfv.Ciphertext, expected: np.ndarray, name: str) -> None:
        values = np.asarray(bfv.decode(bfv.decrypt(self.sk, result)), np.int64)
        wrong = (values[..., : expected.shape[-1]] - expected) % PLAIN_MODULUS
        require(not wrong.any(), f"{name}, {self.params}")


def _rotations(client: _Client, table: Table) -> None:
    def plain(x: bfv.Ciphertext, keys: bfv.EvaluationKeys) -> list[bfv.Ciphertext]:
        return [bfv.rotate(x, step, keys) for step in _STEPS]

    def hoisted(x: bfv.Ciphertext, keys: bfv.EvaluationKeys) -> bfv.Ciphertext:
        return bfv.rotate(x, _STEPS, keys)

    for batch in (_BATCH, 1):
        x, rows = client.xs[:batch], client.values[batch - 1].reshape(2, -1)
        expected = np.stack([np.roll(rows, -step, -1).reshape(-1) for step in _STEPS])
        apart, results = timed(plain, x, client.keys)
        together, result = timed(hoisted, x, client.keys)
        client.check(results[-1][-1], expected[-1], "plain rotation")
        client.check(result[-1], expected, "hoisted rotations")
        table.add(f"{len(_STEPS)} plain, batch {batch}", apart / batch)
        table.add(f"{len(_STEPS)} hoisted, batch {batch}", together / batch)
        table.add(f"  ratio, batch {batch}", together / apart)


def _products(client: _Client, table: Table) -> None:
    def row(name: str, function: Any, *operands: Any) -> bfv.Ciphertext:
        microseconds, result = timed(function, *operands)
        table.add(name, microseconds)
        table.add(f"  GB/s, {name}", 1e-3 * size_in_bytes([operands, result]) / microseconds)
        return result

    xs, values = client.xs, client.values.astype(np.int64)
    weights = client.draw(_ROWS, *values.shape)
    database, transformed = he.ntt(client.encode(weights)), he.ntt(xs)
    result = row(f"{_TERMS} ct by pt", bfv.inner_product, transformed, database[0])
    client.check(result, (values * weights[0]).sum(0), "inner product")
    result = row(f"{_TERMS} ct by {_ROWS} x {_TERMS} pt", bfv.inner_product, transformed, database)
    client.check(result[-1], (values * weights[-1]).sum(0), "inner products")

    matrix = client.draw(_ROWS, _TERMS)
    result = row(f"{_ROWS} x {_TERMS} matrix @ ct", operator.matmul, jax.device_put(matrix), xs)
    client.check(result[-1], matrix[-1] @ values, "matrix @ ct")

    functions: dict[str, Any] = {
        f"{_TERMS} ct by ct": bfv.inner_product,
        "  as a sum of products": lambda x, y, keys: bfv.relinearize((x * y).sum(), keys),
    }
    for name, function in functions.items():
        microseconds, result = timed(function, xs, xs[::-1], client.keys)
        client.check(result, (values * values[::-1]).sum(0), name)
        table.add(name, microseconds)

    matrix = client.draw(_SIDE, _SIDE)
    encoded = bfv.encode_matrix(client.params, matrix)
    microseconds, result = timed(bfv.matvec, encoded, xs[0], client.keys)
    client.check(result, matrix @ values[0, :_SIDE], "matvec")
    table.add(f"{_SIDE} x {_SIDE} matvec", microseconds)


def tables() -> Iterator[Table]:
    rotations = Table("Rotations of one ciphertext by many steps, us for all steps", _DEGREES)
    products = Table("Inner products and matrices, us", _DEGREES)
    for degree in _DEGREES:
        client = _Client(degree)
        _rotations(client, rotations)
        _products(client, products)
    yield rotations
    yield products
