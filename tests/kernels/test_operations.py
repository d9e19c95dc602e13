"""Three implementations, one answer: integers judge the reference, which judges the kernels."""

import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    REFERENCE,
    assert_none,
    cases,
    chain,
    differences,
    mixed_chain,
    native_paths,
    oracle,
    primes_above,
    quickly_compiled,
)
from support.sweeps import PACKINGS

import jax_he as he
from jax_he._ops import ring
from jax_he._ops.chain import Chain


def around(degree, bits):
    return (*he.primes(degree, [bits]), *primes_above(degree, 1 << bits))


# The largest prime picks a ring's arithmetic, so each edge is the largest of one ring.
RINGS = {
    "by hand": (2, (5, 13)),
    "under 2^30": (32, (193, *he.primes(32, [30]))),
    "over 2^30": (4, around(4, 30)),
    "under 2^49": (64, (257, *he.primes(64, [32, 49]))),
    "under 2^50": (32, (*primes_above(32, 1 << 49), *he.primes(32, [50]))),
    "over 2^50": (8, around(8, 50)),
    "under 2^60": (32, (193, *he.primes(32, [60]))),
    "over 2^60": (16, around(16, 60)),
    "under 2^62": (64, (257, *he.primes(64, [30, 50, 62]))),
}

# A chain, t, and a lower level if the operations are to run there.
SCHEMES = {
    "by hand": (Chain(2, (13, 17), (29,)), 5, None),
    "49 bits": (chain(32, [49, 30, 49], [49]), 65537, None),
    "50 bits, even t, lower level": (chain(16, [50, 50, 50], [50]), 2**20, 2),
    "60 bits, large t": (chain(16, [60, 20, 60], [60]), 2**60 - 1, None),
    "hybrid": (chain(8, [55, 45, 36, 60, 40], [60, 59]), 2, None),
    "one prime": (chain(4, [60]), 257, None),
}

# These references mostly compose others, so a few schemes are enough for each.
SLOW_TO_COMPILE = {
    "tensor sum": ["60 bits, large t"],
    "rotate hoisted": ["50 bits, even t, lower level", "hybrid"],
    "rotate hoisted, batched keys": ["60 bits, large t"],
    "secret key": ["49 bits", "by hand"],
    "public key": ["60 bits, large t", "by hand"],
    "switching key": ["49 bits", "hybrid"],
    "seed of a key": ["one prime"],
    "inner product, shared": ["49 bits"],
    "inner product, of 3": ["by hand"],
    "inner product, of pairs": ["49 bits"],
}

# A chain and a level.
GADGETS = {
    "hybrid, lower level": (SCHEMES["hybrid"][0], 3),
    "by hand": (SCHEMES["by hand"][0], 2),
    "wide digits": (dataclasses.replace(chain(16, [49, 30, 49, 50], [50]), digit_width=3), 4),
}

# For NTT form: a chain, and a lower level if any.
MIXED = {
    "hybrid, lower level": (mixed_chain(32, [60, 40, 30, 55, 40, 40], [50, 59]), 5),
    "SEAL's": (mixed_chain(32, [60, 40, 40], [60]), None),
    "floats, one prime": (mixed_chain(8, [50], [49]), None),
    "wide": (mixed_chain(8, [55, 60], [60, 60, 51]), None),
}

CASES, SLOW = {}, set()


def add(title, named, slow=False):
    titled = {f"{title}: {name}": case for name, case in named.items()}
    CASES.update(titled)
    SLOW.update(titled if slow else ())


def tiered(*values, slow):
    return pytest.param(*values, marks=[pytest.mark.slow] if slow else [])


# The default tier runs each operation in each kind of arithmetic, but not its variants.
add("seeds", {"chacha": cases.chacha_case()})
for label, description in RINGS.items():
    for name, case in cases.ring_cases(cases.basis_of(*description)).items():
        labels = ["under 2^30", "under 2^50", "under 2^62"]
        add(f"ring {label}", {name: case}, slow=case.is_variant or label not in labels)
for label in ("under 2^62", "by hand"):
    named = cases.word_cases(cases.basis_of(*RINGS[label]))
    add(f"words {label}", named, slow=label == "by hand")
add("dgt of 31 bits", cases.dgt_cases(32, (193, 2**31 - 1)))
add("dgt of 62 bits", cases.dgt_cases(32, (*he.primes(32, [62]), 2**61 - 1)), slow=True)
for label, description in SCHEMES.items():
    for name, case in cases.bfv_cases(*description).items():
        labels = ["60 bits, large t", "50 bits, even t, lower level"]
        labels = SLOW_TO_COMPILE[name][:1] if name in SLOW_TO_COMPILE else labels
        if label in SLOW_TO_COMPILE.get(name, SCHEMES):
            add(f"bfv {label}", {name: case}, slow=case.is_variant or label not in labels)
for label, description in GADGETS.items():
    named = cases.key_switching_cases(*description)
    add(f"gadget {label}", named, slow=label != "hybrid, lower level")
for label, description in MIXED.items():
    for name, case in cases.ntt_form_cases(*description).items():
        usual = label == "hybrid, lower level" or (label, name) == ("SEAL's", "NTT form: multiply")
        add(f"mixed {label}", {name: case}, slow=case.is_variant or not usual)
