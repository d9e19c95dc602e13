"""The back end for integers and booleans, which run exactly, on BFV.

1. rules.py takes each primitive on bounded integers. Linear steps fuse into sparse matrices
   (affine.py), and elementwise functions of one small range into tables (elementwise.py). What is
   left is a list of registers: inputs, linear maps, products and lookups.
2. layout.py says which slot holds each element, and emission.py turns the registers into steps on
   batches of ciphertexts. steps.py runs those by BFV's public operations.
3. choice.py picks the plain moduli and the layout, and has the planner find the parameters. The
   steps run once for each plain modulus, and the client joins the residues (codec.py).
"""

from jax_he._compile.integers import kinds  # noqa: F401
from jax_he._compile.integers.arguments import widened
from jax_he._compile.integers.choice import lower

__all__ = ["lower", "widened"]
