"""Shows what is installed and in use, and what to do about anything that is missing."""

import os
import platform
from collections import Counter
from collections.abc import Iterator
from importlib import metadata
from typing import NamedTuple

import jax
import jaxlib.version

from jax_he._diagnostics import paths
from jax_he._errors import BackendError
from jax_he._ring.poly import Poly, Ring
from jax_he._runtime import backend, cuda_support
from jax_he._runtime.cuda_support import dotted

_CUDA_MAJORS = (12, 13)
_OPTIONAL = {"hypothesis": "testing", "gmpy2": "gentry-halevi", "pyopencl": "opencl"}


class Line(NamedTuple):
    title: str
    text: str


def _problem(text: str) -> Line:
    return Line("Problem", text)


def _installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _versions() -> Iterator[Line]:
    yield Line("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    yield Line("JAX", f"{jax.__version__}, jaxlib {jaxlib.version.__version__}")
    for package, extra in _OPTIONAL.items():
        yield Line(package, _installed(package) or f"none; optional, in the extra [{extra}]")


def _cuda() -> Iterator[Line]:
    driver = cuda_support.driver_version()
    plugins = {m: found for m in _CUDA_MAJORS if (found := _installed(f"jax-cuda{m}-plugin"))}
    yield Line("Driver", f"NVIDIA, for CUDA {dotted(driver)}" if driver else "no NVIDIA driver")
    listed = ", ".join(f"jax-cuda{major}-plugin {version}" for major, version in plugins.items())
    yield Line("Plugin", listed or "none for CUDA")
    if driver is None or os.environ.get("JAX_PLATFORMS") == "cpu":
        return
    usable = [major for major in _CUDA_MAJORS if major <= driver[0]]
    if not usable:
        yield _problem(f"JAX needs a driver for CUDA {_CUDA_MAJORS[0]} or later. Upgrade it.")
        return
    install = f'`pip install "jax[cuda{usable[-1]}]=={jax.__version__}"`'
    if not plugins:
        yield _problem(f"JAX cannot use the GPU without its CUDA plugin. Run {install}.")
    for major, version in plugins.items():
        uninstall = f"`pip uninstall jax-cuda{major}-plugin jax-cuda{major}-pjrt`"
        if major not in usable:
            yield _problem(
                f"The driver is too old for CUDA {major}. Run {uninstall} and {install}."
            )
        elif major < usable[-1] and usable[-1] in plugins:
            yield _problem(f"Two CUDA plugins are installed. Run {uninstall}.")
        elif version != jaxlib.version.__version__:
            upgrade = f'`pip install "jax[cuda{major}]=={jax.__version__}"`'
            yield _problem(f"The CUDA plugin's version is not jaxlib's. Run {upgrade}.")


def _build() -> Iterator[Line]:
    try:
        extension = backend.extension(register=False)
    except BackendError:  # `_kernels` says why.
        yield Line("Built", "no usable kernels")
        return
    yield Line("Built", f"CPU kernels, against jaxlib {extension.jaxlib_version}")
    missing = cuda_support.left_out(extension)
    if "cuda" not in extension.targets:
        if not missing:
            yield Line("", "no CUDA kernels; for those, reinstall with nvcc on the PATH")
    elif build := cuda_support.build_of(extension):
        architectures = ", ".join(build.architectures)
        yield Line("", f"CUDA kernels, by nvcc {dotted(build.toolkit)} for {architectures}")
    else:
        yield Line("", "CUDA kernels")
    if missing:
        yield Line("Left out", missing)


def _paths() -> Iterator[Line]:
    arithmetic = "FP64" if backend.prefers_float64() else "integers, as FP64 is slow here"
    yield Line("Paths", f"of large batches; primes below 2^50 are multiplied in {arithmetic}")
    for name, cells in {"N": paths.DEGREES, **paths.survey()}.items():
        yield Line("", f"{name:<17}" + "".join(f"{cell:<10}" for cell in cells).rstrip())


def _kernels() -> Iterator[Line]:
    try:
        kinds = Counter(device.device_kind for device in jax.local_devices())
    except Exception as error:  # What a plugin raises is its own choice.
        yield _problem(f"JAX does not start: {error!r}. JAX_PLATFORMS=cpu leaves out the GPU.")
        return
    devices = ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
    if chosen := os.environ.get("JAX_PLATFORMS"):
        devices += f", with JAX_PLATFORMS={chosen}"
    yield Line("Devices", devices)
    try:
        with backend.backend("native"):
            x = Poly.from_integers(Ring(2, [17]), [1, 2])
            square = (x * x).to_integers(signed=True).tolist()
            taken = list(_paths()) if backend.home_platform() == "cuda" else []
    except BackendError as error:
        yield Line("In use", "the slow pure-JAX reference")
        yield _problem(str(error))
    except jax.errors.JaxRuntimeError as error:
        yield _problem(f"A kernel does not run: {error}. Rebuild jax-he on this machine.")
    else:
        yield Line("In use", f"the {backend.home_platform().upper()} kernels")
        yield from taken
        if square != [-3, 4]:  # (1 + 2X)^2 modulo X^2 + 1
            yield _problem("A kernel gave a wrong result. Run `python -m jax_he selftest`.")


def run(version: str) -> int:
    """Prints the report, and returns the exit status."""
    problems = []
    print(f"{'jax-he':<12}{version}")
    for section in (_versions, _cuda, _build, _kernels):
        for title, text in section():
            if title == "Problem":
                problems.append(text)
            else:
                print(f"{title:<12}{text}", flush=True)
    print()
    for text in problems:
        print(f"Problem: {text}")
    if not problems:
        print("No problems. To check every kernel's results, run `python -m jax_he selftest`.")
    return 1 if problems else 0
