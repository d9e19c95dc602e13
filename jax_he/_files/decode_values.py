"""A stranger's arrays and library values: their nodes, and the tensors that those name."""

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any

import jax
import numpy as np

from jax_he._errors import ParameterError
from jax_he._files.container import DTYPES, Reader, malformed, parse_json
from jax_he._files.description import MAX_PARAMETER_SETS, field, list_field
from jax_he._files.residues import require_reduced, to_device
from jax_he._files.security import checked_parameters
from jax_he._ring.poly import Poly, Ring
from jax_he._ring.seeds import Key
from jax_he._rlwe.keys import (
    RELINEARIZATION,
    EvaluationKeys,
    PublicKey,
    SecretKey,
    unknown_seeds,
    with_mask,
)
from jax_he._rlwe.parameters import MAX_MODULUS_BITS, SAMPLING_CHOICES
from jax_he.bfv._ciphertext import Ciphertext
from jax_he.bfv._encoding import Plaintext
from jax_he.bfv._matrix import Matrix, step_counts
from jax_he.bfv._ntt_plaintext import NttPlaintext
from jax_he.bfv._ops.behz import MAX_SIZE
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._seeded import SeededCiphertext

# Makes a value, once the tensors have been read.
Builder = Callable[[], Any]
# The sizes that an axis may have, and what it counts.
_Axis = tuple[Container[int], str]
_Shape = tuple[int, ...]


def _parameter_set(node: Any, security: int | None) -> Ring | Parameters:
    kind, degree = field(node, "type", str), field(node, "degree", int)
    moduli = list_field(node, "moduli", int)
    if kind == "ring":
        try:
            return Ring(degree, moduli)
        except ParameterError as error:
            raise ParameterError(f"The data holds an invalid ring. {error}") from None
    if kind not in ("bfv", "bfv_with_samplers"):
        raise malformed(f"The parameters are for the scheme {kind!r:.40}, not for BFV")
    if (claimed := field(node, "security", int, type(None))) not in (None, *MAX_MODULUS_BITS):
        raise malformed(f"The parameters claim the security level {claimed}")
    return checked_parameters(
        max(claimed or 0, security or 0) or None,
        degree=degree,
        moduli=moduli,
        special_moduli=list_field(node, "special_moduli", int),
        plain_modulus=field(node, "plain_modulus", int),
        **{name: field(node, name, str) for name in SAMPLING_CHOICES if kind != "bfv"},
    )


def _checked_booleans(array: np.ndarray) -> np.ndarray:
    if array.dtype == bool and (largest := array.view(np.uint8).max(initial=0)) > 1:
        raise malformed(f"A boolean has the value {largest}")
    return array


def _plain_array(origin: str, array: np.ndarray) -> Any:
    _checked_booleans(array)
    # With x64 off JAX would cut 64 bits to 32, so those stay with NumPy.
    if origin == "jax" and jax.dtypes.canonicalize_dtype(array.dtype) == array.dtype:
        return jax.device_put(array)
    return array[()] if origin == "scalar" else array


def _exactly(size: int, role: str) -> _Axis:
    return (size,), f"{size} {role}"


def _polynomial(primes: Sequence[int], degree: int) -> list[_Axis]:
    return [_exactly(len(primes), "primes"), _exactly(degree, "coefficients")]


def _level(params: Parameters) -> list[_Axis]:
    """The axes of a polynomial at any level that can hold a message."""
    lowest, top = params._least_level, len(params.moduli)
    limbs = range(lowest, top + 1), f"{lowest} to {top} primes"
    return [limbs, _exactly(params.degree, "coefficients")]


