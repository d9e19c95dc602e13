"""Operations that need evaluation keys or change the level."""

import functools
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from jax_he._errors import MismatchError, MissingKeyError, ParameterError, require_type
from jax_he._ops import hoisting
from jax_he._primes import as_int, as_ints, is_list
from jax_he._ring.batched import concatenate
from jax_he._ring.poly import galois_element
from jax_he._ring.seeds import Key
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys, SecretKey, switching_keys
from jax_he._rlwe.parameters import require_same
from jax_he._runtime.words import Array
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._stand_in import require_usable


def rotation_element(steps: int, degree: int) -> int:
    return pow(3, steps % (degree // 2), 2 * degree)


def doubling_elements(degree: int) -> list[int]:
    """The rotations by 1, 2, 4, ... and then the row swap. Their products reach every slot."""
    rotations = [rotation_element(1 << k, degree) for k in range(degree.bit_length() - 2)]
    return [*rotations, 2 * degree - 1]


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
    require_type(sk, SecretKey, "evaluation_keys' first argument")
    degree = sk.params.degree
    wanted = {rotation_element(step, degree) for step in as_ints(rotations, "rotations")}
    wanted |= {galois_element(element, degree) for element in as_ints(elements, "elements")}
    if sum_slots:
        wanted.update(doubling_elements(degree))
    if swap_rows:
        wanted.add(2 * degree - 1)
    if relinearization:
        wanted.add(RELINEARIZATION)
    return switching_keys(sk, wanted - {1}, rng)


def check_operands(
    x: Ciphertext, keys: EvaluationKeys, function: str, place: str = "first"
) -> None:
    require_type(x, Ciphertext, f"{function}'s {place} argument")
    require_type(keys, EvaluationKeys, f"{function}'s last argument (see bfv.evaluation_keys)")
    require_same(x.params, keys.params)
    require_usable(keys, x)
    x._require_coefficient_form(function)


def with_last_axis(keys: EvaluationKeys) -> EvaluationKeys:
    """The keys for ciphertexts that have one more batch axis, at the end."""
    return keys[..., None] if keys.shape else keys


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
    check_operands(x, keys, "relinearize")
    if x.size == 2:
        return x
    if x.size > 3:
        raise MismatchError(
            f"This ciphertext has {x.size} polynomials, and only 3 can be relinearized. "
            "Relinearize after each product, or use bfv.multiply."
        )
    return x._switched(_relinearization_key(keys), RELINEARIZATION)


def multiply(x: Ciphertext, y: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """The slot-wise product of two ciphertexts, relinearized."""
    check_operands(x, keys, "multiply")
    require_type(y, Ciphertext, "multiply's second argument (use x * y for clear operands)")
    x, y = relinearize(x, keys), relinearize(y, keys)
    return x._times_ciphertext(y, _relinearization_key(keys))


def _require_pair(x: Ciphertext, purpose: str) -> None:
    if x.size != 2:
        raise MismatchError(
            f"This ciphertext has {x.size} polynomials, but {purpose} needs 2. Call "
            "bfv.relinearize first, or use bfv.multiply for the product."
        )


def _apply_galois(x: Ciphertext, element: int, key: Array, purpose: str) -> Ciphertext:
    _require_pair(x, purpose)
    return x._switched(key, element)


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


class _Move(NamedTuple):
    """An automorphism, and how to speak of it when its key is missing."""

    element: int
    purpose: str
    option: str


def _composed(x: Ciphertext, move: _Move, keys: EvaluationKeys) -> Ciphertext:
    route: tuple[int, ...] | None = None
    if move.element not in keys._switching:
        route = _shortest_route(move.element, keys.elements, x.params.degree)
    for element in [move.element] if route is None else route:
        x = _apply_galois(x, element, _key(keys, element, *move[1:]), move.purpose)
    return x


def _hoisted(x: Ciphertext, moves: list[_Move], keys: EvaluationKeys) -> Ciphertext:
    """Runs of moves that have their own keys share one decomposition of x."""
    if not moves:
        return x[..., None][..., :0]
    _require_pair(x, moves[0].purpose)
    parts = []
    for has_key, run in itertools.groupby(moves, lambda move: move.element in keys._switching):
        if not has_key:
            parts += [_composed(x, move, keys)[..., None] for move in run]
            continue
        elements = tuple(move.element for move in run)
        for start in range(0, len(elements), hoisting.MAX_KEYS):
            group = elements[start : start + hoisting.MAX_KEYS]
            parts.append(x._hoisted([keys._switching[element] for element in group], group))
    return concatenate(parts, -1)


def rotate(x: Ciphertext, steps: int | Iterable[int], keys: EvaluationKeys) -> Ciphertext:
    """Rotates both rows of N / 2 slots left by `steps`, or right if it is negative.

    A step with no key of its own is composed from up to log2(N) that have one. A list of steps
    gives all the rotations, along a new last batch axis; those that have a key are hoisted, which
    does most of their work once.
    """
    check_operands(x, keys, "rotate")

    def move(step: int) -> _Move:
        element = rotation_element(step, x.params.degree)
        return _Move(element, f"rotating by {step}", f"rotations=[{step}]")

    if is_list(steps):
        return _hoisted(x, list(map(move, as_ints(steps, "rotate's steps"))), keys)
    return _composed(x, move(as_int(steps, "rotate's steps")), keys)


def automorphism(x: Ciphertext, element: int | Iterable[int], keys: EvaluationKeys) -> Ciphertext:
    """Substitutes X^element for X in the message, for an odd element.

    Missing keys and lists of elements are treated as by `rotate`.
    """
    check_operands(x, keys, "automorphism")

    def move(given: object) -> _Move:
        checked = galois_element(given, x.params.degree)
        return _Move(checked, f"the Galois element {checked}", f"elements=[{checked}]")

    if is_list(element):
        return _hoisted(x, list(map(move, element)), keys)
    return _composed(x, move(element), keys)


def doubling_step(x: Ciphertext, element: int, keys: EvaluationKeys, function: str) -> Ciphertext:
    """Applies one of `doubling_elements`."""
    return _apply_galois(x, element, _key(keys, element, function, "sum_slots=True"), function)


def doubling_sum(x: Ciphertext, start: int, keys: EvaluationKeys, function: str) -> Ciphertext:
    """Puts into each slot the sum of those whose numbers equal its own modulo 2^start."""
    first, elements = x, doubling_elements(x.params.degree)[start:]
    for element in elements:
        x = x + doubling_step(x, element, keys, function)
    return x._gathered(first, len(elements))


def swap_rows(x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """Exchanges the two rows of N / 2 slots."""
    check_operands(x, keys, "swap_rows")
    element = 2 * x.params.degree - 1
    return _apply_galois(
        x, element, _key(keys, element, "swap_rows", "swap_rows=True"), "swap_rows"
    )


def sum_slots(x: Ciphertext, keys: EvaluationKeys) -> Ciphertext:
    """Puts the sum of all N slots into every slot. Costs log2(N) bits of noise budget."""
    check_operands(x, keys, "sum_slots")
    return doubling_sum(x, 0, keys, "sum_slots")


def mod_switch(x: Ciphertext, to: int | None = None) -> Ciphertext:
    """Drops moduli until `to` are left: by default, drops one.

    The ciphertext gets smaller and faster, and keeps its message if the noise allows.
    """
    require_type(x, Ciphertext, "mod_switch's first argument")
    x._require_coefficient_form("mod_switch")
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
