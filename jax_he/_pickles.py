"""Pickles that outlive the library's layout.

A new pickle names only public paths, and holds nothing that a value can derive again. Those of
release 0.1 name the private modules of their day, and hold what parameters had cached. Importing
this module makes those names resolve, and `pickle` imports it with any module of jax-he.
"""

import dataclasses
import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from jax_he import _compile, _errors, bfv, ckks
from jax_he._files import history
from jax_he._files.storage import dumps, load
from jax_he._ring.batched import Batched
from jax_he._ring.integer_array import IntegerArray
from jax_he._ring.poly import Poly, Ring
from jax_he._ring.seeds import Key
from jax_he._rlwe.stand_in import StandIn, StandInKeys, StandInPublicKey
from jax_he._tracing.steps import Site
from jax_he.bfv._clear import ClearCiphertext
from jax_he.bfv._planning.analysis import Row

State = dict[str, Any]
_Edit = Callable[[State], State]

_ERRORS = [x for x in vars(_errors).values() if isinstance(x, type) and issubclass(x, Exception)]


def _without_caches(cls: type, state: State) -> State:
    """Only dataclasses cache anything, and never in a field."""
    if not dataclasses.is_dataclass(cls):
        return state
    names = {field.name for field in dataclasses.fields(cls)}
    return {name: item for name, item in state.items() if name in names}


def _keep(cls: Any, pack: _Edit, unpack: _Edit) -> None:
    def get_state(value: object) -> State:
        return pack(_without_caches(type(value), vars(value)))

    def set_state(value: object, state: State) -> None:
        vars(value).update(unpack(_without_caches(type(value), state)))

    cls.__getstate__, cls.__setstate__ = get_state, set_state


def publish(module: str, *classes: type, pack: _Edit = dict, unpack: _Edit = dict) -> None:
    """Makes pickles name classes by the public module that exports them.

    Args:
      module: that module's name.
      classes: the classes.
      pack: turns the attributes whose classes are private into plain data.
      unpack: undoes that, and adds the attributes that release 0.1 lacked.
    """
    for cls in classes:
        cls.__module__ = module
        _keep(cls, pack, unpack)


def _pack_plan(state: State) -> State:
    return state | {"_rows": tuple((tuple(site), tuple(row)) for site, row in state["_rows"])}


def _unpack_plan(state: State) -> State:
    return state | {"_rows": tuple((Site(*site), Row(*row)) for site, row in state["_rows"])}


def _clear(params: object) -> ModuleType:
    """The public module of the stand-ins for these parameters."""
    scheme = ckks if isinstance(params, ckks.Parameters) else bfv
    return importlib.import_module(f"{scheme.__name__}.clear")


def _reduce_clear_ciphertext(ct: Any) -> tuple[Any, ...]:
    """The public function makes one from an empty plaintext, and the state then replaces it."""
    cls = ckks.Plaintext if isinstance(ct, ckks.Ciphertext) else bfv.Plaintext
    flags = dict.fromkeys(cls._leaves.keys() - {"_words"}, np.ones(0, bool))
    words = np.zeros((0, ct.params.degree, 2), np.uint32)
    empty = cls._make(params=ct.params, _words=words, **flags)
    return _clear(ct.params).ciphertext, (empty,), vars(ct)


def _with_new_leaves(cls: Any, state: State) -> State:
    """Gives a value of release 0.1 what it would get from a file of format version 1."""
    if state.keys() >= cls._leaves.keys():
        return state
    params, old = state["params"], cls._make(**state)
    match old:
        case ClearCiphertext():
            return {"_invalid" if name == "_spoilt" else name: x for name, x in state.items()}
        case bfv.SecretKey():
            return vars(history.secret_key_of(params, old._words))
        case bfv.EvaluationKeys() if not old._switching:
            return state | {"_fingerprint": history.blank_fingerprints(())}
        case bfv.PublicKey() | bfv.EvaluationKeys():
            return state | {"_fingerprint": history.blank_fingerprints(old.shape)}
        case bfv.Ciphertext() | bfv.SeededCiphertext():
            return state | {"_tag": history.blank_tags(old.shape)}
    # An NttPlaintext or a Matrix, of which only the first had flags.
    norms = history.largest_norms(old._words.shape[:-3], params.degree, params.plain_modulus)
    return {"valid": np.ones(old.shape, bool), **state, "_norm": norms}


