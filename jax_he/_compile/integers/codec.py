"""The client's half of an integer program: residues in slots, and the Chinese remainder theorem."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jax_he import bfv
from jax_he._compile.integers.affine import Shape
from jax_he._compile.integers.layout import Layout
from jax_he._compile.seam import Codec
from jax_he._errors import MismatchError
from jax_he.bfv._plan import keys_for


class Modulus(NamedTuple):
    """The parameters for one t, and the keys that they need."""

    params: bfv.Parameters
    elements: tuple[int, ...]
    relinearization: bool


def require_tuple(value: Any, length: int, role: str) -> Sequence[Any]:
    if not isinstance(value, tuple | list) or len(value) != length:
        raise MismatchError(f"{role} does not have the parts of this program's. Send it again.")
    return value


@dataclasses.dataclass(frozen=True, eq=False)
class IntegerCodec(Codec):
    """A query or a reply has, for each modulus, a batch [groups, tiles] for each leaf."""

    layout: Layout
    moduli: tuple[Modulus, ...]
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]
    dtypes: tuple[str, ...]  # of the results: "object" where they may outgrow 64 bits

    def generate_keys(self) -> tuple[Any, Any]:
        secrets = tuple(bfv.secret_key(modulus.params) for modulus in self.moduli)
        return secrets, tuple(
            (keys_for(sk, modulus.elements, modulus.relinearization), bfv.public_key(sk))
            for sk, modulus in zip(secrets, self.moduli, strict=True)
        )

    def checked(self, data: Any, shapes: Sequence[Shape], role: str, kind: Any) -> Any:
        """A stranger's query or reply."""
        parts = require_tuple(data, len(self.moduli), role)
        for part, modulus in zip(parts, self.moduli, strict=True):
            for x, shape in zip(require_tuple(part, len(shapes), role), shapes, strict=True):
                wanted = modulus.params, (self.layout.groups, self.layout.tiles(shape))
                if not isinstance(x, kind) or (x.params, x.shape) != wanted:
                    raise MismatchError(
                        f"{role} holds {x!r:.200}, but this program has {wanted[1]} ciphertexts of "
                        f"{wanted[0]} there. Send it again."
                    )
        return parts

    def encoded(self, inputs: list[np.ndarray], hide: Callable[[int, Any], Any]) -> Any:
        """`hide` gets the number of a modulus, and a batch of its plaintexts."""
        slots = [
            self.layout.pack(x.reshape(len(x), -1).astype(np.int64), shape).swapaxes(0, 1)
            for x, shape in zip(inputs, self.inputs, strict=True)
        ]
        return tuple(
            tuple(
                hide(i, bfv.encode(params, x % params.plain_modulus, signed=False)) for x in slots
            )
            for i, (params, *_) in enumerate(self.moduli)
        )

    def decoded(self, reply: Any, reveal: Callable[[int, Any], Any], count: int) -> list[Any]:
        """The integers of least magnitude that have the residues."""
        moduli = [modulus.params.plain_modulus for modulus in self.moduli]
        product, results = math.prod(moduli), []
        for place, (shape, dtype) in enumerate(zip(self.outputs, self.dtypes, strict=True)):
            slots = [np.asarray(bfv.decode(reveal(i, x[place]))) for i, x in enumerate(reply)]
            residues = [self.layout.unpack(x.swapaxes(0, 1), shape, count) for x in slots]
            values: Any = residues[0]
            if len(moduli) > 1:
                units = (product // t * pow(product // t, -1, t) for t in moduli)
                total = sum(
                    x.astype(object) * unit for x, unit in zip(residues, units, strict=True)
                )
                values = (total + product // 2) % product - product // 2
            try:
                results.append(np.asarray(values).astype(dtype))
            except OverflowError:
                raise MismatchError(f"The reply holds more than {dtype} does.") from None
        return results

    def encrypt(self, secret: Any, inputs: list[np.ndarray]) -> Any:
        require_tuple(secret, len(self.moduli), "The client's secret")
        return self.encoded(inputs, lambda i, pt: bfv.encrypt_seeded(secret[i], pt))

    def decrypt(self, secret: Any, reply: Any, count: int) -> list[np.ndarray]:
        require_tuple(secret, len(self.moduli), "The client's secret")
        reply = self.checked(reply, self.outputs, "The reply", bfv.CompressedCiphertext)
        return self.decoded(reply, lambda i, x: bfv.decrypt(secret[i], x), count)

    def fits(self, batch: int, input_sizes: list[int], output_sizes: list[int]) -> bool:
        sizes = (list(map(math.prod, shapes)) for shapes in (self.inputs, self.outputs))
        return (self.layout.batch, *sizes) == (batch, input_sizes, output_sizes)
