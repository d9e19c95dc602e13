"""Every public operation as a function of two batched values and what they share."""

import functools
import os
from typing import NamedTuple

import jax
import numpy as np

import jax_he as he
from jax_he import bfv, bigint, dgt
from jax_he.transforms import Ntt
from support import ROOT, toy

try:
    from jax_he import gentry_halevi as gh
except ImportError:  # As for `support.need`.
    if os.environ.get("CI"):
        raise
    gh = None


class Item(NamedTuple):
    """One of each kind of value. Items stack into batches."""

    ct: bfv.Ciphertext
    pt: bfv.Plaintext
    poly: he.Poly
    rng: he.random.Key
    values: np.ndarray
    scalar: np.ndarray


class Shared(NamedTuple):
    sk: bfv.SecretKey
    pk: bfv.PublicKey
    keys: bfv.EvaluationKeys
    modulus: bigint.Modulus
    gh_keys: tuple


def shared():
    gh_keys = ()
    if gh:
        stored = he.load(ROOT / "tests/data/gentry-halevi-1.safetensors", security=None)
        gh_keys = stored["sk"], stored["pk"]
    return Shared(toy().sk, toy().pk, toy().keys, bigint.Modulus(2**89 - 1), gh_keys)


@functools.cache
def items(*batch, seed=0):
    client = toy()
    values = client.values(*batch, seed=seed).astype(np.int32)
    pt = bfv.encode(client.params, values)
    poly = he.Poly.from_integers(he.Ring(16, he.primes(16, [30, 20])), values)
    keys = he.random.fold_in(he.random.key(bytes(32)), values[..., 0])
    return jax.device_get(Item(bfv.encrypt(client.pk, pt), pt, poly, keys, values, values[..., 1]))


def short(values):
    """With x64 off, a wide modulus refuses traced integers that jit may have cut to 32 bits."""
    return values.astype(np.int16)


def on_rings(a, b, _shared):
    p, q = a.poly, b.poly
    transformed = he.intt(he.automorphism(he.ntt(p), 3) * he.ntt(q))
    result = he.automorphism(p * q - transformed, 5) * short(a.scalar) + short(b.scalar)
    return he.Poly(p.ring, (-result).residues) + he.Poly.from_integers(
        p.ring, short(b.values[..., :9])
    )


def on_bases(a, b, _shared):
    other = he.Ring(16, he.primes(16, [49, 40]))
    scaled = he.rns.scale_and_round(a.poly, other, 3, a.poly.ring.moduli[1], signed=True)
    rebuilt = he.rns.from_words(other, he.rns.to_words(a.poly))
    converted = rebuilt + he.rns.fast_convert(b.poly, other)
    return scaled, he.rns.fast_convert(converted, he.Ring(16, he.primes(16, [50])))


def on_messages(a, b, _shared):
    params = a.pt.params
    slots, coefficients = bfv.decode(a.pt), bfv.decode_coefficients(b.pt)
    return bfv.encode(params, coefficients), bfv.encode_coefficients(params, slots)


def on_encryption(a, b, s):
    keys = he.random.fold_in(a.rng, b.scalar)
    cts = [bfv.encrypt(key, b.pt, rng=keys) for key in (s.pk, s.sk)]
    return cts, bfv.decrypt(s.sk, a.ct), bfv.noise_budget(s.sk, a.ct)


def on_linear_operations(a, b, _shared):
    x = a.scalar * (a.ct - b.ct) + b.pt * a.ct - a.pt + b.scalar
    pair = he.stack([x, he.where(a.scalar > 0, -x, b.ct)])
    return (np.array([[1, -2], [3, 4], [5, 0]]) @ pair)[1:].sum(0)


def on_evaluation_keys(a, b, s):
    x = bfv.multiply(a.ct, b.ct, s.keys) + bfv.relinearize(a.ct * a.ct, s.keys)
    x = bfv.swap_rows(bfv.rotate(bfv.mod_switch(x), 1, s.keys), s.keys)
    return x, bfv.sum_slots(x, s.keys)


def on_linear_algebra(a, b, s):
    rotations = bfv.rotate(a.ct, [1, 2], s.keys)
    pair, factors = he.stack([a.ct, b.ct], -1), he.stack([a.pt, b.pt], -1)
    sums = bfv.inner_product(pair, factors), bfv.inner_product(pair, pair, s.keys)
    shifted = he.monomial_shift(he.intt(he.ntt(a.ct) * he.ntt(b.pt)), a.scalar)
    matrix = np.array([[1, -2], [3, 4]])
    return rotations, sums, shifted, bfv.matvec(matrix, bfv.power(a.ct, 2, s.keys), s.keys)


def on_composites(a, b, s):
    fixed = bfv.FixedPoint(4)
    pt = fixed.encode(a.pt.params, fixed.decode(a.pt) / 2)
    x = bfv.encrypt_seeded(s.sk, pt, rng=a.rng).expand()
    y = bfv.automorphism(bfv.evaluate_polynomial(b.ct, [1, -2, 3], s.keys), 3, s.keys)
    return bfv.dot(x, b.pt, s.keys), y, bfv.square(x, s.keys)


def on_key_generation(a, _b, _shared):
    sk = bfv.secret_key(a.pt.params, rng=a.rng)
    keys = bfv.public_key(sk, rng=a.rng), bfv.evaluation_keys(sk, rng=a.rng)
    return sk, keys, he.random.split(a.rng)


def on_matrices_and_stand_ins(a, b, s):
    matrix = bfv.encode_matrix(a.pt.params, b.values[:4].reshape(2, 2))
    x = bfv.clear.ciphertext(a.pt)
    x = bfv.rotate(x + b.pt, 1, bfv.clear.evaluation_keys(a.pt.params))
    return bfv.matvec(matrix, a.ct, s.keys), bfv.clear.plaintext(x)


def on_other_transforms(a, b, _shared):
    x, y, cyclic, moduli = a.values[None, :4], b.values[None, :4], Ntt(4, [17], cyclic=True), [127]
    by_ntt = cyclic.inverse(cyclic.pointwise(cyclic.forward(x), y)), cyclic.multiply(x, y)
    values = dgt.pointwise(dgt.forward(x, moduli), y, moduli)
    return by_ntt, dgt.inverse(values, moduli), dgt.multiply(x, y, moduli)


def on_integers(a, b, s):
    x, y = (bigint.from_int(item.scalar.astype(np.uint32), 32) for item in (a, b))
    wide, t, m = ((x * y + x + y) - y).resize(128), bigint.transform(x), s.modulus
    reduced = m.subtract(m.add(wide % m, x), m.multiply(x, y))
    return reduced, x < y, bigint.inverse_transform(t * t)


def on_gentry_halevi(a, b, s):
    sk, pk = s.gh_keys
    x = gh.encrypt(pk, b.scalar & 1, rng=he.random.fold_in(a.rng, b.scalar))
    x = gh.recrypt(pk, x * x + 1)
    return x, gh.decrypt(sk, x)


GROUPS = {
    "rings": on_rings,
    "bases": on_bases,
    "messages": on_messages,
    "encryption": on_encryption,
    "linear": on_linear_operations,
    "evaluation": on_evaluation_keys,
    "algebra": on_linear_algebra,
    "composites": on_composites,
    "keys": on_key_generation,
    "matrices": on_matrices_and_stand_ins,
    "transforms": on_other_transforms,
    "integers": on_integers,
}
if gh:
    GROUPS["Gentry-Halevi"] = on_gentry_halevi


def element(tree, *index):
    return jax.tree.map(lambda leaf: np.asarray(leaf)[index], tree)


def stacked(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
