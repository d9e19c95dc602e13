"""The operations on polynomials."""

import functools
import math

import numpy as np

from jax_he._diagnostics.operands import Operand, polys
from jax_he._ops import (
    gaussian,
    mixed_radix,
    ring,
)
from jax_he._runtime.basis import Basis
from support import oracle
from support.cases.case import Case, to_integers


def basis_of(degree, primes):
    return Basis(degree, tuple(primes), 1 if max(primes) < 2**30 else 2)


def ring_cases(basis, batch=3):
    primes, degree, column = basis.moduli, basis.degree, oracle.integers(basis.moduli)[:, None]
    element = (degree + 3) % (2 * degree) | 1

    def x(*shape, count=degree):
        return polys(shape, (), primes, count, basis.words)

    def product(a, b):
        return oracle.integers(list(map(oracle.product, a, b))) % column

    def case(function, operands, definition, **options):
        return Case(functools.partial(function, basis, **options), operands, definition)

    def substitute(a):
        return oracle.substitute(a, element) % column

    ntt, intt = (functools.partial(f, primes=primes) for f in (oracle.ntt, oracle.intt))
    pair = [x(batch), x(batch)]
    return {
        "forward": case(ring.forward, [x(batch)], ntt),
        "inverse": case(ring.inverse, [x(batch)], intt),
        "product": case(ring.product, pair, product),
        "broadcast product": case(ring.product, [x(2, 1), x(batch)], product),
        "transformed product": case(
            ring.product, [x(batch), x()], lambda a, b: product(a, intt(b)), b_transformed=True
        ),
        "pointwise": case(ring.pointwise, pair, lambda a, b: a * b % column),
        "scalar": case(ring.pointwise, [x(), x(batch, count=1)], lambda a, b: a * b % column),
        "automorphism": case(
            ring.automorphism, [x(batch)], substitute, element=element, transformed=False
        ),
        "transformed automorphism": case(
            ring.automorphism,
            [x(batch)],
            lambda a: ntt(substitute(intt(a))),
            element=element,
            transformed=True,
        ),
    }


def word_cases(basis, batch=3):
    primes, modulus = basis.moduli, math.prod(basis.moduli)
    count = -(-modulus.bit_length() // 32)

    def to_words(signed):
        def definition(rows):
            x = oracle.combine(rows, primes)
            x = oracle.centred(x, modulus) if signed else x
            return np.stack([x >> 32 * i & 0xFFFFFFFF for i in range(count)], -1)

        def run(x):
            return mixed_radix.to_words(basis, x, signed=signed)[..., None]

        return Case(run, [polys((batch,), (), primes, basis.degree, basis.words)], definition)

    def from_words(signed):
        def definition(words):
            x = to_integers(words) - signed * (words[:, -1] >> 31 << 32 * words.shape[-1])
            return oracle.residues(x, primes)

        def run(words):
            return mixed_radix.from_words(basis, words[..., 0], signed=signed)

        return Case(run, [Operand((batch,), (basis.degree, count + 1), 2**32, 1)], definition)

    return {
        "to words": to_words(False),
        "to signed words": to_words(True),
        "from words": from_words(False),
        "from signed words": from_words(True),
    }


def dgt_cases(degree, primes, batch=3):
    """test_dgt.py has their definitions on Python integers."""

    def case(kind, *batches):
        operands = [polys(x, (), primes, degree, gaussian.word_count(primes)) for x in batches]
        return Case(functools.partial(gaussian.apply, kind, primes), operands)

    return {
        "forward": case(gaussian.Kind.FORWARD, (batch,)),
        "inverse": case(gaussian.Kind.INVERSE, (batch,)),
        "pointwise": case(gaussian.Kind.POINTWISE, (batch,), ()),
        "product": case(gaussian.Kind.PRODUCT, (2, 1), (batch,)),
    }
