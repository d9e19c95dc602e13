"""A sanitized reply shows its message and nothing else."""

import math

import jax
import numpy as np
import pytest
from scipy import stats
from support import Client, fails, rng, same_bits, toy
from support.distributions import SIGNIFICANCE

import jax_he as he
from jax_he import bfv
from jax_he._ops import flooding
from jax_he._rlwe import encryption, tag


def noise_of(client, ct):
    """In steps between two messages, from Python integers."""
    ring = he.Ring(ct.params.degree, ct.params.moduli[: ct.level])
    residues = np.array(encryption.phase(client.sk, ct, "")).view(np.uint64)[..., 0]
    phase, modulus = he.Poly(ring, residues).to_integers(), math.prod(ring.moduli)
    centred = (phase * ct.params.plain_modulus + modulus // 2) % modulus - modulus // 2
    return (centred / modulus).astype(float).ravel()


@pytest.mark.parametrize("bits", [3, 63, 64, 100])
def test_flooding_is_uniform_over_its_width(bits):
    ring = he.Ring(2048, he.primes(2048, [49] * 3))
    width = np.full((1, 1), bits, np.uint32)
    words = flooding.uniform(2048, ring.moduli, rng()._seed, width, 100)
    values = he.Poly(ring, np.array(words).view(np.uint64)[..., 0]).to_integers(signed=True)
    assert -(2**bits) <= values.min() < values.max() < 2**bits
    for digits in ((values + 2**bits) >> (bits - 3), values % 16):
        assert stats.chisquare(np.bincount(digits.astype(int), minlength=16)).pvalue > SIGNIFICANCE


def test_models_with_one_answer_give_replies_of_one_distribution():
    client = toy()
    values = np.tile(client.values(), (64, 1))
    x, y = (bfv.encrypt(client.pk, bfv.encode(client.params, values), rng=rng(k)) for k in (1, 2))
    light, heavy = x, 30000 * (30000 * x - 30000 * y) + x
    assert noise_of(client, heavy).std() > 1e8 * noise_of(client, light).std()
    assert not np.array_equal(light._tag, heavy._tag)

    replies = [bfv.sanitize(ct, client.pk, rng=rng(3)) for ct in (light, heavy)]
    np.testing.assert_array_equal(replies[0]._tag, replies[1]._tag)
    first, second = (noise_of(client, reply) for reply in replies)
    assert stats.ks_2samp(first, second).pvalue > SIGNIFICANCE
    assert 1 / 33 < abs(first).max() < 1 / 15
    for reply in replies:
        assert (reply.level, reply.size) == (1, 2)
        np.testing.assert_array_equal(client.decrypt(reply), values)


def test_a_reply_has_a_fresh_mask():
    """Flooding alone would leave the mask of 0 * x at zero, and show the weight of any w * x."""
    client = toy()
    zero = 0 * client.encrypt(client.values(64))
    first, second = (bfv.sanitize(zero, client.pk)._words[:, 1] for _ in range(2))
    assert not np.array_equal(first, second)
    mask = np.array(first).view(np.uint64).ravel() / client.params.moduli[0]
    assert stats.kstest(mask, "uniform").pvalue > 1e-9


def test_jit_vmap_and_ntt_form_agree():
    client = toy()
    values = client.values(64)
    x = client.encrypt(values)
    eager = bfv.sanitize(x, client.pk, rng=rng())
    assert same_bits(bfv.sanitize(he.ntt(x), client.pk, rng=rng()), eager)
    assert same_bits(jax.jit(bfv.sanitize)(x, client.pk, rng=rng()), eager)
    mapped = jax.vmap(bfv.sanitize, (0, None))(x, client.pk)
    np.testing.assert_array_equal(client.decrypt(mapped), values)


def test_what_cannot_be_hidden_is_refused():
    client = toy()
    x = client.encrypt(client.values(64))
    noisy = x
    for _ in range(6):
        noisy *= 30000
    assert client.budget(noisy).min() > 20
    with pytest.raises(he.ParameterError, match=r"lacks \d+ bits of room.*bfv.plan"):
        bfv.sanitize(noisy, client.pk)
    with fails("too much noise to hide"):
        jax.block_until_ready(jax.jit(bfv.sanitize)(noisy, client.pk))
    with pytest.raises(he.ParameterError, match="At level 1, these parameters lack"):
        bfv.sanitize(bfv.mod_switch(x, to=1), client.pk)
    with pytest.raises(he.ParameterError, match="no history"):
        bfv.sanitize(x._replace(_tag=tag.no_history(x.shape)), client.pk)
    with pytest.raises(he.MismatchError, match="different secret keys"):
        bfv.sanitize(x, Client(client.params).pk)
    with pytest.raises(he.MismatchError, match="relinearize"):
        bfv.sanitize(x * x, client.pk)
    with pytest.raises(he.OperandTypeError, match="PublicKey"):
        bfv.sanitize(x, client.sk)


def test_a_clear_ciphertext_takes_it():
    client = toy()
    values = client.values()
    x = bfv.clear.ciphertext(bfv.encode(client.params, values))
    reply = bfv.sanitize(x, bfv.clear.public_key(client.params))
    assert reply.level == 1
    np.testing.assert_array_equal(bfv.decode(bfv.clear.plaintext(reply)), values)
    with pytest.raises(he.MismatchError, match="stand-in"):
        bfv.sanitize(client.encrypt(values), bfv.clear.public_key(client.params))


def test_a_plan_approves_only_what_has_room():
    client = toy()
    x, approved = client.encrypt(client.values(64)), []
    for count in range(60, 90, 3):

        def reply(x, pk, count=count):
            for _ in range(count // 14):
                x *= 2**14
            return bfv.sanitize(x * 2 ** (count % 14), pk)

        arguments = bfv.Encrypted((16,), 0, 1), bfv.PublicKey
        try:
            plan = bfv.plan(reply, *arguments, params=client.params, wrap=True)
        except he.PlanError:
            continue
        approved.append(count)
        assert client.budget(reply(x, client.pk)).min() >= plan.budget >= 1
    # It is within six bits of all that sanitize takes.
    with pytest.raises(he.ParameterError, match="room for flooding"):
        reply(x, client.pk, max(approved) + 6)


@pytest.mark.slow
def test_planning_reserves_the_room():
    def reply(x, keys, pk):
        return bfv.sanitize(bfv.multiply(x, x, keys), pk)

    arguments = bfv.Encrypted((8,), -100, 100), bfv.EvaluationKeys, bfv.PublicKey
    plain = bfv.plan(lambda x, keys, _: bfv.multiply(x, x, keys), *arguments)
    plan = bfv.plan(reply, *arguments)
    assert plan.params.degree > plain.params.degree
    with pytest.raises(he.PlanError, match="sanitize"):
        bfv.plan(reply, *arguments, params=plain.params)
    client, values = Client(plan.params), np.arange(-100, 100, 25)
    result = reply(client.encrypt(values), plan.evaluation_keys(client.sk), client.pk)
    np.testing.assert_array_equal(client.decrypt(result)[:8], values**2)
    assert result.level == 1
    assert 0 < len(he.dumps(result)) - plan.result_bytes < 2000  # the header and the tag
