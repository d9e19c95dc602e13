"""The operations that switch keys: relinearization, rotations and other automorphisms."""

import functools
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from jax_he._errors import MismatchError, MissingKeyError, require_type
from jax_he._ops import hoisting
from jax_he._primes import as_int, as_ints, is_list
from jax_he._ring.eager import fused
from jax_he._ring.poly import galois_element
from jax_he._ring.seeds import Key
from jax_he._rlwe.ciphertext import AnyCiphertext, Ciphertext, joined
from jax_he._rlwe.keys import (
    RELINEARIZATION,
    EvaluationKeys,
    SecretKey,
    SwitchingKey,
    switching_keys,
)
from jax_he._rlwe.parameters import RlweParameters, require_same
from jax_he._rlwe.slots import conjugation_element, doubling_elements, rotation_element


class _Switch(NamedTuple):
    """A key switch, and how to speak of it when its key is missing."""

    element: int
    purpose: str
    option: str  # of `evaluation_keys`


_RELINEARIZE = _Switch(RELINEARIZATION, "relinearization", "relinearization=True")


def key_elements(
    params: RlweParameters,
    rotations: Iterable[int],
    conjugation: bool,
    sum_slots: bool,
    elements: Iterable[int],
    relinearization: bool,
) -> set[int]:
    """Where `EvaluationKeys` files the keys that these options ask for."""
    degree = params.degree
    wanted = {rotation_element(step, degree) for step in as_ints(rotations, "rotations")}
    wanted |= {galois_element(element, degree) for element in as_ints(elements, "elements")}
    if sum_slots:
        wanted.update(doubling_elements(params))
    if conjugation:
        wanted.add(conjugation_element(degree))
    if relinearization:
        wanted.add(RELINEARIZATION)
    return wanted - {1}


def evaluation_keys(
    sk: SecretKey,
    rotations: Iterable[int],
    *,
    conjugation: bool,
    sum_slots: bool,
    elements: Iterable[int],
    relinearization: bool,
    rng: Key | None,
) -> EvaluationKeys:
    """A scheme gives these options its own names and defaults."""
    require_type(sk, SecretKey, "evaluation_keys' first argument")
    wanted = key_elements(sk.params, rotations, conjugation, sum_slots, elements, relinearization)
    return switching_keys(sk, sorted(wanted), rng)


def check_operands(
    x: Ciphertext, keys: EvaluationKeys, function: str, place: str = "first"
) -> None:
    require_type(x, Ciphertext, f"{function}'s {place} argument")
    role = f"{function}'s last argument (see {x._scheme}.evaluation_keys)"
    require_type(keys, EvaluationKeys, role)
    require_same(x.params, keys.params)
    if keys._stands_in and not x._stands_in:
        raise MismatchError(
            f"{x!r} is encrypted, but {keys!r} are no real keys. Use "
            f"{x._scheme}.evaluation_keys(sk), or pass the ciphertext as an argument of the "
            "function that is planned."
        )
    x._require_working_form(function)


def with_last_axis(keys: EvaluationKeys) -> EvaluationKeys:
    """The keys for ciphertexts that have one more batch axis, at the end."""
    return keys[..., None] if keys.shape else keys


def _key(x: Ciphertext, switch: _Switch, keys: EvaluationKeys) -> SwitchingKey:
    if switch.element not in keys._switching:
        raise MissingKeyError(
            f"There is no key for {switch.purpose}. Make one with "
            f"{x._scheme}.evaluation_keys(sk, {switch.option})."
        )
    return keys._key(switch.element)


def relinearize(x: AnyCiphertext, keys: EvaluationKeys) -> AnyCiphertext:
    """Brings a product `x * y` back to two polynomials. One that has two is returned as it is."""
    check_operands(x, keys, "relinearize")
    return x if x.size == 2 else _relinearized(x, keys)


@fused
def _relinearized(x: AnyCiphertext, keys: EvaluationKeys) -> AnyCiphertext:
    if x.size > 3:
        raise MismatchError(
            f"This ciphertext has {x.size} polynomials, and only 3 can be relinearized. "
            f"Relinearize after each product, or use {x._scheme}.multiply."
        )
    return x._switched(_key(x, _RELINEARIZE, keys))


