"""The client's side of a compiled function."""

import secrets
from typing import Any, Self

import numpy as np

from jax_he._compile.messages import Keys, Query, Reply
from jax_he._compile.spec import Spec
from jax_he._errors import DecryptionError, MismatchError, require_type


class Client:
    """Makes a secret key for a program's spec, and keeps it.

    Attributes:
      spec: as it was given.
      keys: for the server, which can keep them for all of this client's queries.
    """

    def __init__(self, spec: Spec) -> None:
        require_type(spec, Spec, "he.Client's argument (see Program.spec)")
        self.spec = spec
        self._secret, public = spec._codec.generate_keys()
        self.keys = Keys(public, np.frombuffer(secrets.token_bytes(8), np.uint32), spec.identity)

    @classmethod
    def _restored(cls, spec: Spec, secret: Any, keys: Keys) -> Self:
        client = object.__new__(cls)
        client.spec, client._secret, client.keys = spec, secret, keys
        return client

    def encrypt(self, *inputs: Any) -> Query:
        """Takes the arguments that held `he.Private`, and refuses values outside their ranges."""
        examples = self.spec._examples(inputs)
        data = self.spec._codec.encrypt(self._secret, examples)
        count = np.array(len(examples[0]), np.uint32)
        return Query(data, self.keys.client, self.spec.identity, count)

    def decrypt(self, reply: Reply) -> Any:
        """The function's result, as NumPy arrays, or an `he.DecryptionError` if it may be wrong.

        Never tell the server a result, or whether it was refused: either can leak the secret key.
        """
        require_type(reply, Reply, "decrypt's argument")
        self.spec._require_own(reply)
        if np.ndim(reply.count) or not 1 <= (count := int(reply.count)) <= (self.spec.batch or 1):
            raise MismatchError(f"The reply cannot hold {reply.count} examples of this program.")
        if not reply._is_from(self.keys.client):
            raise DecryptionError("The reply answers another client's query.")
        return self.spec._result(self.spec._codec.decrypt(self._secret, reply.data, count))

    def __repr__(self) -> str:
        return f"Client({self.spec!r}, secret=<hidden>)"
