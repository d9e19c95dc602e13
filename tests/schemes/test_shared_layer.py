"""A second scheme gets rotations, matrices, powers, seeded forms and stand-ins by import alone.

This one holds real numbers at a scale near its primes, in one row of slots. It keeps ciphertexts in
NTT form, aligns their levels and rescales its products: all that BFV does otherwise. NumPy judges.
"""

import functools

import numpy as np
import pytest

import jax_he as he
from jax_he._circuits import matrices, powers, sums
from jax_he._ops import ring
from jax_he._rlwe import ciphertext, encryption, evaluation, keys, plaintext, slots, stand_in, tag
from jax_he._rlwe.arithmetic import Residues
from jax_he._rlwe.parameters import RlweParameters
from jax_he._runtime.words import split_on_host

N, SLOTS, SCALE = 16, 8, 2.0**40
POWERS_OF_ROOTS = np.exp(1j * np.pi / N * np.outer(slots.slot_exponents(N)[:SLOTS], np.arange(N)))


*MODULI, SPECIAL = he.primes(N, [49, 40, 40, 40, 40, 49])
PARAMS = RlweParameters(degree=N, moduli=MODULI, special_moduli=[SPECIAL], security=None)


class Plaintext(plaintext.Plaintext):
    _leaves = {"_words": 3, "valid": 0}  # noqa: RUF012

    @classmethod
    def of(cls, coefficients):
        residues = np.round(coefficients * SCALE).astype(np.int64)[..., None, :] % np.c_[MODULI]
        valid = np.ones(coefficients.shape[:-1], bool)
        return cls._make(params=PARAMS, _words=split_on_host(residues), valid=valid)

    def _transformed(self, level):
        words = ring.forward(PARAMS._chain.basis, self._words[..., :level, :, :])
        norm = tag.largest_norm(self.shape, N, SCALE)
        return plaintext.NttPlaintext._make(
            params=PARAMS, _words=words, valid=self.valid, _norm=norm
        )


class Ciphertext(ciphertext.Ciphertext):
    _scheme, _works_in_ntt_form = "toy", True

    def _constants(self, values, role):
        return Plaintext.of(np.asarray(values, float)[..., None])

    def _residues(self, pt):
        return Residues(pt._words[..., : self.level, :, :], tag.largest_norm(pt.shape, N, SCALE))

    def _add_message(self, pt, subtract):
        rows = np.asarray(self._residues(pt).words)[..., None, :, :, :]
        padding = [(0, self.size - 1), (0, 0), (0, N - rows.shape[-2]), (0, 0)]
        message = np.pad(rows, [(0, 0)] * pt.ndim + padding)
        message = ring.forward(self._basis, message) if self.ntt_form else message
        return (ring.subtract if subtract else ring.add)(self._basis, self._words, message)

    def _product(self, other, key):
        words = ring.inner_product(self._basis, self[..., None]._words, other[..., None]._words)
        product = self._replace(_words=words, _tag=tag.add(self._tag, other._tag))
        return product._switched(key) if key else product

    def _aligned(self, other):
        level = min(self.level, other.level)
        return tuple(x._replace(_words=x._words[..., :level, :, :]) for x in (self, other))

    def _finish_product(self, factor):
        return self._without_last_prime()


class Seeded(encryption.SeededCiphertext):
    _ciphertext = Ciphertext


class Matrix(matrices.Matrix):
    _diagonal = plaintext.NttPlaintext


class Clear(stand_in.StandIn, Ciphertext):
    _leaves = {"slots": 1}  # noqa: RUF012

    def _add_to(self, other):
        return self._replace(slots=self.slots + other.slots)

    def _multiply_by(self, other):
        return self._replace(slots=self.slots * other.slots)

    def _apply_key(self, key):
        steps = slots.slot_exponents(N).tolist().index(key.element or 1)
        return self._replace(slots=np.roll(self.slots, -steps, -1))

    def _drop_prime(self):
        return self

    def _aligned(self, other):
        return tuple(x._replace(_limbs=min(self.level, other.level)) for x in (self, other))


def encode(values):
    return Plaintext.of((np.asarray(values) @ POWERS_OF_ROOTS.conj()).real / SLOTS)


@functools.cache
def client():
    sk = keys.secret_key(PARAMS)
    options = {"conjugation": True, "sum_slots": True, "relinearization": True, "rng": None}
    return sk, evaluation.evaluation_keys(sk, [3], elements=(), **options)


def assert_holds(x, expected, level):
    phase = np.array(encryption.phase(client()[0], x, "decrypt")[..., 0, :, :]).view(np.int64)[
        ..., 0
    ]
    centred = (phase + MODULI[0] // 2) % MODULI[0] - MODULI[0] // 2
    np.testing.assert_allclose(centred / SCALE @ POWERS_OF_ROOTS.T, expected, atol=1e-5)
    assert (x.level, x.ntt_form) == (level, True)


V = np.linspace(-1, 1, SLOTS) ** 3 + 0.25


@pytest.fixture
def x():
    return encryption.encrypt(Ciphertext, keys.public_key(client()[0]), encode(V), None)


def test_seeded_forms_and_operators(x):
    y = encryption.encrypt_seeded(Seeded, client()[0], encode([V, 1j * V]), None).expand()
    assert_holds(y @ [0.5, 2] - x * encode(V) + 1.5, (0.5 + 2j) * V - V**2 + 1.5, level=4)


def test_rotations_hoisting_and_sums(x):
    _, evaluation_keys = client()
    rotated = evaluation.rotate(x, [1, 3, 7], evaluation_keys)
    assert_holds(rotated, [np.roll(V, -step) for step in (1, 3, 7)], level=5)
    imaginary = evaluation.conjugate(x + encode(1j * V), evaluation_keys, "conjugate", "")
    assert_holds(imaginary, V - 1j * V, level=5)
    assert_holds(sums.dot(x, x, evaluation_keys), np.full(SLOTS, V @ V), level=4)


def test_matrices(x):
    entries = np.arange(32).reshape(4, SLOTS) / 32
    giants, babies = matrices.step_counts(N, entries.shape)
    giant, baby, slot = np.ogrid[0 : giants * babies : babies, :babies, :SLOTS]
    diagonals = entries[matrices.diagonal_entry(slot, giant, baby, N, giants * babies)]
    matrix = Matrix._of(he.ntt(encode(diagonals)), entries.shape, np.True_)
    assert_holds(matrices.matvec(matrix, x, client()[1]), np.tile(entries @ V, 2), level=4)


def test_powers_and_polynomials(x):
    assert_holds(powers.power(x, 3, client()[1]), V**3, level=3)
    result = powers.evaluate_polynomial(x, [0.5, -1, 0, 2, 0.25], client()[1])
    assert_holds(result, np.polyval([0.25, 2, 0, -1, 0.5], V), level=2)


def test_stand_ins():
    x, any_key = Clear._fresh(PARAMS, slots=V), stand_in.StandInKeys._make(params=PARAMS)
    result = sums.sum_slots(powers.power(evaluation.rotate(x, 2, any_key), 3, any_key), any_key)
    np.testing.assert_allclose(result.slots, np.full(SLOTS, (V**3).sum()))
    assert result.level == 3
