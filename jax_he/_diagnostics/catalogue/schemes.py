"""The samplers, and the operations on keys, plaintexts and ciphertexts."""

import jax

from jax_he._diagnostics.catalogue.case import Case, Cases, case, variants
from jax_he._diagnostics.catalogue.operands import Operand, Shape, polys
from jax_he._ops import (
    conversion,
    hoisting,
    key_switching,
    ring,
    rlwe,
    sampling,
)
from jax_he._ops.chain import Chain
from jax_he._ops.conversion import Primes
from jax_he._ops.sampling import Distribution
from jax_he._runtime.words import Array
from jax_he.bfv._ops import behz, plaintext


def _seeds(*batch: int) -> Operand:
    return Operand(batch, (8,), bound=2**32, words=1)


def _positions(*batch: int) -> Operand:
    return Operand(batch, (4,), bound=2**32, words=1)


def key_operand(chain: Chain, *batch: int) -> Operand:
    dnum = len(chain.digits(len(chain.moduli)))
    return polys(batch, (dnum, 2), chain.basis.moduli, chain.degree)


def chacha_case(batch: int = 3) -> Case:
    return case(sampling.chacha20, (), _seeds(batch, 1), _positions(5))


def key_pair(chain: Chain, *operands: Array) -> jax.Array:
    return rlwe.encrypt_key(chain, *operands)[0]


def mask_seed(chain: Chain, *operands: Array) -> jax.Array:
    return rlwe.encrypt_key(chain, *operands)[1]


def sampling_cases(chain: Chain, batch: int = 3) -> Cases:
    basis, seeds = chain.basis, _seeds(batch)

    def sample(distribution: Distribution) -> Case:
        return case(sampling.sample, (basis, distribution, len(chain.moduli)), seeds)

    def key(*shape: int, leading: Shape = ()) -> Operand:
        return polys(shape, leading, basis.moduli, chain.degree)

    def encryption(*key_batch: int) -> Case:
        return case(rlwe.encrypt_zero, (chain,), seeds, key(*key_batch, leading=(2,)))

    return {
        "secret key": case(sampling.sample_transformed, (basis, Distribution.TERNARY), seeds),
        "uniform": sample(Distribution.UNIFORM),
        "ternary": sample(Distribution.TERNARY),
        "error": sample(Distribution.ERROR),
        "encrypt zero": encryption(),
        "switching key": case(key_pair, (chain,), seeds, _positions(), key(), key(batch)),
        "seed of a key": case(mask_seed, (chain,), seeds, _positions(), key()),
    } | variants(
        {
            "encrypt zero, batched keys": encryption(batch),
            "public key": case(key_pair, (chain,), seeds, _positions(), key(batch)),
        }
    )


def key_switching_cases(chain: Chain, limbs: int, batch: int = 3) -> Cases:
    """The three steps by themselves, in both forms."""
    degree, primes, working = chain.degree, chain.moduli[:limbs], chain.working_basis(limbs).moduli

    def mod_up(transformed: bool) -> Case:
        x = polys((batch,), (), primes, degree)
        return case(key_switching.mod_up, (chain,), x, transformed=transformed)

    def key_product(transformed: bool, *key_batch: int) -> Case:
        digits = polys((batch,), (len(chain.digits(limbs)),), working, degree)
        key = key_operand(chain, *key_batch)
        return case(key_switching.key_product, (chain,), digits, key, transformed=transformed)

    def mod_down(rows: Primes, kept: int, transformed: bool) -> Case:
        x, options = polys((batch,), (), rows, degree), {"transformed": transformed}
        return case(key_switching.mod_down, (chain.basis,), x, dropped=rows[kept:], **options)

    # These run only kernels that other cases cover.
    composed = {
        "mod up": mod_up(False),
        "mod up, NTT form": mod_up(True),
        "key product, batched keys": key_product(False, batch),
        "key product, NTT form": key_product(True),
        "mod down": mod_down(working, limbs, False),
    }
    if limbs > 1:
        composed["rescale, NTT form"] = mod_down(primes, limbs - 1, True)
        composed["mod down and rescale, NTT form"] = mod_down(working, limbs - 1, True)
    return {"mod down, NTT form": mod_down(working, limbs, True)} | variants(composed)


