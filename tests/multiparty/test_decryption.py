"""Shares, their smudging, and plans that leave room for it."""

import itertools
import re

import jax
import numpy as np
import pytest
from support import same_bits, slow

import jax_he as he
from jax_he import bfv, ckks, multiparty
from jax_he._rlwe import tag
from jax_he.multiparty import _key_shares, _threshold

from .groups import Group, floats, integer_parameters, integers, poly

VALUES = np.arange(16) - 8
REALS = np.linspace(-1, 1, 16)


def smudging_of(group, ct, share, secret=None):
    """What is left of a share without the secret times c_1."""
    secret = _key_shares.secret(group.parties[share.sender]) if secret is None else secret
    own = he.intt(poly(group.params, secret[: ct.level])._replace(ntt_form=True))
    mask = poly(group.params, ct._in_form(False)._words[..., 1, :, :, :])
    left = poly(group.params, share._words[..., 0, :, :, :]) - own * mask
    return left.to_integers(signed=True).astype(float)


@pytest.mark.parametrize("among", [*itertools.combinations(range(3), 2), None], ids=str)
def test_any_two_of_three_decrypt(among):
    np.testing.assert_array_equal(integers().decrypt(integers().encrypt(VALUES), among), VALUES)
    np.testing.assert_allclose(floats().decrypt(floats().encrypt(REALS), among), REALS, atol=1e-5)


def test_one_alone_does_not():
    group = integers()
    x = group.encrypt(VALUES)
    with pytest.raises(he.DecryptionError, match=r"takes 2 parties.*only party 1"):
        group.shares(x, [1])
    with pytest.raises(he.MismatchError, match="no share from party 2"):
        multiparty.decrypt(x, group.shares(x, [1, 2])[:1])


def test_reals_after_a_product_a_rotation_and_a_conjugation():
    group = floats()
    x = group.encrypt(REALS)
    y = ckks.conjugate(ckks.rotate(ckks.multiply(x, x, group.keys), 1, group.keys), group.keys)
    np.testing.assert_allclose(group.decrypt(y, bound=1), np.roll(REALS**2, -1), atol=1e-4)
    with pytest.raises(he.ParameterError, match="Give bound="):
        group.shares(y)
    with pytest.raises(he.DecryptionError, match="No scale has room"):
        group.shares(y, bound=1e9)


def test_smudging_neither_hides_an_overflow_nor_looks_like_one():
    group = floats()
    x = ckks.mod_switch(group.encrypt(np.full(16, 1000.0)))
    np.testing.assert_allclose(group.decrypt(x), 1000, atol=1e-3)
    wraps = ckks.mod_switch(group.encrypt(np.full(16, 2.0**21 + 5)))
    with pytest.raises(he.DecryptionError):
        group.decrypt(wraps)


@pytest.mark.parametrize("make", [integers, floats])
def test_a_receiver_reads_what_is_switched_to_its_key(make):
    group = make()
    scheme, x = group.scheme, group.encrypt(VALUES)
    sk = scheme.secret_key(group.params)
    shares = he.load(he.dumps(group.shares(x, [0, 2], to=scheme.public_key(sk))), security=None)
    switched = multiparty.switch(x, shares)
    np.testing.assert_allclose(
        scheme.decode(scheme.decrypt(sk, switched + 1)), VALUES + 1, atol=1e-5
    )
    with pytest.raises(he.DecryptionError, match="another key"):
        group.shares(switched)
    with pytest.raises(he.MismatchError, match="party 0 is for a receiver"):
        multiparty.decrypt(x, shares)
    with pytest.raises(he.MismatchError, match="party 0 is for no receiver"):
        multiparty.switch(x, group.shares(x))
    with pytest.raises(he.MismatchError, match="party 2 is for another receiver"):
        multiparty.switch(x, [shares[0], group.shares(x, [0, 2], to=group.pk)[1]])


@pytest.mark.parametrize("make", [integers, floats])
def test_asking_twice_gives_the_same_bytes(make):
    group = make()
    x, party = group.encrypt(VALUES), group.parties[1]
    again = he.load(he.dumps((party, x), allow_secret=True), security=None)
    for options in ({}, {"among": [0, 1]}, {"among": [0, 1], "to": group.pk}):
        first = multiparty.decryption_share(party, x, **options)
        with jax.enable_x64(make is integers and not options):
            second = multiparty.decryption_share(*again, **options)
        assert he.dumps(first) == he.dumps(second)
    # Nor does a clear term, or the other form, buy a second draw.
    same = [x, x + 1, he.intt(x) if x.ntt_form else he.ntt(x)]
    assert (
        len({np.asarray(multiparty.decryption_share(party, y)._words).tobytes() for y in same}) == 1
    )


def test_an_element_has_the_same_share_in_any_batch():
    group = integers()
    x = group.encrypt(VALUES)
    batch = he.stack([30000 * (30000 * x), x]).reshape(2, 1)
    alone, together = (group.shares(ct, [0, 1])[0]._words for ct in (x, batch))
    np.testing.assert_array_equal(together[1, 0], alone)
    expected = (np.array([[[30000**2]], [[1]]]) * VALUES + 32768) % 65537 - 32768
    np.testing.assert_array_equal(group.decrypt(batch, [0, 1]), expected)


