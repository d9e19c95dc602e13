"""Where the C++ and CUDA headers are installed."""

from pathlib import Path

from jax_he._errors import BackendError
from jax_he._runtime import backend


def include_dir() -> str:
    """The folder to give a compiler, for kernels of your own on jax-he's arithmetic and NTT.

    It holds `jax_he/modular.h`, for host and device, and `cuda/ntt.cuh`.
    """
    # An editable install leaves this file in the checkout, and the headers with the extension.
    folder = Path(backend.extension(register=False).__file__ or "").parent / "jax_he" / "include"
    if not (folder / "jax_he" / "modular.h").is_file():
        raise BackendError(f"There are no headers in {folder}. Reinstall with `pip install .`.")
    return str(folder)
