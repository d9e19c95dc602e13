"""The rounds that make joint keys."""

import dataclasses
import itertools
import pickle

import jax
import numpy as np
import pytest
from support import rng, run_python, same_bits, toy_parameters
from support.forgery import Forgery

import jax_he as he
from jax_he import bfv, multiparty
from jax_he.multiparty import _key_shares, _threshold

from .groups import Group, integer_parameters, integers, poly, rounds


def reloaded(value):
    return he.load(he.dumps(value, allow_secret=True), security=None)


def test_the_joint_keys_are_ordinary_keys_of_the_summed_secret():
    group, values = integers(), np.arange(16) - 8
    for party in group.parties:
        assert same_bits((party.public_key, party.evaluation_keys), (group.pk, group.keys))
    pk, keys = he.load(he.dumps((group.pk, group.keys), seeded=True), security=None)
    assert same_bits((pk._words, keys._switching), (group.pk._words, group.keys._switching))
    x = group.encrypt(values)
    y = jax.jit(lambda x, keys: bfv.rotate(bfv.multiply(x, x, keys), 1, keys))(x, keys)
    expected = np.roll(values.reshape(2, 8) ** 2, -1, 1).ravel()
    np.testing.assert_array_equal(bfv.decode(bfv.decrypt(group.sk, y)), expected)


def test_no_two_keys_share_a_mask():
    group = integers()
    pairs = np.concatenate([group.pk._words[None], *group.keys._switching.values()])
    assert len({pair[1].tobytes() for pair in pairs}) == len(pairs) == 9


def test_every_party_changes_the_common_string():
    params, strings = integer_parameters(), set()
    for changed in (None, 0, 1, 2):
        pairs = [multiparty.start(params, i, rng=rng(i == changed)) for i in range(3)]
        for _ in range(2):
            pairs = [multiparty.advance(party, [x for _, x in pairs]) for party, _ in pairs]
        strings.add(pairs[0][0]._common)
    assert len(strings) == 4
    assert len({multiparty.start(params, 0)[1]._token for _ in range(2)}) == 2


@pytest.mark.parametrize("number", [2, 4], ids=["nonce", "keys"])
def test_the_last_to_send_cannot_change_its_mind(number):
    parties, messages = integers().rounds[number - 1]
    changed = {"_token": bytes(32)} if number == 2 else {"_polys": messages[0]._polys}
    late = dataclasses.replace(messages[2], **changed)
    with pytest.raises(he.MismatchError, match="party 2 does not match the commitment"):
        multiparty.advance(parties[0], [*messages[:2], late])


def test_wrong_messages_name_their_party():
    history = integers().rounds
    (first, *_), (a, b, c) = history[1]
    others = rounds(integer_parameters(), seed=9, threshold=2, rotations=[1])
    (stranger, *_), strangers = next(others)
    cases = {
        "no message from party 1": [a, c],
        "more than one message from party 2": [a, b, c, c],
        "party 1 is of round 1, but round 2": [a, history[0][1][1], c],
        "party 2 follows other messages": [a, b, next(others)[1][2]],
        "party 1 is not shaped": [a, dataclasses.replace(b, _polys=()), c],
    }
    for error, messages in cases.items():
        with pytest.raises(he.MismatchError, match=error):
            multiparty.advance(first, messages)
    with pytest.raises(he.MismatchError, match="party 0 is not the one that this party sent"):
        multiparty.advance(stranger, history[0][1])
    with pytest.raises(he.MismatchError, match="party 2 has other parameters, another threshold"):
        multiparty.advance(stranger, [*strangers[:2], multiparty.start(first.params, 2)[1]])
    with pytest.raises(he.MissingKeyError, match="waits for round 2"):
        _ = first.public_key
    with pytest.raises(he.MismatchError, match="has its keys already"):
        multiparty.advance(integers().parties[0], [a, b, c])
    with pytest.raises(he.OperandTypeError, match="must be a list"):
        multiparty.advance(first, a)


def test_wrong_settings_are_refused():
    params = integer_parameters()
    cases = {
        "Give parties=": lambda: multiparty.start(toy_parameters(), 0),
        "index is 3": lambda: multiparty.start(params, 3),
        "threshold is 1": lambda: multiparty.start(params, 0, threshold=1),
        "threshold is 4": lambda: multiparty.start(params, 0, threshold=4),
        "parties is 0": lambda: integer_parameters(0),
        "special prime": lambda: multiparty.start(
            integer_parameters(special_bits=()), 0, rotations=[1]
        ),
        "moduli above": lambda: multiparty.start(integer_parameters(bits=[15, 49]), 0, threshold=2),
        "cannot be traced": jax.jit(lambda: multiparty.start(params, 0)),
    }
    for error, call in cases.items():
        with pytest.raises(he.Error, match=error):
            call()


