"""Which implementation runs: the native kernels, the OpenCL kernels or the reference."""

import contextlib
import enum
import functools
import re
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Literal, get_args

import jax
import jaxlib.version

from jax_he._errors import BackendError, ParameterError
from jax_he._runtime import cuda_support
from jax_he._runtime.cards import Card

# Equals kInterfaceVersion in include/jax_he/operations.h.
INTERFACE_VERSION = 2

Name = Literal["native", "opencl", "reference"]


class Avoid(enum.IntFlag):
    """Native paths to stay off, so that one machine can test them all. See work.h."""

    FLOAT = 1
    TENSOR_CORES = 2
    FUSION = 4
    LATENCY_KERNELS = 8
    AVX512 = 16
    AVX2 = 32
    COMPACT_SHAPES = 64


# User contexts are thread-local and part of every `jit` cache key.
_requested = jax.make_user_context(None)
opencl_device = jax.make_user_context(None)
avoiding = jax.make_user_context(Avoid(0))
held_to = jax.make_user_context(Card())


def _avoided() -> Avoid:
    card = held_to.value
    lacking = Avoid.FLOAT * (not card.fast_float64) | Avoid.TENSOR_CORES * (not card.tensor_cores)
    return avoiding.value | lacking


def limits() -> dict[str, int]:
    """The attributes that every native call has."""
    card = held_to.value
    sizes = {"shared_kib": card.shared_kib, "cluster_blocks": card.cluster_blocks}
    return {"avoid": _avoided(), **sizes}


def target_name(operation: str) -> str:
    return f"jax_he_v{INTERFACE_VERSION}_{operation}"


def export_checks() -> list[jax.export.DisabledSafetyCheck]:
    """The `disabled_checks` with which `jax.export.export` accepts jax-he's custom calls.

    Calling this also registers them, which a process must do before it runs such a program.
    """
    # words.py fixes layouts on a GPU with the last, which is XLA's own.
    names = [*map(target_name, extension().targets["cpu"]), "LayoutConstraint"]
    return [jax.export.DisabledSafetyCheck.custom_call(name) for name in names]


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _import() -> ModuleType | str:
    """The extension, or why it cannot be used."""
    try:
        import _jax_he_native as native
    except ImportError as error:
        return f"its extension module does not load ({error}). Install it with `pip install .`"
    if native.interface_version != INTERFACE_VERSION:
        return "its extension module is from another version. Reinstall it with `pip install .`"
    # A handler built on newer headers than the runtime's breaks all of JAX when registered.
    if _release(native.jaxlib_version) > _release(jaxlib.version.__version__):
        return (
            f"it was built against jaxlib {native.jaxlib_version}, which is newer than the "
            f"installed {jaxlib.version.__version__}. Upgrade JAX, or rebuild jax-he"
        )
    return native


@functools.cache
def _load() -> ModuleType | str:
    """The same, with its targets registered."""
    native = _import()
    if isinstance(native, str):
        return native
    # Until its platforms have started, JAX only queues handlers. One that XLA then rejects would
    # keep all of JAX from starting.
    jax.local_devices()
    try:
        for platform, targets in native.targets.items():
            for operation, handler in targets.items():
                jax.ffi.register_ffi_target(
                    target_name(operation), handler, "CUDA" if platform == "cuda" else platform
                )
    except jax.errors.JaxRuntimeError as error:
        return (
            f"it was built against jaxlib {native.jaxlib_version}, and jaxlib "
            f"{jaxlib.version.__version__} rejects its kernels ({error}). Upgrade jax-he, or build "
            "it against this JAX with `pip install scikit-build-core nanobind cmake ninja` and "
            "`pip install --no-build-isolation .`"
        )
    return native


def extension(*, register: bool = True) -> ModuleType:
    """The extension module. Registering its targets starts JAX's platforms."""
    native = _load() if register else _import()
    if isinstance(native, str):
        raise BackendError(f"jax-he has no native kernels: {native}.")
    return native


@functools.cache
def home_platform() -> str:
    """The default device's platform, under the name that lowering uses."""
    platform = jax.default_backend()
    if platform != "gpu":
        return platform
    return "cuda" if "cuda" in jax.local_devices()[0].client.platform_version else "rocm"


def _why_not_native() -> str | None:
    native = _load()
    if isinstance(native, str):
        return native
    if home_platform() in native.targets:
        return cuda_support.mismatch(native) if home_platform() == "cuda" else None
    if home_platform() == "cuda":
        if missing := cuda_support.left_out(native):
            return (
                f"this machine has a GPU, but the build left out {missing}. Reinstall jax-he, or "
                "set JAX_PLATFORMS=cpu"
            )
        return (
            "this machine has a GPU, but the build has no CUDA kernels. Put nvcc on the PATH and "
            "reinstall, or set JAX_PLATFORMS=cpu"
        )
    return f"it has none for {home_platform()}. Set JAX_PLATFORMS=cpu to use those for the CPU"


def has_kernels() -> bool:
    """Whether native targets can run on the default device, whichever back end is active."""
    return _why_not_native() is None


@functools.cache
def _default_backend() -> Literal["native", "reference"]:
    reason = _why_not_native()
    if reason is None:
        return "native"
    warnings.warn(
        f"jax-he is running its slow pure-JAX reference in place of native kernels: {reason}.",
        RuntimeWarning,
        stacklevel=2,
    )
    return "reference"


def active_backend() -> Name:
    """The back end that an operation called now would use."""
    return _requested.value or _default_backend()


def uses_native() -> bool:
    """Whether an operation that OpenCL does not take should run its native target."""
    active = active_backend()
    return (_default_backend() if active == "opencl" else active) == "native"


def _open_opencl(device: Any) -> Any:
    try:
        from jax_he._runtime.opencl.device import open_device
    except ImportError as error:
        raise BackendError(
            f"The OpenCL back end needs pyopencl, which does not load ({error}). Install it with "
            '`pip install ".[opencl]"`.'
        ) from None
    return open_device(device)


@contextlib.contextmanager
def backend(name: Name, *, device: Any = None) -> Iterator[None]:
    """Selects the implementation for the operations called or traced inside the block.

    "native" is the CUDA or CPU kernels, whichever the device needs, and is the default wherever
    they are built. "reference" is pure JAX. "opencl" sends transforms and polynomial products to
    an OpenCL device, and leaves all else to the default. They give the same bits.

    Args:
      name: the back end.
      device: for "opencl", a `pyopencl.Device`. By default it is the one that PYOPENCL_CTX names,
        or else the first GPU, or else the first device.
    """
    if name not in get_args(Name):
        raise ParameterError(
            f'There is no back end {name!r}; use "native", "opencl" or "reference".'
        )
    if name != "opencl" and device is not None:
        raise ParameterError(
            f'device={device!r} applies only to "opencl". For {name!r}, use jax.default_device.'
        )
    if name == "native" and (reason := _why_not_native()):
        raise BackendError(f"jax-he cannot run native kernels: {reason}.")
    with _requested(name), opencl_device(_open_opencl(device) if name == "opencl" else None):
        yield


@functools.cache
def _has_fast_float64() -> bool:
    if home_platform() != "cuda":
        return True
    return all(extension().has_fast_float64(d.local_hardware_id) for d in jax.local_devices())


def prefers_float64() -> bool:
    """Whether primes below 2^50 should be multiplied in floating point."""
    return not _avoided() & Avoid.FLOAT and _has_fast_float64()
