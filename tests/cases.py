"""Every operation, with the shapes of its operands and its definition on Python integers."""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import oracle

from jax_he._ops import (
    behz,
    conversion,
    convolution,
    digits,
    gaussian,
    hoisting,
    mixed_radix,
    plaintext,
    ring,
    rlwe,
    sampling,
)
from jax_he._ops.basis import Basis
from jax_he._ops.sampling import Distribution
from jax_he._ops.words import split_on_host

PATTERNS = ("random", "q - 1", "edges", "alternating", "(q - 1) / 2", "(q + 1) / 2", "zero")


def _values(pattern, bound, shape, generator):
    """uint64 below `bound`, which broadcasts to `shape`."""
    match pattern:
        case "random":
            return generator.integers(0, bound, shape, np.uint64)
        case "edges":
            edges = [0 * bound, bound // bound, (bound - 1) // 2, (bound + 1) // 2, bound - 1]
            return np.choose(generator.integers(0, len(edges), shape), edges)
        case "alternating":
            return (bound - 1) * (np.arange(shape[-1], dtype=np.uint64) % 2)
    return {
        "q - 1": bound - 1,
        "(q - 1) / 2": (bound - 1) // 2,
        "(q + 1) / 2": (bound + 1) // 2,
        "zero": 0 * bound,
    }[pattern]


class Operand(NamedTuple):
    batch: tuple
    core: tuple  # without the word axis
    bound: object  # broadcasts over the core
    words: int = 2

    def fill(self, first, generator):
        """Words whose batch elements take the patterns in turn, from number `first` on."""
        values = np.empty((math.prod(self.batch), *self.core), np.uint64)
        for i in range(min(len(values), len(PATTERNS))):
            part, pattern = values[i :: len(PATTERNS)], PATTERNS[(first + i) % len(PATTERNS)]
            part[...] = _values(pattern, np.array(self.bound, np.uint64), part.shape, generator)
        words = values[..., None].view(np.uint32)[..., : self.words]
        return np.ascontiguousarray(words).reshape(*self.batch, *self.core, self.words)


def polys(batch, leading, primes, degree, words=2):
    return Operand(batch, (*leading, len(primes), degree), [[q] for q in primes], words)


class Case(NamedTuple):
    run: Callable
    operands: list
    definition: Callable | None = None  # for one batch element

    def fill(self, seed=0, firsts=None):
        generator = np.random.default_rng(seed)
        firsts = firsts or [0] * len(self.operands)
        return [x.fill(first, generator) for x, first in zip(self.operands, firsts, strict=True)]

    def by_definition(self, arrays):
        batch = np.broadcast_shapes(*(x.batch for x in self.operands))
        values = [
            np.broadcast_to(to_integers(array), batch + x.core)
            for array, x in zip(arrays, self.operands, strict=True)
        ]
        results = [self.definition(*(x[index] for x in values)) for index in np.ndindex(batch)]
        return np.stack(results).reshape(batch + results[0].shape)


def to_integers(words):
    words = np.asarray(words).astype(object)
    return sum(words[..., i] << 32 * i for i in range(words.shape[-1]))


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


def chacha_case(batch=3):
    operands = [Operand((batch, 1), (8,), 2**32, 1), Operand((5,), (4,), 2**32, 1)]
    return Case(sampling.chacha20, operands, oracle.chacha20)


def sampling_cases(chain, batch=3):
    degree, primes, every = chain.degree, chain.moduli, chain.basis.moduli
    seeds = Operand((batch,), (8,), 2**32, 1)

    def sample(distribution, definition):
        run = functools.partial(sampling.sample, chain.basis, distribution, len(primes))
        return Case(run, [seeds], lambda seed: definition(seed, degree))

    def small(definition):
        return lambda seed, degree: oracle.residues(definition(seed, degree), primes)

    def encrypt_zero(seed, key):
        key, u = oracle.combine(oracle.intt(key, every), every), oracle.ternary(seed, degree)
        noisy = [oracle.product(u, key[i]) + oracle.error(seed, degree, i) for i in (0, 1)]
        return oracle.residues(oracle.divide(oracle.integers(noisy), chain.special), primes)

    def encryption(*key_batch):
        operands = [seeds, polys(key_batch, (2,), every, degree)]
        return Case(functools.partial(rlwe.encrypt_zero, chain), operands, encrypt_zero)

    def mask_seed(seed, position, *_):
        return oracle.chacha20(seed, position)[:8]

    def key_pair(seed, position, secret, payload=0):
        mask = oracle.uniform(mask_seed(seed, position), degree, every)
        error = oracle.ntt(oracle.residues(oracle.error(seed, degree), every), every)
        return np.stack([(payload - mask * secret - error) % oracle.integers(every)[:, None], mask])

    def key_encryption(result, definition, *batches):
        operands = [seeds, Operand((), (4,), 2**32, 1)]
        operands += [polys(shape, (), every, degree) for shape in batches]
        return Case(lambda *xs: rlwe.encrypt_key(chain, *xs)[result], operands, definition)

    return {
        "secret key": Case(
            functools.partial(sampling.sample_transformed, chain.basis, Distribution.TERNARY),
            [seeds],
            lambda seed: oracle.ntt(oracle.residues(oracle.ternary(seed, degree), every), every),
        ),
        "uniform": sample(Distribution.UNIFORM, functools.partial(oracle.uniform, primes=primes)),
        "ternary": sample(Distribution.TERNARY, small(oracle.ternary)),
        "error": sample(Distribution.ERROR, small(oracle.error)),
        "encrypt zero": encryption(),
        "encrypt zero, batched keys": encryption(batch),
        "public key": key_encryption(0, key_pair, (batch,)),
        "switching key": key_encryption(0, key_pair, (), (batch,)),
        "seed of a key": key_encryption(1, mask_seed, ()),
    }


def evaluation_cases(chain, t, limbs, batch=3):
    """The operations on ciphertexts that transform them."""
    degree, primes, special = chain.degree, chain.moduli[:limbs], chain.special
    every = chain.basis.moduli
    rotation = pow(3, 5, 2 * degree)

    def x(size, shape=(batch,)):
        return polys(shape, (size,), primes, degree)

    def key(*shape):
        return polys(shape, (len(chain.digits(len(chain.moduli))), 2), every, degree)

    def whole(rows):
        if rows.shape[-2] == limbs and rows.ndim == 3:
            return oracle.combine(rows, primes)
        return oracle.combine(oracle.intt(rows, every), every)

    def case(function, operands, definition):
        return Case(
            function, operands, lambda *xs: oracle.residues(definition(*map(whole, xs)), primes)
        )

    def phase(size, *key_batch):
        def definition(c, powers):
            powers = oracle.combine(oracle.intt(powers, every), every)
            return oracle.residues(oracle.phase(whole(c), powers), primes)

        operands = [x(size), polys(key_batch, (size - 1,), every, degree)]
        return Case(functools.partial(rlwe.phase, chain.basis), operands, definition)

    def tensor(a, b):
        return oracle.multiply(a, b, t, primes)

    def relinearize(c, key):
        return c[:2] + oracle.switch_key(c[2], key, primes, special)

    def galois(element, *key_batch):
        def definition(c, key):
            first, second = oracle.substitute(c, element)
            return oracle.switch_key(second, key, primes, special) + np.stack([first, 0 * first])

        run = functools.partial(rlwe.key_switch, chain, element=element)
        return case(run, [x(2), key(*key_batch)], definition)

    def hoisted(elements, *key_batch):
        def definition(c, *keys):
            pairs = zip(elements, keys, strict=True)
            return np.stack([oracle.hoisted_switch(c, *pair, primes, special) for pair in pairs])

        run = functools.partial(hoisting.switch, chain, elements)
        return case(run, [x(2), *[key(*key_batch)] * len(elements)], definition)

    def summed_tensors(terms):
        def definition(a, b):
            a, b = oracle.combine(a, primes), oracle.combine(b, primes)
            return oracle.residues(oracle.sum_of_products(a, b, t, primes), primes)

        operands = [polys(shape, (terms, 2), primes, degree) for shape in ((batch,), ())]
        return Case(functools.partial(behz.inner_product, chain, t), operands, definition)

    def multiply(*operands):
        return case(times, list(operands), lambda a, b, key: relinearize(tensor(a, b), key))

    times = functools.partial(behz.multiply, chain, t)
    cases = {
        "phase": phase(2),
        "phase of 3, batched keys": phase(3, batch),
        "tensor": case(times, [x(2), x(2)], tensor),
        "tensor of 3 and 2, broadcast": case(times, [x(3), x(2, ())], tensor),
        "tensor sum": summed_tensors(3),
    }
    if special:
        cases |= {
            "relinearize": case(
                functools.partial(rlwe.key_switch, chain), [x(3), key()], relinearize
            ),
            "rotate": galois(rotation),
            "swap rows, batched keys": galois(2 * degree - 1, batch),
            "rotate hoisted": hoisted((rotation, 2 * degree - 1, 3)),
            "rotate hoisted, batched keys": hoisted((rotation,), batch),
            "multiply": multiply(x(2), x(2), key()),
            "multiply, broadcast, batched keys": multiply(x(2, (2, 1)), x(2), key(2, 1)),
        }
    return cases


def plain_cases(chain, t, limbs, batch=3):
    """The operations on ciphertexts that work coefficient by coefficient."""
    degree, primes = chain.degree, chain.moduli[:limbs]
    level, column = plaintext.Level(degree, t, primes), oracle.integers(primes)[:, None]
    rows = polys((batch,), (), primes, degree)

    def add_message(size, count, sign):
        def definition(c, message):
            c = c.copy()
            c[0, :, :count] += sign * oracle.scaled_message(message, t, primes)
            return c % column

        run = functools.partial(plaintext.add_message, level, subtract=sign < 0)
        ciphertexts = polys((batch,), (size,), primes, degree)
        return Case(run, [ciphertexts, Operand((batch,), (count,), t)], definition)

    def matrix_product(outputs, inputs, count):
        def definition(weights, c):
            return (weights[:, :, None, :, None] * c).sum(1) % column

        weights = Operand((2,), (outputs, inputs, limbs), primes)
        operands = [weights, polys((), (inputs, count), primes, degree)]
        return Case(functools.partial(ring.matrix_product, chain.basis), operands, definition)

    def inner_product(terms, sizes, *batches):
        def definition(a, b):
            sums = np.zeros((sum(sizes) - 1, limbs, degree), object)
            for r, s in np.ndindex(sizes):
                sums[r + s] += (a[:, r] * b[:, s]).sum(0)
            return sums % column

        pairs = zip(batches, sizes, strict=True)
        operands = [polys(shape, (terms, size), primes, degree) for shape, size in pairs]
        return Case(functools.partial(ring.inner_product, chain.basis), operands, definition)

    def divide(kept):
        return Case(
            functools.partial(conversion.divide, primes[:kept], primes[kept:]),
            [rows],
            lambda c: oracle.residues(
                oracle.divide(oracle.combine(c, primes), primes[kept:]), primes[:kept]
            ),
        )

    cases = {
        "add message": add_message(2, degree, 1),
        "subtract scalar": add_message(3, 1, -1),
        "lift": Case(
            functools.partial(plaintext.lift, level),
            [Operand((batch,), (degree,), t)],
            lambda message: oracle.residues(oracle.centred(message, t), primes),
        ),
        "spoil": Case(
            functools.partial(plaintext.spoil, level),
            [polys((), (2,), primes, degree), Operand((batch,), (), 2, 1)],
        ),
        "round": Case(functools.partial(plaintext.round_phase, level), [rows]),
        "noise bits": Case(
            functools.partial(plaintext.noise_bits, level),
            [rows],
            lambda c: oracle.noise_bits(oracle.combine(c, primes), t, primes),
        ),
        "matrix product": matrix_product(3, 5, 2),
        "inner product": inner_product(9, (2, 1), (batch,), (batch,)),
        "inner product, shared": inner_product(2, (2, 1), (2, 1), (6,)),
        "inner product, of 3": inner_product(1, (3, 1), (batch,), ()),
    }
    if degree <= 256:  # long enough to overflow any lazy sum
        cases["long matrix product"] = matrix_product(9, 300, 1)
    if degree <= 32:
        cases["long inner product"] = inner_product(1100, (2, 2), (2,), (2,))
    if limbs > 1:
        cases["drop one prime"] = divide(limbs - 1)
    if limbs > 2:
        cases["drop all primes but one"] = divide(1)
    return cases


def bfv_cases(chain, t, limbs=None, batch=3):
    """At a lower level, leaves out what only happens at the top."""
    arguments = chain, t, limbs or len(chain.moduli), batch
    fresh = {} if limbs else sampling_cases(chain, batch)
    return fresh | evaluation_cases(*arguments) | plain_cases(*arguments)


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


def basis_of(degree, primes):
    return Basis(degree, tuple(primes), 1 if max(primes) < 2**30 else 2)
