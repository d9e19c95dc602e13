"""The commands of `python -m jax_he`. `import jax_he` loads none of this."""
