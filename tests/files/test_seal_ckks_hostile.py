"""jax_he.seal on damaged and forged bytes of CKKS, and on values that SEAL cannot take."""

import dataclasses
import math
import struct
import tracemalloc

import jax
import numpy as np
import pytest
from support import reals
from support.forgery import fuzz_cases

import jax_he as he
from files.seal_forgery import SCALE, enveloped, fuzz, patched
from jax_he import bfv, ckks, seal
from jax_he.seal import _levels

PARAMS = reals.parameters(16, [60, 40])
RING = {"degree": 16, "moduli": PARAMS.moduli, "special_moduli": PARAMS.special_moduli}
BFV = bfv.Parameters(**RING, plain_modulus=97, security=None)
LOADERS = {
    "params": lambda data: seal.load_parameters(data, security=None),
    "sk": lambda data: seal.load_secret_key(data, PARAMS),
    "pk": lambda data: seal.load_public_key(data, PARAMS),
    "pt": lambda data: seal.load_plaintext(data, PARAMS),
    "ct": lambda data: seal.load_ciphertext(data, PARAMS),
    "relin": lambda data: seal.load_evaluation_keys(PARAMS, relin=data),
}

# Where a plaintext's scale begins.
PLAIN_SCALE = 56


@pytest.fixture(scope="module")
def values():
    rng = he.random.key(bytes(32))
    sk, pt = ckks.secret_key(PARAMS, rng=rng), ckks.encode(PARAMS, [1, 2, 3])
    return {
        "params": PARAMS,
        "sk": sk,
        "pk": ckks.public_key(sk, rng=rng),
        "pt": pt,
        "ct": ckks.encrypt(sk, pt, rng=rng),
        "relin": ckks.evaluation_keys(sk, rng=rng),
    }


@pytest.fixture(scope="module")
def files(values):
    """As SEAL writes them, with no checksums to hide the other checks."""
    header = bytes.fromhex("5ea110030600")

    def cleared(data):
        first, *rest = data.split(header)
        return first + b"".join(header + bytes(2) + part[2:] for part in rest)

    return {name: cleared(seal.dumps(value)) for name, value in values.items()}


def scaled(offset, scale):
    return lambda data: patched(data, offset, scale, "<d")


FORGERIES = {
    "ciphertext has the scale nan": ("ct", scaled(SCALE, math.nan)),
    "ciphertext has the scale inf": ("ct", scaled(SCALE, math.inf)),
    "ciphertext has the scale -1099": ("ct", scaled(SCALE, -(2.0**40))),
    "ciphertext has the scale 1.0": ("ct", scaled(SCALE, 1)),
    r"at level 2 .* to 2\^96.0": ("ct", scaled(SCALE, 2.0**97)),
    "plaintext has the scale nan": ("pt", scaled(PLAIN_SCALE, math.nan)),
    "plaintext has the scale inf": ("pt", scaled(PLAIN_SCALE, math.inf)),
    "plaintext has the scale 0.0": ("pt", scaled(PLAIN_SCALE, 0)),
    "has a value beyond": ("pt", scaled(PLAIN_SCALE, 5e-324)),
    r"value beyond ±2\^40": ("pt", scaled(PLAIN_SCALE, 2)),
    "Damage, or": ("pt", lambda d: patched(d, len(d) - 8, 1)),
    "no level": ("pt", lambda d: d[:16] + bytes(32) + d[48:]),
    "not a public key": ("pk", scaled(SCALE, 2.0**40)),
    "not a secret key": ("sk", scaled(PLAIN_SCALE, 2.0**40)),
    "not reduced": ("ct", lambda d: patched(d, len(d) - 8, PARAMS.moduli[1])),
    "plaintext modulus 97": ("params", lambda d: patched(d, len(d) - 8, 97)),
    "modulus 0 is not prime": ("params", lambda d: patched(d, 49, 0)),
    "moduli is empty": ("params", lambda d: enveloped(patched(d, 25, 0)[16:33] + d[-24:])),
    "129 moduli": ("params", lambda d: patched(d, 25, 129)),
}