def evaluation_cases(chain: Chain, t: int, limbs: int, batch: int = 3) -> Cases:
    """The operations on ciphertexts that transform them."""
    degree, primes = chain.degree, chain.moduli[:limbs]
    rotation, swap = pow(3, 5, 2 * degree), 2 * degree - 1

    def x(size: int, shape: Shape = (batch,)) -> Operand:
        return polys(shape, (size,), primes, degree)

    def key(*shape: int) -> Operand:
        return key_operand(chain, *shape)

    def phase(size: int, *key_batch: int) -> Case:
        powers = polys(key_batch, (size - 1,), chain.basis.moduli, degree)
        return case(rlwe.phase, (chain.basis,), x(size), powers)

    def multiply(*operands: Operand) -> Case:
        return case(behz.multiply, (chain, t), *operands)

    def galois(element: int, *key_batch: int) -> Case:
        return case(rlwe.key_switch, (chain,), x(2), key(*key_batch), element=element)

    def hoisted(elements: tuple[int, ...], *key_batch: int) -> Case:
        return case(hoisting.switch, (chain, elements), x(2), *[key(*key_batch)] * len(elements))

    three_pairs = [polys(shape, (3, 2), primes, degree) for shape in ((batch,), ())]
    cases = {"phase": phase(2)} | variants(
        {
            "phase of 3, batched keys": phase(3, batch),
            "tensor": multiply(x(2), x(2)),
            "tensor of 3 and 2, broadcast": multiply(x(3), x(2, ())),
            "tensor sum": case(behz.inner_product, (chain, t), *three_pairs),
        }
    )
    if not chain.special:
        return cases
    cases |= {
        "rotate": galois(rotation),
        "rotate hoisted": hoisted((rotation, swap, 3)),
        "multiply": multiply(x(2), x(2), key()),
    }
    return cases | variants(
        {
            "relinearize": case(rlwe.key_switch, (chain,), x(3), key()),
            "swap rows, batched keys": galois(swap, batch),
            "rotate hoisted, batched keys": hoisted((rotation,), batch),
            "multiply, broadcast, batched keys": multiply(x(2, (2, 1)), x(2), key(2, 1)),
        }
    )


def plain_cases(chain: Chain, t: int, limbs: int, batch: int = 3) -> Cases:
    """The operations on ciphertexts that work coefficient by coefficient."""
    degree, primes = chain.degree, chain.moduli[:limbs]
    level, rows = plaintext.Level(degree, t, primes), polys((batch,), (), primes, degree)

    def add_message(size: int, count: int, subtract: bool) -> Case:
        x, message = polys((batch,), (size,), primes, degree), Operand((batch,), (count,), bound=t)
        return case(plaintext.add_message, (level,), x, message, subtract=subtract)

    def matrix_product(outputs: int, inputs: int, size: int) -> Case:
        weights = Operand((2,), (outputs, inputs, limbs), bound=primes)
        x = polys((), (inputs, size), primes, degree)
        return case(ring.matrix_product, (chain.basis,), weights, x)

    def inner_product(terms: int, sizes: tuple[int, int], batches: tuple[Shape, Shape]) -> Case:
        pairs = zip(batches, sizes, strict=True)
        operands = [polys(shape, (terms, size), primes, degree) for shape, size in pairs]
        return case(ring.inner_product, (chain.basis,), *operands)

    def divide(kept: int) -> Case:
        return case(conversion.divide, (primes[:kept], primes[kept:]), rows)

    cases = {
        "add message": add_message(size=2, count=degree, subtract=False),
        "lift": case(plaintext.lift, (level,), Operand((batch,), (degree,), bound=t)),
        "round": case(plaintext.round_phase, (level,), rows),
        "noise bits": case(plaintext.noise_bits, (level,), rows),
        "matrix product": matrix_product(outputs=3, inputs=5, size=2),
        "inner product": inner_product(9, sizes=(2, 1), batches=((batch,), (batch,))),
        "inner product, of pairs": inner_product(3, sizes=(2, 2), batches=((batch,), ())),
    }
    others = {
        "subtract scalar": add_message(size=3, count=1, subtract=True),
        "inner product, shared": inner_product(2, sizes=(2, 1), batches=((2, 1), (6,))),
        "inner product, of 3": inner_product(1, sizes=(3, 1), batches=((batch,), ())),
    }
    if degree <= 256:  # long enough to overflow any lazy sum
        others["long matrix product"] = matrix_product(outputs=9, inputs=300, size=1)
    if degree <= 32:
        others["long inner product"] = inner_product(1100, sizes=(2, 2), batches=((2,), (2,)))
    if limbs > 1:
        cases["drop one prime"] = divide(limbs - 1)
    if limbs > 2:
        others["drop all primes but one"] = divide(1)
    return cases | variants(others)


def bfv_cases(chain: Chain, t: int, limbs: int | None = None, batch: int = 3) -> Cases:
    """At a lower level, leaves out what only happens at the top."""
    arguments = chain, t, limbs or len(chain.moduli), batch
    fresh = {} if limbs else sampling_cases(chain, batch)
    return fresh | evaluation_cases(*arguments) | plain_cases(*arguments)
