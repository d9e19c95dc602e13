"""A pytree as a description in JSON and the tensors that it names."""

import json
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._batched import Batched
from jax_he._errors import OperandTypeError, ParameterError, RangeError
from jax_he._files.container import DTYPES, Layout, Tensor
from jax_he._files.kinds import Kind, kind_of
from jax_he._files.residues import require_concrete
from jax_he._ops.words import Array
from jax_he._ring import Poly, Ring
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys, PublicKey, SecretKey, expand_mask
from jax_he._rlwe.parameters import SAMPLING_CHOICES
from jax_he._seeds import Key
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._encoding import Plaintext
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._seeded import SeededCiphertext

MAX_DEPTH = 64
# Each has primes to test when it is loaded, so this bounds the time that a header can take.
MAX_PARAMETER_SETS = 256

_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

Node = dict[str, Any]


def is_dict_key(key: object) -> bool:
    return type(key) is str or (type(key) is int and -(1 << 63) <= key < 1 << 63)


def _unsupported(what: str, path: str, remedy: str) -> OperandTypeError:
    return OperandTypeError(f"{what} cannot be saved, and {path} is one. {remedy}.")


class Encoding:
    """Everything about a tree is checked here, before any byte is written.

    Attributes:
      metadata: the strings of the header.
      tensors: in the order of the file.
      has_secret: whether the tree holds a secret key or a random key.
    """

    def __init__(self, tree: Any, *, seeded: bool, allow_secret: bool) -> None:
        self._seeded, self._allow_secret = seeded, allow_secret
        self._parameter_sets: dict[str, int] = {}
        self.tensors: dict[str, Tensor] = {}
        self.has_secret = False
        root = json.dumps(self._node(tree, "tree", 0), separators=(",", ":"))
        self.metadata = {"parameters": f"[{','.join(self._parameter_sets)}]", "tree": root}
        # With the widest first, every tensor is aligned.
        by_width = sorted(self.tensors.items(), key=lambda item: -DTYPES[item[1][0].dtype].itemsize)
        self.tensors = dict(by_width)

    def _node(self, value: Any, path: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise RangeError(
                f"The tree is nested more than {MAX_DEPTH} deep at {path:.60}..., or contains "
                "itself. Flatten it."
            )
        kind = type(value)
        if value is None or kind in (bool, str):
            return value
        if kind in (int, float):
            return {"type": kind.__name__, "hex": hex(value) if kind is int else value.hex()}
        if kind in (list, tuple):
            items = [self._node(x, f"{path}[{i}]", depth + 1) for i, x in enumerate(value)]
            return {"type": kind.__name__, "items": items}
        if kind is dict:
            for key in filter(lambda key: not is_dict_key(key), value):
                raise OperandTypeError(
                    f"{path} has the key {key!r}. Use strings or 64-bit Python integers."
                )
            items = [self._node(x, f"{path}[{key!r}]", depth + 1) for key, x in value.items()]
            return {"type": "dict", "keys": list(value), "items": items}
        if kind in (Ring, Parameters):
            return {"type": "parameters", "parameters": self._parameters(value)}
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic | jax.Array):
            return self._array(value, path)
        if declared := kind_of(value):
            return self._declared(declared, value, path, depth)
        if isinstance(value, Batched):
            return self._value(value, path)
        raise _unsupported(
            f"A {kind.__name__}",
            path,
            "Use dicts, lists and tuples of jax-he values, arrays, numbers, strings and None; for "
            "a class of your own, save a dict of its fields",
        )

    def _parameters(self, value: Ring | Parameters) -> int:
        fields: Node = {"type": "ring", "degree": value.degree, "moduli": value.moduli}
        if isinstance(value, Parameters):
            fields |= {
                "type": "bfv",
                "special_moduli": value.special_moduli,
                "plain_modulus": value.plain_modulus,
                "security": value.security and int(value.security),
            }
            samplers = {name: getattr(value, name) for name in SAMPLING_CHOICES}
            if any(samplers[name] != default for name, (default, *_) in SAMPLING_CHOICES.items()):
                # A release without these fields would skip them and expand seeds wrongly. It
                # refuses this type.
                fields |= {"type": "bfv_with_samplers", **samplers}
        text = json.dumps(fields, separators=(",", ":"))
        index = self._parameter_sets.setdefault(text, len(self._parameter_sets))
        if index == MAX_PARAMETER_SETS:
            raise RangeError(
                f"A file holds at most {MAX_PARAMETER_SETS} different rings and parameter sets, "
                "and this tree has more. Save it in parts."
            )
        return index

    def _tensor(self, role: str, layout: Layout, fetch: Callable[[], Array]) -> str:
        name = f"{len(self.tensors)}.{role}"
        self.tensors[name] = layout, fetch
        return name

    def _array(self, value: Any, path: str) -> Node:
        require_concrete(value)
        if isinstance(value, jax.Array):
            origin, array = "jax", value
        else:
            origin = "scalar" if isinstance(value, np.generic) else "numpy"
            array = np.asarray(value)  # type: ignore[assignment]
            array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
        if array.dtype not in _DTYPE_NAMES:
            raise _unsupported(
                f"An array of dtype {array.dtype}",
                path,
                "Convert it to booleans, integers or floats of at most 64 bits, or to a list",
            )
        name = self._tensor("array", Layout(_DTYPE_NAMES[array.dtype], array.shape), lambda: array)
        return {"type": "array", "origin": origin, "data": name}

    def _residues(self, words: Array) -> str:
        layout = Layout(f"U{32 * words.shape[-1]}", words.shape[:-1])
        return self._tensor("residues", layout, lambda: words)

    def _seeds(self, seeds: Array) -> str:
        return self._tensor("seeds", Layout("U8", (*seeds.shape[:-2], 32)), lambda: seeds)

    def _key_pairs(self, params: Parameters, words: Array, seeds: Array) -> Node:
        """Pairs [..., 2, primes, N], without their second halves if the seeds give those."""
        if self._seeded:
            masks = expand_mask(params._chain, words.shape[-3], seeds)
            if jnp.array_equal(masks, words[..., 1, :, :, :]):
                layout = Layout("U64", masks.shape[:-1])
                bodies = self._tensor("residues", layout, lambda: words[..., 0, :, :, :])
                return {"residues": bodies, "seeds": self._seeds(seeds)}
        return {"residues": self._residues(words)}

    def _admit_secret(self, value: object, path: str) -> None:
        if not self._allow_secret:
            raise ParameterError(
                f"{path} is a {type(value).__name__}, which is secret: whoever reads the file can "
                "decrypt. Leave it out, or pass allow_secret=True."
            )
        self.has_secret = True

    def _declared(self, kind: Kind, value: object, path: str, depth: int) -> Node:
        if isinstance(value, Batched):
            _require_intact(value, path)
        if kind.secret:
            self._admit_secret(value, path)
        fields = {
            name: self._node(field, f"{path}.{name}", depth + 1)
            for name, field in kind.write(value).items()
        }
        return {"type": kind.name, "fields": fields}

    def _value(self, value: Batched, path: str) -> Node:
        _require_intact(value, path)
        if isinstance(value, SecretKey | Key):
            self._admit_secret(value, path)
        fields: Node
        match value:
            case Key():
                return {"type": "random_key", "seeds": self._seeds(value._seed)}
            case Poly():
                fields = {"type": "poly", "ntt_form": value.ntt_form}
                fields["residues"] = self._residues(value._words)
                return fields | {"parameters": self._parameters(value.ring)}
            case SecretKey():
                fields = {"type": "secret_key", "residues": self._residues(value._words)}
            case PublicKey():
                fields = {"type": "public_key"}
                fields |= self._key_pairs(value.params, value._words, value._mask_seed)
            case EvaluationKeys():
                keys = [
                    {"element": None if element == RELINEARIZATION else element}
                    | self._key_pairs(value.params, words, value._mask_seeds[element])
                    for element, words in sorted(value._switching.items())
                ]
                fields = {"type": "evaluation_keys", "keys": keys}
            case Plaintext():
                fields = {"type": "plaintext", "residues": self._residues(value._words)}
                fields["valid"] = self._tensor(
                    "valid", Layout("BOOL", value.shape), lambda: value.valid
                )
            case Ciphertext():
                fields = {"type": "ciphertext", "residues": self._residues(value._words)}
                fields |= {"ntt_form": True} if value.ntt_form else {}
            case SeededCiphertext():
                fields = {"type": "ciphertext", "residues": self._residues(value._body)}
                fields["seeds"] = self._seeds(value._mask_seed)
            case _:
                raise _unsupported(f"A {type(value).__name__}", path, "Save what it was made from")
        return fields | {"parameters": self._parameters(value.params)}


def _require_intact(value: Batched, path: str) -> None:
    """Unflattening checks nothing, so a value may hold leaves that no file could give back."""
    require_concrete(value)
    for name, rank in value._leaves.items():
        for leaf in jax.tree.leaves(getattr(value, name)):
            if not (
                isinstance(leaf, jax.Array | np.ndarray | np.generic)
                and leaf.dtype == (np.uint32 if rank else bool)
                and leaf.ndim >= rank
                and leaf.shape[: leaf.ndim - rank] == value.shape
            ):
                raise OperandTypeError(
                    f"The leaves of the {type(value).__name__} at {path} were replaced, as by "
                    "jax.tree.map or jax.eval_shape. Save the value that the library returned."
                )
