"""The operations with keys or levels that mean something of their own in CKKS."""

from collections.abc import Iterable

from jax_he._errors import MismatchError, ParameterError, require_type
from jax_he._primes import as_int
from jax_he._ring.eager import fused
from jax_he._ring.seeds import Key
from jax_he._rlwe import evaluation
from jax_he._rlwe.keys import EvaluationKeys, SecretKey
from jax_he.ckks._bootstrapping.keys import checked_slots, with_bootstrapping
from jax_he.ckks._ciphertext import Ciphertext


def evaluation_keys(
    sk: SecretKey,
    rotations: Iterable[int] = (),
    *,
    conjugation: bool = False,
    sum_slots: bool = False,
    bootstrap: bool | int = False,
    elements: Iterable[int] = (),
    relinearization: bool = True,
    rng: Key | None = None,
) -> EvaluationKeys:
    """The public keys that an evaluator needs.

    Args:
      sk: the secret key.
      rotations: the steps that `rotate` will be given.
      conjugation: include the key for `conjugate`.
      sum_slots: include the keys for `sum_slots`, with which any rotation can be composed.
      bootstrap: include all that `bootstrap` needs, or with a number, for only so many slots.
        `bootstrapping_bytes` gives its size.
      elements: further Galois elements, from `required_elements` or a plan.
      relinearization: include the key for `multiply` and `relinearize`.
      rng: makes the keys reproducible.
    """
    require_type(sk, SecretKey, "evaluation_keys' first argument")
    slots = None if bootstrap is False else checked_slots(sk.params, bootstrap)
    keys = evaluation.evaluation_keys(
        sk,
        rotations,
        conjugation=conjugation,
        sum_slots=sum_slots,
        elements=elements,
        relinearization=relinearization,
        rng=rng,
    )
    return with_bootstrapping(keys, sk, slots, rng) if slots else keys


def multiply(x: Ciphertext, y: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """The slot-wise product of two ciphertexts, relinearized and rescaled. It takes a level."""
    require_type(x, Ciphertext, "multiply's first argument")
    return evaluation.multiply(x, y, keys)


def conjugate(x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """The complex conjugate of each slot."""
    require_type(x, Ciphertext, "conjugate's first argument")
    return evaluation.conjugate(x, keys, "conjugate", "conjugation=True")


def rescale(x: Ciphertext) -> Ciphertext:
    """Divides a product `x * y` by its last prime now, and not when that is next needed.

    A ciphertext with no rescale to come is returned as it is.
    """
    require_type(x, Ciphertext, "rescale's argument")
    params = x.params
    if x.level == params._least_level or x.scale / x._last_prime < params._least_scale:
        return x
    if x.size > 3:
        raise MismatchError(
            f"This ciphertext has {x.size} polynomials, and rounding more than 3 adds too much "
            "noise. Use ckks.multiply or ckks.power for its products."
        )
    return _rescaled(x)


@fused
def _rescaled(x: Ciphertext) -> Ciphertext:
    return x._rescaled()


@fused
def mod_switch(x: Ciphertext, to: int | None = None) -> Ciphertext:
    """Drops moduli until `to` are left: by default, drops one.

    The ciphertext gets smaller and faster, and keeps its values if they fit the level.
    """
    require_type(x, Ciphertext, "mod_switch's first argument")
    least = x.params._least_level
    level = x.level - 1 if to is None else as_int(to, "mod_switch's level")
    if not least <= level <= x.level:
        raise ParameterError(
            f"A ciphertext at level {x.level} cannot go to level {level}. A level counts the "
            f"moduli left, so it is from {least} to {x.level}."
        )
    # One from SEAL keeps its own scale, as it would there. So does its product, if that fits.
    has_own_scale = x.scale not in (x._own_scale, x._own_scale * x._own_scale)
    keeps_it = has_own_scale and (not x._is_pending or x.params._holds(level, x.scale))
    return x._dropped(level) if keeps_it else x._lowered(level)
