"""TEMPORARY: import from _plaintext.py."""

from jax_he.bfv._plaintext import NttPlaintext  # noqa: F401
