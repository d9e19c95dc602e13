"""Bad input gets an error that is ours, is the fitting built-in, and gives value and remedy."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import Client, rng, toy, toy_parameters

import jax_he as he
from jax_he import bfv

RING = he.Ring(2, [5])
preset = bfv.Parameters.preset


def parameters(**changes):
    fields = {"degree": 2, "moduli": [13, 17], "plain_modulus": 5, "security": None}
    return bfv.Parameters(**fields | changes)


@pytest.fixture(scope="module")
def values():
    client = toy()
    return types.SimpleNamespace(
        params=client.params,
        sk=client.sk,
        pk=client.pk,
        keys=client.keys,
        no_keys=bfv.evaluation_keys(client.sk, relinearization=False),
        x=client.encrypt([1]),
        xs=client.encrypt(client.values(3)),
        pt=bfv.encode(client.params, [1]),
        other=Client(toy_parameters(t=97)),
        poly=he.Poly(RING, [[1, 2]]),
    )


VALUE_ERRORS = [
    (lambda v: he.Ring(12, [73]), "degree is 12.*power of two"),
    (lambda v: he.Ring(2**18, [5]), "262144.*131072"),
    (lambda v: he.Ring(2, []), "0 moduli.*1 to 64"),
    (lambda v: he.Ring(2, he.primes(2, [30] * 65)), "65 moduli.*1 to 64"),
    (lambda v: he.Ring(2, [9]), "9 is not prime.*he.primes"),
    (lambda v: he.Ring(2, [-3]), "-3 is not prime"),
    (lambda v: he.Ring(4, [13]), "13 is not 1 modulo.*8.*he.primes"),
    (lambda v: he.Ring(2, [5, 5]), "5 appears twice"),
    (lambda v: he.Ring(2, [2**62 + 169]), "63 bits.*62"),
    (lambda v: he.primes(4096, [14]), "Only 0.*14 bits.*more bits"),
    (lambda v: he.primes(4096, [63]), "63 bits.*62"),
    (lambda v: he.Poly(RING, [1, 2]), r"\(2,\).*from_integers"),
    (lambda v: he.Poly(RING, [[1, 5]]), r"5 at index \[0, 1\].*Reduce"),
    (lambda v: he.Poly(RING, [[1, -1]]), r"-1 at index \[0, 1\]"),
    (lambda v: he.Poly.from_integers(RING, [1, 2, 3]), r"\(3,\).*at most 2"),
    (lambda v: v.poly + he.ntt(v.poly), "NTT form.*he.intt"),
    (lambda v: v.poly * he.Poly(he.Ring(2, [13]), [[1, 2]]), r"\(5,\).*\(13,\).*one ring"),
    (lambda v: he.ntt(he.ntt(v.poly)), "already in NTT form"),
    (lambda v: he.intt(v.poly), "ntt_form=True"),
    (lambda v: he.automorphism(v.poly, 2), "2 is even"),
    (lambda v: jax.jit(he.Poly.to_integers)(v.poly), "cannot be traced.*residues"),
    (lambda v: parameters(security=128), "not 2.*security=None"),
    (lambda v: parameters(security=100), "100.*128, 192 or 256"),
    (lambda v: parameters(moduli=[]), "empty.*he.primes"),
    (lambda v: parameters(special_moduli=[13]), "13 appears twice"),
    (lambda v: parameters(moduli=he.primes(2, [61])), "61 bits.*60"),
    (lambda v: parameters(plain_modulus=1), "is 1.*from 2"),
    (lambda v: parameters(plain_modulus=26), "26 shares a factor.*13"),
    (lambda v: parameters(plain_modulus=223), "223.*221.*more moduli"),
    (lambda v: preset(2048, 65537), "degree 2048.*4096"),
    (lambda v: preset(4096), "exactly one of"),
    (lambda v: preset(4096, 65537, plain_bits=20), "exactly one of"),
    (lambda v: preset(4096, plain_bits=61), "61.*at most 60"),
    (lambda v: preset(4096, plain_bits=45, security=192), "45 bits.*larger degree"),
    (lambda v: bfv.encode(v.params, [1, 1.9]), "1.9.*round"),
    (lambda v: bfv.encode(toy_parameters(t=1032193), [1, -2_000_000]), "-2000000.*larger plain"),
    (lambda v: bfv.encode(v.params, [60_000]), "60000.*signed=False"),
    (lambda v: bfv.encode(v.params, jnp.array([60_000])), "60000.*signed=False"),
    (lambda v: bfv.encode(v.params, [2**80, -1]), str(2**80)),
    (lambda v: bfv.encode(v.params, [0] * 17), r"\(17,\).*16.*Reshape"),
    (lambda v: bfv.encode(v.params, [[1], [1, 2]]), "different lengths.*Pad"),
    (lambda v: bfv.encode(v.params, np.ma.array([1, 2], mask=[0, 1])), "masked.*filled"),
    (lambda v: bfv.encode(toy_parameters(t=256), [1]), "256.*encode_coefficients"),
    (lambda v: bfv.encrypt(v.other.sk, v.pt), "97.*65537.*one parameter set"),
    (lambda v: bfv.decrypt(v.other.sk, v.x), "97.*65537.*one parameter set"),
    (lambda v: bfv.decrypt(v.sk, v.x, min_budget=-1), "-1.*use 0"),
    (lambda v: v.x + v.other.encrypt([1]), "different parameters"),
    (lambda v: jax.jit(lambda x: x * bfv.mod_switch(x)).trace(v.x), "levels 3 and 2.*to=2"),
    (lambda v: v.xs + v.xs[:2], r"\(3,\) and \(2,\).*Reshape"),
    (lambda v: v.xs * v.xs[:2], r"\(3,\) and \(2,\).*Reshape"),
    (lambda v: v.xs * np.arange(16), r"\(16,\).*bfv.encode"),
    (lambda v: np.ones((2, 4), int) @ v.xs, r"\(2, 4\).*\(3,\)"),
    (lambda v: np.ones(3, int) @ v.x, r"\(3,\).*\(\)"),
    (
        lambda v: jax.eval_shape(lambda x: functools.reduce(lambda a, b: a * b, [x] * 16), v.x),
        "17 polynomials.*bfv.multiply",
    ),
    (lambda v: bfv.relinearize(v.x * v.x * v.x, v.keys), "4 polynomials.*after each product"),
    (lambda v: bfv.rotate(v.x * v.x, 1, v.keys), "rotating by 1.*bfv.relinearize"),
    (lambda v: bfv.rotate(v.x, 3, v.no_keys), r"rotating by 3.*rotations=\[3\]"),
    (lambda v: bfv.multiply(v.x, v.x, v.no_keys), "relinearization=True"),
    (lambda v: bfv.swap_rows(v.x, v.no_keys), "swap_rows=True"),
    (lambda v: bfv.sum_slots(v.x, v.no_keys), "sum_slots=True"),
    (lambda v: bfv.evaluation_keys(v.sk, elements=[4]), "4 is even"),
    (lambda v: bfv.evaluation_keys(bfv.secret_key(parameters())), "special_moduli"),
    (lambda v: bfv.mod_switch(v.x, to=0), "level 0.*from 1 to 3"),
    (lambda v: bfv.mod_switch(v.x, to=4), "level 4.*from 1 to 3"),
    (lambda v: v.xs.reshape(2), r"\(3,\).*\(2,\)"),
    (lambda v: he.stack([]), "at least one"),
    (lambda v: he.stack([v.x, v.xs]), r"\(\), \(3,\)"),
    (lambda v: he.stack([v.x, v.x * v.x]), "size=2.*size=3"),
    (lambda v: he.where([True, False], v.xs, v.xs), r"\(2,\) and \(3,\)"),
    (lambda v: jax.vmap(he.ntt)(v.poly), "in_axes=None"),
    (lambda v: he.random.key(bytes(16)), "has 16.*token_bytes"),
    (lambda v: he.random.split(rng(), -1), "-1"),
    (lambda v: he.random.fold_in(rng(), 2**64), f"{2**64}.*64 bits"),
    (lambda v: he.backend("cuda").__enter__(), "'cuda'.*native"),
]

TYPE_ERRORS = [
    (lambda v: he.Ring(2.0, [5]), "degree.*2.0"),
    (lambda v: he.Ring(2, 5), r"such as \[5\]"),
    (lambda v: he.ntt(np.zeros(2)), "Poly.*ndarray"),
    (lambda v: v.poly * 0.5, "0.5.*round"),
    (lambda v: v.x * 0.5, "0.5.*round"),
    (lambda v: jax.jit(lambda x, k: x * k)(v.x, 0.5), "float.*round"),
    (lambda v: np.full((1, 3), 0.5) @ v.xs, "0.5.*round"),
    (lambda v: bfv.encode(v.params, "12"), "'12'"),
    (lambda v: bfv.encode(v.params, v.x), "clear integers.*Ciphertext"),
    (lambda v: bfv.encode([1], v.params), "Parameters.*list"),
    (lambda v: bfv.encrypt(v.pk, [1]), "bfv.encode.*list"),
    (lambda v: bfv.decode(v.x), "bfv.decrypt.*Ciphertext"),
    (lambda v: bfv.decrypt(v.pk, v.x), "SecretKey.*PublicKey"),
    (lambda v: bfv.multiply(v.x, v.pt, v.keys), r"x \* y.*Plaintext"),
    (lambda v: bfv.rotate(v.x, 1, v.pk), "bfv.evaluation_keys.*PublicKey"),
    (lambda v: bfv.evaluation_keys(v.sk, rotations=1), r"such as \[1\]"),
    (lambda v: jax.jit(bfv.rotate)(v.x, 1, v.keys), "known while tracing"),
    (lambda v: bfv.secret_key(v.params, rng=jax.random.key(0)), "he.random.key.*64 bits"),
    (lambda v: he.random.key(0), "int.*token_bytes"),
    (lambda v: bfv.Ciphertext(), "library's functions"),
    (lambda v: len(v.x), "no batch axis"),
    (lambda v: list(v.x), "no batch axis"),
    (lambda v: bool(v.x), "no truth value"),
    (lambda v: he.where(v.x == 0, v.x, -v.x), "cannot be compared with numbers"),
    (lambda v: np.arange(3) != v.x, "cannot be compared with numbers"),
    (lambda v: he.stack([v.x, v.pt]), "Ciphertext and Plaintext"),
    (lambda v: he.where(v.x, v.x, v.x), "clear boolean"),
    (lambda v: he.where(None, v.x, v.x), "clear boolean.*None"),
    (lambda v: he.stack(2, [v.x, v.x]), "list of values.*2"),
]

INDEX_ERRORS = [
    (lambda v: v.xs[3], r"\(3,\).*index 3"),
    (lambda v: v.xs[jnp.array([0, -4])], "index -4"),
    (lambda v: v.x[0], r"batch shape \(\)"),
    (lambda v: v.xs.sum(1), "no axis 1"),
    (lambda v: v.xs.sum((0, -1)), "twice"),
]


@pytest.mark.parametrize(
    ("built_in", "action", "message"),
    [
        pytest.param(built_in, action, message, id=message)
        for built_in, table in [
            (ValueError, VALUE_ERRORS),
            (TypeError, TYPE_ERRORS),
            (IndexError, INDEX_ERRORS),
        ]
        for action, message in table
    ],
)
def test_error(values, built_in, action, message):
    with pytest.raises(he.Error, match=message) as caught:
        action(values)
    assert isinstance(caught.value, built_in)


def test_values_are_immutable(values):
    with pytest.raises(AttributeError, match="immutable"):
        values.x.params = values.other.params
