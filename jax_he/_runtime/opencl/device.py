"""Finding an OpenCL device, compiling for it, and running batches on it."""

import functools
import importlib.resources
import math
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from jax_he._errors import BackendError, OperandTypeError
from jax_he._runtime.opencl import tables
from jax_he._runtime.opencl.schedule import LEAST_LOCAL_BYTES, Limits, Schedule, make_schedule
from jax_he._runtime.opencl.tables import Basis

# Called as `launcher(result, *operands)`, on words [..., limbs, N, words] with one batch rank.
Launcher = Callable[..., None]

# This also keeps the kernels' indices within 32 bits.
_MAX_BUFFER_BYTES = 256 << 20
_CACHED_TABLES = 32

_FLAGS = cl.mem_flags
_KERNEL_INFO = cl.kernel_work_group_info
_opening = threading.Lock()


class _Program(NamedTuple):
    schedule: Schedule
    kernels: dict[str, Any]


class Device:
    """One device, with its queue, programs and tables. Any thread may use it.

    `forward`, `inverse` and `product` take the context of the operation of that name. They compile
    at once, so that a failure is raised while tracing, and return a `Launcher`.
    """

    def __init__(self, device: Any, limits: Limits) -> None:
        self._device, self._limits = device, limits
        self._context = cl.Context([device])
        self._queue = cl.CommandQueue(self._context)
        # A kernel object holds its arguments, from when they are set until it is enqueued.
        self._launching, self._compiling = threading.Lock(), threading.Lock()
        self._programs: dict[tuple[int, int, str], _Program] = {}
        self._twiddles = self._cached(tables.twiddles)
        self._limbs = self._cached(tables.limbs)

    def forward(self, basis: Basis) -> Launcher:
        return functools.partial(self._transform, self._program(basis, "FORWARD"), basis, False)

    def inverse(self, basis: Basis) -> Launcher:
        return functools.partial(self._transform, self._program(basis, "INVERSE"), basis, True)

    def product(self, basis: Basis, b_transformed: bool) -> Launcher:
        program = self._program(basis, f"PRODUCT={b_transformed:d}")
        return functools.partial(self._product, program, basis, b_transformed)

    def _program(self, basis: Basis, kind: str) -> _Program:
        key = basis.degree, 32 * basis.words, kind
        with self._compiling:
            if key not in self._programs:
                self._programs[key] = self._compile(*key)
            return self._programs[key]

    def _compile(self, degree: int, word_bits: int, kind: str) -> _Program:
        source = importlib.resources.files(__package__).joinpath("kernels.cl").read_text()
        limits = self._limits
        while True:
            schedule = make_schedule(degree, word_bits, limits)
            macros = [
                kind,
                *(f"{name.upper()}={value}" for name, value in schedule._asdict().items()),
            ]
            try:
                built = cl.Program(self._context, source).build([f"-D{m}" for m in macros])
                kernels = {kernel.function_name: kernel for kernel in built.all_kernels()}
            except cl.Error as error:
                raise BackendError(
                    f"The OpenCL device {self._device.name!r} cannot compile jax-he's kernels, "
                    f"which need OpenCL 1.2 with 64-bit integers. Choose another one. {error}"
                ) from None
            # A kernel that needs many registers may be allowed fewer items than the device is, and
            # a driver may add local memory of its own to a kernel's array.
            allowed = min(self._ask(k, _KERNEL_INFO.WORK_GROUP_SIZE) for k in kernels.values())
            needed = max(self._ask(k, _KERNEL_INFO.LOCAL_MEM_SIZE) for k in kernels.values())
            if allowed < 1 << schedule.log_group:
                limits = limits._replace(group_items=allowed)
            elif needed <= self._limits.local_bytes:
                return _Program(schedule, kernels)
            elif schedule.local_bytes > LEAST_LOCAL_BYTES:
                limits = limits._replace(local_bytes=schedule.local_bytes // 2)
            else:
                raise BackendError(
                    f"The OpenCL device {self._device.name!r} has {self._limits.local_bytes} bytes "
                    f"of local memory, but jax-he's smallest kernels need {needed} there. Choose "
                    "another one."
                )

    def _ask(self, kernel: Any, question: int) -> int:
        return kernel.get_work_group_info(question, self._device)

    def _upload(self, array: np.ndarray, access: int = _FLAGS.READ_WRITE) -> Any:
        contiguous = np.ascontiguousarray(array)
        return cl.Buffer(self._context, access | _FLAGS.COPY_HOST_PTR, hostbuf=contiguous)

    def _cached(self, table: Callable[..., np.ndarray]) -> Callable[..., Any]:
        return functools.lru_cache(_CACHED_TABLES)(
            lambda *context: self._upload(table(*context), _FLAGS.READ_ONLY)
        )

    def _chunks(self, polynomials: np.ndarray) -> Iterator[slice]:
        step = max(1, self._limits.buffer_bytes // polynomials[0].nbytes)
        return (slice(start, start + step) for start in range(0, len(polynomials), step))

    def _launch(self, kernel: Any, items: int, group: int, *arguments: Any) -> None:
        values = [np.uint32(x) if isinstance(x, int) else x for x in arguments]
        with self._launching:
            kernel(self._queue, (items + -items % group,), (group,), *values)

    def _tiles(self, program: _Program, name: str, common: Any, rows: Any, *more: Any) -> None:
        schedule, count = program.schedule, _row_count(program.schedule, rows)
        items, group = count << (schedule.log_degree - schedule.width), 1 << schedule.log_group
        self._launch(program.kernels[name], items, group, *common, rows, count, *more)

    def _passes(self, program: _Program, inverse: bool, common: Any, rows: Any) -> None:
        schedule = program.schedule
        per_row = 1 << (schedule.log_degree - schedule.pass_width)
        items, group = _row_count(schedule, rows) * per_row, min(per_row, 1 << schedule.log_group)
        for low in schedule.passes if inverse else reversed(schedule.passes):
            kernel = program.kernels["inverse_pass" if inverse else "forward_pass"]
            self._launch(kernel, items, group, *common, rows, low)

    def _transform(
        self, program: _Program, basis: Basis, inverse: bool, result: np.ndarray, x: np.ndarray
    ) -> None:
        common = self._limbs(basis, False), self._twiddles(basis), x.shape[-3]
        result, x = _flat(result), _flat(x)
        for chunk in self._chunks(result):
            rows = self._upload(x[chunk])
            if inverse:
                self._tiles(program, "inverse_tiles", common, rows)
            self._passes(program, inverse, common, rows)
            if not inverse:
                self._tiles(program, "forward_tiles", common, rows)
            cl.enqueue_copy(self._queue, result[chunk], rows)

    def _product(
        self,
        program: _Program,
        basis: Basis,
        b_transformed: bool,
        result: np.ndarray,
        *operands: np.ndarray,
    ) -> None:
        common = self._limbs(basis, True), self._twiddles(basis), result.shape[-3]
        sources = [_sources(x.shape[:-3], result.shape[:-3]) for x in operands]
        result = _flat(result)
        for chunk in self._chunks(result):
            parts = [_select(_flat(x), s[chunk]) for x, s in zip(operands, sources, strict=True)]
            a, b = (self._upload(polynomials) for polynomials, _ in parts)
            pairs = self._upload(np.stack([index for _, index in parts], -1).astype(np.uint32))
            rows = cl.Buffer(self._context, _FLAGS.READ_WRITE, result[chunk].nbytes)
            for operand in [a] if b_transformed else [a, b]:
                self._passes(program, False, common, operand)
            self._tiles(program, "product_tiles", common, rows, a, b, pairs)
            self._passes(program, True, common, rows)
            cl.enqueue_copy(self._queue, result[chunk], rows)


def _row_count(schedule: Schedule, rows: Any) -> int:
    return 8 * rows.size // schedule.word_bits >> schedule.log_degree


def _flat(words: np.ndarray) -> np.ndarray:
    return words.reshape(-1, *words.shape[-3:])


def _sources(own: tuple[int, ...], batch: tuple[int, ...]) -> np.ndarray:
    """For each element of a batch, which of an operand's polynomials broadcasts to it."""
    return np.broadcast_to(np.arange(math.prod(own)).reshape(own), batch).ravel()


def _select(polynomials: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At most as many polynomials as there are sources, and where each source lies among them."""
    first, last = sources.min(), sources.max()
    if last - first < len(sources):
        return polynomials[first : last + 1], sources - first
    return polynomials[sources], np.arange(len(sources))


def _available() -> Iterator[Any]:
    # OpenCL reports having no platform, and a platform having no device, as errors.
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        return
    for platform in platforms:
        try:
            yield from (d for d in platform.get_devices() if d.available and d.compiler_available)
        except cl.Error:
            continue


@functools.cache
def _default(choice: str | None) -> Any:
    devices = list(_available())
    if not devices:
        raise BackendError(
            "There is no OpenCL device. Install your GPU's OpenCL driver, or PoCL to run on the "
            "CPU (on Debian, pocl-opencl-icd)."
        )
    if not choice:
        return next((d for d in devices if d.type & cl.device_type.GPU), devices[0])
    try:
        return cl.choose_devices(interactive=False, answers=choice.split(":"))[0]
    except (cl.Error, RuntimeError):
        listed = ", ".join(repr(f"{d.platform.name}:{d.name}") for d in devices)
        raise BackendError(
            f"PYOPENCL_CTX={choice!r} names no OpenCL device. Unset it, or use one of {listed}."
        ) from None


@functools.cache
def _open(device: Any) -> Device:
    # A product has three buffers, and other threads may have theirs.
    buffer_bytes = min(_MAX_BUFFER_BYTES, device.max_mem_alloc_size, device.global_mem_size // 8)
    items = min(device.max_work_group_size, device.max_work_item_sizes[0])
    try:
        return Device(device, Limits(items, device.local_mem_size, buffer_bytes))
    except cl.Error as error:
        raise BackendError(
            f"The OpenCL device {device.name!r} does not open ({error}). Choose another one."
        ) from None


def open_device(device: Any) -> Device:
    """The one `Device` for a pyopencl device, or given None, for the default one."""
    if device is not None and not isinstance(device, cl.Device):
        raise OperandTypeError(
            f"The device must be a pyopencl.Device, but is {device!r}. To choose one by name or "
            "number, set PYOPENCL_CTX."
        )
    with _opening:
        return _open(_default(os.environ.get("PYOPENCL_CTX")) if device is None else device)
