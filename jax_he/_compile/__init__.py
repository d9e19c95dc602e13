"""`he.compile`: an ordinary JAX function as a program on encrypted inputs.

1. graph.py traces the function. Calls are inlined and all that is clear is computed, which leaves
   a `Graph` of the primitives that depend on private values. Loops are unrolled, but for the deep
   ones that loops.py keeps.
2. A back end lowers that graph: `integers` to BFV if every private input and every result is an
   integer or a boolean, and otherwise `reals` to CKKS.
3. `Program`, `Spec` and `Client` wrap what it returns. They own all that no scheme changes:
   pytrees, shapes, ranges, the batch axis, identities, `jit` and files.

A back end is a package with `lower(graph, options, progress) -> Circuit`. seam.py has the two
classes that it subclasses: a `Circuit` is the server's half, and its `Codec` the client's. It
declares a `Kind` for each while it is imported, and refuses a primitive by `raise node.refusal()`.
"""

from jax_he._compile import kinds  # noqa: F401
from jax_he._compile.client import Client
from jax_he._compile.compiler import compile
from jax_he._compile.messages import Keys, Query, Reply
from jax_he._compile.nodes import CompileError
from jax_he._compile.private import Private
from jax_he._compile.program import Program
from jax_he._compile.spec import Spec

__all__ = [
    "Client",
    "CompileError",
    "Keys",
    "Private",
    "Program",
    "Query",
    "Reply",
    "Spec",
    "compile",
]