class ValueDecoding:
    """Each method checks a node, claims its tensors and returns its builder."""

    def __init__(self, reader: Reader, security: int | None) -> None:
        sets = parse_json(reader.metadata.get("parameters"), "list of parameters")
        if not isinstance(sets, list) or len(sets) > MAX_PARAMETER_SETS:
            raise malformed(f"The parameters are not a list of at most {MAX_PARAMETER_SETS} sets")
        self._parameter_sets = [_parameter_set(node, security) for node in sets]
        self.unclaimed = dict(reader.layouts)
        self._converters: dict[str, Callable[[np.ndarray], Any]] = {}
        self._converted: dict[str, Any] = {}

    def accept(self, name: str, array: np.ndarray) -> None:
        # Waiting for the transfer lets the host's copy go before the next tensor comes.
        self._converted[name] = jax.block_until_ready(self._converters[name](array))

    def _claim(
        self,
        node: Any,
        role: str,
        convert: Callable[[np.ndarray], Any],
        dtypes: Container[str],
        axes: Sequence[_Axis] = (),
        batch: _Shape | None = None,
    ) -> tuple[Builder, _Shape]:
        """A tensor and its batch shape. Each is claimed once, so a file cannot multiply itself."""
        if (layout := self.unclaimed.pop(name := field(node, role, str), None)) is None:
            raise malformed(f"The tensor {name!r:.40} is missing, or is used twice")
        if layout.dtype not in dtypes:
            raise malformed(f"The tensor {name!r:.40} has dtype {layout.dtype}, not {dtypes}")
        rank = len(layout.shape) - len(axes)
        if (
            rank < 0
            or batch not in (None, layout.shape[:rank])
            or any(n not in sizes for n, (sizes, _) in zip(layout.shape[rank:], axes, strict=True))
        ):
            wanted = [*(["..."] if batch is None else map(str, batch)), *(what for _, what in axes)]
            raise malformed(
                f"The tensor {name!r:.40} is shaped {list(layout.shape)}, but must be "
                f"[{', '.join(wanted)}]"
            )
        self._converters[name] = convert
        return functools.partial(self._converted.pop, name), layout.shape[:rank]

    def _residues(
        self,
        node: Any,
        moduli: Sequence[int],
        axes: Sequence[_Axis],
        batch: _Shape | None = None,
        dtype: str = "U64",
    ) -> tuple[Builder, _Shape]:
        def convert(array: np.ndarray) -> jax.Array:
            rows = array if len(axes) > 1 else array[..., None, :]
            require_reduced(rows, moduli[: rows.shape[-2]], f"The tensor {node['residues']!r:.40}")
            return to_device(array)

        return self._claim(node, "residues", convert, [dtype], axes, batch)

    def _seeds(self, node: Any, batch: _Shape | None) -> Builder:
        def convert(array: np.ndarray) -> jax.Array:
            return to_device(array.view("<u4"))

        return self._claim(node, "seeds", convert, ["U8"], [_exactly(32, "bytes")], batch)[0]

    def _parameters(self, node: Any, *kinds: type) -> Any:
        index = field(node, "parameters", int)
        if not 0 <= index < len(self._parameter_sets):
            raise malformed(f"There is no parameter set {index}")
        if not isinstance(found := self._parameter_sets[index], kinds):
            raise malformed(f"A {node['type']} cannot belong to {found}")
        return found

    def _key_pairs(
        self, node: Any, params: Parameters, digits: _Shape, batch: _Shape | None = None
    ) -> tuple[Builder, _Shape]:
        """A builder of the words and the mask seeds of a key, and its batch shape."""
        primes, seeded = params._chain.basis.moduli, "seeds" in node
        axes = [_exactly(count, "digits") for count in digits]
        axes += [] if seeded else [_exactly(2, "polynomials")]
        words, batch = self._residues(
            node, primes, axes + _polynomial(primes, params.degree), batch
        )
        if not seeded:
            return lambda: (words(), unknown_seeds(batch + digits)), batch
        stored_seeds = self._seeds(node, batch + digits)

        def expanded() -> tuple[jax.Array, jax.Array]:
            seeds = stored_seeds()
            return with_mask(params._chain, words(), seeds).block_until_ready(), seeds

        return expanded, batch

    def _public_key(self, node: Any) -> Builder:
        params = self._parameters(node, Parameters)
        pairs, _ = self._key_pairs(node, params, ())

        def build() -> PublicKey:
            words, seed = pairs()
            return PublicKey._make(params=params, _words=words, _mask_seed=seed)

        return build

    def _evaluation_keys(self, node: Any) -> Builder:
        params = self._parameters(node, Parameters)
        batch, builders = None, {}
        for key in field(node, "keys", list):
            if not params.special_moduli:
                raise malformed("Evaluation keys belong to parameters that have no special prime")
            digits = len(params._chain.digits(len(params.moduli)))
            element = field(key, "element", int, type(None))
            if element is not None and element not in range(3, 2 * params.degree, 2):
                raise malformed(f"{element} is not a Galois element at degree {params.degree}")
            if (slot := element or RELINEARIZATION) in builders:
                raise malformed(f"There are two keys for the element {element}")
            builders[slot], batch = self._key_pairs(key, params, (digits,), batch)

        def build() -> EvaluationKeys:
            keys, seeds = {}, {}
            for slot, pairs in builders.items():
                keys[slot], seeds[slot] = pairs()
            return EvaluationKeys._make(params=params, _switching=keys, _mask_seeds=seeds)

        return build

    def _secret_key(self, node: Any) -> Builder:
        params = self._parameters(node, Parameters)
        primes = params._chain.basis.moduli
        words, _ = self._residues(node, primes, _polynomial(primes, params.degree))
        return lambda: SecretKey._make(params=params, _words=words())

    def _poly(self, node: Any) -> Builder:
        ring, ntt_form = self._parameters(node, Ring), field(node, "ntt_form", bool)
        axes, dtype = _polynomial(ring.moduli, ring.degree), f"U{32 * ring._basis.words}"
        words, _ = self._residues(node, ring.moduli, axes, dtype=dtype)
        return lambda: Poly._make(ring=ring, ntt_form=ntt_form, _words=words())

    def _plaintext(self, node: Any) -> Builder:
        params = self._parameters(node, Parameters)
        axes = [_exactly(params.degree, "coefficients")]
        words, batch = self._residues(node, [params.plain_modulus], axes)
        valid, _ = self._claim(node, "valid", _checked_booleans, ["BOOL"], batch=batch)
        return lambda: Plaintext._make(params=params, _words=words(), valid=valid())

    def _ntt_plaintext(self, node: Any) -> Builder:
        params = self._parameters(node, Parameters)
        words, batch = self._residues(node, params.moduli, _level(params))
        valid, _ = self._claim(node, "valid", _checked_booleans, ["BOOL"], batch=batch)
        return lambda: NttPlaintext._make(params=params, _words=words(), valid=valid())

    def _matrix(self, node: Any) -> Builder:
        params = self._parameters(node, Parameters)
        rows, columns = size = field(node, "rows", int), field(node, "columns", int)
        if not all(1 <= count <= params.degree for count in size):
            raise malformed(f"There is no matrix of size {size!s:.80} at degree {params.degree}")
        giants, babies = step_counts(params.degree, size)
        axes = [_exactly(giants, "giant steps"), _exactly(babies, "baby steps"), *_level(params)]
        words, _ = self._residues(node, params.moduli, axes)
        return lambda: Matrix._make(params=params, rows=rows, columns=columns, _words=words())

    def _ciphertext(self, node: Any) -> Builder:
        params = self._parameters(node, Parameters)
        ntt_form = "ntt_form" in node and field(node, "ntt_form", bool)
        if "seeds" in node:
            if ntt_form:
                raise malformed("A seeded ciphertext is in NTT form")
            bodies, batch = self._residues(node, params.moduli, _level(params))
            seeds = self._seeds(node, batch)
            return lambda: SeededCiphertext._make(
                params=params, _body=bodies(), _mask_seed=seeds()
            ).expand()
        size = range(2, MAX_SIZE + 1), f"2 to {MAX_SIZE} polynomials"
        words, _ = self._residues(node, params.moduli, [size, *_level(params)])
        return lambda: Ciphertext._make(params=params, ntt_form=ntt_form, _words=words())

    def node(self, node: Any) -> Builder | None:
        """None for a node of another type."""
        match node["type"]:
            case "array":
                convert = functools.partial(_plain_array, field(node, "origin", str))
                return self._claim(node, "data", convert, DTYPES)[0]
            case "bytes":
                return self._claim(node, "data", np.ndarray.tobytes, ["U8"])[0]
            case "parameters":
                parameters = self._parameters(node, Ring, Parameters)
                return lambda: parameters
            case "random_key":
                seeds = self._seeds(node, None)
                return lambda: Key._make(_seed=seeds())
            case "poly":
                return self._poly(node)
            case "secret_key":
                return self._secret_key(node)
            case "public_key":
                return self._public_key(node)
            case "evaluation_keys":
                return self._evaluation_keys(node)
            case "plaintext":
                return self._plaintext(node)
            case "ntt_plaintext":
                return self._ntt_plaintext(node)
            case "matrix":
                return self._matrix(node)
            case "ciphertext":
                return self._ciphertext(node)
        return None