@fused
def multiply(x: AnyCiphertext, y: AnyCiphertext, keys: EvaluationKeys) -> AnyCiphertext:
    """The slot-wise product of two ciphertexts, relinearized."""
    check_operands(x, keys, "multiply")
    require_type(y, Ciphertext, "multiply's second argument (use x * y for clear operands)")
    x, y = relinearize(x, keys), relinearize(y, keys)
    return x._times_ciphertext(y, _key(x, _RELINEARIZE, keys))


def _require_pair(x: Ciphertext, purpose: str) -> None:
    if x.size != 2:
        raise MismatchError(
            f"This ciphertext has {x.size} polynomials, but {purpose} needs 2. Call "
            f"{x._scheme}.relinearize first, or use {x._scheme}.multiply for the product."
        )


def _apply_galois(x: AnyCiphertext, move: _Switch, keys: EvaluationKeys) -> AnyCiphertext:
    key = _key(x, move, keys)
    _require_pair(x, move.purpose)
    return x._switched(key)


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


@fused
def _composed(x: AnyCiphertext, move: _Switch, keys: EvaluationKeys) -> AnyCiphertext:
    route: tuple[int, ...] | None = None
    if move.element not in keys._switching:
        route = _shortest_route(move.element, keys.elements, x.params.degree)
    for element in [move.element] if route is None else route:
        x = _apply_galois(x, move._replace(element=element), keys)
    return x


@fused
def _hoisted(x: AnyCiphertext, moves: list[_Switch], keys: EvaluationKeys) -> AnyCiphertext:
    """Runs of moves that have their own keys share one ModUp of x."""
    if not moves:
        return x[..., None][..., :0]
    _require_pair(x, moves[0].purpose)
    parts = []
    for has_key, run in itertools.groupby(moves, lambda move: move.element in keys._switching):
        if not has_key:
            parts += [_composed(x, move, keys)[..., None] for move in run]
            continue
        own = [keys._key(move.element) for move in run]
        for start in range(0, len(own), hoisting.MAX_KEYS):
            parts.append(x._hoisted(own[start : start + hoisting.MAX_KEYS]))
    return joined(parts, -1)


def _rotation(step: int, degree: int) -> _Switch:
    return _Switch(rotation_element(step, degree), f"rotating by {step}", f"rotations=[{step}]")


@fused
def _rotated(x: AnyCiphertext, step: int, keys: EvaluationKeys) -> AnyCiphertext:
    return _composed(x, _rotation(step, x.params.degree), keys)


@fused
def rotations(x: AnyCiphertext, steps: Iterable[int], keys: EvaluationKeys) -> AnyCiphertext:
    """`rotate` by several steps, for checked operands in either form."""
    return _hoisted(x, [_rotation(step, x.params.degree) for step in steps], keys)


def rotate(x: AnyCiphertext, steps: int | Iterable[int], keys: EvaluationKeys) -> AnyCiphertext:
    """Rotates each row of N / 2 slots left by `steps`, or right if it is negative.

    A step with no key of its own is composed from up to log2(N) that have one. A list of steps
    gives all the rotations, along a new last batch axis; those that have a key are hoisted, which
    does most of their work once.
    """
    check_operands(x, keys, "rotate")
    if is_list(steps):
        return rotations(x, as_ints(steps, "rotate's steps"), keys)
    return _rotated(x, as_int(steps, "rotate's steps"), keys)


def automorphism(
    x: AnyCiphertext, element: int | Iterable[int], keys: EvaluationKeys
) -> AnyCiphertext:
    """Substitutes X^element for X in the message, for an odd element.

    Missing keys and lists of elements are treated as by `rotate`.
    """
    check_operands(x, keys, "automorphism")

    def move(given: object) -> _Switch:
        checked = galois_element(given, x.params.degree)
        return _Switch(checked, f"the Galois element {checked}", f"elements=[{checked}]")

    if is_list(element):
        return _hoisted(x, list(map(move, element)), keys)
    return _composed(x, move(element), keys)


@fused
def conjugate(x: AnyCiphertext, keys: EvaluationKeys, function: str, option: str) -> AnyCiphertext:
    """Substitutes 1 / X for X. A scheme names the function and its key's option."""
    check_operands(x, keys, function)
    return _apply_galois(x, _Switch(conjugation_element(x.params.degree), function, option), keys)


def doubling_step(
    x: AnyCiphertext, element: int, keys: EvaluationKeys, function: str
) -> AnyCiphertext:
    """Applies one of `doubling_elements`."""
    return _apply_galois(x, _Switch(element, function, "sum_slots=True"), keys)
