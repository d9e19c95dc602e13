"""What passes between a client and a server. Each is a pytree that `he.save` writes."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jax_he._ring.batched import is_value
from jax_he._rlwe.encryption import SeededCiphertext


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Message:
    data: Any  # the back end's ciphertexts or keys
    client: Any  # uint32[2], drawn by each client, so that a mix-up shows before any work is done
    identity: str = dataclasses.field(metadata={"static": True})  # of the program

    def __repr__(self) -> str:
        return f"{type(self).__name__}(program={self.identity[:8]})"

    def _is_from(self, client: Any) -> bool:
        return bool(np.array_equal(self.client, client))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Keys(Message):
    """What a server needs to answer one client. They reveal no secret."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Query(Message):
    """Encrypted inputs. The number of examples is not hidden."""

    count: Any  # uint32[]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Reply(Message):
    """Encrypted results."""

    count: Any


def is_seeded(data: Any) -> bool:
    """As a client makes a query. A server that loads it gets whole ciphertexts."""
    return any(isinstance(x, SeededCiphertext) for x in jax.tree.leaves(data, is_leaf=is_value))


def expanded(data: Any) -> Any:
    def expand(x: Any) -> Any:
        return x.expand() if isinstance(x, SeededCiphertext) else x

    return jax.tree.map(expand, data, is_leaf=is_value)
