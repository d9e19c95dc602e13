"""Imported first, so that a JAX that is too old gives a message and not a missing attribute."""

import jax

if jax.__version_info__ < (0, 10, 2):
    raise ImportError(
        f"jax-he needs JAX 0.10.2 or later, but {jax.__version__} is installed. Upgrade it with "
        "`pip install --upgrade jax`, or with `jax[cuda13]` or `jax[cuda12]` for a GPU."
    )
