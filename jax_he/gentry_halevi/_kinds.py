"""Parameters, keys and ciphertexts in files and pickles. Files leave out a key's tables."""

import functools
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpz

from jax_he._files.fields import Fields
from jax_he._files.kinds import Kind, declare
from jax_he._pickles import State, publish
from jax_he.bigint import Integer, to_int
from jax_he.gentry_halevi import _noise
from jax_he.gentry_halevi._ciphertext import Ciphertext, OfKeyPair
from jax_he.gentry_halevi._keys import PublicKey, SecretKey, public_key, secret_key
from jax_he.gentry_halevi._parameters import BLOCKS, DIMENSIONS, Ideal, Parameters


def _write(value: OfKeyPair, /, **integers: Integer) -> dict[str, Any]:
    return {"parameters": value.params, "modulus": value._ideal.modulus.value, **integers}


def _write_parameters(params: Parameters) -> dict[str, Any]:
    return {"dimension": params.dimension}


def _write_ciphertext(ct: Ciphertext) -> dict[str, Any]:
    return _write(ct, value=ct._value) | {"noise": ct._noise}


def _write_secret_key(sk: SecretKey) -> dict[str, Any]:
    sk._require_single()
    return _write(sk, secret=sk._secret)


def _write_public_key(pk: PublicKey) -> dict[str, Any]:
    pk._require_single()
    return _write(pk, root=pk._root, multipliers=pk._multipliers, selectors=pk._selectors)


def _read_parameters(fields: Fields) -> Parameters:
    return Parameters(dimension=fields.integer("dimension", DIMENSIONS), security=None)


def _read_ideal(fields: Fields) -> Ideal:
    params, modulus = fields.value("parameters", Parameters), fields.value("modulus", Integer)
    fields.require(
        not modulus.shape and modulus.bits in params._modulus_bits,
        f"of dimension {params.dimension} cannot have the modulus {modulus!r}",
    )
    d = to_int(modulus)
    fields.require(d % 2 and d.bit_length() == modulus.bits, "has an even or short modulus")
    return Ideal(params, d)


def _residues(fields: Fields, name: str, ideal: Ideal, shape: tuple[int, ...] | None) -> Integer:
    x = fields.value(name, Integer)
    fields.require(
        x.bits == ideal.bits and shape in (None, x.shape), f"cannot have the {name!r} {x!r}"
    )
    # On the host, since the device would need a program for each shape.
    largest = np.max(np.array(to_int(x), object), initial=0)
    fields.require(largest < ideal.d, f"has its {name!r} beyond the modulus")
    return x


def _read_secret_key(fields: Fields) -> SecretKey:
    ideal = _read_ideal(fields)
    w = to_int(_residues(fields, "secret", ideal, ()))
    # An honest one is some 380 bits shorter than d.
    fields.require(w % 2 and w << 128 < ideal.d, "has an even or long secret")
    return secret_key(ideal, mpz(w))


def _read_public_key(fields: Fields) -> PublicKey:
    ideal = _read_ideal(fields)
    root = mpz(to_int(_residues(fields, "root", ideal, ())))
    multipliers = to_int(_residues(fields, "multipliers", ideal, (BLOCKS,)))
    selectors = _residues(fields, "selectors", ideal, (BLOCKS, ideal.params._selector_count))
    is_root = gmpy2.powmod(root, ideal.params.dimension, ideal.d) == ideal.d - 1
    fields.require(is_root, "has a 'root' whose n-th power is not -1")
    return public_key(ideal, root, list(map(mpz, multipliers)), selectors)


def _read_ciphertext(fields: Fields) -> Ciphertext:
    ideal = _read_ideal(fields)
    value = _residues(fields, "value", ideal, None)
    if "noise" not in fields:  # as in format version 1
        return Ciphertext._without_history(ideal, value)
    noise = fields.array("noise", (), value.shape)
    fields.require(np.all(np.asarray(noise) <= _noise.MOST), "has a 'noise' beyond any estimate")
    return Ciphertext._make(_ideal=ideal, _value=value, _noise=noise)


def _pack(state: State) -> State:
    return state | {"_ideal": (state["_ideal"].params, state["_ideal"].modulus.value)}


def _unpack(state: State) -> State:
    if isinstance(state["_ideal"], Ideal):  # as release 0.1 pickled it
        return state
    params, modulus = state["_ideal"]
    return state | {"_ideal": Ideal(params, to_int(modulus))}


def _unpack_ciphertext(state: State) -> State:
    state = _unpack(state)
    if "_noise" in state:
        return state
    return vars(Ciphertext._without_history(state["_ideal"], state["_value"]))


_kind = functools.partial(Kind.of_fields, broken=True)
declare(
    _kind("gentry_halevi.parameters", Parameters, _write_parameters, _read_parameters),
    _kind("gentry_halevi.secret_key", SecretKey, _write_secret_key, _read_secret_key, secret=True),
    _kind("gentry_halevi.public_key", PublicKey, _write_public_key, _read_public_key),
    _kind("gentry_halevi.ciphertext", Ciphertext, _write_ciphertext, _read_ciphertext),
)
publish("jax_he.gentry_halevi", Parameters, unpack=lambda state: state | {"security": None})
publish("jax_he.gentry_halevi", PublicKey, SecretKey, pack=_pack, unpack=_unpack)
publish("jax_he.gentry_halevi", Ciphertext, pack=_pack, unpack=_unpack_ciphertext)
