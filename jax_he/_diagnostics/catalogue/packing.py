"""Packing and unpacking."""

import jax
import jax.numpy as jnp

from jax_he._diagnostics.catalogue.case import Cases, case
from jax_he._diagnostics.catalogue.operands import Operand
from jax_he._ops import packing
from jax_he._ops.packing import Packing
from jax_he._runtime.words import Array


def _joined(result: jax.Array, fault: jax.Array) -> jax.Array:
    """All words of the result and then the fault, as [..., count, 1]."""
    return jnp.concatenate([result.reshape(*fault.shape[:-1], -1), fault], -1)[..., None]


def pack(rows: Packing, first: int, count: int, _words: int, residues: Array) -> jax.Array:
    return _joined(*packing.pack(residues, rows.layout(first, count)))


def unpack(rows: Packing, first: int, count: int, words: int, stream: Array) -> jax.Array:
    return _joined(*packing.unpack(words, stream, rows.layout(first, count)))


def packing_cases(rows: Packing, count: int, words: int = 2, batch: int = 7) -> Cases:
    """So many rows from the second on, with room for one more.

    The operands reach each modulus and every word, so some batch elements have a fault.
    """
    limbs, degree = len(rows.moduli), rows.degree
    moduli = [rows.moduli[(1 + i) % limbs] for i in range(count + 1) for _ in range(degree)]
    bounds = [min(q + 1, (1 << 32 * words) - 1) for q in moduli]
    residues = Operand((batch,), (len(bounds),), bounds, words)
    stream = Operand((batch,), (words * len(bounds),), 1 << 32, words=1)
    context = rows, degree, count * degree, words
    return {"pack": case(pack, context, residues), "unpack": case(unpack, context, stream)}