def _publish_the_core() -> None:
    for error in _ERRORS:
        error.__module__ = "jax_he"
    publish("jax_he", IntegerArray, Poly, Ring)
    publish("jax_he.random", Key)
    for item in (getattr(bfv, name) for name in bfv.__all__):
        if item is bfv.Plan:
            publish("jax_he.bfv", item, pack=_pack_plan, unpack=_unpack_plan)
        elif isinstance(item, type) and issubclass(item, Batched):
            publish("jax_he.bfv", item, unpack=functools.partial(_with_new_leaves, item))
        elif isinstance(item, type):
            publish("jax_he.bfv", item)
    # The classes of stand-ins are private, so pickles name the functions that make them.
    reducers: dict[Any, Callable[[Any], Any]] = {
        StandIn: _reduce_clear_ciphertext,
        StandInKeys: lambda keys: (_clear(keys.params).evaluation_keys, (keys.params,)),
        StandInPublicKey: lambda key: (_clear(key.params).public_key, (key.params,)),
    }
    for cls, reduce in reducers.items():
        cls.__reduce__ = reduce
    for cls in (ClearCiphertext, StandInKeys, StandInPublicKey):
        _keep(cls, dict, functools.partial(_with_new_leaves, cls))


def _publish_ckks() -> None:
    """The classes that it shares with BFV keep the names that stored pickles have for them."""
    for item in (getattr(ckks, name) for name in ckks.__all__):
        if not isinstance(item, type) or "._" not in item.__module__:
            continue
        item.__module__ = "jax_he.ckks"
        if dataclasses.is_dataclass(item):
            _keep(item, dict, dict)


def _reduce_by_file(value: Any) -> tuple[Any, ...]:
    return functools.partial(load, security=None), (dumps(value, allow_secret=True),)


def _publish_programs() -> None:
    """A program's halves are private classes, so its pickle holds its file."""
    for item in (load, *(getattr(_compile, name) for name in _compile.__all__)):
        item.__module__ = "jax_he"
    for cls in (_compile.Program, _compile.Spec, _compile.Client):
        cls.__reduce__ = _reduce_by_file  # type: ignore[method-assign, assignment]


class _Cached:
    """Takes the place of an object that parameters had cached, until they drop it."""

    def __init__(self, *_arguments: object) -> None:
        pass


# What release 0.1 had in each module of jax_he. The strings are stored data: never rename them.
# Its classes in bigint, gentry_halevi and transforms are still where they were.
_OLD_NAMES: dict[str, dict[str, type]] = {
    "_errors": {error.__name__: error for error in _ERRORS},
    "_ops.basis": {"Basis": _Cached},
    "_ops.rlwe": {"Chain": _Cached},
    "_ops.sampling": {"Distribution": _Cached},
    "_ring": {"Poly": Poly, "Ring": Ring},
    "_rlwe.keys": {
        "EvaluationKeys": bfv.EvaluationKeys,
        "PublicKey": bfv.PublicKey,
        "SecretKey": bfv.SecretKey,
    },
    "_seeds": {"Key": Key},
    "bfv._ciphertext": {"Ciphertext": bfv.Ciphertext},
    "bfv._clear": {"ClearCiphertext": ClearCiphertext},
    "bfv._encoding": {"Plaintext": bfv.Plaintext},
    "bfv._fixed_point": {"FixedPoint": bfv.FixedPoint},
    "bfv._matrix": {"Matrix": bfv.Matrix},
    "bfv._ntt_plaintext": {"NttPlaintext": bfv.NttPlaintext},
    "bfv._parameters": {"Parameters": bfv.Parameters},
    "bfv._plan": {"Plan": bfv.Plan},
    "bfv._planning.analysis": {"Row": Row},
    "bfv._planning.inputs": {
        "Encoded": bfv.Encoded,
        "Encrypted": bfv.Encrypted,
        "Integers": bfv.Integers,
    },
    "bfv._planning.tracing": {"Site": Site},
    "bfv._seeded": {"SeededCiphertext": bfv.SeededCiphertext},
    "bfv._stand_in": {"StandInKeys": StandInKeys, "StandInPublicKey": StandInPublicKey},
}


def _module(name: str) -> ModuleType:
    """The module of that name, or an empty one in its place."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        _module(name.rpartition(".")[0])
        return sys.modules.setdefault(name, ModuleType(name))


def _restore_old_names() -> None:
    for path, classes in _OLD_NAMES.items():
        attributes = vars(_module(f"jax_he.{path}"))
        for name, cls in classes.items():
            attributes.setdefault(name, cls)


_publish_the_core()
_publish_ckks()
_publish_programs()
_restore_old_names()
