"""Runs an operation's pure-JAX reference, on uint64 arrays in place of pairs of words."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp

from jax_he._runtime import programs, words
from jax_he._runtime.sharding import Body, partitioned
from jax_he._runtime.signature import Signature
from jax_he._runtime.words import Array

Reference = Callable[..., Any]


def _make_body(variant: tuple[Reference, tuple[Hashable, ...]], signature: Signature) -> Body:
    reference, context = variant

    def body(operands: list[Any], _tables: None) -> list[jax.Array]:
        with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
            values = reference(*context, *map(words.join, operands))
            values = values if isinstance(values, tuple) else (values,)
            return [
                jnp.broadcast_to(words.split(value, shape[-1]), shape)
                for value, shape in zip(values, signature.shapes(operands), strict=True)
            ]

    return body


def _make_partitioned_body(variant: Any, signature: Signature) -> Body:
    body = _make_body(variant, signature)

    def on_one_device(operands: list[Any], _tables: Any) -> list[jax.Array]:
        return body(operands, None)

    return lambda operands, _: partitioned(on_one_device, signature.labels(operands), operands, [])


def run(
    reference: Reference,
    context: tuple[Hashable, ...],
    arrays: list[Array],
    signature: Signature,
    partition: bool,
) -> list[jax.Array]:
    name = reference.__name__.lstrip("_")
    make_body = _make_partitioned_body if partition else _make_body
    return programs.program(name, make_body, (reference, context), signature)(arrays, None)
