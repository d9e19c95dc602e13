"""The server's side of a compiled function."""

from typing import Any

import jax

from jax_he._compile.messages import Keys, Query, Reply, expanded, is_seeded
from jax_he._compile.seam import Circuit
from jax_he._compile.spec import Spec
from jax_he._errors import MismatchError, require_type
from jax_he._runtime.words import is_traced

_expanded = jax.jit(expanded)


class Program:
    """What `he.compile` returns. It is a pytree, whose leaves are its encoded weights.

    Attributes:
      spec: all that a client needs. It holds no weights.
    """

    def __init__(self, spec: Spec, circuit: Circuit, operands: Any = None) -> None:
        self.spec, self._circuit, self._given = spec, circuit, operands

    @property
    def _operands(self) -> Any:
        """They can take gigabytes, so they are encoded only when they are first needed."""
        return self._circuit.operands if self._given is None else self._given

    def __call__(self, query: Query, keys: Keys) -> Reply:
        """Answers a query. The first call encodes the weights, and has XLA compile the program."""
        require_type(query, Query, "A program's first argument (see Client.encrypt)")
        require_type(keys, Keys, "A program's second argument (see Client.keys)")
        self.spec._require_own(query)
        self.spec._require_own(keys)
        # Under `jit`, the tags of the ciphertexts catch this, and the client refuses the reply.
        if not is_traced(query.client, keys.client) and not query._is_from(keys.client):
            raise MismatchError(
                "The query and the keys come from different clients. Pass the keys of the client "
                "that encrypted the query."
            )
        ciphertexts = _expanded(query.data) if is_seeded(query.data) else query.data
        data = self._circuit.compiled(self._operands, ciphertexts, keys.data)
        return Reply(data, query.client, query.identity, query.count)

    def simulate(self, *inputs: Any) -> Any:
        """What a client would decrypt for these inputs, computed in the clear and without noise.

        It refuses what the client would refuse. With `batch=`, it takes any number of examples.
        """
        examples = self.spec._examples(inputs, any_count=True)
        return self.spec._result(self._circuit.simulate(examples))

    def __repr__(self) -> str:
        return f"Program({self.spec!r})"

    def __str__(self) -> str:
        return f"{self!r}\n{self._circuit.describe()}"


jax.tree_util.register_pytree_node(
    Program,
    lambda program: ((program._operands,), (program.spec, program._circuit)),
    lambda static, leaves: Program(*static, *leaves),
)
