"""Arrays and the library's values, as nodes and the tensors that those name."""

import json
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import OperandTypeError, RangeError
from jax_he._files.container import DTYPES, Layout, Tensor
from jax_he._files.description import MAX_PARAMETER_SETS, Node
from jax_he._files.residues import require_concrete
from jax_he._ring.batched import Batched
from jax_he._ring.poly import Poly, Ring
from jax_he._ring.seeds import Key
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys, PublicKey, SecretKey, expand_mask
from jax_he._rlwe.parameters import SAMPLING_CHOICES
from jax_he._runtime.words import Array
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._encoding import Plaintext
from jax_he.bfv._matrix import Matrix
from jax_he.bfv._ntt_plaintext import NttPlaintext
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._seeded import SeededCiphertext

_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def unsupported(what: str, path: str, remedy: str) -> OperandTypeError:
    return OperandTypeError(f"{what} cannot be saved, and {path} is one. {remedy}.")


class ValueEncoding:
    """Gives each value's node, and collects what the nodes refer to.

    Attributes:
      parameter_sets: the JSON of each, with its index.
      tensors: by name.
    """

    def __init__(self, seeded: bool) -> None:
        self._seeded = seeded
        self.parameter_sets: dict[str, int] = {}
        self.tensors: dict[str, Tensor] = {}

    def parameters(self, value: Ring | Parameters) -> int:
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
        index = self.parameter_sets.setdefault(text, len(self.parameter_sets))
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

    def array(self, value: Any, path: str) -> Node:
        require_concrete(value)
        if isinstance(value, jax.Array):
            origin, array = "jax", value
        else:
            origin = "scalar" if isinstance(value, np.generic) else "numpy"
            array = np.asarray(value)  # type: ignore[assignment]
            array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
        if array.dtype not in _DTYPE_NAMES:
            raise unsupported(
                f"An array of dtype {array.dtype}",
                path,
                "Convert it to booleans, integers or floats of at most 64 bits, or to a list",
            )
        name = self._tensor("array", Layout(_DTYPE_NAMES[array.dtype], array.shape), lambda: array)
        return {"type": "array", "origin": origin, "data": name}

    def byte_string(self, value: bytes) -> Node:
        layout = Layout("U8", (len(value),))
        name = self._tensor("bytes", layout, lambda: np.frombuffer(value, np.uint8))
        return {"type": "bytes", "data": name}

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

    def value(self, value: Batched, path: str) -> Node:
        fields: Node
        match value:
            case Key():
                return {"type": "random_key", "seeds": self._seeds(value._seed)}
            case Poly():
                fields = {"type": "poly", "ntt_form": value.ntt_form}
                fields["residues"] = self._residues(value._words)
                return fields | {"parameters": self.parameters(value.ring)}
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
            case Plaintext() | NttPlaintext():
                kind = "plaintext" if isinstance(value, Plaintext) else "ntt_plaintext"
                fields = {"type": kind, "residues": self._residues(value._words)}
                fields["valid"] = self._tensor(
                    "valid", Layout("BOOL", value.shape), lambda: value.valid
                )
            case Matrix():
                fields = {"type": "matrix", "rows": value.rows, "columns": value.columns}
                fields["residues"] = self._residues(value._words)
            case Ciphertext():
                fields = {"type": "ciphertext", "residues": self._residues(value._words)}
                fields |= {"ntt_form": True} if value.ntt_form else {}
            case SeededCiphertext():
                fields = {"type": "ciphertext", "residues": self._residues(value._body)}
                fields["seeds"] = self._seeds(value._mask_seed)
            case _:
                raise unsupported(f"A {type(value).__name__}", path, "Save what it was made from")
        return fields | {"parameters": self.parameters(value.params)}


def require_intact(value: Batched, path: str) -> None:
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
