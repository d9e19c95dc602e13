"""The vocabulary of operations. Each has a pure-JAX reference and, mostly, native targets.

Every array here is uint32 and ends in a word axis: of size 2 for 64-bit values, low word first,
and of size 1 for 32-bit values. So nothing depends on `jax_enable_x64`. Axes before an operand's
core axes are its batch, and broadcast as in NumPy.
"""
