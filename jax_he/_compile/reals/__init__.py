"""The back end for reals."""

from jax_he._compile.graph import CompileError, Graph
from jax_he._compile.seam import Circuit, Options, Progress


def lower(graph: Graph, options: Options, progress: Progress) -> Circuit:
    raise CompileError("Float programs cannot be compiled yet. Use he.bfv or he.ckks.")