hybrid = MIXED["hybrid, lower level"][0]
add("mixed", cases.many_keys_cases(mixed_chain(8, [60, 50], [50]), batch=2), slow=True)
for name, case in (cases.ring_cases(hybrid.basis) | cases.sampling_cases(hybrid)).items():
    add("mixed", {name: case}, slow=name not in ("product", "encrypt zero"))
for label, description in PACKINGS.items():
    add(label, cases.packing_cases(*description), slow=label not in ("every width", "narrow"))
add("long integers", cases.carry_cases(9, 7))
# Rows, primes and degree. The first has several of the CPU's tiles.
for shape in [(3, 3, 512), (1, 3, 2), (9, 4, 2)]:
    add(f"convolution {shape}", cases.convolution_cases(*shape), slow=shape[2] == 2)


def check(name, case, arrays):
    expected = REFERENCE.run(quickly_compiled(case.run), *arrays)
    if case.definition:
        np.testing.assert_array_equal(
            cases.to_integers(expected[0]), case.by_definition(arrays), f"the reference's {name}"
        )
    assert_none(differences(name, native_paths(), case.run, arrays, expected))


@pytest.mark.parametrize("name", [tiered(name, slow=name in SLOW) for name in CASES])
def test_all_implementations_agree(name):
    case = CASES[name]
    count, patterns = len(case.operands), range(len(cases.PATTERNS))
    for first in patterns:
        check(name, case, case.fill(first, [first] * count))

    @settings(max_examples=6)
    @given(st.integers(0, 2**32), st.tuples(*[st.sampled_from(patterns)] * count))
    def with_drawn_operands(seed, firsts):
        check(name, case, case.fill(seed, firsts))

    with_drawn_operands()


@pytest.mark.parametrize("label", [tiered(x, slow=f"bfv {x}: round" in SLOW) for x in SCHEMES])
def test_rounding_is_exact_away_from_ties(label):
    primes, t = SCHEMES[label][0].moduli[: SCHEMES[label][2]], SCHEMES[label][1]
    case, modulus = CASES[f"bfv {label}: round"], math.prod(primes)
    for first in range(len(cases.PATTERNS)):
        (rows,) = case.fill(first, [first])
        message, distance = map(cases.to_integers, REFERENCE.run(quickly_compiled(case.run), rows))
        phase = oracle.combine(cases.to_integers(rows), primes)
        exact = (abs(oracle.centred(t * phase, modulus)) << 32) // modulus
        assert abs(distance - exact).max() <= 2
        clear = exact < 2**31 - 2
        assert (message == oracle.decrypt(phase, t, primes))[clear].all()


@pytest.mark.parametrize("degree", [tiered(2**k, slow=k != 13) for k in range(1, 18)])
def test_transforms_of_every_degree(degree):
    """Rows are independent, so one run of the reference serves each arithmetic."""
    basis = cases.basis_of(degree, he.primes(degree, [30, 49, 50, 60, 62]))
    a, b = cases.ring_cases(basis)["product"].fill(degree)
    (a_ntt,), (b_ntt,) = (REFERENCE.run(ring.forward, basis, x) for x in (a, b))
    moduli = oracle.integers(basis.moduli)[:, None]
    product_ntt = cases.to_integers(a_ntt) * cases.to_integers(b_ntt) % moduli

    def transformed_product(basis, a, b, **options):
        return ring.forward(basis, ring.product(basis, a, b, **options))

    checks = {
        "forward": (ring.forward, [a], a_ntt),
        "inverse": (ring.inverse, [b_ntt], b),
        "extreme inverse": (lambda basis, x: ring.forward(basis, ring.inverse(basis, x)), [a], a),
        "product": (transformed_product, [a, b], None),
        "transformed product": (
            lambda *arguments: transformed_product(*arguments, b_transformed=True),
            [a, b_ntt],
            None,
        ),
    }
    product_words = product_ntt.astype(np.uint64)[..., None].view(np.uint32)
    lines = []
    for row, prime in enumerate(basis.moduli):
        own = cases.basis_of(degree, [prime])
        part = np.s_[:, row : row + 1, :, : own.words]
        for name, (function, operands, result) in checks.items():
            arguments = [own, *(x[part] for x in operands)]
            expected = [(product_words if result is None else result)[part]]
            title = f"{name}, {prime.bit_length()} bits"
            lines += differences(title, native_paths(), function, arguments, expected)
    assert_none(lines)


LARGE = {
    "4096": cases.bfv_cases(chain(4096, [36, 36], [37]), 65537),
    "2048, hybrid": cases.bfv_cases(chain(2048, [56, 55, 55], [56, 56]), 2**40),
    "128 primes": cases.ntt_form_cases(mixed_chain(8, [60, 40] * 63 + [40], [60])),
    "64 primes": cases.evaluation_cases(chain(2, [60] * 63, [60]), 2**60 - 1, 63),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("label", "name"),
    [("4096", name) for name in LARGE["4096"] if "," not in name and name != "tensor sum"]
    + [("2048, hybrid", name) for name in ("encrypt zero", "rotate", "multiply")]
    + [("64 primes", "multiply"), ("128 primes", "NTT form: multiply")],
)
def test_larger_parameters(label, name):
    case = dataclasses.replace(LARGE[label][name], definition=None)
    for first in (0, 1):
        check(name, case, case.fill(first, [first] * len(case.operands)))
