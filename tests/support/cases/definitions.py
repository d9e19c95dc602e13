"""What each operation of the catalogue means, on Python integers.

A definition takes its operation's arguments, with one batch element's integers for each array.
"""

import math

import numpy as np

from jax_he._diagnostics.catalogue import integers, packing, rings, schemes
from jax_he._ops import (
    affine,
    conversion,
    convolution,
    double_hoisting,
    gaussian,
    hoisting,
    key_switching,
    long_integers,
    ntt_switch,
    ring,
    rlwe,
    sampling,
)
from jax_he._ops.sampling import Distribution
from jax_he.bfv._ops import behz, plaintext
from support import oracle
from support.cases.case import to_integers

DEFINITIONS = {
    # Each of these is judged by Python integers elsewhere.
    gaussian.apply: None,  # test_dgt.py
    plaintext.round_phase: None,  # test_operations.py, which allows for ties
    convolution.spread: None,  # through `scale_and_collect`
}


def defines(operation):
    def register(definition):
        DEFINITIONS[operation] = definition
        return definition

    return register


def _leading(primes, rows):
    return primes[: rows.shape[-2]]


def _reduced(rows, primes):
    return rows % oracle.integers(_leading(primes, rows))[:, None]


def _poly(rows, primes, transformed=False):
    """The integer coefficients of rows modulo the leading primes."""
    primes = _leading(primes, rows)
    return oracle.combine(oracle.intt(rows, primes) if transformed else rows, primes)


def _rows(poly, primes, transformed=False):
    rows = oracle.residues(poly, primes)
    return oracle.ntt(rows, primes) if transformed else rows


def _key(chain, key):
    return _poly(key, chain.basis.moduli, transformed=True)


# ---- Rings ----


@defines(ring.forward)
def _forward(basis, x):
    return oracle.ntt(x, basis.moduli)


@defines(ring.inverse)
def _inverse(basis, x):
    return oracle.intt(x, basis.moduli)


@defines(ring.product)
def _product(basis, a, b, b_transformed=False):
    b = _inverse(basis, b) if b_transformed else b
    return _reduced(oracle.integers(list(map(oracle.product, a, b))), basis.moduli)


@defines(ring.pointwise)
def _pointwise(basis, a, b):
    return _reduced(a * b, basis.moduli)


@defines(ring.automorphism)
def _automorphism(basis, x, element, transformed):
    moved = oracle.substitute(_poly(x, basis.moduli, transformed), element)
    return _rows(moved, basis.moduli, transformed)


@defines(ring.matrix_product)
def _matrix_product(basis, weights, x):
    return _reduced((weights[:, :, None, :, None] * x).sum(1), basis.moduli)


