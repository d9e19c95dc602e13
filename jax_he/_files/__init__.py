"""Values as bytes, for any scheme. docs/file-format.md describes the format."""

from jax_he._files import key_kinds, ring_kinds  # noqa: F401