def test_a_retry_with_another_set_shows_nothing():
    """Unmasked, party 0's shares for the sets {0, 1} and {0, 2} are 2 y + e and 3 y / 2 + e'."""
    group = integers()
    x, party = group.encrypt(VALUES), group.parties[0]
    shares = [multiparty.decryption_share(party, x, among=[0, j]) for j in (1, 2)]
    a, b = (poly(group.params, share._words[0]) for share in shares)
    assert abs((3 * a - 4 * b).to_integers(signed=True)).max() > 2**190
    for share in shares:
        weighted = _threshold.additive_share(party, share.among, x.level)
        assert abs(smudging_of(group, x, share, weighted)).max() > 2**190


def test_smudging_follows_the_noise():
    group, widths = integers(), []
    x, expected = group.encrypt(VALUES), VALUES
    for depth in range(4):
        smudging = np.concatenate([smudging_of(group, x, share) for share in group.shares(x)])
        widths.append(abs(smudging).max())
        # The statistical distance is the sum of the noise's magnitudes over the whole width.
        assert abs(group.noise(x)).sum() / (2 * widths[-1]) < 2**-40
        assert len(set(smudging)) == len(smudging)
        np.testing.assert_array_equal(group.decrypt(x), (expected + 32768) % 65537 - 32768)
        if depth < 3:
            x, expected = bfv.multiply(x, x, group.keys), expected**2
    assert all(after > 2**16 * before for before, after in itertools.pairwise(widths))
    for _ in range(3):
        x = bfv.multiply(x, x, group.keys)
    assert bfv.noise_budget(group.sk, x) > 20
    with pytest.raises(he.DecryptionError, match=r"lacks \d+ bits of room.*parties=3"):
        group.shares(x)


def test_the_smudging_of_reals_follows_the_noise():
    group = floats()
    for factor in (1, 64):
        x = factor * group.encrypt(np.zeros(16))
        phase = he._rlwe.encryption.phase(group.sk, x, "")
        length = np.linalg.norm(poly(group.params, phase).to_integers(signed=True).astype(float))
        sigma = np.std([smudging_of(group, x, share) for share in group.shares(x)])
        assert 1 < sigma / (np.sqrt(12) * 2**20 * length) < 64


def test_a_tag_that_claims_no_noise_still_gets_smudging():
    group = integers()
    x = group.encrypt(VALUES)
    claimed = x._replace(_tag=np.zeros_like(x._tag))
    assert abs(smudging_of(group, x, group.shares(claimed)[0])).max() > 2**44


def test_aggregate_is_a_sum():
    """The largest residues, under the largest primes, and more than one pass takes."""
    params = integer_parameters(bits=[60, 60])
    x = bfv.encrypt(bfv.secret_key(params), bfv.encode(params, VALUES))
    words = np.broadcast_to(np.array(params.moduli, np.uint64)[:, None, None] - 1, (2, 2, 16, 1))
    terms = [x._replace(_words=words.copy().view(np.uint32))] * 16 + [x, x]
    assert same_bits(multiparty.aggregate(terms), sum(terms[1:], terms[0]))

    group = floats()
    y = group.encrypt(np.stack([REALS, -REALS]))
    total = jax.jit(jax.vmap(multiparty.aggregate))([y, y * 0.5, y])
    np.testing.assert_allclose(group.decrypt(total), 2.5 * np.stack([REALS, -REALS]), atol=1e-4)
    for wrong in ([], [y, y[0]], [x, y], [x, x * x], [1, 2]):
        with pytest.raises(he.Error):
            multiparty.aggregate(wrong)


def test_wrong_shares_name_their_party():
    group = integers()
    x = group.encrypt(VALUES)
    a, b, c = group.shares(x)
    cases = {
        "no share from party 1": [a, c],
        "more than one share from party 0": [a, a, b, c],
        "party 1 was made for another ciphertext": [a, group.shares(x + 1)[1], c],
        "party 0 was made for another ciphertext": [
            group.shares(group.encrypt(VALUES, 1))[0],
            b,
            c,
        ],
        r"party 2 was made with among=\[0, 2\]": [a, b, group.shares(x, [0, 2])[1]],
        "no shares": [],
    }
    for error, shares in cases.items():
        with pytest.raises(he.MismatchError, match=error):
            multiparty.decrypt(x, shares)


