"""For benchmarks/reproduction/opencl.py, until it imports these from where they are."""

from jax_he._runtime.opencl.device import Device, open_device

__all__ = ["Device", "open_device"]
