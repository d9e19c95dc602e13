"""Keys and toy parameters for the tests of CKKS."""

import functools

import jax
import numpy as np

import jax_he as he
from jax_he import ckks


def parameters(degree=32, bits=(60, 40, 40, 40), special_bits=(60,), scale=2.0**40, security=None):
    primes = he.primes(degree, [*bits, *special_bits])
    return ckks.Parameters(
        degree=degree,
        moduli=primes[: len(bits)],
        special_moduli=primes[len(bits) :],
        scale=scale,
        security=security,
    )


class Client:
    """Keys for one parameter set."""

    def __init__(self, params):
        with jax.core.eval_context(), he.backend("native"), jax.default_device(None):
            self.params, self.sk = params, ckks.secret_key(params)
            self.pk = ckks.public_key(self.sk)

    @functools.cached_property
    def keys(self):
        with jax.core.eval_context(), he.backend("native"), jax.default_device(None):
            small = self.params.degree <= 256
            return ckks.evaluation_keys(self.sk, [1], conjugation=True, sum_slots=small)

    def encrypt(self, values):
        return ckks.encrypt(self.pk, ckks.encode(self.params, values))

    def decrypt(self, ct, complex=False):
        return np.asarray(ckks.decode(ckks.decrypt(self.sk, ct), complex=complex))

    def values(self, *batch, seed=0, complex=False):
        real, imaginary = np.random.default_rng(seed).uniform(-1, 1, (2, *batch, self.params.slots))
        return real + 1j * imaginary if complex else real

    def check(self, ct, expected, tolerance=1e-7):
        """Compares the leading slots."""
        expected = np.asarray(expected)
        slots = self.decrypt(ct, complex=np.iscomplexobj(expected))
        slots = slots[..., : expected.shape[-1]] if expected.ndim else slots
        assert not expected.ndim or slots.shape == expected.shape
        np.testing.assert_allclose(slots, expected, rtol=0, atol=tolerance)


@functools.cache
def toy(depth=3):
    """Most tests share these shapes, and so their compiled programs."""
    return Client(parameters(bits=[60] + [40] * depth))
