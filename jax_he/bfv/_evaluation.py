"""The operations with keys or levels that mean something of their own in BFV."""

from collections.abc import Iterable

from jax_he._errors import ParameterError, require_type
from jax_he._primes import as_int
from jax_he._ring.eager import fused
from jax_he._ring.seeds import Key
from jax_he._rlwe import evaluation
from jax_he._rlwe.keys import EvaluationKeys, SecretKey
from jax_he.bfv._ciphertext import Ciphertext


def evaluation_keys(
    sk: SecretKey,
    rotations: Iterable[int] = (),
    *,
    swap_rows: bool = False,
    sum_slots: bool = False,
    elements: Iterable[int] = (),
    relinearization: bool = True,
    rng: Key | None = None,
) -> EvaluationKeys:
    """The public keys that an evaluator needs.

    Args:
      sk: the secret key.
      rotations: the steps that `rotate` will be given.
      swap_rows: include the key for `swap_rows`.
      sum_slots: include the keys for `sum_slots`.
      elements: further Galois elements, for `automorphism` or from `required_elements`.
      relinearization: include the key for `multiply` and `relinearize`.
      rng: makes the keys reproducible.
    """
    return evaluation.evaluation_keys(
        sk,
        rotations,
        conjugation=swap_rows,
        sum_slots=sum_slots,
        elements=elements,
        relinearization=relinearization,
        rng=rng,
    )


def swap_rows(x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """Exchanges the two rows of N / 2 slots."""
    return evaluation.conjugate(x, keys, "swap_rows", "swap_rows=True")


@fused
def mod_switch(x: Ciphertext, to: int | None = None) -> Ciphertext:
    """Drops moduli until `to` are left: by default, drops one.

    The ciphertext gets smaller and faster, and keeps its message if the noise allows.
    """
    require_type(x, Ciphertext, "mod_switch's first argument")
    x._require_working_form("mod_switch")
    level = x.level - 1 if to is None else as_int(to, "mod_switch's level")
    if not 1 <= level <= x.level:
        raise ParameterError(
            f"A ciphertext at level {x.level} cannot go to level {level}. A level counts the "
            f"moduli left, so it is from 1 to {x.level}."
        )
    if level < x.params._least_level:
        raise ParameterError(
            f"At level {level} the ciphertext modulus would be below the plain modulus "
            f"{x.params.plain_modulus}. Keep more moduli."
        )
    while x.level > level:
        x = x._without_last_prime()
    return x