def test_wrong_requests_are_refused():
    group = integers()
    x, party = group.encrypt(VALUES), group.parties[0]
    stranger = bfv.encrypt(bfv.secret_key(group.params), bfv.encode(group.params, VALUES))
    cases = {
        "relinearize": (x * x, {}),
        "another key": (stranger, {}),
        "different secret keys": (x + stranger, {}),
        "no history": (x._replace(_tag=tag.no_history(())), {}),
        "not encrypted": (bfv.clear.ciphertext(bfv.encode(group.params, VALUES)), {}),
        "Keep more than 1 of its 4 moduli": (bfv.mod_switch(x, to=1), {}),
        "include this one": (x, {"among": [1, 2]}),
        "different parties": (x, {"among": [0, 0]}),
        "from 0 to 2": (x, {"among": [0, 3]}),
        "are for CKKS": (x, {"bound": 1}),
        "must be a PublicKey": (x, {"to": group.keys}),
        "different parameters": (floats().encrypt(REALS), {}),
    }
    for error, (ct, options) in cases.items():
        with pytest.raises(he.Error, match=error):
            multiparty.decryption_share(party, ct, **options)
    with pytest.raises(he.OperandTypeError, match="cannot be traced"):
        jax.jit(lambda: multiparty.decryption_share(party, x))()


@pytest.mark.slow
def test_four_of_seven_without_a_special_prime():
    group = Group(integer_parameters(7, special_bits=()), threshold=4)
    assert len(group.rounds) == 5
    x = group.encrypt(VALUES)
    for among in ([0, 1, 2, 3], [6, 1, 4, 3], [0, 2, 3, 5, 6]):
        np.testing.assert_array_equal(group.decrypt(x, among), VALUES)
    assert multiparty.decrypt(x[None][:0], group.shares(x[None][:0], among)).shape == (0,)


@pytest.mark.slow
def test_a_refusal_names_parameters_that_have_room():
    def attempt(params, **options):
        group = Group(params, relinearization=False)
        return group.decrypt(group.encrypt(VALUES), **options)[:16]

    with pytest.raises(he.DecryptionError) as refusal:
        attempt(bfv.Parameters.preset(4096, 65537, parties=2))
    degree, t = map(int, re.search(r"preset\((\d+), (\d+), parties=2", str(refusal.value)).groups())
    np.testing.assert_array_equal(attempt(bfv.Parameters.preset(degree, t, parties=2)), VALUES)

    with pytest.raises(he.DecryptionError) as refusal:
        attempt(ckks.Parameters.preset(8192, 0, parties=2))
    bits = int(re.search(r"scale_bits=(\d+) has room", str(refusal.value))[1])
    found = attempt(ckks.Parameters.preset(8192, 0, bits, parties=2))
    np.testing.assert_allclose(found, VALUES, atol=1e-3)


def square(x, keys):
    return (bfv if isinstance(x, bfv.Ciphertext) else ckks).multiply(x, x, keys)


def test_a_plan_for_parties_does_not_bootstrap():
    arguments = ckks.Encrypted((16,), -1, 1), ckks.EvaluationKeys
    with pytest.raises(he.PlanError, match="no joint keys"):
        ckks.plan(ckks.bootstrap, *arguments, parties=2)


def test_a_plan_approves_only_what_has_room():
    group, described = integers(), bfv.Encrypted((16,), 0, 1)
    x, approved = group.encrypt(VALUES), []

    def scaled(x, count):
        for _ in range(count // 14):
            x *= 2**14
        return x * 2 ** (count % 14)

    for count in range(110, 130, 2):
        try:
            bfv.plan(scaled, described, count, params=group.params, wrap=True)
        except he.PlanError as error:
            assert "the smudging of 3 parties" in str(error)
        else:
            approved.append(count)
            assert group.decrypt(scaled(x, count))[9] % 65537 == pow(2, count, 65537)
    with pytest.raises(he.DecryptionError, match="room"):
        group.shares(scaled(x, max(approved) + 8))
    with pytest.raises(he.ParameterError, match="params= has parties=3"):
        bfv.plan(scaled, described, 1, params=group.params, parties=2)


@pytest.mark.parametrize("parties", [slow(2), slow(64)])
def test_a_planned_square_of_integers(parties):
    plan = bfv.plan(square, bfv.Encrypted((16,), -8, 8), bfv.EvaluationKeys, parties=parties)
    assert plan.params.parties == parties and plan.params.security == 128
    group = Group(plan)
    y = square(group.encrypt(VALUES), group.keys)
    assert bfv.noise_budget(group.sk, y) >= plan.budget
    np.testing.assert_array_equal(group.decrypt(y)[:16], VALUES**2)


@pytest.mark.slow
def test_a_planned_square_of_reals():
    """The manual has one for two parties."""
    parties, tolerance = 64, 3e-2
    arguments = ckks.Encrypted((16,), -0.5, 0.5), ckks.EvaluationKeys
    plan = ckks.plan(square, *arguments, parties=parties, tolerance=tolerance)
    assert plan.params.parties == parties and plan.params.security == 128
    group = Group(plan)
    y = square(group.encrypt(REALS / 2), group.keys)
    errors = group.decrypt(y, bound=plan.bound, tolerance=tolerance) - np.pad(
        REALS**2 / 4, (0, plan.params.slots - 16)
    )
    assert plan.flooding / 8 < abs(errors).max() < plan.flooding + plan.error <= tolerance
    with pytest.raises(he.PlanError, match="flooding"):
        ckks.plan(square, *arguments, parties=parties, tolerance=tolerance / 100)
