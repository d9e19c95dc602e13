"""Times the OpenCL back end's transforms below JAX, where a kernel can be told from its copies."""

import time
from typing import Any

import numpy as np
import pyopencl as cl
from measure import require

import jax_he as he
from jax_he._runtime.opencl.device import Device, open_device
from reproduction.bench import Bench, random_residues, require_transform


class ProfiledDevice(Device):
    """The default device, with an event for each launch."""

    def __init__(self) -> None:
        plain = open_device(None)
        super().__init__(plain._device, plain._limits)
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self._queue = cl.CommandQueue(self._context, properties=profiling)
        self._events: list[Any] = []
        self.name = plain._device.name.strip()

    def _launch(self, kernel: Any, items: int, group: int, *arguments: Any) -> None:
        super()._launch(lambda *xs: self._events.append(kernel(*xs)), items, group, *arguments)

    def _best(self, bench: Bench, launcher: Any, x: np.ndarray) -> tuple[float, float, np.ndarray]:
        result, kernels, wholes = np.empty_like(x), [], []
        for _ in range(1 + 3 * bench.rounds):
            self._events.clear()
            start = time.perf_counter()
            launcher(result, x)
            wholes.append(1e6 * (time.perf_counter() - start))
            kernels.append(sum(e.profile.end - e.profile.start for e in self._events) / 1e3)
        return min(kernels), min(wholes), result

    def transforms(self, bench: Bench, ring: he.Ring, batch: int) -> list[tuple[float, float]]:
        """Microseconds forward and back: in the kernels, and then with copies from and to host."""
        start = random_residues(ring, batch).astype(np.uint32)[..., None]
        *forward, end = self._best(bench, self.forward(ring._basis), start)
        *inverse, back = self._best(bench, self.inverse(ring._basis), end)
        require_transform(ring, start[..., 0], end[..., 0])
        require(np.array_equal(back, start), f"the inverse transform in {ring}")
        return list(zip(forward, inverse, strict=True))
