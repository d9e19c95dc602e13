"""The definitions, on Python integers and with no regard for speed. They judge the reference.

A polynomial is an object array [N] of integers, and its residues an object array [primes, N].
"""

import functools
import math
import types

import numpy as np


def integers(values):
    return np.array(values, object)


def residues(poly, primes):
    return poly[..., None, :] % integers(primes)[:, None]


def fast_convert(poly, primes):
    """Congruent to `poly` modulo the primes' product, but not reduced."""
    modulus = math.prod(primes)
    return sum(poly * pow(modulus // q, -1, q) % q * (modulus // q) for q in primes)


def combine(rows, primes):
    """The Chinese remainder theorem, over the last axis but one."""
    modulus = math.prod(primes)
    weights = integers([modulus // q * pow(modulus // q, -1, q) for q in primes])
    return (rows * weights[:, None]).sum(-2) % modulus


def centred(poly, modulus):
    return (poly + modulus // 2) % modulus - modulus // 2


def product(a, b):
    """The schoolbook product modulo X^N + 1."""
    degree = len(a)
    full = np.zeros(2 * degree, object)
    for i, coefficient in enumerate(a):
        full[i : i + degree] += coefficient * b
    return full[:degree] - full[degree:]


def substitute(poly, element):
    """X -> X^element"""
    degree = poly.shape[-1]
    full = np.zeros((*poly.shape[:-1], 2 * degree), object)
    full[..., np.arange(degree) * element % (2 * degree)] = poly
    return full[..., :degree] - full[..., degree:]


def smallest_root(degree, q):
    powers = (pow(base, (q - 1) // (2 * degree), q) for base in range(2, q))
    root = next(r for r in powers if pow(r, degree, q) == q - 1)
    return min(pow(root, odd, q) for odd in range(1, 2 * degree, 2))


@functools.cache
def _vandermonde(degree, q, sign):
    bits, root = degree.bit_length() - 1, smallest_root(degree, q)
    points = [pow(root, sign * (2 * int(f"{i:0{bits}b}"[::-1], 2) + 1), q) for i in range(degree)]
    return integers([[pow(point, j, q) for j in range(degree)] for point in points])


def ntt(rows, primes):
    degree = rows.shape[-1]
    parts = [rows[..., i, :] @ _vandermonde(degree, q, 1).T % q for i, q in enumerate(primes)]
    return np.stack(parts, -2)


def intt(rows, primes):
    degree = rows.shape[-1]
    parts = [
        rows[..., i, :] @ _vandermonde(degree, q, -1) * pow(degree, -1, q) % q
        for i, q in enumerate(primes)
    ]
    return np.stack(parts, -2)


def slots(message, t):
    degree = len(message)
    root = smallest_root(degree, t)
    points = [pow(root, sign * 3**j, t) for sign in (1, -1) for j in range(degree // 2)]
    return integers([sum(c * pow(x, i, t) for i, c in enumerate(message)) % t for x in points])


def divide(poly, dropped):
    """By one prime, rounds to nearest; by k of them, falls up to k - 1 short of that."""
    divisor = math.prod(dropped)
    if len(dropped) <= 1:
        return (2 * poly + divisor) // (2 * divisor)
    return (poly + divisor // 2 - fast_convert(poly + divisor // 2, dropped)) // divisor


def scaled_message(message, t, primes):
    return (math.prod(primes) * message + (t + 1) // 2) // t


def phase(ciphertext, powers):
    return ciphertext[0] + sum(map(product, ciphertext[1:], powers))


def decrypt(phase, t, primes):
    modulus = math.prod(primes)
    return (2 * t * phase + modulus) // (2 * modulus) % t


def noise_bits(phase, t, primes):
    return integers([abs(c).bit_length() for c in centred(t * phase, math.prod(primes))])


def noise_budget(phase, t, primes):
    return max(0, math.prod(primes).bit_length() - max(noise_bits(phase, t, primes)) - 1)


def multiply(x, y, t, primes):
    """SEAL's BEHZ product of two ciphertexts, which needs no auxiliary primes on integers."""
    return sum_of_products(x[None], y[None], t, primes)


def sum_of_products(x, y, t, primes):
    """Over the first axis, with one division for the whole sum."""
    modulus, m = math.prod(primes), 1 << 32

    def lift(poly):
        converted = fast_convert(m * poly, primes)
        return (converted + modulus * centred(-converted * pow(modulus, -1, m), m)) // m

    tensor = np.zeros((x.shape[1] + y.shape[1] - 1, x.shape[-1]), object)
    for k, i, j in np.ndindex(*x.shape[:2], y.shape[1]):
        tensor[i + j] += t * product(lift(x[k, i]), lift(y[k, j]))
    return (tensor - fast_convert(tensor, primes)) // modulus


def gadget_digits(poly, primes, width):
    groups = [primes[start : start + width] for start in range(0, len(primes), width)]
    return np.stack([fast_convert(poly, group) for group in groups])


def key_product(digits, key):
    """`key` is [dnum or more, 2, N], in coefficient form."""
    return np.stack([sum(map(product, digits, key[:, half])) for half in (0, 1)])


def switch_key(poly, key, primes, special, element, width):
    """The automorphism acts on the digits, as it does when hoisted."""
    digits = substitute(gadget_digits(poly, primes, width), element)
    return divide(key_product(digits, key), special)


def chacha20(key, position):
    """RFC 8439, section 2.3."""
    start = [0x61707865, 0x3320646E, 0x79622D32, 0x6B206574, *key, *position]
    state = list(start)
    columns = [(i, 4 + i, 8 + i, 12 + i) for i in range(4)]
    diagonals = [(i, 4 + (i + 1) % 4, 8 + (i + 2) % 4, 12 + (i + 3) % 4) for i in range(4)]
    for a, b, c, d in (columns + diagonals) * 10:
        for x, y, z, shift in ((a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)):
            state[x] = (state[x] + state[y]) % 2**32
            mixed = state[z] ^ state[x]
            state[z] = (mixed << shift | mixed >> (32 - shift)) % 2**32
    return integers([(x + y) % 2**32 for x, y in zip(state, start, strict=True)])


def _draws(seed, nonce, degree, width):
    """One little-endian integer of `width` words for each coefficient."""
    blocks = [chacha20(seed, (counter, *nonce, 0)) for counter in range(degree * width // 16 + 1)]
    words = np.concatenate(blocks)[: degree * width].reshape(degree, width)
    return words @ integers([1 << 32 * i for i in range(width)])


def uniform(seed, degree, primes):
    return integers([_draws(seed, (1, row), degree, 6) % q for row, q in enumerate(primes)])


def ternary(seed, degree):
    return _draws(seed, (2, 0), degree, 4) % 3 - 1


def error(seed, degree, index=0):
    draws = _draws(seed, (3, index), degree, 2)
    return integers([(x % 2**21).bit_count() - ((x >> 32) % 2**21).bit_count() for x in draws])


def rotated(values, steps):
    rows = values.reshape(*values.shape[:-1], 2, -1)
    return np.roll(rows, -steps, -1).reshape(values.shape)


def swapped(values):
    return np.roll(values, values.shape[-1] // 2, -1)


def run_circuit(circuit, values):
    """Runs the source that a circuit prints on slots [inputs, N], with no modulus."""
    scheme = types.SimpleNamespace(
        encode=lambda params, slots: slots.astype(object),
        multiply=lambda x, y, keys: x * y,
        relinearize=lambda x, keys: x,
        rotate=lambda x, steps, keys: rotated(x, steps),
        sum_slots=lambda x, keys: 0 * x + x.sum(),
        swap_rows=lambda x, keys: swapped(x),
    )

    class Batch(list):
        params = types.SimpleNamespace(degree=values.shape[-1])

    names = {"bfv": scheme, "np": np}
    exec(repr(circuit), names)
    return names["circuit"](Batch(values.astype(object)), None)