@defines(ring.inner_product)
def _inner_product(basis, a, b):
    b = np.repeat(b, a.shape[-1] // b.shape[-1], -1)
    sums = np.zeros((a.shape[1] + b.shape[1] - 1, *a.shape[2:]), object)
    for r, s in np.ndindex(a.shape[1], b.shape[1]):
        sums[r + s] += (a[:, r] * b[:, s]).sum(0)
    return _reduced(sums, basis.moduli)


@defines(rings.to_words)
def _to_words(basis, rows, signed):
    x, modulus = _poly(rows, basis.moduli), math.prod(basis.moduli)
    x = oracle.centred(x, modulus) if signed else x
    return np.stack([x >> shift & 0xFFFFFFFF for shift in range(0, modulus.bit_length(), 32)], -1)


@defines(rings.from_words)
def _from_words(basis, words, signed):
    x = to_integers(words) - signed * (words[:, -1] >> 31 << 32 * words.shape[-1])
    return _rows(x, basis.moduli)


@defines(conversion.divide)
def _divide(kept, dropped, x):
    return _rows(oracle.divide(_poly(x, kept + dropped), dropped), kept)


# ---- Samples and keys ----

defines(sampling.chacha20)(oracle.chacha20)


@defines(sampling.sample)
def _sample(basis, distribution, limbs, seed):
    primes = basis.moduli[:limbs]
    if distribution == Distribution.UNIFORM:
        return oracle.uniform(seed, basis.degree, primes)
    small = {Distribution.TERNARY: oracle.ternary, Distribution.ERROR: oracle.error}[distribution]
    return _rows(small(seed, basis.degree), primes)


@defines(sampling.sample_transformed)
def _sample_transformed(basis, distribution, seed):
    return _forward(basis, _sample(basis, distribution, len(basis.moduli), seed))


@defines(rlwe.encrypt_zero)
def _encrypt_zero(chain, seed, key):
    key, u = _key(chain, key), oracle.ternary(seed, chain.degree)
    noisy = [oracle.product(u, key[i]) + oracle.error(seed, chain.degree, i) for i in (0, 1)]
    divide = _divided if chain.centred else oracle.divide
    return _rows(divide(oracle.integers(noisy), chain.special), chain.moduli)


@defines(schemes.mask_seed)
def _mask_seed(_chain, seed, position, *_):
    return oracle.chacha20(seed, position)[:8]


@defines(schemes.key_pair)
def _key_pair(chain, seed, position, secret, payload=0):
    primes = chain.basis.moduli
    mask = oracle.uniform(_mask_seed(chain, seed, position), chain.degree, primes)
    error = _sample_transformed(chain.basis, Distribution.ERROR, seed)
    return np.stack([_reduced(payload - mask * secret - error, primes), mask])


@defines(rlwe.phase)
def _phase(basis, x, powers):
    phase = oracle.phase(_poly(x, basis.moduli), _poly(powers, basis.moduli, transformed=True))
    return _rows(phase, _leading(basis.moduli, x))


# ---- Key switching ----


def _width(chain):
    return chain.digit_width or len(chain.special)


@defines(key_switching.mod_up)
def _mod_up(chain, x, transformed):
    primes = _leading(chain.moduli, x)
    raised = oracle.gadget_digits(_poly(x, primes, transformed), primes, _width(chain))
    return _rows(raised, primes + chain.special, transformed)


@defines(key_switching.key_product)
def _key_product(chain, raised, key, transformed):
    working = chain.moduli[: raised.shape[-2] - len(chain.special)] + chain.special
    sums = oracle.key_product(_poly(raised, working, transformed), _key(chain, key))
    return _rows(sums, working, transformed)


@defines(key_switching.mod_down)
def _mod_down(basis, x, dropped, transformed):
    kept = basis.moduli[: len(x) - len(dropped)]
    return _rows(oracle.divide(_poly(x, kept + dropped, transformed), dropped), kept, transformed)


def _switched(chain, primes, poly, key, element=1):
    return oracle.switch_key(poly, _key(chain, key), primes, chain.special, element, _width(chain))


@defines(rlwe.key_switch)
def _key_switch(chain, x, key, element=0):
    primes = _leading(chain.moduli, x)
    *others, last = oracle.substitute(_poly(x, primes), element or 1)
    pair = _switched(chain, primes, last, key)
    pair[: len(others)] += np.stack(others)
    return _rows(pair, primes)


@defines(hoisting.switch)
def _hoisted_switch(chain, elements, x, *keys):
    primes = _leading(chain.moduli, x)
    first, second = _poly(x, primes)
    pairs = [_switched(chain, primes, second, *pair) for pair in zip(keys, elements, strict=True)]
    for pair, element in zip(pairs, elements, strict=True):
        pair[0] += oracle.substitute(first, element)
    return _rows(np.stack(pairs), primes)


# ---- Key switching in NTT form ----


def _small(poly, primes):
    """The centred conversion: each term of the CRT sum is taken within half its prime of zero."""
    modulus = math.prod(primes)
    return sum(oracle.centred(poly * pow(modulus // q, -1, q), q) * (modulus // q) for q in primes)


def _divided(poly, dropped):
    return (poly - _small(poly, dropped)) // math.prod(dropped)


@defines(ntt_switch.mod_down)
def _ntt_mod_down(chain, x, special, rescale):
    assert chain.centred
    dropped = chain.special * special
    primes = chain.moduli[: x.shape[-2] - len(dropped)]
    quotient = _divided(_poly(x, primes + dropped, transformed=True), dropped)
    if rescale:
        quotient, primes = _divided(quotient, primes[-1:]), primes[:-1]
    return _rows(quotient, primes, transformed=True)


def _key_sums(chain, primes, polys, key, element=1):
    """The automorphism acts on the digits, as it does when hoisted."""
    *others, last = polys
    groups = chain.digits(len(primes))
    digits = [_small(last, g) if len(chain.special) > 1 else last % g[0] for g in groups]
    sums = oracle.key_product(oracle.substitute(np.stack(digits), element), _key(chain, key))
    sums[: len(others)] += math.prod(chain.special) * oracle.substitute(np.stack(others), element)
    return _rows(sums, primes + chain.special, transformed=True)


@defines(ntt_switch.switch)
def _ntt_switch(chain, x, key, element=0):
    primes = _leading(chain.moduli, x)
    moved = oracle.substitute(_poly(x, primes, transformed=True), element or 1)
    return _ntt_mod_down(chain, _key_sums(chain, primes, moved, key), special=True, rescale=False)


@defines(ntt_switch.multiply)
def _ntt_multiply(chain, x, y, key):
    relinearized = _ntt_switch(chain, _inner_product(chain.basis, x[None], y[None]), key)
    return _ntt_mod_down(chain, relinearized, special=False, rescale=True)


@defines(ntt_switch.hoisted_products)
def _hoisted_products(chain, elements, x, *keys):
    primes = _leading(chain.moduli, x)
    pair, moves = _poly(x, primes, transformed=True), zip(keys, elements, strict=True)
    return np.stack([_key_sums(chain, primes, pair, *move) for move in moves])


@defines(ntt_switch.multiply_stacked)
def _multiply_stacked(chain, factors, key):
    return _ntt_multiply(chain, *factors, key)


@defines(double_hoisting.hoisted_sums)
def _hoisted_sums(chain, elements, x, weights, *keys):
    limbs, terms = x.shape[-2], _hoisted_products(chain, elements[-len(keys) :], x, *keys)
    if len(keys) < len(elements):
        identity = np.zeros_like(terms[:1])
        identity[0, :, :limbs] = x * math.prod(chain.special)
        terms = np.concatenate([identity, terms])
    return np.stack(
        [_inner_product(chain.working_basis(limbs), terms, row[:, None]) for row in weights]
    )


@defines(double_hoisting.add_rotated)
def _add_rotated(chain, element, x, key):
    primes = chain.moduli[: x.shape[-2] - len(chain.special)]
    working = primes + chain.special
    first, second = _poly(x[1], working, transformed=True)
    second = oracle.substitute(_divided(second, chain.special), element)
    sums = x[0] + _key_sums(chain, primes, [0 * second, second], key)
    sums[0] += _rows(oracle.substitute(first, element), working, transformed=True)
    return _reduced(sums, working)


@defines(affine.affine)
def _affine(basis, weights, *pairs):
    constant, *factors = np.repeat(weights, basis.degree // 2, -1)
    total = sum(pair * factor for pair, factor in zip(pairs, factors, strict=True))
    total[0] += constant
    return _reduced(total, basis.moduli)


# ---- BFV ----


@defines(behz.inner_product)
def _sum_of_products(chain, t, x, y):
    primes = _leading(chain.moduli, x)
    return _rows(oracle.sum_of_products(_poly(x, primes), _poly(y, primes), t, primes), primes)


@defines(behz.multiply)
def _multiply(chain, t, x, y, key=None):
    product = _sum_of_products(chain, t, x[None], y[None])
    return product if key is None else _key_switch(chain, product, key)


@defines(plaintext.add_message)
def _add_message(level, x, message, subtract):
    scaled = np.zeros_like(x)
    scaled[0, :, : len(message)] = oracle.scaled_message(message, level.t, level.primes)
    return _reduced(x - scaled if subtract else x + scaled, level.primes)


@defines(plaintext.lift)
def _lift(level, message):
    return _rows(oracle.centred(message, level.t), level.primes)


@defines(plaintext.noise_bits)
def _noise_bits(level, x):
    return oracle.noise_bits(_poly(x, level.primes), level.t, level.primes)


# ---- Packing ----


def _fields(rows, first, count):
    """The bit at which each residue starts, its width and its modulus."""
    bit = 0
    for index in range(first, first + count):
        limb = index // rows.degree % len(rows.moduli)
        bit += -bit % 32 if index % rows.degree == 0 else 0
        yield bit, rows.widths[limb], rows.moduli[limb]
        bit += rows.widths[limb]


def _bits(number, width):
    """Its low bits as text, lowest first."""
    return format(number, "064b")[: -width - 1 : -1]


def _words_and_fault(bits, length, fault):
    words = [int(bits[32 * i : 32 * i + 32][::-1] or "0", 2) for i in range(length)]
    return np.array([*words, int(fault)], object)


@defines(packing.pack)
def _pack(rows, first, count, words, residues):
    stream, fault = "", False
    for x, (bit, width, q) in zip(residues, _fields(rows, first, count), strict=False):
        stream += "0" * (bit - len(stream)) + _bits(x, width)
        fault |= x >= q
    return _words_and_fault(stream, words * len(residues), fault)


@defines(packing.unpack)
def _unpack(rows, first, count, words, stream):
    bits, fields = "".join(_bits(word, 32) for word in stream), _fields(rows, first, count)
    pairs = [(int(bits[bit : bit + width][::-1], 2), q) for bit, width, q in fields]
    residues = "".join(_bits(x, 32 * words) for x, _ in pairs)
    return _words_and_fault(residues, len(stream), any(x >= q for x, q in pairs))


# ---- Long integers ----


def _number(words):
    return int.from_bytes(words.astype("<u8").tobytes(), "little")


def _window(value, start, bits):
    kept = (value >> start) % (1 << bits)
    return np.frombuffer(kept.to_bytes(8 * -(-bits // 64), "little"), "<u8").astype(object)


@defines(long_integers.add)
def _add(a, b, bits, start=0):
    return _window(_number(a) + _number(b), start, bits)


@defines(long_integers.subtract)
def _subtract(a, b, bits):
    return _window(_number(a) - _number(b), 0, bits)


@defines(long_integers.fold)
def _fold(x, bound, bits):
    x, bound = _number(x), _number(bound)
    return _window(x - bound if x >= bound else x, 0, bits)


@defines(integers.scale_and_collect)
def _scale_and_collect(_layout, factor, x, start, bits):
    left_out = max(start // 64 - 3, 0)
    return _window(_number(x[left_out:]) * factor << 64 * left_out, start, bits)
