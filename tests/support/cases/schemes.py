"""The samplers, and the operations on BFV's keys, plaintexts and ciphertexts."""

import functools

import numpy as np

from jax_he._diagnostics.operands import Operand, polys
from jax_he._ops import conversion, hoisting, ring, rlwe, sampling
from jax_he._ops.sampling import Distribution
from jax_he.bfv._ops import behz, plaintext
from support import oracle
from support.cases.case import Case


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
