"""CKKS's values in honest files and in forged ones."""

import json
import math

import jax
import numpy as np
import pytest
import safetensors.numpy
from support import reals, same_bits
from support.forgery import CKKS, Forgery, load

import jax_he as he
from jax_he import bfv, ckks

VALUES = np.arange(-16, 16).reshape(2, 16) / 8


def every_kind():
    """What tests/data/ckks-2.safetensors holds."""
    params, rng = reals.toy().params, he.random.split(he.random.key(bytes(32)), 4)
    sk, pt = ckks.secret_key(params, rng=rng[0]), ckks.encode(params, VALUES)
    seeded = ckks.encrypt_seeded(sk, pt, rng=rng[1])
    x = seeded.expand()[0]
    return {
        "params": params,
        "sk": sk,
        "pk": ckks.public_key(sk, rng=rng[2]),
        "keys": ckks.evaluation_keys(sk, [1], rng=rng[3]),
        "pt": pt,
        "complex": ckks.encode(params, VALUES[0] + 1j * VALUES[1]),
        "factor": he.ntt(pt[1], level=3),
        "seeded": seeded,
        "product": x * x,
        "low": he.intt(ckks.mod_switch(x, to=1)),
    }


@pytest.fixture(scope="module")
def tree():
    return every_kind()


def test_every_kind_of_value_comes_back(tree, x64):
    loaded = load(he.dumps(tree, seeded=True, allow_secret=True))
    assert same_bits(loaded, {**tree, "seeded": tree["seeded"].expand()})
    assert type(loaded["params"]) is ckks.Parameters


def test_the_stored_file_still_opens():
    """It must never be made again: it stands for what users have stored."""
    old = load(CKKS)
    x, keys = old["seeded"][0], old["keys"]

    def check(ct, expected):
        slots = ckks.decode(ckks.decrypt(old["sk"], ct))
        np.testing.assert_allclose(slots, expected, rtol=0, atol=1e-7)

    assert old["params"] == reals.toy().params
    assert np.array_equal(ckks.decode(old["pt"]), VALUES)
    assert np.array_equal(ckks.decode(old["complex"], complex=True), VALUES[0] + 1j * VALUES[1])
    check(ckks.encrypt(old["pk"], old["pt"][1]), VALUES[1])
    check(ckks.rotate(ckks.relinearize(old["product"], keys), 1, keys), np.roll(VALUES[0], -1) ** 2)
    check(he.ntt(old["low"]), VALUES[0])
    for operand in (x, ckks.mod_switch(x)):
        check(operand * old["factor"], VALUES[0] * VALUES[1])


def test_the_safetensors_package_reads_what_the_manual_describes(tree):
    file = Forgery(data := he.dumps({name: tree[name] for name in ("complex", "product")}))
    slots = safetensors.numpy.load(data)[file["complex"]["slots"]]
    assert slots.dtype == np.float64 and slots.tolist() == VALUES.ravel().tolist()
    assert float.fromhex(file["product"]["fields"]["scale"]["hex"]) == tree["product"].scale
    (params,) = json.loads(file.metadata["parameters"])
    assert (params["type"], params["scale"], file.metadata["version"]) == ("ckks", 2.0**40, "2")


def test_a_product_of_many_polynomials_keeps_its_scale():
    x = reals.toy().encrypt(VALUES[0])
    cube = x * x * x
    assert cube.size == 4
    assert same_bits(load(he.dumps(cube)), cube)


def test_decryptions_keep_their_flags():
    client = reals.toy()
    real, other = (client.encrypt(v) for v in (VALUES[0], 1j * VALUES[0]))
    foreign = ckks.encrypt(ckks.secret_key(client.params), ckks.encode(client.params, VALUES[0]))
    pt = jax.jit(ckks.decrypt)(client.sk, he.stack([real, other, foreign]))
    loaded = load(he.dumps(pt))
    assert same_bits(loaded, pt)
    np.testing.assert_allclose(ckks.decode(loaded[0]), VALUES[0], atol=1e-7)
    for index, message in ((1, "imaginary parts"), (2, "invalid")):
        with pytest.raises(he.DecryptionError, match=message):
            ckks.decode(loaded[index])


def test_the_largest_values_and_empty_batches(tree):
    values = [ckks.encode(tree["params"], [2.0**40, -(2.0**40)]), tree["pt"][:0]]
    values += [tree["product"][None][:0], tree["factor"][None][:0]]
    assert same_bits(load(he.dumps(values)), values)
    assert load(he.dumps(tree["seeded"][:0])).shape == (0,)


