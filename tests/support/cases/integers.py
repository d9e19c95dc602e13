"""The operations on long integers."""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np

from jax_he._ops import (
    convolution,
    digits,
    ring,
)
from jax_he._runtime.basis import Basis
from jax_he._runtime.words import split_on_host
from support.cases.case import Case


class Number(NamedTuple):
    """An operand of 64-bit digits. Pairs of its patterns carry and borrow far, and then stop."""

    batch: tuple
    core: tuple

    def fill(self, first, generator):
        (length,), ones = self.core, np.uint64(2**64 - 1)
        values = generator.integers(0, 2**64, (math.prod(self.batch), length), np.uint64)
        place, rare = np.arange(length), generator.random(values.shape) < 3 / (length + 6)
        patterns = [
            values,
            ones,
            np.where(rare, values, ones),
            np.where(rare, values, 0),
            np.uint64(place == 0),
            np.where(place == length - 1, 0, ones),
            np.uint64(0),
        ]
        chosen = (first + np.arange(len(values))[:, None]) % len(patterns)
        return split_on_host(np.choose(chosen, patterns).reshape(*self.batch, length))


def _number(values):
    return int.from_bytes(values.astype("<u8").tobytes(), "little")


def _window(value, start, bits):
    kept = (value >> start) % (1 << bits)
    return np.frombuffer(kept.to_bytes(8 * digits.count(bits), "little"), "<u8").astype(object)


def carry_cases(a_digits, b_digits, batches=((7, 1), (7,))):
    operands = [Number(batches[0], (a_digits,)), Number(batches[1], (b_digits,))]
    wide = 64 * max(a_digits, b_digits)

    def case(function, exact, bits, **options):
        def definition(a, b):
            return _window(exact(_number(a), _number(b)), options.get("start", 0), bits)

        return Case(functools.partial(function, bits=bits, **options), operands, definition)

    def fold(a, b):
        return a - b if a >= b else a

    return {
        "add": case(digits.add, operator.add, wide + 1),
        "add, window": case(digits.add, operator.add, wide - 30, start=93),
        "subtract": case(digits.subtract, operator.sub, wide - 5),
        "fold": case(digits.fold, fold, wide),
        "fold, low part": case(digits.fold, fold, wide // 3),
    }


def convolution_cases(rows, primes, degree, batch=7):
    plan = convolution.Plan(rows, Basis(degree, convolution.PRIMES[:primes]))
    # Times a digit, this makes the largest coefficients that `collect` takes.
    factor = min(99 * math.prod(plan.basis.moduli) // 100, 2**191) >> 64
    residues = split_on_host(np.array([[factor % q] for q in plan.basis.moduli], np.uint64))

    def collect(length, start, bits):
        def run(x):
            scaled = ring.pointwise(plan.basis, convolution.spread(plan, x), residues)
            return convolution.collect(plan, scaled, start, bits)

        def definition(x):
            left_out = max(start // 64 - 3, 0)
            return _window(_number(x[left_out:]) * factor << 64 * left_out, start, bits)

        return Case(run, [Number((batch,), (length,))], definition)

    most, full = plan.length * 2 // 3, 64 * plan.length
    return {
        "spread": Case(functools.partial(convolution.spread, plan), [Number((batch,), (most,))]),
        "collect": collect(plan.length, 0, full + 300),
        "collect, window": collect(most, full * 2 // 5 + 3, full // 3),
    }