def test_one_party_leaves_parameters_as_they_were():
    alone, joint = toy_parameters(), integer_parameters(bits=[49] * 3)
    assert "parties" not in repr(alone) and b"parties" not in he.dumps(alone)
    assert "parties=3" in repr(joint) and joint != alone and joint._label != alone._label
    assert reloaded(joint) == joint


def test_a_shamir_share_travels_sealed():
    """Two dealt values give the dealer's secret, as 2 f(1) - f(2). The sealed ones must not."""
    group = integers()
    parties, messages = group.rounds[2]
    params, dealer = group.params, parties[0]
    secret = poly(params, _key_shares.secret(dealer)[:4])
    sealed = poly(params, messages[0]._polys[1])
    assert not same_bits(2 * sealed[0] - sealed[1], secret)
    keys = [_threshold._key_for(dealer, j) for j in range(3)]
    values = sealed - poly(params, _threshold._pads(dealer, keys))
    assert same_bits(2 * values[0] - values[1], secret)
    assert not same_bits(values[0], secret)
    opened = _threshold._opened(parties[1], messages[0]._polys[0])
    assert set(opened) & set(keys) == {keys[1]}


def test_a_party_that_is_saved_in_any_round_goes_on_with_the_same_bytes():
    history = integers().rounds
    for (parties, messages), (after, sent) in itertools.pairwise(history):
        with pytest.raises(he.Error, match="allow_secret"):
            he.dumps(parties[1])
        public = he.load(he.dumps(messages), security=None)
        party, message = multiparty.advance(reloaded(parties[1]), public)
        assert he.dumps(message) == he.dumps(sent[1])
        assert he.dumps(party, allow_secret=True) == he.dumps(after[1], allow_secret=True)
        assert party._seed not in he.dumps(message) and "<hidden>" in repr(party)
    assert same_bits(pickle.loads(pickle.dumps(party)).public_key._words, integers().pk._words)


def test_loading_checks_what_it_reads():
    group = integers()
    party, message = group.parties[0], group.rounds[3][1][0]
    share = group.shares(group.encrypt([1]))[0]
    cases = [
        (message, {"sender": 3}, "'sender' 3"),
        (message, {"round": 6}, "'round' 6"),
        (message, {"_history": b"short"}, "5 bytes"),
        (message, {"params": toy_parameters(bits=[49] * 4)}, "for one party"),
        (party, {"threshold": 1}, "'threshold' 1"),
        (party, {"_shamir_share": None}, "0 Shamir shares"),
        (party, {"_elements": (0, 2)}, "no such keys"),
        (party, {"_elements": (0,)}, "another party's keys"),
        (party, {"_pair_keys": ()}, "0 bytes"),
        (share, {"among": (1, 2)}, "'sender' 0"),
        (share, {"among": (0, 0)}, "no valid 'among'"),
        (share, {"_receiver": bytes(32)}, "32 bytes"),
    ]
    for value, changes, error in cases:
        with pytest.raises(he.FormatError, match=error):
            reloaded(dataclasses.replace(value, **changes))
    # Saving refuses these too, so they are forged.
    for value in (dataclasses.replace(message, _polys=(share._words,)), share):
        file = Forgery(he.dumps(value))
        file.edit(file.tree["polynomials"][0], lambda x: x | 2**60 - 1)
        with pytest.raises(he.FormatError, match="not reduced"):
            he.load(file.signed(), security=None)


@pytest.mark.slow
def test_a_file_imports_the_module(tmp_path):
    he.save(tmp_path / "message", integers().rounds[0][1][2])
    code = f"import jax_he as he; print(he.load({str(tmp_path / 'message')!r}, security=None))"
    assert run_python("-c", code).strip() == "Message(sender=2, round=1)"


@pytest.mark.slow
def test_tags_bound_the_noise_under_joint_keys():
    """The special prime is small, so that the keys' own errors are what shows."""
    params = integer_parameters(16, degree=1024, bits=[49, 49], special_bits=[30], t=12289)
    group = Group(params, rotations=[1])
    x = group.encrypt(np.arange(1024))
    product = x * x
    # Without its other polynomials' noise, what is left is the relinearization's.
    key_noise = group.noise(bfv.relinearize(product, group.keys)) - group.noise(product)
    added = he._rlwe.noise.key_switch(params._chain, 2, relinearizes=True)
    cases = [(key_noise, added)]
    for ct in (x, bfv.rotate(x, 1, group.keys), product, bfv.multiply(x, x, group.keys)):
        cases.append((group.noise(ct), int(ct._tag[2, 0]) / 2**18 - 64))
    for noise, estimate in cases:
        assert estimate - 4 < np.log2(np.sqrt(np.mean(noise**2))) < estimate + 0.5
