"""Runs a function of ciphertexts in the clear: with no keys, no noise and no secrecy.

A clear ciphertext takes every operation and JAX transformation that a real one does, with the same
levels, scales and checks, and holds in float64 the slots that the real one should decrypt to.
"""

from jax_he import _errors
from jax_he._rlwe import keys as _keys
from jax_he._rlwe import stand_in as _stand_in
from jax_he.ckks import _ciphertext, _clear, _encryption, _parameters, _plaintext
from jax_he.ckks._ops import clear as _rows

__all__ = ["ciphertext", "evaluation_keys", "plaintext", "public_key"]


def ciphertext(pt: _plaintext.Plaintext) -> _ciphertext.Ciphertext:
    """Stands in for `ckks.encrypt(key, pt)`. It hides nothing, and cannot be saved."""
    _errors.require_type(pt, _plaintext.Plaintext, "clear.ciphertext's argument (see ckks.encode)")
    return _clear.ClearCiphertext._of(pt)


def plaintext(ct: _ciphertext.Ciphertext) -> _plaintext.Plaintext:
    """Stands in for `ckks.decrypt(sk, ct)`, also in the middle of a function.

    It refuses what that would, but for noise: values that have outgrown their level or an
    approximation's interval, and an invalid ciphertext.
    """
    role = "clear.plaintext's argument (use ckks.decrypt for a real one)"
    _errors.require_type(ct, _clear.ClearCiphertext, role)
    assert isinstance(ct, _clear.ClearCiphertext)
    pt = _encryption.judged(ct, _rows.to_slots(ct._in_units()._words), ct._verdicts())
    return _encryption.blanked(pt, pt.valid)


def evaluation_keys(params: _parameters.Parameters) -> _keys.EvaluationKeys:
    """Stands in for the evaluation keys of every operation on clear ciphertexts."""
    _errors.require_type(params, _parameters.Parameters, "clear.evaluation_keys' argument")
    return _stand_in.StandInKeys._make(params=params)


def public_key(params: _parameters.Parameters) -> _keys.PublicKey:
    """Stands in for a public key: `ckks.encrypt` makes clear ciphertexts with it."""
    _errors.require_type(params, _parameters.Parameters, "clear.public_key's argument")
    return _clear.ClearPublicKey._make(params=params)
