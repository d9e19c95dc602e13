"""The noise budget that a function leaves, against what was planned and estimated."""

import functools
import math

import numpy as np

from jax_he import bfv
from jax_he._ops.logarithms import BIT, ONE
from support import rng


@functools.cache
def client(params, seed):
    sk = bfv.secret_key(params, rng=rng(seed))
    keys = bfv.evaluation_keys(sk, sum_slots=True, rng=rng(seed))
    return sk, bfv.public_key(sk, rng=rng(seed)), keys


def estimated_bits(x):
    """log2 of the deviation that a ciphertext's tag gives, in steps between two messages."""
    room = math.log2(math.prod(x.params.moduli[: x.level])) - math.log2(x.params.plain_modulus)
    return (np.asarray(x._tag)[..., 2, 0].astype(np.int64) - ONE) / BIT - room


def each_spare_bits(function, params, shape, seed, coefficients=False):
    """How much more budget is measured than planned, for each result."""
    sk, pk, keys = client(params, seed % 3)
    inputs = bfv.Encrypted((*shape, params.degree), 0, 1, coefficients=coefficients)
    plan = bfv.plan(function, inputs, keys, params=params, wrap=True)
    values = np.random.default_rng(seed).integers(0, 2, inputs.shape)
    pt = (bfv.encode_coefficients if coefficients else bfv.encode)(params, values)
    result = function(bfv.encrypt(pk, pt, rng=rng(seed)), keys)
    measured = np.ravel(bfv.noise_budget(sk, result))
    # The running estimate covers the noise at 8 deviations, or 2^-3 would not vouch for enough.
    estimate = np.ravel(estimated_bits(result))
    most = math.prod(params.moduli[: result.level]).bit_length() - 1
    assert (measured >= np.minimum(np.floor(-estimate - 3 - 1), most)).all()
    if plan.budget > 0:
        bfv.decrypt(sk, result)
    return measured - plan.budget


def spare_bits(*arguments, **options):
    return int(each_spare_bits(*arguments, **options).min())
