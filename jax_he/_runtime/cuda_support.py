"""Whether this build's CUDA kernels can run on this machine's driver and cards."""

import ctypes
import functools
import json
import re
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import jax

Version = tuple[int, int]

_RECORD = "_jax_he_native.json"
_OLDEST_CARD = (7, 5)


class Build(NamedTuple):
    toolkit: Version
    architectures: list[str]  # as CMake names them


def dotted(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def _version(text: str) -> Version | None:
    match = re.match(r"(\d+)\.(\d+)", text)
    return (int(match[1]), int(match[2])) if match else None


def _record(extension: ModuleType) -> dict[str, str]:
    """What CMake wrote beside the extension."""
    try:
        return json.loads(Path(extension.__file__ or "").with_name(_RECORD).read_text())
    except OSError:
        return {}


@functools.cache
def build_of(extension: ModuleType) -> Build | None:
    """How the extension's CUDA kernels were built, if it has any."""
    record = _record(extension)
    toolkit = _version(record.get("cuda", ""))
    return Build(toolkit, record["architectures"].split(";")) if toolkit else None


def left_out(extension: ModuleType) -> str:
    """What the build was asked for but could not make, and why. It may be empty."""
    return _record(extension).get("left_out", "")


@functools.cache
def driver_version() -> Version | None:
    """The newest CUDA that the NVIDIA driver supports. Asking does not start the driver."""
    number = ctypes.c_int()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    except OSError:
        return None
    return None if failed or not number.value else divmod(number.value // 10, 100)


def _serves(architecture: str, card: Version, compiles_ptx: bool) -> bool:
    match = re.fullmatch(r"(\d+)(\d)(-real|-virtual)?", architecture)
    if not match:  # Such as "all" or "90a". A launch that fails says so itself.
        return True
    built = int(match[1]), int(match[2])
    # Machine code runs on later cards of its major version, and PTX on all later cards.
    as_machine_code = match[3] != "-virtual" and card[0] == built[0]
    return card >= built and (as_machine_code or (match[3] != "-real" and compiles_ptx))


def mismatch(extension: ModuleType) -> str | None:
    """Why the kernels cannot run and what to do, or None unless that is certain."""
    build, driver = build_of(extension), driver_version()
    if build is None or driver is None:
        return None
    too_old = (
        f"it was built with CUDA {dotted(build.toolkit)}, but the driver supports only CUDA "
        f"{dotted(driver)}. Upgrade the driver, or rebuild jax-he with an nvcc that is no newer"
    )
    if driver[0] < build.toolkit[0]:
        return too_old
    for device in jax.local_devices():
        card = _version(str(getattr(device, "compute_capability", "")))
        if card is None:
            continue
        if not any(_serves(name, card, compiles_ptx=True) for name in build.architectures):
            return (
                f"it was built for the architectures {', '.join(build.architectures)}, but the "
                f"{device.device_kind} has compute capability {dotted(card)}. "
            ) + (
                f"Rebuild jax-he with JAX_HE_CUDA_ARCH={card[0]}{card[1]}"
                if card >= _OLDEST_CARD
                else f"The kernels need {dotted(_OLDEST_CARD)} or later, so set JAX_PLATFORMS=cpu"
            )
        # A driver cannot compile the PTX of a newer toolkit.
        if not any(_serves(name, card, driver >= build.toolkit) for name in build.architectures):
            return too_old
    return None
