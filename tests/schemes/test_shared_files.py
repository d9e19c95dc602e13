"""A scheme gets files by declaring its parameters and classes. This one has a scale."""

import dataclasses

import pytest
from support import same_bits, toy
from support.forgery import Forgery, load

import jax_he as he
from jax_he import bfv
from jax_he._circuits import matrices
from jax_he._files import kinds, parameter_sets
from jax_he._files.scheme_kinds import Scheme
from jax_he._rlwe import ciphertext, encryption, keys
from jax_he._rlwe.parameters import RlweParameters


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parameters(RlweParameters):
    scale: float
    forgotten: int = 0


class Ciphertext(ciphertext.Ciphertext):
    _static = ("params", "ntt_form", "scale")
    _works_in_ntt_form = True


class SeededCiphertext(encryption.SeededCiphertext):
    _static = ("params", "scale")


class Matrix(matrices.Matrix):
    _static = ("params", "rows", "columns", "scale")


SCHEME = Scheme(
    parameters=Parameters,
    ciphertext=Ciphertext,
    seeded_ciphertext=SeededCiphertext,
    matrix=Matrix,
    parameter_types={"toy": {"scale": float}},
    read_own_static=lambda fields: {"scale": fields.value("scale", float)},
)


@pytest.fixture
def params():
    ring = {name: getattr(toy().params, name) for name in ("degree", "moduli", "special_moduli")}
    return Parameters(**ring, scale=0.5, security=None)


@pytest.fixture
def declared(monkeypatch):
    monkeypatch.setattr(kinds, "_declared", dict(kinds._declared))
    monkeypatch.setattr(parameter_sets, "declared", dict(parameter_sets.declared))
    SCHEME.declare()


def borrowed(cls, value, params):
    """The leaves of one of BFV's values, as a value of the other scheme."""
    return cls._make(**vars(value) | {"params": params, "scale": 2.0**40})


@pytest.mark.parametrize("seeded", [False, True])
def test_both_schemes_share_a_file(declared, params, seeded):
    client, sk = toy(), keys.secret_key(params)
    x, matrix = client.encrypt([1]), bfv.encode_matrix(client.params, [[1, 2], [3, 4], [5, 6]])
    tree = [sk, x, borrowed(Ciphertext, x, params), matrix, borrowed(Matrix, matrix, params)]
    public = [keys.public_key(sk), keys.switching_keys(sk, [0, 3], None)]
    data = he.dumps([params, tree, public], seeded=seeded, allow_secret=True)
    same_params, same_tree, (pk, switching) = load(data)
    assert same_params == pk.params == switching.params == params
    assert same_bits(same_tree, tree)
    assert same_bits([pk._words, switching._switching], [public[0]._words, public[1]._switching])
    with pytest.raises(he.ParameterError, match="insecure at 128"):
        he.load(he.dumps(params))


def test_a_seeded_ciphertext_loads_as_the_schemes_own(declared, params):
    x = bfv.encrypt_seeded(toy().sk, bfv.encode(toy().params, [1]))
    loaded = load(he.dumps(borrowed(SeededCiphertext, x, params)))
    assert same_bits(loaded, borrowed(Ciphertext, he.ntt(x.expand()), params))


def test_a_value_cannot_take_the_parameters_of_another_scheme(declared, params):
    file = Forgery(he.dumps({"pt": bfv.encode(toy().params, [1]), "other": params}))
    file["pt"].update(parameters=file["other"]["parameters"])
    with pytest.raises(he.FormatError, match="plaintext cannot belong to"):
        load(file.signed())


def test_a_field_that_is_not_declared_is_never_dropped(declared, params):
    with pytest.raises(he.OperandTypeError, match="forgotten=1"):
        he.dumps(dataclasses.replace(params, forgotten=1))


def test_what_is_not_declared_is_refused(params):
    with pytest.raises(he.OperandTypeError, match=r"parameters of the class .*\.Parameters"):
        he.dumps(keys.secret_key(params), allow_secret=True)
    with pytest.raises(he.OperandTypeError, match="A Parameters cannot be saved"):
        he.dumps(params)
    with pytest.raises(he.OperandTypeError, match="A Ciphertext cannot be saved"):
        he.dumps(borrowed(Ciphertext, toy().encrypt([1]), toy().params))
