"""Operations that need evaluation keys or change the level."""

import functools
import math
from collections.abc import Iterable

from jax_he._errors import MismatchError, MissingKeyError, ParameterError, require_type
from jax_he._ops import conversion, rlwe
from jax_he._ops.words import Array
from jax_he._primes import as_int, as_ints
from jax_he._ring import galois_element
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys, SecretKey, switching_keys
from jax_he._rlwe.parameters import require_same
from jax_he._seeds import Key
from jax_he.bfv._ciphertext import Ciphertext


def _rotation_element(steps: int, degree: int) -> int:
    return pow(3, steps % (degree // 2), 2 * degree)


def _doubling_steps(degree: int) -> list[int]:
    return [1 << k for k in range(degree.bit_length() - 2)]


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
      elements: further Galois elements.
      relinearization: include the key for `multiply` and `relinearize`.
      rng: makes the keys reproducible.
    """
    require_type(sk, SecretKey, "evaluation_keys' first argument")
    degree = sk.params.degree
    steps = [*as_ints(rotations, "rotations"), *(_doubling_steps(degree) if sum_slots else [])]
    wanted = {_rotation_element(step, degree) for step in steps}
    wanted |= {galois_element(element, degree) for element in as_ints(elements, "elements")}
    if swap_rows or sum_slots:
        wanted.add(2 * degree - 1)
    if relinearization:
        wanted.add(RELINEARIZATION)
    return switching_keys(sk, wanted - {1}, rng)


def _check_operands(x: Ciphertext, keys: EvaluationKeys, function: str) -> None:
    require_type(x, Ciphertext, f"{function}'s first argument")
    require_type(keys, EvaluationKeys, f"{function}'s last argument (see bfv.evaluation_keys)")
    require_same(x.params, keys.params)


def _key(keys: EvaluationKeys, element: int, purpose: str, option: str) -> Array:
    if element not in keys._switching:
        raise MissingKeyError(
            f"There is no key for {purpose}. Make one with bfv.evaluation_keys(sk, {option})."
        )
    return keys._switching[element]


def _relinearization_key(keys: EvaluationKeys) -> Array:
    return _key(keys, RELINEARIZATION, "relinearization", "relinearization=True")


def relinearize(x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """Brings a product `x * y` back to two polynomials. One that has two is returned as it is."""
    _check_operands(x, keys, "relinearize")
    if x.size == 2:
        return x
    if x.size > 3:
        raise MismatchError(
            f"This ciphertext has {x.size} polynomials, and only 3 can be relinearized. "
            "Relinearize after each product, or use bfv.multiply."
        )
    return x._replace(_words=rlwe.key_switch(x.params._chain, x._words, _relinearization_key(keys)))


def multiply(x: Ciphertext, y: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """The slot-wise product of two ciphertexts, relinearized."""
    _check_operands(x, keys, "multiply")
    require_type(y, Ciphertext, "multiply's second argument (use x * y for clear operands)")
    x, y = relinearize(x, keys), relinearize(y, keys)
    return x._times_ciphertext(y, _relinearization_key(keys))


def _apply_galois(x: Ciphertext, element: int, key: Array, purpose: str) -> Ciphertext:
    if x.size != 2:
        raise MismatchError(
            f"This ciphertext has {x.size} polynomials, but {purpose} needs 2. Call "
            "bfv.relinearize first, or use bfv.multiply for the product."
        )
    return x._replace(_words=rlwe.key_switch(x.params._chain, x._words, key, element))


@functools.lru_cache(maxsize=1024)
def _shortest_route(target: int, elements: tuple[int, ...], degree: int) -> tuple[int, ...] | None:
    """The fewest elements, at most log2(N), whose product is `target`."""
    routes: dict[int, tuple[int, ...]] = {1: ()}
    frontier = [1]
    for _ in range(degree.bit_length() - 1):
        reached = []
        for start in frontier:
            if target in routes:
                return routes[target]
            for element in elements:
                if (end := start * element % (2 * degree)) not in routes:
                    routes[end] = (*routes[start], element)
                    reached.append(end)
        frontier = reached
    return routes.get(target)


def rotate(x: Ciphertext, steps: int, keys: EvaluationKeys) -> Ciphertext:
    """Rotates both rows of N / 2 slots left by `steps`, or right if it is negative.

    A step with no key of its own is composed from up to log2(N) that have one.
    """
    _check_operands(x, keys, "rotate")
    steps, degree = as_int(steps, "rotate's steps"), x.params.degree
    target = _rotation_element(steps, degree)
    route = _shortest_route(target, keys.elements, degree)
    for element in [target] if route is None else route:
        purpose = f"rotating by {steps}"
        x = _apply_galois(x, element, _key(keys, element, purpose, f"rotations=[{steps}]"), purpose)
    return x


def swap_rows(x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """Exchanges the two rows of N / 2 slots."""
    _check_operands(x, keys, "swap_rows")
    element = 2 * x.params.degree - 1
    return _apply_galois(
        x, element, _key(keys, element, "swap_rows", "swap_rows=True"), "swap_rows"
    )


def sum_slots(x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """Puts the sum of all N slots into every slot. Costs log2(N) bits of noise budget."""
    _check_operands(x, keys, "sum_slots")
    degree = x.params.degree
    for element in [
        *(_rotation_element(s, degree) for s in _doubling_steps(degree)),
        2 * degree - 1,
    ]:
        key = _key(keys, element, "sum_slots", "sum_slots=True")
        x = x + _apply_galois(x, element, key, "sum_slots")
    return x


def mod_switch(x: Ciphertext, to: int | None = None) -> Ciphertext:
    """Drops moduli until `to` are left: by default, drops one.

    The ciphertext gets smaller and faster, and keeps its message if the noise allows.
    """
    require_type(x, Ciphertext, "mod_switch's first argument")
    level = x.level - 1 if to is None else as_int(to, "mod_switch's level")
    if not 1 <= level <= x.level:
        raise ParameterError(
            f"A ciphertext at level {x.level} cannot go to level {level}. A level counts the "
            f"moduli left, so it is from 1 to {x.level}."
        )
    primes = x.params._chain.moduli
    if math.prod(primes[:level]) <= x.params.plain_modulus:
        raise ParameterError(
            f"At level {level} the ciphertext modulus would be below the plain modulus "
            f"{x.params.plain_modulus}. Keep more moduli."
        )
    for kept in range(x.level - 1, level - 1, -1):
        x = x._replace(_words=conversion.divide(primes[:kept], primes[kept : kept + 1], x._words))
    return x
