"""The server's half of an integer program."""

import dataclasses
from typing import Any

import numpy as np

from jax_he._compile.integers import steps
from jax_he._compile.integers.codec import IntegerCodec, require_tuple
from jax_he._compile.integers.steps import Channel
from jax_he._compile.seam import Circuit
from jax_he._errors import require_type
from jax_he._rlwe.keys import EvaluationKeys, PublicKey
from jax_he.bfv import Ciphertext, clear


@dataclasses.dataclass(frozen=True, eq=False)
class IntegerCircuit(Circuit):
    codec: IntegerCodec
    channels: tuple[Channel, ...]  # one for each of the codec's moduli
    hides_weights: bool
    description: str

    def prepare(self) -> Any:
        return [
            [steps.operand(step, modulus.params, self.codec.layout) for step in channel.steps]
            for channel, modulus in zip(self.channels, self.codec.moduli, strict=True)
        ]

    def evaluate(self, operands: Any, query: Any, keys: Any) -> Any:
        query = self.codec.checked(query, self.codec.inputs, "The query", Ciphertext)
        pairs, reply = require_tuple(keys, len(self.channels), "The set of keys"), []
        for channel, own, inputs, pair in zip(self.channels, operands, query, pairs, strict=True):
            switching, pk = require_tuple(pair, 2, "The set of keys")
            require_type(switching, EvaluationKeys, "The first of a client's keys")
            require_type(pk, PublicKey, "The second of a client's keys")
            by_tiles = [x.T for x in inputs]
            results = steps.run(channel, self.hides_weights, own, by_tiles, switching, pk)
            reply.append(tuple(x.T for x in results))
        return tuple(reply)

    def simulate(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        """The same steps, on stand-ins."""
        codec, batch, parts = self.codec, self.codec.layout.batch, []
        keys = [(clear.evaluation_keys(x.params), clear.public_key(x.params)) for x in codec.moduli]
        for start in range(0, len(inputs[0]), batch):
            examples = [x[start : start + batch] for x in inputs]
            query = codec.encoded(examples, lambda _, pt: clear.ciphertext(pt))
            reply = self.compiled(self.operands, query, keys)
            parts.append(codec.decoded(reply, lambda _, x: clear.plaintext(x), len(examples[0])))
        return list(map(np.concatenate, zip(*parts, strict=True)))

    def describe(self) -> str:
        return self.description