@pytest.mark.parametrize("message", FORGERIES)
def test_a_forgery_is_refused_by_its_cause(files, message):
    kind, forge = FORGERIES[message]
    with pytest.raises(he.Error, match=message):
        LOADERS[kind](forge(files[kind]))


def test_a_plaintext_may_have_any_scale_that_leaves_its_values_in_range(files):
    for scale in (4.0, 1e308):
        slots = ckks.decode(LOADERS["pt"](scaled(PLAIN_SCALE, scale)(files["pt"])))
        np.testing.assert_allclose(slots[:3], np.array([1, 2, 3]) * 2.0**40 / scale, rtol=1e-8)


@pytest.mark.parametrize("kind", LOADERS)
def test_each_loader_refuses_the_other_kinds_and_bfv(files, kind):
    for other in files.keys() - {kind}:
        with pytest.raises(he.FormatError, match=r"not |other|another"):
            LOADERS[kind](files[other])
    sk, pt = bfv.secret_key(BFV), bfv.encode(BFV, [1])
    theirs = {"sk": sk, "pt": pt, "ct": bfv.encrypt(sk, pt), "pk": bfv.public_key(sk)}
    if kind in theirs:
        with pytest.raises(he.FormatError, match=r"another (scheme|of BFV)"):
            LOADERS[kind](seal.dumps(theirs[kind]))


def test_a_level_that_the_chosen_scale_leaves_out(values):
    data = seal.dumps(ckks.mod_switch(values["ct"]))
    with pytest.raises(he.ParameterError, match=r"needs 2 moduli. Pass scale=1099511627776.0"):
        seal.load_ciphertext(data, dataclasses.replace(PARAMS, scale=2.0**58))


def test_128_primes_travel():
    params = reals.parameters(8, [60] + [40] * 126)
    assert seal.load_parameters(seal.dumps(params), security=None) == params


def test_a_short_key_of_huge_parameters_reserves_no_memory():
    params = reals.parameters(1 << 17, [60] + [40] * 126)
    data = enveloped(struct.pack("<32sQQ", _levels.level_id(params, 128), 1, 127))
    tracemalloc.start()
    try:
        with pytest.raises(he.FormatError, match="truncated"):
            seal.load_evaluation_keys(params, relin=data)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_what_cannot_be_exchanged_is_refused(values, files):
    swamped = bfv.Parameters(**RING | {"special_moduli": [193]}, plain_modulus=97, security=None)
    as_ckks = patched(seal.dumps(swamped), 16, 2, "B")[:-24] + files["params"][-24:]
    mixed = values["ct"] + ckks.encrypt(ckks.secret_key(PARAMS), values["pt"])
    invalid = jax.jit(lambda x: ckks.encode(PARAMS, x))(np.array([np.nan]))
    cases = [
        (lambda: seal.load_parameters(files["params"]), "insecure at 128"),
        (lambda: seal.load_parameters(as_ckks, security=None), "special moduli are too small"),
        (lambda: seal.load_parameters(files["params"], scale="large"), "scale is 'large'"),
        (lambda: seal.load_parameters(seal.dumps(BFV), scale=2.0**40), "only to CKKS"),
        (lambda: seal.dumps(reals.parameters(16, [60, 40], [60, 60])), "2 special moduli"),
        (lambda: seal.dumps(mixed), "invalid.*different secret keys"),
        (lambda: seal.dumps(invalid), "invalid"),
        (lambda: seal.dumps(values["pt"][None]), "no batches"),
        (lambda: seal.dumps(he.ntt(ckks.encode(PARAMS, [1e6] * 8), level=1)), "holds only"),
    ]
    for call, message in cases:
        with pytest.raises(he.Error, match=message):
            call()


@fuzz_cases
def test_fuzzing(files, cases):
    fuzz(cases, files, LOADERS, None)
