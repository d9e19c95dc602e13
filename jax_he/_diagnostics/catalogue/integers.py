"""The operations on long integers."""

import math

import jax
import numpy as np

from jax_he._diagnostics.catalogue.case import Cases, case, variants
from jax_he._diagnostics.catalogue.operands import LongInteger, Shape
from jax_he._ops import convolution, long_integers, ring
from jax_he._runtime.basis import Basis
from jax_he._runtime.words import Array, split_on_host


def carry_cases(a_words: int, b_words: int, batches: tuple[Shape, Shape] = ((7, 1), (7,))) -> Cases:
    a, b = LongInteger(batches[0], (a_words,)), LongInteger(batches[1], (b_words,))
    bits = 64 * max(a_words, b_words)
    return {
        "add": case(long_integers.add, (), a, b, bits=bits + 1),
        "fold": case(long_integers.fold, (), a, b, bits=bits),
    } | variants(
        {
            "add, window": case(long_integers.add, (), a, b, bits=bits - 30, start=93),
            "subtract": case(long_integers.subtract, (), a, b, bits=bits - 5),
            "fold, low part": case(long_integers.fold, (), a, b, bits=bits // 3),
        }
    )


def scale_and_collect(
    layout: convolution.Layout, factor: int, x: Array, *, start: int, bits: int
) -> jax.Array:
    """`collect` takes only residues of small enough coefficients, so these come from `spread`."""
    residues = split_on_host(np.array([[factor % q] for q in layout.basis.moduli], np.uint64))
    scaled = ring.pointwise(layout.basis, convolution.spread(layout, x), residues)
    return convolution.collect(layout, scaled, start, bits)


def convolution_cases(rows: int, primes: int, degree: int, batch: int = 7) -> Cases:
    layout = convolution.Layout(rows, Basis(degree, convolution.PRIMES[:primes]))
    # Times a word, this makes the largest coefficients that `collect` takes.
    factor = min(99 * math.prod(layout.basis.moduli) // 100, 2**191) >> 64
    whole, part = (LongInteger((batch,), (n,)) for n in (layout.length, layout.length * 2 // 3))
    context, bits = (layout, factor), 64 * layout.length
    window = {"start": bits * 2 // 5 + 3, "bits": bits // 3}
    return {
        "collect": case(scale_and_collect, context, whole, start=0, bits=bits + 300),
    } | variants(
        {
            "spread": case(convolution.spread, (layout,), part),
            "collect, window": case(scale_and_collect, context, part, **window),
        }
    )