def test_a_loaded_value_does_not_compile_again(tree):
    values = tree["seeded"].expand(), tree["pt"], tree["factor"]
    loaded = load(he.dumps((tree["seeded"], *values[1:])))
    (ours, structure), (theirs, expected) = map(jax.tree.flatten, (loaded, values))
    assert (structure, list(map(jax.typeof, ours))) == (expected, list(map(jax.typeof, theirs)))


@pytest.mark.slow
@pytest.mark.parametrize(("degree", "count"), [(8, 128), (131072, 2)])
def test_the_largest_parameters(degree, count):
    client = reals.Client(reals.parameters(degree, [60] + [40] * (count - 2)))
    x = ckks.encrypt_seeded(client.sk, ckks.encode(client.params, [1.5, -2]))
    keys = ckks.evaluation_keys(client.sk)
    values = [client.sk, client.pk, keys]
    *loaded, y = load(he.dumps([*values, x], seeded=True, allow_secret=True))
    assert same_bits([*loaded, y], [*values, x.expand()])
    client.check(y, [1.5, -2], tolerance=1e-5)


def scaled(name, scale):
    return lambda f: f[name]["fields"]["scale"].update(hex=float(scale).hex())


def holding(name, value):
    def edit(slots):
        slots.flat[-1] = value
        return slots

    return lambda f: f.edit(f[name], edit, "slots")


def as_bfv(file):
    file.parameters[0].update(type="bfv", plain_modulus=193)


FORGERIES = {
    "ciphertext has the scale nan": scaled("product", math.nan),
    "ciphertext has the scale inf": scaled("product", math.inf),
    "ciphertext has the scale -1099": scaled("product", -(2.0**40)),
    "ciphertext has the scale 0.0": scaled("product", 0),
    "ciphertext has the scale 16.0": scaled("product", 16),
    r"at level 1 .* to 2\^56.0": scaled("low", 2.0**57),
    "NTT form has the scale nan": scaled("factor", math.nan),
    r"NTT form .* at level 3": scaled("factor", 2.0**140),
    "has a int as its 'scale'": lambda f: f["low"]["fields"].update(
        scale={"type": "int", "hex": hex(2**40)}
    ),
    "has no 'scale'": lambda f: f["low"]["fields"].clear(),
    "no valid 'fields'": lambda f: f["low"].pop("fields"),
    "holds nan": holding("complex", math.nan),
    "holds -inf": holding("factor", -math.inf),
    "holds 1099511627777.0": holding("complex", 2**40 + 1),
    "boolean has the value 2": lambda f: f.edit(f["pt"], lambda x: x.view("u1") * 2, "real"),
    "32 real and imaginary parts": lambda f: f.edit(f["pt"], lambda x: x[:, :16], "slots"),
    r"shaped \[1, 32\]": lambda f: f.edit(f["factor"], lambda x: x[None], "slots"),
    "dtype U64": lambda f: f.dtypes.update({f["pt"]["slots"]: "U64"}),
    "not reduced": lambda f: f.edit(f["factor"], lambda x: x | 2**60 - 1),
    "seeded ciphertext is in NTT form": lambda f: f["seeded"].update(ntt_form=True),
    "invalid parameters.*scale is nan": lambda f: f.parameters[0].update(scale=math.nan),
    "invalid parameters.*swamp": lambda f: f.parameters[0].update(scale=4.0),
    "no valid 'scale'": lambda f: f.parameters[0].update(scale="1"),
    "2 to 4 primes": lambda f: f.parameters[0].update(scale=2.0**58),
    "insecure at 128": lambda f: f.parameters[0].update(security=128),
    "no valid 'residues'": as_bfv,
    "matrix cannot belong to": lambda f: f["factor"].update(type="matrix"),
}


@pytest.mark.parametrize("message", FORGERIES)
def test_a_forgery_is_refused_by_its_cause(message):
    FORGERIES[message](file := Forgery(CKKS))
    with pytest.raises(he.Error, match=message):
        load(file.signed())


def test_equal_rings_of_two_schemes_stay_apart(tree):
    ring = {name: getattr(tree["params"], name) for name in ("degree", "moduli", "special_moduli")}
    both = [tree["params"], bfv.Parameters(**ring, plain_modulus=193, security=None)]
    assert load(he.dumps(both)) == both


def test_the_format_has_a_place_for_every_field():
    classes = ckks.Plaintext, ckks.NttPlaintext, ckks.Ciphertext, ckks.SeededCiphertext
    assert [{*cls._static, *cls._leaves} for cls in classes] == [
        {"params", "_words", "valid", "_real"},
        {"params", "scale", "_words", "_slots", "valid", "_norm"},
        {"params", "ntt_form", "scale", "_words", "_tag"},
        {"params", "_body", "_mask_seed", "_tag"},
    ]
